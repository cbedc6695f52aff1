"""What a fit returns."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.tables import text_table
from jaxlogreg.model.params import Params, family_of, require_one_model
from jaxlogreg.solvers.control import is_traced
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
class Settings:
    """What defined a fit's objective beside its rows, so that `infer` need not be told again.

    Attributes:
        l1, l2: as given, one number or one per feature.
        total_weight: of `sample_weight`, or else the number of rows.
        firth: whether `fit_firth` made the fit.
    """

    l1: Any
    l2: Any
    total_weight: Any
    fit_intercept: bool = field(default=True, metadata={"static": True})
    standardize: bool = field(default=False, metadata={"static": True})
    firth: bool = field(default=False, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Result:
    """An immutable pytree.

    Attributes:
        gap: a bound on the relative gap to the optimum, or infinity if none was proved.
        passes: the solver's passes over X, without the stopping test's.
        history: None if `history=False`.
        settings: None from `solve`, and from a file of format version 1.
    """

    params: Params
    status: Any
    steps: Any
    objective: Any
    gap: Any
    passes: Any
    history: History | None
    settings: Settings | None = field(default=None, kw_only=True)

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED

    @property
    def selected(self) -> tuple:
        """The features that have a nonzero weight, by name if they have one, else by number."""
        require_one_model(self.params)
        weights, names = np.asarray(self.params.weights), self.params.feature_names
        columns = np.flatnonzero(weights.reshape(len(weights), -1).any(1)).tolist()
        return tuple(columns if names is None else (names[j] for j in columns))

    def with_threshold(self, threshold: Any) -> Result:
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Path(Result):
    """A result whose arrays have a leading axis over the penalties. `path[i]` is one fit."""

    l1: Any
    l2: Any

    def __len__(self) -> int:
        return len(self.l1)

    def __getitem__(self, index: Any) -> Result:
        fits = Result(**{part.name: getattr(self, part.name) for part in fields(Result)})
        if isinstance(index, slice):
            return jax.tree.map(lambda stack: stack[index], self)
        if isinstance(index, int) and not -len(self) <= index < len(self):
            raise IndexError(f"The path has {len(self)} fits, so none has the index {index}.")
        if is_traced(fits, index):
            return jax.tree.map(lambda stack: jnp.asarray(stack)[index], fits)
        with precision(self.objective.dtype):
            one = jax.tree.map(lambda stack: stack[index].copy(), fits)
        return replace(one, status=Status(int(one.status)), steps=int(one.steps))

    def __str__(self) -> str:
        if is_traced(self) or np.ndim(self.l1) != 1:
            return repr(self)
        rows: list = [["point", "l1", "l2", "features", "objective", "status"]]
        for i in np.unique(np.linspace(0, len(self) - 1, 12).round().astype(int)):
            fit, strengths = (
                self[i],
                (f"{float(s):.4g}" for s in (np.asarray(self.l1)[i], np.asarray(self.l2)[i])),
            )
            rows.append(
                [i, *strengths, len(fit.selected), f"{float(fit.objective):.8g}", fit.status]
            )
        return f"{np.sum(self.converged)} of {len(self)} fits converged\n{text_table(rows)}"


def params_of(model: Result | Params) -> Params:
    params = model.params if isinstance(model, Result) else model
    if not isinstance(params, Params):
        raise ValueError(f"Expected a result of fit or its Params, not {type(model).__name__}.")
    return params
