"""What it costs to couple a model to OpenMM."""

from collections.abc import Iterator

from ..plan import OPENMM, Scope, Table, case
from .stepping import IN_WATER, PER_STEP, VACUUM, floor_rows, step, step_row


def steps(scope: Scope) -> Iterator[Table]:
    """A trivial model and ANI-1x as TorchScript, in vacuum and in water"""
    places = {VACUUM: "in vacuum", IN_WATER: "in 2,300 atoms of PME water"}
    for system in [VACUUM] if scope.quick else places:
        for model, name, slack in (("trivial", "Trivial model", 1.15), ("ani", "ANI-1x", 1.05)):
            table = Table(f"{name} on 22 atoms {places[system]}, {scope.platform}")
            floor = floor_rows(table, scope, system, model)
            step_row(table, "PythonForce", scope, system, model, "PythonForce")
            theirs = step_row(table, "incumbent, no graph", scope, system, model, "incumbent")
            ours = step_row(table, "TorchForce, no graph", scope, system, model, "no graph")
            table.target("no graph / incumbent's", ours, theirs, at_most=scope.gpu_bound(1))
            if scope.gpu:
                theirs = step_row(
                    table, "incumbent, graph", scope, system, model, "incumbent graph"
                )
                ours = step_row(table, "TorchForce, graph", scope, system, model)
                table.target("incumbent's graph / ours", theirs, ours)
                table.target("TorchForce / floor", ours, floor, at_most=slack)
            yield table


def parameter(scope: Scope) -> Iterator[Table]:
    """A periodic model whose parameter changes on every step"""
    table = Table(f"A periodic model, its parameter changed every step, {scope.platform}")
    changed = step(scope, VACUUM, "periodic", changing=True)
    loop = case(
        "steps.dynamics", OPENMM, VACUUM, platform=scope.platform, system=VACUUM, changing=True
    )
    rows = (
        table.row("Python loop, with the force", changed, unit=PER_STEP),
        table.row("Python loop, without it", loop, unit=PER_STEP),
        step_row(table, "constant parameter, with the force", scope, VACUUM, "periodic"),
        step_row(table, "constant parameter, without it", scope, VACUUM),
    )
    table.target(
        "net cost of the change",
        *rows,
        combine=lambda loop, empty_loop, steady, empty: (loop - empty_loop) - (steady - empty),
        unit="µs",
        at_most=scope.gpu_bound(10),
    )
    if scope.gpu:
        captures = table.row("graphs captured", changed, key="captures", unit="")
        table.target("captures", captures, combine=float, unit="", at_most=1)
    yield table


def reference(scope: Scope) -> Iterator[Table]:
    """The trivial model on the Reference platform"""
    scope = Scope("Reference", scope.quick)
    table = Table("Trivial model on 22 atoms in vacuum, Reference")
    floor_rows(table, scope, VACUUM, "trivial")
    step_row(table, "PythonForce", scope, VACUUM, "trivial", "PythonForce")
    theirs = step_row(table, "incumbent", scope, VACUUM, "trivial", "incumbent")
    ours = step_row(table, "TorchForce", scope, VACUUM, "trivial")
    table.target("TorchForce / incumbent", ours, theirs, at_most=1)
    yield table
