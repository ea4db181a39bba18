"""Turns the Amber prmtop file of one molecule into a file that OpenMM's ForceField reads.

    python amber_residue.py ligand.prmtop ligand.xml

A ligand that antechamber and tleap parametrized can then join any protein force field and water
model of Amber's. Each atom gets a type of its own, so the parameters are exactly the prmtop's.
ForceField matches atoms by their bonds, so it may exchange two that are equivalent by symmetry.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import openmm
from openmm import app, unit

COULOMB_14, LENNARD_JONES_14 = 1 / 1.2, 0.5  # ForceField has one pair of scales for all molecules
KNOWN_FORCES = ["HarmonicAngleForce", "HarmonicBondForce", "NonbondedForce", "PeriodicTorsionForce"]


def plain(values):
    return [
        value.value_in_unit_system(unit.md_unit_system) if unit.is_quantity(value) else value
        for value in values
    ]


def add(parent, tag, **attributes):
    texts = map(str, plain(attributes.values()))
    return SubElement(parent, tag, dict(zip(attributes, texts, strict=True)))


def has_usual_scales(force):
    """Whether each 1-4 pair of a NonbondedForce is scaled as in Amber's protein force fields."""
    for i, j, *values in map(force.getExceptionParameters, range(force.getNumExceptions())):
        (q1, s1, e1), (q2, s2, e2) = (plain(force.getParticleParameters(k)) for k in (i, j))
        product, sigma, epsilon = plain(values)
        found = product, sigma * epsilon, epsilon
        depth = LENNARD_JONES_14 * np.sqrt(e1 * e2)
        usual = COULOMB_14 * q1 * q2, (s1 + s2) / 2 * depth, depth
        if any(found) and not np.allclose(found, usual, rtol=1e-3):
            return False
    return True


def what_cannot_be_converted(topology, system):
    forces = {type(force).__name__: force for force in system.getForces()}
    if topology.getNumResidues() != 1:
        return f"{topology.getNumResidues()} residues instead of one"
    if any(atom.element is None for atom in topology.atoms()):
        return "extra points"
    if sorted(forces) != KNOWN_FORCES or system.getNumForces() != len(forces):
        return "terms that GAFF lacks, such as NBFIX pairs, CMAP or those of CHARMM"
    if not has_usual_scales(forces["NonbondedForce"]):
        return "1-4 pairs that are scaled in another way than GAFF's, as GLYCAM's are"
    return None


def force_field_xml(prmtop):
    """The text of the file, for the path of a prmtop."""
    amber = app.AmberPrmtopFile(str(prmtop))
    system = amber.createSystem(rigidWater=False, removeCMMotion=False)
    if obstacle := what_cannot_be_converted(amber.topology, system):
        raise ValueError(
            f"{prmtop} cannot be converted, because it has {obstacle}. Build the whole solvated "
            "complex with tleap, and make its System with AmberPrmtopFile."
        )
    (residue,) = amber.topology.residues()
    forces = {type(force): force for force in system.getForces()}
    bonds = {frozenset(atom.index for atom in bond) for bond in amber.topology.bonds()}

    def types(*atoms):
        return {f"type{n}": f"{residue.name}-{atom}" for n, atom in enumerate(atoms, 1)}

    root = Element("ForceField")
    atom_types = add(root, "AtomTypes")
    template = add(add(root, "Residues"), "Residue", name=residue.name)
    pairs = add(root, "NonbondedForce", coulomb14scale=COULOMB_14, lj14scale=LENNARD_JONES_14)
    for atom in residue.atoms():
        name, element = f"{residue.name}-{atom.index}", atom.element
        add(
            atom_types,
            "Type",
            name=name,
            element=element.symbol,
            mass=element.mass,
            **{"class": name},
        )
        add(template, "Atom", name=f"{element.symbol}{atom.index}", type=name)
        charge, sigma, epsilon = forces[openmm.NonbondedForce].getParticleParameters(atom.index)
        add(pairs, "Atom", type=name, charge=charge, sigma=sigma, epsilon=epsilon)

    force, section = forces[openmm.HarmonicBondForce], add(root, "HarmonicBondForce")
    for first, second, length, k in map(force.getBondParameters, range(force.getNumBonds())):
        add(template, "Bond", to=second, **{"from": first})
        add(section, "Bond", **types(first, second), length=length, k=k)

    force, section = forces[openmm.HarmonicAngleForce], add(root, "HarmonicAngleForce")
    for *atoms, angle, k in map(force.getAngleParameters, range(force.getNumAngles())):
        add(section, "Angle", **types(*atoms), angle=angle, k=k)

    force, torsions = forces[openmm.PeriodicTorsionForce], defaultdict(dict)
    for *atoms, periodicity, phase, k in map(
        force.getTorsionParameters, range(force.getNumTorsions())
    ):
        # In a ring of three, an improper can be a proper torsion's atoms in reverse.
        terms = torsions[tuple(min(atoms, atoms[::-1]))]
        n = len(terms) // 3 + 1
        terms |= {f"periodicity{n}": periodicity, f"phase{n}": phase, f"k{n}": k}
    section = add(root, "PeriodicTorsionForce", ordering="amber")
    for (a, b, c, d), terms in torsions.items():
        if {a, b} in bonds and {c, d} in bonds:
            add(section, "Proper", **types(a, b, c, d), **terms)
        else:  # ForceField lists the central atom first. A prmtop has it third, or reversed.
            order = (c, a, b, d) if {c, d} in bonds else (b, d, c, a)
            add(section, "Improper", **types(*order), **terms)
    return tostring(root, "unicode")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prmtop", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    options.output.write_text(force_field_xml(options.prmtop))
