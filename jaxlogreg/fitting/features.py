"""X as the caller gave it, and what can be done with it before it is a `Matrix`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.fitting.precision import as_result, differentiable_dtype, has_jax_array, precision
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import upload
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.sharded import Sharded, Spread
from jaxlogreg.solvers.control import is_traced, on_host

_BLOCK_CELLS = 2**20


@dataclass(frozen=True)
class Features:
    """X as the caller gave it. Nothing is copied before `matrix`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    """The narrowest float type that holds every column."""
    names: tuple | None
    read: Callable[[slice], Any]
    """Some rows as a NumPy array."""
    device_array: Any = None

    @property
    def is_padded(self) -> bool:
        """Whether `matrix` copies the rows, and so can add some."""
        return self.device_array is None

    @property
    def row_cells(self) -> int:
        """What a row of padding adds to each pass."""
        return self.shape[1]

    @property
    def size(self) -> int:
        """About how many numbers `matrix` copies."""
        return prod(self.shape)

    @property
    def checksums(self) -> list[int]:
        """Of rows that `matrix` does not hold."""
        return []

    @property
    def spread(self) -> Spread | None:
        return Spread.of(self.device_array) if isinstance(self.device_array, jax.Array) else None

    def matrix(self, dtype: Any, length: int) -> Matrix:
        """X in this type. Host rows are copied and padded to `length`. A JAX array is neither."""
        if self.device_array is not None:
            is_narrow = (
                self.device_array.dtype in (jnp.bfloat16, np.float16) and dtype == np.float32
            )
            values = self.device_array if is_narrow else jnp.asarray(self.device_array, dtype)
            return Dense(values) if self.spread is None else Sharded(values, self.spread)
        return Dense(upload(self.read, self.shape, dtype, length))

    def array(self) -> Any:
        """All rows as floats, on the host unless they are traced. It may be the caller's own."""
        if is_traced(self.device_array):
            return self.device_array.astype(self.dtype)
        return np.asarray(self.read(slice(None)), self.dtype)

    def blocks(self, width: int = 0) -> Iterator[tuple[slice, Any]]:
        """Slices with their rows, few enough for the cache even if they grow to `width` columns."""
        if is_traced(self.device_array):
            yield slice(None), self.device_array
            return
        size = max(256, _BLOCK_CELLS // max(self.shape[1], width))
        for start in range(0, max(self.shape[0], 1), size):
            yield slice(start, start + size), self.read(slice(start, start + size))

    def map_on_host(self, function: Callable[[np.ndarray], np.ndarray], width: int) -> np.ndarray:
        """A function of each row, block by block, so that X is never copied whole."""
        result = None
        for rows, block in self.blocks(width):
            values = function(block)
            if len(block) == self.shape[0]:
                return values
            if result is None:
                result = np.empty((self.shape[0], *values.shape[1:]), values.dtype)
            result[rows] = values
        assert result is not None
        return result

    def product(self, weights: np.ndarray) -> np.ndarray:
        """X·W on the host, in W's type."""
        if self.names is None and (whole := self.read(slice(None))).dtype == weights.dtype:
            return whole @ weights
        return self.map_on_host(lambda block: np.asarray(block, weights.dtype) @ weights, 0)

    def map(self, function: Callable[[Any], Any], width: int, *others: Any) -> Any:
        """`width` floats from each row, by a function of any array that may use `others`."""
        dtype = differentiable_dtype(self.dtype, self.device_array, *others)
        with precision(dtype):
            if self.device_array is None and not is_traced(others):
                values = self.map_on_host(
                    lambda block: np.asarray(function(np.asarray(block, dtype)), dtype), width
                )
                return as_result(values, has_jax_array(*others))
            source = self.array() if self.device_array is None else self.device_array
            return jnp.asarray(function(jnp.asarray(source, dtype))).astype(dtype)

    def require_finite(self) -> None:
        if found := self._first_cell(lambda block: ~(abs(block) < np.inf)):
            raise ValueError(f"{found}. Impute or drop missing and infinite values first.")

    def require_squarable(self) -> None:
        limit = np.finfo(self.dtype).max ** 0.5
        if found := self._first_cell(lambda block: abs(block) > limit):
            raise ValueError(f"{found}, too large for {self.dtype} to square. Scale the column.")

    def _first_cell(self, is_bad: Callable[[np.ndarray], np.ndarray]) -> str | None:
        """The first bad cell, in words. A traced X cannot be searched."""
        if isinstance(self.device_array, jax.core.Tracer):
            return None
        if self.spread is not None:  # Every process must get the same answer, and X stays put.
            with precision(self.dtype):
                found, *cell = on_host(_first_of(self.device_array, is_bad(self.device_array)))
            return self._cell(*cell) if not is_traced(found) and found else None
        for rows, block in self.blocks():
            if (bad := is_bad(block)).any():
                row, column = np.argwhere(bad)[0]
                return self._cell(block[row, column], rows.start + row, column)
        return None

    def _cell(self, value: Any, row: Any, column: Any) -> str:
        name = column if self.names is None else repr(self.names[column])
        return f"X is {value} at row {row}, column {name}"


@jax.jit
def _first_of(values: Any, bad: Any) -> tuple:
    rows, columns = (jnp.arange(size) for size in bad.shape)
    row = jnp.where(bad.any(1), rows, len(rows)).min()
    in_row = bad & (rows == row)[:, None]
    column = in_row.any(0).argmax()
    return bad.any(), jnp.where(in_row & (columns == column)[None], values, 0).sum(), row, column
