"""openmmtorch.MLPotential beside openmm-ml's own, and the conversion of a model to a file."""

import json
import pickle
import warnings

import numpy as np
import openmm
import openmmml
import pytest
import torch
from openmm import app
from openmmml.mlpotential import MLPotentialImpl, MLPotentialImplFactory
from openmmml.models.macepotential import MACEPotentialImpl

import openmmtorch
import published
from helpers import REFERENCE, evaluate, make_context, make_system, run_python
from openmmtorch import MLPotential, potentials
from openmmtorch.__main__ import main
from openmmtorch.demo.molecule import alanine_dipeptide
from openmmtorch.potentials import regions, routes

pytestmark = pytest.mark.filterwarnings("ignore")

SOLUTE = list(range(22))
ALANINE = list(range(6, 16))  # has two bonds to the rest


@pytest.fixture(scope="module")
def model():
    return published.mace(heads=["first", "second"]).double()


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("mace") / "random.model")
    torch.save(model, path)
    return path


@pytest.fixture(autouse=True)
def as_after_importing_mace(monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    factories = openmmml.MLPotential._implFactories
    monkeypatch.setattr(openmmml.MLPotential, "_implFactories", dict(factories))


@pytest.fixture(scope="module")
def solvated():
    return published.solvated()


def assert_same(actual, expected, tolerance=1e-4):
    assert actual.energy == pytest.approx(expected.energy, rel=0, abs=100 * tolerance)
    atol = tolerance * np.abs(expected.forces).max()
    np.testing.assert_allclose(actual.forces, expected.forces, rtol=0, atol=atol)


def outline(system):
    """All of a System but the ML force's kind."""
    groups = [(f.getForceGroup(), f.usesPeriodicBoundaryConditions()) for f in system.getForces()]
    masses = [system.getParticleMass(i) for i in range(system.getNumParticles())]
    return groups, masses, system.getNumConstraints(), system.getDefaultPeriodicBoxVectors()


@pytest.mark.parametrize("route", ["native", "general"])
def test_a_molecule_with_its_total_energy(path, route, quick_platform):
    topology, positions = alanine_dipeptide()
    options = {"returnEnergyType": "energy", "removeCMMotion": False}
    stock = openmmml.MLPotential("mace", modelPath=path).createSystem(topology, **options)
    potential = MLPotential("mace", modelPath=path)
    assert potential.route is None
    options |= {"precision": "single", "forceProperties": {"compile": "false"}}
    system = potential.createSystem(topology, route=None if route == "native" else route, **options)
    assert potential.route.name == route
    assert outline(system) == outline(stock)
    context = make_context(system, quick_platform, positions)
    expected = evaluate(make_context(stock, positions=positions))
    assert expected.energy < -1e6, "where float32 has steps of 0.1 kJ/mol"
    actual = evaluate(context)
    # The isolated atoms' energies are rounded with the model, which is a constant.
    assert actual.energy == pytest.approx(expected.energy, rel=1e-7)
    assert_same(actual._replace(energy=expected.energy), expected)
    context.setPositions(positions + 1e-6 * actual.forces / np.abs(actual.forces).max())
    work = 1e-6 * np.square(actual.forces).sum() / np.abs(actual.forces).max()
    assert actual.energy - evaluate(context).energy == pytest.approx(work, abs=2e-3)
    (status,) = openmmtorch.status(context)
    assert (status["engine"] == "native") == (route == "native")


def test_a_box_in_double_precision_opens_with_safe_loading_and_no_pytorch(path, solvated, tmp_path):
    topology, _, positions = solvated
    stock, system = (
        kind("mace", modelPath=path).createSystem(topology, precision="double")
        for kind in (openmmml.MLPotential, MLPotential)
    )
    assert outline(system) == outline(stock)
    expected = evaluate(make_context(stock, positions=positions))
    context = make_context(system, positions=positions)
    assert_same(evaluate(context), expected, 1e-7)
    assert len(context.getMolecules()) == len(positions)

    (tmp_path / "system.xml").write_text(openmm.XmlSerializer.serialize(system))
    script = f"""
import sys, openmm
system = openmm.XmlSerializer.deserialize(open("system.xml").read())
platform = openmm.Platform.getPlatform("Reference")
context = openmm.Context(system, openmm.VerletIntegrator(1), platform)
context.setPositions({positions.tolist()})
print(context.getState(energy=True).getPotentialEnergy()._value)
assert "torch" not in sys.modules and "openmmml" not in sys.modules
"""
    printed = run_python(script, tmp_path, OPENMMTORCH_SAFE_LOADING="1").stdout
    assert float(printed) == pytest.approx(expected.energy, abs=1e-5)


@pytest.mark.parametrize("interpolate", [False, True])
def test_ml_mm_with_link_atoms(path, solvated, interpolate, quick_platform):
    topology, classical, positions = solvated
    options = {
        "forceGroup": 3,
        "interpolate": interpolate,
        "mlLongRange": False,
        "returnInfo": True,
    }
    stock, ours = (
        kind("mace", modelPath=path).createMixedSystem(topology, classical, ALANINE, **options)
        for kind in (openmmml.MLPotential, MLPotential)
    )
    assert interpolate or outline(ours["system"]) == outline(stock["system"])
    assert ours["topology"].getNumAtoms() == len(positions) + 2
    results = []
    for info, platform in ((ours, quick_platform), (stock, quick_platform)):
        context = make_context(info["system"], platform, np.pad(positions, ((0, 2), (0, 0))))
        context.computeVirtualSites()
        if interpolate:
            context.setParameter("lambda_interpolate", 0.6)
        result = evaluate(context, groups=-1 if interpolate else {3})
        results.append(result._replace(forces=result.forces[:-2]))
    assert_same(*results, 1e-4 if quick_platform == REFERENCE else 1e-3)


def test_a_ligand_is_wrapped_as_one_molecule(path, solvated):
    topology, classical, positions = solvated
    potential = MLPotential("mace", modelPath=path)
    system = potential.createMixedSystem(topology, classical, SOLUTE, mlLongRange=False)
    state = make_context(system, positions=positions).getState(
        positions=True, enforcePeriodicBox=True
    )
    moves = (state.getPositions(asNumpy=True)._value - positions)[SOLUTE]
    assert np.ptp(np.sign(positions[SOLUTE]), axis=0).min() == 2, "it lies across the faces"
    assert np.ptp(moves, axis=0).max() < 1e-9


def test_only_a_region_within_one_molecule_of_several_is_kept_whole(solvated):
    topology = solvated[0]
    assert regions.is_one_molecule(topology, SOLUTE)
    assert regions.is_one_molecule(topology, [0, 21])
    assert not regions.is_one_molecule(topology, [*SOLUTE, 22, 23, 24])
    assert not regions.is_one_molecule(alanine_dipeptide()[0], SOLUTE)


def test_a_route_that_is_wrong_is_not_taken(path, monkeypatch):
    monkeypatch.setattr(routes, "MACE_ENERGY_UNIT", 96.0)
    monkeypatch.setattr(routes, "is_short_ranged", lambda model: model.renamed_by_its_makers)
    potential = MLPotential("mace", modelPath=path)
    causes = "Not native: .*differs from openmm-ml.* Not general: .*renamed_by_its_makers"
    with pytest.warns(potentials.SlowRouteWarning, match=causes):
        system = potential.createSystem(alanine_dipeptide()[0])
    assert isinstance(system.getForce(0), openmm.PythonForce)
    assert potential.route.name == "openmm-ml"


@pytest.mark.parametrize("cutoff", [4.0, 9.0])  # the second holds every pair of the sample
@pytest.mark.parametrize("wrong_if_masked", [True, False], ids=["on_a_gpu", "on_the_cpu"])
def test_a_route_must_be_right_with_masked_slots_and_without(
    cutoff, wrong_if_masked, tmp_path, monkeypatch
):
    class Wrong(routes.MACE):
        def energy(self, positions, box, pairs, shifts, mask):
            error = 10 * ((~mask).any() == wrong_if_masked)
            return super().energy(positions, box, pairs, shifts, mask) + error

    torch.save(published.mace(r_max=cutoff).double(), tmp_path / "random.model")
    potential = MLPotential("mace", modelPath=tmp_path / "random.model")
    potential.createSystem(alanine_dipeptide()[0], route="general")
    monkeypatch.setattr(routes, "MACE", Wrong)
    with pytest.raises(ValueError, match="differs from openmm-ml by 10 kJ/mol"):
        potential.createSystem(alanine_dipeptide()[0], route="general")


def test_a_model_that_is_not_native_takes_the_general_route(tmp_path):
    torch.save(published.mace(**published.CHARGE_AND_SPIN), tmp_path / "charged.model")
    potential = MLPotential("mace", modelPath=tmp_path / "charged.model")
    potential.createSystem(alanine_dipeptide()[0], charge=1)
    assert str(potential.route).startswith("general: Not native: ")


def pull(state):
    positions = state.getPositions(asNumpy=True)._value
    return positions.sum(), -np.ones_like(positions)


class Theirs(MLPotentialImpl, MLPotentialImplFactory):
    def createImpl(self, name, force):
        self.force = force
        return self

    def addForces(self, topology, system, atoms, forceGroup, **options):
        self.options = options
        system.addForce(self.force())


def test_a_potential_that_others_register_keeps_its_force_and_warns_once_if_that_is_slow():
    openmmml.MLPotential.registerImplFactory("theirs", theirs := Theirs())
    topology, positions = alanine_dipeptide()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        MLPotential("theirs", force=openmm.HarmonicBondForce).createSystem(topology)
        potential = MLPotential("theirs", force=lambda: openmm.PythonForce(pull))
        potential.createSystem(topology)
        system = potential.createSystem(topology, flavour=2)
    assert [(each.category, each.filename) for each in caught] == [
        (potentials.SlowRouteWarning, __file__)
    ]
    assert theirs.options == {"flavour": 2}
    assert str(potential.route) == "openmm-ml: There is no adapter for Theirs."
    energy = evaluate(make_context(system, positions=positions)).energy
    assert energy == pytest.approx(positions.sum())


def test_register_routes_openmm_mls_own_class(path):
    potentials.register()
    potentials.register()
    potential = openmmml.MLPotential("mace", modelPath=path)
    assert type(potential._impl.stock) is MACEPotentialImpl
    assert potential._impl.modelPath == path
    assert isinstance(
        potential.createSystem(alanine_dipeptide()[0]).getForce(0), openmmtorch.TorchForce
    )
    assert pickle.loads(pickle.dumps(MLPotential("mace", modelPath=path)))._impl.modelPath == path


def test_bad_input(path):
    topology = alanine_dipeptide()[0]
    potential = MLPotential("mace", modelPath=path)
    with pytest.raises(KeyError, match=r"no potential 'mace-off'.*mace-off23-small"):
        MLPotential("mace-off")
    with pytest.raises(ValueError, match="no route 'fast'"):
        potential.createSystem(topology, route="fast")
    with pytest.raises(ValueError, match="Unsupported precision half"):
        potential.createSystem(topology, precision="half")
    with pytest.raises(ValueError, match=r"cannot take the native route\. There is no adapter"):
        MLPotential("ase").createSystem(topology, route="native")
    with pytest.raises(ValueError, match="no atoms"):
        potential.createSystem(app.Topology())
    atom = topology.addAtom("X", app.element.iron, list(topology.residues())[-1])
    with pytest.raises(ValueError, match=r"26"):
        potential.createSystem(topology)
    atom.element = None
    with pytest.raises(ValueError, match=r"Atom 22 \(X of NME\) has no element"):
        potential.createSystem(topology)


def test_importing_the_package_imports_neither_pytorch_nor_openmm_ml():
    run_python("""
import sys, openmmtorch, openmmtorch.__main__
openmmtorch.potentials.convert
assert not {"torch", "openmmml"} & set(sys.modules)
sys.modules["openmmml"] = None
try:
    openmmtorch.MLPotential
    sys.exit("no error")
except ImportError as error:
    assert "openmmtorch[ml]" in str(error)
""")


@pytest.mark.parametrize("source", ["file", "name"])
def test_the_command_converts(source, model, path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mace.calculators.foundations_models.mace_off", lambda **_: model)
    output = tmp_path / "model.safetensors"
    given = path if source == "file" else "mace-off23-small"
    assert main(["convert", given, str(output), "--json", "--elements", "1", "6", "7", "8"]) == 0
    assert json.loads(capsys.readouterr().out)["bytes"] == output.stat().st_size

    topology, positions = alanine_dipeptide()
    force = openmmtorch.TorchForce(output)
    force.setAtomicNumbers([atom.element.atomic_number for atom in topology.atoms()])
    stock = openmmml.MLPotential("mace", modelPath=path).createSystem(topology)
    systems = make_system(force, atoms=len(positions)), stock
    assert_same(*(evaluate(make_context(system, positions=positions)) for system in systems))


@pytest.mark.parametrize("name", ["ani2x", "torchmdnet"])
def test_the_command_converts_the_other_families(name, tmp_path, monkeypatch):
    published.untrained_ani2x(monkeypatch)
    checkpoint, output = published.save_tensornet(tmp_path / "model.ckpt"), tmp_path / "out"
    arguments = ["ani2x"] if name == "ani2x" else [checkpoint, "--charge=-1"]
    assert main(["convert", *arguments, str(output), "--energy=energy"]) == 0

    topology, positions = alanine_dipeptide()
    force = openmmtorch.TorchForce(output)
    force.setAtomicNumbers([atom.element.atomic_number for atom in topology.atoms()])
    routed = MLPotential(name, modelPath=checkpoint).createSystem(topology, charge=-1)
    systems = make_system(force, atoms=len(positions)), routed
    assert_same(*(evaluate(make_context(system, positions=positions)) for system in systems), 1e-3)


def test_the_command_explains_what_it_cannot_convert(path, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("not a model")
    torch.save({"weight": torch.ones(2)}, tmp_path / "weights.pt")
    output = str(tmp_path / "out")
    for arguments, cause in (
        (["mace-off", output], "neither a file nor one of aceff-1.0, "),
        ([str(tmp_path / "notes.txt"), output], "cannot be opened as a saved model"),
        ([str(tmp_path / "weights.pt"), output], "dict"),
        ([path, path], "overwrite"),
        ([path, output, "--head", "third"], "third"),
    ):
        assert main(["convert", *arguments]) == 1
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
