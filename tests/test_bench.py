import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

import jaxlogreg as jl
from bench import (
    accelerator,
    conditioning,
    evaluation,
    functions,
    minibatch,
    peers,
    report,
    streaming,
    studies,
    sweep,
    workloads,
)
from bench.objectives import Task
from tests.reference import Reference, make_data

pytestmark = pytest.mark.slow


@pytest.fixture
def no_installs(monkeypatch):
    """scikit-learn is at hand, so its environment is this one."""
    monkeypatch.setattr(peers, "python_of", lambda environment, options: sys.executable)
    monkeypatch.delenv("JAXLOGREG_DATA", raising=False)


def test_race_on_own_data(no_installs, tmp_path, capsys):
    X, y = make_data(200, 3)
    path = tmp_path / "a|b $x$.csv"
    pd.DataFrame(X).assign(won=np.array(["no", "yes"])[y]).to_csv(path, index=False)
    peer = "scikit-learn newton-cholesky"
    options = ["--label", "won", "--workloads", "bank", "--peers", peer, "--out", str(tmp_path)]
    peers.main(["--own", str(path), *options])

    saved = json.loads((tmp_path / "peers.json").read_text())
    race, reference = saved["races"][str(path)], Reference(X, y, l2=1 / 200)
    assert_allclose(race["optimum"], reference.value(reference.optimum()), 1e-12)
    assert all(race["results"][name]["gap"] <= 1e-6 for name in ("jaxlogreg", peer))
    assert race["results"]["jaxlogreg"]["passes"] >= 6
    assert race["floor"] > 0
    assert "bank-full.csv.gz" in saved["left_out"]["bank"]
    printed = capsys.readouterr().out
    assert r"a\|b $x$.csv" in printed
    assert "Left out" in printed
    assert (tmp_path / "peers.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,0\n2,1\n", "no column 'y'"),
        ("a,y\nred,0\nblue,1\n", r"not numbers: \['a'\]"),
        ("a,y\n,0\n2,1\n", r"empty cells in \['a'\]"),
        ("a,y\n1,5,0\n2,5,1\n", "more fields than its header"),
    ],
)
def test_unusable_tables_are_explained(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        workloads.own_table(tmp_path / "table.csv", "y")


@pytest.mark.parametrize("text", ["a;y\n1.5;0\n2;1\n", "a, y,\r\n1.5, 0,\r\n,,\r\n2, 1,\r\n"])
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    X, y, *_ = workloads.own_table(tmp_path / "table.csv", "y")
    assert (X.tolist(), y.tolist()) == ([[1.5], [2]], [0, 1])


def test_a_worker_that_overruns_or_fails_is_reported(monkeypatch):
    monkeypatch.setattr(peers, "GRACE_SECONDS", 0)
    hang = (
        "from bench.worker import report; import time; report(event='begin', tol=1); time.sleep(60)"
    )
    assert peers.run_worker([sys.executable, "-c", hang], 0.05, print) == {"note": "over 0.05 s"}
    assert "division by zero" in peers.run_worker([sys.executable, "-c", "1/0"], 1, print)["note"]


def test_ratio_is_against_the_fastest_peer():
    results = {
        "jaxlogreg": {"seconds": 1},
        "a": {"seconds": 9},
        "b": {"seconds": 4},
        "c": {"note": "x"},
    }
    assert "4.0x" in report.table({"w": {"shape": (1, 1), "results": results}}, {})


def test_conditioning_race(tmp_path):
    X, _ = conditioning.conditioned(20_000, 5, 1e3)
    assert_allclose(np.linalg.cond(np.cov(X.T)), 1e3, 0.1)
    sizes = ["--rows", "500", "--conditions", "1", "1000", "--features", "50"]
    conditioning.main([*sizes, "--out", str(tmp_path)])
    easy, hard = json.loads((tmp_path / "conditioning.json").read_text())[
        "Condition number"
    ].values()
    assert hard["Newton"]["passes"] == easy["Newton"]["passes"]
    assert hard["Gradient descent"]["passes"] > 10 * easy["Gradient descent"]["passes"]


@pytest.mark.parametrize(
    ("name", "shape", "optimum"),
    [
        ("titanic", (891, 7), 0.44971742),
        ("bank", (45_211, 42), 0.23866384),
        ("mnist-odd", (60_000, 784), 0.24983396),
        ("mnist", (60_000, 784), 0.232118),
    ],
)
def test_public_workloads_reach_the_optimum_that_scikit_learn_finds(
    data_file, name, shape, optimum
):
    load, files, _ = workloads.WORKLOADS[name]
    X, y, *_ = load(*map(data_file, files))
    result = jl.fit(X, y, l2=1 / len(y))
    assert X.shape == shape
    assert result.passes < 80
    value = Task(X, y).objectives((result.params.weights, result.params.bias))[0]
    assert_allclose(value, optimum, 1e-5 if name == "mnist" else 2e-8)


def test_prediction_and_metrics_are_raced_on_equal_answers():
    for count in 2, 5:
        for name, ours, theirs in evaluation.pairs(200, count):
            if "curve" not in name:
                answer = theirs()
                binary = (name, count) == ("predict_proba", 2)
                assert_allclose(ours(), answer[:, 1] if binary else answer)
    assert "roc\\_auc, 5 classes" in evaluation.race([100])


def test_minibatch_contenders_reach_the_same_loss():
    X, y = load_digits(return_X_y=True)
    table = minibatch.race(np.float32(X[:1700] / 16), y[:1700], epochs=2)
    losses = [float(line.split("|")[-2]) for line in table.splitlines()[2:5]]
    assert losses == pytest.approx([losses[0]] * 3, abs=0.002)
    assert losses[0] < np.log(10) - 0.05


def test_streaming_at_a_small_size():
    gaps = [
        float(line.split("|")[-2])
        for line in streaming.table(0.05, "float64", None).splitlines()[2:]
    ]
    assert max(gaps[:2]) < 1e-9 < min(gaps[2:])


def test_the_sweep_spans_its_ranges_and_runs(no_installs, tmp_path):
    recipes = [sweep.recipe(0, number) for number in range(40)]
    assert {recipe.trait for recipe in recipes} == set(sweep.TRAITS)
    assert {recipe.form for recipe in recipes} == {"array", "Fortran", "frame"}
    sweep.main(["--problems", "0", "--peers", "scikit-learn lbfgs", "--out", str(tmp_path)])
    [race] = json.loads((tmp_path / "sweep.json").read_text()).values()
    assert all(result["gap"] <= race["gap"] for result in race["results"].values())


@pytest.mark.parametrize("penalty", sweep.PEERS)
def test_the_sweep_draws_each_penalty_on_the_same_data(penalty):
    ridge, task = (sweep.task(sweep.recipe(0, 5, kind)) for kind in ("ridge", penalty))
    assert (task.kind if task.ridge else "none") == penalty
    assert np.array_equal(task.X, ridge.X)
    assert np.array_equal(task.y, ridge.y)


def test_the_sweep_tells_which_problems_have_an_optimum():
    X = np.arange(6.0)[:, None]
    assert sweep.has_optimum(Task(X, np.array([0, 0, 1, 0, 1, 1])))
    assert not sweep.has_optimum(Task(X, np.array([0, 0, 0, 1, 1, 1])))


def test_every_public_function_is_timed(tmp_path):
    public = {
        f"{module.__name__}.{name}".removeprefix("jaxlogreg.")
        for module in (jl, jl.metrics, jl.imbalance, jl.features, jl.datasets, jl.plot)
        for name in module.__all__
        if name.islower() and callable(getattr(module, name))
    }
    timed = {name for name, _ in functions.calls(200, tmp_path)}
    assert public - timed == {"line_search", "datasets.load_tfds"}


def test_studies_at_a_small_size():
    assert len(studies.table(0.002, None).splitlines()) == 6


def test_accelerator_table_at_a_small_size():
    table = accelerator.race(1e-4, None)
    assert all(task in table for task in ("10 fits of 1,000", "lasso", "jit(grad)", "Sparse 20 ×"))


def test_a_lasso_task_survives_its_files_and_is_judged_by_its_own_objective(tmp_path):
    X, y, l1, *_ = workloads.lasso(lambda: workloads.text(300, 500), 0.3)
    Task(X, y, l1).save(tmp_path)
    params = jl.fit(X, y, l1=l1).params
    value = Task.load(tmp_path).objectives((params.weights, params.bias))
    assert_allclose(value, jl.objective(params, X, y, l1))
    assert params.weights.any()
    assert not jl.fit(X, y, l1=l1 / 0.3 * 1.001).params.weights.any()
