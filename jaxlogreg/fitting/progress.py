"""Running the compiled loop in stretches, between which Python shows progress and sees Ctrl-C."""

from contextlib import ExitStack, nullcontext
from time import perf_counter
from typing import Any

import jax
import numpy as np

from jaxlogreg.solvers import costs
from jaxlogreg.solvers.auto import Auto, is_small
from jaxlogreg.solvers.control import on_host
from jaxlogreg.solvers.driver import Driver, Log, Outcome
from jaxlogreg.solvers.newton import Newton
from jaxlogreg.solvers.proximal_newton import ProximalNewton
from jaxlogreg.solvers.stopping import DUE, RUNNING

RING = 128
"""The history's capacity between two stretches. Fixed, so that `max_steps` compiles nothing."""

# Each stretch touches fresh memory, which on CPU can cost as much as a step.
_STRETCH_SECONDS = 0.8
_FIRST_STRETCH_WORK = 1e10


def run_from_host(driver: Driver, init: Any, progress: bool | None) -> tuple[Outcome, Log | None]:
    """The outcome and the whole history, on the host."""
    with jax.disable_jit() if driver.problem.matrix.on_host else nullcontext():
        return _run(driver, init, progress)


def _run(driver: Driver, init: Any, progress: bool | None) -> tuple[Outcome, Log | None]:
    if (
        not progress
        and isinstance(driver.solver, Auto | Newton | ProximalNewton)
        and is_small(driver.problem)
    ):
        outcome, log = jax.tree.map(np.asarray, _sprint(driver, init))
        status, steps = outcome.counts.tolist()
        if status not in (RUNNING, DUE):  # Else start again below, which is rare and cheap.
            return outcome, jax.tree.map(lambda ring: ring[: steps + 1], log)

    driver = driver.summarized()
    run = driver.start(init)
    pieces: list[Log] = []
    recorded = 0
    stretch = _FIRST_STRETCH_WORK / costs.gradient_step(driver.problem)
    if isinstance(driver.solver, Auto):  # Whose steps are known to cost about that.
        stretch *= 15
    with Bar(int(driver.rule.max_steps), progress) as bar:
        while True:
            status, step = map(int, on_host((run.watch.status, run.step)))
            if run.log is not None and recorded <= step:
                slots = np.arange(recorded, step + 1) % RING
                pieces.append(jax.tree.map(lambda ring, at=slots: ring[at], on_host(run.log)))
                recorded = step + 1
            bar.show(step, run.point.value)
            if status == DUE:
                run = driver.examine(run)
            elif status == RUNNING:
                began = perf_counter()
                limit = RING if run.log is not None else 2**20
                run = driver.advance(run, np.int32(step + np.clip(stretch, 1, limit)))
                stretch = _STRETCH_SECONDS * (int(run.step) - step) / (perf_counter() - began)
            else:
                break
    log = jax.tree.map(lambda *parts: np.concatenate(parts), *pieces) if pieces else None
    return on_host(driver.outcome(run.watch, run.step, run.point)), log


@jax.jit
def _sprint(driver: Driver, init: Any) -> tuple[Outcome, Log | None]:
    """A small problem's whole fit in one call, since each call costs as much as a step."""
    driver = driver.summarized()
    run = driver.advance(driver.start(init), RING - 1)
    return driver.outcome(run.watch, run.step, run.point), run.log


class Bar(ExitStack):
    """A progress bar. Unless it is asked for, it waits for a second and for a terminal."""

    def __init__(self, total: int, wanted: bool | None, unit: str = "step") -> None:
        super().__init__()
        self.total, self.wanted, self.began = total, wanted, perf_counter()
        self.unit = unit
        self.bar: Any = None

    def show(self, step: int, objective: Any) -> None:
        if self.bar is None:
            if not (self.wanted or (self.wanted is None and perf_counter() > self.began + 1)):
                return
            from tqdm.auto import tqdm  # Slow to import, and most fits never get here.

            disable = False if self.wanted else None
            bar = tqdm(total=self.total, initial=step, unit=self.unit, leave=False, disable=disable)
            self.bar = self.enter_context(bar)
        self.bar.set_postfix_str(f"objective {float(objective):.8g}", refresh=False)
        self.bar.update(step - self.bar.n)
