"""Samples of the rows, one from each of many strata so that sorted rows cannot fool them.

They use no PRNG key: the same problem always gives the same fit.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem


def _offsets(size: int) -> np.ndarray:
    """Where in its stratum each draw falls. The golden ratio falls in step with no period."""
    return np.arange(1, size + 1) * (5**0.5 - 1) / 2 % 1


def uniform_rows(problem: Problem, size: int) -> Array:
    """Distinct rows, evenly spread. Any that fall on padding have no weight."""
    at_hand = problem.matrix.at_hand
    count = problem.matrix.shape[0] if at_hand is None else len(at_hand)
    edges = np.linspace(0, count, min(size, count) + 1).astype(np.int32)
    places = edges[:-1] + (_offsets(len(edges) - 1) * np.diff(edges)).astype(np.int32)
    return jnp.asarray(places if at_hand is None else at_hand[places], np.int32)


def importance_sample(importance: Array, size: int) -> tuple[Array, Array]:
    """Rows drawn in proportion to their importance, and the factors that keep sums unbiased."""
    if size >= len(importance):
        return jnp.arange(len(importance)), jnp.ones_like(importance)
    # A row that is sure to be drawn needs drawing only once: the others share what it frees.
    chances = importance
    for _ in range(3):
        total = jnp.maximum(chances.sum(), jnp.finfo(chances.dtype).tiny * size)
        chances = jnp.minimum(chances * (size / total), 1)
    cumulative = jnp.cumsum(chances)
    spacing = cumulative[-1] / size
    draws = jnp.asarray(np.arange(size) + _offsets(size), chances.dtype) * spacing
    rows = jnp.minimum(jnp.searchsorted(cumulative, draws), len(chances) - 1)
    return rows, jnp.where(chances[rows] > 0, spacing / chances[rows], 0)


def weighted_sample(
    problem: Problem, point: Point, lengths: Array, size: int
) -> tuple[Problem, Point]:
    """Rows drawn by curvature times `row_lengths`, weighted to stand for all, and their point."""
    rows, factors = importance_sample(problem.curvatures(point).sum(1) * lengths, size)
    return problem.take(rows, factors * problem.weights[rows]), point.take(rows)
