"""What holds for any model that takes a charge, tried on stored files so that no package is needed.

Each JSON file has what the model's own package computed in float64, before the conversion.
"""

import json

import numpy as np
import openmm
import pytest

import openmmtorch
from helpers import Platform, evaluate, make_system, run_python
from mace_models import error, scattered
from native_cases import (
    NARROW,
    SCENES,
    STORED,
    TOLERANCES,
    WITH_CHARGES,
    Case,
    assert_matches,
    cluster,
    crystal,
    native_force,
    open_case,
    refusal,
    results_of,
    run,
)
from native_graphs import Scene, assert_derivatives
from native_on_host import (
    BUSY_FOR_LONG,
    HostGpu,
    Potential,
    compile_with_nvrtc,
    find_rows,
    kernel_source,
)
from openmmtorch.potentials.families.portable import Portable

# Each stored file, and a name of its family.
NAMES = {
    "tensornet2-1": "aceff-2.0",
    "aimnet2-1": "aimnet2",
    "gated_mace-1": "mace",
    "orb-1": "orb-v3-conservative-omol",
}
each_model = pytest.mark.parametrize("name", NAMES)
each_with_charges = pytest.mark.parametrize("name", [f"{name}-1" for name in WITH_CHARGES])


def stored(name):
    return (STORED / f"{name}.safetensors").read_bytes()


def of_atoms(results):
    return results.keys() & {"forces", "charges", "atom_energies"}


def ion(name, charge=-1):
    return {"charge": charge, "multiplicity": 1 if name.startswith("tensornet") else 2}


@pytest.mark.parametrize("dtype", TOLERANCES)
@each_model
def test_format_1_runs(quick_platform, name, dtype):
    for entry in json.loads((STORED / f"{name}.json").read_text()):
        given = {key: np.array(x) if isinstance(x, list) else x for key, x in entry.items()}
        case = Case(*map(given.pop, Case._fields))
        force = native_force(stored(name), case, dtype)
        context = open_case(force, case, quick_platform)
        assert_matches(results_of(force, context), given, dtype)
        (status,) = openmmtorch.status(context)
        assert (status["engine"], status["cudaGraph"]) == ("native", quick_platform.name == "CUDA")


@pytest.mark.parametrize("charge", [0, -2, 0.5])
@each_with_charges
def test_the_charges_add_up_to_the_total(name, charge):
    charges = run(stored(name), cluster(**ion(name, charge)))["charges"]
    assert charges.shape == (21,)
    assert charges.sum() == pytest.approx(charge, abs=1e-4)


@pytest.mark.parametrize("scene", ["wide box", "narrow box"])
@each_model
def test_lattice_translations_change_nothing(quick_platform, name, scene):
    case = SCENES[scene](**ion(name))
    steps = np.random.default_rng(0).integers(-3, 4, case.positions.shape)
    moved = case._replace(positions=case.positions + steps @ case.box + [0.3, -7.1, 2.2])
    wanted = run(stored(name), case)
    for dtype in TOLERANCES:
        assert_matches(run(stored(name), moved, dtype, quick_platform), wanted, dtype)


@each_model
def test_a_rotation_and_a_new_order_of_the_atoms_change_nothing(name):
    case, random = cluster(**ion(name)), np.random.default_rng(0)
    turn, order = np.linalg.qr(random.normal(size=(3, 3)))[0], random.permutation(21)
    turn = np.eye(3) if name == "orb-1" else turn  # which has only learned to be invariant
    moved = case._replace(numbers=case.numbers[order], positions=case.positions[order] @ turn + 5)
    first = run(stored(name), case)
    wanted = {key: first[key][order] for key in of_atoms(first)}
    wanted |= {"energy": first["energy"], "forces": first["forces"][order] @ turn}
    assert_matches(run(stored(name), moved), wanted, "float64")


@pytest.mark.parametrize("scene", ["vacuum", "narrow box"])
@each_model
def test_the_forces_and_the_virial_are_derivatives_of_the_energy(name, scene):
    case, random = SCENES[scene](**ion(name)), np.random.default_rng(0)
    force = native_force(stored(name), case, "float64")
    context = open_case(force, case)
    found = results_of(force, context)

    def energy(strain, shift):
        stretch = np.eye(3) + strain
        if case.box is not None:
            context.setPeriodicBoxVectors(*case.box @ stretch)
        context.setPositions(case.positions @ stretch + shift)
        return evaluate(context).energy

    # The step is so short that no pair crosses a cutoff.
    for strain in 1e-7 * np.tril(random.normal(size=(3, 3, 3))):
        fall = (energy(-strain, 0) - energy(strain, 0)) / 2
        assert fall == pytest.approx((found["virial"] * strain).sum(), rel=1e-5)
    shift = 1e-7 * random.normal(size=case.positions.shape)
    fall = (energy(0, -shift) - energy(0, shift)) / 2
    assert fall == pytest.approx((found["forces"] * shift).sum(), rel=1e-5)


@pytest.mark.parametrize("box", [None, NARROW], ids=["vacuum", "box"])
@each_model
def test_structures_in_one_force_do_not_see_each_other(quick_platform, name, box):
    """They overlap, and their atoms are shuffled together."""
    states = [ion(name, -1), {"charge": 2, "multiplicity": 1}, ion(name, 0)]
    cases = [
        Case(*scattered(atoms, 0.39, seed=atoms), box, **state)
        for atoms, state in zip((11, 1, 6), states, strict=True)
    ]
    alone = [run(stored(name), case) for case in cases]
    order = np.random.default_rng(0).permutation(18)
    numbers, positions = (np.concatenate([case[k] for case in cases])[order] for k in (0, 1))
    wanted = {key: sum(each[key] for each in alone) for key in ("energy", "virial")}
    wanted["structure_energies"] = [each["energy"] for each in alone]
    for key in of_atoms(alone[0]):
        wanted[key] = np.concatenate([each[key] for each in alone])[order]
    for dtype in TOLERANCES:
        together = Case(numbers, positions, box)
        force = native_force(stored(name), together, dtype)
        electrons = [[state[key] for state in states] for key in ("charge", "multiplicity")]
        force.setStructures(np.repeat(range(3), (11, 1, 6))[order], *electrons)
        context = open_case(force, together, quick_platform)
        assert_matches(
            results_of(force, context, wanted.keys() - {"energy", "forces"}), wanted, dtype
        )


def two_crystals(name, **more):
    """They overlap, and their atoms alternate."""
    first, second = crystal(**ion(name)), Case(*scattered(6, 0.63), 0.63 * np.eye(3), charge=2)
    order = np.random.default_rng(0).permutation(18)
    numbers, positions = (np.concatenate([first[k], second[k]])[order] for k in (0, 1))
    structures, boxes = np.repeat([0, 1], [12, 6])[order], np.array([first.box, second.box])
    states = (first.charge, second.charge), (first.multiplicity, 1)
    return Scene(numbers, positions, structures, boxes, *states, **more), [first, second], order


def evaluate_scene(name, scene):
    potential = scene.open(stored(name), "float64")
    results = scene.evaluate(potential, Portable.from_bytes(stored(name)).cutoff)
    potential.close()
    return results


@each_model
def test_each_structure_has_its_own_box(name):
    scene, cases, order = two_crystals(name)
    alone = [run(stored(name), case) for case in cases]
    wanted = {key: sum(each[key] for each in alone) for key in ("energy", "virial")}
    for key in of_atoms(alone[0]):
        wanted[key] = np.concatenate([each[key] for each in alone])[order]
    assert_matches(evaluate_scene(name, scene), wanted, "float64")


@each_with_charges
def test_an_external_potential_acts_on_the_charges(name):
    potential = np.random.default_rng(0).normal(0, 100, 18)
    plain = evaluate_scene(name, two_crystals(name)[0])
    scene = two_crystals(name, potential=potential)[0]
    found = evaluate_scene(name, scene)
    gains = found["atom_energies"] - plain["atom_energies"]
    assert error(gains, plain["charges"] * potential) < 1e-12
    assert error(found["forces"], plain["forces"]) > 1e-4  # since the charges move with the atoms
    assert_derivatives(scene, lambda moved: evaluate_scene(name, moved))


@each_model
def test_a_force_keeps_its_charge_and_spin_through_xml(name):
    case = crystal(**ion(name))
    force = native_force(stored(name), case)
    copy = openmm.XmlSerializer.deserialize(openmm.XmlSerializer.serialize(force))
    found, wanted = (results_of(each, open_case(each, case)) for each in (copy, force))
    assert all(np.array_equal(found[key], wanted[key]) for key in wanted)
    assert abs(wanted["energy"] - run(stored(name), crystal())["energy"]) > 1e-3


def supercell(case, counts):
    shifts = np.indices(counts).reshape(3, -1).T @ case.box
    positions = (case.positions + shifts[:, None]).reshape(-1, 3)
    box = np.array(counts)[:, None] * case.box
    for row, axis in ((2, 1), (2, 0), (1, 0)):  # to OpenMM's reduced form
        box[row] -= round(box[row, axis] / box[axis, axis]) * box[axis]
    return Case(np.tile(case.numbers, len(shifts)), positions, box, case.charge * len(shifts))


@each_model
def test_a_crystal_of_thousands_of_atoms_is_its_cell_repeated(quick_platform, name):
    """The equilibration's epsilon does not grow with the system, so the cell is a large one."""
    box = np.array([[1, 0, 0], [0.1, 1.05, 0], [-0.08, 0.12, 1.1]])
    cell = supercell(Case(*scattered(30, 1.0, closest=0.15), box, charge=1), (3, 3, 2))
    case = supercell(cell, (2, 2, 2))
    if name.removesuffix("-1") not in WITH_CHARGES:  # then every atom is told the total
        cell, case = cell._replace(charge=1), case._replace(charge=1)
    one = run(stored(name), cell)
    force = native_force(stored(name), case, "float32")
    context = open_case(force, case, quick_platform)
    found = results_of(force, context)
    constant = Portable.from_bytes(stored(name)).arrays.get("constant", [0])[0]
    assert found["energy"] - constant == pytest.approx(8 * (one["energy"] - constant), rel=1e-5)
    assert error(found["forces"], np.tile(one["forces"], (8, 1))) < 1e-5
    assert error(found["virial"], 8 * one["virial"]) < 1e-5
    context.setPositions(case.positions + 0.01)
    evaluate(context)
    context.setPositions(case.positions)
    assert (evaluate(context).forces == found["forces"]).all()


@pytest.mark.parametrize("box", [None, 1.4 * np.eye(3)], ids=["vacuum", "box"])
@each_model
def test_the_bits_do_not_depend_on_the_threads(name, box):
    case = Case(*scattered(150, 1.4), box, **ion(name))
    force = native_force(stored(name), case, "float32")
    system = make_system(force, atoms=150, box=1.4 * np.eye(3))
    results = []
    for threads in ("1", "5"):
        integrator = openmm.VerletIntegrator(0.001)
        context = openmm.Context(system, integrator, Platform("CPU").openmm, {"Threads": threads})
        context.setPositions(case.positions)
        results.append(results_of(force, context))
    assert all(np.array_equal(results[0][key], results[1][key]) for key in results[0])


# The fewer the processors, the more atoms share a block.
@pytest.mark.parametrize(
    ("scene", "dtype", "card"),
    [
        ("vacuum", "float32", {}),
        ("vacuum", "float32", {"load": BUSY_FOR_LONG}),
        ("vacuum", "float64", {"processors": 1}),
        ("narrow box", "float32", {"processors": 2}),
        ("wide box", "float32", {"processors": 4, "tensor_cores": False}),
    ],
)
@each_model
def test_the_kernels_on_the_host(name, scene, dtype, card, tmp_path):
    case, gpu = SCENES[scene](**ion(name)), HostGpu(tmp_path, **card)
    rows = find_rows(case.positions, case.box, Portable.from_bytes(stored(name)).cutoff)
    state = {"charges": [case.charge], "multiplicities": [case.multiplicity]}
    potential = Potential(
        stored(name), case.numbers, dtype, gpu, periodic=case.box is not None, **state
    )
    first = potential.evaluate(*rows, positions=case.positions, box=case.box)
    wanted = run(stored(name), case)
    assert_matches(first, {key: wanted[key] for key in first}, dtype)
    gpu.reversed = True
    again = potential.evaluate(*rows, positions=case.positions, box=case.box)
    assert all((again[key] == first[key]).all() for key in first)
    potential.close()


@pytest.mark.slow
@each_with_charges
def test_the_kernels_on_the_host_sort_a_large_box_into_cells(name, tmp_path):
    """A thin gas of pairs of atoms, so that its neighbour list is plain."""
    box, random = np.array([[11, 0, 0], [1, 11, 0], [-2, 1.5, 11]]), np.random.default_rng(0)
    sites = np.indices([13] * 3).reshape(3, -1).T / 13 @ box + random.uniform(0, 0.05, (2197, 3))
    bonds = random.uniform(0.05, 0.1, sites.shape)
    positions = np.stack([sites, sites + bonds], 1).reshape(-1, 3)
    case = Case(np.resize([1, 6, 8], 4394), positions, box, charge=2)
    rows = np.arange(4395), np.arange(4394) ^ 1, np.stack([bonds, -bonds], 1).reshape(-1, 3)
    gpu = HostGpu(tmp_path, processors=1)
    potential = Potential(stored(name), case.numbers, "float64", gpu, periodic=True, charges=[2])
    found, wanted = potential.evaluate(*rows, positions=positions, box=box), run(stored(name), case)
    assert_matches(found, {key: wanted[key] for key in found}, "float64")
    potential.close()


@each_with_charges
def test_the_charges_of_a_large_system_add_up_in_float32(name):
    arrays = Portable.from_bytes(stored(name)).arrays
    data = changed(name, {key: None for key in arrays if key.startswith(("coulomb.", "d3."))})
    case = supercell(Case(*scattered(12, 1.0), np.eye(3)), (12, 12, 12))
    assert abs(run(data, case, "float32")["charges"].sum(dtype=float)) < 2e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "atoms", "architecture"),
    [("float64", 20, "compute_75"), ("float32", 5000, "compute_90")],
)
@each_model
def test_nvrtc_compiles_the_kernels(name, dtype, atoms, architecture):
    pytest.importorskip("cuda.bindings.nvrtc", reason="this PyTorch is not built for CUDA")
    source = kernel_source(stored(name), np.resize([1, 6, 8], atoms), dtype, periodic=atoms > 20)
    assert ".entry " in compile_with_nvrtc(source, architecture)


@each_model
def test_it_runs_with_no_pytorch(name):
    run_python(f"""
import json, sys
for package in ("torch", "openmmml", "aimnet", "torchmdnet", "mace", "orb_models"):
    sys.modules[package] = None
import numpy as np, openmm, openmmtorch
from openmm import app
case = json.load(open("{STORED / name}.json"))[0]
topology = app.Topology()
residue = topology.addResidue("UNK", topology.addChain())
for number in case["numbers"]:
    topology.addAtom("X", app.Element.getByAtomicNumber(number), residue)
potential = openmmtorch.MLPotential("{NAMES[name]}", modelPath="{STORED / name}.safetensors")
system = potential.createSystem(topology, charge=case["charge"], multiplicity=case["multiplicity"])
platform = openmm.Platform.getPlatform("Reference")
context = openmm.Context(system, openmm.VerletIntegrator(0.0005), platform)
context.setPositions(np.array(case["positions"]))
energy = context.getState(energy=True).getPotentialEnergy()._value
assert abs(energy / case["energy"] - 1) < 1e-8
""")


def changed(name, changes):
    portable = Portable.from_bytes(stored(name))
    arrays = {k: np.array(x, float) for k, x in changes.items() if x is not None}
    arrays |= {k: x for k, x in portable.arrays.items() if k not in changes}
    return Portable(portable.architecture, portable.cutoff, arrays).to_bytes()


@each_with_charges
def test_a_box_needs_a_periodic_coulomb_term(name):
    data = changed(name, {"coulomb.periodic": None})
    assert run(data, cluster())["energy"] == run(stored(name), cluster())["energy"]
    assert "box" in refusal(data, crystal())


CONTRADICTIONS = {
    "coulomb.weights": [np.ones((2, 7))],
    "coulomb.vacuum": [None, [4, 1, 1], [0.5, 1, 1], [2, 0, 78], [3, -1, 2]],
    "coulomb.periodic": [[1, 0, 0], [2, 1, -0.5], [3, 1e9, 2]],
    "coulomb.fade": [[2, 0.4, 0], [0, 0, 0], [0, 0.4, 2]],
    "charges.1.2": [None, np.ones((4, 3))],
    "charges.epsilon": [[0]],
    "layer.0.radial.0": [np.ones((5, 4))],
    "zbl": [np.ones((4, 4, 9)), np.ones((4, 4, 10))],
    "sizes": [[2, 15, 2, 3], [2, 16, 3, 3], [-1, 16, 2, 3], [2, 16, 2, 0], [1e9, 16, 2, 3]],
    "activated": [[0, 1], [0, 2, 1]],
    "combinations": [None],
    "pass.1.0": [np.ones((80, 3))],
    "energy.0": [None],
    "charge.table": [np.ones((9, 5))],
    "first.sent.state": [None],
    "first.hidden.ends": [np.ones((3, 2, 4))],
    "first.hidden.0.norm": [None],
    "second.from_first.1": [np.ones((4, 3))],
    "second.mix.0": [None],
    "epsilon": [[0]],
    "0.edges.ends": [np.ones((12, 8))],
    "1.condition.state": [None],
    "d3.radii": [None, np.ones(3), np.zeros(4)],
    "d3.ratios": [[-1, 1, 1, 1]],
    "d3.coordinations": [np.ones((4, 9)), -np.ones((4, 5))],
    "d3.cutoffs": [[1.5, 1.2, 1.5], [0, 0, 0], [1e9, 1e9, 1e9]],
}


@each_model
def test_a_file_that_contradicts_itself_is_refused_by_the_arrays_name(name):
    arrays, accepted = Portable.from_bytes(stored(name)).arrays, []
    for key in CONTRADICTIONS.keys() & arrays.keys():
        for value in CONTRADICTIONS[key]:
            case = crystal() if key == "coulomb.periodic" else cluster()
            try:
                message = refusal(changed(name, {key: value}), case)
            except AssertionError:
                message = "accepted"
            # Sizes that could be right contradict whichever array comes first.
            named = "" if key == "sizes" else key.partition(".")[0]
            if f"array '{named}" not in message:
                accepted.append((key, value, message))
    assert not accepted, "\n".join(map(str, accepted))
