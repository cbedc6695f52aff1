"""The rows that a metric judges, and sums over them.

Every metric is written once, against `Sample.xp`. That is `jax.numpy` under a trace and NumPy
otherwise, which on the host sorts several times faster and compiles nothing for a new length.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.fitting.checks import Checks, as_numbers, namespace
from jaxlogreg.fitting.precision import as_result, precision
from jaxlogreg.model.params import Classes

_BLOCK_ROWS = 256


@dataclass
class Sample:
    """Checked arguments.

    Attributes:
        truth: class indices (n,), or for several labels a row, booleans (n, K).
        answers: the model's: like `truth`, or scores of shape (n,) or (n, K).
        weights: (n,), or None if all are 1.
        classes: None for several labels a row.
        as_jax: whether an argument was a JAX array.
    """

    truth: Any
    answers: Any
    weights: Any
    classes: Classes | None
    checks: Checks
    as_jax: bool

    def __post_init__(self) -> None:
        self.xp = namespace(self.truth, self.answers, self.weights)
        self.truth = self.xp.asarray(self.truth)

    @property
    def multilabel(self) -> bool:
        return self.truth.ndim == 2

    @property
    def width(self) -> int:
        """The number of classes or labels."""
        return self.truth.shape[1] if self.classes is None else len(self.classes)

    def floats(self, values: Any) -> Any:
        return self.xp.asarray(values, float)

    def total_weight(self) -> Any:
        return len(self.truth) if self.weights is None else self.weights.sum()

    def sum(self, values: Any) -> Any:
        """The weighted sum over the rows."""
        if self.weights is None:
            return values.sum(0)
        return (self.weights.reshape((-1,) + (1,) * (values.ndim - 1)) * values).sum(0)

    def mean(self, values: Any) -> Any:
        return self.sum(values) / self.total_weight()

    def totals(self, bins: Any, count: int, values: Any = None) -> Any:
        """The weight in each of `count` bins, or the weighted sum of the values in it."""
        weights = self.weights
        if values is not None:
            weights = self.floats(values) if weights is None else weights * values
        if self.xp is np or weights is None:
            options = {"minlength" if self.xp is np else "length": count}
            return self.xp.bincount(bins, weights, **options)
        # Added one by one, ten million float32 weights would be several percent off.
        size = max(_BLOCK_ROWS, count)
        blocks = jnp.arange(len(bins)) // size
        empty = jnp.zeros((-(-len(bins) // size), count), float)
        return empty.at[blocks, bins].add(self.floats(weights)).sum(0)

    def binary(self) -> Sample:
        """With the two columns of a two-class softmax reduced to the positive one."""
        if self.multilabel or self.answers.shape[1:] != (2,):
            return self
        return replace(self, answers=self.answers[:, 1])

    def indicators(self) -> Any:
        """Whether each score is for a true class, in the shape of the scores."""
        if self.multilabel:
            return self.truth
        if self.answers.ndim == 1:
            return self.truth == 1
        return self.truth[:, None] == np.arange(self.width, dtype=np.int32)[None]

    def against_rest(self, is_positive: Any, scores: Any) -> Sample:
        return replace(self, truth=is_positive, answers=scores, classes=Classes((0, 1)))

    def each_column(self, function: Callable[[Sample], Any]) -> Any:
        """`function` of each class or label against the rest, stacked."""

        def of_column(truth: Any, scores: Any) -> Any:
            return function(self.against_rest(truth, scores))

        if self.xp is jnp:
            return jax.vmap(of_column, 1)(self.indicators(), self.answers)
        columns = map(
            of_column, self.indicators().T, map(np.ascontiguousarray, self.answers.T), strict=True
        )
        return jax.tree.map(lambda *parts: namespace(*parts).stack(parts), *columns)

    def setting(self, name: str, value: Any) -> Any:
        """A metric's own number, such as beta."""
        value = as_numbers(name, value)
        if value.shape != ():
            raise ValueError(f"{name} must be one number, not shape {value.shape}.")
        self.checks.non_negative(name, value, "")
        self.as_jax |= isinstance(value, jax.Array)
        return value

    def deliver(self, result: Any) -> Any:
        if self.xp is np and not self.as_jax:
            return result
        # A float64 threshold must keep its digits.
        with precision(self.answers.dtype if self.xp is np else None):
            return jax.tree.map(lambda x: as_result(self.checks.poisoned(x), True), result)


def ratio(numerator: Any, denominator: Any, empty: float = 0.0) -> Any:
    """The quotient, or `empty` where the denominator is 0."""
    xp = namespace(numerator, denominator)
    defined = denominator > 0
    return xp.where(defined, numerator / xp.where(defined, denominator, 1), empty)[()]


def row_sums(values: Any) -> Any:
    """Over a few columns, NumPy's `einsum` is several times faster than its `sum`."""
    return np.einsum("nk->n", values) if namespace(values) is np else values.sum(1)
