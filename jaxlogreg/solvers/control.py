"""Control flow that works on concrete values and on tracers alike."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

T = TypeVar("T")


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def when(condition: Any, update: Callable[[T], T], value: T) -> T:
    """`update(value)` if the condition holds, else `value`.

    A concrete condition compiles nothing that it skips. A traced one makes a loop of at most
    one turn, because under `vmap` a `cond` would run `update` even when no member needs it.
    """
    if not is_traced(condition):
        return update(value) if condition else value
    return lax.while_loop(
        lambda carry: carry[0], lambda carry: (False, update(carry[1])), (condition, value)
    )[1]


def on_host(values: T) -> T:
    """Small concrete arrays as NumPy, whose operators compile nothing. Tracers pass through."""
    return values if is_traced(values) else jax.device_get(values)
