"""The one stopping rule. A cheap estimate calls for an examination, and only proof converges."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlogreg.solvers.certificates import Certificate, no_certificate
from jaxlogreg.solvers.examination import Finding, Request, is_cheap_to_probe
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.status import Status

RUNNING = -1
DUE = -2
"""The steps pause for an examination."""

# Steps with no new low in any of `Watch.lows`, after which a descent has stalled.
_PATIENCE = 25
# Most proofs hold only near the optimum, however loose `tol` is.
_NEAR = 1e-4
# Shares of the bias-only model's objective.
_LOOSE = 1e-8
_VANISHED = 1e-3


class Rule(NamedTuple):
    tol: Array
    max_steps: Array


class Watch(NamedTuple):
    """What the rule remembers from step to step."""

    status: Array
    certificate: Certificate
    estimate: Array
    """Of the gap: the last step's decrease."""
    caution: Array
    """The share of the target that the estimate must reach, learnt from failed examinations."""
    next_examination: Array
    failures: Array
    lows: Array
    """The lowest objective, gradient's L1 norm and estimate so far."""
    last_low: Array


def start_watching(problem: Problem, rule: Rule, point: Point) -> Watch:
    valid = jnp.isfinite(point.value + (0 * point.gradient).sum())
    status = jnp.where(
        valid, jnp.where(rule.max_steps > 0, RUNNING, Status.MAX_STEPS), Status.INVALID_INPUT
    )
    one, zero = jnp.ones_like(point.value), jnp.int32(0)
    lows = jnp.full(3, jnp.inf, problem.dtype)
    return Watch(
        jnp.int32(status), no_certificate(problem), jnp.inf * one, one, zero, zero, lows, zero
    )


def observe(
    problem: Problem,
    rule: Rule,
    watch: Watch,
    step: Array,
    points: tuple[Point, Point],
    certificate: Certificate | None,
    descends: bool,
) -> Watch:
    """Judge the step that led from one point to the other."""
    before, point = points
    # From the slope, since a difference of objectives would round to 0 too early.
    estimate = jnp.abs(problem.first_order_change(before, point.coefficients)) / 2
    measures = jnp.stack([point.value, jnp.abs(problem.subgradient(point)).sum(), estimate])
    progressed = (measures < watch.lows).any() | (not descends)
    watch = watch._replace(
        certificate=no_certificate(problem) if certificate is None else certificate,
        estimate=estimate,
        lows=jnp.minimum(measures, watch.lows),
        last_low=jnp.where(progressed, step, watch.last_low),
    )
    gap, has_optimum = watch.certificate
    proved = gap <= _target(problem, rule, point)
    promising = _is_promising(problem, rule, watch, point) & (step >= watch.next_examination)
    if certificate is not None:  # All that such a solver cannot find out by itself is separation.
        promising &= (gap == jnp.inf) & problem.can_separate
    due = proved | promising | _must_stop(rule, watch, step)
    status = jnp.where(proved & has_optimum, Status.CONVERGED, jnp.where(due, DUE, RUNNING))
    by_count = jnp.where(step < rule.max_steps, RUNNING, Status.MAX_STEPS)
    status = jnp.where(rule.tol > 0, status, by_count)
    finite = jnp.isfinite(measures).all()
    return watch._replace(status=jnp.int32(jnp.where(finite, status, Status.DIVERGED)))


def request(problem: Problem, rule: Rule, watch: Watch, step: Array, point: Point) -> Request:
    """What to ask of the examination that is due."""
    # Probing a large problem far from its optimum would cost more than the fit did.
    hopeful = _is_promising(problem, rule, watch._replace(caution=jnp.ones(())), point)
    target, null = _target(problem, rule, point), problem.facts.null_value
    is_vanishing = problem.can_separate & (point.value < _VANISHED * null)
    return Request(
        target=target,
        known=watch.certificate,
        can_separate=problem.can_separate,
        failures=watch.failures,
        last_chance=_must_stop(rule, watch, step),
        may_probe=hopeful | _has_stalled(watch, step) | is_cheap_to_probe(problem),
        is_loose=target > _LOOSE * null,
        is_vanishing=is_vanishing & (watch.failures == 0),
    )


def conclude(
    problem: Problem, rule: Rule, watch: Watch, step: Array, point: Point, finding: Finding
) -> Watch:
    """Stop on what the examination found, or learn from it when to examine again."""
    status = jnp.select(
        [finding.separated, finding.excess <= 1, step >= rule.max_steps, _has_stalled(watch, step)],
        [Status.SEPARATED, Status.CONVERGED, Status.MAX_STEPS, Status.STALLED],
        RUNNING,
    )
    # The estimate falls about as the gap does, so wait until it has fallen by the excess.
    shortfall = jnp.where(finding.excess < jnp.inf, jnp.clip(0.7 / finding.excess, 1e-4, 0.5), 0.1)
    reached = jnp.clip(
        watch.estimate / _trigger(problem, rule, point), watch.caution / 100, watch.caution
    )
    return watch._replace(
        status=jnp.int32(status),
        certificate=finding.certificate,
        caution=reached * shortfall,
        next_examination=step + step // 16 + 1,
        failures=watch.failures + 1,
    )


def _target(problem: Problem, rule: Rule, point: Point) -> Array:
    # Above 0 even for an exact fit, which divides by it.
    return jnp.maximum(rule.tol * problem.gap_unit(point.value), jnp.finfo(problem.dtype).tiny)


def _trigger(problem: Problem, rule: Rule, point: Point) -> Array:
    """The estimate at which the first examination is due."""
    # Under separation the objective may vanish, and a gap relative to it would never be small.
    unit = jnp.where(problem.can_separate, problem.facts.null_value, problem.gap_unit(point.value))
    return jnp.maximum(jnp.minimum(rule.tol, _NEAR) * unit, jnp.finfo(problem.dtype).tiny)


def _is_promising(problem: Problem, rule: Rule, watch: Watch, point: Point) -> Array:
    return watch.estimate <= watch.caution * _trigger(problem, rule, point)


def _has_stalled(watch: Watch, step: Array) -> Array:
    return step - watch.last_low >= _PATIENCE


def _must_stop(rule: Rule, watch: Watch, step: Array) -> Array:
    return (step >= rule.max_steps) | _has_stalled(watch, step)
