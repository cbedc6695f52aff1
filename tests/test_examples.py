"""Each example, against its published result where it has one."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score

import jaxlogreg as jl
from tests.reference import make_data

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))

    yield run
    plt.close("all")


def test_compare_solvers(run, tmp_path, capsys):
    race = run("compare_solvers", tmp_path / "race.png")["race"]
    assert all(curve.reached for curve in race.curves.values())
    assert race["Newton"].steps[-1] < 10 < 100 < race["Gradient descent"].steps[-1]
    assert str(race) in capsys.readouterr().out
    assert (tmp_path / "race.png").read_bytes().startswith(b"\x89PNG")


def test_mnist(run, data_file):
    found = run("mnist_sgd", data_file("mnist"))
    recipe, X, y = found["recipe"], found["X_test"], found["y_test"]
    assert_allclose(recipe.history.batch_loss[[1, 2, 25]], [1.184, 0.665, 0.334], atol=0.005)
    right = (X @ recipe.params.weights + recipe.params.bias).argmax(1) == y
    assert right[:3000].mean() == pytest.approx(0.8887, abs=0.005)
    assert recipe.history.monitor[25] == pytest.approx(right.mean(), abs=2e-4)
    assert found["best"].converged
    assert found["test_accuracy"](found["best"].params) > 0.92


def test_titanic(run, data_file):
    found = run("titanic_sgd", data_file("titanic/train.csv"))
    assert 0.49 < found["losses"].min() < found["losses"].max() - 0.2 < 1.47
    assert found["best"].converged
    assert found["best"].objective < 0.46
    assert found["report"].accuracy > 0.78


def test_random_labels(run):
    found = run("random_labels")
    assert found["agreement"] == 1
    for result in found["recipe"], found["best"]:
        assert_allclose(result.params.weights, found["theirs"].coef_[0], atol=1e-5)


def test_least_squares(run):
    found = run("least_squares_sgd")
    sgd, best = found["results"].values()
    assert_allclose(
        [sgd.objective, *sgd.params.weights, sgd.params.bias], [0.08, 0.28, 0.581], 1e-3
    )
    assert_allclose(
        [*best.params.weights, best.params.bias], np.polyfit(*found["X"].T, found["y"], 1)
    )


def test_wine(run, tmp_path):
    reports = run("wine_boundaries", tmp_path / "wine.png")["reports"]
    assert len(reports) == 4
    assert min(min(r.accuracy, *r.macro[:2]) for r in reports.values()) > 0.85
    assert (tmp_path / "wine.png").read_bytes().startswith(b"\x89PNG")


def test_iris(run):
    found = run("iris_network")
    assert found["accuracy"] >= 0.98
    assert isinstance(found["network"]["head"], jl.Params)


def test_spark_binomial(run, data_file):
    found = run("spark_binomial", data_file("spark/sample_libsvm_data.txt"))
    history = found["reports"]["binary"].objective_history
    assert history[0] == pytest.approx(0.6833149136, abs=1e-9)
    assert history[-1] == pytest.approx(0.5731, abs=1e-4)
    for family, result in found["results"].items():
        report, predicted = found["reports"][family], jl.predict(result.params, found["X"])
        assert report.roc_auc == pytest.approx(1, abs=1e-3)
        assert f1_score(found["y"], predicted) == pytest.approx(report.best_threshold.value)


def test_spark_multinomial(run, data_file):
    found = run("spark_multinomial", data_file("spark/sample_multiclass_classification_data.txt"))
    assert found["spark_objective"] == pytest.approx(1.0229963740, abs=1e-8)
    assert found["spark_accuracy"] == 0.82
    assert found["result"].converged
    assert found["result"].objective < found["spark_objective"]


def test_emotions(run, data_file):
    files = (data_file(f"emotions/emotions-{part}.arff") for part in ("train", "test"))
    sigmoids, softmax = run("emotions_multilabel", *files)["scores"].values()
    assert sigmoids["f1"] > 0.6 > 0.5 > softmax["f1"]
    assert softmax["loss"] < sigmoids["loss"]


def test_mammography(run, data_file):
    found = run("mammography_imbalance", data_file("mammography/mammography.csv"))
    reports, share = found["reports"], 260 / 11_183
    for name in "class weights", "undersample", "oversample", "smote":
        remedy, corrected = reports[name], reports[f"{name}, corrected"]
        assert remedy.support.tolist() == [2731, 65]
        assert remedy.by_class.recall[1] > reports["plain"].by_class.recall[1] + 0.2
        assert remedy.probabilities.mean() > 5 * share
        assert corrected.probabilities.mean() == pytest.approx(share, rel=0.3)


@pytest.mark.slow
def test_tuned_penalties(run):
    found = run("tune_penalties")
    assert found["after"] < found["before"] - 0.03
    assert found["useless"] > 10 * found["useful"]


@pytest.mark.slow
def test_flipped_labels(run):
    found = run("flipped_labels")
    assert found["flipped"][found["suspects"]].sum() >= 30
    assert found["after"] < found["before"]


@pytest.mark.slow
def test_parquet(run):
    params = run("parquet_stream")["result"].params
    assert (params.classes, params.feature_names[1]) == (("no", "yes"), "x1")
    assert_allclose(params.weights, [1, -2, *[0] * 8], atol=0.02)


def test_parquet_folders_as_pandas_saves_them(run, tmp_path):
    X, y = make_data(300, 2)
    table = pd.DataFrame({"a": X[:, 0], "part": (X[:, 1] > 0) * 1, "y": y}, np.arange(300) ** 2)
    table.to_parquet(tmp_path / "parts", partition_cols=["part"])
    found = run("parquet_stream", tmp_path / "parts", "y")["result"].params
    assert_allclose(found.weights, jl.fit(table[["a", "part"]], y, l2=1e-6).params.weights)
    unlabelled = pd.Categorical.from_codes(y - (X[:, 0] > 1) * (y + 1), ["no", "yes"])
    table.assign(y=unlabelled).to_parquet(tmp_path / "gaps")
    with pytest.raises(SystemExit, match="y is None at row"):
        run("parquet_stream", tmp_path / "gaps", "y")


def test_formula(run, data_file):
    path = data_file("ucla-admissions/binary.csv")
    inference = run("formula_inference", path, "admit ~ gre + gpa + C(rank)")["inference"]
    table = inference.to_frame().set_index("term")
    assert list(table.index[:2]) == ["Intercept", "gre"]
    assert_allclose(table.loc["Intercept", ["estimate", "std_error"]], [-3.989979, 1.139951], 1e-4)
    assert_allclose(table.loc["C(rank)[T.4]", "std_error"], 0.417832, 1e-4)
    assert_allclose([inference.deviance, inference.null_deviance], [458.517, 499.977], 1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "formula_inference",
        "mnist_sgd",
        "titanic_sgd",
        "emotions_multilabel",
        "mammography_imbalance",
        "spark_binomial",
        "spark_multinomial",
    ],
)
def test_without_its_file_an_example_says_where_to_get_it(run, name):
    with pytest.raises(SystemExit, match="https://"):
        run(name)
