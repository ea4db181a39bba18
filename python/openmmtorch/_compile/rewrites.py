"""Operators replaced by equal ones that fuse, that are faster, or that a CUDA graph can hold."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import split_products

aten = torch.ops.aten

# A matrix product of at most this many multiplications becomes a product and a sum. cuBLAS takes
# several microseconds however small the matrices are, and nothing fuses across it.
SMALL_PRODUCT = 2**22
# So does one of any size with an axis this short, such as a batch of 3x3 matrices.
SHORT_AXIS = 4
# With an axis that can grow, it must be small now, and have at most this many for each row.
SMALL_ROW = 2**12
# On a CPU the library call costs little, and its loops are better.
PRODUCT_DEVICES = ("cuda",)


def apply(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    rewrite = REWRITES.get(operator)
    result = rewrite(*args, **kwargs) if rewrite else NotImplemented
    return operator(*args, **kwargs) if result is NotImplemented else result


def _product(left: Tensor, right: Tensor) -> Any:
    sizes: tuple[Any, ...] = (*left.shape, right.shape[-1])
    if left.device.type not in PRODUCT_DEVICES or left.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    # The size of a neighbour list is symbolic, and comparing it would tie the code to that size.
    known = [type(size) is int for size in sizes]
    fixed = math.prod(size for size in sizes if type(size) is int)
    now = math.prod(size if type(size) is int else size.node.hint for size in sizes)
    small = now <= SMALL_PRODUCT and (all(known) or fixed <= SMALL_ROW)
    short = any(k and size <= SHORT_AXIS for k, size in zip(known[-3:], sizes[-3:], strict=True))
    if small or short:
        return (left.unsqueeze(-2) * right.mT.unsqueeze(-3)).sum(-1).contiguous()
    if split_products.gains(left, right, now):
        return split_products.multiply(left, right)
    return NotImplemented


def _add_product(bias: Tensor, left: Tensor, right: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    product = _product(left, right) if beta == 1 and alpha == 1 else NotImplemented
    return product if product is NotImplemented else product + bias


def _matrix_vector(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector).sum(-1)


def _running_product(tensor: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """The gradient of prod() takes two of these, and a scan is a kernel of its own."""
    length = tensor.shape[dim] if tensor.dim() else 0
    if dtype or not tensor.is_floating_point() or type(length) is not int:
        return NotImplemented
    if not 0 < length <= SHORT_AXIS:
        return NotImplemented
    return torch.stack(list(itertools.accumulate(tensor.unbind(dim), torch.mul)), dim)


def _inverse(matrix: Tensor, check_errors: bool = False) -> Any:
    """A box's inverse by cofactors."""
    if matrix.shape[-2:] != (3, 3):
        return NotImplemented
    a, b, c = matrix.double().unbind(-2)
    columns = [torch.linalg.cross(b, c), torch.linalg.cross(c, a), torch.linalg.cross(a, b)]
    volume = (a * columns[0]).sum(-1)
    # LAPACK's result is column-major, and later views may rely on that.
    inverse = (torch.stack(columns, -2) / volume[..., None, None]).to(matrix.dtype).mT
    return inverse, (volume == 0).int()


def _unbind(tensor: Tensor, dim: int = 0) -> list[Tensor]:
    """A write to one of unbind()'s results would build the other axes' lengths into the code."""
    return [tensor.select(dim, index) for index in range(tensor.shape[dim])]


def _gather_masked(gradient: Tensor, mask: Tensor, sizes: list[int]) -> Tensor:
    """The gradient of masked_scatter()'s source, for which PyTorch waits to count the mask."""
    gradient, mask = (t.reshape(-1) for t in torch.broadcast_tensors(gradient, mask))
    count = math.prod(sizes)
    places = torch.where(mask, mask.cumsum(0) - 1, count).clamp(max=count)
    return gradient.new_zeros(count + 1).index_put((places,), gradient)[:count].reshape(sizes)


REWRITES: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _add_product,
    aten.mv.default: _matrix_vector,
    aten.dot.default: _matrix_vector,
    aten.cumprod.default: _running_product,
    aten.linalg_inv_ex.default: _inverse,
    aten.unbind.int: _unbind,
    aten.masked_scatter_backward.default: _gather_masked,
    # Traced strides can differ from real ones, and reshape() is view() wherever that is possible.
    aten.view.default: torch.reshape,
    aten._unsafe_view.default: torch.reshape,
}
