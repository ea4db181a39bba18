"""What the recorder needs to know of PyTorch's operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .tape import tensors_in

_ALLOCATORS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_LAYOUT_ONLY = _ALLOCATORS | {
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
}
_CHECKS = {"_linalg_check_errors", "_assert_async", "_assert_scalar", "_assert_tensor_metadata"}


def _name(operator: Any) -> str:
    return str(operator.overloadpacket.__name__) if operator.namespace == "aten" else ""


def leaves_no_result(operator: Any) -> bool:
    """It only checks for an error, or tells the profiler something."""
    return _name(operator) in _CHECKS or operator.namespace == "profiler"


def is_random(operator: Any) -> bool:
    # Attention is tagged for its dropout, which is off in eval mode.
    return torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in _name(operator)


def reads_values(operator: Any) -> bool:
    return torch.Tag.data_dependent_output in operator.tags


def shape_from_values(operator: Any, kwargs: dict[str, Any]) -> bool:
    return torch.Tag.dynamic_output_shape in operator.tags and kwargs.get("output_size") is None


def puts_many(operator: Any, args: Sequence[Any]) -> bool:
    """An assignment by index that, given a mask, waits for the GPU to count it."""
    puts = _name(operator) in ("index_put", "index_put_", "_index_put_impl_")
    return puts and (len(args[1]) > 1 or args[2].dim() > 0)


def allocates(operator: Any) -> bool:
    return _name(operator) in _ALLOCATORS


def uses_only_layout(operator: Any) -> bool:
    return _name(operator) in _LAYOUT_ONLY


def written_by(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors whose elements it changes."""
    schema = operator._schema
    if not schema.is_mutable or torch.Tag.inplace_view in operator.tags:
        return []
    written = [
        args[index] if index < len(args) else kwargs.get(argument.name)
        for index, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]
    return list(tensors_in(written))
