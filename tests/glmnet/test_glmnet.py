"""Against the fits of R's glmnet 4.1-6 that make_fixtures.R stored."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import jaxlogreg as jl

DATA, FITS, VALIDATION = (
    pd.read_csv(Path(__file__).with_name(f"{name}.csv")) for name in ("data", "fits", "validation")
)
X = DATA.filter(like="X")
CASES = dict(list(FITS.groupby(["y", "alpha", "standardize", "extras"])))


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_paths(case):
    (y, alpha, standardize, extras), table = case, CASES[case]
    options = {"sample_weight": DATA["weight"], "offset": DATA["offset"]} if extras else {}
    factors = [0, 2, 1, 1, 0.5, 1.5, 1, 1] if extras else 1.0
    l1 = alpha * table["lambda"].unique()
    options |= {"l1_ratio": alpha, "standardize": standardize, "penalty_factor": factors}
    path = jl.fit_path(X, DATA[y], l1, tol=1e-13, **options)
    for fit, (_, rows) in zip(path, table.groupby("lambda", sort=False), strict=True):
        weights, bias = rows[X.columns].to_numpy().T.squeeze(), rows["bias"].to_numpy().squeeze()
        if (y, alpha) == ("four", 1):  # With an even number of classes, a lasso is not unique.
            expected = softmax(X.to_numpy() @ weights + bias, 1)
            assert_allclose(jl.predict_proba(fit.params, X), expected, atol=1e-5)
        else:
            assert_allclose(fit.params.weights, weights, atol=1e-5)
            assert_allclose(fit.params.bias, bias, atol=1e-5)
            assert_array_equal(fit.params.weights == 0, abs(weights) < 1e-9)


def test_cross_validation_and_the_largest_penalty():
    l1 = VALIDATION["lambda"].to_numpy()
    validation = jl.cross_validate(X, DATA["two"], DATA["fold"], l1=l1, standardize=True)
    assert_allclose(2 * validation.mean, VALIDATION["deviance"], rtol=1e-5)
    assert_allclose(2 * validation.std_error, VALIDATION["error"], rtol=1e-4)
    assert validation.best_index == VALIDATION["best"].argmax()
    assert validation.one_se_index == VALIDATION["one_se"].argmax()
    assert_allclose(jl.fit_path(X, DATA["two"], standardize=True).l1[0], VALIDATION["largest"])
