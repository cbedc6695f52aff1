"""Keeping the compiled code of a long-lived process bounded.

JAX keeps a program for every shape. Each takes tens of megabytes and up to thousands of memory
mappings, and at Linux's limit of 65,530 of those the process crashes.
"""

import gc
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxlogreg.solvers.driver import Driver

MOST_SHAPES = 64
_MOST_MAPPINGS = 40_000
_MAPPINGS = Path("/proc/self/maps")
_JITTED = type(jax.jit(abs))

_seen: set[int] = set()


def make_room_for(driver: Driver) -> None:
    """Before a kind of fit that is new, forget this library's programs if they are too many."""
    problem = driver.problem
    # A hash, so that nothing of the caller's is kept alive.
    closures = problem.family, driver.monitor, getattr(driver.solver, "optimizer", None)
    sizes = problem.matrix.shape, problem.matrix.cells, problem.dtype, problem.width
    kind = hash((jax.tree.structure(driver), sizes, closures, type(driver.solver)))
    if kind in _seen:
        return
    mappings = _MAPPINGS.read_bytes().count(b"\n") if _seen and _MAPPINGS.exists() else 0
    if len(_seen) >= MOST_SHAPES or mappings > _MOST_MAPPINGS:
        for function in _jitted_functions():
            function.clear_cache()
        _seen.clear()
        gc.collect()
    _seen.add(kind)


def _jitted_functions() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if name.startswith("jaxlogreg."):
            members = list(vars(module).values())
            members += [
                m for kind in members if isinstance(kind, type) for m in vars(kind).values()
            ]
            yield from (member for member in members if isinstance(member, _JITTED))
