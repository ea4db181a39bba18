"""The speed measurements behind docs/performance.md. `python -m benchmarks --help` lists them."""
