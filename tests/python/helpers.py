"""Small models, Systems and Contexts for the tests."""

import functools
import io
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openmm
import pytest
import torch

import openmmtorch
from openmmtorch import _torchscript as jit

ROOT = Path(__file__).parents[2]
needs_avx512 = pytest.mark.skipif(
    "avx512f" not in Path("/proc/cpuinfo").read_text(), reason="this processor lacks AVX-512"
)
ATOMS = 5
BOX = np.array([[3.0, 0.0, 0.0], [0.4, 3.2, 0.0], [-0.5, 0.6, 3.4]])


@dataclass(frozen=True)
class Platform:
    name: str
    precision: str | None = None

    @classmethod
    def parse(cls, label):
        """From "Reference" or "CUDA-mixed"."""
        return cls(*label.split("-"))

    @property
    def openmm(self):
        return openmm.Platform.getPlatformByName(self.name)

    @property
    def properties(self):
        return {"Precision": self.precision} if self.precision else {}

    @property
    def dtype(self):
        """The type of the model's inputs."""
        return torch.float32 if self.precision in ("single", "mixed") else torch.float64

    @property
    def tolerance(self):
        return 2e-5 if self.dtype == torch.float32 else 1e-6

    @property
    def absence(self):
        """Why OpenMM cannot run here on this platform, or None. A broken plugin is no excuse."""
        return _absence(self)

    def assert_close(self, got, want):
        """To the platform's precision, relative to the largest expected value or to 1."""
        scale = max(1.0, float(np.abs(want).max(initial=0)))
        np.testing.assert_allclose(got, want, rtol=0, atol=self.tolerance * scale, equal_nan=False)


REFERENCE = Platform("Reference")


@functools.cache
def _absence(platform):
    if platform.name in openmmtorch._build.NOT_BUILT:
        return openmmtorch._build.NOT_BUILT[platform.name]
    try:
        integrator = openmm.VerletIntegrator(0.001)
        openmm.Context(make_system(), integrator, platform.openmm, platform.properties)
    except openmm.OpenMMException as error:
        return str(error)
    return None


def script(arguments, *lines, **buffers):
    """A TorchScript module whose forward() runs `lines` and returns the last.

    script("x, k", "k * self.w * (x * x).sum()", w=torch.tensor(2.0))
    """
    source = "\n    ".join([f"def forward(self, {arguments}):", *lines[:-1], f"return {lines[-1]}"])

    class Scripted(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            for name, value in buffers.items():
                self.register_buffer(name, torch.as_tensor(value))
            self.define(source + "\n")

    return Scripted()


def skip_for_lack_of(packages, reason):
    """For what ./dev cannot install. .ci/run installs it, so there the skip is a failure."""
    stop = pytest.fail if os.environ.get("OPENMMTORCH_NO_SKIPS") else pytest.skip
    stop(f"{reason.rstrip('.')}. Install {packages} (Debian).")


def skip_without_torch_jit():
    if not hasattr(torch.jit, "script"):
        pytest.skip("the upstream package needs torch.jit.script, which this PyTorch lacks")


def saved(module):
    """A TorchScript module's file, as bytes."""
    stream = io.BytesIO()
    jit.save(module, stream)
    return stream.getvalue()


def make_force(source, *, forces=False, periodic=False, derivatives=(), properties=None, **values):
    """A TorchForce whose global parameters are the remaining keywords."""
    force = openmmtorch.TorchForce(source, properties)
    force.setOutputsForces(forces)
    force.setUsesPeriodicBoundaryConditions(periodic)
    for name, value in values.items():
        force.addGlobalParameter(name, value)
    for name in derivatives:
        force.addEnergyParameterDerivative(name)
    return force


def make_system(*forces, atoms=ATOMS, box=BOX):
    system = openmm.System()
    system.setDefaultPeriodicBoxVectors(*box)
    for _ in range(atoms):
        system.addParticle(10.0)
    for force in forces:
        system.addForce(force)
    return system


def make_positions(atoms=ATOMS, seed=0):
    """In nm, inside BOX."""
    return np.random.default_rng(seed).uniform(0.6, 2.4, (atoms, 3))


def seeded(part):
    """An integrator or a force. With a seed of 0 OpenMM draws one, and a test fails by chance."""
    if hasattr(part, "getRandomNumberSeed") and part.getRandomNumberSeed() == 0:
        part.setRandomNumberSeed(1)
    return part


def make_context(subject, platform=REFERENCE, positions=None, integrator=None):
    """A Context for a System or a lone force, at make_positions() unless told otherwise."""
    if isinstance(subject, openmm.Force):
        subject = make_system(subject, atoms=ATOMS if positions is None else len(positions))
    for force in subject.getForces():
        seeded(force)
    integrator = seeded(integrator or openmm.VerletIntegrator(0.001))
    context = openmm.Context(subject, integrator, platform.openmm, platform.properties)
    if positions is None:
        positions = make_positions(subject.getNumParticles())
    context.setPositions(positions)
    return context


class Result(NamedTuple):
    energy: float
    forces: np.ndarray
    positions: np.ndarray
    derivatives: dict


def evaluate(context, groups=-1):
    """Everything in OpenMM's units, with none attached."""
    state = context.getState(
        energy=True, forces=True, positions=True, parameterDerivatives=True, groups=groups
    )
    plain = openmm.unit.md_unit_system
    return Result(
        state.getPotentialEnergy().value_in_unit_system(plain),
        state.getForces(asNumpy=True).value_in_unit_system(plain),
        state.getPositions(asNumpy=True).value_in_unit_system(plain),
        dict(state.getEnergyParameterDerivatives()),
    )


def run_python(source, cwd=None, **environment):
    """Runs text or a Path in a fresh interpreter, which must exit with 0. Returns the process."""
    done = subprocess.run(
        [sys.executable, source] if isinstance(source, Path) else [sys.executable, "-c", source],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def compile_program(source, program):
    """Builds a C or C++ file that uses the public API, with no LibTorch. Returns `program`."""
    prefixes = [Path(openmmtorch.__file__).parent, Path(openmm.version.openmm_library_path).parent]
    is_c = source.suffix == ".c"
    command = [os.environ.get("CC", "cc")] if is_c else [os.environ.get("CXX", "c++")]
    command += ["-std=c17" if is_c else "-std=c++17", "-Wall", "-Werror", source, "-o", program]
    for prefix in prefixes:
        command += [f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    command += [f'-DOPENMM_PLUGIN_DIR="{prefixes[1]}/lib/plugins"', "-lOpenMMTorch", "-lOpenMM"]
    subprocess.run(command, check=True)
    return program
