"""The costly half of the stopping rule: bounding the gap at a point, cheapest proof first."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.model.loops import jit
from jaxlogreg.model.penalties import half_squares
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.certificates import (
    Certificate,
    decrement_bound,
    newton_certificate,
    no_certificate,
    penalty_certificate,
    sample_certificate,
)
from jaxlogreg.solvers.control import on_host, select, when
from jaxlogreg.solvers.curvature import RIDGE
from jaxlogreg.solvers.hessian_models import choose_model
from jaxlogreg.solvers.line_search import line_search
from jaxlogreg.solvers.newton_cg import solve_newton_system
from jaxlogreg.solvers.points import Line, Point
from jaxlogreg.solvers.preconditioner import Preconditioner
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.proximal_newton import ProximalNewton
from jaxlogreg.solvers.separation import is_separated

# The quick bounds overstate the gap many times, so they may use most of the promised 10·tol.
_QUICK_ALLOWANCE = 8
# A bound that is this near costs less to reach by more steps than to replace by another.
_FAR_OFF = 100
# Work that takes a second or less.
_MODEST = 1e11


class Request(NamedTuple):
    """What the stopping rule wants to know of a point."""

    target: Array
    """The absolute gap that counts as converged."""
    known: Certificate
    """What the solver has proved by itself."""
    can_separate: Array
    failures: Array
    """How many examinations have failed before."""
    last_chance: Array
    may_probe: Array


class Finding(NamedTuple):
    certificate: Certificate
    excess: Array
    """How many times too large the gap seems to be. At most 1 only if it is proved."""
    separated: Array | np.bool_


def examine(problem: Problem, point: Point, request: Request, self_certifying: bool) -> Finding:
    """Each stage is compiled apart, so that an eager fit compiles only those that it needs."""
    request = on_host(request)
    finding, needs_probe = examine_quickly(problem, point, request, self_certifying)
    probe = partial(_probe if problem.l1 is None else _probe_l1, problem, point, request.target)
    finding, farthest = when(needs_probe, probe, (finding, point.coefficients))
    finding = on_host(finding)
    search = partial(_seek_separation, problem, farthest)
    return when(may_be_separated(problem, request, finding), search, finding)


def examine_quickly(
    problem: Problem, point: Point, request: Request, self_certifying: bool
) -> tuple[Finding, Any]:
    """What takes a pass at most, and whether Newton steps are needed to learn more."""
    finding = Finding(request.known, request.known.gap / request.target, np.False_)
    if self_certifying or problem.l1 is not None:
        return finding, not self_certifying and request.may_probe
    bounds = _quick_bounds(problem)
    for bound, worthwhile in zip(bounds, (1, _FAR_OFF), strict=False):
        tighten = partial(_tighten, problem, point, request.target, bound)
        finding = on_host(when(finding.excess > worthwhile, tighten, finding))
    # A quick bound that is out of reach now may well be in reach a few steps on.
    tries = (1 + 2 * (finding.excess < jnp.inf)) * bool(bounds)
    needed = (finding.excess > 1) & (request.last_chance | (request.failures >= tries))
    return finding, needed & request.may_probe


def may_be_separated(problem: Problem, request: Request, finding: Finding) -> Any:
    proved = finding.certificate.has_optimum & (finding.certificate.gap < jnp.inf)
    return problem.family.escape is not None and request.can_separate & ~proved


def is_cheap_to_probe(problem: Problem) -> bool:
    return costs.newton_step(problem) <= _MODEST / 100


def _can_form_hessian(problem: Problem) -> bool:
    blocks, size = problem.hessian_shape
    in_time = costs.hessian(problem) <= max(_MODEST / 10, 30 * costs.gradient_step(problem))
    return in_time and blocks * size**2 <= max(problem.matrix.cells, 2**23)


def _quick_bounds(problem: Problem) -> list[int | None]:
    """The sizes of the samples to try, with None for the bound from the penalty alone."""
    if costs.is_small(problem):
        return []
    n = problem.matrix.shape[0]
    rows = max(4096, 16 * problem.hessian_shape[1], n // 64)
    steps = costs.hessian(problem, rows) / costs.gradient_step(problem)
    if 2 * rows > n or steps > 10:
        return [None]
    return [rows, None] if steps < 0.25 else [None, rows]


@partial(jit, static_argnums=3)
def _tighten(
    problem: Problem, point: Point, target: Array, rows: int | None, finding: Finding
) -> Finding:
    if rows is not None:
        new = sample_certificate(problem, point, rows)
    else:
        penalised = ((problem.l2 > 0) | ~problem.facts.varies).all()
        new = when(
            penalised,
            lambda _: penalty_certificate(problem, point, target),
            no_certificate(problem),
        )
    new = new._replace(gap=new.gap + 4 * _untidiness(problem, point))
    return _better(finding, Finding(new, new.gap / (_QUICK_ALLOWANCE * target), finding.separated))


def _untidiness(problem: Problem, point: Point) -> Array:
    """The penalty on what changes no probability, which Newton steps neither see nor remove."""
    return half_squares((point.coefficients - problem.tidied(point.coefficients))[:-1], problem.l2)


def _better(old: Finding, new: Finding) -> Finding:
    return select(new.excess < old.excess, new, old)


class _Probe(NamedTuple):
    point: Point
    descent: Array
    certificate: Certificate
    steps: Array


@jit
def _probe(
    problem: Problem, point: Point, target: Array, carry: tuple[Finding, Array]
) -> tuple[Finding, Array]:
    """Take Newton steps from a copy of the point until one proves a bound.

    The gap is then at most that bound plus the descent on the way there.
    """
    exact = _can_form_hessian(problem)
    max_steps = min(60, max(3, int(_MODEST / costs.newton_step(problem)))) if exact else 2

    def step(now: _Probe) -> _Probe:
        start = problem.evaluate(now.point.coefficients, now.point)
        line, certificate = (
            _exact_line(problem, start) if exact else _cg_line(problem, start, target)
        )
        trial = line_search(line)
        descent = jnp.where(certificate.gap < jnp.inf, 0, start.value - trial.value)
        # Only the coefficients are new: the next turn evaluates them.
        moved = start._replace(coefficients=line.coefficients(trial.length))
        return _Probe(moved, now.descent + jnp.maximum(descent, 0), certificate, now.steps + 1)

    def unfinished(now: _Probe) -> Array:
        hopeless = (now.descent > target) & (not is_cheap_to_probe(problem))
        return (now.certificate.gap == jnp.inf) & (now.steps < max_steps) & ~hopeless

    tidy = point._replace(coefficients=problem.tidied(point.coefficients))
    first = _Probe(tidy, _untidiness(problem, point), no_certificate(problem), jnp.int32(0))
    last = lax.while_loop(unfinished, step, first)
    certificate = last.certificate._replace(gap=last.certificate.gap + last.descent)
    excess = jnp.where(
        certificate.gap < jnp.inf, certificate.gap / target, jnp.maximum(last.descent / target, 10)
    )
    finding = carry[0]
    return _better(
        finding, Finding(certificate, excess, finding.separated)
    ), last.point.coefficients


@jit
def _probe_l1(
    problem: Problem, point: Point, target: Array, carry: tuple[Finding, Array]
) -> tuple[Finding, Array]:
    """Like `_probe`, with proximal Newton steps."""
    solver = ProximalNewton()

    def step(now: tuple) -> tuple:
        state, steps, descent = now
        new = solver.step(problem, state.demanding_proof())
        # By convexity, no step gains more than this.
        return (
            new,
            steps + 1,
            descent + jnp.abs(problem.first_order_change(state.point, new.point.coefficients)),
        )

    def unfinished(now: tuple) -> Array:
        state, steps, descent = now
        hopeless = (descent > target) & ~problem.can_separate
        return (state.certificate.gap > target / 2) & (steps < 30) & ~hopeless

    first = solver.init(problem, point.params), jnp.int32(0), jnp.zeros_like(target)
    last, _, descent = lax.while_loop(unfinished, step, first)
    certificate = last.certificate._replace(gap=last.certificate.gap + descent)
    excess = jnp.where(descent > target, descent, certificate.gap) / target
    return Finding(certificate, excess, carry[0].separated), last.point.coefficients


def _exact_line(problem: Problem, point: Point) -> tuple[Line, Certificate]:
    hessian, point = problem.hessian(point)
    line = problem.line(point, -problem.solve(hessian, point.gradient))
    return line, newton_certificate(line, hessian)


def _cg_line(problem: Problem, point: Point, target: Array) -> tuple[Line, Certificate]:
    """The Newton step by conjugate gradients, for at most the passes that the fit has made."""
    scaling, point = problem.scaling(point)
    model = choose_model(problem)
    preconditioner = Preconditioner.unbuilt(problem, point, scaling, model)
    if model is not None:
        preconditioner, point = preconditioner.refreshed(problem, point, target)
    # The least eigenvalue that the preconditioned Hessian is trusted to have.
    least = RIDGE * problem.eps if model is None else problem.eps**0.25 / 10
    solution, point = solve_newton_system(
        problem,
        point,
        scaling,
        partial(preconditioner.solve, problem),
        lambda now: now.misfit <= least * target / 2,
        max_products=jnp.maximum(100, point.passes),
    )
    line = problem.line(point, solution.vector)
    gap = decrement_bound(line, scaling, RIDGE * problem.eps) + jnp.abs(solution.misfit) / least
    solved = solution.misfit <= least * target / 2
    return line, Certificate(jnp.where(solved, gap, jnp.inf), ~problem.can_separate)


@jit
def _seek_separation(problem: Problem, coefficients: Array, finding: Finding) -> Finding:
    if problem.l1 is not None:  # The search holds the penalised columns still.
        problem = replace(
            problem, l1=None, summary=problem.facts._replace(varies=problem.free[:-1, 0])
        )
    point = problem.evaluate(coefficients)
    return finding._replace(separated=is_separated(problem, point, _can_form_hessian(problem)))
