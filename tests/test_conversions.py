"""The table in docs/penalties.md. glmnet's row is in glmnet/, and Spark's with its examples."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import jaxlogreg as jl
from tests.reference import make_data

# scikit-learn has renamed these arguments twice.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, Y = make_data(50, 5)


@pytest.mark.parametrize("ratio", [0.5, 1])
def test_scikit_learn(ratio):
    weights = np.arange(50) % 3 + 1
    theirs = LogisticRegression(C=0.2, l1_ratio=ratio, solver="saga", tol=1e-12, max_iter=10**5)
    theirs.fit(X, Y, weights)
    strength = 1 / (0.2 * weights.sum())
    ours = jl.fit(X, Y, strength * ratio, strength * (1 - ratio), sample_weight=weights).params
    assert_allclose(ours.weights, theirs.coef_[0], atol=1e-6)
    estimator = jl.sklearn.LogisticRegression(C=0.2, l1_ratio=ratio).fit(X, Y, weights)
    assert_allclose(estimator.coef_, theirs.coef_, atol=1e-6)
    assert_array_equal(estimator.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("ratio", [0, 1])
def test_liblinear_as_scikit_learn_bundles_it(ratio):
    theirs = LogisticRegression(C=0.5, l1_ratio=ratio, solver="liblinear", tol=1e-9, random_state=0)
    theirs.fit(X, Y)
    strength, with_ones = 1 / (0.5 * 50), np.c_[X, np.ones(50)]
    ours = jl.fit(with_ones, Y, strength * ratio, strength * (1 - ratio), fit_intercept=False)
    assert_allclose(ours.params.weights, [*theirs.coef_[0], *theirs.intercept_], atol=1e-5)


def test_statsmodels():
    model = sm.Logit(Y, sm.add_constant(X))
    theirs = model.fit_regularized(alpha=[0] + [2] * 5, acc=1e-14, disp=False).params
    ours = jl.fit(X, Y, l1=2 / 50).params
    assert_allclose([ours.bias, *ours.weights], theirs, atol=1e-5)
