"""Nearest neighbours, in memory linear in the rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.fitting.precision import precision
from jaxlogreg.matrices.host import padded_length, upload
from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.solvers.control import is_traced, on_host

# With more columns a tree visits most rows anyway, and matrix products are faster.
_MOST_TREE_COLUMNS = 12
_BLOCK_DISTANCES = 2**21


def nearest_neighbors(points: Any, count: int) -> Any:
    """For each row, the `count` other rows that are nearest to it, (n, count)."""
    n = len(points)
    if is_traced(points):
        return _by_products(points, n, count)
    if points.shape[1] <= _MOST_TREE_COLUMNS:
        return _by_tree(points, count)
    with precision(np.float64):  # Squares of close rows cancel.
        padded = upload(points.__getitem__, points.shape, np.float64, padded_length(n))
        return on_host(_by_products(padded, n, count))[:n]


def _by_tree(points: np.ndarray, count: int) -> np.ndarray:
    from scipy.spatial import KDTree  # Slow to import.

    found = KDTree(points).query(points, count + 1, workers=-1)[1]
    # Among equal rows, a row need not come first in its own list, nor be in it.
    is_self = found == np.arange(len(points))[:, None]
    is_self[:, -1] |= ~is_self.any(1)
    return found[~is_self].reshape(-1, count)


@partial(jax.jit, static_argnums=2)
def _by_products(points: Array, rows: Array, count: int) -> Array:
    points = points - points.mean(0, keepdims=True)
    points /= jnp.maximum(jnp.abs(points).max(), jnp.finfo(points.dtype).tiny)
    squares, places = (points**2).sum(1), jnp.arange(len(points), dtype=jnp.int32)

    def nearest(row: tuple) -> Array:
        point, square, place = row
        closeness = 2 * exact_einsum("nd,d->n", points, point) - squares - square
        closeness = jnp.where((places < rows) & (places != place), closeness, -jnp.inf)
        # On CPU, `top_k` sorts the whole row unless it is float32.
        return lax.top_k(closeness.astype(jnp.float32), count)[1]

    size = max(16, _BLOCK_DISTANCES // len(points))
    return lax.map(nearest, (points, squares, places), batch_size=size)
