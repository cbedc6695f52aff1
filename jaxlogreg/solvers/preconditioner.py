"""The stand-in for the Hessian in L-BFGS and conjugate gradients. It never changes the answer."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.problem import Point, Problem

RESCALE_EVERY = 20
"""Steps between new column scales: the curvature moves, and an outlier's may vanish."""

_BUILDS_PER_SURVEY = 4


def column_scaling(problem: Problem, point: Point) -> tuple[Scaling, Point]:
    """The coordinates of a first-order solver: the caller's own if the problem insists."""
    if problem.rescale:
        return problem.scaling(point)
    scale = jnp.broadcast_to(problem.movable, problem.shape).astype(problem.dtype)
    return Scaling(jnp.zeros_like(problem.l2), scale), point


class HessianModel(Protocol):
    """A way to approximate the Hessian. Methods that read X return the point with their passes."""

    def cost(self, problem: Problem) -> float:
        """Of one `build`, in the units of `costs`."""

    def rate(self, problem: Problem) -> float:
        """The factor by which a step is expected to shrink the gap with a fresh model."""

    def survey(self, problem: Problem, point: Point, scaling: Scaling) -> tuple[Any, Point]:
        """What `build` needs, and is costly but changes slowly."""

    def build(self, problem: Problem, point: Point, survey: Any) -> tuple[Any, Point]:
        """The approximation at this point."""

    def solve(self, problem: Problem, built: Any, gradient: Array) -> Array:
        """Roughly H⁻¹·gradient."""

    @property
    def passes(self) -> int:
        """Of one `solve`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Preconditioner:
    """Centred and scaled columns at first, which is all that an easy problem needs.

    A refresh builds the model of the Hessian if there is one, and else scales the columns anew.
    """

    scaling: Scaling
    survey: Any
    built: Any
    builds: Array
    is_built: Array
    model: HessianModel | None = field(metadata={"static": True})

    @classmethod
    def unbuilt(
        cls, problem: Problem, point: Point, scaling: Scaling, model: HessianModel | None
    ) -> "Preconditioner":
        survey: Any = None
        built: Any = None
        # A compiled loop needs room for the model from the start.
        if model is not None and not problem.matrix.on_host:
            survey, _ = jax.eval_shape(model.survey, problem, point, scaling)
            built, _ = jax.eval_shape(model.build, problem, point, survey)
        survey, built = jax.tree.map(jnp.zeros_like, (survey, built))
        return cls(scaling, survey, built, jnp.int32(0), jnp.array(False), model)

    def refreshed(
        self, problem: Problem, point: Point, thoroughly: Array | bool = False
    ) -> tuple["Preconditioner", Point]:
        model = self.model
        if model is None:
            scaling, point = column_scaling(problem, point)
            return replace(self, scaling=scaling), point
        due = (self.builds % _BUILDS_PER_SURVEY == 0) | thoroughly
        stale = (due & (self.builds > 0)) | thoroughly
        scaling, point = when(stale, lambda old: problem.scaling(old[1]), (self.scaling, point))
        survey, point = when(
            due, lambda old: model.survey(problem, old[1], scaling), (self.survey, point)
        )
        built, point = model.build(problem, point, survey)
        return Preconditioner(
            scaling, survey, built, self.builds + 1, jnp.array(True), model
        ), point

    def solve(self, problem: Problem, gradient: Array) -> Array:
        model = self.model
        if model is None:
            return problem.solve(self.scaling, gradient)
        return lax.cond(
            self.is_built,
            lambda: model.solve(problem, self.built, gradient),
            lambda: problem.solve(self.scaling, gradient),
        )

    @property
    def passes(self) -> Array | int:
        """Of one `solve`."""
        return 0 if self.model is None else self.is_built * self.model.passes
