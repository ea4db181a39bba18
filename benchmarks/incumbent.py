"""Finding and importing openmm-torch, whose module has the same name as ours.

OPENMMTORCH_INCUMBENT names either a Python interpreter that has it installed, or a folder that
holds a build for this interpreter: openmmtorch.py, its libraries, and plugins/.
"""

import ctypes
import importlib
import importlib.util
import os
import sys
from pathlib import Path

VARIABLE = "OPENMMTORCH_INCUMBENT"
OUR_PACKAGE = Path(__file__).parents[1] / "python" / "openmmtorch"


def location() -> Path | None:
    # Not resolved: a virtual environment's interpreter is a link to one outside it.
    return Path(os.environ[VARIABLE]).absolute() if os.environ.get(VARIABLE) else None


def interpreter() -> str:
    path = location()
    return str(path) if path and path.is_file() else sys.executable


def load() -> None:
    """Makes `openmmtorch` the incumbent's module, with our demo's models importable under it."""
    import openmm
    import torch  # noqa: F401 (the incumbent's libraries need PyTorch's)

    path = location()
    if path and path.is_dir():
        sys.path.insert(0, str(path))
        for library in path.glob("libOpenMMTorch.so"):
            ctypes.CDLL(str(library))  # before a search of LD_LIBRARY_PATH can find ours
        spec = importlib.util.spec_from_file_location("openmmtorch", path / "openmmtorch.py")
        assert spec and spec.loader
        module = sys.modules["openmmtorch"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        openmm.Platform.loadPluginsFromDirectory(str(path / "plugins"))
    else:
        module = importlib.import_module("openmmtorch")
    if hasattr(module, "status") or (path and not path.exists()):
        raise ImportError(f"{VARIABLE}={path} does not lead to openmm-torch")
    module.__path__ = [str(OUR_PACKAGE)]
