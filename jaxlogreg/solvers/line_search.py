"""The one line search. Its trials read no X, so it can afford to be nearly exact."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.solvers.problem import Line, Point, Problem, inner

_FLAT_ENOUGH = 0.1
_MAX_TRIALS = 50


class _Bracket(NamedTuple):
    length: Array
    """The next length to try, or the answer."""
    low: Array
    high: Array
    reach: Array
    """The factor by which the next trial may leave the last. It doubles each time."""
    done: Array


def line_search(line: Line) -> Array:
    """A length at which the objective has not risen and its slope has fallen to a tenth.

    It tries 1, then takes Newton steps in one dimension inside a bracket. It steers by slopes,
    which keep their digits after differences of the objective have rounded away. If nothing
    descends, the length is 0.
    """
    start, eps = line.start, line.problem.eps
    first_slope = jnp.abs(inner(start.gradient, line.direction))
    unit = line.problem.gap_unit(start.value)

    def narrow(bracket: _Bracket) -> _Bracket:
        length, low, high, reach, _ = bracket
        value, slope, curvature = line.at(length)
        no_rise = value <= start.value + 16 * eps * unit
        flat = jnp.abs(slope) <= _FLAT_ENOUGH * first_slope + 16 * eps**2 * unit
        # On a convex line, a negative slope proves a descent.
        descending = (slope < 0) & jnp.isfinite(value)
        low, high = jnp.where(descending, length, low), jnp.where(descending, high, length)
        newton = length - slope / curvature
        inside = (newton > low) & (newton < jnp.minimum(high, reach * length))
        leap = jnp.where(
            jnp.isinf(high),
            reach * low,
            jnp.where(low > 0, low * jnp.sqrt(high / low), high / reach),
        )
        accepted = flat & (no_rise | descending)
        exhausted = (low >= 0.95 * high) | (reach >= 2.0**_MAX_TRIALS)
        trial = jnp.where(
            accepted, length, jnp.where(exhausted, low, jnp.where(inside, newton, leap))
        )
        return _Bracket(trial, low, high, 2 * reach, accepted | exhausted)

    one = jnp.ones((), start.value.dtype)
    first = _Bracket(one, 0 * one, jnp.inf * one, 8 * one, jnp.array(False))
    return lax.while_loop(lambda bracket: ~bracket.done, narrow, first).length


def is_stuck(problem: Problem, point: Point, decrease: Array) -> Array:
    """Whether a step's decrease is so far below rounding that the solver should start afresh."""
    return decrease <= problem.eps**1.5 * problem.gap_unit(point.value)
