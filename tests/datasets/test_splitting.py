import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxlogreg.datasets import train_test_split


@given(
    st.lists(st.integers(6, 12), min_size=1, max_size=5), st.floats(0.05, 0.7), st.integers(0, 9)
)
def test_each_class_is_divided_in_proportion(counts, share, seed):
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    rows, key = np.arange(len(y)), jax.random.key(seed)
    train, test, y_train, y_test = train_test_split(rows, y, test_size=share, key=key)
    assert sorted([*train, *test]) == list(rows)
    assert_array_equal(y[np.r_[train, test]], np.r_[y_train, y_test])
    assert 0 <= len(test) - share * len(y) + 1e-6 < 1
    ideal = np.array(counts) * len(test) / len(y)
    assert (abs(np.bincount(y_test, minlength=len(counts)) - ideal) < 1).all()


@pytest.mark.parametrize("stratify", [True, False])
def test_every_row_has_the_same_chance_even_with_rare_combinations_of_labels(stratify):
    y = np.arange(8).repeat([9, 1, 1, 1, 1, 1, 1, 1])[:, None] >> np.arange(3) & 1
    keys = jax.random.split(jax.random.key(0), 400)
    tests = [train_test_split(np.arange(16), y, key=key, stratify=stratify)[1] for key in keys]
    assert (abs(np.bincount(np.ravel(tests)) / 400 - 0.25) < 0.07).all()


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_and_further_arrays_stay_aligned(library):
    table = library.DataFrame({"row": range(12), "label": list("ab") * 6})
    parts = train_test_split(table, table["label"], np.arange(12), test_size=4)
    assert type(parts[1]) is library.DataFrame
    assert list(parts[1]["row"]) == list(parts[5])
    assert list(parts[1]["label"]) == list(parts[3])
    assert sorted(parts[3]) == list("aabb")


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 0, 0, 1], {}, "Class 1 has too few rows"),
        ([0.5, 1, 2, 3], {}, "stratify=False"),
        ([0, 0, 1, 1], {"test_size": 1.0}, "between 0 and 1"),
        ([0, 0, 1, 1], {"test_size": 4}, "empty"),
        ([0, 0, 1, 1], {"key": 0}, "PRNG key"),
        ([0, 0, 1, np.nan], {}, "y is nan at row 3"),
        ([0, 0, 1, 1, 1], {}, "y has 5 rows, but X"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        train_test_split(np.ones((4, 1)), y, **options)
