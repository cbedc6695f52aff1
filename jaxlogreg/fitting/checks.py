"""Reading small arguments, and checking values whether they are concrete or traced."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from narwhals.dependencies import (
    is_pandas_dataframe,
    is_pandas_series,
    is_pyarrow_chunked_array,
    is_pyarrow_table,
)

from jaxlogreg.fitting.precision import settled
from jaxlogreg.solvers.control import is_traced


def is_remote(array: Any) -> bool:
    """Whether other processes hold parts of it, so that it cannot come to this host."""
    if type(array) is np.ndarray or isinstance(array, jax.core.Tracer):
        return False
    is_jax = isinstance(array, jax.Array)
    return is_jax and not (array.is_fully_addressable or array.is_fully_replicated)


def stays_in_jax(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer) or is_remote(array)


def namespace(*arrays: Any) -> Any:
    """NumPy for concrete arrays, which keeps them concrete even inside the caller's `jit`."""
    return jnp if any(map(stays_in_jax, arrays)) else np


def as_array(name: str, value: Any) -> Any:
    """A NumPy array in which masked cells are NaN, unless it must stay in JAX."""
    if type(value) is np.ndarray:
        return value
    if stays_in_jax(value):
        return settled(value)
    if isinstance(value, np.ma.MaskedArray):
        return value.astype(float).filled(np.nan) if np.ma.is_masked(value) else value.data
    if is_pyarrow_table(value) and any(column.null_count for column in value.columns):
        return np.column_stack([as_array(name, column) for column in value.columns])
    if is_pyarrow_chunked_array(value) and value.null_count:
        value = value.to_pylist()  # Its own conversion turns a categorical's nulls into a category.
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(jax.tree.map(settled, value))
    except TypeError as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from error
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from error


def is_real(dtype: Any) -> bool:
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return is_plain or jnp.issubdtype(dtype, jnp.floating)


def as_numbers(name: str, value: Any) -> Any:
    """Like `as_array`, for an argument that must hold real numbers."""
    array = as_array(name, value)
    if array.dtype == object:
        for place, cell in np.ndenumerate(array):
            if not isinstance(cell, int | float | np.number | np.bool_):
                raise ValueError(f"{name} must hold numbers, but has {cell!r:.80}{at(place)}.")
        return array.astype(float)
    if not is_real(array.dtype):
        kind = "text" if getattr(array.dtype, "kind", None) in ("U", "S", "T") else array.dtype
        raise ValueError(f"{name} must hold real numbers, not {kind}. Convert or encode it first.")
    return array


def at(place: tuple[int, ...], axes: tuple[str, ...] = ("row", "column")) -> str:
    """' at row 3, column 1', or nothing for a scalar."""
    words = ", ".join(f"{axis} {index}" for axis, index in zip(axes, place, strict=False))
    return f" at {words}" if words else ""


class Checks:
    """A failed check raises if its values are concrete. If traced, it clears `valid`."""

    def __init__(self) -> None:
        self.valid: Any = True

    def require(self, ok: Any, complaint: Callable[[tuple[int, ...]], str]) -> None:
        """`complaint` gets the position of the first entry of `ok` that is false."""
        if isinstance(ok, jax.core.Tracer):
            self.valid = self.valid & ok.all()
        elif not ok.all():
            raise ValueError(
                complaint(tuple(map(int, np.unravel_index(int(ok.argmin()), ok.shape))))
            )

    def finite(self, name: str, values: Any) -> None:
        self.require(
            namespace(values).isfinite(values),
            lambda place: f"{name} is {values[place]}{at(place)}. It must be finite.",
        )

    def non_negative(self, name: str, values: Any, axis: str) -> None:
        self.require(
            (values >= 0) & (values < np.inf),
            lambda place: (
                f"{name} is {values[place]}{at(place, (axis,))}. It must be finite and at least 0."
            ),
        )

    def poisoned(self, values: Any) -> Any:
        """The values, or NaN if a traced check failed."""
        return values * jnp.where(self.valid, 1, jnp.nan) if is_traced(self.valid) else values


def require_some_rows(count: int) -> None:
    if count == 0:
        raise ValueError("X has no rows. Check the step that loads or filters it.")


def require_rows(name: str, array: Any, n: int, of: str = "X") -> None:
    if array.shape[:1] != (n,):
        raise ValueError(
            f"{of} has {n} rows, but {name} has shape {array.shape}. Give one per row."
        )


def require_same_index(**arguments: Any) -> None:
    """pandas aligns rows by index and arrays by position, so the two must agree."""
    indexed = [
        (name, value.index)
        for name, value in arguments.items()
        if value is not None
        and type(value) is not np.ndarray
        and (is_pandas_series(value) or is_pandas_dataframe(value))
    ]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if len(index) == len(first) and not index.equals(first):
            raise ValueError(
                f"{first_name} and {name} have different indexes. Align them, as with "
                f"{name}.loc[{first_name}.index], or pass {name}.to_numpy() to pair by position."
            )
