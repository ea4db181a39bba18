"""The models that are timed."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from openmm import app
from torch import Tensor

from openmmtorch.demo.ani import ANI1x
from openmmtorch.demo.ani_periodic import CUTOFF, PeriodicANI1x

from ..searching_ani import SearchingANI1x

PARAMETER = "k"


class Trivial(torch.nn.Module):
    def forward(self, positions: Tensor) -> Tensor:
        return (positions * positions).sum()


class Scaled(torch.nn.Module):
    def forward(self, positions: Tensor, k: Tensor) -> Tensor:
        return (k * positions * positions).sum()


class Periodic(torch.nn.Module):
    def forward(self, positions: Tensor, box: Tensor, k: Tensor) -> Tensor:
        return (k * torch.cos(positions / box.diagonal())).sum()


class Idle(torch.nn.Module):
    """Restrains one atom gently, so that water under it moves as water does."""

    def forward(self, positions: Tensor, box: Tensor) -> Tensor:
        return positions[0].square().sum()


class Listening(torch.nn.Module):
    """`Idle`, but handed a neighbour list."""

    def forward(
        self, positions: Tensor, box: Tensor, pairs: Tensor, shifts: Tensor, mask: Tensor
    ) -> Tensor:
        return positions[0].square().sum()


class SoftSpheres(torch.nn.Module):
    """Repels within 0.5 nm."""

    def forward(
        self, positions: Tensor, box: Tensor, pairs: Tensor, shifts: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        vectors = positions[pairs[1]] - positions[pairs[0]] + shifts
        overlaps = (0.25 - (vectors * vectors).sum(1, keepdim=True)) * mask.unsqueeze(1)
        forces = torch.zeros_like(positions).index_add_(0, pairs[1], overlaps * vectors, alpha=400)
        return 50 * (overlaps * overlaps).sum(), forces


class FirstAtoms(torch.nn.Module):
    """Shows a model only the first atoms, for a force that has no `setParticles`."""

    def __init__(self, model: torch.nn.Module, count: int) -> None:
        super().__init__()
        self.model, self.count = model, count

    def forward(self, positions: Tensor) -> Tensor:
        energy: Tensor = self.model(positions[: self.count])
        return energy


@dataclass(frozen=True)
class Model:
    module: torch.nn.Module
    periodic: bool = False
    cutoff: float = 0.0  # of the neighbour list, if it takes one
    parameter: bool = False
    outputs_forces: bool = False
    step: float = 0.001  # ps


def build(name: str, symbols: Sequence[str]) -> Model:
    builders = {
        "trivial": lambda: Model(Trivial()),
        "scaled": lambda: Model(Scaled(), parameter=True),
        "periodic": lambda: Model(Periodic(), periodic=True, parameter=True),
        "idle": lambda: Model(Idle(), periodic=True),
        "listening": lambda: Model(Listening(), periodic=True, cutoff=0.5),
        "spheres": lambda: Model(SoftSpheres(), periodic=True, cutoff=0.5, outputs_forces=True),
        "ani": lambda: Model(ANI1x(symbols)),
        "listed": lambda: Model(PeriodicANI1x(symbols), periodic=True, cutoff=CUTOFF),
        "searching": lambda: Model(SearchingANI1x(symbols), periodic=True),
    }
    return builders[name]() if name in builders else _from_recipe(name, symbols)


def _from_recipe(name: str, symbols: Sequence[str]) -> Model:
    recipe = importlib.import_module(f"examples.recipes.{name}_recipe")
    module = recipe.build([app.Element.getBySymbol(symbol).atomic_number for symbol in symbols])
    # Random weights would not hold the molecule together, so it hardly moves.
    return Model(module, step=1e-7)
