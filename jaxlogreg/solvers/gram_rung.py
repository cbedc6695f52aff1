"""Proximal Newton directions from the Gram matrix of a working set."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlogreg.matrices.blocks import block_at
from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.control import compiled, when
from jaxlogreg.solvers.lasso_model import Gram, bfgs_terms, minimize
from jaxlogreg.solvers.local_model import Local, Proposal, Request
from jaxlogreg.solvers.points import Point, inner
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.sampling import importance_sample

# Gathering and centring the columns takes longer than their product.
_BUILD_OVERHEAD = 3
# The update and a few dozen products, for each entry of a Gram matrix.
_SOLVE_WORK = 300
# What a bound from the slope alone takes beyond a bound from the exact Hessian.
_STEPS_TO_PROVE = 4
# The gain, in units of `tol`, of a step that can prove convergence with an old matrix of all rows.
_FINISHING = 5

_minimize_in_memory = compiled(minimize)


class KeptGram(NamedTuple):
    columns: Array
    center: Array
    matrix: Array
    """Of the loss alone, so that it outlasts a change of the penalty."""
    coefficients: Array
    """Where it was last used, and the loss's gradient there."""
    gradient: Array
    debt: Array
    """The steps that its errors are thought to have cost."""
    as_built: Array
    """The matrix before any update, and the rows' weights in it. Only that can prove a bound."""
    curvatures: Array
    was_plain: Array
    """Whether the last step used it."""


@dataclass(frozen=True)
class GramRung:
    """The Gram matrix of `size` columns on `rows` rows, kept up by BFGS updates between builds."""

    size: int
    rows: int

    def order(self, problem: Problem) -> int:
        """Of the matrix: the columns and the bias, for each logit."""
        return (self.size + 1) * problem.width

    def cost(self, problem: Problem, rows: int | None = None) -> float:
        share = problem.matrix.gram_share if self.size == problem.matrix.shape[1] else 1
        return (rows or self.rows) * costs.hessian_row(1, self.order(problem)) * share

    def solve_cost(self, problem: Problem) -> float:
        return _SOLVE_WORK * self.order(problem) ** 2

    def is_kept(self, problem: Problem) -> bool:
        """Whether it is worth keeping from step to step."""
        return self.cost(problem, problem.matrix.shape[0]) > costs.SMALL / 10

    def empty(self, problem: Problem) -> KeptGram:
        flat = jnp.zeros(self.order(problem), problem.dtype)
        columns, debt = jnp.arange(self.size, dtype=jnp.int32), flat[0] + jnp.inf
        matrix, rows = jnp.outer(flat, flat), (problem.matrix.shape[0], problem.width)
        unused = jnp.zeros(rows, problem.dtype), jnp.array(False)
        return KeptGram(columns, flat[: self.size], matrix, flat, flat, debt, matrix, *unused)

    def propose(
        self, problem: Problem, request: Request, kept: KeptGram, blank: Proposal
    ) -> tuple[KeptGram, Proposal]:
        point, n = request.point, problem.matrix.shape[0]
        exact, plain = request.exact | (self.rows == n), jnp.array(False)
        if not self.is_kept(problem):
            renew, kept = jnp.array(True), self._build(problem, request, kept)
        else:
            step = costs.gradient_step(problem) + self.solve_cost(problem)
            prices = [self.cost(problem, rows) / step for rows in (n, None)]
            # With independent logits an old matrix proves a bound. Else it takes an exact one.
            is_independent = problem.hessian_shape[0] == problem.width
            plain = is_independent & ~problem.can_separate
            plain &= request.excess <= jnp.where(exact, _FINISHING, self.rows / n)
            kept = _updated(problem, point, kept)
            kept = kept._replace(debt=kept.debt + (plain & kept.was_plain), was_plain=plain)
            renew = request.renew | (
                kept.debt >= _BUILD_OVERHEAD * jnp.where(exact, prices[0], prices[1])
            )
            if prices[0] <= _STEPS_TO_PROVE:
                finishing = request.excess <= _FINISHING
                finishing &= problem.can_separate | (not is_independent)
                renew, exact = renew | finishing, exact | finishing
            request = request._replace(exact=exact)
            kept = when(renew, partial(self._build, problem, request), kept)
        local = Local(problem, point, kept.columns, kept.center)
        kept = kept._replace(coefficients=local.coefficients(), gradient=local.loss_gradient())
        matrix = jnp.where(plain, kept.as_built, kept.matrix)
        model = local.model(jnp.diagonal(matrix))
        gram = Gram(matrix, model.diagonal - jnp.diagonal(matrix))
        # A stale model is not worth solving exactly, unless that costs next to nothing.
        rough = 1e-4 if 16 * self.solve_cost(problem) > costs.gradient_step(problem) else 1e-8
        misfit = model.misfit(model.first())
        share = jnp.where(plain | (renew & exact), jnp.minimum(misfit / local.unit, rough), rough)
        goal = jnp.maximum(share * misfit, local.rounding_misfit)
        solution = _minimize_in_memory(model, gram, goal, renew & problem.can_separate)
        passes = renew * jnp.where(exact, 1, self.rows / n) * self.size / problem.matrix.shape[1]
        proposal = local.proposal(model, solution, blank, problem.eps, passes)
        # Where the model has raised a curvature, it is no Gram matrix any more.
        raised = model.diagonal > jnp.diagonal(matrix) + local.strength(problem.l2)
        return kept, proposal._replace(
            is_fresh=proposal.is_fresh & renew & exact,
            curvatures=kept.curvatures,
            is_plain=proposal.is_fresh & plain & ~(raised & (solution.step != 0)).any(),
        )

    def _build(self, problem: Problem, request: Request, kept: KeptGram) -> KeptGram:
        point, (n, d) = request.point, problem.matrix.shape
        columns = kept.columns
        if self.size < d:
            columns = when(request.renew, lambda _: request.best_columns(self.size), columns)
        if self.rows == n:
            blocks, center = problem.part(None, problem.weights, columns).hessian_blocks(point)
            curvatures = problem.curvatures(point)
        else:
            blocks, center, curvatures = self._by_blocks(problem, request, columns)
        if len(blocks) > 1:
            blocks = jnp.eye(len(blocks), dtype=blocks.dtype)[:, None, :, None] * blocks[:, :, None]
        matrix = blocks.reshape(kept.matrix.shape)
        kept = kept._replace(as_built=matrix, curvatures=curvatures, debt=jnp.zeros_like(kept.debt))
        return kept._replace(columns=columns, center=center, matrix=matrix)

    def _by_blocks(
        self, problem: Problem, request: Request, columns: Array
    ) -> tuple[Array, Array, Array]:
        """From one block of sampled rows, or from as many blocks as hold them all."""
        point, n = request.point, problem.matrix.shape[0]
        curvatures = problem.curvatures(point)
        importance = curvatures.sum(1) * request.importance
        # A quarter of the draws ignore it, which bounds how much any row can be scaled up.
        importance += problem.weights * importance.sum() / 3
        drawn, counts = importance_sample(importance, self.rows)

        def add(index: Array, carry: tuple) -> tuple:
            start, unseen = block_at(index, self.rows, n)
            rows = jnp.where(request.exact, start + jnp.arange(self.rows), drawn)
            weights = problem.weights[rows] * jnp.where(request.exact, unseen, counts)
            part, there = problem.part(rows, weights, columns), point.take(rows)
            center = lax.cond(
                request.exact, lambda: carry[1], lambda: part.center(part.curvatures(there))
            )
            return carry[0] + part.hessian_blocks(there, center)[0], center

        center = when(
            request.exact,
            lambda _: problem.center(curvatures)[columns],
            jnp.zeros(self.size, problem.dtype),
        )
        count = problem.hessian_shape[0]
        size = self.order(problem) // count
        zeros = jnp.zeros((count, size, size), problem.dtype)
        turns = jnp.where(request.exact, -(-n // self.rows), 1)
        factors = jnp.where(request.exact, 1, jnp.zeros(n, problem.dtype).at[drawn].add(counts))
        blocks, center = lax.fori_loop(0, turns, add, (zeros, center))
        return blocks, center, factors[:, None] * curvatures


def _updated(problem: Problem, point: Point, kept: KeptGram) -> KeptGram:
    """With what the last step showed of the curvature."""
    local = Local(problem, point, kept.columns, kept.center)
    step, change = local.coefficients() - kept.coefficients, local.loss_gradient() - kept.gradient
    expected = exact_einsum("ij,j->i", kept.matrix, step)
    diagonal = jnp.diagonal(kept.matrix)
    inverse = jnp.where(diagonal > 0, 1 / diagonal, 0)
    error = jnp.sqrt(inner((change - expected) ** 2, inverse) / inner(expected**2, inverse))
    gained, lost, sound = bfgs_terms(step, change, expected, error < 10)
    matrix = kept.matrix + jnp.outer(gained, gained) - jnp.outer(lost, lost)
    return kept._replace(matrix=matrix, debt=kept.debt + jnp.where(sound, jnp.minimum(error, 1), 1))
