"""Start-up time, and whether time and memory stay flat."""

from collections.abc import Iterator

from ..plan import OURS, Scope, Table, case
from .stepping import PER_STEP

STAGES = ("import openmm", "import torch", "import openmmtorch", "force", "Context", "first step")


def startup(scope: Scope) -> Iterator[Table]:
    """Start-up time by stage, in a new process"""
    for compiled in (False,) if scope.quick else (False, True):
        form = "compiled by an earlier run" if compiled else "as TorchScript"
        table = Table(f"Start-up with ANI-1x {form}, {scope.platform}")
        arguments = {"platform": scope.platform, "compiled": compiled}
        start = case("startup.stages", OURS, f"startup {compiled}", **arguments)
        rows = {stage: table.row(stage, start, key=stage, unit="s") for stage in STAGES}
        for part in ("load", "firstEvaluation", "compile", "capture"):
            table.row(f"  of the last two, {part}", start, key=part, unit="s")
        if compiled:
            table.row("the earlier run, beside other work", start, key="cold", unit="s")
            table.target(
                "from the imports to the first step",
                *(rows[stage] for stage in STAGES[3:]),
                combine=lambda *seconds: sum(seconds),
                unit="s",
                at_most=5,
            )
        yield table


def endurance(scope: Scope) -> Iterator[Table]:
    """Step time and memory after a million steps"""
    steps = 2000 if scope.quick else 1_000_000
    table = Table(f"A pair potential on the neighbour list, 64 atoms, {scope.platform}")
    fresh, aged = (
        case("endurance.after", OURS, f"after {count}", platform=scope.platform, steps=count)
        for count in (0, steps)
    )
    early = table.row("at the start", fresh, unit=PER_STEP)
    late = table.row(f"after {steps:,} steps", aged, unit=PER_STEP)
    table.target("late / early", late, early, at_most=1.05)
    for key in ("host memory gained", "PyTorch's GPU memory gained")[: 1 + scope.gpu]:
        gain = table.row(key, aged, key=key, unit="MB")
        table.target(key, gain, combine=float, unit="MB", at_most=2)
    yield table


def contexts(scope: Scope) -> Iterator[Table]:
    """Memory lost over 200 Contexts, while another stays alive"""
    count = 10 if scope.quick else 200
    table = Table(f"{count} Contexts created and destroyed beside a live one, {scope.platform}")
    churn = case("endurance.contexts", OURS, "contexts", platform=scope.platform, count=count)
    table.row("time for each", churn, key="each", unit="ms")
    table.row("host memory lost", churn, key="host", unit="MB")
    if scope.gpu:
        lost = table.row("GPU memory lost", churn, key="device", unit="MB")
        table.target("GPU memory lost", lost, combine=float, unit="MB", at_most=0)
    yield table
