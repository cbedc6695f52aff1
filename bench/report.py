"""The race against the peers as a table, JSON and a plot."""

import json
import os
import platform
import re
from pathlib import Path
from typing import Any

import jax
from matplotlib.figure import Figure

from bench.contenders import OURS
from bench.workloads import WORKLOADS

Races = dict[str, dict[str, Any]]


def machine() -> str:
    device = jax.devices()[0].device_kind
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, JAX {jax.__version__} "
        f"on {device}, Python {platform.python_version()}"
    )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1e-4:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def markdown(rows: list[list[str]]) -> str:
    """A table whose first row is the header. Cells stay text, whatever they hold."""
    rows = [
        [re.sub(r"([\\|`*_<\[])", r"\\\1", " ".join(cell.split())) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)


def fastest_peer(results: dict[str, Any]) -> tuple[str, float | None]:
    times = {
        name: r["seconds"] for name, r in results.items() if OURS not in name and "seconds" in r
    }
    return min(times.items(), key=lambda item: item[1], default=("none", None))


def table(races: Races, left_out: dict[str, str]) -> str:
    summary = [
        [
            "Workload",
            "Shape",
            "Fastest peer",
            "Its time",
            "Ours",
            "Ratio",
            "Target",
            "Default tol",
            "First call",
            "Passes",
            "Over the floor",
        ]
    ]
    details = [["Workload", "Contender", "Version", "Time", "Tolerance", "Gap"]]
    for name, race in races.items():
        ours, (peer, peer_seconds) = race["results"][OURS], fastest_peer(race["results"])
        seconds = ours.get("seconds")
        ratio = f"{peer_seconds / seconds:.1f}x" if peer_seconds and seconds else "-"
        target = f"{aim:g}x" if (aim := name in WORKLOADS and WORKLOADS[name].target) else "-"
        times = [duration(ours.get(key)) for key in ("default_tol", "first_call")]
        cost = (
            [f"{ours['passes']:.0f}", f"{seconds / race['floor']:.1f}x"]
            if race.get("floor")
            else "--"
        )
        shape = "{:,} × {:,}".format(*race["shape"])
        summary.append(
            [
                name,
                shape,
                peer,
                duration(peer_seconds),
                duration(seconds),
                ratio,
                target,
                *times,
                *cost,
            ]
        )
        for contender, result in race["results"].items():
            time = result.get("note") or duration(result["seconds"])
            small = [f"{result[key]:.0e}" if key in result else "-" for key in ("tol", "gap")]
            details.append([name, contender, result.get("version", "-"), time, *small])
    parts = [machine(), markdown(details), markdown(summary)] if races else []
    if left_out:
        parts.append(markdown([["Left out", "Why"], *map(list, left_out.items())]))
    return "\n\n".join(parts)


def plot(races: Races) -> Figure:
    figure = Figure(figsize=(8, 1.2 + 0.8 * len(races)), layout="constrained")
    ax = figure.subplots()
    for row, race in enumerate(races.values()):
        ours = race["results"][OURS]
        peer, peer_seconds = fastest_peer(race["results"])
        bars = [
            ("Fastest peer", peer_seconds, "tab:gray", f", {peer}"),
            ("jaxlogreg", ours.get("seconds"), "tab:blue", ""),
            ("jaxlogreg at its default tol", ours.get("default_tol"), "lightsteelblue", ""),
        ]
        for place, (label, seconds, color, suffix) in enumerate(bars):
            if seconds and peer_seconds:
                drawn = ax.barh(
                    row + (place - 1) * 0.27,
                    seconds / peer_seconds,
                    0.25,
                    color=color,
                    label=label if row == 0 else None,
                )
                ax.bar_label(drawn, [duration(seconds) + suffix], padding=3, fontsize=8)
    ax.set_yticks(range(len(races)), list(races), parse_math=False)
    ax.invert_yaxis()
    ax.set(
        xlim=(0, 1.55 * max([1, *(bar.get_width() for bars in ax.containers for bar in bars)])),
        xlabel="Time to the same gap, relative to the fastest peer",
    )
    if ax.containers:
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def write(races: Races, left_out: dict[str, str], folder: Path) -> None:
    if not races:
        return
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "peers.md").write_text(table(races, left_out) + "\n", encoding="utf-8")
    everything = {"machine": machine(), "races": races, "left_out": left_out}
    (folder / "peers.json").write_text(json.dumps(everything, indent=1) + "\n")
    plot(races).savefig(folder / "peers.png", dpi=120)
