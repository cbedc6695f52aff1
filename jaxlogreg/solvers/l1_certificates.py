"""Upper bounds on the gap F - F* with an L1 penalty. Each looks at every feature."""

import jax.numpy as jnp
from jax import Array

from jaxlogreg.model.families import BUILT_IN
from jaxlogreg.model.penalties import least_subgradient
from jaxlogreg.solvers.certificates import Certificate, is_gentle
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.curvature import centered_gradient
from jaxlogreg.solvers.local_model import Proposal
from jaxlogreg.solvers.points import Line, Point, inner
from jaxlogreg.solvers.problem import Problem


def slope_certificate(
    problem: Problem, point: Point, gradient: Array, bias_curvature: Array
) -> Certificate:
    """The bound from a point's centred gradient alone. It needs a penalty on every column.

    It falls only as the root of the gap does, but asks nothing of the Hessian.
    """
    bias_step = jnp.where(bias_curvature > 0, gradient[-1] / bias_curvature, 0)
    gap = _tangent_bound(problem, point, gradient) + 10 * inner(bias_step, gradient[-1])
    gentle = (jnp.abs(bias_step) <= 0.5).all() | (problem.family.escape is None)
    valid = gentle & ~problem.free[:-1].any() & (gap >= 0)
    return Certificate(jnp.where(valid, gap, jnp.inf), valid)


def step_certificate(line: Line, proposal: Proposal, end: Point, gradient: Array) -> Certificate:
    """The bound from a whole proximal Newton step with the exact Hessian, as in `certificates`.

    The model's own optimality conditions hold for the working set. The other features are judged
    by the centred gradient at the step's end.
    """
    problem, start, change = line.problem, line.start, line.logit_change
    decrement = jnp.abs(problem.first_order_change(start, end.coefficients))
    residual = jnp.where(jnp.isnan(proposal.residual), gradient, proposal.residual)
    gap = decrement + _tangent_bound(problem, end, residual) + proposal.unexplained
    valid = is_gentle(problem, start.logits, change) & (gap >= 0)
    return Certificate(
        jnp.where(valid, gap, jnp.inf), ~problem.can_separate | proposal.is_full_rank
    )


def dual_certificate(
    line: Line, proposal: Proposal, end: Point, center: Array
) -> tuple[Certificate, Point]:
    """The bound from a step with a Gram matrix that is old, or of a sample.

    If κᵢ is row i's weight in it, the whole step makes αᵢ = rᵢ + κᵢ·uᵢ stationary. The gap where
    the step ends is then at most Σ (αᵢ - rᵢ)²/hᵢ, with r and h taken there. Features outside the
    working set take a pass.
    """
    problem = line.problem
    duals = problem.residuals(line.start.logits) + proposal.curvatures * line.logit_change
    misfits = duals - problem.residuals(end.logits)
    change = jnp.where(misfits == 0, 0, misfits / problem.curvatures(end))
    outside = jnp.isnan(proposal.residual)

    def complete(carry: tuple[Array, Point]) -> tuple[Array, Point]:
        gradient = centered_gradient(end.gradient + problem.pull_back(misfits), center)
        return jnp.where(outside, gradient, carry[0]), end.after(1)

    short = problem.l2_times(end.coefficients - line.coefficients(jnp.ones((), problem.dtype)))
    residual, end = when(outside.any(), complete, (proposal.residual + short, end))
    gap = problem.inner_rows(misfits, change) + _tangent_bound(problem, end, residual)
    gap += proposal.unexplained
    valid = is_gentle(problem, end.logits, change) & (gap >= 0)
    return Certificate(jnp.where(valid, gap, jnp.inf), valid), end


def _tangent_bound(problem: Problem, point: Point, gradient: Array) -> Array:
    """What the penalised weights could gain if the loss were its tangent.

    With L1 that is Σ (gⱼ·wⱼ + l1ⱼ·|wⱼ|) + Σ (|gⱼ| - l1ⱼ)·|w*ⱼ|, in which Σ l1ⱼ·|w*ⱼ| is at most F.
    With L2 it is at most Σ eⱼ²/(2·l2ⱼ) for the least subgradient e.
    """
    assert problem.l1 is not None
    l1, l2, weights = problem.l1[:, None], problem.l2[:, None], point.coefficients[:-1]
    gradient = gradient[:-1] * problem.facts.varies[:, None]
    budget = jnp.abs(point.value)
    if problem.family not in BUILT_IN:  # Whose loss may be negative.
        budget += jnp.abs(problem.facts.null_value - point.value)
    slack = jnp.abs(weights * (gradient + l1 * jnp.sign(weights)))
    excess = jnp.maximum(jnp.abs(gradient) - l1, 0) / l1 * budget
    squares = least_subgradient(gradient, weights, l1) ** 2 / (2 * l2)
    by_l2 = (l2 > 0) & ((l1 == 0) | (squares <= slack + excess))
    by_l1 = (l1 > 0) & ~by_l2
    terms = jnp.where(by_l1, slack, jnp.where(by_l2, squares, 0))
    return terms.sum() + jnp.where(by_l1, excess, 0).max()
