"""Whether the data are separated, so that no optimum exists.

That takes a direction of the free coefficients along which no row's margin falls and some
rise. A fit that has run for a while has travelled far along it, so the direction is sought in
the coefficients themselves:

1. Pin the margins that are not positive. The direction must leave them alone.
2. Remove from the coefficients whatever moves a pinned margin.
3. If what is left lowers another margin, pin that one too and go back to 2.

A direction that is found is proof. Finding none proves nothing.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.solvers.problem import Point, Problem

_MAX_ROUNDS = 20
# Logits at which a row's curvature underflows to exactly 0.
_FAR = 1e4
# A direction that the fit has followed for less than this many logits is rounding.
_LEAST_RISE = 0.05


class _Search(NamedTuple):
    loose: Array
    """(n, K): the margins that may still rise."""
    rounds: Array
    found: Array
    done: Array


def is_separated(problem: Problem, point: Point, use_hessian: bool) -> Array:
    """Search from this point. Without a Hessian, only whole columns can be removed in step 2."""
    family = problem.family
    assert family.escape is not None
    targets = problem.targets.reshape(point.logits.shape)
    signs = family.escape(targets).astype(problem.dtype)
    counted = problem.weights[:, None] > 0
    free = problem.movable & (jnp.pad(problem.l2, (0, 1))[:, None] == 0)
    start = jnp.where(free, point.coefficients, 0)

    def margins_along(direction: Array) -> Array:
        """How the margins change. A target that cannot escape counts any change as a fall."""
        change = problem.line(point, direction).logit_change
        if family.shift_invariant:
            change -= (targets * change).sum(1, keepdims=True)
        return jnp.where(signs == 0, -jnp.abs(change), signs * change) * counted

    def sparing_pinned(loose: Array) -> Array:
        # At these logits only the pinned margins have curvature, so that the directions which
        # spare them are the null space of the Hessian.
        pinned = point._replace(logits=jnp.where(loose, _FAR * signs, 0))
        if not use_hessian:
            curvatures = problem.curvatures(pinned)
            squares = problem.matrix.column_squares(curvatures, jnp.zeros_like(problem.l2))
            return jnp.where(jnp.concatenate([squares, curvatures.sum(0)[None]]) == 0, start, 0)
        hessian, _ = problem.hessian(pinned)

        def project(_: Array, direction: Array) -> Array:
            return direction - hessian.solve(problem.hessian_product(pinned, direction)[0])

        return jnp.where(free, lax.fori_loop(0, 4, project, start), 0)

    def search(now: _Search) -> _Search:
        margins = margins_along(sparing_pinned(now.loose))
        rise = margins.max()
        falling = margins < -(problem.eps ** (1 / 3)) * jnp.minimum(rise, 10)
        alive = rise > _LEAST_RISE
        more = alive & (falling & now.loose).any() & (now.rounds < _MAX_ROUNDS)
        return _Search(now.loose & ~falling, now.rounds + 1, alive & ~falling.any(), ~more)

    no = jnp.array(False)
    first = _Search(margins_along(start) > 0, jnp.int32(0), no, no)
    return lax.while_loop(lambda now: ~now.done, search, first).found
