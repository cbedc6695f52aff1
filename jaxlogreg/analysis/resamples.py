"""Drawing resamples as row weights, and telling which of them can be fitted."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.analysis.folds import numbered
from jaxlogreg.analysis.inference.diagnosis import listed
from jaxlogreg.analysis.inference.information import MOST_COEFFICIENTS
from jaxlogreg.analysis.refitting import Study
from jaxlogreg.fitting.selection import draw
from jaxlogreg.fitting.weights import are_frequencies
from jaxlogreg.model.loops import jit
from jaxlogreg.solvers.batches import group_size, in_groups
from jaxlogreg.solvers.curvature import factorize
from jaxlogreg.solvers.problem import Problem

_FEWEST_ROWS = 4096


def rank_test(
    problem: Problem, weights: np.ndarray, labels: list[str], needs_all: bool
) -> Callable:
    """Whether each resample determines all the unpenalised coefficients that the whole does."""
    free = np.asarray(problem.free)
    if not free[:-1].any() or len(free) > MOST_COEFFICIENTS:
        return lambda resamples: True

    def independent(resamples: np.ndarray, stride: int = 1) -> np.ndarray:
        """Judged by rows so far apart."""
        padding = (0, 0), (0, -(-problem.matrix.shape[0] // stride) - len(weights[::stride]))
        padded = np.pad(resamples[:, ::stride], padding).astype(problem.dtype)
        return np.asarray(_independent(problem, padded, stride))

    whole = independent(weights[None])[0]
    if needs_all and (aliased := free[:, 0] & ~whole).any():
        raise ValueError(
            f"These follow from the columns before them: {listed(labels, aliased)}. So some "
            "coefficients have no interval. Drop a column, or give a statistic."
        )

    def is_determined(resamples: np.ndarray) -> np.ndarray:
        # What some of the rows determine, all do.
        stride = len(weights) // max(_FEWEST_ROWS, 16 * len(free))
        found = np.zeros(len(resamples), bool)
        if stride >= 4:
            found = independent(resamples, stride).sum(1) >= whole.sum()
        return found if found.all() else independent(resamples).sum(1) >= whole.sum()

    return is_determined


@partial(jit, static_argnums=2)
def _independent(problem: Problem, resamples: Any, stride: int) -> Any:
    if stride > 1:
        rows = jnp.arange(0, problem.matrix.shape[0], stride)
        problem = problem.take(rows, problem.weights[rows])

    def clear_pivots(problem: Problem, weights: Any) -> Any:
        center = problem.center(weights[:, None])
        gram = problem.matrix.gram(weights[:, None], center).swapaxes(0, 1)
        hessian = factorize(gram, center, 0 * problem.l2, problem.free, None)
        return hessian.pivots[0] > problem.eps**0.7

    each = partial(in_groups, group_size(problem), clear_pivots, problem)
    return jax.vmap(each)(resamples)


def resampler(study: Study, groups: Any, frequencies: bool | None, key: Any) -> Callable:
    """From a count to that many rows of weights."""
    weights = study.sample_weight
    seed = 0 if key is None else draw(jax.random.bits, key, 4, np.uint32)
    rng = np.random.default_rng(seed)  # Ten times faster than JAX's generator on CPU.
    by_copies = groups is None and (weights != 1).any() and not study.has_proportions
    if by_copies and are_frequencies(weights, frequencies):
        total = weights.sum()
        return lambda count: rng.multinomial(round(total), weights / total, count)
    units = np.arange(len(weights)) if groups is None else numbered("groups", groups, len(weights))
    present = np.flatnonzero(np.bincount(units, weights))
    if len(present) < 2:
        raise ValueError("A bootstrap needs at least two groups to draw from.")
    units = np.searchsorted(present, units).clip(max=len(present) - 1)

    def resample(count: int) -> np.ndarray:
        draws = rng.integers(len(present), size=(count, len(present)))
        draws += len(present) * np.arange(count)[:, None]
        return (
            np.bincount(draws.ravel(), minlength=draws.size).reshape(count, -1)[:, units] * weights
        )

    return resample
