"""Large float32 matrix products on a GPU's float16 tensor cores, at about float32's accuracy.

Each row of both factors is scaled by a power of two, and split into a high and a low float16.
Three of their four products, joined along the inner axis, are one cuBLAS call that sums in float32.
"""

import torch
from torch import Tensor

# Splitting is two more kernels, and is repeated in each call, since the weights may change.
FEWEST_MULTIPLICATIONS = 2**28
SHORTEST_AXIS = 256
# Tensor cores round towards zero, so the error grows with the inner axis.
LONGEST_SUM = 2048
ALIGNMENT = 8  # cuBLAS's fast kernels need whole rows of 16 bytes
# The compute capabilities whose tensor cores are at least eight times as fast as their float32.
CARDS = ((8, 0), (9, 0), (10, 0), (10, 3))


def gains(left: Tensor, right: Tensor, multiplications: int) -> bool:
    if left.dim() != 2 or left.dtype != torch.float32 or left.device.type != "cuda":
        return False
    matmul = torch.backends.cuda.matmul
    if matmul.fp32_precision == "tf32" or matmul.allow_fp16_accumulation:
        return False
    return (
        all(type(n) is int and n >= SHORTEST_AXIS and n % ALIGNMENT == 0 for n in right.shape)
        and right.shape[0] <= LONGEST_SUM
        and multiplications >= max(FEWEST_MULTIPLICATIONS, SHORTEST_AXIS * right.numel())
        and torch.cuda.get_device_capability(left.device) in CARDS
    )


def split(rows: Tensor, low_part: int) -> tuple[Tensor, Tensor]:
    """Three parts of each row side by side, of which two are high, and what undoes the scaling.

    It works on the bits, since the compiler would drop a rounding to float16 and back.
    """
    largest = rows.abs().amax(1, keepdim=True).clamp(min=2.0**-107)
    exponent = largest.view(torch.int32) >> 23
    scaled = rows * ((268 - exponent) << 23).view(torch.float32)  # the largest is just below 2**15
    high = ((scaled.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    is_low = torch.arange(3, device=rows.device)[:, None] == low_part
    parts = torch.where(is_low, (scaled - high)[:, None], high[:, None])
    return parts.half().flatten(1), ((exponent - 14) << 23).view(torch.float32)


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """The two small products come first in the sum."""
    rows, row_units = split(left, 0)
    columns, column_units = split(right.T, 1)
    return torch.mm(rows, columns.T, out_dtype=torch.float32) * column_units.T * row_units
