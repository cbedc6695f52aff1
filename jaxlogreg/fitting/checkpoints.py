"""A running fit in a file, from which it resumes as if it had never stopped."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.fitting.encoding import storable
from jaxlogreg.fitting.storage import read_archive, remove_drafts, write_archive
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.sharded import Sharded
from jaxlogreg.model.params import from_coefficients
from jaxlogreg.solvers.driver import Driver, Log, Run


@dataclass(frozen=True)
class Checkpoint:
    """Where `fit` keeps its solver's state, and the least number of seconds between two writes.

    If the file exists, the fit resumes from it. `load` reads the latest `Params` from it.
    """

    path: str | os.PathLike
    seconds: float = 60.0

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise ValueError(f"checkpoint must be a path or a Checkpoint, not {self.path!r}.")
        if not (isinstance(self.seconds, int | float) and self.seconds >= 0):
            raise ValueError(f"seconds must be a number of at least 0, not {self.seconds!r}.")


@dataclass
class Keeper:
    """One fit's use of a checkpoint."""

    checkpoint: Checkpoint
    describe: Any
    """Attaches the labels and names to `Params`."""
    data_checksums: Any
    """Of an X that the problem does not hold."""
    identity: dict[str, str] = field(default_factory=dict)
    written_at: float = -np.inf

    def resume(self, driver: Driver, init: Any) -> tuple[Run, list[Log]] | None:
        """The run and its history so far, if there is a file. Another fit's is refused."""
        path = Path(self.checkpoint.path).expanduser()
        self.identity = self._identity(driver, init)
        remove_drafts(path)
        if not path.exists():
            return None
        try:
            header, arrays = read_archive(path)
        except ValueError as error:
            raise ValueError(
                f"{path} is not a checkpoint that can be read. Give another path."
            ) from error
        if "identity" not in header:
            raise ValueError(f"{path} is a saved model, not a checkpoint. Give another path.")
        for name, value in self.identity.items():
            if header["identity"].get(name) != value:
                raise ValueError(
                    f"{path} is the checkpoint of a fit that differs in its {name}. Give another "
                    "path. To start from its coefficients, also pass init=load(path)."
                )
        fresh = driver.start(init)  # For the structure, and for where each array belongs.
        run = _filled(fresh, "run", arrays, _like)
        history = _filled(run.log, "log", arrays, lambda _, values: values)
        self.written_at = monotonic()
        return run, [] if history is None else [history]

    def keep(self, run: Run, pieces: list[Log], is_last: bool) -> None:
        if not is_last and monotonic() < self.written_at + self.checkpoint.seconds:
            return
        history = jax.tree.map(lambda *parts: np.concatenate(parts), *pieces) if pieces else None
        arrays = {
            f"{name}.{i}": _on_host(leaf)
            for name, tree in (("run", run), ("log", history))
            for i, leaf in enumerate(jax.tree.leaves(tree))
        }
        params = self.describe(from_coefficients(np.asarray(run.point.coefficients)))
        write_archive(Path(self.checkpoint.path), params, arrays, identity=self.identity)
        self.written_at = monotonic()

    def _identity(self, driver: Driver, init: Any) -> dict[str, str]:
        problem = driver.problem
        if jax.process_count() > 1:
            raise ValueError("A fit over several processes cannot keep a checkpoint.")
        labels = self.describe(from_coefficients(np.zeros(problem.shape)))
        columns = self.describe.narrowing
        devices = problem.matrix.spread.parts if isinstance(problem.matrix, Sharded) else None
        return {
            "version of jaxlogreg or JAX": f"{_own_version()} {jax.__version__}",
            "X": _digest(problem.matrix, self.data_checksums, labels.feature_names, columns),
            "y": _digest(problem.targets, repr(labels.classes)),
            "weights or offset": _digest(problem.weights, problem.offset),
            "penalties": _digest(problem.l1, problem.l2),
            "tol or max_steps": _digest(driver.rule),
            "init": _digest(init),
            "devices": str(devices),
            "solver, family, bias, history or monitor": _program(driver),
        }


def _own_version() -> str:
    try:
        return version("jaxlogreg")
    except PackageNotFoundError:
        return "source"


def _on_host(leaf: Any) -> np.ndarray:
    is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return storable(np.asarray(jax.random.key_data(leaf) if is_key else leaf))


def _filled(tree: Any, name: str, arrays: dict[str, np.ndarray], restore: Callable) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(
        structure, [restore(leaf, arrays[f"{name}.{i}"]) for i, leaf in enumerate(leaves)]
    )


def _like(leaf: Any, values: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return values
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        restored = jax.random.wrap_key_data(values, impl=jax.random.key_impl(leaf))
    else:
        restored = values.view(leaf.dtype) if leaf.dtype.isbuiltin == 2 else values
    return jax.device_put(restored, leaf.sharding if len(leaf.devices()) > 1 else None)


def _digest(*trees: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(trees, lambda node: node is None):
        if isinstance(leaf, jax.Array) and not leaf.is_fully_replicated:  # Never gathered.
            digest.update(_digest([part.data for part in leaf.addressable_shards]).encode())
        elif isinstance(leaf, jax.Array | np.ndarray):
            digest.update(f"{leaf.shape} {leaf.dtype}".encode())
            digest.update(np.ascontiguousarray(_on_host(leaf)))
        else:
            digest.update(repr(leaf).encode())
    return digest.hexdigest()


def _program(driver: Driver) -> str:
    """Optimizers, losses and monitors are closures, which only their traced work tells apart."""
    problem = driver.problem.summarized()
    rows = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct((2, *a.shape[1:]), a.dtype),
        {name: getattr(problem, name) for name in ("targets", "weights", "offset")},
    )
    matrix = Dense(jax.ShapeDtypeStruct((2, problem.matrix.shape[1]), problem.dtype))
    tiny = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(np.shape(a), jnp.result_type(a)),
        replace(driver, problem=replace(problem, matrix=matrix, **rows)),
    )
    with jax.disable_jit(False):
        traced = jax.make_jaxpr(lambda driver: driver.advance(driver.start(None), 1))(tiny)
    solver = re.sub(" at 0x[0-9a-f]+", "", f"{driver.solver} {traced}")
    return _digest(solver, _constants(traced), driver.boxed_solver)


def _constants(traced: Any) -> list:
    """The arrays that a program closes over, which its text leaves out."""
    found = list(getattr(traced, "consts", ()))
    for equation in traced.eqns:
        for part in jax.tree.leaves(equation.params):
            found += _constants(part) if hasattr(part, "eqns") else []
    return found
