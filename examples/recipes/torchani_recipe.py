"""ANI, from the torchani package (2.2), for a small molecule in vacuum.

TorchANI picks the pairs and triples within its cutoffs with `nonzero`, so its shapes change from
step to step. This gives all of them to its own symmetry functions, and zeroes the distant ones.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torchani
from torch import Tensor
from torchani import neurochem

PROPERTIES = {"compile": "true"}
KJ_PER_MOL = torchani.units.HARTREE_TO_KJOULEMOL


class ANIPotential(torch.nn.Module):
    """`model` is a torchani BuiltinModel, such as one member of an ensemble."""

    pairs: Tensor
    pair_slots: Tensor
    triples: Tensor
    triple_slots: Tensor

    def __init__(self, model: Any, numbers: Sequence[int]) -> None:
        super().__init__()
        species = model.species_converter((torch.tensor([numbers]), None)).species
        self.self_energy = model.energy_shifter.sae(species).item()
        self.aev = model.aev_computer
        # The atoms are put in order of element, so that each network takes a slice.
        kinds, order = species[0].sort(stable=True)
        present, counts = kinds.unique(return_counts=True)
        networks = list(model.neural_networks.values())
        self.networks = torch.nn.ModuleList(networks[kind] for kind in present)
        self.counts = counts.tolist()

        atoms = range(len(numbers))
        pairs = torch.tensor(list(itertools.permutations(atoms, 2))).T
        triples = torch.tensor([t for t in itertools.permutations(atoms, 3) if t[1] < t[2]]).T
        self.pair_kinds = self.aev.num_species * (self.aev.num_species + 1) // 2
        pair_kind = self.aev.triu_index[kinds[triples[1]], kinds[triples[2]]]
        self.register_buffer("pairs", order[pairs])
        self.register_buffer("pair_slots", pairs[0] * self.aev.num_species + kinds[pairs[1]])
        self.register_buffer("triples", order[triples])
        self.register_buffer("triple_slots", triples[0] * self.pair_kinds + pair_kind)

    def forward(self, positions: Tensor) -> Tensor:
        aev, atoms = self.aev, len(positions)
        x = (10 * positions).to(aev.EtaR.dtype)

        distances = (x[self.pairs[1]] - x[self.pairs[0]]).norm(dim=1)
        terms = torchani.aev.radial_terms(aev.Rcr, aev.EtaR, aev.ShfR, distances)
        radial = terms.new_zeros(atoms * aev.num_species, terms.shape[1])
        radial = radial.index_add(0, self.pair_slots, terms * (distances <= aev.Rcr)[:, None])

        arms = x[self.triples[1:]] - x[self.triples[0]]
        near = (arms.norm(dim=2) <= aev.Rca).all(0)
        terms = torchani.aev.angular_terms(aev.Rca, aev.ShfZ, aev.EtaA, aev.Zeta, aev.ShfA, arms)
        angular = terms.new_zeros(atoms * self.pair_kinds, terms.shape[1])
        angular = angular.index_add(0, self.triple_slots, terms * near[:, None])

        parts = torch.cat([radial.view(atoms, -1), angular.view(atoms, -1)], 1).split(self.counts)
        energies = [network(part) for network, part in zip(self.networks, parts, strict=True)]
        energy: Tensor = KJ_PER_MOL * (torch.cat(energies).double().sum() + self.self_energy)
        return energy


def ani1x_member(member: int = 0) -> Any:
    """From the weights in the package, which torchani.models.ANI1x() would download again."""
    folder = Path(torchani.__file__).parent / "resources" / "ani-1x_8x"
    constants = neurochem.Constants(str(folder / "rHCNO-5.2R_16-3.5A_a4-8.params"))
    shifter, energies = neurochem.load_sae(str(folder / "sae_linfit.dat"), return_dict=True)
    return torchani.models.BuiltinModel(
        torchani.SpeciesConverter(constants.species),
        torchani.AEVComputer(**constants),
        neurochem.load_model(constants.species, str(folder / f"train{member}" / "networks")),
        shifter,
        constants.species_to_tensor,
        constants,
        energies,
        periodic_table_index=True,
    )


def build(numbers: Sequence[int]) -> torch.nn.Module:
    """Positions [atoms, 3] in nm to the energy in kJ/mol."""
    return ANIPotential(ani1x_member(), numbers)
