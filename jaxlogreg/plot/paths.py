"""Plots along a path of penalties, from the strongest on the left."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlogreg.analysis.cross_validation import CrossValidation
from jaxlogreg.fitting.result import Path
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.params import classes_of
from jaxlogreg.plot.canvas import axes, colors, feature_names, legend


def path(
    fits: Path | CrossValidation, *, names: Sequence | None = None, top: int = 10, ax: Any = None
) -> Any:
    """Every weight that is ever nonzero, against the penalty. The `top` largest are named."""
    fits = fits.path if isinstance(fits, CrossValidation) else fits
    if not isinstance(fits, Path) or np.ndim(fits.l1) != 1:
        raise ValueError(f"Expected what fit_path returns, not {type(fits).__name__}.")
    require_count("top", top)
    from matplotlib.collections import LineCollection

    params = fits[0].params
    labels = feature_names(params, names)
    if np.ndim(params.bias):
        labels = [f"{name}, {label}" for name in labels for label in classes_of(params)]
    weights = np.reshape(fits.params.weights, (len(fits), -1))
    sizes = np.abs(weights).max(0)
    order = np.argsort(-sizes, stable=True)[: np.count_nonzero(sizes)]
    ax = axes(ax)
    strengths = _strength_axis(ax, fits)
    rest = [np.column_stack([strengths, weights[:, j]]) for j in order[top:]]
    ax.add_collection(LineCollection(rest, colors="lightgray", linewidths=0.7))
    named = zip(order[:top], colors(top), strict=False)
    lines = [ax.plot(strengths, weights[:, j], color=color)[0] for j, color in named]
    if lines:
        legend(ax, lines, [labels[j] for j in order[:top]], "upper left")
        ax.get_legend().set_bbox_to_anchor((1, 1))
    ax.set_ylabel("Weight")
    return ax


def cross_validation(validation: CrossValidation, ax: Any = None) -> Any:
    """The mean held-out score, a band of one standard error, and the two choices."""
    if not isinstance(validation, CrossValidation):
        raise ValueError(f"Expected what cross_validate returns, not {type(validation).__name__}.")
    ax, mean, error = axes(ax), validation.mean, validation.std_error
    strengths = _strength_axis(ax, validation.path)
    ax.plot(strengths, mean)
    ax.fill_between(strengths, mean - error, mean + error, alpha=0.2)
    choices = (validation.best_index, "--"), (validation.one_se_index, ":")
    marks = [ax.axvline(strengths[i], color="gray", linestyle=style) for i, style in choices]
    legend(ax, marks, ["Best", "Within one standard error"])
    ax.set_ylabel(f"Held-out {validation.metric}", parse_math=False)
    return ax


def _strength_axis(ax: Any, fits: Path) -> np.ndarray:
    name = "l1" if np.ptp(fits.l1) > 0 else "l2"
    strengths = np.asarray(getattr(fits, name))
    ax.set(xlabel=name, xscale="log" if strengths.all() else "linear")
    ax.xaxis.set_inverted(True)
    ax.grid(alpha=0.3)
    return strengths
