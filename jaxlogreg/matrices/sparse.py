"""X as its nonzero entries."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.blocks import block_at, equal_blocks, sum_turns
from jaxlogreg.matrices.chunks import BLOCK_CHUNKS, SAFE, Chunks, fold_items, pack
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.sparse_gram import MOST_ROWS, gram_of_pairs
from jaxlogreg.model.loops import on_cpu

# On CPU a stored entry costs about as much as this many cells of a dense matrix.
_CELLS_PER_ENTRY = 5
# And a product of two entries as much as this many multiply-adds of a dense Gram matrix.
_WORK_PER_PAIR = 60
_LANES = 4
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse(Matrix):
    """Rows cut into chunks of equal length. X·w gathers, and r·X scatters from the same arrays.

    A second layout by columns would make r·X a gather too, but takes as long to build as ten
    passes save, and twice the memory.

    Attributes:
        starts: (n + 1,), each row's first chunk.
        chosen: the rows that this matrix stands for, if not all.
    """

    chunks: Chunks
    starts: Any
    width: int = field(metadata=_STATIC)
    chosen: Any = None

    @classmethod
    def of(cls, csr: Any, dtype: Any, length: int) -> Sparse:
        """From a SciPy matrix with no duplicates, with empty rows added up to `length`."""
        return cls(*pack(csr, dtype, length), csr.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1 if self.chosen is None else len(self.chosen), self.width

    @property
    def dtype(self) -> Any:
        return self.chunks.values.dtype

    @property
    def cells(self) -> int:
        return _CELLS_PER_ENTRY * self.chunks.values.size * self.shape[0] // (len(self.starts) - 1)

    @property
    def gram_share(self) -> float:
        # Pairs are added one by one, which float32 cannot afford, into cells with 32-bit numbers.
        if self.dtype != np.float64 or self.width >= 2**16 or not on_cpu():
            return 1
        entries = self.chunks.values.size / (len(self.starts) - 1)
        # Finding and reading a row costs as much as a few more entries.
        share = _WORK_PER_PAIR * entries * (entries + 4) / 2 / self.width**2
        return share if share < 0.25 else 1  # They take a second more to compile.

    @property
    def sums_pairs(self) -> bool:
        """Whether `gram` works on the entries, and not on dense blocks."""
        return self.gram_share < 1

    def times(self, weights: Array) -> Array:
        weights, count = _in_lanes(jnp.asarray(weights)), weights.shape[1]

        def add(total: Array, chunks: Chunks) -> Array:
            # Unrolled: on CPU a sum over so short an axis is several times slower.
            sums = sum(
                chunks.values[:, i, None] * weights.at[chunks.columns[:, i]].get(mode=SAFE)
                for i in range(chunks.size)
            )
            return total.at[chunks.rows].add(sums, mode=SAFE, indices_are_sorted=True)

        zeros = jnp.zeros((self.shape[0], weights.shape[1]), self.dtype)
        if self.chosen is None and weights.shape[1] == 1:  # All at once, on every core.
            return add(zeros, self.chunks)
        return self.fold(add, zeros)[:, :count]

    def column_sums(self, row_weights: Array) -> Array:
        padded = _in_lanes(row_weights)
        sums = self._by_column(lambda c: c.values[:, :, None] * c.of_rows(padded)[:, None])
        return sums[:, : row_weights.shape[1]]

    def shifted_sums(self, row_weights: Array, shift: Array) -> Array:
        """`column_sums`, with each column's shift taken off its nonzero entries."""
        return self._by_column(
            lambda c: c.shifted(shift)[:, :, None] * c.of_rows(row_weights)[:, None]
        )

    def column_squares(self, row_weights: Array, center: Array) -> Array:
        padded, count = _in_lanes(row_weights), row_weights.shape[1]

        def terms(chunks: Chunks) -> Array:
            weights = (chunks.values != 0)[:, :, None] * chunks.of_rows(padded)[:, None]
            deviations = (chunks.values - chunks.of_columns(center))[:, :, None]
            return jnp.concatenate([weights * deviations**2, weights], axis=2)

        squares, stored = (s[:, :count] for s in jnp.split(self._by_column(terms), 2, axis=1))
        total = row_weights.sum(0, keepdims=True)
        # In a full column the zeros' weight is only rounding, which a large centre would blow up.
        rounding = min(self.shape[0], 2**12) * 16 * jnp.finfo(self.dtype).eps * total
        return squares + center[:, None] ** 2 * jnp.where(
            total - stored > rounding, total - stored, 0
        )

    def row_squares(self, column_weights: Array, center: Array) -> Array:
        def add(total: Array, chunks: Chunks) -> Array:
            x, c = chunks.values, chunks.of_columns(center)
            terms = chunks.of_columns(column_weights) * x * (x - 2 * c)
            return total.at[chunks.rows].add(sum(jnp.unstack(terms, axis=1)), mode=SAFE)

        of_zeros = jnp.full(self.shape[0], (column_weights * center**2).sum(), self.dtype)
        return jnp.maximum(self.fold(add, of_zeros), 0)

    def gram(self, row_weights: Array, center: Array) -> Array:
        (n, d), count, by_pairs = self.shape, row_weights.shape[1], self.sums_pairs
        size = equal_blocks(n, MOST_ROWS) if by_pairs else min(n, max(1024, 2**20 // d))

        def of_block(index: Array) -> Array:
            start, unseen = block_at(index, size, n)
            rows = start + jnp.arange(size, dtype=jnp.int32)
            weights = jnp.asarray(row_weights)[rows] * unseen[:, None]
            block = self if size == n else self._view(rows)
            if by_pairs:
                return gram_of_pairs(block, _in_lanes(weights), jnp.asarray(center))[:, :count]
            return block.dense().gram(weights, center)

        return sum_turns(of_block, -(-n // size))

    def kernel(self, column_weights: Array, center: Array) -> Array:
        n, d = self.shape
        if n * d <= max(self.cells, 2**23):
            return self.dense().kernel(column_weights, center)
        size = min(n, max(8, 2**21 // d))

        def fill(index: Array, kernel: Array) -> Array:
            rows = block_at(index, size, n)[0] + jnp.arange(size, dtype=jnp.int32)
            block = (self._view(rows).dense().values - center[None]) * column_weights[None]
            products = self.times(block.T).T - (block * center[None]).sum(1, keepdims=True)
            return lax.dynamic_update_slice_in_dim(kernel, products, rows[0], 0)

        return lax.fori_loop(0, -(-n // size), fill, jnp.zeros((n, n), self.dtype))

    def constant_columns(self, among: Array) -> tuple[Array, Array]:
        row = self._view(lax.argmax(among, 0, np.int32)[None]).dense().values[0]

        def repeats_row() -> Array:
            return self._count(among, lambda chunks: chunks.values == chunks.of_columns(row))

        stored, rows = self._count(among, lambda chunks: True), among.sum()
        # Only a full column can be a constant other than 0, and most matrices have none.
        same = lax.cond((stored == rows).any(), repeats_row, lambda: stored)
        return (stored == 0) | (same == rows), row

    def full_columns(self, among: Array) -> Array:
        """Those with no zero in the marked rows."""
        return self._count(among, lambda chunks: True) == among.sum()

    def take(self, rows: Array) -> Matrix:
        view = self._view(rows)
        is_crowded = 3 * view.cells >= len(rows) * self.width and not self.sums_pairs
        return view.dense() if is_crowded else view

    def take_columns(self, columns: Array) -> Sparse:
        """The other columns' entries stay, as zeros: it is the vectors that get shorter."""
        count, (values, old, rows) = len(columns), self.chunks
        places = jnp.arange(self.width, dtype=jnp.uint32) % count + count
        places = places.at[columns].set(jnp.arange(count, dtype=jnp.uint32))
        new = places.at[old].get(mode=SAFE)
        chunks = Chunks(values * (new < count), jnp.where(new < count, new, new - count), rows)
        return replace(self, chunks=chunks, width=count)

    def submatrix(self, rows: Array | None, columns: Array) -> Matrix:
        """In the form whose Gram matrix is quicker."""
        part = self if rows is None else self._view(rows)
        part = part if len(columns) == self.width else part.take_columns(columns)
        return part if part.sums_pairs else part.dense()

    def scaled(self, scale: Array) -> Sparse:
        """With each column multiplied by its scale."""
        values = self.chunks.values * self.chunks.of_columns(scale)
        return replace(self, chunks=self.chunks._replace(values=values))

    def row_spans(self) -> tuple[Array, Array]:
        """Each row's first chunk, and its number of chunks."""
        starts = jnp.asarray(self.starts)
        if self.chosen is None:
            return starts[:-1], jnp.diff(starts)
        return starts[self.chosen], starts[self.chosen + 1] - starts[self.chosen]

    def dense(self) -> Dense:
        def add(total: Array, chunks: Chunks) -> Array:
            return total.at[chunks.rows[:, None], chunks.columns].add(chunks.values, mode=SAFE)

        return Dense(self.fold(add, jnp.zeros(self.shape, self.dtype)))

    def _view(self, rows: Array) -> Sparse:
        rows = jnp.minimum(rows, self.shape[0] - 1).astype(jnp.int32)
        return replace(self, chosen=rows if self.chosen is None else self.chosen[rows])

    def _count(self, among: Array, counts: Callable[[Chunks], Any]) -> Array:
        """For each column, its nonzero entries in the marked rows for which `counts` holds."""

        def terms(chunks: Chunks) -> Array:
            counted = (chunks.values != 0) & chunks.of_rows(among)[:, None] & counts(chunks)
            return counted[:, :, None].astype(jnp.int32)

        return self._by_column(terms)[:, 0]

    def _by_column(self, terms: Callable[[Chunks], Array]) -> Array:
        """Terms (C, entries a chunk, K), summed over each column's entries."""
        like = jax.eval_shape(terms, self.chunks)
        zeros = jnp.zeros((self.width, like.shape[2]), like.dtype)
        # Float32 terms that join a long sum one by one lose their digits.
        in_stages = like.dtype == np.float32 and self.width <= 64 * BLOCK_CHUNKS

        def add(total: Array, chunks: Chunks) -> Array:
            sums = (zeros if in_stages else total).at[chunks.columns].add(terms(chunks), mode=SAFE)
            return total + lax.optimization_barrier(sums) if in_stages else sums

        return self.fold(add, zeros, BLOCK_CHUNKS // (4 if like.shape[2] > _LANES else 1))

    def fold[T](self, add: Callable[[T, Chunks], T], first: T, size: int = BLOCK_CHUNKS) -> T:
        """Over blocks of chunks, whose temporaries stay in the cache."""
        total = len(self.chunks.rows)
        if self.chosen is not None:
            return self._fold_chosen(add, first)
        if total % size or total <= 4 * size:
            return add(first, self.chunks)
        blocks = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), self.chunks)
        return lax.scan(lambda carry, block: (add(carry, block), None), first, blocks)[0]

    def _fold_chosen[T](self, add: Callable[[T, Chunks], T], first: T) -> T:
        """In time proportional to the chosen rows' own entries, whatever their lengths."""
        firsts, counts = self.row_spans()
        size = min(BLOCK_CHUNKS, self.cells // (_CELLS_PER_ENTRY * self.chunks.size) + 16)

        def add_block(carry: T, rows: Array, numbers: Array, is_real: Array) -> T:
            values, columns, _ = self.chunks.take(firsts[rows] + numbers)
            block = Chunks(jnp.where(is_real[:, None], values, 0), columns, rows)
            return add(carry, lax.optimization_barrier(block))

        return fold_items(add_block, first, counts, size)


def _in_lanes(values: Array) -> Array:
    """With zeros up to a width that vectorises, which on CPU halves a scatter's time."""
    count = values.shape[1]
    return values if count <= 2 else jnp.pad(values, ((0, 0), (0, -count % _LANES)))
