"""What must hold on any problem, and in a process that lives long."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlogreg as jl
from bench.overheads import resident
from jaxlogreg.fitting import compilations
from tests.promises import SETTINGS, verdicts
from tests.reference import Reference, make_data

pytestmark = pytest.mark.slow
on_linux = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="It reads /proc")
jitted = jax.jit(lambda X, y, w: jl.fit(X, y, l2=0.01, sample_weight=w).params.weights)
batched = jax.vmap(jitted, (None, None, 0))


@pytest.mark.parametrize("number", range(0, len(SETTINGS), 5))
def test_statuses_are_true(number):
    assert not [found for found in verdicts(SETTINGS[number]) if "FAULT" in found]


@given(st.integers(0, 2**16))
def test_every_form_of_a_problem_gives_one_answer(seed):
    rng, (X, y) = np.random.default_rng(seed), make_data(60, 4, seed=seed)
    X, counts, order = X * (abs(X) > 0.5), rng.integers(1, 4, 60), rng.permutation(60)
    scale = 10.0 ** rng.uniform(-8, 8, 4)

    def weights(X, y, counts=None, l2=0.01):
        return jl.fit(X, y, l2=l2, sample_weight=counts).params.weights

    with jax.enable_x64(True):
        forms = [
            weights(X[order], y[order], counts[order]),
            weights(X * scale, y, counts, 0.01 * scale**2) * scale,
            weights(X.repeat(counts, 0), y.repeat(counts)),
            weights(jl.sparse(sparse.csr_array(X)), y, counts),
            jitted(X, y, 1.0 * counts),
            batched(X, y, np.array([counts[order], 1.0 * counts]))[1],
        ]
    assert_allclose(np.array(forms), np.tile(weights(X, y, counts), (6, 1)), atol=1e-8)


@on_linux
def test_ten_thousand_fits_of_mixed_sizes_leave_memory_flat():
    X, y = make_data(1200, 9)
    rng, sizes = np.random.default_rng(0), []
    for i in range(10_000):
        n, d = rng.integers(600, 1200), rng.choice([3, 9])
        result = jl.fit(X[:n, :d], y[:n], l2=rng.random())
        assert result.converged
        if i % 1000 == 999:
            assert Reference(X[:n, :d], y[:n], l2=result.settings.l2).gap(result.params) < 1e-9
            sizes.append(resident("VmRSS"))
    assert sizes[-1] - sizes[0] < 20e6


@on_linux
@pytest.mark.parametrize("is_batch", [False, True])
def test_ever_new_shapes_do_not_pile_up_compiled_code(monkeypatch, is_batch):
    monkeypatch.setattr(compilations, "MOST_SHAPES", 3)
    (X, y), counts = make_data(100, 20), []
    for d in range(1, 13):
        fit = partial(jl.fit, X[:, :d], y)
        result = jax.vmap(fit)(l2=np.array([0.1, 1])) if is_batch else fit(l2=0.1)
        assert np.all(result.converged)
        counts.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
    one_shape = np.diff(counts).max()
    assert counts[-1] - min(counts) < 4 * one_shape


def test_fits_from_several_threads():
    problems = [make_data(n, 4, seed=n) for n in (200, 201, 300, 20_000)]
    problems += [(np.float32(X), y) for X, y in problems[:2]]

    def weights(problem):
        return jl.fit(*problem, l2=0.01).params.weights

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(weights, problems * 30))
    for ours, expected in zip(found, list(map(weights, problems)) * 30, strict=True):
        assert_array_equal(ours, expected, strict=True)
