"""What the loaders return."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Dataset:
    """Arrays ready for `fit`. It unpacks as `X, y`.

    Attributes:
        X: (n, d) floats. Images are flattened, and their bytes divided by 255.
        y: (n,) class numbers, or (n, K) of 0 and 1 if a row may have several labels.
        class_names: by class number, if the source has them.
        feature_names: of a table's columns.
        image_shape: of one image, so that `X[i].reshape(image_shape)` is a picture.
    """

    X: np.ndarray
    y: np.ndarray
    class_names: tuple[str, ...] | None = None
    feature_names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.X, self.y))


def pixel_rows(images: np.ndarray) -> np.ndarray:
    """Each image as one row of floats."""
    rows = images.reshape(len(images), int(np.prod(images.shape[1:])))
    if images.dtype == np.uint8:
        return np.divide(rows, 255, dtype=np.float32)
    return rows.astype(np.promote_types(images.dtype, np.float32))
