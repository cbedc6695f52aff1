"""The per-row arguments as padded arrays, ready for a compiled function."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlogreg.fitting.checks import Checks, as_numbers, require_rows
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.targets import Targets
from jaxlogreg.matrices.host import padded_length, upload
from jaxlogreg.matrices.matrix import Matrix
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


def row_length(features: Features, *per_row: Any) -> int:
    """Only host rows are padded. Under a trace that would save no compilation."""
    on_device = features.device_array is not None or is_traced(per_row)
    return features.shape[0] if on_device else padded_length(features.shape[0])


def to_device(array: Any, dtype: Any, length: int) -> Any:
    if array is None:
        return None
    if is_traced(array):
        return array.astype(dtype)
    return upload(array.__getitem__, array.shape, dtype, length)


def gather_rows(
    features: Features, dtype: Any, targets: Targets, weights: Any, offset: Any, checks: Checks
) -> Rows:
    n = features.shape[0]
    offset = read_offset(offset, n, targets.width, checks)
    length = row_length(features, targets.values, weights, offset)
    if is_traced(weights):
        widened = weights.astype(dtype)
        weights = widened if weights.dtype == dtype else widened / widened.sum()
    else:
        read = (lambda _: 1 / n) if weights is None else weights.__getitem__
        weights = upload(read, (n,), dtype, length, padding=0)
    keep_integers = targets.are_indices and targets.width > 1
    return Rows(
        features.matrix(dtype, length),
        to_device(targets.values, np.int32 if keep_integers else dtype, length),
        checks.poisoned(weights),
        to_device(offset, dtype, length),
    )


def loss_targets(values: Any, family: Family, width: int, dtype: Any) -> Array:
    """What the family's loss takes: for the built-in ones, class indices become one-hot rows."""
    if values.ndim == 1 and family in (SOFTMAX, ONE_VS_REST):
        return jax.nn.one_hot(values, width, dtype=dtype)
    return values
