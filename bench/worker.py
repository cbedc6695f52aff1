"""Time one contender on one problem, in a process of its own. It reports in JSON lines.

python -m bench.worker CONTENDER FOLDER OPTIMUM GAP CUTOFF_SECONDS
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

from bench.contenders import CONTENDERS, OURS, Contender, Fit

TOLERANCES = [factor * 10.0**-power for power in range(1, 14) for factor in (1, 0.3)]
# Some libraries' tolerances grow with the rows, so that even 0.1 may be far too tight.
LOOSER = [factor * 10.0**power for power in range(7) for factor in (0.3, 1)]
MARK = "report: "


class Attempt(NamedTuple):
    tol: float
    seconds: float
    gap: float


def objective(X: np.ndarray, y: np.ndarray, fit: Fit) -> float:
    """In NumPy float64, for labels from 0 to K - 1."""
    weights, bias = (np.asarray(part, np.float64) for part in fit)
    weights = weights.reshape(X.shape[1], -1)
    logits = X @ weights + bias
    if weights.shape[1] == 1:
        logits = np.c_[np.zeros(len(y)), logits]
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(y)), y]
    return float(losses.mean() + (weights**2).sum() / (2 * len(y)))


def report(**facts: Any) -> None:
    print(MARK + json.dumps(facts), flush=True)


def timed(
    contender: Contender, X: np.ndarray, y: np.ndarray, tol: float | None
) -> tuple[float, Fit]:
    fresh = contender.prepare(X), y.copy()
    report(event="begin", tol=tol)
    began = perf_counter()
    fit = contender.fit(*fresh, tol)
    seconds = perf_counter() - began
    report(event="end")
    return seconds, fit


def typical_time(
    contender: Contender, X: np.ndarray, y: np.ndarray, tol: float | None, once: float
) -> float:
    """The median of as many calls as fit in two seconds, from 3 to 301."""
    repeats = int(np.clip(2 / once, 3, 301))
    return median(timed(contender, X, y, tol)[0] for _ in range(repeats))


def main(name: str, folder: Path, optimum: float, gap: float, cutoff: float) -> None:
    warnings.simplefilter("ignore")
    contender = CONTENDERS[name]
    X, y = np.load(folder / "X.npy"), np.load(folder / "y.npy")
    facts: dict[str, Any] = {"version": f"{contender.package} {version(contender.package)}"}
    if name == OURS:
        import jaxlogreg  # noqa: F401  (The first call's time leaves out the import.)

        facts["first_call"], _ = timed(contender, X, y, None)
        facts["default_tol"] = typical_time(contender, X, y, None, timed(contender, X, y, None)[0])
    else:  # Imports and other one-off costs.
        timed(contender, *_one_row_of_each_class(X, y), 0.1)

    def attempt(tol: float) -> Attempt:
        seconds, fit = timed(contender, X, y, tol)
        return Attempt(tol, seconds, 1 - optimum / objective(X, y, fit))

    for tol in TOLERANCES:
        _, seconds, reached = last = attempt(tol)
        if reached <= gap:
            best = _loosened(last, attempt, gap) if tol == TOLERANCES[0] else last
            seconds = typical_time(contender, X, y, best.tol, best.seconds)
            return report(event="result", seconds=seconds, tol=best.tol, gap=best.gap, **facts)
        if cutoff < seconds < 1:  # One short call is too noisy to drop a peer on.
            seconds = min(timed(contender, X, y, tol)[0] for _ in range(3))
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


def _one_row_of_each_class(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.tile(np.unique(y, return_index=True)[1], 4)
    return np.arange(2.0 * len(rows), dtype=X.dtype).reshape(-1, 2) % 5, y[rows]


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(float, sys.argv[3:6]))
