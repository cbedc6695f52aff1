"""Upper bounds on the gap F - F*, from duality.

Let rᵢ be the slope and hᵢ the Hessian of row i's loss, and uᵢ the change in its logits under a
Newton step Δ. The step makes the dual point αᵢ = rᵢ + hᵢ·uᵢ stationary. If also |uᵢ| < 1, then
αᵢ stands for valid probabilities, and the duality gap is a KL divergence, at most
Σ uᵢ·hᵢ·uᵢ = -g·Δ. Nothing changes if some rows' hᵢ are taken as 0: the bound only loosens.
So a sample of the rows, or the penalty alone, proves a bound too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogreg.model.families import GAUSSIAN
from jaxlogreg.model.loops import across
from jaxlogreg.solvers.control import select
from jaxlogreg.solvers.curvature import Hessian, Scaling
from jaxlogreg.solvers.points import Line, inner
from jaxlogreg.solvers.problem import Problem

_GENTLE = 0.5


class Certificate(NamedTuple):
    gap: Array
    """An upper bound on F - F*. Infinite if nothing is proved."""
    has_optimum: Array
    """Whether F* is proved to be attained. If not, the data may be separated."""

    @property
    def proves_optimum(self) -> Array:
        return self.has_optimum & (self.gap < jnp.inf)

    def or_better(self, other: Certificate) -> Certificate:
        return select(other.gap < self.gap, other, self)


def no_certificate(problem: Problem) -> Certificate:
    return Certificate(jnp.array(jnp.inf, problem.dtype), jnp.array(False))


def newton_certificate(line: Line, hessian: Hessian) -> Certificate:
    """The bound at the start of an exact Newton step."""
    problem = line.problem
    gap = decrement_bound(line, hessian.scaling, hessian.ridge)
    # The ridge can hide a direction of separation, unless the Hessian has no use for it.
    shifts = problem.free.sum() * problem.family.shift_invariant
    full_rank = problem.movable.sum() * problem.width - shifts
    sees_all = (hessian.rank >= full_rank) & is_resolved(problem, hessian.scaling)
    return Certificate(gap, ~problem.can_separate | sees_all)


def is_resolved(problem: Problem, scaling: Scaling) -> Array:
    """Rounding can hide separation in a column that hardly varies on the rows with curvature."""
    floor = jnp.maximum(
        problem.eps**0.25 * scaling.magnitude, jnp.finfo(problem.dtype).tiny ** 0.25
    )
    return ((scaling.root_diagonal >= floor) | ~problem.movable).all()


def decrement_bound(line: Line, scaling: Scaling, ridge: Array | float) -> Array:
    """-g·Δ for a direction Δ that solves (H + ridge)·Δ = -g, if that proves anything."""
    problem, point = line.problem, line.start
    unit, root_diagonal = problem.gap_unit(point.value), scaling.root_diagonal
    magnitude = scaling.magnitude
    rounding = ((problem.eps * magnitude * point.coefficients) ** 2).sum()
    # What the ridge answers for in the gradient, the Hessian has not explained. That part, and
    # any in a column with no curvature left, must be no more than rounding.
    unexplained = jnp.where(
        scaling.scale > 0,
        ridge * root_diagonal * scaling.local_step(line.direction),
        problem.movable * point.gradient,
    )
    # A direction that overflowed has been replaced by 0, and explains nothing.
    unexplained = jnp.where(
        (line.direction == 0).all(), problem.movable * point.gradient, unexplained
    )
    explained = (jnp.abs(unexplained) <= 8 * problem.eps * jnp.sqrt(unit) * magnitude).all()
    # Even so, a penalty fainter than the ridge may have that part left to gain, up to its value.
    l2 = problem.l2_column
    faint = (l2 > 0) & (l2 < ridge * root_diagonal**2)
    hidden = jnp.where(faint[None], jnp.stack([unexplained**2 / l2, l2 * point.coefficients**2]), 0)
    rounding += hidden.sum((1, 2)).min() / 2
    decrement = jnp.abs(inner(point.gradient, line.direction))
    valid = explained & is_gentle(problem, point.logits, line.logit_change)
    gap = jnp.where(valid, decrement + rounding, jnp.inf)
    # Squares cannot sum to less than 0, which is all the proof that an exact fit needs.
    exact = (point.value <= problem.eps * problem.facts.null_value) & (problem.family is GAUSSIAN)
    return jnp.where(exact, jnp.minimum(gap, point.value), gap)


def is_gentle(problem: Problem, logits: Array, change: Array) -> Array:
    """Whether this change in the logits leaves every row's curvature much as it is."""
    family, targets = problem.family, problem.targets
    curvatures = family.curvatures(logits, targets)
    if family.escape is None:
        moved = family.curvatures(logits + change, targets)
        gentle = jnp.abs(moved - curvatures) <= _GENTLE * jnp.maximum(moved, curvatures)
    else:
        if family.shift_invariant:
            change -= across(jnp.add, jax.nn.softmax(logits) * change)
        # A row whose curvature has underflowed took no part in the step.
        gentle = (jnp.abs(change) <= _GENTLE) | (curvatures == 0)
    return ~problem.max_rows(~gentle & (problem.weights[:, None] != 0))
