"""MLPotential's regions, their charges and their box, and the options that it refuses."""

import copy
import io
import warnings

import numpy as np
import openmm
import pytest
from openmm import app, unit

import mixing
import openmmtorch
from helpers import make_system, seeded
from mixing import ALANINE, SOLUTE, mix, potential, result, spring_energy, the, topology_of

WATER = [22, 23, 24]
HYDROXIDE_AND_HYDRONIUM = topology_of([8, 1, 8, 1, 1, 1], [(0, 1), (2, 3), (2, 4), (2, 5)])


def with_charges(*charges):
    pairs = openmm.NonbondedForce()
    for charge in charges:
        pairs.addParticle(charge, 0.1, 0)
    return make_system(pairs, atoms=len(charges))


def ions(atoms, made=None, **options):
    """The charge and multiplicity that each region's force is built for."""
    made = made or potential()
    classical = with_charges(-1.3, 0.3, -0.5, 0.5, 0.5, 0.5)
    made.createMixedSystem(HYDROXIDE_AND_HYDRONIUM, classical, atoms, **options)
    return [call[2:] for call in made.calls]


def test_regions_do_not_see_each_other_and_the_force_field_couples_them():
    topology, classical, x = mixing.scene(method=app.NoCutoff)
    base = result(classical, x).energy
    gains = [result(mix(topology, classical, r), x).energy - base for r in (SOLUTE, WATER)]
    both = mix(topology, classical, [SOLUTE, WATER], charge=[1, -3])
    assert result(both, x).energy == pytest.approx(base + sum(gains) - 2000)
    batch = [0] * 22 + [1] * 3
    by_batch = mix(topology, classical, range(25), batch=np.array(batch), charge=[1, -3])
    mixing.assert_same(result(by_batch, x), result(both, x))


def test_batch_splits_a_whole_system():
    x = np.random.default_rng(0).normal(size=(6, 3))
    system = potential().createSystem(
        HYDROXIDE_AND_HYDRONIUM, batch=[1, 1, 0, 0, 0, 0], charge=[1, -3]
    )
    assert result(system, x).energy == pytest.approx(
        spring_energy(x[:2], -3) + spring_energy(x[2:], 1)
    )


def test_two_regions_that_are_bonded_each_have_a_link_atom():
    topology, classical, x = mixing.scene()
    regions = [ALANINE, range(16, 22)]
    info = mix(topology, classical, regions, returnInfo=True, linkAtomDistances=[(14, 16, 0.12)])
    assert [atom.name for atom in info["topology"].atoms()][len(x) :] == ["V0", "V1", "V2"]
    assert topology.getNumAtoms() == len(x) == len(info["oldToNew"])
    y = result(info["system"], x).positions
    assert np.linalg.norm(y[len(x) :] - y[[6, 14, 16]], axis=1) == pytest.approx(
        [0.103, 0.12, 0.12]
    )
    mixing.assert_starts_classical(topology, classical, regions, x)


@pytest.mark.parametrize("interpolate", [False, True])
def test_wrapping_leaves_each_molecule_of_a_region_whole(interpolate):
    topology, classical, x = mixing.scene()
    system = mix(topology, classical, range(len(x)), interpolate=interpolate)
    for each in (system, potential().createSystem(topology)):
        context = mixing.start(each, x)
        assert len(context.getMolecules()) == 11
        y = context.getState(positions=True, enforcePeriodicBox=True).getPositions(True)._value
        assert max(np.linalg.norm(y[a.index] - y[b.index]) for a, b in topology.bonds()) < 0.17


@pytest.mark.parametrize(
    "atoms",
    [
        lambda: (index for index in range(2)),
        lambda: np.arange(2),
        lambda: np.arange(2)[None],
        lambda: {0, 1},
        lambda: list(HYDROXIDE_AND_HYDRONIUM.atoms())[:2],
    ],
)
def test_a_regions_charge_is_the_force_fields(atoms):
    assert ions(atoms()) == [(-1, None)]


def test_each_region_has_its_own_charge_and_multiplicity():
    regions, e = [[0, 1], [2, 3, 4, 5]], unit.elementary_charge
    assert ions(regions) == [(-1, None), (1, None)]
    assert ions(regions, charge=[0, None], multiplicity=[2, 1]) == [(0, 2), (1, 1)]
    assert ions(regions, charge=[-2, 3] * e) == ions(regions, charge=[-2 * e, 3 * e])
    assert ions([0, 1], charge=-2 * e) == [(-2, None)]
    assert ions([0, 1], potential(charge=1, multiplicity=3), multiplicity=1) == [(1, 1)]


def test_the_charge_of_a_cut_region_fits_its_electrons():
    """Aspartate's side chain, whose partial charges come to -0.45 in this force field."""
    numbers = [6, 6, 1, 1, 6, 8, 8]
    topology = topology_of(numbers, [(0, 1), (1, 2), (1, 3), (1, 4), (4, 5), (4, 6)])
    made = potential()
    made.createMixedSystem(topology, with_charges(-0.55, 0, 0, 0, 0.75, -0.6, -0.6), range(1, 7))
    assert made.calls == [([*numbers[1:], 1], False, -1, None)]
    with pytest.raises(ValueError, match=r"add up to 0\.00, which fits no whole charge"):
        made.createMixedSystem(topology, with_charges(0, 0, 0, 0, 1, -0.5, -0.5), range(1, 7))


def test_the_charge_counts_virtual_sites_and_follows_alchemy():
    from openmmtools import alchemy

    made = potential()
    made.createMixedSystem(*mixing.scene(water="opc")[:2], WATER, mlLongRange=False)
    topology, classical, _ = mixing.scene()
    the(openmm.NonbondedForce, classical).setParticleParameters(22, 0.166, 0.3, 0.6)
    for treatment in ("exact", "direct-space"):
        factory = alchemy.AbsoluteAlchemicalFactory(alchemical_pme_treatment=treatment)
        system = factory.create_alchemical_system(classical, alchemy.AlchemicalRegion(WATER))
        made.createMixedSystem(topology, system, WATER, mlLongRange=False)
    assert [call[2] for call in made.calls] == [0, 1, 1]


def test_with_no_force_field_the_charge_is_the_topologys():
    topology, made = topology_of([8, 1]), potential()
    with pytest.warns(UserWarning, match="number of electrons is odd") as caught:
        made.createSystem(topology)
    assert caught[0].filename == __file__
    next(topology.atoms()).formalCharge = -1
    made.createSystem(topology)
    assert [call[2] for call in made.calls] == [None, -1]


def test_a_model_with_no_charge_warns_of_a_charged_region():
    with pytest.warns(UserWarning, match="is -1, but this model takes no charge"):
        assert ions([0, 1], potential(inputs=())) == [(None, None)]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        ions(range(6), potential(inputs=()))


def test_missing_hydrogens_are_pointed_out():
    for topology in (topology_of([6, 6, 8]), topology_of([8], residue="HOH")):
        with pytest.warns(UserWarning, match="no hydrogens .*addHydrogens"):
            potential().createSystem(topology)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        potential().createSystem(topology_of([14, 8, 8]))


def is_periodic(build):
    made = potential()
    system = build(made)
    return made.calls[0][1], system.getDefaultPeriodicBoxVectors()[0][0]._value


@pytest.mark.parametrize(("edge", "want"), [(1, (False, 2)), (30, (True, 3))])
def test_a_placeholder_is_no_box(edge, want):
    text = io.StringIO()
    text.write(f"CRYST1{edge:9.3f}{edge:9.3f}{edge:9.3f}  90.00  90.00  90.00 P 1           1\n")
    app.PDBFile.writeModel(topology_of([8, 1, 1], residue="HOH"), np.eye(3), text)
    topology = app.PDBFile(io.StringIO(text.getvalue())).topology
    assert is_periodic(lambda made: made.createSystem(topology)) == pytest.approx(want)


@pytest.mark.parametrize("interpolate", [False, True])
def test_a_mixed_system_is_periodic_if_the_classical_one_is(interpolate):
    def build(method, box):
        classical = with_charges(0, 0, 0)
        the(openmm.NonbondedForce, classical).setNonbondedMethod(method)
        classical.addForce(openmm.CustomExternalForce("periodicdistance(x, y, z, 0, 0, 0)^2"))
        options = {"interpolate": interpolate, "mlLongRange": False}
        topology = topology_of([8, 1, 1], box=box)
        return is_periodic(lambda p: p.createMixedSystem(topology, classical, range(3), **options))

    assert build(openmm.NonbondedForce.PME, None) == (True, 3)
    assert build(openmm.NonbondedForce.PME, 5 * np.eye(3)) == (True, 3)
    assert build(openmm.NonbondedForce.NoCutoff, 5 * np.eye(3)) == (False, 3)


def test_a_system_with_no_nonbonded_force_takes_the_topologys_box():
    topology, empty = topology_of([8, 1, 1], box=5 * np.eye(3)), make_system(atoms=3)
    assert is_periodic(lambda p: p.createMixedSystem(topology, empty, range(3))) == (True, 5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"total_charge": -1}, "no option 'total_charge'. Did you mean 'charge'"),
        ({"hydrogenMass": 3}, r"an option of ForceField\.createSystem"),
        ({"interpolated": True}, "Did you mean 'interpolate'"),
        ({"mllongrange": True}, "Did you mean 'mlLongRange'"),
        ({"modelPath": "x"}, r"belongs to MLPotential\(\)"),
        ({"colour": 1}, "It takes batch, charge, "),
        ({"charge": 1 * unit.nanometer}, "must be a charge"),
        ({"charge": "-1"}, "finite number"),
        ({"charge": [1, 1]}, "2 entries, for 1 region"),
        ({"multiplicity": 0}, "at least 1"),
        ({"batch": [0]}, "1 entries, for 2 atoms"),
        ({"atoms": [[0, 1], [2, 3, 4, 5]], "charge": -1}, "as a list, one each"),
        ({"atoms": [[0, 1], [1, 2]]}, r"Atom 1 \(X of LIG\) is listed more than once"),
        ({"atoms": [[0, 1], []]}, "no atoms"),
        ({"atoms": [-1]}, "no atom -1"),
        ({"atoms": [3, 4]}, "Multiple link bonds to MM atom 2"),
        ({"linkAtomDistances": [(0, 1, 0.1)]}, r"names \(0, 1\)"),
        ({"atoms": [2, 3, 4], "linkAtomDistances": [(5, 2, 1.07)]}, "no bond's length"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        ions(**{"atoms": [0, 1]} | options)


def test_more_bad_input():
    topology, classical, _ = mixing.scene(water="opc")
    with pytest.raises(ValueError, match=r"'interpolate'\. It belongs to createMixedSystem"):
        potential(interpolate=True)
    with pytest.raises(ValueError, match="Did you mean 'modelPath'"):
        potential(model_path="x")
    with pytest.raises(ValueError, match="belongs to createMixedSystem"):
        potential().createSystem(topology, interpolate=True)
    with pytest.raises(ValueError, match=r"virtual site of atom 22 \(O of HOH\)"):
        mix(topology, classical, [*SOLUTE, 25])
    with pytest.raises(ValueError, match="The Topology has 2 atoms"):
        mix(topology_of([8, 1]), classical, [0])
    with pytest.raises(TypeError, match="indices"):
        mix(topology, classical, [True, False])
    with pytest.raises(ValueError, match="Pass mlLongRange=True if"):
        mix(topology, classical, SOLUTE, mlLongRange=None)
    with pytest.raises(ValueError, match="with PME"):
        mix(*mixing.scene(method=app.CutoffPeriodic)[:2], SOLUTE, mlLongRange=True)


def two_regions_beside_a_transfer(**options):
    """The solute and a water, of which an ATMForce moves the water."""
    topology, classical, x = mixing.scene()
    system = mix(topology, classical, [SOLUTE, WATER], charge=[1, -1], **options)
    plain, shift = copy.deepcopy(system), np.array([0.3, 0.5, -0.2])
    transfer = openmm.ATMForce("u0 + weight*(u1-u0)")
    transfer.addGlobalParameter("weight", 0.25)
    index = mixing.kinds(system).index(openmm.NonbondedForce)
    transfer.addForce(copy.deepcopy(system.getForce(index)))
    system.removeForce(index)
    for atom in range(len(x)):
        transfer.addParticle(openmm.Vec3(*shift * (atom in WATER)))
    system.addForce(transfer)
    moved = x.copy()
    moved[WATER] += shift
    return topology, system, plain, x, moved


@pytest.mark.parametrize("options", [{}, {"interpolate": True}])
def test_regions_work_beside_an_atm_force(options, quick_platform):
    _, system, plain, x, moved = two_regions_beside_a_transfer(**options)
    at = {mixing.LAMBDA: 0.6} if options else {}
    here, there = (result(plain, y, quick_platform, **at) for y in (x, moved))
    want = here._replace(
        energy=0.75 * here.energy + 0.25 * there.energy,
        forces=0.75 * here.forces + 0.25 * there.forces,
    )
    mixing.assert_same(result(system, x, quick_platform, **at), want, quick_platform)


def test_regions_work_in_openmms_own_samplers(quick_platform):
    topology, system, *_, x, _ = two_regions_beside_a_transfer(interpolate=True)
    states = [{"weight": weight, mixing.LAMBDA: weight} for weight in (0.0, 0.5, 1.0)]
    integrator = seeded(openmm.LangevinMiddleIntegrator(300, 1, 0.0005))
    simulation = app.Simulation(
        topology, system, integrator, quick_platform.openmm, quick_platform.properties
    )
    simulation.context.setPositions(x)
    exchange = app.ReplicaExchangeSampler(states, simulation, 2)
    exchange.simulate(2)
    for conformation, row in zip(
        exchange.replicaConformation, exchange.replicaStateEnergy, strict=True
    ):
        y = conformation.getPositions(asNumpy=True)._value
        want = [result(system, y, quick_platform, **state).energy for state in states]
        quick_platform.assert_close(row._value, want)
    expanded = app.ExpandedEnsembleSampler(states, simulation, 2)
    expanded.step(6)
    state = simulation.context.getState(positions=True, energy=True)
    y, now = state.getPositions(asNumpy=True)._value, states[expanded.currentStateIndex]
    want = result(system, y, quick_platform, **now).energy
    quick_platform.assert_close(state.getPotentialEnergy()._value, want)


class Plugin:
    """Another package's potential, and its factory. It notes the charge that it is given."""

    def __init__(self):
        self.given = []

    def createImpl(self, name, **arguments):
        return self

    def getMLLongRange(self):
        return False

    def getSupportedEmbeddings(self):
        return []

    def addForces(self, topology, system, atoms, forceGroup):
        self.given.append(None)


class TakesCharge(Plugin):
    def addForces(self, topology, system, atoms, forceGroup, charge=None):
        self.given.append(charge)


class TakesAny(Plugin):
    def addForces(self, topology, system, atoms, forceGroup, **options):
        self.given.append(options.get("charge"))


@pytest.mark.parametrize(
    ("kind", "options", "charge", "warning"),
    [
        (TakesCharge, {}, -1, None),
        (TakesCharge, {"charge": 0}, 0, None),
        (TakesAny, {}, -1, "make sure that the plugin uses"),
        (TakesAny, {"total_charge": -1}, None, None),
        (Plugin, {}, None, "is not told"),
    ],
)
def test_another_packages_potential_is_told_of_an_ion(kind, options, charge, warning, recwarn):
    topology, classical, _ = mixing.scene()
    the(openmm.NonbondedForce, classical).setParticleParameters(22, -1.834, 0.3, 0.6)
    openmmtorch.MLPotential.registerImplFactory("told", plugin := kind())
    potential = openmmtorch.MLPotential("told")
    potential.createMixedSystem(topology, classical, [22, 23, 24], **options)
    potential.createMixedSystem(topology, classical, [25, 26, 27])
    assert plugin.given == [charge, None]
    assert [warning in str(each.message) for each in recwarn] == [True] * bool(warning)


def test_a_cut_bond_that_the_topology_lacks_is_refused():
    topology, classical, _ = mixing.scene(constraints=app.HBonds)
    bare = copy.deepcopy(topology)
    bare._bonds.clear()  # as from a PDB file with no CONECT
    for atoms in mixing.ALANINE, [22, 23]:  # across bonds, and across a constraint
        with pytest.raises(ValueError, match=r"the Topology has no such bond.*addBond"):
            mix(bare, classical, atoms)
    assert mix(bare, classical, SOLUTE).getNumParticles() == classical.getNumParticles()


def test_a_region_that_parts_a_hydrogen_from_its_atom_is_pointed_out():
    topology, classical, _ = mixing.scene()
    with pytest.warns(UserWarning, match="cuts the bond to a hydrogen.*counted from 0"):
        mix(topology, classical, [23, 25, 26, 27])
