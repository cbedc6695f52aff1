"""The weighted losses of some rows and their derivatives, from the rows' logits."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogreg.model.families import Family
from jaxlogreg.model.loops import apart
from jaxlogreg.solvers.control import compiled
from jaxlogreg.solvers.points import inner


@partial(compiled, static=0)
def total_loss(family: Family, logits: Array, targets: Array, weights: Array) -> Array:
    # Fused into the sum, the exponentials can take five times as long on CPU.
    return inner(weights, apart(family.counted(weights, family.losses(logits, targets))))


@partial(compiled, static=0)
def row_residuals(family: Family, logits: Array, targets: Array, weights: Array) -> Array:
    return weights[:, None] * family.counted(weights, family.gradients(logits, targets))


@partial(compiled, static=0)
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
