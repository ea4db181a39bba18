"""Regions under alchemy and transfer, in each sampler."""

import numpy as np
import openmm
import pytest
from openmm import app, unit
from openmmtools import alchemy, cache, mcmc, multistate, states

import mixing
import openmmtorch
from helpers import seeded
from systems.test_embedding import WATERS, embedded, in_transfer, native

pytestmark = pytest.mark.filterwarnings("ignore")
TEMPERATURE = 300 * unit.kelvin
KT = (unit.MOLAR_GAS_CONSTANT_R * TEMPERATURE).value_in_unit(unit.kilojoule_per_mole)


class Weight(states.GlobalParameterState):
    weight = states.GlobalParameterState.GlobalParameter("weight", standard_value=1.0)


def assert_samples_each_state(kind, system, part, protocol, x, platform, folder):
    """The sampler's reduced potentials are those of a fresh Context in each state."""
    schedule = states.create_thermodynamic_state_protocol(
        states.ThermodynamicState(system, TEMPERATURE), protocol, composable_states=[part]
    )
    move = mcmc.LangevinDynamicsMove(0.1 * unit.femtosecond, n_steps=2)
    sampler = kind(mcmc_moves=move, number_of_iterations=1, online_analysis_interval=None)
    contexts = cache.ContextCache(platform.openmm, platform.properties or None)
    sampler.energy_context_cache = sampler.sampler_context_cache = contexts
    start = states.SamplerState(
        x * unit.nanometer, box_vectors=system.getDefaultPeriodicBoxVectors()
    )
    sampler.create(schedule, start, multistate.MultiStateReporter(str(folder / "run.nc")))
    sampler.run()
    settings = [
        dict(zip(protocol, row, strict=True)) for row in zip(*protocol.values(), strict=True)
    ]
    y = np.array(sampler.sampler_states[1].positions.value_in_unit(unit.nanometer))
    want = [mixing.result(system, y, platform, **each).energy for each in settings]
    np.testing.assert_allclose(KT * sampler._energy_thermodynamic_states[1], want, atol=0.01)
    assert np.ptp(want) > 0.1


@pytest.mark.parametrize(
    ("kind", "embedding"),
    [
        (openmmtorch.ReplicaExchangeSampler, "mechanical"),
        (openmmtorch.ReplicaExchangeSampler, "electrostatic"),
        (multistate.ReplicaExchangeSampler, "electrostatic"),
    ],
)
def test_two_regions_of_which_one_is_decoupled(quick_platform, kind, embedding, tmp_path):
    topology, classical, x = mixing.scene(cutoff=1.0)
    factory = alchemy.AbsoluteAlchemicalFactory(disable_alchemical_dispersion_correction=True)
    classical = factory.create_alchemical_system(classical, alchemy.AlchemicalRegion(WATERS[0]))
    options = {"embedding": embedding, "forceGroup": 0, "charge": [1, -1]}
    system = embedded(topology, classical, WATERS, native("aimnet2-1"), **options)
    assert mixing.the(openmmtorch.TorchForce, system).getNumStructures() == 2
    protocol = {"lambda_electrostatics": [1.0, 0.5, 0.0], "lambda_sterics": [1.0, 1.0, 0.7]}
    part = alchemy.AlchemicalState.from_system(system)
    assert_samples_each_state(kind, system, part, protocol, x, quick_platform, tmp_path)


@pytest.mark.parametrize("embedding", ["mechanical", "electrostatic"])
def test_two_regions_and_a_transfer(quick_platform, embedding, tmp_path):
    topology, classical, x = mixing.scene(cutoff=1.0)
    system = embedded(topology, classical, WATERS, native("aimnet2-1"), embedding=embedding)
    inside = (openmm.NonbondedForce, openmmtorch.TorchForce)[: 1 + (embedding == "electrostatic")]
    transfer = mixing.the(openmm.ATMForce, in_transfer(system, inside, np.array([0.05, 0, 0.02])))
    transfer.setEnergyFunction("u0 + weight * (u1 - u0)")
    transfer.addGlobalParameter("weight", 1)
    kind, protocol = openmmtorch.ReplicaExchangeSampler, {"weight": [0.0, 0.5, 1.0]}
    assert_samples_each_state(kind, system, Weight(weight=1), protocol, x, quick_platform, tmp_path)


def test_openmms_own_samplers_follow_the_embedding(quick_platform):
    topology, classical, x = mixing.scene(cutoff=1.0)
    factory = alchemy.AbsoluteAlchemicalFactory(disable_alchemical_dispersion_correction=True)
    classical = factory.create_alchemical_system(classical, alchemy.AlchemicalRegion(WATERS[0]))
    system = embedded(topology, classical, WATERS, native("aimnet2-1"), forceGroup=0)
    schedule = [{"lambda_electrostatics": value} for value in (1.0, 0.5, 0.0)]
    integrator = seeded(openmm.LangevinMiddleIntegrator(300, 1, 1e-4))
    simulation = app.Simulation(
        topology, system, integrator, quick_platform.openmm, quick_platform.properties
    )
    simulation.context.setPositions(x)
    exchange = app.ReplicaExchangeSampler(schedule, simulation, 2)
    exchange.simulate(1)
    y = exchange.replicaConformation[0].getPositions(asNumpy=True)._value
    want = [mixing.result(system, y, quick_platform, **state).energy for state in schedule]
    np.testing.assert_allclose(exchange.replicaStateEnergy[0]._value, want, atol=0.01)
    expanded = app.ExpandedEnsembleSampler(schedule, simulation, 2)
    expanded.step(4)
    state = simulation.context.getState(positions=True, energy=True)
    y, now = state.getPositions(asNumpy=True)._value, schedule[expanded.currentStateIndex]
    want = mixing.result(system, y, quick_platform, **now).energy
    assert state.getPotentialEnergy()._value == pytest.approx(want, abs=0.01)


def test_the_sampler_examines_an_embedded_pytorch_model(tmp_path):
    """It looks for state in a spare Context, which has no NonbondedForce."""
    topology, classical, x = mixing.scene(cutoff=1.0)
    force = mixing.the(openmm.NonbondedForce, classical)
    force.addGlobalParameter("weight", 1)
    force.addParticleParameterOffset("weight", 22, 0.5, 0, 0)
    kind, protocol = openmmtorch.ReplicaExchangeSampler, {"weight": [0.0, 0.5, 1.0]}
    system, platform = embedded(topology, classical), mixing.REFERENCE.parse("CPU")
    assert_samples_each_state(kind, system, Weight(weight=1), protocol, x, platform, tmp_path)
