"""Reading `infer`'s options."""

from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.analysis.folds import numbered
from jaxlogreg.analysis.refitting import Study
from jaxlogreg.fitting.labels import brief
from jaxlogreg.fitting.weights import are_frequencies
from jaxlogreg.model.families import SOFTMAX
from jaxlogreg.model.params import Params, classes_of, family_of


class Design(NamedTuple):
    """How the rows were sampled."""

    covariance: str
    clusters: np.ndarray | None
    are_frequencies: bool
    observations: float
    units: float
    """How many independent terms a sandwich has."""
    by_copies: bool
    """Whether each of a row's copies is such a term."""
    words: str


class Request(NamedTuple):
    design: Design
    interval: str
    level: float
    reference: int | None


def read_design(study: Study, covariance: Any, clusters: Any, frequencies: Any) -> Design:
    covariance = covariance or ("model" if clusters is None else "clustered")
    if covariance not in ("model", "robust", "clustered"):
        raise ValueError(f'covariance must be "model", "robust" or "clustered": {covariance!r}.')
    if (clusters is None) == (covariance == "clustered"):
        raise ValueError('covariance="clustered" and clusters=, a label per row, go together.')
    weights, model = study.sample_weight, study.model
    frequencies = model.class_weight is None and (
        study.is_firth or model.sample_weight is None or are_frequencies(weights, frequencies)
    )
    if covariance == "model" and not frequencies:
        raise ValueError(
            "Class weights, and sample weights that are not frequencies, make the model's own "
            'covariance wrong. Pass covariance="robust".'
        )
    observations = float(weights.sum() if frequencies else np.count_nonzero(weights))
    words = f"{observations:,.10g} observations"
    if model.sample_weight is not None or model.class_weight is not None:
        words += f" (weights {'count' if frequencies else 'do not count'} as frequencies)"
    words += f", {covariance} covariance"
    by_copies = frequencies and covariance == "robust" and not study.has_proportions
    count = observations if by_copies else np.count_nonzero(weights)
    if clusters is not None:
        clusters = numbered("clusters", clusters, len(weights))
        if (count := len(np.unique(clusters[weights > 0]))) < 2:
            raise ValueError("A clustered covariance needs at least two clusters.")
        words += f" from {count:,} clusters"
    return Design(covariance, clusters, frequencies, observations, float(count), by_copies, words)


def read_reference(params: Params, reference: Any) -> int | None:
    if family_of(params) is not SOFTMAX:
        if reference is not None:
            raise ValueError("reference is for softmax. To swap two classes, fit with classes=.")
        return None
    classes = classes_of(params)
    if reference is not None and reference not in classes:
        raise ValueError(f"reference={reference!r} is not among the classes {brief(classes)}.")
    return 0 if reference is None else classes.index(reference)
