import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg.analysis.resamples import rank_test
from tests.reference import Reference, make_data

slow = pytest.mark.slow
X, Y = make_data(400, 2)


@pytest.mark.slow
def test_the_spread_is_the_sandwich_and_the_ends_are_percentiles():
    found = jl.bootstrap(pd.DataFrame(X, columns=["a", "b"]), np.array(["no", "yes"])[Y], level=0.9)
    model = sm.Logit(Y, np.c_[X, np.ones(400)]).fit(disp=0, cov_type="HC0")
    assert_allclose(found.std_error.weights, model.bse[:2], 0.08)
    assert_allclose(found.upper.weights, np.percentile(found.samples.weights, 95, axis=0))
    assert list(found.to_frame()["term"]) == ["bias", "a", "b"]


def test_any_statistic_sees_the_fit_to_its_own_resample():
    def statistic(params, weights):
        gap = Reference(X, Y, weight=weights).gap(params)
        return {"gap": gap, "rows": weights.sum(), "ratio": np.exp(params.weights)}

    found = jl.bootstrap(X, Y, statistic, with_weights=True)
    assert found.samples["gap"].max() < 1e-9
    assert (found.samples["rows"] == 400).all()
    assert list(found.to_frame()["statistic"]) == ["gap", "ratio[0]", "ratio[1]", "rows"]


def test_keys():
    first, again, other = (jl.bootstrap(X, Y, key=jax.random.key(k)).lower.bias for k in (1, 1, 2))
    assert first == again != other


def test_failures_are_counted_and_left_out():
    rare = np.isin(np.arange(400), [*np.flatnonzero(Y)[:3], *np.flatnonzero(1 - Y)[:3]])
    with pytest.warns(jl.ConvergenceWarning, match="of 1000 resamples failed "):
        found = jl.bootstrap(np.c_[X[:, 0], rare], Y)
    failed = found.failures[jl.Status.SEPARATED]
    assert 60 < failed < 140  # Either class's three rows are all missed with chance e⁻³.
    assert len(found.samples.bias) == 1000 - sum(found.failures.values())
    assert abs(found.samples.weights).max() < 6


@slow
def test_frequencies_and_groups():
    plain = jl.bootstrap(X, Y).std_error.weights
    assert_allclose(
        jl.bootstrap(X, Y, sample_weight=np.full(400, 4)).std_error.weights, plain / 2, 0.12
    )
    groups = np.arange(400).repeat(4)
    grouped = jl.bootstrap(X[groups], Y[groups], groups=groups)
    assert_allclose(grouped.std_error.weights, plain, 1e-6)
    with pytest.raises(ValueError, match="frequency_weights"):
        jl.bootstrap(X, Y, sample_weight=np.full(400, 0.5))


@slow
def test_batches_cover_the_count_exactly():
    X, y = make_data(30_000, 3, "softmax")
    found = jl.bootstrap(X, y, count=71, l2=0.01, standardize=True, class_weight="balanced")
    assert_array_equal(found.status, np.zeros(71))
    assert len(np.unique(found.samples.bias[:, 0])) == 71


@slow
def test_what_the_rows_do_not_determine_gets_no_interval():
    with pytest.raises(ValueError, match="follow from the columns before them: 'x2'"):
        jl.bootstrap(np.c_[X, X.sum(1)], Y)
    rare = np.arange(400) < 2
    with pytest.warns(jl.ConvergenceWarning, match="lacked a class or a level"):
        found = jl.bootstrap(np.c_[np.ones(400), rare], X[:, 0] + 9 * rare, family="gaussian")
    assert found.samples.weights[:, 1].min() > 5
    assert list(found.to_frame()["term"]) == ["x0", "x1"]


def test_a_level_counts_as_drawn_wherever_its_rows_are(x64):
    n = 20_000
    level = np.isin(np.arange(n), [0, 1])
    problem = jl.make_problem(np.c_[np.arange(n) % 7, level], np.arange(n) % 3 == 0)
    is_determined = rank_test(problem, np.ones(n), ["a", "b", "bias"], needs_all=True)
    resamples = np.ones((3, n))
    assert is_determined(resamples).all()
    resamples[1, 0] = resamples[2, :2] = 0
    assert is_determined(resamples).tolist() == [True, True, False]


@slow
def test_proportions_keep_their_binomial_spread():
    shares = np.random.default_rng(0).binomial(20, 1 / (1 + np.exp(-X[:, 0]))) / 20
    trials = {"sample_weight": np.full(400, 20)}
    expected = jl.infer(jl.fit(X, shares, **trials), X, shares, **trials).std_error.weights
    assert_allclose(jl.bootstrap(X, shares, **trials).std_error.weights, expected, 0.15)
