"""A step that is too long for a model's free hydrogens."""

from pathlib import Path

import numpy as np
import openmm
import pytest
from openmm import OpenMMException, XmlSerializer

from containers import in_variable
from helpers import REFERENCE, evaluate, make_context, make_force, make_system, script
from openmmtorch import TorchForce

MODEL = Path(__file__).parents[1] / "portable" / "mace1.safetensors"
X = np.array([[1, 1, 1], [1.1, 1, 1], [2, 2, 2]])


def portable():
    force = TorchForce(MODEL)
    force.setParticles([1, 0])
    force.setAtomicNumbers([1, 8])
    return force


def general():
    force = make_force(script("x", "((x[0] - x[1]).norm() - 0.1) ** 2"))
    force.setParticles([1, 0])
    force.setAtomicNumbers([1, 8])
    force.setChecksStepSize(True)
    return force


def nested():
    return in_variable(general())


def system_of(*forces, mass=1.0):
    """Particle 1 is the model's hydrogen. Particle 2 is as light, but is not the model's."""
    system = make_system(*forces, atoms=3)
    system.setParticleMass(1, mass)
    system.setParticleMass(2, 1)
    return system


def is_refused(system, integrator, platform=REFERENCE):
    context = make_context(system, platform, X, integrator)
    try:
        integrator.step(1)
    except OpenMMException as error:
        assert "too long for particle 1" in str(error)
        assert context.getStepCount() == 0
        return True
    return False


@pytest.mark.parametrize("make", [portable, general, nested])
def test_the_first_step_names_the_remedies_and_nothing_else_is_refused(platform, make):
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.004)
    context = make_context(system_of(make()), platform, X, integrator)
    context.setVelocitiesToTemperature(300, 1)
    openmm.LocalEnergyMinimizer.minimize(context, 10, 2)
    before = evaluate(context).positions
    remedies = r"4 fs.*particle 1.*such as 1 fs.*removeConstraints=False.*hydrogenMass"
    with pytest.raises(OpenMMException, match=remedies):
        integrator.step(1)
    np.testing.assert_array_equal(evaluate(context).positions, before)
    integrator.setStepSize(0.001)
    integrator.step(2)
    integrator.setStepSize(0.004)
    with pytest.raises(OpenMMException, match=remedies):
        integrator.step(1)


@pytest.mark.parametrize(
    ("mass", "held", "too_long"), [(1.008, 1.5, 2), (1.5, 2, 3), (3.024, 2.5, 3), (4, 2, 3)]
)
def test_the_limit_follows_the_mass(mass, held, too_long):
    """The partner has given up mass to three hydrogens, as a methyl group's carbon does."""
    system = system_of(general(), mass=mass)
    system.setParticleMass(0, 15.035 - 3 * mass)
    assert not is_refused(system, openmm.VerletIntegrator(held / 1000))
    assert is_refused(system, openmm.VerletIntegrator(too_long / 1000))


def test_a_hydrogen_that_is_constrained_or_massless_is_not_free():
    system = system_of(general())
    system.addConstraint(0, 1, 0.1)
    assert not is_refused(system, openmm.VerletIntegrator(0.004))
    assert not is_refused(system_of(general(), mass=0), openmm.VerletIntegrator(0.004))


def test_other_models_older_xml_and_users_who_opt_out_are_not_checked():
    opted_out = portable()
    opted_out.setChecksStepSize(False)
    text = XmlSerializer.serialize(portable())
    older = text.replace('version="7"', 'version="6"').replace('checksStepSize="1"', "")
    for force in make_force(script("x", "x.sum()")), opted_out, XmlSerializer.deserialize(older):
        assert not is_refused(system_of(force), openmm.VerletIntegrator(0.004))
    assert is_refused(system_of(XmlSerializer.deserialize(text)), openmm.VerletIntegrator(0.004))


def test_the_check_needs_the_elements():
    force = general()
    force.setAtomicNumbers([])
    with pytest.raises(OpenMMException, match=r"checks the step size.*setAtomicNumbers"):
        make_context(force)


def unannounced_leapfrog():
    integrator = openmm.CustomIntegrator(0.004)
    integrator.addComputePerDof("v", "v + dt*f/m")
    integrator.addComputePerDof("x", "x + dt*v")
    return integrator


def second_of_two():
    integrator = openmm.CompoundIntegrator()
    integrator.addIntegrator(openmm.VerletIntegrator(0.001))
    integrator.addIntegrator(openmm.VerletIntegrator(0.004))
    integrator.setCurrentIntegrator(1)
    return integrator


def without_the_model():
    integrator = openmm.VerletIntegrator(0.004)
    integrator.setIntegrationForceGroups({0})
    return integrator


def tools():
    return pytest.importorskip("openmmtools.integrators")


FOUR_FS = 4 * openmm.unit.femtosecond
INTEGRATORS = {
    "Nose-Hoover": (lambda: openmm.NoseHooverIntegrator(300, 1, 0.004), True),
    "custom, with no updateContextState": (unannounced_leapfrog, True),
    "compound": (second_of_two, True),
    "BAOAB": (lambda: tools().LangevinIntegrator(timestep=FOUR_FS), True),
    "model in the fast group": (lambda: openmm.MTSIntegrator(0.004, [(0, 1), (1, 4)]), False),
    "the same with a thermostat": (
        lambda: openmm.MTSLangevinIntegrator(300, 1, 0.004, [(0, 1), (1, 3)]),
        False,
    ),
    "too few substeps": (lambda: openmm.MTSIntegrator(0.004, [(0, 1), (1, 2)]), True),
    "model in the slow group": (lambda: openmm.MTSIntegrator(0.004, [(1, 1), (0, 4)]), True),
    "model not integrated": (without_the_model, False),
    "variable Verlet": (lambda: openmm.VariableVerletIntegrator(1e-3), False),
    "variable Langevin": (lambda: openmm.VariableLangevinIntegrator(300, 1, 1e-3), False),
    "Brownian": (lambda: openmm.BrownianIntegrator(300, 1e4, 0.004), False),
    "Metropolized": (lambda: tools().GHMCIntegrator(timestep=FOUR_FS), False),
    "FIRE": (lambda: tools().FIREMinimizationIntegrator(timestep=FOUR_FS), False),
}


@pytest.mark.parametrize("name", INTEGRATORS)
def test_the_step_that_counts_is_the_models_own(quick_platform, name):
    make, refused = INTEGRATORS[name]
    force, integrator = nested(), make()
    force.setForceGroup(1)
    integrator.setStepSize(0.004)
    assert is_refused(system_of(force), integrator, quick_platform) == refused


def test_a_slow_model_may_correct_a_fast_bond():
    force, bond = general(), openmm.HarmonicBondForce()
    force.setForceGroup(1)
    bond.addBond(0, 1, 0.1, 4e5)
    assert not is_refused(system_of(force, bond), openmm.MTSIntegrator(0.004, [(1, 1), (0, 4)]))
