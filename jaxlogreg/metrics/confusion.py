"""Metrics of predicted labels.

Labels are one per row, of any kind, or for multilabel data (n, K) of 0 and 1. The classes are
`classes`, else y's categories, else the sorted labels of both arguments. Traced labels run from 0
to `num_classes` - 1. The last of two classes is the positive one.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlogreg.fitting.labels import brief
from jaxlogreg.metrics.inputs import read_predictions
from jaxlogreg.metrics.sample import Sample, ratio
from jaxlogreg.model.limits import require_memory

Average = Literal["binary", "macro", "micro", "weighted", "samples"] | None


class Tally(NamedTuple):
    """Weights of rows, for each class or at each threshold."""

    hits: Any
    """Both predicted and true."""
    predicted: Any
    actual: Any
    total: Any

    def precision(self) -> Any:
        return ratio(self.hits, self.predicted)

    def recall(self) -> Any:
        return ratio(self.hits, self.actual)

    def false_positive_rate(self) -> Any:
        return ratio(self.predicted - self.hits, self.total - self.actual)

    def f_score(self, beta: Any = 1.0) -> Any:
        square = 1.0 * beta * beta
        return ratio((1 + square) * self.hits, square * self.actual + self.predicted)


def accuracy(y: Any, predicted: Any, sample_weight: Any = None, *, classes: Any = None) -> Any:
    """The share of rows that are right. A multilabel row is right only if all its labels are.

    >>> float(accuracy(["a", "b", "b"], ["a", "a", "b"], sample_weight=[1, 1, 2]))
    0.75
    """
    sample = read_predictions(y, predicted, sample_weight, classes, None, indexed=False)
    return sample.deliver(accuracy_of(sample))


def confusion_matrix(
    y: Any,
    predicted: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    num_classes: int | None = None,
) -> Any:
    """The weight of true class i predicted as j, (K, K). For multilabel data, (K, 2, 2).

    >>> confusion_matrix([0, 0, 1], [0, 1, 1]).tolist()
    [[1, 1], [0, 1]]
    """
    sample = read_predictions(y, predicted, sample_weight, classes, num_classes)
    return sample.deliver(confusion_of(sample))


def precision(
    y: Any,
    predicted: Any,
    sample_weight: Any = None,
    *,
    average: Average = "binary",
    classes: Any = None,
    num_classes: int | None = None,
) -> Any:
    """The share of a class's predictions that are right, or 0 if there are none.

    `average` is None for one value per class, or:
        "binary": the positive class's, of two.
        "macro": the mean over the labels, or over the classes that are true or predicted somewhere.
        "weighted": the mean with each class weighted by its true rows.
        "micro": the value for all classes' counts added up.
        "samples": for multilabel data, the mean of each row's own value.
    """
    sample = read_predictions(y, predicted, sample_weight, classes, num_classes)
    return _measure(sample, Tally.precision, average)


def recall(
    y: Any,
    predicted: Any,
    sample_weight: Any = None,
    *,
    average: Average = "binary",
    classes: Any = None,
    num_classes: int | None = None,
) -> Any:
    """The share of a class's rows that are found: the true positive rate. See `precision`."""
    sample = read_predictions(y, predicted, sample_weight, classes, num_classes)
    return _measure(sample, Tally.recall, average)


def false_positive_rate(
    y: Any,
    predicted: Any,
    sample_weight: Any = None,
    *,
    average: Average = "binary",
    classes: Any = None,
    num_classes: int | None = None,
) -> Any:
    """The share of the other classes' rows that are taken for a class. See `precision`."""
    sample = read_predictions(y, predicted, sample_weight, classes, num_classes)
    return _measure(sample, Tally.false_positive_rate, average)


def f_score(
    y: Any,
    predicted: Any,
    sample_weight: Any = None,
    *,
    beta: Any = 1.0,
    average: Average = "binary",
    classes: Any = None,
    num_classes: int | None = None,
) -> Any:
    """(1 + β²)·P·R / (β²·P + R), in which recall R counts β times as much. See `precision`.

    >>> f_score([0, 1, 2, 2], [0, 2, 2, 2], average=None).tolist()
    [1.0, 0.0, 0.8]
    """
    sample = read_predictions(y, predicted, sample_weight, classes, num_classes)
    beta = sample.setting("beta", beta)
    return _measure(sample, lambda tally: tally.f_score(beta), average)


def accuracy_of(sample: Sample) -> Any:
    right = sample.truth == sample.answers
    return sample.mean(right.all(1) if sample.multilabel else right)


def confusion_of(sample: Sample) -> Any:
    truth, answers, width = sample.truth, sample.answers, sample.width
    if sample.multilabel:
        cells = [sample.sum(t & a) for t in (~truth, truth) for a in (~answers, answers)]
        return sample.xp.stack(cells, axis=1).reshape(width, 2, 2)
    if width > 1000:
        advice = "Check that the labels are classes, not amounts."
        require_memory(width**2, np.float64, f"A confusion matrix of {width:,} classes", advice)
    return sample.totals(truth.astype(int) * width + answers, width**2).reshape(width, width)


def tally_of(sample: Sample) -> Tally:
    truth, answers, width = sample.truth, sample.answers, sample.width
    if sample.multilabel:
        counts = [sample.sum(rows) for rows in (truth & answers, answers, truth)]
    else:  # Not from the confusion matrix, which with many classes is far larger than the rows.
        misses, hits = sample.totals(2 * truth + (truth == answers), 2 * width).reshape(-1, 2).T
        counts = [hits, sample.totals(answers, width), hits + misses]
    hits, predicted, actual = map(sample.floats, counts)
    return Tally(hits, predicted, actual, sample.floats(sample.total_weight()))


def averaged(sample: Sample, tally: Tally, rate: Callable[[Tally], Any], average: str) -> Any:
    """The micro, macro or weighted mean."""
    if average == "micro":
        hits, predicted, actual = (counts.sum() for counts in tally[:3])
        return rate(Tally(hits, predicted, actual, tally.total * sample.width))
    occurs = (tally.actual + tally.predicted > 0) | sample.multilabel
    shares = tally.actual if average == "weighted" else occurs
    return ratio((shares * rate(tally)).sum(), shares.sum())


def _measure(sample: Sample, rate: Callable[[Tally], Any], average: Average) -> Any:
    if average is None:
        value = rate(tally_of(sample))
    elif average in ("macro", "micro", "weighted"):
        value = averaged(sample, tally_of(sample), rate, average)
    elif average == "binary" and not sample.multilabel and sample.width == 2:
        value = rate(tally_of(sample))[1]
    elif average == "samples" and sample.multilabel:
        truth, answers = sample.truth, sample.answers
        counts = (truth & answers).sum(1), answers.sum(1), truth.sum(1)
        value = sample.mean(rate(Tally(*counts, sample.width)))
    else:
        raise ValueError(_wrong_average(sample, average))
    return sample.deliver(value)


def _wrong_average(sample: Sample, average: Any) -> str:
    if sample.classes is None:
        data, other = "multilabel data", '"samples", '
    elif sample.width == 1:
        return f"The only label is {sample.classes[0]!r}. Pass classes=, the positive one last."
    else:
        data, other = f"the classes {brief(sample.classes)}", '"binary", ' * (sample.width == 2)
    return (
        f'average={average!r} does not suit {data}. Use {other}"macro", "micro", "weighted", '
        "or None for one value each."
    )
