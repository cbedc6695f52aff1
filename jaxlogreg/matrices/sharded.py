"""X with its rows spread over devices, and running one function on every device's share.

Each device runs the same solver on its own rows. Only sums over rows are exchanged, so all devices
hold the same coefficients and take the same branches.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxlogreg.matrices.dense import Dense

_STATIC = {"static": True}

BY_ROWS = "by rows"
BY_DEVICES = "by devices"
"""Each device keeps a value of its own."""
_SAME = "the same everywhere"


def marked(tree: Any, mark: str) -> Any:
    return jax.tree.map(lambda _: mark, tree)


def layout(tree: Any) -> Any:
    """The tree with a mark for each array. A node with a `layout` method marks its own."""

    def has_own(node: Any) -> bool:
        return hasattr(node, "layout") and not isinstance(node, jax.Array)

    return jax.tree.map(lambda n: n.layout() if has_own(n) else _SAME, tree, is_leaf=has_own)


class PerRow(NamedTuple):
    """An argument of a `data_parallel` function that has an entry for each row."""

    values: Any

    def layout(self) -> PerRow:
        return marked(self, BY_ROWS)


class Spread(NamedTuple):
    """The mesh, and its axes over which rows are divided."""

    mesh: Any
    axes: tuple[str, ...]

    @classmethod
    def of(cls, array: Any) -> Spread | None:
        is_traced = isinstance(array, jax.core.Tracer)
        sharding = jax.typeof(array).sharding if is_traced else array.sharding
        if not isinstance(sharding, NamedSharding) or sharding.mesh.empty:
            return None
        if jax.sharding.get_abstract_mesh().manual_axes:  # Already on one device's share.
            return None
        mesh, axes = sharding.mesh, (*sharding.spec, None)[0] or ()
        if is_traced and not axes:  # A trace does not show automatic axes. Rows suit them best.
            kinds = zip(mesh.axis_names, mesh.axis_types, strict=True)
            axes = tuple(name for name, kind in kinds if kind == AxisType.Auto)
        spread = cls(mesh, axes if isinstance(axes, tuple) else (axes,))
        return spread if spread.parts > 1 and len(array) % spread.parts == 0 else None

    @property
    def parts(self) -> int:
        return prod(self.mesh.shape[axis] for axis in self.axes)

    def place(self, array: Any, by_rows: bool = True) -> Array:
        sharding = NamedSharding(self.mesh, PartitionSpec(*[self.axes] * by_rows))
        if isinstance(array, np.ndarray | np.generic) and isinstance(self.mesh, jax.sharding.Mesh):
            return jax.make_array_from_callback(
                array.shape, sharding, lambda part: np.asarray(array)[part]
            )
        if AxisType.Explicit in self.mesh.axis_types:
            return jax.sharding.reshard(array, sharding)
        return lax.with_sharding_constraint(array, sharding)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shard(Dense):
    """One device's rows, inside a `data_parallel` function. Its sums are those of all rows."""

    spread: Spread = field(metadata=_STATIC)

    @property
    def parts(self) -> int:
        return self.spread.parts

    @property
    def own(self) -> Dense:
        return Dense(self.values)

    def sum_parts(self, value: Any) -> Any:
        return lax.psum(value, self.spread.axes)

    def max_parts(self, value: Array) -> Array:
        numbers = value.astype(jnp.int32) if value.dtype == bool else lax.stop_gradient(value)
        return lax.pmax(numbers, self.spread.axes).astype(value.dtype)

    def column_sums(self, row_weights: Array) -> Array:
        return self.sum_parts(self.own.column_sums(row_weights))

    def column_squares(self, row_weights: Array, center: Array) -> Array:
        return self.sum_parts(self.own.column_squares(row_weights, center))

    def gram(self, row_weights: Array, center: Array) -> Array:
        return self.sum_parts(self.own.gram(row_weights, center))

    def round_trip(self, *arguments: Any) -> tuple[Array, Array, Any]:
        column_sums, kept, sums = self.own.round_trip(*arguments)
        column_sums, sums = self.sum_parts((column_sums, sums))
        return column_sums, kept, sums

    def constant_columns(self, among: Array) -> tuple[Array, Array]:
        constant, row = self.own.constant_columns(among)
        signed = jnp.stack([row, -row, (~constant).astype(row.dtype)])
        high, low, varies = self.max_parts(jnp.where(among.any(), signed, -jnp.inf))
        return (high == -low) & (varies <= 0), jnp.nan_to_num(high, neginf=0)

    def take(self, rows: Any) -> Shard:
        return replace(self, values=self.own.take(rows).values)

    def submatrix(self, rows: Array | None, columns: Array) -> Shard:
        return replace(self, values=self.own.submatrix(rows, columns).values)


def data_parallel[F: Callable](function: F) -> F:
    """If an argument holds a `Sharded` matrix, run the function on each device's `Shard`."""

    def is_matrix(node: Any) -> bool:
        return isinstance(node, Dense)

    @wraps(function)
    def everywhere(*arguments: Any) -> Any:
        found = [n for n in jax.tree.leaves(arguments, is_matrix) if isinstance(n, Sharded)]
        if not found:
            return function(*arguments)
        spread, given, returned = found[0].spread, _Sorted.of(arguments), []

        def own_part(node: Any) -> Any:
            return Shard(node.values, spread) if isinstance(node, Sharded) else node

        def run(divided: list, same: list) -> tuple[list, list]:
            local = given._replace(divided=divided, same=same).tree(lambda value: value[0])
            outputs = function(*jax.tree.map(own_part, local, is_leaf=is_matrix))
            returned.append(_Sorted.of(outputs, lambda value: value[None]))
            return returned[0].divided, returned[0].same

        specs = PartitionSpec(spread.axes), PartitionSpec()
        mapped = jax.shard_map(
            run, mesh=spread.mesh, in_specs=specs, out_specs=specs, check_vma=False
        )
        divided, same = mapped(list(map(spread.place, given.divided)), given.same)
        return returned[0]._replace(divided=divided, same=same).tree()

    return everywhere  # type: ignore[return-value]


def _unchanged(value: Any) -> Any:
    return value


class _Sorted(NamedTuple):
    """A tree's arrays, sorted into those that are divided among the devices and the rest."""

    divided: list
    same: list
    marks: list[str]
    structure: Any

    @classmethod
    def of(cls, tree: Any, stack: Callable = _unchanged) -> _Sorted:
        leaves, structure = jax.tree.flatten(tree)
        marks = jax.tree.leaves(layout(tree))
        pairs = list(zip(leaves, marks, strict=True))
        divided = [stack(jnp.asarray(v)) if m == BY_DEVICES else v for v, m in pairs if m != _SAME]
        return cls(divided, [v for v, m in pairs if m == _SAME], marks, structure)

    def tree(self, unstack: Callable = _unchanged) -> Any:
        divided, same = iter(self.divided), iter(self.same)
        sources = {BY_ROWS: divided, BY_DEVICES: map(unstack, divided), _SAME: same}
        return self.structure.unflatten([next(sources[mark]) for mark in self.marks])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sharded(Dense):
    """All the rows, as seen from outside a `data_parallel` function."""

    spread: Spread = field(metadata=_STATIC)

    def layout(self) -> Sharded:
        return marked(self, BY_ROWS)

    def column_sums(self, row_weights: Array) -> Array:
        return data_parallel(lambda X, r: X.column_sums(r.values))(self, PerRow(row_weights))

    def column_moments(self, row_weights: Array) -> tuple[Array, Array]:
        return data_parallel(lambda X, r: X.column_moments(r.values))(self, PerRow(row_weights))
