"""Proximal Newton directions from products with the columns of a working set."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.solvers.control import when
from jaxlogreg.solvers.kronecker import Kronecker, affordable_steps
from jaxlogreg.solvers.lasso_model import descend
from jaxlogreg.solvers.local_model import Local, Proposal, Request, flatten
from jaxlogreg.solvers.problem import Problem

# The share of the objective that must have gone for the columns' scales to be taken anew.
_MOVED = 0.1


class KeptColumns(NamedTuple):
    columns: Array
    matrix: Matrix | None
    """Of those columns, unless they are all."""
    center: Array
    diagonal: Array
    scaled_at: Array
    """The objective when the centre, the diagonal and the stand-in were taken, or ∞ if they
    have proved stale."""
    stand_in: Kronecker | None


@dataclass(frozen=True)
class ProductRung:
    """The exact Hessian of `size` columns, never formed."""

    size: int

    def empty(self, problem: Problem) -> KeptColumns:
        columns, matrix = jnp.arange(self.size, dtype=jnp.int32), None
        if self.size < problem.matrix.shape[1]:
            like = jax.eval_shape(type(problem.matrix).take_columns, problem.matrix, columns)
            matrix = jax.tree.map(jnp.zeros_like, like)
        diagonal = jnp.zeros((self.size + 1, problem.width), problem.dtype)
        stand_in = Kronecker.empty(diagonal) if affordable_steps(problem, self.size) else None
        return KeptColumns(columns, matrix, diagonal[1:, 0], diagonal, diagonal[0, 0], stand_in)

    def propose(
        self, problem: Problem, request: Request, kept: KeptColumns, blank: Proposal
    ) -> tuple[KeptColumns, Proposal]:
        point, part, steps = request.point, problem, affordable_steps(problem, self.size)

        def choose(old: KeptColumns) -> KeptColumns:
            columns = request.best_columns(self.size)
            return old._replace(columns=columns, matrix=problem.matrix.take_columns(columns))

        def scale(old: KeptColumns) -> KeptColumns:
            center, diagonal = part.loss_diagonal(point)
            stand_in = Kronecker.at(part, point, center, diagonal) if steps else None
            return KeptColumns(*old[:2], center, diagonal, point.value, stand_in)

        kept = when(kept.matrix is not None and request.renew, choose, kept)
        if kept.matrix is not None:
            part = problem.on_columns(kept.matrix)
        moved = jnp.abs(kept.scaled_at - point.value) > _MOVED * problem.gap_unit(point.value)
        rescales = request.renew | moved | problem.can_separate
        kept = when(rescales, scale, kept)
        # The proofs rest on the bias's curvature. The others only steer.
        diagonal = kept.diagonal.at[-1:].set(problem.sum_rows(problem.curvatures(point)))
        local = Local(problem, point, kept.columns, kept.center)
        model = local.model(flatten(diagonal))
        respond, added = problem.row_hessians(point.logits), model.diagonal - flatten(diagonal)

        def multiply(vector: Array) -> Array:
            rows = respond(part.matrix.affine(local.uncentered(vector)))
            return local.centered(part.pull_back(rows)) + added * vector

        # Solving more exactly as the misfit falls makes the convergence superlinear.
        misfit = model.misfit(model.first())
        share = jnp.clip(jnp.sqrt(misfit / local.unit), 3e-3, 0.1)
        goal = jnp.maximum(share * misfit, local.rounding_misfit)
        # After so many products a new model is a better buy than more work on this one.
        budget = 15 + point.passes / 6 * problem.matrix.cells / part.matrix.cells
        next_move = None if kept.stand_in is None else partial(kept.stand_in.move, steps, added)
        solution = descend(model, multiply, model.first(), goal, budget, next_move)
        # Far rows can lose their curvature while the objective hardly moves.
        scaled_at = jnp.where(solution.products >= budget, jnp.inf, kept.scaled_at)
        kept = kept._replace(scaled_at=scaled_at)
        reads = rescales * (3 if steps else 2) + 2 * solution.products
        passes = reads * (part.matrix.cells / problem.matrix.cells)
        return kept, local.proposal(model, solution, blank, problem.eps**0.5, passes)
