"""Float64 work inside a trace of the caller's in which x64 is off.

The caller's `jit` lowers the trace, `vmap` batches it and `grad` transposes it after our scope of
`jax.enable_x64` has closed. JAX's rules then narrow some values and not others, and fail. Sealed
in one primitive whose rules open the scope again, the work stays in float64 throughout.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlogreg.fitting.precision import precision, settled
from jaxlogreg.solvers.tracing import Flat, mapped_outputs, of_chosen


def in_precision(dtype: Any, traced: bool, function: Callable[[], Any]) -> Any:
    """`function()` in this precision, under any transformation. It may close over tracers."""
    if traced and jax.dtypes.canonicalize_dtype(dtype) != dtype:
        return _bind(function)
    with precision(dtype):
        return function()


def _bind(function: Callable, *arguments: Any) -> Any:
    with jax.enable_x64(True):
        flat = Flat.of(function, *arguments)
        outputs = _sealed.bind(*map(settled, flat.values), function=flat.function)
    return jax.tree.unflatten(flat.structure, outputs)


def _run(*values: Any, function: Callable) -> list:
    return function(*values)


def _shapes(*values: Any, function: Callable) -> list:
    return jax.make_jaxpr(function)(*values).out_avals


def _batch(values: Any, axes: Any, *, function: Callable) -> tuple[list, list]:
    # A derivative keeps X among its outputs, and a shared X must not be copied for each member.
    out_axes = [0 if mapped else None for mapped in mapped_outputs(function, values, tuple(axes))]
    return _bind(jax.vmap(function, tuple(axes), out_axes), *values), out_axes


def _jvp(values: Any, tangents: Any, *, function: Callable) -> tuple[list, list]:
    """Two calls, of which the second is linear, so that reverse mode repeats no work."""
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    reals = [
        jax.dtypes.issubdtype(shape.dtype, np.floating)
        for shape in _shapes(*values, function=function)
    ]

    def linearize(*values: Any) -> tuple:
        def split(*values: Any) -> tuple[list, list]:
            outputs = function(*values)
            return of_chosen(function, outputs, reals)[1], outputs

        narrowed, start = of_chosen(split, values, moving)
        return jax.linearize(narrowed, *start, has_aux=True)[1:]

    linear, outputs = _bind(linearize, *values)
    changes = iter(
        _bind(lambda f, given: f(*given), linear, of_chosen(function, tangents, moving)[1])
    )
    return outputs, [
        next(changes) if real else ad.Zero(jax.typeof(output).to_tangent_aval())
        for output, real in zip(outputs, reals, strict=True)
    ]


def _transpose(cotangents: Any, *values: Any, function: Callable) -> list:
    unknown = [ad.is_undefined_primal(value) for value in values]
    linear, wanted = of_chosen(function, values, unknown)
    shapes = [jax.ShapeDtypeStruct(value.aval.shape, value.aval.dtype) for value in wanted]

    def pull_back() -> tuple:
        return jax.linear_transpose(linear, *shapes)(list(map(ad.instantiate_zeros, cotangents)))

    pulled = iter(_bind(pull_back))
    return [next(pulled) if is_unknown else None for is_unknown in unknown]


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
ad.primitive_jvps[_sealed] = _in_float64(_jvp)
ad.primitive_transposes[_sealed] = _in_float64(_transpose)
mlir.register_lowering(_sealed, _in_float64(mlir.lower_fun(_run, multiple_results=True)))
