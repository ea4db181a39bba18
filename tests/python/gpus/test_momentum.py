"""A CMMotionRemover acts where OpenMM has it act, though on CUDA the model is launched first."""

import openmm
import pytest

from helpers import evaluate, make_context, make_force, make_system, script


def drifting():
    """It moves the atoms with their velocities before it asks for a force."""
    integrator = openmm.CustomIntegrator(0.001)
    integrator.addUpdateContextState()
    integrator.addComputePerDof("x", "x + dt*v")
    integrator.addComputePerDof("v", "v + dt*f/m")
    return integrator


def pushed(platform, integrator, *forces):
    """(momentum, shift) of the center of mass along x, after 20 steps. A force of 1,000 kJ/mol/nm
    gives it 1 amu nm/ps in a step."""
    model = make_force(script("x", "-1000 * x[0, 0]"))
    beside = openmm.CustomExternalForce("0")
    system = make_system(openmm.CMMotionRemover(), *forces, beside, model, atoms=8)
    context = make_context(system, platform, integrator=integrator)
    start = evaluate(context).positions
    integrator.step(20)
    velocities = context.getState(velocities=True).getVelocities(asNumpy=True)._value
    return 10 * velocities[:, 0].sum(), (evaluate(context).positions - start)[:, 0].mean()


@pytest.mark.parametrize(
    ("integrator", "moves"),
    [
        (lambda: openmm.VerletIntegrator(0.001), 20),
        (lambda: openmm.LangevinMiddleIntegrator(0, 0, 0.001), 20),
        (drifting, 0),
    ],
    ids=["Verlet", "Langevin", "custom"],
)
def test_momentum_is_removed_before_each_step_uses_it(quick_platform, integrator, moves):
    momentum, shift = pushed(quick_platform, integrator())
    assert momentum == pytest.approx(1, abs=1e-3)
    assert shift / (0.001 / 80) == pytest.approx(moves, abs=0.1)


def test_momentum_is_removed_before_a_later_thermostat_draws_velocities(quick_platform):
    thermostat = openmm.AndersenThermostat(3000, 1e9)
    thermostat.setRandomNumberSeed(1)
    momentum, _ = pushed(quick_platform, openmm.VerletIntegrator(0.001), thermostat)
    assert abs(momentum - 1) > 0.1  # its standard deviation is 45


def test_a_second_remover_that_seldom_acts_does_not_displace_the_first(quick_platform):
    seldom = openmm.CMMotionRemover(1000)
    momentum, _ = pushed(quick_platform, openmm.VerletIntegrator(0.001), seldom)
    assert momentum == pytest.approx(1, abs=1e-3)  # 20, had the second alone acted
