"""MACEs of OMOL-0's and MH-1's kind against mace-torch in float64. test_native_charged.py has the
invariants."""

import copy
import functools

import numpy as np
import openmm
import pytest
import torch

import mace_models
import openmmtorch
from helpers import evaluate, make_context
from mace_models import ALLOY, ELECTRONVOLT, GATED_SHAPES, error, gated, scattered
from native_cases import SCENES, TOLERANCES, Case, assert_matches, cluster, crystal, refusal, run
from native_on_host import HostGpu, Potential, find_rows
from openmmtorch.potentials import convert, native
from openmmtorch.potentials.families.mace import DOWNLOADS
from potential_helpers import topology_of

pytestmark = pytest.mark.filterwarnings("ignore")
STATES = {"omol": {"charge": -2, "multiplicity": 3}, "wider than a chunk": {"charge": 4}}


@functools.cache
def converted(shape):
    return native.to_bytes(gated(shape))


def upstream(model, case, **options):
    results = mace_models.upstream(model, *case, **options)
    return {name: results[name] for name in results.keys() - {"total_energy"}}


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("shape", GATED_SHAPES)
def test_each_shape_matches_mace(quick_platform, shape, scene):
    case = SCENES[scene](**STATES.get(shape, {}))
    wanted = upstream(gated(shape), case)
    for dtype in TOLERANCES:
        assert_matches(run(converted(shape), case, dtype, quick_platform), wanted, dtype)


@pytest.mark.parametrize("shape", ["mh-1", "wider than a chunk"])
def test_each_head_is_its_own(shape):
    case = cluster()
    wanted = upstream(gated(shape), case, head=1)
    assert error(upstream(gated(shape), case)["forces"], wanted["forces"]) > 0.01
    assert_matches(run(native.to_bytes(gated(shape), head="pbe"), case), wanted, "float64")


def test_the_total_energy_has_the_part_that_the_charge_and_spin_alone_give():
    case = cluster(**STATES["omol"])
    found = run(native.to_bytes(gated("omol"), energy="energy"), case)["energy"]
    assert found == pytest.approx(
        mace_models.upstream(gated("omol"), *case)["total_energy"], abs=1e-6
    )


def test_a_file_with_the_gate_of_e3nn_converts():
    """mace-torch used that class when the published models were saved."""
    from e3nn.nn import Gate

    model, case = copy.deepcopy(gated("mh-1")), crystal()
    for block in model.interactions:
        old = block.equivariant_nonlin
        block.equivariant_nonlin = Gate(
            old.irreps_scalars,
            [torch.nn.functional.silu],
            old.irreps_gates,
            [torch.sigmoid] * len(old.irreps_gates),
            old.irreps_gated,
        ).double()
    assert_matches(run(native.to_bytes(model), case), upstream(model, case), "float64")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"charge": 5}, "charge is 5, but this model takes only whole numbers from -4 to 4"),
        ({"charge": -5}, "charge is -5, but"),
        ({"charge": 0.5}, "charge is 0.5, but"),
        (
            {"multiplicity": 6},
            "multiplicity is 6, but this model takes only whole numbers from 0 to 5",
        ),
    ],
)
def test_a_state_that_the_model_has_no_class_for_is_refused(state, message):
    assert message in refusal(converted("omol"), cluster(**state))


def test_a_state_that_the_model_does_not_take_is_refused():
    assert "takes no charge" in refusal(converted("mh-1"), cluster(charge=1))
    assert "takes no spin" in refusal(converted("wider than a chunk"), cluster(multiplicity=2))


def test_another_input_is_refused_with_its_name():
    heat = {"type": "continuous", "per": "graph", "in_dim": 1, "emb_dim": 2}
    blocks = mace_models.GATED, mace_models.GATED
    model = mace_models.build("2x0e", *blocks, max_ell=1, embedding_specs={"elec_temp": heat})
    with pytest.raises(native.Unsupported, match="embeds 'elec_temp' as continuous"):
        native.to_bytes(model)


def assert_kernels_match(data, case, wanted, dtype, gpu):
    state = {"charges": [case.charge], "multiplicities": [case.multiplicity]}
    potential = Potential(data, case.numbers, dtype, gpu, **state)
    rows = find_rows(case.positions, case.box, 0.45)
    first = potential.evaluate(*rows)
    assert_matches(first, wanted, dtype)
    gpu.reversed = True
    again = potential.evaluate(*rows)
    assert all((again[name] == first[name]).all() for name in first)
    potential.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "dtype", "card"),
    [
        ("mh-1", "float32", {"processors": 1}),
        ("omol", "float32", {}),
        ("wider than a chunk", "float32", {"processors": 4, "tensor_cores": False}),
        ("wider than a chunk", "float64", {"processors": 1, "shared_bytes": 64 << 10}),
    ],
)
def test_the_kernels_match_mace(shape, dtype, card, tmp_path):
    case = crystal(**STATES.get(shape, {}))
    wanted = upstream(gated(shape), case)
    assert_kernels_match(converted(shape), case, wanted, dtype, HostGpu(tmp_path, **card))


@pytest.mark.slow
def test_a_clash_changes_no_bit_of_another_structure_in_the_same_large_tile(tmp_path):
    numbers, positions = scattered(70, 1.4, closest=0.15)
    gpu = HostGpu(tmp_path, processors=16, tensor_cores=False)
    structures = {"structures": np.repeat([0, 1], 70), "charges": [0, 0]}
    potential = Potential(converted("mh-1"), np.tile(numbers, 2), "float32", gpu, **structures)
    assert "int TILE = 128;" in gpu.source
    starts, partners, vectors = find_rows(np.concatenate([positions, positions + 3]), None, 0.45)
    calm = potential.evaluate(starts, partners, vectors)["forces"]
    wanted = upstream(gated("mh-1"), Case(numbers, positions))["forces"]
    assert error(calm, np.tile(wanted, (2, 1))) < 1e-5
    vectors[: starts[70]] = np.nan
    forces = potential.evaluate(starts, partners, vectors)["forces"]
    assert np.isnan(forces[:70]).any()
    assert (forces[70:] == calm[70:]).all()
    potential.close()


def test_many_elements_run_the_radial_networks_on_each_edge(tmp_path):
    """Each ordered pair of elements has its own functions, so tables would take gigabytes."""
    model = gated("omol", tuple(ALLOY[:60]))
    case = Case(np.array(ALLOY[:60]), scattered(60, 1.2, closest=0.15)[1], charge=1)
    data, wanted = native.to_bytes(model), upstream(model, case)
    for dtype in TOLERANCES:
        assert_matches(run(data, case, dtype), wanted, dtype)
    gpu = HostGpu(tmp_path, processors=1, tensor_cores=False)
    assert_kernels_match(data, case, wanted, "float32", gpu)
    assert "_radial_features(" in gpu.source


def energy_and_forces(potential, case, **options):
    system = potential.createSystem(topology_of(case.numbers, case.box), **options)
    system = openmm.XmlSerializer.deserialize(openmm.XmlSerializer.serialize(system))
    context = make_context(system, positions=case.positions)
    assert openmmtorch.status(context)[0]["engine"] == "native"
    return evaluate(context)


def test_a_charged_molecule_takes_the_native_route_from_either_file(tmp_path):
    case = cluster(**STATES["omol"])
    case.numbers[case.numbers == 6] = 8  # so that the file is cut down to its elements
    torch.save(gated("omol"), tmp_path / "omol.model")
    convert(tmp_path / "omol.model", tmp_path / "omol.safetensors")
    wanted = upstream(gated("omol"), case)
    for name in ("omol.model", "omol.safetensors"):
        potential = openmmtorch.MLPotential("mace", modelPath=tmp_path / name)
        found = energy_and_forces(potential, case, **STATES["omol"])
        assert found.energy == pytest.approx(wanted["energy"], rel=1e-6)
        assert error(found.forces, wanted["forces"]) < 1e-6


def test_the_name_of_mh_1_finds_the_file_that_mace_downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model, case = copy.deepcopy(gated("mh-1")), crystal()
    model.heads = ["omat_pbe", "omol"]
    (tmp_path / "mace").mkdir()
    torch.save(model, tmp_path / "mace" / DOWNLOADS["mace-mh-1"])
    with pytest.raises(ValueError, match="Choose one with head="):
        energy_and_forces(openmmtorch.MLPotential("mace-mh-1"), case)
    potential = openmmtorch.MLPotential("mace-mh-1", head="omol")
    wanted = upstream(model, case, head=1)["forces"] * 96.4853 / ELECTRONVOLT
    assert error(energy_and_forces(potential, case).forces, wanted) < 1e-8
    with pytest.raises(ValueError, match="openmm-ml lacks this model"):
        potential.createSystem(topology_of(case.numbers), route="openmm-ml")
