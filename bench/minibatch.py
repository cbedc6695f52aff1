"""An epoch of minibatch SGD on MNIST, beside a Python loop and beside its bare matrix products."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

import jaxlogreg as jl
from bench.overheads import seconds_of
from bench.report import duration, machine, markdown

BATCH = 100
SGD = optax.sgd(0.01)


def ours(X: np.ndarray, y: np.ndarray, epochs: int, history: bool) -> Any:
    return jl.fit(
        X, y, solver=jl.Optax(SGD, BATCH), tol=0, max_steps=epochs, history=history
    ).params


@jax.jit
def _step(params: tuple, state: Any, X: Array, y: Array) -> tuple:
    def loss(params: tuple) -> Array:
        logits = X @ params[0] + params[1][None]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    value, gradient = jax.value_and_grad(loss)(params)
    updates, state = SGD.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


def python_loop(X: np.ndarray, y: np.ndarray, epochs: int) -> Any:
    """The usual JAX training loop. It never waits for a step's result."""
    params = jnp.zeros((X.shape[1], y.max() + 1)), jnp.zeros(y.max() + 1)
    state, rng = SGD.init(params), np.random.default_rng(0)
    for _ in range(epochs):
        for rows in rng.permutation(len(y)).reshape(-1, BATCH):
            params, state, _ = _step(params, state, X[rows], y[rows])
    return jl.Params(*jax.block_until_ready(params))


@jax.jit
def _products(X: Array, weights: Array, batches: Array) -> Array:
    def step(weights: Array, rows: Array) -> tuple:
        batch = jl.Dense(X[rows])
        return weights - 1e-6 * batch.column_sums(batch.times(weights)), None

    return lax.scan(step, weights, batches)[0]


def products(X: np.ndarray, y: np.ndarray, epochs: int) -> Callable[[], Any]:
    """Each batch's rows and its two products, and nothing else, with X on the device already."""
    order = np.random.default_rng(0).permuted(np.tile(np.arange(len(y)), (epochs, 1)), axis=1)
    arguments = jax.device_put((X, jnp.ones((X.shape[1], y.max() + 1)), order.reshape(-1, BATCH)))
    return lambda: _products(*arguments).block_until_ready()


def race(X: np.ndarray, y: np.ndarray, epochs: int) -> str:
    contenders = {
        "jaxlogreg, history=False": lambda: ours(X, y, epochs, False),
        "jaxlogreg, with the objective and gradient of each epoch": lambda: ours(
            X, y, epochs, True
        ),
        "A jitted step in a Python loop": lambda: python_loop(X, y, epochs),
        "The matrix products alone": products(X, y, epochs),
    }
    results = {name: run() for name, run in contenders.items()}
    times = [median(seconds_of(run) for _ in range(5)) / epochs for run in contenders.values()]
    rows = [["Method", "Time an epoch", "Over ours", "Final loss"]]
    for (name, result), seconds in zip(results.items(), times, strict=True):
        loss = f"{jl.loss(result, X, y):.4f}" if isinstance(result, jl.Params) else "-"
        rows.append([name, duration(seconds), f"{seconds / times[0]:.2f}x", loss])
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("JAXLOGREG_DATA"))
    parser.add_argument("--epochs", type=int, default=25)
    options = parser.parse_args()
    if options.data is None:
        parser.error("Name the folder that holds mnist/ with --data or JAXLOGREG_DATA.")
    X, y = jl.datasets.load_idx(options.data / "mnist")
    print(machine(), race(X, y, options.epochs), sep="\n\n")


if __name__ == "__main__":
    main()
