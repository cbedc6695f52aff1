"""Whether a fit is at an optimum and, if there is none or many, which columns are to blame."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogreg.analysis.inference.information import Information
from jaxlogreg.fitting.solve import solve
from jaxlogreg.matrices.sharded import data_parallel
from jaxlogreg.model.loops import jit
from jaxlogreg.solvers.newton import Newton
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.status import Status

# Once a fit has run off, so little is left of the curvature along its way.
_FADED = 1e-7
_MOST_NAMES = 20
# A change in the logits that changes a standard error by less than half that share.
_NEGLIGIBLE = 1e-4
_MOST_CHORD_STEPS = 8

evaluate = jit(data_parallel(Problem.evaluate))


@jit
@data_parallel
def constant_columns(problem: Problem) -> Any:
    """Without a bias, one of these takes its place in the null model."""
    return problem.matrix.constant_columns(problem.weights > 0)[0]


def listed(labels: list[str], marked: np.ndarray) -> str:
    """The labels of the marked columns. A mark after the last stands for the bias."""
    names = [repr(label) for label, mark in zip(labels, marked, strict=False) if mark]
    names += ["the bias"] * int(marked[len(labels) :].any())
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {rest} more" * (rest > 0)


def polish(
    problem: Problem, point: Point, status: Status
) -> tuple[Point, Information | None, Status]:
    """The optimum to the last digits, and the information there if it is already known."""
    if status == Status.CONVERGED:
        information = Information.at(problem, point)
        # Newton steps, all with this one Hessian.
        root, moved = information.whole.root, point
        for _ in range(_MOST_CHORD_STEPS):
            step, last = root @ np.tensordot(moved.gradient, root, 2), moved
            moved = evaluate(problem, np.asarray(moved.coefficients) - step)
            distance = float(_farthest(moved, point))
            # A step leaves about this share of itself, by which the curvature has changed.
            if distance * float(_farthest(moved, last)) <= _NEGLIGIBLE**2:
                return moved, information if distance <= _NEGLIGIBLE else None, status
    fit = solve(problem, Newton(), init=point.params, history=False)
    return evaluate(problem, fit.params), None, fit.status if status == Status.CONVERGED else status


@jit
def _farthest(point: Point, other: Point) -> Any:
    return abs(point.logits - other.logits).max()


def at_zero(problem: Problem) -> Information:
    """Where every row has curvature, so that only aliased columns lack it."""
    level = replace(problem, offset=None)
    return Information.at(level, evaluate(level, np.zeros(problem.shape)))


def separating_columns(problem: Problem, coefficients: np.ndarray, reference: Any) -> np.ndarray:
    """(d,): the columns whose weights grow without bound, or a few that separate every row."""
    unit, point = at_zero(problem), evaluate(problem, coefficients)
    if not _is_complete(problem, point.value):
        information = Information.at(problem, point)
        faded = information.spectrum(unit.movable, _FADED, unit).against(reference)
        aliased = unit.whole.against(reference)
        causes = (faded.undetermined & ~aliased.undetermined)[:-1].any(1)
        return causes if causes.any() else faded.undetermined[:-1].any(1)

    # Then all weights grow, so look for the fewest of the weightiest that will do.
    spreads = np.sqrt(np.diag(unit.matrix)[: len(coefficients) - 1])
    ranks = np.argsort(np.argsort(-spreads * np.abs(coefficients[:-1]).max(1)))
    penalised = ~np.asarray(problem.free)[:-1, 0]
    too_few, enough = 0, len(ranks)
    while enough - too_few > 1:
        count = min(2 * too_few + 1, (too_few + enough) // 2)
        varies: Any = np.asarray(problem.facts.varies) & (ranks < count) & ~penalised
        part = replace(problem, summary=problem.facts._replace(varies=varies))
        if _is_complete(problem, solve(part, Newton(), history=False).objective):
            enough = count
        else:
            too_few = count
    return (ranks < enough) & ~penalised


def _is_complete(problem: Problem, value: Any) -> bool:
    """Whether even the lightest row is on its own side."""
    weights = np.asarray(problem.weights)
    return float(value) < np.log(2) * weights[weights > 0].min() / 2
