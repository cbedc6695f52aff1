"""What a fit costs beside its steps: import, compilation, memory, and growth with the rows.

Each figure comes from a fresh process. Memory is measured on Linux only.
"""

import multiprocessing
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np


def seconds_of(function: Callable, *arguments: Any, **options: Any) -> float:
    began = perf_counter()
    function(*arguments, **options)
    return perf_counter() - began


def noise(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, rng.logistic(size=n) < X[:, 0]


def import_seconds() -> float:
    import jax  # noqa: F401
    import optax  # noqa: F401

    return seconds_of(__import__, "jaxlogreg")


def first_call_seconds(shape: tuple[int, int], cache: str | None = None) -> float:
    import jax

    import jaxlogreg as jl

    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return seconds_of(jl.fit, *noise(*shape))


def compilations() -> int:
    import jax

    import jaxlogreg as jl

    events: list[str] = []

    def listen(event: str, duration_secs: float, **details: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    X, y = noise(900, 7)
    for l2, n in zip(np.logspace(-6, 1, 50), range(800, 900, 2), strict=True):
        jl.fit(X, y, l2=l2)
        jl.fit(X[:n], y[:n])
    return sum(name.endswith("backend_compile_duration") for name in events)


def resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def sparse_gigabytes() -> float:
    """The whole process's peak for a standardised fit of 1,000,000², with 50 million entries."""
    from scipy.sparse import csr_array

    import jaxlogreg as jl

    rng, n = np.random.default_rng(0), 1_000_000
    columns = rng.integers(n // 50, size=(n, 50), dtype=np.int32) + np.arange(
        0, n, n // 50, dtype=np.int32
    )
    X = csr_array(
        (rng.random(50 * n), columns.ravel(), np.arange(n + 1, dtype=np.int32) * 50), (n, n)
    )
    y = rng.logistic(size=n) < X @ rng.standard_normal(n)
    assert jl.fit(X, y, l2=0.1, standardize=True).converged
    return resident("VmHWM") / 1e9


def copies_of_x(on_device: bool) -> float:
    """The rise in resident memory during a second fit of 500,000 × 200, over the size of X."""
    import jax

    import jaxlogreg as jl

    X, y = noise(500_000, 200)
    with jax.enable_x64(True):
        data = jax.device_put(X).block_until_ready() if on_device else X
    jl.fit(data, y)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident("VmRSS")
    jl.fit(data, y)
    return (resident("VmHWM") - before) / X.nbytes


def tenfold_rows() -> float:
    import jaxlogreg as jl

    def typical(n: int) -> float:
        X, y = noise(n, 50)
        return median(seconds_of(jl.fit, X, y) for _ in range(7))

    return typical(2_000_000) / typical(200_000)


def fresh(function: Callable, *arguments: Any) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    def show(what: str, figure: str, target: str) -> None:
        print(f"{what:<58}{figure:>8}   target: {target}", flush=True)

    imported = median(fresh(import_seconds) for _ in range(5))
    show("Import, beyond JAX and optax", f"{imported:.2f} s", "0.15 s")
    for shape, target in ((891, 7), "1 s"), ((50_000, 40), "none"):
        what = "First call on {:,} × {}".format(*shape)
        first = median(fresh(first_call_seconds, shape) for _ in range(3))
        show(what, f"{first:.2f} s", target)
        with tempfile.TemporaryDirectory() as cache:
            cached = min(fresh(first_call_seconds, shape, cache) for _ in range(3))
        show(f"{what}, from JAX's persistent cache", f"{cached:.2f} s", "none")
    show("Compilations for 50 penalties and 50 row counts", f"{fresh(compilations)}", "3")
    if Path("/proc/self/clear_refs").exists():
        show(
            "Peak memory over X's size, NumPy input",
            f"{fresh(copies_of_x, False):.2f}",
            "1 + O(nK)",
        )
        show("Peak memory over X's size, JAX input", f"{fresh(copies_of_x, True):.2f}", "O(nK)")
        show(
            "Peak memory, sparse 1,000,000² with 50 million entries",
            f"{fresh(sparse_gigabytes):.1f} GB",
            "6 GB",
        )
    show("Time of 2,000,000 rows over that of 200,000", f"{fresh(tenfold_rows):.1f}", "12")


if __name__ == "__main__":
    main()
