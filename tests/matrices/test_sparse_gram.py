"""Sparse X with so few entries in a row that its Hessians come from their pairs."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlogreg as jl
from bench.workloads import categories
from jaxlogreg.matrices import sparse as sparse_matrices
from tests.reference import Reference, lasso_gap

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU takes pairs")

gram = jax.jit(jl.Sparse.gram)


def assert_is_gram(found, X, weights, center):
    rows = np.c_[X - center, np.ones(len(X))]
    expected = np.stack([rows.T * column @ rows for column in weights.T], axis=1)
    roots = np.sqrt(abs(weights).T @ rows**2)
    assert (abs(found - expected) <= 1e-11 * roots.T[:, :, None] * roots[None]).all()


def awkward(rng):
    """Rows that are empty or full, and columns that are timestamps, empty or nearly all ones."""
    X = rng.normal(size=(300, 400)) * (rng.random((300, 400)) < 0.01)
    X[1], X[:, :2], X[:, 2], X[:, 3] = 1.5, 1.7e9 + rng.random((300, 2)), 1, 0
    X[:, 4] = rng.random(300) < 0.9
    X[0], X[2, 2] = 0, 0
    weights = rng.random((300, 2)) ** 8 * [1, -1]
    weights[0], weights[2] = 0, [1e-16, -1e-16]
    return X, weights, np.average(X, 0, weights[:, 0])


@given(seed=st.integers(0, 10**6), is_sample=st.booleans())
def test_it_keeps_the_digits_of_centred_columns(seed, is_sample):
    X, weights, center = awkward(np.random.default_rng(seed))
    with jax.enable_x64(True):
        matrix = jl.sparse(sparse.csr_array(X))
        if is_sample:
            rows = np.r_[0:300:2, 1, 1]
            matrix, X, weights = matrix.take(rows), X[rows], weights[rows]
        assert matrix.gram_share < 1
        assert_is_gram(np.asarray(gram(matrix, weights, center)), X, weights, center)


@pytest.mark.parametrize("entries", [1, 11])
def test_rows_that_are_alike_get_chunks_of_their_length(x64, entries):
    rng, n = np.random.default_rng(0), 140_000 // entries
    columns = rng.integers(200 // entries, size=(n, entries)) * entries + np.arange(entries)
    starts = np.arange(n + 1) * entries
    X = sparse.csr_array((rng.normal(size=columns.size), columns.ravel(), starts), (n, 200))
    X = sparse.vstack([X, np.ones((1, 200)), np.zeros((1, 200))])
    matrix, weights, w = jl.sparse(X), rng.random((n + 2, 1)), rng.normal(size=(200, 1))
    assert (matrix.chunks.size, matrix.gram_share < 1) == (entries, True)
    assert_allclose(jax.jit(jl.Sparse.times)(matrix, w), X @ w, atol=1e-12)
    assert_is_gram(np.asarray(gram(matrix, weights, w[:, 0])), X.toarray(), weights, w[:, 0])


def test_blocks_of_rows_add_up(x64, monkeypatch):
    monkeypatch.setattr(sparse_matrices, "MOST_ROWS", 47)
    X, weights, center = awkward(np.random.default_rng(0))
    found = jax.jit(lambda m: m.gram(weights, center))(jl.sparse(sparse.csr_array(X)))
    assert_is_gram(np.asarray(found), X, weights, center)


def test_equal_weights_on_many_rows_do_not_hide_collinear_columns(x64):
    n = 1_000_000
    levels = np.random.default_rng(0).integers(3, size=n)
    X = sparse.csr_array((np.ones(n), levels, np.arange(n + 1)), (n, 200))
    found = gram(jl.sparse(X), np.full((n, 1), 1 / n), X.mean(0))[:3, 0, :3]
    assert abs(np.linalg.eigvalsh(found)[0]) < 5e-14


@pytest.mark.slow
def test_a_fit_and_its_errors_are_those_of_statsmodels():
    X, y = categories(12_000, [3, 8, 200])[:2]
    assert jl.sparse(X).gram_share < 1
    result = jl.fit(X, y)
    with pytest.warns(jl.InferenceWarning, match="aliased"):
        errors = jl.infer(result, X, y).std_error.weights
    # Without a level of each categorical, the model is the same and nothing is aliased.
    theirs = sm.Logit(y, sm.add_constant(np.delete(X.toarray(), [0, 3, 11], 1))).fit(disp=0)
    assert result.converged
    assert result.objective == pytest.approx(-theirs.llf / len(y), 1e-9)
    assert np.isnan(errors[:-2]).all()
    assert_allclose(errors[-2:], theirs.bse[-2:], 1e-7)


@pytest.mark.slow
def test_a_lasso_and_leaving_one_out():
    X, y = categories(12_000, [3, 8, 200])[:2]
    result = jl.fit(X, y, l1=1e-4)
    weights, mean = result.params.weights, X.toarray().mean(0)
    centred = jl.Params(weights, result.params.bias + mean @ weights)
    assert result.converged
    assert lasso_gap(Reference(X.toarray() - mean, y), 1e-4, centred) < 1e-9
    ours, dense = (jl.leave_one_out(result, A, y) for A in (X, X.toarray()))
    assert_allclose(ours.logits, dense.logits, atol=1e-6)
