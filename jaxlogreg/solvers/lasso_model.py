"""The problem that a proximal Newton step solves: minimise g·Δ + ½·Δ·H·Δ + Σ l1·|w + Δ|.

Each round makes a few cheap moves that find which coefficients are zero, and then takes a Newton
step on the face where the others keep their signs. The first kind of move always descends, even if
H is singular. The second is what makes the result exact.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.model.penalties import least_subgradient
from jaxlogreg.solvers.conjugate_gradient import conjugate_gradient
from jaxlogreg.solvers.curvature import factorize
from jaxlogreg.solvers.points import inner

_MAX_ROUNDS = 30
_MAX_CUTS = 3


class Iterate(NamedTuple):
    step: Array
    """Δ. It is exactly -w where the coefficient is to be zero."""
    gradient: Array
    """g + H·Δ"""
    products: Array
    """How often H has been applied through X."""
    face_rank: Array
    """Of H on the last face that was solved, or -1 if it is not known."""


class LassoModel(NamedTuple):
    """All vectors are flat, on centred columns. A coefficient with no diagonal does not move."""

    start: Array
    gradient: Array
    l1: Array
    diagonal: Array

    @property
    def inverse(self) -> Array:
        return jnp.where(self.diagonal > 0, 1 / self.diagonal, 0)

    def violation(self, now: Iterate) -> Array:
        return least_subgradient(now.gradient, self.start + now.step, self.l1)

    def face(self, now: Iterate) -> Array:
        """The coefficients that can move and are not held at zero."""
        return ((self.start + now.step != 0) | (self.l1 == 0)) & (self.diagonal > 0)

    def misfit(self, now: Iterate) -> Array:
        return inner(self.violation(now) ** 2, self.inverse)

    def first(self) -> Iterate:
        return Iterate(jnp.zeros_like(self.start), self.gradient, jnp.int32(0), jnp.int32(-1))


class Curvature(Protocol):
    """H, and the two moves that suit the way in which it is held."""

    @property
    def solves_exactly(self) -> bool: ...

    def has_budget(self, now: Iterate) -> Array | bool: ...

    def moved(self, now: Iterate, step: Array) -> Iterate: ...

    def find_face(self, model: LassoModel, now: Iterate, goal: Array) -> Iterate: ...

    def solve_face(
        self, model: LassoModel, now: Iterate, face: Array, goal: Array
    ) -> tuple[Array, Iterate]: ...


def minimize(model: LassoModel, curvature: Curvature, goal: Array, polish: Array) -> Iterate:
    """Until the misfit is within `goal` and, with `polish`, a face has been solved."""

    def round_(carry: tuple) -> tuple:
        now, rounds = carry
        now = curvature.find_face(model, now, goal)
        first = now, (model.misfit(now) > goal) | polish
        return lax.while_loop(lambda carry: carry[1], shrink_face, first)[0], rounds + 1

    def shrink_face(carry: tuple) -> tuple:
        # Nothing may enter until a step has run its length, or it would undo the zeros just won.
        now, blocked = _face_step(model, curvature, carry[0], goal)
        return now, blocked & curvature.solves_exactly & (model.misfit(now) > goal)

    def unfinished(carry: tuple) -> Array:
        now, rounds = carry
        return (rounds == 0) | (
            (model.misfit(now) > goal) & (rounds < _MAX_ROUNDS) & curvature.has_budget(now)
        )

    return lax.while_loop(unfinished, round_, (model.first(), jnp.int32(0)))[0]


def _face_step(
    model: LassoModel, curvature: Curvature, now: Iterate, goal: Array
) -> tuple[Iterate, Array]:
    """Along Newton's direction on the face, and whether some coefficient had to stop at zero."""
    place = model.start + now.step
    direction, now = curvature.solve_face(model, now, model.face(now), goal)
    reach = jnp.where((place * direction < 0) & (model.l1 > 0), -place / direction, jnp.inf)
    # Up to the first zero the model is quadratic, and sure to fall.
    safe = jnp.minimum(reach.min(), 1)

    def attempt(carry: tuple) -> tuple:
        last, cuts, _ = carry
        length = jnp.where(cuts < _MAX_CUTS, jnp.maximum(0.3**cuts, safe), safe).astype(place.dtype)
        step = jnp.where(reach <= length, -model.start, now.step + length * direction)
        new = curvature.moved(now._replace(products=last.products), step)
        slopes = (now.gradient + new.gradient) / 2 + model.l1 * jnp.sign(place)
        return new, cuts + 1, (inner(slopes, step - now.step) < 0) | ~(length > safe)

    new = lax.while_loop(lambda carry: ~carry[2], attempt, (now, jnp.int32(0), False))[0]
    return new, ((model.start + new.step == 0) & (reach < 1)).any()


def _threshold(start: Array, step: Array, gradient: Array, l1: Array, inverse: Array) -> Array:
    """The best step for a coefficient by itself: soft thresholding, without rounding w + Δ."""
    return jnp.clip(-start, step - (gradient + l1) * inverse, step - (gradient - l1) * inverse)


def _between(old: Iterate, new: Iterate, share: Array) -> Iterate:
    """At this share of the way from one to the other, and exactly the new one at 1."""
    step, gradient = (b + (share - 1) * (b - a) for a, b in zip(old[:2], new[:2], strict=True))
    return new._replace(step=step, gradient=gradient)


def _proximal_steps(model: LassoModel, curvature: Curvature, now: Iterate, count: Any) -> Iterate:
    """Accelerated proximal gradient steps, each with one product.

    Coordinate descent is no faster on CPU, and an accelerator starts kernels for each coordinate.
    """

    def advance(_: Array, carry: tuple) -> tuple:
        last, ahead, rate, age = carry
        step = _threshold(model.start, ahead.step, ahead.gradient, model.l1, rate * model.inverse)
        new, change = curvature.moved(ahead, step), step - ahead.step
        bend = inner(change, new.gradient - ahead.gradient)
        # The rate at which this step would have been exact.
        exact = jnp.where(bend > 0, inner(change**2, model.diagonal) / bend, rate)
        fits = rate < 1.3 * exact
        new = _between(ahead, new, jnp.where(fits, 1, exact / rate))
        uphill = inner(change * model.diagonal, new.step - last.step) < 0
        age = jnp.where(fits & ~uphill, age + 1, 0)
        ahead = _between(last, new, 1 + age / (age + 3))
        grown = jnp.where(now.products == 0, exact, 1.05 * rate)
        return new, ahead, jnp.where(fits, grown, 0.9 * exact), age

    one = jnp.ones((), model.start.dtype)
    return lax.fori_loop(0, count, advance, (now, now, one, 0 * one))[0]


class GramCurvature(NamedTuple):
    """H as a matrix, whose faces Cholesky solves."""

    matrix: Array

    @property
    def solves_exactly(self) -> bool:
        return True

    def has_budget(self, now: Iterate) -> bool:
        return True

    def moved(self, now: Iterate, step: Array) -> Iterate:
        change = exact_einsum("ij,j->i", self.matrix, step - now.step)
        return now._replace(step=step, gradient=now.gradient + change)

    def find_face(self, model: LassoModel, now: Iterate, goal: Array) -> Iterate:
        # So many cost about as much as the factorisation.
        return _proximal_steps(model, self, now, 8 + len(model.start) // 8)

    def solve_face(
        self, model: LassoModel, now: Iterate, face: Array, goal: Array
    ) -> tuple[Array, Iterate]:
        zeros = jnp.zeros_like(model.start[1:])
        # Well above rounding, which would else wander along the flat directions of a face.
        ridge = float(jnp.finfo(zeros.dtype).eps) ** 0.75
        hessian = factorize(self.matrix[None], zeros, zeros, face[:, None], ridge)
        direction = -hessian.solve(model.violation(now)[:, None])[:, 0]
        return direction, now._replace(face_rank=jnp.int32(hessian.rank))


class ProductCurvature(NamedTuple):
    """H through products with X, whose faces conjugate gradients solve."""

    multiply: Callable[[Array], Array]
    budget: Array
    """The products after which a new model is a better buy than more work on this one."""

    @property
    def solves_exactly(self) -> bool:
        return False

    def has_budget(self, now: Iterate) -> Array:
        return now.products + 6 < self.budget

    def moved(self, now: Iterate, step: Array) -> Iterate:
        gradient = now.gradient + self.multiply(step - now.step)
        return now._replace(step=step, gradient=gradient, products=now.products + 1)

    def find_face(self, model: LassoModel, now: Iterate, goal: Array) -> Iterate:
        # As many products as all the work so far. Where faces keep changing, only these help.
        count = jnp.clip(now.products, 2, jnp.maximum(self.budget - now.products, 2))
        return _proximal_steps(model, self, now, count.astype(jnp.int32))

    def solve_face(
        self, model: LassoModel, now: Iterate, face: Array, goal: Array
    ) -> tuple[Array, Iterate]:
        violation = model.violation(now)
        # A face that is about to change is not worth solving well.
        elsewhere = inner(violation**2, model.inverse * ~face)
        solution = conjugate_gradient(
            lambda vector: face * self.multiply(vector),
            lambda residual: residual * model.inverse,
            -violation * face,
            lambda now: now.misfit <= jnp.maximum(goal / 2, elsewhere / 10),
            max_products=jnp.clip(self.budget - now.products, 3, 20 + now.products / 2),
        )
        return solution.vector, now._replace(products=now.products + solution.products)
