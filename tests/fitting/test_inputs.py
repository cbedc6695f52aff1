import copy

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from tests.reference import make_data

X, Y = make_data(40, 3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
WORDS = np.array(["no", "yes"])[Y]


def changed(array, place, value):
    array = np.array(array, dtype=object if value is None else float)
    array[place] = value
    return array


BAD_ARGUMENTS = [
    ({"X": changed(X, (5, 2), np.nan)}, "X is nan at row 5, column 2"),
    ({"X": changed(X, (5, 2), -np.inf)}, "X is -inf at row 5, column 2"),
    ({"X": changed(X, (5, 2), None)}, "None at row 5, column 2"),
    ({"X": jnp.asarray(changed(X, (5, 2), np.nan))}, "X is nan at row 5, column 2"),
    ({"X": changed(X, (slice(None), 1), np.inf)}, "X is inf at row 0, column 1"),
    ({"X": np.ma.masked_equal(X, X[7, 1])}, "X is nan at row 7, column 1"),
    ({"X": FRAME.assign(b=changed(X[:, 1], 3, np.nan))}, "row 3, column 'b'"),
    ({"X": FRAME.assign(b=pd.array([None] + [1] * 39, "Int64"))}, "row 0, column 'b'"),
    ({"X": pl.DataFrame({"a": [1] * 39 + [None]})}, "row 39, column 'a'"),
    ({"X": FRAME.assign(town="Oslo")}, r"not numeric: \['town'\].*get_dummies"),
    ({"X": FRAME.assign(day=pd.Timestamp(0))}, r"not numeric: \['day'\]"),
    ({"X": FRAME.set_axis(["a", "a", "c"], axis=1)}, "'a' 2 times"),
    ({"X": X.astype(str)}, "not text"),
    ({"X": X * 1j}, "real numbers"),
    ({"X": jax.random.key(0)}, "X cannot be read as an array.* PRNGKey"),
    ({"X": X[:, 0]}, r"reshape\(-1, 1\)"),
    ({"X": [[1, 2], [3]]}, "not a rectangular array"),
    ({"X": X[:0], "y": Y[:0]}, "X has no rows"),
    ({"X": X[:, :0]}, "X has no columns"),
    ({"X": scipy.sparse.coo_array(X[:, 0])}, "rows, features"),
    ({"X": (X * 1e30).astype(np.float32)}, "too large for float32"),
    ({"y": Y[:-1]}, r"X has 40 rows, but y has shape \(39,\)"),
    ({"y": changed(Y, 4, np.nan)}, "y is nan at row 4"),
    ({"y": pd.Series([*WORDS[:-1], None])}, "at row 39. Drop the rows"),
    ({"y": pd.Series([*Y[:-1], None], dtype="boolean")}, "at row 39. Drop the rows"),
    ({"y": pl.Series([*WORDS[:-1].tolist(), None])}, "at row 39. Drop the rows"),
    ({"y": pd.Series([*WORDS[:-1], 1])}, "cannot be sorted"),
    ({"y": [*WORDS[:-1].tolist(), np.nan]}, "y is nan at row 39"),
    ({"y": np.array(["2020", "2021"] * 19 + ["NaT"] * 2, "M8[ns]")}, "y is NaT at row 38"),
    ({"y": X[:, 0]}, 'family="gaussian"'),
    ({"y": np.eye(2)[Y]}, 'family="softmax"'),
    ({"y": np.ones((40, 2)), "family": "softmax"}, "sums to 2.0 at row 0"),
    ({"y": np.c_[Y, 0 * Y], "family": "multilabel"}, "Column 1 of y"),
    ({"y": WORDS, "family": "gaussian"}, "not text"),
    ({"y": np.arange(40) % 3, "family": "binary"}, "needs 2 classes"),
    ({"y": pd.Categorical(WORDS, ["no", "maybe", "yes"])}, "Class 'maybe' has no rows"),
    ({"X": FRAME, "y": pd.Series(Y)[::-1]}, "X and y have different indexes"),
    ({"classes": [1, 2]}, "y is 0 at row .* not among the classes"),
    ({"classes": [0, 0, 1]}, "distinct"),
    ({"num_classes": 3}, "Class 2 has no rows"),
    ({"family": "poisson"}, "unknown"),
    ({"family": lambda z, y: jnp.stack([z, y])}, "one number for a row"),
    ({"sample_weight": changed(Y, 2, -1)}, "sample_weight is -1.0 at row 2"),
    ({"sample_weight": changed(Y, 2, np.nan)}, "sample_weight is nan at row 2"),
    ({"sample_weight": np.zeros(40)}, "Every row has weight 0"),
    ({"sample_weight": np.ones(3)}, "sample_weight has shape"),
    ({"class_weight": {"no": 2}}, r"names \['no'\], but the classes are \[0, 1\]"),
    ({"class_weight": {0: -2}}, "class_weight is -2"),
    ({"class_weight": "auto"}, "balanced"),
    ({"class_weight": "balanced", "family": "gaussian"}, "one class per row"),
    ({"offset": np.ones((40, 2))}, "logits' shape"),
    ({"offset": changed(Y, 1, np.inf)}, "offset is inf at row 1"),
    ({"l2": -1.0}, "l2 is -1.0"),
    ({"l2": [1, np.nan, 1]}, "l2 is nan at feature 1"),
    ({"l2": [1, 1]}, "one for each of the 3 features"),
    ({"l1": -1.0}, "l1 is -1.0"),
    ({"tol": -1}, "tol is -1"),
    ({"max_steps": 2.5}, "max_steps must be an integer"),
    ({"solver": "newton"}, r"such as Newton\(\)"),
    ({"solver": optax.adam(0.1)}, r"Optax\(optax"),
    ({"init": jl.init_params(4)}, r"needs \(3,\)"),
    ({"init": jl.Params([0, np.nan, 0], 0)}, "init.weights is nan"),
    ({"monitor": jl.penalty, "history": False}, "history=True"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_ARGUMENTS, ids=[m for _, m in BAD_ARGUMENTS])
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(**{"X": X, "y": Y} | arguments)


@pytest.mark.parametrize("solver", [jl.Newton(), jl.BFGS()])
def test_a_hessian_too_large_for_memory_is_refused(solver):
    with pytest.raises(ValueError, match=r"3,000,001 × 3,000,001 .* GiB.*Auto\(\)"):
        jl.fit(np.eye(2, 3_000_000, dtype=np.float32), [0, 1], l2=1.0, solver=solver)


def test_amounts_mistaken_for_classes_are_refused():
    with pytest.raises(ValueError, match=r'2,000,000 classes.*family="gaussian"'):
        jl.fit(np.zeros((2_000_000, 1)), np.arange(2_000_000))


def test_every_kind_of_x_gives_the_same_fit(tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = jl.fit(X, Y).params.weights
    for kind in (
        X.tolist(),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype(object),
        X.astype(">f8"),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        FRAME,
        FRAME.convert_dtypes(),
        pl.DataFrame(X),
    ):
        assert_array_equal(jl.fit(kind, Y).params.weights, expected, strict=True)


def test_a_frame_of_mixed_types():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": np.arange(40)})
    expected = jl.fit(frame.to_numpy(float), Y).params.weights
    assert_array_equal(jl.fit(frame, Y).params.weights, expected)
    assert_array_equal(jl.fit(pl.DataFrame(frame.to_dict("list")), Y).params.weights, expected)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (Y[:, None], (0, 1)),
        (Y.astype(float), (0.0, 1.0)),
        (WORDS.tolist(), ("no", "yes")),
        (pd.Series(WORDS), ("no", "yes")),
        (pd.DataFrame({"y": WORDS}), ("no", "yes")),
        (pd.Series(Y == 1, dtype="boolean"), (False, True)),
        (pd.Series(pd.Categorical(WORDS, ["yes", "no"])), ("yes", "no")),
        (pl.Series(WORDS, dtype=pl.Enum(["yes", "no"])), ("yes", "no")),
        (pl.Series(WORDS, dtype=pl.Categorical), ("no", "yes")),
    ],
)
def test_every_kind_of_y(y, classes):
    result = jl.fit(X, y)
    assert result.params.classes == classes
    sign = -1 if classes[0] == "yes" else 1
    assert_allclose(result.params.weights, sign * jl.fit(X, Y).params.weights)
    assert f"for {classes[1]!r} against {classes[0]!r}" in str(result)


def test_classes_set_the_order():
    result = jl.fit(X, WORDS, classes=["yes", "no"])
    assert_allclose(result.params.weights, -jl.fit(X, Y).params.weights)


@pytest.mark.parametrize(
    ("given", "used"),
    [
        (bool, np.float32),
        (np.uint8, np.float32),
        (np.float16, np.float32),
        (np.float32, np.float32),
        (np.int32, np.float64),
        (np.int64, np.float64),
        (np.float64, np.float64),
    ],
)
def test_precision_follows_x(given, used):
    result = jl.fit((X > 0).astype(given), Y, l2=0.1)
    assert type(result.params.weights) is np.ndarray
    assert result.params.weights.dtype == result.history.objective.dtype == used


def test_jax_arrays_in_give_jax_arrays_out():
    with jax.enable_x64(True):
        wide = jnp.asarray(X)
    result = jl.fit(wide, Y)
    assert isinstance(result.params.weights, jax.Array)
    assert result.status is jl.Status.CONVERGED
    assert_allclose(np.asarray(result.params.weights), jl.fit(X, Y).params.weights, 1e-12)


def test_per_feature_penalties_follow_their_names():
    named = jl.fit(FRAME, Y, l2=pd.Series({"c": 3.0, "a": 1.0, "b": 0.0}))
    assert_array_equal(named.params.weights, jl.fit(X, Y, l2=[1, 0, 3]).params.weights)


def test_a_warm_start_must_have_the_same_columns():
    with pytest.raises(ValueError, match="fitted on the columns"):
        jl.fit(FRAME[["c", "b", "a"]], Y, init=jl.fit(FRAME, Y).params)


def test_arguments_are_never_changed():
    arguments = {
        "X": X.copy(),
        "y": Y / 2 + 0.25,
        "l2": np.ones(3),
        "sample_weight": np.arange(40.0),
        "class_weight": np.array([1.0, 2]),
        "offset": X[:, 0].copy(),
    }
    before, init = copy.deepcopy(arguments), jl.Params(np.ones(3), np.ones(()))
    jl.fit(**arguments, standardize=True, init=init)
    for name, value in arguments.items():
        assert_array_equal(value, before[name])
        assert value.flags.writeable
    assert_array_equal(init.weights, 1)
