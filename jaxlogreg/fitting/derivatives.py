"""The derivative of a fit, by the implicit function theorem.

At the optimum the gradient G(θ, problem) is 0 on the support, and stays so as the problem changes.
So dθ = -H⁻¹·∂G/∂problem·dproblem, whatever steps the solver took.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxlogreg.solvers.driver import Driver, Log, Outcome
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.row_terms import without_void_rows
from jaxlogreg.solvers.sensitivity import solve_hessian
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.tracing import of_chosen

Fitted = tuple[Outcome, Log | None]


@jax.custom_jvp
def with_derivative(driver: Driver, init: Any, fitted: Fitted) -> Fitted:
    """`fitted` as a function of the arguments that it was found from."""
    return fitted


@partial(with_derivative.defjvp, symbolic_zeros=True)
def _implicit_jvp(primals: tuple, tangents: tuple) -> tuple[Fitted, Fitted]:
    if any(map(_moves, jax.tree.leaves(tangents[2], _is_zero))):
        raise NotImplementedError(
            "A fit has no derivative in a value that its family or monitor closes over. "
            "Pass the value as a column of y, or wrap it in jax.lax.stop_gradient."
        )
    driver, init, _ = primals
    outcome, log = fitted = with_derivative(*primals)  # Which gives the higher derivatives.
    problem = replace(
        driver.problem, summary=lax.stop_gradient(driver.problem).summarized().summary
    )
    converged = outcome.counts[0] == Status.CONVERGED
    # A failed member that the caller masks out must not spread NaN to what it shares.
    coefficients = jnp.where(converged, outcome.coefficients, 0)

    def conditions(driver: Driver, _: Any) -> tuple[Array, Array]:
        weights = jnp.where(converged, driver.problem.weights, 0)
        return _value_and_gradient(replace(driver.problem, weights=weights), coefficients)

    value_change, push = _jvp(conditions, (driver, init), tangents[:2])
    # Nothing moves an optimum but its problem. Any other fit also depends on its start and rates.
    others = jax.tree.leaves((tangents[0].boxed_solver, tangents[1]), _is_zero)
    tie = sum(0 * tangent.sum().astype(problem.dtype) for tangent in others if _moves(tangent))

    passes = lax.stop_gradient(outcome.measures[2])
    logits = problem.logits(coefficients)
    point = Point(coefficients, outcome.measures[0], 0 * coefficients, passes, logits)
    change = -solve_hessian(problem, point, converged * push, driver.rule.tol)

    def like(value: Array, is_known: Any) -> Array:
        return _nan_unless(is_known, jnp.broadcast_to(value_change + tie, value.shape))

    measures = like(outcome.measures, converged & jnp.array([True, False, False]))
    counts = SymbolicZero(jax.typeof(outcome.counts).to_tangent_aval())
    return fitted, (
        Outcome(_nan_unless(converged, change + tie), measures, counts),
        jax.tree.map(lambda ring: like(ring, False).astype(ring.dtype), log),
    )


def _value_and_gradient(problem: Problem, coefficients: Array) -> tuple[Array, Array]:
    """Not `evaluate`, whose blocks reverse mode would keep as a copy of X."""
    rows = problem.logits(coefficients), problem.targets, problem.weights
    logits, weights = without_void_rows(problem.family, *rows)
    problem = replace(problem, weights=weights)
    gradient = problem.pull_back(problem.residuals(logits)) + problem.l2_times(coefficients)
    if problem.l1 is not None:
        gradient += problem.l1_column * jnp.sign(coefficients)
    return problem.value_at(coefficients, logits), gradient


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero)


def _moves(tangent: Any) -> bool:
    return not _is_zero(tangent) and jnp.issubdtype(tangent.dtype, jnp.floating)


def _jvp(function: Callable, primals: tuple, tangents: tuple) -> Any:
    """The change in its value. Zero tangents stay symbolic, since X's would be as large as X."""
    values, structure = jax.tree.flatten(primals)
    changes = jax.tree.leaves(tangents, _is_zero)
    moving = list(map(_moves, changes))
    narrowed, start = of_chosen(
        lambda *v: function(*jax.tree.unflatten(structure, v)), values, moving
    )
    return jax.jvp(narrowed, start, of_chosen(function, changes, moving)[1])[1]


def _nan_unless(is_known: Any, change: Array) -> Array:
    """In reverse mode an unknown entry that nothing depends on does no harm, unlike 0·NaN."""
    return lax.custom_linear_solve(
        lambda same: same,
        change,
        solve=lambda _, given: jnp.where(is_known, given, jnp.nan),
        transpose_solve=lambda _, given: jnp.where(is_known | (given == 0), given, jnp.nan),
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def without_derivative(advice: str, arguments: Any) -> Any:
    """Differentiating iterations would give a plausible number that is not the optimum's."""
    return arguments


@without_derivative.defjvp
def _refuse(advice: str, primals: tuple, tangents: tuple) -> Any:
    raise NotImplementedError(advice)
