"""Measures of a classifier. Each takes the truth first, and works under `jit` and `vmap`.

Bad values raise if they are concrete, and give NaN if they are traced.
"""

from jaxlogreg.metrics.confusion import (
    accuracy,
    confusion_matrix,
    f_score,
    false_positive_rate,
    precision,
    recall,
)
from jaxlogreg.metrics.probabilities import (
    brier_score,
    calibration_curve,
    calibration_error,
    log_loss,
)
from jaxlogreg.metrics.ranking import average_precision, precision_recall_curve, roc_auc, roc_curve
from jaxlogreg.metrics.summary import Report, report
from jaxlogreg.metrics.thresholds import best_threshold, cheapest_threshold, f_score_by_threshold

__all__ = [
    "Report",
    "accuracy",
    "average_precision",
    "best_threshold",
    "brier_score",
    "calibration_curve",
    "calibration_error",
    "cheapest_threshold",
    "confusion_matrix",
    "f_score",
    "f_score_by_threshold",
    "false_positive_rate",
    "log_loss",
    "precision",
    "precision_recall_curve",
    "recall",
    "report",
    "roc_auc",
    "roc_curve",
]
