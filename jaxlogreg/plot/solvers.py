"""Plots of solvers at work."""

from typing import Any, Literal

import numpy as np

from jaxlogreg.analysis.comparison import Comparison
from jaxlogreg.fitting.result import Result
from jaxlogreg.plot.canvas import axes, legend

_X_LABELS = {"steps": "Steps", "passes": "Passes over the data", "seconds": "Seconds"}


def convergence(
    race: Comparison | Result,
    x: Literal["steps", "passes", "seconds"] | None = None,
    ax: Any = None,
) -> Any:
    """Each solver's gap to the optimum in a comparison, or the objective in one fit's history.

    `x` is by default "seconds" for a comparison, and "steps" for a fit, which is not timed.
    """
    if isinstance(race, Result):
        return _history(race, x or "steps", ax)
    if not isinstance(race, Comparison):
        raise ValueError(f"Expected what compare or fit returns, not {type(race).__name__}.")
    x = x or "seconds"
    if x not in _X_LABELS:
        raise ValueError(f"x must be one of {list(_X_LABELS)}, not {x!r}.")
    ax = axes(ax)
    lines = []
    for curve in race.curves.values():
        along = getattr(curve, x)
        shown = (along > 0) & np.isfinite(curve.gap)
        lines += ax.loglog(
            along[shown], curve.gap[shown], marker="o", markevery=[-1] * int(shown.any())
        )
    if race.tol > 0:
        ax.axhline(race.tol, color="gray", linestyle=":", linewidth=1)
    ax.set(xlabel=_X_LABELS[x], ylabel="Relative gap to the optimum")
    ax.grid(alpha=0.3)
    legend(ax, lines, list(race.curves))
    return ax


def _history(result: Result, x: str, ax: Any) -> Any:
    history = result.history
    if history is None or np.ndim(history.objective) != 1:
        raise ValueError("Expected the result of one fit with history=True.")
    if x not in ("steps", "passes"):
        raise ValueError(
            f'For a fit, x must be "steps" or "passes", not {x!r}. compare times them.'
        )
    ax = axes(ax)
    along = np.arange(len(history.objective)) if x == "steps" else history.passes
    lines = ax.plot(along, history.objective)
    if history.batch_loss is not None:
        lines += ax.plot(along, history.batch_loss, linestyle="--")
        legend(ax, lines, ["After the epoch", "Mean of its batches"])
    ax.set(xlabel=_X_LABELS[x], ylabel="Objective")
    ax.grid(alpha=0.3)
    return ax
