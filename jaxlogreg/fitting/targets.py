"""Reading y, and choosing the family that suits it."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogreg.fitting.checks import Checks, as_numbers, at, namespace, require_rows, stays_in_jax
from jaxlogreg.fitting.labels import (
    Indices,
    as_labels,
    brief,
    categories_of,
    find_classes,
    match_classes,
    read_classes,
    require_no_missing,
)
from jaxlogreg.model.families import (
    BINARY,
    CLASSIFIERS,
    GAUSSIAN,
    MULTILABEL,
    ONE_VS_REST,
    SOFTMAX,
    Family,
)
from jaxlogreg.model.params import Classes


class Targets(NamedTuple):
    values: Any
    """Class indices, or numbers that the loss takes as they are."""
    are_indices: bool
    family: Family
    width: int
    """K, the number of logits per row."""
    classes: Classes | None


def read_targets(
    y: Any,
    n: int,
    family: Family | None,
    classes: Any,
    num_classes: int | None,
    checks: Checks,
    infer_classes: bool = True,
) -> Targets:
    """Without `infer_classes`, labels that no `classes` describe must be 0 to K - 1."""
    if isinstance(y, Indices):
        if family is GAUSSIAN:
            raise ValueError("y must hold real numbers, not labels.")
        y = y.among(read_classes(classes, num_classes)[0])
        return _from_indices(as_labels(y.values), family, y.classes, len(y.classes))
    values = as_labels(y)
    require_rows("y", values, n)
    if values.ndim > 2 or values.shape[1:] == (0,):
        raise ValueError(f"y must have shape (n,) or (n, K), not {values.shape}.")
    if values.shape[1:] == (1,):
        values = values[:, 0]
    classes, num_classes = read_classes(classes, num_classes)

    if family not in (None, MULTILABEL, *CLASSIFIERS) and (family is GAUSSIAN or not num_classes):
        values = as_numbers("y", values)
        checks.finite("y", values)
        return Targets(values, False, family, 1 if values.ndim == 1 else values.shape[1], None)
    if values.ndim == 2:
        return _from_columns(as_numbers("y", values), family, classes, num_classes, checks)

    traced = stays_in_jax(values)
    if not traced:
        require_no_missing(values, checks)
        classes = classes or (categories_of(y) if infer_classes else None)
    zero_one = classes in (None, (0, 1)) and num_classes in (None, 2)
    if zero_one and family in (None, BINARY) and _may_be_fractions(values):
        _require_probabilities(values, checks, ' For real-valued targets pass family="gaussian".')
        return Targets(values, False, BINARY, 1, classes)
    if classes is None and infer_classes and not traced:
        classes, indices = _infer_classes(values, num_classes, checks)
    else:
        indices = match_classes(values, classes or Classes(range(num_classes or 2)), checks)
    count = len(classes) if classes else num_classes or 2
    return _from_indices(indices, family, classes, count)


def _may_be_fractions(values: Any) -> bool:
    if values.dtype.kind in "biuOUSTMm":
        return False
    return isinstance(values, jax.core.Tracer) or bool(
        (values != namespace(values).rint(values)).any()
    )


def _require_probabilities(values: Any, checks: Checks, advice: str = "") -> None:
    checks.require(
        (values >= 0) & (values <= 1),
        lambda i: f"y is {values[i]}{at(i)}, which is no probability in [0, 1].{advice}",
    )


def _infer_classes(labels: np.ndarray, num_classes: int | None, checks: Checks) -> tuple:
    classes, indices = find_classes(labels)
    if any(isinstance(label, float) and not label.is_integer() for label in classes):
        raise ValueError(
            f"y holds fractions, {brief(classes)}, which are no class labels. Give probabilities "
            "as floats, with one column per class if there are more than two, or pass classes=."
        )
    if num_classes in (None, len(classes)):
        return classes, indices
    classes = Classes(range(num_classes))
    return classes, match_classes(labels, classes, checks)


def _from_indices(
    indices: Any, family: Family | None, classes: Classes | None, count: int
) -> Targets:
    if count == 1:
        raise ValueError(f"y holds a single class, {classes}. A fit needs at least two.")
    family = family or (BINARY if count == 2 else SOFTMAX)
    if family is BINARY and count > 2:
        raise ValueError(f'family="binary" needs 2 classes, but there are {count}. Use "softmax".')
    if family in (MULTILABEL, ONE_VS_REST):
        return Targets(indices, True, ONE_VS_REST, count, classes or Classes(range(count)))
    width = count if count > 2 or family is SOFTMAX else 1
    return Targets(indices, True, family, width, classes)


def _from_columns(
    values: Any, family: Family | None, classes: Classes | None, count: int | None, checks: Checks
) -> Targets:
    columns = values.shape[1]
    if family in (None, BINARY):
        raise ValueError(
            f'y has {columns} columns, so pass family="softmax" if each row has one class, '
            'family="multilabel" if it may have several, or family="gaussian".'
        )
    if family not in (SOFTMAX, MULTILABEL, ONE_VS_REST):
        checks.finite("y", values)
        return Targets(values, False, family, 1 if count == 2 else count or columns, classes)
    if count not in (None, columns):
        raise ValueError(f"y has {columns} columns, but there are {count} classes.")
    _require_probabilities(values, checks)
    if family is MULTILABEL and classes is not None:
        raise ValueError('classes= with family="multilabel" needs y as one label per row.')
    if family is not MULTILABEL:
        sums = values.sum(1)
        checks.require(
            abs(sums - 1) <= 1e-3,
            lambda i: (
                f"y sums to {sums[i]}{at(i)}, but class probabilities must sum to 1. "
                'If a row may have several labels, pass family="multilabel".'
            ),
        )
        values = values / sums[:, None]
    return Targets(values, False, family, columns, classes)
