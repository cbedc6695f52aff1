"""Large float32 fits on JAX's default device, with the data already there.

With --tests, the test suite runs there first.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxlogreg as jl
from bench import probe
from bench.overheads import seconds_of
from bench.report import duration, machine, markdown
from bench.workloads import text

TOL = 1e-4


def draw(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Normal columns, and labels from logits of mean -1 and standard deviation about 2."""
    keys = jax.random.split(jax.random.key(0), 3)
    X = jax.random.normal(keys[0], shape)
    logits = X @ jax.random.normal(keys[1], shape[-1:]) * 2 / shape[-1] ** 0.5 - 1
    return X, (jax.random.logistic(keys[2], logits.shape) < logits).astype(jnp.int32)


def fit(X: Any, y: Any) -> jl.Result:
    return jl.fit(X, y, l2=1 / len(y), tol=TOL, history=False)


def lasso(X: Array, y: Array) -> jl.Result:
    """On what `draw` makes with 1,000 columns, about a third of the weights are then nonzero."""
    return jl.fit(X, y, l1=0.01, tol=TOL, history=False)


def loss(l2: float, X: Array, y: Array) -> Array:
    return jl.loss(jl.fit(X, y, l2=l2, tol=TOL, history=False).params, X, y)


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
    yield f"{name}: jit(fit), bfloat16", jax.jit(fit), (X.astype(jnp.bfloat16), y)
    X, y = draw((int(1_000_000 * scale), 1000))
    name = f"{len(X):,} × 1,000"
    yield f"{name}: jit(fit), lasso", jax.jit(lasso), (X, y)
    yield f"{name}: jit(grad) in l2 of a loss at the fit", jax.jit(jax.grad(loss)), (1e-3, X, y)
    words = text(int(200_000 * scale), int(100_000 * scale))
    yield "Sparse {:,} × {:,}: fit, from SciPy, in float64".format(*words.X.shape), fit, words[:2]
    X, y = draw((int(100_000 * scale), 1000, 10))
    yield f"{len(X):,} fits of 1,000 × 10: jit(vmap(fit))", jax.jit(jax.vmap(fit)), (X, y)


def race(scale: float, data: Path | None, max_seconds: float = 15) -> str:
    rows = [["Task", "Time", "First call"]]
    for name, function, arguments in tasks(scale, data):

        def run(function: Callable = function, arguments: tuple = arguments) -> None:
            result = jax.block_until_ready(function(*arguments))
            if isinstance(result, jl.Result) and not jnp.all(result.converged):
                raise RuntimeError("A fit did not converge, so its time means nothing.")

        first = seconds_of(run)
        rows.append([name, duration(median(seconds_of(run) for _ in range(9))), duration(first)])
    side = min(1, 4 * scale**0.5)
    shape = (
        int(1_280_000 * scale),
        int(1024 * side),
        int(1000 * side**2 / 4) + 3 if side < 1 else 1000,
    )
    name = "A probe, {:,} × {:,} with {:,} classes".format(*shape)
    for contender, time in probe.race(*probe.draw(*shape), max_seconds):
        rows.append(
            [f"{name}: {contender}", time if isinstance(time, str) else duration(time), "-"]
        )
    return markdown(rows)


def run_tests() -> int:
    """Compiling is most of it, so the workers share the accelerator and take all the cores."""
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_autotune_level=0"
    workers = str(min(os.cpu_count() or 1, 12))
    command = [sys.executable, "-m", "pytest", "-q", "-n", workers, "--dist=worksteal"]
    root = Path(__file__).parent.parent
    return subprocess.run(
        command, cwd=root, env=os.environ | {"XLA_FLAGS": flags}, check=False
    ).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("JAXLOGREG_DATA") or None)
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows. 1 needs 70 GB")
    parser.add_argument("--tests", action="store_true", help="run the test suite first")
    options = parser.parse_args()
    # Else JAX would take most of the memory, which the test workers and PyTorch need too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    failed = options.tests and run_tests()
    print(machine(), race(options.scale, options.data), sep="\n\n")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
