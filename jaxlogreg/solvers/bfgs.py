"""BFGS with a full inverse Hessian."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.model.limits import require_memory
from jaxlogreg.model.params import Params
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.line_search import is_stuck, line_search
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.preconditioner import column_scaling
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver


class BFGSState(NamedTuple):
    point: Point
    scaling: Scaling
    inverse: Array
    """(p, p), in the local coordinates of `scaling`."""

    @property
    def params(self) -> Params:
        return self.point.params


@dataclass(frozen=True)
class BFGS(Solver):
    """θ ← θ - t·B·g, then B ← (I - ρ·s·yᵀ)·B·(I - ρ·y·sᵀ) + ρ·s·sᵀ with ρ = 1/(s·y).

    s is the step and y the change in the gradient, on centred and scaled columns. With
    p = (d + 1)·K coefficients a step takes two passes over X and O(p²) time and memory.
    """

    max_steps = 2000
    descends = True

    def init(self, problem: Problem, params: Params) -> BFGSState:
        size = problem.shape[0] * problem.shape[1]
        require_memory(
            3 * size**2,
            problem.dtype,
            f"BFGS's {size:,} × {size:,} inverse Hessian",
            "Use Auto() or LBFGS(), which never form it.",
        )
        return _start(problem, problem.evaluate(params))

    def step(self, problem: Problem, state: BFGSState) -> BFGSState:
        start, scaling, inverse = state
        local_direction = -exact_einsum("pq,q", inverse, scaling.to_local(start.gradient).ravel())
        direction = problem.centered(scaling.from_local(local_direction.reshape(problem.shape)))
        line = problem.line(start, direction)
        trial = line_search(line)
        point = line.move(trial)

        s = trial.length * local_direction
        y = scaling.to_local(point.gradient - start.gradient).ravel()
        rho = 1 / inner(s, y)
        by = exact_einsum("pq,q", inverse, y)
        half = rho * ((1 + rho * inner(y, by)) / 2 * s - by)
        updated = BFGSState(point, scaling, inverse + jnp.outer(half, s) + jnp.outer(s, half))

        lost = ~((rho > 0) & jnp.isfinite(half).all())
        stuck = is_stuck(problem, point, -trial.length * inner(start.gradient, direction))
        return when(
            lost | stuck,
            lambda old: _start(problem, problem.evaluate(old.point.coefficients, old.point)),
            updated,
        )


def _start(problem: Problem, point: Point) -> BFGSState:
    scaling, point = column_scaling(problem, point)
    return BFGSState(point, scaling, jnp.eye(point.gradient.size, dtype=problem.dtype))
