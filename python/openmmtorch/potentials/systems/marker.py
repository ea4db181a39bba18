"""A force with no energy, which marks the atoms of a model that runs on openmm-ml's own force.

The capped minimizer, the check of the time step and the list of whole molecules all come with a
TorchForce. This one is a native ANI whose weights are zero, so it needs no PyTorch.
"""

from collections.abc import Sequence

import numpy as np

from openmmtorch import TorchForce
from openmmtorch._fingerprints import digest
from openmmtorch._model_state import note_potential

from ..families.portable import Portable
from ..families.potential import native_force

NAME = "ModelAtoms"
_ELEMENTS = 1, 6
_CUTOFF = 0.02  # nm, so that no atom has a neighbour


def marker(
    numbers: Sequence[int], particles: Sequence[int], periodic: bool, group: int, **state: float
) -> TorchForce:
    """Only hydrogens are told apart, so every heavier atom is marked as carbon.

    The true elements, and the charge and multiplicity in `state`, are noted for a checkpoint.
    """
    kinds = [_ELEMENTS[number > 1] for number in numbers]
    marked = {f"marked.{name}": f"{value:g}" for name, value in state.items()}
    marked["marked.elements"] = digest(np.array(numbers, np.int64))
    force = native_force(_empty_model().noting(**marked).to_bytes("float32"), kinds, periodic, {})
    force.setName(NAME)
    force.setParticles(particles)
    force.setChecksStepSize(True)
    force.setForceGroup(group)
    note_potential(force)
    return force


def _empty_model() -> Portable:
    count = len(_ELEMENTS)
    ones = ("radial.eta", "angular.eta", "angular.zeta", "alpha", "unit")
    zeros = ("radial.shifts", "angular.shifts", "angular.sections")
    arrays = {name: np.ones(1) for name in ones} | {name: np.zeros(1) for name in zeros}
    arrays |= {
        "angular.cutoff": np.array([_CUTOFF]),
        "atomic_numbers": np.array(_ELEMENTS, np.int64),
        "energies": np.zeros(count),
        "sizes": np.ones(2, np.int64),
    }
    features = count + count * (count + 1) // 2  # one for each element, and for each pair of them
    for element in range(count):
        for layer, inputs in enumerate((features, 1)):
            arrays[f"network.{element}.{layer}.weights"] = np.zeros((1, 1, inputs), np.float32)
            arrays[f"network.{element}.{layer}.biases"] = np.zeros((1, 1), np.float32)
    return Portable("ani", _CUTOFF, arrays)
