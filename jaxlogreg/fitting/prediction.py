"""Logits, probabilities and labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.fitting.checks import Checks, as_numbers, require_same_index
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.labels import MonitoredClasses, label_array
from jaxlogreg.fitting.precision import as_result, differentiable_dtype, has_jax_array, precision
from jaxlogreg.fitting.reading import read_features
from jaxlogreg.fitting.rows import read_offset, to_device
from jaxlogreg.fitting.shards import Shards
from jaxlogreg.fitting.sparse_features import SparseFeatures
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.model.families import (
    BUILT_IN,
    GAUSSIAN,
    MULTILABEL,
    SOFTMAX,
    Family,
)
from jaxlogreg.model.params import (
    Params,
    family_of,
    is_threshold,
    is_thresholded,
    require_one_model,
    to_coefficients,
)
from jaxlogreg.solvers.control import is_traced

_LIBSVM_ADVICE = (
    " A LIBSVM file is only as wide as its highest index, so load it with "
    "load_svmlight_file(path, n_features={}), or all files at once with load_svmlight_files."
)
_CACHED_LOGITS = 2**14


def logits(params: Params, X: Any, offset: Any = None) -> Any:
    """X·w + b + offset, of shape (n,) or (n, K).

    The columns of a data frame are matched to the model's by name.
    """
    return _apply(params, X, offset, None)


def predict_proba(params: Params, X: Any, offset: Any = None) -> Any:
    """The positive class's probability, (n,), or each class's or label's, (n, K).

    >>> predict_proba(Params(np.array([2.0]), np.array(-2.0)), [[0.0], [1.0]]).round(3)
    array([0.119, 0.5  ])
    """
    family = checked_family(params)
    if family.probabilities is None:
        raise ValueError(f"The {family.name} family has no probabilities. Use logits instead.")
    return _apply(params, X, offset, family.probabilities)


def predict(params: Params, X: Any, threshold: Any = None, offset: Any = None) -> Any:
    """Each row's label. For the multilabel family 0 or 1 per label, and for gaussian the mean.

    A probability equal to the threshold counts as positive. Text cannot be traced, so under
    `jit` and `vmap` a model with text labels returns their indices in `params.classes`.
    """
    family = checked_family(params)
    threshold = read_threshold(params, threshold)
    if family is GAUSSIAN:
        return logits(params, X, offset)
    if family.probabilities is None:
        raise ValueError("A row loss does not say how to predict. Use logits instead.")
    scores = _apply(params, X, offset, None if threshold is None else family.probabilities)
    labels = None if params.classes is None else label_array(params.classes)
    if isinstance(scores, np.ndarray) and not is_traced(threshold):
        indices = decide(family, scores, threshold)
        return indices.astype(np.int32) if labels is None else labels.take(indices)
    numbers = None if labels is None else _as_jax_labels(labels)
    with precision(differentiable_dtype(scores.dtype, threshold)):
        answers = _answer(family, scores, threshold, numbers)
    if labels is None or numbers is not None:
        return answers
    if is_traced(answers) and isinstance(params.classes, MonitoredClasses):
        raise ValueError(
            "A monitor is compiled, so predict cannot return these labels in it. Fit on integer "
            "labels, or predict indices with dataclasses.replace(params, classes=range(K))."
        )
    return answers if is_traced(answers) else labels.take(np.asarray(answers))


def read_threshold(params: Params, threshold: Any = None) -> Any:
    """The given threshold, else the model's, or None if it takes the likeliest class."""
    if not is_thresholded(params):
        if threshold is not None:
            raise ValueError("threshold applies only to binary and multilabel models.")
        return None
    if threshold is None:
        threshold = np.array(params.threshold)
    else:
        threshold = as_numbers("threshold", threshold)
        Checks().require(is_threshold(threshold), lambda _: "threshold must be between 0 and 1.")
    if threshold.ndim and (family_of(params), threshold.shape) != (
        MULTILABEL,
        np.shape(params.bias),
    ):
        raise ValueError("threshold must be one number or, for multilabel, one per label.")
    return threshold


def decide(family: Family, scores: Any, threshold: Any) -> Any:
    """Whether each probability reaches the threshold or, with none, each row's best class."""
    if threshold is None:
        is_host = isinstance(scores, np.ndarray)
        return scores.argmax(1) if is_host else lax.argmax(scores, 1, np.int32)
    scores = scores[:, 1] if family is SOFTMAX else scores
    return scores >= (threshold[None] if threshold.ndim else threshold).astype(scores.dtype)


@partial(jax.jit, static_argnums=0)
def _answer(family: Family, scores: Array, threshold: Array | None, labels: Array | None) -> Array:
    indices = decide(family, scores, threshold).astype(jnp.int32)
    if labels is None:
        return indices
    sharding = jax.typeof(indices).sharding
    return labels.at[indices].get(out_sharding=sharding if any(sharding.spec) else None)


def _as_jax_labels(labels: np.ndarray) -> np.ndarray | None:
    """The labels in a type of JAX's, if one holds them exactly."""
    if labels.dtype.kind not in "biuf":
        return None
    narrowed = labels.astype(jax.dtypes.canonicalize_dtype(labels.dtype))
    return narrowed if (narrowed == labels).all() else None


def checked_family(params: Params) -> Family:
    if not isinstance(params, Params):
        raise ValueError(f"Expected Params, such as result.params, not {type(params).__name__}.")
    return family_of(params)


def read_model(
    params: Params, X: Any, offset: Any, *others: Any
) -> tuple[Params, Features, np.dtype]:
    """The bare parameters, the columns that they apply to, and the type that holds both."""
    checked_family(params)
    features = read_features(X, params.feature_names)
    weights, bias = as_numbers("weights", params.weights), as_numbers("bias", params.bias)
    require_one_model(params)
    if bias.shape == (1,):
        weights, bias = weights[:, 0], bias[0]
    if len(weights) != features.shape[1]:
        raise ValueError(
            f"X has {features.shape[1]} columns, but the model has {len(weights)}."
            + _LIBSVM_ADVICE.format(len(weights)) * isinstance(features, SparseFeatures)
        )
    if params.needs_offset and offset is None:
        raise ValueError("The model was fitted with an offset. Pass offset=, if only zeros.")
    if params.classes is not None and len(params.classes) != max(bias.size, 2):
        raise ValueError(
            f"Params have {len(params.classes)} classes, but {bias.size} logits a row."
        )
    dtype = np.dtype(np.float64) if weights.dtype == np.float64 else features.dtype
    arguments = weights, bias, features.device_array, offset, *others
    return Params(weights, bias), features, differentiable_dtype(dtype, *arguments)


def require_finite_model(bare: Params, features: Features) -> None:
    features.require_finite()
    Checks().finite("weights", bare.weights)
    Checks().finite("bias", bare.bias)


def _apply(params: Params, X: Any, offset: Any, finish: Callable | None) -> Any:
    if isinstance(X, Shards):
        checked_family(params)
        X.require_columns(params.feature_names)
        X, offset = X.X, X.offset if offset is None else offset
    as_jax = has_jax_array(params, X, offset)
    require_same_index(X=X, offset=offset)
    bare, features, dtype = read_model(params, X, offset)
    n = features.shape[0]
    offset = read_offset(offset, n, bare.bias.size, Checks())
    if features.device_array is None and not is_traced(bare.weights, bare.bias, offset):
        values = _logits_on_host(bare, features, offset, dtype)
        if finish is not None and family_of(params) in BUILT_IN:
            values, finish = _finish_on_host(finish, values), None
        if finish is None and not as_jax:
            return values
        with precision(dtype):
            return as_result(finish(jnp.asarray(values)) if finish else values, as_jax)
    with precision(dtype):
        matrix = features.matrix(dtype, n)
        values, finite = _transform(bare, matrix, to_device(offset, dtype, n), finish)
        if is_traced(finite) or not finite:
            require_finite_model(bare, features)
        return values if as_jax or is_traced(values) else np.array(values)


def _logits_on_host(bare: Params, features: Features, offset: Any, dtype: np.dtype) -> np.ndarray:
    """JAX would have to copy X, which takes longer than this one product."""
    weights = bare.weights.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        values = features.product(weights)
        values += bare.bias
        if offset is not None:
            values += offset.reshape(values.shape)
    if not np.isfinite(values).all():
        require_finite_model(bare, features)
    return values


def _finish_on_host(finish: Callable, logits: np.ndarray) -> np.ndarray:
    size = max(1, _CACHED_LOGITS // (logits[:1].size or 1))
    # NumPy reduces short rows several times faster column by column.
    order: Any = "F" if logits[:1].size <= 32 else "C"
    with np.errstate(all="ignore"):
        for start in range(0, len(logits), size):
            block = logits[start : start + size]
            block[...] = finish(np.asarray(block, order=order))
    return logits


@partial(jax.jit, static_argnums=3)
def _transform(
    params: Params, matrix: Matrix, offset: Array | None, finish: Callable | None
) -> tuple[Array, Array]:
    values = matrix.affine(to_coefficients(params).astype(matrix.dtype), offset)
    values = values[:, 0] if params.weights.ndim == 1 else values
    return values if finish is None else finish(values), jnp.isfinite(values).all()
