"""What `check` measures in a Context."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import openmm

import openmmtorch
from openmmtorch.diagnosis.subject import Subject

TOLERANCE = 0.01
_COORDINATES = 24
_STEPS = (1e-5, 1e-4, 1e-3, 1e-6, 1e-2)  # nm; which is best depends on the model's precision
_WARM_UP = 20
_SECONDS = 0.2


@dataclass
class Differences:
    agree: bool
    error: float | None  # relative to the largest force; None if anything is not finite
    energy: float | None
    largest_force: float | None
    coordinates: int
    worst_atom: int


@dataclass
class Timing:
    microseconds: float | None = None  # per step
    startup: float | None = None  # seconds
    cuda_graph: bool = False
    failure: str | None = None  # why there is no time


def _plain(quantity: Any) -> Any:
    return quantity.value_in_unit_system(openmm.unit.md_unit_system)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def compare_with_differences(subject: Subject) -> Differences:
    """Central differences of the energy, along the largest force component and others at random."""
    context = subject.context("Reference")
    state = context.getState(getEnergy=True, getForces=True)
    energy = _plain(state.getPotentialEnergy())
    forces = np.array(_plain(state.getForces(asNumpy=True))).ravel()
    largest = float(np.abs(forces).max())
    if not math.isfinite(energy + largest):
        return Differences(False, None, _finite(energy), None, 0, int(np.abs(forces).argmax()) // 3)

    def moved(index: int, step: float) -> float:
        positions = subject.positions.copy()
        positions.flat[index] += step
        context.setPositions(positions)
        return float(_plain(context.getState(getEnergy=True).getPotentialEnergy()))

    def error_at(index: int) -> float:
        best = math.inf
        for step in _STEPS:
            slope = (moved(index, step) - moved(index, -step)) / (2 * step)
            best = min(best, abs(slope + forces[index]) / (max(largest, abs(slope)) or 1.0))
            if best < 1e-6:
                break
        return best

    shuffled = np.random.default_rng(0).permutation(forces.size).tolist()
    chosen = list(dict.fromkeys([int(np.abs(forces).argmax()), *shuffled]))[:_COORDINATES]
    error, worst = max((error_at(index), index) for index in chosen)
    return Differences(
        bool(error <= TOLERANCE), _finite(error), energy, largest, len(chosen), worst // 3
    )


def time_steps(subject: Subject, platform: str, **properties: str) -> Timing:
    def seconds(steps: int) -> float:
        begin = time.perf_counter()
        context.getIntegrator().step(steps)
        context.getState(getPositions=True)  # waits for the GPU
        return time.perf_counter() - begin

    start = time.perf_counter()
    try:
        context = subject.context(platform, None, **properties)
        seconds(_WARM_UP)
        startup = time.perf_counter() - start
        steps = 1
        while (taken := seconds(steps)) < _SECONDS:
            steps *= 2
        taken = min(taken, seconds(steps), seconds(steps))
    except openmm.OpenMMException as error:
        return Timing(failure=str(error))
    return Timing(1e6 * taken / steps, startup, openmmtorch.status(context)[0]["cudaGraph"])
