"""Adjusting a fitted model to how common its classes are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogreg.fitting.checks import Checks, as_numbers, namespace, require_same_index
from jaxlogreg.fitting.labels import as_labels, brief
from jaxlogreg.fitting.precision import as_result, has_jax_array, precision
from jaxlogreg.fitting.prediction import checked_family
from jaxlogreg.fitting.reading import require_same_targets
from jaxlogreg.fitting.targets import read_targets
from jaxlogreg.fitting.weights import class_totals, require_every_class, weigh_rows
from jaxlogreg.model.families import BINARY, MULTILABEL, SOFTMAX
from jaxlogreg.model.params import Params, classes_of, is_thresholded


def move_threshold(params: Params, y: Any, sample_weight: Any = None) -> Params:
    """The model, answering positive wherever its odds reach those of the training labels y.

    p / (1 - p) ≥ positives / negatives is the same as p ≥ the positives' share, which becomes the
    threshold. The probabilities do not change. A multilabel model gets one threshold a label.

    >>> move_threshold(Params(np.ones(1), 0.0), [0, 0, 0, 1]).threshold
    0.25
    """
    family = checked_family(params)
    if not is_thresholded(params):
        raise ValueError(
            "Only binary and multilabel models have a threshold. For more classes, "
            'correct_prior(params, y, "balanced") moves the predictions in the same way.'
        )
    shares = _shares(params, y, sample_weight, None, Checks())
    return params.with_threshold(shares if family is MULTILABEL else shares[1])


def correct_prior(
    params: Params,
    y: Any,
    actual: Any = None,
    *,
    sample_weight: Any = None,
    class_weight: Any = None,
) -> Params:
    """The model with the bias that suits the classes' real shares, not those that it was fitted on.

    Each class's logit gains log(actual share / fitted share). That restores calibrated
    probabilities after class weights, resampling or case-control sampling.

    Args:
        y, sample_weight, class_weight: what `fit` was given.
        actual: labels in their real proportions, such as y before resampling; a mapping from
            every label to its share; or "balanced". By default y without `class_weight`.

    >>> model = correct_prior(Params(np.ones(1), 0.0), [0, 1], actual={0: 0.9, 1: 0.1})
    >>> round(float(model.bias), 6)
    -2.197225
    """
    family, checks = checked_family(params), Checks()
    if family not in (BINARY, SOFTMAX):
        raise ValueError(f"Only binary and softmax models have a prior, not a {family.name} one.")
    if actual is None and class_weight is None:
        raise ValueError(
            "Pass the class_weight that fit was given, or the actual labels or shares."
        )
    fitted = _shares(params, y, sample_weight, class_weight, checks)
    if actual is None:
        real = _shares(params, y, sample_weight, None, checks)
    elif isinstance(actual, str | Mapping):
        real = _given_shares(params, actual, checks)
    else:
        labels = as_labels(actual)
        if labels.dtype.kind == "f":  # Shares in a list would pass for soft labels.
            advice = "actual must hold labels. Give shares as a mapping from labels."
            checks.require(labels % 1 == 0, lambda _: advice)
        try:
            real = _shares(params, actual, None, None, checks)
        except ValueError as error:
            raise ValueError(
                f"actual must be labels, or a dict of shares. As labels: {error}"
            ) from error
    shift = namespace(real, fitted).log(real / fitted)
    shift = shift[1] - shift[0] if family is BINARY else shift - shift.mean()
    bias = as_numbers("bias", params.bias)
    dtype = np.promote_types(bias.dtype, np.float32)
    bias = checks.poisoned(bias + shift).astype(dtype)
    with precision(dtype):
        return replace(params, bias=as_result(bias, has_jax_array(params)))


def _shares(params: Params, y: Any, sample_weight: Any, class_weight: Any, checks: Checks) -> Any:
    require_same_index(y=y, sample_weight=sample_weight)
    require_same_targets(params, y)
    family, labels, count = checked_family(params), as_labels(y), len(classes_of(params))
    if labels.ndim == 0 or len(labels) == 0:
        raise ValueError(f"Expected labels, one per row, not {y!r}.")
    targets = read_targets(labels, len(labels), family, params.classes, count, checks, False)
    targets, weights = weigh_rows(targets, sample_weight, class_weight, checks)
    require_every_class(targets, weights, checks)
    return class_totals(targets, weights) / (len(labels) if weights is None else 1)


def _given_shares(params: Params, actual: str | Mapping, checks: Checks) -> Any:
    classes = classes_of(params)
    if actual == "balanced":
        return np.ones(len(classes))
    if isinstance(actual, str) or set(actual) != set(classes):
        raise ValueError(
            f'actual must be "balanced", or give a share for each of {brief(classes)}: {actual!r}'
        )
    shares = as_numbers("actual", [actual[label] for label in classes])
    checks.require(
        (shares > 0) & (shares < np.inf),
        lambda k: f"actual gives {classes[k[0]]!r} the share {shares[k]}. It must be above 0.",
    )
    return shares
