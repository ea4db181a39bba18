"""Alanine dipeptide (ACE-ALA-NME), built from bond lengths, angles and torsions."""

import math

import numpy as np
import openmm
from numpy.typing import NDArray
from openmm import app

Array = NDArray[np.float64]

# Each atom is placed from three earlier ones: bonded to the first at a length in nm, at an angle
# to the second, and at a torsion to the third. The backbone is extended: phi -150 and psi 155.
_ATOMS = (
    ("ACE", "CH3", None),
    ("ACE", "C", None),
    ("ACE", "O", None),
    ("ACE", "H1", (0, 0.109, 1, 109.5, 2, 0.0)),
    ("ACE", "H2", (0, 0.109, 1, 109.5, 2, 120.0)),
    ("ACE", "H3", (0, 0.109, 1, 109.5, 2, -120.0)),
    ("ALA", "N", (1, 0.135, 0, 116.0, 2, 180.0)),
    ("ALA", "H", (6, 0.101, 1, 120.0, 2, 180.0)),
    ("ALA", "CA", (6, 0.145, 1, 122.0, 0, 180.0)),
    ("ALA", "HA", (8, 0.109, 6, 109.5, 1, -32.0)),
    ("ALA", "CB", (8, 0.153, 6, 110.5, 1, 88.0)),
    ("ALA", "HB1", (10, 0.109, 8, 109.5, 6, 60.0)),
    ("ALA", "HB2", (10, 0.109, 8, 109.5, 6, 180.0)),
    ("ALA", "HB3", (10, 0.109, 8, 109.5, 6, -60.0)),
    ("ALA", "C", (8, 0.153, 6, 109.0, 1, -150.0)),
    ("ALA", "O", (14, 0.123, 8, 121.0, 6, -25.0)),
    ("NME", "N", (14, 0.135, 8, 116.0, 6, 155.0)),
    ("NME", "H", (16, 0.101, 14, 119.0, 15, 180.0)),
    ("NME", "C", (16, 0.145, 14, 122.0, 8, 180.0)),
    ("NME", "H1", (18, 0.109, 16, 109.5, 14, 0.0)),
    ("NME", "H2", (18, 0.109, 16, 109.5, 14, 120.0)),
    ("NME", "H3", (18, 0.109, 16, 109.5, 14, -120.0)),
)
_FIRST_THREE = ((0.0, 0.0, 0.0), (0.151, 0.0, 0.0), (0.215, 0.105, 0.0))

SYMBOLS = tuple(name[0] for _, name, _ in _ATOMS)
PHI = (1, 6, 8, 14)
PSI = (6, 8, 14, 16)


def alanine_dipeptide() -> tuple[app.Topology, Array]:
    """The topology, and positions [22, 3] in nm."""
    topology = app.Topology()
    chain = topology.addChain()
    residues = {name: topology.addResidue(name, chain) for name in ("ACE", "ALA", "NME")}
    atoms: list[app.Atom] = []
    positions = np.zeros((len(_ATOMS), 3))
    positions[:3] = _FIRST_THREE
    for index, (residue, name, place) in enumerate(_ATOMS):
        atoms.append(topology.addAtom(name, app.Element.getBySymbol(name[0]), residues[residue]))
        if place:
            bonded, length, second, angle, third, twist = place
            positions[index] = _place(positions[[bonded, second, third]], length, angle, twist)
        if index:
            topology.addBond(atoms[place[0] if place else index - 1], atoms[index])
    return topology, positions


def bare_system(topology: app.Topology) -> openmm.System:
    """A System with the topology's masses and box, and no forces."""
    system = openmm.System()
    for atom in topology.atoms():
        system.addParticle(atom.element.mass)
    if topology.getPeriodicBoxVectors() is not None:
        system.setDefaultPeriodicBoxVectors(*topology.getPeriodicBoxVectors())
    return system


def torsion(positions: Array, atoms: tuple[int, int, int, int]) -> Array:
    """The torsion of four atoms in degrees, for positions [..., atoms, 3]."""
    first, axis, last = np.moveaxis(np.diff(positions[..., list(atoms), :], axis=-2), -2, 0)
    normal = np.cross(axis, last)
    sine = np.linalg.norm(axis, axis=-1) * (first * normal).sum(-1)
    return np.asarray(np.degrees(np.arctan2(sine, (np.cross(first, axis) * normal).sum(-1))))


def _place(anchors: Array, length: float, angle: float, twist: float) -> Array:
    bonded, second, third = anchors
    along = (bonded - second) / np.linalg.norm(bonded - second)
    normal = np.cross(second - third, along)
    normal /= np.linalg.norm(normal)
    angle, twist = math.radians(angle), math.radians(twist)
    across = math.cos(twist) * np.cross(normal, along) + math.sin(twist) * normal
    return np.asarray(bonded + length * (math.sin(angle) * across - math.cos(angle) * along))
