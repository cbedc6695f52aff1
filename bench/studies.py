"""Batches of fits, derivatives through a fit, leaving one out, and inference."""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from statsmodels.api import Logit

import jaxlogreg as jl
from bench import workloads
from bench.objectives import Task
from bench.overheads import seconds_of
from bench.report import duration, machine, markdown

GAP = 1e-6
TOLERANCES = [10.0**-power for power in np.arange(1, 9, 0.5)]
# A loop's time is scaled up from so many of its fits.
LOOPED = 200

Row = tuple[str, str, float, float, str]
"""The task, what ours is set beside, that time, ours, and the target for their ratio."""


def typical(function: Callable, *arguments: Any) -> float:
    def run() -> None:
        jax.block_until_ready(function(*arguments))

    run()
    return median(seconds_of(run) for _ in range(int(np.clip(2 / seconds_of(run), 3, 31))))


def objectives(X: np.ndarray, y: np.ndarray, weights: np.ndarray, fits: tuple) -> np.ndarray:
    """Of each member, in NumPy. X and y may be shared."""
    w, b = map(np.asarray, fits)
    logits = (X @ w[:, :, None])[..., 0] + b[:, None]
    losses = -np.log(expit(np.where(y, logits, -logits)))
    return np.average(losses, 1, weights) + (w**2).sum(1) / (2 * X.shape[-2])


def race_batch(name: str, X: np.ndarray, y: np.ndarray, weights: Any, target: str) -> Row:
    """With `weights` the members share X, and start from the fit to all of it."""
    shared, n = weights is not None, X.shape[-2]
    count = len(weights if shared else X)
    init = jl.fit(X, y, l2=1 / n).params if shared else None

    def fit(X: Any, y: Any, weights: Any, tol: float) -> tuple:
        result = jl.fit(X, y, l2=1 / n, sample_weight=weights, init=init, tol=tol, history=False)
        return result.params.weights, result.params.bias

    def loop(solver: str, tol: float) -> tuple:
        model, fits = LogisticRegression(solver=solver, tol=tol, warm_start=shared), []
        for i in range(min(count, LOOPED)):
            model.fit(*((X, y, weights[i]) if shared else (X[i], y[i])))
            fits.append((model.coef_[0].copy(), model.intercept_[0]))
        return tuple(map(np.array, zip(*fits, strict=True)))

    def loosest(run: Callable) -> float:
        def reaches(tol: float) -> bool:
            fits = run(tol)
            part = slice(len(fits[0]))
            rows: tuple[Any, Any, Any] = (
                (X, y, weights[part]) if shared else (X[part], y[part], None)
            )
            return (1 - best[part] / objectives(*rows, fits)).max() <= GAP

        return typical(run, next(filter(reaches, TOLERANCES)))

    axes = (None, None, 0, None) if shared else (0, 0, None, None)
    ours = partial(jax.jit(jax.vmap(fit, axes)), *jax.device_put((X, y, weights)))
    best = objectives(X, y, weights, ours(1e-12))
    solvers = ["newton-cholesky"] if shared else ["newton-cholesky", "lbfgs"]
    seconds, solver = min((loosest(partial(loop, solver)), solver) for solver in solvers)
    return name, f"A loop of {solver}", seconds * max(count / LOOPED, 1), loosest(ours), target


def race_derivative(name: str, task: Task) -> Row:
    held_out = np.arange(len(task.y)) % 5 == 0
    X, y, X_test, y_test = (
        jnp.asarray(a[rows]) for rows in (~held_out, held_out) for a in task[:2]
    )

    def loss(l2: float, X: Any, y: Any, X_test: Any, y_test: Any) -> Any:
        result = jl.fit(X, y, l2=l2, num_classes=int(task.y.max()) + 1, history=False)
        return jl.loss(result.params, X_test, y_test)

    arguments = X.dtype.type(1 / len(y)), X, y, X_test, y_test
    gradient = jax.jit(jax.grad(loss))
    if not np.isfinite(gradient(*arguments)):
        raise RuntimeError("The derivative is not finite, so its time means nothing.")
    times = typical(jax.jit(loss), *arguments), typical(gradient, *arguments)
    return f"Fit and gradient in l2, {name}", "Our fit alone", *times, "0.5x"


def race_leave_one_out(name: str, task: Task) -> Row:
    fit = partial(jl.fit, task.X, task.y, l2=1 / len(task.y))
    seconds = typical(jl.leave_one_out, fit(), task.X, task.y)
    return f"leave_one_out, {name}", "Our fit", typical(fit), seconds, "0.33x"


def race_inference(name: str, task: Task) -> Row:
    X, y = np.ascontiguousarray(task.X), task.y
    design = np.c_[X, np.ones(len(y))]

    def ours() -> np.ndarray:
        return jl.infer(jl.fit(X, y), X, y).std_error.weights

    def theirs() -> np.ndarray:
        return Logit(y, design).fit(disp=0).bse[:-1]

    np.testing.assert_allclose(ours(), theirs(), 1e-5)
    return f"fit and infer, {name}", "statsmodels", typical(theirs), typical(ours), "3x"


def rows(scale: float, data: Path | None) -> Iterator[Row]:
    rng, count = np.random.default_rng(0), int(10_000 * scale)
    tasks = {f"{count * 100:,} × 50": workloads.tall(0.9, count * 100)}
    if data is not None:
        X, y, *_ = workloads.titanic(data / "titanic/train.csv")
        weights = rng.multinomial(len(y), np.full(len(y), 1 / len(y)), count // 10).astype(float)
        yield race_batch(f"{len(weights):,} reweighted Titanic fits", X, y, weights, "60x")
        tasks["bank"] = workloads.bank(data / "bank-marketing/bank-full.csv.gz")
    X = rng.standard_normal((count, 1000, 10))
    y = workloads.draw_labels(X.reshape(-1, 10), rng).reshape(count, -1)
    yield race_batch(f"{count:,} fits of 1,000 × 10", X, y, None, "10x")
    for race in race_derivative, race_leave_one_out, race_inference:
        yield from (race(name, task) for name, task in tasks.items())
    if data is not None and scale >= 1:
        yield race_derivative("mnist", Task(*jl.datasets.load_idx(data / "mnist")))


def table(scale: float, data: Path | None) -> str:
    cells = [["Task", "Beside", "Its time", "Ours", "Ratio", "Target"]]
    with jax.enable_x64(True):
        for name, other, theirs, ours, target in rows(scale, data):
            ratio = f"{theirs / ours:.2g}x"
            cells.append([name, other, duration(theirs), duration(ours), ratio, target])
    return markdown(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("JAXLOGREG_DATA") or None)
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows and the members")
    options = parser.parse_args()
    print(machine(), table(options.scale, options.data), sep="\n\n")


if __name__ == "__main__":
    main()
