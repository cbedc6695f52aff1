"""What a step reads and what it exchanges, measured beside the cost model in the docs.

Run it with JAX_NUM_CPU_DEVICES=4, or on several accelerators.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

import jaxlogreg as jl
from bench.accelerator import draw
from bench.report import duration, machine, markdown
from bench.studies import typical
from jaxlogreg.matrices.sharded import data_parallel

_COLLECTIVE = r"= (.*) (all-\w+|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("


def exchanged(function: Callable, *arguments: object) -> tuple[int, int]:
    """The collectives in a compiled program, and the numbers in them."""
    found = re.findall(_COLLECTIVE, jax.jit(function).lower(*arguments).compile().as_text() or "")
    shapes = Counter(re.findall(r"\w\[([\d,]*)\]", " ".join(result for result, _ in found)))
    sizes = (np.prod([int(s) for s in shape.split(",") if s]) * n for shape, n in shapes.items())
    return len(found), int(sum(sizes))


def table(n: int, d: int) -> str:
    X, y = map(np.asarray, draw((n, d)))
    data = jl.shard(X, y)
    problem = jl.make_problem(data.X, data.y, l2=1 / n, sample_weight=data.sample_weight)
    start = np.zeros(problem.shape, np.float32)
    evaluate = jax.jit(data_parallel(jl.Problem.evaluate))
    hessian = jax.jit(data_parallel(jl.Problem.hessian_blocks))
    product = typical(jax.jit(jl.Dense.times), problem.matrix, start[:-1])
    rows = [["Work", "Passes", "Time", "Over passes × one product", "Collectives", "Numbers"]]

    def add(name: str, passes: float, seconds: float, *counts: object) -> None:
        ratio = f"{seconds / passes / product:.1f}"
        rows.append([name, f"{passes:.3g}", duration(seconds), ratio, *map(str, counts)])

    add(f"X·w, at {X.nbytes / product / 1e9:.0f} GB/s", 1, product, 0, 0)
    for name, function, argument in (
        ("Objective and gradient", evaluate, start),
        ("Exact Hessian", hessian, evaluate(problem, start)),
    ):
        add(name, 2, typical(function, problem, argument), *exchanged(function, problem, argument))
    fit = partial(jax.jit(lambda data: jl.fit(data, l2=1 / n, history=False)), data)
    add(f"jit(fit), {fit().steps} steps", float(fit().passes), typical(fit), "", "")
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--columns", type=int, default=100)
    options = parser.parse_args()
    print(
        f"{machine()}, {jax.device_count()} devices",
        table(options.rows, options.columns),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
