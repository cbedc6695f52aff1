"""Metrics of how scores order the rows: the ROC and precision-recall curves, and their areas.

A row is positive at a threshold if its score is at least that, so tied rows move together. Curves
have one point per distinct score, from the highest down, after one for an infinite threshold. With
traced scores they have n + 1 points, and tied rows repeat theirs.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogreg.fitting.checks import namespace
from jaxlogreg.metrics.confusion import Tally
from jaxlogreg.metrics.inputs import read_scores
from jaxlogreg.metrics.sample import Sample, ratio

AreaAverage = Literal["macro", "micro", "weighted"] | None


class RocCurve(NamedTuple):
    false_positive_rate: Any
    true_positive_rate: Any
    thresholds: Any


class PrecisionRecallCurve(NamedTuple):
    precision: Any
    recall: Any
    thresholds: Any


class Sweep(NamedTuple):
    """The weight of the positive and of the negative rows that reach each threshold."""

    thresholds: Any
    positives: Any
    negatives: Any

    def tally(self) -> Tally:
        reached = self.positives + self.negatives
        return Tally(self.positives, reached, self.positives[-1], reached[-1])

    def roc_curve(self) -> RocCurve:
        return RocCurve(_shares(self.negatives), _shares(self.positives), self.thresholds)

    def precision_recall_curve(self) -> PrecisionRecallCurve:
        precision = ratio(self.positives, self.positives + self.negatives, empty=1.0)
        return PrecisionRecallCurve(precision, _shares(self.positives), self.thresholds)

    def roc_auc(self) -> Any:
        x, y, _ = self.roc_curve()
        return ((x[1:] - x[:-1]) * (y[1:] + y[:-1])).sum() / 2

    def average_precision(self) -> Any:
        precision, recall, _ = self.precision_recall_curve()
        return ((recall[1:] - recall[:-1]) * precision[1:]).sum()


def roc_curve(y: Any, scores: Any, sample_weight: Any = None, *, classes: Any = None) -> RocCurve:
    """The false and the true positive rate at each threshold, for two classes."""
    sample = read_binary(y, scores, sample_weight, classes, needs_negatives=True)
    return sample.deliver(sweep(sample).roc_curve())


def precision_recall_curve(
    y: Any, scores: Any, sample_weight: Any = None, *, classes: Any = None
) -> PrecisionRecallCurve:
    """Precision and recall at each threshold, for two classes. It starts at precision 1."""
    sample = read_binary(y, scores, sample_weight, classes)
    return sample.deliver(sweep(sample).precision_recall_curve())


def roc_auc(
    y: Any,
    scores: Any,
    sample_weight: Any = None,
    *,
    average: AreaAverage = "macro",
    classes: Any = None,
) -> Any:
    """The chance that a positive row outranks a negative one. A tie counts half.

    Scores of shape (n, K) give each class against the rest, or each label. `average` is then
    None for all K values, "macro" for their mean, "weighted" for the mean by true rows, or
    "micro" for one curve of all the scores.

    >>> float(roc_auc([0, 1, 0, 1], [0.1, 0.5, 0.5, 0.9]))
    0.875
    """
    sample = read_scores(y, scores, sample_weight, classes).binary()
    return _area(sample, Sweep.roc_auc, average, needs_negatives=True)


def average_precision(
    y: Any,
    scores: Any,
    sample_weight: Any = None,
    *,
    average: AreaAverage = "macro",
    classes: Any = None,
) -> Any:
    """The area under the precision-recall curve, by steps. `average` is as for `roc_auc`.

    Joining the points by lines would overstate it.
    """
    sample = read_scores(y, scores, sample_weight, classes).binary()
    return _area(sample, Sweep.average_precision, average, needs_negatives=False)


def read_binary(
    y: Any, scores: Any, sample_weight: Any, classes: Any, needs_negatives: bool = False
) -> Sample:
    sample = read_scores(y, scores, sample_weight, classes).binary()
    if sample.answers.ndim == 2:
        raise ValueError(
            f"This needs one score a row, not {sample.width}. Take one class or label against the "
            "rest, as in y == label with scores[:, k]."
        )
    require_rows_to_rank(sample, needs_negatives)
    return sample


def require_rows_to_rank(sample: Sample, needs_negatives: bool) -> None:
    """Every column of scores needs positive rows, and perhaps negative ones too."""
    truth = sample.indicators().reshape(len(sample.truth), -1)

    def require(rows: Any, kind: str) -> None:
        def complaint(place: tuple[int, ...]) -> str:
            if sample.classes is None:
                return f"Column {place[0]} of y has no {kind} row with any weight. Drop it."
            label = sample.classes[place[0] if sample.answers.ndim == 2 else 1]
            return f"y has no {kind} row with any weight for class {label!r}, so no curve exists."

        weighed = rows if sample.weights is None else rows & (sample.weights > 0)[:, None]
        sample.checks.require(weighed.any(0), complaint)

    require(truth, "positive")
    if needs_negatives:
        require(~truth, "negative")


def sweep(sample: Sample) -> Sweep:
    """Of a sample with one score a row."""
    xp, scores, weights = sample.xp, sample.answers, sample.weights
    # Concrete scores are sorted as they are, and keep their digits whatever else is traced.
    order = namespace(scores).argsort(scores, stable=False)[::-1]
    if xp is np and weights is not None and not weights.all():
        order = order[weights[order] > 0]
    scores, positive = scores[order], sample.indicators()[order]
    ends = _ends_of_ties(scores)
    if weights is None:
        positives = positive.cumsum()[ends]
        negatives = ends + 1 - positives
    else:
        weights = sample.floats(weights)[order]
        positives, negatives = ((weights * rows).cumsum()[ends] for rows in (positive, ~positive))
    thresholds = _after(np.inf, scores[ends], scores.dtype if scores.dtype.kind == "f" else float)
    return Sweep(thresholds, _after(0, positives, float), _after(0, negatives, float))


def _after(first: float, rest: Any, dtype: Any) -> Any:
    return namespace(rest).concatenate([np.full(1, first, np.float32), rest], dtype=dtype)


def _ends_of_ties(ordered: Any) -> Any:
    """The last place of each run of equal scores: once a run, or if traced, once a row."""
    xp = namespace(ordered)
    is_end = xp.concatenate([ordered[1:] != ordered[:-1], np.ones(1, bool)])
    if xp is np:
        return np.flatnonzero(is_end)
    places = jnp.arange(len(ordered), dtype=jnp.int32)
    return lax.cummin(jnp.where(is_end, places, len(ordered)), reverse=True)


def _shares(running_total: Any) -> Any:
    """NaN if the total is 0."""
    total = running_total[-1]
    return running_total / namespace(total).where(total > 0, total, np.nan)


def _area(
    sample: Sample, area: Callable[[Sweep], Any], average: AreaAverage, needs_negatives: bool
) -> Any:
    if average not in ("macro", "micro", "weighted", None):
        raise ValueError(f'average must be "macro", "micro", "weighted" or None, not {average!r}.')
    if sample.answers.ndim == 2 and average == "micro":
        sample = pooled(sample)
    require_rows_to_rank(sample, needs_negatives)
    if sample.answers.ndim == 1:
        return sample.deliver(area(sweep(sample)))
    areas = sample.each_column(lambda column: area(sweep(column)))
    if average == "weighted":
        support = sample.sum(sample.indicators())
        return sample.deliver((areas * support).sum() / support.sum())
    return sample.deliver(areas if average is None else areas.mean())


def pooled(sample: Sample) -> Sample:
    """Every score as a row of its own."""
    weights = None if sample.weights is None else sample.weights.repeat(sample.width)
    truth, scores = sample.indicators().ravel(), sample.answers.ravel()
    return replace(sample.against_rest(truth, scores), weights=weights)
