"""Forms of work that XLA compiles to fast loops on CPU. They change only the rounding."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_FEW_LOGITS = 16

jit = partial(jax.jit, compiler_options={"xla_disable_hlo_passes": "tree_reduction_rewriter"})
"""`jax.jit` with each short reduction as one kernel, where XLA for CPU makes three or four.

That saves about 15% of compiling, and of a small fit. Long sums go to a library in any case, and
keep their digits. Inside another `jit` the option has no effect.
"""


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def apart[T](values: T) -> T:
    """Keeps the loop that makes the values apart from the loops that use them."""
    return lax.optimization_barrier(values) if on_cpu() else values


def across(combine: Any, values: Array) -> Array:
    """A ufunc's reduction of the last axis to length 1. A short one is faster unrolled."""
    count = values.shape[-1]
    if count > _FEW_LOGITS or not on_cpu():
        return combine.reduce(values, -1, keepdims=True)
    return apart(reduce(combine, jnp.unstack(values, axis=-1)))[..., None]
