"""What a solver is."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax
import numpy as np

from jaxlogreg.model.params import Params
from jaxlogreg.solvers.problem import Problem


class Solver(ABC):
    """A frozen dataclass with a pure `init` and `step`. Inheriting from this class is optional.

    A state is a pytree of arrays with a `.params`. The driver also reads these, if present:

    - `point`: the `Point` at `params`. Without one, the driver evaluates it after each step.
    - `passes`: the passes over X so far, for a state with no `point`.
    - `batch_loss`: the mean objective of the step's minibatches.
    - `certificate`: a bound on the gap that the step found on its way.

    Attributes:
        max_steps: the default of `fit`'s argument.
        descends: whether no step raises the objective. Such a solver starts from the
            bias-only model, and is stopped when it stalls. Any other starts from zero.
    """

    max_steps: ClassVar[int] = 1000
    descends: ClassVar[bool] = False

    @abstractmethod
    def init(self, problem: Problem, params: Params) -> Any:
        """The state at `params`."""

    @abstractmethod
    def step(self, problem: Problem, state: Any) -> Any:
        """The next state."""


def require_count(name: str, value: Any, at_least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < at_least:
        raise ValueError(f"{name} must be an integer of at least {at_least}, not {value!r}.")


def require_memory(elements: int, dtype: Any, what: str, advice: str) -> None:
    """Refuse, before anything is allocated, arrays that the machine cannot hold."""
    needed = elements * np.dtype(dtype).itemsize
    available = _memory_bytes()
    if needed > available:
        raise ValueError(
            f"{what} needs {needed / 2**30:,.1f} GiB, but there are only "
            f"{available / 2**30:,.1f} GiB of memory. {advice}"
        )


def _memory_bytes() -> float:
    stats = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"]
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return np.inf
