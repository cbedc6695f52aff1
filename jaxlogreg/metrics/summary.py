"""`report`: every metric of a classifier on some data."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogreg.fitting.checks import namespace, require_same_index
from jaxlogreg.fitting.prediction import decide, predict_proba, read_threshold
from jaxlogreg.fitting.reading import require_same_targets
from jaxlogreg.fitting.result import Result, params_of
from jaxlogreg.fitting.tables import text_table
from jaxlogreg.metrics.confusion import Tally, accuracy_of, averaged, confusion_of, tally_of
from jaxlogreg.metrics.inputs import one_hot_as_classes, read_probabilities
from jaxlogreg.metrics.probabilities import (
    brier_score_of,
    calibration_error_of,
    calibration_of,
    log_loss_of,
)
from jaxlogreg.metrics.ranking import PrecisionRecallCurve, RocCurve, Sweep, sweep
from jaxlogreg.metrics.sample import Sample
from jaxlogreg.metrics.thresholds import Choice, FScoreCurve, best_of, f_score_curve
from jaxlogreg.model.families import MULTILABEL
from jaxlogreg.model.params import Classes, Params, classes_of, family_of

_MOST_CLASSES_PRINTED = 12


class Rates(NamedTuple):
    """Recall is also the true positive rate."""

    precision: Any
    recall: Any
    f_score: Any
    false_positive_rate: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Report:
    """A pytree that prints as a table. A value that the data leaves undefined is NaN.

    Attributes:
        classes: the classes, or the names of the labels.
        support: the weight of each class's true rows.
        roc_auc, average_precision: of the positive class, or the mean over classes or labels.
        probabilities: as `predict_proba` gives them.
        roc_curve, precision_recall_curve, f_score_by_threshold, best_threshold: for two classes.
        steps, objective_history: the fit's, if the report is of a result.
    """

    classes: Classes = field(metadata={"static": True})
    accuracy: Any
    log_loss: Any
    brier_score: Any
    calibration_error: Any
    confusion_matrix: Any
    support: Any
    by_class: Rates
    macro: Rates
    micro: Rates
    weighted: Rates
    probabilities: Any
    roc_auc: Any
    average_precision: Any
    roc_curve: RocCurve | None = None
    precision_recall_curve: PrecisionRecallCurve | None = None
    f_score_by_threshold: FScoreCurve | None = None
    best_threshold: Choice | None = None
    steps: Any = None
    objective_history: Any = None

    def __repr__(self) -> str:
        if isinstance(self.accuracy, jax.core.Tracer) or np.shape(self.accuracy) != ():
            return f"Report of {len(self.classes)} classes, traced or batched"
        parts = [self._overview(), self._rates()]
        if self.confusion_matrix.ndim == 2 and len(self.classes) <= _MOST_CLASSES_PRINTED:
            rows = zip(self.classes, self.confusion_matrix, strict=True)
            counts = [[label, *map(_count, row)] for label, row in rows]
            parts.append([["true \\ predicted", *self.classes], *counts])
        return "\n\n".join(map(text_table, parts))

    def _overview(self) -> list:
        measures = {
            "accuracy": self.accuracy,
            "log loss": self.log_loss,
            "Brier score": self.brier_score,
            "calibration error": self.calibration_error,
            "ROC area": self.roc_auc,
            "average precision": self.average_precision,
        }
        rows = [[name, _number(value)] for name, value in measures.items()]
        if self.best_threshold is not None:
            threshold, best = self.best_threshold
            rows.insert(0, ["positive class", self.classes[1]])
            rows += [["best F1", _number(best)], ["at threshold", _number(threshold, ".4g")]]
        return rows if self.steps is None else [*rows, ["steps of the fit", f"{int(self.steps):,}"]]

    def _rates(self) -> list:
        rows: list = [["", "precision", "recall", "F1", "false positive rate", "support"]]
        for label, support, *rates in zip(self.classes, self.support, *self.by_class, strict=True):
            rows.append([label, *map(_number, rates), _count(support)])
        for name in "macro", "micro", "weighted":
            rows.append([f"{name} mean", *map(_number, getattr(self, name)), ""])
        return rows


def report(
    model: Result | Params, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
) -> Report:
    """Every metric of a model on this data, with the model's own classes and threshold."""
    params = params_of(model)
    require_same_index(X=X, y=y, sample_weight=sample_weight)
    require_same_targets(params, y)
    probabilities = predict_proba(params, X, offset)
    multilabel = family_of(params) is MULTILABEL
    classes = classes_of(params)
    scored = read_probabilities(y, probabilities, sample_weight, classes)
    if scored.multilabel and not multilabel and scored.answers.ndim == 2:
        scored = one_hot_as_classes(scored, classes)
    if multilabel != scored.multilabel:
        needed = "one column of 0 and 1 per label" if multilabel else "one label per row"
        raise ValueError(f"This model needs y as {needed}.")
    decided = replace(
        scored, answers=decide(family_of(params), scored.answers, read_threshold(params))
    )
    tally = tally_of(decided)
    rates = Tally.precision, Tally.recall, Tally.f_score, Tally.false_positive_rate
    measures = {
        "accuracy": accuracy_of(decided),
        "log_loss": log_loss_of(scored),
        "brier_score": brier_score_of(scored),
        "calibration_error": calibration_error_of(calibration_of(scored)),
        "confusion_matrix": confusion_of(decided),
        "support": tally.actual,
        "by_class": Rates(*(rate(tally) for rate in rates)),
        **{
            average: Rates(*(averaged(decided, tally, rate, average) for rate in rates))
            for average in ("macro", "micro", "weighted")
        },
        **_ranking(scored.binary()),
    }
    measures = scored.deliver(measures)
    if isinstance(model, Result):
        objectives = None if model.history is None else model.history.objective
        measures |= {"steps": model.steps, "objective_history": objectives}
    return Report(classes, probabilities=probabilities, **measures)


def _ranking(sample: Sample) -> dict[str, Any]:
    def areas(counts: Sweep) -> dict[str, Any]:
        return {"roc_auc": counts.roc_auc(), "average_precision": counts.average_precision()}

    if sample.answers.ndim == 2:
        by_column = sample.each_column(lambda column: areas(sweep(column)))
        return {name: values.mean() for name, values in by_column.items()}
    counts = sweep(sample)
    f_scores = f_score_curve(counts)
    xp, defined = namespace(counts.positives), counts.positives[-1] > 0
    return {
        **areas(counts),
        "roc_curve": counts.roc_curve(),
        "precision_recall_curve": counts.precision_recall_curve(),
        "f_score_by_threshold": f_scores,
        "best_threshold": Choice(*(xp.where(defined, v, np.nan)[()] for v in best_of(f_scores))),
    }


def _number(value: Any, style: str = ".4f") -> str:
    return "undefined" if np.isnan(value) else format(float(value), style)


def _count(weight: Any) -> str:
    return format(float(weight), ",.0f" if weight % 1 == 0 or weight >= 1000 else ".4g")
