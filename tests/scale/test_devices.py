"""Data-parallel fits. They need four devices, which JAX can make only as it starts."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from bench.exchange import exchanged, table
from tests.reference import SOLVERS, Reference, lasso_gap, make_data

pytestmark = pytest.mark.slow
on_four = pytest.mark.skipif(jax.device_count() != 4, reason="run by test_on_four_cpu_devices")
both_kinds = pytest.mark.parametrize(
    "kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"]
)
X, Y = make_data(400, 4)


@pytest.mark.skipif(jax.device_count() == 4, reason="the others run directly")
def test_on_four_cpu_devices():
    four = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "slow",
        "-p",
        "no:cacheprovider",
        __file__,
    ]
    run = subprocess.run(command, env=four, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout
    assert " passed, 1 skipped" in run.stdout


def mesh_of(kind):
    return jax.make_mesh((4,), ("rows",), axis_types=(kind,))


def by_rows(kind, *arrays):
    return jax.device_put(arrays, NamedSharding(mesh_of(kind), PartitionSpec("rows")))


@on_four
@pytest.mark.parametrize("name", SOLVERS)
def test_every_solver_takes_the_same_steps(name):
    X, y = make_data(201, 3, "softmax")
    order = np.argsort(y)  # So that some devices hold one class.
    options = {"l2": 0.05, "solver": SOLVERS[name], "standardize": True, "class_weight": "balanced"}
    found, expected = jl.fit(jl.shard(X[order], y[order]), **options), jl.fit(X, y, **options)
    assert found.converged
    assert_allclose(np.asarray(found.history.objective)[:4], expected.history.objective[:4], 1e-9)
    assert_allclose(found.params.weights, expected.params.weights, atol=1e-4)


@on_four
@both_kinds
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_callers_own_arrays(x64, kind, transform):
    weights, offset = np.arange(400) % 3.0, np.sin(np.arange(400))
    rows = by_rows(kind, X, Y, weights, offset)

    def fit_and_predict(X, y, weights, offset):
        result = jl.fit(
            X,
            y,
            sample_weight=weights,
            offset=offset,
            class_weight="balanced",
            l2=0.1,
            standardize=True,
        )
        params = result.params
        return (
            jl.predict_proba(params, X, offset),
            jl.predict(params, X, offset=offset),
            jl.loss(params, X, y, offset=offset),
        )

    found = transform(fit_and_predict)(*rows)
    assert found[0].sharding.is_equivalent_to(rows[1].sharding, 1)
    for ours, expected in zip(found, fit_and_predict(X, Y, weights, offset), strict=True):
        assert_allclose(ours, expected, 1e-8)


@on_four
def test_the_tuned_path_with_sorted_rows_and_a_column_that_one_device_holds():
    X, y = make_data(130_001, 20, correlation=0.9)
    X[:, 0], X[:, 1] = np.arange(len(y)) % 9000 == 1, 3
    order = np.lexsort((y, X[:, 0]))
    result = jl.fit(jl.shard(X[order], y[order]))
    assert result.converged
    assert result.params.weights[1] == 0
    assert Reference(X, y).gap(result.params) < 1e-9


@on_four
@pytest.mark.parametrize(("solver", "shape"), [(jl.Auto(), (30_000, 70)), (jl.FISTA(), (400, 9))])
def test_l1(solver, shape):
    X, y = make_data(*shape)
    result = jl.fit(jl.shard(X, y), l1=0.02, solver=solver)
    assert result.converged
    assert (np.asarray(result.params.weights) == 0).any()
    assert lasso_gap(Reference(X, y), 0.02, result.params) < 1e-9


@on_four
def test_a_path(x64):
    found = jl.fit_path(*by_rows(AxisType.Auto, X, Y), count=4)
    assert_allclose(found.objective, jl.fit_path(X, Y, count=4).objective, 1e-9)


@on_four
@pytest.mark.parametrize(
    "solver",
    [jl.Optax(optax.sgd(optax.cosine_decay_schedule(0.5, 700)), 60), jl.Optax(optax.lbfgs())],
    ids=["minibatches", "line search"],
)
def test_optax(solver):
    result = jl.fit(jl.shard(X[:397], Y[:397]), solver=solver, tol=0, max_steps=100)
    assert Reference(X[:397], Y[:397]).gap(result.params) < 1e-4


@on_four
def test_separation_and_bad_cells():
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        jl.fit(jl.shard(np.c_[X, Y * (np.arange(400) > 390)], Y))
    bad = np.float32(X)
    bad[333, 2] = np.inf
    with pytest.raises(ValueError, match="X is inf at row 333, column 2"):
        jl.fit(*by_rows(AxisType.Explicit, bad, Y))


@on_four
@both_kinds
@pytest.mark.parametrize("options", [{"covariance": "robust"}, {"interval": "profile"}])
def test_infer(kind, options):
    frame, words = pd.DataFrame(X[:398], columns=list("abcd")), np.array(["no", "yes"])[Y[:398]]
    data = jl.shard(frame, words, mesh=mesh_of(kind))
    found = jl.infer(jl.fit(data), data, **options)
    expected = jl.infer(jl.fit(frame, words), frame, words, **options)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    pd.testing.assert_frame_equal(
        found.marginal_effects().to_frame(), expected.marginal_effects().to_frame()
    )


@on_four
@both_kinds
def test_derivative(x64, kind):
    def weight(l2, X, y):
        return jl.fit(X, y, l2=l2, standardize=True, history=False).params.weights[0]

    expected = (weight(0.1001, X, Y) - weight(0.0999, X, Y)) / 2e-4
    assert_allclose(jax.jit(jax.grad(weight))(0.1, *by_rows(kind, X, Y)), expected, 1e-5)


@on_four
@pytest.mark.parametrize(
    ("kind", "work"),
    [
        (AxisType.Auto, lambda X, y: jl.fit(X, y, standardize=True, l2=1.0)),
        (AxisType.Explicit, lambda X, y: jl.fit(X, y, l1=0.01)),
        (AxisType.Auto, lambda X, y: jl.fit(X, y, solver=jl.Optax(optax.sgd(0.1), 64))),
        (AxisType.Auto, lambda X, y: jax.grad(lambda l2: jl.fit(X, y, l2=l2).params.bias)(1.0)),
        (AxisType.Explicit, lambda X, y: jl.predict(jl.init_params(12), X)),
    ],
    ids=["auto", "l1", "sgd", "derivative", "prediction"],
)
def test_what_crosses_devices_does_not_grow_with_the_rows(kind, work):
    sharding = NamedSharding(mesh_of(kind), PartitionSpec("rows"))
    few, many = (
        exchanged(
            work, *(jax.ShapeDtypeStruct(s, np.float32, sharding=sharding) for s in ((n, 12), (n,)))
        )
        for n in (2**22, 2**25)
    )
    assert few == many
    assert many[1] < 10_000


@on_four
def test_that_count_would_see_a_gather():
    [rows] = by_rows(AxisType.Auto, np.float32(X))
    assert exchanged(lambda X: jnp.sort(X, 0), rows)[1] >= X.size / 4


@on_four
@both_kinds
def test_a_batch_spread_over_devices(kind):
    strengths = np.geomspace(0.01, 1, 8, dtype=np.float32)
    fits = jax.vmap(lambda l2: jl.fit(np.float32(X), Y, l2=l2, history=False).objective)
    spec = PartitionSpec("rows")
    spread = jax.shard_map(fits, mesh=mesh_of(kind), in_specs=spec, out_specs=spec, check_vma=False)
    [divided] = by_rows(kind, strengths)
    assert exchanged(spread, divided) == (0, 0)
    expected = [jl.fit(X, Y, l2=float(l2)).objective for l2 in strengths]
    assert_allclose(jax.jit(spread)(divided), expected, 1e-5)
    assert_allclose(jax.jit(fits)(divided), expected, 1e-5)


@on_four
def test_many_rows_on_three_devices(x64):
    X, y = make_data(20_019, 3)
    params = jl.Params(np.ones(3), np.zeros(()))
    with jax.set_mesh(jax.make_mesh((3,), ("rows",), axis_types=(AxisType.Explicit,))):
        value = jl.make_problem(*jax.device_put((X, y), PartitionSpec("rows"))).value(params)
    assert float(value) == pytest.approx(jl.loss(params, X, y))


@on_four
def test_a_checkpoint(tmp_path):
    first, again = (jl.fit(jl.shard(X, Y), checkpoint=tmp_path / "fit") for _ in range(2))
    assert_array_equal(first.history.objective, again.history.objective)


@on_four
def test_the_cost_model_counts_what_is_exchanged():
    gradient, hessian = (line.split("|")[-2] for line in table(4000, 10).splitlines()[3:5])
    assert (int(gradient), int(hessian)) == (10 + 2, 11**2 + 11)


@on_four
@both_kinds
def test_the_active_mesh_and_the_names_of_columns(kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    with jax.set_mesh(mesh_of(kind)):
        data = jl.shard(frame, Y)
        params = jl.fit(data, monitor=lambda params: jl.loss(params, frame, Y)).params
        assert_allclose(jl.logits(params, data), jl.logits(jl.fit(X, Y).params, X), 1e-8)
        with pytest.raises(ValueError, match="columns must be the model's"):
            jl.predict(params, jl.shard(frame[list("dcba")], Y))


@on_four
def test_a_monitor_of_sharded_rows():
    data = jl.shard(np.float32(X), Y)
    for rows in [data], [np.float32(X), Y]:
        history = jl.fit(*rows, monitor=lambda params: jl.loss(params, data.X, data.y)).history
        assert_allclose(history.monitor, history.objective, 1e-5)
