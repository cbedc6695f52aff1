"""Statuses against independent verdicts, on awkward random problems."""

import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import jaxlogreg as jl
from tests.reference import LINE_SEARCHED, TOL, Reference, make_data

pytestmark = pytest.mark.slow


def awkward_data(seed, family, traits):
    X, y = make_data(60, 6, family, seed=seed, correlation=0.99 if "correlated" in traits else 0.3)
    rng = np.random.default_rng(seed)
    if "heavy" in traits:
        X[:, 0] = rng.standard_cauchy(60)
    if "rare" in traits:
        X[:, 1] = rng.permutation(60) < rng.integers(1, 6)
    if "dummies" in traits:
        X[:, 2:4] = rng.choice(3, (60, 1), p=[0.05, 0.45, 0.5]) == [1, 2]
    if "copy" in traits:
        X[:, 5] = 2 * X[:, 4]
    scale = 2.0 ** rng.integers(-26, 27, 6) if "scaled" in traits else np.ones(6)
    return X, y, scale


def is_separable(reference):
    """A linear program: the most that all margins can rise while none falls."""
    X, y = reference.X / abs(reference.X).max(1, keepdims=True), reference.y
    rivals = [y - unit for unit in np.eye(3)] if reference.family == "softmax" else [2 * y - 1]
    margins = np.vstack([(X[:, :, None] * r[:, None, :]).reshape(60, -1) for r in rivals])
    return linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun < -1e-5


@pytest.mark.parametrize("dtype", TOL)
@pytest.mark.parametrize("family", ["binary", "softmax"])
@pytest.mark.parametrize("name", ["Auto", "LBFGS"])
@settings(max_examples=100)
@given(
    seed=st.integers(0, 2**16),
    traits=st.sets(st.sampled_from(["correlated", "heavy", "rare", "dummies", "copy", "scaled"])),
    l2=st.sampled_from([0, 1e-4, 1]),
)
def test_status_is_true(name, family, dtype, seed, traits, l2):
    X, y, scale = awkward_data(seed, family, traits)
    assume(family == "binary" or len(set(y)) == 3)
    X = X.astype(dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jl.ConvergenceWarning)
        scaled = X * scale.astype(dtype)
        result = jl.fit(scaled, y, l2=l2 * scale**2, solver=LINE_SEARCHED[name])
    reference = Reference(scaled, y, family, l2 * scale**2)
    assert np.isfinite(result.params.weights).all()
    if l2 == 0 and is_separable(Reference(X, y, family)):
        assert result.status == jl.Status.SEPARATED
    else:
        assert result.converged
        assert reference.gap(result.params) <= 10 * TOL[dtype]
