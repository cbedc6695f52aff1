"""Reading a sparse X."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.fitting.checks import require_some_rows
from jaxlogreg.fitting.features import Features
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import put_if_large, upload
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.sparse import Sparse
from jaxlogreg.solvers.control import is_traced

# Dense products are faster from this share of nonzero cells, and for any tiny matrix.
_DENSE_SHARE = 0.2
TINY_CELLS = 2**17
_SMALL_CELLS = 2**24


def sparse(X: Any) -> Sparse:
    """A SciPy sparse matrix as a pytree, which `jit` and `vmap` can take as X.

    Outside them, pass SciPy's matrix itself.

    >>> from scipy.sparse import eye_array
    >>> from jaxlogreg import Params, logits
    >>> jax.jit(logits)(Params(np.arange(3.0), 0.0), sparse(eye_array(3))).tolist()
    [0.0, 1.0, 2.0]
    """
    if isinstance(X, Sparse):
        return X
    if not hasattr(X, "tocsr"):
        raise ValueError(f"Expected a SciPy sparse matrix, not {type(X).__name__}.")
    features = read_sparse(X)
    require_some_rows(features.shape[0])
    features.require_finite()
    return Sparse.of(without_duplicates(features.source), np.float64, features.shape[0])


@dataclass(frozen=True)
class SparseFeatures(Features):
    """`source` is a CSR matrix, or None if `device_array` holds what `sparse` made."""

    source: Any = None

    @property
    def row_cells(self) -> int:
        return 1

    @property
    def size(self) -> int:
        return 0 if self.source is None else 2 * self.source.nnz

    def matrix(self, dtype: Any, length: int) -> Matrix:
        if self.source is None:
            X = jax.tree.map(jnp.asarray, self.device_array)
            return replace(X, chunks=X.chunks._replace(values=X.chunks.values.astype(dtype)))
        cells = prod(self.shape)
        if cells <= TINY_CELLS or cells <= min(self.source.nnz / _DENSE_SHARE, _SMALL_CELLS):
            return Dense(upload(self.read, self.shape, dtype, length))
        return put_if_large(Sparse.of(without_duplicates(self.source), dtype, length))

    def product(self, weights: np.ndarray) -> np.ndarray:
        return self.source @ weights

    def array(self) -> Any:
        self._require_small()
        return super().array()

    def blocks(self, width: int = 0) -> Iterator[tuple[slice, Any]]:
        self._require_small()
        return super().blocks(width)

    def _require_small(self) -> None:
        if self.source is None or prod(self.shape) > _SMALL_CELLS:
            raise ValueError(
                f"This would make the sparse X of shape {self.shape} dense. Pass X.toarray() if "
                "that is what you want. To scale columns, fit takes standardize=True."
            )

    def _first_cell(self, is_bad: Callable[[np.ndarray], np.ndarray]) -> str | None:
        if is_traced(self.device_array):
            return None
        if self.source is None:
            values, columns, rows = map(np.asarray, self.device_array.chunks)
            found = [
                (values[i, j], rows[i], columns[i, j]) for i, j in np.argwhere(is_bad(values))[:1]
            ]
        else:
            X = self.source
            places = np.flatnonzero(is_bad(X.data))[:1]
            found = [
                (X.data[i], X.indptr.searchsorted(i, "right") - 1, X.indices[i]) for i in places
            ]
        return "X is {} at row {}, column {}".format(*found[0]) if found else None


def read_sparse(X: Any) -> SparseFeatures:
    """In float64 whatever X's type: a column's entries are added one by one, which loses digits."""
    if isinstance(X, Sparse):
        dtype = X.dtype if is_traced(X) else np.float64
        return SparseFeatures(X.shape, np.dtype(dtype), None, _unreadable, X)
    if not hasattr(X, "tocsr"):
        raise ValueError(f"X is a {type(X).__name__}. Pass a SciPy sparse matrix, or jl.sparse(X).")
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be (rows, features) of real numbers, not {X.shape} of {X.dtype}.")
    if max(X.shape) >= 2**31:
        raise ValueError(f"X has shape {X.shape}, and the limit is 2³¹ rows or columns.")
    # Widened first, since summing the duplicates of small integers could wrap.
    csr = (X.astype(np.float64) if X.format == "coo" and X.dtype.kind in "iu" else X).tocsr()
    return SparseFeatures(
        X.shape, np.dtype(np.float64), None, lambda r: csr[r].toarray(), None, csr
    )


def _unreadable(rows: slice) -> Any:
    raise ValueError("This needs SciPy's matrix, not what jl.sparse made of it.")


def without_duplicates(csr: Any) -> Any:
    """Compiled code does not check its indices, so SciPy does it here."""
    if csr.nnz and not 0 <= csr.indices.min() <= csr.indices.max() < csr.shape[1]:
        raise ValueError(f"X has column indices outside its {csr.shape[1]} columns.")
    if csr.has_canonical_format:
        return csr
    csr = csr.astype(np.float64, copy=True)
    csr.sum_duplicates()
    return csr
