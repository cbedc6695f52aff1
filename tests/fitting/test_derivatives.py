"""Derivatives through a fit, against finite differences of fits."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlogreg as jl
from tests.reference import SOLVERS, Reference, make_data

slow = pytest.mark.slow
X, Y = make_data(60, 4)
X_TEST, Y_TEST = make_data(30, 4, seed=1)


def validation_loss(l2, **options):
    return jl.loss(jl.fit(X, Y, l2=l2, history=False, **options).params, X_TEST, Y_TEST)


def slope(function, at, along=1.0, step=1e-5):
    def moved(length):
        return function(jax.tree.map(lambda a, b: a + length * b, at, along))

    return (moved(step) - moved(-step)) / (2 * step)


def soft_problem(family, n=60, d=4):
    rng = np.random.default_rng(0)
    X, y = make_data(n, d, family)
    y = np.eye(3)[y] if family == "softmax" else y
    arguments = {
        "X": X,
        "y": y if family == "gaussian" else 0.1 + 0.7 * y,
        "l2": rng.uniform(0.01, 0.1, d),
        "sample_weight": rng.uniform(0.5, 2, n),
        "offset": rng.normal(size=y.shape) / 3,
    }
    along = {name: rng.normal(size=value.shape) / 10 for name, value in arguments.items()}
    if family == "softmax":
        along["y"] -= along["y"].mean(1, keepdims=True)
    return arguments, along


def summary_of(result):
    weights, bias = result.params.weights, result.params.bias
    return (jnp.sin(weights + 1).sum() + jnp.cos(bias + 1).sum()) + 3 * result.objective


@pytest.mark.parametrize(
    ("family", "l1", "options"),
    [
        ("binary", None, {"standardize": True, "class_weight": "balanced"}),
        pytest.param("softmax", None, {}, marks=slow),
        pytest.param("multilabel", None, {"fit_intercept": False}, marks=slow),
        pytest.param("gaussian", None, {}, marks=slow),
        pytest.param("binary", 0.03, {"standardize": True}, marks=slow),
        pytest.param("softmax", 0.02, {}, marks=slow),
    ],
)
@pytest.mark.slow
def test_every_argument_to_second_order(x64, family, l1, options):
    at, along = soft_problem(family)
    if l1:
        at["l1"], along["l1"] = np.full(4, l1), np.linspace(-0.01, 0.02, 4)
        assert 0 < (jl.fit(**at, family=family, **options).params.weights == 0).mean() < 1

    def outcome(arguments):
        return summary_of(jl.fit(**arguments, family=family, tol=1e-14, history=False, **options))

    def forward(arguments):
        return jax.jvp(outcome, (arguments,), (along,))[1]

    gradient, bend = jax.jit(lambda at: jax.jvp(jax.grad(outcome), (at,), (along,)))(at)
    for name in at:
        only = {key: value * (key == name) for key, value in along.items()}
        assert_allclose(np.vdot(gradient[name], along[name]), slope(outcome, at, only), 1e-4, 1e-8)
    forward = jax.jit(forward)
    assert_allclose(forward(at), slope(outcome, at, along), 1e-5)
    second = sum(np.vdot(bend[name], along[name]) for name in at)
    assert_allclose(second, slope(forward, at, along, 1e-4), 1e-4)


@slow
@pytest.mark.parametrize("solver", [*SOLVERS.values(), jl.ProximalNewton(), jl.FISTA()])
def test_every_solver(x64, solver):
    found = jax.grad(validation_loss)(0.1, solver=solver)
    assert_allclose(found, slope(validation_loss, 0.1), 1e-3)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(jax.grad(f)),
        pytest.param(lambda f: jax.jit(jax.vmap(jax.jacfwd(f))), marks=slow),
        pytest.param(lambda f: jax.vmap(jax.grad(jax.jit(f))), marks=slow),
        pytest.param(lambda f: jax.grad(lambda v: jax.vmap(jax.jit(f))(v).sum()), marks=slow),
        pytest.param(lambda f: jax.jit(jax.grad(lambda v: jax.vmap(f)(v).sum())), marks=slow),
    ],
)
@pytest.mark.slow
def test_any_order_on_float64_data_with_x64_off(transform):
    strengths = np.float32([0.01, 0.1, 1])
    expected = [slope(validation_loss, float(l2)) for l2 in strengths]
    assert_allclose(transform(validation_loss)(strengths), expected, 1e-3)


@slow
@pytest.mark.parametrize("second", [jax.hessian, lambda f: jax.grad(jax.grad(f))])
def test_second_order_with_x64_off(second):
    expected = slope(lambda l2: slope(validation_loss, l2, step=1e-4), 0.1, step=1e-4)
    assert_allclose(second(validation_loss)(0.1), expected, 1e-3)


@slow
def test_an_unconverged_fit_has_nan_for_a_derivative():
    def weight(l2, y=Y, **options):
        return jl.fit(X.astype(np.float32), y, l2=l2, **options).params.weights[0]

    for derivative in jax.grad, jax.jacfwd:
        assert np.isnan(derivative(weight)(0.1, max_steps=1))
        assert np.isnan(derivative(weight)(0.1, max_steps=0))
        assert np.isnan(derivative(weight)(0.0, X[:, 0] > 0))
        by_rate = derivative(lambda r: weight(0.1, solver=jl.GradientDescent(r), max_steps=2))
        assert np.isnan(by_rate(0.1))
    assert np.isnan(jax.grad(lambda l2: jl.fit(X, Y, l2=l2).history.objective[1])(0.1))


@slow
def test_a_failed_member_that_is_masked_out_spoils_no_shared_derivative(x64):
    def total(l2, labels):
        fits = jax.vmap(lambda y: jl.fit(X, y, l2=l2, history=False))(labels)
        return jnp.where(fits.converged, fits.params.weights[:, 0], 0).sum()

    both = jax.grad(total)(0.1, np.stack([Y, Y + 5]))
    assert_allclose(both, slope(lambda l2: jl.fit(X, Y, l2=l2).params.weights[0], 0.1), 1e-5)


@slow
def test_with_collinear_columns_only_what_the_data_determine_has_a_derivative(x64):
    twice = np.c_[X, X[:, 0]]

    def outcomes(weights, X):
        params = jl.fit(X, Y, sample_weight=weights).params
        return jnp.stack([jl.logits(params, X)[0], params.weights[0]])

    found, expected = (jax.jacrev(outcomes)(np.ones(60), design) for design in (twice, X))
    assert_allclose(found[0], expected[0], atol=1e-8)
    assert np.isnan(found[1]).all()


@slow
def test_a_column_of_zeros_moves_with_x(x64):
    dead = X * [0, 1, 1, 1]
    along = np.random.default_rng(0).normal(size=X.shape)

    def weight(X):
        return jl.fit(X, Y, l2=0.1).params.weights[0]

    assert_allclose(np.vdot(jax.grad(weight)(dead), along), slope(weight, dead, along), 1e-4)


@slow
@pytest.mark.parametrize(
    ("n", "d", "family", "l1"),
    [(20_000, 150, "binary", 0), (3000, 60, "softmax", 0), (80, 2000, "binary", 0.05)],
)
def test_large_problems_by_conjugate_gradients(x64, n, d, family, l1):
    X, y = make_data(n, d, family, correlation=0.8)

    def outcome(l2):
        return summary_of(jl.fit(X, y, l1=l1, l2=l2, tol=1e-13))

    assert_allclose(jax.grad(outcome)(0.01), slope(outcome, 0.01), 2e-3)


@slow
def test_memory_holds_no_hessian_and_ignores_the_steps(x64):
    words = sparse.random(3000, 20_000, density=0.001, random_state=0)
    y = words @ np.sin(np.arange(20_000)) > 0

    def gradient(max_steps):
        def outcome(l2, X):
            return summary_of(jl.fit(X, y, l2=l2, max_steps=max_steps, history=False))

        return jax.jit(jax.grad(outcome)).lower(1e-3, jl.sparse(words)).compile()

    few, many = gradient(100), gradient(100_000)
    assert few.memory_analysis().temp_size_in_bytes == many.memory_analysis().temp_size_in_bytes
    assert few.memory_analysis().temp_size_in_bytes < 20_000**2 / 10
    expected = slope(lambda l2: summary_of(jl.fit(words, y, l2=l2, tol=1e-14)), 1e-3, step=1e-6)
    assert_allclose(few(1e-3, jl.sparse(words)), expected, 1e-2)


@slow
def test_against_the_textbook_formula_in_float32():
    reference = Reference(X, Y, l2=0.1)
    theta = reference.optimum()[:, 0]
    expected = -np.linalg.solve(reference.hessian(theta[:, None]), np.r_[theta[:-1], 0])[:-1]
    solver = jl.Optax(optax.sgd(0.5))
    found = jax.jacfwd(lambda l2: jl.fit(np.float32(X), Y, l2=l2, solver=solver).params.weights)
    assert_allclose(found(0.1), expected, atol=0.02 * abs(expected).max())


def test_a_path_refuses():
    with pytest.raises(NotImplementedError, match="vmap of fit"):
        jax.grad(lambda l2: jl.fit_path(X, Y, l2=l2).objective.sum())(jnp.ones(2))
