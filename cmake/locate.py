"""Print the prefix of this Python's "openmm" or "torch", or nothing. Neither is imported."""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path


def locate(name: str) -> Path | None:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        return None
    package = Path(spec.origin).parent
    if name == "openmm":
        return Path(runpy.run_path(str(package / "version.py"))["openmm_library_path"]).parent
    return package


if __name__ == "__main__":
    print(locate(sys.argv[1]) or "")
