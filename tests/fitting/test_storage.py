import datetime
import io
import json
import os
from dataclasses import replace
from enum import Enum
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from tests.reference import make_data

PARAMS = jl.Params(np.array([1.5, -0.0]), np.array(np.nextafter(0, 1)))


def assert_same(loaded, saved):
    assert jax.tree.structure(loaded) == jax.tree.structure(saved)
    for new, old in zip(jax.tree.leaves(loaded), jax.tree.leaves(saved), strict=True):
        new, old = np.asarray(new), np.asarray(old)
        assert (new.dtype, new.shape, new.tobytes()) == (old.dtype, old.shape, old.tobytes())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def test_a_result_comes_back_whole(path):
    X, y = make_data(50, 3)
    table = pd.DataFrame(X, columns=["größe", 7, "=1+1"])
    result = jl.fit(table, np.array(["no", "yes"])[y]).with_threshold(0.1 + 0.2)
    jl.save(path, result)
    assert os.listdir(path.parent) == ["model"]
    assert_same(jl.load(path), result)
    assert jl.load(path).status is jl.Status.CONVERGED
    assert str(jl.load(path)) == str(result)
    with np.load(path, allow_pickle=False) as arrays:
        assert_array_equal(arrays["model.params.weights"], result.params.weights)


def test_batches_monitors_and_narrow_types(path):
    params = jl.Params(jnp.ones((4, 2, 3), jnp.bfloat16), jnp.ones((4, 3)), "multilabel")
    params = replace(
        params, threshold=(0.1, np.inf, 1), target_names=tuple("abc"), needs_offset=True
    )
    monitor = {"a.b": [np.ones(2), None], "a": {"b": [np.zeros(2)]}, "path": PARAMS}
    history = jl.History(np.array([1, np.nan]), np.ones(2), np.ones(2), np.ones(2), monitor)
    result = jl.Result(params, jnp.arange(4), jnp.arange(4), 0.5, np.inf, np.float32(3), history)
    jl.save(path, result)
    assert_same(jl.load(path), result)
    choice = jl.metrics.best_threshold([0, 1], [0.2, 0.7])
    jl.save(path, replace(result, history=replace(history, monitor=choice)))
    assert jl.load(path).history.monitor.threshold == 0.7


@pytest.mark.parametrize(
    "classes",
    [
        (0, 1),
        (False, True),
        (0.0, 1.0),
        ("1", 1),
        ("a\0", "\ud800"),
        (b"a", b"\xff"),
        (-1, 2**70),
        (("a", 1), None),
        (pd.Interval(0.5, 1), pd.Timestamp("2020-01-01 00:00:00.000000001", tz="UTC")),
        (np.str_("a"), np.str_("")),
        (np.float32(0.1), np.int8(3)),
        np.array(["2020", "2021"], "M8[ns]"),
        (datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)),
    ],
    ids=ascii,
)
def test_labels_keep_their_types(path, classes):
    jl.save(path, replace(PARAMS, classes=classes))
    assert_same(jl.load(path), replace(PARAMS, classes=classes))


def test_an_own_family_is_passed_again(path):
    def poisson(logit, count):
        return jnp.exp(logit) - count * logit

    for family in poisson, jl.Family(poisson, name="binary"):
        jl.save(path, replace(PARAMS, family=family))
        with pytest.raises(ValueError, match="Pass it again as family="):
            jl.load(path)
        assert jl.load(path, family).family is family
    jl.save(path, PARAMS)
    with pytest.raises(ValueError, match="Leave out family="):
        jl.load(path, poisson)


@pytest.mark.parametrize("version", [1, 2])
def test_every_version_opens(version):
    result = jl.load(Path(__file__).parent / f"version-{version}.npz")
    assert (result.settings and result.settings.total_weight) == (None if version == 1 else 8)
    params = result.params
    assert (params.family, params.classes) == ("binary", ("no", "yes"))
    assert (params.feature_names, params.threshold) == (("dose",), 0.8)
    assert_allclose([*params.weights, params.bias], [2 * np.log(3), -np.log(3)])
    assert result.converged
    assert len(result.history.objective) == result.steps + 1
    assert_allclose(result.history.monitor["bias"][-1], params.bias)
    assert_array_equal(jl.predict(params, pd.DataFrame({"dose": [1, 2]})), ["no", "yes"])


def test_damage_anywhere_is_refused_or_harmless(path):
    jl.save(path, PARAMS)
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 0x11]) + whole[i + 1 :] for i in range(len(whole))]
    messages = []
    for content in flipped + [whole[:i] for i in range(0, len(whole), 7)]:
        path.write_bytes(content)
        try:
            assert_same(jl.load(path), PARAMS)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > len(whole) / 2
    assert all("model is damaged" in message for message in messages)


def test_newer_foreign_and_pickled_files(path):
    def write(header, **arrays):
        content = io.BytesIO()
        np.savez(content, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
        path.write_bytes(content.getvalue())

    write({"format": "jaxlogreg", "version": 99})
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        jl.load(path)
    write({"format": "other"})
    with pytest.raises(ValueError, match="not written by jaxlogreg"):
        jl.load(path)
    write({"format": "jaxlogreg", "version": 1}, code=np.array([print]))
    with pytest.raises(ValueError, match="allow_pickle=False"):
        jl.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    jl.save(path, PARAMS)
    with pytest.raises(ValueError, match=r"classes\.0 is of type Color"):
        jl.save(path, replace(PARAMS, classes=list(Enum("Color", "red blue"))))

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        jl.save(path, jl.init_params(3))
    assert os.listdir(path.parent) == ["model"]
    assert_same(jl.load(path), PARAMS)


def test_saving_again_keeps_links_and_permissions(path):
    path.touch(0o600)
    path.with_name("link").symlink_to(path)
    jl.save(path.with_name("link"), PARAMS)
    assert_same(jl.load(path), PARAMS)
    assert path.stat().st_mode & 0o777 == 0o600


def test_wrong_arguments(path):
    with pytest.raises(ValueError, match="path comes first"):
        jl.save(PARAMS, path)
    with pytest.raises(ValueError, match="is a folder"):
        jl.save(path.parent, PARAMS)
    with pytest.raises(FileNotFoundError, match="Create it first"):
        jl.save(path / "deeper", PARAMS)
