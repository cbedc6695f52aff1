"""Limited-memory BFGS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.model.params import Params
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.line_search import is_stuck, line_search
from jaxlogreg.solvers.preconditioner import (
    RESCALE_EVERY,
    HessianModel,
    Preconditioner,
    column_scaling,
)
from jaxlogreg.solvers.problem import Point, Problem, inner
from jaxlogreg.solvers.solver import Solver, require_count

# A step whose predicted decrease is a larger share than this of the last one's is slow.
_SLOW = 0.02
_MOVED = 0.05


class Pairs(NamedTuple):
    """A ring of the latest steps s and the changes y that they made in the gradient."""

    steps: Array
    changes: Array
    products: Array
    """s·y"""
    count: Array

    def add(self, step: Array, change: Array) -> "Pairs":
        product = inner(step, change)
        slot = self.count % len(self.products)
        return Pairs(
            self.steps.at[slot].set(step),
            self.changes.at[slot].set(change),
            self.products.at[slot].set(product),
            # Only rounding makes s·y ≤ 0 on a convex problem, and then the past is no guide.
            jnp.where(product > 0, self.count + 1, 0),
        )

    def solve(self, gradient: Array, precondition: Callable[[Array], Array]) -> Array:
        """The two-loop recursion: the BFGS inverse Hessian times the gradient."""
        memory = len(self.products)
        held = jnp.minimum(self.count, memory)

        def newest_first(age: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            vector, alphas = carry
            slot = (self.count - 1 - age) % memory
            alpha = inner(self.steps[slot], vector) / self.products[slot]
            return vector - alpha * self.changes[slot], alphas.at[slot].set(alpha)

        def oldest_first(index: Array, vector: Array) -> Array:
            slot = (self.count - held + index) % memory
            beta = inner(self.changes[slot], vector) / self.products[slot]
            return vector + (alphas[slot] - beta) * self.steps[slot]

        vector, alphas = lax.fori_loop(0, held, newest_first, (gradient, 0 * self.products))
        return lax.fori_loop(0, held, oldest_first, precondition(vector))


class LBFGSState(NamedTuple):
    point: Point
    pairs: Pairs
    preconditioner: Preconditioner
    gain: Array
    """The factor on the preconditioner, γ in the textbooks."""
    age: Array
    """Steps since the preconditioner was refreshed."""
    built_at: Array
    """The objective at that time."""
    decrease: Array
    """-g·s of the last step."""

    @property
    def params(self) -> Params:
        return self.point.params


@dataclass(frozen=True)
class LBFGS(Solver):
    """BFGS from the last `memory` steps only, on centred and scaled columns.

    A step takes two passes over X and O(memory·d·K) memory.
    """

    memory: int = 20

    max_steps = 2000
    descends = True

    def __post_init__(self) -> None:
        require_count("memory", self.memory)

    def init(
        self, problem: Problem, params: Params, model: HessianModel | None = None
    ) -> LBFGSState:
        scaling, point = column_scaling(problem, problem.evaluate(params))
        return self.state_at(point, Preconditioner.unbuilt(problem, point, scaling, model))

    def state_at(self, point: Point, preconditioner: Preconditioner) -> LBFGSState:
        ring = jnp.zeros((self.memory, *point.gradient.shape), point.gradient.dtype)
        pairs = Pairs(ring, ring, ring[:, 0, 0], jnp.int32(0))
        one = jnp.ones_like(point.value)
        return LBFGSState(
            point, pairs, preconditioner, one, jnp.int32(0), point.value, jnp.inf * one
        )

    def step(self, problem: Problem, state: LBFGSState) -> LBFGSState:
        def precondition(vector: Array) -> Array:
            return state.gain * state.preconditioner.solve(problem, vector)

        direction = -state.pairs.solve(state.point.gradient, precondition)
        state, direction = _refresh_if_slow(problem, state, direction)
        start, preconditioner = state.point, state.preconditioner
        line = problem.line(start.after(preconditioner.passes), direction)
        trial = line_search(line)
        point = line.move(trial)

        step, change = trial.length * line.direction, point.gradient - start.gradient
        gain = inner(step, change) / inner(change, problem.solve(preconditioner.scaling, change))
        # A model of the Hessian has the right size already.
        gain = jnp.where((gain > 0) & (gain < jnp.inf) & ~preconditioner.is_built, gain, 1)
        pairs = state.pairs.add(step, change)
        decrease = -inner(start.gradient, step)
        return LBFGSState(
            point, pairs, preconditioner, gain, state.age + 1, state.built_at, decrease
        )


def _refresh_if_slow(
    problem: Problem, state: LBFGSState, direction: Array
) -> tuple[LBFGSState, Array]:
    """The state and the direction, with a new preconditioner if that is likely to pay."""
    model = state.preconditioner.model
    stuck = is_stuck(problem, state.point, state.decrease)
    due = state.age >= RESCALE_EVERY if model is None else _is_outdated(problem, model, state)
    slow = -inner(state.point.gradient, direction) > _SLOW * state.decrease

    def refresh(carry: tuple[LBFGSState, Array]) -> tuple[LBFGSState, Array]:
        state, direction = carry
        # The logits are kept from step to step, so their rounding errors add up.
        point = when(stuck, lambda old: problem.evaluate(old.coefficients, old), state.point)
        preconditioner, point = state.preconditioner.refreshed(problem, point, thoroughly=stuck)
        # The pairs know more than new column scales do, but less than a new model.
        forget = stuck | (model is not None)
        pairs = state.pairs._replace(count=jnp.where(forget, 0, state.pairs.count))
        direction = jnp.where(forget, -preconditioner.solve(problem, point.gradient), direction)
        state = state._replace(point=point, pairs=pairs, preconditioner=preconditioner)
        return state._replace(age=jnp.int32(0), built_at=point.value), direction

    return when(stuck | (slow & due), refresh, (state, direction))


def _is_outdated(problem: Problem, model: HessianModel, state: LBFGSState) -> Array:
    """Whether a new model would differ from the old, and the steps since have cost about as much."""
    price = model.cost(problem) / costs.gradient_step(problem)
    # The decrease is the squared change in the logits, weighted by the curvature that it changes.
    moved = state.built_at - state.point.value > _MOVED * problem.gap_unit(state.point.value)
    differs = moved | (state.preconditioner.builds == 0)
    # A few rows with rare features can change their curvature unseen, hence the second term.
    return (differs & (state.age >= price / 2)) | (state.age >= 3 * price + 2)
