"""Control flow that works on concrete values and on tracers alike."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def select[T](condition: Any, new: T, old: T) -> T:
    """`jnp.where` on whole pytrees."""
    return jax.tree.map(partial(jnp.where, condition), new, old)


def when[T](condition: Any, update: Callable[[T], T], value: T) -> T:
    """`update(value)` if the condition holds, else `value`.

    A concrete condition compiles nothing that it skips. A traced one makes a loop of at most
    one turn, because under `vmap` a `cond` would run `update` even when no member needs it.
    """
    if not is_traced(condition):
        return update(value) if condition else value

    def turn(carry: tuple) -> tuple:
        return False, _where_wanted(condition, update(carry[1]), carry[1])

    # With a flag for each member, XLA would not see the single turn, and hoist work out of it.
    return lax.while_loop(lambda carry: carry[0], turn, (_for_any(condition), value))[1]


@jax.custom_batching.custom_vmap
def _for_any(condition: Any) -> Any:
    return condition


@_for_any.def_vmap
def _for_any_member(count: int, mapped: list, condition: Any) -> tuple[Any, bool]:
    return _for_any(condition.any()), False


@jax.custom_batching.custom_vmap
def _where_wanted[T](condition: Any, new: T, old: T) -> T:
    """Outside `vmap`, the turn is taken only if the condition holds."""
    return new


@_where_wanted.def_vmap
def _where_members_want(count: int, mapped: list, *arguments: Any) -> tuple[Any, Any]:
    axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
    chosen = jax.vmap(select, axes)(*arguments)
    return chosen, jax.tree.map(lambda _: True, chosen)


def compiled[F: Callable](function: F, static: int | None = None) -> F:
    """Compiled even among a stream's steps, which run from Python. It must not read the stream."""
    jitted = jax.jit(function, static_argnums=static)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not jax.config.jax_disable_jit:
            return function(*arguments)
        with jax.disable_jit(False):
            return jitted(*arguments)

    return call  # type: ignore[return-value]


def on_host[T](values: T) -> T:
    """Small concrete arrays as NumPy, whose operators compile nothing. Tracers pass through."""
    return values if is_traced(values) else jax.device_get(values)
