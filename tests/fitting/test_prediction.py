from enum import Enum

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from tests.reference import make_data

UNIT = jl.Params(np.ones(1), np.zeros(()))


def test_a_probability_equal_to_the_threshold_is_positive():
    X = np.linspace(-3, 3, 7)[:, None]
    assert_array_equal(jl.predict(UNIT, X), X[:, 0] >= 0)
    for x, threshold in zip(X[:, 0], jl.predict_proba(UNIT, X), strict=True):
        assert_array_equal(jl.predict(UNIT, X, threshold), X[:, 0] >= x)
    assert_array_equal(jl.predict(jl.Params([1.0], 0.0, threshold=0.9), X), X[:, 0] > 2)


def test_a_two_class_softmax_takes_a_threshold():
    params = jl.Params(np.array([[-0.5, 0.5]]), np.zeros(2), classes="ab")
    for X in [[-1.0], [0], [3]], jnp.array([[-1.0], [0], [3]]):
        assert "".join(jl.predict(params, X)) == "abb"
        assert "".join(jl.predict(params.with_threshold(0.9), X)) == "aab"
    by_threshold = jax.vmap(lambda t: jl.predict(params, [[0.0]], t))(jnp.array([0.4, 0.6]))
    assert_array_equal(by_threshold, [[1], [0]])


@pytest.mark.parametrize("classes", [None, "abc"])
@pytest.mark.parametrize("family", ["softmax", "multilabel"])
def test_host_rows_need_no_compilation_and_agree_with_jax(family, classes, compilations):
    X = np.random.default_rng(0).integers(-99, 99, (400_000, 3), np.int8)
    params = jl.Params(np.eye(3, dtype=np.float32), np.zeros(3, np.float32), family, classes)
    on_host = jl.predict_proba(params, X)
    assert not compilations
    assert_allclose(on_host, jl.predict_proba(params, jnp.array(X)), rtol=1e-5, atol=1e-30)


def test_probabilities_have_their_slope_at_zero_and_in_the_tails():
    slopes = jax.grad(lambda X: jl.predict_proba(UNIT, X).sum())(jnp.array([[0.0], [40], [-1e3]]))
    assert_allclose(slopes[:, 0], [0.25, np.exp(-40), 0], rtol=1e-5)


def test_each_family_predicts_its_own_kind_of_answer():
    weights, bias, X = np.array([[1.0, 2, -1]]), np.zeros(3), [[1], [-1]]
    assert_array_equal(jl.predict(jl.Params(weights, bias, classes="abc"), X), ["b", "c"])
    assert_array_equal(
        jl.predict(jl.Params(weights, bias, "multilabel"), X), [[1, 1, 0], [0, 0, 1]]
    )
    assert_array_equal(jl.predict(jl.Params(weights, bias, "multilabel", "abc"), X), ["b", "c"])
    assert_array_equal(
        jl.predict(jl.Params(weights, bias, "gaussian"), X), [[1, 2, -1], [-1, -2, 1]]
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(frame):
    X, y = make_data(50, 3)
    columns = dict(zip("abc", X.T, strict=True))
    params = jl.fit(frame(columns), y).params
    assert params.feature_names == ("a", "b", "c")
    shuffled = frame({"note": ["text"] * 50, **dict(reversed(columns.items()))})
    assert_allclose(jl.predict_proba(params, shuffled), jl.predict_proba(params, X), 1e-14)
    with pytest.raises(ValueError, match=r"lacks columns.*\['b'\]"):
        jl.predict(params, frame({"a": [1], "B": [1], "c": [1]}))


def test_columns_with_integer_names_are_matched_too():
    X, y = make_data(50, 3)
    params = jl.fit(pd.DataFrame(X), y).params
    assert_allclose(jl.logits(params, pd.DataFrame(X)[[2, 0, 1]]), jl.logits(params, X), atol=1e-14)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["2020", "2021"], "M8[ns]"),
        np.array([1, 2**63 + 3], np.uint64),
        np.array(list(Enum("E", "a b"))),
    ],
    ids=["dates", "huge", "enum"],
)
def test_unusual_labels_come_back_as_they_went_in(labels):
    params = jl.fit([[0], [1]], labels, l2=1.0, classes=labels).params
    assert list(jl.predict(params, [[0], [1]])) == list(labels)


def test_weights_in_one_column_are_a_binary_model():
    params = jl.Params(np.ones((1, 1)), np.zeros(1))
    assert_array_equal(jl.predict_proba(params, [[2]]), jl.predict_proba(UNIT, [[2]]), strict=True)


def test_the_columns_of_y_must_keep_their_order():
    X, y = make_data(50, 3, "multilabel")
    labels = pd.DataFrame(y, columns=list("abc"))
    params = jl.fit(X, labels, family="multilabel").params
    with pytest.raises(ValueError, match="in order"):
        jl.loss(params, X, labels[["b", "a", "c"]])


def test_an_offset_is_not_forgotten():
    X, y = make_data(50, 3)
    params = jl.fit(X, y, offset=X[:, 0] ** 2).params
    for function in jl.logits, jl.predict_proba, jl.predict, lambda p, X: jl.loss(p, X, y):
        with pytest.raises(ValueError, match="fitted with an offset"):
            function(params, X)
    assert_allclose(jl.logits(params, X, X[:, 1]), X @ params.weights + params.bias + X[:, 1])


def test_jit_tells_equal_labels_of_different_types_apart():
    predict, X = jax.jit(jl.predict), np.array([[-1.0], [1]])
    for classes in (0, 1), (False, True), (0.0, 1.0), (3, 7):
        labels = predict(jl.Params(np.ones(1), 0.0, classes=classes), X)
        assert_array_equal(labels, jnp.array(classes), strict=True)
    assert_array_equal(predict(jl.Params(np.ones(1), 0.0, classes=("x", "y")), X), [0, 1])


def test_results_are_jax_arrays_only_if_an_argument_is():
    assert type(jl.logits(UNIT, [[1]])) is np.ndarray
    assert isinstance(jl.logits(UNIT, jnp.ones((1, 1))), jax.Array)
    assert jl.predict(UNIT, np.ones((0, 1))).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.predict(UNIT, [[1], [np.nan]]), "X is nan at row 1, column 0"),
        (lambda: jl.predict(UNIT, [[1, 2]]), "2 columns, but the model has 1"),
        (lambda: jl.predict(UNIT, [[1]], 1.5), "between 0 and 1"),
        (lambda: jl.predict(jl.init_params(1, 3), [[1]], 0.5), "only to binary and multilabel"),
        (lambda: jl.predict(jl.Params([np.nan], 0.0), [[1]]), "weights is nan"),
        (lambda: jl.predict_proba(jl.Params([1], 0, "gaussian"), [[1]]), "no probabilities"),
        (lambda: jl.predict(jl.fit([[0], [1]], [0, 1], l2=1), [[1]]), "such as result.params"),
        (lambda: jl.logits(jl.Params(np.ones((5, 1)), np.ones(5)), [[1]]), "use jax.vmap"),
        (lambda: jl.predict(jl.Params([1], 0, classes="abc"), [[1]]), "3 classes"),
        (lambda: jl.predict(jl.Params([1], 0, "softmax"), [[1]]), "softmax model cannot"),
        (lambda: jl.loss(jl.Params([np.nan], 0.0), [[1]], [1]), "weights is nan"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
