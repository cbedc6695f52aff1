"""Whether the caller is tracing, and functions in the flat form that JAX's rules take."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxlogreg.solvers.control import is_traced

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()

_pass_on = jax.jit(lambda value: value)


def is_traced_call(*arguments: Any) -> bool:
    """Whether work on these arguments gives tracers. Inside `jit` even concrete ones do."""
    if get_opaque_trace_state() == _UNTRACED:
        return False
    return is_traced(arguments) or is_traced(_pass_on(np.False_))


class Flat(NamedTuple):
    """A call as a function from arrays to a list of arrays, with nothing hidden in a closure."""

    function: Callable[..., list]
    values: list
    structure: Any

    @classmethod
    def of(cls, function: Callable, *arguments: Any) -> Flat:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        program, count = traced.jaxpr, len(traced.consts)

        def flat(*values: Any) -> list:
            return jax.core.eval_jaxpr(program, values[:count], *values[count:])

        return cls(flat, [*traced.consts, *jax.tree.leaves(arguments)], jax.tree.structure(shapes))


def of_chosen(function: Callable, values: Any, chosen: Any) -> tuple[Callable, list]:
    """`function(*values)` as a function of the chosen values alone, and those values."""

    def narrowed(*given: Any) -> Any:
        supply = iter(given)
        return function(*(next(supply) if c else v for v, c in zip(values, chosen, strict=True)))

    return narrowed, [value for value, c in zip(values, chosen, strict=True) if c]


def mapped_outputs(function: Callable, values: Any, axes: tuple) -> list[bool]:
    """Which outputs of a flat function differ between the members of a `vmap` over these axes."""
    found: list[bool] = []
    probe = jax.custom_batching.custom_vmap(lambda outputs: outputs)

    @probe.def_vmap
    def note(size: int, mapped: list, outputs: list) -> tuple[list, list]:
        found.extend(mapped[0])
        return outputs, mapped[0]

    outputs = jax.eval_shape(jax.vmap(lambda *each: probe(list(function(*each))), axes), *values)
    return found or [False] * len(outputs)
