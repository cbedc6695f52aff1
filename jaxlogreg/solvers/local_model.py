"""Between a problem and the lasso model of one working set."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.solvers.curvature import centered_gradient
from jaxlogreg.solvers.lasso_model import Iterate, LassoModel
from jaxlogreg.solvers.points import Point, finite_or_zero
from jaxlogreg.solvers.problem import Problem


class Request(NamedTuple):
    """What a step asks of a rung."""

    point: Point
    priority: Array
    """(d,): how much each column belongs in the set. Above 1 it violates its condition."""
    renew: Array
    """Whether to choose the columns and build the model afresh."""
    exact: Array
    """Whether a sample of the rows will not do."""
    excess: Array
    """How many times `tol` this step is expected to gain."""
    importance: Any
    """(n,): each row's squared length on scaled columns, if any rung samples."""

    def best_columns(self, count: int) -> Array:
        # On CPU, far faster than in float64.
        return lax.top_k(self.priority.astype(jnp.float32), count)[1]


class Proposal(NamedTuple):
    direction: Array
    logit_change: Array
    residual: Array
    """The model's centred gradient after the step, less its rounding. NaN outside the set."""
    bias_curvature: Array
    unexplained: Array
    """What the model's inexact solution may hide in the coefficients that have no penalty."""
    is_fresh: Array
    """Whether the model was the Hessian at this very point."""
    curvatures: Array
    """(n, K): if `is_plain`, the model was the Gram matrix with these weights on the rows."""
    is_plain: Array
    is_full_rank: Array
    passes: Array

    @classmethod
    def blank(cls, point: Point) -> Proposal:
        """No step, on no columns."""
        zeros, no = jnp.zeros_like(point.gradient), jnp.array(False)
        still, zero = jnp.zeros_like(point.logits), zeros[0, 0]
        return cls(zeros, still, zeros + jnp.nan, zeros[0], zero, no, still, no, no, zero)


def flatten(matrix: Array) -> Array:
    """Logit by logit, as the Hessian's blocks are."""
    return matrix.T.ravel()


class Local(NamedTuple):
    """The coefficients of some columns, centred, and the bias, as flat vectors."""

    problem: Problem
    point: Point
    columns: Array
    center: Array

    @property
    def unit(self) -> Array:
        return self.problem.gap_unit(self.point.value)

    @property
    def rounding_misfit(self) -> Array:
        return self.problem.eps**2 * self.unit

    def pick(self, whole: Array) -> Array:
        picked = jnp.concatenate([whole[self.columns], whole[-1:]])
        return jnp.broadcast_to(picked, (len(picked), self.problem.width))

    def centered(self, gradient: Array) -> Array:
        return flatten(centered_gradient(gradient, self.center))

    def uncentered(self, step: Array) -> Array:
        step = step.reshape(self.problem.width, -1).T
        return step.at[-1].add(-(self.center[:, None] * step[:-1]).sum(0))

    def coefficients(self) -> Array:
        picked = self.pick(self.point.coefficients)
        return flatten(picked.at[-1].add((self.center[:, None] * picked[:-1]).sum(0)))

    def strength(self, per_feature: Any) -> Array:
        picked = jnp.pad(per_feature[self.columns], (0, 1))
        return jnp.tile(picked, self.problem.width)

    def loss_gradient(self) -> Array:
        gradient = self.centered(self.pick(self.point.gradient))
        return gradient - self.strength(self.problem.l2) * self.coefficients()

    def model(self, loss_diagonal: Array) -> LassoModel:
        problem, gradient = self.problem, self.centered(self.pick(self.point.gradient))
        start, l1 = self.coefficients(), self.strength(problem.l1)
        # Where the curvature has vanished, no coefficient may promise to gain more than there is.
        least = jnp.maximum(jnp.abs(gradient) - l1, 0) ** 2 / (1e4 * self.unit)
        least = jnp.maximum(least, jnp.finfo(problem.dtype).tiny ** 0.5)
        diagonal = jnp.maximum(loss_diagonal + self.strength(problem.l2), least)
        return LassoModel(start, gradient, l1, diagonal * flatten(self.pick(problem.movable)))

    def proposal(
        self, model: LassoModel, solution: Iterate, blank: Proposal, least: float, passes: Any
    ) -> Proposal:
        """`least` is the smallest eigenvalue that the scaled Hessian is trusted to have."""
        problem, shape = self.problem, (self.problem.width, len(self.columns) + 1)
        places = jnp.append(self.columns, problem.matrix.shape[1])
        roots = jnp.sqrt(model.diagonal).reshape(shape).T
        magnitude = roots + jnp.abs(jnp.pad(self.center, (0, 1)))[:, None] * roots[-1:]
        rounding = 8 * problem.eps * jnp.sqrt(self.unit) * flatten(magnitude)
        residual = solution.gradient - jnp.clip(model.violation(solution), -rounding, rounding)
        free = (residual**2 * model.inverse).reshape(shape).T * self.pick(problem.free)
        drift = ((problem.eps * magnitude * self.pick(self.point.coefficients)) ** 2).sum()

        face = model.face(solution)
        flat_rows = (face & (self.strength(problem.l2) == 0)).reshape(shape).all(0).sum()
        full_rank = face.sum() - flat_rows * problem.family.shift_invariant
        floor = jnp.maximum(problem.eps**0.25 * magnitude, jnp.finfo(problem.dtype).tiny ** 0.2)
        resolved = ((roots >= floor) | ~self.pick(problem.free)).all()
        step = self.uncentered(solution.step)
        direction = blank.direction.at[places].set(finite_or_zero(step))
        logit_change, product = problem.logit_change(direction, self.columns)
        return blank._replace(
            direction=direction,
            logit_change=logit_change,
            residual=blank.residual.at[places].set(residual.reshape(shape).T),
            bias_curvature=roots[-1] ** 2,
            unexplained=free[:-1].sum() / least + 10 * free[-1].sum() + drift,
            # A step that overflowed has been replaced by 0, and proves nothing.
            is_fresh=jnp.isfinite(step).all(),
            is_full_rank=resolved & (solution.face_rank >= full_rank),
            passes=jnp.asarray(passes + product, problem.dtype),
        )
