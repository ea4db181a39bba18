"""What a run consists of: cases to measure, and tables that show them beside their targets.

This module and `sections` import neither OpenMM nor PyTorch, so the parent process stays small.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

# Whose code a case runs. Each peer has processes of its own: the incumbent's module and libraries
# have the same names as ours, and a TorchForce changes how OpenMM creates its CUDA contexts.
OURS = "ours"
INCUMBENT = "incumbent"
OPENMM = "openmm"

Result = dict[str, Any]
Measurement = Callable[[], Result]


@dataclass(frozen=True)
class Case:
    """One measurement.

    `probe` is "module.function" within `benchmarks.probes`. Called with `arguments`, it does the
    preparation and returns a Measurement. Cases with the same peer and `group` share a process.
    """

    probe: str
    peer: str
    group: str
    arguments: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.arguments)
        return f"{self.peer} {self.probe}({arguments})"


def case(probe: str, peer: str, group: str, **arguments: Any) -> Case:
    return Case(probe, peer, group, tuple(sorted(arguments.items())))


@dataclass(frozen=True)
class Row:
    """A figure: `combine` applied to the entry `key` of each case's result."""

    label: str
    cases: tuple[Case, ...]
    key: str = "step"
    unit: str = "µs"
    combine: Callable[..., float] = lambda *values: sum(values)


@dataclass(frozen=True)
class Target:
    """`combine` applied to the rows' figures must lie within the bounds."""

    label: str
    rows: tuple[Row, ...]
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "×"
    combine: Callable[..., float] = lambda first, second: first / second


@dataclass
class Table:
    title: str
    rows: list[Row] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def row(self, label: str, *cases: Case, **details: Any) -> Row:
        self.rows.append(Row(label, cases, **details))
        return self.rows[-1]

    def target(self, label: str, *rows: Row, **details: Any) -> None:
        self.targets.append(Target(label, rows, **details))


@dataclass(frozen=True)
class Scope:
    """Where to measure, and whether to use only the smallest sizes."""

    platform: str
    quick: bool

    @property
    def gpu(self) -> bool:
        return self.platform == "CUDA"

    def sizes(self, *sizes: int, on_cpu: int = 1) -> Sequence[int]:
        """All of `sizes` on a GPU, the first `on_cpu` elsewhere, and the first in a quick run."""
        return sizes[:1] if self.quick else sizes if self.gpu else sizes[:on_cpu]

    def gpu_bound(self, bound: float) -> float | None:
        """A bound that is promised on a GPU only. Elsewhere the ratio is shown with no verdict."""
        return bound if self.gpu else None


def cases_of(tables: Sequence[Table]) -> list[Case]:
    return list(dict.fromkeys(each for table in tables for row in table.rows for each in row.cases))
