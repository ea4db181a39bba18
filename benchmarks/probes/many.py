"""Many structures at once, new molecules, and ring polymers."""

import functools
import itertools
import os
import subprocess
import sys
import time
import warnings
from typing import Any

import numpy as np
import openmm
from openmm import app, unit

from openmmtorch import MLPotential
from openmmtorch.demo.devices import mixed_precision

from ..plan import Measurement, Result
from . import architectures, molecules
from .meters import elapsed, scratch_folder, seconds_each, seconds_per_call

# The molecules that are optimized are each of the first with each of the second.
HEADS = ["CC(C)Cc1ccc(cc1)", "COc1ccc2ccccc2c1", "CN1CCN(CC1)", "CCOC(=O)CC", "Oc1ccc(cc1)CC"]
HEADS += ["CC(=O)Nc1ccc(cc1)", "c1ccsc1CC", "C1CCOC1CO", "FC(F)(F)c1ccc(cc1)", "n1ccccc1CS"]
TAILS = ["C(C)C(=O)O", "CC(=O)NCc1ccccc1", "CCN(C)C", "CC(O)c1ccc(Cl)cc1", "CCS(=O)(=O)N"]
NEW_PROCESS = """
import sys, openmm, openmm.app, openmmtorch
platform, model, path = sys.argv[1:]
pdb = openmm.app.PDBFile(path)
system = openmmtorch.MLPotential("mace", modelPath=model).createSystem(pdb.topology)
integrator = openmm.VerletIntegrator(1e-3)
context = openmm.Context(system, integrator, openmm.Platform.getPlatform(platform))
context.setPositions(pdb.positions)
context.getState(energy=True)
"""

warnings.filterwarnings("ignore", "Nothing gives the charge")  # the ligand is an ion


def frames(platform: str, model: str, count: int) -> Measurement:
    """Each frame's share of a call that makes its Context, and of one that finds it."""
    ligand = molecules.build("ligand")
    x = ligand.positions + np.random.default_rng(0).normal(
        0, 0.002, (count, *ligand.positions.shape)
    )

    def measure() -> Result:
        potential = architectures.potential(MLPotential, model)
        potential.evaluate(ligand.topology, x[0], platform=platform)

        def call() -> None:
            potential.evaluate(ligand.topology, x, platform=platform, progress=False)

        return {run: 1e6 * elapsed(call) / count for run in ("first", "again")}

    measure()
    return measure


def conformers(platform: str, model: str, count: int, each: int) -> Measurement:
    """`each` conformers of `count` molecules. With random weights they take 100 steps."""
    from rdkit import Chem
    from rdkit.Chem import rdDistGeom

    numbers, positions = [], []
    for head, tail in itertools.islice(itertools.product(HEADS, TAILS), count):
        molecule = Chem.AddHs(Chem.MolFromSmiles(head + tail))
        rdDistGeom.EmbedMultipleConfs(molecule, each, randomSeed=1, numThreads=0)
        for conformer in molecule.GetConformers():
            numbers.append([atom.GetAtomicNum() for atom in molecule.GetAtoms()])
            positions.append(conformer.GetPositions() / 10)
    potential = architectures.potential(MLPotential, model)
    options: dict[str, Any] = {"platform": platform, "progress": False}
    options |= {} if architectures.is_trained(model) else {"maxIterations": 100, "tolerance": 1e-6}
    sizes = np.array([len(atoms) for atoms in numbers])

    def measure() -> Result:
        results = []
        seconds = elapsed(lambda: results.append(potential.optimize(numbers, positions, **options)))
        passes = results[0].evaluations @ sizes / sizes.sum()
        structures = potential._read(numbers, positions, None, {})
        evaluator, one = potential._start(structures, platform, None, {}), 0.0
        for indices in evaluator.batches():
            run = functools.partial(
                evaluator.run, indices, structures.positions[structures.atoms(indices)]
            )
            run()
            one += seconds_per_call(run)
        return {"optimize": seconds, "evaluations": passes * one, "passes": float(passes)}

    potential.optimize(numbers, positions, **options)  # compiles for each size of its batches
    return measure


def further_molecule(platform: str, route: str) -> Measurement:
    """From createSystem() to the first energy. `route` is "ours", "openmm-ml" or "no model"."""
    import openmmml

    kind = openmmml.MLPotential if route == "openmm-ml" else MLPotential
    potential, ligand = architectures.potential(kind, "mace-medium"), molecules.build("ligand")
    sizes = itertools.cycle(range(len(ligand.positions), 49, -1))

    def seconds() -> float:
        modeller = app.Modeller(ligand.topology, ligand.positions * unit.nanometer)
        modeller.delete(list(modeller.topology.atoms())[(size := next(sizes)) :])
        scene = molecules.Molecules(modeller.topology, ligand.positions[:size])
        kept = []  # so that freeing the Context is not timed

        def work() -> None:
            system = (
                openmm.System() if route == "no model" else potential.createSystem(scene.topology)
            )
            for _ in range(size - system.getNumParticles()):
                system.addParticle(1.0)
            kept.append(molecules.start(system, scene, platform))
            kept[0].getState(energy=True)

        return elapsed(work)

    for _ in range(3):  # OpenMM compiles its own kernels once for each number of particles
        seconds()
    return lambda: {"time": 1e3 * float(np.median([seconds() for _ in range(3)]))}


def new_process(platform: str) -> Measurement:
    """From its start to its end, just after its first energy. An earlier one fills the caches."""
    files = architectures.source("mace-medium"), molecules.LIGAND
    command = [sys.executable, "-Wignore", "-c", NEW_PROCESS, platform, *map(str, files)]
    environment = os.environ | {"OPENMMTORCH_CACHE_DIR": str(scratch_folder())}

    def measure() -> Result:
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True)
        return {"time": time.perf_counter() - start}

    measure()
    return measure


def ring(platform: str, model: str, system: str, beads: int) -> Measurement:
    """A step of RPMD, which OpenMM has on its Reference platform in place of the CPU one."""
    scene = molecules.build("ligand")
    topology, positions = scene.topology, scene.positions
    if system == "water":
        modeller = app.Modeller(app.Topology(), [])
        modeller.addSolvent(app.ForceField("amber14/tip3p.xml"), boxSize=openmm.Vec3(1.3, 1.3, 1.3))
        topology, positions = modeller.topology, modeller.positions
    built = architectures.potential(MLPotential, model).createSystem(topology)
    integrator = openmm.RPMDIntegrator(beads, 300, 1.0, molecules.STEP)
    chosen = openmm.Platform.getPlatform("Reference" if platform == "CPU" else platform)
    context = openmm.Context(built, integrator, chosen, mixed_precision(chosen))
    context.setPositions(positions)

    def advance(steps: int) -> None:
        integrator.step(steps)
        context.getState(positions=True)

    advance(5)
    return lambda: {"step": 1e6 * seconds_each(advance)}
