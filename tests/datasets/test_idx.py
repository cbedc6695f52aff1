import gzip
import struct
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlogreg import datasets
from jaxlogreg.datasets import load_idx, read_idx

IMAGES = struct.pack(">4B3I", 0, 0, 8, 3, 2, 2, 3) + bytes(range(0, 240, 20))
LABELS = struct.pack(">4BI", 0, 0, 8, 1, 2) + bytes([7, 3])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "name", ["t10k-{}-idx{}-ubyte", "t10k-{}.idx{}-ubyte", "x-test-{}-idx{}-ubyte.gz"]
)
def test_names_and_packings(tmp_path, name, pack):
    (tmp_path / name.format("images", 3)).write_bytes(pack(IMAGES))
    (tmp_path / name.format("labels", 1)).write_bytes(pack(LABELS))
    (tmp_path / f"._{name.format('labels', 1)}").write_bytes(b"litter")
    data = load_idx(tmp_path, "test")
    X, y = data
    assert (X.dtype, data.image_shape, y.tolist()) == (np.float32, (2, 3), [7, 3])
    assert_allclose(X * 255, np.arange(0, 240, 20).reshape(2, 6), rtol=1e-6)


def test_wide_types_are_big_endian(tmp_path):
    (tmp_path / "a").write_bytes(struct.pack(">4BI2h", 0, 0, 0x0B, 1, 2, -2, 300))
    assert_array_equal(read_idx(tmp_path / "a"), np.array([-2, 300], np.int16), strict=True)


def test_mnist(data_file):
    X, y = load_idx(data_file("mnist"))
    assert (X.shape, y[:5].tolist()) == ((60_000, 784), [5, 0, 4, 1, 9])
    assert X.mean(dtype=float) == pytest.approx(0.1307, abs=1e-4)


@pytest.mark.parametrize("whole", [IMAGES, gzip.compress(IMAGES)], ids=["plain", "gzip"])
def test_a_file_cut_anywhere_is_refused(tmp_path, whole):
    for length in range(len(whole)):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"cut is truncated.*Download it again"):
            read_idx(tmp_path / "cut")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Not found</html>", "not an IDX file"),
        (IMAGES + b"\0", "holds more"),
        (IMAGES[:4] + b"\xff" * 12, "claims the shape"),
        (LABELS[:7] + b"\1\7", "belong together"),
    ],
)
def test_wrong_content(tmp_path, content, message):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(IMAGES)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_idx(tmp_path)


def test_missing_files_and_several_sets(tmp_path):
    for prefix in "digits-", "letters-":
        (tmp_path / f"{prefix}train-images-idx3-ubyte").write_bytes(IMAGES)
    with pytest.raises(ValueError, match=r"\['digits-', 'letters-'\] as prefix"):
        load_idx(tmp_path)
    with pytest.raises(FileNotFoundError, match="no file like digits-train-labels-idx1-ubyte"):
        load_idx(tmp_path, prefix="digits-")


def test_the_missing_tfds_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[tfds\]"'):
        datasets.load_tfds("mnist")
