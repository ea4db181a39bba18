"""The systems on which published potentials are timed. This imports no PyTorch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openmm
from numpy.typing import NDArray
from openmm import app, unit

LIGAND = Path(__file__).parents[1] / "tripeptide.pdb"  # Ala-Lys-Met
EDGE, LITTLE_EDGE = 3.0, 2.0  # nm, of the cubes of water
REPEATS = (2, 4, 5)  # of that cube, in the large box
STEP = 1e-6  # ps: random weights hold no molecule together


@dataclass(frozen=True)
class Molecules:
    """With a `classical` System, the potential is for the `subset` alone."""

    topology: app.Topology
    positions: NDArray[np.float64]
    classical: openmm.System | None = None
    subset: range | None = None

    @property
    def numbers(self) -> list[int]:
        return [atom.element.atomic_number for atom in self.topology.atoms()]


def build(name: str) -> Molecules:
    """`name` is "ligand", "solvated" (the ligand in PME water), "little water", "water" or
    "much water"."""
    ligand = app.PDBFile(str(LIGAND))
    modeller = app.Modeller(app.Topology(), [])
    if "water" not in name:
        modeller.add(ligand.topology, ligand.positions)
    if name != "ligand":
        field = app.ForceField("amber14-all.xml", "amber14/tip3p.xml")
        edge = LITTLE_EDGE if name == "little water" else EDGE
        modeller.addSolvent(field, boxSize=openmm.Vec3(edge, edge, edge))
    if name == "much water":
        for axis, count in enumerate(REPEATS):
            topology, tile = (
                modeller.topology,
                modeller.positions.value_in_unit(unit.nanometer),
            )
            for index in range(1, count):
                shift = openmm.Vec3(*(EDGE * index * np.eye(3)[axis]))
                modeller.add(topology, [place + shift for place in tile] * unit.nanometer)
        modeller.topology.setUnitCellDimensions([EDGE * count for count in REPEATS])
    topology = modeller.topology
    positions = np.array(modeller.positions.value_in_unit(unit.nanometer))
    if name == "solvated":
        classical = field.createSystem(topology, app.PME, 0.9, constraints=app.HBonds)
        return Molecules(topology, positions, classical, range(len(ligand.positions)))
    return Molecules(topology, positions)


def start(
    system: openmm.System, molecules: Molecules, platform: str, threads: int = 1
) -> openmm.Context:
    """A Context with a Langevin integrator, in mixed precision or with this many threads."""
    chosen = openmm.Platform.getPlatform(platform)
    wanted = {"Precision": "mixed", "Threads": str(threads)}
    properties = {name: wanted[name] for name in chosen.getPropertyNames() if name in wanted}
    integrator = openmm.LangevinMiddleIntegrator(300, 1.0, STEP)
    context = openmm.Context(system, integrator, chosen, properties)
    context.setPositions(molecules.positions)
    return context
