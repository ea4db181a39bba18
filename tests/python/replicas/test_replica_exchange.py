"""Hamiltonian replica exchange over a harmonic well, where every answer is known."""

import random
from pathlib import Path

import numpy as np
import openmm
import pytest
import torch
from openmm import app, unit

import openmmtorch
from exchange_state import Stiffness
from helpers import REFERENCE, make_force, make_system, run_python, script, seeded
from openmmtorch import _torchscript as jit

from openmmtools import cache, mcmc, multistate, states  # isort: skip

ATOMS = 2
STIFFNESSES = np.geomspace(200.0, 1600.0, 4)
TEMPERATURE = 300 * unit.kelvin
KT = (unit.MOLAR_GAS_CONSTANT_R * TEMPERATURE).value_in_unit(unit.kilojoule_per_mole)
START = np.linspace(-0.1, 0.1, 3 * ATOMS).reshape(ATOMS, 3) * unit.nanometer
FORMS = ["bare", "in CustomCVForce", "beside a dummy force"]


class Well(torch.nn.Module):
    def forward(self, x, k):
        return 0.5 * k * (x * x).sum()


def well_system(form="bare", source=None):
    """The last two forms are the workarounds that openmm-torch needs."""
    force = make_force(source or script("x, k", "0.5 * k * (x * x).sum()"), k=1.0)
    if form == "bare":
        return make_system(force, atoms=ATOMS)
    if form == "in CustomCVForce":
        visible = openmm.CustomCVForce("well")
        visible.addCollectiveVariable("well", force)
        forces = [visible]
    else:
        visible = openmm.CustomBondForce("0")
        forces = [force, visible]
    visible.addGlobalParameter("k", 1.0)
    return make_system(*forces, atoms=ATOMS)


def state_at(system, k):
    thermal = states.ThermodynamicState(system, TEMPERATURE)
    return states.CompoundThermodynamicState(thermal, [Stiffness(k=float(k))])


def context_cache(platform):
    return cache.ContextCache(platform.openmm, platform.properties or None)


def run_exchange(system, platform, storage, iterations):
    move = mcmc.LangevinDynamicsMove(10 * unit.femtosecond, 10 / unit.picosecond, n_steps=40)
    sampler = multistate.ReplicaExchangeSampler(
        mcmc_moves=move, number_of_iterations=iterations, online_analysis_interval=None
    )
    sampler.energy_context_cache = sampler.sampler_context_cache = context_cache(platform)
    sampler.create(
        [state_at(system, k) for k in STIFFNESSES],
        states.SamplerState(START),
        multistate.MultiStateReporter(str(storage), checkpoint_interval=1),
    )
    sampler.run()
    return sampler


def assert_reduced_potentials_are_analytic(storage, iterations):
    reporter = multistate.MultiStateReporter(str(storage), open_mode="r")
    assert reporter.read_last_iteration() == iterations
    squares = [
        [np.sum((replica.positions / unit.nanometer) ** 2) for replica in stored]
        for stored in map(reporter.read_sampler_states, range(iterations + 1))
    ]
    assert len(np.unique(squares)) > iterations * len(STIFFNESSES) / 2, "the replicas must move"
    expected = 0.5 * np.multiply.outer(squares, STIFFNESSES) / KT
    np.testing.assert_allclose(reporter.read_energies()[0], expected, rtol=1e-4)
    reporter.close()


def test_openmmtools_sees_the_parameter():
    system = well_system()
    assert Stiffness.from_system(system).k == 1.0
    Stiffness(k=7.0).apply_to_system(system)
    assert system.getForce(0).getGlobalParameterDefaultValue(0) == 7.0


@pytest.mark.parametrize("form", FORMS)
def test_reduced_potentials_are_analytic(form, quick_platform, tmp_path):
    sampler = run_exchange(well_system(form), quick_platform, tmp_path / "run.nc", 4)
    contexts = sampler.sampler_context_cache
    assert len(contexts) == 2  # openmmtools has one for the first energies, and one for the move
    statuses = [openmmtorch.status(contexts._lru[key])[0] for key in list(contexts._lru)]
    assert sum(status["evaluations"] for status in statuses) >= 4 * len(STIFFNESSES) * 40
    on_gpu = quick_platform.name == "CUDA"
    for status in statuses:
        assert status["nested"] == (form == "in CustomCVForce")
        assert (status["cudaGraph"], status["captures"]) == (on_gpu, int(on_gpu))
    del sampler
    assert_reduced_potentials_are_analytic(tmp_path / "run.nc", 4)


def test_mbar_recovers_the_exact_free_energy(quick_platform, tmp_path):
    run_exchange(well_system(), quick_platform, tmp_path / "run.nc", 150)
    reporter = multistate.MultiStateReporter(str(tmp_path / "run.nc"), open_mode="r")
    visited = reporter.read_replica_thermodynamic_states()
    assert all(len(set(replica)) == len(STIFFNESSES) for replica in visited.T)
    estimates, errors = multistate.ReplicaExchangeAnalyzer(reporter).get_free_energy()
    exact = 1.5 * ATOMS * np.log(STIFFNESSES / STIFFNESSES[0])
    assert errors[0, -1] < 0.05 * exact[-1]
    assert np.all(np.abs(estimates[0] - exact) <= 5 * errors[0] + 1e-9)


@pytest.mark.parametrize("form", FORMS[:2])
def test_a_fresh_process_resumes_without_importing_the_plugin(form, quick_platform, tmp_path):
    run_exchange(well_system(form), quick_platform, tmp_path / "run.nc", 2)
    source = f"""
import openmm
from openmmtools import cache, multistate
sampler = multistate.ReplicaExchangeSampler.from_storage({str(tmp_path / "run.nc")!r})
assert sampler.iteration == 2
platform = openmm.Platform.getPlatform({quick_platform.name!r})
sampler.energy_context_cache = sampler.sampler_context_cache = cache.ContextCache(platform)
sampler.extend(3)
"""
    run_python(source, cwd=Path(__file__).parents[1])
    assert_reduced_potentials_are_analytic(tmp_path / "run.nc", 5)


@pytest.mark.parametrize("origin", ["file", "scripted", "traced", "python"])
def test_states_built_separately_share_one_context(origin, quick_platform, tmp_path):
    source = jit.script(Well())
    if origin == "file":
        source.save(tmp_path / "well.pt")
        source = str(tmp_path / "well.pt")
    elif origin == "traced":
        source = jit.trace(Well(), (torch.ones(ATOMS, 3), torch.tensor(1.0)))
    elif origin == "python":
        source = Well()
    contexts = context_cache(quick_platform)
    for k in STIFFNESSES:
        state = state_at(well_system(source=source), k)
        context, _ = contexts.get_context(state)
        context.setPositions(START)
        expected = 0.5 * k * np.sum((START / unit.nanometer) ** 2) / KT
        assert state.reduced_potential(context) == pytest.approx(expected, rel=1e-5)
    assert len(contexts) == 1


def test_states_with_different_weights_do_not_share_a_context():
    contexts = context_cache(REFERENCE)
    for weight in (1.0, 2.0):
        source = script("x, k", "self.w * k * (x * x).sum()", w=weight)
        contexts.get_context(state_at(well_system(source=source), 1))
    assert len(contexts) == 2


@pytest.mark.skipif(not hasattr(app, "ReplicaExchangeSampler"), reason="new in OpenMM 8.6")
@pytest.mark.parametrize("form", FORMS[:2])
def test_the_sampler_that_comes_with_openmm(form, quick_platform):
    integrator = seeded(openmm.LangevinMiddleIntegrator(TEMPERATURE, 10.0, 0.01))
    simulation = app.Simulation(
        app.Topology(),
        well_system(form),
        integrator,
        quick_platform.openmm,
        quick_platform.properties,
    )
    simulation.context.setPositions(START)
    sampler = app.ReplicaExchangeSampler([{"k": k} for k in STIFFNESSES], simulation, 20)
    orders = set()

    def check(sampler):
        orders.add(tuple(sampler.replicaStateIndex))
        for replica, energies in zip(
            sampler.replicaConformation, sampler.replicaStateEnergy, strict=True
        ):
            squares = np.sum((replica.getPositions(asNumpy=True) / unit.nanometer) ** 2)
            actual = [energy / unit.kilojoule_per_mole for energy in energies]
            np.testing.assert_allclose(actual, 0.5 * STIFFNESSES * squares, rtol=1e-4)

    random.seed(0)
    sampler.reporters.append(check)
    sampler.simulate(15)
    assert len(orders) > 1
    captures = openmmtorch.status(simulation.context)[0]["captures"]
    assert captures == int(quick_platform.name == "CUDA")


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("listed", ["{first}", "{last}", "{last},{first}"])
def test_the_model_runs_on_the_first_listed_device(listed, form, cuda):
    index = listed.format(first=0, last=torch.cuda.device_count() - 1)
    contexts = cache.ContextCache(cuda.openmm, {**cuda.properties, "DeviceIndex": index})
    state = state_at(well_system(form), 300)
    context, integrator = contexts.get_context(state, openmm.VerletIntegrator(0.001))
    context.setPositions(START)
    integrator.step(30)
    positions = context.getState(positions=True).getPositions(asNumpy=True) / unit.nanometer
    assert not np.allclose(positions, START / unit.nanometer)
    assert state.reduced_potential(context) == pytest.approx(150 * np.sum(positions**2) / KT, 1e-4)
    assert openmmtorch.status(context)[0]["device"] == f"cuda:{index.split(',')[0]}"
