"""The relative binding free energy of two ML ligands, by the alchemical transfer method (ATM).

    python relative_binding.py --potential aceff-2.0
    mpirun -n 2 python relative_binding.py --potential aceff-2.0

The host is cucurbit[7]uril. A bicyclo[2.2.2]octane diol starts in it, and p-xylene starts in the
water. The ATMForce evaluates the force field twice, the second time with the two swapped. A swap
does not change a ligand's own energy, so the model stays outside the ATMForce and runs once.
Run it again with more --iterations and it resumes from its last checkpoint, which it writes after
every ten.
"""

import argparse
import copy
import io
from pathlib import Path

import ml_mm  # noqa: F401 (it registers "ani1x")
import mpiplus
import numpy as np
import openmm
from amber_residue import force_field_xml
from openmm import app, unit
from openmmtools import cache, mcmc, multistate, states, testsystems

from openmmtorch import MLPotential, ReplicaExchangeSampler
from openmmtorch.demo.devices import fastest_platform, mixed_precision

TEMPERATURE = 300 * unit.kelvin
KT = (unit.MOLAR_GAS_CONSTANT_R * TEMPERATURE).value_in_unit(unit.kilojoule_per_mole)
KCAL = 4.184
DISPLACEMENT = np.array([1.7, 0.0, 0.0])  # nm, from the host to the ligand in the water
BOX = openmm.Vec3(3.6, 2.5, 2.5)
# The host, the bound ligand and the free one: each one's parameters and coordinates.
MOLECULES = [
    ("cb7-b2/receptor.prmtop", "cb7-b2/receptor.inpcrd"),
    ("cb7-b2/ligand.prmtop", "cb7-b2/ligand.inpcrd"),
    ("T4-lysozyme-L99A-implicit/ligand.prmtop", "T4-lysozyme-L99A-implicit/ligand.crd"),
]


class Transfer(states.GlobalParameterState):
    Lambda1 = states.GlobalParameterState.GlobalParameter("Lambda1", standard_value=0.0)
    Lambda2 = states.GlobalParameterState.GlobalParameter("Lambda2", standard_value=0.0)
    Direction = states.GlobalParameterState.GlobalParameter("Direction", standard_value=1.0)


def solvated_molecules():
    """(Modeller, ForceField, each molecule's atoms). The ligands lie along the host's axis."""
    modeller, files, molecules = app.Modeller(app.Topology(), []), [], []
    for number, names in enumerate(MOLECULES):
        prmtop, coordinates = (testsystems.get_data_filename(f"data/{name}") for name in names)
        topology = app.AmberPrmtopFile(prmtop).topology
        x = app.AmberInpcrdFile(coordinates).getPositions(True).value_in_unit(unit.nanometer)
        x = x - x.mean(0)
        axes = np.linalg.svd(x)[2]  # from the longest to the shortest
        axes = axes if number == 0 else axes[::-1]
        x = x @ (axes * np.linalg.det(axes)).T + DISPLACEMENT * (number == 2)
        first = modeller.topology.getNumAtoms()
        modeller.add(topology, [openmm.Vec3(*place) for place in x] * unit.nanometer)
        molecules.append(list(range(first, first + len(x))))
        files.append(io.StringIO(force_field_xml(prmtop)))
    field = app.ForceField("amber14/tip3p.xml", *files)
    modeller.addSolvent(field, boxSize=BOX, neutralize=False)
    return modeller, field, molecules


def add_transfer(system, bound, free):
    """Moves the NonbondedForce into an ATMForce that swaps the ligands."""
    soft_core = 200 * KCAL, 100 * KCAL, 0.0625
    transfer = openmm.ATMForce(0, 0, 0.1 / KCAL, 110 * KCAL, 0, *soft_core, 1)
    index = [type(force) for force in system.getForces()].index(openmm.NonbondedForce)
    transfer.addForce(copy.deepcopy(system.getForce(index)))
    system.removeForce(index)
    for atom in range(system.getNumParticles()):
        transfer.addParticle(openmm.Vec3(*DISPLACEMENT * ((atom in bound) - (atom in free))))
    system.addForce(transfer)


def add_restraints(system, host, bound, free):
    """Keeps each ligand near its site. The two are alike, so they cancel from the result."""
    distance = "pointdistance(x1, y1, z1, x2+dx, y2+dy, z2+dz)"
    force = openmm.CustomCentroidBondForce(2, f"5000*max(0, {distance}-0.25)^2")
    force.setUsesPeriodicBoundaryConditions(True)  # the molecules are wrapped one by one
    for name in ("dx", "dy", "dz"):
        force.addPerBondParameter(name)
    site = force.addGroup(host)
    force.addBond([force.addGroup(bound), site], [0, 0, 0])
    force.addBond([force.addGroup(free), site], DISPLACEMENT)
    system.addForce(force)


def create_system(potential, **options):
    modeller, field, (host, bound, free) = solvated_molecules()
    classical = field.createSystem(
        modeller.topology, app.PME, 0.9, constraints=app.HBonds, hydrogenMass=1.5 * unit.amu
    )
    system = potential.createMixedSystem(
        modeller.topology, classical, [bound, free], removeConstraints=False, **options
    )
    add_transfer(system, bound, free)
    add_restraints(system, host, bound, free)
    return modeller, system


def create_states(system, each_leg):
    """Two legs, each from one physical state to the half-way state that they share."""
    along = np.linspace(0, 1, each_leg)
    leg = {"Lambda1": np.clip(along - 0.5, 0, None), "Lambda2": np.clip(along, None, 0.5)}
    protocol = {name: [*values, *values[::-1]] for name, values in leg.items()}
    protocol["Direction"] = [1.0] * each_leg + [-1.0] * each_leg
    return states.create_thermodynamic_state_protocol(
        states.ThermodynamicState(system, TEMPERATURE, 1 * unit.bar),
        protocol=protocol,
        composable_states=[Transfer.from_system(system)],
    )


def create_sampler(storage, contexts, options):
    arguments = {"modelPath": options.model_path} if options.model_path else {}
    potential = MLPotential(options.potential, **arguments)
    modeller, system = create_system(potential, mlLongRange=False)
    schedule = create_states(system, options.states)
    move = mcmc.LangevinDynamicsMove(2 * unit.femtosecond, 2 / unit.picosecond, options.steps)

    # Each replica starts from the last one's end, so that the swap is made gradually.
    integrator = openmm.LangevinMiddleIntegrator(TEMPERATURE, 20, 0.0005)
    context, integrator = contexts.get_context(schedule[0], integrator)
    context.setPositions(modeller.positions)
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=options.steps)
    context.setVelocitiesToTemperature(TEMPERATURE)
    starts = []
    for state in schedule:
        state.apply_to_context(context)
        integrator.step(4 * options.steps)
        starts.append(states.SamplerState.from_context(context))

    sampler = ReplicaExchangeSampler(mcmc_moves=move, online_analysis_interval=None)
    reporter = multistate.MultiStateReporter(str(storage), checkpoint_interval=10)
    sampler.create(schedule, starts, reporter)
    return sampler


def report(storage, iterations):
    """The errors are statistical. If the two results differ by more, the run is too short."""
    reporter = multistate.MultiStateReporter(str(storage), open_mode="r")
    analyzer = multistate.ReplicaExchangeAnalyzer(reporter, analysis_kwargs={"initialize": "BAR"})
    for label, count in (
        ("Binding of p-xylene minus that of the diol", iterations),
        ("From the first half of the run", (iterations + 1) // 2),
    ):
        if count < 4:
            print(f"{label}: too few samples, so give more --iterations")
            continue
        analyzer.max_n_iterations = count
        estimate, error = (KT * matrix[0, -1] for matrix in analyzer.get_free_energy())
        print(f"{label}: {estimate:.1f} +- {error:.1f} kJ/mol")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--potential", default="ani1x")
    parser.add_argument("--model-path", help="for a potential such as mace or torchmdnet")
    parser.add_argument("--iterations", type=int, default=500, help="in all")
    parser.add_argument("--steps", type=int, default=1000, help="in each iteration")
    parser.add_argument("--states", type=int, default=11, help="in each of the two legs")
    parser.add_argument("--platform", type=openmm.Platform.getPlatform, default=fastest_platform())
    parser.add_argument("--output", type=Path, default=Path("."))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    storage = options.output / "relative_binding.nc"

    # Under mpirun, the ranks take the machine's GPUs in turn, and rank 0 alone writes.
    world = mpiplus.get_mpicomm()
    rank = world.rank if world else 0
    properties = mixed_precision(options.platform)
    if options.platform.getName() == "CUDA":
        properties["DeviceIndex"] = str(rank % len(options.platform.getDevices()))
    contexts = cache.ContextCache(options.platform, properties or None)

    if mpiplus.run_single_node(0, storage.exists, broadcast_result=True):
        sampler = ReplicaExchangeSampler.from_storage(str(storage))
    else:
        sampler = create_sampler(storage, contexts, options)
    sampler.energy_context_cache = sampler.sampler_context_cache = contexts
    while (left := options.iterations - sampler.iteration) > 0:
        sampler.extend(min(left, max(1, options.iterations // 10)))
        if rank == 0:
            print(f"Iteration {sampler.iteration} of {options.iterations}", flush=True)
    if rank == 0:
        report(storage, sampler.iteration)


if __name__ == "__main__":
    main()
