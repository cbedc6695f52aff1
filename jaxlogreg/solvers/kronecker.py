"""A stand-in for the Hessian of several logits, on which a lasso is quick to solve."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.lasso_model import Iterate, LassoModel, bfgs_terms, descend
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.sampling import importance_sample

# Of each correlation. A sample may be flat in a direction in which the whole is not.
_TRUSTED = 0.995
# The share of the misfit that a move leaves on the stand-in, unless it runs out of steps.
_ROUGH = 0.03
_MOST_STEPS = 40
# The work of a step beside its product: for each coefficient, and to start its kernels.
_PER_COEFFICIENT = 400
_PER_STEP = 1e6


class Kronecker(NamedTuple):
    """Two coefficients correlate as their columns do, times as their logits do."""

    columns: Array
    """(d + 1, d + 1), with the bias last."""
    logits: Array
    """(K, K)"""

    @staticmethod
    def pays(problem: Problem, size: int) -> bool:
        """On so many columns: if it is cheap to take, and a move costs little beside a step."""
        width, step = problem.width, costs.gradient_step(problem) * size / problem.matrix.shape[1]
        taking = _rows(size) * (costs.hessian_row(1, size) + costs.hessian_row(1, width))
        solving = (size + width + _PER_COEFFICIENT) * size * width + _PER_STEP
        is_cheap = taking <= 4 * step and _MOST_STEPS * solving <= 2 * step
        return is_cheap and width > 1 and not problem.matrix.on_host

    @classmethod
    def at(cls, problem: Problem, point: Point, scaling: Scaling) -> Kronecker:
        """From the rows that matter most. One pass."""
        importance = problem.curvatures(point).sum(1) * problem.row_lengths(point, scaling)[0]
        rows, factors = importance_sample(importance, _rows(len(scaling.center)))
        sample, there = problem.take(rows, factors * problem.weights[rows]), point.take(rows)
        curvatures = sample.curvatures(there).sum(1, keepdims=True)
        columns = _correlations(sample.matrix.gram(curvatures, scaling.center)[:, 0])
        respond = sample.row_hessians(there.logits)

        def of_logit(unit: Array) -> Array:
            return sample.sum_rows(respond(jnp.broadcast_to(unit[None], there.logits.shape)))[0]

        logits = lax.map(of_logit, jnp.eye(problem.width, dtype=problem.dtype))
        return cls(
            _beyond_chance(columns, 1 / len(rows) - 1 / len(importance)), _correlations(logits)
        )

    def move(
        self, diagonal: Array, model: LassoModel, now: Iterate, last_move: Array, last_change: Array
    ) -> Array:
        """To the stand-in's own optimum. It has the loss's diagonal, and one update of BFGS."""
        roots = jnp.sqrt(_TRUSTED * diagonal * (model.diagonal > 0))

        def plain(vector: Array) -> Array:
            by_logit = (roots * vector).reshape(len(self.logits), -1)
            mixed = exact_einsum("kl,li->ki", self.logits, by_logit)
            mixed = exact_einsum("ki,ij->kj", mixed, self.columns)
            return roots * mixed.ravel() + (model.diagonal - roots**2) * vector

        gained, lost, _ = bfgs_terms(last_move, last_change, plain(last_move))

        def updated(vector: Array) -> Array:
            return plain(vector) + gained * inner(gained, vector) - lost * inner(lost, vector)

        here = model._replace(start=model.start + now.step, gradient=now.gradient)
        return descend(here, updated, here.first(), _ROUGH * model.misfit(now), _MOST_STEPS).step


def _rows(size: int) -> int:
    return max(2048, 8 * size)


def _correlations(matrix: Array) -> Array:
    """With a unit diagonal even where the sample has no curvature."""
    diagonal = jnp.diagonal(matrix)
    scale = jnp.where(diagonal > jnp.finfo(matrix.dtype).tiny ** 0.5, lax.rsqrt(diagonal), 0)
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 1, scale[:, None] * matrix * scale[None])


def _beyond_chance(correlations: Array, variance: float) -> Array:
    """Shrunk by the share of their squares that a sample with this variance would explain."""
    identity = jnp.eye(len(correlations), dtype=correlations.dtype)
    real = jnp.fmax(1 - variance / ((correlations - identity) ** 2).mean(), 0)
    return real * correlations + (1 - real) * identity
