import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from tests.reference import SOLVERS, Reference, make_data

pytestmark = pytest.mark.slow

X, Y = make_data(60, 3)
X32 = X.astype(np.float32)


def test_jit_of_fit_itself():
    result, eager = jax.jit(jl.fit)(X32, Y), jl.fit(X32, Y)
    assert result.status == jl.Status.CONVERGED
    assert_allclose(result.params.weights, eager.params.weights, 1e-5)
    objective = result.history.objective
    assert objective.shape == (jl.Auto.max_steps + 1,)
    assert_allclose(objective[: eager.steps + 1], eager.history.objective, 1e-6)
    assert np.isnan(objective[eager.steps + 1 :]).all()


@pytest.mark.parametrize("name", sorted(SOLVERS.keys() - {"Newton", "GradientDescent(rate)"}))
def test_one_bad_or_separated_member_spoils_no_other(name):
    Xs = np.stack([X32, X32, np.where(X32 > 2, np.nan, X32), X32])
    ys = np.stack([Y, X[:, 0] > 0, Y, Y])
    l2s = np.array([0, 0, 0, 0.1])
    fit = jax.vmap(lambda X, y, l2: jl.fit(X, y, l2=l2, solver=SOLVERS[name], max_steps=3000))
    result = fit(Xs, ys, l2s)
    assert_array_equal(
        result.status,
        [jl.Status.CONVERGED, jl.Status.SEPARATED, jl.Status.INVALID_INPUT, jl.Status.CONVERGED],
    )
    assert_array_equal(np.isnan(result.params.weights).any(1), [False, False, True, False])
    for member in 0, 3:
        params = jl.Params(result.params.weights[member], result.params.bias[member])
        assert Reference(X, Y, l2=l2s[member]).gap(params) < 1e-4


def test_vmap_of_the_tuned_path():
    X, y = make_data(30_000, 20)
    weights = np.random.default_rng(0).poisson(size=(2, len(y))).astype(np.float32)
    fit = jax.vmap(lambda X, s: jl.fit(X, y, sample_weight=s, history=False), (None, 0))
    result = jax.jit(fit)(X.astype(np.float32), weights)
    assert result.converged.all()
    for member, weight in enumerate(weights):
        params = jl.Params(result.params.weights[member], result.params.bias[member])
        assert Reference(X, y, weight=weight).gap(params) < 1e-4


@pytest.mark.parametrize(
    "transform",
    [jax.vmap, lambda f: jax.jit(jax.vmap(f)), lambda f: jax.vmap(jax.jit(f))],
    ids=["vmap", "jit-vmap", "vmap-jit"],
)
def test_host_float64_and_text_labels_beside_a_traced_penalty(transform):
    words = np.array(["no", "yes"])[Y]
    result = transform(lambda l2: jl.fit(X, words, l2=l2))(np.array([0.5, -1.0]))
    assert result.params.classes == ("no", "yes")
    assert_array_equal(result.status, [jl.Status.CONVERGED, jl.Status.INVALID_INPUT])
    assert_allclose(
        np.asarray(result.params.weights)[0], jl.fit(X, Y, l2=0.5).params.weights, 1e-12
    )


@pytest.mark.parametrize(
    "order", [jax.vmap, lambda f: jax.vmap(jax.jit(f))], ids=["vmap", "vmap-jit"]
)
def test_host_timestamps_keep_their_digits_beside_traced_rows(order):
    X, y = make_data(60, 3, "softmax")
    X[:, 0] += 1.7e9
    rows = jnp.stack([y, y[::-1]]), jnp.ones((2, 60)), jnp.zeros((2, 60, 3))
    options = {"l2": 0.1, "num_classes": 3, "class_weight": "balanced", "standardize": True}
    result = order(lambda y, s, o: jl.fit(X, y, sample_weight=s, offset=o, **options))(*rows)
    expected = jl.fit(X, y[::-1], **options).params.weights
    assert_allclose(np.asarray(result.params.weights)[1], expected, atol=1e-5)


def test_a_bad_concrete_argument_raises_beside_a_traced_one():
    with pytest.raises(ValueError, match="X is nan at row 0, column 0"):
        jax.jit(lambda l2: jl.fit(X32 * np.nan, Y, l2=l2))(1.0)
    with pytest.raises(ValueError, match="sample_weight is -1"):
        jax.jit(lambda X: jl.fit(X, Y, sample_weight=-np.ones(60)))(X32)


def test_fit_with_only_concrete_arguments_inside_jit():
    assert_allclose(jax.jit(lambda: jl.fit(X32, Y).objective)(), jl.fit(X32, Y).objective, 1e-6)


def test_traced_labels_with_classes_and_balanced_weights():
    X, y = make_data(60, 3, "softmax")
    options = {"l2": 0.1, "classes": [30, 10, 20], "class_weight": "balanced"}
    X, y = X.astype(np.float32), 10 * y + 10
    traced = jax.jit(lambda y: jl.fit(X, y, **options))(y)
    assert_allclose(traced.params.weights, jl.fit(X, y, **options).params.weights, atol=1e-5)


def test_vmap_over_learning_rates_and_keys():
    def descend(rate):
        return jl.fit(X32, Y, solver=jl.GradientDescent(rate), tol=0, max_steps=5).objective

    assert_allclose(jax.vmap(descend)(jnp.array([0.1, 1.0])), [descend(0.1), descend(1.0)], 1e-6)
    sgd = optax.sgd(0.1)

    def shuffle(key):
        return jl.fit(X32, Y, solver=jl.Optax(sgd, 7, key=key), tol=0, max_steps=2).objective

    keys = jax.random.split(jax.random.key(1), 2)
    assert_allclose(jax.vmap(shuffle)(keys), [shuffle(key) for key in keys], 1e-6)


def test_nested_vmap_in_groups_gives_what_a_loop_gives(x64):
    X, y = make_data(2000, 4)
    weights = np.random.default_rng(0).poisson(size=(101, 2000)).astype(float)
    weights[3, 0], X[:, 0] = -1, X[:, 0] + 1e6
    strengths, starts = np.array([0, 0.1, 1]), np.array([0.0, 0.5, -0.5])

    def fit(weights, l2, start):
        init = jl.Params(start * np.arange(4.0), start)
        return jl.fit(X, y, l2=l2, sample_weight=weights, init=init, history=False)

    fits = jax.vmap(jax.vmap(fit, (0, None, None)), (None, 0, 0))(weights, strengths, starts)
    assert_array_equal(~fits.converged, np.tile(np.arange(101) == 3, (3, 1)))
    for i, j in (0, 0), (1, 50), (2, 100), (0, 4):
        alone = fit(weights[j], strengths[i], starts[i])
        assert_allclose(fits.params.weights[i, j], alone.params.weights, 1e-6)
        assert fits.steps[i, j] == alone.steps


@pytest.mark.parametrize("derivative", [lambda f: f, jax.grad])
def test_a_shared_x_is_not_copied_for_each_member(derivative):
    X, y = make_data(5000, 200)

    def memory(count):
        each = jax.vmap(derivative(lambda l2: jl.fit(X, y, l2=l2, history=False).params.bias))
        return jax.jit(each).lower(np.ones(count)).compile().memory_analysis().temp_size_in_bytes

    assert (memory(200) - memory(100)) / 100 < X.nbytes / 20


def test_vmap_over_a_setting_that_a_family_closes_over():
    def fit(scale):
        return jl.fit(X32, Y, family=lambda z, y: (z - scale * y) ** 2).params.weights

    both = jax.jit(jax.vmap(fit))(jnp.array([1.0, 3.0]))
    assert_allclose(both[1], 3 * both[0], 1e-4)
    with pytest.raises(NotImplementedError, match="closes over"):
        jax.jacfwd(jax.jit(fit))(1.0)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_products_with_x_ask_accelerators_for_full_precision(platform):
    logits = jax.jit(lambda X: jl.logits(jl.init_params(3, 4), X))
    assert "HIGHEST" in jax.export.export(logits, platforms=[platform])(X32).mlir_module()
