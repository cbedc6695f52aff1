"""The loss, the penalty and their sum, as functions of `Params`."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlogreg.fitting.checks import Checks, as_numbers, require_same_index
from jaxlogreg.fitting.precision import as_result, differentiable_dtype, has_jax_array, precision
from jaxlogreg.fitting.prediction import checked_family, read_model, require_finite_model
from jaxlogreg.fitting.problem import read_strength, require_data
from jaxlogreg.fitting.reading import require_same_targets
from jaxlogreg.fitting.rows import Rows, gather_rows, loss_targets
from jaxlogreg.fitting.targets import read_targets
from jaxlogreg.fitting.weights import weigh_rows
from jaxlogreg.model.families import CLASSIFIERS, Family
from jaxlogreg.model.params import Params, family_of, to_coefficients
from jaxlogreg.model.penalties import elastic_net, standardized
from jaxlogreg.solvers.control import is_traced
from jaxlogreg.solvers.row_terms import without_void_rows, without_voids


def loss(
    params: Params,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
) -> Any:
    """The weighted mean of the rows' losses.

    Labels are matched against `params.classes`. Without those they run from 0 to K - 1.

    >>> float(loss(Params(np.array([1.0]), np.array(0.0)), [[-1000.0]], [1]))
    1000.0
    """
    return objective(params, X, y, 0.0, 0.0, sample_weight, class_weight, offset)


def penalty(params: Params, l1: Any = 0.0, l2: Any = 0.0) -> Any:
    """Σ l1ⱼ·|wⱼ| + ½ Σ l2ⱼ·wⱼ². Each strength is one number, or one per feature."""
    checked_family(params)
    weights, checks = as_numbers("weights", params.weights), Checks()
    dtype = differentiable_dtype(np.promote_types(weights.dtype, np.float32), weights, l1, l2)
    with precision(dtype):
        strengths = _read_strengths(params, l1, l2, dtype, checks)
        value = _penalty(weights.reshape(len(weights), -1).astype(dtype), *strengths)
        return as_result(checks.poisoned(value), has_jax_array(params, l1, l2))


def objective(
    params: Params,
    X: Any,
    y: Any,
    l1: Any = 0.0,
    l2: Any = 0.0,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
) -> Any:
    """`loss` plus `penalty`: what `fit` minimises, given the same arguments.

    Bad values raise if they are concrete, and give NaN if they are traced.
    """
    as_jax = has_jax_array(params, X, y, l1, l2, sample_weight, class_weight, offset)
    require_same_index(X=X, y=y, sample_weight=sample_weight, offset=offset)
    bare, features, dtype = read_model(params, X, offset, y, l1, l2, sample_weight, class_weight)
    require_same_targets(params, y)
    family, width, checks = family_of(params), bare.bias.size, Checks()
    takes_labels = family in CLASSIFIERS or (width > 1 and np.ndim(y) == 1)
    with precision(dtype):
        count = max(width, 2) if takes_labels else None
        n = require_data(features)
        targets = read_targets(y, n, family, params.classes, count, checks, infer_classes=False)
        if targets.width != width and family.name != "custom":
            raise ValueError(f"y has {targets.width} columns, but the model has {width} logits.")
        targets, weights = weigh_rows(
            targets._replace(width=width), sample_weight, class_weight, checks
        )
        strengths = _read_strengths(params, l1, l2, dtype, checks)
        rows = gather_rows(features, dtype, targets, weights, offset, checks)
        value = _objective(bare, rows, *strengths, targets.family, bool(standardize))
        if is_traced(value) or not np.isfinite(value):
            require_finite_model(bare, features)
        return as_result(value, as_jax)


def _read_strengths(params: Params, l1: Any, l2: Any, dtype: Any, checks: Checks) -> list:
    d, names = len(params.weights), params.feature_names
    named = ("l1", l1), ("l2", l2)
    return [read_strength(name, value, d, names, checks).astype(dtype) for name, value in named]


_penalty = jax.jit(elastic_net)


@partial(jax.jit, static_argnums=(4, 5))
def _objective(
    params: Params, rows: Rows, l1: Array, l2: Array, family: Family, standardize: bool
) -> Array:
    coefficients = to_coefficients(params).astype(rows.matrix.dtype)
    logits = rows.matrix.affine(coefficients, rows.offset)
    targets = loss_targets(rows.targets, family, logits.shape[1], logits.dtype)
    logits, weights = without_void_rows(family, logits, targets, rows.weights)
    losses = without_voids(family, weights, family.losses(logits, targets))
    if standardize:
        l1, l2 = standardized(l1, l2, rows.matrix.column_moments(rows.weights)[1])
    return (weights * losses).sum() + elastic_net(coefficients[:-1], l1, l2)
