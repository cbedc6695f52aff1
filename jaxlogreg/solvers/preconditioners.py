"""Approximate inverse Hessians, for L-BFGS and conjugate gradients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.solvers import costs
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import Hessian, Scaling
from jaxlogreg.solvers.problem import Point, Problem
from jaxlogreg.solvers.sampling import importance_sample


class Preconditioner(ABC):
    """A pytree that stands in for the Hessian. It changes the speed, never the answer.

    Attributes:
        passes: the passes over X that `solve` makes.
        models_hessian: whether it is as large as the Hessian, not only of a similar shape.
    """

    passes: ClassVar[int] = 0
    models_hessian: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def price(cls, problem: Problem) -> float:
        """The number of slow steps after which a refresh is worth its cost."""

    @classmethod
    @abstractmethod
    def start(cls, problem: Problem, point: Point) -> tuple[Self, Point]:
        """A cheap first version."""

    def refreshed(self, problem: Problem, point: Point) -> tuple[Self, Point]:
        """The version that fits this point."""
        return self.start(problem, point)

    @abstractmethod
    def solve(self, problem: Problem, gradient: Array) -> Array:
        """Roughly H⁻¹·gradient."""


def column_scaling(problem: Problem, point: Point) -> tuple[Scaling, Point]:
    """The coordinates of a first-order solver: the caller's own if the problem insists."""
    if problem.rescale:
        return problem.scaling(point)
    scale = jnp.broadcast_to(problem.movable, problem.shape).astype(problem.dtype)
    return Scaling(jnp.zeros_like(problem.l2), scale), point


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Diagonal(Preconditioner):
    """Centred and scaled columns."""

    scaling: Scaling

    models_hessian = False

    @classmethod
    def price(cls, problem: Problem) -> float:
        return 20

    @classmethod
    def start(cls, problem: Problem, point: Point) -> tuple[Self, Point]:
        scaling, point = column_scaling(problem, point)
        return cls(scaling), point

    def solve(self, problem: Problem, gradient: Array) -> Array:
        return problem.solve(self.scaling, gradient)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SampledBlocks(Preconditioner):
    """For each logit, the Hessian of the few thousand rows that matter most to it.

    Rows are drawn in proportion to their curvature times their squared length on scaled
    columns, so a row that holds a rare feature is nearly sure to be among them. What couples
    the classes of a softmax is left to the solver.
    """

    blocks: Hessian
    """K Hessians of one logit each, stacked."""
    row_squares: Array
    """The rows' squared lengths. Zero until the first refresh needs them."""

    @staticmethod
    def sample_size(problem: Problem) -> int:
        return min(problem.matrix.shape[0], max(2048, 4 * problem.shape[0]))

    @classmethod
    def price(cls, problem: Problem) -> float:
        size, width = problem.shape
        # In float32, which halves the cost for float64 data.
        refresh = costs.factorization(cls.sample_size(problem), width, size) * 4
        return refresh / problem.dtype.itemsize / costs.gradient_step(problem) / 2

    @classmethod
    def start(cls, problem: Problem, point: Point) -> tuple[Self, Point]:
        """Only the diagonal, which is all that an easy problem ever needs."""
        scaling, point = problem.scaling(point)
        size, width = problem.shape
        blocks = Hessian(
            Scaling(jnp.tile(scaling.center, (width, 1)), scaling.scale.T[:, :, None]),
            jnp.broadcast_to(jnp.eye(size, dtype=problem.dtype), (width, 1, size, size)),
            jnp.zeros(width, problem.dtype),
        )
        return cls(blocks, jnp.zeros_like(problem.weights)), point

    def refreshed(self, problem: Problem, point: Point) -> tuple[Self, Point]:
        def measure_rows(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            scaling, counted = problem.scaling(point)
            shares = scaling.scale**2 * problem.curvatures(point).sum(0)
            squares = problem.matrix.row_squares(shares[:-1].mean(1), scaling.center)
            return 1 + squares, counted.passes + 1

        row_squares, passes = when(
            self.row_squares[0] == 0, measure_rows, (self.row_squares, point.passes)
        )
        sample_size = self.sample_size(problem)

        def block(curvatures: Array) -> Hessian:
            rows, factors = importance_sample(curvatures * row_squares, sample_size)
            return problem.take(rows, factors).block_hessian((factors * curvatures[rows])[:, None])

        blocks = lax.map(block, problem.curvatures(point).T)
        passes += 2 * problem.shape[1] * sample_size / problem.rows
        return type(self)(blocks, row_squares), point._replace(passes=passes)

    def solve(self, problem: Problem, gradient: Array) -> Array:
        steps = jax.vmap(Hessian.solve)(self.blocks, gradient.T[:, :, None])
        return problem.centered(steps[:, :, 0].T)
