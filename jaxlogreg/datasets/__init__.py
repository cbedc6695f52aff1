"""Getting data as arrays, and splitting it."""

from jaxlogreg.datasets.dataset import Dataset
from jaxlogreg.datasets.idx import load_idx, read_idx
from jaxlogreg.datasets.splitting import train_test_split
from jaxlogreg.datasets.tfds import load_tfds

__all__ = ["Dataset", "load_idx", "load_tfds", "read_idx", "train_test_split"]
