import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlogreg as jl
from jaxlogreg.solvers.lbfgs import Pairs


@pytest.mark.parametrize("count", [0, 2, 4, 7], ids=["empty", "part", "full", "wrapped"])
def test_the_ring_applies_the_textbook_updates(x64, count):
    rng, identity = np.random.default_rng(0), np.eye(6)
    root, gradient = rng.normal(size=(6, 9)), rng.normal(size=(3, 2))
    steps = rng.normal(size=(count, 6))
    changes = steps @ root @ root.T + 0.1 * rng.normal(size=(count, 6))
    # What was there before a restart must not show, even if it overflowed.
    pairs = Pairs.empty(4, gradient).add(gradient, gradient).add(gradient, np.inf * gradient)
    for s, y in zip(steps, changes, strict=True):
        pairs = jax.jit(Pairs.add)(pairs, s.reshape(3, 2), y.reshape(3, 2))
    inverse = 2 * identity
    for s, y in zip(steps[-4:], changes[-4:], strict=True):
        left = identity - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    assert_allclose(pairs.solve(gradient, lambda v: 2 * v).ravel(), inverse @ gradient.ravel())


def test_few_steps_when_columns_far_outnumber_rows():
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 20_000), density=2e-3, rng=rng).tocsr() / 4
    result = jl.fit(X, rng.random(300) < 0.1, l2=3e-5, tol=1e-6, solver=jl.LBFGS())
    assert result.converged
    assert result.steps <= 14


@pytest.mark.slow
def test_a_tight_tol_brings_a_dear_model_forward():
    rng, n, parts = np.random.default_rng(0), 20_000, []
    for size in 800, 200:
        chances = (np.arange(size) + 5.0) ** -0.8
        level = rng.choice(size, n, p=chances / chances.sum())
        while size >= 3:  # Levels within levels, whose one-hot columns are collinear.
            parts.append(sparse.csr_array((np.ones(n), level, np.arange(n + 1)), (n, size)))
            level, size = rng.integers(0, size // 5 + 1, size)[level], size // 5 + 1
    X = sparse.hstack(parts).tocsr()
    logits = X @ rng.normal(size=X.shape[1])
    result = jl.fit(X, rng.logistic(size=n) < 2 * logits / logits.std(), l2=1 / n, tol=1e-13)
    assert result.converged
    assert result.steps < 120
