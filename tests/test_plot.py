import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sk

import jaxlogreg as jl
from tests.reference import make_data

Y, SCORES = np.array([0, 0, 1, 1, 1]), np.array([0.1, 0.6, 0.3, 0.7, 0.9])
AWKWARD = ("_hidden", r"$\nope$")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_curves_share_axes_and_a_legend():
    ax = jl.plot.roc(Y, SCORES, name="first")
    assert jl.plot.roc(Y, -SCORES, name="second", ax=ax) is ax
    assert_allclose(ax.lines[0].get_data(), sk.roc_curve(Y, SCORES, drop_intermediate=False)[:2])
    assert texts(ax.get_legend().texts) == ["first: area 0.833", "second: area 0.167"]


def test_precision_recall_and_calibration():
    precision, recall, _ = sk.precision_recall_curve(Y, SCORES)
    line = jl.plot.precision_recall(Y, SCORES).lines[0]
    assert_allclose(line.get_data(), [recall[::-1], precision[::-1]])
    line = jl.plot.calibration(Y, SCORES, bins=2).lines[0]
    assert_allclose(line.get_data(), [[0.2, 2.2 / 3], [0.5, 2 / 3]])


def test_one_curve_per_class():
    ax = jl.plot.roc(list("abc"), np.eye(3))
    assert texts(ax.get_legend().texts) == [f"{label}: area 1.000" for label in "abc"]


def test_confusion_matrix():
    ax = jl.plot.confusion_matrix(list("aab"), list("abb"), normalize=True)
    assert_array_equal(ax.images[0].get_array(), [[0.5, 0.5], [0, 1]])
    assert texts(ax.texts) == ["0.50", "0.50", "0.00", "1.00"]
    assert texts(ax.get_yticklabels()) == ["a", "b"]


def test_a_curved_boundary_lies_where_the_logit_is_zero():
    X = np.array([[-2, -2], [2, 2], [0, 0.5]])
    circle = jl.Params(np.array([0, 0, 1, 0, 1.0]), -1.0)
    ax = jl.plot.decision_boundary(circle, X, [1, 1, 0], transform=jl.features.polynomial)
    _, outline, inside, *_, outside = ax.collections
    assert_allclose(np.linalg.norm(outline.get_paths()[0].vertices, axis=1), 1, atol=0.02)
    assert_array_equal(np.r_[outside.get_offsets(), inside.get_offsets()], X)


def test_the_largest_coefficients_come_first():
    ax = jl.plot.coefficients(jl.Params([1.0, -3, 2], 0.0, feature_names="abc"), top=2)
    assert [bar.get_width() for bar in ax.patches] == [-3, 2]
    assert texts(ax.get_yticklabels()) == ["b", "c"]
    many = jl.Params(np.arange(20.0).reshape(2, 10), np.zeros(10))
    assert_array_equal(jl.plot.coefficients(many).images[0].get_array(), many.weights[::-1])


def test_the_history_of_a_fit():
    result = jl.fit(*make_data(50, 3))
    line = jl.plot.convergence(result, "passes").lines[0]
    assert_array_equal(line.get_data(), [result.history.passes, result.history.objective])


def test_names_stay_text():
    params = jl.Params(np.eye(2), np.zeros(2), classes=AWKWARD, feature_names=AWKWARD)
    table = pd.DataFrame(np.eye(2), columns=AWKWARD)
    drawn = [
        jl.plot.decision_boundary(params, table, AWKWARD),
        jl.plot.coefficients(params),
        jl.plot.confusion_matrix(AWKWARD, AWKWARD),
    ]
    for ax in drawn:
        ax.figure.canvas.draw()  # Typesetting the second name would raise.
    assert [texts(ax.get_legend().texts) for ax in drawn[:2]] == [list(AWKWARD)] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.plot.decision_boundary(jl.init_params(3), np.eye(3), [0, 1, 1]), "2 columns"),
        (
            lambda: jl.plot.decision_boundary(
                jl.init_params(2), np.eye(2), [0, 1], transform=jl.features.standardize
            ),
            "each row by itself",
        ),
        (lambda: jl.plot.coefficients(jl.init_params(3), names="ab"), "2 names"),
        (lambda: jl.plot.confusion_matrix(np.eye(2), np.eye(2)), "one label at a time"),
        (lambda: jl.plot.roc([1, 1], [0, 1]), "no negative row"),
    ],
)
def test_bad_input_opens_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()
