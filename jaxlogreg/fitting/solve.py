"""`solve`: one solver on one `Problem`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogreg.fitting.checkpoints import Keeper
from jaxlogreg.fitting.checks import Checks, as_numbers
from jaxlogreg.fitting.compilations import make_room_for
from jaxlogreg.fitting.derivatives import Fitted, with_derivative
from jaxlogreg.fitting.progress import RING, run_from_host
from jaxlogreg.fitting.result import History, Result
from jaxlogreg.fitting.sealed import in_precision
from jaxlogreg.matrices.sharded import data_parallel
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import Params, from_coefficients
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.batches import group_size, in_groups
from jaxlogreg.solvers.driver import Driver, Log
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.stopping import Rule
from jaxlogreg.solvers.tracing import is_traced_call

DEFAULT_TOL = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-10}

_MOST_STEPS = 2**30


def solve(
    problem: Problem,
    solver: Any = Auto(),
    *,
    tol: Any = None,
    max_steps: int | None = None,
    init: Params | None = None,
    history: bool = True,
    monitor: Callable[[Params], Any] | None = None,
    progress: bool | None = None,
    keeper: Keeper | None = None,
) -> Result:
    """The part of `fit` that follows `make_problem`. The arguments mean the same.

    It reports through the status alone, attaches no family, labels or names to the parameters,
    and returns NumPy arrays unless it is traced. `keeper` is how `fit` passes on its checkpoint.
    """
    if monitor is not None and not history:
        raise ValueError("monitor is recorded in the history, so it needs history=True.")
    traced = is_traced_call(problem, solver, tol, init)
    steps_allowed = read_max_steps(solver, max_steps)
    require_suitable(solver, problem)

    def run() -> Result:
        rule = read_rule(solver, tol, steps_allowed if traced and history else max_steps, problem)
        start = read_init(problem, init)
        driver = Driver(problem, Driver.box(solver), rule, monitor, RING if history else 0)
        make_room_for(driver)
        if traced:
            capacity = (steps_allowed + 1) * history
            outcome, log = _run_traced(replace(driver, capacity=capacity), start)
            status, steps = outcome.counts
        else:
            outcome, log = run_from_host(driver, start, progress, keeper)
            code, steps = outcome.counts.tolist()
            status = Status(code)
        params = from_coefficients(outcome.coefficients)
        objective, gap, passes = outcome.measures
        return Result(
            params, status, steps, objective, gap, passes, None if log is None else _history(log)
        )

    return in_precision(problem.dtype, traced, run)


def _history(log: Log) -> History:
    objective, gradient_norm, passes, *batch_loss = log.measures.T
    return History(objective, gradient_norm, passes, next(iter(batch_loss), None), log.monitor)


def read_max_steps(solver: Any, max_steps: int | None) -> int:
    if isinstance(solver, type) or not (hasattr(solver, "init") and hasattr(solver, "step")):
        raise ValueError(
            f"solver must be a solver such as Newton() or Optax(optax.adam(1e-2)), not {solver!r}."
        )
    if max_steps is None:
        return getattr(solver, "max_steps", Solver.max_steps)
    require_count("max_steps", max_steps, at_least=0)
    return min(int(max_steps), _MOST_STEPS)


def read_rule(solver: Any, tol: Any, max_steps: int | None, problem: Problem) -> Rule:
    tol, limit = read_tol(tol, problem.dtype), np.int32(read_max_steps(solver, max_steps))
    if max_steps is None and hasattr(solver, "most_steps"):
        limit += (tol > 0) * np.int32(solver.most_steps - limit)
    return Rule(tol, limit)  # type: ignore[arg-type]


def require_suitable(solver: Any, problem: Problem) -> None:
    if problem.l1 is not None and not getattr(solver, "handles_l1", False):
        raise ValueError(
            f"{type(solver).__name__} cannot handle an L1 penalty, and l1 is not a concrete 0. "
            "Use Auto(), ProximalNewton() or FISTA()."
        )


def read_tol(tol: Any, dtype: np.dtype) -> Any:
    if tol is None:
        return dtype.type(DEFAULT_TOL[dtype])
    tol = as_numbers("tol", tol)
    if tol.shape != ():
        raise ValueError(f"tol must be one number, not shape {tol.shape}.")
    Checks().non_negative("tol", tol, "")
    return tol.astype(dtype)


def read_init(problem: Problem, init: Params | None) -> Params | None:
    """The bare weights and bias, in the problem's precision."""
    if init is None:
        return None
    size, width = problem.shape
    shape = (size - 1,) if width == 1 else (size - 1, width)
    weights, bias = as_numbers("init.weights", init.weights), as_numbers("init.bias", init.bias)
    if (weights.shape, bias.shape) != (shape, shape[1:]):
        raise ValueError(
            f"init has weights {weights.shape} and bias {bias.shape}, "
            f"but this fit needs {shape} and {shape[1:]}."
        )
    Checks().finite("init.weights", weights)
    Checks().finite("init.bias", bias)
    return Params(
        weights.astype(problem.dtype), (bias * problem.fit_intercept).astype(problem.dtype)
    )


@jit
def _run_traced(driver: Driver, init: Params | None) -> Fitted:
    run = data_parallel(partial(in_groups, group_size(driver.problem), _run_to_the_end))
    fitted = run(*lax.stop_gradient((driver, init)))
    return with_derivative(driver, init, fitted)


def _run_to_the_end(driver: Driver, init: Params | None) -> Fitted:
    driver = driver.summarized()
    run = driver.finish(driver.start(init), driver.rule.max_steps, driver.examine)
    invalid = run.watch.status == Status.INVALID_INPUT
    log = jax.tree.map(lambda ring: jnp.where(invalid, jnp.nan, ring), run.log)
    return driver.outcome(run.watch, run.step, run.point), log
