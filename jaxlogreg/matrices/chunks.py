"""Sparse rows cut into chunks of equal length. A long row takes more, and so pads no other."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.host import aligned_empty, padded_length

USUAL_CHUNK = 8
BLOCK_CHUNKS = 2048
SAFE = "promise_in_bounds"


class Chunks(NamedTuple):
    values: Any
    """(C, entries a chunk), with 0 for padding."""
    columns: Any
    rows: Any
    """(C,), in order."""

    @property
    def size(self) -> int:
        return self.values.shape[1]

    def take(self, places: Array) -> Chunks:
        return Chunks(*(jnp.take(part, places, 0, mode="clip") for part in self))

    def shifted(self, shift: Array) -> Array:
        return self.values - (self.values != 0) * self.of_columns(shift)

    def of_rows(self, per_row: Array) -> Array:
        return jnp.asarray(per_row).at[self.rows].get(mode=SAFE)

    def of_columns(self, per_column: Array) -> Array:
        return jnp.asarray(per_column).at[self.columns].get(mode=SAFE)


def fold_items[T](
    add: Callable[[T, Array, Array, Array], T], first: T, counts: Array, size: int
) -> T:
    """Over rows with so many items each, in blocks of `size` items.

    `add` gets each item's row, its number within the row, and False if it only pads the block.
    """
    ends = jnp.cumsum(counts)

    def add_block(index: Array, carry: T) -> T:
        places = index * size + jnp.arange(size, dtype=ends.dtype)
        rows = jnp.minimum(jnp.searchsorted(ends, places, side="right"), len(ends) - 1)
        items = rows, places - (ends - counts)[rows], places < ends[-1]
        return add(carry, *lax.optimization_barrier(items))

    return lax.fori_loop(0 * ends[-1], -(-ends[-1] // size), add_block, first)


def pack(csr: Any, dtype: Any, length: int) -> tuple[Chunks, np.ndarray]:
    """The chunks, and the first one of each row up to `length`."""
    sizes = np.diff(csr.indptr)
    chunk = _chunk_size(sizes)
    counts = -(-sizes // chunk)
    starts = np.full(length + 1, counts.sum(), np.int32)
    starts[: len(sizes)] = counts.cumsum() - counts
    used, total = int(starts[-1]), _padded_chunks(int(starts[-1]))
    runs = np.stack([sizes, chunk * counts - sizes], axis=1).ravel()
    filled = np.tile([True, False], len(sizes)).repeat(runs)
    values, columns = (aligned_empty((total, chunk), kind) for kind in (dtype, np.uint32))
    for padded, entries in (values, csr.data), (columns.view(np.int32), csr.indices):
        padded[:] = 0
        padded[:used].reshape(-1)[filled] = entries[: csr.nnz]
    rows = aligned_empty((total,), np.uint32)
    rows[:used], rows[used:] = np.arange(len(sizes), dtype=np.uint32).repeat(counts), length - 1
    return Chunks(values, columns, rows), starts


def _chunk_size(row_sizes: np.ndarray) -> int:
    """The usual one, so that matrices share compilations, unless another saves much time.

    That is so for a large matrix whose rows are alike, as one-hot rows are.
    """
    if row_sizes.sum() < 2**17:
        return USUAL_CHUNK
    rows = np.bincount(row_sizes)
    lengths = np.flatnonzero(rows)

    def work(size: int) -> int:
        """Each chunk costs as much as two more entries."""
        return (size + 2) * int(-(-lengths // size) @ rows[lengths])

    best = min(range(1, 17), key=work)
    return best if work(best) < 0.85 * work(USUAL_CHUNK) else USUAL_CHUNK


def _padded_chunks(count: int) -> int:
    """So that similar matrices share a compilation."""
    if count <= 256:
        return 32 if count <= 32 else 256
    padded = padded_length(count)
    return padded if padded <= 4 * BLOCK_CHUNKS else -(-padded // BLOCK_CHUNKS) * BLOCK_CHUNKS
