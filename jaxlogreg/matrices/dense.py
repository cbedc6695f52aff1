"""X as one array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import starmap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.products import SLABS, exact_einsum, gram, sum_over_rows
from jaxlogreg.matrices.sums import Sum, longest_sum
from jaxlogreg.model.loops import apart

# Work that needs a changed X goes block by block, so that no second X is ever formed.
_BLOCK_ELEMENTS = 2**20
# Of one float32 product. Longer ones go block by block too, which keeps their digits.
_MOST_TERMS = 2**22
# Blocks that one turn of `_reduce_cells` reads side by side.
_ABREAST = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Matrix):
    """A C-ordered array. It is never transposed: on CPU that is ten times slower."""

    values: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def dtype(self) -> Any:
        """bfloat16 and float16 are stored as they are, and widened a block at a time."""
        return np.dtype(np.float32) if self.values.dtype.itemsize < 4 else self.values.dtype

    def times(self, weights: Array) -> Array:
        if self.values.dtype != self.dtype:
            return self._map_blocks(lambda block: Dense(block).times(weights))
        if weights.shape[1] == 1:
            return exact_einsum("nd,d->n", self.values, weights[:, 0])[:, None]
        return exact_einsum("nd,dk->nk", self.values, weights)

    def column_sums(self, row_weights: Array) -> Array:
        # An accelerator sums a matrix-vector product as a tree.
        is_tree = row_weights.shape[1] == 1 and jax.default_backend() != "cpu"
        is_long = self.shape[0] > _MOST_TERMS and self.dtype == np.float32 and not is_tree
        if is_long or self.values.dtype != self.dtype:
            return self._fold_blocks(
                lambda b, r: Dense(b).column_sums(r), row_weights, self._block_rows()
            )
        if row_weights.shape[1] == 1:  # On CPU, faster than a matrix of one column.
            return sum_over_rows("n,nd->d", row_weights[:, 0], self.values)[:, None]
        # Without the barrier, XLA would move the transpose onto X.
        return lax.optimization_barrier(sum_over_rows("nk,nd->kd", row_weights, self.values)).T

    def round_trip(
        self, weights: Array, respond: Callable[..., tuple], row_weights: Array, per_row: Any
    ) -> tuple[Array, Array, Any]:
        n, size = self.shape[0], self._block_rows()
        # Block by block, the second product finds X in the cache and no temporary is n long.
        if n < 8 * size or jax.default_backend() != "cpu":
            return super().round_trip(weights, respond, row_weights, per_row)

        def block_trip(index: Any) -> tuple:
            start, unseen = block_at(index, size, n)
            part = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
            # Else each product might cut its own copy of the block.
            block, rows = Dense(apart(part(self.values))), jax.tree.map(part, per_row)
            return Matrix.round_trip(block, weights, respond, part(row_weights) * unseen, rows)

        def add(index: Array, carry: tuple) -> tuple:
            column_sums, kept, sums = block_trip(index)
            kept = lax.dynamic_update_slice_in_dim(carry[1], kept, index * size, 0)
            return carry[0].plus((column_sums, sums)), kept

        column_sums, _, sums = jax.tree.map(jnp.zeros_like, jax.eval_shape(block_trip, 0))
        count = -(-n // size)
        first = Sum.of((column_sums, sums), count), jnp.zeros((n, weights.shape[1]), self.dtype)
        totals, kept = lax.fori_loop(0, count, add, first)
        return totals.total[0], kept, totals.total[1]

    def column_squares(self, row_weights: Array, center: Array) -> Array:
        if row_weights.shape[1] == 1:
            sums = self._reduce_cells(
                jnp.add, lambda x, r: r * (x - center[None]) ** 2, row_weights
            )
            return sums[:, None]

        def squares(block: Array, weights: Array) -> Array:
            return Dense((block - center[None]) ** 2).column_sums(weights)

        return self._fold_blocks(squares, row_weights, self._block_rows())

    def column_reach(self, among: Array, center: Array) -> Array:
        marks = among[:, None].astype(self.dtype)
        return self._reduce_cells(jnp.maximum, lambda x, m: m * jnp.abs(x - center[None]), marks)

    def row_squares(self, column_weights: Array, center: Array) -> Array:
        return self._map_blocks(lambda block: (block - center[None]) ** 2 @ column_weights)

    def gram(self, row_weights: Array, center: Array) -> Array:
        # With fewer rows, adding up the blocks would cost as much as multiplying them.
        size = self._block_rows(copies=row_weights.shape[1], at_least=2048)
        return self._fold_blocks(partial(gram, center), row_weights, size)

    def kernel(self, column_weights: Array, center: Array) -> Array:
        n, d = self.shape
        size = _equal_blocks(d, max(512, _BLOCK_ELEMENTS // n))

        def add(index: Array, total: Array) -> Array:
            start, unseen = block_at(index, size, d)
            part = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size, axis=-1)
            block = (part(self.values) - part(center)[None]) * jnp.sqrt(
                part(column_weights) * unseen
            )[None]
            return total + exact_einsum("nd,md->nm", block, block)

        return lax.fori_loop(0, -(-d // size), add, jnp.zeros((n, n), self.dtype))

    def constant_columns(self, among: Array) -> tuple[Array, Array]:
        n, size = self.shape[0], self._block_rows(copies=4)

        def compare(carry: tuple) -> tuple:
            start, same = carry
            part = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
            return start + size, same & ~(
                (part(self.values) != row[None]) & part(among)[:, None]
            ).any(0)

        index = among.argmax() if size == n else lax.cond(among[0], lambda: 0, among.argmax)
        row = lax.dynamic_index_in_dim(self.values, index, keepdims=False).astype(self.dtype)
        # Most columns vary in a few rows from all over, which spares the pass.
        stride = -(-n // min(size, n // 16 + 1, 2048))
        spread = partial(lax.slice_in_dim, start_index=0, limit_index=n, stride=stride)
        first = np.int32(0), ~((spread(self.values) != row[None]) & spread(among)[:, None]).any(0)
        return lax.while_loop(lambda c: (c[0] < n) & c[1].any(), compare, first)[1], row

    def take(self, rows: Any) -> "Dense":
        return Dense(jnp.take(self.values, rows, axis=0, mode="clip").astype(self.dtype))

    def take_columns(self, columns: Array) -> "Dense":
        # Cell by cell: on CPU, a gather of whole columns comes out transposed.
        return self.submatrix(jnp.arange(self.shape[0], dtype=jnp.int32), columns)

    def submatrix(self, rows: Array | None, columns: Array) -> "Dense":
        if len(columns) == self.shape[1]:
            return self if rows is None else self.take(rows)
        if rows is None:
            return self.take_columns(columns)
        cells = jnp.asarray(self.values).at[rows[:, None], columns[None]].get(mode="clip")
        return Dense(cells.astype(self.dtype))

    def _block_rows(self, copies: int = 1, at_least: int = 8) -> int:
        n, d = self.shape
        # An accelerator has no cache to fit, and starts each block's kernels at a cost.
        elements = _BLOCK_ELEMENTS * (1 if jax.default_backend() == "cpu" else 16)
        largest = min(max(at_least, elements // (d * copies)), longest_sum(self.dtype))
        equal = _equal_blocks(n, largest)
        return min(n, equal + -equal % SLABS)

    def _map_blocks(self, function: Callable[[Array], Array]) -> Array:
        n, size = self.shape[0], self._block_rows()

        def of_block(start: Any) -> Array:
            return function(lax.dynamic_slice_in_dim(self.values, start, size).astype(self.dtype))

        def fill(index: Array, values: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(values, of_block(index * size), index * size, 0)

        room = jnp.zeros((n, *jax.eval_shape(of_block, 0).shape[1:]), self.dtype)
        return lax.fori_loop(0, -(-n // size), fill, room)

    def _fold_blocks(
        self, term: Callable[[Array, Array], Array], row_weights: Array, size: int
    ) -> Array:
        n = self.shape[0]
        if size == n:
            return term(self.values.astype(self.dtype), row_weights)

        def block_term(index: Array) -> Array:
            return term(*self._block(index, size, row_weights))

        zeros, count = jnp.zeros_like(jax.eval_shape(block_term, 0)), -(-n // size)
        return lax.fori_loop(
            0, count, lambda i, sums: sums.plus(block_term(i)), Sum.of(zeros, count)
        ).total

    def _reduce_cells(
        self, combine: Any, term: Callable[[Array, Array], Array], row_weights: Array
    ) -> Array:
        """A ufunc's reduction down each column, over terms that are 0 in a row with no weight.

        Several blocks are combined cell by cell first. That reads X in place, and leaves less for
        the reduction, which on CPU is up to three times slower.
        """
        n, size = self.shape[0], self._block_rows(copies=_ABREAST)
        abreast = min(_ABREAST, -(-n // size))

        def add(index: Array, sums: Sum) -> Sum:
            blocks = (self._block(abreast * index + k, size, row_weights) for k in range(abreast))
            part = combine.reduce(lax.optimization_barrier(reduce(combine, starmap(term, blocks))))
            return (
                sums.plus(part) if combine is jnp.add else Sum(combine(sums.total, part), sums.lost)
            )

        zeros, turns = jnp.zeros(self.shape[1], self.dtype), -(-n // (size * abreast))
        return lax.fori_loop(0, turns, add, Sum.of(zeros, turns)).total

    def _block(self, index: Array, size: int, row_weights: Array) -> tuple[Array, Array]:
        """Its rows and their weights, which are 0 for rows of an earlier block."""
        start, unseen = block_at(index, size, self.shape[0])
        part = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        return part(self.values).astype(self.dtype), part(row_weights) * unseen[:, None]


def _equal_blocks(length: int, largest: int) -> int:
    """The size at which the last block repeats the least of the one before."""
    return -(-length // -(-length // largest))


def block_at(index: Array, size: int, length: int) -> tuple[Array, Array]:
    """A block's start, and which of its entries are new: the last overlaps the one before."""
    start = jnp.minimum(index * size, length - size)
    return start, start + jnp.arange(size) >= index * size
