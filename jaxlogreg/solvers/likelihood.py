"""The likelihood, with Firth's penalty or without, and its optimum with some coefficients held."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.sharded import BY_ROWS, data_parallel, layout
from jaxlogreg.model.loops import jit
from jaxlogreg.solvers.curvature import Hessian, factorize
from jaxlogreg.solvers.lbfgs import Pairs
from jaxlogreg.solvers.leverage import inverse_root, map_forms
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.problem import Problem

TOL = 1e-12
# Where the curvature has vanished, a Newton step could move a logit by any amount.
_LONGEST_MOVE = 10
_MOST_HALVINGS = 40
_MEMORY = 10


class Descent(NamedTuple):
    point: Point
    weights: Array
    """The row weights whose Hessian stands in for the objective's."""
    pairs: Pairs
    decrement: Array
    steps: Array

    def layout(self) -> Descent:
        return Descent(*layout(self[:]))._replace(weights=BY_ROWS)  # type: ignore[arg-type]


class Likelihood(NamedTuple):
    """The problem's objective, less log det(N·H) / 2N if `firth` is N, the number of observations.

    Softmax coefficients are taken against a reference class, whose own are not `free`.
    """

    problem: Problem
    free: Array
    """(d + 1, K)"""
    firth: Array | None

    @classmethod
    def of(cls, problem: Problem, reference: int, firth: Any) -> Likelihood:
        is_reference = (jnp.arange(problem.width) == reference) & problem.family.shift_invariant
        return cls(problem, problem.movable & ~is_reference[None], firth)

    @jit
    @data_parallel
    def value(self, coefficients: Array) -> Array:
        return self._evaluate(coefficients)[0].value

    def _evaluate(self, coefficients: Array) -> tuple[Point, Array]:
        """The point, and `Descent.weights` there."""
        problem = self.problem
        point = problem.evaluate(coefficients)
        if self.firth is None:
            return point, problem.weights
        hessian = factorize(*problem.hessian_blocks(point), problem.l2, self.free, None)

        def traces(forms: Array, rows: Array) -> Array:
            # d log det H = Σ sᵢ·tr(dWᵢ·aᵢᵀH⁻¹aᵢ), for the Hessians Wᵢ of the rows' losses.
            def trace(logits: Array) -> Array:
                return (problem.family.hessians(logits, problem.targets[rows]) * forms).sum((1, 2))

            values, pull_back = jax.vjp(trace, point.logits[rows])
            return jnp.column_stack([values, *pull_back(jnp.ones_like(values))])

        terms = problem.weights[:, None] * map_forms(problem.matrix, inverse_root(hessian), traces)
        log_det = _log_det(hessian) + self.free.sum() * jnp.log(self.firth)
        penalised = point._replace(
            value=point.value - log_det / (2 * self.firth),
            gradient=point.gradient - problem.pull_back(terms[:, 1:]) / (2 * self.firth),
        )
        # The penalty acts much like an extra row of each row's leverage.
        return penalised.after(4), problem.weights + terms[:, 0] / self.firth

    @jit
    @data_parallel
    def minimize(self, start: Array, moving: Array, tol: Array, max_steps: Array) -> Descent:
        """Newton steps on the `moving` coefficients. BFGS pairs add what Firth's penalty bends."""
        problem = self.problem
        # Centring moves the bias along with the weights.
        may_center = (moving[-1] | ~moving.any(0)).all()

        def step(now: Descent) -> Descent:
            point, curved = now.point, replace(problem, weights=now.weights)
            center = curved.center(curved.curvatures(point)) * may_center
            hessian = factorize(*curved.hessian_blocks(point, center), problem.l2, moving, None)
            direction = -now.pairs.solve(point.gradient * moving, hessian.solve)
            decrement = -inner(point.gradient, direction)
            new, weights = self._backtrack(point, direction, decrement)
            pairs = now.pairs
            if self.firth is not None:
                change = (new.gradient - point.gradient) * moving
                pairs = pairs.add(new.coefficients - point.coefficients, change)
            decrement /= problem.facts.null_value
            return Descent(new, weights, pairs, decrement, now.steps + 1)

        point, weights = self._evaluate(start)
        pairs = Pairs.empty(_MEMORY, start)
        first = Descent(point, weights, pairs, jnp.full_like(point.value, jnp.inf), jnp.int32(0))
        return lax.while_loop(lambda s: (s.decrement > tol) & (s.steps < max_steps), step, first)

    def _backtrack(self, start: Point, direction: Array, decrement: Array) -> tuple[Point, Array]:
        problem = self.problem
        reach = jnp.abs(problem.matrix.affine(direction) * (problem.weights[:, None] > 0))
        # A row that is far out already may go as far again.
        longest = jnp.minimum(
            1, 1 / problem.max_rows(reach / (_LONGEST_MOVE + jnp.abs(start.logits)))
        )
        rounding = problem.eps**0.5 * problem.facts.null_value

        def attempt(carry: tuple) -> tuple:
            before, _, halvings, _ = carry
            length = longest / 2.0**halvings
            point, weights = self._evaluate(start.coefficients + length * direction)
            fell = point.value <= start.value - length * decrement / 1e4
            # Slopes keep their digits after differences of the objective have rounded away.
            flat = jnp.abs(inner(point.gradient, direction)) <= decrement
            done = fell | (flat & (point.value <= start.value + rounding))
            return point.after(before.passes), weights, halvings + 1, done

        first = start.after(3), problem.weights, jnp.int32(0), False
        return lax.while_loop(lambda c: ~c[3] & (c[2] < _MOST_HALVINGS), attempt, first)[:2]


def _log_det(hessian: Hessian) -> Array:
    scale = hessian.scaling.scale.T.ravel()
    return jnp.where(scale > 0, jnp.log(hessian.pivots.ravel()) - 2 * jnp.log(scale), 0).sum()
