"""Records the operations of one real evaluation, its backward pass included.

make_fx and torch.export do not serve here. They cannot tell a branch on a fixed buffer (harmless,
and in most published models) from one on the positions, they lose what TorchScript's
`torch.tensor` writes, and they take seconds where a cached start has one.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from . import operators
from .errors import CompileError, Place, current_place, describe, describe_script, refusal
from .tape import Held, Ref, Step, Tape, tensors_in

aten = torch.ops.aten

READS_VALUES = (
    "it reads a tensor's value into Python ({}), and that value can change between steps",
    "Keep it a tensor, and choose between values with torch.where.",
)
_SHAPE_FROM_VALUES = (
    "the shape of a result ({}) depends on values that can change between steps",
    "Keep shapes fixed: multiply by a mask, or use torch.where or the built-in neighbour list.",
)
_RANDOM = ("it draws random numbers ({})", "Draw them outside, and write them to a buffer.")
_NOT_DENSE = ("it uses a sparse tensor ({})", "Use a dense one, or index_add.")
_HOST_STATE = ("it writes to a tensor on the host ({})", "Make that tensor a registered buffer.")
_ESCAPES = {"tolist", "numpy", "__array__", "__dlpack__"}


@dataclass
class _Memory:
    """What is known of one storage."""

    owner: Ref
    sources: frozenset[Ref]  # the inputs and live tensors that its values came from
    views: dict[tuple[Any, ...], Ref] = field(default_factory=dict)
    blank: bool = False  # allocated, and not yet given to any operator


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _masks(indices: Sequence[Tensor | None]) -> list[Tensor]:
    return list(filter(_is_mask, tensors_in(indices)))


class Recorder(TorchDispatchMode):
    """Use one for one call of `record`."""

    def __init__(self, changing: set[int]) -> None:
        """`changing` has the addresses of the tensors that the model is known to write to."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = Tape()
        self._changing = changing
        self._refs = WeakIdKeyDictionary()
        self._memory = WeakIdKeyDictionary()
        self._values = 0
        self._before: dict[Ref, Tensor] = {}
        self._refused: tuple[str, Place | None, str] | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Saves importing it, which takes seconds.

    def record(
        self, function: Callable[..., Sequence[Any]], inputs: Sequence[Tensor]
    ) -> tuple[list[Any], list[Tensor]]:
        """What `function` returns, and each held tensor as it left it. Undoes its writes."""
        self._frame = sys._getframe()
        self._device = inputs[0].device
        for index, tensor in enumerate(inputs):
            self._name(tensor, Ref("input", index), frozenset([Ref("input", index)]))
        try:
            with self, _Escapes(self):
                results = list(function(*inputs))
            if self._refused:
                raise CompileError  # The model caught it.
            self.tape.outputs = [self._encode(result) for result in results]
            results = [r.detach().clone() if isinstance(r, Tensor) else r for r in results]
            return results, [
                held.tensor.clone() if Ref("held", index) in self._before else held.tensor
                for index, held in enumerate(self.tape.held)
            ]
        except Exception as error:
            if self._refused is None:
                raise
            cause, place, remedy = self._refused
            raise refusal(cause, describe_script(str(error)) or describe(place), remedy) from None
        finally:
            del self._frame
            self._undo_writes()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = list(tensors_in([args, list(kwargs.values())]))
        if operators.leaves_no_result(func):
            return func(*args, **kwargs)
        if operators.is_random(func):
            self._refuse(_RANDOM, func)
        if any(tensor.layout != torch.strided for tensor in tensors):
            self._refuse(_NOT_DENSE, func)
        if func is aten.lift_fresh.default:
            return self._as_constant(args[0])
        if operators.reads_values(func):
            self.fix(tensors, READS_VALUES, "an if, int(), float() or .item()")
            return func(*args, **kwargs)
        if func is aten.index.Tensor or (
            operators.puts_many(func, args) and not self._varies(self._sources(_masks(args[1])))
        ):
            args = (args[0], self._without_masks(args[1]), *args[2:])
            tensors = list(tensors_in(args))
        elif operators.shape_from_values(func, kwargs):
            self.fix(tensors, _SHAPE_FROM_VALUES, func)
            result = func(*args, **kwargs)
            for tensor in tensors_in(result):
                self._as_constant(tensor)
            return result
        return self._run(func, args, kwargs, tensors)

    def fix(self, tensors: Sequence[Tensor], complaint: tuple[str, str], what: object) -> None:
        """Allows these tensors' present values to be built in, or refuses the model."""
        sources = self._sources(tensors)
        if self._varies(sources):
            self._refuse(complaint, what)
        for ref in sources:
            self.tape.fixed.setdefault(ref, self._place())

    def _undo_writes(self) -> None:
        for ref, values in reversed(self._before.items()):
            self.tape.held[ref.index].tensor.copy_(values)
        for tensor, ref in list(self._refs.items()):
            if ref in self._before and tensor.grad_fn is not None and not tensor._is_view():
                tensor.detach_()  # or the next backward pass would run on into this one

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
        sources = self._sources(tensors)
        if operators.uses_only_layout(func):
            sources = frozenset()
        for tensor in operators.written_by(func, args, kwargs):
            self._note_write(tensor, sources, func)
        result = func(*args, **kwargs)
        results = result if isinstance(result, list | tuple) else [result]
        made = list(tensors_in(results))
        if any(tensor.layout != torch.strided for tensor in made):
            self._refuse(_NOT_DENSE, func)
        if any(isinstance(item, bool | int | float) for item in results) and not made:
            self.fix([] if func.namespace == "aten" else tensors, READS_VALUES, func)
            return result
        upload = any(not tensor.is_cpu for tensor in made)
        encoded = self._encode(tuple(args), upload)
        named = {name: self._encode(value, upload) for name, value in kwargs.items()}
        refs = tuple(self._new_value(tensor, sources) for tensor in made)
        self.tape.steps.append(Step(func, encoded, named, refs, self._place()))
        if operators.allocates(func):
            self._memory[result.zero_().untyped_storage()].blank = True
        return result

    def _note_write(self, tensor: Tensor, sources: frozenset[Ref], func: Any) -> None:
        memory = self._memory_of(tensor)
        memory.sources |= sources
        for ref in {memory.owner, *memory.views.values()}:
            if ref.kind == "held" and ref not in self._before:
                if tensor.device != self._device:
                    self._refuse(_HOST_STATE, func)
                self._before[ref] = self.tape.held[ref.index].tensor.clone()
            if ref.kind != "value":
                self.tape.written.add(ref)

    def _without_masks(self, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
        plain: list[Tensor | None] = []
        for index in indices:
            if index is None or not _is_mask(index):
                plain.append(index)
            else:
                self.fix([index], _SHAPE_FROM_VALUES, "indexing with a mask")
                plain += [self._as_constant(part.clone()) for part in index.nonzero().unbind(1)]
        return plain

    def _encode(self, value: Any, upload: bool = False) -> Any:
        """`upload` moves constants to the GPU now, since a graph cannot copy from the host."""
        if isinstance(value, list | tuple):
            items = [self._encode(item, upload) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if not isinstance(value, Tensor):
            return value
        sources = self._sources([value])
        if upload and value.is_cpu and not self._varies(sources):
            self.fix([value], READS_VALUES, "a copy to the GPU")
            return self._hold(value.detach().to(self._device), live=False)
        return self._refs[value]

    def _varies(self, sources: frozenset[Ref]) -> bool:
        return any(
            ref.kind == "input" or self.tape.held[ref.index].tensor.data_ptr() in self._changing
            for ref in sources
        )

    def _sources(self, tensors: Sequence[Tensor]) -> frozenset[Ref]:
        return frozenset().union(*(self._memory_of(tensor).sources for tensor in tensors))

    def _memory_of(self, tensor: Tensor) -> _Memory:
        """Also gives a name to a tensor that has none."""
        memory: _Memory | None = self._memory.get(tensor.untyped_storage())
        if tensor not in self._refs:
            if memory is not None and _geometry(tensor) in memory.views:
                self._refs[tensor] = memory.views[_geometry(tensor)]
            else:
                ref = self._hold(tensor.detach(), live=tensor.device == self._device)
                memory = self._name(tensor, ref, frozenset([ref]))
                memory.sources |= {ref}
        assert memory is not None
        if memory.blank:
            # TorchScript's torch.tensor() allocates, then writes through a pointer.
            memory.blank = False
            ref, place = self._refs[tensor], self._place()
            if tensor.any():
                values = self._hold(tensor.detach().clone(), live=False)
                self.tape.steps.append(Step(aten.copy_.default, (ref, values), {}, (ref,), place))
            else:
                self.tape.steps.append(Step(aten.zero_.default, (ref,), {}, (ref,), place))
        return memory

    def _as_constant(self, tensor: Tensor) -> Tensor:
        values = self._hold(tensor.detach().clone(), live=False)
        ref = self._new_value(tensor, frozenset())
        self.tape.steps.append(Step(aten.clone.default, (values,), {}, (ref,), self._place()))
        return tensor

    def _hold(self, tensor: Tensor, *, live: bool) -> Ref:
        self.tape.held.append(Held(tensor, live, self._place()))
        return Ref("held", len(self.tape.held) - 1)

    def _new_value(self, tensor: Tensor, sources: frozenset[Ref]) -> Ref:
        ref = Ref("value", self._values)
        self._values += 1
        self._name(tensor, ref, sources)
        return ref

    def _name(self, tensor: Tensor, ref: Ref, sources: frozenset[Ref]) -> _Memory:
        memory: _Memory = self._memory.setdefault(tensor.untyped_storage(), _Memory(ref, sources))
        memory.views.setdefault(_geometry(tensor), ref)
        self._refs[tensor] = ref
        self.tape.dtypes.add(tensor.dtype)
        return memory

    def _place(self) -> Place | None:
        return current_place(self._frame)

    def _refuse(self, complaint: tuple[str, str], what: object) -> NoReturn:
        name = getattr(what, "__name__", str(what)).split(".default")[0]
        self._refused = self._refused or (complaint[0].format(name), self._place(), complaint[1])
        raise CompileError(self._refused[0])


class _Escapes(TorchFunctionMode):
    """Sees the ways of reading a tensor that do not pass through the dispatcher."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", "") not in _ESCAPES:
            return func(*args, **(kwargs or {}))
        with _disable_current_modes():
            self._recorder.fix(args[:1], READS_VALUES, func)
            return func(*args, **(kwargs or {}))
