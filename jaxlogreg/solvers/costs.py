"""Rough costs by which methods are chosen, in multiply-adds of a large matrix product.

They depend on shapes alone, so every choice is fixed before the data is seen.
"""

from jaxlogreg.solvers.problem import Problem

# Reading one number from memory takes about as long as this many multiply-adds.
_READ = 20
# The exponentials and sums of one line search, for one logit.
_LOGIT = 900

SMALL = 2e7
"""Work that takes well under a millisecond, where fewer and simpler steps win."""

BRIEF_STEP = 3e8
"""A hundred such steps take about a second."""

MODEST = 1e11
"""Work that takes a second or less."""


def row_work(problem: Problem) -> float:
    """A line search, or other work on every logit."""
    return problem.matrix.shape[0] * problem.width * _LOGIT


def gradient_step(problem: Problem) -> float:
    """Two passes and a line search."""
    cells = problem.matrix.cells + problem.matrix.shape[0]
    return 2 * cells * (_READ + problem.width) + row_work(problem)


def in_steps(problem: Problem, work: float) -> float:
    """The work of a model, as a number of gradient steps.

    A dear one is mostly large matrix products, beside which passes with few logits beat their
    estimate by this measured factor. A cheap one is mostly work on the rows.
    """
    steps = work / gradient_step(problem)
    return steps if steps < 1.6 else steps * (1 + 2 / problem.width)


def hessian_row(blocks: int, size: int) -> float:
    """Adding one row to a Hessian of `blocks` blocks of this size."""
    return blocks * size * (size + 2 * _READ)


def cholesky(size: int) -> float:
    """With the scaling and the copies around it."""
    return size**2 * (size / 2 + 15 * _READ)


def eigenvectors(size: int) -> float:
    return 10 * size**3


def factorization(problem: Problem, rows: int, blocks: int, size: int) -> float:
    """Forming such a Hessian from so many rows, and factorising it."""
    return rows * hessian_row(blocks, size) * problem.matrix.gram_share + cholesky(size) * blocks


def hessian(problem: Problem, rows: int | None = None) -> float:
    """The exact Hessian of all rows, or of so many."""
    rows, (size, width) = rows or problem.matrix.shape[0], problem.shape
    # Logits that interact weigh each row once for every pair of them.
    pairs = 0 if problem.hessian_shape[0] == width else width**2 * _READ * (size + 10)
    return factorization(problem, rows, *problem.hessian_shape) + rows * pairs


def can_form_hessian(problem: Problem, rows: int | None = None) -> bool:
    """Whether a proof can afford it, of all rows or of so many."""
    blocks, size = problem.hessian_shape
    step = gradient_step(problem)
    in_time = hessian(problem) <= MODEST / 10 or hessian(problem, rows) <= 30 * step
    return in_time and blocks * size**2 <= max(problem.matrix.cells, 2**23)


def newton_step(problem: Problem) -> float:
    return hessian(problem) + gradient_step(problem)


def is_small(problem: Problem) -> bool:
    return newton_step(problem) <= SMALL
