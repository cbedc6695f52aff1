"""What defines a `Problem`, and all that follows from that with no look at the rows."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.model.families import Family
from jaxlogreg.model.penalties import half_squares, least_subgradient
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.summary import Summary

_STATIC = {"static": True}


@dataclass(frozen=True)
class Definition:
    """The fields of `Problem`, which describes them."""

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
    l1: Array | None = None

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
    def is_wide(self) -> bool:
        """Whether X has more columns than all devices together have rows."""
        return self.matrix.shape[0] * self.matrix.parts < self.matrix.shape[1]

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
        strength = self.l2 if self.l1 is None else self.l2 + self.l1
        return self.movable & (jnp.pad(strength, (0, 1))[:, None] == 0)

    @property
    def can_separate(self) -> Array:
        """Whether some weight is free to grow without bound."""
        return self.free[:-1].any() & (self.family.escape is not None)

    @property
    def null_coefficients(self) -> Array:
        """Of the bias-only model."""
        return jnp.zeros(self.shape, self.dtype).at[-1].set(self.facts.null_bias)

    def gap_unit(self, value: Array) -> Array:
        """What a gap at this objective value is relative to."""
        return jnp.maximum(jnp.abs(value), self.eps**0.5 * jnp.abs(self.facts.null_value))

    def subgradient(self, point: Point) -> Array:
        """The gradient or, with L1, the least subgradient. It is 0 at the optimum."""
        if self.l1 is None:
            return point.gradient
        return least_subgradient(point.gradient, point.coefficients, self.l1_column)

    def first_order_change(self, point: Point, coefficients: Array) -> Array:
        """The change in the objective on the way there, if its smooth part were linear."""
        start, slopes = point.coefficients, point.gradient
        if self.l1 is None:
            return inner(slopes, coefficients - start)
        # Sorted by signs, so that the two parts cancel before the sum and keep its digits.
        signs = jnp.sign(jnp.where(coefficients == 0, start, coefficients))
        crossed = jnp.where(signs * start < 0, 2 * jnp.abs(start), 0)
        return inner(slopes + self.l1_column * signs, coefficients - start) - inner(
            self.l1_column, crossed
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
        """The equivalent coefficients with the least L2 penalty, and no more L1."""
        coefficients = self.without_constant_columns(coefficients)
        centered = self.centered(coefficients)
        return (
            centered if self.l1 is None else jnp.where(self.l1_column > 0, coefficients, centered)
        )

    @property
    def l1_column(self) -> Array:
        """(d + 1, 1), with 0 for the bias."""
        assert self.l1 is not None
        return jnp.pad(self.l1, (0, 1))[:, None]

    @property
    def l2_column(self) -> Array:
        """(d + 1, 1), with 0 for the bias."""
        return jnp.pad(self.l2, (0, 1))[:, None]

    def penalty(self, coefficients: Array) -> Array:
        squares = half_squares(coefficients, self.l2_column[:, 0])  # A slice would be a copy.
        return (
            squares if self.l1 is None else squares + inner(self.l1_column, jnp.abs(coefficients))
        )

    def l2_times(self, coefficients: Array) -> Array:
        """The penalty's Hessian times the coefficients, which is also its gradient."""
        return self.l2_column * coefficients
