"""Through the real tensorflow-datasets, from local files. It needs the tfds extra."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg.datasets import load_idx, load_tfds

tfds = pytest.importorskip("tensorflow_datasets")
# TensorFlow's own.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
kinds = tfds.features

RNG = np.random.default_rng(0)
AGES = RNG.uniform(20, 70, 200).astype(np.float32)
TOWNS = RNG.integers(3, size=200)
BOUGHT = (RNG.logistic(size=200) < (AGES - 45) / 10 + TOWNS - 1).astype(int)


class Local(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    SUPERVISED = None

    def _info(self):
        features = kinds.FeaturesDict(self.FEATURES)
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=self.SUPERVISED
        )

    def _split_generators(self, dl_manager):
        return {split: self._generate_examples(split) for split in ("train", "test")}


class Customers(Local):
    SUPERVISED = "features", "bought"
    FEATURES = {  # noqa: RUF012
        "features": {
            "number": np.int64,
            "age": np.float32,
            "town": kinds.ClassLabel(names=["Ayr", "Bath", "Cork"]),
            "visits": kinds.Tensor(shape=(2,), dtype=np.int32),
            "note": kinds.Text(),
        },
        "bought": kinds.ClassLabel(names=["no", "yes"]),
    }

    def _generate_examples(self, split):
        for i in range(200):
            row = {"number": 2**40 + i, "age": AGES[i], "town": TOWNS[i], "visits": [i % 2, 7]}
            yield (
                i,
                {"features": row | {"note": "a"}, "bought": BOUGHT[i] if split == "train" else -1},
            )


class Photos(Local):
    FEATURES = {  # noqa: RUF012
        "image": kinds.Image(),
        "id": np.int64,
        "labels": kinds.Sequence(kinds.ClassLabel(names=["cat", "dog", "ball"])),
    }

    def _generate_examples(self, split):
        for i, labels in enumerate([[0, 2], [], [1]]):
            yield i, {"image": np.full((4 + i, 9, 3), 51 * i, np.uint8), "id": i, "labels": labels}


def test_mnist_is_prepared_from_its_files_and_fitted(data_file, tmp_path):
    folder = data_file("mnist")
    train = load_tfds("mnist", data_dir=tmp_path, source_dir=folder)
    assert (train.X.shape, train.X.dtype) == ((60_000, 784), np.float32)
    assert (train.image_shape, train.class_names) == ((28, 28, 1), tuple("0123456789"))
    test = load_tfds("mnist", "test", data_dir=tmp_path)
    ours, theirs = (np.unique(np.c_[X, y], axis=0) for X, y in (test, load_idx(folder, "test")))
    assert_array_equal(ours, theirs)
    result = jl.fit(*train, l2=1 / 60_000)
    assert result.converged
    assert result.objective == pytest.approx(0.232118, rel=1e-4)
    assert jl.metrics.report(result, *test).accuracy == pytest.approx(0.926, abs=0.002)


def test_a_truncated_or_missing_source_file_is_named(data_file, tmp_path):
    folder = shutil.copytree(data_file("mnist"), tmp_path / "source", copy_function=shutil.copyfile)
    broken = folder / "train-labels-idx1-ubyte.gz"
    broken.write_bytes(broken.read_bytes()[:1000])
    with pytest.raises(OSError, match=r"(?s)train-labels-idx1-ubyte.*whole copies"):
        load_tfds("mnist", data_dir=tmp_path / "data", source_dir=folder)
    broken.unlink()
    with pytest.raises(FileNotFoundError, match=r"lacks the source files \['train-labels"):
        load_tfds("mnist", data_dir=tmp_path / "data", source_dir=folder)


@pytest.mark.parametrize("prepared_as", [None, "array_record"])
def test_a_table(tmp_path, prepared_as):
    if prepared_as:
        pytest.importorskip("array_record")
        Customers(data_dir=tmp_path, file_format=prepared_as).download_and_prepare()
    with pytest.warns(UserWarning, match=r"leaves out.*\['features/note'\]"):
        data = load_tfds("customers", data_dir=tmp_path)
    names = ["age", "number", "town=Ayr", "town=Bath", "town=Cork", "visits[0]", "visits[1]"]
    assert data.feature_names == tuple(f"features/{name}" for name in names)
    assert data.class_names == ("no", "yes")
    order, i = data.X[:, 1].argsort(), np.arange(200)
    assert_array_equal(data.X[order], np.c_[AGES, 2**40 + i, np.eye(3)[TOWNS], i % 2, 0 * i + 7])
    assert_array_equal(data.y[order], BOUGHT)

    X, y = load_tfds("customers", data_dir=tmp_path, columns=["features/age"])
    assert_array_equal(X[:, 0], data.X[:, 0])
    expected = jl.fit(AGES[:, None], BOUGHT).params.weights
    assert_allclose(jl.fit(X, y).params.weights, expected, rtol=1e-3)


def test_images_of_several_sizes_and_labels(tmp_path):
    with pytest.raises(ValueError, match="Pass image_size"):
        load_tfds("photos", data_dir=tmp_path, columns=["image"])
    with pytest.warns(UserWarning, match=r"\['id'\]"):
        data = load_tfds("photos", data_dir=tmp_path, image_size=(2, 3))
    order = data.X[:, 0].argsort()
    assert data.image_shape == (2, 3, 3)
    assert_allclose(data.X[order], np.outer([0, 0.2, 0.4], np.ones(18)), atol=1e-6)
    assert_array_equal(data.y[order], [[1, 0, 1], [0, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "valid"}, "has the splits"),
        ({"split": "test"}, "rows with no label"),
        ({"label": "features/age"}, "no class label called"),
        ({"columns": ["features/note"]}, "columns must be some of"),
        ({"columns": ["bought"]}, "columns must be some of"),
    ],
)
def test_bad_requests(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        load_tfds("customers", data_dir=tmp_path, **{"columns": ["features/age"]} | options)


def test_a_damaged_prepared_set(tmp_path):
    load_tfds("customers", data_dir=tmp_path, columns=["features/age"])
    (shard,) = Path(tmp_path).rglob("*train.tfrecord*")
    shard.write_bytes(shard.read_bytes()[:-50])
    with pytest.raises(ValueError, match="Delete that folder"):
        load_tfds("customers", data_dir=tmp_path, columns=["features/age"])
