"""Systems of real size: ML/MM, the neighbour list, and water that is all ML."""

import operator
from collections.abc import Iterator

from ..plan import OURS, Scope, Table, case
from .stepping import IN_WATER, VACUUM, step, step_row


def mlmm(scope: Scope) -> Iterator[Table]:
    """22 compiled ML atoms in 2,300 to 250,000 atoms of PME water"""
    for atoms in scope.sizes(2300, 25_000, 250_000):
        system = f"solvated {atoms}"
        table = Table(f"ANI-1x on 22 atoms, compiled, in {atoms:,} atoms, {scope.platform}")
        water = step_row(table, "the water alone", scope, system)
        model = step_row(table, "the model alone", scope, VACUUM, "ani", "compiled")
        both = step_row(table, "both", scope, system, "ani", "compiled")
        if system == IN_WATER:
            theirs = step_row(table, "incumbent", scope, system, "ani", "incumbent graph")
            table.target("incumbent / both", theirs, both)
            table.target(
                "both / the slower alone",
                *(both, water, model),
                combine=lambda both, *alone: both / max(alone),
                at_most=scope.gpu_bound(1.3),
            )
        else:
            table.target(
                "time added / the model alone",
                *(both, water, model),
                combine=lambda both, water, model: (both - water) / model,
                at_most=scope.gpu_bound(1),
            )
        yield table


def neighbors(scope: Scope) -> Iterator[Table]:
    """The neighbour list at 0.5 nm in 3,000 to 300,000 atoms of water"""
    table = Table(f"Neighbour list at 0.5 nm over a run of PME water, {scope.platform}")
    sizes = scope.sizes(3000, 30_000, 300_000)
    costs = []
    for atoms in sizes:
        # Neither model does any work with the list, so the difference is the list's.
        system = f"water {atoms}"
        without, listed = (step(scope, system, model) for model in ("idle", "listening"))
        table.row(f"{atoms:,} atoms: step with no list", without)
        table.row(f"{atoms:,} atoms: step with the list", listed)
        label = f"{atoms:,} atoms: the list alone"
        if scope.gpu:  # where it hides behind the other forces
            costs.append(table.row(label, case("search.kernel", OURS, system, system=system)))
        else:
            costs.append(table.row(label, listed, without, combine=operator.sub))
    table.target("at 3,000 atoms", costs[0], combine=float, unit="µs", at_most=scope.gpu_bound(15))
    for index in range(1, len(sizes)):
        table.target(
            f"cost per atom, {sizes[index]:,} / {sizes[index - 1]:,}",
            *(costs[index], costs[index - 1]),
            combine=lambda larger, smaller: larger / (10 * smaller),
            at_most=1.5,
        )
    yield table


def water(scope: Scope) -> Iterator[Table]:
    """300 and 3,000 atoms of water, all of it ANI-1x"""
    for atoms in scope.sizes(300, 3000):
        system = f"ml-water {atoms}"
        table = Table(f"{atoms:,} atoms of ANI-1x water, {scope.platform}")
        theirs = step_row(table, "incumbent, own search", scope, system, "searching", "incumbent")
        step_row(table, "TorchForce's list, not compiled", scope, system, "listed")
        ours = step_row(table, "TorchForce's list, compiled", scope, system, "listed", "compiled")
        table.target("incumbent / compiled", theirs, ours, at_least=scope.gpu_bound(10))
        yield table
