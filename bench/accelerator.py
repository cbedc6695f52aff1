"""Large float32 fits on JAX's default device, with the data already there."""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxlogreg as jl
from bench.overheads import seconds_of
from bench.report import duration, machine, markdown

TOL = 1e-4


def draw(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Normal columns, and labels from logits of mean -1 and standard deviation about 2."""
    keys = jax.random.split(jax.random.key(0), 3)
    X = jax.random.normal(keys[0], shape)
    logits = X @ jax.random.normal(keys[1], shape[-1:]) * 2 / shape[-1] ** 0.5 - 1
    return X, (jax.random.logistic(keys[2], logits.shape) < logits).astype(jnp.int32)


def fit(X: Array, y: Any) -> jl.Result:
    return jl.fit(X, y, l2=1 / len(X), tol=TOL, history=False)


def tasks(scale: float, data: Path | None) -> Iterator[tuple[str, Callable, tuple]]:
    if data is not None:
        images, digits = jl.datasets.load_idx(data / "mnist")
        yield "mnist", fit, (jnp.asarray(images), digits)
    X, y = draw((int(10_000_000 * scale), 256))
    name = f"{len(X):,} × 256"
    yield f"{name}: a copy, which reads and writes X", jax.jit(jnp.negative), (X,)
    yield f"{name}: X·w", jax.jit(jl.Dense.times), (jl.Dense(X), X[:1].T)
    yield f"{name}: r·X", jax.jit(jl.Dense.column_sums), (jl.Dense(X), X[:, :1])
    yield f"{name}: fit", fit, (X, y)
    yield f"{name}: jit(fit)", jax.jit(fit), (X, y)
    X, y = draw((int(100_000 * scale), 1000, 10))
    yield f"{len(X):,} fits of 1,000 × 10: jit(vmap(fit))", jax.jit(jax.vmap(fit)), (X, y)


def race(scale: float, data: Path | None) -> str:
    rows = [["Task", "Time", "First call"]]
    for name, function, arguments in tasks(scale, data):

        def run(function: Callable = function, arguments: tuple = arguments) -> None:
            result = jax.block_until_ready(function(*arguments))
            if isinstance(result, jl.Result) and not jnp.all(result.converged):
                raise RuntimeError("A fit did not converge, so its time means nothing.")

        first = seconds_of(run)
        rows.append([name, duration(median(seconds_of(run) for _ in range(9))), duration(first)])
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("JAXLOGREG_DATA") or None)
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows. 1 needs 25 GB")
    options = parser.parse_args()
    print(machine(), race(options.scale, options.data), sep="\n\n")


if __name__ == "__main__":
    main()
