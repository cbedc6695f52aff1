import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

import jaxlogreg as jl
from jaxlogreg.fitting import checkpoints, streams
from tests.reference import make_data

X, Y = make_data(300, 4)
SGD = jl.Optax(optax.sgd(0.1), 32)
WORKER = """
import os, signal, sys
import numpy as np, optax
import jaxlogreg as jl
from tests.reference import make_data

folder, name, last_write = sys.argv[1:]
writes, savez = [], np.savez

def savez_until_killed(file, **arrays):
    writes.append(savez(file, **arrays))
    if len(writes) == int(last_write):
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)

np.savez = savez_until_killed
solver = {"sgd": jl.Optax(optax.adam(0.01), 32), "lbfgs": jl.LBFGS()}[name]
checkpoint = jl.Checkpoint(f"{folder}/fit", seconds=0) if last_write != "-1" else None
X, y = make_data(3000, 30, correlation=0.99)
result = jl.fit(X, y, solver=solver, tol=0, max_steps=300, checkpoint=checkpoint)
np.savez = savez
jl.save(f"{folder}/{'unbroken' if checkpoint is None else 'resumed'}", result)
print(len(writes))
"""


def assert_identical(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="It needs SIGKILL")
@pytest.mark.parametrize("name", ["sgd", "lbfgs"])
def test_killed_during_a_write_and_between_writes(tmp_path, name):
    def start(last_write):
        command = [sys.executable, "-c", WORKER, tmp_path, name, str(last_write)]
        return subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)

    with start(-1) as unbroken, start(7) as writing:
        assert (unbroken.wait(), writing.wait()) == (0, -signal.SIGKILL)
    assert len(list(tmp_path.glob(".*.part"))) == 1
    before = (tmp_path / "fit").read_bytes()
    with start(0) as running:
        while (tmp_path / "fit").read_bytes() == before and running.poll() is None:
            time.sleep(0.005)
        running.kill()
    assert running.returncode == -signal.SIGKILL
    with start(0) as last:
        assert 0 < int(last.stdout.read()) < 296
    assert_identical(jl.load(tmp_path / "resumed"), jl.load(tmp_path / "unbroken"))
    assert not list(tmp_path.glob(".*.part"))


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        pytest.param("l1", marks=pytest.mark.slow),
        pytest.param("stream", marks=pytest.mark.slow),
    ],
)
def test_interrupted_after_every_step(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(streams, "SAMPLE_BYTES", (2**20, 2**20))
    X, y = make_data(40_000, 20) if kind == "stream" else make_data(300, 4)
    rows = [lambda: [(X, y)]] if kind == "stream" else [X, y]
    options = {"l1": 0.01 * (kind == "l1"), "progress": True}
    write, interruptions = checkpoints.write_archive, 0

    def write_and_stop(*arguments, **facts):
        is_new = not (tmp_path / "fit").exists() or next(writes)
        write(*arguments, **facts)
        if is_new:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "write_archive", write_and_stop)
    result = None
    while result is None:
        writes = iter([False, True])
        try:
            result = jl.fit(*rows, **options, checkpoint=jl.Checkpoint(tmp_path / "fit", 0))
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions > result.steps
    assert_identical(result, jl.fit(*rows, **options))
    assert_array_equal(jl.load(tmp_path / "fit").weights, result.params.weights)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"X": X[::-1]}, "X"),
        ({"y": np.array(["a", "b"])[Y]}, "y"),
        ({"sample_weight": np.arange(300)}, "weights"),
        ({"l2": 0.1}, "penalties"),
        ({"max_steps": 4}, "tol or max_steps"),
        ({"init": jl.init_params(4)}, "init"),
        ({"solver": jl.Optax(optax.sgd(0.2), 32)}, "solver"),
        ({"solver": jl.Optax(optax.sgd(0.1), 33)}, "solver"),
        ({"solver": jl.Optax(optax.sgd(0.1), 32, key=jax.random.key(1))}, "solver"),
    ],
)
def test_other_data_or_settings_are_refused(tmp_path, change, name):
    options = {
        "X": X,
        "y": Y,
        "solver": SGD,
        "tol": 0,
        "max_steps": 3,
        "checkpoint": tmp_path / "fit",
    }
    jl.fit(**options)
    before = (tmp_path / "fit").read_bytes()
    with pytest.raises(ValueError, match=f"differs in its {name}"):
        jl.fit(**options | change)
    assert (tmp_path / "fit").read_bytes() == before


def test_no_other_file_is_overwritten(tmp_path):
    jl.save(tmp_path / "model", jl.init_params(4))
    (tmp_path / "notes").write_text("mine")
    for name in "model", "notes":
        with pytest.raises(ValueError, match="not a checkpoint"):
            jl.fit(X, Y, checkpoint=tmp_path / name)
    assert (tmp_path / "notes").read_text() == "mine"
