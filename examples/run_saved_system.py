"""Runs what save_system.py saved. It imports only OpenMM, and needs none of the model's code.

A stored model is a program: load only files that you trust.
"""

import argparse
from pathlib import Path

import openmm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--input", type=Path, default=Path("."))
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--platform", type=openmm.Platform.getPlatform, default="CPU")
options = parser.parse_args()

system = openmm.XmlSerializer.deserialize((options.input / "system.xml").read_text())
integrator = openmm.LangevinMiddleIntegrator(300, 1.0, 0.001)
context = openmm.Context(system, integrator, options.platform)
context.setState(openmm.XmlSerializer.deserialize((options.input / "state.xml").read_text()))

kind = type(system.getForce(0)).__name__
print(f"Loaded a {kind} at an energy of {context.getState(energy=True).getPotentialEnergy()}")
integrator.step(options.steps)
print(f"After {options.steps} steps: {context.getState(energy=True).getPotentialEnergy()}")
