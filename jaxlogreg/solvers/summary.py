"""What is worked out from the data once, before the first step."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.model.families import Family


class Summary(NamedTuple):
    varies: Array
    """(d,): False for the columns that are zero or only repeat the bias."""
    constants: Array
    """(d,): the values of those columns, and 0 for the others."""
    null_bias: Array
    """(K,): of the bias-only model. Exact for a built-in family with no offset, else a guess."""
    null_value: Array
    """The objective there."""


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
        return (weights * family.losses(logits + bias[None], targets)).sum()

    bias = zero = jnp.zeros(width, matrix.dtype)
    if fit_intercept and targets.size == logits.size:
        mean = (weights[:, None] * targets.reshape(logits.shape)).sum(0)
        bias = mean if family.link is None else family.link(mean)
        if offset is not None:
            bias -= (weights[:, None] * offset).sum(0)
        bias = jnp.where(jnp.isfinite(bias), bias, 0)
        if family.shift_invariant:
            bias -= bias.mean()
        if family.link is None:
            bias = jnp.where(value(bias) < value(zero), bias, 0)
    return Summary(varies, jnp.where(varies, 0, row), bias, value(bias))
