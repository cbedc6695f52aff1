"""Likelihood ratios: the tests, and the intervals of all values that they do not reject."""

from typing import NamedTuple

import numpy as np

from jaxlogreg.solvers.likelihood import TOL, Likelihood

_MAX_STEPS = np.int32(200)
_MAX_TRIALS = 50
# In standard errors.
_ACCURACY = 1e-6


class Profile(NamedTuple):
    """A likelihood at its optimum. Use it inside `precision(np.float64)`."""

    likelihood: Likelihood
    coefficients: np.ndarray
    value: float
    observations: float

    def held(self, start: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """The optimum with these coefficients held as in `start`, its value and its gradient."""
        moving = np.asarray(self.likelihood.free) & ~held
        descent = self.likelihood.minimize(start, moving, np.float64(TOL), _MAX_STEPS)
        point = descent.point
        value = float(point.value) if float(descent.decrement) <= TOL**0.75 else np.nan
        return np.asarray(point.coefficients), value, np.asarray(point.gradient)

    def value_without(self, held: np.ndarray) -> float:
        """With these coefficients at 0. From the null model, since the optimum may be far off."""
        problem = self.likelihood.problem
        start, bias = np.zeros(problem.shape), np.asarray(problem.facts.null_bias)
        free = np.asarray(self.likelihood.free)[-1]
        start[-1] = (bias - bias[~free].sum()) * (free & ~held[-1])
        return self.held(start, held)[1]

    def end(self, place: tuple[int, int], along: np.ndarray, z: float) -> float:
        """Where the signed root of the likelihood ratio is z, or NaN if that is not found.

        `along` is the way of all coefficients as this one rises by a standard error. The root is
        nearly linear in the distance, so Newton's method on it takes few trials.
        """
        held = np.zeros(along.shape, bool)
        held[place] = True
        along, goal = along * np.sign(z), abs(z)
        coefficients, reached, distance, inside, outside = self.coefficients, 0.0, goal, 0.0, np.inf
        for _ in range(_MAX_TRIALS):
            start = coefficients + (distance - reached) * along
            found, value, gradient = self.held(start, held)
            root = np.sqrt(2 * self.observations * max(value - self.value, 0))
            if not np.isnan(value):
                coefficients, reached = found, distance
            inside, outside = (distance, outside) if root < goal else (inside, distance)
            slope = self.observations * (gradient * along).sum()
            step = (goal - root) * root / slope if slope > 0 else np.nan
            if step**2 < _ACCURACY:  # The error after a Newton step is about its square.
                return self.coefficients[place] + (distance + step) * along[place]
            if not inside < distance + step < min(outside, 4 * distance):
                step = min((inside + outside) / 2, 4 * distance) - distance
            distance += step
        return np.nan
