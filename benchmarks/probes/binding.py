"""A step of ML ligands in PME water, as a binding free energy takes it."""

import copy
import functools
import itertools
import threading
from collections.abc import Callable

import numpy as np
import openmm
from openmm import app, unit

import openmmtorch
from openmmtorch._switching import switches
from openmmtorch.demo.devices import mixed_precision

from ..plan import Measurement, Result
from . import architectures, molecules
from .meters import seconds_each
from .steps import SORT_INTERVAL, advance, observe

APART = 0.4  # of the box's edge, between two ligands


@functools.cache
def _solvated(ligands: int, edge: float) -> molecules.Molecules:
    ligand, modeller = app.PDBFile(str(molecules.LIGAND)), app.Modeller(app.Topology(), [])
    for index in range(ligands):
        shift = openmm.Vec3(APART * edge * index, 0, 0) * unit.nanometer
        modeller.add(ligand.topology, [position + shift for position in ligand.positions])
    field = app.ForceField("amber14-all.xml", "amber14/tip3p.xml")
    modeller.addSolvent(field, boxSize=openmm.Vec3(edge, edge, edge))
    classical = field.createSystem(modeller.topology, app.PME, 0.9, constraints=app.HBonds)
    positions = np.array(modeller.positions.value_in_unit(unit.nanometer))
    subset = range(ligands * len(ligand.positions))
    return molecules.Molecules(modeller.topology, positions, classical, subset)


def _add_transfer(system: openmm.System, regions: list[list[int]], distance: float) -> None:
    transfer = openmm.ATMForce(0.25, 0.25, 0.02, 460, 0, 837, 418, 0.0625, 1)
    index = [type(force) for force in system.getForces()].index(openmm.NonbondedForce)
    transfer.addForce(copy.deepcopy(system.getForce(index)))
    system.removeForce(index)
    for atom in range(system.getNumParticles()):
        direction = (atom in regions[0]) - (atom in regions[1])
        transfer.addParticle(openmm.Vec3(direction * distance, 0, 0))
    system.addForce(transfer)


def _switching(
    system: openmm.System, scene: molecules.Molecules, platform: str
) -> tuple[openmm.Context, Callable[[int], None]]:
    """Its steps are those of short switches, there and back."""
    chosen = openmm.Platform.getPlatform(platform)
    protocol = switches.Protocol(300, 1, molecules.STEP, 1, 0)
    system = switches.with_derivative(system)
    switcher = switches.Switcher(system, protocol, chosen, mixed_precision(chosen), 1)
    switcher.context.setPositions(scene.positions)
    goals = itertools.cycle((0, 1))

    def run(steps: int) -> None:
        switcher.switch(next(goals), steps, threading.Event())
        switcher.context.getState(energy=True, groups=0)

    return switcher.context, run


def step(platform: str, model: str, ligands: int, edge: float, setting: str) -> Measurement:
    """`model` is empty for none. `setting` is any of the words "transfer", "switch", "barostat",
    and "model" or "forcefield" for electrostatic embedding with those charges."""
    scene, words = _solvated(ligands, edge), set(setting.split())
    system = copy.deepcopy(scene.classical)
    regions = np.reshape(scene.subset or (), (ligands, -1)).tolist()
    assert system is not None
    if model:
        options: dict[str, object] = {"mlLongRange": False, "interpolate": "switch" in words}
        for charges in words & {"model", "forcefield"}:
            options |= {"embedding": "electrostatic", "charges": charges}
        potential = architectures.potential(openmmtorch.MLPotential, model)
        system = potential.createMixedSystem(scene.topology, system, regions, **options)
    if "barostat" in words:
        system.addForce(openmm.MonteCarloBarostat(1, 300))
    if "transfer" in words:
        _add_transfer(system, regions, APART * edge)
    if "switch" in words:
        context, run = _switching(system, scene, platform)
    else:
        context = molecules.start(system, scene, platform)
        run = functools.partial(advance, context)
    multiple = SORT_INTERVAL if platform == "CUDA" else 1
    run(multiple)

    def measure() -> Result:
        return {"step": 1e6 * seconds_each(run, multiple), **observe(context)}

    return measure
