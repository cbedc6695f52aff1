"""One solver along a sequence of penalties, each fit starting from the last one's state."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import Params, from_coefficients
from jaxlogreg.solvers.control import select
from jaxlogreg.solvers.curvature import centered_gradient
from jaxlogreg.solvers.driver import Driver, Outcome
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.status import Status


class Strengths(NamedTuple):
    """Factors on a problem's own penalties."""

    l1: Any
    l2: Any

    def applied(self, problem: Problem) -> Problem:
        l1 = None if problem.l1 is None else self.l1 * problem.l1
        return replace(problem, l1=l1, l2=self.l2 * problem.l2)


class Place(NamedTuple):
    """Where the solver stands, and under which strengths."""

    state: Any
    strengths: Strengths


@jit
def null_params(problem: Problem) -> Params:
    return from_coefficients(problem.null_coefficients)


@jit
def largest_l1(problem: Problem, params: Params) -> Array:
    """The least factor on the L1 penalty that holds these weights, the null model's, at zero."""
    assert problem.l1 is not None
    gradient = problem.evaluate(params).gradient
    center = problem.center(problem.weights[:, None])
    pulls = jnp.abs(centered_gradient(gradient, center)[:-1]).max(1)
    factors = jnp.where((problem.l1 > 0) & problem.facts.varies, pulls / problem.l1, 0)
    return factors.max() * (1 + problem.eps**0.75)


@jit
def set_out(driver: Driver, params: Params, strengths: Strengths) -> Place:
    return Place(driver.solver.init(strengths.applied(driver.problem), params), strengths)


@jit
def follow(
    driver: Driver, place: Place, strengths: Strengths, count: Array
) -> tuple[Place, Outcome]:
    """The outcomes at the first `count` of these strengths, stacked."""
    solver = driver.solver

    def fit(place: Place, here: Strengths) -> tuple[Place, Outcome]:
        old, problem = place.strengths.applied(driver.problem), here.applied(driver.problem)
        if hasattr(solver, "resume"):
            state = solver.resume(problem, place.state, problem.repenalized(place.state.point, old))
        else:
            state = solver.init(problem, place.state.params)
        local = replace(driver, problem=problem)
        run = local.finish(local.run_from(state), local.rule.max_steps, local.examine)
        outcome = local.outcome(run.watch, run.step, run.point)
        if not driver.descends:  # An overflow must not spoil the fits that follow.
            diverged = run.watch.status == Status.DIVERGED
            return Place(select(diverged, state, run.state), here), outcome
        return Place(run.state, here), outcome

    def record(i: Array, carry: tuple[Place, Outcome]) -> tuple[Place, Outcome]:
        place, outcome = fit(carry[0], Strengths(strengths.l1[i], strengths.l2[i]))
        return place, jax.tree.map(lambda stack, new: stack.at[i].set(new), carry[1], outcome)

    room = Outcome.stack(driver.problem, len(strengths.l1))
    return lax.fori_loop(jnp.int32(0), count, record, (place, room))
