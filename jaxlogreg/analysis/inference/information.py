"""The information matrix: which coefficients it determines, and their covariance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogreg.matrices.products import exact_einsum
from jaxlogreg.matrices.sharded import PerRow, data_parallel
from jaxlogreg.model.loops import jit
from jaxlogreg.solvers.leverage import fold_projections
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem

MOST_COEFFICIENTS = 10_000
# On a unit diagonal, an eigenvalue below this is the rounding of an exact dependence.
ALIASED = 1e-12
# The part of a direction that is more than an eigenvector's rounding.
_INVOLVED = 1e-5

_blocks = jit(data_parallel(Problem.hessian_blocks))


def require_few_coefficients(problem: Problem) -> None:
    if (count := problem.shape[0] * problem.width) > MOST_COEFFICIENTS:
        raise ValueError(
            f"The model has {count:,} coefficients, and the limit for a full covariance matrix "
            f"is {MOST_COEFFICIENTS:,}. Use fewer columns, or bootstrap."
        )


@dataclass(frozen=True)
class Information:
    """The Hessian of the mean loss on centred columns, logit by logit, on the host."""

    matrix: np.ndarray
    center: np.ndarray
    l2: np.ndarray
    movable: np.ndarray
    """(d + 1, K)"""

    @classmethod
    def at(cls, problem: Problem, point: Point) -> Information:
        blocks, center = jax.device_get(_blocks(problem, point))
        l2 = np.tile(np.append(problem.l2, 0), problem.width)
        return cls(blocks[0], center, l2, np.broadcast_to(problem.movable, problem.shape))

    @cached_property
    def whole(self) -> Spectrum:
        """Of all the coefficients that can move."""
        return self.spectrum(self.movable)

    def spectrum(self, free: Any, least: float = ALIASED, unit: Any = None) -> Spectrum:
        """Of the `free` (d + 1, K) coefficients. Directions below `least` have no curvature.

        That is relative to this matrix's own diagonal, or to that of the information `unit`.
        """
        hessian = self.matrix + np.diag(self.l2)
        diagonal = np.diag(hessian if unit is None else unit.matrix)
        kept = np.flatnonzero(np.ravel(free, "F"))
        scale = np.zeros(len(hessian))
        scale[kept] = np.where(diagonal[kept] > 0, diagonal[kept], 1) ** -0.5
        values, vectors = np.linalg.eigh((scale[:, None] * hessian * scale)[np.ix_(kept, kept)])
        directions = np.zeros((len(hessian), len(kept)))
        directions[kept] = scale[kept, None] * vectors
        curved = values > least
        root = directions[:, curved] / np.sqrt(values[curved])
        # The trace of H⁻¹·(H - penalty).
        effective = curved.sum() - self.l2 @ (root**2).sum(1)
        reach = self._uncentered(scale[:, None], -np.abs(self.center))[..., 0]
        flat = self._uncentered(directions[:, ~curved], self.center)
        return Spectrum(self._uncentered(root, self.center), flat, reach, effective)

    @staticmethod
    def _uncentered(directions: np.ndarray, center: np.ndarray) -> np.ndarray:
        size = len(center) + 1
        shaped = directions.reshape(len(directions) // size, size, -1).swapaxes(0, 1).copy()
        shaped[-1] -= np.tensordot(center, shaped[:-1], 1)
        return shaped


class Spectrum(NamedTuple):
    root: np.ndarray
    """(d + 1, K, rank): R·Rᵀ is the inverse of the Hessian, where it has one."""
    flat: np.ndarray
    """(d + 1, K, m): the directions with no curvature."""
    reach: np.ndarray
    """(d + 1, K): the most that a coefficient can move along one of them."""
    effective: float
    """The number of coefficients, with each counted by how little it is shrunk."""

    def against(self, reference: int | None) -> Spectrum:
        """For the differences from this class."""
        if reference is None:
            return self
        root, flat = (part - part[:, [reference]] for part in (self.root, self.flat))
        return Spectrum(root, flat, self.reach + self.reach[:, [reference]], self.effective)

    @property
    def undetermined(self) -> np.ndarray:
        """(d + 1, K)"""
        return np.linalg.norm(self.flat, axis=2) > _INVOLVED * self.reach


def sandwich(
    problem: Problem, point: Point, root: np.ndarray, factors: np.ndarray, clusters: Any
) -> np.ndarray:
    """A root of H⁻¹·(Σ u·uᵀ)·H⁻¹. A u is a row's score times its factor, or a cluster's sum."""
    padding = (0, problem.matrix.shape[0] - len(factors))
    room = np.zeros((root.shape[2] if clusters is None else clusters.max() + 1, root.shape[2]))
    members = None if clusters is None else np.pad(clusters, padding)
    total = np.asarray(
        _scores(problem, point, root, PerRow((np.pad(factors, padding), members)), room)
    )
    values, vectors = np.linalg.eigh(total if clusters is None else total.T @ total)
    return root @ (vectors * np.sqrt(np.maximum(values, 0)))


@jit
@data_parallel
def _scores(problem: Problem, point: Point, root: Array, per_row: PerRow, room: Array) -> Array:
    factors, members = per_row.values
    residuals = factors[:, None] * problem.family.gradients(point.logits, problem.targets)

    def add(total: Array, projections: Array, rows: Array, unseen: Array) -> Array:
        scores = ((residuals[rows] * unseen[:, None])[:, :, None] * projections).sum(1)
        if members is None:
            return total + exact_einsum("ni,nj->ij", scores, scores)
        return total.at[members[rows]].add(scores)

    return problem.matrix.sum_parts(fold_projections(problem.matrix, root, add, jnp.asarray(room)))
