"""Reading X: an array, nested lists or a data frame."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

from jaxlogreg.fitting.checks import as_numbers
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import upload
from jaxlogreg.model.params import Params

_SEARCH_CELLS = 2**20
# Numbers in these narrow types are all exact in float32.
_FITS_FLOAT32 = {"Boolean", "Int8", "Int16", "UInt8", "UInt16", "Float16", "Float32"}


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
        size = max(1, _SEARCH_CELLS // self.shape[1])
        for start in range(0, self.shape[0], size):
            block = self.read(slice(start, start + size))
            if (bad := is_bad(block)).any():
                row, column = np.argwhere(bad)[0]
                name = column if self.names is None else repr(self.names[column])
                return f"X is {block[row, column]} at row {start + row}, column {name}"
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
    schema = frame.schema
    if other := [n for n, kind in schema.items() if not (kind.is_numeric() or kind == nw.Boolean)]:
        raise ValueError(
            f"X has columns that are not numeric: {other}. Drop them, or encode them, "
            "as with pandas.get_dummies. Make sparse columns dense."
        )
    narrow = all(str(kind) in _FITS_FLOAT32 for kind in schema.values())
    dtype = np.dtype(np.float32 if narrow else np.float64)
    native = frame.to_native()

    def read(rows: slice) -> np.ndarray:
        if nw.dependencies.is_pandas_dataframe(native):  # Else mixed columns become objects.
            return native.iloc[rows].to_numpy(dtype, na_value=np.nan)
        return frame[rows].select(nw.all().cast(nw.Float64)).to_numpy()

    return Features(frame.shape, dtype, tuple(frame.columns), read)
