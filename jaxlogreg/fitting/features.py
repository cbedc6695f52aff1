"""Reading X: an array, nested lists or a data frame."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

from jaxlogreg.fitting.checks import as_numbers
from jaxlogreg.fitting.precision import as_result, differentiable_dtype, has_jax_array, precision
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import upload
from jaxlogreg.model.params import Params
from jaxlogreg.solvers.control import is_traced

_BLOCK_CELLS = 2**20
# Numbers in these narrow types are all exact in float32.
_FITS_FLOAT32 = {"Boolean", "Int8", "Int16", "UInt8", "UInt16", "Float16", "Float32"}
_FLOAT_TYPES: dict[frozenset, np.dtype] = {}


class Features(NamedTuple):
    """X as the caller gave it. Nothing is copied before `matrix`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    """The narrowest float type that holds every column."""
    names: tuple | None
    read: Callable[[slice], Any]
    """Some rows as a NumPy array."""
    device_array: Any = None

    def matrix(self, dtype: Any, length: int) -> Dense:
        """X in this type. Host rows are copied and padded to `length`. A JAX array is neither."""
        if self.device_array is not None:
            return Dense(jnp.asarray(self.device_array, dtype))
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
        if found := self._first_cell(lambda block: ~np.isfinite(block)):
            raise ValueError(f"{found}. Impute or drop missing and infinite values first.")

    def require_squarable(self) -> None:
        limit = np.finfo(self.dtype).max ** 0.5
        if found := self._first_cell(lambda block: np.abs(block) > limit):
            raise ValueError(f"{found}, too large for {self.dtype} to square. Scale the column.")

    def _first_cell(self, is_bad: Callable[[np.ndarray], np.ndarray]) -> str | None:
        """The first bad cell, in words. A traced X cannot be searched."""
        if isinstance(self.device_array, jax.core.Tracer):
            return None
        for rows, block in self.blocks():
            if (bad := is_bad(block)).any():
                row, column = np.argwhere(bad)[0]
                name = column if self.names is None else repr(self.names[column])
                return f"X is {block[row, column]} at row {rows.start + row}, column {name}"
        return None


def read_features(X: Any, names: tuple | None = None) -> Features:
    """Check X's type and shape. Of a data frame, take the columns in `names` if given."""
    if type(X) is not np.ndarray and nw.dependencies.is_into_dataframe(X):
        features = _from_frame(X, names)
    elif hasattr(X, "toarray") or hasattr(X, "todense"):
        raise ValueError("X is sparse, and only dense data is supported. Pass X.toarray().")
    else:
        features = _from_array(X)
    if features.shape[1] == 0:
        raise ValueError("X has no columns. For a bias-only model, pass one column of zeros.")
    return features


def frame_like(X: Any, values: Any, names: tuple | None, keep_index: bool = True) -> Any:
    """The values as X's kind of data frame, if X is one and they are on the host."""
    if names is None or not isinstance(values, np.ndarray):
        return values
    if nw.dependencies.is_pandas_dataframe(X):
        index = X.index if keep_index else None
        return nw.get_native_namespace(X).DataFrame(values, index, list(names), copy=False)
    return nw.from_numpy(values, list(names), backend=nw.get_native_namespace(X)).to_native()


def column_names(y: Any) -> tuple | None:
    """Of a data frame with several columns."""
    names = tuple(y.columns) if hasattr(y, "columns") else ()
    return names if len(names) > 1 else None


def require_same_targets(params: Params, y: Any) -> None:
    if params.target_names is not None and column_names(y) not in (None, params.target_names):
        raise ValueError(f"y's columns must be the model's, in order: {list(params.target_names)}.")


def _from_array(X: Any) -> Features:
    array = X if isinstance(X, jax.Array) and X.dtype.kind != "c" else as_numbers("X", X)
    if array.ndim != 2:
        raise ValueError(
            f"X must have shape (rows, features), not {array.shape}. For one feature use "
            "X.reshape(-1, 1), for one row X.reshape(1, -1), and for images X.reshape(len(X), -1)."
        )
    widest_narrow = 2 if array.dtype.kind in "biu" else 4
    dtype = np.dtype(np.float32 if array.dtype.itemsize <= widest_narrow else np.float64)
    if isinstance(array, jax.core.Tracer):
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    if isinstance(array, jax.Array):
        return Features(array.shape, dtype, None, lambda rows: np.asarray(array)[rows], array)
    return Features(array.shape, dtype, None, array.__getitem__)


def _from_frame(X: Any, names: tuple | None) -> Features:
    frame = nw.from_native(X, eager_only=True)
    if names is not None and tuple(frame.columns) != names:
        present = set(frame.columns)
        if missing := [name for name in names if name not in present]:
            raise ValueError(f"X lacks columns that the model was fitted on: {missing}.")
        frame = frame.select(nw.col(*names))
    native = frame.to_native()
    dtype = _float_type(
        frame, frozenset(native.dtypes if hasattr(native, "dtypes") else native.schema.types)
    )

    def read(rows: slice) -> np.ndarray:
        whole = rows.indices(len(native)) == (0, len(native), 1)
        if nw.dependencies.is_pandas_dataframe(native):  # Else mixed columns become objects.
            return (native if whole else native.iloc[rows]).to_numpy(dtype, na_value=np.nan)
        return np.asarray((frame if whole else frame[rows]).to_numpy(), dtype)

    return Features(frame.shape, dtype, tuple(frame.columns), read)


def _float_type(frame: Any, native_types: frozenset) -> np.dtype:
    """Remembered, since reading a schema takes longer than predicting a few rows."""
    if native_types not in _FLOAT_TYPES:
        schema = frame.schema
        if other := [n for n, t in schema.items() if not (t.is_numeric() or t == nw.Boolean)]:
            raise ValueError(
                f"X has columns that are not numeric: {other}. Drop them, or encode them, "
                "as with pandas.get_dummies. Make sparse columns dense."
            )
        narrow = all(str(kind) in _FITS_FLOAT32 for kind in schema.values())
        _FLOAT_TYPES[native_types] = np.dtype(np.float32 if narrow else np.float64)
    return _FLOAT_TYPES[native_types]
