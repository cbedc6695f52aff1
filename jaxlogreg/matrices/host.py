"""Moving NumPy rows to the device, padded to one of a few lengths."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any

import jax
import numpy as np

_ALIGNMENT = 64
_BLOCK_BYTES = 2**23
# From here a second thread saves more than it takes to start.
_SHARED_BYTES = 2**22
# `jit` takes smaller NumPy arrays faster than `device_put` does.
_SMALL_BYTES = 2**17
_SMALL_ALIGNED_BYTES = 2**21
_STRIP_COLUMNS = 256


def padded_length(n: int, width: int = 1) -> int:
    """n rounded up, so that similar sizes share a compilation: by 25% at most, or 3% if large."""
    bits = 6 if n >= 8192 else 5 if n > 1024 and n * width >= 2**18 else 3
    unit = max(16, 1 << max(n.bit_length() - bits, 0))
    return -(-n // unit) * unit


def upload(
    read: Callable[[slice], Any],
    shape: tuple[int, ...],
    dtype: Any,
    length: int,
    padding: float | None = None,
) -> Any:
    """A private copy of the rows that `read` yields, padded to `length`.

    By default the padding repeats the first row, which unlike zeros is valid for any loss.
    """
    n, row_bytes = shape[0], prod(shape[1:]) * np.dtype(dtype).itemsize
    small = length * row_bytes <= _SMALL_BYTES
    copy = (np.empty if small else aligned_empty)((length, *shape[1:]), dtype)
    block_rows = max(
        1, min(_BLOCK_BYTES // row_bytes, n if n * row_bytes < _SHARED_BYTES else -(-n // 2))
    )

    def fill(start: int) -> None:
        rows = slice(start, min(start + block_rows, n))
        _assign(copy[rows], np.asarray(read(rows)))

    if n <= block_rows:
        fill(0)
    else:  # NumPy copies without the GIL, and one core cannot saturate the memory.
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            list(pool.map(fill, range(0, n, block_rows)))
    copy[n:] = copy[:1] if padding is None else padding
    return copy if small else jax.device_put(copy)


def _assign(target: np.ndarray, source: np.ndarray) -> None:
    """Wide rows in Fortran order go in strips, which the cache can hold while they are turned."""
    is_turned = source.ndim == 2 and source.strides[0] < source.strides[1]
    if not is_turned or source.shape[1] < 4 * _STRIP_COLUMNS:
        target[...] = source
        return
    for start in range(0, source.shape[1], _STRIP_COLUMNS):
        target[:, start : start + _STRIP_COLUMNS] = source[:, start : start + _STRIP_COLUMNS]


def put_if_large(arrays: Any) -> Any:
    """A pytree of aligned arrays, left as it is for `jit` to take, or put on the device."""
    is_small = sum(array.nbytes for array in jax.tree.leaves(arrays)) <= _SMALL_ALIGNED_BYTES
    return arrays if is_small else jax.device_put(arrays)


def release_uploads(size: int) -> None:
    """Free the copies that are no longer used, if so many numbers are worth it.

    JAX lets go of a buffer that it adopted only at its next transfer.
    """
    if size > _BLOCK_BYTES:
        jax.device_put(np.zeros((), np.float32))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """On CPU, `device_put` adopts an aligned buffer as it is. Any other it copies, slowly."""
    size = prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)
