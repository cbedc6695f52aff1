"""Nearest neighbours, in memory linear in the rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.fitting.checks import namespace
from jaxlogreg.fitting.precision import precision
from jaxlogreg.matrices.host import padded_length, upload
from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.solvers.control import is_traced, on_host

# With more columns a tree visits most rows anyway, and matrix products are faster.
_MOST_TREE_COLUMNS = 12
_BLOCK_DISTANCES = 2**21
_GROUP = 64


def nearest_neighbors(points: Any, asked: Any, count: int) -> Any:
    """For each row that is asked for, the `count` other rows that are nearest to it."""
    if is_traced(asked) or len(asked) > len(points):
        of_all = nearest_neighbors(points, np.arange(len(points)), count)
        return namespace(of_all, asked).asarray(of_all)[asked]
    found = _nearest(points, asked, count + 1)
    # Among equal rows, a row need not come first in its own list, nor be in it.
    is_past_self = (found == asked[:, None]).cumsum(1)[:, :-1] > 0
    return namespace(found).where(is_past_self, found[:, 1:], found[:, :-1])


def _nearest(points: Any, asked: Any, count: int) -> Any:
    n = len(points)
    if is_traced(points):
        return _by_products(points, n, asked, count)
    if points.shape[1] <= _MOST_TREE_COLUMNS:
        from scipy.spatial import KDTree  # Slow to import.

        return KDTree(points).query(points[asked], count, workers=-1)[1]
    with precision(np.float64):  # Squares of close rows cancel.
        padded = upload(points.__getitem__, points.shape, np.float64, padded_length(n))
        places = np.resize(asked, padded_length(len(asked)))
        return on_host(_by_products(padded, n, places, count))[: len(asked)]


@partial(jax.jit, static_argnums=3)
def _by_products(points: Array, rows: Array, asked: Array, count: int) -> Array:
    points = points - points.mean(0, keepdims=True)
    points /= jnp.maximum(jnp.abs(points).max(), jnp.finfo(points.dtype).tiny)
    points = jnp.pad(points, ((0, -len(points) % _GROUP), (0, 0)))
    (n, d), places = points.shape, jnp.arange(len(points), dtype=jnp.int32)
    # This puts the padding further off than any row.
    squares = jnp.where(places < rows, (points**2).sum(1), 8 * d)
    extended = jnp.column_stack([2 * points, -squares, -jnp.ones_like(squares)])

    def best(closeness: Array) -> Array:
        # On CPU, `top_k` sorts the whole row unless it is float32.
        return lax.top_k(closeness.astype(jnp.float32), min(count, len(closeness)))[1]

    def nearest(place: Array) -> Array:
        own = jnp.append(points[place], jnp.stack([1, squares[place]], dtype=points.dtype))
        closeness = exact_einsum("d,nd->n", own, extended).reshape(-1, _GROUP)
        # The nearest rows are all in the groups whose best rows are nearest.
        groups = best(closeness.max(1))
        return places.reshape(-1, _GROUP)[groups].ravel()[best(closeness[groups].ravel())]

    return lax.map(nearest, asked, batch_size=max(16, _BLOCK_DISTANCES // n))
