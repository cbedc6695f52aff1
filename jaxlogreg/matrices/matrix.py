"""What the solvers need of X, however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array


class Matrix(ABC):
    """An n × d matrix X. Each method reads it at most once, and none changes it.

    Subclasses are pytrees. One that cannot be read inside a compiled loop sets `on_host`,
    and the same solver steps then run from Python.
    """

    on_host: ClassVar[bool] = False

    @property
    def at_hand(self) -> Any:
        """Evenly spread rows that `take` finds cheaply, if it does not find all so."""
        return None

    @property
    def parts(self) -> int:
        """The number of devices that each hold as many rows as this."""
        return 1

    def readable(self) -> AbstractContextManager:
        """A scope in which compiled functions can read it: if need be, they run from Python."""
        return jax.disable_jit() if self.on_host else nullcontext()

    def sum_parts(self, value: Any) -> Any:
        """From a sum over this device's rows to the sum over all."""
        return value

    def max_parts(self, value: Array) -> Array:
        return value

    def pieces(self, per_row: Any, row_weights: Any) -> Iterator[tuple[Matrix, Any, Any, Any]]:
        """One pass in pieces that suit `take`, each with its rows' values, weights and slice.

        The slice is None if the piece is all there is.
        """
        yield self, per_row, row_weights, None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def dtype(self) -> Any: ...

    @abstractmethod
    def times(self, weights: Array) -> Array:
        """X·W, from (d, K) to (n, K)."""

    @abstractmethod
    def column_sums(self, row_weights: Array) -> Array:
        """Xᵀ·R, from (n, K) to (d, K)."""

    @abstractmethod
    def column_squares(self, row_weights: Array, center: Array) -> Array:
        """Σᵢ rᵢₖ·(xᵢⱼ - cⱼ)², from (n, K) to (d, K)."""

    @abstractmethod
    def row_squares(self, column_weights: Array, center: Array) -> Array:
        """Σⱼ aⱼ·(xᵢⱼ - cⱼ)², from (d,) to (n,)."""

    @abstractmethod
    def gram(self, row_weights: Array, center: Array) -> Array:
        """Σᵢ rᵢₖ·aᵢ·aᵢᵀ with aᵢ = (xᵢ - c, 1), from (n, K) to (d + 1, K, d + 1).

        With K = 1, no r is negative.
        """

    @abstractmethod
    def kernel(self, column_weights: Array, center: Array) -> Array:
        """Σⱼ aⱼ·(xᵢⱼ - cⱼ)·(xₗⱼ - cⱼ), from (d,) to (n, n). For wide matrices only."""

    @abstractmethod
    def constant_columns(self, among: Array) -> tuple[Array, Array]:
        """Which columns are constant in the rows that `among` (n,) marks, and one such row."""

    @abstractmethod
    def take(self, rows: Array) -> Matrix:
        """The given rows, in memory."""

    @property
    def cells(self) -> int:
        """The size of a dense matrix that takes as long to read."""
        return self.shape[0] * self.shape[1]

    @property
    def gram_share(self) -> float:
        """The time of `gram`, as a share of that for a dense matrix of this shape."""
        return 1

    @property
    def is_dense(self) -> bool:
        """Whether it takes as long to read as if every cell were stored."""
        return self.cells >= self.shape[0] * self.shape[1]

    def take_columns(self, columns: Array) -> Matrix:
        """The given columns, which are distinct. Only L1 fits of many columns need it."""
        raise NotImplementedError(f"{type(self).__name__} cannot choose columns.")

    def submatrix(self, rows: Array | None, columns: Array) -> Matrix:
        """These rows, or all, of these columns. If those are all, they are in order."""
        part = self if rows is None else self.take(rows)
        return part if len(columns) == self.shape[1] else part.take_columns(columns)

    def affine(self, coefficients: Array, offset: Array | None = None) -> Array:
        """X·W + b + offset, from W over b as one (d + 1, K) matrix."""
        values = self.times(coefficients[:-1]) + coefficients[-1:]
        return values if offset is None else values + offset

    def round_trip(
        self, weights: Array, respond: Callable[..., tuple], row_weights: Array, per_row: Any
    ) -> tuple[Array, Array, Any]:
        """X·W, then Xᵀ·R for an R that depends on it row by row. Two products, perhaps one read.

        `respond(X·W, row_weights, per_row)` is a pytree that may be called on any block of rows.
        It returns R, an array of the same shape to keep, and sums that rows of weight 0 do not
        change. The result is Xᵀ·R, the kept array and the sums.
        """
        response, kept, sums = respond(self.times(weights), row_weights, per_row)
        return self.column_sums(response), kept, sums

    def column_moments(self, row_weights: Array) -> tuple[Array, Array]:
        """Each column's mean and variance, for row weights (n,)."""
        row_weights = row_weights / jnp.maximum(
            self.sum_parts(row_weights.sum()), jnp.finfo(self.dtype).tiny
        )
        mean = self.column_sums(row_weights[:, None])[:, 0]
        constant, _ = jax.lax.stop_gradient(self).constant_columns(row_weights > 0)
        # A constant's mean may round, but its variance must be exactly 0.
        return mean, self.column_squares(row_weights[:, None], mean)[:, 0] * ~constant
