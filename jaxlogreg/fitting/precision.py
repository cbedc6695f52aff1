"""Precision follows the data, with no global setting changed."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.matrices.sparse import Sparse
from jaxlogreg.model.params import Params


def precision(dtype: Any) -> AbstractContextManager:
    """A scope in which JAX can compute in this type."""
    return jax.enable_x64(True) if dtype == np.float64 else nullcontext()


def settled(value: Any) -> Any:
    """A narrow tracer that stays narrow inside `precision`. Anything else is returned as it is.

    With x64 off, `vmap` labels a NumPy float64 array as float32 but leaves the conversion to the
    first operation on it.
    """
    if not (isinstance(value, jax.core.Tracer) and value.dtype in (np.float32, np.int32)):
        return value
    with jax.enable_x64(False):
        return value * 1


def differentiable_dtype(dtype: np.dtype, *arguments: Any) -> np.dtype:
    """With a traced argument, at most the caller's own precision.

    A backward pass runs after `precision` has closed, and would truncate float64 there.
    """
    traced = any(
        isinstance(a.chunks.values if isinstance(a, Sparse) else a, jax.core.Tracer)
        for a in arguments
    )
    return jax.dtypes.canonicalize_dtype(dtype) if traced else dtype


def has_jax_array(*arguments: Any) -> bool:
    """If not, results are NumPy arrays: with x64 off, a float64 JAX array soon loses digits."""
    for argument in arguments:
        parts = (argument.weights, argument.bias) if isinstance(argument, Params) else (argument,)
        if any(type(part) is not np.ndarray and isinstance(part, jax.Array) for part in parts):
            return True
    return False


def as_result(value: Any, as_jax: bool) -> Any:
    """A tracer as it is, else a JAX array if the caller gave one, else a NumPy array or scalar."""
    if isinstance(value, jax.core.Tracer):
        return value
    return jnp.asarray(value) if as_jax else np.asarray(value)[()]
