"""The least time that a fit's passes over X could take on this machine."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bench.objectives import Task
from bench.overheads import seconds_of


def _fastest(a: Any, b: Any) -> float:
    product = jax.jit(jnp.matmul)
    return min(seconds_of(lambda: product(a, b).block_until_ready()) for _ in range(8))


@cache
def bytes_per_second() -> float:
    """Of X·w, for an X that no cache holds."""
    X = jnp.ones((2**17, 1000), np.float32)
    return X.nbytes / _fastest(X, X[0])


@cache
def multiply_adds_per_second(dtype: np.dtype) -> float:
    with jax.enable_x64(True):
        square = jnp.ones((1024, 1024), dtype)
        return len(square) ** 3 / _fastest(square, square)


def floor_seconds(task: Task, passes: float) -> float:
    """Reading X so often, or the arithmetic of those products if that takes longer."""
    X, classes = task.X, int(task.y.max()) + 1
    size = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    multiply_adds = X.size * (classes if classes > 2 else 1)
    return passes * max(
        size / bytes_per_second(), multiply_adds / multiply_adds_per_second(X.dtype)
    )
