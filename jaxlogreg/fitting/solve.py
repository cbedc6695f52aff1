"""`solve`: one solver on one `Problem`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogreg.fitting.checks import Checks, as_numbers
from jaxlogreg.fitting.precision import precision, settled
from jaxlogreg.fitting.progress import RING, run_from_host
from jaxlogreg.fitting.result import History, Result
from jaxlogreg.fitting.sealed import sealed
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.params import Params, from_coefficients
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.control import is_traced, when
from jaxlogreg.solvers.driver import Driver, Log, Outcome, Run
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.solver import Solver
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.stopping import DUE, RUNNING, Rule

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
) -> Result:
    """The part of `fit` that follows `make_problem`. The arguments mean the same.

    It reports through the status alone, attaches no family, labels or names to the parameters,
    and returns NumPy arrays unless it is traced.
    """
    if monitor is not None and not history:
        raise ValueError("monitor is recorded in the history, so it needs history=True.")
    max_steps = read_max_steps(solver, max_steps)
    with precision(problem.dtype):
        rule = Rule(read_tol(tol, problem.dtype), np.int32(max_steps))  # type: ignore[arg-type]
        init = read_init(problem, init)
        driver = Driver(problem, Driver.box(solver), rule, monitor, RING if history else 0)
        outcome = None
        if not is_traced(problem, solver, rule, init):
            # Inside the caller's `jit` even concrete arguments give tracers. Then go on below.
            with suppress(
                jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError
            ):
                outcome, log = run_from_host(driver, init, progress)
                code, steps = outcome.counts.tolist()
                status: Any = Status(code)
        if outcome is None:
            boxed = jax.tree.map(settled, driver.boxed_solver)
            driver = replace(driver, boxed_solver=boxed, capacity=(max_steps + 1) * history)
            outcome, log = _run_traced(driver, init)
            status, steps = outcome.counts
        params = from_coefficients(outcome.coefficients)
        objective, gap, passes = outcome.measures
        return Result(
            params, status, steps, objective, gap, passes, None if log is None else _history(log)
        )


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


@jax.custom_jvp
@jax.jit
def _run_traced(driver: Driver, init: Params | None) -> tuple[Outcome, Log | None]:
    return sealed(driver.problem.dtype, _run_to_the_end, driver, init)


def _run_to_the_end(driver: Driver, init: Params | None) -> tuple[Outcome, Log | None]:
    driver = driver.summarized()

    def stretch(run: Run) -> Run:
        run = driver.advance(run, driver.rule.max_steps)
        return when(run.watch.status == DUE, driver.examine, run)

    run = lax.while_loop(lambda run: run.watch.status == RUNNING, stretch, driver.start(init))
    invalid = run.watch.status == Status.INVALID_INPUT
    log = jax.tree.map(lambda ring: jnp.where(invalid, jnp.nan, ring), run.log)
    return driver.outcome(run.watch, run.step, run.point), log


@_run_traced.defjvp
def _refuse_derivative(primals: tuple, tangents: tuple) -> Any:
    # Differentiating the iterations would give a plausible number that is not the optimum's.
    raise NotImplementedError(
        "A fit cannot be differentiated. Wrap its arguments in jax.lax.stop_gradient."
    )
