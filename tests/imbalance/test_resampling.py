from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import chisquare, ks_2samp, kstest

from jaxlogreg.imbalance import oversample, smote, undersample
from jaxlogreg.imbalance.neighbors import _by_products, nearest_neighbors

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
Y = RNG.permutation(np.repeat([0, 1, 2], [100, 30, 10]))
X = RNG.normal(size=(140, 3))
LETTERS = np.array(list("abc"))[Y]


@pytest.mark.parametrize(
    ("resample", "ratio", "sizes"),
    [
        (undersample, 1.0, [10, 10, 10]),
        (undersample, 0.25, [40, 30, 10]),
        (undersample, {0: 55}, [55, 30, 10]),
        (oversample, 1.0, [100, 100, 100]),
        (oversample, 0.29, [100, 30, 29]),
        (smote, 1.0, [100, 100, 100]),
        (smote, {2: 11}, [100, 30, 11]),
        (smote, 0.05, [100, 30, 10]),
    ],
)
def test_sizes(resample, ratio, sizes):
    new_X, new_y = resample(KEY, X, Y, ratio)
    assert (np.bincount(new_y).tolist(), len(new_X)) == (sizes, sum(sizes))


def test_undersampling_takes_different_rows_in_order_and_each_as_often():
    keys = jax.random.split(KEY, 300)
    rows, labels = jax.vmap(lambda key: undersample(key, np.arange(140), Y))(keys)
    assert (np.diff(rows) > 0).all()
    assert_array_equal(Y[rows], labels)
    assert chisquare(np.bincount(rows.ravel())[Y == 0]).pvalue > 0.01
    assert_array_equal(undersample(keys[7], np.arange(140), Y)[0], rows[7])


def test_oversampling_appends_copies_of_each_row_as_often():
    rows, labels = oversample(KEY, np.arange(140), LETTERS, {"c": 5000})
    assert_array_equal(rows[:140], np.arange(140))
    assert_array_equal(LETTERS[rows], labels)
    assert chisquare(np.bincount(rows)[Y == 2]).pvalue > 0.01


def segments_of(new, points):
    """For each new row: the two points that it lies between, and how far along."""
    distances = cdist(new, points)
    detours = distances[:, :, None] + distances[:, None] - cdist(points, points)
    first, second = np.divmod(detours.reshape(len(new), -1).argmin(1), len(points))
    assert detours.min((1, 2)).max() < 1e-9
    lengths = np.linalg.norm(points[first] - points[second], axis=1)
    return np.sort([first, second], 0).T, distances[np.arange(len(new)), first] / lengths


@pytest.mark.parametrize("d", [3, 20])
def test_smote_fills_the_lines_to_the_nearest_neighbours_evenly(d):
    data = np.random.default_rng(1).normal(size=(140, d))
    new_X, _ = smote(KEY, data, Y, {2: 4010}, neighbors=3)
    assert_array_equal(new_X[:140], data)
    pairs, shares = segments_of(new_X[140:], data[Y == 2])
    nearest = cdist(data[Y == 2], data[Y == 2]).argsort(1)[:, 1:4]
    expected = Counter(tuple(sorted((i, j))) for i, row in enumerate(nearest) for j in row)
    found = Counter(map(tuple, pairs))
    assert set(found) == set(expected)
    observed, counts = np.transpose([(found[pair], expected[pair]) for pair in expected])
    assert chisquare(observed, counts / 30 * 4000).pvalue > 0.01
    assert kstest(shares, "uniform").pvalue > 0.01


def test_smote_behaves_as_imbalanced_learn():
    sampling = pytest.importorskip("imblearn.over_sampling")
    for rows, ratio, strategy in (Y < 3, 1.0, "auto"), (Y < 2, 0.55, 0.55):
        theirs = sampling.SMOTE(sampling_strategy=strategy, random_state=0)
        expected = theirs.fit_resample(X[rows], Y[rows])[1]
        assert_array_equal(smote(KEY, X[rows], Y[rows], ratio)[1], expected)
    theirs = sampling.SMOTE(sampling_strategy={2: 4010}, random_state=0).fit_resample(X, Y)[0][140:]
    ours = smote(KEY, X, Y, {2: 4010})[0][140:]
    pairs = [set(map(tuple, segments_of(new, X[Y == 2])[0])) for new in (ours, theirs)]
    assert pairs[0] == pairs[1]
    assert min(ks_2samp(ours, theirs).pvalue) > 0.01


@pytest.mark.parametrize(("n", "d", "count"), [(40, 2, 30), (40, 20, 200), (900, 20, 700)])
def test_neighbours_among_equal_rows_and_far_from_zero(n, d, count):
    rng = np.random.default_rng(0)
    points = 1e6 + rng.normal(size=(n, d)).repeat([9] + [1] * (n - 1), axis=0)
    asked = rng.integers(len(points), size=count)
    nearest, distances = nearest_neighbors(points, asked, 4), cdist(points[asked], points)
    assert (nearest != asked[:, None]).all()
    found = np.sort(np.take_along_axis(distances, nearest, 1))
    assert_allclose(found, np.sort(distances)[:, 1:5], atol=1e-6)


def test_neighbours_take_memory_linear_in_the_rows():
    points = jax.ShapeDtypeStruct((200_000, 20), np.float32)
    memory = _by_products.lower(points, 200_000, np.arange(200_000), 6).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 10 * 200_000 * 20 * 4


@pytest.mark.parametrize("resample", [undersample, oversample, smote])
def test_frames_traces_and_keys(resample):
    plain, labels = resample(KEY, X, Y)
    assert not np.array_equal(plain, resample(jax.random.key(1), X, Y)[0])
    index = np.arange(140)[::-1]
    frame, series = resample(KEY, pd.DataFrame(X, index, list("uvw")), pd.Series(LETTERS, index))
    assert frame.index.equals(series.index)
    assert_array_equal(frame[list("uvw")], plain)
    assert_array_equal(series, np.array(list("abc"))[labels])
    frame, _ = resample(KEY, pl.DataFrame(X, list("uvw")), pl.Series(LETTERS))
    assert_array_equal(frame.select(list("uvw")), plain)
    traced = jax.jit(lambda key, X: resample(key, X, Y)[0])(KEY, jnp.array(X))
    assert_allclose(traced, plain, atol=1e-5)


@pytest.mark.parametrize(("d", "ratio"), [(2, 0.4), (20, 0.4), (20, 1.0)])
def test_a_traced_key_finds_the_same_neighbours_in_float32(d, ratio):
    X = np.float32(
        np.random.default_rng(0).normal(size=(140, d)) + np.arange(140)[:, None] % 2 * 3e3
    )
    traced = jax.jit(lambda key: smote(key, X, Y, ratio)[0])(KEY)
    assert_allclose(traced, smote(KEY, X, Y, ratio)[0], atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: smote(KEY, X, Y, neighbors=10), "Class 2 has 10 rows, too few"),
        (lambda: smote(KEY, np.where(X > 2, np.nan, X), Y), "X is nan"),
        (lambda: smote(KEY, X[:9], Y), "y has 140 rows"),
        (lambda: oversample(0, X, Y), "PRNG key"),
        (lambda: oversample(KEY, X, Y, 2), "at most 1"),
        (lambda: oversample(KEY, X, Y, {0: 5}), "use undersample"),
        (lambda: oversample(KEY, X, Y, {0: 10**13}), "GiB"),
        (lambda: undersample(KEY, X, Y, {7: 5}), r"names \[7\]"),
        (lambda: undersample(KEY, X, 0 * Y), "single class"),
        (lambda: undersample(KEY, X, X[:, 0]), "fractions"),
        (lambda: jax.jit(undersample)(KEY, X, Y), "y cannot be traced"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
