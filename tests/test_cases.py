"""Faults that users of other libraries have met, across solvers and precisions.

T is a table with one feature: at x = 0 one of four rows is positive, at x = 1 three of four.
"""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import jaxlogreg as jl
from tests.reference import FIXED_RATE, SOLVERS, TOL, Reference

T_X = np.array([0.0, 0, 0, 0, 1, 1, 1, 1])[:, None]
T_Y = np.array([0, 0, 0, 1, 0, 1, 1, 1])
T_WEIGHT, T_BIAS = 2 * np.log(3), -np.log(3)
T_PROBABILITIES = np.repeat([0.25, 0.75], 4)


class Fitter:
    """`fit` with one solver in one precision."""

    def __init__(self, name, dtype):
        self.name, self.dtype = name, dtype
        self.tol = TOL[dtype]
        self.fixed_rate = name in FIXED_RATE
        # A gap of 10·tol allows an error of about its root.
        self.rtol = (
            2e-6 if name in ("Auto", "Newton") and dtype is np.float64 else 10 * self.tol**0.5
        )

    def __call__(self, X, y, **options):
        return jl.fit(np.asarray(X, self.dtype), y, solver=SOLVERS[self.name], **options)

    def quietly(self, X, y, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jl.ConvergenceWarning)
            return self(X, y, **options)

    def badly_scaled(self, X, y, **options):
        """The result, or None if a fixed learning rate failed and said so."""
        result = self.quietly(X, y, **options)
        assert np.isfinite(result.params.weights).all()
        assert result.converged or self.fixed_rate
        assert result.status != jl.Status.SEPARATED
        return result if result.converged else None


@pytest.fixture(
    scope="module",
    params=[(name, dtype) for name in SOLVERS for dtype in TOL],
    ids=lambda case: f"{case[0]}-{case[1].__name__}",
)
def fit(request):
    return Fitter(*request.param)


def assert_is_t(result, fit):
    assert result.converged
    assert result.params.weights.dtype == fit.dtype
    assert_allclose(result.params.weights, [T_WEIGHT], fit.rtol)
    assert_allclose(result.params.bias, T_BIAS, fit.rtol)


@pytest.mark.parametrize("scale", [1e6, 1e-6])
def test_scaled_column(fit, scale):
    if result := fit.badly_scaled(T_X * scale, T_Y):
        assert_allclose(result.params.weights, [T_WEIGHT / scale], fit.rtol)


def test_column_nearly_collinear_with_the_bias(fit):
    if result := fit.badly_scaled(0.9 + T_X / 10, T_Y):
        assert_allclose(result.params.weights, [21.97225], fit.rtol)
        assert_allclose(result.params.bias, -20.87363, fit.rtol)


@pytest.mark.parametrize("name", SOLVERS)
def test_timestamp_column_with_x64_off(name):
    fit = Fitter(name, np.float64)
    if result := fit.badly_scaled(T_X + 1.7e9, T_Y):
        assert_allclose(result.params.weights, [T_WEIGHT], fit.rtol)
        assert_allclose(jl.predict_proba(result.params, T_X + 1.7e9), T_PROBABILITIES, fit.rtol)
    assert not jax.config.jax_enable_x64


def test_weighted_rows(fit):
    result = fit([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[3000, 1000, 1000, 3000])
    assert_is_t(result, fit)


@pytest.mark.parametrize("labels", [(-1, 1), (1, 2), ("no", "yes"), (False, True)])
@pytest.mark.parametrize("order", [1, -1])
def test_any_labels_in_any_order(fit, labels, order):
    result = fit(T_X[::order], np.array(labels)[T_Y][::order])
    assert_is_t(result, fit)
    assert_array_equal(jl.predict(result.params, [[0], [1]]), np.array(labels), strict=True)


@pytest.mark.slow
def test_two_class_softmax(fit):
    result = fit(T_X, T_Y, family="softmax")
    assert result.converged
    assert_allclose(jl.predict_proba(result.params, T_X)[:, 1], T_PROBABILITIES, fit.rtol)


@pytest.mark.parametrize("extra", [np.full((8, 1), 3.0), T_X], ids=["constant", "copy"])
def test_redundant_column(fit, extra):
    X = np.c_[T_X, extra]
    result = fit(X, T_Y)
    assert result.converged
    assert_allclose(jl.predict_proba(result.params, X), T_PROBABILITIES, fit.rtol)
    assert abs(result.params.weights).max() < 3
    assert extra is T_X or result.params.weights[1] == 0


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[-2], [-1], [1], [2]], [0, 0, 1, 1]),
        ([[0], [0], [1], [1]], [0, 1, 1, 1]),
        ([[1], [1], [2], [2]], [0, 1, 1, 1]),
        load_iris(return_X_y=True),
    ],
    ids=["complete", "quasi", "quasi-oblique", "iris"],
)
def test_separation(fit, X, y):
    with pytest.warns(jl.ConvergenceWarning, match="separated.*l2"):
        result = fit(X, y)
    assert result.status == jl.Status.SEPARATED
    assert np.isfinite(result.params.weights).all()
    fit.badly_scaled(X, y, l2=1e-2)


@pytest.mark.slow
def test_more_features_than_rows_never_converges(fit):
    X = np.random.default_rng(0).normal(size=(6, 20))
    assert fit.quietly(X, [0, 1, 2, 0, 1, 2]).status == jl.Status.SEPARATED


def test_converged_keeps_its_promise(fit):
    rng = np.random.default_rng(0)
    X, y = rng.random((200, 100)).astype(fit.dtype), rng.integers(2, size=200)
    result = fit.quietly(X, y, l2=0.01, tol=1e-12)
    assert result.converged or fit.fixed_rate or fit.dtype is np.float32
    if result.converged:
        assert Reference(X, y, l2=0.01).gap(result.params) <= 1e-11


@pytest.mark.parametrize("far", [1e6, 1e12])
@pytest.mark.parametrize("l2", [1e-3, 0.0])
def test_far_outlier(fit, far, l2):
    # At the optimum the outlier has no loss, so it is T's with 8/9 of the weight.
    expected = Reference(T_X, T_Y, l2=l2 * 9 / 8).optimum()[0]
    if result := fit.badly_scaled(np.r_[T_X, [[far]]], np.r_[T_Y, 1], l2=l2):
        assert_allclose(result.params.weights, expected, fit.rtol)


def test_saturated_row_is_not_separation(fit):
    if result := fit.badly_scaled(np.r_[T_X, [[20]]], np.r_[T_Y, 1]):
        assert_is_t(result, fit)


@pytest.mark.slow
def test_exact_least_squares(fit):
    x = np.array([-1.0, -0.3, 0.1, 0.7, 1.1])
    result = fit(x[:, None], 2 * x + 0.5, family="gaussian")
    assert result.converged
    assert_allclose([*result.params.weights, result.params.bias], [2, 0.5], 1e-3)


def test_huge_penalty(fit):
    X = np.arange(10.0)[:, None]
    if result := fit.badly_scaled(X, [1] * 7 + [0] * 3, l2=1e12):
        assert_allclose(result.params.weights, 0, atol=1e-9)
        assert_allclose(result.params.bias, 0.847298, fit.rtol)


def test_balanced_class_weights_count_sample_weights(fit):
    X, y, weights = [[0], [1], [1]], [0, 0, 1], [1, 1, 4]
    result = fit(X, y, l2=0.1, sample_weight=weights, class_weight="balanced")
    expected = Reference(X, y, l2=0.1, weight=[1.5, 1.5, 0.75 * 4])
    assert expected.gap(result.params) <= 10 * fit.tol
    assert_allclose(result.objective, expected.value(expected.optimum()), 10 * fit.tol)


def test_class_without_weight(fit):
    with pytest.raises(ValueError, match="Class 'c' has no rows, or none with any weight"):
        fit(T_X[:3], ["a", "b", "c"], sample_weight=[1, 1, 0])
    with pytest.raises(ValueError, match="single class"):
        fit(T_X, np.ones(8))


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, np.float32) for name in SOLVERS), ("Auto", np.float64)]
)
@pytest.mark.slow
def test_bad_input_under_jit_gives_a_status(name, dtype):
    fit = Fitter(name, dtype)
    X, y, weights = T_X.astype(fit.dtype), np.array([0, 1, 2, 0, 1, 2, 2, 0]), np.ones(8)

    @jax.jit
    def fit_traced(X, y, weights):
        solver = SOLVERS[fit.name]
        return jl.fit(X, y, l2=0.1, num_classes=3, sample_weight=weights, solver=solver)

    with jax.enable_x64(fit.dtype is np.float64):
        assert fit_traced(X, y, weights).converged
        for result in (
            fit_traced(X, np.r_[y[:-1], 3], weights),
            fit_traced(np.where(np.arange(8)[:, None] == 2, np.nan, X), y, weights),
            fit_traced(X, y, weights * (y != 1)),
            fit_traced(X, 0 * y, weights),
        ):
            assert result.status == jl.Status.INVALID_INPUT
            assert np.isnan(result.params.weights).all()
            assert np.isnan(result.objective)


@pytest.mark.parametrize("dtype", TOL)
@pytest.mark.slow
def test_softmax_warm_start_continues_newton(dtype):
    X, y = load_iris(return_X_y=True)
    options = {"l2": 0.01, "solver": jl.Newton(), "tol": 0}
    X = X.astype(dtype)
    first = jl.fit(X, y, max_steps=1, **options)
    resumed = jl.fit(X, y, max_steps=1, init=first.params, **options).params
    unbroken = jl.fit(X, y, max_steps=2, **options).params
    assert_allclose(resumed.weights, unbroken.weights, atol=10 * TOL[dtype])
    assert_allclose(resumed.bias, unbroken.bias, atol=10 * TOL[dtype])
    assert_allclose(resumed.bias.sum(), 0, atol=TOL[dtype])


@pytest.mark.parametrize("name", ["Auto", "Newton", "NewtonCG", "LBFGS"])
@pytest.mark.slow
def test_indicator_that_is_one_in_all_but_12_of_a_million_rows(name):
    n = 1_200_000
    x = np.r_[np.ones(n - 12), np.zeros(12)].astype(np.float32)[:, None]
    y = np.r_[np.arange(n - 12) % 4 == 0, np.arange(12) % 4 != 0]
    result = jl.fit(x, y, l2=1e-6, standardize=True, solver=SOLVERS[name])
    assert result.converged
    counts = [(n - 12) * 3 // 4, (n - 12) // 4, 3, 9]
    grouped = Reference([[1], [1], [0], [0]], [0, 1, 0, 1], l2=1e-11, weight=counts)
    assert grouped.gap(result.params) < 10 * TOL[np.float32]
    # The 12 rows are worth less than `tol`, so only a last Newton step is sure to fit them.
    # Auto's steps come near that. The weight's standard error is 30% of it.
    if name in ("Auto", "Newton"):
        assert_allclose(result.params.weights, [-T_WEIGHT], 0.05 if name == "Newton" else 0.1)


@pytest.mark.parametrize("n", [16_385, 32_769, 65_537])
@pytest.mark.parametrize("dtype", TOL)
def test_row_counts_just_past_a_power_of_two(n, dtype):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, 3)).astype(dtype), rng.integers(3, size=n)
    params = jl.Params(rng.normal(size=(3, 3)).astype(dtype), np.zeros(3, dtype))
    reference = Reference(X, y, "softmax")
    theta = reference.pack(params)
    with jax.enable_x64(dtype is np.float64):
        for rows in X, jax.numpy.asarray(X):  # Padded, and not.
            assert_allclose(jl.predict_proba(params, rows), reference.mean(theta), atol=TOL[dtype])
            assert_allclose(jl.loss(params, rows, y), reference.value(theta), TOL[dtype])
