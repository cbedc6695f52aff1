"""A finished fit together with its data again, and many refits of it with other row weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxlogreg.fitting.checks import Checks, is_remote
from jaxlogreg.fitting.data import read_data
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.fit import fit, inherit
from jaxlogreg.fitting.problem import Model, build_problem, read_fit_targets, read_settings
from jaxlogreg.fitting.result import Result, Settings
from jaxlogreg.fitting.shards import Shards
from jaxlogreg.fitting.targets import Targets
from jaxlogreg.fitting.weights import read_sample_weight
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.model.params import Params, require_one_model, to_coefficients
from jaxlogreg.solvers.control import is_traced
from jaxlogreg.solvers.problem import Problem

_PER_ROW = "sample_weight", "class_weight", "offset"
_REMEMBERED = {"l1": 0.0, "l2": 0.0, "fit_intercept": True, "standardize": False}
# How far rounding may move an objective, by the precision of the fit.
_ROUNDING = {4: 1e-4, 8: 1e-7}


@dataclass(frozen=True)
class Study:
    """A result with all that defined it. Use its methods inside `precision(features.dtype)`."""

    result: Result
    X: Any
    y: Any
    features: Features
    model: Model
    l1: Any
    l2: Any

    @classmethod
    def of(cls, result: Result, X: Any, y: Any, given: dict[str, Any]) -> Study:
        """`given` holds the weights and the offset. It may override what the result remembers."""
        if not isinstance(result, Result):
            raise ValueError(f"Expected the result of a fit first, not {type(result).__name__}.")
        if unknown := sorted(given.keys() - {*_PER_ROW, *_REMEMBERED}):
            raise TypeError(f"Unexpected arguments: {unknown}.")
        if is_traced(result, list(given.values())) or any(
            isinstance(table, jax.core.Tracer) for table in (X, y)
        ):
            raise ValueError("This cannot be traced. Call it outside jit, vmap and grad.")
        params = result.params
        require_one_model(params)
        options: dict[str, Any] = {
            name: getattr(result.settings, name, v) for name, v in _REMEMBERED.items()
        }
        options |= given
        l1, l2 = options.pop("l1"), options.pop("l2")
        if any(map(is_remote, jax.tree.leaves(X) if isinstance(X, Shards) else [X])):
            raise ValueError("This needs all the rows in one process.")
        X, features, y, model = read_data(X, y, Model(**options), params.feature_names)
        if features.shape[1] != len(params.weights):
            raise ValueError(
                f"X has {features.shape[1]} columns, but the model has {len(params.weights)}."
            )
        if params.needs_offset and model.offset is None:
            raise ValueError("The model was fitted with an offset. Pass the same offset=.")
        model = Model(*inherit(params, features, y, None, None, None), *model[3:])
        return cls(jax.device_get(result), X, y, features, model, l1, l2)

    def widened(self) -> Study:
        return replace(self, features=replace(self.features, dtype=np.dtype(np.float64)))

    @property
    def settings(self) -> Settings:
        return read_settings(self.l1, self.l2, self.features, self.model)

    @property
    def is_firth(self) -> bool:
        return self.result.settings is not None and self.result.settings.firth

    @property
    def coefficients(self) -> np.ndarray:
        return to_coefficients(self.result.params, np).astype(self.features.dtype)

    @property
    def sample_weight(self) -> np.ndarray:
        n = self.features.shape[0]
        weights = read_sample_weight(self.model.sample_weight, n, Checks())
        return np.ones(n) if weights is None else weights

    @property
    def has_proportions(self) -> bool:
        """Then a weight counts trials, whose outcomes are not each the proportion."""
        targets = self.targets()
        is_soft = targets.family.escape is not None and not targets.are_indices
        return is_soft and bool((targets.values % 1).any())

    def targets(self) -> Targets:
        return read_fit_targets(self.features, self.y, self.model, Checks())

    def problem(self) -> Problem:
        problem, _ = build_problem(self.X, self.features, self.y, self.l1, self.l2, self.model)
        return jax.device_put(problem).summarized()

    def require_same_objective(self, problem: Problem, value: Any) -> None:
        """`value` is the objective at the result's coefficients, on the data given now."""
        value, then = float(value), np.asarray(self.result.objective)
        if not np.isfinite(value):
            self.features.require_finite()
        unit = max(abs(value), 1e-3 * abs(float(problem.facts.null_value)))
        advice = "Pass the X, y, sample_weight, class_weight and offset that the fit was given."
        if not abs(value - float(then)) <= _ROUNDING[then.itemsize] * unit:
            raise ValueError(
                f"These data give an objective of {value:.8g}, but the fit's was {then:.8g}. "
                + advice
                + " This result does not record l1, l2, standardize or fit_intercept: pass them."
                * (self.result.settings is None)
            )
        if self.result.settings is not None:
            now, before = float(self.settings.total_weight), self.result.settings.total_weight
            if not np.isclose(now, before, rtol=_ROUNDING[then.itemsize], atol=0):
                raise ValueError(f"These rows weigh {now:g}, and the fit's {before:g}. {advice}")

    def refitter(self, **options: Any) -> Callable[[Any], Result]:
        """From sample weights to a fit that starts from the result. A large X is copied once."""
        features, (n, _) = self.features, self.features.shape
        matrix = features.matrix(features.dtype, n)
        settings, params = self.settings, self.result.params
        fixed = self.model._asdict() | options
        fixed |= {"l1": settings.l1, "l2": settings.l2, "history": False, "progress": False}
        fixed |= {"classes": self.targets().classes, "init": Params(params.weights, params.bias)}
        del fixed["sample_weight"]
        X = matrix.values if isinstance(matrix, Dense) else matrix
        if self.model.offset is not None:  # Whose pandas index has been checked already.
            fixed["offset"] = np.asarray(self.model.offset)
        return lambda weights: fit(X, self.y, sample_weight=weights, **fixed)
