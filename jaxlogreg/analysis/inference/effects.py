"""Marginal effects and predictions, with their standard errors by the delta method."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.sharded import data_parallel
from jaxlogreg.model.loops import jit
from jaxlogreg.solvers.leverage import map_forms
from jaxlogreg.solvers.problem import Problem


@jit
@data_parallel
def marginal_effects(problem: Problem, coefficients: Array, root: Array) -> tuple[Array, Array]:
    """The mean slope of each outcome in each column, (d, K), and its standard error."""

    def mean_slopes(logits: Array, k: Array) -> Array:
        # With a canonical link, the outcomes' slopes in the logits are the loss's Hessian.
        unit = (jnp.arange(problem.width) == k).astype(problem.dtype)
        return problem.residual_changes(logits, unit).sum(0)

    def of_outcome(k: Array) -> tuple[Array, Array]:
        slopes, pull_back = jax.vjp(partial(mean_slopes, k=k), problem.logits(coefficients))
        slopes = problem.matrix.sum_parts(slopes)
        units = jnp.eye(problem.width, dtype=problem.dtype)
        bends = lax.map(lambda unit: problem.pull_back(*pull_back(unit)), units)
        directly = jnp.einsum("l,jlr->jr", slopes, root[:-1])
        through_the_slopes = coefficients[:-1] @ jnp.einsum("ljm,jmr->lr", bends, root)
        return coefficients[:-1] @ slopes, jnp.linalg.norm(directly + through_the_slopes, axis=1)

    effects, errors = lax.map(of_outcome, jnp.arange(problem.width))
    return effects.T, errors.T


@jit
def log_odds(logits: Array) -> Array:
    """Of each class against all the others. One logit is its own."""
    if logits.shape[1] == 1:
        return logits
    return lax.map(lambda k: logits[:, k] - jax.nn.logsumexp(_rivals(logits, k), 1), _all(logits)).T


@jit
def log_odds_variances(matrix: Matrix, logits: Array, root: Array) -> Array:
    """(n, K), for coefficients of covariance R·Rᵀ."""

    def variances(forms: Array, rows: Array) -> Array:
        if logits.shape[1] == 1:
            return forms[:, 0]

        def of_class(k: Array) -> Array:
            slopes = (_all(logits) == k)[None] - jax.nn.softmax(_rivals(logits[rows], k))
            return jnp.einsum("nk,nkl,nl->n", slopes, forms, slopes)

        return lax.map(of_class, _all(logits)).T

    return map_forms(matrix, root, variances)


def _all(logits: Array) -> Array:
    return jnp.arange(logits.shape[1])


def _rivals(logits: Array, k: Array) -> Array:
    return jnp.where((_all(logits) == k)[None], -jnp.inf, logits)
