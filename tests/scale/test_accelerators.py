"""What an accelerator needs, checked without one."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlogreg as jl
from tests.reference import Reference, make_data

slow = pytest.mark.slow
PROGRAMS = {
    "small": ((100, 3), jl.fit),
    "tall": ((1_000_000, 64), lambda X, y: jl.fit(X, y, l2=1e-3, standardize=True)),
    "softmax": ((50_000, 300), lambda X, y: jl.fit(X, y, l2=1e-3, num_classes=10)),
    "probe": ((50_000, 64), lambda X, y: jl.fit(X, y, l2=1e-3, num_classes=100)),
    "wide": ((200, 5000), lambda X, y: jl.fit(X, y, l2=1e-3)),
    "l1": ((10_000, 100), lambda X, y: jl.fit(X, y, l1=1e-3)),
    "minibatches": ((10_000, 9), lambda X, y: jl.fit(X, y, solver=jl.Optax(optax.adam(0.1), 64))),
    "batch": ((100, 3), lambda X, y: jax.vmap(lambda w: jl.fit(X, y, sample_weight=w))(X.T)),
    "derivative": ((100, 3), jax.grad(lambda X, y: jl.fit(X, y, l2=0.1).params.bias)),
    "bfloat16": ((100_000, 64), lambda X, y: jl.fit(X.astype(jnp.bfloat16), y, l2=0.1)),
}


@pytest.mark.parametrize(
    "name", [n if n == "small" else pytest.param(n, marks=slow) for n in PROGRAMS]
)
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_programs_lower_with_no_host_call_and_no_float64(name, platform):
    shape, function = PROGRAMS[name]
    arguments = jax.ShapeDtypeStruct(shape, np.float32), jax.ShapeDtypeStruct(shape[:1], np.int32)
    leaves = jax.jit(lambda X, y: jax.tree.leaves(function(X, y)))
    text = jax.export.export(leaves, platforms=[platform])(*arguments).mlir_module()
    assert "HIGHEST" in text
    assert "callback" not in text
    assert "f64" not in text


@slow
def test_bfloat16_is_exact_in_float32_and_is_not_copied():
    X, y = make_data(200_000, 64)
    narrow = jnp.asarray(X, jnp.bfloat16)
    result = jl.fit(narrow, y, l2=1e-3)
    assert result.converged
    assert result.params.weights.dtype == np.float32
    assert Reference(narrow, y, l2=1e-3).gap(result.params) < 1e-5
    expected = np.asarray(narrow, float) @ np.asarray(result.params.weights) + float(
        result.params.bias
    )
    assert_allclose(jl.logits(result.params, narrow), expected, atol=1e-5)
    large = jax.ShapeDtypeStruct((2_000_000, 256), jnp.bfloat16), np.arange(2_000_000) % 2
    memory = jax.jit(lambda X, y: jl.fit(X, y, l2=1e-3)).lower(*large).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2_000_000 * 256


@slow
def test_float32_sums_over_100_million_rows():
    """T of the known cases, 12.5 million times over. Terms added one by one would stop at 2²⁴."""
    x, y = np.float32([0, 0, 0, 0, 1, 1, 1, 1]), np.array([0, 0, 0, 1, 0, 1, 1, 1], bool)
    problem = jl.make_problem(np.tile(x + 1, 12_500_000)[:, None], np.tile(y, 12_500_000))
    assert_allclose(problem.facts.null_value, np.log(2), 1e-6)
    start = jnp.float32([[1], [-1]])
    point = jax.jit(jl.Problem.evaluate)(problem, start)
    reference = Reference(x[:, None] + 1, y)
    assert_allclose(point.value, reference.value(np.asarray(start)), 2e-6)
    assert_allclose(point.gradient, reference.gradient(np.asarray(start)), atol=2e-5)
    sums = jax.jit(jl.Dense.column_sums)(problem.matrix, jnp.tile(problem.weights[:, None], 2))
    assert_allclose(sums, 1.5, 2e-4)
    blocks, _ = jax.jit(jl.Problem.hessian_blocks)(problem, point, jnp.zeros(1))
    assert_allclose(blocks[0], reference.hessian(np.asarray(start)), 2e-4)
