"""`Problem`: the data and the objective, and every way in which a solver may reach the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.sharded import BY_ROWS, layout, marked
from jaxlogreg.model.loops import across
from jaxlogreg.model.params import Params, to_coefficients
from jaxlogreg.solvers.curvature import Hessian, Scaling, factorize, scaling_from
from jaxlogreg.solvers.definition import Definition
from jaxlogreg.solvers.points import Line, Point, finite_or_zero, inner
from jaxlogreg.solvers.row_terms import (
    Response,
    row_curvatures,
    row_residuals,
    total_loss,
    without_voids,
)
from jaxlogreg.solvers.summary import summarize

# In standard deviations.
_FAR = 7


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem(Definition):
    """A pytree of all that defines the objective. `make_problem` builds one.

    Attributes:
        matrix: X, perhaps with rows of padding at its end.
        targets: what the family's loss takes, one per row.
        weights: row weights that sum to 1, with 0 for padding. NaN if the input is invalid.
        offset: (n, K) or None.
        l2: one strength per feature, (d,).
        l1: likewise, or None for a smooth objective.
        rows: the number of rows without the padding.
        width: K, the number of logits per row.
        summary: None until `summarized` has worked it out.
        rescale: whether first-order solvers may centre and scale the columns internally.
    """

    def with_l1(self) -> Problem:
        """With zeros for an L1 penalty that it lacks."""
        return replace(self, l1=jnp.zeros_like(self.l2)) if self.l1 is None else self

    def summarized(self) -> Problem:
        """The problem with its summary, as solvers need it."""
        if self.summary is not None:
            return self
        return replace(self, summary=summarize(self))

    def layout(self) -> Problem:
        per_row = {name: getattr(self, name) for name in ("matrix", "targets", "weights", "offset")}
        return replace(
            self,
            **layout({"l1": self.l1, "l2": self.l2, "rows": self.rows, "summary": self.summary}),
            **marked(per_row, BY_ROWS),
        )

    @property
    def own_rows(self) -> Array:
        """The rows on this device, without the padding at their end."""
        return jnp.minimum(self.rows, self.matrix.shape[0])

    def sum_rows(self, values: Array) -> Array:
        """From (n, K) to (1, K), over the rows of every device."""
        return self.matrix.sum_parts(values.sum(0, keepdims=True))

    def inner_rows(self, a: Array, b: Array) -> Array:
        return self.matrix.sum_parts(inner(a, b))

    def max_rows(self, values: Array) -> Array:
        """Of booleans, whether any holds."""
        return self.matrix.max_parts(values.max())

    def value(self, params: Params) -> Array:
        """The objective alone, as a function that JAX can differentiate. One pass."""
        coefficients = to_coefficients(params)
        return self.value_at(coefficients, self.logits(coefficients))

    def evaluate(self, where: Params | Array, after: Point | None = None) -> Point:
        """The point at these parameters or coefficients. Two passes, counted on from `after`."""
        coefficients = to_coefficients(where) if isinstance(where, Params) else where
        passes = jnp.full((), 2, self.dtype) if after is None else after.passes + 2

        respond = Response(coefficients[-1:], self.family)
        slopes, logits, (loss, bias_slope) = self.matrix.round_trip(
            coefficients[:-1], respond, self.weights, (self.targets, self.offset)
        )
        gradient = jnp.concatenate([slopes, bias_slope * self.fit_intercept])
        value = loss + self.penalty(coefficients)
        return Point(coefficients, value, gradient + self.l2_times(coefficients), passes, logits)

    def null_point(self) -> Point:
        """The point of the bias-only model. One pass, since its logits need none."""
        coefficients = self.null_coefficients
        logits = jnp.broadcast_to(coefficients[-1:], (len(self.weights), self.width))
        logits = logits if self.offset is None else logits + self.offset
        gradient = self.pull_back(self.residuals(logits))
        return Point(coefficients, self.loss_at(logits), gradient, jnp.ones((), self.dtype), logits)

    def line(self, point: Point, direction: Array) -> Line:
        """The objective along a direction. One pass."""
        direction = finite_or_zero(direction)
        return Line(self, point.after(1), direction, self.matrix.affine(direction))

    def logit_change(self, direction: Array, columns: Array) -> tuple[Array, float]:
        """Along a direction that moves only these columns and the bias, and the passes it takes."""
        n, count = self.matrix.shape[0], len(columns)
        if 32 * n * count > self.matrix.cells or not self.matrix.is_dense:
            return self.matrix.affine(direction), 1.0
        picked = jnp.concatenate([direction[columns], direction[-1:]])
        return self.matrix.take_columns(columns).affine(picked), count / self.matrix.shape[1]

    def beyond(self, point: Point, earlier: Point, share: Array) -> Point:
        """The point that continues the way from `earlier` by this share. One pass."""
        line = Line(
            self, point, point.coefficients - earlier.coefficients, point.logits - earlier.logits
        )
        return line.move(line.at(share))

    def repenalized(self, point: Point, old: Problem) -> Point:
        """A point of a problem that differs only in its penalty. No pass."""
        coefficients = point.coefficients
        gradient = point.gradient + self.l2_times(coefficients) - old.l2_times(coefficients)
        value = point.value + (self.penalty(coefficients) - old.penalty(coefficients))
        return point._replace(value=value, gradient=gradient, passes=0 * point.passes)

    def hessian_product(self, point: Point, vector: Array) -> tuple[Array, Point]:
        """H·v, with no Hessian formed. Two passes."""
        rows = self.residual_changes(point.logits, self.matrix.affine(vector))
        return self.pull_back(rows) + self.l2_times(vector), point.after(2)

    def scaling(self, point: Point) -> tuple[Scaling, Point]:
        """The Hessian's diagonal on centred columns. Two passes."""
        center, diagonal = self.loss_diagonal(point)
        diagonal += self.l2_column
        return scaling_from(center, diagonal, self.movable), point.after(2)

    def loss_diagonal(self, point: Point) -> tuple[Array, Array]:
        """The columns' centre, and the diagonal of the loss's Hessian around it."""
        curvatures = self.curvatures(point)
        center = self.center(curvatures)
        squares = self.matrix.column_squares(curvatures, center)
        return center, jnp.concatenate([squares, self.sum_rows(curvatures)])

    def row_lengths(self, point: Point, scaling: Scaling) -> tuple[Array, Point]:
        """In proportion to each row's squared length on scaled columns. One pass."""
        shares = (scaling.scale[:-1] / scaling.scale.max()) ** 2
        squares = self.matrix.row_squares(shares.mean(1), scaling.center)
        return squares + self.inner_rows(self.weights, squares) / self.shape[0], point.after(1)

    def has_far_rows(self, point: Point) -> Array:
        """Whether some logit lies further out than normal data would put it. No pass."""
        weights = self.weights[:, None]
        squares = (point.logits - self.sum_rows(weights * point.logits)) ** 2 * (weights > 0)
        return self.max_rows(squares) > _FAR**2 * self.inner_rows(weights, squares) / self.width

    def hessian(self, point: Point, ridge: float | None = None) -> tuple[Hessian, Point]:
        """The exact Hessian, factorised. Two passes, or 1 + K if the logits interact."""
        hessian = factorize(*self.hessian_blocks(point), self.l2, self.movable, ridge)
        return hessian, point.after(2 if self.family.independent else 1 + self.width)

    def hessian_blocks(self, point: Point, center: Array | None = None) -> tuple[Array, Array]:
        """The loss's Hessian on centred columns, shaped by `hessian_shape`, and the centre."""
        curvatures, width = self.curvatures(point), self.width
        center = self.center(curvatures) if center is None else center
        if self.family.independent or width == 1:
            return self.matrix.gram(curvatures, center).transpose(1, 0, 2), center

        logits = np.arange(width, dtype=np.int32)

        def band(k: Array) -> Array:
            """With the next half of the logits, in a ring. Symmetry gives the rest."""
            unit = jnp.arange(width) == k
            rows = self.residual_changes(point.logits, unit.astype(self.dtype))
            following = jnp.roll(jnp.where(unit, curvatures, rows), -k, 1)[:, : width // 2 + 1]
            return self.matrix.gram(following, center)

        # A pair's block is in the band of the logit from which the other is fewer places ahead.
        ahead = (logits[None] - logits[:, None]) % width
        owner = np.where(ahead <= ahead.T, logits[:, None], logits[None])
        blocks = lax.map(band, logits)[owner, :, np.minimum(ahead, ahead.T)]
        _, size = self.hessian_shape
        return blocks.swapaxes(1, 2).reshape(1, size, size), center

    def block_hessian(self, curvatures: Array) -> Hessian:
        """The Hessian of a loss whose logits do not interact and have these curvatures."""
        center = self.center(curvatures)
        blocks = self.matrix.gram(curvatures, center).transpose(1, 0, 2)
        return factorize(blocks, center, self.l2, self.movable, None)

    def solve(self, matrix: Scaling | Hessian, gradient: Array) -> Array:
        """matrix⁻¹·gradient, without the part that changes no probability."""
        if self.family.shift_invariant:
            # Over the classes the gradient sums to rounding, which only the ridge would resist.
            diagonal = (
                matrix.scaling if isinstance(matrix, Hessian) else matrix
            ).root_diagonal ** 2
            total = jnp.maximum(across(jnp.add, diagonal), jnp.finfo(self.dtype).tiny)
            gradient -= diagonal / total * across(jnp.add, gradient)
        return self.centered(matrix.solve(gradient))

    def take(self, rows: Array, weights: Array) -> Problem:
        """The problem on some of the rows, with new weights: a minibatch or a sample."""
        return self._of_rows(self.matrix.take(rows), rows, weights)

    def pieces(self) -> Iterator[Problem]:
        """One pass, in pieces that suit `take`. Their weights still sum to 1 over all."""
        pieces = self.matrix.pieces((self.targets, self.offset), self.weights)
        for matrix, (targets, offset), weights, span in pieces:
            rows = self.own_rows if span is None else jnp.int32(span.stop - span.start)
            yield replace(
                self, matrix=matrix, targets=targets, weights=weights, offset=offset, rows=rows
            )

    def part(self, rows: Array | None, weights: Array, columns: Array) -> Problem:
        """The loss on a few of the columns, and on all rows or some with new weights."""
        matrix = self.matrix.submatrix(rows, columns)
        return (self if rows is None else self._of_rows(matrix, rows, weights)).on_columns(matrix)

    def _of_rows(self, matrix: Matrix, rows: Array, weights: Array) -> Problem:
        return replace(
            self,
            matrix=matrix,
            targets=jnp.take(self.targets, rows, axis=0, mode="clip"),
            weights=weights,
            offset=None if self.offset is None else jnp.take(self.offset, rows, 0, mode="clip"),
            rows=jnp.int32(len(rows)),
        )

    def on_columns(self, matrix: Matrix) -> Problem:
        """The loss on this choice of X's columns, with no penalty."""
        l2 = jnp.zeros(matrix.shape[1], self.dtype)
        return replace(self, matrix=matrix, l1=None, l2=l2, summary=None)

    def logits(self, coefficients: Array) -> Array:
        return self.matrix.affine(coefficients, self.offset)

    def curvatures(self, point: Point) -> Array:
        """The weighted diagonals of the rows' Hessians, (n, K)."""
        return row_curvatures(self.family, point.logits, self.targets, self.weights)

    def loss_at(self, logits: Array) -> Array:
        return self.matrix.sum_parts(total_loss(self.family, logits, self.targets, self.weights))

    def value_at(self, coefficients: Array, logits: Array) -> Array:
        return self.loss_at(logits) + self.penalty(coefficients)

    def residuals(self, logits: Array) -> Array:
        """The weighted gradients of the rows' losses, (n, K)."""
        return row_residuals(self.family, logits, self.targets, self.weights)

    def residual_changes(self, logits: Array, logit_change: Array) -> Array:
        """The weighted Hessians of the rows' losses times a change in their logits, (n, K)."""
        products = self.family.hessian_products(logits, self.targets, logit_change)
        return self.weights[:, None] * without_voids(self.family, self.weights, products)

    def row_hessians(self, logits: Array) -> Callable[[Array], Array]:
        """`residual_changes` at these logits, for many changes: its exponentials are done once."""
        return jax.linearize(self.residuals, logits)[1]

    def pull_back(self, rows: Array) -> Array:
        """The chain rule through X: from derivatives in the logits to the coefficients."""
        bias = self.sum_rows(rows) * self.fit_intercept
        return jnp.concatenate([self.matrix.column_sums(rows), bias])

    def center(self, curvatures: Array) -> Array:
        """The columns' means over the rows that have curvature now.

        A plain mean would not do: one far outlier drags it so far from the other rows that
        they round to a constant.
        """
        if not self.fit_intercept:
            return jnp.zeros_like(self.l2)
        weights = curvatures.sum(1, keepdims=True)
        total = jnp.maximum(self.sum_rows(weights)[0, 0], jnp.finfo(self.dtype).tiny)
        return self.matrix.column_sums(weights)[:, 0] / total
