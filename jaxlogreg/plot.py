"""Plots, through matplotlib. Each function takes and returns axes."""

from typing import Any, Literal

import numpy as np

from jaxlogreg.analysis.comparison import Comparison

_X_LABELS = {"steps": "Steps", "passes": "Passes over the data", "seconds": "Seconds"}


def convergence(
    comparison: Comparison, x: Literal["steps", "passes", "seconds"] = "seconds", ax: Any = None
) -> Any:
    """Each solver's gap to the optimum against `x`, on logarithmic axes."""
    if not isinstance(comparison, Comparison):
        raise ValueError(f"Expected what compare returns, not {type(comparison).__name__}.")
    if x not in _X_LABELS:
        raise ValueError(f"x must be one of {list(_X_LABELS)}, not {x!r}.")
    ax = _axes(ax)
    lines = []
    for curve in comparison.curves.values():
        along = getattr(curve, x)
        shown = (along > 0) & np.isfinite(curve.gap)
        lines += ax.loglog(
            along[shown], curve.gap[shown], marker="o", markevery=[-1] * int(shown.any())
        )
    if comparison.tol > 0:
        ax.axhline(comparison.tol, color="gray", linestyle=":", linewidth=1)
    ax.set(xlabel=_X_LABELS[x], ylabel="Relative gap to the optimum")
    ax.grid(alpha=0.3)
    _legend(ax, lines, list(comparison.curves))
    return ax


def _legend(ax: Any, handles: list, names: list) -> None:
    """Names stay text: matplotlib would hide one that starts with _ and typeset one with $."""
    legend = ax.legend(handles, [" "] * len(handles))
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=str(name), parse_math=False)


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Run: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]
