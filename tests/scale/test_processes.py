"""Real processes, on the loopback address."""

import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogreg as jl
from tests.reference import make_data

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
ON_CPU = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
WORKER = """
import json, sys
import jax, numpy as np, pandas as pd
import jaxlogreg as jl
from tests.reference import make_data

address, process = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, process, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
X, y = make_data(301, 3, "softmax")
own = np.split(np.argsort(y), [60])[process]
frame = pd.DataFrame(X[own], columns=["a", "b", "c"])
balanced = {"l2": 0.1, "standardize": True, "class_weight": "balanced", "solver": jl.LBFGS()}
cases = {
    "numbers": lambda: jl.fit(jl.shard(X[own], 10 * y[own]), **balanced),
    "empty": lambda: jl.fit(jl.shard(X[: 301 * process], y[: 301 * process] > 0), l1=0.01),
    "nan": lambda: jl.shard(frame.mask((frame > 2) & (process == 1)), y[own]),
    "short": lambda: jl.shard(frame, y[own][process:]),
    "columns": lambda: jl.shard(frame.iloc[:, :: 1 - 2 * process], y[own]),
    "settings": lambda: jl.fit(jl.shard(frame, y[own]), l2=-1.0 * process),
    "label": lambda: jl.fit(jl.shard(frame, y[own]), classes=[0, 1]),
}
found = {}
for name, case in cases.items():
    try:
        params = case().params
        found[name] = params.classes, params.weights.tolist()
    except ValueError as error:
        found[name] = str(error)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    commands = ([sys.executable, "-c", WORKER, address, process] for process in "01")
    workers = [subprocess.Popen(c, cwd=ROOT, env=ON_CPU, stdout=subprocess.PIPE) for c in commands]
    try:
        first, second = (worker.communicate(timeout=200)[0].splitlines()[-1] for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert first == second
    return json.loads(first)


def test_all_get_the_model_of_all_rows(found):
    X, y = make_data(301, 3, "softmax")
    expected = jl.fit(X, y, l2=0.1, standardize=True, class_weight="balanced").params
    assert found["numbers"][0] == [0, 10, 20]
    assert_allclose(found["numbers"][1], expected.weights, atol=1e-5)
    assert found["empty"][0] == [False, True]
    assert_allclose(found["empty"][1], jl.fit(X, y > 0, l1=0.01).params.weights, atol=1e-7)


def test_bad_input_in_one_fails_all_with_its_cause(found):
    assert found["nan"].startswith("In process 1: X is nan at row")
    assert found["short"].startswith("In process 1: X has 241 rows, but y")
    assert "differ in X's columns" in found["columns"]
    assert "differ in l2" in found["settings"]
    assert "y is 2 at row" in found["label"]


def test_the_example():
    example = ROOT / "examples/many_machines.py"
    run = subprocess.run(
        [sys.executable, example],
        env=ON_CPU,
        capture_output=True,
        text=True,
        timeout=200,
        check=True,
    )
    models = [line for line in run.stdout.splitlines() if line.startswith("  ('ham', 'spam') ")]
    assert len(models) == 2
    assert models[0] == models[1]
    X, y = runpy.run_path(example)["own_rows"](0, 1)
    expected = jl.fit(X, y, l2=0.001, standardize=True).params.weights
    assert_allclose(json.loads(models[0].partition(") ")[2]), expected, atol=1e-5)
    assert np.char.count(run.stdout, "rows of ['ham']: CONVERGED") == 1
