"""TensorNet, from the torchmd-net package."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .pairs import AllPairs

PROPERTIES = {"compile": "true"}
CUTOFF = 0.45  # nm
KJ_PER_MOL = 96.48533212331  # in an electronvolt


class GivenEdges(torch.nn.Module):
    """Takes the place of TensorNet's own neighbour search, whose third argument is the box."""

    def forward(
        self, positions: Tensor, _batch: Tensor, edges: tuple[Tensor, Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        pairs, shifts, mask = edges
        vectors = positions[pairs[1]] - positions[pairs[0]] + shifts
        # TensorNet marks an unused slot with -1, and wants an edge from each atom to itself.
        atoms = torch.arange(len(positions), device=positions.device)
        return (
            torch.cat([torch.where(mask, pairs.flip(0), -1), atoms.expand(2, -1)], 1),
            torch.cat([vectors.norm(dim=1), torch.zeros_like(positions[:, 0])]),
            torch.cat([vectors, torch.zeros_like(positions)]),
        )


class TensorNetPotential(torch.nn.Module):
    """A TorchMD_Net that holds a TensorNet and has no priors. It works in angstroms and eV."""

    numbers: Tensor

    def __init__(self, model: Any, numbers: Sequence[int]) -> None:
        super().__init__()
        if model.prior_model is not None:
            raise ValueError("This recipe does not evaluate a model's priors.")
        self.model = copy.deepcopy(model)
        self.model.representation_model.distance = GivenEdges()
        self.model.representation_model.static_shapes = True
        self.register_buffer("numbers", torch.tensor(numbers))

    def forward(self, positions: Tensor, pairs: Tensor, shifts: Tensor, mask: Tensor) -> Tensor:
        model = self.model
        positions, shifts = (10 * positions).to(model.std), (10 * shifts).to(model.std)
        batch = torch.zeros_like(self.numbers)
        features = model.representation_model(self.numbers, positions, batch, (pairs, shifts, mask))
        # The model's own sum over atoms waits for the GPU, to count the molecules in the batch.
        energy: Tensor = (model.output_model.pre_reduce(*features) * model.std).sum() + model.mean
        return KJ_PER_MOL * energy


def random_model(channels: int = 128, layers: int = 2) -> Any:
    """With seeded random weights."""
    from torchmdnet.models.model import create_model

    settings = {
        "model": "tensornet",
        "embedding_dimension": channels,
        "num_layers": layers,
        "num_rbf": 32,
        "rbf_type": "expnorm",
        "trainable_rbf": False,
        "activation": "silu",
        "cutoff_lower": 0.0,
        "cutoff_upper": 10 * CUTOFF,
        "max_z": 100,
        "max_num_neighbors": 64,
        "equivariance_invariance_group": "O(3)",
        "derivative": False,
        "atom_filter": -1,
        "prior_model": None,
        "output_model": "Scalar",
        "reduce_op": "sum",
        "precision": 32,
    }
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return create_model(settings).eval()


def build(numbers: Sequence[int]) -> torch.nn.Module:
    """Positions [atoms, 3] in nm to the energy in kJ/mol."""
    return AllPairs(TensorNetPotential(random_model(), numbers), len(numbers), CUTOFF)
