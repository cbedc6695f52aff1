"""Points, and lines through them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlogreg.matrices.sharded import BY_ROWS, layout, marked
from jaxlogreg.model.loops import apart
from jaxlogreg.model.params import Params, from_coefficients
from jaxlogreg.solvers.control import when

if TYPE_CHECKING:
    from jaxlogreg.solvers.problem import Problem


_LEAP = 16


def inner(a: Array, b: Array) -> Array:
    """Σ a·b. On CPU, `jnp.vdot` can lose three digits over a million float32 terms."""
    return (a * b).sum()


def finite_or_zero(direction: Array) -> Array:
    """A direction that has overflowed leads nowhere."""
    return jnp.where(jnp.isfinite(direction).all(), direction, 0)


class Point(NamedTuple):
    """Coefficients, with the objective there and the gradient of all of it but the L1 penalty.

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

    def layout(self) -> Point:
        return Point(*layout(self[:]))._replace(logits=marked(self.logits, BY_ROWS))

    def take(self, rows: Array) -> Point:
        """This point, as one of the problem that `Problem.take` makes of these rows."""
        return self._replace(logits=self.logits[rows])

    def after(self, passes: Any) -> Point:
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
        residuals = apart(problem.residuals(logits))  # As in `total_loss`.
        slope = problem.inner_rows(residuals, self.logit_change)
        slope += inner(problem.l2_times(coefficients), self.direction)
        if problem.l1 is not None:  # At a kink, the slope on the way there.
            signs = jnp.sign(jnp.where(coefficients == 0, -self.direction, coefficients))
            slope += inner(problem.l1_column * signs, self.direction)
        return Trial(length, problem.value_at(coefficients, logits), slope, logits, residuals)

    def first_slope(self) -> Array:
        problem, (coefficients, _, gradient, *_) = self.problem, self.start
        if problem.l1 is not None:
            signs = jnp.sign(jnp.where(coefficients == 0, self.direction, coefficients))
            gradient += problem.l1_column * signs
        return inner(gradient, self.direction)

    def bend(self, trial: Trial) -> Array:
        """How much the slope of the objective's smooth part has risen at a trial."""
        change = trial.residuals - self.problem.residuals(self.start.logits)
        penalty = trial.length * self.problem.l2_times(self.direction)
        return self.problem.inner_rows(change, self.logit_change) + inner(penalty, self.direction)

    def reach(self, trial: Trial) -> Point:
        """The point of a trial with no pass, and so with the start's gradient."""
        coefficients = self.coefficients(trial.length)
        return self.start._replace(
            coefficients=coefficients, value=trial.value, logits=trial.logits
        )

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

    def move_or_afresh(self, trial: Trial) -> Point:
        """Afresh only after a leap, whose rounding errors could dwarf the logits that it leaves."""
        leaped = self.problem.max_rows(jnp.abs(self.logit_change)) * trial.length > _LEAP
        return when(
            leaped, lambda old: self.problem.evaluate(old.coefficients, old), self.move(trial)
        )
