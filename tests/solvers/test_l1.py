import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlogreg as jl
from bench.objectives import largest_l1
from jaxlogreg.solvers.gram_rung import GramRung
from jaxlogreg.solvers.working_sets import ladder
from tests.reference import SOLVERS, TOL, Reference, lasso_gap, make_data, violation

L1_SOLVERS = [jl.Auto(), jl.FISTA()]
both = pytest.mark.parametrize("solver", L1_SOLVERS, ids=repr)


@pytest.mark.parametrize("solver", [*L1_SOLVERS, jl.ProximalNewton()], ids=repr)
@pytest.mark.slow
def test_a_feature_with_no_gradient_at_the_start_enters_later(solver):
    X, y = [[1, 4], [2, 1], [3, 3], [4, 2]], [0, 0, 1, 1]
    result = jl.fit(X, y, l1=0.1, solver=solver, tol=1e-13)
    assert_allclose(
        [*result.params.weights, result.params.bias], [2.02422, 0.07529, -5.22612], atol=1e-5
    )
    assert result.objective == pytest.approx(jl.objective(result.params, X, y, l1=0.1))
    assert result.history.gradient_norm[-1] < 1e-6


@pytest.mark.parametrize(
    ("family", "solver"),
    [(f, jl.Auto()) for f in ("binary", "softmax", "multilabel", "gaussian")]
    + [("softmax", jl.FISTA())],
    ids=str,
)
@pytest.mark.slow
def test_every_family_with_weights_offsets_and_strengths_by_feature(family, solver):
    X, y = make_data(50, 5, family)
    rng = np.random.default_rng(0)
    X, weight = X * [1, 1e3, 1e-3, 1, 1] + [0, 0, 0, 100, 0], rng.integers(0, 4, 50)
    offset = rng.normal(size=(50, 3) if family in ("softmax", "multilabel") else 50)
    l1, l2 = np.array([0, 30, 2e-5, 0.02, 10]), np.array([0, 0, 0, 0.1, 0])
    result = jl.fit(X, y, l1, l2, family, sample_weight=weight, offset=offset, solver=solver)
    assert result.converged
    assert lasso_gap(Reference(X, y, family, l2, weight, offset), l1, result.params) < 1e-9
    assert result.selected[0] == 0
    assert 4 not in result.selected


def test_a_row_loss_of_ones_own():
    X, _ = make_data(50, 5)
    counts = np.random.default_rng(0).poisson(np.exp(2 + X[:, 0] / 2))
    result = jl.fit(X, counts, l1=1.0, family=lambda z, y: jnp.exp(z) - y * z)
    gradient = (np.exp(jl.logits(result.params, X)) - counts) @ X / 50
    active = result.params.weights != 0
    assert_allclose(gradient[active], -np.sign(result.params.weights[active]), 1e-7)
    assert 0 < abs(gradient[~active]).max() < 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@given(seed=st.integers(0, 10**6), power=st.floats(-4, 0), ridge=st.sampled_from([0, 0, 1e-3]))
def test_converged_keeps_its_promise(dtype, seed, power, ridge):
    rng = np.random.default_rng(seed)
    X, y = make_data(30, 12, seed=seed, correlation=rng.choice([0, 0.9, 0.99]))
    X[:, 1], X[:, 2], y[:2] = X[:, 0], rng.random(30) < 0.1, [0, 1]
    X = (X * 10.0 ** rng.integers(-3, 4, 12)).astype(dtype)
    l1, l2 = 10**power * X.std(0).clip(1e-3), ridge * X.var(0)
    result = jl.fit(X, y, l1=l1, l2=l2)
    assert result.converged
    assert lasso_gap(Reference(X, y, l2=l2), l1, result.params) <= 10 * TOL[dtype]


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_reported_gap_is_a_bound_before_convergence(steps):
    X, y = make_data(30, 12)
    result = jl.fit(X, y, l1=0.02, tol=0, max_steps=steps)
    assert 1e-12 < lasso_gap(Reference(X, y), 0.02, result.params) <= result.gap


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "l1"), [((30_000, 60), 1e-3), ((12_000, 100), 1e-2)])
def test_a_gram_matrix_of_a_sample_proves_a_true_bound(shape, l1):
    X, y = make_data(*shape, correlation=0.9)
    X[:, 0], l2 = np.arange(len(X)) < 5, 1e-4
    assert ladder(jl.make_problem(X, y, l1=l1))[0].rows < len(X) / 3
    best = jl.fit(X, y, l1, l2, tol=0, max_steps=30)
    assert violation(Reference(X, y, l2=l2), l1, best.params) < 1e-7
    fits = [jl.fit(X, y, l1, l2, tol=0, max_steps=steps) for steps in range(1, 15)]
    assert all(1 - best.objective / fit.objective <= fit.gap + 1e-14 for fit in fits)
    # The bound from the slope alone falls only as the root of the true gap.
    assert all(fit.gap < 1e-10 for fit in fits if fit.objective < best.objective * (1 + 1e-14))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "family", "l1", "dtype"),
    [
        ((60, 5000), "binary", 0.01, np.float64),
        ((60, 5000), "gaussian", 0.01, np.float32),
        ((40_000, 100), "binary", 1e-3, np.float64),
        ((40_000, 100), "binary", 1e-4, np.float32),
        ((2000, 400), "softmax", 1e-3, np.float64),
    ],
)
def test_each_kind_of_working_set(shape, family, l1, dtype):
    X, y = make_data(*shape, family)
    X[:, 0] = np.arange(len(X)) < 5  # A sample is apt to miss it.
    result = jl.fit(X.astype(dtype), y, l1=l1, family=family)
    assert result.converged
    assert result.steps < 60
    # In float32, `tol` bounds the gap but leaves slopes as large as a faint penalty.
    best = jl.fit(X, y, l1=l1, family=family)
    assert violation(Reference(X, y, family), l1, best.params) < 1e-3
    assert jl.objective(result.params, X, y, l1=l1) <= best.objective * (1 + TOL[dtype])


@pytest.mark.parametrize("shape", [(30, 12), pytest.param((40, 600), marks=pytest.mark.slow)])
def test_nearly_equal_columns_and_a_faint_penalty(shape):
    X, y = make_data(*shape, "gaussian", correlation=0.999)
    X[:, 1] = X[:, 0]
    result = jl.fit(X**3, y, l1=1e-3, family="gaussian", max_steps=50)
    assert violation(Reference(X**3, y, "gaussian"), 1e-3, result.params) < 1e-3


@pytest.mark.parametrize(
    ("X", "largest_gram"),
    [
        (np.eye(3000, 2000), 1024),
        (np.eye(100, 2000), 64),
        (sparse.eye_array(20_000, 200_000, format="csr"), 0),
    ],
    ids=["tall", "wide", "sparse"],
)
def test_a_ladder_ends_with_every_column_and_keeps_its_gram_matrices_small(X, largest_gram):
    rungs = ladder(jl.make_problem(X, np.arange(X.shape[0]) % 2, l1=1.0))
    assert rungs[-1].size == X.shape[1]
    assert max(rung.size * isinstance(rung, GramRung) for rung in rungs) == largest_gram


@pytest.mark.slow
def test_products_find_nearly_as_many_weights_as_rows_in_few_passes():
    X, y = make_data(300, 3000, correlation=0)
    X = X * (np.random.default_rng(0).random(X.shape) < 0.01)
    l1 = 0.005 * largest_l1(X, y)
    result = jl.fit(sparse.csr_array(X), y, l1=l1)
    assert violation(Reference(X, y), l1, result.params) < 1e-6
    assert len(result.selected) > 150
    assert result.passes < 900


@both
@pytest.mark.filterwarnings("ignore::jaxlogreg.ConvergenceWarning")
def test_only_free_features_can_separate(solver):
    X, y = [[-2, 1], [-1, 0], [1, 1], [2, 0]], [0, 0, 1, 1]
    assert jl.fit(X, y, l1=[0, 0.1], solver=solver).status == jl.Status.SEPARATED
    assert jl.fit(X, y, l1=[0.1, 0], solver=solver).converged


def test_a_far_outlier_and_a_timestamp():
    x, y = np.r_[0, 0, 0, 0, 1, 1, 1, 1.0], np.r_[0, 0, 0, 1, 0, 1, 1, 1]
    weight = np.log((3 - 0.08) / (1 + 0.08)) * 2  # Where the slope is l1.
    assert_allclose(jl.fit(x[:, None] + 1.7e9, y, l1=0.01).params.weights, weight, 1e-5)
    result = jl.fit(np.r_[x, 1e12][:, None], np.r_[y, 1], l1=0.01 * 8 / 9)
    assert result.converged
    assert_allclose(result.params.weights, weight, 1e-5)


@both
@pytest.mark.slow
def test_jit_and_vmap_over_l1_with_a_zero_and_a_bad_member(solver):
    X, y = make_data(50, 5)
    strengths = jnp.array([0, 0.05, 10, -1])
    fits = jax.jit(jax.vmap(lambda l1: jl.fit(X, y, l1=l1, solver=solver, history=False)))(
        strengths
    )
    assert_array_equal(fits.status, [jl.Status.CONVERGED] * 3 + [jl.Status.INVALID_INPUT])
    for l1, weights in zip(strengths[:3].tolist(), np.array(fits.params.weights), strict=False):
        expected = jl.fit(X, y, l1=l1).params.weights
        assert_allclose(weights, expected, atol=1e-4)
        assert_array_equal(weights == 0, expected == 0)


@pytest.mark.slow
def test_fista_with_no_l1_and_both_in_a_race():
    X, y = make_data(50, 5)
    assert Reference(X, y, l2=0.01).gap(jl.fit(X, y, l2=0.01, solver=jl.FISTA()).params) < 1e-9
    race = jl.compare(X * [1, 10, 100, 1, 1], y, l1=0.01)
    assert race.optimum == pytest.approx(jl.fit(X * [1, 10, 100, 1, 1], y, l1=0.01).objective)
    assert all(curve.reached for curve in race.curves.values())
    assert race["Proximal Newton"].steps[-1] < race["FISTA"].steps[-1]


@pytest.mark.parametrize("name", [name for name in SOLVERS if name != "Auto"])
def test_other_solvers_name_those_that_handle_l1(name):
    with pytest.raises(ValueError, match=r"cannot handle an L1.*ProximalNewton\(\) or FISTA"):
        jl.fit([[0], [1]], [0, 1], l1=0.1, solver=SOLVERS[name])


@pytest.mark.slow
def test_a_dense_fit_stays_with_a_gram_matrix_that_can_hold_its_weights(data_file):
    X, y = jl.datasets.load_idx(data_file("mnist"))
    X, y = X[np.isin(y, [3, 5, 8])].astype(float), y[np.isin(y, [3, 5, 8])]
    l1 = 0.02 * largest_l1(X, np.searchsorted([3, 5, 8], y))
    result = jl.fit(X, y, l1=l1)
    assert violation(Reference(X, y, "softmax"), l1, result.params) < 1e-6
    assert result.passes < 100  # By products with X, 390.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mix", "most_passes"),
    [
        (lambda X: X / np.arange(1, 101) ** 0.7 @ np.linalg.qr(X[:100])[0], 400),
        (lambda X: X + np.roll(X, 1, 1) + np.roll(X, 2, 1), 1000),
    ],
    ids=["embedding", "smoothed"],
)
def test_many_classes_on_correlated_columns_take_few_passes(mix, most_passes):
    X, y = make_data(6000, 100, "softmax", width=12)
    X = mix(X)
    X[:, 0], X[:, 1] = np.arange(len(X)) < 5, 7
    result = jl.fit(X, y, l1=2e-4)
    assert result.converged
    assert violation(Reference(X, y, "softmax"), 2e-4, result.params) < 1e-6
    assert result.passes < most_passes
