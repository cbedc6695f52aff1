"""A file of 100 columns that is never held in memory, beside scikit-learn's `partial_fit`.

Each contender runs in a fresh process. Memory is measured on Linux only.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy.special import expit

from bench.overheads import fresh, resident

COLUMNS = 100
BATCH = 2**15


class Timed(NamedTuple):
    coefficients: np.ndarray
    seconds: float
    passes: int
    peak_bytes: float


def write(folder: Path, gigabytes: float, dtype: Any) -> None:
    """Neighbours are correlated 0.9. Logits have mean -1 and standard deviation 2."""
    n = int(gigabytes * 1e9 / COLUMNS / np.dtype(dtype).itemsize)
    rng, places = np.random.default_rng(0), np.arange(COLUMNS)
    mixing = np.linalg.cholesky(0.9 ** np.abs(places - places[:, None])).T.astype(dtype)
    weights = rng.standard_normal(COLUMNS)
    weights *= 2 / np.linalg.norm(mixing @ weights)
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", dtype, (n, COLUMNS))
    y = np.empty(n, bool)
    for start in range(0, n, BATCH):
        rows = rng.standard_normal((min(BATCH, n - start), COLUMNS), np.float32) @ mixing
        X[start : start + BATCH] = rows
        y[start : start + BATCH] = rng.logistic(size=len(rows)) < rows @ weights - 1
    X.flush()
    np.save(folder / "y.npy", y)


def batches(folder: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    y, mapped = np.load(folder / "y.npy"), np.load(folder / "X.npy", mmap_mode="r")
    with (folder / "X.npy").open("rb") as file:
        file.seek(mapped.offset)
        for start in range(0, len(y), BATCH):
            X = np.fromfile(file, mapped.dtype, BATCH * COLUMNS).reshape(-1, COLUMNS)
            yield X, y[start : start + BATCH]


def peak() -> float:
    return resident("VmHWM") if Path("/proc/self/status").exists() else np.nan


def ours(folder: Path, as_map: bool) -> Timed:
    import jaxlogreg as jl
    from jaxlogreg.fitting.streams import Stream

    X, y = np.load(folder / "X.npy", mmap_mode="r"), np.load(folder / "y.npy")
    X, labels = (X, y) if as_map else (lambda: batches(folder), None)
    with mock.patch.object(Stream, "_pass", autospec=True, side_effect=Stream._pass) as passes:
        began = perf_counter()
        result = jl.fit(X, labels, l2=1 / len(y))
        seconds = perf_counter() - began
    if not result.converged:
        raise RuntimeError("The fit did not converge, so its time means nothing.")
    return Timed(
        np.r_[result.params.weights, result.params.bias], seconds, passes.call_count, peak()
    )


def theirs(folder: Path, passes: int, **settings: Any) -> Timed:
    from sklearn.linear_model import SGDClassifier

    n = len(np.load(folder / "y.npy"))
    model, began = (
        SGDClassifier("log_loss", alpha=1 / n, random_state=0, **settings),
        perf_counter(),
    )
    for _ in range(passes):
        for X, y in batches(folder):
            model.partial_fit(X, y, classes=[False, True])
    return Timed(np.r_[model.coef_[0], model.intercept_], perf_counter() - began, passes, peak())


def averaged(folder: Path, passes: int) -> Timed:
    return theirs(folder, passes, average=True, learning_rate="constant", eta0=3e-4)


def gaps(folder: Path, fits: list[Timed]) -> np.ndarray:
    """In NumPy float64. The optimum is a Newton step from the first fit."""
    thetas, n = np.array([fit.coefficients for fit in fits], float).T, 0
    l2 = np.r_[np.ones(COLUMNS), 0]
    values, gradient, hessian = l2 @ thetas**2 / 2, l2 * thetas[:, 0], np.diag(l2)
    for X, y in batches(folder):
        design, n = np.c_[X, np.ones(len(y))], n + len(y)
        logits = design @ thetas
        p = expit(logits[:, 0])
        values += np.logaddexp(0, np.where(y[:, None], -logits, logits)).sum(0)
        gradient += (p - y) @ design
        hessian += design.T * (p * (1 - p)) @ design
    return (values - values[0] + gradient @ np.linalg.solve(hessian, gradient) / 2) / values


def table(gigabytes: float, dtype: str, within: Path | None) -> str:
    from bench.report import duration, markdown

    with tempfile.TemporaryDirectory(dir=within) as name:
        folder = Path(name)
        write(folder, gigabytes, dtype)
        fits: dict[str, Any] = {
            "fit, from a memory map": fresh(ours, folder, True),
            "fit, from a function": fresh(ours, folder, False),
            "partial_fit": fresh(theirs, folder, 1),
            "partial_fit, averaged at a rate of 0.0003": fresh(averaged, folder, 1),
            "The same, for longer": fresh(averaged, folder, 4),
        }
        found = gaps(folder, list(fits.values()))
    rows = [["Method", "Time", "Passes", "Peak memory", "Gap"]]
    for (name, fit), gap in zip(fits.items(), found, strict=True):
        memory = f"{fit.peak_bytes / 1e9:.2f} GB"
        rows.append(
            [name, duration(fit.seconds), str(fit.passes), memory, f"{max(gap, 1e-16):.0e}"]
        )
    return markdown(rows)


def main() -> None:
    from bench.report import machine

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10.0)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--folder", type=Path, help="on a disk with room for the file")
    options = parser.parse_args()
    print(machine(), table(options.gigabytes, options.dtype, options.folder), sep="\n\n")


if __name__ == "__main__":
    main()
