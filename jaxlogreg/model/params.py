"""`Params`: a model's weights and bias, and what is needed to read them."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogreg.model import families
from jaxlogreg.model.families import Family, FamilyLike


class Classes(tuple):
    """Class labels in order: a tuple that tells (0, 1) from (False, True) and (0.0, 1.0).

    They are part of the key under which `jit` caches a function of `Params`, and plain tuples
    that compare equal would make it return another model's labels.
    """

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Classes) and list(map(type, self)) != list(map(type, other)):
            return False
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    @classmethod
    def of(cls, labels: Any) -> Classes:
        if isinstance(labels, np.ndarray) and labels.dtype.kind in "Mm":
            return cls(labels)  # `tolist` would turn nanoseconds into integers.
        return cls(labels.tolist() if hasattr(labels, "tolist") else labels)


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params:
    """An immutable pytree whose leaves are `weights` and `bias`.

    Attributes:
        weights: (d,) for one logit per row, else (d, K).
        bias: () or (K,).
        family: a family's name or a row loss. None is binary for weights of shape (d,) and
            softmax for (d, K).
        classes: the labels, in the order of the logits. The last of two is the positive one.
            With the multilabel family they make the model one-vs-rest.
        feature_names: the columns of the data frame that the model was fitted on.
        threshold: the probability from which `predict` answers positive. For the multilabel
            family it may be one per label.
        target_names: the columns of y, if it was a data frame of several.
        needs_offset: whether the model was fitted with an offset.
    """

    weights: Any
    bias: Any
    family: FamilyLike | None = field(default=None, metadata=_STATIC)
    classes: Any = field(default=None, metadata=_STATIC)
    feature_names: Any = field(default=None, metadata=_STATIC)
    threshold: Any = field(default=0.5, metadata=_STATIC)
    target_names: tuple | None = field(default=None, metadata=_STATIC)
    needs_offset: bool = field(default=False, metadata=_STATIC)

    def __post_init__(self) -> None:
        if self.classes is not None and not isinstance(self.classes, Classes):
            object.__setattr__(self, "classes", Classes.of(self.classes))
        if self.feature_names is not None:
            object.__setattr__(self, "feature_names", tuple(self.feature_names))
        if type(self.threshold) is not float:
            object.__setattr__(self, "threshold", _read_threshold(self.threshold))

    def with_threshold(self, threshold: Any) -> Params:
        """The same model, with this threshold for `predict`."""
        require_one_model(self)
        if not is_thresholded(self):
            raise ValueError("threshold applies only to binary and multilabel models.")
        return replace(self, threshold=_read_threshold(threshold))


def _read_threshold(threshold: Any) -> float | tuple[float, ...]:
    """Python floats, since the threshold is part of `jit`'s key."""
    if isinstance(threshold, jax.core.Tracer):
        raise ValueError("Params cannot hold a traced threshold. Pass it to predict instead.")
    values = np.asarray(threshold, float)
    if values.ndim > 1 or not is_threshold(values).all():
        raise ValueError(
            f"threshold must be one number between 0 and 1, or one per label: {threshold}"
        )
    return tuple(values.tolist()) if values.ndim else float(values)


def require_one_model(params: Params) -> None:
    """A batch of d binary models looks like one model of d logits, but for its family."""
    weights, bias = np.shape(params.weights), np.shape(params.bias)
    if len(weights) not in (1, 2) or bias != weights[1:]:
        raise ValueError(
            f"Params need weights (d,) and bias (), or (d, K) and (K,), not {weights} and "
            f"{bias}. For a batch of models, use jax.vmap."
        )
    family = family_of(params)
    if family in families.CLASSIFIERS and (family is families.BINARY) != (bias in ((), (1,))):
        raise ValueError(
            f"A {family.name} model cannot have weights of shape {weights}. "
            "For a batch of models, use jax.vmap."
        )


def is_threshold(value: Any) -> Any:
    """Infinity is one too: only there is no row positive."""
    return (value >= 0) & ((value <= 1) | (value == np.inf))


def is_thresholded(params: Params) -> bool:
    """Whether `predict` compares probabilities with a threshold."""
    family = family_of(params)
    if family is families.SOFTMAX:
        return np.size(params.bias) == 2
    one_logit = np.size(params.bias) == 1
    return family is families.MULTILABEL or (one_logit and family is not families.GAUSSIAN)


def classes_of(params: Params) -> Classes:
    """The classes, or the names of a multilabel model's labels. By default 0 to K - 1."""
    return params.classes or Classes(params.target_names or range(max(np.size(params.bias), 2)))


def family_of(params: Params) -> Family:
    """The family that reads these parameters' logits."""
    if params.family is None:
        return families.BINARY if np.size(params.bias) == 1 else families.SOFTMAX
    family = families.as_family(params.family)
    if family is families.MULTILABEL and params.classes is not None:
        return families.ONE_VS_REST
    return family


def to_coefficients(params: Params, xp: Any = jnp) -> Any:
    """Weights over bias as one (d + 1, K) matrix, the form in which solvers do their algebra.

    With `xp=numpy` it is on the host.
    """
    weights = xp.reshape(xp.asarray(params.weights), (len(params.weights), -1))
    return xp.concatenate([weights, xp.reshape(xp.asarray(params.bias), (1, -1))])


def from_coefficients(coefficients: Any) -> Params:
    """The inverse of `to_coefficients`."""
    if coefficients.shape[1] == 1:
        coefficients = coefficients[:, 0]
    return Params(coefficients[:-1], coefficients[-1])


def init_params(d: int, num_classes: int = 2, key: Array | None = None) -> Params:
    """Parameters for `d` features: zeros or, given a PRNG key, weights drawn from N(0, 1/d).

    >>> init_params(4).weights.shape, init_params(4, num_classes=3).weights.shape
    ((4,), (4, 3))
    """
    if d < 1 or num_classes < 2:
        raise ValueError(f"Need d >= 1 and num_classes >= 2, but got {d} and {num_classes}.")
    shape = (d,) if num_classes == 2 else (d, num_classes)
    if key is None:
        return Params(np.zeros(shape, np.float32), np.zeros(shape[1:], np.float32))
    return Params(jax.random.normal(key, shape) / d**0.5, jnp.zeros(shape[1:]))
