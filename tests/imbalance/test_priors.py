import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg.imbalance import correct_prior, move_threshold

# With one indicator column the model is saturated, so the correction is exact.
X = np.repeat([[0.0], [1.0]], [12, 9], axis=0)
LABELS = {
    "binary": np.array(list("aaaaaaaaaaab" + "aaaaaabbb")),
    "softmax": np.array(list("aaaaaaaaabbc" + "aaaabbbcc")),
}


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
def test_the_correction_undoes_class_weights_and_resampling(y):
    plain = jl.fit(X, y).params
    weighted = jl.fit(X, y, class_weight="balanced").params
    rows = np.arange(len(y)).repeat(np.where(y == "b", 2, 1))
    resampled = jl.fit(X[rows], y[rows]).params
    counts = dict(zip(*np.unique(y, return_counts=True), strict=True))
    for corrected in (
        correct_prior(weighted, y, class_weight="balanced"),
        correct_prior(resampled, y[rows], y),
        correct_prior(resampled, y[rows], counts),
    ):
        assert_allclose(corrected.bias, plain.bias, atol=1e-8)
        assert_allclose(jl.predict_proba(corrected, X), jl.predict_proba(plain, X), atol=1e-8)
    assert_allclose(correct_prior(plain, y, "balanced").bias, weighted.bias, atol=1e-8)


def test_the_correction_under_jit():
    corrected = jax.jit(correct_prior)(jl.init_params(1), np.array([0, 1]), np.array([0, 0, 0, 1]))
    assert_allclose(corrected.bias, -np.log(3), rtol=1e-6)


def test_a_moved_threshold_compares_odds():
    params, x = jl.Params(np.ones(1), 0.0, classes=("b", "a")), np.linspace(-3, 3, 50)[:, None]
    moved = move_threshold(params, LABELS["binary"])
    assert_array_equal(jl.predict(moved, x) == "a", np.exp(x[:, 0]) >= 17 / 4)
    assert move_threshold(params, ["a", "b"], [1, 3]).threshold == 0.25
    several = jl.Params(np.ones((1, 2)), np.zeros(2), "multilabel")
    moved = move_threshold(several, [[1, 1], [0, 1], [0, 1], [0, 0]])
    assert_array_equal(jl.predict(moved, x), np.exp(x) >= [1 / 3, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: correct_prior(jl.init_params(1), [0, 1]), "Pass the class_weight"),
        (lambda: correct_prior(jl.init_params(1), [0, 1], [0, 0]), "Class 1 has no rows"),
        (lambda: correct_prior(jl.init_params(1), [0, 1], {1: 0.1}), "a share for each"),
        (lambda: correct_prior(jl.init_params(1), [0, 1], {0: 1, 1: 0}), "above 0"),
        (lambda: correct_prior(jl.init_params(1), [0, 1], [0.9, 0.1]), "mapping"),
        (lambda: correct_prior(jl.Params([1], 0, "gaussian"), [0], [0]), "Only binary and"),
        (lambda: move_threshold(jl.init_params(1, 3), [0, 1, 2]), "correct_prior"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
