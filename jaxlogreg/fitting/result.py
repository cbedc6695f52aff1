"""What a fit returns."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxlogreg.model.params import Params, family_of
from jaxlogreg.solvers.status import Status


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class History:
    """One entry for the start, then one per step.

    Under `jit` and `vmap` there are `max_steps + 1` entries, NaN after the stop.

    Attributes:
        gradient_norm: the Euclidean norm, on the caller's columns.
        passes: the solver's passes over X so far.
        batch_loss: with minibatches, the mean of the epoch's batch objectives, else None.
        monitor: what `monitor` returned, stacked, else None.
    """

    objective: Any
    gradient_norm: Any
    passes: Any
    batch_loss: Any = None
    monitor: Any = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Result:
    """An immutable pytree.

    Attributes:
        gap: a bound on the relative gap to the optimum, or infinity if none was proved.
        passes: the solver's passes over X, without the stopping test's.
        history: None if `history=False`.
    """

    params: Params
    status: Any
    steps: Any
    objective: Any
    gap: Any
    passes: Any
    history: History | None

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED

    def with_threshold(self, threshold: Any) -> "Result":
        """The same result, with this threshold in its parameters."""
        return replace(self, params=self.params.with_threshold(threshold))

    def __str__(self) -> str:
        if not isinstance(self.status, Status):
            return repr(self)
        params = self.params
        model = f"{family_of(params).name} model of {len(params.weights)} features"
        if params.classes is not None and np.ndim(params.bias) == 0:
            model += f", for {params.classes[1]!r} against {params.classes[0]!r}"
        elif params.classes is not None:
            model += f" and {len(params.classes)} classes"
        gap = f"gap at most {self.gap:.1e}" if float(self.gap) < np.inf else "gap unknown"
        return (
            f"{model}\n{self.status} after {self.steps} steps: "
            f"objective {self.objective:.8g}, {gap}"
        )


def params_of(model: Result | Params) -> Params:
    params = model.params if isinstance(model, Result) else model
    if not isinstance(params, Params):
        raise ValueError(f"Expected a result of fit or its Params, not {type(model).__name__}.")
    return params
