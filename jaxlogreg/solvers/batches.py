"""`vmap` of a fit, a few members at a time.

Members that step together wait for the slowest, and their temporaries add up. In groups, the memory
is bounded however many there are, and on CPU it stays in the cache.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from jaxlogreg.model.loops import on_cpu
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.tracing import Flat, of_chosen

_CPU_CELLS = 2**20
_ACCELERATOR_CELLS = 2**30
# The arrays of one number per logit that a step keeps.
_PER_LOGIT = 8


def group_size(problem: Problem) -> int:
    """How many problems of this size to solve together."""
    cells = problem.matrix.cells + _PER_LOGIT * problem.matrix.shape[0] * problem.width
    return (_CPU_CELLS if on_cpu() else _ACCELERATOR_CELLS) // cells


def in_groups(size: int, function: Callable, *arguments: Any) -> Any:
    """`function(*arguments)`, of which any number of `vmap`s run at most `size` members at once."""
    flat = Flat.of(function, *arguments)
    return jax.tree.unflatten(flat.structure, _grouped(flat.function, size)(*flat.values))


def _grouped(function: Callable, size: int) -> Callable:
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def batch(count: int, mapped: list[bool], *values: Any) -> tuple[list, list[bool]]:
        sharding = jax.typeof(of_chosen(function, values, mapped)[1][0]).sharding
        if sharding.spec[0] is not None:  # Each device groups its own members.
            return _on_devices(wrapped, sharding, mapped, values)
        groups = -(-count // max(size, 1))
        members = -(-count // max(groups, 1))

        def run(*values: Any) -> list:
            each, stacks = of_chosen(function, values, mapped)
            if groups <= 1:
                return jax.vmap(each)(*stacks)
            if members == 1:
                return lax.map(lambda member: each(*member), stacks)
            return _by_slices(jax.vmap(each), stacks, members)

        outputs = _grouped(run, size // max(members, 1))(*values)
        return outputs, [True] * len(outputs)

    return wrapped


def _on_devices(function: Callable, sharding: Any, mapped: list[bool], values: tuple) -> tuple:
    members = PartitionSpec(sharding.spec[0])
    specs = tuple(members if is_mapped else PartitionSpec() for is_mapped in mapped)
    each = jax.vmap(function, [0 if is_mapped else None for is_mapped in mapped])
    outputs = jax.shard_map(
        each, mesh=sharding.mesh, in_specs=specs, out_specs=members, check_vma=False
    )(*values)
    return outputs, [True] * len(outputs)


def _by_slices(function: Callable, stacks: list, members: int) -> list:
    """The last slice overlaps the one before, so that one compilation serves all."""
    count = len(stacks[0])
    sliced = jax.jit(function)

    def solve(start: Any) -> list:
        return sliced(*(lax.dynamic_slice_in_dim(stack, start, members) for stack in stacks))

    def fill(index: Any, outputs: list) -> list:
        start = index * members
        pairs = zip(outputs, solve(start), strict=True)
        return [lax.dynamic_update_slice_in_dim(whole, part, start, 0) for whole, part in pairs]

    room = [jnp.zeros((count, *part.shape[1:]), part.dtype) for part in jax.eval_shape(solve, 0)]
    return lax.fori_loop(0, -(-count // members), fill, room)
