"""The default solver: the fastest method for the problem's shape."""

from dataclasses import dataclass, replace
from math import prod

import jax.numpy as jnp
from jax import lax

from jaxlogreg.model.params import Params
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.certificates import no_certificate
from jaxlogreg.solvers.control import compiled, on_host
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.hessian_models import MODEST_SIZE, Sampled, choose_model, model_size
from jaxlogreg.solvers.lbfgs import LBFGS, LBFGSState
from jaxlogreg.solvers.newton import Newton, NewtonState
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.pooled import pays_to_pool
from jaxlogreg.solvers.preconditioner import Preconditioner
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.proximal_newton import ProximalNewton, ProximalNewtonState
from jaxlogreg.solvers.sampling import uniform_rows
from jaxlogreg.solvers.solver import Solver

State = NewtonState | LBFGSState | ProximalNewtonState

_PILOT_STEPS = 12


@dataclass(frozen=True)
class Auto(Solver):
    """Newton for small problems, else L-BFGS preconditioned by a model of the Hessian.

    The model comes from a sample of the rows or, when d > n, from the n-dimensional row
    space. Tall problems start from a fit to a few percent of their rows. Gradients are
    always exact, so all of this changes only the speed. With an L1 penalty it is `ProximalNewton`.
    """

    max_steps = 1000
    most_steps = 20_000
    descends = True
    handles_l1 = True

    def init(self, problem: Problem, params: Params) -> State:
        return _start(problem, params, is_cold=False)

    def cold_init(self, problem: Problem, params: Params) -> State:
        """`init` for a caller who gave no start, so that a better one may take its place."""
        return _start(problem, params, is_cold=True)

    def step(self, problem: Problem, state: State) -> State:
        if isinstance(state, ProximalNewtonState):
            return ProximalNewton().step(problem, state)
        if isinstance(state, NewtonState):
            return Newton().step(problem, state)
        return LBFGS().step(problem, state)

    def resume(self, problem: Problem, state: State, point: Point) -> State:
        """The state under another penalty, at a point that has been brought up to date."""
        if isinstance(state, ProximalNewtonState):
            return ProximalNewton().resume(problem, state, point)
        if isinstance(state, NewtonState):
            return NewtonState(point, no_certificate(problem))
        pairs = state.pairs._replace(added=0 * state.pairs.added)
        return state._replace(
            point=point, pairs=pairs, decrease=jnp.full_like(point.value, jnp.inf)
        )


def first_try(problem: Problem) -> LBFGS | None:
    """A solver with no model, if the mere room for one would cost more than an easy fit."""
    is_large = model_size(problem) > max(2 * problem.matrix.cells, 2**18)
    if problem.l1 is not None or not is_large or (model := choose_model(problem)) is None:
        return None
    price = costs.in_steps(problem, model.cost(problem))
    is_dear = price > 200 or model_size(problem) > MODEST_SIZE
    # Without a ridge, the proof of convergence would need a model in any case.
    return _lbfgs(problem) if is_dear and on_host(problem.l2).all() else None


def _lbfgs(problem: Problem) -> LBFGS:
    # Sparse X may be little larger than the coefficients, and then each pair costs half a pass.
    return LBFGS(min(max(problem.matrix.cells // (8 * prod(problem.shape)), 4), LBFGS.memory))


def _start(problem: Problem, params: Params, is_cold: bool) -> State:
    if problem.l1 is not None:
        return ProximalNewton().init(problem, params)
    if costs.is_small(problem):
        return Newton().init(problem, params)
    if _has_pilot(problem):
        return _from_pilot(problem, params, may_move=is_cold)
    point = problem.null_point() if is_cold else problem.evaluate(params)
    state = _lbfgs(problem).start(problem, point, choose_model(problem))
    if not pays_to_pool(problem):
        return state
    preconditioner, point = state.preconditioner.with_pooled(problem, state.point)
    return state._replace(point=point, preconditioner=preconditioner)


def _has_pilot(problem: Problem) -> bool:
    is_tall = _pilot_rows(problem) >= 20 * problem.shape[0]
    return is_tall and isinstance(choose_model(problem), Sampled)


def _from_pilot(problem: Problem, params: Params, may_move: bool) -> LBFGSState:
    """With the Hessian of a few percent of the rows and, if it may move, at their optimum."""
    model, rows = choose_model(problem), _pilot_rows(problem)
    assert isinstance(model, Sampled)
    pilot, scaling = _pilot(problem, params, rows)
    fitted = _fit_pilot(pilot, params).point if may_move else pilot.evaluate(params)
    point = problem.evaluate(fitted.coefficients).after(fitted.passes * rows / problem.own_rows)
    preconditioner = replace(
        Preconditioner.unbuilt(problem, point, scaling, model),
        built=model.of_all_rows(pilot, fitted),
        is_built=jnp.array(True),
    )
    state = LBFGS().state_at(point, preconditioner)
    # This model cannot move a column that the pilot missed. Being stuck replaces it at once.
    missed = (problem.facts.varies & ~pilot.facts.varies).any()
    state = state._replace(decrease=jnp.where(missed, 0, state.decrease))
    # With hundreds of rows per coefficient, the model gets a step's length right too.
    precise = not model.per_logit and rows * problem.matrix.parts >= 200 * problem.hessian_shape[1]
    return state._replace(is_sure=jnp.array(True)) if precise else state


def _pilot_rows(problem: Problem) -> int:
    """As many as six Newton steps can read in the time of one full step, within limits."""
    n, at_hand = problem.matrix.shape[0], problem.matrix.at_hand
    if at_hand is not None:  # A pass costs far more than any of this.
        return len(at_hand)
    per_row = costs.newton_step(problem) / n
    return min(n // 12, 2**15, int(costs.gradient_step(problem) / per_row / 6))


def _pilot(problem: Problem, params: Params, size: int) -> tuple[Problem, Scaling]:
    rows = uniform_rows(problem, size)
    weights = problem.weights[rows]
    tiny = jnp.finfo(problem.dtype).tiny
    pilot = problem.take(rows, weights / jnp.maximum(problem.matrix.sum_parts(weights.sum()), tiny))
    constant, _ = pilot.matrix.constant_columns(weights > 0)
    varies = problem.facts.varies & ~(constant & problem.fit_intercept)
    pilot = replace(pilot, summary=problem.facts._replace(varies=varies))
    scaling, _ = pilot.scaling(pilot.evaluate(params))
    # A sample may be separable where the whole is not. A faint prior keeps its fit finite.
    prior = 0.05 / size * scaling.column_curvatures
    return replace(pilot, l2=problem.l2 + prior), scaling


@compiled
def _fit_pilot(pilot: Problem, params: Params) -> NewtonState:
    """Newton steps until they gain less than the sample's own error, about p/m."""
    error = pilot.shape[0] * pilot.shape[1] / (pilot.matrix.shape[0] * pilot.matrix.parts)

    def step(carry: tuple) -> tuple:
        state, steps, _ = carry
        new = Newton().step(pilot, state)
        return new, steps + 1, state.point.value - new.point.value > 2 * error * new.point.value

    first = Newton().init(pilot, params), jnp.int32(0), jnp.array(True)
    return lax.while_loop(lambda carry: carry[2] & (carry[1] < _PILOT_STEPS), step, first)[0]
