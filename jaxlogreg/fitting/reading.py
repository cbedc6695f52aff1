"""Reading X: an array, nested lists, a data frame or a sparse matrix."""

from typing import Any

import jax
import narwhals as nw
import numpy as np

from jaxlogreg.fitting.checks import as_numbers, is_real
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.sparse_features import read_sparse
from jaxlogreg.matrices.sparse import Sparse
from jaxlogreg.model.params import Params

# Numbers in these narrow types are all exact in float32.
_FITS_FLOAT32 = {"Boolean", "Int8", "Int16", "UInt8", "UInt16", "Float16", "Float32"}
_FLOAT_TYPES: dict[frozenset, np.dtype] = {}


def read_features(X: Any, names: tuple | None = None) -> Features:
    """Check X's type and shape. Of a data frame, take the columns in `names` if given."""
    if type(X) is not np.ndarray and nw.dependencies.is_into_dataframe(X):
        features = _from_frame(X, names)
    elif isinstance(X, Sparse) or hasattr(X, "todense"):
        features = read_sparse(X)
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
    array = X if isinstance(X, jax.Array) and is_real(X.dtype) else as_numbers("X", X)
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
    types = getattr(native, "dtypes", None)
    dtype = _float_type(frame, frozenset(native.schema.types if types is None else types))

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
