"""Turns what a user gives as a model into the core's model."""

import io
import os
from typing import Any

import openmm

from . import _openmmtorch as native
from . import _torchscript, _values


def is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def model_of(source: Any) -> int:
    """The address of an omt_model, to which the caller owns one reference."""
    if is_file(source):
        return native.omt_read_model(_values.path(source))

    import torch

    scripted = tuple(
        getattr(getattr(torch, "jit", None), name, ())
        for name in ("ScriptModule", "ScriptFunction")
    )
    if isinstance(source, scripted):
        return _saved(_torchscript.save, source)
    if isinstance(source, torch.export.ExportedProgram):
        return _saved(torch.export.save, source)
    if isinstance(source, type):
        raise _values.ArgumentTypeError(
            f"The model is the class {source.__name__}. Pass an instance: {source.__name__}()."
        )
    if not callable(source):
        expected = "a path, a torch.nn.Module, an ExportedProgram or a function"
        raise _values.wrong_type("The model", expected, source)

    from ._engine.models import callable_model

    return callable_model(source)


def _saved(save: Any, source: object) -> int:
    stream = io.BytesIO()
    try:
        save(source, stream)
    except Exception as error:
        cause = str(error).partition("Exception raised from")[0].strip()
        raise openmm.OpenMMException(f"PyTorch cannot save the model: {cause}") from error
    return native.omt_parse_model(stream.getbuffer())
