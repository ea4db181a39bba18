"""Turns results into tables: first as plain data, which --json prints, and then as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from .plan import Case, Result, Row, Table, Target

# At a step of 1 fs, this divided by the microseconds that a step takes is the speed in ns/day.
NS_PER_DAY = 86_400.0


def evaluate(table: Table, results: Mapping[Case, Result]) -> dict[str, Any]:
    return {
        "title": table.title,
        "rows": [_figure(row, results) for row in table.rows],
        "targets": [_verdict(target, results) for target in table.targets],
    }


def _figure(row: Row, results: Mapping[Case, Result]) -> dict[str, Any]:
    parts = [results[case] for case in row.cases]
    figure: dict[str, Any] = {"label": row.label, "unit": row.unit}
    for problem in ("error", "skipped"):
        if reasons := [part[problem] for part in parts if problem in part]:
            return {**figure, problem: reasons[0]}
    value = row.combine(*(part[row.key] for part in parts))
    if row.key == "step" and row.unit == "µs/step":
        figure["nsPerDay"] = NS_PER_DAY / value
    if row.key == "step" and "note" in parts[0]:
        figure["note"] = parts[0]["note"]
    return {**figure, "value": value}


def _verdict(target: Target, results: Mapping[Case, Result]) -> dict[str, Any]:
    figures = [_figure(row, results) for row in target.rows]
    verdict: dict[str, Any] = {"label": target.label, "unit": target.unit}
    bounds = {"atLeast": target.at_least, "atMost": target.at_most}
    verdict.update({name: bound for name, bound in bounds.items() if bound is not None})
    if not all("value" in figure for figure in figures):
        return verdict
    try:
        value = verdict["value"] = target.combine(*(figure["value"] for figure in figures))
    except ZeroDivisionError:
        return verdict
    if target.at_least is not None:
        verdict["met"] = value >= target.at_least
    elif target.at_most is not None:
        verdict["met"] = value <= target.at_most
    return verdict


def render(table: Mapping[str, Any]) -> Iterator[str]:
    """The lines of one table that `evaluate` made."""
    width = max(len(entry["label"]) for entry in table["rows"] + table["targets"]) + 3
    yield ""
    yield table["title"]
    for row in table["rows"]:
        if "value" in row:
            speed = f"{_number(row['nsPerDay'])} ns/day" if "nsPerDay" in row else ""
            text = f"{_number(row['value'])} {row['unit']:8}{speed}  {row.get('note', '')}"
        elif "error" in row:
            text = "FAILED: " + " ".join(row["error"].split())[:300]
        else:
            text = f"skipped: {row['skipped']}"
        yield f"  {row['label']:{width}}{text}".rstrip()
    for target in table["targets"]:
        text = "not measured"
        if "value" in target:
            text = f"{_number(target['value'])} {target['unit']:8}"
        if "met" in target:
            bound = (
                f">= {target['atLeast']:g}" if "atLeast" in target else f"<= {target['atMost']:g}"
            )
            text += f"target {bound}: {'met' if target['met'] else 'MISSED'}"
        yield f"  > {target['label']:{width - 2}}{text}".rstrip()


def _number(value: float) -> str:
    decimals = 0 if abs(value) >= 1000 or value == int(value) else 1 if abs(value) >= 10 else 3
    return f"{value:10,.{decimals}f}"
