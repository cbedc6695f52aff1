"""`shard`: from each process's own rows to arrays over all devices."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlogreg.fitting.agreement import from_every_process, require_agreement
from jaxlogreg.fitting.checks import (
    Checks,
    as_numbers,
    require_rows,
    require_same_index,
    require_some_rows,
)
from jaxlogreg.fitting.labels import (
    Indices,
    as_labels,
    categories_of,
    find_classes,
    label_array,
    match_classes,
    require_no_missing,
)
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.reading import column_names, read_features
from jaxlogreg.fitting.sparse_features import SparseFeatures
from jaxlogreg.matrices.host import aligned_empty
from jaxlogreg.model.params import Classes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shards:
    """Rows spread over devices. `fit` and `infer` take it for X and y, and predictions for X.

    Attributes:
        X: with rows of padding after each process's own.
        sample_weight: 0 for the padding.
    """

    X: Any
    y: Any
    sample_weight: Any
    offset: Any
    feature_names: tuple | None = field(metadata={"static": True})

    def require_columns(self, names: tuple | None) -> None:
        if None not in (names, self.feature_names) and names != self.feature_names:
            raise ValueError(f"X's columns must be the model's, in order: {list(names or ())}.")


def shard(
    X: Any, y: Any, sample_weight: Any = None, offset: Any = None, mesh: Mesh | None = None
) -> Shards:
    """Spread rows from the host over a mesh: by default the active one, or else all devices.

    After `jax.distributed.initialize`, every process calls it with its own rows, of any number.
    They agree on the classes, and if one's input is bad, all raise its error.

    >>> from jaxlogreg import fit
    >>> fit(shard([[0.0]] * 4 + [[1.0]] * 4, list("aaababbb"))).params.classes
    ('a', 'b')
    """
    mesh = jax.sharding.get_mesh() if mesh is None else mesh
    mesh = Mesh(np.array(jax.devices()), "rows") if mesh.empty else mesh
    failure = None
    try:
        own = _OwnRows.read(X, y, sample_weight, offset)
        message = own.describe(len(mesh.local_devices))
    except Exception as error:  # Whatever it is, the others must not wait for this process.
        if jax.process_count() == 1:
            raise
        failure, message = error, {"error": str(error)}
    messages = from_every_process(message)
    for process, message in enumerate(messages):
        if "error" in message:
            raise ValueError(f"In process {process}: {message['error']}") from failure
    filled = [message for message in messages if message["share"]]
    require_some_rows(len(filled))
    require_agreement([(m if m["share"] else filled[0])["common"] for m in messages])
    return own.spread(mesh, filled)


@dataclass(frozen=True)
class _OwnRows:
    features: Any
    per_row: dict[str, np.ndarray]
    categories: Classes | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any, offset: Any) -> _OwnRows:
        require_same_index(X=X, y=y, sample_weight=sample_weight, offset=offset)
        features, checks = read_features(X), Checks()
        if isinstance(features, SparseFeatures):
            raise ValueError("X is sparse, and only dense rows can be sharded.")
        if column_names(y) is not None:
            y = as_numbers("y", y)
        weights = np.ones(features.shape[0]) if sample_weight is None else sample_weight
        per_row = {"y": as_labels(y), "sample_weight": as_numbers("sample_weight", weights)}
        per_row |= {} if offset is None else {"offset": as_numbers("offset", offset)}
        for name, values in per_row.items():
            require_rows(name, values, features.shape[0])
            per_row[name] = values[:, 0] if values.shape[1:] == (1,) else values
        features.require_finite()
        require_no_missing(per_row["y"], checks)
        checks.non_negative("sample_weight", per_row["sample_weight"], "row")
        checks.finite("offset", per_row.get("offset", np.zeros(0)))
        return cls(features, per_row, categories_of(y))

    def describe(self, devices: int) -> dict[str, Any]:
        n, y = self.features.shape[0], self.per_row["y"]
        if n == 0:
            return {"share": 0}
        # JAX's integers may have 32 bits, so larger ones are treated as text is.
        fits = y.dtype.kind in "bf" or (y.dtype.kind in "iu" and np.abs(y).max() < 2**31)
        is_text = bool(self.categories or not fits)
        common = {
            "X's columns": self.features.names or self.features.shape[1],
            "whether y holds numbers": not is_text,
            "the shape of a row of y": y.shape[1:],
            "the shape of a row of offset": np.shape(self.per_row.get("offset", [[[]]]))[1:],
        }
        first = {"X": self.features.read(slice(1))} | {k: v[:1] for k, v in self.per_row.items()}
        return {
            "share": -(-n // devices),
            "common": common,
            "types": (self.features.dtype.name, "int32" if is_text else y.dtype.name),
            "labels": tuple(find_classes(y)[0]) if is_text else None,
            "categories": self.categories and tuple(self.categories),
            "padding": {
                name: row[0].tolist() for name, row in first.items() if name != "y" or not is_text
            },
        }

    def spread(self, mesh: Mesh, messages: list[dict]) -> Shards:
        first, n = messages[0], self.features.shape[0]
        share = max(message["share"] for message in messages)
        dtype, y_type = (
            np.result_type(*types) for types in zip(*(m["types"] for m in messages), strict=True)
        )
        y_type = {"b": np.dtype(bool), "f": dtype}.get(y_type.kind, np.dtype(np.int32))
        per_row, classes = dict(self.per_row), _agreed_classes(messages)
        if classes is not None and n:
            per_row["y"] = match_classes(per_row["y"], classes, Checks())
        # Unlike zeros, a real row is valid for any loss.
        padding = {"y": 0} | first["padding"] | {"sample_weight": 0}
        sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        places = sharding.addressable_devices_indices_map((share * mesh.size,))
        devices = sorted(places, key=lambda device: places[device][0].start or 0)  # type: ignore[index]

        def place(name: str, kind: Any) -> jax.Array:
            read = self.features.read if name == "X" else lambda rows: per_row[name][rows]
            shape, parts = (share, *np.shape(padding[name])), []
            for i, device in enumerate(devices):
                part, count = aligned_empty(shape, kind), int(np.clip(n - i * share, 0, share))
                if count:
                    part[:count] = read(slice(i * share, i * share + count))
                part[count:] = padding[name]
                parts.append(jax.device_put(part, device))
            whole = share * mesh.size, *shape[1:]
            return jax.make_array_from_single_device_arrays(whole, sharding, parts)

        with precision(dtype):
            y, columns = place("y", y_type), first["common"]["X's columns"]
            return Shards(
                place("X", dtype),
                y if classes is None else Indices(y, classes),
                place("sample_weight", dtype),
                place("offset", dtype) if "offset" in padding else None,
                columns if isinstance(columns, tuple) else None,
            )


def _agreed_classes(messages: list[dict]) -> Classes | None:
    """The categories if all have the same, else all the labels, sorted. None for numbers."""
    if messages[0]["labels"] is None:
        return None
    if messages[0]["categories"] and len({m["categories"] for m in messages}) == 1:
        return Classes(messages[0]["categories"])
    return find_classes(label_array(Classes(label for m in messages for label in m["labels"])))[0]
