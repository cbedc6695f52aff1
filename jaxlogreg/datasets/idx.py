"""IDX files, the format of MNIST, Fashion-MNIST, KMNIST and EMNIST."""

import gzip
import re
import zlib
from io import BufferedIOBase
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np

from jaxlogreg.datasets.dataset import Dataset, pixel_rows
from jaxlogreg.model.limits import require_memory

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_SPLITS = {"train": "train", "test": "(t10k|test)"}
_PIECE_BYTES = 2**24
_AGAIN = "Download it again."


def load_idx(folder: str | PathLike, split: str = "train", prefix: str = "") -> Dataset:
    """The images and labels of "train" or "test" in a folder, gzipped or not.

    The files are named like train-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte. If the folder
    holds several sets, `prefix` is how one's names begin, such as "emnist-digits".
    """
    if split not in _SPLITS:
        raise ValueError(f'split must be "train" or "test", not {split!r}.')
    paths = [_find(Path(folder).expanduser(), prefix, split, kind) for kind in ("images", "labels")]
    images, labels = map(read_idx, paths)
    if images.ndim < 2 or labels.shape != images.shape[:1] or labels.dtype.kind == "f":
        raise ValueError(
            f"{paths[0]} has shape {images.shape} and {paths[1]} has {labels.shape}, which is not "
            "one whole-number label per image. Check that they belong together."
        )
    return Dataset(pixel_rows(images), labels.astype(np.int64), image_shape=images.shape[1:])


def read_idx(path: str | PathLike) -> np.ndarray:
    """The array in one IDX file, in its own type and shape."""
    path = Path(path).expanduser()
    with path.open("rb") as file:
        # By content: browsers unpack downloads and leave the name as it was.
        packed = file.peek(2).startswith(b"\x1f\x8b")
        try:
            return _read_array(gzip.GzipFile(fileobj=file) if packed else file, path)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged ({error}). {_AGAIN}") from error


def _read_array(file: BufferedIOBase, path: Path) -> np.ndarray:
    magic = _read(file, 4)
    if magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        raise ValueError(f"{path} is not an IDX file: it begins with {bytes(magic)!r}. {_AGAIN}")
    dtype = np.dtype(_TYPES[magic[2]])
    shape = np.frombuffer(_read(file, 4 * magic[3]), ">u4").tolist()
    what = f"{path} claims the shape {tuple(shape)}, which"
    require_memory(min(prod(shape), 10**200), dtype, what, "If that is wrong, download it again.")
    values = np.frombuffer(_read(file, prod(shape) * dtype.itemsize), dtype)
    if file.read(1):  # Which also makes gzip check its sum.
        raise ValueError(f"{path} holds more than the shape {tuple(shape)} of its header. {_AGAIN}")
    return values.astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def _read(file: BufferedIOBase, size: int) -> bytearray:
    """In pieces, so that a false size in the header allocates nothing."""
    data = bytearray()
    while len(data) < size:
        if not (piece := file.read(min(size - len(data), _PIECE_BYTES))):
            raise EOFError(f"{size - len(data):,} bytes are missing")
        data += piece
    return data


def _find(folder: Path, prefix: str, split: str, kind: str) -> Path:
    pattern = rf"({re.escape(prefix)}.*){_SPLITS[split]}-{kind}[-.]idx\d-[a-z]+(\.gz)?"
    # Hidden files are the litter of archivers.
    paths = sorted(p for p in folder.glob("[!.]*") if p.is_file())
    sets = {m[1]: p for p in paths[::-1] if (m := re.fullmatch(pattern, p.name, re.IGNORECASE))}
    if prefix in sets or len(sets) == 1:
        return sets.get(prefix) or sets.popitem()[1]
    if sets:
        raise ValueError(f"{folder} holds several sets. Pass one of {sorted(sets)} as prefix.")
    example = f"{'train' if split == 'train' else 't10k'}-{kind}-idx{3 if kind == 'images' else 1}"
    raise FileNotFoundError(
        f"There is no file like {prefix}{example}-ubyte or {example}-ubyte.gz in {folder}. "
        "Put the data set's IDX files in that folder, or fetch it with load_tfds."
    )
