import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxlogreg as jl
from jaxlogreg.sklearn import LogisticRegression
from tests.reference import make_data

pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")


def theirs(**options):
    return linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12, **options)


def test_scikit_learns_checks():
    results = check_estimator(LogisticRegression(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("family", ["binary", "softmax"])
@pytest.mark.parametrize(
    "options", [{}, {"C": 0.05, "class_weight": "balanced"}, {"C": 9, "class_weight": {0: 3}}]
)
def test_the_same_model_as_scikit_learn(family, options):
    X, y = make_data(50, 3, family)
    weights = np.random.default_rng(0).integers(1, 4, 50)
    ours, expected = (
        m.fit(X, y, weights) for m in (LogisticRegression(**options), theirs(**options))
    )
    assert_allclose(ours.coef_, expected.coef_, atol=1e-7, strict=True)
    assert_allclose(ours.intercept_, expected.intercept_, atol=1e-7, strict=True)
    for method in "decision_function", "predict_proba", "predict_log_proba", "predict":
        assert_allclose(getattr(ours, method)(X), getattr(expected, method)(X), atol=1e-6)


def test_alpha_is_one_over_c():
    X, y = make_data(50, 3)
    for alpha, C in (4, 0.25), (0, np.inf):
        by_alpha, by_c = LogisticRegression(alpha=alpha), LogisticRegression(C=C)
        assert_array_equal(by_alpha.fit(X, y).coef_, by_c.fit(X, y).coef_)
    assert_allclose(by_alpha.coef_[0], jl.fit(X, y).params.weights)


def test_grid_search_over_a_pipeline():
    iris = load_iris(as_frame=True)
    X, y = iris.data, iris.target_names[iris.target]
    grid = {"logisticregression__C": [0.01, 1, 100]}
    ours, expected = (
        GridSearchCV(make_pipeline(StandardScaler(), model), grid, scoring="neg_log_loss").fit(X, y)
        for model in (LogisticRegression(), theirs())
    )
    scores = [search.cv_results_["mean_test_score"] for search in (ours, expected)]
    assert_allclose(*scores, rtol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), expected.predict(X))


def test_its_result_can_be_saved_and_restarted(tmp_path):
    iris = load_iris(as_frame=True)
    X, y = iris.data, iris.target_names[iris.target]
    model = LogisticRegression(warm_start=True).fit(X, y)
    jl.save(tmp_path / "model", model.result_)
    assert_array_equal(jl.predict(jl.load(tmp_path / "model").params, X), model.predict(X))
    assert model.n_iter_[0] > 2 >= model.fit(X, y).n_iter_[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 1, "alpha": 1}, "not both"),
        ({"C": 0}, "C must be above 0"),
        ({"alpha": -1}, "alpha must be"),
        ({"l1_ratio": 2}, "l1_ratio must be"),
        ({"solver": "lbfgs"}, "solver must be a solver"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options).fit([[0], [1]], [0, 1])


def test_optional_libraries_load_on_first_use():
    code = """import sys, jaxlogreg
assert not {"sklearn", "matplotlib", "pandas", "tensorflow_datasets"} & set(sys.modules)
jaxlogreg.sklearn.LogisticRegression"""
    subprocess.run([sys.executable, "-c", code], check=True)
