"""Class labels of any kind, as indices into a list of classes."""

from dataclasses import dataclass, field
from typing import Any

import jax
import narwhals as nw
import numpy as np

from jaxlogreg.fitting.checks import Checks, as_array, at, namespace, stays_in_jax
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.params import Classes


class MonitoredClasses(Classes):
    """The classes as a monitor sees them. It is traced, though its author may not expect that."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Indices:
    """Labels as their places among the classes, which a device can hold as it cannot hold text."""

    values: Any
    classes: Classes = field(metadata={"static": True})

    def among(self, classes: Classes | None) -> Indices:
        if classes is None or classes == self.classes:
            return self
        places = match_classes(label_array(self.classes), classes, Checks(), "A label")
        values = as_array("y", self.values)
        return Indices(namespace(values).asarray(places, np.int32)[values], classes)


def categories_of(y: Any) -> Classes | None:
    """The classes of a categorical that has an order of its own."""
    if hasattr(y, "columns") and len(y.columns) == 1:
        y = y[y.columns[0]]
    categories = getattr(getattr(y, "dtype", None), "categories", None)
    if nw.dependencies.is_polars_series(y) and not isinstance(categories, type(y)):
        return None  # Only an Enum. Polars shares one list among all its Categoricals.
    return None if categories is None else Classes.of(list(categories))


def read_classes(classes: Any, num_classes: int | None) -> tuple[Classes | None, int | None]:
    if num_classes is not None:
        require_count("num_classes", num_classes, at_least=2)
    if classes is None:
        return None, num_classes
    classes = Classes.of(classes)
    if len(set(classes)) < max(len(classes), 2):
        raise ValueError(f"classes must be two or more distinct labels, not {brief(classes)}.")
    if num_classes not in (None, len(classes)):
        raise ValueError(f"num_classes is {num_classes}, but there are {len(classes)} classes.")
    return classes, len(classes)


def find_classes(labels: np.ndarray, ordered: bool = True) -> tuple[Classes, np.ndarray]:
    """The distinct labels, sorted, and each row's index among them."""
    if labels.dtype.kind in "biuf":
        low, high = labels.min(), labels.max()
        is_high = labels == high
        if low < high and (is_high | (labels == low)).all():  # Ten times faster than sorting.
            return Classes((low.item(), high.item())), is_high.view(np.uint8)
        if labels.dtype.kind in "iu" and 0 <= low <= high < len(labels):  # So is counting.
            labels = labels.astype(np.intp, copy=False)
            occurs = np.bincount(labels) > 0
            indices = labels if occurs.all() else (occurs.cumsum() - 1)[labels]
            return Classes.of(np.flatnonzero(occurs)), indices
    if labels.dtype != object:
        distinct = np.unique(labels)
        return Classes.of(distinct), np.searchsorted(distinct, labels)
    cells = labels.tolist()
    try:
        classes = Classes(sorted(set(cells)) if ordered else set(cells))
    except TypeError as error:
        kinds = sorted({type(cell).__name__ for cell in cells})
        raise ValueError(
            f"y has labels of types {kinds}, which cannot be sorted. "
            "Convert them, or pass classes=."
        ) from error
    index = {label: i for i, label in enumerate(classes)}
    return classes, np.fromiter(map(index.__getitem__, cells), np.int32, len(cells))


def as_labels(y: Any, name: str = "y") -> Any:
    """Like `as_array`, but NumPy must not turn a NaN or a number among strings into text."""
    labels = as_array(name, y)
    return (
        np.array(y, object) if isinstance(y, list | tuple) and labels.dtype.kind == "U" else labels
    )


def label_array(classes: Classes) -> np.ndarray:
    """The classes as an array that holds each exactly."""
    labels = np.asarray(classes)
    return labels if Classes.of(labels) == tuple(classes) else np.array(classes, object)


def require_no_missing(labels: Any, checks: Checks, name: str = "y") -> None:
    if labels.dtype.kind == "f":
        present = namespace(labels).isfinite(labels)
    elif labels.dtype.kind in "Mm":
        present = ~np.isnat(labels)
    elif labels.dtype == object:
        missing = [label for label in set(labels.tolist()) if _is_missing(label)]
        present = np.array([not _is_missing(label) for label in labels] if missing else [True])
    else:
        return
    checks.require(
        present, lambda i: f"{name} is {labels[i]}{at(i)}. Drop the rows that have no label."
    )


def _is_missing(label: Any) -> bool:
    # NaN is not equal to itself, and for pandas' NA the answer is NA.
    return label is None or str(label == label) != "True"


def match_classes(
    labels: Any, classes: Classes, checks: Checks, name: str = "y", found: tuple | None = None
) -> Any:
    """Each row's index in `classes`. Traced labels cannot be text, so they are then indices.

    `found` is what `find_classes` gives for the labels, if that is at hand.
    """

    def unknown(place: tuple) -> str:
        label = labels[place[0] : place[0] + 1].item()
        return (
            f"{name} is {label!r}{at(place)}, which is not among the classes "
            f"{brief(classes)}. Correct the label, or give the right classes."
        )

    if stays_in_jax(labels):
        known = np.asarray(classes) if are_numbers(classes) else np.arange(len(classes))
        if labels.dtype.kind in "iu" and (known == np.arange(len(known))).all():
            indices = labels.astype(np.int32)
            checks.require((indices == labels) & (indices >= 0) & (indices < len(known)), unknown)
            return indices.clip(0, len(known) - 1)
        matches = labels[:, None] == known[None]
        checks.require(matches.any(1), unknown)
        return jax.lax.argmax(matches, 1, np.int32)
    distinct, indices = found or find_classes(labels, ordered=False)
    if tuple(distinct) == tuple(classes):
        return indices
    index = {label: i for i, label in enumerate(classes)}
    indices = np.array([index.get(label, -1) for label in distinct], np.int32)[indices]
    checks.require(indices >= 0, unknown)
    return indices


def are_numbers(classes: Classes) -> bool:
    return all(isinstance(label, int | float | np.number | np.bool_) for label in classes)


def brief(classes: Classes) -> str:
    shown = ", ".join(map(repr, classes[:10]))
    return f"[{shown}, ...]" if len(classes) > 10 else f"[{shown}]"
