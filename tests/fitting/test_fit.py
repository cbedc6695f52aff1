import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression

import jaxlogreg as jl
from tests.reference import LINE_SEARCHED, Reference, make_data

seeds = st.integers(0, 2**16)


def assert_same_model(a, b, atol=1e-8):
    assert_allclose(a.weights, b.weights, atol=atol)
    assert_allclose(a.bias, b.bias, atol=atol)


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_matches_scikit_learn(load, class_weight):
    X, y = load(return_X_y=True)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-13, class_weight=class_weight)
    peer.fit(X, y)
    total = len(y) + 2 * (y == 0).sum() * isinstance(class_weight, dict)
    params = jl.fit(X, y, l2=1 / total, class_weight=class_weight).params
    assert_allclose(params.weights.T, peer.coef_.squeeze(), atol=1e-7)
    assert_array_equal(jl.predict(params, X), peer.predict(X))


def test_matches_statsmodels_with_weights_offsets_and_probabilities():
    X, _ = make_data(200, 4)
    y, weight, offset = np.random.default_rng(0).random((3, 200))
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), offset, var_weights=weight)
    params = jl.fit(X, y, sample_weight=weight, offset=offset).params
    assert_allclose([params.bias, *params.weights], peer.fit(tol=1e-13).params, 1e-8)


def test_unpenalised_softmax_matches_statsmodels_and_sums_to_zero():
    X, y = make_data(300, 3, "softmax")
    params = jl.fit(X, y).params
    theta = np.vstack([params.bias, params.weights])
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False)
    assert_allclose(theta[:, 1:] - theta[:, :1], peer.params, 1e-7)
    assert_allclose(theta.sum(1), 0, atol=1e-12)


def test_one_vs_rest_is_one_binary_fit_per_class():
    X, y = make_data(100, 3, "softmax")
    params = jl.fit(X, np.array(list("abc"))[y], l2=0.1, family="multilabel").params
    for k in range(3):
        assert_allclose(params.weights[:, k], jl.fit(X, y == k, l2=0.1).params.weights, 1e-8)
    assert_allclose(jl.predict_proba(params, X).sum(1), 1)


def test_several_gaussian_targets_match_least_squares():
    X, _ = make_data(50, 3)
    y = np.random.default_rng(0).normal(1e4, 1, size=(50, 2))
    params = jl.fit(X, y, family="gaussian").params
    expected = np.linalg.lstsq(np.c_[X, np.ones(50)], y)[0]
    assert_allclose(np.vstack([params.weights, params.bias]), expected, 1e-8)


def test_constant_gaussian_target():
    result = jl.fit(make_data(50, 3)[0], np.full(50, 0.1), family="gaussian")
    assert result.converged
    assert_allclose([*result.params.weights, result.params.bias], [0, 0, 0, 0.1], atol=1e-14)


def poisson(z, y):
    return jnp.exp(z) - y * z


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binary", "softmax"])
def test_an_odd_number_of_rows_on_the_device(x64, family):
    X, y = make_data(20_001, 3, family)
    result = jl.fit(jnp.asarray(X), y, l2=1e-3)
    assert result.converged
    assert Reference(X, y, family, 1e-3).gap(jax.device_get(result.params)) < 1e-9
    assert_allclose(result.objective, jl.objective(result.params, X, y, l2=1e-3), 1e-12)


@pytest.mark.slow
def test_a_callers_loss_never_meets_a_target_of_its_padding():
    y = jnp.full(20_001, 2.0)

    def value(k):
        problem = jl.make_problem(y[:, None], y, family=lambda z, y: z**2 + k * jnp.log(y))
        return problem.value(jl.init_params(1))

    assert jax.jit(jax.grad(value))(1.0) == pytest.approx(np.log(2), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"l1": 0.01}, {"solver": jl.NewtonCG()}])
def test_a_row_of_no_weight_may_overflow_a_callers_loss(options):
    X = np.random.default_rng(0).normal(size=(200, 3))
    y, weights = np.random.default_rng(1).poisson(np.exp(X[:, 0] / 2 + 1)), np.arange(200) > 0
    X[0, 0] = 1e4

    def figures(X, y, weights):
        fit = partial(jl.fit, y=y, family=poisson, sample_weight=weights, **options)
        result = fit(X)
        with jax.enable_x64():
            slopes = jax.grad(jl.loss)(result.params, X, y, weights).weights
            pull = np.asarray(jax.grad(lambda X: fit(X).params.bias)(X)).sum()
        left_out = jl.leave_one_out(result, X, y, sample_weight=weights, max_refits=0)
        assert np.isfinite(left_out.leverage).all()
        return *result.params.weights, *np.asarray(slopes), pull, left_out.loss

    assert_allclose(figures(X, y, weights), figures(X[1:], y[1:], weights[1:]), atol=1e-5)


@pytest.mark.parametrize("name", LINE_SEARCHED)
def test_own_row_loss(name):
    X, _ = make_data(200, 3)
    y = np.random.default_rng(0).poisson(np.exp(X[:, 0] / 2 + 1))
    result = jl.fit(X, y, family=poisson, solver=LINE_SEARCHED[name])
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit()
    assert_allclose([result.params.bias, *result.params.weights], peer.params, atol=1e-4)
    assert_allclose(jl.loss(result.params, X, y), result.objective)


def test_own_row_loss_of_several_logits():
    X, y = make_data(100, 3, "softmax")
    own = jl.fit(X, y, l2=0.1, family=lambda z, k: -jax.nn.log_softmax(z)[k], num_classes=3)
    assert_allclose(own.params.weights, jl.fit(X, y, l2=0.1).params.weights, atol=1e-7)
    assert_allclose(jl.loss(own.params, X, y) + jl.penalty(own.params, l2=0.1), own.objective)


def test_own_row_loss_with_rows_of_no_curvature():
    X, y = make_data(100, 3)
    signs = 2 * y - 1
    result = jl.fit(X, signs, l2=0.1, family=lambda z, y: jax.nn.relu(1 - y * z) ** 2)
    slack = np.maximum(1 - signs * jl.logits(result.params, X), 0)
    assert_allclose(2 * (slack * signs) @ X / 100, 0.1 * result.params.weights, atol=1e-10)


@given(seed=seeds, family=st.sampled_from(["binary", "softmax"]))
def test_weights_are_repeated_rows_in_any_order(seed, family):
    X, y = make_data(100, 3, family, seed=seed)
    rng = np.random.default_rng(seed)
    counts = rng.permutation(np.arange(100) % 3)
    rows = rng.permutation(np.repeat(np.arange(100), counts))
    options = {"l2": 0.01, "class_weight": "balanced", "standardize": True}
    weighted = jl.fit(X, y, sample_weight=counts, **options)
    assert_same_model(weighted.params, jl.fit(X[rows], y[rows], **options).params)
    value = jl.objective(weighted.params, X, y, sample_weight=counts, **options)
    assert_allclose(value, weighted.objective, 1e-12)


@given(seed=seeds)
def test_standardize_is_a_fit_to_standardised_columns(seed):
    X, y = make_data(100, 3, seed=seed)
    X = (X + 5) * 10.0 ** np.random.default_rng(seed).integers(-8, 9, 3)
    ours = jl.fit(X, y, l2=0.1, standardize=True).params
    plain = jl.fit((X - X.mean(0)) / X.std(0), y, l2=0.1).params
    assert_allclose(ours.weights * X.std(0), plain.weights, atol=1e-8)


def test_a_probability_is_a_weighted_row_of_each_class():
    X, _ = make_data(50, 3)
    p = np.random.default_rng(0).random(50)
    rows = np.r_[X, X], np.repeat([0, 1], 50)
    hard = jl.fit(*rows, sample_weight=np.r_[1 - p, p], class_weight=[1, 4])
    assert_same_model(jl.fit(X, p, class_weight=[1, 4]).params, hard.params)


@pytest.mark.parametrize("name", LINE_SEARCHED)
def test_no_intercept(name):
    X, y = make_data(100, 3)
    X[:, 2] = 2  # With no bias, a constant column is a feature like any other.
    result = jl.fit(X, y, fit_intercept=False, solver=LINE_SEARCHED[name])
    assert result.params.bias == 0
    assert Reference(X, y, fit_intercept=False).gap(result.params) < 1e-9


@pytest.mark.parametrize("name", LINE_SEARCHED)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_a_start_at_which_every_row_is_saturated(name, dtype):
    X, y = make_data(100, 3)
    X[:, 2] = 2
    init = jl.Params(np.array([-3e6, 1e6, 5]), 1e5)
    result = jl.fit(X.astype(dtype), y, l2=1e-3, init=init, solver=LINE_SEARCHED[name])
    assert Reference(X, y, l2=1e-3).gap(result.params) < (1e-9 if dtype is np.float64 else 1e-4)


@pytest.mark.parametrize("name", ["Auto", "LBFGS"])
@pytest.mark.parametrize(("dtype", "huge"), [(np.float32, 1e9), (np.float64, 1e30)])
@pytest.mark.slow
def test_an_offset_that_rules_classes_out(name, dtype, huge):
    X, y = make_data(100, 3, "softmax")
    ruled_out = (np.random.default_rng(0).random((100, 3)) < 0.3) & (y[:, None] != np.arange(3))
    result = jl.fit(
        X.astype(dtype), y, l2=0.01, offset=-huge * ruled_out, solver=LINE_SEARCHED[name]
    )
    reference = Reference(X, y, "softmax", 0.01, offset=-1e3 * ruled_out)
    assert reference.gap(result.params) < (1e-9 if dtype is np.float64 else 1e-4)
    assert_allclose(result.params.bias.sum(), 0, atol=1e-6)


def test_a_monitor_cannot_silently_compare_indices_with_text():
    X, y = make_data(100, 3)
    with pytest.raises(ValueError, match="monitor is compiled"):
        jl.fit(X, np.array(["a", "b"])[y], monitor=lambda p: np.mean(jl.predict(p, X) == "b"))


def test_a_warm_start_keeps_the_class_order():
    X, y = make_data(100, 3)
    first = jl.fit(X, y, classes=[1, 0])
    again = jl.fit(X, y, init=first.params)
    assert (again.steps, again.params.classes) == (1, (1, 0))


def test_history_and_monitor_span_several_stretches():
    X, y = make_data(100, 3)
    frame, words = pd.DataFrame(X, columns=list("abc")), np.array(["no", "yes"])[y]

    def monitor(params):
        return {"loss": jl.loss(params, frame, words), "weights": params.weights}

    result = jl.fit(
        frame, words, solver=jl.GradientDescent(0.1), tol=0, max_steps=300, monitor=monitor
    )
    history, reference = result.history, Reference(X, y)
    assert (result.status, result.steps, history.batch_loss) == (jl.Status.MAX_STEPS, 300, None)
    assert_array_equal(history.passes, 2 + 2 * np.arange(301))
    assert_allclose(history.objective[[0, -1]], [np.log(2), result.objective])
    assert_allclose(history.monitor["loss"], history.objective)
    assert_array_equal(history.monitor["weights"][-1], result.params.weights)
    gradient = reference.gradient(reference.pack(result.params))
    assert_allclose(history.gradient_norm[-1], np.linalg.norm(gradient))
    assert jl.fit(X, y, history=False).history is None


def test_running_out_of_steps_warns_and_bounds_the_gap():
    X, y = make_data(100, 3)
    with pytest.warns(jl.ConvergenceWarning, match="in 5 steps. Raise max_steps"):
        result = jl.fit(X, y, solver=jl.GradientDescent(0.1), max_steps=5)
    assert result.status == jl.Status.MAX_STEPS
    assert 1 <= result.gap / Reference(X, y).gap(result.params) < 2


def test_divergence_leaves_finite_parameters():
    X, y = make_data(100, 3, "gaussian")
    with pytest.warns(jl.ConvergenceWarning, match="Lower the learning rate"):
        result = jl.fit(X, y, family="gaussian", solver=jl.GradientDescent(100.0))
    assert result.status == jl.Status.DIVERGED
    assert np.isfinite([*result.params.weights, *result.history.objective]).all()
    assert len(result.history.objective) == result.steps + 1


def test_a_tolerance_below_rounding_stalls():
    X, y = make_data(100, 3)
    with pytest.warns(jl.ConvergenceWarning, match="Use float64"):
        assert jl.fit(X.astype(np.float32), y, tol=1e-20).status == jl.Status.STALLED


@pytest.mark.slow
def test_progress_bar_only_if_asked_or_on_a_terminal(capsys):
    X, y = make_data(100, 3)
    jl.fit(X, y, solver=jl.LBFGS(memory=3))
    assert capsys.readouterr().err == ""
    jl.fit(X, y, progress=True)
    assert "step" in capsys.readouterr().err


def test_penalties_labels_and_row_counts_share_compilations(compilations):
    X, y = make_data(900, 11)
    for i, l2 in enumerate(np.logspace(-6, 1, 50)):
        jl.fit(X, np.array([i, 100])[y], l2=l2, tol=1e-10 * (i + 1), max_steps=50 + i)
    for n in range(800, 900, 2):
        jl.fit(X[:n], y[:n])
    assert 1 <= len(compilations) <= 3


def test_import_is_light_and_nothing_global_changes():
    script = """
import sys, warnings, jax, optax
before = dict(jax.config.values), list(warnings.filters)
import jaxlogreg as jl
assert not {"matplotlib", "pandas", "sklearn", "tqdm"} & set(sys.modules)
assert warnings.filters == before[1]
jl.fit([[0.0], [1.0]], [0, 1], l2=1.0)
assert before[0].items() <= jax.config.values.items()  # JAX adds options as its parts load.
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_family_that_cannot_separate_is_traced(x64):
    X, y = make_data(60, 4, "gaussian")
    weights = jax.jit(lambda X, y: jl.fit(X, y, family="gaussian").params.weights)(X, y)
    assert_allclose(weights, np.linalg.lstsq(np.c_[X, np.ones(60)], y)[0][:-1], atol=1e-8)
