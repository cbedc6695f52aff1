"""Every metric against scikit-learn, with ties and weights: eagerly, and under `jit` and `vmap`."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import calibration
from sklearn import metrics as sk

from jaxlogreg import metrics

N = 60


def draw(kind, seed):
    """The truth, probabilities with many ties, predictions and weights."""
    rng = np.random.default_rng(seed)
    if kind == "multiclass":
        y = rng.permutation(np.arange(N) % 4)
        p = rng.multinomial(12, [0.25] * 4, N) + 1 + 0.0
        p /= 16
        return y, p, p.argmax(1), rng.integers(1, 9, N) / 4
    shape = (N,) if kind == "binary" else (N, 3)
    y = rng.integers(2, size=shape)
    p = (rng.integers(1, 12, shape) + 4 * y) / 16
    return y, p, (p >= 0.5).astype(int), rng.integers(1, 9, N) / 4


def cases():
    """(kind, ours, theirs), each a function of y, p, predicted and weights."""
    for kind in "binary", "multiclass", "multilabel":
        count = {"num_classes": 4} if kind == "multiclass" else {}
        several = kind == "multilabel"

        def of_labels(ours, theirs, options=(), their_options=(), kind=kind):
            return pytest.param(
                kind,
                lambda y, p, q, w: ours(y, q, w, **dict(options)),
                lambda y, p, q, w: theirs(y, q, sample_weight=w, **dict(their_options)),
                id=f"{kind}-{ours.__name__}-{dict(options).get('average', '')}",
            )

        def of_scores(ours, theirs, options=(), their_options=(), kind=kind):
            return pytest.param(
                kind,
                lambda y, p, q, w: ours(y, p, w, **dict(options)),
                lambda y, p, q, w: theirs(y, p, sample_weight=w, **dict(their_options)),
                id=f"{kind}-{ours.__name__}-{dict(options).get('average', '')}",
            )

        yield of_labels(metrics.accuracy, sk.accuracy_score)
        confusion = sk.multilabel_confusion_matrix if several else sk.confusion_matrix
        yield of_labels(metrics.confusion_matrix, confusion, count)
        special = {"binary": ["binary"], "multilabel": ["samples"]}.get(kind, [])
        for average in [None, "macro", "micro", "weighted", *special]:
            ours, theirs = {"average": average} | count, {"average": average, "zero_division": 0}
            yield of_labels(metrics.precision, sk.precision_score, ours, theirs)
            yield of_labels(metrics.recall, sk.recall_score, ours, theirs)
            beta = {"beta": 2}
            yield of_labels(metrics.f_score, sk.fbeta_score, ours | beta, theirs | beta)
        for average in ["macro"] if kind == "binary" else [None, "macro", "micro", "weighted"]:
            options = {"average": average}
            rest = options | {"multi_class": "ovr"}
            yield of_scores(metrics.roc_auc, sk.roc_auc_score, options, rest)
            yield of_scores(metrics.average_precision, sk.average_precision_score, options, options)
        if several:
            yield of_scores(metrics.log_loss, summed(sk.log_loss), {"family": "multilabel"})
            yield of_scores(metrics.brier_score, summed(sk.brier_score_loss))
        else:
            yield of_scores(metrics.log_loss, sk.log_loss)
            yield of_scores(metrics.brier_score, sk.brier_score_loss)


def summed(metric):
    return lambda y, p, **options: sum(
        map(lambda a, b: metric(a, b, **options), y.T, p.T, strict=True)
    )


@pytest.mark.parametrize(("kind", "ours", "theirs"), list(cases()))
def test_eager(kind, ours, theirs):
    *data, weights = draw(kind, 0)
    for w in None, weights:
        assert_allclose(ours(*data, w), theirs(*data, w), rtol=1e-12)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_jit_of_vmap(kind):
    pairs = [case.values[1:] for case in cases() if case.values[0] == kind]
    batch = [draw(kind, seed) for seed in (1, 2)]

    def everything(y, p, q, weights):
        return [[ours(y, p, q, w) for w in (None, weights)] for ours, _ in pairs]

    results = jax.jit(jax.vmap(everything))(*map(np.stack, zip(*batch, strict=True)))
    for (_, theirs), (plain, weighted) in zip(pairs, results, strict=True):
        for i, (*data, weights) in enumerate(batch):
            assert_allclose(plain[i], theirs(*data, None), rtol=1e-5)
            assert_allclose(weighted[i], theirs(*data, weights), rtol=1e-5)


rows = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 8), st.integers(0, 3)), min_size=1, max_size=30
).map(lambda drawn: np.array([*drawn, (0, 3, 1), (1, 5, 2)]).T)


@given(rows)
def test_curves_with_weights_are_those_of_repeated_rows(table):
    y, scores, weights = table[0], table[1] / 8, table[2]
    repeated = y.repeat(weights), scores.repeat(weights)
    expected = sk.roc_curve(*repeated, drop_intermediate=False)
    assert_allclose(metrics.roc_curve(y, scores, weights), expected)
    precision, recall, thresholds = sk.precision_recall_curve(*repeated)
    expected = precision[::-1], recall[::-1], np.r_[np.inf, thresholds[::-1]]
    assert_allclose(metrics.precision_recall_curve(y, scores, weights), expected)
    for strategy in "uniform", "quantile":
        weighted = metrics.calibration_curve(y, scores, weights, bins=3, strategy=strategy)
        assert_allclose(weighted, metrics.calibration_curve(*repeated, bins=3, strategy=strategy))


@given(rows, st.sampled_from([0.5, 1, 2]))
def test_thresholds_against_trying_each(table, beta):
    y, scores, weights = table[0], table[1] / 8, table[2]

    def f_score(threshold):
        return metrics.f_score(y, scores >= threshold, weights, beta=beta)

    def cost(threshold):
        return np.average(((scores >= threshold) != y) * np.where(y, beta, 1), weights=weights)

    curve = metrics.f_score_by_threshold(y, scores, weights, beta=beta)
    assert_allclose(curve.f_score, list(map(f_score, curve.thresholds)))
    threshold, best = metrics.best_threshold(y, scores, weights, beta=beta)
    assert_allclose([f_score(threshold), best], max(map(f_score, scores)))
    threshold, least = metrics.cheapest_threshold(y, scores, weights, false_negative_cost=beta)
    assert_allclose([cost(threshold), least], min(map(cost, [*scores, np.inf])))


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration(strategy):
    rng = np.random.default_rng(0)
    p = rng.beta(1, 6, 1000).round(2)
    y = rng.random(1000) < p
    observed, predicted = calibration.calibration_curve(y, p, n_bins=10, strategy=strategy)
    curve = metrics.calibration_curve(y, p, strategy=strategy)
    assert_allclose(curve[:2], [predicted, observed])
    error = np.average(abs(observed - predicted), weights=curve.weight)
    assert_allclose(metrics.calibration_error(y, p, strategy=strategy), error)
    with jax.enable_x64():
        traced = jax.jit(lambda *data: metrics.calibration_curve(*data, strategy=strategy))
        for weights in None, np.ones(1000):
            whole = np.array(traced(y, p, weights))
            assert_allclose(whole[:, whole[2] > 0], curve)


def test_traced_curves_repeat_the_points_of_tied_rows():
    y, p, _, weights = draw("binary", 0)
    functions = metrics.roc_curve, metrics.precision_recall_curve, metrics.f_score_by_threshold
    curves = jax.jit(lambda *data: [function(*data) for function in functions])(y, p, weights)
    for function, curve in zip(functions, curves, strict=True):
        assert np.shape(curve)[1] == N + 1
        _, firsts = np.unique(-np.array(curve.thresholds), return_index=True)
        assert np.unique(curve, axis=1).shape[1] == len(firsts)
        assert_allclose(np.array(curve)[:, firsts], function(y, p, weights), rtol=1e-6)


@pytest.mark.parametrize("choose", [metrics.best_threshold, metrics.cheapest_threshold])
def test_one_threshold_per_label(choose):
    y, p, _, weights = draw("multilabel", 0)
    expected = np.transpose([choose(y[:, k], p[:, k], weights) for k in range(3)])
    assert_array_equal(choose(y, p, weights), expected)
    assert_allclose(jax.jit(choose)(y, p, weights), expected, rtol=1e-6)


def test_false_positive_rate():
    y, _, predicted, weights = draw("multiclass", 0)
    negatives = sk.multilabel_confusion_matrix(y, predicted, sample_weight=weights)[:, 0]
    rates = metrics.false_positive_rate(y, predicted, weights, average=None)
    assert_allclose(rates, negatives[:, 1] / negatives.sum(1))
    micro = metrics.false_positive_rate(y, predicted, weights, average="micro")
    assert_allclose(micro, negatives[:, 1].sum() / negatives.sum())
