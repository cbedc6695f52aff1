"""Rare classes: resampling before a fit, and moving the threshold or the prior after it."""

from jaxlogreg.imbalance.priors import correct_prior, move_threshold
from jaxlogreg.imbalance.resampling import oversample, smote, undersample

__all__ = ["correct_prior", "move_threshold", "oversample", "smote", "undersample"]
