"""ANI-1x as its makers implement it, in torchani."""

import functools
import warnings

import torch

from helpers import skip_without_torch_jit
from openmmtorch.demo.ani_weights import resources


@functools.cache
def torchani_parts(members=(0,)):
    """(constants, AEV computer, networks, energy shifter), read with no download."""
    skip_without_torch_jit()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import torchani
    from torchani import neurochem

    folder = resources()
    constants = neurochem.Constants(str(folder / "rHCNO-5.2R_16-3.5A_a4-8.params"))
    networks = torchani.Ensemble(
        [neurochem.load_model(constants.species, f"{folder}/train{m}/networks") for m in members]
    )
    shifter = neurochem.load_sae(str(folder / "sae_linfit.dat"))
    return constants, torchani.AEVComputer(**constants).double(), networks.double(), shifter


def torchani_energy_and_forces(symbols, positions, box=None, members=(0,)):
    """In kJ/mol and kJ/mol/nm, from float64 positions and box in nm."""
    constants, aev, networks, shifter = torchani_parts(members)
    from torchani.units import hartree2kjoulemol

    x = torch.as_tensor(positions).detach().clone().requires_grad_()
    periodic = {} if box is None else {"cell": 10 * box, "pbc": torch.ones(3, dtype=torch.bool)}
    described = aev((constants.species_to_tensor(list(symbols))[None], 10 * x[None]), **periodic)
    energy = hartree2kjoulemol(shifter(networks(described)).energies[0])
    return energy.item(), -torch.autograd.grad(energy, x)[0].numpy()
