"""A model as JSON and named arrays, and back. Types are kept, so that 1, 1.0 and True differ."""

import datetime
from collections import namedtuple
from dataclasses import fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from narwhals.dependencies import get_pandas

from jaxlogreg.fitting.result import History, Path, Result, Settings
from jaxlogreg.model.families import BUILT_IN
from jaxlogreg.model.params import Classes, Params
from jaxlogreg.solvers.status import Status

OWN_FAMILY = "custom"

_RECORDS = {kind.__name__: kind for kind in (Result, Path, Params, History, Settings)}
_TIMES: dict[str, Any] = {"date": datetime.date, "datetime": datetime.datetime}


def encode(value: Any, place: str, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for the value. Its arrays go into `arrays`, under the names of their places."""
    kind = type(value)

    def parts(pairs: Any) -> dict:
        return {name: encode(part, f"{place}.{name}", arrays) for name, part in pairs}

    if value is None or kind in (bool, int, str) or (kind is float and np.isfinite(value)):
        return value
    if isinstance(value, jax.core.Tracer):
        raise ValueError("A traced model has no values to save. Save it outside jit and vmap.")
    if kind is float:
        return {"type": "float", "value": str(value)}
    if kind is bytes:
        return {"type": "bytes", "value": value.hex()}
    if kind is Status:
        return {"type": "Status", "value": value.name}
    if kind in _TIMES.values():
        return {"type": kind.__name__, "value": value.isoformat()}
    if pandas := get_pandas():  # The labels of a categorical, such as those of `pandas.cut`.
        if kind is pandas.Timestamp:
            return {"type": "Timestamp", "value": value.isoformat()}
        if kind is pandas.Interval:
            ends = encode((value.left, value.right, value.closed), place, arrays)
            return {"type": "Interval", "value": ends}
    if kind in _RECORDS.values():
        record = {field.name: getattr(value, field.name) for field in fields(value)}
        if kind is Params:
            record["family"] = _family_name(value.family)
        return {"type": kind.__name__, "value": parts(record.items())}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {
            "type": "namedtuple",
            "name": kind.__name__,
            "value": parts(value._asdict().items()),
        }
    if kind in (tuple, list) or isinstance(value, Classes):
        items = list(parts(enumerate(value)).values())
        return items if kind is not list else {"type": "list", "value": items}
    if isinstance(value, dict):
        return {"type": "dict", "value": encode(tuple(value.items()), place, arrays)}
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype.kind not in "OT":
        arrays[place] = storable(array := np.asarray(value))
        dtype = array.dtype.str if arrays[place] is array else array.dtype.name
        shaped = "scalar" if isinstance(value, np.generic) else "array"
        return {"type": shaped, "dtype": dtype, "value": place}
    raise ValueError(
        f"{place} is of type {kind.__name__}, which a file of plain arrays cannot hold. Use "
        "dataclasses.replace to put numbers, text or a dict of arrays in its place."
    )


def storable(array: np.ndarray) -> np.ndarray:
    """npz forgets the types that JAX adds to NumPy's, such as bfloat16, so they go as bits."""
    return array.view(f"u{array.itemsize}") if array.dtype.isbuiltin == 2 else array


def decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return tuple(decode(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    kind, value = node["type"], node["value"]
    if kind in _RECORDS or kind == "namedtuple":
        record = _RECORDS.get(kind) or namedtuple(node["name"], list(value))
        return record(**{name: decode(part, arrays) for name, part in value.items()})
    if kind in ("array", "scalar"):
        array = arrays[value].view(jnp.dtype(node["dtype"]))
        return array if kind == "array" else array[()]
    if kind in ("Timestamp", "Interval"):
        import pandas

        return (
            pandas.Timestamp(value)
            if kind == "Timestamp"
            else pandas.Interval(*decode(value, arrays))
        )
    if kind in _TIMES:
        return _TIMES[kind].fromisoformat(value)
    read: Any = {
        "float": float,
        "bytes": bytes.fromhex,
        "Status": Status.__getitem__,
        "list": list,
        "dict": dict,
    }[kind]
    return read(decode(value, arrays))


def _family_name(family: Any) -> str | None:
    if family is None or isinstance(family, str):
        return family
    return family.name if family in BUILT_IN else OWN_FAMILY
