"""A product with a second form, which is faster on CPU but poor under `vmap` and `grad`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Product = Callable[[Array, Array], Array]


def with_cpu_form(plain: Product, fast: Product) -> Product:
    """`plain`, which is linear in each argument. Only a lone call of it runs as `fast`."""
    primitive = Primitive(plain.__name__)

    def transposed(product: Callable, cotangent: Any, unknown: Any) -> Any:
        shape = jax.ShapeDtypeStruct(unknown.aval.shape, unknown.aval.dtype)
        return jax.linear_transpose(product, shape)(cotangent)[0]

    primitive.def_impl(plain)
    primitive.def_abstract_eval(lambda a, b: jax.make_jaxpr(plain)(a, b).out_avals[0])
    batching.primitive_batchers[primitive] = lambda both, axes: (jax.vmap(plain, axes)(*both), 0)
    ad.defbilinear(
        primitive,
        lambda cotangent, a, b: transposed(lambda a: plain(a, b), cotangent, a),
        lambda cotangent, a, b: transposed(partial(plain, a), cotangent, b),
    )
    mlir.register_lowering(primitive, mlir.lower_fun(plain, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(fast, multiple_results=False), "cpu")
    return primitive.bind
