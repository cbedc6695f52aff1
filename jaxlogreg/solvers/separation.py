"""Whether the data are separated, so that no optimum exists.

That takes a direction of the free coefficients along which no row's margin falls and some
rise. From a fit that has run for a while, it is sought like this:

1. Pin the margins that are not positive. The direction must leave them alone.
2. Guess a direction, and remove from it whatever moves a pinned margin.
3. If what is left lowers other margins, pin the smallest of them too and go back to 2.

The first guess is the coefficients themselves, which have travelled along the direction. If
the separated rows had large margins anyway they have not, so the second guess is the
least-squares direction that raises every loose margin by 1.

Step 2 takes a Hessian. Without one it can still remove whole columns, which is enough for complete
separation and for a column that separates on its own. Those are the usual cases, and come first.

A direction that is found is proof. Finding none proves nothing.
"""

from dataclasses import replace
from math import log
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.solvers import costs
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.problem import Problem

_MAX_ROUNDS = 40
_QUICK_ROUNDS = 2
# Logits at which a row's curvature underflows to exactly 0.
_FAR = 1e4
# A direction that raises no margin by this much is what rounding left of the guess.
_LEAST_RISE = 0.05


class _Search(NamedTuple):
    loose: Array
    """(n, K): the margins that may still rise."""
    guess: Array
    """0 and 1 are the two guesses without a Hessian, and 2 and 3 the same with one."""
    rounds: Array
    found: Array


def is_separated(problem: Problem, point: Point, use_hessian: bool, is_brief: Array) -> Array:
    """Search from this point. A brief search tries only whole columns."""
    margins = _Margins.of(problem, point)
    skips_columns = use_hessian and costs.is_small(problem)
    coefficients = jnp.where(problem.free, point.coefficients, 0)
    travelled = margins.along(coefficients)
    rounding = max(problem.eps**0.5, 1e-5)

    def direction_of(now: _Search) -> Array:
        guess = now.loose, coefficients, now.guess % 2 == 0
        if skips_columns:
            return margins.by_hessian(*guess)
        is_thorough = use_hessian and now.guess >= 2
        return when(is_thorough, lambda _: margins.by_hessian(*guess), margins.by_columns(*guess))

    def search(now: _Search) -> _Search:
        direction = direction_of(now)
        changes = margins.along(direction)
        rise = problem.max_rows(changes)
        falling = changes < -(rounding * jnp.minimum(rise, 10) + 100 * problem.eps * rise)
        found = (rise > _LEAST_RISE) & ~problem.max_rows(falling)
        found = when(found, lambda _: margins.truly_spares(direction, now.loose), found)
        hopeful = (
            (rise > _LEAST_RISE)
            & problem.max_rows(falling & now.loose)
            & (now.rounds < jnp.where(use_hessian & (now.guess < 2), _QUICK_ROUNDS, _MAX_ROUNDS))
        )
        # Rows that are truly separated have large margins, so they are pinned last.
        smallest = -problem.max_rows(jnp.where(falling & now.loose, -travelled, -jnp.inf))
        loose = now.loose & ~(falling & (travelled <= 2 * smallest + 1))
        return _Search(
            jnp.where(hopeful, loose, travelled > 0),
            now.guess + ~hopeful,
            (now.rounds + 1) * hopeful,
            found,
        )

    first = _Search(travelled > 0, jnp.int32(2 * skips_columns), jnp.int32(0), jnp.array(False))
    guesses = jnp.where(is_brief, 2, 4) if use_hessian else 2
    return lax.while_loop(lambda now: ~now.found & (now.guess < guesses), search, first).found


class _Margins(NamedTuple):
    """One margin per row and logit: how far the row is on its own side of that boundary."""

    problem: Problem
    point: Point
    targets: Array
    signs: Array

    @classmethod
    def of(cls, problem: Problem, point: Point) -> _Margins:
        assert problem.family.escape is not None
        targets = problem.targets.reshape(point.logits.shape)
        signs = problem.family.escape(targets).astype(problem.dtype)
        # Only whether a row has weight matters, and equal weights lose fewer digits.
        counted = (problem.weights > 0).astype(problem.dtype)
        problem = replace(problem, weights=counted / problem.sum_rows(counted))
        return cls(problem, point, targets, signs)

    def along(self, direction: Array) -> Array:
        """How they change. A target that cannot escape counts any change as a fall."""
        change = self.problem.line(self.point, direction).logit_change
        if self.problem.family.shift_invariant:
            change -= (self.targets * change).sum(1, keepdims=True)
        change = jnp.where(self.signs == 0, -jnp.abs(change), self.signs * change)
        return change * (self.problem.weights[:, None] > 0)

    def by_columns(self, loose: Array, coefficients: Array, use_coefficients: Array) -> Array:
        """Step 2: the guess without the columns that move a pinned margin."""
        pinned, faint, pull = self._pulled(loose)
        guess = jnp.where(use_coefficients, coefficients, pull / self._diagonal(faint))
        is_kept = self.problem.free & (self._diagonal(pinned) == 0) & jnp.isfinite(guess)
        return jnp.where(is_kept, guess, 0)

    def by_hessian(self, loose: Array, coefficients: Array, use_coefficients: Array) -> Array:
        """Step 2: the nearest direction to the guess that moves no pinned margin."""
        problem, (pinned, faint, pull) = self.problem, self._pulled(loose)
        # The usual ridge would let rounding push the direction about.
        hessian, _ = problem.hessian(faint, ridge=problem.eps**0.75)

        def project(_: Array, rest: Array) -> Array:
            return rest - problem.solve(hessian, problem.hessian_product(pinned, rest)[0])

        guess = jnp.where(use_coefficients, coefficients, problem.solve(hessian, pull))
        return jnp.where(problem.free, lax.fori_loop(0, 12, project, guess), 0)

    def truly_spares(self, direction: Array, loose: Array) -> Array:
        """Whether the pinned margins stay because their terms vanish or cancel.

        Beside a far outlier's margin, theirs would seem to stay merely by moving little.
        """
        effects = jnp.abs(direction) * jnp.sqrt(self._diagonal(self._placed(loose, 0)))
        essential = jnp.where(effects > 1e-3 * effects.max(), direction, 0)
        pinned = self._placed(loose, _FAR)
        change = self.problem.line(pinned, essential).logit_change
        moved = self.problem.inner_rows(
            change, self.problem.residual_changes(pinned.logits, change)
        )
        terms = inner(self._diagonal(pinned), essential**2)
        return (self.problem.max_rows(self.along(essential)) > _LEAST_RISE) & (
            moved <= 1e-3 * terms
        )

    def _pulled(self, loose: Array) -> tuple[Point, Point, Array]:
        """Points with no curvature and a faint one on the loose margins, and their pull."""
        problem = self.problem
        pinned, faint = self._placed(loose, _FAR), self._placed(loose, -0.75 * log(problem.eps))
        pulls = self.signs * loose * problem.curvatures(faint)
        if problem.family.shift_invariant:
            pulls -= self.targets * pulls.sum(1, keepdims=True)
        return pinned, faint, problem.pull_back(pulls)

    def _placed(self, loose: Array, distance: float) -> Point:
        """A point with the pinned margins at 0 and the loose ones at this distance."""
        return self.point._replace(logits=jnp.where(loose, distance * self.signs, 0))

    def _diagonal(self, point: Point) -> Array:
        curvatures = self.problem.curvatures(point)
        squares = self.problem.matrix.column_squares(curvatures, jnp.zeros_like(self.problem.l2))
        return jnp.concatenate([squares, self.problem.sum_rows(curvatures)])
