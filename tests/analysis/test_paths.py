import warnings
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics as sk
from sklearn.model_selection import KFold

import jaxlogreg as jl
from jaxlogreg.analysis import cross_validation
from jaxlogreg.analysis.folds import make_folds
from tests.reference import Reference, lasso_gap, make_data, violation

X, Y = make_data(64, 5)
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("options", "share"),
    [({}, 0), ({"l1_ratio": 0.25}, 3), ({"solver": jl.FISTA()}, 0)],
    ids=["lasso", "mix", "FISTA"],
)
def test_each_point_is_as_accurate_as_a_single_fit(options, share):
    path = jl.fit_path(X, Y, count=12, **options)
    assert path.converged.all()
    assert_allclose(path.l1, abs((Y - Y.mean()) @ X).max() / 64 * np.geomspace(1, 1e-4, 12))
    assert_allclose(path.l2, share * path.l1)
    assert [len(path[i].selected) for i in (0, -1)] == [0, 5]
    for fit, l1, l2 in zip(path, path.l1, path.l2, strict=True):
        assert lasso_gap(Reference(X, Y, l2=l2), l1, fit.params) < 1e-9
        assert fit.objective == pytest.approx(jl.objective(fit.params, X, Y, l1, l2))


@pytest.mark.parametrize("shape", [(64, 5), (3000, 150)])
@pytest.mark.slow
def test_ridge_paths(shape):
    X, y = make_data(*shape)
    path = jl.fit_path(X, y, l2=[10, 0.1, 1e-3, 0])
    assert not path.l1.any()
    for fit, l2 in zip(path, path.l2, strict=True):
        assert Reference(X, y, l2=l2).gap(fit.params) < 1e-9
    default = jl.fit_path(X, y, l1_ratio=0, count=4)
    assert_allclose(default.l2[0], 1000 * abs((y - y.mean()) @ X).max() / len(y))


@pytest.mark.slow
def test_the_largest_penalty_allows_for_free_features_and_offsets():
    options = {
        "offset": RNG.normal(size=64),
        "penalty_factor": [0, 1, 2, 1, 1],
        "standardize": True,
    }
    path = jl.fit_path(X, Y, count=2, smallest=0.999, **options)
    assert [len(fit.selected) for fit in path] == [1, 2]


@pytest.mark.parametrize(("family", "l1_ratio"), [("binary", 1), ("softmax", 0.05)])
@pytest.mark.slow
def test_screening_a_wide_path_misses_no_feature(family, l1_ratio):
    X, y = make_data(40, 2100, family)
    path = jl.fit_path(X, y, l1_ratio=l1_ratio, count=25)
    assert path.converged.all()
    for fit, l1, l2 in zip(path, path.l1, path.l2, strict=True):
        assert violation(Reference(X, y, family, l2), l1, fit.params) < 1e-4


@pytest.mark.slow
def test_a_path_under_vmap():
    weights = RNG.integers(1, 3, (2, 64))
    paths = jax.jit(jax.vmap(lambda w: jl.fit_path(X, Y, count=3, sample_weight=w)))(weights)
    expected = jl.fit_path(X, Y, count=3, sample_weight=weights[1])
    assert_allclose(np.array(paths.l1)[1], expected.l1, 1e-5)
    assert_allclose(np.array(paths.params.weights)[1], expected.params.weights, atol=1e-5)


def test_each_point_has_its_own_status():
    with pytest.warns(jl.ConvergenceWarning, match="At point 1 of the path: The classes are sep"):
        path = jl.fit_path(X, X[:, 0] > 0, l1=[0.1, 0])
    assert [fit.status for fit in path] == [jl.Status.CONVERGED, jl.Status.SEPARATED]


def test_names_plots_and_saving(tmp_path):
    table = pd.DataFrame(X, columns=["_a", "$b$", "c", "d", "e"])
    validation = jl.cross_validate(table, np.array(["no", "yes"])[Y], count=12)
    path, strongest = validation.path, abs((Y - Y.mean()) @ X).argmax()
    assert table.columns[strongest] in path[1].selected
    assert "12 of 12 fits converged" in str(path)
    assert "one_se" in str(validation)
    jl.save(tmp_path / "path", path)
    assert_array_equal(jl.load(tmp_path / "path")[3].params.weights, path.params.weights[3])
    line = jl.plot.path(path, top=2).lines[0]
    largest = abs(path.params.weights).max(0).argmax()
    assert_array_equal(line.get_data(), [path.l1, path.params.weights[:, largest]])
    ax = jl.plot.cross_validation(validation)
    assert_array_equal(ax.lines[0].get_ydata(), validation.mean)
    assert ax.lines[2].get_xdata()[0] == path.l1[validation.one_se_index]
    plt.close("all")


@pytest.mark.parametrize(
    ("metric", "theirs", "pick"),
    [
        ("loss", sk.log_loss, np.argmin),
        ("roc_auc", sk.roc_auc_score, np.argmax),
        (
            partial(jl.metrics.f_score, beta=2),
            lambda y, p, **w: sk.fbeta_score(y, p >= 0.5, beta=2, **w),
            np.argmax,
        ),
        (sk.brier_score_loss, sk.brier_score_loss, np.argmin),
    ],
)
@pytest.mark.slow
def test_scores_are_those_of_fits_to_the_training_rows_alone(metric, theirs, pick):
    weights, offset, l1 = RNG.integers(1, 4, 64), RNG.normal(size=64) / 4, [0.2, 0.05, 0.001]
    model = {"standardize": True, "class_weight": "balanced"}
    own = {"greater_is_better": False} if metric is sk.brier_score_loss else {}
    rows = {"sample_weight": weights, "offset": offset}
    validation = jl.cross_validate(X, Y, 4, metric=metric, l1=l1, **rows, **model, **own)
    for (train, test), scores in zip(validation.folds, validation.scores, strict=True):
        for strength, score in zip(l1, scores, strict=True):
            part = {name: values[train] for name, values in rows.items()}
            params = jl.fit(X[train], Y[train], l1=strength, **part, **model).params
            p = jl.predict_proba(params, X[test], offset[test])
            assert score == pytest.approx(theirs(Y[test], p, sample_weight=weights[test]), 1e-6)
    assert validation.best_index == pick(validation.mean)
    refit = jl.fit(X, Y, l1=l1[validation.best_index], **rows, **model)
    assert_allclose(validation.best.params.weights, refit.params.weights, atol=1e-7)


@pytest.mark.slow
def test_folds_score_alike_whether_rows_are_dropped_or_get_no_weight(monkeypatch):
    labels, folds = (
        np.array(["no", "yes"])[Y],
        [(np.r_[:40, :8], np.r_[44:64]), (np.r_[20:64], np.r_[:20])],
    )
    options = {"l1": [0.2, 0.05, 0.001], "standardize": True, "offset": X[:, 0] / 4}
    weighted = jl.cross_validate(X, labels, folds, **options).scores
    monkeypatch.setattr(cross_validation, "TINY_CELLS", 0)
    assert_allclose(jl.cross_validate(X, labels, folds, **options).scores, weighted, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"family": lambda z, y: jnp.exp(z) - y * z},
        {"solver": jl.Optax(optax.adam(0.05), batch_size=8), "tol": 0, "max_steps": 5},
    ],
    ids=["own loss", "minibatches"],
)
def test_a_row_outside_a_fold_does_not_touch_its_fit(options):
    far, train, test = np.r_[X[:63], 1e4 * np.sign(Y[:16] @ X[:16])[None]], np.r_[:16], np.r_[16:40]
    with warnings.catch_warnings(action="ignore", category=jl.ConvergenceWarning):
        scores = jl.cross_validate(far, Y, [(train, test)], l2=[0.1], **options).scores
    params = jl.fit_path(X[train], Y[train], l2=[0.1], **options)[0].params
    assert scores[0, 0] == pytest.approx(jl.loss(params, X[test], Y[test]))


def test_folds_of_many_sizes_are_scored_by_one_compilation(compilations):
    folds = [(np.r_[:32], np.r_[32 : 32 + size]) for size in range(17, 25)]
    jl.cross_validate(X, Y, folds, count=12)
    assert sum("_objective" in name for name in compilations) == 1


@pytest.mark.slow
def test_softmax_on_sparse_rows_with_a_splitter():
    X, y = make_data(64, 5, "softmax")
    X, l1 = sparse.coo_array(X * (X > 0)), [0.1, 0.01]
    validation = jl.cross_validate(X, y, KFold(4), metric="accuracy", l1=l1)
    params = jl.fit_path(X.tocsr()[16:], y[16:], l1)[1].params
    assert validation.scores[0, 1] == (jl.predict(params, X)[:16] == y[:16]).mean()


def test_folds_are_stratified_and_keep_groups_whole():
    strata, groups = np.repeat([0, 1, 2], [100, 22, 8]), RNG.integers(40, size=130)
    for by, spread in (None, 1), (groups, 6):
        folds = make_folds(4, strata, by, None, None, None)
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(130))
        counts = [np.bincount(strata[fold.test], minlength=3) for fold in folds]
        assert np.ptp(counts, axis=0).max() <= spread
    assert not any(set(groups[train]) & set(groups[test]) for train, test in folds)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: jl.cross_validate(X[:10], list("aaaaabbbbc")),
            "fold . holds out: Class 'c' has no",
        ),
        (lambda: jl.cross_validate(X, Y, 1), "at least 2"),
        (lambda: jl.cross_validate(X, Y, groups=Y), "only 2 groups"),
        (lambda: jl.cross_validate(X, Y, [([0, 1, 2], [2, 3])]), "none that are both"),
        (lambda: jl.cross_validate(X, Y, np.arange(64) % 2, groups=np.arange(64) // 2), "groups"),
        (lambda: jl.cross_validate(X, Y, metric="auc"), "roc_auc"),
        (lambda: jl.cross_validate(X, Y, metric=sk.log_loss), "greater_is_better"),
        (lambda: jl.fit_path(X, Y, l1=[1, -1]), "l1 is -1 at point 1"),
        (lambda: jl.fit_path(X, Y, l1=[1, 2], l2=[1, 2, 3]), "2 values, but l2 has 3"),
        (lambda: jl.fit_path(X, Y, l2=1, l1_ratio=0.5), "leave l1_ratio out"),
        (lambda: jl.fit_path(X, Y, solver=jl.Newton()), "cannot handle an L1"),
        (lambda: jl.fit_path(X, Y, penalty_factor=0), "0 for every feature"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_a_float32_path_proves_each_point_in_few_steps():
    X, y = make_data(6000, 50)
    path = jl.fit_path(X.astype(np.float32), y, smallest=0.01)
    assert path.converged.all()
    assert path.steps.sum() <= 260
