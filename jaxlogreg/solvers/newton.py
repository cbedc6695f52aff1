"""Newton's method."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxlogreg.model.limits import require_memory
from jaxlogreg.model.params import Params
from jaxlogreg.solvers.certificates import Certificate, newton_certificate, no_certificate
from jaxlogreg.solvers.line_search import line_search
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver


class NewtonState(NamedTuple):
    point: Point
    certificate: Certificate

    @property
    def params(self) -> Params:
        return self.point.params


@dataclass(frozen=True)
class Newton(Solver):
    """θ ← θ - t·H⁻¹g, with the exact Hessian H and a line search for t.

    With p = (d + 1)·K coefficients a step takes O(n·p² + p³) time and O(p²) memory. Collinear
    columns are safe.
    """

    max_steps = 100
    descends = True

    def init(self, problem: Problem, params: Params) -> NewtonState:
        blocks, size = problem.hessian_shape
        require_memory(
            4 * blocks * size**2,
            problem.dtype,
            f"Newton's {size:,} × {size:,} Hessian",
            "Use Auto(), NewtonCG() or LBFGS(), which never form it.",
        )
        return NewtonState(problem.evaluate(params), no_certificate(problem))

    def step(self, problem: Problem, state: NewtonState) -> NewtonState:
        hessian, point = problem.hessian(state.point)
        line = problem.line(point, -problem.solve(hessian, point.gradient))
        point = line.move_or_afresh(line_search(line))
        # What bounds the gap before a step that descends bounds it afterwards too.
        return NewtonState(point, newton_certificate(line, hessian))
