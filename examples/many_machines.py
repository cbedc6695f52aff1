"""One model from rows that no single process holds.

    python examples/many_machines.py

That starts two processes on this machine. On a cluster, run this on each machine instead:

    python examples/many_machines.py FIRST_HOST:PORT NUMBER_OF_MACHINES THIS_MACHINE

The port has no authentication, so keep it on a private network.
"""

import socket
import subprocess
import sys

import jax
import numpy as np

import jaxlogreg as jl


def own_rows(process, count):
    """Stands in for reading this machine's files. The shares are unequal, and sorted by class."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 5)) * [1, 10, 100, 1, 1]
    y = np.where(rng.logistic(size=len(X)) < X[:, 0] - X[:, 1] / 10 - 1, "spam", "ham")
    edges = (len(X) * np.linspace(0, 1, count + 1) ** 2).astype(int)
    rows = np.argsort(y)[edges[process] : edges[process + 1]]
    return X[rows], y[rows]


def work(address, count, process):
    jax.distributed.initialize(
        address,
        count,
        process,
        coordinator_bind_address=address,  # By default it listens on every interface.
        cluster_detection_method="deactivate",
    )
    X, y = own_rows(process, count)
    result = jl.fit(jl.shard(X, y), l2=0.001, standardize=True)
    heading = f"Process {process}, with {len(X):,} rows of {np.unique(y)}: {result.status}"
    model = f"{result.params.classes} {result.params.weights.round(8).tolist()}"
    # One write, so that the processes' lines cannot run into each other.
    print(f"{heading}\n  {model}\n", end="", flush=True)


def start_two():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    commands = ([sys.executable, __file__, address, "2", process] for process in "01")
    workers = list(map(subprocess.Popen, commands))
    sys.exit(any([worker.wait() for worker in workers]))  # noqa: C419


if __name__ == "__main__":
    if len(sys.argv) == 1:
        start_two()
    elif len(sys.argv) == 4:
        work(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    else:
        sys.exit(__doc__)
