"""The problem that a proximal Newton step solves: minimise g·Δ + ½·Δ·H·Δ + Σ l1·|w + Δ|.

While no coefficient changes its sign, this is a quadratic on a face of the penalty. Conjugate
steps descend on it and let the face change as they go. If H is at hand as a matrix, Cholesky
finishes what they are slow to.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.model.penalties import least_subgradient
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import factorize
from jaxlogreg.solvers.points import inner

_MAX_ROUNDS = 30
_EASY_ROUNDS = 3
_MAX_CUTS = 3


class Iterate(NamedTuple):
    step: Array
    """Δ. It is exactly -w where the coefficient is to be zero."""
    gradient: Array
    """g + H·Δ"""
    products: Array
    """How often H has been applied."""
    face_rank: Array
    """Of H on the last face that was factorised, or -1."""


class LassoModel(NamedTuple):
    """All vectors are flat, on centred columns. A coefficient with no diagonal does not move."""

    start: Array
    gradient: Array
    l1: Array
    diagonal: Array

    @property
    def inverse(self) -> Array:
        return jnp.where(self.diagonal > 0, 1 / self.diagonal, 0)

    @property
    def flat(self) -> float:
        """A scaled curvature below this counts as none. Rounding would wander along it."""
        return float(jnp.finfo(self.start.dtype).eps) ** 0.75

    def violation(self, now: Iterate) -> Array:
        return least_subgradient(now.gradient, self.start + now.step, self.l1)

    def face(self, now: Iterate) -> Array:
        """The coefficients that can move and are not held at zero."""
        return ((self.start + now.step != 0) | (self.l1 == 0)) & (self.diagonal > 0)

    def misfit(self, now: Iterate) -> Array:
        return inner(self.violation(now) ** 2, self.inverse)

    def reach(self, now: Iterate, direction: Array) -> Array:
        """The length at which each coefficient comes to a kink."""
        place = self.start + now.step
        return jnp.where((place * direction < 0) & (self.l1 > 0), -place / direction, jnp.inf)

    def mean_slope(self, now: Iterate, move: Array) -> Array:
        """Over a whole move, with H left out. No shorter move along it has a greater one."""
        place = self.start + now.step
        side = jnp.sign(jnp.where(place == 0, move, place))
        overshoot = jnp.maximum(-side * (place + move), 0)
        return ((now.gradient + self.l1 * side) * move + 2 * self.l1 * overshoot).sum()

    def first(self) -> Iterate:
        return Iterate(jnp.zeros_like(self.start), self.gradient, jnp.int32(0), jnp.int32(-1))


def descend(
    model: LassoModel,
    multiply: Callable[[Array], Array],
    now: Iterate,
    goal: Array,
    count: Any,
    next_move: Callable[[LassoModel, Iterate, Array, Array], Array] | None = None,
) -> Iterate:
    """Steps of one product each, until the misfit is within `goal` or so many are taken.

    `next_move` gets the last move and its product too. By default the moves are conjugate.
    """
    limit = now.products + count

    def advance(carry: tuple) -> tuple:
        now, last_move, last_change = carry
        move = (next_move or conjugate_move)(model, now, last_move, last_change)
        change, reach = multiply(move), model.reach(now, move)
        bend = jnp.maximum(inner(move, change), model.flat * inner(move**2, model.diagonal))
        best = jnp.where(bend > 0, -model.mean_slope(now, move) / bend, 1)
        # A zero that the move crosses is in its mean slope, and is no place to stop.
        nearest = jnp.maximum(reach.min(), 1)
        # Only the whole move lands on its zeros, so it is taken if it descends.
        length = jnp.where((nearest <= 1) & (best > 0.55), 1, jnp.minimum(best, nearest))
        lands = (reach >= 1) & (reach <= length)
        new = now._replace(
            step=jnp.where(lands, -model.start, now.step + length * move),
            gradient=now.gradient + length * change,
            products=now.products + 1,
        )
        return new, move, change

    def unfinished(carry: tuple) -> Array:
        return (carry[0].products < limit) & (model.misfit(carry[0]) > goal)

    zeros = jnp.zeros_like(now.step)
    return lax.while_loop(unfinished, advance, (now, zeros, zeros))[0]


def conjugate_move(model: LassoModel, now: Iterate, last_move: Array, last_change: Array) -> Array:
    """The move of BFGS from one pair, cut off where a coefficient would cross zero.

    On a fixed face it is that of conjugate gradients. Unlike theirs it has about the right
    length, and so survives the cut.
    """
    place, inverse = model.start + now.step, model.inverse
    slopes = model.violation(now) * (inverse > 0)
    s, y = (jnp.where((place != 0) | (slopes != 0), v, 0) for v in (last_move, last_change))
    bend = inner(s, y)
    is_curved = bend > model.flat * inner(s**2, model.diagonal)
    rho = jnp.where(is_curved, 1 / bend, 0)
    rates = inverse * jnp.where(is_curved, bend / inner(y**2, inverse), 1)
    alpha = rho * inner(s, slopes)
    uphill = rates * (slopes - alpha * y)
    uphill += (alpha - rho * inner(y, uphill)) * s

    def cut(move: Array) -> Array:
        side = jnp.sign(jnp.where(place == 0, -slopes, place))
        return jnp.where(((place + move) * side <= 0) & (model.l1 > 0), -place, move)

    move = cut(-uphill)
    return jnp.where(inner(slopes, move + uphill / 10) < 0, move, cut(-rates * slopes))


def bfgs_terms(
    step: Array, change: Array, expected: Array, is_sound: Any = True
) -> tuple[Array, Array, Array]:
    """The a and b with which H + aaᵀ - bbᵀ gives the change, not the one that H expected.

    They are 0 if the two are too far apart. The last result says that they are not.
    """
    real, modelled = inner(step, change), inner(step, expected)
    is_sound &= (real > modelled / 10) & (real < 10 * modelled)
    gained, lost = (
        jnp.where(is_sound, vector * lax.rsqrt(product), 0)
        for vector, product in ((change, real), (expected, modelled))
    )
    return gained, lost, is_sound


class Gram(NamedTuple):
    """H as a matrix, and what is added to its diagonal."""

    matrix: Array
    added: Array

    def times(self, vector: Array) -> Array:
        return exact_einsum("ij,j->i", self.matrix, vector) + self.added * vector


def minimize(model: LassoModel, gram: Gram, goal: Array, polish: Array) -> Iterate:
    """Until the misfit is within `goal` and, with `polish`, a face has been factorised."""

    def round_(carry: tuple) -> tuple:
        now, rounds = carry
        # So many steps cost about as much as a factorisation.
        now = descend(model, gram.times, now, goal, 8 + len(model.start) // 6)

        def shrink_face(carry: tuple) -> tuple:
            now, blocked = _face_step(model, gram, carry[0])
            # On a hard face nothing may enter for now, or it would undo the zeros just won.
            return now, blocked & (rounds >= _EASY_ROUNDS) & (model.misfit(now) > goal)

        def solve_face(now: Iterate) -> Iterate:
            return lax.while_loop(lambda carry: carry[1], shrink_face, (now, True))[0]

        return when((model.misfit(now) > goal) | polish, solve_face, now), rounds + 1

    def unfinished(carry: tuple) -> Array:
        now, rounds = carry
        return (rounds == 0) | ((model.misfit(now) > goal) & (rounds < _MAX_ROUNDS))

    return lax.while_loop(unfinished, round_, (model.first(), jnp.int32(0)))[0]


def _face_step(model: LassoModel, gram: Gram, now: Iterate) -> tuple[Iterate, Array]:
    """Along Newton's direction on the face, and whether some coefficient had to stop at zero."""
    place, zeros = model.start + now.step, jnp.zeros_like(model.start[1:])
    matrix = gram.matrix + jnp.diag(gram.added)
    hessian = factorize(matrix[None], zeros, zeros, model.face(now)[:, None], model.flat)
    direction = -hessian.solve(model.violation(now)[:, None])[:, 0]
    now, reach = now._replace(face_rank=jnp.int32(hessian.rank)), model.reach(now, direction)
    # Up to the first zero the model is quadratic, and sure to fall.
    safe = jnp.minimum(reach.min(), 1)

    def attempt(carry: tuple) -> tuple:
        cuts = carry[1]
        length = jnp.where(cuts < _MAX_CUTS, jnp.maximum(0.3**cuts, safe), safe).astype(place.dtype)
        step = jnp.where(reach <= length, -model.start, now.step + length * direction)
        new = now._replace(step=step, gradient=now.gradient + gram.times(step - now.step))
        slopes = (now.gradient + new.gradient) / 2 + model.l1 * jnp.sign(place)
        return new, cuts + 1, (inner(slopes, step - now.step) < 0) | ~(length > safe)

    new = lax.while_loop(lambda carry: ~carry[2], attempt, (now, jnp.int32(0), False))[0]
    return new, ((model.start + new.step == 0) & (reach < 1)).any()
