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
from jaxlogreg.solvers.quick_bounds import Bound, FromImportantRows, has_quick_bounds
from jaxlogreg.solvers.separation import is_separated

# The quick bounds overstate the gap many times, so they may use most of the promised 10·tol.
_QUICK_ALLOWANCE = 8
# A bound that is this near costs less to reach by more steps than to replace by another.
_FAR_OFF = 100


class Request(NamedTuple):
    """What the stopping rule wants to know of a point."""

    target: Array
    """The absolute gap that counts as converged."""
    known: Certificate
    """What the solver has proved by itself, or else the quick bounds."""
    can_separate: Array
    failures: Array
    """How many examinations have failed before."""
    last_chance: Array
    may_probe: Array
    is_loose: Array
    """Whether a bound may fail merely because the target lets the point be far from the optimum."""
    is_vanishing: Array
    """Whether the objective is falling to 0, as it does under complete separation."""


class Finding(NamedTuple):
    certificate: Certificate
    excess: Array
    """How many times too large the gap seems to be. At most 1 only if it is proved."""
    separated: Array | np.bool_


class Examination(NamedTuple):
    """Each stage is compiled apart, so that an eager fit compiles only those that it needs."""

    problem: Problem
    point: Point
    request: Request
    is_self_certifying: bool

    def quickly(self, bounds: tuple[Bound, ...]) -> Finding:
        """What is known already, or else what these bounds show."""
        request = self.request
        allowed = request.target * (1 if self.is_self_certifying else _QUICK_ALLOWANCE)
        finding = Finding(request.known, request.known.gap / allowed, np.False_)
        for k, bound in enumerate(() if self.is_self_certifying else bounds):
            worthwhile = finding.excess > (_FAR_OFF if k else 1)
            if isinstance(bound, FromImportantRows):
                worthwhile |= self._may_be_separated(finding)
                worthwhile &= ~request.is_vanishing & ~on_host(self.problem.l2).all()
            tighten = partial(_tighten, self.problem, self.point, request.target, bound)
            finding = on_host(when(worthwhile, tighten, finding))
        return finding

    def is_open(self, finding: Finding) -> Any:
        """Whether `thoroughly` would do anything."""
        return self._needs_probe(finding) | self._needs_search(finding)

    def thoroughly(self, finding: Finding) -> Finding:
        """With Newton steps and a search for separation, if it is time for them."""
        problem, point = self.problem, self.point
        probe = partial(
            _probe if problem.l1 is None else _probe_l1, problem, point, self.request.target
        )
        finding, farthest = when(self._needs_probe(finding), probe, (finding, point.coefficients))
        finding = on_host(finding)
        search = partial(_seek_separation, problem, farthest, self._is_early(finding))
        return when(self._needs_search(finding), search, finding)

    @property
    def _has_bounds(self) -> bool:
        return not self.is_self_certifying and has_quick_bounds(self.problem)

    @property
    def _failures(self) -> Array:
        """Those that count. At a loose target, a first one is no sign of separation."""
        request = self.request
        return request.failures - (request.can_separate & request.is_loose & self._has_bounds)

    def _needs_probe(self, finding: Finding) -> Any:
        if self.is_self_certifying:
            return False
        # A quick bound that is out of reach now may well be in reach a few steps on.
        tries = (1 + 2 * (finding.excess < jnp.inf)) * self._has_bounds
        is_due = self.request.last_chance | (self._failures >= tries)
        return (finding.excess > 1) & is_due & self.request.may_probe

    def _needs_search(self, finding: Finding) -> Any:
        if self.problem.family.escape is None:
            return False
        request = self.request
        is_due = request.last_chance | request.is_vanishing | (self._failures >= 0)
        return self._may_be_separated(finding) & (is_due | (finding.excess <= 1))

    def _is_early(self, finding: Finding) -> Any:
        """Whether a few more steps may well prove an optimum, for less than Hessians cost."""
        request, is_dear = self.request, self._has_bounds and not is_cheap_to_probe(self.problem)
        goes_on = (finding.excess > 1) & ~request.last_chance & ~request.is_vanishing
        return goes_on & request.is_loose & is_dear & (self._failures <= 0)

    def _may_be_separated(self, finding: Finding) -> Any:
        return self.request.can_separate & ~finding.certificate.proves_optimum


def is_cheap_to_probe(problem: Problem) -> bool:
    return costs.newton_step(problem) <= costs.MODEST / 100


@partial(jit, static_argnums=3)
def _tighten(
    problem: Problem, point: Point, target: Array, bound: Bound, finding: Finding
) -> Finding:
    new = bound.prove(problem, point, target)
    new = new._replace(gap=new.gap + 4 * _untidiness(problem, point))
    return _better(finding, Finding(new, new.gap / (_QUICK_ALLOWANCE * target), finding.separated))


def _untidiness(problem: Problem, point: Point) -> Array:
    """The penalty on what changes no probability, which Newton steps neither see nor remove."""
    return half_squares((point.coefficients - problem.tidied(point.coefficients))[:-1], problem.l2)


def _better(old: Finding, new: Finding) -> Finding:
    better = select(new.excess < old.excess, new, old)
    has_optimum = old.certificate.proves_optimum | new.certificate.proves_optimum
    return better._replace(certificate=better.certificate._replace(has_optimum=has_optimum))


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
    exact = costs.can_form_hessian(problem)
    max_steps = min(60, max(3, int(costs.MODEST / costs.newton_step(problem)))) if exact else 2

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
        # However loose the target, a direction of 0 proves nothing.
        lambda now: (now.misfit <= least * target / 2) & (now.products > 0),
        max_products=jnp.maximum(100, point.passes),
    )
    line = problem.line(point, solution.vector)
    gap = decrement_bound(line, scaling, RIDGE * problem.eps) + jnp.abs(solution.misfit) / least
    solved = solution.misfit <= least * target / 2
    return line, Certificate(jnp.where(solved, gap, jnp.inf), ~problem.can_separate)


@jit
def _seek_separation(
    problem: Problem, coefficients: Array, is_brief: Array, finding: Finding
) -> Finding:
    if problem.l1 is not None:  # The search holds the penalised columns still.
        problem = replace(
            problem, l1=None, summary=problem.facts._replace(varies=problem.free[:-1, 0])
        )
    point = problem.evaluate(coefficients)
    use_hessian = costs.can_form_hessian(problem)
    return finding._replace(separated=is_separated(problem, point, use_hessian, is_brief))
