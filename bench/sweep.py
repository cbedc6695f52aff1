"""Race `Auto` on seeded random problems, against the peers and against our other solvers."""

import argparse
import json
import warnings
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import jaxlogreg as jl
from bench import peers, report
from bench.contenders import CONTENDERS, OUR_OTHERS, OURS
from bench.objectives import Task, largest_l1

PEERS = {
    "ridge": [
        "scikit-learn newton-cg",
        "scikit-learn newton-cholesky",
        "scikit-learn lbfgs",
        "intelex lbfgs",
        "LIBLINEAR",
        "glum",
        *OUR_OTHERS,
    ],
    "none": [
        *(f"scikit-learn {name}" for name in ("newton-cholesky", "newton-cg", "lbfgs")),
        "glum",
    ],
    "lasso": ["LIBLINEAR", "adelie", "scikit-learn newton-cd-gram", "scikit-learn newton-cd"],
    "path": ["adelie", "scikit-learn newton-cd-gram", "scikit-learn newton-cd"],
}
# `l2` times the rows, or the last `l1` over the least that zeroes every weight.
STRENGTHS: dict[str, list[float]] = {
    "ridge": [0.01, 1, 100],
    "none": [0],
    "lasso": [0.005, 0.03, 0.2],
    "path": [0.005, 0.01, 0.05],
}
TRAITS = ["plain", "rare positives", "heavy tails", "rare columns", "sorted", "almost separable"]
# The extremes come first, so that every seed has them. Entries a row are for sparse X.
_CORNERS = [(100, 2, 2, 0), (5_000_000, 8, 2, 0), (20_000, 100_000, 2, 40), (20_000, 50, 200, 0)]
_MOST_WORK = 4e7


class Recipe(NamedTuple):
    rows: int
    columns: int
    classes: int
    entries: int
    """In a row, or 0 for dense X."""
    trait: str
    correlation: float
    strength: float
    dtype: str
    form: str
    seed: tuple[int, int]
    penalty: str

    def __str__(self) -> str:
        storage = "sparse" if self.entries else f"{self.dtype} {self.form}"
        penalty = {"ridge": "l2 {:g}/n", "none": "no penalty"}.get(self.penalty, "{:g} l1_max")
        return (
            f"{self.rows:,} × {self.columns:,}, {self.classes} classes, {storage}, {self.trait}, "
            f"correlation {self.correlation:g}, {penalty.format(self.strength)}"
        )


def recipe(seed: int, number: int, penalty: str = "ridge") -> Recipe:
    rng = np.random.default_rng([seed, number])

    def between(low: float, high: float) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    shape = _CORNERS[number] if number < len(_CORNERS) else None
    while shape is None:
        n, entries = between(100, 5e6), between(8, 60) * (number % 4 == 0)
        d = between(300, 1e5) if entries else between(2, 5000)
        classes = between(3, 60) if number % 3 == 0 else 2
        work = (n * (5 * entries or d) + 20 * d) * max(1, classes / 4) + 20 * n * classes
        shape = (n, d, classes, entries) if work <= _MOST_WORK and n >= 30 * classes else None
    is_sparse = shape[3] > 0
    return Recipe(
        *shape,
        TRAITS[(number + number // 6) % len(TRAITS)],
        0 if is_sparse else float(rng.choice([0, 0.5, 0.9, 0.99])),
        float(rng.choice(STRENGTHS[penalty])),
        "float64" if is_sparse else str(rng.choice(["float32", "float64"])),
        str(rng.choice(["array", "array", "Fortran", "frame"])),
        (seed, number),
        penalty,
    )


def _features(recipe: Recipe, rng: np.random.Generator) -> Any:
    n, d, _, entries, trait, correlation = recipe[:6]
    shape = (n * entries,) if entries else (n, d)
    X = rng.standard_t(2.5, shape) if trait == "heavy tails" else rng.standard_normal(shape)
    if entries:
        chances = 1 / (np.arange(d) + 10) ** (1.3 if trait == "rare columns" else 1)
        columns = rng.choice(d, n * entries, p=chances / chances.sum()).astype(np.int32)
        starts = np.arange(n + 1, dtype=np.int32) * entries
        words = sparse.csr_matrix((np.abs(X) / entries**0.5, columns, starts), (n, d))
        words.sum_duplicates()
        return words
    for j in range(1, d):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    if trait == "rare columns":
        X[:, ::2] = rng.random(X[:, ::2].shape) < np.geomspace(5 / n, 0.1, -(-d // 2))
    return X


def task(recipe: Recipe) -> Task:
    rng, (n, d, classes), trait = np.random.default_rng([*recipe.seed, 1]), recipe[:3], recipe.trait
    X = _features(recipe, rng)
    logits = X @ rng.standard_normal((d, classes))
    spread = 20 if trait == "almost separable" else 1.5
    logits = spread * (logits - logits.mean(0)) / logits.std()
    logits[:, 0] += (trait == "rare positives") * np.log(min(n / 20, 1000) * classes)
    y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    y[:classes] = np.arange(classes)
    order = np.argsort(y, stable=True) if trait == "sorted" else np.arange(n)
    drawn = Task(X[order].astype(recipe.dtype), y[order], form=np.array(recipe.form))
    if recipe.penalty in ("ridge", "none"):
        return drawn._replace(l2=np.array(recipe.strength / n))
    shares = recipe.strength if recipe.penalty == "lasso" else np.geomspace(1, recipe.strength, 100)
    return drawn._replace(l1=np.array(shares * largest_l1(X, y)))


def has_optimum(task: Task) -> bool:
    """Without a penalty."""
    with warnings.catch_warnings(action="ignore", category=jl.ConvergenceWarning):
        return (
            len(task.y) > task.X.shape[1] and jl.fit(task.X, task.y).status != jl.Status.SEPARATED
        )


def table(races: report.Races) -> str:
    rows = [["Problem", "Fastest peer", "Its time", "Auto", "Ratio", "Over our best", "First call"]]
    ratios, lags = [], []
    for name, race in races.items():
        results = race["results"]
        ours, (peer, theirs) = results[OURS].get("seconds", np.inf), report.fastest_peer(results)
        times = {n: results[n].get("seconds", np.inf) for n in (OURS, *OUR_OTHERS) if n in results}
        best = min(times, key=times.__getitem__)
        ratios += [theirs / ours] if theirs else []
        lags += [ours / times[best]] if len(times) > 1 else []
        lag = "" if best == OURS else f"{lags[-1]:.1f}x {best.split()[-1]}"
        ratio = f"{ratios[-1]:.2g}x" if theirs else "-"
        first = report.duration(results[OURS].get("first_call"))
        rows.append([name, peer, *map(report.duration, (theirs, ours)), ratio, lag, first])
    summary = (
        f"Geometric mean {geometric_mean(ratios):.2f}x over {len(ratios)} problems. Slower on "
        f"{sum(ratio < 1 for ratio in ratios)}. Over 1.5x behind our own best on "
        f"{sum(lag > 1.5 for lag in lags)} of the {len(lags)} where our other solvers ran."
    )
    return "\n\n".join([report.machine(), report.markdown(rows), summary])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.sweep", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=9, help="0 to 8 were used in tuning")
    add("--problems", type=int, nargs="+", default=range(40), help="their numbers")
    add("--penalty", choices=list(PEERS), default="ridge")
    add("--peers", nargs="+", choices=list(CONTENDERS), metavar="P")
    add("--max-seconds", type=float, default=30, help="for one call")
    add(
        "--repeat-seconds",
        type=float,
        default=0.3,
        help="for the calls of which a time is the median",
    )
    peers.add_places(parser)
    options = parser.parse_args(arguments)
    options.peers = options.peers or PEERS[options.penalty]
    options.out.mkdir(parents=True, exist_ok=True)
    races = {}
    for chosen in map(partial(recipe, options.seed, penalty=options.penalty), options.problems):
        drawn = task(chosen)
        if options.penalty == "none" and not has_optimum(drawn):
            print(f"Left out, with no optimum: {chosen}")
            continue
        races[str(chosen)] = peers.race(f"Problem {chosen.seed[1]}", drawn, options)
        (options.out / "sweep.json").write_text(json.dumps(races, indent=1) + "\n")
    (options.out / "sweep.md").write_text(table(races) + "\n", encoding="utf-8")
    print(table(races))


if __name__ == "__main__":
    main()
