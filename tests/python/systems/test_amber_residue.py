"""The example that turns a ligand's prmtop into a file for ForceField."""

import io
from pathlib import Path

import numpy as np
import openmm
import pytest
from openmm import app, unit
from openmmtools.testsystems import get_data_filename

import mixing
from examples.amber_residue import force_field_xml

VIOLOGEN = "cb7-viologen/leap/ligand"


def amber_files(stem):
    prmtop, inpcrd = (get_data_filename(f"data/{stem}.{end}") for end in ("prmtop", "inpcrd"))
    x = app.AmberInpcrdFile(inpcrd).getPositions(True).value_in_unit(unit.nanometer)
    return prmtop, app.AmberPrmtopFile(prmtop), x


def assert_converted_exactly(stem):
    path, amber, x = amber_files(stem)
    x = x + np.random.default_rng(0).normal(0, 0.005, x.shape)
    converted = app.ForceField(io.StringIO(force_field_xml(path))).createSystem(amber.topology)
    got, want = (mixing.result(system, x) for system in (converted, amber.createSystem()))
    assert got.energy == pytest.approx(want.energy, abs=1e-3)
    np.testing.assert_allclose(got.forces, want.forces, atol=1e-2)


@pytest.mark.parametrize("stem", ["cb7-b2/receptor", VIOLOGEN])
def test_a_converted_prmtop_has_its_energy(stem):
    assert_converted_exactly(stem)


def test_a_torsion_that_is_listed_in_both_directions_keeps_both_terms(monkeypatch):
    """tleap writes that for an improper in a ring of three, as in cyclopropanone."""
    create = app.AmberPrmtopFile.createSystem

    def with_a_reversed_torsion(*arguments, **options):
        system = create(*arguments, **options)
        (force,) = (f for f in system.getForces() if isinstance(f, openmm.PeriodicTorsionForce))
        force.addTorsion(*force.getTorsionParameters(0)[3::-1], 1, 1.0, 50.0)
        return system

    monkeypatch.setattr(app.AmberPrmtopFile, "createSystem", with_a_reversed_torsion)
    assert_converted_exactly(VIOLOGEN)


@pytest.mark.parametrize(
    ("section", "old", "new", "cause"),
    [
        ("SCEE_SCALE_FACTOR", "1.20000000E+00", "1.00000000E+00", "1-4 pairs"),
        ("SCNB_SCALE_FACTOR", "2.00000000E+00", "1.00000000E+00", "1-4 pairs"),
        ("LENNARD_JONES_ACOEF", "9.24822270E+05", "5.00000000E+05", "NBFIX"),
    ],
)
def test_what_the_file_cannot_express_is_refused(tmp_path, section, old, new, cause):
    before, flag, after = Path(amber_files(VIOLOGEN)[0]).read_text().partition(section)
    (tmp_path / "ligand.prmtop").write_text(before + flag + after.replace(old, new, 1))
    with pytest.raises(ValueError, match=f"{cause}.*AmberPrmtopFile"):
        force_field_xml(tmp_path / "ligand.prmtop")


def test_a_complex_is_refused():
    with pytest.raises(ValueError, match="2 residues instead of one"):
        force_field_xml(get_data_filename("data/cb7-b2/complex-vacuum.prmtop"))
