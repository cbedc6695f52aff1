"""From the caller's data to a `Problem`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from narwhals.dependencies import is_pandas_series

from jaxlogreg.fitting.checks import (
    Checks,
    as_numbers,
    require_same_index,
    require_some_rows,
    stays_in_jax,
)
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.narrowing import Narrowing, narrowed
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.reading import column_names, read_features
from jaxlogreg.fitting.result import Settings
from jaxlogreg.fitting.rows import Rows, gather_rows, loss_targets
from jaxlogreg.fitting.sparse_features import SparseFeatures
from jaxlogreg.fitting.targets import Targets, read_targets
from jaxlogreg.fitting.weights import require_every_class, weigh_rows
from jaxlogreg.model.families import BUILT_IN, SOFTMAX, FamilyLike, as_family
from jaxlogreg.model.limits import require_memory
from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import Params
from jaxlogreg.model.penalties import standardized
from jaxlogreg.solvers.continuation import Strengths
from jaxlogreg.solvers.control import is_traced, on_host
from jaxlogreg.solvers.problem import Problem


def make_problem(
    X: Any,
    y: Any,
    *,
    l1: Any = 0.0,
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

    >>> make_problem([[0.0, 1.0], [1.0, 0.0]], ["a", "b"], l2=0.1).shape
    (3, 1)
    """
    features = read_features(X)
    features.require_finite()
    model = Model(
        family,
        classes,
        num_classes,
        sample_weight,
        class_weight,
        offset,
        fit_intercept,
        standardize,
    )
    with precision(features.dtype):
        return jax.device_put(build_problem(X, features, y, l1, l2, model)[0]).summarized()


class Model(NamedTuple):
    """The arguments of `fit` that define the objective, but for the data and the penalties."""

    family: FamilyLike | None = None
    classes: Any = None
    num_classes: int | None = None
    sample_weight: Any = None
    class_weight: Any = None
    offset: Any = None
    fit_intercept: bool = True
    standardize: bool = False


@dataclass(frozen=True)
class Description:
    """Attaches what the compiled code never sees, so that new labels cause no compilation."""

    family: FamilyLike
    classes: Any
    feature_names: tuple | None
    target_names: tuple | None
    needs_offset: bool
    narrowing: Narrowing | None

    def __call__(self, bare: Params, feature_axis: int = 0) -> Params:
        facts = dict(vars(self))
        narrowing = facts.pop("narrowing")
        weights = (
            bare.weights if narrowing is None else narrowing.widened(bare.weights, feature_axis)
        )
        return Params(weights, bare.bias, **facts)


def read_fit_targets(features: Features, y: Any, model: Model, checks: Checks) -> Targets:
    family, classes, num_classes = model[:3]
    n = require_data(features)
    targets = read_targets(
        y, n, None if family is None else as_family(family), classes, num_classes, checks
    )
    if targets.width > 2:
        require_memory(
            6
            * (n // (features.spread.parts if features.spread else 1) + features.shape[1])
            * targets.width,
            features.dtype,
            f"A fit of {n:,} rows and {targets.width:,} classes",
            'If y holds amounts, not classes, pass family="gaussian".',
        )
    return targets


def require_data(features: Features) -> int:
    require_some_rows(features.shape[0])
    return features.shape[0]


def build_problem(
    X: Any,
    features: Features,
    y: Any,
    l1: Any,
    l2: Any,
    model: Model,
    narrow_for: Strengths | None = None,
) -> tuple[Problem, Description]:
    """Call it inside `precision(features.dtype)`.

    With `narrow_for`, it may leave out columns, if that changes no fit whose penalties are at least
    these multiples of `l1` and `l2`. A multiple of None stands for no L1 penalty in any fit.
    """
    require_same_index(X=X, y=y, sample_weight=model.sample_weight, offset=model.offset)
    checks, (n, d), dtype = Checks(), features.shape, features.dtype
    targets = read_fit_targets(features, y, model, checks)
    targets, weights = weigh_rows(targets, model.sample_weight, model.class_weight, checks)
    require_every_class(targets, weights, checks)
    l2 = read_strength("l2", l2, d, features.names, checks).astype(dtype)
    l1 = read_strength("l1", l1, d, features.names, checks).astype(dtype)
    l1 = l1 if is_traced(l1) or l1.any() else None
    narrowing = None
    if (
        narrow_for is not None
        and isinstance(features, SparseFeatures)
        and not is_traced(l1, l2, weights, targets.values, model.offset)
    ):
        is_bounded = targets.family in BUILT_IN and targets.family.escape is not None
        is_smooth = l1 is None or narrow_for.l1 is None
        has_thresholds = is_bounded and not is_smooth and not model.standardize
        thresholds = narrow_for.l1 * l1 if has_thresholds else None
        is_ridge = is_smooth and not model.standardize and l2.min() == l2.max()
        is_ridge = is_ridge and narrow_for.l2 * l2.min() > 0
        features, narrowing = narrowed(features, thresholds, weights, is_ridge)
    if narrowing is not None:
        l1, l2 = jax.tree.map(narrowing.of_strengths, (l1, l2))
    rows = gather_rows(features, dtype, targets, weights, model.offset, checks)
    if model.standardize:
        with rows.matrix.readable():
            l1, l2 = _standardized(rows, l1, l2)
    problem = Problem(
        matrix=rows.matrix,
        targets=loss_targets(rows.targets, targets.family, targets.width, dtype),
        weights=rows.weights,
        offset=rows.offset,
        l1=l1,
        l2=l2,
        rows=np.int32(n),  # type: ignore[arg-type]
        summary=None,
        width=targets.width,
        family=targets.family,
        fit_intercept=bool(model.fit_intercept),
    )
    names = column_names(y)
    return problem, Description(
        targets.family.name if isinstance(model.family, str | None) else model.family,
        targets.classes or (names if targets.family is SOFTMAX else None),
        features.names,
        names,
        model.offset is not None,
        narrowing,
    )


@jit
def _standardized(rows: Rows, l1: Array | None, l2: Array) -> tuple[Array | None, Array]:
    _, variances = rows.matrix.column_moments(rows.weights)
    return standardized(l1, l2, variances)


def read_settings(l1: Any, l2: Any, features: Features, model: Model) -> Settings:
    """Of penalties that `build_problem` has accepted."""

    def as_given(value: Any) -> Any:
        if type(value) is float:
            return features.dtype.type(value)
        strength = read_strength("", value, features.shape[1], features.names, Checks())
        return (strength if as_numbers("", value).ndim else strength[0]).astype(features.dtype)

    total = np.float64(features.shape[0])
    if model.sample_weight is not None:
        weights = as_numbers("", model.sample_weight)
        with np.errstate(over="ignore"):
            total = on_host(weights.sum(dtype=features.dtype if stays_in_jax(weights) else float))
    flags = bool(model.fit_intercept), bool(model.standardize)
    return Settings(as_given(l1), as_given(l2), total, *flags)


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
