"""Accelerated proximal gradient descent."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.model.params import Params, from_coefficients, to_coefficients
from jaxlogreg.model.penalties import soft_threshold
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.preconditioner import column_scaling
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver

_RATE_GROWTH = 1.1
_MAX_HALVINGS = 100


class FISTAState(NamedTuple):
    last: Point
    """The iterate. Its gradient is never needed, and is that of the point before it."""
    ahead: Point
    """Where the momentum leads, and the next gradient step starts."""
    age: Array
    """Steps since the momentum was last dropped."""
    rate: Array
    scaling: Scaling

    @property
    def params(self) -> Params:
        return from_coefficients(self.last.coefficients)

    @property
    def passes(self) -> Array:
        return self.ahead.passes


@dataclass(frozen=True)
class FISTA(Solver):
    """θ ← prox(y - rate·g(y)), from a point y that lies ahead by the momentum.

    The rate is found by backtracking, on centred and scaled columns, and the momentum is dropped
    whenever it leads uphill. A step takes two passes over X, and one more for each backtrack.
    """

    max_steps = 20_000
    handles_l1 = True

    def init(self, problem: Problem, params: Params) -> FISTAState:
        point = problem.evaluate(problem.tidied(to_coefficients(params)))
        scaling, point = column_scaling(problem, point)
        return FISTAState(point, point, jnp.int32(0), jnp.ones_like(point.value), scaling)

    def step(self, problem: Problem, state: FISTAState) -> FISTAState:
        ahead, scaling = state.ahead, state.scaling

        def attempt(carry: tuple) -> tuple:
            before, rate, halvings, _ = carry
            step = _proximal_step(problem, ahead, scaling, rate)
            line = problem.line(ahead._replace(passes=before.passes), step)
            trial = line.at(jnp.ones_like(rate))
            fits = line.bend(trial) <= (scaling.local_step(step) ** 2).sum() / rate
            done = fits | (halvings >= _MAX_HALVINGS)
            return line.reach(trial), jnp.where(done, rate, rate / 2), halvings + 1, done

        first = ahead, state.rate * _RATE_GROWTH, jnp.int32(0), False
        new, rate, _, _ = lax.while_loop(lambda carry: ~carry[3], attempt, first)
        step, moved = (
            scaling.local_step(new.coefficients - p.coefficients) for p in (ahead, state.last)
        )
        momentum = (state.age / (state.age + 3)).astype(problem.dtype)
        going = FISTAState(
            new, problem.beyond(new, state.last, momentum), state.age + 1, rate, scaling
        )

        def restart(old: FISTAState) -> FISTAState:
            # With new scales, and logits that are free of the rounding that has added up.
            point = problem.evaluate(old.last.coefficients, old.ahead)
            scaling, point = column_scaling(problem, point)
            return FISTAState(point, point, jnp.int32(0), jnp.minimum(old.rate, 1), scaling)

        # A rate that has grown so large shows that the scales are out of date.
        return when((inner(step, moved) < 0) | ((rate > 100) & problem.rescale), restart, going)


def _proximal_step(problem: Problem, point: Point, scaling: Scaling, rate: Array) -> Array:
    """A gradient step in the local coordinates, after which each weight shrinks toward 0."""
    step = -rate * scaling.scale * scaling.to_local(point.gradient)
    weights = point.coefficients[:-1]
    if problem.l1 is not None:
        shrunk = soft_threshold(
            weights + step[:-1], rate * scaling.scale[:-1] ** 2 * problem.l1[:, None]
        )
        step = step.at[:-1].set(shrunk - weights)
    return step.at[-1].add(-(scaling.center[:, None] * step[:-1]).sum(0))
