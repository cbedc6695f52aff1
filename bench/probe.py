"""A linear probe: many classes on correlated features, beside PyTorch and scikit-learn."""

import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxlogreg as jl
from bench.overheads import seconds_of

GAP = 1e-4
_BLOCK = 2**16


def draw(n: int, d: int, classes: int) -> tuple[Array, Array]:
    """Normal rows around their class's mean, mixed so that the spectrum falls as 1/rank."""
    keys = jax.random.split(jax.random.key(0), 4)
    y = jnp.arange(n) % classes
    rotation = jnp.linalg.qr(jax.random.normal(keys[0], (d, d)))[0]
    mixing = rotation / jnp.sqrt(jnp.arange(1, d + 1))[:, None]
    means = jax.random.normal(keys[1], (classes, d)) * 3 / d**0.5
    return (means[y] + jax.random.normal(keys[2], (n, d))) @ mixing, y


def objective(X: Array, y: Array, weights: Any, bias: Any) -> float:
    """In float64, a block at a time."""
    with jax.enable_x64(True):
        w, b = (jnp.asarray(np.asarray(part), jnp.float64) for part in (weights, bias))
        total = float((w**2).sum()) / 2
        for start in range(0, len(y), _BLOCK):
            log_p = jax.nn.log_softmax(X[start : start + _BLOCK].astype(w.dtype) @ w + b[None])
            total -= float(jnp.take_along_axis(log_p, y[start : start + _BLOCK, None], 1).sum())
    return total / len(y)


def _torch(X: Any, y: Any, steps: int) -> tuple:
    import torch

    w = X.new_zeros((X.shape[1], int(y.max()) + 1), requires_grad=True)
    b = X.new_zeros(w.shape[1], requires_grad=True)
    never_early = {"tolerance_grad": 0, "tolerance_change": 0}
    optimizer = torch.optim.LBFGS(
        [w, b], max_iter=steps, line_search_fn="strong_wolfe", **never_early
    )

    def evaluate() -> Any:
        optimizer.zero_grad()
        value = torch.nn.functional.cross_entropy(X @ w + b, y) + (w**2).sum() / (2 * len(y))
        value.backward()
        return value

    optimizer.step(evaluate)
    return w.detach().cpu(), b.detach().cpu()


def _scikit_learn(X: Any, y: Any, steps: int) -> tuple:
    import warnings

    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    with config_context(array_api_dispatch=True), warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(tol=0, max_iter=steps).fit(X, y)
    return model.coef_.T.cpu(), model.intercept_.cpu()


def race(X: Array, y: Array, max_seconds: float) -> Iterator[tuple[str, str | float]]:
    """Each contender's time to the gap, as the better of two calls, or why it has none."""
    classes = int(y.max()) + 1
    fit = jax.jit(
        lambda X, y, tol: (
            jl.fit(X, y, l2=1 / len(y), num_classes=classes, tol=tol, history=False).params
        )
    )

    def ours(tol: float) -> tuple:
        params = jax.block_until_ready(fit(X, y, tol))
        return params.weights, params.bias

    best = objective(X, y, *ours(1e-6))

    def time_to_gap(run: Callable, settings: Any) -> str | float:
        for setting in settings:
            began = perf_counter()
            found, seconds = run(setting), perf_counter() - began
            if 1 - best / objective(X, y, *found) <= GAP:
                return min(seconds, seconds_of(run, setting))
            if seconds > max_seconds:
                return f"over {seconds:.0f} s"
        return "never reaches the gap"

    yield "jit(fit)", time_to_gap(ours, [1e-2, 1e-3, 1e-4, 1e-5])
    if find_spec("torch") is None:
        yield "PyTorch and scikit-learn", "needs torch"
        return
    import torch

    rows = torch.from_dlpack(X), torch.from_dlpack(y).long()
    counts = np.geomspace(8, 4096, 19).round().astype(int).tolist()
    _torch(*rows, 1)
    yield "PyTorch L-BFGS", time_to_gap(lambda steps: _torch(*rows, steps), counts)
    if os.environ.get("SCIPY_ARRAY_API") != "1":
        yield "scikit-learn array-API L-BFGS", "needs SCIPY_ARRAY_API=1"
    else:
        yield (
            "scikit-learn array-API L-BFGS",
            time_to_gap(lambda n: _scikit_learn(*rows, n), counts),
        )
