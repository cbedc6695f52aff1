"""Against a loop that really leaves each row out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlogreg as jl
from tests.reference import make_data

slow = pytest.mark.slow


def by_loop(X, y, **options):
    logits, losses = [], []
    for i in range(len(y)):
        params = jl.fit(np.delete(X, i, 0), np.delete(y, i, 0), **options).params
        logits.append(jl.logits(params, X[[i]])[0])
        losses.append(jl.loss(params, X[[i]], y[[i]]))
    return np.array(logits), np.mean(losses)


@pytest.mark.parametrize(
    "family",
    ["binary", *(pytest.param(f, marks=slow) for f in ("softmax", "multilabel", "gaussian"))],
)
def test_the_newton_step_explains_nearly_all_of_the_change(family):
    X, y = make_data(300, 3, family)
    result = jl.fit(X, y, l2=0.1, family=family)
    found, (logits, loss) = (
        jl.leave_one_out(result, X, y, max_refits=0),
        by_loop(X, y, l2=0.1, family=family),
    )
    assert abs(found.logits - logits).max() < 0.05 * abs(jl.logits(result.params, X) - logits).max()
    assert found.loss == pytest.approx(loss, rel=2e-4)
    assert not found.refitted.any()


@slow
@pytest.mark.parametrize("l2", [0.5, np.r_[0, 0, np.full(148, 0.5)]])
def test_wide_data_in_the_row_space(l2):
    X, y = make_data(60, 150, "gaussian")
    found = jl.leave_one_out(jl.fit(X, y, l2=l2, family="gaussian"), X, y, max_refits=0)
    assert_allclose(found.logits, by_loop(X, y, l2=l2, family="gaussian")[0], atol=1e-4)


@slow
def test_wide_sparse_data_gives_what_dense_does():
    X = sparse.random(300, 30_000, density=0.002, random_state=0)
    y = X @ np.sin(np.arange(30_000)) > 0
    result = jl.fit(X, y, l2=0.01)
    found, dense = (jl.leave_one_out(result, rows, y, max_refits=0) for rows in (X, X.toarray()))
    assert_allclose(found.logits, dense.logits, atol=1e-7)


@slow
def test_a_row_of_high_leverage_is_refitted():
    X, y = make_data(300, 3)
    X[7], y[7] = 12 * np.sign(jl.fit(X, y).params.weights), 0
    found = jl.leave_one_out(jl.fit(X, y), X, y)
    assert found.refitted[7]
    assert found.refitted.sum() <= 16
    assert_allclose(found.logits, by_loop(X, y)[0], atol=0.01)


def test_saheart(data_file):
    table = pd.get_dummies(
        pd.read_csv(data_file("saheart/SAheart.data"), index_col=0), drop_first=True
    )
    X, y = table.drop(columns="chd").to_numpy(float), table["chd"].to_numpy()
    assert jl.leave_one_out(jl.fit(X, y), X, y).loss == pytest.approx(by_loop(X, y)[1], rel=0.01)


@slow
@pytest.mark.parametrize(
    ("options", "accuracy"), [({"l2": 1.0}, 0.01), ({"l2": 1 / 72}, 0.01), ({"l1": 0.04}, 0.05)]
)
@pytest.mark.parametrize("standardize", [False, True])
def test_golub(data_file, options, accuracy, standardize):
    table = pd.read_csv(data_file("leukemia-golub/golub.csv.gz"))
    X, y = (
        jl.features.standardize(table.drop(columns="cancer").to_numpy(float)),
        table["cancer"].to_numpy(),
    )
    found = jl.leave_one_out(jl.fit(X, y, **options, standardize=standardize), X, y)
    assert found.loss == pytest.approx(
        by_loop(X, y, **options, standardize=standardize)[1], rel=accuracy
    )


@slow
def test_it_chooses_the_penalty_along_a_path():
    X, y = make_data(80, 20)
    path = jl.fit_path(X, y, count=8, smallest=0.02, penalty_factor=np.linspace(1, 2, 20))
    found = jl.leave_one_out(path, X, y)
    exact = [by_loop(X, y, l1=l1 * np.linspace(1, 2, 20))[1] for l1 in path.l1]
    assert_allclose(found.loss, exact, 0.01)
    assert found.best.objective == path[int(np.argmin(exact))].objective


def test_refusals():
    X, y = make_data(300, 3)
    with pytest.raises(ValueError, match="that the fit was given"):
        jl.leave_one_out(jl.fit(X, y), X, y[::-1])
    with pytest.raises(ValueError, match="MAX_STEPS"):
        jl.leave_one_out(jl.fit(X, y, max_steps=1, tol=0), X, y)
