"""Time one contender on one problem, in a process of its own. It reports in JSON lines.

python -m bench.worker CONTENDER FOLDER GAP CUTOFF_SECONDS REPEAT_SECONDS
"""

import json
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bench.contenders import CONTENDERS, OURS, Contender, copy
from bench.objectives import Fit, Task

TOLERANCES = [factor * 10.0**-power for power in range(1, 14) for factor in (1, 0.3)]
# Some libraries' tolerances grow with the rows, so that even 0.1 may be far too tight.
LOOSER = [factor * 10.0**power for power in range(7) for factor in (0.3, 1)]
MARK = "report: "


class Attempt(NamedTuple):
    tol: float
    seconds: float
    gap: float
    passes: float


def report(**facts: Any) -> None:
    print(MARK + json.dumps(facts), flush=True)


def _fresh(contender: Contender, task: Task) -> Any:
    """In the task's own form, unless the contender has one that it needs."""
    if sparse.issparse(task.X) or task.form in (None, "array") or contender.prepare is not copy:
        return contender.prepare(task.X)
    if task.form == "Fortran":
        return np.array(task.X, order="F")
    import pandas as pd

    return pd.DataFrame(
        np.array(task.X, order="F"), columns=[f"x{j}" for j in range(task.X.shape[1])], copy=False
    )


def timed(contender: Contender, task: Task, tol: float | None) -> tuple[float, Fit]:
    fresh = task._replace(X=_fresh(contender, task), y=task.y.copy())
    report(event="begin", tol=tol)
    began = perf_counter()
    fit = contender.fit(fresh, tol)
    seconds = perf_counter() - began
    report(event="end")
    return getattr(fit, "seconds", seconds), fit


def typical_time(
    contender: Contender, task: Task, tol: float | None, once: float, budget: float
) -> float:
    """The median of as many calls as fit in the budget, from 3 to 301."""
    repeats = int(np.clip(budget / once, 3, 301 if contender.package else 5))
    return median(timed(contender, task, tol)[0] for _ in range(repeats))


def main(name: str, folder: Path, gap: float, cutoff: float, budget: float) -> None:
    warnings.simplefilter("ignore")
    contender = CONTENDERS[name]
    task, optimum = Task.load(folder), np.load(folder / "optimum.npy")
    facts: dict[str, Any] = {}
    if contender.package:
        facts["version"] = f"{contender.package} {version(contender.package)}"
    if name == OURS:
        import jaxlogreg  # noqa: F401  (The first call's time leaves out the import.)

        facts["first_call"], _ = timed(contender, task, None)
        facts["default_tol"] = typical_time(
            contender, task, None, timed(contender, task, None)[0], budget
        )
    elif OURS in name:  # It compiles for the shape, which no cutoff should count.
        contender.fit(task._replace(X=_fresh(contender, task)), 1e-2)
    elif contender.package:  # Imports and other one-off costs.
        contender.fit(_tiny(task, contender), 0.1)

    def attempt(tol: float) -> Attempt:
        seconds, fit = timed(contender, task, tol)
        reached = (1 - optimum / task.objectives(fit)).max()
        return Attempt(tol, seconds, float(reached), float(getattr(fit, "passes", 0)))

    for tol in TOLERANCES:
        _, seconds, reached, _ = last = attempt(tol)
        if reached <= gap:
            best = _loosened(last, attempt, gap) if tol == TOLERANCES[0] else last
            seconds = typical_time(contender, task, best.tol, best.seconds, budget)
            return report(event="result", **best._replace(seconds=seconds)._asdict(), **facts)
        if cutoff < seconds < 1:  # One short call is too noisy to drop a peer on.
            seconds = min(timed(contender, task, tol)[0] for _ in range(3))
        if seconds > cutoff:  # A tighter tolerance could only be slower.
            return report(event="result", note=f"over {cutoff:.3g} s", **facts)
    return report(event="result", note=f"stops at a gap of {reached:.0e}", **facts)


def _loosened(best: Attempt, attempt: Callable[[float], Attempt], gap: float) -> Attempt:
    for tol in LOOSER:
        looser = attempt(tol)
        if not looser.gap <= gap:
            break
        best = best if looser.gap == best.gap else looser
    return best


def _tiny(task: Task, contender: Contender) -> Task:
    """A problem of the same kind, on which libraries that compile do so."""
    y = np.tile(np.unique(task.y)[:3], 8)
    X = np.arange(2.0 * len(y), dtype=task.X.dtype).reshape(-1, 2) % 5 + y[:, None].astype(
        task.X.dtype
    )
    X = contender.prepare(sparse.csr_matrix(X) if sparse.issparse(task.X) else X)
    return Task(X, y, task.l1)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(float, sys.argv[3:6]))
