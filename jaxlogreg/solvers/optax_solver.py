"""Any optax optimizer, on the full batch or on minibatches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxlogreg.model.limits import require_count
from jaxlogreg.model.params import Params, from_coefficients, to_coefficients
from jaxlogreg.solvers.control import compiled
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver


class FullBatchState(NamedTuple):
    point: Point
    optimizer: optax.OptState

    @property
    def params(self) -> Params:
        return self.point.params


class EpochState(NamedTuple):
    params: Params
    optimizer: optax.OptState
    key: Array
    passes: Array
    batch_loss: Array


_STATIC = {"static": True}
# A row sits out each round with chance ½, so fewer than one in a billion stays for that reason.
_SHUFFLE_ROUNDS = 32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Optax(Solver):
    """An optax optimizer on the caller's columns, from zero.

    Attributes:
        optimizer: it sees a bare `Params(weights, bias)`, and is offered `value`, `grad` and
            `value_fn`. Keep and reuse it, since each new one is compiled anew.
        batch_size: None for the full batch. Otherwise a step is an epoch, whose last batch
            holds the rows left over. A schedule counts batches.
        shuffle: whether each epoch takes the rows in a new random order.
        key: the PRNG key for shuffling. None is a fixed seed.
    """

    optimizer: optax.GradientTransformation = field(metadata=_STATIC)
    batch_size: int | None = field(default=None, metadata=_STATIC)
    shuffle: bool = field(default=True, metadata=_STATIC)
    key: Array | None = None

    @property
    def max_steps(self) -> int:  # type: ignore[override]
        return 10_000 if self.batch_size is None else 100

    def __post_init__(self) -> None:
        if not hasattr(self.optimizer, "update"):
            raise ValueError("optimizer must be an optax optimizer, such as optax.adam(1e-2).")
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)

    def init(self, problem: Problem, params: Params) -> FullBatchState | EpochState:
        optimizer = self.optimizer.init(params)
        if self.batch_size is None:
            return FullBatchState(problem.evaluate(params), optimizer)
        key = jax.random.key(0) if self.key is None else self.key
        zero = jnp.zeros((), problem.dtype)
        return EpochState(params, optimizer, key, zero, jnp.nan + zero)

    def step(self, problem: Problem, state: Any) -> FullBatchState | EpochState:
        if self.batch_size is not None:
            return self._epoch(problem, state)
        params, optimizer = self._update(problem, state.point, state.optimizer)
        return FullBatchState(problem.evaluate(params, after=state.point), optimizer)

    def _update(self, problem: Problem, point: Point, state: Any) -> tuple[Params, Any]:
        gradient = from_coefficients(point.gradient)
        updates, new_state = optax.with_extra_args_support(self.optimizer).update(
            gradient,
            state,
            point.params,
            value=point.value,
            grad=gradient,
            value_fn=_value_function(problem),
        )
        params = optax.apply_updates(point.params, updates)
        # A NumPy float64 among its settings must not widen the state of a float32 fit.
        state = jax.tree.map(
            lambda new, old: new.astype(old.dtype) if hasattr(old, "dtype") else new,
            new_state,
            state,
        )
        # An optimizer may move even what has no gradient.
        return Params(params.weights, params.bias * problem.fit_intercept), state

    def _epoch(self, problem: Problem, state: EpochState) -> EpochState:
        key, subkey = jax.random.split(state.key)
        sums = state.params, state.optimizer, jnp.zeros((), problem.dtype), jnp.int32(0)
        for piece in problem.pieces():
            run = Optax._batches if piece.matrix.on_host else _compiled_batches
            sums = run(self, piece, problem.own_rows, subkey, sums)
            subkey = jax.random.fold_in(subkey, 1)
        params, optimizer, total, batches = sums
        return EpochState(params, optimizer, key, state.passes + 2, total / batches)

    def _batches(self, piece: Problem, of_rows: Array, key: Array, sums: tuple) -> tuple:
        """Each device takes its part of every batch from its own rows."""
        assert self.batch_size is not None
        size = min(-(-self.batch_size // piece.matrix.parts), piece.matrix.shape[0])
        order = jnp.arange(piece.matrix.shape[0], dtype=jnp.int32)
        if self.shuffle:
            order = _shuffled(key, order, piece.rows)

        def batch_step(index: Array, sums: tuple) -> tuple:
            params, optimizer, total, batches = sums
            places = index * size + jnp.arange(size, dtype=jnp.int32)
            rows, real = order.at[places].get(mode="clip"), places < piece.rows
            # Dividing by the batch's own weight instead would bias the gradient.
            count = jnp.minimum(size, piece.rows - index * size)
            batch = piece.take(rows, piece.weights[rows] * real * of_rows / count)
            point = batch.evaluate(params)
            return *self._update(batch, point, optimizer), total + point.value, batches + 1

        return lax.fori_loop(0, -(-piece.rows // size), batch_step, sums)


_compiled_batches = compiled(Optax._batches)


def _value_function(problem: Problem) -> Callable[[Params], Array]:
    """With the problem's own gradient: JAX's would miss the other devices' rows."""
    value = jax.custom_jvp(problem.value)

    @value.defjvp
    def slope(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        point = problem.evaluate(*primals)
        return point.value, inner(point.gradient, to_coefficients(*tangents))

    return problem.value if problem.matrix.parts == 1 else value


def _shuffled(key: Array, order: Array, rows: Array) -> Array:
    """A random order of the real rows, whatever the amount of padding, with no sort.

    This is the swap-or-not shuffle: each round pairs x with pivot - x, and swaps a pair if a hash
    of it says so.
    """

    def swap_or_not(places: Array, draws: Array) -> tuple[Array, None]:
        pivot = (draws[0] % rows.astype(jnp.uint32)).astype(jnp.int32)
        partners = pivot - places + jnp.where(places > pivot, rows, 0)
        mixed = (jnp.maximum(places, partners).astype(jnp.uint32) + draws[1]) * (draws[2] | 1)
        mixed = (mixed ^ mixed >> 15) * jnp.uint32(0x846CA68B)
        return jnp.where(mixed >> 31 == 1, partners, places), None

    draws = jax.random.bits(key, (_SHUFFLE_ROUNDS, 3), jnp.uint32)
    return lax.scan(swap_or_not, jnp.minimum(order, rows - 1), draws)[0]
