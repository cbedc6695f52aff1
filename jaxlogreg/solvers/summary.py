"""What is worked out from the data once, before the first step."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.model.families import CLASSIFIERS, MULTILABEL, Family


class Summary(NamedTuple):
    varies: Array
    """(d,): False for the columns that are zero or only repeat the bias."""
    constants: Array
    """(d,): the values of those columns, and 0 for the others."""
    null_bias: Array
    """(K,): of the bias-only model. Exact for a built-in family with no offset, else a guess."""
    null_value: Array
    """The objective there. Gaps may be relative to it, so a poor guess must not inflate it."""


@partial(jax.jit, static_argnums=(4, 5, 6))
def summarize(
    matrix: Matrix,
    targets: Array,
    weights: Array,
    offset: Array | None,
    family: Family,
    width: int,
    fit_intercept: bool,
) -> Summary:
    constant, row = matrix.constant_columns(weights > 0)
    varies = ~constant | ((row != 0) & (not fit_intercept))
    logits = jnp.zeros((len(weights), width), matrix.dtype) if offset is None else offset

    def value(bias: Array) -> Array:
        losses = lax.optimization_barrier(family.losses(logits + bias[None], targets))
        return (weights * losses).sum()

    def tidy(bias: Array) -> Array:
        bias = jnp.where(jnp.isfinite(bias), bias, 0)
        return bias - bias.mean() if family.shift_invariant else bias

    bias = plain = zero = mean = jnp.zeros(width, matrix.dtype)
    if targets.size == logits.size:
        mean = jax.vmap(lambda column: (weights * column).sum(), 1)(targets.reshape(logits.shape))
    if fit_intercept and targets.size == logits.size:
        bias = plain = tidy(mean if family.link is None else family.link(mean))
        if offset is not None or family.link is None:
            # An offset may shift every row, or may be huge in a few to rule a class out.
            guesses = jnp.stack([plain, tidy(plain - (weights[:, None] * logits).sum(0)), zero])
            values = jnp.nan_to_num(lax.map(value, guesses), nan=jnp.inf, posinf=jnp.inf)
            bias = guesses[values.argmin()]
    if family in (*CLASSIFIERS, MULTILABEL):  # Their loss is linear in the target.
        null_value = family.losses(plain[None], mean[None])[0]
        null_value = null_value if offset is None else jnp.minimum(null_value, value(bias))
    else:
        null_value = value(bias)
    return Summary(varies, jnp.where(varies, 0, row), bias, null_value)
