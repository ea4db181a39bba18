"""Alanine dipeptide as ML/MM in water, at constant pressure.

ANI-1x gives the molecule's internal energy, so the force field's terms within the molecule are
removed. Its charges and Lennard-Jones terms stay, and couple it to the water.
"""

import argparse
import itertools
import sys

import openmm
from openmm import app, unit

import openmmtorch
from openmmtorch.demo.ani import ANI1x
from openmmtorch.demo.devices import fastest_platform, mixed_precision
from openmmtorch.demo.molecule import alanine_dipeptide

# For each bonded force: what it calls a term, and how many atoms lead a term's parameters. The
# force constant comes last.
BONDED = {
    openmm.HarmonicBondForce: ("Bond", 2),
    openmm.HarmonicAngleForce: ("Angle", 3),
    openmm.PeriodicTorsionForce: ("Torsion", 4),
}


def remove_internal_terms(system, atoms):
    """Zeroes the classical terms among `atoms`. Bonds stay listed, which keeps molecules whole."""
    for force in system.getForces():
        if isinstance(force, openmm.NonbondedForce):
            for pair in itertools.combinations(atoms, 2):
                force.addException(*pair, 0.0, 1.0, 0.0, replace=True)
        elif type(force) in BONDED:
            term, count = BONDED[type(force)]
            for index in range(getattr(force, f"getNum{term}s")()):
                parameters = getattr(force, f"get{term}Parameters")(index)
                if set(parameters[:count]) <= set(atoms):
                    getattr(force, f"set{term}Parameters")(index, *parameters[:-1], 0.0)


def create_system(compiled):
    topology, positions = alanine_dipeptide()
    solute = list(topology.atoms())
    field = app.ForceField("amber14-all.xml", "amber14/tip3p.xml")
    modeller = app.Modeller(topology, positions * unit.nanometer)
    modeller.addSolvent(field, boxSize=openmm.Vec3(2.4, 2.4, 2.4))
    system = field.createSystem(modeller.topology, app.PME, 0.9 * unit.nanometer, rigidWater=True)
    atoms = [atom.index for atom in solute]
    remove_internal_terms(system, atoms)

    model = ANI1x([atom.element.symbol for atom in solute])
    force = openmmtorch.TorchForce(model, {"useCUDAGraphs": True, "compile": compiled})
    force.setParticles(atoms)
    system.addForce(force)
    system.addForce(openmm.MonteCarloBarostat(1 * unit.bar, 300 * unit.kelvin))
    return modeller, system


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--platform", type=openmm.Platform.getPlatform, default=fastest_platform())
    parser.add_argument("--compile", action="store_true", help="worth the wait on a GPU")
    options = parser.parse_args()

    modeller, system = create_system(options.compile)
    integrator = openmm.LangevinMiddleIntegrator(300, 5.0, 0.001)
    platform = options.platform
    simulation = app.Simulation(
        modeller.topology, system, integrator, platform, mixed_precision(platform)
    )
    simulation.context.setPositions(modeller.positions)
    simulation.minimizeEnergy(maxIterations=20)
    simulation.context.setVelocitiesToTemperature(300)
    columns = dict.fromkeys(("step", "potentialEnergy", "temperature", "density"), True)
    interval = max(1, options.steps // 10)
    simulation.reporters.append(app.StateDataReporter(sys.stdout, interval, **columns))
    simulation.step(options.steps)
    print(openmmtorch.status(simulation.context)[0])
