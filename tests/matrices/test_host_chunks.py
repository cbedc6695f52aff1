"""Solvers reach X only through `Matrix`, so they also run on one that no compiled loop can hold."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlogreg as jl
from tests.reference import SOLVERS, Reference, make_data

pytestmark = pytest.mark.slow


@jax.tree_util.register_static
class HostChunks(jl.Matrix):
    """NumPy chunks, read by NumPy. Any tracer that reached them would raise."""

    on_host = True

    def __init__(self, X):
        self.slices = [slice(start, start + len(X) // 3) for start in range(0, len(X), len(X) // 3)]
        self.chunks = [X[rows].copy() for rows in self.slices]
        self.reads = 0

    @property
    def shape(self):
        return sum(map(len, self.chunks)), self.chunks[0].shape[1]

    @property
    def dtype(self):
        return self.chunks[0].dtype

    def _stack(self, function, *arguments):
        self.reads += 1
        return jnp.concatenate([function(x, *map(np.asarray, arguments)) for x in self.chunks])

    def _sum(self, function, per_row, *arguments):
        self.reads += 1
        per_row, *arguments = map(np.asarray, (per_row, *arguments))
        parts = zip(self.chunks, self.slices, strict=True)
        return jnp.asarray(sum(function(x, per_row[rows], *arguments) for x, rows in parts))

    def times(self, weights):
        return self._stack(np.matmul, weights)

    def row_squares(self, column_weights, center):
        return self._stack(lambda x, a, c: (x - c) ** 2 @ a, column_weights, center)

    def column_sums(self, row_weights):
        return self._sum(lambda x, r: x.T @ r, row_weights)

    def column_squares(self, row_weights, center):
        return self._sum(lambda x, r, c: (x - c).T ** 2 @ r, row_weights, center)

    def gram(self, row_weights, center):
        def products(x, r, c):
            rows = np.c_[x - c, np.ones(len(x))]
            return np.einsum("ni,nk,nj->ikj", rows, r, rows, optimize=True)

        return self._sum(products, row_weights, center)

    def kernel(self, column_weights, center):
        raise AssertionError("Tall data needs no n × n matrix.")

    def constant_columns(self, among):
        row = self.take(np.argmax(np.asarray(among))[None]).values[0]
        return self._sum(lambda x, r, row: (x[r] != row).sum(0), among, row) == 0, row

    def take(self, rows):
        places = zip(*np.divmod(np.asarray(rows), len(self.chunks[0])), strict=True)
        return jl.Dense(jnp.asarray(np.stack([self.chunks[i][j] for i, j in places])))


def both_ways(X, y, **model):
    in_memory = jl.make_problem(X, y, **model)
    chunks = HostChunks(np.asarray(in_memory.matrix.values))
    return in_memory, replace(in_memory, matrix=chunks, summary=None)


@pytest.mark.parametrize("name", SOLVERS)
def test_same_steps_from_the_host(name):
    X, y = make_data(96, 3, "softmax")
    in_memory, chunked = both_ways(X, y, l2=0.3)
    expected, result = (
        jl.solve(problem, SOLVERS[name], tol=1e-6) for problem in (in_memory, chunked)
    )
    assert result.converged
    assert Reference(X, y, "softmax", 0.3).gap(result.params) < 1e-5
    assert_allclose(result.history.objective, expected.history.objective, 1e-10)


@pytest.mark.parametrize("name", SOLVERS)
def test_the_count_of_passes_is_true(name):
    _, chunked = both_ways(*make_data(96, 3, "softmax"), l2=0.01)
    result = jl.solve(chunked, SOLVERS[name], tol=0, max_steps=3)
    assert result.passes == chunked.matrix.reads - 1  # One finds the constant columns.


def test_minibatches_from_the_host():
    solver = jl.Optax(optax.sgd(0.1), batch_size=40)
    results = [jl.solve(p, solver, tol=0, max_steps=2) for p in both_ways(*make_data(96, 3))]
    assert_allclose(results[1].params.weights, results[0].params.weights, 1e-10)


def test_tuned_path_from_the_host():
    X, y = make_data(30_720, 20, correlation=0.9)
    X[:, 0] = np.isin(np.arange(len(y)), np.r_[np.flatnonzero(y)[1:3], np.flatnonzero(1 - y)[1:3]])
    result = jl.solve(both_ways(X, y)[1])
    assert result.converged
    assert Reference(X, y).gap(result.params) < 1e-9


def test_separation_from_the_host():
    X, _ = make_data(96, 3)
    assert jl.solve(both_ways(X, X[:, 0] > 0)[1]).status == jl.Status.SEPARATED
