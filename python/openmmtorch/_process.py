"""The functions that belong to no one force."""

import json
from typing import Any

import openmm

from . import _openmmtorch as native
from . import _values
from ._handles import context_address


def status(context: openmm.Context) -> list[dict[str, Any]]:
    """How each TorchForce and PythonTorchForce in the Context is evaluated, nested ones too."""
    forces: list[dict[str, Any]] = json.loads(native.getStatus(context_address(context)))
    return forces


def setSafeLoading(safe: bool) -> None:
    """Set whether XML that holds a pickle, a native package or an operator library is refused."""
    native.setSafeLoading(_values.flag(safe))


def getSafeLoading() -> bool:
    return native.getSafeLoading()
