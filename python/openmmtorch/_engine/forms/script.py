"""TorchScript. Importing this module does not need a PyTorch that has it."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from openmmtorch import _torchscript
from openmmtorch._engine import copying
from openmmtorch._engine.errors import EngineError, missing_operator, summary
from openmmtorch._engine.forms.loaded import Loaded, opaque_operator
from openmmtorch._engine.protocol import Argument, Settings, Signature


def read(data: bytes | memoryview, device: torch.device | None) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*torch.jit.load")
            return _torchscript.load(io.BytesIO(data), map_location=device)
    except RuntimeError as error:
        if missing_operator(error) or "out of memory" in str(error):
            raise
        raise EngineError(
            f"PyTorch {torch.__version__} cannot load this TorchScript model ({summary(error)}). "
            "It is damaged or was saved by a newer PyTorch; save it again."
        ) from error


def signature_of(module: Any) -> Signature:
    if not module._c._has_method("forward"):
        raise EngineError(
            "The TorchScript module has no forward() method. Give it one that takes the positions "
            "and returns the energy."
        )
    return Signature(
        [
            Argument(a.name, str(a.type) in ("float", "Optional[float]"), a.has_default_value())
            for a in module.forward.schema.arguments[1:]
            if not a.kwarg_only
        ]
    )


def _nodes_in(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes_in(inner)


def nodes(module: Any) -> Iterator[Any]:
    """Every node of forward() and of what it calls. They live as long as the iterator."""
    graph = module.inlined_graph
    yield from _nodes_in(graph)


def load(settings: Settings, device: torch.device) -> Loaded:
    assert settings.data is not None
    module = read(settings.data, device)
    signature = signature_of(module)
    copying.prepare(module, device)
    return Loaded(module, module, signature, opaque_operator(n.kind() for n in nodes(module)))
