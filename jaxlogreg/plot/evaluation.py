"""Plots of metrics. Each takes its metric's arguments, and several may share one `ax`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlogreg.fitting.reading import column_names
from jaxlogreg.metrics.confusion import confusion_of
from jaxlogreg.metrics.inputs import read_predictions, read_probabilities, read_scores
from jaxlogreg.metrics.probabilities import Strategy, calibration_error_of, calibration_of
from jaxlogreg.metrics.ranking import Sweep, require_rows_to_rank, sweep
from jaxlogreg.metrics.sample import ratio
from jaxlogreg.plot.canvas import axes, legend

_MOST_CLASSES_WITH_NUMBERS = 15
_MOST_CLASSES_WITH_NAMES = 50


def roc(
    y: Any,
    scores: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    name: Any = None,
    ax: Any = None,
) -> Any:
    """The ROC curve and its area, or one for each class or label. `name` is for the legend."""
    curves = list(_sweeps(y, scores, sample_weight, classes, name, needs_negatives=True))
    ax = axes(ax)
    lines = [ax.plot(*counts.roc_curve()[:2])[0] for _, counts in curves]
    legend(ax, lines, [f"{n}area {counts.roc_auc():.3f}" for n, counts in curves], "lower right")
    return _unit_square(ax, "False positive rate", "True positive rate", diagonal=True)


def precision_recall(
    y: Any,
    scores: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    name: Any = None,
    ax: Any = None,
) -> Any:
    """The precision-recall curve and its average precision, or one for each class or label."""
    curves = list(_sweeps(y, scores, sample_weight, classes, name, needs_negatives=False))
    ax = axes(ax)
    # As steps, whose area is the average precision.
    lines = [ax.step(*c.precision_recall_curve()[1::-1], where="pre")[0] for _, c in curves]
    names = [f"{n}average precision {counts.average_precision():.3f}" for n, counts in curves]
    legend(ax, lines, names, "lower left")
    return _unit_square(ax, "Recall", "Precision", diagonal=False)


def calibration(
    y: Any,
    probabilities: Any,
    sample_weight: Any = None,
    *,
    bins: int = 10,
    strategy: Strategy = "uniform",
    classes: Any = None,
    name: Any = None,
    ax: Any = None,
) -> Any:
    """`metrics.calibration_curve` and its error. Calibrated probabilities follow the diagonal."""
    sample = read_probabilities(y, probabilities, sample_weight, classes)
    curve = calibration_of(sample, bins, strategy)
    ax, filled = axes(ax), curve.weight > 0
    lines = ax.plot(curve.predicted[filled], curve.observed[filled], marker="o")
    legend(ax, lines, [f"{_prefix(name)}error {calibration_error_of(curve):.3f}"], "upper left")
    return _unit_square(ax, "Predicted probability", "Observed share", diagonal=True)


def confusion_matrix(
    y: Any,
    predicted: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    normalize: bool = False,
    ax: Any = None,
) -> Any:
    """True classes down, predicted ones across. With `normalize`, each row sums to 1."""
    sample = read_predictions(y, predicted, sample_weight, classes, None)
    if sample.classes is None:
        raise ValueError("Plot one label at a time, as in y[:, k] with predicted[:, k].")
    counts = confusion_of(sample)
    counts = ratio(counts, counts.sum(1, keepdims=True)) if normalize else counts
    ax = axes(ax)
    image = ax.imshow(counts, cmap="Blues", vmin=0)
    if sample.width <= _MOST_CLASSES_WITH_NAMES:
        names = list(map(str, sample.classes))
        slant = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 40 else {}
        ax.set_xticks(range(sample.width), names, parse_math=False, **slant)
        ax.set_yticks(range(sample.width), names, parse_math=False)
    if sample.width <= _MOST_CLASSES_WITH_NUMBERS:
        style = ".2f" if normalize else ",.0f" if (counts % 1 == 0).all() else ".3g"
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if count > counts.max() / 2 else "black"
            ax.text(
                column, row, format(count, style), ha="center", va="center", color=color, size=9
            )
    else:
        ax.figure.colorbar(image, ax=ax)
    ax.set(xlabel="Predicted", ylabel="True")
    return ax


def _sweeps(
    y: Any, scores: Any, sample_weight: Any, classes: Any, name: Any, needs_negatives: bool
) -> Iterator[tuple[str, Sweep]]:
    sample = read_scores(y, scores, sample_weight, classes).binary()
    require_rows_to_rank(sample, needs_negatives)
    if sample.answers.ndim == 1:
        yield _prefix(name), sweep(sample)
        return
    labels = sample.classes or column_names(y) or range(sample.width)
    for label, truth, column in zip(labels, sample.indicators().T, sample.answers.T, strict=True):
        yield _prefix(name) + _prefix(label), sweep(sample.against_rest(truth, column))


def _prefix(name: Any) -> str:
    return "" if name is None else f"{name}: "


def _unit_square(ax: Any, xlabel: str, ylabel: str, diagonal: bool) -> Any:
    if diagonal:
        ax.plot([0, 1], [0, 1], color="gray", linestyle=":", linewidth=1, zorder=0)
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.grid(alpha=0.3)
    return ax
