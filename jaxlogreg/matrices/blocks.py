"""Reading a dense array block by block, so that no second X is ever formed."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import starmap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.products import SLABS
from jaxlogreg.matrices.sums import Sum, longest_sum

BLOCK_ELEMENTS = 2**20
ABREAST = 8
"""Blocks that one turn of `reduce_cells` reads side by side."""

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
    elements = BLOCK_ELEMENTS * (1 if jax.default_backend() == "cpu" else 16)
    largest = min(max(at_least, int(elements / (d * copies))), longest_sum(working_dtype(values)))
    equal = equal_blocks(n, largest)
    return min(n, equal + -equal % SLABS)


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
    if size == len(values):
        return term(values.astype(working_dtype(values)), row_weights)

    def block_term(index: Array) -> Array:
        return term(*_block(values, row_weights, index, size))

    zeros, count = jnp.zeros_like(jax.eval_shape(block_term, 0)), -(-len(values) // size)
    return lax.fori_loop(
        0, count, lambda i, sums: sums.plus(block_term(i)), Sum.of(zeros, count)
    ).total


def reduce_cells(
    combine: Any, term: Callable[[Array, Array], Array], values: Any, row_weights: Array
) -> Array:
    """A ufunc's reduction down each column, over terms that are 0 in a row with no weight.

    Several blocks are combined cell by cell first. That reads X in place, and leaves less for
    the reduction, which on CPU is up to three times slower.
    """
    n, d = values.shape
    turns = -(-n // (ABREAST * block_rows(values, copies=2)))
    size = -(-n // (ABREAST * turns))

    def turn(index: Any) -> Array:
        if turns * ABREAST * size == n:
            starts = ((ABREAST * index + k) * size for k in range(ABREAST))
            blocks = ((cut(values, at, size), cut(row_weights, at, size)) for at in starts)
        else:
            blocks = (
                _block(values, row_weights, ABREAST * index + k, size) for k in range(ABREAST)
            )
        return combine.reduce(lax.optimization_barrier(reduce(combine, starmap(term, blocks))))

    def add(index: Array, sums: Sum) -> Sum:
        part = turn(index)
        return sums.plus(part) if combine is jnp.add else Sum(combine(sums.total, part), sums.lost)

    if turns == 1:
        return turn(0)
    return lax.fori_loop(0, turns, add, Sum.of(jnp.zeros(d, working_dtype(values)), turns)).total


def _block(values: Any, row_weights: Array, index: Array, size: int) -> tuple[Array, Array]:
    """Its rows and their weights, which are 0 for rows of an earlier block."""
    start, unseen = block_at(index, size, len(values))
    rows = cut(values, start, size).astype(working_dtype(values))
    return rows, cut(row_weights, start, size) * unseen[:, None]
