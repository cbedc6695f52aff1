"""The elastic-net penalty."""

from typing import Any

import jax.numpy as jnp
from jax import Array


def half_squares(weights: Array, l2: Array) -> Array:
    """½ Σ l2ⱼ·wⱼ², for weights (d, K) and strengths (d,)."""
    return (l2[:, None] * weights * weights).sum() / 2


def elastic_net(weights: Array, l1: Array, l2: Array) -> Array:
    """Σ l1ⱼ·|wⱼ| + ½ Σ l2ⱼ·wⱼ²."""
    # Written with the sign so that the gradient at 0 is 0, the smallest subgradient.
    return (l1[:, None] * jnp.sign(weights) * weights).sum() + half_squares(weights, l2)


def standardized(l1: Any, l2: Array, variances: Array) -> tuple[Any, Array]:
    """The strengths that penalise each weight times its column's standard deviation."""
    # The root of a constant column's 0 would have an infinite derivative.
    deviations = jnp.sqrt(jnp.where(variances > 0, variances, 1)) * (variances > 0)
    return None if l1 is None else l1 * deviations, l2 * variances


def soft_threshold(values: Array, threshold: Array) -> Array:
    """Each value moved toward 0 by the threshold, and no further."""
    return values - jnp.clip(values, -threshold, threshold)


def least_subgradient(gradient: Array, weights: Array, l1: Array) -> Array:
    """Of a smooth function with this gradient plus Σ l1·|w|. It is 0 at their minimum."""
    return jnp.where(weights == 0, soft_threshold(gradient, l1), gradient + l1 * jnp.sign(weights))
