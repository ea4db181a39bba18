"""Metadynamics along a collective variable that a neural network has learned.

In vacuum, alanine dipeptide has a basin at negative phi and another at positive phi, and plain
dynamics almost never crosses between them. A network learns to tell the two apart from distances
between heavy atoms, and then serves, as a TorchForce, as the variable that metadynamics biases.
"""

import argparse
from pathlib import Path

import numpy as np
import openmm
import torch
from matplotlib.figure import Figure
from openmm import app, unit

from openmmtorch import TorchForce
from openmmtorch.demo.devices import fastest_platform
from openmmtorch.demo.molecule import PHI, PSI, SYMBOLS, alanine_dipeptide, torsion

BASINS = {-1.0: (-80.0, 75.0), 1.0: (65.0, -65.0)}  # the variable's value: phi and psi
REACH = 1.6  # of the bias, on either side of zero
INTERVAL = 100  # steps between hills

topology, extended = alanine_dipeptide()


class Variable(torch.nn.Module):
    """Positions [..., 22, 3] to a number that stays within the reach of the bias."""

    def __init__(self, examples):
        super().__init__()
        heavy = torch.tensor([atom for atom, symbol in enumerate(SYMBOLS) if symbol != "H"])
        self.register_buffer("pairs", torch.combinations(heavy).T.contiguous())
        self.register_buffer("mean", self.distances(examples).mean(0))
        self.network = torch.nn.Sequential(
            torch.nn.Linear(len(self.mean), 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
        )
        self.limit = REACH - 0.1

    def distances(self, positions: torch.Tensor) -> torch.Tensor:
        ends = positions.index_select(-2, self.pairs[0]), positions.index_select(-2, self.pairs[1])
        return (ends[0] - ends[1]).norm(2, -1)

    def forward(self, positions: torch.Tensor) -> torch.Tensor:
        features = 10 * (self.distances(positions.float()) - self.mean)
        return self.limit * torch.tanh(self.network(features)).squeeze(-1)


def classical_system():
    return app.ForceField("amber14-all.xml").createSystem(topology, constraints=app.HBonds)


def start(system, positions, platform):
    integrator = openmm.LangevinMiddleIntegrator(300, 1.0, 0.002)
    simulation = app.Simulation(topology, system, integrator, platform)
    simulation.context.setPositions(positions)
    return simulation


def positions_of(simulation):
    positions = simulation.context.getState(positions=True).getPositions(asNumpy=True)
    return positions.value_in_unit(unit.nanometer)


def sample_basin(angles, count=200):
    """Pulls the molecule into a basin, lets it go, and records its frames."""
    pull = openmm.CustomTorsionForce("-pull * cos(theta - angle)")
    pull.addGlobalParameter("pull", 500.0)
    pull.addPerTorsionParameter("angle")
    for atoms, angle in zip((PHI, PSI), angles, strict=True):
        pull.addTorsion(*atoms, [np.radians(angle)])
    system = classical_system()
    system.addForce(pull)
    simulation = start(system, extended, openmm.Platform.getPlatform("Reference"))
    simulation.minimizeEnergy()
    simulation.context.setParameter("pull", 0.0)
    simulation.context.setVelocitiesToTemperature(300)
    frames = []
    for _ in range(count):
        simulation.step(50)
        frames.append(positions_of(simulation))
    return np.array(frames)


def train(frames, labels):
    variable = Variable(frames)
    optimizer = torch.optim.Adam(variable.parameters(), lr=0.01, weight_decay=0.01)
    for _ in range(300):
        optimizer.zero_grad()
        (variable(frames) - labels).square().mean().backward()
        optimizer.step()
    return variable


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200_000)
parser.add_argument("--platform", type=openmm.Platform.getPlatform, default=fastest_platform())
parser.add_argument("--output", type=Path, default=Path("."))
options = parser.parse_args()

frames = np.concatenate([sample_basin(angles) for angles in BASINS.values()])
labels = np.sign(np.sin(np.radians(torsion(frames, PHI))))
variable = train(torch.tensor(frames).float(), torch.tensor(labels).float())

# The force's "energy" is the variable. Metadynamics puts it inside a CustomCVForce.
system = classical_system()
bias = app.BiasVariable(TorchForce(variable, {"useCUDAGraphs": True}), -REACH, REACH, 0.1)
metadynamics = app.Metadynamics(system, [bias], 300 * unit.kelvin, 15, 2.0, INTERVAL)
simulation = start(system, frames[0], options.platform)
simulation.context.setVelocitiesToTemperature(300)
values, phis = [], []
for _ in range(options.steps // INTERVAL):
    metadynamics.step(simulation, INTERVAL)
    values.append(metadynamics.getCollectiveVariables(simulation)[0])
    phis.append(torsion(positions_of(simulation), PHI))

direct = variable(torch.tensor(positions_of(simulation))).item()
print(f"The variable ended at {values[-1]:.5f}; PyTorch gives {direct:.5f}")
print(f"It ranged from {min(values):.2f} to {max(values):.2f}")

free_energy = metadynamics.getFreeEnergy().value_in_unit(unit.kilojoule_per_mole)
figure = Figure(figsize=(10, 4), layout="constrained")
history, profile = figure.subplots(1, 2, width_ratios=(3, 2))
points = history.scatter(0.002 * INTERVAL * np.arange(len(phis)), phis, c=values, s=6)
history.set(xlabel="time (ps)", ylabel=r"$\phi$ (degrees)", ylim=(-180, 180))
figure.colorbar(points, label="learned variable")
profile.plot(np.linspace(-REACH, REACH, len(free_energy)), free_energy - free_energy.min())
profile.set(xlabel="learned variable", ylabel="free energy (kJ/mol)")
options.output.mkdir(parents=True, exist_ok=True)
figure.savefig(options.output / "learned_cv.png", dpi=150)
