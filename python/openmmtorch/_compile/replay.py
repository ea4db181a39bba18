"""A module that runs a tape, for torch.export to trace."""

from typing import Any

import torch
from torch import Tensor

from . import rewrites
from .tape import Ref, Size, tensors_in
from .tracing import Trace


def buffer_name(ref: Ref) -> str:
    return f"held{ref.index}"


class Replay(torch.nn.Module):
    """Takes the model's inputs and then, unless it `owns` copies of them, its live tensors."""

    def __init__(self, trace: Trace, *, owns: bool) -> None:
        super().__init__()
        self._tape, self._pairs = trace.tape, trace.pairs
        self._arguments = [Ref("input", i) for i in range(len(trace.samples[0].inputs))]
        self._scalars: dict[Ref, Any] = {}
        for index, held in enumerate(trace.tape.held):
            ref = Ref("held", index)
            if held.live and not owns:
                self._arguments.append(ref)
            elif not held.live and held.tensor.numel() == 1:
                self._scalars[ref] = held.tensor.item()
            else:
                self.register_buffer(buffer_name(ref), held.tensor.clone())

    def forward(self, *arguments: Tensor) -> list[Tensor]:
        tape = self._tape
        values = dict(zip(self._arguments, arguments, strict=True))
        for index, held in enumerate(tape.held):
            ref, like = Ref("held", index), held.tensor
            if ref in self._scalars:
                values[ref] = torch.full(
                    like.shape, self._scalars[ref], dtype=like.dtype, device=like.device
                )
            elif ref not in values:
                values[ref] = getattr(self, buffer_name(ref))
        for ref in sorted(tape.written - tape.live().keys(), key=repr):
            values[ref] = values[ref].clone()
        length = 0 if self._pairs is None else arguments[self._pairs].shape[1]

        def decode(value: Any) -> Any:
            if isinstance(value, Ref):
                return values[value]
            if isinstance(value, Size):
                return value.per_pair * length + value.offset
            if isinstance(value, list | tuple):
                return type(value)(decode(item) for item in value)
            return value

        for step in tape.steps:
            kwargs = {name: decode(value) for name, value in step.kwargs.items()}
            result = rewrites.apply(step.operator, decode(step.args), kwargs)
            values.update(zip(step.results, tensors_in(result), strict=True))
        return [
            values[output].clone(memory_format=torch.contiguous_format)
            for output in tape.outputs
            if isinstance(output, Ref)
        ]
