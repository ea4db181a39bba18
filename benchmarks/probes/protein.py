"""The protein and ligand of docs/first-simulation.md, on T4 lysozyme L99A with p-xylene."""

import functools
import importlib
import io
from importlib import util
from pathlib import Path

import openmm
from openmm import app, unit

import openmmtorch
from openmmtorch.demo.devices import mixed_precision

from ..plan import Measurement, Result, Unavailable
from . import architectures
from .meters import seconds_each
from .steps import SORT_INTERVAL, advance, observe

STEP = 0.004  # ps


@functools.cache
def _solvated(padding: float) -> tuple[app.Modeller, app.ForceField, list[int]]:
    """From the files that openmmtools installs. The ligand is the last residue."""
    package = util.find_spec("openmmtools")
    assert package and package.origin
    folder = Path(package.origin).parent / "data" / "T4-lysozyme-L99A-implicit"
    topology = app.AmberPrmtopFile(str(folder / "complex.prmtop")).topology
    positions = app.AmberInpcrdFile(str(folder / "complex-minimized.crd")).positions
    ligand = [atom.index for atom in list(topology.residues())[-1].atoms()]
    example = importlib.import_module("examples.amber_residue")
    parameters = io.StringIO(example.force_field_xml(str(folder / "ligand.prmtop")))
    field = app.ForceField("amber19-all.xml", "amber19/opc.xml", parameters)
    modeller = app.Modeller(topology, positions)
    modeller.addSolvent(field, model="tip4pew", padding=padding)
    return modeller, field, ligand


def speed(platform: str, model: str, embedding: str, full_size: bool) -> Measurement:
    """`model` is empty for none. Unless it is `full_size`, the box is small and hardly relaxed."""
    if model and not architectures.is_trained(model):
        raise Unavailable(f"steps of 4 fs need trained weights: give --weights {model}=FILE")
    modeller, field, ligand = _solvated(1.2 if full_size else 0.2)
    masses = {"constraints": app.HBonds, "hydrogenMass": 3 * unit.amu}
    system = field.createSystem(modeller.topology, app.PME, 0.9, **masses)
    system.addForce(openmm.MonteCarloBarostat(1, 300))
    if model:
        options = {"mlLongRange": False, "removeConstraints": False, "embedding": embedding}
        if embedding == "electrostatic":
            options["charges"] = "forcefield"
        potential = architectures.potential(openmmtorch.MLPotential, model)
        system = potential.createMixedSystem(modeller.topology, system, ligand, **options)
    chosen = openmm.Platform.getPlatform(platform)
    integrator = openmm.LangevinMiddleIntegrator(300, 1, STEP if full_size else 1e-6)
    context = openmm.Context(system, integrator, chosen, mixed_precision(chosen))
    context.setPositions(modeller.positions)
    if full_size:
        openmm.LocalEnergyMinimizer.minimize(context, maxIterations=300)
        context.setVelocitiesToTemperature(300)
    advance(context, 500 if full_size else 1)

    def measure() -> Result:
        multiple = SORT_INTERVAL if full_size else 1
        seconds = seconds_each(functools.partial(advance, context), multiple)
        ns_per_day = STEP / 1000 * 86_400 / seconds
        return {"ns/day": ns_per_day, "particles": system.getNumParticles(), **observe(context)}

    return measure
