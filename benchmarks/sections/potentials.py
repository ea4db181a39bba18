"""Published potentials through MLPotential, beside openmm-ml and the peers that are installed."""

from importlib import util

from ..plan import OPENMM, OURS, Case, Cell, Process, Scope, Table, case, figure, ratio
from .models import NAMES, PACKAGES

SYSTEMS = {
    "ligand": "ligand",
    "little water": "774 atoms of water",
    "water": "2,661 atoms of water",
    "solvated": "ligand in PME water",
}
# openmm-ml may not fit their water in a GPU's memory.
WIDE = ("mace-large", "mace-mpa", "mace-mh1", "mace-omol", "orb")
NATIVE = ("aceff2", "aceff1", "tensornet", "aimnet2", "mace-small", "mace-medium", *WIDE, "ani2x")
MODELS = {"little water": ("mace-small", "mace-mh1"), "solvated": ("mace-small",)}
LARGE = ("aceff2", "tensornet", "aimnet2", "mace-small", "mace-medium", "mace-mh1", "ani2x")
WITH_OTHER_PEERS = ("mace-small", "mace-medium")
# The most µs that a step on the native engine may take on an H100.
TARGETS = {
    "ligand": {"mace-small": 85, "mace-medium": 130, "tensornet": 150, "ani2x": 120}
    | {"aceff2": 180, "aimnet2": 150, "mace-mh1": 300, "mace-omol": 900, "orb": 800},
    "little water": {"mace-small": 170, "mace-mh1": 1500},
    "water": {"mace-small": 380, "mace-medium": 1050, "tensornet": 3000, "ani2x": 600}
    | {"aceff2": 2800, "aimnet2": 900},
    "solvated": {"mace-small": 150},
}
MOST_KB = {"aceff2": None, "aimnet2": None, "mace-mh1": 1000}  # for each atom, unless it is 50


def _step(scope: Scope, model: str, system: str, route: str, threads: int = 1) -> Case:
    peer = OPENMM if route in ("openmm-ml", "classical") else OURS
    name = f"{model.partition('=')[0]} {route} on {scope.platform} {threads}"
    compiles = route == "general" or (model, route) == ("orb", "openmm-ml")
    process = Process(peer, name, PACKAGES.get(model, ""), compiles)
    arguments = {"model": model, "system": system, "route": route, "threads": threads}
    return case("potentials.step", process, platform=scope.platform, **arguments)


def _other_peers(scope: Scope, model: str, system: str) -> dict[str, Cell]:
    """A column for each that is installed."""
    cases = {}
    if util.find_spec("symmetrix"):
        process = Process(OPENMM, f"symmetrix {model}")
        cases["Symmetrix-XL"] = case("potentials.symmetrix", process, model=model, system=system)
    if scope.gpu and util.find_spec("cuequivariance_ops_torch"):
        cases["cuEquivariance"] = _step(scope, model, system, "cuEquivariance")
    runs = model in WITH_OTHER_PEERS and system != "solvated"
    return {name: figure(each) if runs else "" for name, each in cases.items()}


def native(scope: Scope) -> Table:
    """µs for a step on the native route, on a ligand of 52 atoms and on boxes of water"""
    table = Table(["Model", "System", "openmm-ml 1.8", *_other_peers(scope, "", ""), "openmmtorch"])
    for system, place in SYSTEMS.items():
        if scope.quick and "water" in system:
            continue
        for model in MODELS.get(system, NATIVE):
            ours, theirs = (figure(_step(scope, model, system, r)) for r in ("native", "openmm-ml"))
            peers = _other_peers(scope, model, system).values()
            fits = system != "water" or model not in WIDE
            table.row(NAMES[model], place, theirs if fits else "", *peers, ours)
            most = scope.gpu_bound(TARGETS[system].get(model))
            table.target(f"{NAMES[model]}, {place}", ours, at_most=most)
    blanks = [""] * (len(table.header) - 3)
    classical = figure(_step(scope, "", "solvated", "classical"))
    table.row("the force field alone", SYSTEMS["solvated"], *blanks, classical)
    return table


def large(scope: Scope) -> Table:
    """time and memory on 106,440 atoms of water, on the native route"""
    table = Table(["Model", "µs for each step and atom", "kB for each atom, including OpenMM's"])
    for model in LARGE:
        step = _step(
            scope, scope.trained(model), "water" if scope.quick else "much water", "native"
        )
        memory = figure(step, key="memory per atom")
        table.row(NAMES[model] + scope.mark(model), figure(step, key="per atom"), memory)
        most = scope.gpu_bound(MOST_KB.get(model, 50))
        table.target(f"kB for {NAMES[model]}", memory, at_most=most)
    return table


def loading(scope: Scope) -> Table:
    """s from a converted file to the first step of the ligand, in a new process"""
    table = Table(["Model", "With empty caches", "The next time"])
    for model in ("aceff2", "aimnet2", "mace-medium", "mace-mh1", "mace-omol", "orb"):
        process = Process(OURS, f"loading {model}", PACKAGES.get(model, ""))
        where = {"platform": scope.platform, "model": scope.trained(model)}
        runs = case("first_step.cold_and_warm", process, **where)
        cold, warm = figure(runs, key="cold"), figure(runs, key="warm")
        table.row(NAMES[model] + scope.mark(model), cold, warm)
        table.target(f"{NAMES[model]}, with empty caches", cold, at_most=10)
        table.target(f"{NAMES[model]}, the next time", warm, at_most=1)
    return table


def cores(scope: Scope) -> Table:
    """ms for a step of the ligand on the CPU, on the native route and one thread"""
    # Processor time is the sum over the threads, so it cannot show what a second one gains.
    threads = {"openmmtorch": 1} | ({} if scope.processor_time else {"the same on two threads": 2})
    scope = Scope("CPU")
    table = Table(["Model", "openmm-ml 1.8", *_other_peers(scope, "", ""), *threads])

    def in_ms(cell: Cell) -> Cell:
        return cell if isinstance(cell, str) else figure(cell, combine=lambda time: time / 1000)

    for model in NATIVE:
        theirs = figure(_step(scope, model, "ligand", "openmm-ml"))
        one, *more = (figure(_step(scope, model, "ligand", "native", n)) for n in threads.values())
        cells = [theirs, *_other_peers(scope, model, "ligand").values(), one, *more]
        table.row(NAMES[model], *map(in_ms, cells))
        gain = 8 if model in ("aceff2", "aimnet2") else 1
        table.target(f"{NAMES[model]}, openmm-ml / ours", ratio(theirs, one), at_least=gain)
        for two in more:
            table.target(f"{NAMES[model]}, one thread / two", ratio(one, two), at_least=1.7)
    return table


def general(scope: Scope) -> Table:
    """µs for a step of the ligand with route="general", which is compiled on a GPU"""
    table = Table(["Model", "openmm-ml 1.8", "openmmtorch"])
    # openmm-ml has TensorNet2 in a graph already, and Orb is limited by arithmetic.
    for model, gain in {"aceff2": 3, "mace-omol-small": 10, "nequip": 10, "orb": None}.items():
        theirs, ours = (figure(_step(scope, model, "ligand", r)) for r in ("openmm-ml", "general"))
        table.row(NAMES[model], theirs, ours)
        least = scope.gpu_bound(gain)
        table.target(f"{NAMES[model]}, openmm-ml / ours", ratio(theirs, ours), at_least=least)
    return table
