"""Dividing the rows for cross-validation."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogreg.fitting.checks import Checks, as_array, require_rows
from jaxlogreg.fitting.labels import as_labels, find_classes, require_no_missing
from jaxlogreg.fitting.selection import shuffled_rows
from jaxlogreg.model.limits import require_count


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def make_folds(folds: Any, strata: np.ndarray, groups: Any, key: Any, X: Any, y: Any) -> list[Fold]:
    """`strata` numbers the rows' classes from 0."""
    n, key = len(strata), jax.random.key(0) if key is None else key
    members = None if groups is None else numbered("groups", groups, n)
    if isinstance(folds, int | np.integer):
        require_count("folds", folds, at_least=2)
        units = n if members is None else int(members.max()) + 1
        if folds > units:
            what = "rows" if members is None else "groups"
            raise ValueError(f"There are only {units} {what}, too few for {folds} folds.")
        if members is None:
            return _from_numbers(_deal_rows(strata, int(folds), key))
        return _from_numbers(_deal_groups(strata, members, int(folds), key))
    if isinstance(folds, float | str) or not (hasattr(folds, "split") or np.iterable(folds)):
        raise ValueError(f"folds must be a count, a fold for each row, or pairs of rows: {folds!r}")
    if hasattr(folds, "split"):
        folds = folds.split(X, y, groups)
    folds = folds if hasattr(folds, "shape") else list(folds)
    if len(folds) and isinstance(next(iter(folds)), tuple | list):
        given = [Fold(*(_row_numbers(rows, n) for rows in pair)) for pair in folds]
    else:
        given = _from_numbers(numbered("folds", folds, n))
    for k, fold in enumerate(given):
        train, test = (rows if members is None else members[rows] for rows in fold)
        shared = np.intersect1d(train, test)
        if len(shared) or not (len(fold.train) and len(fold.test)):
            what = "rows" if members is None else "groups"
            raise ValueError(f"Fold {k} needs training and test {what}, and none that are both.")
    return given


def _deal_rows(strata: np.ndarray, count: int, key: Any) -> np.ndarray:
    """Like cards, class after class."""
    order = shuffled_rows(key, len(strata))
    numbers = np.empty(len(strata), int)
    numbers[order[np.argsort(strata[order], stable=True)]] = np.arange(len(strata)) % count
    return numbers


def _deal_groups(strata: np.ndarray, members: np.ndarray, count: int, key: Any) -> np.ndarray:
    """The largest group first, each to the fold that most lacks its classes."""
    sizes, totals = np.bincount(members), np.bincount(strata)
    classes_of = np.split(strata[np.argsort(members, stable=True)], sizes.cumsum()[:-1])
    order = shuffled_rows(key, len(sizes))
    shares, loads = np.zeros((len(totals), count)), np.zeros(count)
    numbers = np.empty(len(sizes), int)
    for group in order[np.argsort(-sizes[order], stable=True)]:
        classes = classes_of[group]
        gains = 1 / totals[classes]
        fold = numbers[group] = np.lexsort((loads, gains @ shares[classes]))[0]
        np.add.at(shares[:, fold], classes, gains)
        loads[fold] += sizes[group]
    return numbers[members]


def _from_numbers(numbers: np.ndarray) -> list[Fold]:
    return [
        Fold(np.flatnonzero(numbers != k), np.flatnonzero(numbers == k))
        for k in range(numbers.max() + 1)
    ]


def numbered(name: str, labels: Any, n: int) -> np.ndarray:
    labels = as_labels(labels, name)
    require_rows(name, labels, n)
    if labels.size != n:
        raise ValueError(f"{name} must hold one value per row, not shape {labels.shape}.")
    require_no_missing(labels.ravel(), Checks(), name)
    return find_classes(labels.ravel())[1].astype(int)


def _row_numbers(rows: Any, n: int) -> np.ndarray:
    rows = as_array("folds", rows)
    if rows.dtype == bool and rows.shape == (n,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (
        rows.size and not (rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < n)
    ):
        raise ValueError(f"Each part of a fold must hold row numbers from 0 to {n - 1}.")
    return rows.astype(int)
