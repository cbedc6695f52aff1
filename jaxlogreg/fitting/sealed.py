"""Float64 work inside a trace of the caller's in which x64 is off.

The caller's `jit` lowers the trace, and an outer `vmap` batches it, after our scope of
`jax.enable_x64` has closed. JAX's rules then narrow some values and not others, and fail. Sealed
in one primitive whose rules open the scope again, the work stays in float64 throughout.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir


def sealed(dtype: Any, function: Callable, *arguments: Any) -> Any:
    """`function(*arguments)` in this precision. Call it inside `precision(dtype)`."""
    if dtype != np.float64:
        return function(*arguments)
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    count = len(traced.consts)

    def flat(*values: Any) -> list:
        return jax.core.eval_jaxpr(traced.jaxpr, values[:count], *values[count:])

    outputs = _sealed.bind(*traced.consts, *jax.tree.leaves(arguments), function=flat)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _run(*values: Any, function: Callable) -> list:
    return function(*values)


def _shapes(*values: Any, function: Callable) -> list:
    return jax.make_jaxpr(function)(*values).out_avals


def _batch(values: Any, axes: Any, *, function: Callable) -> tuple[list, list]:
    outputs = _sealed.bind(*values, function=jax.vmap(function, tuple(axes)))
    return outputs, [0] * len(outputs)


def _in_float64(rule: Callable) -> Callable:
    def scoped(*arguments: Any, **options: Any) -> Any:
        with jax.enable_x64(True):
            return rule(*arguments, **options)

    return scoped


_sealed = Primitive("sealed_float64")
_sealed.multiple_results = True
_sealed.def_impl(_in_float64(_run))
_sealed.def_abstract_eval(_in_float64(_shapes))
batching.primitive_batchers[_sealed] = _in_float64(_batch)
mlir.register_lowering(_sealed, _in_float64(mlir.lower_fun(_run, multiple_results=True)))
