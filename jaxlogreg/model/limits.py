"""Refusing sizes that make no sense, or that the machine cannot hold."""

import os
from typing import Any

import jax
import numpy as np


def require_count(name: str, value: Any, at_least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < at_least:
        raise ValueError(f"{name} must be an integer of at least {at_least}, not {value!r}.")


def require_memory(elements: int, dtype: Any, what: str, advice: str) -> None:
    """Refuse, before anything is allocated, arrays that the machine cannot hold."""
    needed = elements * np.dtype(dtype).itemsize
    available = _memory_bytes()
    if needed > available:
        raise ValueError(
            f"{what} needs {needed / 2**30:,.1f} GiB, but there are only "
            f"{available / 2**30:,.1f} GiB of memory. {advice}"
        )


def _memory_bytes() -> float:
    stats = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"]
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return np.inf
