"""Alanine dipeptide with the ANI-1x potential. `python -m openmmtorch.demo` runs it."""
