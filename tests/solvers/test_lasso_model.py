from functools import partial
from itertools import product

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxlogreg.solvers.kronecker import Kronecker
from jaxlogreg.solvers.lasso_model import Gram, LassoModel, descend, minimize


@jax.jit
def by_products(model, matrix, count=300):
    return descend(model, matrix.dot, model.first(), 1e-24, count)


@jax.jit
def by_stand_in(model, matrix):
    """One that is wrong, and whose moves cross zero."""
    columns = 0.5 + np.eye(len(matrix)) / 2
    stand_in = Kronecker(columns, np.ones((1, 1)), model.diagonal, model.diagonal**0.5, True)
    move = partial(stand_in.move, 40, 0 * model.diagonal)
    return descend(model, matrix.dot, model.first(), 1e-24, 300, move)


@jax.jit
def by_factors(model, matrix):
    return minimize(model, Gram(matrix, 0 * model.l1), 1e-24, False)


def draw(seed, size, correlation):
    rng = np.random.default_rng(seed)
    X = (1 - correlation) ** 0.5 * rng.normal(size=(40, size)) + rng.normal(size=(40, 1))
    start = rng.normal(size=size) * (rng.random(size) < 0.5)
    l1 = rng.exponential(size=size) * (np.arange(size) > 0)
    return LassoModel(start, rng.normal(size=40) @ X, l1, (X**2).sum(0)), X.T @ X


def on_the_best_face(model, matrix):
    """The one choice of signs whose solution meets the optimality conditions."""
    pull = matrix @ model.start - model.gradient
    for signs in map(np.array, product([-1, 0, 1], repeat=len(matrix))):
        face, weights = signs != 0, np.zeros(len(matrix))
        weights[face] = np.linalg.solve(matrix[face][:, face], (pull - model.l1 * signs)[face])
        is_held = abs(pull - matrix @ weights) <= model.l1
        if (np.sign(weights) == signs).all() and is_held[~face].all():
            return weights
    raise AssertionError


@pytest.mark.parametrize("solve", [by_products, by_stand_in, by_factors])
@given(seed=st.integers(0, 2**16), correlation=st.sampled_from([0, 0.9, 0.999]))
def test_the_minimum_is_that_of_a_search_through_every_face(solve, seed, correlation):
    model, matrix = draw(seed, 5, correlation)
    with jax.enable_x64():
        found = jax.device_get(solve(model, matrix))
    weights = model.start + found.step
    assert_allclose(found.gradient, model.gradient + matrix @ found.step, atol=1e-9)
    expected = on_the_best_face(model, matrix)
    assert_allclose(weights, expected, atol=1e-8)
    assert_array_equal(weights == 0, expected == 0)


def test_on_a_fixed_face_the_steps_are_conjugate(x64):
    model, matrix = draw(0, 6, 0.9)
    step = by_products(model._replace(l1=0 * model.l1), matrix, count=6).step
    assert_allclose(step, -np.linalg.solve(matrix, model.gradient), atol=1e-6)
