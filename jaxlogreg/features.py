"""New columns from old: polynomials and standardisation.

A data frame gives a data frame, so that a model fitted on it knows its columns by name.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, combinations_with_replacement
from math import comb
from typing import Any

import jax
import numpy as np

from jaxlogreg.fitting.checks import Checks, as_numbers, namespace, require_same_index
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.precision import as_result, has_jax_array, precision
from jaxlogreg.fitting.prediction import checked_family
from jaxlogreg.fitting.problem import require_data
from jaxlogreg.fitting.reading import frame_like, read_features
from jaxlogreg.fitting.weights import read_sample_weight
from jaxlogreg.model.limits import require_count, require_memory
from jaxlogreg.model.params import Params, require_one_model

__all__ = ["Moments", "moments", "polynomial", "polynomial_names", "standardize", "unstandardize"]

_HIGHEST_DEGREE = 100
# What one column costs beside its numbers, in numbers: its indices, or its name.
_COLUMN_OVERHEAD = 32


def polynomial(X: Any, degree: int = 2, interaction_only: bool = False) -> Any:
    """Every product of 1 to `degree` columns, in the order of `polynomial_names`.

    There is no column of ones, since `fit` has a bias. With `interaction_only`, no column is
    multiplied by itself.

    >>> polynomial([[2.0, 3.0]]).tolist()
    [[2.0, 3.0, 4.0, 6.0, 9.0]]
    """
    features = read_features(X)
    n, d = features.shape
    count = _count_terms(n, d, degree, interaction_only, features.dtype)
    features.require_finite()
    steps = list(_steps(d, degree, interaction_only))

    def expand(block: Any) -> Any:
        terms = [block]
        for earlier, column in steps:
            terms.append(terms[-1].take(earlier, axis=1) * block.take(column, axis=1))
        return namespace(block).concatenate(terms, axis=1)

    with np.errstate(over="raise"):
        try:
            values = features.map(expand, count)
        except FloatingPointError as error:
            raise ValueError(
                f"Products of degree {degree} overflow {features.dtype}. Standardise X first."
            ) from error
    names = features.names and polynomial_names(features.names, degree, interaction_only)
    return frame_like(X, values, names)


def polynomial_names(
    names: Sequence | int, degree: int = 2, interaction_only: bool = False
) -> tuple[str, ...]:
    """The names of `polynomial`'s columns, from X's names or from their number.

    >>> polynomial_names(["a", "b"])
    ('a', 'b', 'a^2', 'a*b', 'b^2')
    """
    texts = [f"x{j}" for j in range(names)] if isinstance(names, int) else list(map(str, names))
    _count_terms(0, len(texts), degree, interaction_only, np.float64)
    choose = combinations if interaction_only else combinations_with_replacement
    # Brackets keep a column called a*b apart from the product of a and b.
    texts = [f"({text})" if "*" in text or "^" in text else text for text in texts]
    return tuple(
        "*".join(texts[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items())
        for size in range(1, degree + 1)
        for term in choose(range(len(texts)), size)
    )


def _count_terms(n: int, d: int, degree: int, interaction_only: bool, dtype: Any) -> int:
    require_count("degree", degree)
    if degree > _HIGHEST_DEGREE:
        raise ValueError(f"degree must be at most {_HIGHEST_DEGREE}, not {degree}.")
    count = sum(comb(d if interaction_only else d + k - 1, k) for k in range(1, degree + 1))
    require_memory(
        (n + _COLUMN_OVERHEAD) * min(count, 10**200),
        dtype,
        f"Degree {degree} turns {d:,} columns into {count:,}, which for {n:,} rows",
        "Lower the degree, or expand fewer columns.",
    )
    return count


def _steps(d: int, degree: int, interaction_only: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each degree above 1: which term of the degree below, times which column."""
    last = np.arange(d)
    for _ in range(degree - 1):
        lowest = last + interaction_only
        counts = d - lowest
        earlier = np.arange(len(last)).repeat(counts)
        last = np.arange(len(earlier)) + (lowest + counts - counts.cumsum())[earlier]
        yield earlier, last


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    """Each column's mean and standard deviation. A constant column's scale is 1."""

    mean: Any
    scale: Any
    names: tuple | None = field(default=None, metadata={"static": True})


def moments(X: Any, sample_weight: Any = None) -> Moments:
    """What `standardize` needs. Take it from the training rows. The divisor is the total weight."""
    require_same_index(X=X, sample_weight=sample_weight)
    features, checks = read_features(X), Checks()
    n = require_data(features)
    weights = read_sample_weight(sample_weight, n, checks)
    weights = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    xp = namespace(features.device_array, weights)

    def mean_of(center: Any, power: int) -> Any:
        return sum(
            _weighted_sums(weights[rows], (xp.asarray(block) - center[None]) ** power)
            for rows, block in features.blocks()
        )

    # Counting from one of the rows spares digits, and makes a constant's variance exactly 0.
    origin = _row(features, weights.argmax())
    with np.errstate(all="ignore"):
        mean = origin + mean_of(origin, 1)
        variance = mean_of(mean, 2)
    if xp is not np or not np.isfinite(variance).all():
        features.require_finite()
        features.require_squarable()
    as_jax = has_jax_array(X, sample_weight)
    # Scaling would blow up what is only rounding.
    rounding = max(np.finfo(features.dtype).eps, 256 * np.finfo(float).eps) * abs(mean)
    values = mean, xp.where(variance**0.5 <= rounding, 1, variance) ** 0.5
    with precision(features.dtype if xp is np else np.float32):
        mean, scale = (as_result(checks.poisoned(v), as_jax) for v in values)
    return Moments(mean, scale, features.names)


def _row(features: Features, index: Any) -> Any:
    xp = namespace(features.device_array, index)
    if xp is np:
        return features.read(slice(index, index + 1))[0].astype(float)
    return xp.asarray(features.array(), float)[index]


def _weighted_sums(weights: Any, block: Any) -> Any:
    return weights @ block if namespace(weights, block) is np else (weights[:, None] * block).sum(0)


def standardize(X: Any, by: Moments | None = None) -> Any:
    """(X - mean) / scale, by the given moments or by X's own.

    Held-out rows need the training rows' moments.

    >>> standardize([[1.0, 5.0], [3.0, 5.0]]).tolist()
    [[-1.0, 0.0], [1.0, 0.0]]
    """
    by = moments(X) if by is None else by
    features = read_features(X, _checked(by).names)
    mean, scale = _arrays(by, features.shape[1], "X")
    features.require_finite()
    values = features.map(lambda block: (block - mean[None]) / scale[None], len(mean), mean, scale)
    return frame_like(X, values, features.names)


def unstandardize(params: Params, by: Moments) -> Params:
    """For a model fitted on `standardize(X, by)`, the same model on X itself."""
    checked_family(params)
    require_one_model(params)
    weights, bias = as_numbers("weights", params.weights), as_numbers("bias", params.bias)
    mean, scale = _arrays(_checked(by), len(weights), "The model")
    if None not in (params.feature_names, by.names) and params.feature_names != by.names:
        raise ValueError(
            f"The model's columns must be those of the moments: {list(by.names or ())}."
        )
    shape = (-1,) + (1,) * (weights.ndim - 1)
    with precision(weights.dtype):
        raw = weights / scale.reshape(shape)
        raw_bias = bias - (mean.reshape(shape) * raw).sum(0)
        raw, raw_bias = (as_result(value, has_jax_array(params)) for value in (raw, raw_bias))
    names = params.feature_names or by.names
    return replace(params, weights=raw, bias=raw_bias, feature_names=names)


def _checked(by: Any) -> Moments:
    if not isinstance(by, Moments):
        raise ValueError(f"Expected what moments returns, not {type(by).__name__}.")
    return by


def _arrays(by: Moments, d: int, owner: str) -> tuple[Any, Any]:
    mean, scale = as_numbers("mean", by.mean), as_numbers("scale", by.scale)
    if mean.shape != (d,) or scale.shape != (d,):
        raise ValueError(f"{owner} has {d} columns, but the moments have shape {mean.shape}.")
    return mean, scale
