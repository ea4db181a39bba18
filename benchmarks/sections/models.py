"""The forms that a model comes in, and what compiling gains."""

from collections.abc import Iterator

from ..plan import Scope, Table
from .stepping import VACUUM, floor_rows, step_row


def compiled(scope: Scope) -> Iterator[Table]:
    """One ANI-1x member on 22 atoms, compiled"""
    table = Table(f"ANI-1x on 22 atoms in vacuum, compiled, {scope.platform}")
    theirs = step_row(table, "incumbent at its best", scope, VACUUM, "ani", "incumbent graph")
    step_row(table, "TorchForce, not compiled", scope, VACUUM, "ani")
    ours = step_row(table, "TorchForce, compiled", scope, VACUUM, "ani", "compiled")
    table.target("incumbent / compiled", theirs, ours, at_least=scope.gpu_bound(6))
    yield table


def module(scope: Scope) -> Iterator[Table]:
    """ANI-1x as a plain Python module"""
    table = Table(f"ANI-1x as a Python module, 22 atoms in vacuum, {scope.platform}")
    floor = floor_rows(table, scope, VACUUM, "ani", scripted=False)
    for peer in ("PythonForce", "PythonTorchForce"):
        step_row(table, peer, scope, VACUUM, "ani", peer)
    ours = step_row(table, "TorchForce", scope, VACUUM, "ani", "module")
    if scope.gpu:
        table.target("TorchForce / floor", ours, floor, at_most=1.05)
    yield table


def recipes(scope: Scope) -> Iterator[Table]:
    """MACE and TensorNet on 22 atoms, as examples/recipes builds them"""
    for model, name in (("mace", "MACE"), ("tensornet", "TensorNet")):
        table = Table(f"{name} on 22 atoms in vacuum, {scope.platform}")
        peers = [
            step_row(table, peer, scope, VACUUM, model, peer)
            for peer in ("PythonForce", "PythonTorchForce")
        ]
        captured = step_row(table, "TorchForce, not compiled", scope, VACUUM, model, "module")
        ours = step_row(table, "TorchForce, compiled", scope, VACUUM, model, "compiled module")
        for label, row in (("not compiled", captured), ("compiled", ours)):
            table.target(
                f"the better peer / {label}",
                row,
                *peers,
                combine=lambda own, *others: min(others) / own,
                at_least=scope.gpu_bound(3),
            )
        yield table
