"""The Hessian and its diagonal, held on centred and scaled columns where they keep their digits."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxlogreg.solvers.control import compiled

RIDGE = 8
"""What is added to the unit diagonal, in units of eps: just over its rounding error."""


def centered_gradient(gradient: Array, center: Array) -> Array:
    """The gradient as it would be on columns with this centre taken off."""
    return gradient - jnp.pad(center, (0, 1))[:, None] * gradient[-1:]


class Scaling(NamedTuple):
    """Local coordinates in which the columns are centred and the Hessian's diagonal is 1."""

    center: Array
    """(d,)"""
    scale: Array
    """(d + 1, K): 1/√diagonal, or 0 for a coefficient that must not move."""

    def to_local(self, gradient: Array) -> Array:
        return self.scale * centered_gradient(gradient, self.center)

    def from_local(self, step: Array) -> Array:
        step = self.scale * step
        shift = (self.center[:, None] * step[:-1]).sum(0, keepdims=True)
        return jnp.concatenate([step[:-1], step[-1:] - shift])

    def solve(self, gradient: Array) -> Array:
        return self.from_local(self.to_local(gradient))

    def local_step(self, step: Array) -> Array:
        """The inverse of `from_local`."""
        shift = (self.center[:, None] * step[:-1]).sum(0, keepdims=True)
        return jnp.concatenate([step[:-1], step[-1:] + shift]) * self.root_diagonal

    def times(self, step: Array) -> Array:
        """The inverse of `solve`."""
        product = self.root_diagonal * self.local_step(step)
        return product + jnp.pad(self.center, (0, 1))[:, None] * product[-1:]

    @property
    def root_diagonal(self) -> Array:
        return jnp.where(self.scale > 0, 1 / self.scale, 0)

    @property
    def column_curvatures(self) -> Array:
        """(d,): the diagonal, averaged over the logits."""
        return (self.root_diagonal[:-1] ** 2).mean(1)

    @property
    def magnitude(self) -> Array:
        """`root_diagonal` before centring, which is what rounding errors are relative to."""
        root = self.root_diagonal
        return root + jnp.abs(jnp.pad(self.center, (0, 1)))[:, None] * root[-1:]


def scaling_from(center: Array, diagonal: Array, movable: Array) -> Scaling:
    """The scaling of a Hessian with this diagonal on columns with this centre."""
    usable = movable & (diagonal > jnp.finfo(diagonal.dtype).tiny)
    return Scaling(center, jnp.where(usable, lax.rsqrt(diagonal), 0))


class Hessian(NamedTuple):
    """A factorised Hessian: one block per logit, or a single block if the logits interact."""

    scaling: Scaling
    factor: Array
    """(blocks, p, p): the `upper_factor` of the local Hessian plus the ridge."""
    ridge: Array

    def solve_local(self, gradient: Array) -> Array:
        stacked = gradient.T.reshape(*self.factor.shape[:2], 1)
        half = solve_triangular(self.factor.mT, stacked, lower=True)
        solution = solve_triangular(self.factor.mT, half, lower=True, trans=1)
        return solution.reshape(gradient.T.shape).T

    def solve(self, gradient: Array) -> Array:
        return self.scaling.from_local(self.solve_local(self.scaling.to_local(gradient)))

    @property
    def pivots(self) -> Array:
        """(blocks, p): the share of each coefficient's curvature that no earlier one explains."""
        return jnp.diagonal(self.factor, axis1=1, axis2=2) ** 2

    @property
    def rank(self) -> Array:
        """The number of pivots that stand clear of the ridge."""
        return (self.pivots > jnp.cbrt(self.ridge)).sum()


def upper_factor(symmetric: Array) -> Array:
    """Cholesky's factor, transposed into the column order that LAPACK would else copy it to."""
    return lax.linalg.cholesky(lax.optimization_barrier(symmetric).mT, symmetrize_input=False).mT


@partial(compiled, static=4)
def factorize(
    blocks: Array, center: Array, l2: Array, movable: Array, ridge: float | None
) -> Hessian:
    """Factorise the loss's Hessian plus the penalty's. `blocks` are ordered logit by logit.

    A ridge at the level of rounding makes singular Hessians safe. Along a direction with no
    curvature the gradient is rounding too, so the step there stays small and changes nothing.
    """
    count, size, _ = blocks.shape
    identity = jnp.eye(size, dtype=blocks.dtype)[None]
    penalty = jnp.tile(jnp.pad(l2, (0, 1)), (1, size // len(movable)))
    diagonal = jnp.diagonal(blocks, axis1=1, axis2=2) + penalty
    scaling = scaling_from(center, diagonal.reshape(-1, len(movable)).T, movable)
    scale = scaling.scale.T.reshape(count, size)
    local = scale[:, :, None] * (blocks + identity * penalty[None]) * scale[:, None, :]

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        ridge = 16 * carry[1]
        return upper_factor(local + ridge * identity), ridge

    def failed(carry: tuple[Array, Array]) -> Array:
        # A failed Cholesky returns NaN. Past a ridge of 1 the matrix itself is not finite.
        return jnp.isnan(carry[0][:, -1, -1]).any() & (carry[1] < 1)

    first = jnp.asarray((ridge or RIDGE * jnp.finfo(blocks.dtype).eps) / 16, blocks.dtype)
    return Hessian(
        scaling, *lax.while_loop(failed, attempt, (jnp.full_like(local, jnp.nan), first))
    )
