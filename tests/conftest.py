import gc
import os
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings

from tests.reference import SOLVERS

matplotlib.use("agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Compiling is most of the run, so the quick one leaves out most solvers and whole programs."""
    programs = "test_examples.py", "test_glmnet.py", "test_sklearn.py", "test_code_in_the_docs"
    for item in items:
        given = item.callspec.id.split("-") if hasattr(item, "callspec") else ()
        is_other_solver = set(given) & (SOLVERS.keys() - {"Auto", "LBFGS"})
        is_main = item.path.name == "test_solvers.py" and "Newton" in given
        if (is_other_solver and not is_main) or any(name in item.nodeid for name in programs):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def bounded_compilations():
    """Each compiled kernel takes memory mappings, and XLA crashes at Linux's limit of 65,530."""
    yield
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def data_file():
    """Skips if JAXLOGREG_DATA is not set. Fails if it is, and the file is missing."""
    if not os.environ.get("JAXLOGREG_DATA"):
        pytest.skip("JAXLOGREG_DATA is not set")

    def find(name):
        path = Path(os.environ["JAXLOGREG_DATA"]) / name
        if not path.exists():
            pytest.fail(f"JAXLOGREG_DATA is set, but {path} is missing")
        return path

    return find


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """The names of the functions that are compiled while the test runs."""
    names = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
