"""Draws docs/speed.svg from the benchmark's results in the first table of docs/performance.md.

That table has a model, a system, a column of microseconds for each peer, and this package's last.
"""

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
WATER = "2,661 atoms of water"
PANELS = {"ligand": "A ligand of 52 atoms", WATER: WATER}
OURS, PEERS = "#0b6fb8", ("#b5651d", "#6a6a6a")

Times = dict[str, dict[str, dict[str, float]]]  # by system, model and program


def read_times() -> Times:
    lines = (DOCS / "performance.md").read_text().splitlines()
    table = takewhile(bool, dropwhile(lambda line: not line.startswith("|"), lines))
    header, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table)
    times: Times = {system: {} for system in PANELS}
    for model, system, *cells in rows:
        if system in PANELS:
            found = zip(header[2:], cells, strict=True)
            times[system][model] = {name: float(t.replace(",", "")) for name, t in found if t}
    return times


def draw(times: Times) -> Figure:
    models = list(dict.fromkeys(model for panel in times.values() for model in panel))
    rows = [row for panel in times.values() for row in panel.values()]
    peers = dict.fromkeys(name for row in rows for name in row if name != "openmmtorch")
    colours = {"openmmtorch": OURS} | dict(zip(peers, PEERS, strict=False))
    every = [time for row in rows for time in row.values()]

    figure = Figure(figsize=(8.5, 1.3 + 0.25 * len(models)), layout="constrained")
    markers = {}
    for axes, system in zip(figure.subplots(1, len(times), sharey=True), times, strict=True):
        for model, row in times[system].items():
            y = models.index(model)
            axes.plot([min(row.values()), max(row.values())], [y, y], color="#cccccc")
            for name, time in row.items():
                is_ours = name == "openmmtorch"
                (markers[name],) = axes.plot(time, y, "o" if is_ours else "s", color=colours[name])
                axes.annotate(
                    f"{time:,g}",
                    (time, y),
                    (-7 if is_ours else 7, 0),
                    textcoords="offset points",
                    ha="right" if is_ours else "left",
                    va="center",
                    color=colours[name],
                )
        axes.set(
            xscale="log", xlim=(min(every) / 6, max(every) * 15), ylim=(len(models) - 0.4, -0.6)
        )
        axes.set_title(PANELS[system], fontsize="medium", fontweight="bold")
        axes.set_yticks(range(len(models)), models)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.supxlabel("µs for a step on an H100, with random weights", fontsize="medium")
    handles = [markers[name] for name in colours]
    figure.legend(handles, colours, loc="outside upper right", ncols=len(colours), frameon=False)
    return figure


if __name__ == "__main__":
    # With these, the file holds text as text, and changes only when the figures do.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    draw(read_times()).savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
