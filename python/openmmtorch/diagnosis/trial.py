"""Runs a tiny model on one platform, as a script of its own: the imports are then timed from cold,
and a crash is a finding. It prints a line of JSON at the start and the end of each stage."""

import json
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

PREFIX = "openmmtorch-trial "
WITHOUT_MODEL = "OpenMM alone"


def _say(**fields: Any) -> None:
    print(PREFIX + json.dumps(fields), flush=True)


@contextmanager
def _stage(name: str) -> Iterator[None]:
    _say(stage=name)
    start = time.perf_counter()
    try:
        yield
    except Exception as error:
        _say(failure=str(error) or type(error).__name__)
        sys.exit(1)
    _say(seconds=time.perf_counter() - start)


def _models() -> list[Any]:
    """One model of energy sum(x^2) for each engine."""
    import torch

    from openmmtorch import _torchscript

    def well(positions: torch.Tensor) -> torch.Tensor:
        return (positions @ positions.t()).diagonal().sum()

    if not _torchscript.available():
        return [well]
    with warnings.catch_warnings(action="ignore"):
        return [_torchscript.script(well), well]


def main(name: str) -> None:
    with _stage("import openmm"):
        import numpy as np
        import openmm
    with _stage("import openmmtorch"):
        import openmmtorch

    positions = np.arange(9.0).reshape(3, 3) / 8
    system = openmm.System()
    for _ in positions:
        system.addParticle(1.0)

    def new_context() -> Any:
        platform = openmm.Platform.getPlatformByName(name)
        context = openmm.Context(system, openmm.VerletIntegrator(1e-6), platform)
        context.setPositions(positions)
        return context

    with _stage(WITHOUT_MODEL):
        new_context().getState(getEnergy=True)
    with _stage("import torch"):
        import torch  # noqa: F401
    with _stage("Context"):
        for model in _models():
            system.addForce(openmmtorch.TorchForce(model))
        context = new_context()
    with _stage("first evaluation"):
        forces = context.getState(getForces=True).getForces(asNumpy=True)
        forces = forces.value_in_unit_system(openmm.unit.md_unit_system)
        if not np.allclose(forces, -2 * system.getNumForces() * positions, atol=1e-2):
            raise ValueError(f"the forces are wrong: {forces.tolist()}")
    with _stage("20 steps"):
        context.getIntegrator().step(20)
        _say(status=openmmtorch.status(context))


if __name__ == "__main__":
    main(sys.argv[1])
