"""Families: the loss of one row, and its derivatives over many rows."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.model.loops import across, apart

RowLoss = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Family:
    """A convex loss of one row's logits and target. Only `loss` is required.

    The methods take logits of shape (n, K). With K = 1, `loss` gets a scalar logit.

    Attributes:
        loss: (logits, target) -> scalar, twice differentiable by JAX.
        probabilities: logits of all rows -> what `predict_proba` returns.
        link: mean target -> the bias of the best bias-only model.
        escape: targets -> per logit, the sign of the direction in which the loss falls
            for ever, or 0 if there is none. Separation is sought only if this is given.
        diagonal: logits of all rows -> the diagonals of their Hessians, if that is cheaper
            than K Hessian-vector products.
        independent: whether the loss is a sum of one term per logit.
        shift_invariant: whether adding a constant to a row's logits changes nothing.
    """

    loss: RowLoss
    name: str = "custom"
    probabilities: Callable[[Array], Array] | None = None
    link: Callable[[Array], Array] | None = None
    escape: Callable[[Array], Array] | None = None
    diagonal: Callable[[Array], Array] | None = None
    independent: bool = False
    shift_invariant: bool = False

    def losses(self, logits: Array, targets: Array) -> Array:
        """The loss of each row, (n,)."""
        return jax.vmap(self._row_loss)(logits, targets)

    def gradients(self, logits: Array, targets: Array) -> Array:
        """The gradient of each row's loss in its logits, (n, K)."""
        return jax.vmap(jax.grad(self._row_loss))(logits, targets)

    def hessian_products(self, logits: Array, targets: Array, vectors: Array) -> Array:
        """Each row's Hessian times its row of `vectors`, (n, K). No K × K matrix is formed."""
        vectors = jnp.broadcast_to(vectors, logits.shape)
        return jax.jvp(lambda z: self.gradients(z, targets), (logits,), (vectors,))[1]

    def hessians(self, logits: Array, targets: Array) -> Array:
        """Each row's Hessian, (n, K, K). For a block of rows, if K is large."""
        return jax.vmap(jax.hessian(self._row_loss))(logits, targets)

    def curvatures(self, logits: Array, targets: Array) -> Array:
        """The diagonal of each row's Hessian, (n, K)."""
        width = logits.shape[1]
        if self.diagonal is not None:
            return self.diagonal(logits)
        if self.independent or width == 1:
            return self.hessian_products(logits, targets, jnp.ones_like(logits))
        units = jnp.eye(width, dtype=logits.dtype)
        return lax.map(
            lambda k: self.hessian_products(logits, targets, units[k])[:, k], jnp.arange(width)
        ).T

    def _row_loss(self, logits: Array, target: Array) -> Array:
        loss = self.loss(logits[0] if logits.size == 1 else logits, target)
        if jnp.shape(loss) != ():
            raise ValueError(
                f"family must return one number for a row, not shape {jnp.shape(loss)}. "
                "Sum the loss over the row's logits."
            )
        return jnp.asarray(loss, logits.dtype)


# Autodiff gets 1 - p by subtraction, which rounds the curvature to 0 in the tails. The rules
# below take both p and 1 - p from the small exponential instead.


def _tail(z: Array) -> Array:
    """exp(-|z|), which on CPU is three times faster in a loop of its own over a flat vector."""
    return apart(jnp.exp(-jnp.abs(apart(z))))


def _sigmoids(z: Array) -> tuple[Array, Array]:
    """σ(z) and σ(-z), each to full relative precision."""
    tail = _tail(z)
    large = 1 / (1 + tail)
    return jnp.where(z >= 0, large, tail * large), jnp.where(z >= 0, tail * large, large)


@jax.custom_jvp
def _sigmoid_residual(z: Array, y: Array) -> Array:
    positive, negative = _sigmoids(z)
    return (1 - y) * positive - y * negative


@_sigmoid_residual.defjvp
def _sigmoid_residual_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (z, y), (dz, dy) = primals, tangents
    positive, negative = _sigmoids(z)
    return _sigmoid_residual(z, y), positive * negative * dz - dy


@jax.custom_jvp
def _sigmoid_losses(z: Array, y: Array) -> Array:
    return jnp.where(z >= 0, 1 - y, -y) * z + jnp.log1p(_tail(z))


@_sigmoid_losses.defjvp
def _sigmoid_losses_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (z, y), (dz, dy) = primals, tangents
    return _sigmoid_losses(z, y), _sigmoid_residual(z, y) * dz - z * dy


def _softmax_parts(z: Array) -> tuple[Array, Array, Array]:
    """The probabilities p, their complements 1 - p, and -log p."""
    below_top = z - across(jnp.maximum, lax.stop_gradient(z))
    exponentials = jnp.exp(below_top)
    total = across(jnp.add, exponentials)
    # Only a class that holds most of the mass can lose its complement to rounding.
    dominant = exponentials > 0.75 * total
    rest = across(jnp.add, jnp.where(dominant, 0, exponentials))
    complements = jnp.where(dominant, rest, total - exponentials) / total
    # Without the axis of length 1, XLA vectorises the logarithm over the rows.
    log_total = jnp.log1p(jnp.where(rest < total / 2, rest, total - 1)[..., 0])[..., None]
    return exponentials / total, complements, log_total - below_top


@jax.custom_jvp
def _softmax_residual(z: Array, y: Array) -> Array:
    p, complements, _ = _softmax_parts(z)
    return (1 - y) * p - y * complements


@_softmax_residual.defjvp
def _softmax_residual_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (z, y), (dz, dy) = primals, tangents
    p = _softmax_parts(z)[0]
    # The Hessian ignores a shift of dz. This shift spares the dominant class a cancellation.
    dz = dz - across(jnp.add, jnp.where(p > 0.75, dz, 0))
    return _softmax_residual(z, y), p * (dz - across(jnp.add, p * dz)) - dy


@jax.custom_jvp
def _softmax_loss(z: Array, y: Array) -> Array:
    return across(jnp.add, y * _softmax_parts(z)[2])[0]


@_softmax_loss.defjvp
def _softmax_loss_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (z, y), (dz, dy) = primals, tangents
    change = _softmax_residual(z, y) * dz - jax.nn.log_softmax(z) * dy
    return _softmax_loss(z, y), change.sum()


def _softmax_diagonal(z: Array) -> Array:
    p, complements, _ = _softmax_parts(z)
    return p * complements


# These three take NumPy arrays too, for which a call into JAX would cost more than they do.


def _sigmoid(z: Array) -> Array:
    xp = z.__array_namespace__()
    odds = xp.exp(xp.minimum(z, 0))
    return odds / (odds + xp.exp(-xp.maximum(z, 0)))


def _softmax(z: Array) -> Array:
    exponentials = z.__array_namespace__().exp(z - z.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def _normalized_sigmoids(z: Array) -> Array:
    """In log space, where sigmoids that all underflow still have a ratio."""
    return _softmax(-z.__array_namespace__().logaddexp(0, -z))


def _sigmoid_family(name: str, probabilities: Callable[[Array], Array]) -> Family:
    return Family(
        loss=lambda z, y: _sigmoid_losses(z, y).sum(),
        name=name,
        probabilities=probabilities,
        link=lambda mean: jnp.log(mean) - jnp.log1p(-mean),
        escape=lambda y: jnp.where(y == 1, 1, jnp.where(y == 0, -1, 0)),
        independent=True,
    )


BINARY = _sigmoid_family("binary", _sigmoid)
MULTILABEL = _sigmoid_family("multilabel", _sigmoid)
ONE_VS_REST = _sigmoid_family("multilabel", _normalized_sigmoids)
SOFTMAX = Family(
    loss=_softmax_loss,
    name="softmax",
    probabilities=_softmax,
    link=jnp.log,
    escape=lambda y: jnp.where(y == 0, -1, 0),
    diagonal=_softmax_diagonal,
    shift_invariant=True,
)
GAUSSIAN = Family(
    loss=lambda z, y: ((z - y) ** 2).sum() / 2,
    name="gaussian",
    link=lambda mean: mean,
    independent=True,
)

CLASSIFIERS = (BINARY, SOFTMAX, ONE_VS_REST)
"""The families that give each row one class."""

BUILT_IN = (*CLASSIFIERS, MULTILABEL, GAUSSIAN)

_BY_NAME = {family.name: family for family in (BINARY, SOFTMAX, MULTILABEL, GAUSSIAN)}

FamilyLike = str | Family | RowLoss


def as_family(family: FamilyLike) -> Family:
    """The family that a name or a row loss stands for."""
    if isinstance(family, Family):
        return family
    if callable(family):
        return Family(family)
    if family not in _BY_NAME:
        raise ValueError(
            f"family={family!r} is unknown. Use one of {list(_BY_NAME)}, "
            "or a function (logits, target) -> loss."
        )
    return _BY_NAME[family]
