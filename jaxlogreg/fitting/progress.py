"""Running the compiled loop in stretches, between which Python shows progress and sees Ctrl-C."""

from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.fitting.bar import Bar
from jaxlogreg.fitting.checkpoints import Keeper
from jaxlogreg.matrices.sharded import Sharded
from jaxlogreg.model.loops import jit
from jaxlogreg.solvers import costs
from jaxlogreg.solvers.auto import Auto, first_try
from jaxlogreg.solvers.control import on_host
from jaxlogreg.solvers.driver import Driver, Log, Outcome, Run
from jaxlogreg.solvers.newton import Newton
from jaxlogreg.solvers.proximal_newton import ProximalNewton
from jaxlogreg.solvers.quick_bounds import Bound, quick_bounds
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.stopping import DUE, RUNNING

RING = 128
"""The history's capacity between two stretches. Fixed, so that `max_steps` compiles nothing."""

# Each stretch touches fresh memory, which on CPU can cost as much as a step.
_STRETCH_SECONDS = 0.8
_FIRST_STRETCH_WORK = 1e10

# In place, since the state holds a few numbers for every row.
_advance = jit(Driver.advance, donate_argnums=1)


def run_from_host(
    driver: Driver, init: Any, progress: bool | None, keeper: Keeper | None
) -> tuple[Outcome, Log | None]:
    """The outcome and the whole history, on the host."""
    with driver.problem.matrix.readable():
        return _run(driver, init, progress, keeper)


def _run(
    driver: Driver, init: Any, progress: bool | None, keeper: Keeper | None
) -> tuple[Outcome, Log | None]:
    run = None
    if _is_brief(driver) and not (progress or keeper):
        may_try = isinstance(driver.solver, Auto) and driver.rule.tol > 0
        plain = first_try(driver.problem) if may_try else None
        sprinter = replace(driver, boxed_solver=Driver.box(plain)) if plain else driver
        outcome, log, run = _sprint(sprinter, init, quick_bounds(driver.problem))
        outcome, log = jax.tree.map(np.asarray, (outcome, log))
        status, steps = outcome.counts.tolist()
        if status not in (RUNNING, DUE) and (not plain or status == Status.CONVERGED):
            return outcome, jax.tree.map(lambda ring: ring[: steps + 1], log)
        run = None if plain else run

    driver = driver.summarized()
    if run is not None and status == DUE:
        run = driver.examine(run, has_begun=True)
    run, pieces = (keeper and keeper.resume(driver, init)) or (run or driver.start(init), [])
    recorded = sum(len(piece.measures) for piece in pieces)
    seconds = min(_STRETCH_SECONDS, keeper.checkpoint.seconds) if keeper else _STRETCH_SECONDS
    stretch = _FIRST_STRETCH_WORK / costs.gradient_step(driver.problem) * seconds / _STRETCH_SECONDS
    if isinstance(driver.solver, Auto):  # Whose steps are known to cost about that.
        stretch *= 15
    limit = 1 if driver.problem.matrix.on_host else RING if run.log is not None else 2**20
    forecast = _Forecast(int(driver.rule.max_steps), float(driver.rule.tol))
    with Bar(forecast.max_steps, progress) as bar:
        while True:
            status, step = map(int, on_host((run.watch.status, run.step)))
            if run.log is not None and recorded <= step:
                slots = np.arange(recorded, step + 1) % RING
                pieces.append(jax.tree.map(lambda ring, at=slots: ring[at], on_host(run.log)))
                recorded = step + 1
            if keeper:
                keeper.keep(run, pieces, is_last=status not in (DUE, RUNNING))
            if bar.is_due:
                bar.show(step, run.point.value, forecast.last_step(run))
            if status == DUE:
                run = driver.examine(run)
            elif status == RUNNING:
                began = perf_counter()
                run = _advance(driver, run, np.int32(step + np.clip(stretch, 1, limit)))
                if jax.process_count() == 1:  # Else all must pause at the same step.
                    stretch = seconds * (int(run.step) - step) / (perf_counter() - began)
            else:
                break
    log = jax.tree.map(lambda *parts: np.concatenate(parts), *pieces) if pieces else None
    return on_host(driver.outcome(run.watch, run.step, run.point)), log


def _is_brief(driver: Driver) -> bool:
    problem, solver = driver.problem, driver.solver
    if problem.matrix.on_host or isinstance(problem.matrix, Sharded):
        return False
    if isinstance(solver, Auto):
        return costs.gradient_step(problem) <= costs.BRIEF_STEP
    return isinstance(solver, Newton | ProximalNewton) and costs.is_small(problem)


@partial(jit, static_argnums=2)
def _sprint(
    driver: Driver, init: Any, bounds: tuple[Bound, ...]
) -> tuple[Outcome, Log | None, Run | None]:
    """A brief fit in one call, since each call costs as much as a step.

    If it does not finish, a small one is cheaper to start again than to hand on.
    """
    driver = driver.summarized()
    run = driver.finish(
        driver.start(init), jnp.int32(RING - 1), partial(driver.examine_quickly, bounds)
    )
    outcome = driver.outcome(run.watch, run.step, run.point)
    return outcome, run.log, None if costs.is_small(driver.problem) else run


@dataclass
class _Forecast:
    """Where the steps will end, if they go on gaining digits as they just did."""

    max_steps: int
    tol: float
    step: int = 0
    estimate: float = np.inf
    end: int | None = None

    def last_step(self, run: Run) -> int:
        step, estimate = int(run.step), float(run.watch.estimate)
        goal = self.tol * abs(float(run.point.value))
        if goal > 0 and 0 < estimate < self.estimate < np.inf:
            pace = np.log(self.estimate / estimate) / (step - self.step)
            self.end = step + int(np.ceil(np.log(estimate / goal) / pace))
        self.step, self.estimate = step, estimate
        return min(self.max_steps, max(self.end or self.max_steps, step + 1))
