import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import jaxlogreg as jl
from jaxlogreg.features import moments, polynomial, polynomial_names, standardize, unstandardize

RNG = np.random.default_rng(0)
X = RNG.normal([0, 50, -3, 1], [1, 10, 0.1, 2], (30, 4))


@given(st.integers(1, 4), st.integers(1, 5), st.booleans())
def test_polynomials_and_their_names_are_scikit_learns(d, degree, interaction_only):
    theirs = PolynomialFeatures(degree, interaction_only=interaction_only, include_bias=False)
    assert_allclose(polynomial(X[:, :d], degree, interaction_only), theirs.fit_transform(X[:, :d]))
    names = [name.replace(" ", "*") for name in theirs.get_feature_names_out()]
    assert list(polynomial_names(d, degree, interaction_only)) == names


def test_small_integers_do_not_wrap_and_many_rows_go_in_blocks():
    assert polynomial(np.array([[200]], np.uint8)).tolist() == [[200, 40_000]]
    tall = RNG.normal(size=(300_000, 2))
    assert_array_equal(polynomial(tall)[:, 3], tall[:, 0] * tall[:, 1])
    assert_allclose(standardize(tall), (tall - tall.mean(0)) / tall.std(0), atol=1e-12)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names(frame):
    table = frame({"a": [1, 2], "b": [3.0, 5.0], "a*b": [True, False]})
    expanded = polynomial(table)
    assert type(expanded) is frame
    assert (list(expanded["a*b"]), list(expanded["(a*b)"])) == ([3, 10], [1, 0])
    scaled = standardize(table[["b", "a*b", "a"]], moments(table))
    assert list(scaled.columns) == ["a", "b", "a*b"]
    assert_array_equal(scaled, [[-1, -1, 1], [1, 1, -1]])


def test_a_pandas_index_survives():
    table = pd.DataFrame({"a": [1.0, 2.0]}, ["u", "v"])
    assert list(standardize(polynomial(table)).index) == ["u", "v"]


def test_weighted_moments_are_scikit_learns():
    weights = RNG.integers(0, 3, 30)
    expected = StandardScaler().fit(X, sample_weight=weights).transform(X[:5])
    assert_allclose(standardize(X[:5], moments(X, weights)), expected)
    traced = jax.jit(lambda X, w: standardize(X[:5], moments(X, w)))(X, weights)
    assert_allclose(traced, expected, atol=1e-4)


def test_constants_timestamps_and_float32():
    table = np.c_[np.full(1000, 0.1), 1.7e9 + np.arange(1000) % 2]
    assert_allclose(standardize(table), np.c_[np.zeros(1000), np.tile([-1, 1], 500)], atol=1e-12)
    narrow = (1e4 + np.arange(3_000_000) % 2).astype(np.float32)[:, None]
    scaled = standardize(narrow)
    assert scaled.dtype == np.float32
    assert_allclose(scaled[:2, 0], [-1, 1])


def test_a_column_that_varies_only_by_rounding_is_constant():
    assert moments((X[:, :1] + 0.1) - X[:, :1]).scale == 1
    assert np.isfinite(jax.grad(lambda x: standardize(x).sum())(jnp.ones((3, 1)))).all()


def test_transformations():
    rows = jnp.array(X).reshape(2, 15, 4)
    assert_allclose(jax.jit(jax.vmap(polynomial))(rows)[1], polynomial(X[15:]), rtol=1e-5)
    assert jax.grad(lambda x: polynomial(x, 3).sum())(jnp.array([[2.0]])) == 1 + 4 + 12
    assert all(isinstance(f(rows[0]), jax.Array) for f in (standardize, polynomial))


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_model_of_standardised_columns_on_raw_ones(shape):
    table = pd.DataFrame(X, columns=list("abcd"))
    params, by = jl.Params(RNG.normal(size=(4, *shape)), RNG.normal(size=shape)), moments(table)
    raw = unstandardize(params, by)
    assert_allclose(jl.logits(raw, table.iloc[:, ::-1]), jl.logits(params, standardize(X, by)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: polynomial(np.ones((60_000, 784), bool), 3), "into 80,931,144.* GiB"),
        (lambda: polynomial_names(784, 50), "GiB"),
        (lambda: polynomial(X, 10**9), "at most 100"),
        (lambda: unstandardize(jl.Params(np.eye(4), np.ones(4), "binary"), moments(X)), "vmap"),
        (lambda: polynomial(X, 0), "at least 1"),
        (lambda: polynomial(np.float32([[1e20]])), "overflow float32"),
        (lambda: polynomial([[np.nan]]), "X is nan at row 0"),
        (lambda: moments([[1], [np.inf]]), "X is inf at row 1"),
        (lambda: moments(np.ones((0, 2))), "no rows"),
        (lambda: standardize(X[:, :2], moments(X)), "X has 2 columns"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
