"""Which features of a TFDS set make X and y, and each as columns of numbers."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from tensorflow_datasets.public_api import features as kinds

from jaxlogreg.datasets.dataset import pixel_rows


class Input:
    """One feature of X: an image, a category, or numbers."""

    def __init__(self, name: str, feature: Any, image_size: tuple[int, int] | None) -> None:
        self.name, self.feature = name, feature
        self.is_image = isinstance(feature, kinds.Image)
        self.is_category = isinstance(feature, kinds.ClassLabel)
        self.image_size = image_size if self.is_image else None
        self.shape = (feature.num_classes,) if self.is_category else tuple(feature.shape)
        if self.image_size is not None:
            self.shape = (*self.image_size, self.shape[2] or 3)
        if None in self.shape:
            raise ValueError(f"The sizes of {name!r} differ. Pass image_size=(height, width).")
        self.width = prod(self.shape)
        self.dtype = np.promote_types(bool if self.is_category else feature.np_dtype, np.float32)

    def names(self) -> list[str]:
        if self.is_category:
            return [f"{self.name}={category}" for category in self.feature.names]
        return [f"{self.name}[{j}]" for j in range(self.width)] if self.shape else [self.name]

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """A batch of the feature's values as (rows, width)."""
        if self.is_category:
            return values[:, None] == np.arange(self.width)
        if self.is_image:
            values = pixel_rows(values).reshape(values.shape)
        if self.image_size is not None:
            resized = tf.image.resize(values, self.image_size, antialias=True).numpy()
            values = np.broadcast_to(resized, (len(values), *self.shape))
        return values.reshape(len(values), -1)


def label_numbers(feature: Any, values: np.ndarray) -> np.ndarray:
    """Class numbers or, if a row has a list of classes, one column of 0 and 1 for each."""
    if values.ndim == 1:
        return values.astype(np.int64)
    return (values[:, :, None] == np.arange(feature.num_classes)).any(1).astype(np.int64)


def leaves(nested: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Of nested features or values, under names such as "features/age"."""
    for key, value in nested.items():
        if isinstance(value, Mapping | kinds.FeaturesDict):
            yield from leaves(value, f"{path}{key}/")
        else:
            yield f"{path}{key}", value


def choose_label(info: Any, label: str | None) -> str:
    candidates = [name for name, feature in leaves(info.features) if _is_label(feature)]
    if label is None and info.supervised_keys:
        label = info.supervised_keys[1]
    elif label is None:
        label = "labels" if "labels" in candidates else "label"
    if label not in candidates:
        raise ValueError(
            f"{info.name} has no class label called {label!r}. Pass one of {candidates} as label."
        )
    return str(label)


def choose_columns(info: Any, label: str, columns: Sequence[str] | None) -> list[str]:
    # Sorted, since TFDS reorders the features when it reads a prepared set.
    features = {name: feature for name, feature in sorted(leaves(info.features)) if name != label}
    usable = [name for name, feature in features.items() if _is_numeric(feature)]
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else list(columns)
        if not columns or not set(columns) <= set(usable):
            raise ValueError(f"columns must be some of {usable}, not {columns}.")
        return columns
    wanted = jax.tree.leaves(info.supervised_keys[0]) if info.supervised_keys else list(features)
    inputs = [name for name in features if name in wanted or name.split("/")[0] in wanted]
    columns = [name for name in inputs if name in usable]
    if not columns:
        raise ValueError(f"{info.name} has no images or numbers among its inputs, {inputs}.")
    images = [name for name in columns if isinstance(features[name], kinds.Image)]
    if images and not info.supervised_keys:  # The other features are ids and further labels.
        columns = ["image"] if "image" in images else images
    if left_out := [name for name in inputs if name not in columns]:
        warnings.warn(
            f"X leaves out these features of {info.name}: {left_out}. It takes images, categories "
            "and numbers. To choose for yourself, pass columns=.",
            stacklevel=3,
        )
    return columns


def _is_label(feature: Any) -> bool:
    if isinstance(feature, kinds.Sequence):
        return isinstance(feature.feature, kinds.ClassLabel)
    return _kind(feature) in "biu" and feature.shape == ()


def _is_numeric(feature: Any) -> bool:
    if _kind(feature) not in "biuf":
        return False
    return isinstance(feature, kinds.Image) or None not in feature.shape


def _kind(feature: Any) -> str:
    return "O" if isinstance(feature.np_dtype, Mapping) else np.dtype(feature.np_dtype).kind
