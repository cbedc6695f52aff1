"""The correlations between columns, as one matrix that many classes share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.sampling import importance_sample

# With fewer of either, a Hessian for each logit costs little more and fits better.
_MANY_LOGITS = 16
_MANY_COLUMNS = 32


class Pooled(NamedTuple):
    """Each logit's Hessian as its total curvature times one covariance, plus the penalty.

    The covariance is that of the rows around each logit's own centre. In the basis where both it
    and the penalty are diagonal, two matrix products solve for all logits.
    """

    basis: Array
    """(d, d): the eigenvectors, on columns whose penalty is 1."""
    shrinkage: Array
    """(d, K): the inverse of each logit's Hessian in that basis."""
    stretch: Array
    """(d, K): gives each logit its true diagonal, which matters most in rare columns."""
    centers: Array
    """(d, K)"""
    bias_scale: Array
    """(1, K)"""

    @classmethod
    def at(cls, problem: Problem, point: Point, scaling: Scaling) -> tuple[Pooled, Point]:
        """At the point of this scaling. Two passes."""
        lengths, point = problem.row_lengths(point, scaling)
        curvatures = problem.curvatures(point)
        rows, factors = importance_sample(curvatures.sum(1) * lengths, _rows(problem))
        covariance = _covariance(problem.take(rows, factors), factors[:, None] * curvatures[rows])
        centers, totals = _centers(problem, curvatures)

        # The floor keeps the eigenvalues' rounding errors below the penalty's 1.
        penalty = jnp.maximum(problem.l2, problem.eps * len(covariance) * scaling.column_curvatures)
        unit = jnp.where(problem.facts.varies & (penalty > 0), lax.rsqrt(penalty), 0)[:, None]
        relative = totals.mean() * unit * covariance * unit.T
        eigenvalues, vectors = jnp.linalg.eigh(relative)

        def by_logit(values: Array) -> Array:
            return jnp.maximum(values, 0)[:, None] * (totals / totals.mean()) + 1

        scale, bias_scale = scaling.scale[:-1], scaling.scale[-1:]
        # The scaling's diagonal is around the centre of all logits, and so is larger.
        within = 1 - totals * ((centers - scaling.center[:, None]) * scale) ** 2
        stretch = scale * jnp.sqrt(by_logit(jnp.diagonal(relative)) / jnp.maximum(within, 0.01))
        return cls(vectors, 1 / by_logit(eigenvalues), stretch, centers, bias_scale), point.after(1)

    def solve(self, problem: Problem, gradient: Array) -> Array:
        local = self.stretch * (gradient[:-1] - self.centers * gradient[-1:])
        local = self.shrinkage * exact_einsum("di,dk->ik", self.basis, local)
        weights = self.stretch * exact_einsum("di,ik->dk", self.basis, local)
        bias = self.bias_scale**2 * gradient[-1:] - (self.centers * weights).sum(0, keepdims=True)
        return problem.centered(jnp.concatenate([weights, bias]))


def pays_to_pool(problem: Problem) -> bool:
    d = problem.matrix.shape[1]
    if problem.width < _MANY_LOGITS or d < _MANY_COLUMNS or problem.matrix.on_host:
        return False
    cost = _rows(problem) * costs.hessian_row(1, d) + costs.eigenvectors(d)
    return not problem.is_wide and cost <= 1.5 * costs.gradient_step(problem)


def _rows(problem: Problem) -> int:
    """Eight rows per column, or more if they cost little beside a step."""
    n, d = problem.matrix.shape
    affordable = int(costs.gradient_step(problem) / costs.hessian_row(1, d) / 4)
    return min(n, max(2048, 8 * d, min(affordable, 2**16)))


def _centers(problem: Problem, curvatures: Array) -> tuple[Array, Array]:
    """Each logit's mean row under its own curvatures, and their sum."""
    totals = jnp.maximum(problem.sum_rows(curvatures), jnp.finfo(problem.dtype).tiny)
    return problem.matrix.column_sums(curvatures) / totals * problem.fit_intercept, totals


def _covariance(sample: Problem, curvatures: Array) -> Array:
    """Around each logit's centre: all the scatter, less that between the centres."""
    centers, totals = _centers(sample, curvatures)
    center = sample.center(curvatures)
    scatter = sample.matrix.gram(curvatures.sum(1, keepdims=True), center)[:-1, 0, :-1]
    between = (centers - center[:, None]) * jnp.sqrt(totals)
    return (scatter - exact_einsum("ik,jk->ij", between, between)) / totals.sum()
