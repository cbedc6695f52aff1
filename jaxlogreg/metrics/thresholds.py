"""Choosing the threshold from which a score counts as positive.

Choose it on rows that the model was not fitted on, and set it with `params.with_threshold`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxlogreg.fitting.checks import namespace
from jaxlogreg.metrics.inputs import read_scores
from jaxlogreg.metrics.ranking import Sweep, read_binary, require_rows_to_rank, sweep
from jaxlogreg.metrics.sample import Sample


class FScoreCurve(NamedTuple):
    f_score: Any
    thresholds: Any


class Choice(NamedTuple):
    """A threshold, and the F score or mean cost at it. For multilabel data, one of each a label."""

    threshold: Any
    value: Any


def f_score_by_threshold(
    y: Any, scores: Any, sample_weight: Any = None, *, beta: Any = 1.0, classes: Any = None
) -> FScoreCurve:
    """The F-beta score at each threshold of `precision_recall_curve`."""
    sample = read_binary(y, scores, sample_weight, classes)
    return sample.deliver(f_score_curve(sweep(sample), sample.setting("beta", beta)))


def best_threshold(
    y: Any, scores: Any, sample_weight: Any = None, *, beta: Any = 1.0, classes: Any = None
) -> Choice:
    """The threshold with the best F-beta score. It is one of the scores: of equals, the highest.

    >>> threshold, f1 = best_threshold([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.9])
    >>> float(threshold), float(f1)
    (0.4, 0.8)
    """
    sample = _read(y, scores, sample_weight, classes)
    require_rows_to_rank(sample, needs_negatives=False)
    beta = sample.setting("beta", beta)
    return _choose(sample, lambda counts: best_of(f_score_curve(counts, beta)))


def cheapest_threshold(
    y: Any,
    scores: Any,
    sample_weight: Any = None,
    *,
    false_positive_cost: Any = 1.0,
    false_negative_cost: Any = 1.0,
    classes: Any = None,
) -> Choice:
    """The threshold with the lowest mean cost a row: infinity, if no row should be positive.

    With equal costs it gives the best accuracy.
    """
    sample = _read(y, scores, sample_weight, classes)
    alarm = sample.setting("false_positive_cost", false_positive_cost)
    miss = sample.setting("false_negative_cost", false_negative_cost)

    def cheapest(counts: Sweep) -> Choice:
        costs = alarm * counts.negatives + miss * (counts.positives[-1] - counts.positives)
        return _at(costs.argmin(), counts.thresholds, costs / sample.total_weight())

    return _choose(sample, cheapest)


def f_score_curve(counts: Sweep, beta: Any = 1.0) -> FScoreCurve:
    return FScoreCurve(counts.tally().f_score(beta), counts.thresholds)


def best_of(curve: FScoreCurve) -> Choice:
    return _at(curve.f_score.argmax(), curve.thresholds, curve.f_score)


def _at(index: Any, thresholds: Any, values: Any) -> Choice:
    return Choice(namespace(index).asarray(thresholds)[index], values[index])


def _read(y: Any, scores: Any, sample_weight: Any, classes: Any) -> Sample:
    sample = read_scores(y, scores, sample_weight, classes).binary()
    if sample.answers.ndim > sample.truth.ndim:
        raise ValueError(
            f"A threshold suits two classes or multilabel data, not {sample.width} classes. "
            "To favour some classes, use imbalance.correct_prior."
        )
    return sample


def _choose(sample: Sample, choose: Callable[[Sweep], Choice]) -> Choice:
    if sample.multilabel:
        return sample.deliver(sample.each_column(lambda column: choose(sweep(column))))
    return sample.deliver(choose(sweep(sample)))
