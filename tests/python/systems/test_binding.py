"""The manual's protein and its end-state correction, and the examples for binding, briefly."""

import runpy
import struct
import sys
import types

import numpy as np
import openmm
import pytest
import torch
from openmm import app, unit

import mixing
import openmmtorch
import published
from examples.amber_residue import force_field_xml
from helpers import REFERENCE, ROOT, Platform, evaluate, make_force, script
from openmmtorch.demo.devices import fastest_platform
from openmmtorch.demo.molecule import alanine_dipeptide
from openmmtorch.potentials import families
from project.test_docs import section
from project.test_examples import numbers, run, springs  # noqa: F401
from systems.test_amber_residue import amber_files

pytestmark = pytest.mark.filterwarnings("ignore")


def test_the_pages_run_with_a_charged_ligand(tmp_path, monkeypatch, capsys):
    """A viologen beside a dipeptide. In the model's place, springs hold its shape."""
    monkeypatch.chdir(tmp_path)
    path, amber, x = amber_files("cb7-viologen/leap/ligand")
    x = (x - x.mean(0)) @ np.linalg.svd(x - x.mean(0))[2].T
    next(amber.topology.residues()).name = "LIG"
    topology, y = alanine_dipeptide()
    modeller = app.Modeller(topology, (y - y.mean(0) + [0, 0, 0.8]) * unit.nanometer)
    modeller.add(amber.topology, [openmm.Vec3(*place) for place in x] * unit.nanometer)
    app.PDBFile.writeFile(modeller.topology, modeller.positions, "complex.pdb")
    (tmp_path / "ligand.xml").write_text(force_field_xml(path))

    class Network(mixing.Springs):
        long_range = False

        def build(self, *arguments, **options):
            energy = "2000 * (((x[:, None] - x).pow(2).sum(2) + 1e-4).sqrt() - self.d).pow(2).sum()"
            d = np.sqrt(np.square(x[:, None] - x).sum(2) + 1e-4)
            force = make_force(script("x", energy, d=torch.tensor(d)))
            return super().build(*arguments, **options)._replace(force=force)

    family = Network(["charge"])
    monkeypatch.setattr(families, "open_potential", lambda name: family)
    names = {"openmmtorch": openmmtorch, "platform": fastest_platform()}
    shorter = {
        "system, integrator)": "system, integrator, platform)",
        "padding=1.2 * unit.nanometer": "boxSize=openmm.Vec3(3, 1.9, 2.3)",
        "250_000": "10",
        "Iterations=1000": "Iterations=30",
        "    topology, classical": "    modeller.topology, classical",
        "range(200)": "range(2)",
        "step(5000)": "step(1)",
        "storage=": "switchingSteps=2, relaxationSteps=1, platform=platform, storage=",
    }
    headings = {
        "first-simulation.md": "## A protein and a ligand",
        "free-energies.md": "## The end-state correction",
    }
    for page, heading in headings.items():
        for code in section(page, heading):
            for long, short in shorter.items():
                code = code.replace(long, short)
            exec(compile(code, page, "exec"), names)
    assert family.calls[0][1:3] == (True, 2)
    assert struct.unpack_from("<4si", (tmp_path / "complex.dcd").read_bytes(), 4)[1] >= 10
    assert "from 2 switches each way" in capsys.readouterr().out


def test_the_correction_agrees_with_the_example_of_replica_exchange(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ml_mm", types.SimpleNamespace(create_system=springs))
    options = ["--iterations=60", "--steps=2000", "--replicas=4", "--platform=Reference"]
    monkeypatch.setattr(sys, "argv", ["", *options, f"--output={tmp_path}"])
    kT = runpy.run_path(str(ROOT / "examples/free_energy.py"), run_name="__main__")["KT"]
    theirs, error = numbers(capsys.readouterr().out, "MBAR")
    starts = np.random.default_rng(0).normal(0, np.sqrt(kT / 2000), (100, 10, 3))
    settings = {"switchingSteps": 500, "relaxationSteps": 500, "friction": 10, "seed": 1}
    ours = openmmtorch.endStateCorrection(
        springs()[1], starts, 300, platform=REFERENCE.openmm, progress=False, **settings
    )
    both = np.hypot(error, ours.error._value)
    assert ours.reliable and both < 2
    assert ours.freeEnergy._value == pytest.approx(theirs, abs=4 * both)


def test_wrapping_does_not_change_the_energy_of_the_transfer(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from relative_binding import BOX, create_system

    modeller, system = create_system(mixing.potential(), mlLongRange=False)
    x = np.array(modeller.positions.value_in_unit(unit.nanometer))
    context = mixing.start(system, x, Platform("CPU"))
    before = evaluate(context).energy
    for guest, shift in zip(list(modeller.topology.residues())[1:3], np.diag(BOX), strict=False):
        x[[atom.index for atom in guest.atoms()]] += shift
    context.setPositions(x)
    assert evaluate(context).energy == pytest.approx(before, abs=0.5)


@pytest.mark.slow
def test_relative_binding_on_two_mpi_ranks(run, mpirun, quick_platform, tmp_path):  # noqa: F811
    """With a model of random weights, and too brief to converge."""
    openmmtorch.potentials.convert(published.mace(), tmp_path / "random.safetensors")
    platform = Platform("CPU") if quick_platform.name == "Reference" else quick_platform
    options = {"potential": "mace", "model-path": "random.safetensors", "states": 2, "steps": 1}
    output = run("relative_binding", platform, [mpirun, "-n", "2"], iterations=8, **options)
    assert numbers(output, "Iteration 8") == [8, 8]
    for line in ("Binding", "From the first half"):
        assert np.isfinite(numbers(output, line)).all() and len(numbers(output, line)) == 2
