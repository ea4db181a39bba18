"""A step of a published potential: ours, openmm-ml's, and those of the peers."""

import contextlib
import importlib
import os

import numpy as np
import openmm
import torch

import openmmtorch

from ..plan import Measurement, Result
from . import architectures, molecules
from .forces import device_of
from .meters import MB, one_at_a_time, resident, seconds_each, seconds_per_call
from .steps import advance, observe

WARM_UP = 5  # steps: torch.compile's graphs take three


def step(platform: str, model: str, system: str, route: str, threads: int = 1) -> Measurement:
    """`route` is one of MLPotential's, "classical" for no potential, or "cuEquivariance"."""
    os.environ["OPENMM_CPU_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    scene = molecules.build(system)
    built = _system(scene, model, route, device_of(platform))

    def start() -> openmm.Context:
        context = molecules.start(built, scene, platform, threads)
        advance(context, WARM_UP if platform == "CUDA" else 1)
        return context

    def timed() -> Result:
        """In a new Context, for the reason in `steps.start_afresh`."""
        before = _used_memory(platform)
        context = start()
        step = 1e6 * seconds_each(lambda steps: advance(context, steps))
        atoms = len(scene.positions)
        memory = (_used_memory(platform) - before) / 1e3 / atoms
        return {
            "step": step,
            "per atom": step / atoms,
            "memory per atom": memory,
            **observe(context),
        }

    def measure() -> Result:
        result = timed()
        torch.cuda.empty_cache()  # the other workers need the memory
        return result

    # Side by side, these would not fit in the GPU's memory.
    is_large = system == "much water" or (
        "water" in system and (route != "native" or model == "orb")
    )
    with one_at_a_time("memory") if is_large else contextlib.nullcontext():
        start()  # fills the caches of kernels
        torch.cuda.empty_cache()
    return measure


def _used_memory(platform: str) -> float:
    """In bytes, where the model runs."""
    if platform != "CUDA":
        return MB * resident()
    free, total = torch.cuda.mem_get_info()
    return total - free


def _system(scene: molecules.Molecules, model: str, route: str, device: str) -> openmm.System:
    if route == "classical":
        return scene.classical
    if route == "cuEquivariance":
        return _on_cuequivariance(scene, model, device)
    options: dict[str, object] = {"device": device}
    if model in architectures.TENSORNETS:
        options["remove_ref_energy"] = False  # they have no table of such energies
    if route == "openmm-ml":
        potential = architectures.potential(importlib.import_module("openmmml").MLPotential, model)
    else:
        potential = architectures.potential(openmmtorch.MLPotential, model)
        options["route"] = route
    if scene.classical is None:
        return potential.createSystem(scene.topology, **options)
    return potential.createMixedSystem(
        scene.topology, scene.classical, scene.subset, mlLongRange=False, **options
    )


def _on_cuequivariance(scene: molecules.Molecules, model: str, device: str) -> openmm.System:
    """The upstream model with its operators swapped, on our list and in our graph."""
    from mace.cli import convert_e3nn_cueq

    from openmmtorch.demo.molecule import bare_system
    from openmmtorch.potentials.families.mace.adapter import MACE

    original = torch.load(architectures.source(model), weights_only=False)
    adapter = MACE(convert_e3nn_cueq.run(original, device=device), scene.numbers)
    force = openmmtorch.TorchForce(adapter, {"useCUDAGraphs": "true"})
    force.setNeighborCutoff(adapter.cutoff)
    force.setUsesPeriodicBoundaryConditions(scene.topology.getPeriodicBoxVectors() is not None)
    system = bare_system(scene.topology)
    system.addForce(force)
    return system


def symmetrix(model: str, system: str) -> Measurement:
    """Its forces through ASE, on the backend that it chooses. That includes no integrator."""
    import ase
    from symmetrix import Symmetrix

    path, scene = architectures.source(model), molecules.build(system)
    periodic = scene.topology.getPeriodicBoxVectors() is not None
    cell = np.full(3, 200.0)
    if periodic:
        cell = np.array(scene.topology.getUnitCellDimensions().value_in_unit(openmm.unit.angstrom))
    atoms = ase.Atoms(scene.numbers, 10 * scene.positions, cell=cell, pbc=periodic)
    torch.set_default_dtype(torch.float64)  # in which it reads a model
    atoms.calc = Symmetrix(path, species=sorted(set(scene.numbers)), execution_profile="speed")

    def evaluate() -> None:
        atoms.positions[0] += 1e-6  # or ASE would return the last result
        atoms.get_forces()

    evaluate()
    return lambda: {"step": 1e6 * seconds_per_call(evaluate)}
