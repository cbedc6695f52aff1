"""The per-row arguments as padded arrays, ready for a compiled function."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlogreg.fitting.checks import Checks, as_array, as_numbers, require_rows, stays_in_jax
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.targets import Targets
from jaxlogreg.matrices.host import padded_length, upload
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.sharded import Sharded
from jaxlogreg.model.families import ONE_VS_REST, SOFTMAX, Family
from jaxlogreg.solvers.control import is_traced


class Rows(NamedTuple):
    matrix: Matrix
    targets: Any
    weights: Any
    offset: Any


def read_offset(offset: Any, n: int, width: int, checks: Checks) -> Any:
    """The offset as (n, K), or None."""
    if offset is None:
        return None
    offset = as_numbers("offset", offset)
    require_rows("offset", offset, n)
    if offset.shape[1:] != (width,) and (width, offset.ndim) != (1, 1):
        expected = (n,) if width == 1 else (n, width)
        raise ValueError(f"offset must have the logits' shape {expected}, not {offset.shape}.")
    checks.finite("offset", offset)
    return offset.reshape(n, width)


def to_device(array: Any, dtype: Any, length: int, padding: float | None = None) -> Any:
    if array is None:
        return None
    if stays_in_jax(array):
        return array.astype(dtype)
    return upload(array.__getitem__, array.shape, dtype, length, padding)


def row_length(features: Features, *per_row: Any) -> int:
    """Only host rows are padded. Under a trace that would save no compilation."""
    n = features.shape[0]
    may_pad = features.is_padded and not is_traced(per_row)
    return padded_length(n, features.row_cells) if may_pad else n


def gather_rows(
    features: Features, dtype: Any, targets: Targets, weights: Any, offset: Any, checks: Checks
) -> Rows:
    n = features.shape[0]
    offset = read_offset(offset, n, targets.width, checks)
    length = row_length(features, targets.values, weights, offset)
    if stays_in_jax(weights) and weights.dtype != dtype:  # They sum to 1 only in their own type.
        weights = weights.astype(dtype) / weights.astype(dtype).sum()
    weights = np.broadcast_to(1 / n, n) if weights is None else weights
    keep_integers = targets.are_indices and targets.width > 1
    matrix = features.matrix(dtype, length)
    per_row = (
        to_device(targets.values, np.int32 if keep_integers else dtype, length),
        checks.poisoned(to_device(weights, dtype, length, padding=0)),
        to_device(offset, dtype, length),
    )
    if isinstance(matrix, Sharded):
        per_row = jax.tree.map(lambda array: matrix.spread.place(as_array("", array)), per_row)
    return Rows(matrix, *per_row)


def loss_targets(values: Any, family: Family, width: int, dtype: Any) -> Array:
    """What the family's loss takes: for the built-in ones, class indices become one-hot rows."""
    if values.ndim == 1 and family in (SOFTMAX, ONE_VS_REST):
        return jax.nn.one_hot(values, width, dtype=dtype)
    return values
