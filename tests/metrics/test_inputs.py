import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg import metrics

Y, SCORES = np.array([0, 0, 1, 1, 1]), np.array([0.1, 0.6, 0.3, 0.7, 0.9])


def test_two_tied_rows():
    assert metrics.roc_auc([1, 0], [0.5, 0.5]) == 0.5
    assert metrics.best_threshold([1, 0], [0.5, 0.5]) == (0.5, pytest.approx(2 / 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predicting_at_a_returned_threshold_reproduces_its_score(dtype):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 2)).astype(dtype), rng.integers(2, size=500)
    params = jl.Params(np.array([1, -0.3], dtype), dtype(0.1))
    p = jl.predict_proba(params, X)
    for score, threshold in zip(*metrics.f_score_by_threshold(y, p), strict=True):
        assert metrics.f_score(y, jl.predict(params.with_threshold(threshold), X)) == score
    threshold, _ = metrics.cheapest_threshold(y, p, false_negative_cost=0)
    assert not jl.predict(params.with_threshold(threshold), 1e3 * X).any()


@pytest.mark.parametrize("pair", [(-1, 1), (1, 2), ("no", "yes"), (False, True), (0.0, 1.0)])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_any_two_labels(pair, container):
    y, predicted = (container([pair[int(i)] for i in rows]) for rows in (Y, SCORES > 0.2))
    assert metrics.roc_auc(y, SCORES) == pytest.approx(5 / 6)
    assert metrics.roc_auc(y, SCORES, classes=pair[::-1]) == pytest.approx(1 / 6)
    assert (metrics.precision(y, predicted), metrics.accuracy(y, predicted)) == (0.75, 0.8)


def test_a_categorical_sets_the_order_of_the_classes_as_in_fit():
    y = pd.Series(pd.Categorical(np.array(["well", "ill"])[Y], ["well", "ill"]))
    assert metrics.log_loss(y, SCORES) == metrics.log_loss(Y, SCORES)
    assert metrics.recall(y, ["ill"] * 5) == 1
    named = pd.DataFrame({"ill": SCORES, "well": 1 - SCORES})
    assert metrics.roc_auc(y, named) == metrics.roc_auc(Y, SCORES)


def test_two_columns_are_two_classes():
    both = np.c_[1 - SCORES, SCORES]
    for metric in metrics.average_precision, metrics.brier_score, metrics.log_loss:
        assert metric(Y, both) == pytest.approx(metric(Y, SCORES))
    one_hot = metrics.log_loss(np.eye(2)[Y], both, family="softmax")
    assert one_hot == pytest.approx(metrics.log_loss(Y, SCORES))


def test_labels_that_are_all_the_same():
    assert (metrics.recall([1, 1], [1, 1]), metrics.recall([0, 0], [0, 0])) == (1, 0)
    assert metrics.brier_score([True], [0.75]) == 1 / 16
    assert metrics.log_loss(["b"], [[0.5, 0.25, 0.25]], classes="abc") == np.log(4)


def test_a_class_that_never_occurs_is_left_out_of_the_macro_mean():
    assert metrics.recall([0, 2], [0, 2], average="macro", num_classes=3) == 1


def test_many_classes_need_no_confusion_matrix():
    labels = np.arange(300_000)
    assert metrics.f_score(labels, labels, average="macro") == 1
    with pytest.raises(ValueError, match=r"300,000 classes needs .* GiB"):
        metrics.confusion_matrix(labels, labels)


def test_scores_that_differ_in_the_last_digit_stay_apart_beside_traced_weights():
    scores = np.array([1, 1 + 2e-16])
    assert jax.vmap(lambda w: metrics.roc_auc([0, 1], scores, w))(jnp.ones((1, 2))) == 1


def test_float32_sums_of_millions_of_weights():
    y, weights = jnp.arange(4_000_000) % 2, jnp.full(4_000_000, 0.1)
    assert_allclose(jax.jit(metrics.confusion_matrix)(y, y, weights), 2e5 * np.eye(2), rtol=1e-5)


def test_bad_traced_values_give_nan_for_that_member_only():
    def scores(y, p, w):
        return jnp.array([metrics.roc_auc(y, p, w), metrics.log_loss(y, p, w)])

    y, p, w = (np.tile(values, (5, 1)) for values in (Y, SCORES, np.ones(5)))
    y[1, 0], p[2, 0], w[3, 0], y[4] = 2, np.nan, -1, 1
    values = jax.jit(jax.vmap(scores))(y, p, w)
    assert_array_equal(np.isnan(values), [[0, 0], [1, 1], [1, 1], [1, 1], [1, 0]])


def test_a_traced_setting_and_a_gradient():
    by_beta = jax.vmap(lambda beta: metrics.best_threshold(Y, SCORES, beta=beta).threshold)
    assert_allclose(by_beta(jnp.array([0.1, 10])), [0.7, 0.3])
    slopes = jax.grad(lambda p: metrics.log_loss(Y, p))(SCORES)
    assert_allclose(slopes, (SCORES - Y) / (SCORES * (1 - SCORES)) / 5, rtol=1e-5)


def test_results_are_jax_arrays_only_if_an_argument_is():
    assert type(metrics.roc_auc(Y, SCORES)) is np.float64
    assert isinstance(metrics.roc_curve(Y, jnp.array(SCORES)).thresholds, jax.Array)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.roc_auc(SCORES, Y), "y is 0.1 at row 0.*truth comes first"),
        (lambda: metrics.accuracy(Y, SCORES), "predicted is 0.1 .* not probabilities"),
        (lambda: metrics.accuracy(["0", "1"], [0, 1]), "different types"),
        (lambda: metrics.accuracy([0, 1], [0]), "2 rows, but predicted has 1"),
        (lambda: metrics.accuracy([], []), "n > 0"),
        (lambda: metrics.accuracy(["a", None], ["a", "a"]), "y is None at row 1"),
        (lambda: metrics.accuracy(np.eye(2), [0, 1]), "y has shape"),
        (lambda: metrics.accuracy(Y, Y, [0] * 5), "Every row has weight 0"),
        (lambda: metrics.accuracy(Y, Y, [1, 1]), "y has 5 rows, but sample_weight"),
        (lambda: metrics.accuracy(pd.Series(Y), pd.Series(Y)[::-1]), "different indexes"),
        (lambda: metrics.recall([0, 1, 2], [0, 1, 2]), 'Use "macro"'),
        (lambda: metrics.recall(["a"], ["a"]), "Pass classes="),
        (lambda: metrics.recall([0, 1], [0, 2], classes=[0, 1]), "predicted is 2 at row 1"),
        (lambda: metrics.f_score(Y, Y, beta=-1), "beta is -1"),
        (lambda: metrics.roc_auc([1, 1], [0, 1]), "no negative row"),
        (lambda: metrics.roc_auc([0, 1], [0, 1], [1, 0]), "no positive row"),
        (lambda: metrics.roc_auc([0, 1], [0, np.nan]), "scores is nan at row 1"),
        (lambda: metrics.roc_auc([0, 1, 2], [0, 1, 2]), "suits 2 classes"),
        (lambda: metrics.roc_curve([0, 1, 2], np.eye(3)), "one score a row"),
        (lambda: metrics.best_threshold([0, 1, 2], np.eye(3)), "not 3 classes"),
        (lambda: metrics.log_loss([1, 2], np.eye(3)[:2]), "classes=params.classes"),
        (lambda: metrics.log_loss([0, 1], [0.5, 2]), "no probability"),
        (lambda: metrics.log_loss([0, 1], np.ones((2, 2))), "sums to 2"),
        (lambda: metrics.log_loss(np.eye(2), np.eye(2)), 'pass family="softmax"'),
        (lambda: metrics.calibration_curve(Y, SCORES, strategy="even"), "strategy must be"),
        (lambda: jax.jit(lambda q: metrics.accuracy(["a"], q))(np.zeros(1, int)), "Pass classes"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
