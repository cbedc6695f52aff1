"""`Problem`: the data and the objective, and every way in which a solver may reach the rows."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.model.families import Family
from jaxlogreg.model.params import Params, from_coefficients, to_coefficients
from jaxlogreg.model.penalties import half_squares
from jaxlogreg.solvers.curvature import Hessian, Scaling, factorize, scaling_from
from jaxlogreg.solvers.summary import Summary, summarize


def inner(a: Array, b: Array) -> Array:
    """Σ a·b. On CPU, `jnp.vdot` can lose three digits over a million float32 terms."""
    return (a * b).sum()


def finite_or_zero(direction: Array) -> Array:
    """A direction that has overflowed leads nowhere."""
    return jnp.where(jnp.isfinite(direction).all(), direction, 0)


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
    logits: Any
    """The problem's own note of the rows. Solvers do not read it."""

    @property
    def params(self) -> Params:
        return from_coefficients(self.coefficients)

    def after(self, passes: Any) -> "Point":
        """This point, with more passes on its count."""
        return self._replace(passes=self.passes + passes)


class Trial(NamedTuple):
    """A place on a line, with the objective and its slope there. The rest is the problem's."""

    length: Array
    value: Array
    slope: Array
    logits: Array
    residuals: Array


class Line(NamedTuple):
    """The objective along `start + length·direction`. Trying a length does not read X."""

    problem: "Problem"
    start: Point
    direction: Array
    logit_change: Array

    def at(self, length: Array) -> Trial:
        problem, coefficients = self.problem, self.coefficients(length)
        logits = self.start.logits + length * self.logit_change
        residuals = problem.residuals(logits)
        slope = inner(residuals, self.logit_change)
        slope += inner(problem.l2_times(coefficients), self.direction)
        return Trial(length, problem.value_at(coefficients, logits), slope, logits, residuals)

    def untried(self) -> Trial:
        """Room for a trial in a loop."""
        zero, zeros = jnp.zeros_like(self.start.value), jnp.zeros_like(self.logit_change)
        return Trial(zero, zero, zero, zeros, zeros)

    def coefficients(self, length: Array) -> Array:
        return self.start.coefficients + length * self.direction

    def move(self, trial: Trial) -> Point:
        """The point of a trial. One pass, for its gradient."""
        coefficients = self.coefficients(trial.length)
        gradient = self.problem.pull_back(trial.residuals) + self.problem.l2_times(coefficients)
        return Point(coefficients, trial.value, gradient, self.start.passes + 1, trial.logits)

    def move_afresh(self, trial: Trial) -> Point:
        """Like `move`, with a second pass so that the logits inherit no rounding errors."""
        return self.problem.evaluate(self.coefficients(trial.length), after=self.start)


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
        width: K, the number of logits per row.
        summary: None until `summarized` has worked it out.
        rescale: whether first-order solvers may centre and scale the columns internally.
    """

    matrix: Matrix
    targets: Array
    weights: Array
    offset: Array | None
    l2: Array
    rows: Array
    summary: Summary | None
    width: int = field(metadata=_STATIC)
    family: Family = field(metadata=_STATIC)
    fit_intercept: bool = field(metadata=_STATIC)
    rescale: bool = field(default=True, metadata=_STATIC)

    def summarized(self) -> "Problem":
        """The problem with its summary, as solvers need it."""
        if self.summary is not None:
            return self
        rows = self.matrix, self.targets, self.weights, self.offset
        return replace(self, summary=summarize(*rows, self.family, self.width, self.fit_intercept))

    @property
    def facts(self) -> Summary:
        assert self.summary is not None, "Call summarized() first."
        return self.summary

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the coefficients, (d + 1, K)."""
        return self.matrix.shape[1] + 1, self.width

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
        return jnp.append(self.facts.varies, self.fit_intercept)[:, None]

    @property
    def free(self) -> Array:
        """(d + 1, 1): the movable coefficients that have no penalty."""
        return self.movable & (jnp.pad(self.l2, (0, 1))[:, None] == 0)

    @property
    def can_separate(self) -> Array:
        """Whether some weight is free to grow without bound."""
        return self.free[:-1].any() & (self.family.escape is not None)

    def gap_unit(self, value: Array) -> Array:
        """What a gap at this objective value is relative to."""
        return jnp.maximum(jnp.abs(value), self.eps**0.5 * jnp.abs(self.facts.null_value))

    def value(self, params: Params) -> Array:
        """The objective alone, as a function that JAX can differentiate. One pass."""
        coefficients = to_coefficients(params)
        return self.value_at(coefficients, self.logits(coefficients))

    def evaluate(self, where: Params | Array, after: Point | None = None) -> Point:
        """The point at these parameters or coefficients. Two passes, counted on from `after`."""
        coefficients = to_coefficients(where) if isinstance(where, Params) else where
        passes = jnp.full((), 2, self.dtype) if after is None else after.passes + 2

        def respond(products: Array, weights: Array, rows: tuple) -> tuple:
            block = replace(self, weights=weights, targets=rows[0], offset=rows[1])
            logits = products + coefficients[-1:]
            logits = logits if block.offset is None else logits + block.offset
            residuals = block.residuals(logits)
            return residuals, logits, (block.loss_at(logits), residuals.sum(0, keepdims=True))

        slopes, logits, (loss, bias_slope) = self.matrix.round_trip(
            coefficients[:-1], respond, self.weights, (self.targets, self.offset)
        )
        gradient = jnp.concatenate([slopes, bias_slope * self.fit_intercept])
        value = loss + half_squares(coefficients[:-1], self.l2)
        return Point(coefficients, value, gradient + self.l2_times(coefficients), passes, logits)

    def line(self, point: Point, direction: Array) -> Line:
        """The objective along a direction. One pass."""
        direction = finite_or_zero(direction)
        return Line(self, point.after(1), direction, self.matrix.affine(direction))

    def hessian_product(self, point: Point, vector: Array) -> tuple[Array, Point]:
        """H·v, with no Hessian formed. Two passes."""
        rows = self.residual_changes(point.logits, self.matrix.affine(vector))
        return self.pull_back(rows) + self.l2_times(vector), point.after(2)

    def scaling(self, point: Point) -> tuple[Scaling, Point]:
        """The Hessian's diagonal on centred columns. Two passes."""
        curvatures = self.curvatures(point)
        center = self._center(curvatures)
        squares = self.matrix.column_squares(curvatures, center)
        diagonal = jnp.concatenate([squares + self.l2[:, None], curvatures.sum(0, keepdims=True)])
        return scaling_from(center, diagonal, self.movable), point.after(2)

    def hessian(self, point: Point, ridge: float | None = None) -> tuple[Hessian, Point]:
        """The exact Hessian, factorised. Two passes, or 1 + K if the logits interact."""
        curvatures = self.curvatures(point)
        width = self.shape[1]
        if self.family.independent or width == 1:
            return self.block_hessian(curvatures, ridge), point.after(2)

        def band(k: Array) -> Array:
            unit = jnp.arange(width) == k
            rows = self.residual_changes(point.logits, unit.astype(self.dtype))
            return self.matrix.gram(jnp.where(unit, curvatures, rows), center)

        center = self._center(curvatures)
        _, size = self.hessian_shape
        bands = lax.map(band, jnp.arange(width)).reshape(1, size, size)
        return factorize(bands, center, self.l2, self.movable, ridge), point.after(1 + width)

    def block_hessian(self, curvatures: Array, ridge: float | None = None) -> Hessian:
        """The Hessian of a loss whose logits do not interact and have these curvatures."""
        center = self._center(curvatures)
        blocks = self.matrix.gram(curvatures, center).transpose(1, 0, 2)
        return factorize(blocks, center, self.l2, self.movable, ridge)

    def solve(self, matrix: Scaling | Hessian, gradient: Array) -> Array:
        """matrix⁻¹·gradient, without the part that changes no probability."""
        if self.family.shift_invariant:
            # Over the classes the gradient sums to rounding, which only the ridge would resist.
            diagonal = (
                matrix.scaling if isinstance(matrix, Hessian) else matrix
            ).root_diagonal ** 2
            total = jnp.maximum(diagonal.sum(1, keepdims=True), jnp.finfo(self.dtype).tiny)
            gradient -= diagonal / total * gradient.sum(1, keepdims=True)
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
        bias = coefficients[-1] + (self.facts.constants[:, None] * coefficients[:-1]).sum(0)
        return jnp.where(self.movable, jnp.concatenate([coefficients[:-1], bias[None]]), 0)

    def tidied(self, coefficients: Array) -> Array:
        """The equivalent coefficients with the least penalty."""
        return self.centered(self.without_constant_columns(coefficients))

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

    def loss_at(self, logits: Array) -> Array:
        return inner(self.weights, self.family.losses(logits, self.targets))

    def value_at(self, coefficients: Array, logits: Array) -> Array:
        return self.loss_at(logits) + half_squares(coefficients[:-1], self.l2)

    def residuals(self, logits: Array) -> Array:
        """The weighted gradients of the rows' losses, (n, K)."""
        return self.weights[:, None] * self.family.gradients(logits, self.targets)

    def residual_changes(self, logits: Array, logit_change: Array) -> Array:
        """The weighted Hessians of the rows' losses times a change in their logits, (n, K)."""
        products = self.family.hessian_products(logits, self.targets, logit_change)
        return self.weights[:, None] * products

    def pull_back(self, rows: Array) -> Array:
        """The chain rule through X: from derivatives in the logits to the coefficients."""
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
