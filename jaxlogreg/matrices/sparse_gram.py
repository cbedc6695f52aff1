"""The Gram matrix of sparse X, from the pairs of entries that share a row."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.chunks import SAFE, Chunks, fold_items

if TYPE_CHECKING:
    from jaxlogreg.matrices.sparse import Sparse

MOST_ROWS = 2**21
"""Sums of so many keep 13 digits."""

_BLOCK_PAIRS = 2048
# If centring leaves less than this share of a column's squares, it has lost too many digits.
_LEAST_LEFT = 0.25


def gram_of_pairs(matrix: Sparse, row_weights: Array, center: Array) -> Array:
    """`Matrix.gram`. A column with no zeros is centred cell by cell, and the others in the sums."""
    is_full = matrix.full_columns((row_weights != 0).any(1))
    shift, center = center * is_full, center * ~is_full
    weights = _dithered(row_weights)
    products, sums = _sum_pairs(matrix, weights, shift)
    total = weights.sum(0, keepdims=True)
    border = sums - center[:, None] * total
    gram = products - center[:, None, None] * sums[None] - border[:, None] * center[None, :, None]
    gram = jnp.concatenate(
        [jnp.concatenate([gram, border[:, None]], 1), jnp.concatenate([border, total])[None]]
    )

    def redo(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """One column that is seldom zero, centred cell by cell."""
        gram, pending = carry
        j = pending.argmax()
        column = matrix.times((jnp.arange(len(center)) == j)[:, None].astype(gram.dtype))
        weighted = weights * (column - center[j])
        own = weighted.sum(0, keepdims=True)
        row = jnp.concatenate([matrix.shifted_sums(weighted, shift) - center[:, None] * own, own])
        row = row.at[j].set((weighted * (column - center[j])).sum(0))
        return gram.at[j].set(row).at[:, j].set(row), pending.at[j].set(-1)

    before, after = (jnp.abs(jnp.diagonal(part)) for part in (products, gram))
    left = jnp.where(before > 0, after[:, :-1] / before, 1).min(0)
    # The worst goes last, since where two such columns meet, the later one's entry stays.
    pending = jnp.where(left < _LEAST_LEFT, left, -1)
    gram, _ = lax.while_loop(lambda carry: carry[1].max() >= 0, redo, (gram, pending))
    return gram.swapaxes(1, 2)


def _dithered(row_weights: Array) -> Array:
    """Each changed by about the rounding of their sum.

    Equal weights would all round the same way as they join a long sum, and collinear columns would
    then seem to differ. A change of the weights leaves such columns collinear.
    """
    n = len(row_weights)
    noise = jnp.arange(n, dtype=row_weights.dtype) * 5**0.5 % 1 - 0.5
    return row_weights * (1 + 4 * n * jnp.finfo(row_weights.dtype).eps * noise[:, None])


def _sum_pairs(matrix: Sparse, row_weights: Array, shift: Array) -> tuple[Array, Array]:
    """Σᵢ rᵢₖ·xᵢ·xᵢᵀ as (d, d, K) and Σᵢ rᵢₖ·xᵢ, with the shift taken off nonzero entries."""
    (n, d), (firsts, counts), size = matrix.shape, matrix.row_spans(), matrix.chunks.size

    def entries(chunks: Chunks) -> tuple[Array, Array]:
        """Turned, since short rows do not vectorise, and gathered once for all their products."""
        return lax.optimization_barrier((chunks.shifted(shift).T, chunks.columns.T))

    def add_within(sums: tuple[Array, Array], chunks: Chunks) -> tuple[Array, Array]:
        """Of one chunk's entries, i and j with i ≤ j."""
        (values, columns), (i, j) = entries(chunks), np.triu_indices(size)
        weighted = lax.optimization_barrier(values[:, :, None] * chunks.of_rows(row_weights)[None])
        terms = weighted[i] * (np.where(i == j, 0.5, 1)[:, None] * values[j])[:, :, None]
        half = sums[0].at[columns[i] * jnp.uint32(d) + columns[j]].add(terms, mode=SAFE)
        return half, sums[1].at[columns].add(weighted, mode=SAFE)

    def add_between(half: Array, rows: Array, pair: Array, is_real: Array) -> Array:
        """Of the pairs of one row's chunks, a and b with b < a."""
        a = ((jnp.sqrt(8.0 * pair + 1) + 1) / 2).astype(pair.dtype)
        places = lax.optimization_barrier(firsts[rows][None] + jnp.stack([a, pair - _pairs_of(a)]))
        (left, down), (right, across) = (entries(matrix.chunks.take(part)) for part in places)
        weights = row_weights[rows] * is_real[:, None]
        weighted = lax.optimization_barrier(left[:, :, None] * weights[None])
        terms = weighted[:, None] * right[None, :, :, None]
        return half.at[down[:, None] * jnp.uint32(d) + across[None]].add(terms, mode=SAFE)

    zeros = jnp.zeros((d * d, row_weights.shape[1]), matrix.dtype)
    half, sums = matrix.fold(add_within, (zeros, zeros[:d]))
    pairs = _pairs_of(counts.astype(jnp.int64))
    half = fold_items(add_between, half, pairs, min(_BLOCK_PAIRS, 2 * n)).reshape(d, d, -1)
    return half + half.swapaxes(0, 1), sums


def _pairs_of(count: Array) -> Array:
    return count * (count - 1) // 2
