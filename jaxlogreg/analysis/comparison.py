"""Racing solvers on one problem."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogreg.fitting.fit import inherit
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.problem import make_problem
from jaxlogreg.fitting.reading import read_features
from jaxlogreg.fitting.solve import read_init, read_max_steps, read_tol, require_suitable, solve
from jaxlogreg.fitting.tables import text_table
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.sparse import Sparse
from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import Params, from_coefficients, to_coefficients
from jaxlogreg.solvers.bfgs import BFGS
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.driver import Driver, passes_of
from jaxlogreg.solvers.fista import FISTA
from jaxlogreg.solvers.gradient_descent import GradientDescent
from jaxlogreg.solvers.lbfgs import LBFGS
from jaxlogreg.solvers.newton import Newton
from jaxlogreg.solvers.newton_cg import NewtonCG
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.proximal_newton import ProximalNewton
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.stopping import Rule

_OPTIMUM_TOL = 1e-13
_SMALLEST_GAP = 1e-16
_BRIEF_SECONDS = 0.05


@dataclass(frozen=True)
class Curve:
    """One solver's race, as arrays with one entry per checkpoint.

    Checkpoints are at the start, at each early step, then a tenth apart. The last is the
    first step at which the gap was found to be within `tol`, if there is one.
    """

    steps: np.ndarray
    passes: np.ndarray
    seconds: np.ndarray
    gap: np.ndarray
    compile_seconds: float
    reached: bool


@dataclass(frozen=True)
class Comparison:
    """The curves by solver name. It prints as a table, and `plot.convergence` draws it."""

    curves: dict[str, Curve]
    optimum: float
    tol: float
    coordinates: str

    def __getitem__(self, name: str) -> Curve:
        return self.curves[name]

    def __repr__(self) -> str:
        rows = [("solver", "reached", "steps", "passes", "seconds", "compile", "gap")]
        for name, curve in self.curves.items():
            gap = curve.gap[-1]
            rows.append(
                (
                    name,
                    "yes" if curve.reached else "no",
                    f"{curve.steps[-1]:,}",
                    f"{curve.passes[-1]:,.0f}",
                    f"{curve.seconds[-1]:.4f}",
                    f"{curve.compile_seconds:.2f}",
                    f"{gap:.1e}" if np.isfinite(gap) else "diverged",
                )
            )
        title = (
            f"To a relative gap of {self.tol:.0e} on {self.coordinates} columns "
            f"(optimum {self.optimum:.10g})"
        )
        return f"{title}\n{text_table(rows)}"


def compare(
    X: Any,
    y: Any,
    solvers: Mapping[str, Any] | None = None,
    *,
    coordinates: Literal["standardized", "raw"] = "standardized",
    tol: float | None = None,
    max_steps: int | None = None,
    max_seconds: float | None = None,
    init: Params | None = None,
    **model: Any,
) -> Comparison:
    """Run each solver from the same start until its true gap is within `tol`.

    The optimum is found separately, in float64, and so is each gap. Neither is timed, nor is
    compilation.

    Args:
        solvers: by name. By default Newton, Newton-CG, BFGS, L-BFGS and gradient descent, or with
            an L1 penalty proximal Newton and FISTA.
        coordinates: the columns that every solver gets. Standardising them changes the speed
            of first-order methods, but not the objective or its optimum.
        tol: the gap at which a solver stops, by default `fit`'s.
        max_steps: for each solver. By default its own.
        max_seconds: for each solver, checked at checkpoints.
        init: the start, on the caller's columns. By default zero.
        **model: the arguments of `make_problem`, such as `l2`, `family` and `sample_weight`.
    """
    if coordinates not in ("standardized", "raw"):
        raise ValueError(f'coordinates must be "standardized" or "raw", not {coordinates!r}.')
    if solvers is not None and not (isinstance(solvers, Mapping) and solvers):
        raise ValueError('solvers must map names to solvers, as in {"Newton": Newton()}.')
    if init is not None:
        names = "family", "classes", "num_classes"
        inherited = inherit(init, read_features(X), y, *map(model.get, names))
        model |= dict(zip(names, inherited, strict=True))
    problem = make_problem(X, y, **model)
    solvers = solvers or _default_solvers(problem)
    limits = {name: read_max_steps(solver, max_steps) for name, solver in solvers.items()}
    for solver in solvers.values():
        require_suitable(solver, problem)
    goal = read_tol(tol, problem.dtype)
    with precision(problem.dtype):
        init = read_init(problem, init)
        start = jnp.zeros(problem.shape, problem.dtype) if init is None else to_coefficients(init)
        if coordinates == "standardized":
            problem, start = _standardized(problem, start)
        problem, start = jax.device_put((problem, from_coefficients(start)))
    judge = _Judge.of(problem)
    problem = replace(problem, rescale=False)
    curves = {}
    with precision(problem.dtype):
        for name, solver in solvers.items():
            driver = Driver(problem, Driver.box(solver), Rule(goal, limits[name]), None, 0)  # type: ignore[arg-type]
            curves[name] = _race(
                driver, start, judge, np.inf if max_seconds is None else max_seconds
            )
    return Comparison(curves, judge.optimum, float(goal), coordinates)


def _default_solvers(problem: Problem) -> dict[str, Any]:
    if problem.l1 is not None:
        return {"Proximal Newton": ProximalNewton(), "FISTA": FISTA()}
    return {
        "Newton": Newton(),
        "Newton-CG": NewtonCG(),
        "BFGS": BFGS(),
        "L-BFGS": LBFGS(),
        "Gradient descent": GradientDescent(),
    }


@jit
def _standardized(problem: Problem, start: Array) -> tuple[Problem, Array]:
    """The same objective and start, on columns of mean 0 and variance 1."""
    center, variances = problem.matrix.column_moments(problem.weights)
    X = problem.matrix
    if not problem.fit_intercept or isinstance(X, Sparse):  # A shift needs a bias, and fills zeros.
        center, variances = 0 * center, variances + center**2
    scale = jnp.where(variances > 0, jax.lax.rsqrt(variances), 1)
    assert isinstance(X, Dense | Sparse)
    matrix = (
        X.scaled(scale) if isinstance(X, Sparse) else Dense((X.values - center[None]) * scale[None])
    )
    l1 = None if problem.l1 is None else problem.l1 * scale
    start = Scaling(center, jnp.append(scale, 1)[:, None]).local_step(start)
    return replace(
        problem, matrix=matrix, l1=l1, l2=problem.l2 * scale**2, summary=None
    ).summarized(), start


class _Judge(NamedTuple):
    """The problem in float64, and its optimum."""

    problem: Problem
    optimum: float

    @classmethod
    def of(cls, problem: Problem) -> _Judge:
        with precision(np.float64):
            wide = jax.tree.map(
                lambda x: jnp.asarray(x, np.float64) if x.dtype.kind == "f" else x, problem
            )
            wide = replace(wide, weights=wide.weights / wide.weights.sum())
            best = solve(wide, tol=_OPTIMUM_TOL, history=False)
        if best.status == Status.SEPARATED:
            raise ValueError(
                "The classes are separated: there is no optimum to race to. Pass l2 > 0."
            )
        if not best.gap < 100 * _OPTIMUM_TOL:
            raise ValueError(f"No optimum was found ({best.status}). Pass a larger l2.")
        return cls(wide, float(best.objective))

    def gap(self, params: Params) -> float:
        with precision(np.float64):
            return max(float(_relative_gap(self.problem, params, self.optimum)), _SMALLEST_GAP)


@jit
def _relative_gap(problem: Problem, params: Params, optimum: float) -> Array:
    value = problem.value(jax.tree.map(lambda x: x.astype(problem.dtype), params))
    return (value - optimum) / problem.gap_unit(value)


class _Checkpoint(NamedTuple):
    steps: int
    passes: float
    seconds: float
    gap: float


def _race(driver: Driver, start: Params, judge: _Judge, max_seconds: float) -> Curve:
    tol, max_steps = float(driver.rule.tol), int(driver.rule.max_steps)

    def checkpoint(make: Any, steps: int, seconds_before: float) -> tuple[Any, _Checkpoint]:
        began = perf_counter()
        state = jax.block_until_ready(make())
        seconds = seconds_before + perf_counter() - began
        passes = float(passes_of(state, steps))
        return state, _Checkpoint(steps, passes, seconds, judge.gap(state.params))

    began = perf_counter()
    jax.block_until_ready(driver.advance_unjudged(driver.first_state(start), 1))
    first_call = perf_counter() - began

    state, last = checkpoint(lambda: driver.first_state(start), 0, 0.0)
    passed, longest = [last], max_steps
    while tol < last.gap < np.inf and last.steps < max_steps and last.seconds < max_seconds:
        stride = min(max(1, last.steps // 10), longest, max_steps - last.steps)
        advance = jax.tree_util.Partial(driver.advance_unjudged, state, stride)
        ahead, reading = checkpoint(advance, last.steps + stride, last.seconds)
        if reading.gap <= tol and stride > 1:  # Go back, and bisect for the step that got there.
            longest = stride // 2
        else:
            state, last = ahead, reading
            passed.append(last)
    steps, passes, seconds, gap = map(np.array, zip(*passed, strict=True))
    if last.seconds < _BRIEF_SECONDS:
        # Noise only adds time, so no step was reached later than the next one was.
        latest_first = [_time_unbroken(driver, start, count) for count in steps[::-1]]
        seconds = np.minimum.accumulate(latest_first)[::-1]
    compile_seconds = max(first_call - seconds[:2][-1], 0)
    return Curve(steps, passes, seconds, gap, compile_seconds, last.gap <= tol)


def _time_unbroken(driver: Driver, start: Params, steps: int) -> float:
    """The time from the start with no checkpoints, whose calls would outweigh very short steps."""
    seconds = []
    for _ in range(3):
        began = perf_counter()
        jax.block_until_ready(driver.advance_unjudged(driver.first_state(start), int(steps)))
        seconds.append(perf_counter() - began)
    return min(seconds)
