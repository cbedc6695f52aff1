"""Quadratic forms aᵢᵀ·H⁻¹·aᵢ of every row, a block of rows at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxlogreg.matrices.blocks import block_at
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.solvers.curvature import Hessian

_BLOCK_CELLS = 2**18


def inverse_root(hessian: Hessian) -> Array:
    """R with R·Rᵀ = H⁻¹, as (d + 1, K, r). Logits that do not interact each have their own."""
    size, width = hessian.scaling.scale.shape
    identity = jnp.broadcast_to(jnp.eye(hessian.factor.shape[1]), hessian.factor.shape)
    local = solve_triangular(hessian.factor, identity.astype(hessian.factor.dtype))
    local = local.reshape(width, size, -1).swapaxes(0, 1)
    return jax.vmap(hessian.scaling.from_local, 2, 2)(local)


def fold_projections[T](
    matrix: Matrix, root: Array, add: Callable[[T, Array, Array, Array], T], first: T
) -> T:
    """`add(total, aᵢᵀ·R as (b, K, r), rows, unseen)` over blocks. The last repeats some rows."""
    n, flat = matrix.shape[0], root.reshape(len(root), -1)
    size = min(n, max(256, _BLOCK_CELLS // max(flat.shape)))

    def add_block(index: Array, total: T) -> T:
        start, unseen = block_at(index, size, n)
        rows = start + jnp.arange(size)
        projections = matrix.take(rows).affine(flat).reshape(size, *root.shape[1:])
        return add(total, projections, rows, unseen)

    return lax.fori_loop(0, -(-n // size), add_block, first)


def map_forms(matrix: Matrix, root: Array, function: Callable[[Array, Array], Array]) -> Array:
    """`function(forms, rows)` of all rows, where a form is aᵢᵀ·R·Rᵀ·aᵢ as (K, K)."""
    width = root.shape[1]

    def fill(values: Array, projections: Array, rows: Array, _: Array) -> Array:
        if width == 1:
            forms = (projections[:, 0] ** 2).sum(1)[:, None, None]
        else:
            forms = exact_einsum("nkr,nlr->nkl", projections, projections)
        return lax.dynamic_update_slice_in_dim(values, function(forms, rows), rows[0], 0)

    like = jax.eval_shape(function, jnp.zeros((1, width, width), root.dtype), jnp.arange(1))
    room = jnp.zeros((matrix.shape[0], *like.shape[1:]), like.dtype)
    return fold_projections(matrix, root, fill, room)
