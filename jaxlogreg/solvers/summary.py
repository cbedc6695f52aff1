"""What is worked out from the data once, before the first step."""

from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.sharded import data_parallel
from jaxlogreg.model.families import CLASSIFIERS, MULTILABEL
from jaxlogreg.model.loops import jit

if TYPE_CHECKING:
    from jaxlogreg.solvers.problem import Problem


class Summary(NamedTuple):
    varies: Array
    """(d,): False for the columns that are zero or only repeat the bias."""
    constants: Array
    """(d,): the values of those columns, and 0 for the others."""
    null_bias: Array
    """(K,): of the bias-only model. Exact for a built-in family with no offset, else a guess."""
    null_value: Array
    """The objective there. Gaps may be relative to it, so a poor guess must not inflate it."""


@jit
@data_parallel
def summarize(problem: "Problem") -> Summary:
    matrix, targets, weights, offset = (
        problem.matrix,
        problem.targets,
        problem.weights,
        problem.offset,
    )
    family, width, fit_intercept = problem.family, problem.width, problem.fit_intercept
    constant, row = matrix.constant_columns(weights > 0)
    varies = ~constant | ((row != 0) & (not fit_intercept))
    shape = len(weights), width

    def value(bias: Array) -> Array:
        logits = jnp.broadcast_to(bias[None], shape)
        return problem.loss_at(logits if offset is None else logits + offset)

    def mean_of(values: Array) -> Array:
        return jax.vmap(partial(problem.inner_rows, weights), 1)(values.reshape(shape))

    def tidy(bias: Array) -> Array:
        bias = jnp.where(jnp.isfinite(bias), bias, 0)
        return bias - bias.mean() if family.shift_invariant else bias

    bias = plain = zero = mean = jnp.zeros(width, matrix.dtype)
    if targets.size == prod(shape):
        mean = mean_of(targets)
    if fit_intercept and targets.size == prod(shape):
        bias = plain = tidy(mean if family.link is None else family.link(mean))
        if offset is not None or family.link is None:
            # An offset may shift every row, or may be huge in a few to rule a class out.
            guesses = jnp.stack(
                [plain, plain if offset is None else tidy(plain - mean_of(offset)), zero]
            )
            values = jnp.nan_to_num(lax.map(value, guesses), nan=jnp.inf, posinf=jnp.inf)
            bias = guesses[values.argmin()]
    if family in (*CLASSIFIERS, MULTILABEL):  # Their loss is linear in the target.
        null_value = family.losses(plain[None], mean[None])[0]
        null_value = null_value if offset is None else jnp.minimum(null_value, value(bias))
    else:
        null_value = value(bias)
    return Summary(varies, jnp.where(varies, 0, row), bias, null_value)
