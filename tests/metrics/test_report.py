import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import metrics as sk

import jaxlogreg as jl
from tests.reference import make_data

WEIGHTS = np.random.default_rng(0).random(50)


def test_binary_report_of_a_fit_with_its_threshold():
    X, y = make_data(50, 3)
    result = jl.fit(X, np.array(["no", "yes"])[y]).with_threshold(0.3)
    report = jl.metrics.report(result, X, np.array(["no", "yes"])[y], WEIGHTS)
    p, weighted = expit(X @ result.params.weights + result.params.bias), {"sample_weight": WEIGHTS}
    assert_allclose(report.confusion_matrix, sk.confusion_matrix(y, p >= 0.3, **weighted))
    assert_allclose(report.accuracy, sk.accuracy_score(y, p >= 0.3, **weighted))
    assert_allclose(report.roc_auc, sk.roc_auc_score(y, p, **weighted))
    assert_allclose(report.log_loss, sk.log_loss(y, p, **weighted))
    assert_allclose(report.roc_curve, sk.roc_curve(y, p, drop_intermediate=False, **weighted))
    precision, recall, _ = sk.precision_recall_curve(y, p, **weighted)
    assert_allclose(report.best_threshold.value, max(2 * precision * recall / (precision + recall)))
    assert_array_equal(report.objective_history, result.history.objective)
    lines = [" ".join(line.split()) for line in str(report).splitlines()]
    assert {"positive class yes", f"ROC area {report.roc_auc:.4f}"} <= set(lines)
    assert f"steps of the fit {result.steps}" in lines


@pytest.mark.parametrize("family", ["softmax", "multilabel"])
def test_reports_of_several_logits_eagerly_and_traced(family):
    X, y = make_data(50, 3, family)
    params = jl.Params(np.eye(3), np.zeros(3), family)
    p = softmax(X, 1) if family == "softmax" else expit(X)
    predicted = p.argmax(1) if family == "softmax" else p >= 0.5
    for function in jl.metrics.report, jax.jit(jl.metrics.report):
        report = function(params, X, y, WEIGHTS)
        for average in None, "macro", "micro", "weighted":
            expected = sk.precision_recall_fscore_support(
                y, predicted, average=average, sample_weight=WEIGHTS
            )
            assert_allclose(getattr(report, average or "by_class")[:3], expected[:3], rtol=1e-5)
        area = sk.roc_auc_score(y, p, sample_weight=WEIGHTS, multi_class="ovr")
        assert_allclose(report.roc_auc, area, rtol=1e-5)
        assert "weighted mean" in str(report)


def test_an_absent_class_leaves_the_areas_undefined():
    report = jl.metrics.report(jl.Params([1.0], 0.0, classes="ab"), [[-1], [1]], ["a", "a"])
    assert report.accuracy == 0.5
    assert np.isnan([report.roc_auc, report.average_precision, *report.best_threshold]).all()
    assert "undefined" in str(report)


def test_names_stay_text():
    labels = pd.DataFrame(np.eye(2), columns=["two\nlines", "\x1b[2J"])
    params = jl.Params(np.eye(2), np.zeros(2), "multilabel", target_names=tuple(labels))
    text = str(jl.metrics.report(params, np.eye(2), labels))
    assert r"two\nlines" in text
    assert "\x1b" not in text


def test_a_softmax_of_a_one_hot_frame_is_judged_by_its_column_names():
    X, y = make_data(50, 3, "softmax")
    one_hot = pd.get_dummies(y + 1)
    result = jl.fit(X, one_hot, family="softmax", l2=0.01)
    expected = (jl.predict(result.params, X) == y + 1).mean()
    assert expected > 0.5
    assert [jl.metrics.report(result, X, truth).accuracy for truth in (y + 1, one_hot)] == [
        expected
    ] * 2
    with pytest.raises(ValueError, match="different indexes"):
        jl.metrics.report(result, pd.DataFrame(X), y + 1, pd.Series(WEIGHTS)[::-1])
