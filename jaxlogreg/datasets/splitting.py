"""A stratified split into training and test rows."""

from typing import Any

import jax
import numpy as np

from jaxlogreg.fitting.checks import as_numbers, require_same_index
from jaxlogreg.fitting.selection import Strata, draw, label_combinations, read_strata, take_rows
from jaxlogreg.model.params import Classes
from jaxlogreg.solvers.control import is_traced

_UNSTRATIFIED = " Pass stratify=False."


def train_test_split(
    X: Any, y: Any, *others: Any, test_size: float = 0.25, key: Any = None, stratify: bool = True
) -> tuple:
    """X_train, X_test, y_train, y_test, and then the two parts of each of `others`.

    Each class, or each combination of labels, is divided in the same proportion to within a row.
    Rows keep their order, and data frames their type and index.

    Args:
        others: more to split by row, such as weights.
        test_size: the test rows' share or, as an integer, their number.
        key: a PRNG key. None is a fixed seed.

    >>> *_, y_train, y_test = train_test_split(np.zeros((8, 1)), list("aaaabbbb"))
    >>> y_test.tolist()
    ['a', 'b']
    """
    tables = {"X": X, "y": y} | {f"others[{i}]": other for i, other in enumerate(others)}
    require_same_index(**tables)
    if is_traced(key, y):
        raise ValueError("y and key cannot be traced, since they set the sizes of the parts.")
    key = jax.random.key(0) if key is None else key
    strata = _strata(y, stratify)
    n = len(strata.indices)
    size = _test_rows(test_size, n)
    if stratify and np.shape(y)[1:] in ((), (1,)):
        _require_training_rows(strata, size)
    # Rounding the running total at a random phase is fair to small strata, and exact in sum.
    phase = int(draw(jax.random.bits, key, n + 1, np.uint32)[-1]) % n
    quotas = np.diff((strata.counts.cumsum() * size + phase) // n, prepend=0)
    test = strata.choose(key, quotas)
    parts = np.delete(np.arange(n), test), test
    return tuple(
        take_rows(name, table, rows, n) for name, table in tables.items() for rows in parts
    )


def _strata(y: Any, stratify: bool) -> Strata:
    if not stratify:
        return Strata(Classes([None]), np.zeros(len(y), np.uint8), np.array([len(y)]))
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        labels = as_numbers("y", y)
        if not ((labels == 0) | (labels == 1)).all():
            raise ValueError(f"y has several columns, and not only 0 and 1.{_UNSTRATIFIED}")
        y = label_combinations(labels == 1)
    return read_strata(y, _UNSTRATIFIED)


def _test_rows(test_size: Any, n: int) -> int:
    if isinstance(test_size, int | np.integer):
        size = int(test_size)
    elif isinstance(test_size, float | np.floating) and 0 < test_size < 1:
        size = int(np.ceil(round(float(test_size) * n, 6)))
    else:
        raise ValueError(f"test_size must be between 0 and 1, or a count, not {test_size!r}.")
    if not 0 < size < n:
        raise ValueError(f"test_size={test_size} of {n} rows leaves one of the parts empty.")
    return size


def _require_training_rows(strata: Strata, test_rows: int) -> None:
    n, k = len(strata.indices), strata.counts.argmin()
    if strata.counts[k] * (n - test_rows) < n:
        raise ValueError(
            f"Class {strata.classes[k]!r} has too few rows, {strata.counts[k]}, to be sure of one "
            "for training. Drop or merge it, or pass stratify=False."
        )
