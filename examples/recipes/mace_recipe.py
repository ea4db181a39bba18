"""MACE, from the mace-torch package."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .pairs import AllPairs

PROPERTIES = {"compile": "true"}
CUTOFF = 0.45  # nm
KJ_PER_MOL = 96.48533212331  # in an electronvolt


class MACEPotential(torch.nn.Module):
    """Any MACE model, for atoms with these atomic numbers. It works in angstroms and eV."""

    elements: Tensor
    batch: Tensor
    ends: Tensor
    cell: Tensor
    far: Tensor

    def __init__(self, model: Any, numbers: Sequence[int]) -> None:
        super().__init__()
        self.model = model
        known = model.atomic_numbers.tolist()
        dtype = model.r_max.dtype
        kinds = [known.index(number) for number in numbers]
        self.register_buffer("elements", torch.eye(len(known), dtype=dtype)[kinds])
        self.register_buffer("batch", torch.zeros(len(numbers), dtype=torch.int64))
        self.register_buffer("ends", torch.tensor([0, len(numbers)]))
        self.register_buffer("cell", torch.zeros(3, 3, dtype=dtype))
        self.register_buffer("far", torch.full((3,), float(model.r_max), dtype=dtype))

    def forward(self, positions: Tensor, pairs: Tensor, shifts: Tensor, mask: Tensor) -> Tensor:
        dtype = self.far.dtype
        # A masked slot becomes an edge from an atom to its own image beyond the cutoff, where
        # MACE's envelope is zero.
        data = {
            "positions": (10 * positions).to(dtype),
            "edge_index": torch.where(mask, pairs, pairs[0]),
            "shifts": torch.where(mask[:, None], (10 * shifts).to(dtype), self.far),
            "node_attrs": self.elements,
            "batch": self.batch,
            "ptr": self.ends,
            "cell": self.cell,
        }
        energy: Tensor = self.model(data, compute_force=False)["energy"]
        return KJ_PER_MOL * energy.sum()


def random_model(numbers: Sequence[int], channels: int = 96, max_ell: int = 3) -> Any:
    """Two layers of scalar features, with seeded random weights."""
    from mace import modules

    o3 = modules.models.o3  # Importing e3nn 0.4 before mace fails.
    elements = sorted(set(numbers))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return modules.MACE(
            r_max=10 * CUTOFF,
            num_bessel=8,
            num_polynomial_cutoff=5,
            max_ell=max_ell,
            interaction_cls_first=modules.RealAgnosticInteractionBlock,
            interaction_cls=modules.RealAgnosticResidualInteractionBlock,
            num_interactions=2,
            num_elements=len(elements),
            hidden_irreps=o3.Irreps(f"{channels}x0e"),
            MLP_irreps=o3.Irreps("16x0e"),
            atomic_energies=np.zeros(len(elements)),
            avg_num_neighbors=15.0,
            atomic_numbers=elements,
            correlation=3,
            gate=torch.nn.functional.silu,
        ).eval()


def build(numbers: Sequence[int]) -> torch.nn.Module:
    """Positions [atoms, 3] in nm to the energy in kJ/mol."""
    return AllPairs(MACEPotential(random_model(numbers), numbers), len(numbers), CUTOFF)
