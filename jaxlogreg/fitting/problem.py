"""From the caller's data to a `Problem`."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from narwhals.dependencies import is_pandas_series

from jaxlogreg.fitting.checks import Checks, as_numbers, require_rows, require_same_index
from jaxlogreg.fitting.features import Features, read_features
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.sealed import sealed
from jaxlogreg.fitting.targets import Targets, read_targets
from jaxlogreg.fitting.weights import require_every_class, weigh_rows
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.host import padded_length, upload
from jaxlogreg.model.families import ONE_VS_REST, SOFTMAX, Family, FamilyLike, as_family
from jaxlogreg.solvers.control import is_traced
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import require_memory


class Rows(NamedTuple):
    """The per-row arrays, ready for a compiled function."""

    matrix: Dense
    targets: Any
    weights: Any
    offset: Any


def make_problem(
    X: Any,
    y: Any,
    *,
    l2: Any = 0.0,
    family: FamilyLike | None = None,
    classes: Any = None,
    num_classes: int | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Problem:
    """The `Problem` that `fit` solves for these arguments.

    To call a solver's `init` and `step` on a float64 problem yourself, do so inside
    `jax.enable_x64()`. `solve` does that for you.
    """
    features, checks = read_features(X), Checks()
    require_same_index(X=X, y=y, sample_weight=sample_weight, offset=offset)
    with precision(features.dtype):
        targets = read_fit_targets(features, y, family, classes, num_classes, checks)
        features.require_finite()
        problem = build_problem(
            features,
            targets,
            l2,
            sample_weight,
            class_weight,
            offset,
            fit_intercept,
            standardize,
            checks,
        )
        return jax.device_put(problem).summarized()


def read_fit_targets(
    features: Features,
    y: Any,
    family: FamilyLike | None,
    classes: Any,
    num_classes: int | None,
    checks: Checks,
) -> Targets:
    n = require_data(features)
    targets = read_targets(
        y, n, None if family is None else as_family(family), classes, num_classes, checks
    )
    if targets.width > 2:
        require_memory(
            6 * (n + features.shape[1]) * targets.width,
            features.dtype,
            f"A fit of {n:,} rows and {targets.width:,} classes",
            'If y holds amounts, not classes, pass family="gaussian".',
        )
    return targets


def require_data(features: Features) -> int:
    if features.shape[0] == 0:
        raise ValueError("X has no rows. Check the step that loads or filters it.")
    return features.shape[0]


def build_problem(
    features: Features,
    targets: Targets,
    l2: Any,
    sample_weight: Any,
    class_weight: Any,
    offset: Any,
    fit_intercept: bool,
    standardize: bool,
    checks: Checks,
) -> Problem:
    targets, weights = weigh_rows(targets, sample_weight, class_weight, checks)
    require_every_class(targets, weights, checks)
    l2 = read_strength("l2", l2, features.shape[1], features.names, checks).astype(features.dtype)
    rows = gather_rows(features, features.dtype, targets, weights, offset, checks)
    return Problem(
        matrix=rows.matrix,
        targets=loss_targets(rows.targets, targets.family, targets.width, features.dtype),
        weights=rows.weights,
        offset=rows.offset,
        l2=l2 * _variances(rows) if standardize else l2,
        rows=np.int32(features.shape[0]),  # type: ignore[arg-type]
        summary=None,
        width=targets.width,
        family=targets.family,
        fit_intercept=bool(fit_intercept),
    )


@jax.jit
def _variances(rows: Rows) -> Array:
    return sealed(rows.matrix.dtype, Dense.column_moments, rows.matrix, rows.weights)[1]


def read_strength(name: str, value: Any, d: int, names: tuple | None, checks: Checks) -> Any:
    """A penalty's strength for each feature, (d,)."""
    if type(value) is float and 0 <= value < np.inf:
        return np.full(d, value)
    if names is not None and is_pandas_series(value) and tuple(value.index) != names:
        if set(value.index) != set(names):
            raise ValueError(f"{name}'s index must be X's columns. Or pass {name}.to_numpy().")
        value = value[list(names)]
    strength = as_numbers(name, value)
    if strength.shape not in ((), (d,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {d} features, "
            f"not shape {strength.shape}."
        )
    checks.non_negative(name, strength, "feature")
    return strength * np.ones(d, np.float32)


def read_offset(offset: Any, n: int, width: int, checks: Checks) -> Any:
    """The offset as (n, K), or None."""
    if offset is None:
        return None
    offset = as_numbers("offset", offset)
    require_rows("offset", offset, n)
    if offset.shape[1:] != (width,) and (width, offset.ndim) != (1, 1):
        expected = (n,) if width == 1 else (n, width)
        raise ValueError(f"offset must have the logits' shape {expected}, not {offset.shape}.")
    checks.finite("offset", offset)
    return offset.reshape(n, width)


def row_length(features: Features, *per_row: Any) -> int:
    """Only host rows are padded. Under a trace that would save no compilation."""
    on_device = features.device_array is not None or is_traced(per_row)
    return features.shape[0] if on_device else padded_length(features.shape[0])


def to_device(array: Any, dtype: Any, length: int) -> Any:
    if array is None:
        return None
    if is_traced(array):
        return array.astype(dtype)
    return upload(array.__getitem__, array.shape, dtype, length)


def gather_rows(
    features: Features, dtype: Any, targets: Targets, weights: Any, offset: Any, checks: Checks
) -> Rows:
    n = features.shape[0]
    offset = read_offset(offset, n, targets.width, checks)
    length = row_length(features, targets.values, weights, offset)
    if is_traced(weights):
        weights = weights.astype(dtype)
        weights /= weights.sum()  # Again, since they may have been in a narrower type.
    else:
        read = (lambda _: 1 / n) if weights is None else weights.__getitem__
        weights = upload(read, (n,), dtype, length, padding=0)
    keep_integers = targets.are_indices and targets.width > 1
    return Rows(
        features.matrix(dtype, length),
        to_device(targets.values, np.int32 if keep_integers else dtype, length),
        checks.poisoned(weights),
        to_device(offset, dtype, length),
    )


def loss_targets(values: Any, family: Family, width: int, dtype: Any) -> Array:
    """What the family's loss takes: for the built-in ones, class indices become one-hot rows."""
    if values.ndim == 1 and family in (SOFTMAX, ONE_VS_REST):
        return jax.nn.one_hot(values, width, dtype=dtype)
    return values
