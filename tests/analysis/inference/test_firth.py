import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import jaxlogreg as jl
from tests.reference import Reference, make_data


def test_endometrial_matches_logistf(data_file):
    table = pd.read_csv(data_file("endometrial/endometrial.csv"))
    X, y = table[["NV", "PI", "EH"]], table["HG"]
    found = jl.infer(jl.fit_firth(X, y), X, y).to_frame()
    published = [
        [3.77455951, 1.0825371, 7.2092805],
        [2.92927330, 0.6097244, 7.8546317],
        [-0.03475175, -0.1244587, 0.0404555],
        [-2.60416387, -4.3651832, -1.2327211],
    ]
    assert_allclose(found[["estimate", "lower", "upper"]], published, 2e-5)


@given(st.lists(st.integers(0, 30), min_size=4, max_size=4))
def test_a_two_by_two_table_gets_a_half_in_each_cell(counts):
    counts = np.add(counts, [1, 0, 0, 1])
    result = jl.fit_firth([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=counts)
    a, b, c, d = np.log(counts + 0.5)
    assert_allclose([result.params.bias, *result.params.weights], [b - a, d - c - b + a], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binary", "softmax"])
def test_separated_data_against_the_penalty_in_numpy(family):
    X = make_data(40, 2)[0]
    y = np.digitize(X[:, 0], [0] if family == "binary" else [-0.5, 0.5])
    reference = Reference(X, y, family)
    free = np.ones(reference.shape, bool)
    free[:, 0] = family == "binary"

    def penalised(values):
        theta = np.zeros(reference.shape)
        theta[free] = values
        information = 40 * reference.hessian(theta)[np.ix_(free.ravel(), free.ravel())]
        return reference.value(theta) - np.linalg.slogdet(information)[1] / 80

    result, best = jl.fit_firth(X, y), minimize(penalised, np.zeros(free.sum()), tol=1e-9)
    theta = reference.pack(result.params)
    assert result.objective == pytest.approx(best.fun, abs=1e-9)
    assert_allclose((theta - theta[:, :1] * (family == "softmax"))[free], best.x, atol=1e-3)
    inference = jl.infer(result, X, y)
    assert inference.lower.weights.ravel()[reference.shape[1] - 1] > 0


@pytest.mark.slow
def test_under_vmap_and_with_memory_linear_in_the_rows():
    X, y = make_data(50, 2)
    both = jax.vmap(lambda y: jl.fit_firth(X, y))(np.stack([y, y + 2]))
    assert both.status.tolist() == [jl.Status.CONVERGED, jl.Status.INVALID_INPUT]
    assert_allclose(np.asarray(both.params.weights)[0], jl.fit_firth(X, y).params.weights)
    tall = (
        jax.ShapeDtypeStruct((200_000, 5), np.float32),
        jax.ShapeDtypeStruct((200_000,), np.int32),
    )
    memory = jax.jit(jl.fit_firth).lower(*tall).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 200_000 * 8 * 60


@pytest.mark.slow
def test_aliased_columns_are_named():
    X, y = make_data(50, 2)
    with pytest.raises(ValueError, match="linearly dependent: 'x0', 'x2'"):
        jl.fit_firth(np.c_[X, 2 * X[:, 0]], y)
