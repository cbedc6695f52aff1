"""What leaving out each row does to its own logits, by one Newton step from the fit to all."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import padded_length
from jaxlogreg.model.limits import require_memory
from jaxlogreg.model.loops import jit
from jaxlogreg.solvers.curvature import RIDGE, factorize
from jaxlogreg.solvers.leverage import inverse_root, map_forms
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.row_terms import without_voids
from jaxlogreg.solvers.sensitivity import support

_FEW_COLUMNS = 64


class Influence(NamedTuple):
    changes: Array
    """(n, K)"""
    leverage: Array
    """(n,): the diagonal of the hat matrix, summed over a row's logits."""


def influence(problem: Problem, point: Point) -> Influence:
    """At an optimum. It takes O(n·m²) time for m = min(rows, nonzero weights) and one logit."""
    moving = np.asarray(_support(problem, point.coefficients))
    (n, d), used = problem.matrix.shape, moving[:-1].any(1)
    free = used & (np.asarray(problem.l2) == 0)
    # One of a few sizes, so that a path compiles little.
    size = min(d, max(_FEW_COLUMNS, 1 << (int(used.sum()) - 1).bit_length()))
    extra = padded_length(int(free.sum())) if free.any() else 0
    is_wide = n + extra < used.sum()
    side = (n + extra if is_wide else size) * (1 if problem.family.independent else problem.width)
    require_memory(
        5 * side**2 * problem.hessian_shape[0],
        problem.dtype,
        f"Leaving one out, with its {side:,} × {side:,} matrices,",
        "Use cross_validate.",
    )
    if is_wide:
        columns = np.argsort(~free, stable=True)[:extra]
        return _in_row_space(problem, point, used & ~free, columns, free[columns])
    columns = np.arange(d) if size == d else np.argsort(~used, stable=True)[:size]
    return _on_columns(problem, point, columns, moving[np.r_[columns, -1]])


_support = jit(support)


@jit
def _on_columns(problem: Problem, point: Point, columns: Array, moving: Array) -> Influence:
    part = problem.part(None, problem.weights, columns)
    return _newton_steps(replace(part, l2=problem.l2[columns]), point, moving)


@jit
def _in_row_space(
    problem: Problem, point: Point, penalised: Array, columns: Array, is_free: Array
) -> Influence:
    """Any root of X·diag(1/l2)·Xᵀ, under a penalty of 1, stands for the penalised columns."""
    inverse = jnp.where(penalised, 1 / problem.l2, 0)
    kernel = problem.matrix.kernel(inverse, problem.center(problem.weights[:, None]))
    n, rounding = len(kernel), RIDGE * problem.eps * jnp.trace(kernel)
    values = jnp.linalg.cholesky(kernel + rounding * jnp.eye(n, dtype=kernel.dtype))
    if len(columns):
        free = problem.matrix.submatrix(None, columns).times(jnp.diag(is_free).astype(kernel.dtype))
        values = jnp.concatenate([values, free], axis=1)
    l2 = (jnp.arange(values.shape[1]) < n).astype(kernel.dtype)
    moving = jnp.concatenate([jnp.ones(n, bool), is_free, problem.movable[-1]])[:, None]
    return _newton_steps(replace(problem.on_columns(Dense(values)), l2=l2), point, moving)


def _newton_steps(problem: Problem, point: Point, moving: Array) -> Influence:
    """Without row i the gradient is -sᵢ·(aᵢ·rᵢ + ∇penalty), since the other weights sum to 1 again.

    With Q = aᵢᵀH⁻¹aᵢ and the row's own Hessian W, Woodbury's identity gives the change in its
    logits as (I - sᵢ·Q·W)⁻¹·sᵢ·(Q·rᵢ + aᵢᵀH⁻¹∇penalty).
    """
    family, width = problem.family, problem.width
    l2 = problem.l2 * (1 - (problem.weights**2).sum())  # Beside the rows left by a typical one.
    hessian = factorize(*problem.hessian_blocks(point), l2, moving, None)
    # Adding to all of a softmax's logits changes nothing, and has only the ridge for curvature.
    root = jax.vmap(problem.centered, 2, 2)(inverse_root(hessian))
    # At the optimum the penalty's gradient balances the loss's.
    pull = hessian.solve(-problem.pull_back(problem.residuals(point.logits)))
    shifts = problem.matrix.affine(problem.centered(pull))
    identity = jnp.eye(width, dtype=problem.dtype)[None]

    def step(forms: Array, rows: Array) -> Array:
        logits, targets, share = point.logits[rows], problem.targets[rows], problem.weights[rows]
        forms = share[:, None, None] * (forms * identity if family.independent else forms)
        hessians = without_voids(family, share, family.hessians(logits, targets))
        gradients = without_voids(family, share, family.gradients(logits, targets))
        hat = (forms[..., None] * hessians[:, None]).sum(2)
        push = (forms * gradients[:, None]).sum(2)
        push += share[:, None] * shifts[rows]
        if width == 1:
            changes = push / (1 - hat[:, 0])
        else:
            changes = jnp.linalg.solve(identity - hat, push[..., None])[..., 0]
        return jnp.column_stack([changes, jnp.trace(hat, axis1=1, axis2=2)])

    values = map_forms(problem.matrix, root, step)
    return Influence(values[:, :-1], values[:, -1])
