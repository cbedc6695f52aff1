"""Reading batches pass after pass: in equal blocks, ahead of their use, and always the same."""

import mmap
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from jaxlogreg.fitting.bar import Bar
from jaxlogreg.fitting.checks import require_some_rows
from jaxlogreg.fitting.features import Features
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import aligned_empty, upload
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.streamed import Streamed

Blocks = Iterator[tuple[slice, np.ndarray]]

BLOCK_BYTES = 2**23
# The sample holds a 32nd of X within these limits. A source below the first is held whole.
SAMPLE_BYTES = 2**25, 2**27

CHANGED = (
    "The data changed between passes: {}. Every pass must give the same rows in the same order, "
    "so do not shuffle, sample or write to them during the fit."
)


def block_rows(features: Features) -> int:
    """A multiple of 64, which keeps a file's blocks aligned."""
    return max(1, BLOCK_BYTES // (64 * features.shape[1] * features.dtype.itemsize)) * 64


def reblocked(batches: Iterable[Features]) -> Blocks:
    """Copies, since a reader may reuse its buffers."""
    block, start, filled = None, 0, 0
    for batch in batches:
        done, size = 0, block_rows(batch)
        while done < batch.shape[0]:
            block = aligned_empty((size, batch.shape[1]), batch.dtype) if block is None else block
            taken = min(size - filled, batch.shape[0] - done)
            block[filled : filled + taken] = batch.read(slice(done, done + taken))
            done, filled = done + taken, filled + taken
            if filled == size:
                yield slice(start, start + size), block
                block, start, filled = None, start + size, 0
    if block is not None:
        block[filled:] = block[0]
        yield slice(start, start + filled), block


def mapped_blocks(X: np.memmap, features: Features) -> Blocks:
    """Views of the file where they will do. Pages that have been read are given back."""
    n, size = len(X), block_rows(features)
    mapping: Any = X.base
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    for start in range(0, n, size):
        rows = np.asarray(X[start : start + size])
        if len(rows) == size and rows.dtype == features.dtype and rows.flags.c_contiguous:
            yield slice(start, start + size), rows
        else:
            [(_, block)] = reblocked([Features(rows.shape, features.dtype, None, rows.__getitem__)])
            yield slice(start, start + len(rows)), block
        # A copy-on-write map would lose its changes.
        if start // size % 8 == 7 and X.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)


def read_ahead[T](items: Iterator[T]) -> Iterator[T]:
    """The same items, each fetched by a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def checksum(block: np.ndarray) -> int:
    """Ten times faster than a CRC of all the bytes, and it still tells rows and columns apart."""
    bits = np.ascontiguousarray(block).view(f"u{block.itemsize}")
    return zlib.crc32(np.einsum("ij->i", bits), zlib.crc32(bits[:: len(bits) // 8 + 1].copy()))


class Stream:
    """The first pass counts the rows and keeps a sample. Every later one is checked against it."""

    def __init__(self, blocks: Callable[[], Blocks], progress: bool | None, n: int | None) -> None:
        self._blocks, self._progress, self.length = blocks, progress, n
        self._numbers, self.checksums = count(1), []
        rows, sample, share, end = [], [], 1.0, 0
        for span, block, mark in self._pass():
            self.checksums.append(mark)
            end, row_bytes = span.stop, block[0].nbytes
            kept = np.flatnonzero(_ranks(np.arange(span.start, end)) < share)
            rows.append(span.start + kept)
            sample.append(block[kept])
            if share * end * row_bytes > np.clip(end * row_bytes / 32, *SAMPLE_BYTES):
                share *= 0.8
                for i, stays in enumerate(_ranks(part) < share for part in rows):
                    rows[i], sample[i] = rows[i][stays], sample[i][stays]
        require_some_rows(end)
        self.length, self.at_hand = end, np.concatenate(rows)
        self.sample = aligned_empty((len(self.at_hand), sample[0].shape[1]), sample[0].dtype)
        np.concatenate(sample, out=self.sample)

    def read(self) -> Blocks:
        end, marks = 0, iter(self.checksums)
        for rows, block, mark in self._pass():
            end = rows.stop
            if mark != next(marks, None):
                raise ValueError(CHANGED.format(f"rows {rows.start:,} to {end - 1:,} differ"))
            yield rows, block
        if end != self.length:
            raise ValueError(CHANGED.format(f"{self.length:,} rows became {end:,}"))

    def _pass(self) -> Iterator[tuple[slice, np.ndarray, int]]:
        marked = ((r, block, checksum(block[: r.stop - r.start])) for r, block in self._blocks())
        with Bar(self.length, self._progress, "row", f"pass {next(self._numbers)}") as bar:
            for item in read_ahead(marked):
                yield item
                bar.show(item[0].stop)


def _ranks(rows: np.ndarray) -> np.ndarray:
    """In [0, 1), so evenly spread that the rows below any rank are a stratified sample."""
    return rows * ((5**0.5 - 1) / 2) % 1


@dataclass(frozen=True)
class StreamFeatures(Features):
    stream: Any = None

    @classmethod
    def of(cls, stream: Stream, names: tuple | None) -> StreamFeatures:
        shape = stream.length, stream.sample.shape[1]
        return cls(shape, stream.sample.dtype, names, stream.sample.__getitem__, None, stream)  # type: ignore[arg-type]

    @property
    def is_padded(self) -> bool:
        return len(self.stream.at_hand) == self.shape[0]

    @property
    def checksums(self) -> list[int]:
        return self.stream.checksums

    def matrix(self, dtype: Any, length: int) -> Matrix:
        stream = self.stream
        if len(stream.at_hand) < self.shape[0]:
            return Streamed(stream.read, length, stream.sample, stream.at_hand)
        for _ in stream.read():  # A source that will fail once it has grown should fail now.
            pass
        return Dense(upload(self.read, self.shape, dtype, length))

    def blocks(self, width: int = 0) -> Iterator[tuple[slice, Any]]:
        return ((rows, block[: rows.stop - rows.start]) for rows, block in self.stream.read())
