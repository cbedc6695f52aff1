"""Metrics of predicted probabilities, in the shapes that `predict_proba` gives.

Their columns are in the order of `classes`, else of y's categories, else of y's sorted labels.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlogreg.fitting.checks import namespace
from jaxlogreg.metrics.inputs import one_hot_as_classes, read_probabilities
from jaxlogreg.metrics.ranking import pooled
from jaxlogreg.metrics.sample import Sample, ratio, row_sums
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.params import Classes

Strategy = Literal["uniform", "quantile"]


class CalibrationCurve(NamedTuple):
    """For each bin: the mean probability, the share of positive rows, and the rows' weight."""

    predicted: Any
    observed: Any
    weight: Any


def log_loss(
    y: Any,
    probabilities: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    family: Literal["softmax", "multilabel"] | None = None,
) -> Any:
    """The mean of -log p, where p is the probability given to the truth.

    As in scikit-learn, p is raised to its type's epsilon. `jl.loss` works from the logits and
    needs no such floor. If y has several columns, `family` says whether they are one-hot rows
    or separate labels, whose losses are summed.

    >>> round(float(log_loss(["no", "yes"], [0.5, 0.5])), 6)
    0.693147
    """
    sample = read_probabilities(y, probabilities, sample_weight, classes)
    if sample.multilabel and family == "softmax":
        sample = one_hot_as_classes(sample, Classes(range(sample.width)))
    elif sample.multilabel and family != "multilabel":
        raise ValueError(
            f'y has {sample.width} columns, so pass family="softmax" if each row has one class, '
            'or family="multilabel" if it may have several.'
        )
    return sample.deliver(log_loss_of(sample))


def brier_score(
    y: Any, probabilities: Any, sample_weight: Any = None, *, classes: Any = None
) -> Any:
    """The mean squared error of the positive class's probability, or its sum over more columns."""
    sample = read_probabilities(y, probabilities, sample_weight, classes)
    return sample.deliver(brier_score_of(sample))


def calibration_curve(
    y: Any,
    probabilities: Any,
    sample_weight: Any = None,
    *,
    bins: int = 10,
    strategy: Strategy = "uniform",
    classes: Any = None,
) -> CalibrationCurve:
    """How often rows are positive, in bins of their probability.

    Bins have equal width, or with "quantile" equal weight, and include their upper edge. Empty
    ones are left out, or if traced, hold NaN. With more than two classes a row counts through its
    likeliest class, and with multilabel data through every label.
    """
    sample = read_probabilities(y, probabilities, sample_weight, classes)
    curve = calibration_of(sample, bins, strategy)
    if sample.xp is np:
        curve = CalibrationCurve(*(values[curve.weight > 0] for values in curve))
    return sample.deliver(curve)


def calibration_error(
    y: Any,
    probabilities: Any,
    sample_weight: Any = None,
    *,
    bins: int = 10,
    strategy: Strategy = "uniform",
    classes: Any = None,
) -> Any:
    """The expected calibration error: `calibration_curve`'s mean distance from the diagonal."""
    sample = read_probabilities(y, probabilities, sample_weight, classes)
    return sample.deliver(calibration_error_of(calibration_of(sample, bins, strategy)))


def log_loss_of(sample: Sample) -> Any:
    xp, given = sample.xp, sample.answers
    floor = float(np.finfo(given.dtype if given.dtype.kind == "f" else float).eps)
    if given.ndim > sample.truth.ndim:
        own = sample.floats(xp.take_along_axis(xp.asarray(given), sample.truth[:, None], axis=1))
    else:
        given = sample.floats(given)
        own = xp.where(sample.indicators(), given, 1 - given)
    return abs(sample.mean(xp.log(xp.maximum(own, floor))).sum())


def brier_score_of(sample: Sample) -> Any:
    sample = sample.binary()
    squares = (sample.floats(sample.answers) - sample.indicators()) ** 2
    return sample.mean(squares if squares.ndim == 1 else row_sums(squares))


def calibration_of(
    sample: Sample, bins: int = 10, strategy: Strategy = "uniform"
) -> CalibrationCurve:
    require_count("bins", bins)
    sample = _one_probability_a_row(sample.binary())
    given = sample.answers
    if strategy == "uniform":
        edges = np.linspace(0, 1, bins + 1)[1:-1]
    elif strategy == "quantile":
        edges = _quantiles(sample, bins)
    else:
        raise ValueError(f'strategy must be "uniform" or "quantile", not {strategy!r}.')
    places = namespace(edges, given).searchsorted(edges, given)
    misses, hits = sample.totals(2 * places + sample.indicators(), 2 * bins).reshape(-1, 2).T
    weight = misses + hits
    predicted = ratio(sample.totals(places, bins, given), weight, np.nan)
    return CalibrationCurve(predicted, ratio(hits, weight, np.nan), weight)


def calibration_error_of(curve: CalibrationCurve) -> Any:
    distances = namespace(*curve).where(curve.weight > 0, abs(curve.observed - curve.predicted), 0)
    return (curve.weight * distances).sum() / curve.weight.sum()


def _one_probability_a_row(sample: Sample) -> Sample:
    if sample.multilabel:
        return pooled(sample)
    if sample.answers.ndim == 1:
        return sample
    right = sample.truth == sample.answers.argmax(1)
    return sample.against_rest(right, sample.answers.max(1))


def _quantiles(sample: Sample, bins: int) -> Any:
    """The lowest probabilities that reach 1/bins, 2/bins and so on of the weight."""
    xp, given, steps = sample.xp, sample.answers, np.arange(1, bins)
    if sample.weights is None:
        return namespace(given).sort(given)[-(-steps * len(given) // bins) - 1]
    order = namespace(given).argsort(given, stable=False)
    reached = sample.floats(sample.weights)[order].cumsum()
    return xp.asarray(given[order])[xp.searchsorted(reached * bins, steps * reached[-1])]
