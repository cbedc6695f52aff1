"""Choosing rows at random, class by class, and taking them from any kind of table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

from jaxlogreg.fitting.checks import Checks, as_array, namespace, require_rows
from jaxlogreg.fitting.labels import as_labels, find_classes, require_no_missing
from jaxlogreg.fitting.targets import Targets
from jaxlogreg.matrices.host import padded_length
from jaxlogreg.matrices.sparse import Sparse
from jaxlogreg.model.params import Classes
from jaxlogreg.solvers.control import is_traced, on_host


class Strata(NamedTuple):
    """The rows of each class that occurs."""

    classes: Classes
    indices: np.ndarray
    counts: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        """Where each class begins among the rows in class order."""
        return self.counts.cumsum() - self.counts

    def rows_by_class(self) -> np.ndarray:
        return np.argsort(self._narrow_indices(), stable=True)

    def choose(self, key: Any, quotas: np.ndarray) -> Any:
        """So many different rows of each class, at random, in their own order."""
        shuffled = shuffled_rows(key, len(self.indices))
        xp = namespace(shuffled)
        by_class = shuffled[xp.argsort(xp.asarray(self._narrow_indices())[shuffled], stable=True)]
        ranks = np.arange(len(self.indices)) - self.starts.repeat(self.counts)
        return xp.sort(by_class[np.flatnonzero(ranks < quotas.repeat(self.counts))])

    def _narrow_indices(self) -> np.ndarray:
        """NumPy sorts small integers by radix."""
        return self.indices.astype(np.min_scalar_type(len(self.counts)))


def read_strata(y: Any, advice: str = "") -> Strata:
    labels = as_labels(y)
    if is_traced(labels):
        raise ValueError("y cannot be traced, since it sets how many rows there will be.")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1 or len(labels) == 0:
        raise ValueError(f"y must hold one label per row, not shape {labels.shape}.{advice}")
    require_no_missing(labels, Checks())
    if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
        raise ValueError(f"y holds fractions, which are no class labels.{advice}")
    classes, indices = find_classes(labels)
    return Strata(classes, indices, np.bincount(indices))


def label_combinations(marks: np.ndarray) -> np.ndarray:
    """Each row of booleans as the number of its kind."""
    packed = np.ascontiguousarray(np.packbits(marks, axis=1))
    return np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]


def strata_of(targets: Targets) -> np.ndarray:
    """Each row's class or combination of labels, as a number. Real targets are all one stratum."""
    values = targets.values
    if targets.are_indices:
        return values.astype(int)
    if targets.family.escape is None:
        return np.zeros(len(values), int)
    return label_combinations(values.reshape(len(values), -1) >= 0.5)


def draw(sampler: Callable, key: Any, count: int, dtype: Any) -> Any:
    """So many numbers from a function of `jax.random`. Similar counts share a compilation."""
    dtype_of_key = getattr(key, "dtype", np.dtype(int))
    if not (jnp.issubdtype(dtype_of_key, jax.dtypes.prng_key) or dtype_of_key == np.uint32):
        raise ValueError(
            f"key must be a PRNG key such as jax.random.key(0), not {type(key).__name__}."
        )
    return on_host(sampler(key, (padded_length(count),), dtype))[:count]


def shuffled_rows(key: Any, n: int) -> Any:
    """0 to n - 1 in random order. On CPU, `jax.random.permutation` is ten times slower."""
    ranks = draw(jax.random.bits, key, n, np.uint32)
    if is_traced(ranks):
        return jnp.argsort(ranks, stable=True)
    # The row in the low bits breaks ties as a stable sort would, and makes `argsort` needless.
    keyed = ranks.astype(np.uint64) << 32 | np.arange(n, dtype=np.uint64)
    return (np.sort(keyed) & 0xFFFFFFFF).astype(np.intp)


def take_rows(name: str, table: Any, rows: Any, n: int) -> Any:
    """These of a table's n rows. Data frames, series and JAX arrays stay what they are."""
    if isinstance(table, Sparse):
        raise ValueError("To take rows, pass SciPy's matrix, not what jl.sparse made of it.")
    if not (hasattr(table, "shape") and len(table.shape)):
        table = as_labels(table, name) if name == "y" else as_array(name, table)
    require_rows(name, table, n, of="y")
    if is_traced(rows):
        array = as_array(name, table)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"With a traced key, {name} must hold numbers, not {array.dtype}.")
        return jnp.asarray(array)[rows]
    if nw.dependencies.is_into_dataframe(table) or nw.dependencies.is_into_series(table):
        return nw.from_native(table, eager_only=True, allow_series=True)[rows].to_native()
    if isinstance(table, jax.Array):
        with jax.enable_x64(table.dtype.itemsize == 8):
            return table[rows]
    return table.tocsr()[rows] if hasattr(table, "tocsr") else table[rows]
