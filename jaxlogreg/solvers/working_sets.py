"""How many columns a proximal Newton step works on.

Compiled code has fixed shapes, so there is a ladder of sizes, of which each step uses the smallest
that will do. The lower rungs keep a Gram matrix. The upper ones multiply by X.
"""

import jax.numpy as jnp
from jax import Array

from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.gram_rung import GramRung
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.product_rung import ProductRung

_SMALLEST = 32
_LARGEST_GRAM = 1100

Rung = GramRung | ProductRung


def ladder(problem: Problem) -> list[Rung]:
    """Growing sizes, from the largest that costs no more than a step. The last has every column."""
    n, d = problem.matrix.shape
    step, is_dense = costs.gradient_step(problem), problem.matrix.is_dense

    def gram(size: int) -> GramRung:
        count = GramRung(size, n).order(problem)
        # For half the time of a step. Finding sparse rows takes twice as long as their products.
        affordable = int(step / GramRung(size, 1).cost(problem) / (2 if is_dense else 6))
        rows = max(2048, 6 * count, min(affordable, 2**16))
        return GramRung(size, n if 3 * rows > n or problem.matrix.on_host else rows)

    # Dense columns tend to be correlated, and then a step by products takes many more of them.
    most = max(40 * step, 100 * costs.SMALL) if is_dense else max(6 * step, costs.SMALL)
    sizes = [_SMALLEST << k for k in range(6) if is_dense and _SMALLEST << k < 0.75 * d] + [d]
    grams: list[GramRung] = []
    for rung in map(gram, sizes):
        cost, count = rung.cost(problem), rung.order(problem)
        # With more columns than rows, X itself is the smaller matrix.
        is_wide = rung.size > max(n, _SMALLEST)
        if is_wide or count > _LARGEST_GRAM or max(cost, rung.solve_cost(problem)) > most:
            break
        # Each rung takes over a second to compile, so a smaller one stays only if it saves much.
        is_cheap = cost + rung.solve_cost(problem) <= max(step, costs.SMALL)
        grams = [] if is_cheap else [g for g in grams if 3 * g.cost(problem) <= cost]
        grams.append(rung)
    rungs: list[Rung] = [*grams]
    largest = rungs[-1].size if rungs else _SMALLEST
    if d // 8 >= 2 * largest and pays_to_cut(problem.matrix):
        rungs.append(ProductRung(d // 8))
    return rungs if rungs and rungs[-1].size == d else [*rungs, ProductRung(d)]


def pays_to_cut(matrix: Matrix) -> bool:
    """Fewer columns shorten the vectors, but only a dense X in memory gets quicker to read."""
    return not matrix.on_host and (matrix.is_dense or 100 * matrix.shape[1] > matrix.cells)


def smallest_rung(problem: Problem, held: Array, entering: Array) -> Array:
    """The first with room for so many nonzero columns, when so many others want to move."""
    rungs, step = ladder(problem), costs.gradient_step(problem)
    grams = [rung for rung in rungs if isinstance(rung, GramRung)]
    cheap = [rung for rung in grams if rung.cost(problem) < max(6 * step, costs.SMALL)]
    # With very many violators, a rung would only be passed through.
    crowd = jnp.minimum(entering, problem.rows) // 3

    def is_too_small(rung: Rung) -> Array:
        if rung not in grams:
            return rung.size < held + jnp.minimum(entering, jnp.maximum(held // 2, crowd))
        # Steps by products leave many weights nonzero, and so seldom hand back.
        is_full = held > rung.size * (0.9 if rung is grams[-1] else 0.75)
        return is_full | (len(grams) < len(rungs) and crowd > (cheap or grams)[-1].size)

    return jnp.int32(sum(jnp.int32(is_too_small(rung)) for rung in rungs[:-1]))
