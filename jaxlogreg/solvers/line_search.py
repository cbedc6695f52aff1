"""The one line search. Its trials read no X, so it can afford to be nearly exact."""

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.solvers.points import Line, Point, Trial
from jaxlogreg.solvers.problem import Problem

_FLAT_ENOUGH = 0.1
_MAX_TRIALS = 50


def line_search(
    line: Line, flat_enough: float = _FLAT_ENOUGH, longest: float | None = None
) -> Trial:
    """A trial at which the objective has not risen and its slope has fallen to this share.

    It tries the length 1, then takes secant steps inside a bracket. It steers by slopes, which
    keep their digits after differences of the objective have rounded away. If nothing
    descends, the length is 0. With `longest=1` it never goes beyond the first trial.
    """
    start = line.start
    first_slope = line.first_slope()

    def narrow(carry: tuple[Array, Trial]) -> tuple[Array, Trial]:
        length, low, low_slope, high, high_slope, reach, _ = carry[0]
        trial = line.at(length)
        descending = _descends(trial.value, trial.slope)
        done = is_acceptable(
            line.problem, start, first_slope, trial.value, trial.slope, flat_enough
        )
        done |= length == low
        if longest is not None:
            done |= descending & (length >= longest)

        # The secant runs to the other end of the bracket, or to the last trial while it is open.
        to_high = descending & jnp.isfinite(high)
        other, other_slope = (
            jnp.where(to_high, high, low),
            jnp.where(to_high, high_slope, low_slope),
        )
        secant = length + (other - length) * trial.slope / (trial.slope - other_slope)
        low, high = jnp.where(descending, length, low), jnp.where(descending, high, length)
        low_slope = jnp.where(descending, trial.slope, low_slope)
        high_slope = jnp.where(descending, high_slope, trial.slope)
        exhausted = (low >= 0.95 * high) | (reach >= 2.0**_MAX_TRIALS)
        length = jnp.where(exhausted, low, _safeguarded(secant, low, high, reach))
        # One array, because each separate scalar costs a kernel to compile.
        return jnp.stack([length, low, low_slope, high, high_slope, 2 * reach, done]), trial

    bracket = jnp.stack([1, 0, first_slope, jnp.inf, jnp.inf, 1, 0], dtype=first_slope.dtype)
    return lax.while_loop(lambda carry: carry[0][-1] == 0, narrow, (bracket, line.untried()))[1]


def is_acceptable(
    problem: Problem,
    start: Point,
    first_slope: Array,
    value: Array,
    slope: Array,
    flat_enough: float = _FLAT_ENOUGH,
) -> Array:
    """Whether a trial with this objective and slope ends the search."""
    flat = jnp.abs(slope) <= flat_enough * jnp.abs(first_slope)
    # Such a slope is rounding, and the solver's own length is the best guess there is.
    noise = is_stuck(problem, start, jnp.abs(first_slope))
    no_rise = value <= start.value + 16 * problem.eps * problem.gap_unit(start.value)
    return (flat | noise) & (no_rise | _descends(value, slope))


def _descends(value: Array, slope: Array) -> Array:
    """On a convex line, a negative slope proves that the objective has fallen."""
    return (slope < 0) & jnp.isfinite(value)


def _safeguarded(secant: Array, low: Array, high: Array, reach: Array) -> Array:
    """The next length. `reach` doubles with each trial, so that any scale is found in a few."""
    outward = jnp.where(
        secant > low, jnp.clip(secant, low * (1 + reach / 8), 16 * reach * low), 16 * reach * low
    )
    inward = jnp.where(secant > 0, jnp.minimum(secant, high / reach), high / reach / 2)
    margin = (high - low) / 10
    between = jnp.where(
        (high > 4 * low) | jnp.isnan(secant),
        low * jnp.sqrt(high / low),
        jnp.clip(secant, low + margin, high - margin),
    )
    return jnp.where(jnp.isinf(high), outward, jnp.where(low == 0, inward, between))


def is_stuck(problem: Problem, point: Point, decrease: Array) -> Array:
    """Whether a step's decrease is so far below rounding that the solver should start afresh."""
    return decrease <= problem.eps**1.5 * problem.gap_unit(point.value)
