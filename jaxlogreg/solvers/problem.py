"""`Problem`: the data and the objective, and every way in which a solver may reach the rows."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.model.families import Family
from jaxlogreg.model.params import Params, from_coefficients, to_coefficients
from jaxlogreg.model.penalties import ridge
from jaxlogreg.solvers.curvature import Hessian, Scaling, factorize, scaling_from


def inner(a: Array, b: Array) -> Array:
    """Σ a·b. On CPU, `jnp.vdot` can lose three digits over a million float32 terms."""
    return (a * b).sum()


class Point(NamedTuple):
    """Coefficients, with the objective and its gradient there.

    Coefficients, gradients and directions are (d + 1, K) matrices on the caller's scale: the
    weights over a last row of biases. Binary and gaussian fits have K = 1.
    """

    coefficients: Array
    value: Array
    gradient: Array
    passes: Array
    """Passes over X made on the way here. Each operation hands on a point with its own added."""
    logits: Array
    """The problem's own note of the rows. Solvers do not read it."""

    @property
    def params(self) -> Params:
        return from_coefficients(self.coefficients)

    def after(self, passes: Any) -> "Point":
        """This point, with more passes on its count."""
        return self._replace(passes=self.passes + passes)


class Line(NamedTuple):
    """The objective along `start + t·direction`. Trying a length t does not read X."""

    problem: "Problem"
    start: Point
    direction: Array
    logit_change: Array

    def coefficients(self, length: Array) -> Array:
        return self.start.coefficients + length * self.direction

    def at(self, length: Array) -> tuple[Array, Array, Array]:
        """The objective and its first two derivatives in t."""
        problem, change = self.problem, self.logit_change
        family, targets = problem.family, problem.targets
        logits = self.start.logits + length * change
        slopes = (family.gradients(logits, targets) * change).sum(1)
        curvatures = (family.hessian_products(logits, targets, change) * change).sum(1)
        coefficients = self.coefficients(length)
        return (
            problem.value_at(coefficients, logits),
            inner(problem.weights, slopes) + inner(problem.l2_times(coefficients), self.direction),
            inner(problem.weights, curvatures) + 2 * ridge(self.direction[:-1], problem.l2),
        )

    def move(self, length: Array) -> Point:
        """The point at t. One pass, for its gradient."""
        logits = self.start.logits + length * self.logit_change
        return self.problem.point_at(self.coefficients(length), logits, self.start.passes)


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """A pytree of all that defines the objective. `make_problem` builds one.

    Attributes:
        matrix: X, perhaps with rows of padding at its end.
        targets: what the family's loss takes, one per row.
        weights: row weights that sum to 1, with 0 for padding. NaN if the input is invalid.
        offset: (n, K) or None.
        l2: one strength per feature, (d,).
        rows: the number of rows without the padding.
        varies: (d,), False for the columns that only repeat the bias.
        null_bias: the bias of the bias-only model, (K,).
        null_value: the objective of the bias-only model.
        rescale: whether first-order solvers may centre and scale the columns internally.
    """

    matrix: Matrix
    targets: Array
    weights: Array
    offset: Array | None
    l2: Array
    rows: Array
    varies: Array
    null_bias: Array
    null_value: Array
    family: Family = field(metadata=_STATIC)
    fit_intercept: bool = field(metadata=_STATIC)
    rescale: bool = field(default=True, metadata=_STATIC)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the coefficients, (d + 1, K)."""
        return self.matrix.shape[1] + 1, len(self.null_bias)

    @property
    def hessian_shape(self) -> tuple[int, int]:
        """The number of blocks in the Hessian, and their size."""
        size, width = self.shape
        return (width, size) if self.family.independent else (1, size * width)

    @property
    def dtype(self) -> Any:
        return self.matrix.dtype

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.dtype).eps)

    @property
    def movable(self) -> Array:
        """(d + 1, 1): False for constant columns, and for the bias if there is none."""
        return jnp.append(self.varies, self.fit_intercept)[:, None]

    @property
    def can_separate(self) -> Array:
        """Whether some weight is free to grow without bound."""
        return (self.varies & (self.l2 == 0)).any() & (self.family.escape is not None)

    def gap_unit(self, value: Array) -> Array:
        """What a gap at this objective value is relative to."""
        return jnp.maximum(jnp.abs(value), self.eps**0.5 * jnp.abs(self.null_value))

    def value(self, params: Params) -> Array:
        """The objective alone, as a function that JAX can differentiate. One pass."""
        coefficients = to_coefficients(params)
        return self.value_at(coefficients, self.logits(coefficients))

    def evaluate(self, where: Params | Array, after: Point | None = None) -> Point:
        """The point at these parameters or coefficients. Two passes, counted on from `after`."""
        coefficients = to_coefficients(where) if isinstance(where, Params) else where
        passes = jnp.ones((), self.dtype) if after is None else after.passes + 1
        return self.point_at(coefficients, self.logits(coefficients), passes)

    def line(self, point: Point, direction: Array) -> Line:
        """The objective along a direction. One pass."""
        direction = jnp.where(jnp.isfinite(direction), direction, 0)
        return Line(self, point.after(1), direction, self.matrix.affine(direction))

    def hessian_product(self, point: Point, vector: Array) -> tuple[Array, Point]:
        """H·v, with no Hessian formed. Two passes."""
        rows = self.family.hessian_products(point.logits, self.targets, self.matrix.affine(vector))
        return self.pull_back(rows) + self.l2_times(vector), point.after(2)

    def scaling(self, point: Point) -> tuple[Scaling, Point]:
        """The Hessian's diagonal on centred columns. Two passes."""
        curvatures = self.curvatures(point)
        center = self._center(curvatures)
        squares = self.matrix.column_squares(curvatures, center)
        diagonal = jnp.concatenate([squares + self.l2[:, None], curvatures.sum(0, keepdims=True)])
        return scaling_from(center, diagonal, self.movable), point.after(2)

    def hessian(self, point: Point) -> tuple[Hessian, Point]:
        """The exact Hessian, factorised. Two passes, or 1 + K if the logits interact."""
        curvatures = self.curvatures(point)
        width = self.shape[1]
        if self.family.independent or width == 1:
            return self.block_hessian(curvatures), point.after(2)

        def band(k: Array) -> Array:
            unit = jnp.arange(width) == k
            rows = self.family.hessian_products(point.logits, self.targets, unit.astype(self.dtype))
            return self.matrix.gram(
                jnp.where(unit, curvatures, self.weights[:, None] * rows), center
            )

        center = self._center(curvatures)
        _, size = self.hessian_shape
        bands = lax.map(band, jnp.arange(width)).reshape(1, size, size)
        return factorize(bands, center, self.l2, self.movable), point.after(1 + width)

    def block_hessian(self, curvatures: Array) -> Hessian:
        """The Hessian of a loss whose logits do not interact and have these curvatures."""
        center = self._center(curvatures)
        blocks = self.matrix.gram(curvatures, center).transpose(1, 0, 2)
        return factorize(blocks, center, self.l2, self.movable)

    def solve(self, matrix: Scaling | Hessian, gradient: Array) -> Array:
        """matrix⁻¹·gradient, without the part that changes no probability."""
        return self.centered(matrix.solve(gradient))

    def take(self, rows: Array, weights: Array) -> "Problem":
        """The problem on some of the rows, with new weights: a minibatch or a sample."""
        return replace(
            self,
            matrix=self.matrix.take(rows),
            targets=jnp.take(self.targets, rows, axis=0, mode="clip"),
            weights=weights,
            offset=None if self.offset is None else jnp.take(self.offset, rows, 0, mode="clip"),
            rows=jnp.int32(len(rows)),
        )

    def centered(self, coefficients: Array) -> Array:
        """For softmax, the equivalent coefficients that sum to 0 over the classes."""
        if not self.family.shift_invariant:
            return coefficients
        return coefficients - coefficients.mean(1, keepdims=True)

    def without_constant_columns(self, coefficients: Array) -> Array:
        """The equivalent coefficients with the weights of constant columns moved to the bias."""
        constants = jnp.where(self.varies, 0, self.matrix.row(self.weights.argmax()))
        bias = coefficients[-1] + (constants[:, None] * coefficients[:-1]).sum(0)
        return jnp.where(self.movable, jnp.concatenate([coefficients[:-1], bias[None]]), 0)

    def logits(self, coefficients: Array) -> Array:
        return self.matrix.affine(coefficients, self.offset)

    def curvatures(self, point: Point) -> Array:
        """The weighted diagonals of the rows' Hessians, (n, K)."""
        # A row far on the wrong side has a slope but no curvature. This floor, below rounding
        # otherwise, keeps Newton's step finite when there are only such rows.
        slopes = jnp.abs(self.family.gradients(point.logits, self.targets))
        floor = self.eps * jnp.minimum(slopes, 1)
        curvatures = self.family.curvatures(point.logits, self.targets)
        return self.weights[:, None] * jnp.maximum(curvatures, floor)

    def value_at(self, coefficients: Array, logits: Array) -> Array:
        losses = self.family.losses(logits, self.targets)
        return inner(self.weights, losses) + ridge(coefficients[:-1], self.l2)

    def point_at(self, coefficients: Array, logits: Array, passes: Array) -> Point:
        gradient = self.pull_back(self.family.gradients(logits, self.targets))
        gradient += self.l2_times(coefficients)
        return Point(
            coefficients, self.value_at(coefficients, logits), gradient, passes + 1, logits
        )

    def pull_back(self, rows: Array) -> Array:
        """The chain rule through X: from derivatives in the logits to the coefficients."""
        rows = self.weights[:, None] * rows
        bias = rows.sum(0, keepdims=True) * self.fit_intercept
        return jnp.concatenate([self.matrix.column_sums(rows), bias])

    def l2_times(self, coefficients: Array) -> Array:
        """The penalty's Hessian times the coefficients, which is also its gradient."""
        return jnp.pad(self.l2, (0, 1))[:, None] * coefficients

    def _center(self, curvatures: Array) -> Array:
        """The columns' means over the rows that have curvature now.

        A plain mean would not do: one far outlier drags it so far from the other rows that
        they round to a constant.
        """
        if not self.fit_intercept:
            return jnp.zeros_like(self.l2)
        weights = curvatures.sum(1, keepdims=True)
        total = jnp.maximum(weights.sum(), jnp.finfo(self.dtype).tiny)
        return self.matrix.column_sums(weights)[:, 0] / total
