"""`infer` against statsmodels and published tables, and what it withholds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, stats

import jaxlogreg as jl
from tests.reference import make_data

slow = pytest.mark.slow
X, Y = make_data(300, 3)
X = X * [1, 100, 0.01] + [0, 1000, 0]
DESIGN = np.c_[X, np.ones(300)]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
CLUSTERS = np.arange(300) % 23
COUNTS = np.arange(300) % 4


def flat(params):
    return np.concatenate([params.weights, np.reshape(params.bias, (1, *np.shape(params.bias)))])


def infer(X, y, *arguments, fit=None, **options):
    model = {k: options[k] for k in ("sample_weight", "offset", "class_weight") if k in options}
    return jl.infer(jl.fit(X, y, **model, **fit or {}), X, y, *arguments, **options)


def assert_same_table(ours, theirs, accuracy=1e-6):
    for name, expected in {
        "estimate": theirs.params,
        "std_error": theirs.bse,
        "z": theirs.tvalues,
        "p_value": theirs.pvalues,
        "lower": theirs.conf_int()[:, 0],
        "upper": theirs.conf_int()[:, 1],
    }.items():
        assert_allclose(flat(getattr(ours, name)), expected, accuracy, 1e-100, err_msg=name)
    assert_allclose(ours.covariance, theirs.cov_params(), accuracy)


@pytest.mark.parametrize("family", ["binary", "gaussian"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"covariance": "robust"}, {"cov_type": "HC0"}),
        (
            {"clusters": CLUSTERS.astype(str)},
            {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTERS}},
        ),
    ],
)
def test_against_statsmodels(family, ours, theirs):
    y = make_data(300, 3, family)[1]
    found = infer(X, y, fit={"family": family}, **ours)
    model = (
        sm.OLS(y, DESIGN).fit(**theirs)
        if family == "gaussian"
        else sm.Logit(y, DESIGN).fit(disp=0, **theirs)
    )
    assert_same_table(found, model)
    assert_allclose([found.log_likelihood, found.aic, found.bic], [model.llf, model.aic, model.bic])
    assert_allclose(found.pseudo_r2, model.rsquared if family == "gaussian" else model.prsquared)


def test_effects_predictions_and_ratios_against_statsmodels():
    found, model = infer(FRAME, Y), sm.Logit(Y, DESIGN).fit(disp=0)
    effects, theirs = found.marginal_effects(), model.get_margeff()
    assert_allclose(
        [effects["estimate"], effects["std_error"]], [theirs.margeff, theirs.margeff_se], 1e-6
    )
    assert_allclose(found.odds_ratios()["lower"][1:], np.exp(model.conf_int()[:3, 0]), 1e-6)
    predicted, theirs = found.predict(FRAME[["c", "a", "b"]]), model.get_prediction(DESIGN)
    assert_allclose(predicted, [theirs.predicted, *theirs.conf_int().T], 1e-6)
    assert_allclose(found.likelihood_ratio(), [model.llr, 3, model.llr_pvalue], 1e-6)
    smaller = sm.Logit(Y, DESIGN[:, [1, 3]]).fit(disp=0)
    assert_allclose(found.likelihood_ratio(["a", 2])[:2], [2 * (model.llf - smaller.llf), 2])
    assert found.likelihood_ratio(FRAME.columns != "b") == found.likelihood_ratio(["a", 2])


@slow
def test_gaussian_ratio_and_means():
    y = make_data(300, 3, "gaussian")[1]
    found, model = infer(X, y, fit={"family": "gaussian"}), sm.OLS(y, DESIGN).fit()
    statistic, p, df = model.compare_lr_test(sm.OLS(y, DESIGN[:, 1:]).fit())
    assert_allclose(found.likelihood_ratio(0), [statistic, df, p], 1e-6)
    assert_allclose(found.predict(X)[1:], model.get_prediction(DESIGN).conf_int().T, 1e-6)


@slow
@pytest.mark.parametrize(("ours", "theirs"), [("model", "nonrobust"), ("robust", "HC0")])
def test_softmax_against_statsmodels(ours, theirs):
    y = make_data(300, 3, "softmax")[1]
    found = infer(X, np.array(["p", "q", "r"])[y], ours, reference="q")
    model = sm.MNLogit(np.array([1, 0, 2])[y], DESIGN).fit(disp=0, cov_type=theirs)
    assert_allclose(flat(found.estimate)[:, [0, 2]], model.params, 1e-6)
    assert_allclose(flat(found.std_error)[:, [0, 2]], model.bse, 1e-6)
    assert_allclose([found.aic, found.pseudo_r2], [model.aic, model.prsquared], 1e-6)
    assert list(found.to_frame()["class"]) == ["p"] * 4 + ["r"] * 4
    effects, theirs = found.marginal_effects(), model.get_margeff()
    assert_allclose(effects["estimate"], theirs.margeff[:, [1, 0, 2]].T.ravel(), 1e-6)
    assert_allclose(effects["std_error"], theirs.margeff_se[:, [1, 0, 2]].T.ravel(), 1e-5)


@slow
def test_two_class_softmax_has_the_binary_intervals():
    binary, softmax = (
        infer(X, Y, fit={"family": f}, interval="profile") for f in (None, "softmax")
    )
    assert_allclose(flat(softmax.lower)[:, 1], flat(binary.lower), 1e-5)
    assert_allclose(np.array(softmax.predict(X))[:, :, 1], binary.predict(X), 1e-6)


def test_profile_intervals_end_where_a_refit_loses_the_critical_likelihood():
    found, best = infer(X, Y, interval="profile", level=0.9), sm.Logit(Y, DESIGN).fit(disp=0).llf
    for j in range(4):

        def ratio(value, j=j):
            rest = sm.GLM(Y, np.delete(DESIGN, j, 1), sm.families.Binomial(), value * DESIGN[:, j])
            return 2 * (best - rest.fit().llf)

        for end in found.lower, found.upper:
            assert ratio(flat(end)[j]) == pytest.approx(stats.chi2.ppf(0.9, 1), rel=1e-4)
        assert_allclose(flat(found.p_value)[j], stats.chi2.sf(ratio(0), 1), 1e-5)


@pytest.mark.parametrize("options", [{}, {"covariance": "robust"}, {"clusters": CLUSTERS}])
def test_frequencies_are_repeated_rows(options):
    weighted = infer(X, Y, sample_weight=COUNTS, **options)
    repeated = {k: np.repeat(v, COUNTS) if k == "clusters" else v for k, v in options.items()}
    repeated = infer(X.repeat(COUNTS, 0), Y.repeat(COUNTS), **repeated)
    assert_allclose(weighted.covariance, repeated.covariance, 1e-6)
    assert_allclose([weighted.bic, weighted.deviance], [repeated.bic, repeated.deviance])
    assert "weights count as frequencies" in str(weighted)


def test_sampling_weights_need_a_sandwich_and_have_no_scale():
    weights = COUNTS + 0.5
    with pytest.raises(ValueError, match="frequency_weights"):
        infer(X, Y, sample_weight=weights)
    for wrong in (
        {"sample_weight": weights, "frequency_weights": False},
        {"class_weight": "balanced"},
    ):
        with pytest.raises(ValueError, match="robust"):
            infer(X, Y, **wrong)
    found = infer(X, Y, "robust", sample_weight=weights * 1e3, frequency_weights=False)
    p = jl.predict_proba(found.params, X)
    bread, scores = (
        np.linalg.inv(DESIGN.T * weights * p * (1 - p) @ DESIGN),
        DESIGN.T * weights * (Y - p),
    )
    assert_allclose(found.covariance, bread @ scores @ scores.T @ bread, 1e-6)
    assert np.isnan(found.aic)


@slow
def test_proportions_offsets_and_no_bias_against_a_glm():
    shares, offset = (Y + COUNTS) / 5, np.sin(np.arange(300))
    options = {"sample_weight": np.full(300, 5), "offset": offset}
    found = infer(DESIGN, shares, fit={"fit_intercept": False}, **options)
    model = sm.GLM(np.c_[shares, 1 - shares] * 5, DESIGN, sm.families.Binomial(), offset).fit(
        tol=1e-12
    )
    assert_allclose(found.std_error.weights, model.bse, 1e-6)
    assert_allclose([found.deviance, found.null_deviance], [model.deviance, model.null_deviance])
    assert found.likelihood_ratio().df == 3
    robust = infer(DESIGN, shares, "robust", fit={"fit_intercept": False}, **options)
    assert_allclose(robust.std_error.weights, model.model.fit(cov_type="HC0").bse, 1e-6)


def test_profiles_of_a_timestamp():
    plain, shifted = (
        infer(X + np.array([shift, 0, 0]), Y, interval="profile") for shift in (0, 1.7e9)
    )
    assert_allclose(shifted.lower.weights, plain.lower.weights, 1e-4)


def test_too_few_clusters():
    with pytest.warns(jl.InferenceWarning, match="too few"):
        assert np.isnan(infer(X, Y, clusters=CLUSTERS % 3).p_value.weights).all()


@slow
def test_float32_and_sparse_fits_are_polished():
    X, y = make_data(40_000, 8, correlation=0.99)
    X = (X * (abs(X) > 1.4)).astype(np.float32)
    model = sm.Logit(y, np.c_[X.astype(float), np.ones(len(y))]).fit(disp=0)
    assert_same_table(infer(X, y, fit={"solver": jl.LBFGS(), "tol": 1e-3}), model, 1e-4)
    assert_same_table(infer(sparse.csr_array(X), y), model, 1e-4)


@pytest.mark.parametrize(
    ("name", "target", "published"),
    [
        (
            "saheart/SAheart.data",
            "chd",
            {"bias": 0.9641558, "sbp": 0.0056326, "tobacco": 0.0262150, "ldl": 0.0574115}
            | {"famhist_Present": 0.2248691, "obesity": 0.0291053, "alcohol": 0.0044550}
            | {"age": 0.0101749},
        ),
        (
            "islr-default/Default.csv",
            "default_Yes",
            {"bias": 0.4923, "balance": 2.319e-4, "income": 8.203e-6, "student_Yes": 0.2363},
        ),
    ],
)
def test_published_standard_errors(data_file, name, target, published):
    table = pd.get_dummies(pd.read_csv(data_file(name)))
    found = infer(table[list(published)[1:]], table[target]).to_frame()
    assert list(found["term"]) == list(published)
    assert_allclose(found["std_error"], list(published.values()), 2.5e-4)


@slow
def test_aliased_columns_are_named_and_the_others_keep_their_numbers():
    levels = pd.get_dummies(COUNTS, prefix="level")
    with pytest.warns(jl.InferenceWarning) as caught:
        found = infer(FRAME.join(levels).assign(three=3), Y)
    assert "'level_0', 'level_1', 'level_2', 'level_3', the bias" in str(caught[0].message)
    assert "constant" in found.notes[1]
    assert np.isnan([*found.estimate.weights[3:], found.std_error.bias]).all()
    clean = infer(FRAME.join(levels.iloc[:, 1:]), Y)
    assert_allclose(found.std_error.weights[:3], clean.std_error.weights[:3], 1e-6)
    assert found.aic == pytest.approx(clean.aic)
    assert_allclose(found.likelihood_ratio(list(levels)), clean.likelihood_ratio(list(levels)[1:]))
    rows = FRAME.join(levels).assign(three=3)[:3]
    assert_allclose(found.predict(rows), clean.predict(rows), 1e-6)
    assert np.isnan(
        [found.predict(rows.assign(level_3=1)), found.predict(rows.assign(three=1))]
    ).all()


@slow
@pytest.mark.parametrize(
    ("extra", "causes"),
    [
        ({"rare": Y * (COUNTS == 0)}, "'rare',"),
        ({"u": np.arange(300) + Y * (COUNTS == 0), "v": np.arange(300)}, "'u', 'v',"),
        ({"leak": Y + np.arange(300) / 400}, "'leak',"),
    ],
)
def test_separation_names_its_columns(extra, causes):
    frame = FRAME.assign(**extra)
    with pytest.warns(jl.ConvergenceWarning, match="fit_firth"):
        result = jl.fit(frame, Y)
    with pytest.warns(jl.InferenceWarning, match=f"separated by {causes} so"):
        found = jl.infer(result, frame, Y)
    assert found.to_frame().iloc[:, 1:].isna().all(axis=None)
    with pytest.raises(ValueError, match="separated"):
        found.marginal_effects()


@pytest.mark.parametrize(
    ("fit", "why", "kept"),
    [
        ({"max_steps": 1, "tol": 0}, "did not converge", []),
        pytest.param({"l1": 0.01}, "lasso", ["estimate"], marks=slow),
        ({"l2": 0.1}, "L2", ["estimate", "std_error", "lower", "upper"]),
    ],
)
def test_misleading_numbers_are_withheld(fit, why, kept):
    with pytest.warns(jl.InferenceWarning, match=why):
        found = infer(X, Y, fit=fit)
    assert list(found.to_frame().dropna(axis=1, how="all")) == ["term", *kept]
    assert why in str(found)


def test_other_data_are_refused():
    result = jl.fit(X, Y, sample_weight=COUNTS)
    for y, weights in (Y, None), (Y[::-1], COUNTS), (Y, 2 * COUNTS):
        with pytest.raises(ValueError, match="that the fit was given"):
            jl.infer(result, X, y, sample_weight=weights)
    with pytest.raises(ValueError, match="does not record l1"):
        jl.infer(replace(jl.fit(X, Y, l2=1.0), settings=None), X, Y)


def test_names_stay_text():
    found = infer(FRAME.set_axis(["<b>$x$", "line\nbreak", "c"], axis=1), Y)
    assert "&lt;b&gt;$x$" in found._repr_html_()
    assert r"'line\nbreak'" in str(found)
    assert found.to_frame("polars")["term"][2] == "line\nbreak"
