"""Limited-memory BFGS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import log
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.params import Params
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.line_search import is_acceptable, is_stuck, line_search
from jaxlogreg.solvers.points import Point, finite_or_zero, inner
from jaxlogreg.solvers.preconditioner import (
    RESCALE_EVERY,
    HessianModel,
    Preconditioner,
    first_scaling,
)
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver

# The share of the objective that must have gone for the curvature to count as changed.
_MOVED = 0.05
# By the bytes of a number. However loose `tol` is, a proof holds only about this near.
_LOOSEST_GOAL = {4: 1e-5, 8: 1e-7}
# However dear a model is, a hard fit must get enough of them before its steps run out.
_LONGEST_WAIT = 160
# A model that would save less than this share of its price waits for the forecast to fail.
_LEAST_SAVING = 0.8


class Pairs(NamedTuple):
    """A ring of the latest steps s and the changes y that they made in the gradient, flat."""

    steps: Array
    changes: Array
    products: Array
    """sᵢ·yⱼ for each i that is no later than j. The other entries are stale, and never read."""
    added: Array

    @classmethod
    def empty(cls, memory: int, like: Array) -> Pairs:
        ring = jnp.zeros((memory, like.size), like.dtype)
        return cls(ring, ring, jnp.zeros((memory, memory), like.dtype), jnp.int32(0))

    def add(self, step: Array, change: Array) -> Pairs:
        slot = lax.rem(self.added, jnp.int32(len(self.steps)))
        put = partial(lax.dynamic_update_index_in_dim, index=slot)
        # Slots that are not held are multiplied by 0, so they must stay finite.
        step, change = finite_or_zero(step).ravel(), finite_or_zero(change).ravel()
        steps = put(self.steps, step, axis=0)
        products = exact_einsum("mp,p->m", steps, change)
        return Pairs(
            steps,
            put(self.changes, change, axis=0),
            put(self.products, products, axis=1),
            # Only rounding makes s·y ≤ 0 on a convex problem, and then the past is no guide.
            jnp.where(products[slot] > 0, self.added + 1, 0),
        )

    def solve(self, gradient: Array, precondition: Callable[[Array], Array]) -> Array:
        """The BFGS inverse Hessian times the gradient.

        Each loop of the textbook's two-loop recursion is a triangular solve between two products.
        """
        memory = len(self.steps)
        slots = jnp.arange(memory, dtype=jnp.int32)
        oldest_first = lax.rem(self.added + slots, jnp.int32(memory))
        held = slots >= memory - self.added
        upper = jnp.where(
            held[:, None] & held[None],
            self.products[oldest_first[:, None], oldest_first[None]],
            jnp.eye(memory, dtype=gradient.dtype),
        )

        def measure(ring: Array, vector: Array) -> Array:
            return jnp.where(held, exact_einsum("mp,p->m", ring, vector.ravel())[oldest_first], 0)

        def combine(ring: Array, factors: Array) -> Array:
            by_slot = factors[(slots - self.added) % memory]
            return exact_einsum("m,mp->p", by_slot, ring).reshape(gradient.shape)

        alphas = solve_triangular(upper, measure(self.steps, gradient))
        vector = precondition(gradient - combine(self.changes, alphas))
        misfits = jnp.diagonal(upper) * alphas - measure(self.changes, vector)
        return vector + combine(self.steps, solve_triangular(upper, misfits, trans=1))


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
    slope: Array
    """-g·Δ of its direction."""
    pace: Array
    """The log of the factor by which that falls in a step, averaged over recent steps."""
    goal: Array
    """The relative gap that the steps are expected to go on to."""
    is_sure: Array | None = None
    """Whether to try the whole step before any search. None if that is never worth it."""

    def aiming_at(self, tol: Array) -> LBFGSState:
        # A tenth, since a proof overstates the gap.
        return self._replace(goal=jnp.where(tol > 0, jnp.minimum(tol / 10, self.goal), self.goal))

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

    def init(self, problem: Problem, params: Params) -> LBFGSState:
        return self.start(problem, problem.evaluate(params), None)

    def start(self, problem: Problem, point: Point, model: HessianModel | None) -> LBFGSState:
        scaling, point = first_scaling(problem, point)
        return self.state_at(point, Preconditioner.unbuilt(problem, point, scaling, model))

    def state_at(self, point: Point, preconditioner: Preconditioner) -> LBFGSState:
        pairs = Pairs.empty(self.memory, point.gradient)
        one = jnp.ones_like(point.value)
        return LBFGSState(
            point,
            pairs,
            preconditioner,
            gain=one,
            age=jnp.int32(0),
            built_at=point.value,
            decrease=jnp.inf * one,
            slope=one,
            pace=0 * one,
            goal=_LOOSEST_GOAL[one.dtype.itemsize] * one,
        )

    def step(self, problem: Problem, state: LBFGSState) -> LBFGSState:
        state = _rescale_if_due(problem, state)

        def precondition(vector: Array) -> Array:
            return state.gain * state.preconditioner.solve(problem, vector)

        direction = -state.pairs.solve(state.point.gradient, precondition)
        state, direction = _refresh_if_it_pays(problem, state, direction)
        direction = finite_or_zero(direction)
        start, preconditioner = state.point, state.preconditioner
        point, length = _descend(
            problem, start.after(preconditioner.passes), direction, state.is_sure
        )

        step, change = length * direction, point.gradient - start.gradient
        gain = inner(step, change) / inner(change, preconditioner.solve_unbuilt(problem, change))
        # A model of the Hessian has the right size already.
        gain = jnp.where((gain > 0) & (gain < jnp.inf) & ~preconditioner.is_built, gain, 1)
        slope = -inner(start.gradient, direction)
        if state.is_sure is not None:
            state = state._replace(is_sure=preconditioner.is_built & (length == 1))
        return state._replace(
            point=point,
            pairs=state.pairs.add(step, change),
            gain=gain,
            age=state.age + 1,
            decrease=length * slope,
            slope=slope,
        )


def _descend(
    problem: Problem, start: Point, direction: Array, is_sure: Array | None
) -> tuple[Point, Array]:
    """The next point, and the length of the step there."""

    def search(carry: tuple) -> tuple[Point, Array]:
        line = problem.line(start._replace(passes=carry[0].passes), direction)
        # A closer search saves one step in twenty, which pays only if X is the larger cost.
        rough = costs.row_work(problem) > costs.gradient_step(problem) / 5
        trial = line_search(line, flat_enough=0.35) if rough else line_search(line)
        return line.move(trial), trial.length

    if is_sure is None:
        return search((start,))
    # Without a line search between them, a step's two products share one reading of a stream,
    # and need few temporaries.
    point = when(is_sure, lambda old: problem.evaluate(old.coefficients + direction, old), start)
    slopes = inner(start.gradient, direction), inner(point.gradient, direction)
    accepted = is_sure & is_acceptable(problem, start, slopes[0], point.value, slopes[1])
    return when(~accepted, search, (point, jnp.ones_like(start.value)))


def _rescale_if_due(problem: Problem, state: LBFGSState) -> LBFGSState:
    """New column scales as the curvature moves, until a model takes their place.

    A far row sets its columns' first scales, and then loses its curvature within a few steps.
    """
    old, model = state.preconditioner, state.preconditioner.model
    is_cheap = model is not None and costs.in_steps(problem, model.cost(problem)) < 5
    if (is_cheap and old.pooled is None) or not problem.rescale:
        return state

    is_early = ~old.is_built & ((state.age == 2) | (state.age == 6))
    due = is_early  # The classes' centres part in the first steps, whatever the rows.
    if old.pooled is None:
        due = when(is_early, lambda _: problem.has_far_rows(state.point), is_early)
    due |= ~old.is_built & (state.age % RESCALE_EVERY == 0) & (state.age > 0)

    def rescale(carry: tuple[Preconditioner, Point]) -> tuple[Preconditioner, Point]:
        return carry[0].rescaled(problem, carry[1], state.decrease, is_early)

    new, point = when(due, rescale, (old, state.point))
    gain = state.gain if old.pooled is None else jnp.where(due, 1, state.gain)
    return state._replace(point=point, preconditioner=new, gain=gain)


def _refresh_if_it_pays(
    problem: Problem, state: LBFGSState, direction: Array
) -> tuple[LBFGSState, Array]:
    """The state and the direction, with a new preconditioner if that is likely to pay."""
    model = state.preconditioner.model
    due = stuck = is_stuck(problem, state.point, state.decrease)
    if model is not None:
        coming = -inner(state.point.gradient, direction)
        latest = jnp.clip(jnp.nan_to_num(jnp.log(state.slope / coming)), -2, 20)
        state = state._replace(pace=state.pace + (latest - state.pace) / (1 + state.age // 2))
        due |= _new_model_pays(problem, model, state, coming)

    def refresh(carry: tuple[LBFGSState, Array]) -> tuple[LBFGSState, Array]:
        state = carry[0]
        # The logits are kept from step to step, so their rounding errors add up.
        point = when(stuck, lambda old: problem.evaluate(old.coefficients, old), state.point)
        preconditioner, point = state.preconditioner.refreshed(
            problem, point, jnp.where(stuck, 0, state.decrease)
        )
        pairs = state.pairs._replace(added=jnp.int32(0))
        direction = -preconditioner.solve(problem, point.gradient)
        state = state._replace(point=point, pairs=pairs, preconditioner=preconditioner)
        return state._replace(age=jnp.int32(0), built_at=point.value), direction

    return when(due, refresh, (state, direction))


def _new_model_pays(
    problem: Problem, model: HessianModel, state: LBFGSState, coming: Array
) -> Array:
    """Whether to build, judged by the steps that it costs and the pace that it would gain."""
    price = state.preconditioner.price(problem)
    pace, model_pace = jnp.maximum(state.pace, 1e-3), -log(model.rate(problem))
    unit = problem.gap_unit(state.point.value)
    remaining = jnp.log(coming / pace / (state.goal * unit)) / pace
    saving = remaining * (1 - pace / model_pace)
    # The pace is only a guess. So build early if the saving is clear, and else once the slow
    # steps have cost as much as a build, which at worst doubles the time.
    wait = jnp.where(saving > 3 * price, price / 4, price)
    # The decrease is the squared change in the logits, weighted by the curvature that it changes.
    # If it is small, only a few rows with rare features can have changed.
    moved = state.built_at - state.point.value > _MOVED * unit
    wait = jnp.where(moved | (state.preconditioner.builds == 0), wait, 2 * price + 2)
    wait = jnp.where(saving < _LEAST_SAVING * price, 3 * wait, wait)
    longest = _LONGEST_WAIT / (1 + state.preconditioner.builds)
    wait = jnp.where(state.age + remaining < 4 * longest, wait, jnp.minimum(wait, longest))
    return (pace < 0.8 * model_pace) & (state.age >= jnp.maximum(wait, 1))
