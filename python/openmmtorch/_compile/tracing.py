"""Records a model at several configurations, and makes sure that one tape stands for all."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import scripts
from .errors import CompileError, describe, refusal
from .hidden import refuse_hidden_state
from .recorder import Recorder
from .tape import Tape, TapesDifferError, merge

Function = Callable[..., Sequence[Any]]

_NUDGE = 0.003  # nm: far above rounding, and too little to push atoms into each other
_EXTRA_PAIRS = (0, 6, 22)


@dataclass(frozen=True)
class Sample:
    """One evaluation of the model as given."""

    inputs: list[Tensor]
    results: list[Any]
    state: list[Tensor]  # Tape.state() as the evaluation left it


@dataclass(frozen=True)
class Trace:
    tape: Tape
    samples: list[Sample]
    pairs: int | None  # the index of the neighbour list, if the tape holds for any length of it

    def fingerprint(self) -> str:
        shapes = [list(tensor.shape) for tensor in self.samples[0].inputs]
        for index, axis in self.free_axes().items():
            shapes[index][axis] = -1
        kinds = [(tensor.dtype, tensor.device) for tensor in self.samples[0].inputs]
        return f"{self.tape.fingerprint()} {shapes} {kinds}"

    def free_axes(self) -> dict[int, int]:
        """For each input whose length may change, the axis."""
        return {} if self.pairs is None else {self.pairs: 1, self.pairs + 1: 0, self.pairs + 2: 0}


@contextlib.contextmanager
def plain_modes() -> Iterator[None]:
    """Undoes the caller's inference, grad and autocast modes."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch._C._DisableAutocast(),
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield


def trace(model: object, function: Function, inputs: Sequence[Tensor], pairs: int | None) -> Trace:
    """`function` calls `model`. With `pairs`, tries for a tape that takes any list length."""
    scripts.refuse_unseen_reads(model)
    with scripts.interpreted(), _uncompiled():
        changing: set[int] = set()

        def evaluate() -> bool:
            state = _record(function, inputs, changing)[0].state()
            changing.update(tensor.data_ptr() for tensor in state)
            return bool(state)

        refuse_hidden_state(model, evaluate)
        if pairs is not None and inputs[pairs].shape[1] >= 2:
            with contextlib.suppress(TapesDifferError, RuntimeError, ValueError, IndexError):
                return _trace(function, inputs, pairs, changing)
        try:
            return _trace(function, inputs, None, changing)
        except TapesDifferError as error:
            raise _unsteady(error) from None


def _unsteady(error: TapesDifferError) -> CompileError:
    return refusal(
        "from one evaluation to the next it runs other operations, or uses other numbers that "
        "come from outside PyTorch",
        describe(error.place),
        "Keep what changes in a registered buffer, and compute with PyTorch's operators.",
    )


def _trace(
    function: Function, inputs: Sequence[Tensor], pairs: int | None, changing: set[int]
) -> Trace:
    extras = _EXTRA_PAIRS if pairs is not None else (0,) * len(_EXTRA_PAIRS)
    configurations = [
        _padded(_nudged(inputs, seed), pairs, extra) for seed, extra in enumerate(extras)
    ]
    runs = [_record(function, configuration, changing) for configuration in configurations]
    lengths = [0 if pairs is None else c[pairs].shape[1] for c in configurations]
    tape = merge([run[0] for run in runs], lengths)
    written = [ref.index for ref in tape.live() if ref in tape.written]
    samples = [
        Sample(configuration, results, [held[index] for index in written])
        for configuration, (_, results, held) in zip(configurations, runs, strict=True)
    ]
    return Trace(tape, samples, pairs)


def _record(
    function: Function, inputs: Sequence[Tensor], changing: set[int]
) -> tuple[Tape, list[Any], list[Tensor]]:
    recorder = Recorder(changing)
    results, held = recorder.record(function, [tensor.clone() for tensor in inputs])
    return recorder.tape, results, held


def _nudged(inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
    """Moves the atoms, and stretches the box, the shifts and the parameters. Seed 0 does not."""
    positions, *rest = (t.detach().clone(memory_format=torch.contiguous_format) for t in inputs)
    if seed:
        noise = torch.randn(
            positions.shape, generator=torch.Generator().manual_seed(seed), device="cpu"
        )
        positions += _NUDGE * noise.to(positions)
        for tensor in rest:
            if tensor.is_floating_point():
                tensor *= 1 + _NUDGE * seed
                if tensor.dim() < 2:
                    tensor += 0.01 * seed  # A parameter of zero may hide a whole term.
    return [positions, *rest]


def _padded(inputs: list[Tensor], pairs: int | None, extra: int) -> list[Tensor]:
    """Lengthens the neighbour list by masked copies of its last slot."""
    if pairs is not None and extra:
        indices, shifts, mask = inputs[pairs : pairs + 3]
        inputs[pairs] = torch.cat([indices, indices[:, -1:].expand(2, extra)], 1)
        inputs[pairs + 1] = torch.cat([shifts, shifts[-1:].expand(extra, 3)])
        inputs[pairs + 2] = torch.cat([mask, mask.new_zeros(extra)])
    return inputs


def _uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Runs the parts of a model that went through torch.compile as they were written."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    stance: contextlib.AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance
