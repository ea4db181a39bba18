"""A small cluster of the user's elements, on which a route must agree with openmm-ml's force."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import openmm
import torch
from numpy.typing import NDArray
from openmm import app, unit

from .adapters import Refused, masked_slots_added
from .loading import Loaded

ATOMS = 20  # or one of each element, if that is more
SPACING, JITTER = 0.18, 0.02  # nm
BOX = np.array([[4.0, 0.0, 0.0], [0.5, 4.1, 0.0], [-0.6, 0.7, 4.2]])  # nm
TOLERANCE = 1e-3  # of the forces: well above float32's rounding, and below any missing term


class Result(NamedTuple):
    energy: float  # kJ/mol
    forces: NDArray[np.float64]  # kJ/mol/nm


class Sample:
    """Periodic in the same ways as `topology` and `system`, and then split across the box."""

    def __init__(self, numbers: Sequence[int], topology: app.Topology, system: openmm.System):
        elements = sorted(set(numbers))
        others = np.random.default_rng(0).choice(numbers, max(0, ATOMS - len(elements)))
        self.numbers = elements + others.tolist()
        self.topology = topology_of(self.numbers)
        if topology.getPeriodicBoxVectors() is not None:
            self.topology.setPeriodicBoxVectors(BOX)
        self._has_periodic_force = system.usesPeriodicBoundaryConditions()

    def system(self) -> openmm.System:
        system = openmm.System()
        system.setDefaultPeriodicBoxVectors(*BOX)
        for _ in self.numbers:
            system.addParticle(1.0)
        marker = openmm.CustomBondForce("0")
        marker.setUsesPeriodicBoundaryConditions(self._has_periodic_force)
        system.addForce(marker)
        return system

    def expected(self, loaded: Loaded) -> Result:
        from openmmtorch._compile.modes import uncompiled

        # A lambda, because PythonForce would spend seconds on a pickle of anything else.
        force = openmm.PythonForce(lambda state: loaded.compute(state))
        # Orb's loader sets up torch.compile, which would take minutes over this one evaluation.
        try:
            with uncompiled(), torch.inference_mode(False), torch.enable_grad():
                return _evaluate(self._context(force, loaded.periodic))
        except openmm.OpenMMException as error:
            raise Refused(f"openmm-ml's force fails on a sample of these atoms: {error}") from error

    def check(self, force: openmm.Force, periodic: bool, expected: Result, weak: bool) -> None:
        """With `weak`, the expected forces may be per angstrom. A later release may mend that."""
        try:
            context = self._context(force, periodic)
            results = [_evaluate(context)]
            with masked_slots_added():
                results.append(_evaluate(context))
        except openmm.OpenMMException as error:
            raise Refused(f"it fails on a sample of these atoms: {error}") from error
        for result in results:
            _compare(result, expected, weak)

    def _context(self, force: openmm.Force, periodic: bool) -> openmm.Context:
        force.setUsesPeriodicBoundaryConditions(periodic)
        system = self.system()
        system.addForce(force)
        platform = openmm.Platform.getPlatform("Reference")
        context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
        context.setPositions(self._positions(periodic))
        return context

    def _positions(self, periodic: bool) -> NDArray[np.float64]:
        """A bar three atoms wide and high, with one contact as short as a bond."""
        count = len(self.numbers)
        sites = itertools.product(range(-1, count), (-1, 0, 1), (-1, 0, 1))
        positions = np.array(list(itertools.islice(sites, count)), np.float64)
        positions *= SPACING
        positions += np.random.default_rng(0).uniform(-JITTER, JITTER, (count, 3))
        positions[0] = positions[1] - [0, 0, 0.1 if self.numbers[0] == 1 else 0.14]
        if periodic:
            positions += (positions < 0) @ BOX
        return positions


def _evaluate(context: openmm.Context) -> Result:
    state = context.getState(energy=True, forces=True)
    return Result(
        state.getPotentialEnergy().value_in_unit_system(unit.md_unit_system),
        state.getForces(asNumpy=True).value_in_unit_system(unit.md_unit_system),
    )


def _compare(result: Result, expected: Result, weak: bool) -> None:
    energy, forces = result
    wanted = expected.forces
    if weak and np.linalg.norm(forces) > 3 * np.linalg.norm(wanted):
        wanted = 10 * wanted
    # Atom by atom, so that the large forces of one contact do not hide an error elsewhere.
    sizes, errors = np.linalg.norm([wanted, forces - wanted], axis=2)
    energy_error = abs(energy - expected.energy)
    energy_slack = 1e-5 * abs(expected.energy) + TOLERANCE * (1 + JITTER * sizes.sum())
    if not (all(errors <= TOLERANCE * (sizes + sizes.mean())) and energy_error <= energy_slack):
        raise Refused(
            f"on a sample of these atoms it differs from openmm-ml by {energy_error:.3g} "
            f"kJ/mol, and by {errors.max():.3g} kJ/mol/nm in forces of {sizes.mean():.3g}."
        )


def topology_of(numbers: Sequence[int]) -> app.Topology:
    topology = app.Topology()
    residue = topology.addResidue("UNK", topology.addChain())
    for element in map(app.Element.getByAtomicNumber, numbers):
        topology.addAtom(element.symbol, element, residue)
    return topology
