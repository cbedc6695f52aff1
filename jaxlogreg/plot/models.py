"""Plots of a fitted model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogreg.fitting.checks import Checks, require_same_index
from jaxlogreg.fitting.prediction import predict
from jaxlogreg.fitting.problem import require_data
from jaxlogreg.fitting.reading import frame_like, read_features
from jaxlogreg.fitting.result import Result, params_of
from jaxlogreg.fitting.targets import read_targets
from jaxlogreg.model.families import CLASSIFIERS
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.params import Params, classes_of, family_of, require_one_model
from jaxlogreg.plot.canvas import axes, colors, feature_names, legend

_GRID = 300
_MOST_BARS_PER_FEATURE = 6


def decision_boundary(
    model: Result | Params,
    X: Any,
    y: Any,
    *,
    transform: Callable[[Any], Any] | None = None,
    ax: Any = None,
) -> Any:
    """The region in which each class is predicted, under the rows of a two-column X.

    `transform` is what turned X into the model's columns, such as `features.polynomial`.
    """
    params, classes = params_of(model), classes_of(params_of(model))
    family = family_of(params)
    if family not in CLASSIFIERS:
        raise ValueError("Only a model that gives each row one class has a decision boundary.")
    require_same_index(X=X, y=y)
    features = read_features(X, None if transform else params.feature_names)
    if features.shape[1] != 2:
        raise ValueError(f"X must have 2 columns to be drawn, not {features.shape[1]}.")
    features.require_finite()
    n = require_data(features)
    targets = read_targets(y, n, family, classes, None, Checks())
    if not targets.are_indices:
        raise ValueError("y must hold one label per row.")
    points = features.array().astype(float)
    low, high = points.min(0), points.max(0)
    margin = np.where(high > low, (high - low) / 12, 1)
    # Positive columns stay positive, since a transform may take their logarithm.
    start = np.where(low > 0, np.maximum(low - margin, low / 2), low - margin)
    grid = np.meshgrid(*np.linspace(start, high + margin, _GRID).T)

    def columns(rows: np.ndarray) -> Any:
        table = frame_like(X, rows, features.names, keep_index=False)
        return transform(table) if transform else table

    both = columns(np.concatenate([points, np.stack(grid, -1).reshape(-1, 2)]))
    if not np.allclose(np.asarray(both)[:n], np.asarray(columns(points)), rtol=1e-4, atol=1e-6):
        raise ValueError(
            "transform must treat each row by itself. Give standardize the training rows' moments."
        )
    numbered = replace(params, classes=range(len(classes)))
    regions = np.reshape(predict(numbered, both)[n:], grid[0].shape)

    ax, palette = axes(ax), colors(len(classes))
    dots = []
    for k, color in enumerate(palette):
        if (regions == k).any():
            ax.contourf(*grid, regions == k, [0.5, 1.5], colors=[color], alpha=0.2)
        if 0 < (regions == k).mean() < 1:
            ax.contour(*grid, regions == k, [0.5], colors="dimgray", linewidths=0.8)
        own = points[targets.values == k].T
        dots.append(
            ax.scatter(*own, s=18, color=color, edgecolors="white", linewidths=0.4, zorder=3)
        )
    legend(ax, dots, classes, "upper right")
    for label, name in zip(
        (ax.set_xlabel, ax.set_ylabel), features.names or ("x0", "x1"), strict=True
    ):
        label(str(name), parse_math=False)
    return ax


def coefficients(
    model: Result | Params, *, names: Sequence | None = None, top: int = 20, ax: Any = None
) -> Any:
    """The weights of the `top` features with the largest ones: bars, or for many classes a map.

    Weights are comparable only if the columns have the same scale.
    """
    params = params_of(model)
    require_count("top", top)
    require_one_model(params)
    weights = np.reshape(params.weights, (len(params.weights), -1))
    width, names = weights.shape[1], feature_names(params, names)
    shown = np.argsort(-np.abs(weights).max(1), stable=True)[:top]
    ax, classes = axes(ax), classes_of(params)
    if width > _MOST_BARS_PER_FEATURE:
        limit = np.abs(weights).max()
        image = ax.imshow(weights[shown], cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        ax.set_xticks(range(width), list(map(str, classes)), parse_math=False, rotation=90)
        ax.figure.colorbar(image, ax=ax, label="Weight")
    else:
        _bars(ax, weights[shown], classes)
        toward = f", toward {classes[1]}" if width == 1 and params.classes else ""
        ax.set_xlabel(f"Weight{toward}", parse_math=False)
    ax.set_yticks(range(len(shown)), [str(names[j]) for j in shown], parse_math=False)
    return ax


def _bars(ax: Any, weights: np.ndarray, classes: Sequence) -> None:
    count, width = weights.shape
    height = 0.8 / width
    bars = [
        ax.barh(np.arange(count) - 0.4 + (k + 0.5) * height, weights[:, k], height, color=color)
        for k, color in enumerate(colors(width))
    ]
    ax.axvline(0, color="gray", linewidth=1)
    ax.set_ylim(count - 0.5, -0.5)
    if width > 1:
        legend(ax, bars, classes)
