"""Leaving a sparse X with fewer columns, in ways that do not change the fit."""

from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.fitting.sparse_features import (
    TINY_CELLS,
    SparseFeatures,
    read_sparse,
    without_duplicates,
)
from jaxlogreg.matrices.host import padded_length

# With more entries than this to a column, the columns cost little beside the passes.
_FEW_ENTRIES = 6
_LEAST_WIDTH = 512
# Copying X pays only if it leaves no more than this share of the columns.
_MOST_KEPT = 0.7
# Of entries whose squares neither overflow nor vanish.
_LARGEST = 1e100


class Narrowing(NamedTuple):
    """Column j of X is `factors[j]` times column `places[j]` of the narrow X, or is left out."""

    places: np.ndarray
    factors: np.ndarray
    """0 for a column that is left out. The squares of those with one place sum to 1."""
    sources: np.ndarray
    """For each narrow column, one of X's that it stands for. Empty ones follow, up to `width`."""
    width: int

    def of_matrix(self, X: Any) -> Any:
        # SciPy cannot index every type that it can store.
        widened = type(X)((X.data.astype(float, copy=False), X.indices, X.indptr), X.shape)
        kept = widened[:, self.sources]
        values = kept.data / self.factors[self.sources].take(kept.indices)
        return type(X)((values, kept.indices, kept.indptr), (X.shape[0], self.width))

    def of_strengths(self, strengths: np.ndarray) -> np.ndarray:
        return np.pad(
            strengths[self.sources], (0, self.width - len(self.sources)), constant_values=1
        )

    def widened(self, weights: np.ndarray, axis: int) -> np.ndarray:
        wide = weights.take(self.places, axis)
        wide *= self.factors.reshape(-1, *[1] * (weights.ndim - axis - 1))
        wide += 0.0  # Which turns -0 into 0.
        return wide


def suits_narrowing(solver: Any) -> bool:
    """The steps of a caller's optimizer would change with the columns."""
    return getattr(solver, "descends", False) or getattr(solver, "handles_l1", False)


def narrowed(
    features: SparseFeatures, thresholds: np.ndarray | None, weights: Any, may_merge: bool
) -> tuple[SparseFeatures, Narrowing | None]:
    """X without its empty columns and, as far as the penalty allows, its rare ones.

    Args:
        thresholds: the L1 penalty, if no row's slope can exceed 1.
        weights: of the rows, or None if they are equal.
        may_merge: whether the penalty is one and the same ridge on every column.
    """
    n, d = features.shape
    if features.source is None or n * d <= TINY_CELLS:
        return features, None
    if thresholds is None and features.source.nnz > _FEW_ENTRIES * d:
        return features, None
    X = without_duplicates(features.source)
    if thresholds is not None:  # No gradient exceeds Σ sᵢ·|xᵢⱼ|.
        sizes = type(X)((np.abs(X.data, dtype=float), X.indices, X.indptr), X.shape)
        weights = np.full(n, 1 / n) if weights is None else weights
        narrowing = _keeping(~(weights @ sizes < thresholds))
    else:
        counts = np.bincount(X.indices[: X.nnz], minlength=d)
        narrowing = _merging(X, counts) if may_merge else _keeping(counts > 0)
    if narrowing.width > _MOST_KEPT * d:
        return features, None
    return read_sparse(narrowing.of_matrix(X)), narrowing


def _keeping(is_kept: np.ndarray) -> Narrowing:
    sources, places = np.flatnonzero(is_kept), np.zeros(len(is_kept), np.int32)
    places[sources] = np.arange(len(sources))
    # One of a few widths, so that different penalties share a compilation.
    width = max(_LEAST_WIDTH, 1 << len(sources).bit_length())
    return Narrowing(places, is_kept.astype(float), sources, width)


def _merging(X: Any, counts: np.ndarray) -> Narrowing:
    """The columns that only one row has become one: a ridge keeps their weights in proportion."""
    entries = np.flatnonzero((counts == 1).take(X.indices[: X.nnz]))
    sizes = np.abs(X.data[entries], dtype=float)
    entries = entries[(sizes < _LARGEST) & (sizes > 1 / _LARGEST)]
    lone, values = X.indices[entries], X.data[entries].astype(float)
    per_row = np.diff(entries.searchsorted(X.indptr))
    per_row = per_row[per_row > 0]
    firsts = per_row.cumsum() - per_row

    is_kept = counts > 0
    is_kept[lone], is_kept[lone[firsts]] = False, True
    places, factors, sources, _ = _keeping(is_kept)
    places[lone] = places[lone[firsts]].repeat(per_row)
    factors[lone] = values / np.sqrt(np.add.reduceat(values**2, firsts)).repeat(per_row)
    return Narrowing(places, factors, sources, max(_LEAST_WIDTH, padded_length(len(sources))))
