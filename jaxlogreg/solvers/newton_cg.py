"""Newton's method without the Hessian."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlogreg.model.limits import require_count
from jaxlogreg.model.params import Params
from jaxlogreg.solvers.conjugate_gradient import Solution, conjugate_gradient
from jaxlogreg.solvers.curvature import RIDGE, Scaling
from jaxlogreg.solvers.line_search import line_search
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.preconditioner import column_scaling
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver


class NewtonCGState(NamedTuple):
    point: Point

    @property
    def params(self) -> Params:
        return self.point.params


@dataclass(frozen=True)
class NewtonCG(Solver):
    """θ ← θ + t·Δ, where conjugate gradients solve H·Δ = -g only as well as the step needs.

    It uses Hessian-vector products of two passes each, and O(nK + dK) memory.

    Attributes:
        max_products: the most Hessian-vector products in one step.
    """

    max_products: int = 250

    max_steps = 200
    descends = True

    def __post_init__(self) -> None:
        require_count("max_products", self.max_products)

    def init(self, problem: Problem, params: Params) -> NewtonCGState:
        return NewtonCGState(problem.evaluate(params))

    def step(self, problem: Problem, state: NewtonCGState) -> NewtonCGState:
        scaling, point = column_scaling(problem, state.point)
        first_misfit = inner(point.gradient, problem.solve(scaling, point.gradient))
        # Solving more exactly as the gradient falls makes the convergence superlinear.
        forcing = jnp.clip(jnp.sqrt(first_misfit / problem.gap_unit(point.value)), 1e-4, 0.1)
        solution, point = solve_newton_system(
            problem,
            point,
            scaling,
            lambda residual: problem.solve(scaling, residual),
            lambda now: now.misfit <= forcing * first_misfit,
            self.max_products,
        )
        line = problem.line(point, solution.vector)
        return NewtonCGState(line.move_afresh(line_search(line)))


def solve_newton_system(
    problem: Problem,
    point: Point,
    scaling: Scaling,
    precondition: Callable[[Array], Array],
    good_enough: Callable[[Solution], Array],
    max_products: Any,
) -> tuple[Solution, Point]:
    """Solve H·Δ = -g, with the ridge that keeps the exact Hessian safe when it is singular."""

    def multiply(vector: Array) -> Array:
        ridge = RIDGE * problem.eps * scaling.times(vector)
        return problem.hessian_product(point, vector)[0] + problem.centered(ridge)

    solution = conjugate_gradient(
        multiply, precondition, -point.gradient, good_enough, max_products
    )
    return solution, point.after(2 * solution.products)
