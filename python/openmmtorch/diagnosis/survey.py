"""Runs a model once to see what it returns and what would keep it out of a CUDA graph.

Without a GPU it treats the model's tensors as if they were on one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from openmmtorch import _bridge
from openmmtorch._compile.modes import plain_modes, uncompiled
from openmmtorch._compile.program import WithGradients
from openmmtorch._compile.tracing import Tracer
from openmmtorch._engine import tensors, watching
from openmmtorch._engine.forms.loaded import Loaded
from openmmtorch._engine.modes import Evaluating
from openmmtorch._engine.protocol import Container
from openmmtorch._models import contents, errors, scripts
from openmmtorch._models.state import Saved
from openmmtorch.diagnosis.subject import Subject

_TO_HOST = (torch.Tensor.cpu, torch.Tensor.tolist, torch.Tensor.numpy)
_SCRIPTED_COPIES = ("aten::cpu", "prim::tolist", "aten::tensor")


@dataclass(frozen=True)
class Blocker:
    operation: str
    reason: str
    source: str


@dataclass
class Survey:
    returns: str
    returns_forces: bool  # as the second of two items
    stateful: bool
    blockers: list[Blocker]
    opaque: str  # why "auto" would not capture even so
    # What compiling needs to remove the blockers: "padding" and "guards". Or why it is refused.
    needs: tuple[str, ...] = ()
    refusal: str = ""


class _Listing(watching.Watch):
    def __init__(self, pretend: bool) -> None:
        super().__init__()
        self.pretend = pretend
        self.found: list[Blocker] = []
        self._literals: list[torch.Tensor] = []

    def on_gpu(self, tensor: torch.Tensor) -> bool:
        return tensor.is_cuda or (self.pretend and not any(tensor is t for t in self._literals))

    def blocked(self, operation: str, reason: str) -> None:
        self.found.append(Blocker(operation, reason, watching.source_line()))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if func is torch.ops.aten.lift_fresh.default:
            self._literals.append(result)  # made from Python's numbers, so on the host
        return result


class _Copies(TorchFunctionMode):
    """Sees the copies to and from the GPU that dispatch no operation, or none on the CPU."""

    def __init__(self, listing: _Listing) -> None:
        super().__init__()
        self._listing = listing

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        leaves = func in _TO_HOST and self._listing.pretend and self._listing.on_gpu(args[0])
        placed = func in (torch.tensor, torch.as_tensor) and kwargs.get("device") is not None
        enters = placed and bool(args) and not isinstance(args[0], torch.Tensor)
        if leaves or enters or func is torch.Tensor.new_tensor:
            self._listing.blocked(f"{func.__name__}()", watching.CROSSES)
        return func(*args, **kwargs)


def _places(node: Any) -> list[str]:
    """A TorchScript node's line in the original source, then in the code that was saved."""
    frames = filter(None, map(_bridge.script_frame, node.sourceRange().split("\nSerialized")))
    return [f"{file}:{line} ({text})" for file, line, _, text in frames]


def _in_original(model: Loaded, blocker: Blocker) -> Blocker:
    """A running TorchScript model reports lines of the saved code, which the user never saw."""
    if contents.is_script_module(model.holder):
        for node in scripts.nodes(model.holder):
            places = _places(node) if node.kind() != "prim::Constant" else []  # lines share those
            if places and places[-1].startswith(f"{blocker.source} "):
                return replace(blocker, source=places[0])
    return blocker


def _scripted_copies(model: Loaded) -> Iterator[Blocker]:
    """As _Copies, but read from the code, which may have branches that are never taken."""
    if contents.is_script_module(model.holder):
        for node in scripts.nodes(model.holder):
            if node.kind() not in _SCRIPTED_COPIES:
                continue
            if node.kind() == "aten::tensor" and str(node.inputsAt(2).type()) == "NoneType":
                continue  # no device is given
            yield Blocker(node.kind(), watching.CROSSES, next(iter(_places(node)), ""))


def _energy(returned: object) -> Any:
    _, names, items = tensors.unpack(returned)
    return items[names.index("energy") if "energy" in names else 0] if items else None


def _shape(item: object) -> str:
    if isinstance(item, torch.Tensor):
        return f"{str(item.dtype).removeprefix('torch.')}{list(item.shape)}"
    return type(item).__name__


def _described(returned: object) -> str:
    container, names, items = tensors.unpack(returned)
    if container == Container.DICT:
        return f"{{{', '.join(f'{n}: {_shape(i)}' for n, i in zip(names, items, strict=True))}}}"
    shapes = ", ".join(map(_shape, items))
    return shapes if container == Container.ONE else f"({shapes})"


def _observe(model: Loaded, values: list[Any], device: torch.device) -> Survey:
    saved = Saved(model.holder, device)
    listing = _Listing(pretend=device.type == "cpu")
    with Evaluating(None), uncompiled(), saved.watch():
        with listing, _Copies(listing):
            returned = watching.call_model(model.call, values)
        container, names, items = tensors.unpack(returned)
        returns_forces = container == Container.SEQUENCE and len(items) == 2
        energy = _energy(returned)
        differentiable = getattr(energy, "requires_grad", False) and values[0].requires_grad
        if differentiable and not returns_forces and "forces" not in names:
            with listing:
                torch.autograd.grad(energy.sum(), values[0], allow_unused=True)
    blockers = [*(_in_original(model, each) for each in listing.found), *_scripted_copies(model)]
    if change := saved.host_change():
        blockers.append(Blocker("state", f"{change}, which a graph would not repeat", ""))
    stateful = bool(change) or saved.in_place()
    return Survey(
        _described(returned), returns_forces, stateful, list(dict.fromkeys(blockers)), model.opaque
    )


def _with_needs(found: Survey, model: Loaded, values: list[Any]) -> Survey:
    """Records the model as the compiler would, and builds nothing."""
    if not found.blockers or not all(isinstance(value, torch.Tensor) for value in values):
        return found
    function = WithGradients(model.call, [] if found.returns_forces else [0], None)
    try:
        with plain_modes():
            tape = Tracer(model.call, function, adaptive=True).trace(values, any_length=False).tape
    except Exception as error:
        return replace(found, refusal=errors.text_of(error))
    return replace(found, needs=("padding",) * bool(tape.counts) + ("guards",) * tape.guarded)


def _stand_in(model: Loaded, device: torch.device, found: list[Survey]) -> Callable[..., Any]:
    floats = {i for i, argument in enumerate(model.signature.arguments) if argument.is_float}

    def stand_in(*given: torch.Tensor) -> torch.Tensor:
        values = [float(v) if i in floats else v.to(device) for i, v in enumerate(given)]
        found.append(_with_needs(_observe(model, values, device), model, values))
        return given[0].new_zeros(())

    return stand_in


def survey(subject: Subject, platform: str) -> Survey:
    """A Context supplies the inputs, so they are what the model would be given in a simulation."""
    device = torch.device("cuda", 0) if platform == "CUDA" else tensors.CPU
    found: list[Survey] = []
    stand_in = _stand_in(subject.load(device), device, found)
    subject.context(platform, stand_in, useCUDAGraphs="false").getState(getEnergy=True)
    return found[-1]
