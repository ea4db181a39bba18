"""Inputs for tracing a model where there is no Context to supply them."""

from collections.abc import Sequence

import torch
from torch import Tensor

_ROWS_AT_ONCE = 256


def lattice(atoms: int) -> tuple[Tensor, Tensor]:
    """Positions about 0.2 nm apart, and a box that holds them."""
    side = int(atoms ** (1 / 3)) + 1
    axis = torch.arange(side, dtype=torch.float64)
    sites = torch.cartesian_prod(axis, axis, axis)[:atoms]
    noise = torch.rand(atoms, 3, generator=torch.Generator().manual_seed(0))
    return 0.2 * sites + 0.04 * noise, torch.eye(3, dtype=torch.float64) * max(2.0, 0.2 * side)


def neighbor_list(
    positions: Tensor, box: Tensor | None, cutoff: float, capacity: int | None = None
) -> list[Tensor]:
    """Pairs, shifts and mask in the built-in list's form, from nearest images alone."""
    found_pairs, found_shifts = [], []
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        vectors = positions - positions[start : start + _ROWS_AT_ONCE, None]
        shifts = torch.zeros_like(vectors)
        if box is not None:
            shifts = -(vectors @ box.inverse()).round() @ box
        distances = (vectors + shifts).norm(dim=2)
        rows, columns = ((distances < cutoff) & (distances > 0)).nonzero().T
        found_pairs.append(torch.stack([rows + start, columns]))
        found_shifts.append(shifts[rows, columns])
    pairs, shifts = torch.cat(found_pairs, 1)[:, :capacity], torch.cat(found_shifts)[:capacity]
    count = len(shifts)
    spare = 10 + count // 4 if capacity is None else capacity - count
    return [
        torch.cat([pairs, pairs.new_zeros(2, spare)], 1),
        torch.cat([shifts, shifts.new_full((spare, 3), cutoff)]),
        torch.arange(count + spare) < count,
    ]


def arguments(
    positions: Tensor,
    box: Tensor | None,
    neighbors: Sequence[Tensor],
    parameters: Sequence[float],
    like: Tensor,
) -> list[Tensor]:
    """In the model's order, on the device of `like` and, where real, in its dtype."""
    values = [positions, *([] if box is None else [box]), *neighbors]
    values += [torch.tensor(float(value), dtype=torch.float64) for value in parameters]
    return [
        value.to(like.device, like.dtype if value.is_floating_point() else value.dtype, copy=True)
        for value in values
    ]
