"""A stand-in for the Hessian of several logits, on which a lasso is quick to solve."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import scaling_from
from jaxlogreg.solvers.lasso_model import Iterate, LassoModel, bfgs_terms, conjugate_move, descend
from jaxlogreg.solvers.local_model import flatten
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.sampling import weighted_sample

# Of each correlation. A sample may be flat in a direction in which the whole is not.
_TRUSTED = 0.9999
# The factor by which a diagonal entry may be changed to make it a product.
_LEEWAY = 1.5
# The share of the misfit that a move leaves on the stand-in, unless it runs out of steps.
_ROUGH = 0.03
_FEWEST_STEPS = 40
_MOST_STEPS = 200
# The work of a step beside its product: for each coefficient, and to start its kernels.
_PER_COEFFICIENT = 400
_PER_STEP = 1e6


def affordable_steps(problem: Problem, size: int) -> int:
    """For one move on a stand-in of so many columns, or 0 if it would not pay."""
    width, step = problem.width, costs.gradient_step(problem) * size / problem.matrix.shape[1]
    taking = _rows(size) * (costs.hessian_row(1, size) + costs.hessian_row(1, width))
    steps = int(2 * step / ((size + width + _PER_COEFFICIENT) * size * width + _PER_STEP))
    is_cheap = taking <= 4 * step and steps >= _FEWEST_STEPS
    return min(steps, _MOST_STEPS) if is_cheap and width > 1 and not problem.matrix.on_host else 0


class Kronecker(NamedTuple):
    """Two coefficients correlate as their columns do, times as their logits do."""

    columns: Array
    """(d + 1, d + 1), with the bias last."""
    logits: Array
    """(K, K)"""
    diagonal: Array
    """Flat, and of the loss alone."""
    roots: Array
    """Of the part of the diagonal that takes part in the correlations."""
    is_useful: Array
    """Whether the columns are correlated enough."""

    @classmethod
    def empty(cls, diagonal: Array) -> Kronecker:
        columns, logits = (jnp.eye(size, dtype=diagonal.dtype) for size in diagonal.shape)
        return cls(columns, logits, flatten(diagonal), flatten(diagonal), jnp.array(False))

    @classmethod
    def at(cls, problem: Problem, point: Point, center: Array, diagonal: Array) -> Kronecker:
        """From the loss's diagonal around this centre, and the rows that matter most. One pass."""
        lengths, _ = problem.row_lengths(point, scaling_from(center, diagonal, diagonal > 0))
        sample, there = weighted_sample(problem, point, lengths, _rows(len(center)))
        curvatures = sample.curvatures(there).sum(1, keepdims=True)
        columns = _correlations(sample.matrix.gram(curvatures, center)[:, 0])
        respond = sample.row_hessians(there.logits)

        def of_logit(unit: Array) -> Array:
            return sample.sum_rows(respond(jnp.broadcast_to(unit[None], there.logits.shape)))[0]

        logits = _correlations(lax.map(of_logit, jnp.eye(problem.width, dtype=problem.dtype)))
        # A column's squared correlations, with its own 1, less what chance adds in a sample.
        is_useful = (columns**2).sum(1).mean() - len(columns) / len(curvatures) > 2
        near, roots = _as_product(diagonal)
        return cls(columns, logits, flatten(near), flatten(roots), is_useful)

    def move(
        self,
        steps: int,
        added: Array,
        model: LassoModel,
        now: Iterate,
        last_move: Array,
        last_change: Array,
    ) -> Array:
        """For `descend`: to the stand-in's own optimum, after one update of BFGS.

        `added` is what the model's diagonal holds beyond the loss's.
        """
        diagonal, roots = (
            jnp.where(model.diagonal > 0, part, 0) for part in (self.diagonal + added, self.roots)
        )

        def plain(vector: Array) -> Array:
            by_logit = (roots * vector).reshape(len(self.logits), -1)
            mixed = exact_einsum("kl,li->ki", self.logits, by_logit)
            mixed = exact_einsum("ki,ij->kj", mixed, self.columns)
            return roots * mixed.ravel() + (diagonal - roots**2) * vector

        def solve(_: Array) -> Array:
            gained, lost, _ = bfgs_terms(last_move, last_change, plain(last_move))

            def updated(vector: Array) -> Array:
                return plain(vector) + gained * inner(gained, vector) - lost * inner(lost, vector)

            here = LassoModel(model.start + now.step, now.gradient, model.l1, diagonal)
            goal = _ROUGH * here.misfit(here.first())
            return descend(here, updated, here.first(), goal, steps).step

        return when(self.is_useful, solve, conjugate_move(model, now, last_move, last_change))


def _rows(size: int) -> int:
    return max(2048, 8 * size)


def _correlations(matrix: Array) -> Array:
    """With a unit diagonal even where the sample has no curvature."""
    diagonal = jnp.diagonal(matrix)
    scale = jnp.where(diagonal > jnp.finfo(matrix.dtype).tiny ** 0.5, lax.rsqrt(diagonal), 0)
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 1, scale[:, None] * matrix * scale[None])


def _as_product(diagonal: Array) -> tuple[Array, Array]:
    """Nearer to a column's total times a logit's share, and the roots of its trusted part.

    Only such a product keeps the flat directions of nearly equal columns in their place. A rare
    column may be far from one, and then correlates less.
    """
    tiny = jnp.finfo(diagonal.dtype).tiny
    shares = diagonal / jnp.maximum(diagonal.sum(1, keepdims=True), tiny)
    product = diagonal.sum(1, keepdims=True) * shares[-1:]
    near = jnp.clip(product, diagonal / _LEEWAY, diagonal * _LEEWAY)
    own = near / jnp.maximum(near.sum(1, keepdims=True), tiny)
    likeness = jnp.minimum(jnp.sqrt(own * shares[-1:]).sum(1, keepdims=True), 1)
    return near, jnp.sqrt(_TRUSTED * near) * likeness**2
