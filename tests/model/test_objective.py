import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxlogreg as jl
from tests.reference import Reference, make_data

FAMILIES = ["binary", "softmax", "multilabel", "gaussian"]


def random_params(family, d, seed=0):
    rng = np.random.default_rng(seed)
    shape = (d,) if family in ("binary", "gaussian") else (d, 3)
    return jl.Params(rng.normal(size=shape), rng.normal(size=shape[1:]), family)


def row_loss(z, y, family="binary"):
    """The loss of one row as a function of its logits."""
    return jl.loss(jl.Params(jnp.zeros((1, *z.shape)), z, family), jnp.zeros((1, 1)), [y])


def derivatives(z, y, family="binary"):
    z = jnp.asarray(z, float)
    return [f(z, y, family) for f in (row_loss, jax.grad(row_loss), jax.hessian(row_loss))]


def test_far_on_the_wrong_side(x64):
    assert_array_equal(derivatives(-1000, 1), [1000, -1, 0])


@pytest.mark.parametrize("y", [0, 1])
def test_logit_of_exactly_zero(x64, y):
    assert_allclose(derivatives(0, y), [np.log(2), 0.5 - y, 0.25])


@pytest.mark.parametrize("y", [0, 1])
@pytest.mark.parametrize("z", [-40, 40])
def test_curvature_in_the_tails(x64, z, y):
    margin = z if y else -z
    expected = np.logaddexp(0, -margin), expit(-margin) * (1 - 2 * y), np.exp(-40)
    assert_allclose(derivatives(z, y), expected, 1e-12)


def test_softmax_tails(x64):
    tail = np.exp(-40)
    value, gradient, hessian = derivatives([40, 0], 0, "softmax")
    assert_allclose(value, tail, 1e-12)
    assert_allclose(gradient, [-tail, tail], 1e-12)
    assert_allclose(hessian, [[tail, -tail], [-tail, tail]], 1e-12)
    assert_allclose(derivatives([-1000, 1000, 0], 0, "softmax")[0], 2000)


def test_one_vs_rest_probabilities_survive_underflow():
    params = jl.Params(np.zeros((1, 3)), [-1000.0, -1001, -1002], "multilabel", classes="abc")
    assert_allclose(jl.predict_proba(params, [[0]]), [[0.6652, 0.2447, 0.0900]], atol=5e-5)


@pytest.mark.parametrize("family", FAMILIES)
@given(seed=st.integers(0, 2**16), scale=st.sampled_from([0.01, 1, 100]))
def test_objective_matches_numpy(family, seed, scale):
    X, y = make_data(60, 4, family, seed=seed)
    y = np.r_[0, 1, 2, y[3:]] if family == "softmax" else y
    rng = np.random.default_rng(seed)
    params, weight, l1, l2 = random_params(family, 4, seed), rng.random(60), *rng.random((2, 4))
    offset = rng.normal(size=(60, *params.bias.shape))
    reference = Reference(scale * X, y, family, l2, weight, offset)
    lasso = (l1 * abs(params.weights).T).sum()
    value = jl.objective(params, scale * X, y, l1, l2, sample_weight=weight, offset=offset)
    assert_allclose(value, reference.value(reference.pack(params)) + lasso, 1e-12)
    parts = jl.loss(params, scale * X, y, weight, offset=offset) + jl.penalty(params, l1, l2)
    assert_allclose(parts, value, 1e-12)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradient_and_hessian_match_numpy(x64, family):
    X, y = make_data(40, 3, family)
    reference, params = Reference(X, y, family, 0.1), random_params(family, 3)

    def objective(theta, X, y):
        theta = theta.reshape(4, *params.bias.shape)
        return jl.objective(jl.Params(theta[:-1], theta[-1], family), X, y, l2=0.1)

    theta = reference.pack(params)
    gradient = jax.jit(jax.grad(objective))(theta.ravel(), X, y)
    assert_allclose(gradient, reference.gradient(theta).ravel(), 1e-10)
    assert_allclose(jax.hessian(objective)(theta.ravel(), X, y), reference.hessian(theta), 1e-9)


@pytest.mark.parametrize("family", ["binary", "softmax"])
def test_derivatives_in_the_data_match_finite_differences(x64, family):
    X, _ = make_data(10, 3)
    soft = jl.predict_proba(random_params(family, 3, seed=1), X)
    tangent = np.linspace(-1, 1, 10) if family == "binary" else np.tile([1.0, 0, -1], (10, 1))

    def objective(t):
        weight = 1 + t * jnp.arange(10)
        params = random_params(family, 3)
        return jl.objective(
            params, X + t * X**2, soft + t * tangent, 0.1, 0.2, weight, standardize=True
        )

    assert_allclose(jax.grad(objective)(0.0), (objective(1e-6) - objective(-1e-6)) / 2e-6, 1e-6)


@pytest.mark.parametrize("family", ["binary", "softmax"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_gradient_on_float64_host_data_with_x64_off(family, wrap):
    X, y = make_data(40, 3, family)
    params = jax.tree.map(jnp.asarray, random_params(family, 3))
    reference = Reference(X, y, family, 0.1)
    gradient = wrap(jax.grad(lambda p: jl.objective(p, X, y, l2=0.1)))(params)
    assert_allclose(reference.pack(gradient), reference.gradient(reference.pack(params)), 1e-4)


def test_vmap_over_params():
    X, y = make_data(30, 3)
    batch = jax.vmap(lambda key: jl.init_params(3, key=key))(jax.random.split(jax.random.key(0), 4))
    X = X.astype(np.float32)
    for function in jl.logits, jl.predict_proba, jl.predict, lambda p, X: jl.loss(p, X, y):
        together = jax.jit(jax.vmap(function, (0, None)))(batch, X)
        for i in range(4):
            alone = function(jl.Params(batch.weights[i], batch.bias[i]), X)
            assert_allclose(together[i], alone, atol=1e-6)


def test_bad_labels_raise_or_give_nan():
    params, X = jl.init_params(2, 3), np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match="y is 3 at row 1"):
        jl.loss(params, X, [0, 3])
    assert np.isnan(jax.jit(jl.loss)(params, X, np.array([0, 3])))
    assert np.isnan(jax.jit(jl.loss)(jl.init_params(2), X, np.array([-1.0, 1])))
    assert_allclose(jax.jit(jl.loss)(params, X, np.array([0, 2])), np.log(3), 1e-6)


def test_traced_labels_are_matched_against_the_classes():
    params = jl.Params(np.ones(1, np.float32), np.float32(0), classes=(-1, 1))
    value = jax.jit(jl.loss)(params, np.ones((2, 1)), np.array([-1, 1]))
    assert_allclose(value, np.logaddexp(0, [1, -1]).mean(), 1e-6)


@pytest.mark.parametrize("width", [2, 4, 5])
def test_the_solvers_softmax_hessian_has_every_pair_of_classes(x64, width):
    X, y = make_data(60, 3, "softmax", width)
    problem = jl.make_problem(X, y, family="softmax")
    theta = np.random.default_rng(0).normal(size=(4, width))
    blocks, _ = jax.jit(lambda p: p.hessian_blocks(p.evaluate(theta), np.zeros(3)))(problem)
    expected = Reference(X, y, "softmax").hessian(theta).reshape(4, width, 4, width)
    assert_allclose(blocks.reshape(width, 4, width, 4), expected.transpose(1, 0, 3, 2), atol=1e-14)
