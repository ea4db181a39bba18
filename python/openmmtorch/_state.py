"""The State that a PythonTorchForce's function is given."""

import ctypes

import openmm

from . import _bridge

# The extension module links the library, so the library's symbols are found through it.
_fill = ctypes.PyDLL(_bridge.__file__).omt_fill_state
_fill.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
_fill.restype = ctypes.c_bool


def state_of(context: int) -> openmm.State:
    """The time, step count, box and parameters of the ContextImpl at this address."""
    state = openmm.State()
    if not _fill(context, int(state.this)):
        raise MemoryError
    return state
