"""Plots, through matplotlib. Each takes `ax`, or makes a new figure, and returns the axes."""

from jaxlogreg.plot.evaluation import calibration, confusion_matrix, precision_recall, roc
from jaxlogreg.plot.models import coefficients, decision_boundary
from jaxlogreg.plot.paths import cross_validation, path
from jaxlogreg.plot.solvers import convergence

__all__ = [
    "calibration",
    "coefficients",
    "confusion_matrix",
    "convergence",
    "cross_validation",
    "decision_boundary",
    "path",
    "precision_recall",
    "roc",
]
