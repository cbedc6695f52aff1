"""Cheap approximations of the Hessian, and which one suits a problem."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.curvature import Hessian, Scaling, upper_factor
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.preconditioner import HessianModel
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.sampling import importance_sample, weighted_sample

# Even an exact model goes stale as the curvature moves.
_BEST_RATE = 0.02
_CLEAR_OF_ROUNDING = 10

MODEST_SIZE = 2**23
"""The numbers that a model may hold however small X is."""


def _blockwise_rate(problem: Problem) -> float:
    """With one block per logit, the coupling of a softmax's classes is left to the solver."""
    return _BEST_RATE if problem.family.independent or problem.width == 1 else 0.25


def model_size(problem: Problem) -> int:
    """About how many numbers a model holds."""
    matrix = problem.matrix
    return problem.width * min(matrix.shape[0] * matrix.parts, matrix.shape[1]) ** 2


def choose_model(problem: Problem) -> HessianModel | None:
    """The best model that takes little more memory than X itself, if any does."""
    matrix, (size, width) = problem.matrix, problem.shape
    (n, d), cells = matrix.shape, matrix.cells
    # A brief fit tries without it first, and so pays for a larger one only if it is hard.
    is_brief = matrix.is_dense and costs.gradient_step(problem) <= costs.BRIEF_STEP
    if model_size(problem) > max(2 * cells, 4 * MODEST_SIZE if is_brief else MODEST_SIZE):
        return None
    if problem.is_wide:  # Its survey reads all of X as one dense matrix.
        is_whole = matrix.parts == 1 and not matrix.on_host
        return RowSpace() if is_whole and n * d <= max(cells, MODEST_SIZE) else None
    whole = costs.hessian(problem, rows=8 * size * width) < costs.gradient_step(problem)
    return Sampled(per_logit=width > 1 and (problem.family.independent or not whole))


@dataclass(frozen=True)
class Sampled:
    """The Hessian of the few thousand rows that matter most.

    Rows are drawn in proportion to their curvature times their squared length on scaled
    columns, so a row that holds a rare feature is nearly sure to be among them.

    Attributes:
        per_logit: draw a sample and build a Hessian for each logit, and leave what couples
            them to the solver. Each class of a softmax has its own hard rows, so on MNIST
            this takes a quarter of the steps of a Kronecker approximation.
    """

    per_logit: bool
    passes = 0

    def _rows(self, problem: Problem) -> int:
        """Four rows per coefficient, or more if they cost little beside a step and the rest."""
        per_row = self._factorization(problem, 2) - self._factorization(problem, 1)
        cholesky = self._factorization(problem, 1) - per_row
        affordable = min(int(max(costs.gradient_step(problem), cholesky) / per_row / 4), 2**16)
        return min(problem.matrix.shape[0], max(2048, 4 * self._shape(problem)[1], affordable))

    def _factorization(self, problem: Problem, rows: int) -> float:
        if self.per_logit:
            return costs.factorization(problem, rows, *self._shape(problem))
        return costs.hessian(problem, rows)

    def _shape(self, problem: Problem) -> tuple[int, int]:
        return problem.shape[::-1] if self.per_logit else problem.hessian_shape

    def cost(self, problem: Problem) -> float:
        return 2 * costs.row_work(problem) + self._factorization(problem, self._rows(problem))

    def survey_cost(self, problem: Problem) -> float:
        return 0

    def _variance(self, problem: Problem) -> float:
        """m rows misjudge p coefficients' curvature by about √(p/m), unless they are all."""
        rows = self._rows(problem)
        return self._shape(problem)[1] / rows * (1 - rows / problem.matrix.shape[0])

    def rate(self, problem: Problem) -> float:
        least = _blockwise_rate(problem) if self.per_logit else _BEST_RATE
        return max(self._variance(problem), least)

    def damping(self, problem: Problem) -> float:
        return self._variance(problem) / 20

    def survey(self, problem: Problem, point: Point, scaling: Scaling) -> tuple[Array, Point]:
        return problem.row_lengths(point, scaling)

    def build(self, problem: Problem, point: Point, survey: Array) -> tuple[Hessian, Point]:
        size = self._rows(problem)

        def one_logit(curvatures: Array) -> Hessian:
            rows, factors = importance_sample(curvatures * survey, size)
            return problem.take(rows, factors).block_hessian((factors * curvatures[rows])[:, None])

        if self.per_logit:
            hessian = lax.map(one_logit, problem.curvatures(point).T)
        else:
            sample, there = weighted_sample(problem, point, survey, size)
            hessian, _ = sample.hessian(there)
        return hessian, point.after(problem.shape[1] * size / problem.own_rows)

    def of_all_rows(self, sample: Problem, point: Point) -> Hessian:
        """What `build` returns, from a sample that is already drawn."""
        if not self.per_logit:
            return sample.hessian(point)[0]
        return lax.map(sample.block_hessian, sample.curvatures(point).T[:, :, None])

    def solve(self, problem: Problem, built: Hessian, gradient: Array) -> Array:
        if not self.per_logit:
            return problem.solve(built, gradient)
        steps = lax.map(lambda pair: Hessian.solve(*pair), (built, gradient.T[:, :, None]))
        return problem.centered(steps[:, :, 0].T)


class _Kernel(NamedTuple):
    matrix: Array
    """X·D⁻¹·Xᵀ, (n, n)."""
    inverse_penalty: Array
    """D⁻¹, (d,)."""


class _Woodbury(NamedTuple):
    factors: Array
    """(K, n, n), from `upper_factor`."""
    roots: Array
    """√curvature, (n, K)."""
    centers: Array
    """(d, K)"""
    inverse_penalty: Array
    """(d, K)"""


@dataclass(frozen=True)
class RowSpace:
    """For d > n: each logit's Hessian AᵀA + D, inverted in n dimensions.

    (AᵀA + D)⁻¹ = D⁻¹ - D⁻¹Aᵀ(I + A·D⁻¹·Aᵀ)⁻¹A·D⁻¹, where A is X centred and weighted by the
    root of the curvature, and D is the penalty. X·D⁻¹·Xᵀ serves several builds.
    """

    passes = 2

    def damping(self, problem: Problem) -> float:
        return 0

    def cost(self, problem: Problem) -> float:
        return self.survey_cost(problem) + problem.width * costs.cholesky(problem.matrix.shape[0])

    def survey_cost(self, problem: Problem) -> float:
        n, d = problem.matrix.shape
        return n * n * d

    def rate(self, problem: Problem) -> float:
        return _blockwise_rate(problem) ** 0.5  # The root, since its steps make twice the passes.

    def survey(self, problem: Problem, point: Point, scaling: Scaling) -> tuple[_Kernel, Point]:
        # The identity subtracts, so a penalty that is lost beside its column's curvature must be
        # raised. A free column gets one too faint to matter.
        clear = _CLEAR_OF_ROUNDING * problem.eps * problem.shape[0]
        least = jnp.where(problem.l2 > 0, clear, max(clear, problem.eps**0.5))
        penalty = jnp.maximum(problem.l2, least * scaling.root_diagonal[:-1].max(1) ** 2)
        inverse = jnp.where(problem.facts.varies & (penalty > 0), 1 / penalty, 0)
        return _Kernel(problem.matrix.kernel(inverse, scaling.center), inverse), point.after(1)

    def build(self, problem: Problem, point: Point, survey: _Kernel) -> tuple[_Woodbury, Point]:
        curvatures = problem.curvatures(point)
        totals = jnp.maximum(curvatures.sum(0, keepdims=True), jnp.finfo(problem.dtype).tiny)
        shares = curvatures / totals * problem.fit_intercept

        def factorize(roots: Array, share: Array) -> tuple[Array, Array]:
            means = exact_einsum("nm,m->n", survey.matrix, share)
            centred = survey.matrix - means[None] - means[:, None] + (means * share).sum()
            inner = roots[:, None] * centred * roots[None]
            # In case the curvature has grown since the survey.
            size = (roots**2 * jnp.diagonal(survey.matrix)).sum()
            stiffening = jnp.maximum(1, _CLEAR_OF_ROUNDING * problem.eps * size)
            identity = jnp.eye(len(roots), dtype=roots.dtype)
            return upper_factor(identity + inner / stiffening), stiffening

        roots = jnp.sqrt(curvatures)
        factors, stiffening = lax.map(lambda pair: factorize(*pair), (roots.T, shares.T))
        inverse = survey.inverse_penalty[:, None] / stiffening[None]
        return _Woodbury(factors, roots, problem.matrix.column_sums(shares), inverse), point.after(
            1
        )

    def solve(self, problem: Problem, built: _Woodbury, gradient: Array) -> Array:
        factors, roots, centers, inverse = built
        free = inverse * (gradient[:-1] - centers * gradient[-1:])
        rows = roots * (problem.matrix.times(free) - (centers * free).sum(0)[None])
        rows = roots * cho_solve((factors.mT, True), rows.T[:, :, None])[:, :, 0].T
        weights = free - inverse * (problem.matrix.column_sums(rows) - centers * rows.sum(0)[None])
        totals = jnp.maximum((roots**2).sum(0), jnp.finfo(problem.dtype).tiny)
        bias = gradient[-1] / totals - (centers * weights).sum(0)
        return problem.centered(jnp.concatenate([weights, bias[None]]))
