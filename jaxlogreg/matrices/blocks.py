"""Reading a dense array block by block, so that no second X is ever formed."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.products import SLABS
from jaxlogreg.matrices.sums import Sum, longest_sum
from jaxlogreg.model.loops import on_cpu

BLOCK_ELEMENTS = 2**20
ABREAST = 8
"""Blocks that one turn of `sum_cells` reads side by side."""

cut = partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)


def working_dtype(values: Any) -> Any:
    return np.dtype(np.float32) if values.dtype.itemsize < 4 else values.dtype


def equal_blocks(length: int, largest: int) -> int:
    """The size at which the last block repeats the least of the one before."""
    return -(-length // -(-length // largest))


def block_at(index: Array, size: int, length: int) -> tuple[Array, Array]:
    """A block's start, and which of its entries are new: the last overlaps the one before."""
    start = jnp.minimum(index * size, length - size)
    return start, start + jnp.arange(size) >= index * size


def block_rows(values: Any, copies: float = 1, at_least: int = 8) -> int:
    """For work whose temporaries are so many copies of a block."""
    n, d = values.shape
    # An accelerator has no cache to fit, and starts each block's kernels at a cost.
    elements = BLOCK_ELEMENTS * (1 if on_cpu() else 16)
    largest = min(max(at_least, int(elements / (d * copies))), longest_sum(working_dtype(values)))
    equal = equal_blocks(n, largest)
    spare = -equal % SLABS  # So that slabs divide it, unless that would add much.
    return min(n, equal + spare * (8 * spare <= equal))


def map_blocks(function: Callable[[Array], Array], values: Any) -> Array:
    """The results for all rows, stacked."""
    n, size, dtype = len(values), block_rows(values), working_dtype(values)

    def of_block(start: Any) -> Array:
        return function(cut(values, start, size).astype(dtype))

    def fill(index: Array, stack: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(stack, of_block(index * size), index * size, 0)

    room = jnp.zeros((n, *jax.eval_shape(of_block, 0).shape[1:]), dtype)
    return lax.fori_loop(0, -(-n // size), fill, room)


def fold_blocks(
    term: Callable[[Array, Array], Array], values: Any, row_weights: Array, size: int
) -> Array:
    """The sum of `term(rows, their weights)` over blocks of this size."""
    count = -(-len(values) // size)
    return sum_turns(lambda index: term(*_block(values, row_weights, index, size, count)), count)


def sum_cells(term: Callable[[Array, Array], Array], values: Any, row_weights: Array) -> Array:
    """Down each column, to (d, 1), of terms that are 0 in a row with no weight.

    Several blocks are added cell by cell first. That reads X in place, and leaves less for
    the reduction, which on CPU is up to three times slower.
    """
    n = len(values)
    turns = -(-n // (ABREAST * block_rows(values, copies=2)))
    size = -(-n // (ABREAST * turns))

    def turn(index: Any) -> Array:
        places = (ABREAST * index + k for k in range(ABREAST))
        terms = (term(*_block(values, row_weights, k, size, ABREAST * turns)) for k in places)
        return lax.optimization_barrier(reduce(jnp.add, terms)).sum(0)

    return sum_turns(turn, turns)[:, None]


def sum_turns(term: Callable[[Any], Array], count: int) -> Array:
    """Σ term(i) for i below `count`, one at a time."""
    if count == 1:
        return term(0)
    zeros = jnp.zeros_like(jax.eval_shape(term, 0))
    return lax.fori_loop(0, count, lambda i, sums: sums.plus(term(i)), Sum.of(zeros, count)).total


def _block(
    values: Any, row_weights: Array, index: Any, size: int, count: int
) -> tuple[Array, Array]:
    """One of so many. Its rows, and their weights, which are 0 for rows of an earlier block."""
    start, unseen = block_at(index, size, len(values))
    rows, weights = cut(values, start, size), cut(row_weights, start, size)
    overlaps = count * size > len(values)
    return rows.astype(working_dtype(values)), weights * unseen[:, None] if overlaps else weights
