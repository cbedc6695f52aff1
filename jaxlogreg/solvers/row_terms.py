"""The weighted losses of some rows and their derivatives, from the rows' logits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogreg.model.families import BUILT_IN, Family
from jaxlogreg.model.loops import apart, on_cpu
from jaxlogreg.solvers.control import compiled
from jaxlogreg.solvers.points import inner

# From here XLA for CPU divides a loop among threads, and vectorises it only if the parts are equal.
_THREADED_ROWS = 2**14
_ROW_MULTIPLE = 16

Term = Callable[[Family, Array, Array, Array], Array]


def _is_void(weights: Array, values: Array) -> Array:
    """Where weighing the rows' values would give 0·∞."""
    return (weights == 0).reshape(-1, *[1] * (values.ndim - 1)) & ~jnp.isfinite(values)


def without_voids(family: Family, weights: Array, values: Array) -> Array:
    """The rows' values, with 0 where a caller's loss has overflowed on a row of no weight."""
    return values if family in BUILT_IN else jnp.where(_is_void(weights, values), 0, values)


def without_void_rows(
    family: Family, logits: Array, targets: Array, weights: Array
) -> tuple[Array, Array]:
    """Logits and weights with constants in such rows, which reverse mode would else make NaN."""
    if family in BUILT_IN:
        return logits, weights
    void = _is_void(weights, family.losses(logits, targets))
    return jnp.where(void[:, None], 0, logits), jnp.where(void, 0, weights)


def _row_term(term: Term) -> Term:
    """Padded to a length that threads can divide, on which it is up to five times faster."""

    @wraps(term)
    def padded(family: Family, *per_row: Array) -> Array:
        n = len(per_row[0])
        spare = -n % _ROW_MULTIPLE * (n >= _THREADED_ROWS and on_cpu())
        # A caller's loss may be undefined on zeros, and devices may not divide the new length.
        if not spare or family not in BUILT_IN or any(map(_is_sharded, per_row)):
            return term(family, *per_row)
        longer = (jnp.pad(a, [(0, spare)] + [(0, 0)] * (a.ndim - 1)) for a in per_row)
        values = term(family, *map(apart, longer))
        return apart(values)[:n] if values.ndim else values

    return compiled(padded, static=0)


def _is_sharded(rows: Array) -> bool:
    return jax.typeof(rows).sharding.spec[0] is not None


@_row_term
def total_loss(family: Family, logits: Array, targets: Array, weights: Array) -> Array:
    # Fused into the sum, the exponentials can take five times as long on CPU.
    return inner(weights, apart(without_voids(family, weights, family.losses(logits, targets))))


@_row_term
def row_residuals(family: Family, logits: Array, targets: Array, weights: Array) -> Array:
    return weights[:, None] * without_voids(family, weights, family.gradients(logits, targets))


@_row_term
def row_curvatures(family: Family, logits: Array, targets: Array, weights: Array) -> Array:
    # A row far on the wrong side has a slope but no curvature. This floor, below rounding
    # otherwise, keeps Newton's step finite when there are only such rows.
    slopes = jnp.abs(family.gradients(logits, targets))
    floor = jnp.finfo(logits.dtype).eps * jnp.minimum(slopes, 1)
    curvatures = jnp.maximum(family.curvatures(logits, targets), floor)
    return weights[:, None] * without_voids(family, weights, curvatures)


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
