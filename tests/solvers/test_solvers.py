from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import jaxlogreg as jl
from jaxlogreg.solvers.optax_solver import _shuffled
from tests.reference import LINE_SEARCHED, SOLVERS, Reference, make_data

FAMILIES = ["binary", "softmax", "multilabel", "gaussian"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", SOLVERS)
def test_every_solver_reaches_the_optimum_of_every_family(name, family):
    X, y = make_data(150, 5, family)
    rng = np.random.default_rng(1)
    weight, l2 = rng.random(150), np.array([0, 0.01, 0.1, 0, 1])
    offset = rng.normal(size=(150,) if family in ("binary", "gaussian") else (150, 3))
    result = jl.fit(
        X, y, l2=l2, family=family, sample_weight=weight, offset=offset, solver=SOLVERS[name]
    )
    reference = Reference(X, y, family, l2, weight, offset)
    assert reference.gap(result.params) <= result.gap + 1e-14 <= 1e-9
    assert_allclose(result.objective, reference.value(reference.pack(result.params)), 1e-12)
    if name in LINE_SEARCHED:
        assert (np.diff(result.history.objective) < 1e-14).all()
    if family == "softmax":
        assert_allclose([result.params.bias.sum(), result.params.weights[0].sum()], 0, atol=1e-12)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_newton_direction_is_that_of_autodiff(x64, family):
    X, y = make_data(80, 4, family)
    problem = jl.make_problem(X + 3, y, l2=0.05, family=family)
    shape = (4,) if family in ("binary", "gaussian") else (4, 3)
    rng = np.random.default_rng(0)
    start = jl.Params(rng.normal(size=shape) / 5, rng.normal(size=shape[1:]), family)
    if family == "softmax":
        start = jax.tree.map(lambda x: x - x.mean(-1, keepdims=True), start)
    flat, unravel = ravel_pytree(start)

    def objective(flat):
        return jl.objective(unravel(flat), X + 3, y, l2=0.05)

    expected = -np.linalg.pinv(jax.hessian(objective)(flat), 1e-12) @ jax.grad(objective)(flat)
    newton = jl.Newton()
    step = ravel_pytree(jax.jit(newton.step)(problem, newton.init(problem, start)).params)[0] - flat
    assert_allclose(step / np.linalg.norm(step), expected / np.linalg.norm(expected), atol=1e-9)


@pytest.mark.parametrize("family", ["binary", "softmax"])
def test_newton_converges_quadratically(family):
    X, y = make_data(200, 4, family)
    norms = jl.fit(X, y, l2=1e-3, solver=jl.Newton(), tol=0, max_steps=8).history.gradient_norm
    last = np.argmax(norms < 1e-13)
    assert 3 <= last <= 7
    assert (norms[1:last] <= 20 * norms[: last - 1] ** 2).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_gradient_descent_is_the_textbook_iteration(family):
    X, y = make_data(50, 3, family)
    X = X * [1, 3, 0] + [0, 1, 1]
    reference = Reference(X, y, family, 0.02)
    thetas = [np.zeros(reference.shape)]
    for _ in range(30):
        thetas.append(thetas[-1] - 0.05 * reference.gradient(thetas[-1]))
    result = jl.fit(
        X, y, l2=0.02, family=family, solver=jl.GradientDescent(0.05), tol=0, max_steps=30
    )
    assert_allclose(reference.pack(result.params), thetas[-1], 1e-10)
    assert_allclose(result.history.objective, [reference.value(t) for t in thetas], 1e-12)


@pytest.mark.parametrize("batch_size", [None, 1, 8, 1000])
def test_optax_is_the_plain_loop_with_no_row_dropped(x64, batch_size):
    X, y = make_data(21, 3)
    optimizer = optax.adam(optax.exponential_decay(0.1, 5, 0.5))
    theta = np.zeros((4, 1))
    state, means, size = optimizer.init(theta), [], batch_size or 21
    for _ in range(3):
        losses = []
        for start in range(0, 21, size):
            batch = Reference(X[start : start + size], y[start : start + size], l2=0.1)
            losses.append(batch.value(theta))
            updates, state = optimizer.update(batch.gradient(theta), state)
            theta = theta + np.asarray(updates)
        means.append(np.mean(losses))
    solver = jl.Optax(optimizer, batch_size, shuffle=False)
    result = jl.fit(X, y, l2=0.1, solver=solver, tol=0, max_steps=3)
    assert_allclose(batch.pack(result.params), theta, 1e-6)
    assert_allclose(result.objective, Reference(X, y, l2=0.1).value(theta), 1e-6)
    if batch_size:
        assert_allclose(result.history.batch_loss, [np.nan, *means], 1e-6)


def test_shuffling_visits_each_row_once_per_epoch():
    # Row i alone moves weight i, by 1 for each visit, and the bias counts the rows before it.
    def fit(key, steps):
        solver = jl.Optax(sgd, batch_size=1, key=key)
        return jl.fit(np.eye(21), np.ones(21), family=linear, solver=solver, tol=0, max_steps=steps)

    sgd, linear = optax.sgd(1.0), lambda z, y: -y * z
    assert_allclose(fit(None, 3).params.weights, 3)
    sgd = optax.sgd(lambda count: count)
    first, again, other = (fit(key, 1).params.weights for key in (None, None, jax.random.key(5)))
    assert_allclose(np.sort(first), np.arange(21))
    assert_array_equal(first, again)
    assert (first != other).any()
    assert not np.allclose(fit(None, 2).params.weights, 2 * first + 21)  # Each epoch reshuffles.


@pytest.mark.parametrize("n", [4, 1000])
def test_shuffles_are_uniform(n):
    keys = jax.random.split(jax.random.key(0), 2400)
    orders = np.array(jax.vmap(lambda key: _shuffled(key, jnp.arange(n + 3), jnp.int32(n)))(keys))
    assert (np.sort(orders[:, :n]) == np.arange(n)).all()
    quarters = orders[:, :4] * 4 // n
    counts = np.unique(quarters if n == 4 else quarters[:, :3], axis=0, return_counts=True)[1]
    assert len(counts) == (24 if n == 4 else 64)
    assert chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(("rate", "status"), [(0.05, "MAX_STEPS"), (3.0, "DIVERGED")])
@pytest.mark.filterwarnings("ignore::jaxlogreg.ConvergenceWarning")
def test_epochs_with_no_history_end_at_their_true_objective(rate, status):
    X, y = make_data(50, 3, "gaussian")
    solver = jl.Optax(optax.sgd(rate), batch_size=16)
    result = jl.fit(X, y, family="gaussian", solver=solver, tol=0, max_steps=200, history=False)
    reference = Reference(X, y, "gaussian")
    assert result.status.name == status
    assert_allclose(result.objective, reference.value(reference.pack(result.params)))


def test_minibatches_respect_sample_weights():
    solver = jl.Optax(optax.sgd(optax.cosine_decay_schedule(1.0, 4000)), batch_size=2)
    X, y, weight = [[0], [0], [1], [1]], [0, 1, 0, 1], [3000, 1000, 1000, 3000]
    result = jl.fit(X, y, sample_weight=weight, solver=solver, tol=0, max_steps=2000)
    assert_allclose(result.params.weights, [2 * np.log(3)], 0.01)


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.adamw(0.05, weight_decay=0.0)])
def test_optimizers_that_need_more_than_gradients(optimizer):
    X, y = make_data(50, 3)
    result = jl.fit(X, y, l2=0.1, fit_intercept=False, solver=jl.Optax(optimizer))
    assert result.params.bias == 0
    assert Reference(X, y, l2=0.1, fit_intercept=False).gap(result.params) < 1e-9


def test_float32_stays_float32_with_x64_on(x64):
    X, y = make_data(50, 3)
    for solver in jl.Auto(), jl.LBFGS(), jl.Optax(optax.sgd(0.5, momentum=np.float64(0.5))):
        result = jl.fit(X.astype(np.float32), y, l2=np.float64(0.1), solver=solver)
        assert result.params.weights.dtype == np.float32


class MomentumState(NamedTuple):
    params: jl.Params
    velocity: jnp.ndarray


@dataclass(frozen=True)
class Momentum:
    """A solver from public names alone, with the least that the driver needs."""

    rate: float

    def init(self, problem, params):
        return MomentumState(params, jnp.zeros(problem.shape, problem.dtype))

    def step(self, problem, state):
        point = problem.evaluate(state.params)
        velocity = 0.8 * state.velocity - self.rate * point.gradient
        return MomentumState(problem.evaluate(point.coefficients + velocity).params, velocity)


@pytest.mark.slow
def test_a_new_solver_needs_only_public_names():
    X, y = make_data(80, 3, "softmax")
    reference = Reference(X, y, "softmax", 0.1)
    assert reference.gap(jl.fit(X, y, l2=0.1, solver=Momentum(0.5)).params) < 1e-9
    traced = jax.jit(lambda X: jl.fit(X, y, l2=0.1, solver=Momentum(0.5)))(X)
    assert traced.converged
    assert reference.gap(traced.params) < 1e-4
    assert jl.compare(X, y, {"mine": Momentum(0.5)}, l2=0.1)["mine"].reached


@pytest.mark.parametrize(
    "make",
    [
        lambda: jl.GradientDescent(-0.1),
        lambda: jl.GradientDescent(optax.constant_schedule(0.1)),
        lambda: jl.Optax(optax.adam),
        lambda: jl.Optax(optax.adam(0.1), batch_size=0),
        lambda: jl.LBFGS(memory=0),
        lambda: jl.NewtonCG(max_products=0.5),
    ],
)
def test_bad_settings(make):
    with pytest.raises(ValueError, match="must be"):
        make()
