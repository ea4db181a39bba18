"""Examine this installation, and name the cause and remedy of each problem."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict

from openmmtorch.diagnosis import gathering
from openmmtorch.diagnosis.facts import Facts, Trial
from openmmtorch.diagnosis.layout import paragraph, table
from openmmtorch.diagnosis.verdicts import Verdict, judge


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--platform",
        action="append",
        choices=gathering.PLATFORMS,
        help="run the tiny model on this platform only; may be repeated",
    )


def _versions(facts: Facts) -> list[str]:
    build, torch, nvidia = facts.build, facts.torch, facts.nvidia
    rows = [
        ("", "built against", "found"),
        ("OpenMM", build.openmm, facts.openmm.version),
        ("PyTorch", build.torch, torch.version or "none"),
        ("PyTorch's CUDA", "", torch.cuda or "none"),
        ("PyTorch's GPU code", "", " ".join(torch.architectures) or "none"),
        ("CUDA (the driver's)", build.cuda or "none", nvidia.driver or "none"),
        ("NVRTC", "", nvidia.nvrtc or "none loaded"),
    ]
    gpus = [f"{gpu.name} (sm_{gpu.capability.replace('.', '')})" for gpu in nvidia.gpus]
    return table(rows + [("GPU", "", gpu) for gpu in gpus or ["none"]])


def _outcome(trial: Trial) -> str:
    if trial.failure:
        return "failed"
    return "ok, CUDA graph" if any(force["cudaGraph"] for force in trial.status) else "ok"


def _trials(trials: list[Trial]) -> list[str]:
    rows = [["", *(trial.platform for trial in trials)], ["result", *map(_outcome, trials)]]
    for stage in dict.fromkeys(stage for trial in trials for stage in trial.seconds):
        times = (trial.seconds.get(stage) for trial in trials)
        rows.append([stage, *("-" if time is None else f"{time:.2f} s" for time in times)])
    return table(rows)


def describe(facts: Facts, verdicts: list[Verdict]) -> str:
    lines = [f"openmmtorch {facts.build.version}, Python {facts.python}", *_versions(facts)]
    if facts.trials:
        lines += ["", "A tiny model on each platform, and its start-up", *_trials(facts.trials)]
    for verdict in verdicts:
        lines += ["", f"{verdict.severity.capitalize()} ({verdict.name})"]
        lines += paragraph(verdict.cause) + paragraph(f"Remedy: {verdict.remedy}")
    problems = sum(verdict.severity == "problem" for verdict in verdicts)
    return "\n".join([*lines, "", f"Problems: {problems}" if problems else "No problems found."])


def run(options: argparse.Namespace) -> int:
    facts = gathering.gather(options.platform or gathering.PLATFORMS)
    verdicts = judge(facts)
    healthy = all(verdict.severity != "problem" for verdict in verdicts)
    if options.json:
        report = {"healthy": healthy, "verdicts": list(map(asdict, verdicts))}
        print(json.dumps(report | {"facts": asdict(facts)}, indent=2))
    else:
        print(describe(facts, verdicts))
    return 0 if healthy else 1
