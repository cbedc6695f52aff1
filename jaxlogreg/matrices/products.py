"""Products of dense blocks, in the precision and the form that each device needs."""

from collections.abc import Callable
from functools import partial
from math import gcd, log2

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.model.loops import apart, on_cpu

# The most numbers in the rows' outer products.
_OUTER_CELLS = 2**22
SLABS = 32
_SLAB_ROWS = 256
_WORTH_MIRRORING = 160
_LANES = 8


def exact_einsum(subscripts: str, a: Array, b: Array) -> Array:
    """A product in the full precision of its type."""
    plain = partial(jnp.einsum, subscripts)
    if a.dtype == np.float64:
        return plain(a, b)
    # GPUs and TPUs round float32 factors to fewer bits unless told not to. CPUs do not, and
    # telling them makes a matrix-vector product three times slower.
    highest = partial(plain, precision=lax.Precision.HIGHEST)
    return lax.platform_dependent(a, b, cpu=plain, default=highest)


def sum_over_rows(subscripts: str, a: Array, b: Array) -> Array:
    """An exact product that contracts the first axis of both."""
    slabs = gcd(len(a), _slabs(len(a), a.size // len(a) * (b.size // len(b))))
    if slabs == 1:
        return exact_einsum(subscripts, a, b)
    a, b = (factor.reshape(slabs, -1, *factor.shape[1:]) for factor in (a, b))
    return apart(jax.vmap(partial(exact_einsum, subscripts))(a, b)).sum(0)


def _slabs(rows: int, results: int) -> int:
    """On CPU, threads divide a product's result. If that is small, only slabs of rows busy them.

    Slabs that fit the cache are up to twice as fast again.
    """
    pays = results <= 2**15 and rows >= 4 * _SLAB_ROWS and rows * results >= 2**17
    return min(2 ** int(log2(rows / _SLAB_ROWS)), SLABS) if pays and on_cpu() else 1


def symmetric(product: Callable[[Array, Array], Array], factor: Array, axis: int) -> Array:
    """`product(factor, factor)`, whose first and last axes are both this one of the factor's.

    XLA has no symmetric product. On CPU, a large one takes a quarter less time as six tiles of
    nine, with the others mirrored.
    """
    count = 3 if min(factor.shape) >= _WORTH_MIRRORING and on_cpu() else 1
    cuts = [factor.shape[axis] * k // count // _LANES * _LANES for k in range(1, count)]
    strips, places = [apart(strip) for strip in jnp.split(factor, cuts, axis)], range(count)
    lower = {(i, j): product(strips[i], strips[j]) for i in places for j in places[: i + 1]}
    tiles = lower | {(j, i): tile.swapaxes(0, -1) for (i, j), tile in lower.items() if j < i}
    return jnp.concatenate([jnp.concatenate([tiles[i, j] for j in places], -1) for i in places])


def _gram(center: Array, block: Array, weights: Array) -> Array:
    """Σᵢ wᵢₖ·aᵢ·aᵢᵀ with aᵢ = (xᵢ - c, 1), as (d + 1, K, d + 1)."""
    (n, d), width = block.shape, weights.shape[1]
    spare = -n % _slabs(n, width * (d + 1) ** 2)
    rows, weights = _augmented(block, center, spare), jnp.pad(weights, ((0, spare), (0, 0)))
    if width == 1:  # One copy of the block then serves as both factors.
        return symmetric(partial(sum_over_rows, "ni,nj->ij"), rows * jnp.sqrt(weights), 1)[:, None]

    def product(left: Array, right: Array) -> Array:
        return sum_over_rows("ni,nkj->ikj", left, apart(weights[:, :, None] * right[:, None, :]))

    return symmetric(product, rows, 1)


def _augmented(block: Array, center: Array, spare_rows: int = 0) -> Array:
    return jnp.pad(block - center[None], ((0, spare_rows), (0, 1)), constant_values=1)


gram = jax.custom_batching.custom_vmap(_gram)


@gram.def_vmap
def _grams(count: int, mapped: list, center: Array, block: Array, weights: Array) -> tuple:
    """For many fits on one block, the rows' outer products make all the Grams one product."""
    each = jax.vmap(_gram, [0 if is_mapped else None for is_mapped in mapped])
    (n, d), width = block.shape[-2:], weights.shape[-1]
    if mapped != [True, False, True] or 2 * count * width < d or n * d * d > _OUTER_CELLS:
        return each(center, block, weights), True

    common = jnp.nan_to_num(jnp.nanmean(center, 0))
    rows = _augmented(block, common)
    outer = (rows[:, :, None] * rows[:, None, :]).reshape(n, -1)
    sums = exact_einsum("mn,np->mp", weights.mT.reshape(-1, n), outer)
    sums = sums.reshape(count, width, d + 1, d + 1)
    shift = jnp.pad(center - common[None], ((0, 0), (0, 1)))[:, None]
    moved = sums - shift[..., :, None] * sums[..., -1:, :]
    moved -= shift[..., None, :] * moved[..., -1:]
    # Moving to a member's own centre cancels, which is safe only if that is near.
    before, after = (jnp.abs(jnp.diagonal(s, axis1=2, axis2=3)) for s in (sums, moved))
    rounding = (8 * jnp.finfo(block.dtype).eps * jnp.pad(common, (0, 1))[None, None]) ** 2
    cancelled = (before > 16 * after + rounding * before[..., -1:]).any()
    return lax.cond(
        cancelled, lambda: each(center, block, weights), lambda: moved.swapaxes(1, 2)
    ), True
