"""New training sets whose classes are closer in size.

Resample the training rows only: copies of a held-out row would flatter the model. y sets the number
of rows and so cannot be traced, but X and the key can.
"""

from collections.abc import Mapping
from typing import Any

import jax
import narwhals as nw
import numpy as np

from jaxlogreg.fitting.checks import namespace, require_rows, require_same_index
from jaxlogreg.fitting.labels import brief
from jaxlogreg.fitting.precision import as_result, precision
from jaxlogreg.fitting.reading import frame_like, read_features
from jaxlogreg.fitting.selection import Strata, draw, read_strata, take_rows
from jaxlogreg.imbalance.neighbors import nearest_neighbors
from jaxlogreg.model.limits import require_count, require_memory

Ratio = float | Mapping[Any, int]


def undersample(key: Any, X: Any, y: Any, ratio: Ratio = 1.0) -> tuple[Any, Any]:
    """Drop rows of the larger classes at random. The rest keep their order.

    Args:
        X: anything with a row per label. `np.arange(len(y))` gives the rows' numbers.
        ratio: the size of the smallest class over that of the largest, afterwards. Or a mapping
            from labels to their numbers of rows.

    >>> _, y = undersample(jax.random.key(0), np.zeros((5, 1)), [0, 0, 0, 0, 1], ratio=0.5)
    >>> y.tolist()
    [0, 0, 1]
    """
    strata = _read_classes(X, y)
    return _take(X, y, strata.choose(key, _sizes(strata, ratio, grow=False)), strata)


def oversample(key: Any, X: Any, y: Any, ratio: Ratio = 1.0) -> tuple[Any, Any]:
    """Append random copies of rows of the smaller classes. The arguments are `undersample`'s."""
    strata = _read_classes(X, y)
    added = _added(strata, ratio, int(np.prod(np.shape(X)[1:])))
    places = strata.starts.repeat(added) + _below(key, strata.counts.repeat(added))
    xp = namespace(places)
    copies = xp.asarray(strata.rows_by_class())[places]
    return _take(X, y, xp.concatenate([np.arange(len(strata.indices)), copies]), strata)


def smote(key: Any, X: Any, y: Any, ratio: Ratio = 1.0, neighbors: int = 5) -> tuple[Any, Any]:
    """Append new rows of the smaller classes, by the synthetic minority oversampling technique.

    Each lies at a random point between a random row and one of the `neighbors` rows of its class
    that are nearest to it. Distance is Euclidean, so standardise the columns first.
    """
    require_count("neighbors", neighbors)
    strata, features = _read_classes(X, y), read_features(X)
    require_rows("X", features, len(strata.indices), of="y")
    features.require_finite()
    added = _added(strata, ratio, features.shape[1])
    for label, count, grows in zip(strata.classes, strata.counts, added > 0, strict=True):
        if grows and count <= neighbors:
            raise ValueError(
                f"Class {label!r} has {count} rows, too few for {neighbors} neighbors. "
                "Lower neighbors, or use oversample."
            )
    groups = np.split(strata.rows_by_class(), strata.starts[1:])
    with precision(features.dtype):
        values = features.array()
        parts = [
            _interpolate(key, k, values[rows], count, neighbors)
            for k, (rows, count) in enumerate(zip(groups, added.tolist(), strict=True))
            if count
        ]
        values = namespace(values, *parts).concatenate([values, *parts])
        values = as_result(values, features.device_array is not None)
    firsts = np.array([rows[0] for rows in groups])
    rows = np.concatenate([np.arange(features.shape[0]), firsts.repeat(added)])
    labels = take_rows("y", y, rows, features.shape[0])
    # New rows have no place in the old index.
    if nw.dependencies.is_pandas_series(labels) or nw.dependencies.is_pandas_dataframe(labels):
        labels = labels.reset_index(drop=True)
    return frame_like(X, values, features.names, keep_index=False), labels


def _interpolate(key: Any, stream: int, points: Any, count: int, neighbors: int) -> Any:
    draws = _below(key, np.full(count, len(points) * neighbors), 2 * stream + 1)
    shares = draw(jax.random.uniform, jax.random.fold_in(key, 2 * stream + 2), count, np.float32)
    nearest = nearest_neighbors(points, draws // neighbors, neighbors)
    points = namespace(nearest, points).asarray(points)
    starts, ends = points[draws // neighbors], points[nearest[np.arange(count), draws % neighbors]]
    return starts + shares[:, None] * (ends - starts)


def _below(key: Any, limits: np.ndarray, stream: int = 0) -> Any:
    """A random integer below each limit."""

    def integers(key: Any, shape: tuple, dtype: Any) -> Any:
        padded = np.pad(limits, (0, shape[0] - len(limits))).astype(dtype)
        return jax.random.randint(jax.random.fold_in(key, stream), shape, 0, padded, dtype)

    return draw(integers, key, len(limits), np.int32)


def _read_classes(X: Any, y: Any) -> Strata:
    require_same_index(X=X, y=y)
    strata = read_strata(y)
    if len(strata.classes) < 2:
        raise ValueError(f"y holds a single class, {brief(strata.classes)}. Resampling needs two.")
    return strata


def _take(X: Any, y: Any, rows: Any, strata: Strata) -> tuple[Any, Any]:
    n = len(strata.indices)
    return take_rows("X", X, rows, n), take_rows("y", y, rows, n)


def _added(strata: Strata, ratio: Ratio, columns: int) -> np.ndarray:
    sizes = _sizes(strata, ratio, grow=True)
    total = sum(sizes.tolist())
    what = f"Resampling to {total:,} rows"
    require_memory(total * (columns + 2), np.float64, what, "Lower ratio, or use class_weight.")
    return sizes - strata.counts


def _sizes(strata: Strata, ratio: Ratio, grow: bool) -> np.ndarray:
    """The number of rows that each class should have."""
    counts = strata.counts
    if not isinstance(ratio, Mapping):
        if not (isinstance(ratio, int | float | np.number) and 0 < ratio <= 1):
            raise ValueError(f"ratio must be above 0 and at most 1, or a mapping, not {ratio!r}.")
        if grow:
            return np.maximum(counts, int(round(counts.max() * ratio, 6)))
        return np.minimum(counts, int(round(min(counts.min() / ratio, counts.max()), 6)))
    if unknown := [label for label in ratio if label not in strata.classes]:
        raise ValueError(f"ratio names {unknown}, but the classes are {brief(strata.classes)}.")
    sizes = [ratio.get(label, count) for label, count in zip(strata.classes, counts, strict=True)]
    for label, size, count in zip(strata.classes, sizes, counts, strict=True):
        require_count(f"ratio[{label!r}]", size)
        if size != count and (size > count) != grow:
            other = "undersample" if grow else "oversample"
            raise ValueError(f"Class {label!r} has {count} rows. To get {size}, use {other}.")
    return np.array(sizes)
