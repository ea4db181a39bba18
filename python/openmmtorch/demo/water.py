"""Boxes of water of any size, made quickly from the equilibrated box that OpenMM ships."""

import functools
import math
from pathlib import Path

import numpy as np
from openmm import app, unit

from .molecule import Array

MOLECULES_PER_NM3 = 33.0


def water_box(molecules: int) -> tuple[Array, float]:
    """Positions [3 * molecules, 3] in the order O, H, H, and the cubic box's edge, both in nm.

    The box is cut from a larger one, so molecules that meet across its faces can be closer than in
    the liquid. Minimize the energy before running dynamics.
    """
    tile, period = _tile()
    edge = (molecules / MOLECULES_PER_NM3) ** (1 / 3)
    repeats = math.ceil(edge / period) + 1
    offsets = period * np.indices((repeats,) * 3).reshape(3, -1).T
    waters = (tile[None] + offsets[:, None, None]).reshape(-1, 3, 3)
    reach = waters[:, 0].max(axis=1)
    chosen = np.sort(np.argsort(reach)[:molecules])
    waters = waters[chosen]
    # Squeezing the oxygens a little leaves a gap between each face and the opposite one.
    squeeze = (edge - 0.15) / reach[chosen].max()
    return (waters + (squeeze - 1) * waters[:, :1]).reshape(-1, 3), edge


def water_topology(molecules: int, edge: float) -> app.Topology:
    """The topology that goes with `water_box`."""
    topology = app.Topology()
    chain = topology.addChain()
    for _ in range(molecules):
        residue = topology.addResidue("HOH", chain)
        oxygen = topology.addAtom("O", app.element.oxygen, residue)
        for name in ("H1", "H2"):
            topology.addBond(oxygen, topology.addAtom(name, app.element.hydrogen, residue))
    topology.setUnitCellDimensions((edge, edge, edge))
    return topology


@functools.cache
def _tile() -> tuple[Array, float]:
    pdb = app.PDBFile(str(Path(app.__file__).parent / "data" / "tip3p.pdb"))
    period = pdb.topology.getUnitCellDimensions().value_in_unit(unit.nanometer)[0]
    waters = pdb.getPositions(asNumpy=True).value_in_unit(unit.nanometer).reshape(-1, 3, 3)
    return waters - period * np.floor(waters[:, :1] / period), period
