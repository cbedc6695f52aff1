"""Reading a metric's arguments as a `Sample`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.fitting.checks import Checks, as_numbers, at, namespace, require_same_index
from jaxlogreg.fitting.labels import (
    are_numbers,
    as_labels,
    brief,
    categories_of,
    find_classes,
    match_classes,
    read_classes,
    require_no_missing,
)
from jaxlogreg.fitting.precision import has_jax_array
from jaxlogreg.fitting.reading import column_names
from jaxlogreg.fitting.weights import read_sample_weight
from jaxlogreg.metrics.sample import Sample, row_sums
from jaxlogreg.model.params import Classes

_ADVICE = {
    "y": "The truth comes first. For soft targets use jl.loss.",
    "predicted": "Pass labels, as predict returns, not probabilities.",
}


def read_predictions(
    y: Any,
    predicted: Any,
    sample_weight: Any,
    classes: Any,
    num_classes: int | None,
    indexed: bool = True,
) -> Sample:
    """Without `indexed`, numeric labels stay as they are, and their classes need not be known."""
    rows = _read_rows(y, "predicted", predicted, as_labels(predicted, "predicted"), sample_weight)
    labels, checks = {"y": rows.truth, "predicted": rows.answers}, rows.checks
    if rows.truth.shape != rows.answers.shape:
        raise ValueError(
            f"y has shape {rows.truth.shape}, but predicted has {rows.answers.shape}. Give "
            "both as one label per row, or both as one column of 0 and 1 per label."
        )
    if rows.truth.ndim == 2:
        return rows.of([_indicators(*pair, checks) for pair in labels.items()], None)
    if not indexed and classes is None and all(v.dtype.kind in "biuf" for v in labels.values()):
        for name, values in labels.items():
            _require_labels(values, checks, name)
        return rows.of(list(labels.values()), None)
    return rows.of(*_index(labels, classes, y, num_classes, checks))


def read_probabilities(y: Any, probabilities: Any, sample_weight: Any, classes: Any) -> Sample:
    sample = read_scores(y, probabilities, sample_weight, classes, "probabilities")
    if sample.answers.ndim == sample.truth.ndim:  # Else `read_scores` has checked them.
        _require_probabilities("probabilities", sample.answers, sample.checks)
    return sample


def read_scores(
    y: Any, scores: Any, sample_weight: Any, classes: Any, name: str = "scores"
) -> Sample:
    """One score a row for two classes, else one column per class or label."""
    rows = _read_rows(y, name, scores, as_numbers(name, scores), sample_weight)
    names = column_names(scores)
    labels, scores, checks = rows.truth, rows.answers, rows.checks
    if scores.dtype.kind == "b" or scores.dtype.itemsize < 4:
        scores = scores.astype(np.float32)
    if labels.ndim == 2:
        if labels.shape != scores.shape:
            raise ValueError(f"y has shape {labels.shape}, but {name} has {scores.shape}.")
        truth, classes = _indicators("y", labels, checks), None
    else:
        count = 2 if scores.ndim == 1 else scores.shape[1]
        (truth,), classes = _index({"y": labels}, classes, y, None, checks, count)
        if names and names != tuple(classes) and set(names) == set(classes):
            scores = scores[:, [names.index(label) for label in classes]]
        if len(classes) != count:
            raise ValueError(
                f"{name} has shape {scores.shape}, which suits {count} classes, but y's are "
                f"{brief(classes)}. Give one column per class, and if y lacks some, pass "
                "classes=params.classes."
            )
    if scores.ndim > labels.ndim:
        _require_probabilities(name, scores, checks)
        _require_sums_of_one(name, scores, checks)
    elif scores.dtype.kind == "f":
        checks.finite(name, scores)
    return rows.of([truth, scores], classes)


def one_hot_as_classes(sample: Sample, classes: Classes) -> Sample:
    """A sample that was read as multilabel, but has one class a row."""
    _require_sums_of_one("y", sample.floats(sample.truth), sample.checks)
    _require_sums_of_one("probabilities", sample.answers, sample.checks)
    return replace(sample, truth=sample.truth.argmax(1), classes=classes)


def _require_sums_of_one(name: str, values: Any, checks: Checks) -> None:
    sums = row_sums(values)
    checks.require(
        abs(sums - 1) <= 0.01,
        lambda i: f"{name} sums to {sums[i]}{at(i)}, but a row's classes must sum to 1.",
    )


class _Rows(NamedTuple):
    """Arguments whose lengths agree, before the labels are read."""

    truth: Any
    answers: Any
    weights: Any
    checks: Checks
    as_jax: bool

    def of(self, arrays: list, classes: Classes | None) -> Sample:
        truth, answers = arrays
        return Sample(truth, answers, self.weights, classes, self.checks, self.as_jax)


def _read_rows(y: Any, name: str, given: Any, answers: Any, sample_weight: Any) -> _Rows:
    require_same_index(**{"y": y, name: given, "sample_weight": sample_weight})
    names = column_names(y), column_names(given)
    if names[0] and names[1] and names[0] != names[1] and set(names[0]) == set(names[1]):
        raise ValueError(f"y and {name} have their columns in different orders.")
    labels, answers = _by_row("y", as_labels(y)), _by_row(name, answers)
    if len(labels) != len(answers):
        raise ValueError(f"y has {len(labels)} rows, but {name} has {len(answers)}.")
    checks = Checks()
    weights = read_sample_weight(sample_weight, len(labels), checks, of="y")
    return _Rows(labels, answers, weights, checks, has_jax_array(y, given, sample_weight))


def _by_row(name: str, array: Any) -> Any:
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} must have shape (n,) or (n, K) with n > 0, not {array.shape}.")
    return array[:, 0] if array.shape[1:] == (1,) else array


def _indicators(name: str, values: Any, checks: Checks) -> Any:
    values = as_numbers(name, values)
    if values.dtype.kind == "b":
        return values
    ones = values == 1
    checks.require(
        ones | (values == 0),
        lambda i: f"{name} is {values[i]}{at(i)}, but must be 0 or 1. {_ADVICE[name]}",
    )
    return ones


def _require_probabilities(name: str, values: Any, checks: Checks) -> None:
    checks.require(
        (values >= 0) & (values <= 1),
        lambda i: f"{name} is {values[i]}{at(i)}, which is no probability. Use predict_proba.",
    )


def _require_labels(labels: Any, checks: Checks, name: str) -> None:
    require_no_missing(labels, checks, name)
    if labels.dtype.kind == "f":
        checks.require(
            labels == namespace(labels).rint(labels),
            lambda i: f"{name} is {labels[i]}{at(i)}, which is no class label. {_ADVICE[name]}",
        )


def _index(
    labels: dict[str, Any],
    classes: Any,
    y: Any,
    num_classes: int | None,
    checks: Checks,
    columns: int = 2,
) -> tuple[list, Classes]:
    """Each argument's labels as indices into one list of classes."""
    classes = read_classes(classes, num_classes)[0] or categories_of(y)
    found = {}
    for name, values in labels.items():
        if namespace(values) is np:
            (require_no_missing if classes else _require_labels)(values, checks, name)
            found[name] = find_classes(values, ordered=False)
    if classes is None and "y" in found:
        classes = _union([distinct for distinct, _ in found.values()])
        if len(found) < len(labels) and not are_numbers(classes):
            raise ValueError("Traced predictions are indices. Pass classes=params.classes.")
    if classes is None or num_classes not in (None, len(classes)):
        classes = Classes(range(num_classes or columns))
    indices = [
        match_classes(v, classes, checks, name, found.get(name)) for name, v in labels.items()
    ]
    return indices, classes


def _union(lists: list[Classes]) -> Classes:
    try:
        classes = sorted(set().union(*lists))
    except TypeError as error:
        raise ValueError(
            f"The labels {' and '.join(map(brief, lists))} are of different types. "
            "Convert them, or pass classes=."
        ) from error
    if len(classes) == 1 and classes[0] in (-1, 0, 1):  # Codes whose other class is known.
        kind = type(classes[0])
        return Classes((kind(min(classes[0], 0)), kind(1)))
    return Classes(classes)
