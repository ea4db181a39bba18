"""An iteration of replica exchange in openmmtools."""

import logging

import openmm
from openmm import unit
from openmmtools import cache, mcmc, multistate, states

from openmmtorch.demo.devices import mixed_precision

from ..plan import Measurement
from . import models, systems
from .forces import couple
from .meters import scratch_folder, seconds_each

REPLICAS = 4


class Stiffness(states.GlobalParameterState):
    k = states.GlobalParameterState.GlobalParameter(models.PARAMETER, standard_value=1.0)


def iteration(platform: str, steps: int, wrapped: bool) -> Measurement:
    """`wrapped` puts the force in a CustomCVForce, as openmm-torch's users must."""
    logging.disable(logging.WARNING)
    scene = systems.build("vacuum", platform)
    force = couple(models.build("scaled", scene.symbols), "graph", platform, [])
    if wrapped:
        inner, force = force, openmm.CustomCVForce("model")
        force.addCollectiveVariable("model", inner)
        force.addGlobalParameter(models.PARAMETER, 1.0)
    scene.system.addForce(force)

    thermal = states.ThermodynamicState(scene.system, systems.TEMPERATURE * unit.kelvin)
    schedule = states.create_thermodynamic_state_protocol(
        thermal,
        protocol={"k": [100.0 * 1.2**index for index in range(REPLICAS)]},
        composable_states=[Stiffness.from_system(scene.system)],
    )
    move = mcmc.LangevinDynamicsMove(timestep=systems.STEP * unit.picosecond, n_steps=steps)
    sampler = multistate.ReplicaExchangeSampler(
        mcmc_moves=move, number_of_iterations=10**6, online_analysis_interval=None
    )
    chosen = openmm.Platform.getPlatform(platform)
    sampler.energy_context_cache = sampler.sampler_context_cache = cache.ContextCache(
        platform=chosen, platform_properties=mixed_precision(chosen) or None
    )
    reporter = multistate.MultiStateReporter(
        str(scratch_folder() / "run.nc"), checkpoint_interval=1000
    )
    sampler.create(schedule, states.SamplerState(scene.positions * unit.nanometer), reporter)
    sampler.run(1)
    return lambda: {"iteration": 1e3 * seconds_each(sampler.run)}
