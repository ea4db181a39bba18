"""Two ways to give pairs of atoms to a potential that takes (positions, pairs, shifts, mask)."""

import torch
from torch import Tensor


class AllPairs(torch.nn.Module):
    """For a small molecule in vacuum: every pair, with those past `cutoff` (nm) masked."""

    pairs: Tensor

    def __init__(self, potential: torch.nn.Module, atoms: int, cutoff: float) -> None:
        super().__init__()
        self.potential = potential
        self.cutoff = cutoff
        self.register_buffer("pairs", (1 - torch.eye(atoms)).nonzero().T.contiguous())

    def forward(self, positions: Tensor) -> Tensor:
        vectors = (positions[self.pairs[1]] - positions[self.pairs[0]]).detach()
        mask = vectors.norm(dim=1) < self.cutoff
        energy: Tensor = self.potential(positions, self.pairs, torch.zeros_like(vectors), mask)
        return energy


class Periodic(torch.nn.Module):
    """For a periodic force with the built-in neighbour list. The shifts carry the box."""

    def __init__(self, potential: torch.nn.Module) -> None:
        super().__init__()
        self.potential = potential

    def forward(
        self, positions: Tensor, _box: Tensor, pairs: Tensor, shifts: Tensor, mask: Tensor
    ) -> Tensor:
        energy: Tensor = self.potential(positions, pairs, shifts, mask)
        return energy
