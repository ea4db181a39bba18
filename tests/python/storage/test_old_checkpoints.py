"""Checkpoints that release 2.0.0 wrote, of models that now run in another form.

Each holds a State, a few steps from POSITIONS. The models are tiny, with random weights.
"""

import json
import weakref
from pathlib import Path

import numpy as np
import openmm
import pytest
from openmm import OpenMMException, app

import published
from helpers import evaluate, make_context
from openmmtorch import MLPotential, TorchForce, loadCheckpoint
from openmmtorch._model_state import note_potential
from openmmtorch.potentials.systems.marker import marker
from storage.test_checkpoints import Drifting
from storage.test_migrations import text_of
from storage.test_stored_adapters import POSITIONS

pytestmark = pytest.mark.filterwarnings("ignore")

STORED = Path(__file__).parents[1] / "stored" / "checkpoints"
ENERGIES = json.loads((STORED / "energies.json").read_text())
ELSEWHERE = 2 * np.array(POSITIONS)


def system_for(name, route=None):
    if name.startswith("demo"):
        return openmm.XmlSerializer.deserialize(text_of(name))
    published.package("torchmdnet")
    topology = app.Topology()
    residue = topology.addResidue("MOL", topology.addChain())
    for symbol in "OHHCO":
        topology.addAtom(symbol, app.Element.getBySymbol(symbol), residue)
    potential = MLPotential("torchmdnet", modelPath=STORED / "tensornet2.ckpt")
    system = potential.createSystem(topology, route=route)
    assert potential.route.name == (route or "native")
    return system


def edited(name, folder, edit):
    """A copy of a checkpoint, after edit(names of each model's buffers, arrays)."""
    arrays = dict(np.load(STORED / f"{name}.npz"))
    record = json.loads(arrays["record"].tobytes())
    edit(record["buffers"], arrays)
    arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    np.savez(folder / "edited.npz", **arrays)
    return folder / "edited.npz"


def assert_refused(context, path, cause):
    with pytest.raises(OpenMMException, match=cause):
        loadCheckpoint(context, path)
    np.testing.assert_array_equal(context.getState(positions=True).getPositions()._value, ELSEWHERE)


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("demo", None),
        ("demo_periodic", None),
        ("general", None),
        ("general", "general"),
        ("openmm-ml", None),
        ("openmm-ml", "general"),
    ],
)
def test_the_run_goes_on_with_the_energy_that_it_had(name, route):
    context = make_context(system_for(name, route), positions=ELSEWHERE)
    loadCheckpoint(context, STORED / f"{name}.npz")
    assert context.getStepCount() == 3
    assert evaluate(context).energy == pytest.approx(ENERGIES[name], abs=2e-3, rel=0)


def test_a_potential_is_still_known_after_many_other_models():
    system = system_for("general")
    for _ in range(1000):
        marker([1], [0], periodic=False, group=0)
    context = make_context(system, positions=ELSEWHERE)
    loadCheckpoint(context, STORED / "general.npz")
    assert context.getStepCount() == 3


def test_what_is_known_of_a_model_goes_with_it():
    def source(_):
        return None

    watched = weakref.ref(source)
    note_potential(marker([1], [0], periodic=False, group=0), source)
    del source
    for _ in range(1000):
        marker([1], [0], periodic=False, group=0)
    assert watched() is None


def test_the_force_that_marks_openmm_mls_atoms_needs_no_entry():
    context = make_context(system_for("openmm-ml", "openmm-ml"), positions=ELSEWHERE)
    loadCheckpoint(context, STORED / "openmm-ml.npz")
    assert context.getStepCount() == 3


@pytest.mark.parametrize(
    ("name", "remedy"), [("general", 'route="general"'), ("demo", "release 2.0")]
)
def test_a_weight_that_the_run_had_changed_is_not_dropped_silently(name, remedy, tmp_path):
    def scale_the_largest(_, arrays):
        arrays[max((key for key in arrays if "." in key), key=lambda k: arrays[k].size)] *= 1.01

    path = edited(name, tmp_path, scale_the_largest)
    context = make_context(system_for(name), positions=ELSEWHERE)
    assert_refused(context, path, f"other values of .*{remedy}.*checkModels=False")
    loadCheckpoint(context, path, checkModels=False)
    assert evaluate(context).energy == pytest.approx(ENERGIES[name], abs=2e-3, rel=0)


@pytest.mark.parametrize("name", ["general", "openmm-ml"])
def test_a_model_beside_the_potential_gets_its_own_state(name, tmp_path):
    def add_a_well(names, arrays):
        state = {"k": np.array(7.0), "centre": np.ones(3), "kinds": np.array([1, 2])}
        arrays |= {f"{len(names)}.{i}": values for i, values in enumerate(state.values())}
        names.append(list(state))

    system = system_for(name)
    system.addForce(TorchForce(Drifting()))
    context = make_context(system, positions=ELSEWHERE)
    assert_refused(context, STORED / f"{name}.npz", "models, but the Context has 2")
    loadCheckpoint(context, edited(name, tmp_path, add_a_well))
    assert system.getForces()[-1].getBufferInContext(context, "k") == 7


def test_another_models_checkpoint_is_still_refused():
    context = make_context(system_for("general"), positions=ELSEWHERE)
    assert_refused(context, STORED / "demo.npz", "Only the checkpoint has the buffer")
