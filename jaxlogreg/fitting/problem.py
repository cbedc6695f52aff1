"""From the caller's data to a `Problem`."""

from typing import Any

import jax
import numpy as np
from jax import Array
from narwhals.dependencies import is_pandas_series

from jaxlogreg.fitting.checks import Checks, as_numbers, require_same_index
from jaxlogreg.fitting.features import Features, read_features
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.rows import Rows, gather_rows, loss_targets
from jaxlogreg.fitting.sealed import sealed
from jaxlogreg.fitting.targets import Targets, read_targets
from jaxlogreg.fitting.weights import require_every_class, weigh_rows
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.model.families import FamilyLike, as_family
from jaxlogreg.model.limits import require_memory
from jaxlogreg.solvers.problem import Problem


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
