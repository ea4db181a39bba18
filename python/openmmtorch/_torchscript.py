"""TorchScript's functions, for as long as PyTorch keeps them.

PyTorch 2.16 no longer offers them in `torch.jit`, but still has them in the modules that define
them. Models that users have stored as TorchScript go on opening through those.
"""

import importlib
from typing import Any

import openmm

_HOMES = {
    "script": "_script",
    "trace": "_trace",
    "save": "_serialization",
    "load": "_serialization",
}


class MissingError(openmm.OpenMMException):
    """This PyTorch has no TorchScript."""


def _find(name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"torch.jit.{_HOMES[name]}"), name, None)
    except ImportError:
        return None


def available() -> bool:
    return all(map(_find, _HOMES))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    if function := _find(name):
        return function
    raise MissingError(
        "This model is TorchScript, which this PyTorch no longer has. Pass the Python module "
        "itself or a torch.export program, or install an older PyTorch."
    )
