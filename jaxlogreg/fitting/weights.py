"""Sample and class weights, as one weight per row."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series

from jaxlogreg.fitting.checks import Checks, as_numbers, namespace, require_rows
from jaxlogreg.fitting.labels import brief
from jaxlogreg.fitting.targets import Targets
from jaxlogreg.model.families import BINARY, CLASSIFIERS, MULTILABEL
from jaxlogreg.model.params import Classes

_ALL_ZERO = "Every row has weight 0. Some weights must be above zero."


def read_sample_weight(sample_weight: Any, n: int, checks: Checks, of: str = "X") -> Any:
    """Floats of shape (n,) on the caller's scale, or None."""
    if sample_weight is None:
        return None
    weights = as_numbers("sample_weight", sample_weight)
    weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
    require_rows("sample_weight", weights, n, of)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have shape (n,), not {weights.shape}.")
    checks.non_negative("sample_weight", weights, "row")
    checks.require(weights.any(), lambda _: _ALL_ZERO)
    if isinstance(weights, np.ndarray):
        return weights.astype(np.float64, copy=False)
    return weights if weights.dtype == np.float64 else weights.astype(np.float32)


def are_frequencies(weights: np.ndarray, stated: bool | None) -> bool:
    """Whether each weight counts observations. Unless that is stated, whole numbers do."""
    if stated is None and (weights % 1).any():
        raise ValueError(
            "sample_weight holds fractions. Pass frequency_weights=False if they are sampling "
            "weights, whose scale means nothing, or True if their sum counts the observations."
        )
    return stated is None or bool(stated)


def weigh_rows(
    targets: Targets, sample_weight: Any, class_weight: Any, checks: Checks
) -> tuple[Targets, Any]:
    """Weights that sum to 1, or None if all are equal. Class weights also tilt soft targets."""
    weights = read_sample_weight(sample_weight, len(targets.values), checks)
    if weights is not None:
        weights = _normalized(weights, checks)
    if class_weight is None:
        return targets, weights

    factors = _class_factors(targets, weights, class_weight, checks)
    if targets.are_indices:
        xp = namespace(factors, targets.values)
        if xp is np:
            row_factors = factors[targets.values]
        else:  # A gather would have to be told how its result is sharded.
            chosen = targets.values[:, None] == np.arange(len(factors), dtype=np.int32)[None]
            row_factors = (chosen * factors[None]).sum(1)
    else:
        # A soft target is a row of each class, weighted by its probability.
        masses = _class_probabilities(targets) * factors[None]
        row_factors = masses.sum(1)
        tilted = masses / namespace(masses).where(row_factors > 0, row_factors, 1)[:, None]
        targets = targets._replace(values=tilted[:, 1] if targets.family is BINARY else tilted)
    return targets, _normalized(row_factors if weights is None else weights * row_factors, checks)


def require_every_class(targets: Targets, weights: Any, checks: Checks) -> None:
    """The bias of a class that never occurs has no optimum, whatever the penalty."""
    if targets.family in CLASSIFIERS:
        classes = _classes(targets)
        checks.require(
            _occurs(targets, weights),
            lambda k: (
                f"Class {classes[k[0]]!r} has no rows, or none with any weight. Remove it from "
                "classes, num_classes or y's categories, along with its rows."
            ),
        )
    elif targets.family is MULTILABEL:
        both = _total(targets.values, weights) > 0, _total(1 - targets.values, weights) > 0
        checks.require(
            both[0] & both[1],
            lambda k: f"Column {k[0]} of y is the same in every row that has weight. Drop it.",
        )


def _occurs(targets: Targets, weights: Any) -> Any:
    xp = namespace(targets.values, weights)
    if xp is np or targets.width > 1 or not targets.are_indices:
        return class_totals(targets, weights) > 0
    # Unlike sums, these need no temporary as large as a whole batch's labels.
    counted = True if weights is None else weights > 0
    return xp.stack([((targets.values == k) & counted).any() for k in (0, 1)])


def _normalized(weights: Any, checks: Checks) -> Any:
    if isinstance(weights, np.ndarray):
        weights = weights.astype(np.float64, copy=False)
    largest = weights.max()
    checks.require(largest > 0, lambda _: _ALL_ZERO)
    weights = weights / largest  # So that the sum cannot overflow.
    return weights / weights.sum()


def _class_factors(targets: Targets, weights: Any, class_weight: Any, checks: Checks) -> Any:
    if targets.family not in CLASSIFIERS and not targets.are_indices:
        raise ValueError("class_weight needs one class per row. Use sample_weight instead.")
    classes = _classes(targets)
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(f'class_weight={class_weight!r} is unknown. Did you mean "balanced"?')
        totals = class_totals(targets, weights)
        return totals.sum() / len(classes) / namespace(totals).where(totals > 0, totals, 1)
    if is_pandas_series(class_weight):
        class_weight = class_weight.to_dict()
    if isinstance(class_weight, Mapping):
        if unknown := [label for label in class_weight if label not in classes]:
            raise ValueError(f"class_weight names {unknown}, but the classes are {brief(classes)}.")
        class_weight = [class_weight.get(label, 1.0) for label in classes]
    factors = as_numbers("class_weight", class_weight)
    if factors.shape != (len(classes),):
        raise ValueError(
            f"class_weight has shape {factors.shape}, but there are {len(classes)} classes."
        )
    checks.non_negative("class_weight", factors, "class")
    return factors


def _classes(targets: Targets) -> Classes:
    return targets.classes or Classes(range(max(targets.width, 2)))


def _class_probabilities(targets: Targets) -> Any:
    values = targets.values
    return values if values.ndim == 2 else namespace(values).stack([1 - values, values], axis=1)


def class_totals(targets: Targets, weights: Any) -> Any:
    """The weight of each class or label."""
    if not targets.are_indices:
        return _total(_class_probabilities(targets), weights)
    count = max(targets.width, 2)
    if count == 2 and weights is None and namespace(targets.values) is np:
        positives = np.count_nonzero(targets.values)  # Far faster than counting by bins.
        return np.array([len(targets.values) - positives, positives])
    if namespace(targets.values, weights) is np:
        return np.bincount(targets.values, weights, minlength=count)
    return _total(targets.values[:, None] == np.arange(count, dtype=np.int32)[None], weights)


def _total(columns: Any, weights: Any) -> Any:
    return (columns if weights is None else weights[:, None] * columns).sum(0)
