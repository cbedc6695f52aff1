"""A wide L1 path on a few columns at a time, with all the others checked afterwards."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import Params, from_coefficients, to_coefficients
from jaxlogreg.solvers.continuation import Strengths, follow, set_out
from jaxlogreg.solvers.driver import Driver, Outcome
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.working_sets import pays_to_cut

_FEWEST_COLUMNS = 256


class Screen(NamedTuple):
    """Where a path stands, on the host."""

    coefficients: np.ndarray
    pulls: np.ndarray
    """(d,): the factor on the L1 penalty below which each column has wanted to move."""
    size: int

    @staticmethod
    def suits(problem: Problem) -> bool:
        matrix = problem.matrix
        # On sparse X, small sets would each be compiled and soon outgrown, for little gain.
        fewest = _FEWEST_COLUMNS if matrix.is_dense else 8 * _FEWEST_COLUMNS
        return problem.l1 is not None and matrix.shape[1] >= 8 * fewest and pays_to_cut(matrix)

    @classmethod
    def at(cls, problem: Problem, params: Params) -> Screen:
        coefficients = to_coefficients(params, np)
        logits = _logits(problem, coefficients)[:, None]
        return cls(
            coefficients, np.asarray(_pulls(problem, logits))[0], _first_size(problem.matrix)
        )

    def pays(self, problem: Problem) -> bool:
        return 8 * self.size <= problem.matrix.shape[1]

    def advance(
        self, driver: Driver, strengths: Strengths, count: int
    ) -> tuple[Screen, Outcome | None, np.ndarray | None]:
        """The next fits, up to the first that a column left out would have changed.

        Also the rows of the coefficients that they stand for. The others are 0.
        """
        held, size = self.coefficients[:-1].any(1) | (self.pulls == np.inf), self.size
        if 2 * held.sum() > size:
            return self._replace(size=4 * size), None, None
        columns = np.argpartition(np.where(held, -np.inf, -self.pulls), size)[:size]
        places = np.r_[columns, -1].astype(np.int32)
        found = _follow_on(
            driver, places[:-1], self.coefficients[places], strengths, np.int32(count)
        )
        stacks, done, pulls = jax.tree.map(np.asarray, found)
        if done == 0:
            return Screen(self.coefficients, np.maximum(self.pulls, pulls), 4 * size), None, None
        outcomes = Outcome(*(stack[:done] for stack in stacks))
        coefficients = np.zeros_like(self.coefficients)
        coefficients[places] = outcomes.coefficients[-1]
        return Screen(coefficients, pulls, size), outcomes, places


def _first_size(matrix: Matrix) -> int:
    """Each size is compiled, and with fewer columns a large sparse X gets no quicker to read."""
    if matrix.is_dense:
        return _FEWEST_COLUMNS
    most = min(matrix.shape[1] // 8, max(matrix.cells // 100, 8 * _FEWEST_COLUMNS))
    return 1 << (most.bit_length() - 1)


_logits = jit(Problem.logits)


@jit
def _follow_on(
    driver: Driver, columns: Array, coefficients: Array, strengths: Strengths, count: Array
) -> tuple[Outcome, Array, Array]:
    """The outcomes on these columns, how many are right, and every column's pull after those."""
    whole, facts = driver.problem, driver.problem.facts
    assert whole.l1 is not None
    summary = facts._replace(varies=facts.varies[columns], constants=facts.constants[columns])
    matrix = whole.matrix.take_columns(columns)
    part = replace(
        whole, matrix=matrix, l1=whole.l1[columns], l2=whole.l2[columns], summary=summary
    )
    driver = replace(driver, problem=part)
    first = Strengths(strengths.l1[0], strengths.l2[0])
    _, outcomes = follow(
        driver, set_out(driver, from_coefficients(coefficients), first), strengths, count
    )
    pulls = _pulls(whole, lax.map(part.logits, outcomes.coefficients).swapaxes(0, 1))
    outside = jnp.ones(pulls.shape[1], bool).at[columns].set(False)
    wrong = jnp.where(outside[None], pulls, 0).max(1) > strengths.l1
    done = jnp.where(wrong, jnp.arange(len(wrong)), count).min().clip(max=count)
    return outcomes, done, pulls[jnp.stack([done - 1, done]).clip(0, count - 1)].max(0)


@jit
def _pulls(problem: Problem, logits: Array) -> Array:
    """From the logits of m fits, (n, m, K), to (m, d), in one pass. A free column's is infinite."""
    (n, count, width), l1 = logits.shape, problem.l1_column[:-1].T
    residuals = jax.vmap(problem.residuals, 1, 1)(logits)
    if problem.fit_intercept:  # As on centred columns.
        residuals -= problem.weights[:, None, None] * residuals.sum(0, keepdims=True)
    sums = problem.matrix.column_sums(residuals.reshape(n, -1)).T.reshape(count, width, -1)
    pulls = jnp.where(l1 > 0, jnp.abs(sums).max(1) / l1, jnp.inf)
    return jnp.where(problem.facts.varies[None], pulls, 0)
