"""The weighted losses of some rows and their derivatives, from the rows' logits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogreg.model.families import Family
from jaxlogreg.model.loops import apart, on_cpu
from jaxlogreg.solvers.control import compiled
from jaxlogreg.solvers.points import inner

# XLA for CPU shares longer loops among threads, and vectorises them only if the shares are equal.
_SHARED_ROWS = 2**14
_EVEN = 16

Term = Callable[[Family, Array, Array, Array], Array]


def _row_term(term: Term) -> Term:
    """With rows of no weight added up to an even length, on which it is up to 5x faster."""

    @wraps(term)
    def padded(family: Family, *per_row: Array) -> Array:
        n = len(per_row[0])
        if n < _SHARED_ROWS or n % _EVEN == 0 or not on_cpu():
            return term(family, *per_row)
        longer = (jnp.pad(a, [(0, -n % _EVEN)] + [(0, 0)] * (a.ndim - 1)) for a in per_row)
        values = term(family, *map(apart, longer))
        return apart(values)[:n] if values.ndim else values

    return compiled(padded, static=0)


@_row_term
def total_loss(family: Family, logits: Array, targets: Array, weights: Array) -> Array:
    # Fused into the sum, the exponentials can take five times as long on CPU.
    return inner(weights, apart(family.counted(weights, family.losses(logits, targets))))


@_row_term
def row_residuals(family: Family, logits: Array, targets: Array, weights: Array) -> Array:
    return weights[:, None] * family.counted(weights, family.gradients(logits, targets))


@_row_term
def row_curvatures(family: Family, logits: Array, targets: Array, weights: Array) -> Array:
    # A row far on the wrong side has a slope but no curvature. This floor, below rounding
    # otherwise, keeps Newton's step finite when there are only such rows.
    slopes = jnp.abs(family.gradients(logits, targets))
    floor = jnp.finfo(logits.dtype).eps * jnp.minimum(slopes, 1)
    curvatures = jnp.maximum(family.curvatures(logits, targets), floor)
    return weights[:, None] * family.counted(weights, curvatures)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Response:
    """What `Matrix.round_trip` does to a block of rows between its two products."""

    bias: Array
    family: Family = field(metadata={"static": True})

    def __call__(self, products: Array, weights: Array, rows: tuple) -> tuple:
        targets, offset = rows
        logits = products + self.bias if offset is None else products + self.bias + offset
        terms = self.family, logits, targets, weights
        residuals = row_residuals(*terms)
        return residuals, logits, (total_loss(*terms), residuals.sum(0, keepdims=True))
