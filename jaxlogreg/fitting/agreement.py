"""What the processes of one fit tell each other before it starts."""

import json
import zlib
from typing import Any

import jax
import numpy as np

from jaxlogreg.fitting.encoding import decode, encode


def from_every_process(message: Any) -> list:
    """Each one's message, in the order of the processes. It holds Python values, and no arrays."""
    if jax.process_count() == 1:
        return [message]
    from jax.experimental.multihost_utils import process_allgather

    data = np.frombuffer(json.dumps(encode(message, "message", {})).encode(), np.uint8)
    sizes = process_allgather(np.int32(len(data)))
    padded = process_allgather(np.pad(data, (0, sizes.max() - len(data))))
    return [decode(json.loads(row[:n].tobytes()), {}) for row, n in zip(padded, sizes, strict=True)]


def require_agreement(facts: list[dict[str, Any]]) -> None:
    """Every process has the same list, and so raises the same error."""
    for process, own in enumerate(facts):
        for name, value in own.items():
            if value != facts[0][name]:
                raise ValueError(
                    f"The processes differ in {name}: process 0 has {facts[0][name]}, and process "
                    f"{process} has {value}."
                )


def require_same_arguments(**arguments: Any) -> None:
    """Else one could fail or stop by itself, and leave the others waiting."""
    require_agreement(from_every_process({k: _in_brief(v) for k, v in arguments.items()}))


def _in_brief(value: Any) -> str:
    leaves = jax.tree.leaves(value)
    if len(leaves) == 1 and np.ndim(leaves[0]) == 0 and " at 0x" not in repr(value):
        return repr(value)
    # A function's text holds its address, which differs from process to process.
    arrays = [np.asarray(leaf).tolist() for leaf in leaves if _is_plain(leaf)]
    return f"{type(value).__name__} with checksum {zlib.crc32(repr(arrays).encode())}"


def _is_plain(leaf: Any) -> bool:
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return (np.isscalar(leaf) or hasattr(leaf, "__array__")) and not is_key
