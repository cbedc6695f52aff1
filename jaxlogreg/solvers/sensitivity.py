"""H⁻¹·b at an optimum, which is how far the optimum moves when its gradient is pushed by b."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.sharded import data_parallel
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.batches import group_size, in_groups
from jaxlogreg.solvers.conjugate_gradient import Solution
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import RIDGE, Scaling, factorize
from jaxlogreg.solvers.hessian_models import choose_model
from jaxlogreg.solvers.newton_cg import solve_newton_system
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.preconditioner import Preconditioner
from jaxlogreg.solvers.problem import Problem

# Conjugate gradients would take about this many steps anyway.
_FEW_STEPS = 4
# If the ridge answers for more of the solution than this, the Hessian does not determine it.
_RIDGE_SHARE = 0.03


def support(problem: Problem, coefficients: Array) -> Array:
    """(d + 1, K): the coefficients that a small change in the problem can move."""
    # A change in X can make a constant column vary, and then its penalty says how it moves.
    moving = problem.movable | (problem.l2_column > 0)
    if problem.l1 is not None:
        moving = moving & ((coefficients != 0) | (problem.l1_column == 0))
    return jnp.broadcast_to(moving, problem.shape)


def solve_hessian(problem: Problem, point: Point, right: Array, tol: Array) -> Array:
    """H⁻¹·right on the support, as accurate as a fit to this `tol`, or else NaN.

    JAX can differentiate and transpose it. `point.passes` is what the fit took, and its gradient
    is not read.
    """
    moving = support(problem, point.coefficients)
    project = partial(_project, problem, moving)
    still = lax.stop_gradient((problem, point, moving, tol))

    def multiply(vector: Array) -> Array:
        return project(problem.hessian_product(point, project(vector))[0])

    def solve(_: Callable, right: Array) -> Array:
        return data_parallel(partial(in_groups, group_size(problem), _solve))(*still, right)

    solution = lax.custom_linear_solve(multiply, project(right), solve, symmetric=True)
    l2 = problem.l2_column
    stiffness = jnp.where(_may_shift(problem, moving) & (l2 > 0), l2, jnp.inf)
    return project(solution) + right.mean(1, keepdims=True) / stiffness


def _may_shift(problem: Problem, moving: Array) -> Array:
    """Adding to all of a feature's classes meets only the L2 penalty, and is solved for apart."""
    return moving.all(1, keepdims=True) & problem.family.shift_invariant


def _project(problem: Problem, moving: Array, vector: Array) -> Array:
    return jnp.where(_may_shift(problem, moving), problem.centered(vector), vector * moving)


def _solve(problem: Problem, point: Point, moving: Array, tol: Array, right: Array) -> Array:
    problem = replace(problem, summary=problem.facts._replace(varies=moving[:-1].any(1)))
    project = partial(_project, problem, moving)
    scaling, precondition = _preconditioner(problem, point, moving)
    # On a unit scale, where squares neither overflow nor vanish.
    size = jnp.maximum(jnp.abs(scaling.to_local(right)).max(), jnp.finfo(right.dtype).tiny)
    unit = project(right) / size

    def is_solved(now: Solution) -> Array:
        return now.misfit <= jnp.maximum(tol, 10 * problem.eps) * inner(now.vector, unit)

    solution, _ = solve_newton_system(
        problem,
        point._replace(gradient=-unit),
        scaling,
        lambda residual: project(precondition(project(residual))),
        lambda now: is_solved(now) | jnp.isnan(now.misfit),
        max_products=jnp.maximum(1000, 10 * point.passes),
    )
    ridge = RIDGE * problem.eps * (scaling.local_step(solution.vector) ** 2).sum()
    determined = is_solved(solution) & (ridge <= _RIDGE_SHARE * inner(solution.vector, unit))
    return jnp.where(determined, size * solution.vector, jnp.where(right.any(), jnp.nan, 0))


def _preconditioner(problem: Problem, point: Point, moving: Array) -> tuple[Scaling, Callable]:
    step = costs.gradient_step(problem)
    if costs.hessian(problem) <= max(costs.SMALL, _FEW_STEPS * step):
        hessian = factorize(*problem.hessian_blocks(point), problem.l2, moving, None)
        return hessian.scaling, hessian.solve
    scaling, _ = problem.scaling(point)
    scaling = scaling._replace(scale=scaling.scale * moving)
    model = choose_model(problem)
    if model is None or (problem.l1 is not None and problem.width > 1):  # Models take whole rows.
        return scaling, scaling.solve
    # The fit's own length tells whether a model would repay its cost.
    preconditioner = when(
        point.passes >= model.cost(problem) / step,
        lambda unbuilt: unbuilt.built_at(problem, point),
        Preconditioner.unbuilt(problem, point, scaling, model),
    )
    return scaling, partial(preconditioner.solve, problem)
