"""What the classes in the table of `migrations` open as. Each one runs its family's adapter.

`__setstate__` also runs for every copy, so each first asks whether the state is an old one.
"""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from openmmtorch._fingerprints import fingerprint
from openmmtorch._models.errors import EngineError
from openmmtorch.potentials.families.ani.adapter import ANI, HARTREE, Constants, linear
from openmmtorch.potentials.families.mace.adapter import MACE
from openmmtorch.potentials.families.tensornet.adapter import TensorNet

State = dict[str, Any]


class AllPairs(torch.nn.Module):
    """Takes only the positions, and gives `potential` every pair with the distant ones masked."""

    potential: torch.nn.Module
    cutoff: float
    pairs: Tensor

    def forward(self, positions: Tensor) -> Tensor:
        vectors = (positions[self.pairs[1]] - positions[self.pairs[0]]).detach()
        mask = vectors.norm(dim=1) < self.cutoff
        energy: Tensor = self.potential(positions, self.pairs, torch.zeros_like(vectors), mask)
        return energy

    def _hold(self, adapter: ANI) -> None:
        self.potential, self.cutoff = adapter, adapter.cutoff
        others = 1 - torch.eye(len(adapter.kinds), device=adapter.kinds.device)
        self.register_buffer("pairs", others.nonzero().T.contiguous())


class Periodic(torch.nn.Module):
    """Drops the box from the arguments of `potential`."""

    potential: torch.nn.Module

    def forward(
        self, positions: Tensor, _box: Tensor, pairs: Tensor, shifts: Tensor, mask: Tensor
    ) -> Tensor:
        energy: Tensor = self.potential(positions, pairs, shifts, mask)
        return energy


class MACERecipe(MACE):
    def __setstate__(self, state: State) -> None:
        old = _restore(self, state)
        if "constant" not in state:
            numbers, device = old.model.atomic_numbers[old.elements.argmax(1)], old.elements.device
            MACE.__init__(self, old.model, numbers.tolist())
            self.to(device)


class TensorNetRecipe(TensorNet):
    def __setstate__(self, state: State) -> None:
        old = _restore(self, state)
        if "constant" not in state:
            device = old.numbers.device
            TensorNet.__init__(self, old.model, old.numbers.tolist())
            self.to(device)


class ANIRecipe(AllPairs):
    def __setstate__(self, state: State) -> None:
        old = _restore(self, state)
        if "self_energy" not in state:
            return
        species = old.pairs.new_zeros(sum(old.counts))
        species[old.pairs[1]] = old.pair_slots % old.aev.num_species
        networks = dict(zip(species.unique().tolist(), zip(old.networks), strict=True))
        parts = Constants.of(old.aev), networks, species.tolist(), old.self_energy
        del old.self_energy, old.aev, old.networks, old.pair_slots, old.triples, old.triple_slots
        self._hold(ANI.from_parts(*parts, fixed=True).to(species.device))


class MoleculeANI(AllPairs):
    """Each atom had its own copy of its element's layers, as [members, atoms, out, in]."""

    def __setstate__(self, state: State) -> None:
        old = _restore(self, state)
        if "self_energy" not in state:
            return
        _note_buffers(old)
        kinds = old.is_element.argmax(0)
        layers = [
            (_by_element(layer.matrix, kinds), _by_element(layer.bias, kinds))
            for layer in (old.first, old.second, old.third, old.last)
        ]
        adapter = _demo_adapter(old.terms, layers, kinds, old.self_energy)
        del old.self_energy, old.terms, old.first, old.second, old.third, old.last
        del old.far_from_self, old.is_element, old.is_element_pair
        self._hold(adapter)


class PeriodicANI(torch.nn.Module):
    """Its layers were [members × elements, in, out], but the last had a row for each atom."""

    potential: ANI

    def __setstate__(self, state: State) -> None:
        old = _restore(self, state)
        if "widths" not in state:
            return
        _note_buffers(old)
        kinds, networks, apart = old.kinds, old.networks, (-1, len(old.widths))
        layers = [
            (layer.matrix.mT.unflatten(0, apart), layer.bias[:, 0].unflatten(0, apart))
            for layer in (networks.first, networks.second, networks.third)
        ]
        last = _by_element(networks.readout.unflatten(0, apart).sum(1), kinds)[:, :, None]
        layers.append((last, torch.zeros_like(last[..., 0])))  # the constant includes its biases
        self.potential = _demo_adapter(old.terms, layers, kinds, networks.constant)
        del old.widths, old.terms, old.networks
        del old.kinds, old.room, old.first_column, old.far

    def forward(
        self, positions: Tensor, box: Tensor, pairs: Tensor, shifts: Tensor, mask: Tensor
    ) -> Tensor:
        energy: Tensor = self.potential(positions, box, pairs, shifts, mask)
        return energy


def _restore(module: torch.nn.Module, state: State) -> Any:
    """The module, with whatever attributes were stored."""
    torch.nn.Module.__setstate__(module, state)
    return module


def _note_buffers(old: Any) -> None:
    """A checkpoint of the old form is compared with these, since the buffers themselves go."""
    tensors = [*old.named_buffers(), *old.named_parameters()]
    old.former_buffers = json.dumps({name: fingerprint(t.numpy(force=True)) for name, t in tensors})


def _by_element(values: Tensor, kinds: Tensor) -> Tensor:
    """[members, atoms, ...] to [members, elements, ...]."""
    chosen = values[:, torch.nn.functional.one_hot(kinds).argmax(0)]
    if not torch.equal(chosen[:, kinds], values):
        raise EngineError(
            "The stored model is the demo's ANI-1x, edited so that atoms of one element have "
            "different weights. Open it with openmmtorch 2.0, and store it as TorchScript."
        )
    return chosen


def _demo_adapter(
    terms: Any, layers: Sequence[tuple[Tensor, Tensor]], kinds: Tensor, constant: float
) -> ANI:
    """The layers are [members, elements, ...]. The members' sum and `constant` are in kJ/mol."""
    members, elements = layers[0][0].shape[:2]
    constants = Constants(
        species=elements,
        radial_cutoff=terms.radial_cutoff,
        radial_eta=terms.radial_sharpness,
        radial_centres=terms.radial_centres,
        angular_cutoff=terms.angular_cutoff,
        angular_eta=terms.angular_sharpness,
        angular_centres=terms.angular_centres,
        zeta=2.0 * terms.half_power,
        sections=torch.atan2(terms.half_sines, terms.half_cosines),
    )
    scaled = [*layers[:-1], [part * (members / HARTREE) for part in layers[-1]]]
    networks = {
        element: [
            torch.nn.ModuleList(linear(w[member, element], b[member, element]) for w, b in scaled)
            for member in range(members)
        ]
        for element in range(elements)
    }
    adapter = ANI.from_parts(constants, networks, kinds.tolist(), constant / HARTREE, fixed=True)
    return adapter.to(kinds.device)
