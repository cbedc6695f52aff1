"""Race jaxlogreg against its peers, and write a table, JSON and a plot.

Each peer is installed with pip, into an environment of its own, the first time it is needed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from bench import report
from bench.contenders import CONTENDERS, ENVIRONMENTS, OUR_OTHERS, OURS
from bench.floors import floor_seconds
from bench.objectives import Task
from bench.worker import MARK
from bench.workloads import WORKLOADS, own_arrays, own_table

ROOT = Path(__file__).parent.parent
GAP = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-6}
PATH_GAP = 1e-4
# A peer is dropped once a call takes this many times as long as the fastest so far.
SLOWER = 1.5
# For a first call, which may import, and in our case compiles for the problem's shape.
GRACE_SECONDS = 5
OUR_GRACE_SECONDS = 40


def python_of(environment: str | None, options: argparse.Namespace) -> Path:
    """The environment's interpreter, which is set up if need be."""
    if environment is None:
        return Path(sys.executable)
    home = options.environments.resolve() / environment
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    record, wanted = home / "installed.txt", "\n".join(ENVIRONMENTS[environment])
    if not record.exists() or record.read_text() != wanted:
        tqdm.write(f"Installing {environment} in {home}", sys.stderr)
        for command in (
            [options.peer_python, "-m", "venv", "--clear", home],
            [python, "-m", "pip", "install", *ENVIRONMENTS[environment]],
        ):
            subprocess.run(command, check=True, capture_output=True, text=True)
        record.write_text(wanted)
    return python


def run_worker(command: list, cutoff: float, show: Callable[[str], Any]) -> dict[str, Any]:
    """The worker's result. It is killed if one call overruns the cutoff."""
    overran, last_line, timer = threading.Event(), "", None
    grace = OUR_GRACE_SECONDS if OURS in command else GRACE_SECONDS
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, **pipes) as worker:
        assert worker.stdout is not None

        def stop() -> None:
            overran.set()
            worker.kill()

        try:
            for line in worker.stdout:
                if not line.startswith(MARK):
                    last_line = line.strip() or last_line
                    continue
                if timer is not None:
                    timer.cancel()
                message = json.loads(line.removeprefix(MARK))
                event = message.pop("event")
                if event == "result":
                    return message
                if event == "begin" and cutoff > 0.1:  # Else this would disturb the timing.
                    show(f"tol {message['tol']}")
                if event == "begin":
                    timer = threading.Timer(cutoff + grace, stop)
                    timer.start()
        finally:
            if timer is not None:
                timer.cancel()
            worker.kill()
    return {"note": f"over {cutoff:.3g} s" if overran.is_set() else f"failed: {last_line}"}


def race(name: str, task: Task, options: argparse.Namespace) -> dict[str, Any]:
    X = task.X if task.X.dtype in GAP else task.X.astype(np.float64)
    labels, y = np.unique(task.y, return_inverse=True)
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError("The labels are fractions, and most peers take only classes.")
    task = task._replace(X=np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X, y=y.ravel())
    best = CONTENDERS[OURS].fit(
        task._replace(X=X.astype(np.float64, copy=False), folds=None), 1e-11
    )
    optimum = task.objectives(best)
    gap = GAP[X.dtype] if len(optimum) == 1 else PATH_GAP
    peers = [peer for peer in options.peers if CONTENDERS[peer].suits(task)]
    results: dict[str, dict[str, Any]] = {}
    cutoff = options.max_seconds
    with (
        tempfile.TemporaryDirectory() as folder,
        tqdm([OURS, *peers], name, unit="contender") as bar,
    ):
        task.save(Path(folder))
        np.save(Path(folder, "optimum.npy"), optimum)
        for contender in bar:
            bar.set_postfix_str(contender)
            try:
                python = python_of(CONTENDERS[contender].environment, options)
            except subprocess.CalledProcessError as error:
                results[contender] = {
                    "note": f"not installed: {error.stderr.strip().splitlines()[-1]}"
                }
                continue
            if contender in OUR_OTHERS:  # Which matter only where they beat `Auto`.
                cutoff = SLOWER * results[OURS].get("seconds", options.max_seconds)
            command = [
                python,
                "-m",
                "bench.worker",
                contender,
                folder,
                gap,
                cutoff,
                options.repeat_seconds,
            ]
            results[contender] = run_worker(command, cutoff, partial(_show, bar, contender))
            if OURS not in contender:
                cutoff = min(cutoff, SLOWER * results[contender].get("seconds", np.inf))
    return {
        "shape": X.shape,
        "dtype": X.dtype.name,
        "gap": gap,
        "optimum": optimum[-1],
        "floor": floor_seconds(task, results[OURS].get("passes", 0)),
        "results": results,
    }


def _show(bar: Any, contender: str, text: str) -> None:
    bar.set_postfix_str(f"{contender}, {text}")


def choose(options: argparse.Namespace) -> tuple[dict[str, Callable[[], Task]], dict[str, str]]:
    """The loaders of the workloads that can run, and why the others cannot."""
    loaders: dict[str, Callable[[], Task]] = {}
    left_out = {}
    for name in options.workloads or ([] if options.own else WORKLOADS):
        load, files, _ = WORKLOADS[name]
        missing = [file for file in files if not (options.data and (options.data / file).exists())]
        if missing:
            left_out[name] = f"needs {' and '.join(missing)} under --data or JAXLOGREG_DATA"
        else:
            loaders[name] = partial(load, *(options.data / file for file in files))
    for path in options.own:
        is_arrays = path.suffix == ".npz"
        loaders[str(path)] = (
            partial(own_arrays, path) if is_arrays else partial(own_table, path, options.label)
        )
    return loaders, left_out


def add_places(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--environments", type=Path, default=ROOT / "bench/.peers", help="where peers are put")
    add("--peer-python", default=sys.executable, help="for peers that are not installed yet")
    add("--out", type=Path, default=ROOT / "bench/results", help="the folder for the results")


def main(arguments: list[str] | None = None) -> None:
    peers = [name for name in CONTENDERS if OURS not in name]
    parser = argparse.ArgumentParser("python -m bench.peers", description=__doc__)
    add = parser.add_argument
    add(
        "--workloads",
        nargs="+",
        choices=list(WORKLOADS),
        help="default: all, unless --own is given",
    )
    add(
        "--data",
        type=Path,
        default=os.environ.get("JAXLOGREG_DATA") or None,
        help="the public data's folder",
    )
    add(
        "--own",
        type=Path,
        nargs="+",
        default=[],
        help="your data: CSV, Parquet, or .npz with X and y",
    )
    add("--label", default="y", help="the column of labels in your table (default: y)")
    add("--peers", nargs="*", choices=peers, default=peers, metavar="PEER", help=f"of {peers}")
    add("--repeat-seconds", type=float, default=2, help="for the calls that give a median")
    add("--max-seconds", type=float, default=120, help="for one call (default: 120)")
    add_places(parser)
    options = parser.parse_args(arguments)

    loaders, left_out = choose(options)
    races = {}
    for name, load in loaders.items():
        try:
            races[name] = race(name, load(), options)
        except (OSError, ValueError) as error:
            left_out[name] = str(error)
        report.write(races, left_out, options.out)  # After each, so that Ctrl-C loses little.
    print(report.table(races, left_out))
    if races:
        print(f"Wrote peers.md, peers.json and peers.png in {options.out}")
    if not races or loaders.keys() & left_out.keys():
        sys.exit(1)


if __name__ == "__main__":
    main()
