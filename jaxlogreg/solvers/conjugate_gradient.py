"""Preconditioned conjugate gradients on Newton's equations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.solvers.points import inner


class Solution(NamedTuple):
    vector: Array
    residual: Array
    search: Array
    misfit: Array
    """rᵀM⁻¹r, for the residual r and the preconditioner M."""
    products: Array


def conjugate_gradient(
    multiply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    right: Array,
    good_enough: Callable[[Solution], Array],
    max_products: Any,
) -> Solution:
    """Solve A·x = `right`, where `multiply` applies A and `precondition` approximates A⁻¹."""

    def iterate(now: Solution) -> Solution:
        product = multiply(now.search)
        curvature = inner(now.search, product)
        # With no curvature to divide by, the search direction itself is all that is known.
        length = jnp.where(curvature > 0, now.misfit / curvature, now.products == 0)
        residual = now.residual - length * product
        preconditioned = precondition(residual)
        misfit = inner(residual, preconditioned)
        return Solution(
            now.vector + length * now.search,
            residual,
            jnp.where(curvature > 0, preconditioned + misfit / now.misfit * now.search, 0),
            misfit,
            now.products + 1,
        )

    def unfinished(now: Solution) -> Array:
        return (now.products < max_products) & (now.search != 0).any() & ~good_enough(now)

    search = precondition(right)
    first = Solution(jnp.zeros_like(right), right, search, inner(right, search), jnp.int32(0))
    return lax.while_loop(unfinished, iterate, first)
