"""`fit_path`."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.fitting.bar import Bar
from jaxlogreg.fitting.checks import Checks, as_numbers, namespace
from jaxlogreg.fitting.compilations import make_room_for
from jaxlogreg.fitting.derivatives import without_derivative
from jaxlogreg.fitting.fit import report_status
from jaxlogreg.fitting.narrowing import suits_narrowing
from jaxlogreg.fitting.precision import has_jax_array, precision
from jaxlogreg.fitting.problem import Model, build_problem, read_settings, read_strength
from jaxlogreg.fitting.reading import read_features
from jaxlogreg.fitting.result import Path
from jaxlogreg.fitting.sealed import in_precision
from jaxlogreg.fitting.solve import read_rule, require_suitable, solve
from jaxlogreg.matrices.host import release_uploads
from jaxlogreg.matrices.sharded import Sharded, data_parallel
from jaxlogreg.model.families import BUILT_IN
from jaxlogreg.model.limits import require_count, require_memory
from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import Params, from_coefficients
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.batches import group_size, in_groups
from jaxlogreg.solvers.continuation import Strengths, follow, largest_l1, null_params, set_out
from jaxlogreg.solvers.control import is_traced, on_host
from jaxlogreg.solvers.driver import Driver, Outcome
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.screening import Screen
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.tracing import is_traced_call

# Fits in one compiled call. Between calls Python shows progress and sees Ctrl-C.
_STRETCH = 20
# On a small problem, a call costs as much as several fits.
_SMALL_STRETCH = 100
# Ridge never reaches zero weights. As in glmnet, its grid is that of this share of L1.
_RIDGE_RATIO = 1e-3


def fit_path(
    X: Any,
    y: Any,
    l1: Any = None,
    l2: Any = None,
    l1_ratio: float | None = None,
    *,
    count: int = 100,
    smallest: float | None = None,
    penalty_factor: Any = 1.0,
    solver: Any = Auto(),
    tol: Any = None,
    max_steps: int | None = None,
    progress: bool | None = None,
    **model: Any,
) -> Path:
    """A fit for each of a sequence of penalties, each as accurate as `fit`'s own.

    By default it is a lasso path, down from `l1_max`: the least `l1` that zeroes every weight.

    Args:
        l1, l2: a value for each fit, best from large to small, or one number for all. With
            `l2` alone as a sequence, `l1` is 0.
        l1_ratio: sets `l2` so that l1 / (l1 + l2) is this. 0 is a ridge path.
        count: the number of fits, if the values are not given. They are evenly spaced in log.
        smallest: the last of them over the first: 0.01 if X is wide, else 0.0001.
        penalty_factor: one per feature, on both penalties. 0 leaves a feature free.
        solver, tol, max_steps, progress: as for `fit`, and for each fit.
        **model: `fit`'s other arguments that define the objective, such as `standardize`.

    >>> path = fit_path([[1, 4], [2, 1], [3, 3], [4, 2]], [0, 0, 1, 1], count=3, smallest=0.04)
    >>> path.l1.round(3).tolist(), (path.params.weights != 0).sum(1).tolist()
    ([0.5, 0.1, 0.02], [0, 2, 2])
    """
    if unknown := sorted(model.keys() - Model._fields):
        raise TypeError(f"fit_path takes no argument {unknown}.")
    features, checks = read_features(X), Checks()
    n, d = features.shape
    grid = _read_grid(
        l1, l2, l1_ratio, count, (0.01 if n < d else 1e-4) if smallest is None else smallest, checks
    )
    factor = read_strength("penalty_factor", penalty_factor, d, features.names, checks)
    if not is_traced(factor) and not factor.any():
        raise ValueError(
            "penalty_factor is 0 for every feature, so all the fits would be the same."
        )
    traced = is_traced_call(X, y, l1, l2, penalty_factor, solver, tol, list(model.values()))

    def run() -> Path:
        weakest = grid.weakest if suits_narrowing(solver) and not traced else None
        problem, describe = build_problem(X, features, y, factor, factor, Model(**model), weakest)
        problem = replace(problem, weights=checks.poisoned(problem.weights))
        rule = read_rule(solver, tol, max_steps, problem)
        require_suitable(solver, replace(problem, l1=None) if grid.is_smooth else problem)
        size = len(grid.values.l1)
        require_memory(
            2 * size * prod(problem.shape),
            features.dtype,
            f"A path of {size:,} fits",
            "Lower count.",
        )
        driver = Driver(problem, Driver.box(solver), rule, None, 0)
        values = Strengths(*(value.astype(features.dtype) for value in grid.values))
        null_is_known = model.get("offset") is None and problem.family in BUILT_IN
        plan = _Plan(*grid[1:], null_is_known and not is_traced(factor) and bool(factor.all()))
        if traced or isinstance(problem.matrix, Sharded):
            strengths, outcomes = on_host(_run_traced(plan, driver, values))
        else:
            strengths, outcomes = plan.on_host(driver, values, progress)
        coefficients = outcomes.coefficients
        coefficients = coefficients[:, :, 0] if coefficients.shape[2] == 1 else coefficients
        params = describe(Params(coefficients[:, :-1], coefficients[:, -1]), feature_axis=1)
        (status, steps), (objective, gap, passes) = outcomes.counts.T, outcomes.measures.T
        unit = read_settings(penalty_factor, penalty_factor, features, Model(**model))
        each = [s[:, None] * unit.l1[None] if unit.l1.ndim else s * unit.l1 for s in strengths]
        total = unit.total_weight + 0 * each[0].reshape(size, -1)[:, 0]
        settings = replace(unit, l1=each[0], l2=each[1], total_weight=total)
        return Path(
            params, status, steps, objective, gap, passes, None, *strengths, settings=settings
        )

    path = in_precision(features.dtype, traced, run)
    release_uploads(features.size)
    if traced:
        features.require_finite()
        return path
    for status in np.unique(path.status):
        first, *others = np.flatnonzero(path.status == status)
        where = f"At point {first} of the path{f', and {len(others)} more' * bool(others)}: "
        report_status(Status(status), path.steps[first], features, tol, where)
    with precision(features.dtype):
        return jax.device_put(path) if has_jax_array(X, y, l1, l2, *model.values()) else path


@partial(jit, static_argnums=0)
def _run_traced(plan: "_Plan", driver: Driver, values: Strengths) -> tuple[Strengths, Outcome]:
    advice = "A path cannot be differentiated. Use jax.vmap of fit over the penalties."
    run = data_parallel(partial(in_groups, group_size(driver.problem), plan))
    return run(*without_derivative(advice, (driver, values)))


class _Grid(NamedTuple):
    values: Strengths
    relative: tuple[bool, bool]
    """Whether each is in units of l1_max."""
    is_smooth: bool

    @property
    def weakest(self) -> Strengths | None:
        """None if that depends on the data."""
        if any(self.relative):
            return None
        return Strengths(None if self.is_smooth else self.values.l1.min(), self.values.l2.min())


def _read_grid(l1: Any, l2: Any, l1_ratio: Any, count: int, smallest: Any, checks: Checks) -> _Grid:
    given = {name: as_numbers(name, v) for name, v in (("l1", l1), ("l2", l2)) if v is not None}
    for name, values in given.items():
        if values.ndim > 1 or values.size == 0:
            raise ValueError(
                f"{name} must be a number or a sequence. For each feature, use penalty_factor."
            )
        checks.non_negative(name, values, "point")
    if l1_ratio is not None:
        if not (isinstance(l1_ratio, int | float | np.number) and 0 <= l1_ratio <= 1):
            raise ValueError(f"l1_ratio must be a number from 0 to 1, not {l1_ratio!r}.")
        if "l2" in given or ("l1" in given and l1_ratio == 0):
            raise ValueError("l1_ratio sets l2 from l1. To give l2 yourself, leave l1_ratio out.")
    ratio = 1 if l1_ratio is None else l1_ratio
    relative = "l1" not in given and given.get("l2", np.zeros(())).ndim == 0
    if relative:
        require_count("count", count)
        if not (isinstance(smallest, int | float | np.number) and 0 < smallest <= 1):
            raise ValueError(f"smallest must be above 0 and at most 1, not {smallest!r}.")
        l1 = np.geomspace(1, smallest, count)
    else:
        l1 = given.get("l1", np.zeros(()))
    l2 = given.get("l2", l1 * (1 - ratio) / (ratio or _RIDGE_RATIO))
    if l1.ndim and l2.ndim and l1.shape != l2.shape:
        raise ValueError(f"l1 has {len(l1)} values, but l2 has {len(l2)}. Give one of each a fit.")
    xp = namespace(l1, l2)
    values = Strengths(*xp.broadcast_arrays(xp.atleast_1d(l1 * (ratio > 0)), xp.atleast_1d(l2)))
    is_smooth = not is_traced(l1) and not (ratio > 0 and l1.any())
    return _Grid(values, (relative, relative and "l2" not in given), is_smooth)


@dataclass(frozen=True)
class _Plan:
    """All that is static in a path."""

    relative: tuple[bool, bool]
    is_smooth: bool
    null_is_known: bool

    def __call__(self, driver: Driver, values: Strengths) -> tuple[Strengths, Outcome]:
        driver, params, strengths = self._prepare(driver, values)
        place = set_out(driver, params, Strengths(strengths.l1[0], strengths.l2[0]))
        return strengths, follow(driver, place, strengths, jnp.int32(len(strengths.l1)))[1]

    def on_host(
        self, driver: Driver, values: Strengths, progress: bool | None
    ) -> tuple[Strengths, Outcome]:
        make_room_for(driver)
        driver, params, strengths = self._prepare(jax.device_put(driver), values)
        problem, size, start = driver.problem, len(strengths.l1), 0
        screen = Screen.at(problem, params) if Screen.suits(problem) else None
        place, whole = None, Outcome.stack(problem, size, np)
        stretch = _SMALL_STRETCH if costs.is_small(problem) else _STRETCH
        with Bar(size, progress, "fit") as bar:
            while start < size:
                count = min(stretch, size - start)
                part = Strengths(*(np.resize(v[start : start + count], stretch) for v in strengths))
                rows: Any = slice(None)
                if screen is not None and screen.pays(problem):
                    screen, outcomes, rows = screen.advance(driver, part, count)
                    params = from_coefficients(screen.coefficients)
                else:
                    place = place or set_out(driver, params, Strengths(part.l1[0], part.l2[0]))
                    place, stacks = follow(driver, place, part, np.int32(count))
                    outcomes = Outcome(*(np.asarray(stack)[:count] for stack in stacks))
                if outcomes is not None:
                    fits = slice(start, start + len(outcomes.counts))
                    whole.coefficients[fits, rows] = outcomes.coefficients
                    whole.measures[fits], whole.counts[fits] = outcomes.measures, outcomes.counts
                    start = fits.stop
                    bar.show(start, outcomes.measures[-1, 0])
        return strengths, whole

    def _prepare(self, driver: Driver, values: Strengths) -> tuple[Driver, Params, Strengths]:
        problem = driver.problem.summarized()
        params = null_params(problem)
        if any(self.relative):
            params = params if self.null_is_known else _fit_free_part(problem)
            unit = on_host(largest_l1(problem, params))
            values = Strengths(
                *(v * unit if r else v for v, r in zip(values, self.relative, strict=True))
            )
        return (
            replace(driver, problem=replace(problem, l1=None) if self.is_smooth else problem),
            params,
            values,
        )


def _fit_free_part(problem: Problem) -> Params:
    """The bias and the features that have no penalty, with the other weights held at 0."""
    free = problem.facts._replace(varies=problem.free[:-1, 0])
    return solve(replace(problem, summary=free), history=False).params
