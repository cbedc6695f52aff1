"""Fits to data that is read afresh at each pass."""

import threading

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg.fitting import data, streams
from tests.reference import SOLVERS, Reference, lasso_gap, make_data

slow = pytest.mark.slow
X, Y = make_data(700, 3)


@pytest.fixture
def small_memory(monkeypatch):
    """So that these few rows are several blocks, of which only a sample is kept."""
    monkeypatch.setattr(streams, "BLOCK_BYTES", 256 * 24)
    monkeypatch.setattr(streams, "SAMPLE_BYTES", (3000, 3000))
    monkeypatch.setattr(data, "LARGEST_COPIED_MAP", 0)


class Batches:
    """Of another size at each pass, in a buffer that is used again."""

    def __init__(self, X, *per_row):
        self.X, self.per_row, self.passes = X, per_row, 0

    def __call__(self):
        self.passes += 1
        size = len(self.X) // 7 + self.passes
        buffer = np.empty((size, self.X.shape[1]), self.X.dtype)
        for start in range(0, len(self.X), size):
            rows = self.X[start : start + size]
            buffer[: len(rows)] = rows
            yield buffer[: len(rows)], *(values[start : start + size] for values in self.per_row)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.slow
def test_every_solver_takes_the_same_steps(small_memory, name):
    X, y = make_data(700, 3, "softmax")
    words, weights, offset = np.array(["c", "a", "b"])[y], np.arange(700) % 3, np.sin(X)
    options = {"l2": 0.1, "standardize": True, "class_weight": "balanced", "tol": 1e-7}
    options["solver"] = SOLVERS[name]
    source = Batches(X, words, weights, offset)
    found, expected = (
        jl.fit(source, **options),
        jl.fit(X, words, sample_weight=weights, offset=offset, **options),
    )
    assert source.passes > 4
    assert found.converged
    assert found.params.classes == ("a", "b", "c")
    assert_allclose(found.history.objective, expected.history.objective, 1e-9)


@slow
@pytest.mark.parametrize("solver", [jl.Auto(), jl.FISTA()])
def test_l1(small_memory, solver):
    X, y = make_data(700, 3, seed=3)
    result = jl.fit(Batches(X, y), l1=0.05, solver=solver)
    assert result.converged
    assert lasso_gap(Reference(X, y), 0.05, result.params) < 1e-9


@slow
def test_l1_on_a_working_set(monkeypatch):
    monkeypatch.setattr(streams, "SAMPLE_BYTES", (2**20, 2**20))
    X, y = make_data(6000, 300)
    result = jl.fit(Batches(X, y), l1=0.01)
    assert result.objective == pytest.approx(jl.fit(X, y, l1=0.01).objective, rel=1e-9)


@slow
def test_an_epoch_of_minibatches_is_one_pass(small_memory):
    solver, source = jl.Optax(optax.sgd(0.1), 64, shuffle=False), Batches(X, Y)
    found, expected = (
        jl.fit(*rows, solver=solver, tol=0, max_steps=5, history=False)
        for rows in ([source], [X, Y])
    )
    assert_allclose(found.params.weights, expected.params.weights, 1e-9)
    assert source.passes == 8  # The first, and an objective at the start and at the end.


@slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tall_sorted_data_takes_at_most_eight_passes(monkeypatch, dtype):
    monkeypatch.setattr(streams, "SAMPLE_BYTES", (2**21, 2**21))
    X, y = make_data(400_000, 10, correlation=0.9)
    order = np.argsort(y)
    source = Batches(X[order].astype(dtype), y[order])
    result = jl.fit(source)
    assert result.converged
    assert source.passes <= 8
    assert Reference(X, y).gap(result.params) < (1e-9 if dtype == np.float64 else 1e-4)


@slow
def test_separation(small_memory):
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        jl.fit(Batches(X, X[:, 0] > 0))


@slow
@pytest.mark.parametrize(("mode", "order"), [("r", "C"), ("c", "F")])
def test_a_memory_map(small_memory, monkeypatch, tmp_path, mode, order):
    X, y = make_data(2560, 3)
    np.save(tmp_path / "X.npy", np.asarray(X, order=order))
    mapped = np.load(tmp_path / "X.npy", mmap_mode=mode)
    if mode == "c":
        mapped[0] = X[0] = 5
    monkeypatch.setattr("jaxlogreg.fitting.features.upload", None)  # Which would copy it.
    assert Reference(X, y).gap(jl.fit(mapped, y).params) < 1e-9
    assert_array_equal(mapped, X)


def test_frames_keep_their_names_and_their_categories():
    frame = pd.DataFrame(X, columns=list("abc"))
    y = pd.Series(pd.Categorical.from_codes(Y, ["well", "ill"]))

    def batches():
        yield frame[:0], y[:0]
        yield {"X": frame[:300], "y": y[:300]}
        yield frame[300:][["c", "b", "a"]], y[300:]

    found, expected = jl.fit(batches).params, jl.fit(frame, y).params
    assert (found.classes, found.feature_names) == (("well", "ill"), ("a", "b", "c"))
    assert_array_equal(found.weights, expected.weights)


def test_it_reads_ahead():
    asked = threading.Event()

    def items():
        yield 1
        asked.set()
        yield 2

    ahead = streams.read_ahead(items())
    assert next(ahead) == 1
    assert asked.wait(10)
    assert list(ahead) == [2]


def test_a_source_that_can_be_read_once_is_refused():
    once = Batches(X, Y)()
    for source in once, lambda: once:
        with pytest.raises(ValueError, match="only once"):
            jl.fit(source)


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ((X[::-1], Y), "rows 0 to 255 differ"),
        ((X[:, ::-1], Y), "rows 0 to 255 differ"),
        ((X + 1e-9 * (np.arange(700) == 300)[:, None], Y), "rows 256 to 511 differ"),
        ((X, 1 - Y), "y differs"),
        ((X[:512], Y[:512]), ""),
        ((np.r_[X, X], np.r_[Y, Y]), "rows 512 to 767 differ"),
    ],
)
def test_a_source_that_changes_is_refused(small_memory, later, message):
    passes = iter([(X, Y)])
    with pytest.raises(ValueError, match=f"changed between passes: {message}"):
        jl.fit(lambda: [next(passes, later)], l2=0.1, standardize=True)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no rows"),
        ([X], r"In batch 0: A batch must be \(X, y\)"),
        ([(X, Y), (X[:, :2], Y)], "In batch 1: X has 2 columns"),
        ([(X, Y), (X, Y[1:])], "In batch 1: X has 700 rows, but y"),
        ([(X, Y), (X, Y, Y)], "In batch 1: It holds"),
        ([(np.float32(X), Y), (X, Y)], "In batch 1: X needs float64"),
        ([(X, Y), (X, Y.astype(str))], "In batch 1: y mixes"),
        ([(X, Y), (X * [1, np.nan, 1], Y)], "X is nan at row 700, column 1"),
    ],
)
def test_bad_batches_are_named(batches, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(lambda: batches)


def test_batches_cannot_be_traced():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda l2: jl.fit(Batches(X, Y), l2=l2))(1.0)
