"""The stand-in for the Hessian in L-BFGS and conjugate gradients. It never changes the answer."""

from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.dense import Dense
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import Scaling
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.pooled import Pooled
from jaxlogreg.solvers.problem import Problem

RESCALE_EVERY = 20
"""Steps between new column scales: the curvature moves, and an outlier's may vanish."""

_BUILDS_PER_SURVEY = 4
_MOST_GROWTH = 10
_MOST_DAMPING = 0.1


def column_scaling(problem: Problem, point: Point) -> tuple[Scaling, Point]:
    """The coordinates of a first-order solver: the caller's own if the problem insists."""
    if problem.rescale:
        return problem.scaling(point)
    scale = jnp.broadcast_to(problem.movable, problem.shape).astype(problem.dtype)
    return Scaling(jnp.zeros_like(problem.l2), scale), point


def first_scaling(problem: Problem, point: Point) -> tuple[Scaling, Point]:
    scaling, point = column_scaling(problem, point)
    return _softened(problem, scaling) if problem.rescale and problem.is_wide else scaling, point


def _softened(problem: Problem, scaling: Scaling) -> Scaling:
    """Nearer to the penalty's own scales, the more the coefficients outnumber the rows.

    Most directions then change no logit. Their curvature is the penalty's, and L-BFGS deals with
    them all at once unless the scaling spreads them apart. Only the first steps gain by this, so
    later ones go back to the plain scales.
    """
    from_penalty = problem.l2_column * scaling.scale**2
    from_loss = jnp.where(scaling.scale > 0, jnp.maximum(1 - from_penalty, 0), 0)
    # The power is empirical: it takes the fewest steps on wide problems.
    share = (1 + from_loss.sum() / problem.width / problem.rows) ** -2
    return scaling._replace(scale=scaling.scale * lax.rsqrt(1 - from_loss + share * from_loss))


class HessianModel(Protocol):
    """A way to approximate the Hessian. Methods that read X return the point with their passes."""

    def cost(self, problem: Problem) -> float:
        """Of a `survey` and a `build`, in the units of `costs`."""

    def survey_cost(self, problem: Problem) -> float:
        """The part of that which most later builds are spared."""

    def rate(self, problem: Problem) -> float:
        """The factor by which a step is expected to shrink the gap with a fresh model."""

    def survey(self, problem: Problem, point: Point, scaling: Scaling) -> tuple[Any, Point]:
        """What `build` needs, and is costly but changes slowly."""

    def build(self, problem: Problem, point: Point, survey: Any) -> tuple[Any, Point]:
        """The approximation at this point."""

    def solve(self, problem: Problem, built: Any, gradient: Array) -> Array:
        """Roughly H⁻¹·gradient."""

    def damping(self, problem: Problem) -> float:
        """The share of each column's curvature that makes up for what it can miss."""

    @property
    def passes(self) -> int:
        """Of one `solve`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Preconditioner:
    """Centred and scaled columns at first, which is all that an easy problem needs.

    With many classes their pooled correlations may join the scales. A refresh builds the model of
    the Hessian, which replaces both. With no model, it only takes the scales anew.
    """

    scaling: Scaling
    first_curvatures: Array
    """(d,): of the first scaling."""
    survey: Any
    built: Any
    builds: Array
    is_built: Array
    model: HessianModel | None = field(metadata={"static": True})
    pooled: Pooled | None = None

    @classmethod
    def unbuilt(
        cls, problem: Problem, point: Point, scaling: Scaling, model: HessianModel | None
    ) -> Preconditioner:
        survey: Any = None
        built: Any = None
        # A compiled loop and a checkpoint need room for the model from the start.
        if model is not None:
            if problem.matrix.on_host:
                problem = replace(
                    problem, matrix=Dense(jax.ShapeDtypeStruct(problem.matrix.shape, problem.dtype))
                )
            with jax.disable_jit(False):
                survey, _ = jax.eval_shape(model.survey, problem, point, scaling)
                built, _ = jax.eval_shape(model.build, problem, point, survey)
        survey, built = jax.tree.map(jnp.zeros_like, (survey, built))
        first = scaling.column_curvatures
        return cls(scaling, first, survey, built, jnp.int32(0), jnp.array(False), model)

    def rescaled(
        self, problem: Problem, point: Point, decrease: Array, is_early: Array
    ) -> tuple[Preconditioner, Point]:
        """With new scales, which may grow only so far."""
        damped = problem
        # Damping slows a fit with far rows, but one with no model to come may else crawl for long.
        if self.model is None:
            share = 10 * decrease * problem.rows / prod(problem.shape)
            share = jnp.where(is_early, 0, jnp.minimum(share, _MOST_DAMPING))
            damped = _damped(problem, share * self.first_curvatures)
        new, point = damped.scaling(point)
        center, scale = when(problem.is_wide and is_early, partial(_softened, problem), new)
        limit = _MOST_GROWTH * self.scaling.scale
        scaling = Scaling(center, jnp.where(scale > 0, jnp.minimum(scale, limit), limit))
        rescaled = replace(self, scaling=scaling)
        return (rescaled, point) if self.pooled is None else rescaled.with_pooled(damped, point)

    def with_pooled(self, problem: Problem, point: Point) -> tuple[Preconditioner, Point]:
        """At the point of its scaling."""
        pooled, point = Pooled.at(problem, point, self.scaling)
        return replace(self, pooled=pooled), point

    def refreshed(
        self, problem: Problem, point: Point, decrease: Array
    ) -> tuple[Preconditioner, Point]:
        """After a step with this decrease. With a decrease of 0 nothing old is kept."""
        model = self.model
        if model is None:
            scaling, point = column_scaling(problem, point)
            return replace(self, scaling=scaling), point
        if most := model.damping(problem):
            share = jnp.minimum(decrease / problem.gap_unit(problem.facts.null_value), most)
            problem = _damped(problem, share * self.scaling.column_curvatures)
        due = self._needs_survey | (decrease == 0)
        # The first scales are still good, unless they were softened.
        stale = (due & ((self.builds > 0) | problem.is_wide)) | (decrease == 0)
        scaling, point = when(stale, lambda old: problem.scaling(old[1]), (self.scaling, point))
        survey, point = when(
            due, lambda old: model.survey(problem, old[1], scaling), (self.survey, point)
        )
        built, point = model.build(problem, point, survey)
        new = replace(self, scaling=scaling, survey=survey, built=built, is_built=jnp.array(True))
        return replace(new, builds=self.builds + 1), point

    @property
    def _needs_survey(self) -> Array:
        return self.builds % _BUILDS_PER_SURVEY == 0

    def price(self, problem: Problem) -> Array:
        """Of the next model, in steps with the present one."""
        assert self.model is not None
        whole = self.model.cost(problem)
        with_survey = costs.in_steps(problem, whole)
        without = costs.in_steps(problem, whole - self.model.survey_cost(problem))
        return jnp.where(self._needs_survey, with_survey, without) / (1 + self.passes / 2)

    def built_at(self, problem: Problem, point: Point) -> Preconditioner:
        """With its model built at the point of its scaling, where no damping is needed."""
        assert self.model is not None
        survey, _ = self.model.survey(problem, point, self.scaling)
        built, _ = self.model.build(problem, point, survey)
        return replace(self, survey=survey, built=built, is_built=jnp.array(True))

    def solve(self, problem: Problem, gradient: Array) -> Array:
        model = self.model
        if model is None:
            return self.solve_unbuilt(problem, gradient)
        return lax.cond(
            self.is_built,
            lambda: model.solve(problem, self.built, gradient),
            lambda: self.solve_unbuilt(problem, gradient),
        )

    def solve_unbuilt(self, problem: Problem, gradient: Array) -> Array:
        if self.pooled is None:
            return problem.solve(self.scaling, gradient)
        return self.pooled.solve(problem, gradient)

    @property
    def passes(self) -> Array | int:
        """Of one `solve`."""
        return 0 if self.model is None else self.is_built * self.model.passes


def _damped(problem: Problem, floor: Array) -> Problem:
    """The problem with at least this curvature in each column.

    A rare column with no penalty can seem to have none. Its weight would then leap, and the line
    search would cut the whole step to nothing. The floor must fade as the fit converges.
    """
    return replace(problem, l2=jnp.fmax(problem.l2, floor.astype(problem.dtype)))
