"""The forms in which a fit's rows may come: X and y, `Shards`, a memory map, or batches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.fitting.agreement import from_every_process
from jaxlogreg.fitting.checks import is_remote
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.problem import Model
from jaxlogreg.fitting.reading import read_features
from jaxlogreg.fitting.shards import Shards
from jaxlogreg.fitting.sources import READ_ONCE, read_source
from jaxlogreg.fitting.streams import Stream, StreamFeatures, mapped_blocks
from jaxlogreg.model.params import Classes

LARGEST_COPIED_MAP = 2**29


class Data(NamedTuple):
    X: Any
    features: Features
    y: Any
    model: Model


def read_data(X: Any, y: Any, model: Model, names: tuple | None = None) -> Data:
    """Rows that are in memory, or will be copied there. Of a frame, the columns in `names`."""
    if isinstance(X, Shards):
        X.require_columns(names)
        features = replace(read_features(X.X), names=X.feature_names)
        per_row = {"y": X.y, "sample_weight": X.sample_weight, "offset": X.offset}
        data = _unbundled(X.X, features, per_row, y, model, "Give it to shard")
    elif callable(X):
        raise ValueError("Only fit reads batches from a function, and only outside jit and vmap.")
    elif isinstance(X, Iterator):
        raise ValueError(READ_ONCE)
    elif y is None:
        raise ValueError("y is missing. Only what shard returns, and batches, bring their own.")
    else:
        data = Data(X, read_features(X, names), y, model)
    return data._replace(model=_with_agreed_classes(data.y, data.model))


def read_or_stream(X: Any, y: Any, model: Model, progress: bool | None) -> Data:
    if callable(X):
        if y is not None or model.sample_weight is not None or model.offset is not None:
            raise ValueError("With batches, each brings its own y, sample_weight and offset.")
        features, per_row = read_source(X, progress)
        return _unbundled(None, features, per_row, None, model, "")
    data = read_data(X, y, model)
    if isinstance(X, np.memmap) and X.filename is not None and X.nbytes > LARGEST_COPIED_MAP:
        stream = Stream(lambda: mapped_blocks(X, data.features), progress, len(X))
        return data._replace(features=StreamFeatures.of(stream, None))
    return data


def _unbundled(X: Any, features: Features, own: dict, y: Any, model: Model, advice: str) -> Data:
    for name, value in ("y", y), ("sample_weight", model.sample_weight), ("offset", model.offset):
        if value is not None:
            raise ValueError(f"{name} must be spread as X is. {advice} instead.")
    return Data(X, features, own.pop("y"), model._replace(**own))


def _with_agreed_classes(y: Any, model: Model) -> Model:
    """No process sees all the labels."""
    is_open = model.classes is None and model.num_classes is None
    if not (is_remote(y) and is_open and y.ndim == 1):
        return model
    if model.family not in (None, "binary", "softmax", "multilabel"):
        return model
    own = np.unique(np.concatenate([np.unique(part.data) for part in y.addressable_shards]))
    found = from_every_process(None if (own % 1).any() else tuple(own.tolist()))
    return model if None in found else model._replace(classes=Classes(sorted(set().union(*found))))
