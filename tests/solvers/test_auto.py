"""The tuned path, on problems large enough to take it."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_digits

import jaxlogreg as jl
from bench import probe, sweep
from jaxlogreg.solvers import examination
from jaxlogreg.solvers.auto import first_try
from jaxlogreg.solvers.pooled import pays_to_pool
from jaxlogreg.solvers.quick_bounds import FromImportantRows, quick_bounds
from tests.reference import TOL, Reference, make_data

pytestmark = pytest.mark.slow


def assert_solves(X, y, family="binary", l2=0.0, most_passes=np.inf, **options):
    result = jl.fit(X, y, l2=l2, family=family, **options)
    gap = Reference(X, y, family, l2, options.get("sample_weight")).gap(result.params)
    assert gap <= result.gap + 1e-14 <= 10 * TOL[X.dtype.type]
    assert result.passes <= most_passes


@pytest.mark.parametrize("dtype", TOL)
def test_tall_data_takes_few_passes(dtype):
    X, y = make_data(100_000, 20, correlation=0.95)
    assert_solves(X.astype(dtype), y, most_passes=16)


@pytest.mark.parametrize("dtype", TOL)
def test_sorted_rows_rare_columns_and_outliers_do_not_fool_the_sample(dtype):
    X, y = make_data(100_000, 20)
    order = np.argsort(y)
    X, y = X[order], y[order]
    X[:, :3] = 0
    X[[5, 99_001, 99_002], 0] = 1
    X[[11, 12, 99_990], 1] = 1e6
    X[::2, 2] = 1
    X[77, 3] = 1e5
    assert_solves(X.astype(dtype), y, most_passes=70)


def test_rare_positives_and_uneven_weights():
    X, y = make_data(100_000, 20)
    y = y * (np.arange(len(y)) % 200 == 0)
    weight = np.random.default_rng(0).exponential(size=len(y)) ** 3
    assert_solves(X, y, sample_weight=weight, most_passes=50)


def test_nan_in_a_row_that_no_sample_holds():
    X, y = make_data(100_000, 20)
    X[99_999, 7] = np.nan
    with pytest.raises(ValueError, match="row 99999, column 7"):
        jl.fit(X, y)


@pytest.mark.parametrize(
    ("n", "d", "family", "width"),
    [
        (60_000, 6, "softmax", 3),
        (4000, 60, "softmax", 8),
        (20_000, 15, "multilabel", 3),
        (60, 900, "binary", 1),
        (60, 300, "softmax", 3),
    ],
    ids=["tall-softmax", "per-class", "multilabel", "wide", "wide-softmax"],
)
def test_each_model_of_the_hessian(n, d, family, width):
    X, y = make_data(n, d, family, width, correlation=0.9)
    assert_solves(X, y, family, l2=1 / n, most_passes=100)


@pytest.mark.parametrize(
    ("family", "dtype", "fit_intercept"),
    [("softmax", np.float32, True), ("softmax", float, False), ("multilabel", float, True)],
)
def test_many_classes_share_their_correlations_whatever_the_columns(family, dtype, fit_intercept):
    X, y = make_data(4000, 40, family, 16, correlation=0.95)
    rng = np.random.default_rng(0)
    X[:, 0], X[:, 1], X[:, 2] = rng.standard_cauchy(len(X)), rng.random(len(X)) < 0.002, 7
    X[:, 3], X[:, 4] = X[:, 5] + 50, 2 * X[:, 5]
    X, scale = X.astype(dtype), 2.0 ** rng.integers(-27, 28, 40)
    options = {"family": family, "l2": 1e-4 * scale**2, "fit_intercept": fit_intercept}
    scaled = X * scale.astype(dtype)
    assert pays_to_pool(jl.make_problem(scaled, y, **options))
    result = jl.fit(scaled, y, **options)
    params = jl.Params(result.params.weights * scale[:, None], result.params.bias)
    assert result.converged
    reference = Reference(X, y, family, 1e-4, fit_intercept=fit_intercept)
    assert reference.gap(params) <= 10 * TOL[X.dtype.type]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_linear_probe_takes_few_steps(form):
    X, y = map(np.asarray, probe.draw(6000, 200, 60))
    result, reference = jl.fit(form(X), y, l2=1 / 6000), Reference(X, y, "softmax", 1 / 6000)
    assert abs(reference.gradient(reference.pack(result.params))).max() < 1e-4
    assert result.steps <= 14  # Without the correlations, 32.


def test_wide_float32_columns_of_any_scale():
    X, y = make_data(50, 400)
    X = (X * np.logspace(-7, 7, 400)).astype(np.float32)
    result = jl.fit(X, y, l2=0.02)
    assert result.converged
    assert_allclose(result.objective, jl.fit(X.astype(float), y, l2=0.02).objective, atol=1e-8)


def test_rare_free_columns_do_not_hold_the_others_back():
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    rare = (rng.random((len(y), 100)) < 0.002) * rng.random((len(y), 100)) ** 4
    y = np.where(rng.random(len(y)) < 0.3, rng.integers(10, size=len(y)), y)
    fits = [jl.fit(np.c_[X, rare], y, l2=l2, tol=0, max_steps=60) for l2 in (0, 1e-6)]
    assert fits[0].objective < fits[1].objective


@pytest.mark.parametrize("dtype", TOL)
def test_an_unpenalised_fit_tells_collinear_columns_from_separating_ones(dtype, compilations):
    X, y = make_data(20_000, 240, correlation=0.9)
    X[:, 0] = 0
    X[np.r_[np.flatnonzero(y)[:2], np.flatnonzero(y == 0)[:2]], 0] = 1
    X[:, 1] = X[:, 2] = X[:, 2].round(2)
    assert_solves(X := X.astype(dtype), y)
    assert quick_bounds(jl.make_problem(X, y)) == (FromImportantRows(4096),)
    assert not [name for name in compilations if "probe" in name or "separation" in name]

    X[np.flatnonzero(y)[5], 1] += 1
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        jl.fit(X, y)


def test_an_almost_separable_softmax_is_proved_by_steps_and_not_by_a_long_search(monkeypatch):
    traits = "almost separable", 0.5, 0, "float32", "array", (0, 99), "none"
    X, y = sweep.task(sweep.Recipe(20_000, 12, 15, 0, *traits))[:2]
    search, were_brief = examination._seek_separation, []

    def watched(problem, coefficients, is_brief, finding):
        were_brief.append(bool(is_brief))
        return search(problem, coefficients, is_brief, finding)

    monkeypatch.setattr(examination, "_seek_separation", watched)
    assert_solves(X, y, "softmax")
    assert all(were_brief)


def test_rows_that_have_lost_their_curvature_are_not_taken_for_collinearity(x64):
    X, y = make_data(500, 3)
    X[:, 1] = X[:, 2]
    row, found = np.flatnonzero(y)[0], []
    for difference in 0, 1:
        X[row, 1] += difference
        params = jl.fit(X, y, sample_weight=(np.arange(500) != row) | (difference == 0)).params
        problem = jl.make_problem(X, y)
        point = problem.evaluate(jl.Params(params.weights + np.array([0, 60, -60]), params.bias))
        found.append(FromImportantRows(len(problem.weights)).prove(problem, point, 0))
    assert [(bool(gap < 1e-9), bool(has)) for gap, has in found] == [(True, True), (True, False)]


def test_unpenalised_with_no_room_for_a_hessian():
    X, y = make_data(6000, 100, "softmax", 30)
    result = jl.fit(X, y)
    reference = Reference(X, y, "softmax")
    assert result.converged
    assert abs(reference.gradient(reference.pack(result.params))).max() < 1e-6
    assert jl.fit(X, y, tol=0.1, init=result.params).converged

    X[:, 0] = 0
    X[:3, 0] = 1  # Only three rows have it, so most classes never do.
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        assert jl.fit(X, y).status == jl.Status.SEPARATED


@pytest.mark.parametrize(("solver", "classes"), [(jl.Auto(), 2), (jl.Newton(), 4)], ids=repr)
def test_no_copy_of_x(solver, classes):
    X = jax.ShapeDtypeStruct((1_000_000, 200), np.float32)
    y = jax.ShapeDtypeStruct((1_000_000,), np.int32)
    fit = jax.jit(lambda X, y: jl.fit(X, y, num_classes=classes, solver=solver, standardize=True))
    temporaries = fit.lower(X, y).compile().memory_analysis().temp_size_in_bytes
    assert temporaries < 0.5 * 4 * X.size


def test_far_rows_do_not_keep_their_columns_slow():
    rng, X = np.random.default_rng(0), sparse.random_array((3000, 3000), density=0.01, rng=0)
    X.data = abs(rng.standard_t(2, X.nnz))
    y = X @ rng.normal(size=3000) / 10 > rng.logistic(size=3000)
    result, reference = jl.fit(X, y, l2=0.1), Reference(X.toarray(), y, l2=0.1)
    assert abs(reference.gradient(reference.pack(result.params))).max() < 1e-5
    assert result.steps <= 12  # The first scales alone take 15.


def test_a_stale_row_space_model_is_renewed_for_the_price_of_its_factorisation():
    rng = np.random.default_rng(0)
    X = rng.standard_t(2.5, (360, 900))
    y = (X @ rng.standard_normal((900, 5))).argmax(1)
    assert_solves(X, y, "softmax", l2=1 / 360, most_passes=195)  # At the whole price, 226.


def test_a_wide_fit_that_plain_steps_cannot_finish_starts_again_with_a_model():
    rng, X = np.random.default_rng(0), sparse.random_array((1200, 1500), density=0.02, rng=0)
    X, y = X.multiply(10 ** rng.uniform(-3, 3, (1200, 1))), rng.random(1200) < 0.5
    assert first_try(jl.make_problem(X, y, l2=1e-7)) is not None
    result = jl.fit(X, y, l2=1e-7)
    assert result.steps > 128
    assert result.converged
    assert len(result.history.objective) == result.steps + 1


@pytest.mark.parametrize(("stretch", "most_passes"), [(1, 12), (1e4, 80)])
def test_a_tall_fit_from_a_start_of_the_callers_has_a_model_at_once(stretch, most_passes):
    X, y = make_data(200_000, 20, correlation=0.9)
    weights, start = np.random.default_rng(0).poisson(1, len(y)), jl.fit(X, y).params
    start = jl.Params(start.weights * stretch, start.bias)
    result = jl.fit(X, y, sample_weight=weights, init=start)
    assert Reference(X, y, weight=weights).gap(result.params) < 1e-9
    assert result.passes < most_passes
    assert result.history.objective[0] == pytest.approx(jl.loss(start, X, y, sample_weight=weights))


def test_an_easy_wide_fit_builds_no_model():
    X, y = make_data(500, 1900, correlation=0)
    auto, plain = (
        jl.fit(X.astype(np.float32), y, l2=2e-3, solver=solver)
        for solver in (jl.Auto(), jl.LBFGS())
    )
    assert auto.converged
    assert auto.steps == plain.steps
    assert auto.passes <= plain.passes


@pytest.mark.parametrize(
    ("shape", "density", "digits", "steps"),
    [((3000, 4000), 0.005, 4, range(1001, 6000)), ((750, 300), 0.04, 6, range(700))],
)
def test_rows_of_very_unequal_lengths_get_the_steps_that_they_need(shape, density, digits, steps):
    rng, l2, n = np.random.default_rng(0), 1e-7, shape[0]
    X = sparse.random_array(shape, density=density, rng=0)
    X = X.multiply(10 ** rng.uniform(-digits / 2, digits / 2, (n, 1))).tocsr()
    y = rng.random(n) < 0.5
    result = jl.fit(X, y, l2=l2, fit_intercept=False)
    assert result.converged
    assert result.steps in steps
    weights = result.params.weights
    gradient = X.T @ (expit(X @ weights) - y) / n + l2 * weights
    assert gradient @ gradient / (2 * l2) <= 1e-9 * result.objective


def test_the_higher_limit_on_steps_holds_wherever_it_costs_no_memory(x64):
    class Hasty(jl.Auto):
        max_steps = 2

    X, y = make_data(200, 3)
    fit = partial(jl.fit, X, y, solver=Hasty())
    assert fit().converged
    assert jax.jit(lambda l2: fit(l2=l2, history=False).converged)(0.1)
    assert jl.fit_path(X, y, l2=[1e-3, 1e-4], solver=Hasty()).converged.all()
    assert jax.jit(lambda l2: fit(l2=l2).steps)(0.1) == fit(tol=0).steps == 2
