"""X as one array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.bilinear import with_cpu_form
from jaxlogreg.matrices.blocks import (
    ABREAST,
    BLOCK_ELEMENTS,
    block_at,
    block_rows,
    cut,
    equal_blocks,
    fold_blocks,
    map_blocks,
    sum_cells,
    sum_turns,
    working_dtype,
)
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.products import exact_einsum, gram, sum_over_rows, symmetric
from jaxlogreg.matrices.sums import Sum
from jaxlogreg.model.loops import apart, on_cpu

# Of one float32 product. Longer ones go block by block, which keeps their digits.
_MOST_TERMS = 2**22
# From here `sum_cells` takes r·X up to twice as fast as XLA's own product.
_MANY_CELLS = 2**18
_RESPONSE_LOGITS = 2**16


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
        return working_dtype(self.values)

    def times(self, weights: Array) -> Array:
        if self.values.dtype != self.dtype:
            return map_blocks(lambda block: Dense(block).times(weights), self.values)
        if weights.shape[1] == 1:
            return exact_einsum("nd,d->n", self.values, weights[:, 0])[:, None]
        return exact_einsum("nd,dk->nk", self.values, weights)

    def column_sums(self, row_weights: Array) -> Array:
        is_lone = row_weights.shape[1] == 1 and self.cells >= _MANY_CELLS
        return (_lone_column_sums if is_lone else _column_sums)(self.values, row_weights)

    def round_trip(
        self, weights: Array, respond: Callable[..., tuple], row_weights: Array, per_row: Any
    ) -> tuple[Array, Array, Any]:
        n, width = self.shape[0], weights.shape[1]
        if n * width < 4 * _RESPONSE_LOGITS or not on_cpu():
            return super().round_trip(weights, respond, row_weights, per_row)
        # The first write to a long temporary takes more time than the arithmetic. So the rows
        # respond block by block, and what they keep takes the place of their products.
        size = min(max(_RESPONSE_LOGITS // width, 1024), block_rows(self.values, copies=1 / 4))
        size = min(n, size + -size % ABREAST)

        def respond_to(index: Any, products: Array) -> tuple:
            start, unseen = block_at(index, size, n)
            part = partial(cut, start_index=start, slice_size=size)
            old, rows = apart(part(products)).reshape(size, width), jax.tree.map(part, per_row)
            response, kept, sums = respond(old, part(row_weights) * unseen, rows)
            kept = apart(jnp.where(unseen[:, None], kept, old).reshape(size, *products.shape[1:]))
            column_sums = Dense(part(self.values)).column_sums(apart(response))
            return (column_sums, sums), lax.dynamic_update_slice_in_dim(products, kept, start, 0)

        def add(index: Array, carry: tuple) -> tuple:
            sums, products = respond_to(index, carry[1])
            return carry[0].plus(sums), products

        products, count = self.times(weights), -(-n // size)
        products = products[:, 0] if width == 1 else products  # Which spares XLA a copy.
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(respond_to, 0, products)[0])
        totals, kept = lax.fori_loop(0, count, add, (Sum.of(zeros, count), products))
        return totals.total[0], kept.reshape(n, width), totals.total[1]

    def column_squares(self, row_weights: Array, center: Array) -> Array:
        if row_weights.shape[1] == 1:
            return sum_cells(lambda x, r: r * (x - center[None]) ** 2, self.values, row_weights)

        def squares(block: Array, weights: Array) -> Array:
            return _column_sums((block - center[None]) ** 2, weights)

        return fold_blocks(squares, self.values, row_weights, block_rows(self.values))

    def row_squares(self, column_weights: Array, center: Array) -> Array:
        return map_blocks(lambda block: (block - center[None]) ** 2 @ column_weights, self.values)

    def gram(self, row_weights: Array, center: Array) -> Array:
        # With fewer rows, adding up the blocks would cost as much as multiplying them.
        size = block_rows(self.values, copies=row_weights.shape[1], at_least=2048)
        return fold_blocks(partial(gram, center), self.values, row_weights, size)

    def kernel(self, column_weights: Array, center: Array) -> Array:
        n, d = self.shape
        size = equal_blocks(d, max(512, BLOCK_ELEMENTS // n))

        def of_block(index: Array) -> Array:
            start, unseen = block_at(index, size, d)
            part = partial(cut, start_index=start, slice_size=size, axis=-1)
            block = (part(self.values) - part(center)[None]) * jnp.sqrt(
                part(column_weights) * unseen
            )[None]
            return symmetric(partial(exact_einsum, "nd,md->nm"), block, 0)

        return sum_turns(of_block, -(-d // size))

    def constant_columns(self, among: Array) -> tuple[Array, Array]:
        n, size = self.shape[0], block_rows(self.values, copies=4)

        def compare(carry: tuple) -> tuple:
            start, same = carry
            part = partial(cut, start_index=start, slice_size=size)
            # Tied to the loop, or XLA would compare a lone block even if no turn is taken.
            expected, same = apart((row, same))
            return start + size, same & _all_equal(part(self.values), expected, part(among))

        index = among.argmax() if size == n else lax.cond(among[0], lambda: 0, among.argmax)
        row = lax.dynamic_index_in_dim(self.values, index, keepdims=False).astype(self.dtype)
        # Most columns vary in a few rows from all over, which spares the pass.
        stride = -(-n // min(size, n // 16 + 1, 2048))
        spread = partial(lax.slice_in_dim, start_index=0, limit_index=n, stride=stride)
        first = np.int32(0), _all_equal(spread(self.values), row, spread(among))
        return lax.while_loop(lambda c: (c[0] < n) & c[1].any(), compare, first)[1], row

    def take(self, rows: Any) -> Dense:
        return Dense(jnp.take(self.values, rows, axis=0, mode="clip").astype(self.dtype))

    def take_columns(self, columns: Array) -> Dense:
        # Cell by cell: on CPU, a gather of whole columns comes out transposed.
        return self.submatrix(jnp.arange(self.shape[0], dtype=jnp.int32), columns)

    def submatrix(self, rows: Array | None, columns: Array) -> Dense:
        if len(columns) == self.shape[1]:
            return self if rows is None else self.take(rows)
        if rows is None:
            return self.take_columns(columns)
        cells = jnp.asarray(self.values).at[rows[:, None], columns[None]].get(mode="clip")
        return Dense(cells.astype(self.dtype))


def _all_equal(block: Array, row: Array, among: Array) -> Array:
    """For each column, whether the marked rows all hold this row's value."""
    return ~((block != row[None]) & among[:, None]).any(0)


def _column_sums(values: Array, row_weights: Array) -> Array:
    dtype = working_dtype(values)
    # A GPU or TPU sums a matrix-vector product as a tree.
    is_tree = row_weights.shape[1] == 1 and not on_cpu()
    is_long = len(values) > _MOST_TERMS and dtype == np.float32 and not is_tree
    if is_long or values.dtype != dtype:
        return fold_blocks(_column_sums, values, row_weights, block_rows(values))
    if row_weights.shape[1] == 1:  # On CPU, faster than a matrix of one column.
        return sum_over_rows("n,nd->d", row_weights[:, 0], values)[:, None]
    # Without the barrier, XLA would move the transpose onto X.
    return lax.optimization_barrier(sum_over_rows("nk,nd->kd", row_weights, values)).T


_lone_column_sums = with_cpu_form(_column_sums, partial(sum_cells, jnp.multiply))
