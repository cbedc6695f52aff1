"""Race Newton, L-BFGS, gradient descent and Adam as the condition number and the features grow."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import tqdm

import jaxlogreg as jl
from bench.report import duration, machine, markdown
from bench.workloads import draw_labels

GAP = 1e-6
SOLVERS = {
    "Newton": jl.Newton(),
    "L-BFGS": jl.LBFGS(),
    "Gradient descent": jl.GradientDescent(),
    "Adam": jl.Optax(optax.adam(0.05)),
}


def conditioned(n: int, d: int, condition: float) -> tuple[np.ndarray, np.ndarray]:
    """Columns whose covariance has this condition number, rotated so that scaling is no cure."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((n, d))
    rotation, _ = np.linalg.qr(rng.standard_normal((d, d)))
    return latent * np.geomspace(1, condition**-0.5, d) @ rotation, draw_labels(latent, rng)


def race(n: int, d: int, condition: float, max_seconds: float) -> dict[str, Any]:
    X, y = conditioned(n, d, condition)
    curves = jl.compare(X, y, SOLVERS, tol=GAP, max_steps=10**6, max_seconds=max_seconds).curves
    return {
        name: {"reached": c.reached, "passes": float(c.passes[-1]), "seconds": float(c.seconds[-1])}
        for name, c in curves.items()
    }


def plot(sweeps: dict[str, dict[float, Any]]) -> Figure:
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    grid = figure.subplots(2, len(sweeps), sharex="col", sharey="row")
    for axes, (varied, races) in zip(grid.T, sweeps.items(), strict=True):
        for ax, measure in zip(axes, ("passes", "seconds"), strict=True):
            for name in SOLVERS:
                x, y = np.array([(size, race[name][measure]) for size, race in races.items()]).T
                cut = np.array([not race[name]["reached"] for race in races.values()])
                (line,) = ax.loglog(x, y, "o-", label=name)
                ax.plot(x[cut], y[cut], "o", color=line.get_color(), markerfacecolor="white")
            ax.set(xlabel=varied, ylabel=f"{measure.capitalize()} to a gap of {GAP:.0e}")
            ax.grid(alpha=0.3)
            ax.label_outer()
    grid[0, 1].legend(title="Hollow: out of time")
    return figure


def table(varied: str, races: dict[float, Any]) -> str:
    def cell(result: dict[str, Any]) -> str:
        text = f"{duration(result['seconds'])}, {result['passes']:,.0f} passes"
        return text if result["reached"] else f"over {text}"

    rows = [[f"{size:,.0f}", *map(cell, race.values())] for size, race in races.items()]
    return markdown([[varied, *SOLVERS], *rows])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.conditioning", description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, default=20_000)
    add(
        "--conditions",
        type=float,
        nargs="+",
        default=[1, 1e1, 1e2, 1e3, 1e4, 1e6],
        help="at 50 features",
    )
    add(
        "--features", type=int, nargs="+", default=[10, 30, 100, 300, 1000], help="at condition 100"
    )
    add("--max-seconds", type=float, default=5, help="for one solver on one problem")
    add("--out", type=Path, default=Path(__file__).parent / "results")
    options = parser.parse_args(arguments)

    n, limit = options.rows, options.max_seconds
    sweeps: dict[str, dict[float, Any]] = {
        "Condition number": {
            c: race(n, 50, c, limit) for c in tqdm(options.conditions, "Condition")
        },
        "Features": {d: race(n, d, 100, limit) for d in tqdm(options.features, "Features")},
    }
    text = "\n\n".join([machine(), *(table(*sweep) for sweep in sweeps.items())])
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "conditioning.md").write_text(text + "\n", encoding="utf-8")
    (options.out / "conditioning.json").write_text(json.dumps(sweeps, indent=1) + "\n")
    plot(sweeps).savefig(options.out / "conditioning.png", dpi=110)
    print(f"{text}\nWrote conditioning.md, conditioning.json and conditioning.png in {options.out}")


if __name__ == "__main__":
    main()
