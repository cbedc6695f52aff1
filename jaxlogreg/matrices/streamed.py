"""X as blocks that are read afresh at every pass, so that it need not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import aligned_empty
from jaxlogreg.matrices.matrix import Matrix


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Streamed(Matrix):
    """Each block is a `Dense`, whose compiled methods do the work.

    Attributes:
        read: one pass, as slices of the rows with their blocks. The last block is padded.
        sample: the rows `at_hand`, which are evenly spread and need no pass.
        columns: the columns that this matrix stands for, if not all.
    """

    read: Callable[[], Iterator[tuple[slice, np.ndarray]]]
    length: int
    sample: np.ndarray
    sampled_rows: np.ndarray
    columns: Any = None

    on_host = True

    @property
    def at_hand(self) -> np.ndarray:
        return self.sampled_rows

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, self.sample.shape[1] if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> Any:
        return self.sample.dtype

    def pieces(self, per_row: Any, row_weights: Any) -> Iterator[tuple[Matrix, Any, Any, slice]]:
        per_row, row_weights = jax.tree.map(np.asarray, (per_row, row_weights))
        for rows, block in self.read():

            def part(
                values: Any, mode: Any = "edge", rows: slice = rows, size: int = len(block)
            ) -> Any:
                missing = [(0, size - len(values[rows]))] + [(0, 0)] * (values.ndim - 1)
                return np.pad(values[rows], missing, mode) if missing[0][1] else values[rows]

            weights = None if row_weights is None else part(row_weights, "constant")
            matrix = Dense(jax.device_put(self._narrowed(block)))
            yield matrix, jax.tree.map(part, per_row), weights, rows

    def times(self, weights: Array) -> Array:
        return self._stack(Dense.times, weights)

    def row_squares(self, column_weights: Array, center: Array) -> Array:
        return self._stack(Dense.row_squares, column_weights, center)

    def column_sums(self, row_weights: Array) -> Array:
        return self._sum(Dense.column_sums, row_weights)

    def column_squares(self, row_weights: Array, center: Array) -> Array:
        return self._sum(Dense.column_squares, row_weights, center)

    def gram(self, row_weights: Array, center: Array) -> Array:
        return self._sum(Dense.gram, row_weights, center)

    def kernel(self, column_weights: Array, center: Array) -> Array:
        raise NotImplementedError("A stream's rows cannot be set beside each other.")

    def round_trip(
        self, weights: Array, respond: Callable[..., tuple], row_weights: Array, per_row: Any
    ) -> tuple[Array, Array, Any]:
        kept, totals = aligned_empty((self.length, weights.shape[1]), self.dtype), None
        for block, own, shares, rows in self.pieces(per_row, row_weights):
            column_sums, values, sums = _call(
                Dense.round_trip, block, weights, respond, shares, own
            )
            kept[rows] = values[: rows.stop - rows.start]
            totals = _added(totals, (column_sums, sums))
        column_sums, sums = jax.tree.map(lambda total: jnp.asarray(total, self.dtype), totals)
        return column_sums, jax.device_put(kept), sums

    def constant_columns(self, among: Array) -> tuple[Array, Array]:
        marks = np.asarray(among)
        first = self.at_hand[marks[self.at_hand]][:1]
        row = self.take(first if len(first) else marks.argmax()[None]).values[0]
        varies = _call(_differs, Dense(self._narrowed(self.sample)), marks[self.at_hand], row)
        if not varies.all():
            varies = self._sum(_differs, marks, row) > 0
        return ~jnp.asarray(varies), row

    def take(self, rows: Any) -> Dense:
        rows = np.minimum(np.asarray(rows), self.length - 1)
        places = np.minimum(np.searchsorted(self.at_hand, rows), len(self.at_hand) - 1)
        taken = aligned_empty((len(rows), self.sample.shape[1]), self.dtype)
        if (self.at_hand[places] == rows).all():
            np.take(self.sample, places, 0, taken, "clip")
        else:
            order = np.argsort(rows)
            ascending = rows[order]
            for span, block in self.read():
                wanted = slice(*np.searchsorted(ascending, [span.start, span.stop]))
                taken[order[wanted]] = block[ascending[wanted] - span.start]
        return Dense(jax.device_put(self._narrowed(taken)))

    def take_columns(self, columns: Array) -> Streamed:
        chosen = np.asarray(columns)
        return replace(self, columns=chosen if self.columns is None else self.columns[chosen])

    def _narrowed(self, block: np.ndarray) -> np.ndarray:
        return block if self.columns is None else block.take(self.columns, 1)

    def _stack(self, method: Callable, *arguments: Any) -> Array:
        stacked = None
        for block, _, _, rows in self.pieces(None, None):
            values = _call(method, block, *arguments)
            if stacked is None:
                stacked = aligned_empty((self.length, *values.shape[1:]), values.dtype)
            stacked[rows] = values[: rows.stop - rows.start]
        return jax.device_put(stacked)

    def _sum(self, method: Callable, row_weights: Any, *arguments: Any) -> Array:
        total = None
        for block, _, weights, _ in self.pieces(None, row_weights):
            total = _added(total, _call(method, block, weights, *arguments))
        return jnp.asarray(total, self.dtype)


def _differs(block: Dense, among: Array, row: Array) -> Array:
    return ((block.values != row[None]) & among[:, None]).any(0)


def _added(total: Any, terms: Any) -> Any:
    """In float64, so that no number of blocks costs any digits."""
    terms = jax.tree.map(lambda term: term.astype(np.float64), terms)
    return terms if total is None else jax.tree.map(np.add, total, terms)


_compiled = jax.jit(lambda method, *arguments: method(*arguments), static_argnums=0)


def _call(method: Callable, *arguments: Any) -> Any:
    with jax.disable_jit(False):
        return jax.device_get(_compiled(method, *arguments))
