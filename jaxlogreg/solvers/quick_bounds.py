"""Bounds on the gap from part of the curvature: a sample's or the penalty's. See `certificates`."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogreg.solvers import costs
from jaxlogreg.solvers.certificates import (
    Certificate,
    is_gentle,
    is_resolved,
    newton_certificate,
    no_certificate,
)
from jaxlogreg.solvers.conjugate_gradient import conjugate_gradient
from jaxlogreg.solvers.control import compiled, is_traced, on_host, when
from jaxlogreg.solvers.curvature import Hessian
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.sampling import importance_sample, uniform_rows

_FEWEST_ROWS = 4096
_DRIFT_ROWS = 256


@dataclass(frozen=True)
class FromSample:
    """From the curvature of so many evenly spread rows. It makes no pass over X."""

    size: int

    def prove(self, problem: Problem, point: Point, target: Array) -> Certificate:
        rows = uniform_rows(problem, self.size)
        sample = problem.take(rows, problem.weights[rows])
        (gap, has_optimum), _ = _by_newton(sample, point.take(rows))
        return Certificate(gap + _drift(problem, point), has_optimum)


@dataclass(frozen=True)
class FromImportantRows:
    """From the curvature of all rows, or of so many that matter most.

    A few passes find the rows of a rare feature and those near the boundary, which a fit with
    no penalty cannot do without.
    """

    size: int

    def prove(self, problem: Problem, point: Point, target: Array) -> Certificate:
        sample, there = problem, point
        if self.size < problem.matrix.shape[0]:
            lengths, _ = problem.row_lengths(point, problem.scaling(point)[0])
            rows, _ = importance_sample(problem.curvatures(point).sum(1) * lengths, self.size)
            # A row that counted twice would claim more curvature than there is.
            sample = problem.take(rows, problem.weights[rows] * (jnp.diff(rows, prepend=-1) > 0))
            there = point.take(rows)
        (gap, has_optimum), hessian = _by_newton(sample, there)
        is_singular = (gap < jnp.inf) & ~has_optimum
        has_optimum = when(is_singular, lambda _: _is_only_collinear(problem, hessian), has_optimum)
        return Certificate(gap + _drift(problem, point), has_optimum)


@dataclass(frozen=True)
class FromPenalty:
    """Σ gⱼ²/(2·l2ⱼ), after a Newton step in the bias. One pass, if every column has a penalty."""

    def prove(self, problem: Problem, point: Point, target: Array) -> Certificate:
        penalised = ((problem.l2 > 0) | ~problem.facts.varies).all()
        return when(
            penalised, lambda _: _by_penalty(problem, point, target), no_certificate(problem)
        )


Bound = FromSample | FromImportantRows | FromPenalty


def has_quick_bounds(problem: Problem) -> bool:
    return problem.l1 is None and not costs.is_small(problem)


def quick_bounds(problem: Problem) -> tuple[Bound, ...]:
    """Those to try, in order. Unless the penalty is traced, only those that suit it."""
    if not has_quick_bounds(problem):
        return ()
    n, size, step = problem.matrix.shape[0], problem.hessian_shape[1], costs.gradient_step(problem)
    is_known = not is_traced(problem.l2)
    is_penalised = is_known and bool(on_host(problem.l2).all())

    most = max(_FEWEST_ROWS, 4 * size, n // 16)
    # Choosing the rows takes about as long as three steps.
    most = n if costs.hessian(problem) <= 1.5 * costs.hessian(problem, most) + 3 * step else most
    is_affordable = costs.can_form_hessian(problem, most) and not problem.matrix.on_host
    last = [FromImportantRows(most)] if is_affordable and not is_penalised else []

    bounds: list[Bound] = [] if is_known and last else [FromPenalty()]
    rows = max(_FEWEST_ROWS, 16 * size, n // 64)
    steps = costs.hessian(problem, rows) / step
    if 2 * rows <= n and steps <= (10 if bounds else 0.5):
        bounds.insert(0 if steps < 0.25 else 1, FromSample(rows))
    return *bounds, *last


@compiled
def _by_newton(sample: Problem, point: Point) -> tuple[Certificate, Hessian]:
    hessian, start = sample.hessian(point)
    line = sample.line(start, -sample.solve(hessian, point.gradient))
    return newton_certificate(line, hessian), hessian


def _is_only_collinear(problem: Problem, hessian: Hessian) -> Array:
    """Whether the directions in which the Hessian is singular change no row's logits. One pass."""
    arbitrary = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, problem.shape), problem.dtype)
    # This shrinks every direction to nothing but those that only the ridge resists.
    singular = hessian.scaling.from_local(hessian.ridge * hessian.solve_local(arbitrary))
    change = problem.centered(problem.matrix.affine(singular))
    still = (jnp.abs(change) <= problem.eps ** (1 / 3)) | (problem.weights[:, None] == 0)
    return ~problem.max_rows(~still) & is_resolved(problem, hessian.scaling)


def _by_penalty(problem: Problem, point: Point, target: Array) -> Certificate:
    def row_changes(bias_step: Array) -> Array:
        return problem.residual_changes(point.logits, bias_step)

    diagonal = jnp.maximum(
        problem.sum_rows(problem.curvatures(point)), jnp.finfo(problem.dtype).tiny
    )
    least = problem.eps**0.5  # Eigenvalue of the bias's Hessian, scaled to a unit diagonal.
    bias = conjugate_gradient(
        lambda step: problem.sum_rows(row_changes(step)),
        lambda residual: problem.centered(problem.centered(residual) / diagonal),
        -point.gradient[-1:],
        lambda now: now.misfit <= least * target,
        max_products=min(problem.shape[1], 30),
    )
    gradient = (point.gradient + problem.pull_back(row_changes(bias.vector)))[:-1]
    terms = jnp.where(problem.facts.varies[:, None], gradient**2 / problem.l2[:, None], 0)
    gap = terms.sum() / 2 + jnp.abs(inner(point.gradient[-1:], bias.vector))
    gap += jnp.abs(bias.misfit) / least + _drift(problem, point)
    valid = is_gentle(problem, point.logits, bias.vector) & (gap >= 0)
    return Certificate(jnp.where(valid, gap, jnp.inf), valid)


def _drift(problem: Problem, point: Point) -> Array:
    """What rounding in the kept logits may hide, judged from a few rows computed afresh."""
    rows = uniform_rows(problem, min(_DRIFT_ROWS, problem.matrix.shape[0]))
    sample = problem.take(rows, problem.weights[rows])
    kept = point.take(rows)
    error = sample.logits(point.coefficients) - kept.logits
    return problem.inner_rows(sample.curvatures(kept), error**2) * (
        problem.matrix.shape[0] / len(rows)
    )
