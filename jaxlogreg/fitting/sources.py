"""A function that yields batches, as features and the arguments that have an entry per row."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogreg.fitting.checks import Checks, as_numbers, require_rows, require_same_index
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.labels import (
    Indices,
    as_labels,
    categories_of,
    find_classes,
    label_array,
    require_no_missing,
)
from jaxlogreg.fitting.reading import read_features
from jaxlogreg.fitting.sparse_features import SparseFeatures
from jaxlogreg.fitting.streams import CHANGED, Stream, StreamFeatures, reblocked
from jaxlogreg.model.params import Classes

_PARTS = "X", "y", "sample_weight", "offset"
READ_ONCE = (
    "The batches can be read only once, and a fit needs several passes. Pass a function that "
    "opens them afresh at each call: fit(batches), not fit(batches())."
)


def read_source(source: Callable, progress: bool | None) -> tuple[Features, dict[str, Any]]:
    """Makes the first pass. It keeps y, the weights and the offsets, but not X."""
    reader = _Reader(source)
    stream = Stream(lambda: reblocked(reader.batches()), progress, None)
    per_row: dict[str, Any] = {
        name: np.concatenate(reader.kept.pop(name)) for name in list(reader.kept)
    }
    if reader.labels:
        found = Classes(reader.labels)
        classes = reader.categories or find_classes(label_array(found))[0]
        per_row["y"] = Indices(per_row["y"], found).among(classes)
    assert reader.first is not None
    return StreamFeatures.of(stream, reader.first.names), per_row


class _Reader:
    def __init__(self, source: Callable) -> None:
        self.source = source
        self.first: Features | None = None
        self.kept: dict[str, list] = {}
        self.checksums: dict[str, int] | None = None
        self.labels: dict[Any, int] = {}
        """Those that are not numbers, numbered as they come."""
        self.categories: Classes | None = None
        self.are_numbers: bool | None = None

    def batches(self) -> Iterator[Features]:
        checksums: dict[str, int] = {}
        for number, batch in enumerate(self.source()):
            try:
                features, per_row = self._read(batch)
                if checksums and checksums.keys() != per_row.keys():
                    raise ValueError(f"It holds {list(per_row)}, and the first {list(checksums)}.")
            except ValueError as error:
                raise ValueError(f"In batch {number}: {error}") from error
            for name, values in per_row.items():
                checksums[name] = zlib.crc32(values.astype(float, "C"), checksums.get(name, 0))
                if self.checksums is None:
                    self.kept.setdefault(name, []).append(values.copy())
            yield features
        if self.checksums is None:
            self.checksums = checksums
        elif not checksums:
            raise ValueError(READ_ONCE)
        elif changed := [name for name in checksums if checksums[name] != self.checksums.get(name)]:
            raise ValueError(CHANGED.format(f"{changed[0]} differs"))

    def _read(self, batch: Any) -> tuple[Features, dict[str, np.ndarray]]:
        if isinstance(batch, tuple | list) and len(batch) <= len(_PARTS):
            batch = dict(zip(_PARTS, batch, strict=False))
        if not (isinstance(batch, Mapping) and {"X", "y"} <= batch.keys() <= set(_PARTS)):
            raise ValueError(f"A batch must be (X, y), or a tuple or dict of {', '.join(_PARTS)}.")
        require_same_index(**batch)
        features = read_features(batch["X"], self.first.names if self.first else None)
        if isinstance(features, SparseFeatures):
            raise ValueError("X is sparse, and a stream is dense. Stack the batches in memory.")
        first = self.first = self.first or replace(features, read=np.empty, device_array=None)
        if features.shape[1] != first.shape[1]:
            raise ValueError(f"X has {features.shape[1]} columns, and the first {first.shape[1]}.")
        if features.dtype.itemsize > first.dtype.itemsize:
            raise ValueError("X needs float64, and the first batch set float32. Give all one type.")
        per_row = {"y": self._numbers(batch["y"])}
        per_row |= {n: as_numbers(n, batch[n]) for n in _PARTS[2:] if batch.get(n) is not None}
        for name, values in per_row.items():
            require_rows(name, values, features.shape[0])
        return replace(features, dtype=first.dtype), per_row

    def _numbers(self, y: Any) -> np.ndarray:
        labels, categories = as_labels(y), categories_of(y)
        are_numbers = labels.dtype.kind in "biuf" and not categories
        if len(labels) == 0:
            return labels if are_numbers else np.zeros(0, np.int32)
        if self.are_numbers not in (None, are_numbers):
            raise ValueError("y mixes numbers with text or categories, from batch to batch.")
        self.are_numbers = are_numbers
        if are_numbers:
            return labels
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        require_no_missing(labels, Checks())
        # Batches that each found their own categories have no common order.
        self.categories = categories if not self.labels or categories == self.categories else None
        distinct, indices = find_classes(labels, ordered=False)
        numbers = [self.labels.setdefault(label, len(self.labels)) for label in distinct]
        return np.array(numbers, np.int32)[indices]
