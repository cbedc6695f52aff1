"""Gradient descent."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogreg.model.params import Params
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.line_search import line_search
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.preconditioner import RESCALE_EVERY, column_scaling
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver


class GradientDescentState(NamedTuple):
    point: Point
    rate: Array
    scaling: Scaling | None = None
    age: Array | None = None

    @property
    def params(self) -> Params:
        return self.point.params


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GradientDescent(Solver):
    """θ ← θ - learning_rate·g. A step takes two passes over X.

    With a learning rate this is the textbook iteration on the caller's columns, from zero.
    Without one, a line search finds each step's rate, on centred and scaled columns.
    """

    learning_rate: Any = None

    max_steps = 10_000

    @property
    def descends(self) -> bool:  # type: ignore[override]
        return self.learning_rate is None

    def __post_init__(self) -> None:
        rate = self.learning_rate
        if callable(rate):
            raise ValueError("learning_rate must be a number. For a schedule, use Optax.")
        if isinstance(rate, Real) and not 0 < float(rate) < float("inf"):
            raise ValueError(f"learning_rate must be positive and finite, not {rate}.")

    def init(self, problem: Problem, params: Params) -> GradientDescentState:
        point = problem.evaluate(params)
        if self.learning_rate is not None:
            return GradientDescentState(point, jnp.asarray(self.learning_rate, problem.dtype))
        return _rescaled(problem, point)

    def step(self, problem: Problem, state: GradientDescentState) -> GradientDescentState:
        point, rate, scaling, age = state
        if scaling is None or age is None:
            coefficients = point.coefficients - rate * point.gradient
            return GradientDescentState(problem.evaluate(coefficients, after=point), rate)

        line = problem.line(point, -rate * problem.solve(scaling, point.gradient))
        trial = line_search(line)
        return when(
            (age + 1 == RESCALE_EVERY) | (trial.length == 0),
            lambda old: _rescaled(problem, problem.evaluate(old.point.coefficients, old.point)),
            GradientDescentState(line.move(trial), rate * trial.length, scaling, age + 1),
        )


def _rescaled(problem: Problem, point: Point) -> GradientDescentState:
    scaling, point = column_scaling(problem, point)
    return GradientDescentState(point, jnp.ones_like(point.value), scaling, jnp.int32(0))
