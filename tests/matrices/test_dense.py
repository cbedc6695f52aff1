import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import padded_length, upload


@pytest.mark.parametrize(
    "shape",
    [(7, 3), (7001, 61), (50_003, 61), (50_016, 61)],
    ids=["one-block", "few-blocks", "many-blocks", "slabs"],
)
@pytest.mark.parametrize("width", [1, 2])
def test_products_match_numpy(x64, shape, width):
    rng = np.random.default_rng(0)
    X, r = rng.normal(size=shape), rng.normal(size=(shape[0], width))
    w, c = rng.normal(size=(shape[1], width)), rng.normal(size=shape[1])
    matrix, rows = Dense(jax.numpy.asarray(X)), np.c_[X - c, np.ones(len(X))]
    assert_allclose(matrix.times(w), X @ w, atol=1e-9)
    assert_allclose(matrix.column_sums(r), X.T @ r, atol=1e-9)
    assert_allclose(matrix.column_squares(r, c), (X - c).T ** 2 @ r, atol=1e-9)
    assert_allclose(matrix.row_squares(w[:, 0], c), (X - c) ** 2 @ w[:, 0], atol=1e-9)
    r = abs(r) if width == 1 else r
    assert_allclose(matrix.gram(r, c)[:, -1], (rows.T * r[:, -1]) @ rows, atol=1e-9)


def test_column_sums_of_many_cells_transform_like_a_product(x64):
    rng = np.random.default_rng(0)
    X, R, w = rng.normal(size=(5003, 60)), rng.normal(size=(3, 5003, 1)), rng.normal(size=(60, 1))

    def sums(X, r):
        return Dense(X).column_sums(r)

    assert_allclose(jax.jit(sums)(X, R[0]), X.T @ R[0], atol=1e-9)
    assert_allclose(jax.jit(jax.vmap(sums, (None, 0)))(X, R), X.T @ R, atol=1e-9)
    in_x, in_r = jax.jit(lambda *both: jax.vjp(sums, *both)[1](w))(X, R[0])
    assert_allclose(in_x, R[0] @ w.T, atol=1e-9)
    assert_allclose(in_r, X @ w, atol=1e-9)


@pytest.mark.parametrize(("n", "k"), [(1000, 1), (300_007, 1), (90_001, 3), (301, 900)])
def test_round_trip_meets_each_row_once(x64, n, k):
    rng = np.random.default_rng(0)
    X, w, (shares, y) = rng.normal(size=(n, 5)), rng.normal(size=(5, k)), rng.random((2, n))

    def respond(products, shares, y):
        return (shares * y)[:, None] * products, products + 1, (shares * y).sum()

    sums, kept, total = jax.jit(lambda X: Dense(X).round_trip(w, respond, shares, y))(X)
    assert_allclose(sums, X.T @ ((shares * y)[:, None] * (X @ w)))
    assert_allclose(kept, X @ w + 1, atol=1e-12)
    assert_allclose(total, shares @ y)


@pytest.mark.parametrize("width", [1, 3])
def test_a_mirrored_gram_matches_numpy(x64, width):
    rng = np.random.default_rng(0)
    X, r, c = rng.normal(size=(1101, 170)), rng.random((1101, width)), rng.normal(size=170)
    rows = np.c_[X - c, np.ones(len(X))]
    expected = np.stack([(rows.T * weights) @ rows for weights in r.T], axis=1)
    assert_allclose(jax.jit(Dense.gram)(Dense(X), r, c), expected, atol=1e-9)


@pytest.mark.parametrize(("n", "d"), [(50, 50_003), (171, 400)], ids=["blocks", "mirrored"])
def test_kernel_matches_numpy(x64, n, d):
    rng = np.random.default_rng(0)
    X, (a, c) = rng.normal(size=(n, d)), rng.random((2, d))
    assert_allclose(Dense(X).kernel(a, c), (X - c) * a @ (X - c).T, atol=1e-9)


@pytest.mark.parametrize("n", [5, 200_001])
def test_constant_columns_ignore_unmarked_rows(n):
    X, among = np.full((n, 3), 0.1, np.float32), np.arange(n) > 0
    X[0, 0] = X[-1, 1] = 5
    constant, row = jax.jit(Dense.constant_columns)(Dense(X), among)
    assert_array_equal(constant, [True, False, True])
    assert_array_equal(row, X[1])


@given(st.integers(64, 10**9))
def test_padding_is_modest(n):
    assert n <= padded_length(n) <= n * (1.25 if n < 8192 else 1.032)
    assert n <= padded_length(n, 2000) <= n * (1.25 if n <= 1024 else 1.063)


@pytest.mark.parametrize("n", [3, 700_001])
def test_upload_is_a_private_padded_copy(n):
    X = np.arange(8.0 * n, dtype=np.float32).reshape(n, 8)
    uploaded, expected = upload(X.__getitem__, X.shape, np.float32, n + 2), X[np.r_[:n, 0, 0]]
    X[:] = -1
    assert_array_equal(uploaded, expected)


def test_upload_turns_wide_fortran_rows():
    X = np.arange(700 * 1100.0).reshape(1100, 700).T
    assert_array_equal(upload(X.__getitem__, X.shape, np.float32, 700), X)
