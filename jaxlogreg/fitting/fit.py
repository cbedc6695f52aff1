"""`fit`."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxlogreg.fitting.agreement import require_same_arguments
from jaxlogreg.fitting.checkpoints import Checkpoint, Keeper
from jaxlogreg.fitting.checks import is_remote
from jaxlogreg.fitting.data import read_data, read_or_stream
from jaxlogreg.fitting.features import Features
from jaxlogreg.fitting.labels import MonitoredClasses
from jaxlogreg.fitting.narrowing import suits_narrowing
from jaxlogreg.fitting.precision import has_jax_array, precision
from jaxlogreg.fitting.problem import Description, Model, build_problem, read_settings
from jaxlogreg.fitting.reading import require_same_targets
from jaxlogreg.fitting.result import Result
from jaxlogreg.fitting.sealed import in_precision
from jaxlogreg.fitting.shards import Shards
from jaxlogreg.fitting.solve import solve
from jaxlogreg.matrices.host import release_uploads
from jaxlogreg.model.families import FamilyLike
from jaxlogreg.model.params import Params
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.continuation import Strengths
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.tracing import is_traced_call


class ConvergenceWarning(UserWarning):
    """A fit stopped with a status other than `CONVERGED`."""


_ADVICE = {
    Status.MAX_STEPS: (
        "The fit did not converge in {steps} steps. Raise max_steps, or use solver=Auto(). "
        "To run a fixed number of steps, pass tol=0."
    ),
    Status.SEPARATED: (
        "The classes are separated, so no optimum exists and some weights grow without bound. "
        "Use fit_firth, pass l2 > 0, or drop the columns that separate them, which infer names."
    ),
    Status.STALLED: (
        "Rounding stopped the fit after {steps} steps, before it could prove a gap below tol. "
        "Use float64, centre the columns, add an l2 penalty or raise tol."
    ),
    Status.DIVERGED: (
        "The fit overflowed after {steps} steps. Lower the learning rate, or scale the columns."
    ),
}


def fit(
    X: Any,
    y: Any = None,
    l1: Any = 0.0,
    l2: Any = 0.0,
    family: FamilyLike | None = None,
    classes: Any = None,
    num_classes: int | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: Any = Auto(),
    tol: Any = None,
    max_steps: int | None = None,
    init: Params | None = None,
    history: bool = True,
    monitor: Callable[[Params], Any] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike | Checkpoint | None = None,
) -> Result:
    """Minimise F(w, b) = Σ sᵢ·loss(xᵢ·w + b + offsetᵢ, yᵢ) / Σ sᵢ + Σ l1ⱼ·|wⱼ| + ½ Σ l2ⱼ·wⱼ².

    It works under `jit`, `vmap` and `grad`. There, bad values give the status `INVALID_INPUT`, and
    nothing warns. Its derivative is that of the optimum, and NaN if the fit did not converge.

    Args:
        X: (n, d), an array, nested lists, a data frame or a sparse matrix. Its type sets the
            precision. Also a memory map, what `shard` returns, or a function that yields the
            batches (X, y) afresh at each call. The last two bring their own y.
        y: (n,) labels of any kind, or probabilities. (n, K) needs `family`.
        l1, l2: one number, or one per feature. The bias is never penalised.
        family: "binary", "softmax", "multilabel", "gaussian", or a convex function
            (logits, target) -> loss of one row. By default it follows from the classes.
        classes: the labels in order. By default a categorical's own, else sorted.
        num_classes: K, when traced labels run from 0 to K - 1.
        sample_weight: (n,).
        class_weight: "balanced", a mapping from labels, or one weight per class.
        offset: added to the logits, (n,) or (n, K).
        fit_intercept: whether there is a bias.
        standardize: penalise weights times column standard deviations, as glmnet does.
            The weights still come back on the caller's scale.
        solver: `Auto()`, or any other solver.
        tol: the relative gap to the optimum at which to stop: by default 1e-10 in float64
            and 1e-5 in float32. 0 runs exactly `max_steps` steps.
        max_steps: by default the solver's own.
        init: `Params` to start from. Their family and classes are the default for this fit's.
        history: whether to record every step.
        monitor: a pure function of `Params`, recorded in the history.
        progress: whether to show a bar. By default, for long fits on a terminal.
        checkpoint: a file in which to keep the solver's state, and from which to resume.

    >>> x = [[0.0], [0.0], [0.0], [0.0], [1.0], [1.0], [1.0], [1.0]]
    >>> result = fit(x, ["no", "no", "no", "yes", "no", "yes", "yes", "yes"])
    >>> result.converged, result.params.weights.round(6)
    (True, array([2.197225]))
    """
    model = Model(
        family,
        classes,
        num_classes,
        sample_weight,
        class_weight,
        offset,
        fit_intercept,
        standardize,
    )
    traced = is_traced_call(X, y, l1, l2, model, solver, tol, init)
    as_jax = has_jax_array(X, y, l1, l2, sample_weight, class_weight, offset, init)
    if traced and checkpoint is not None:
        raise ValueError("A traced fit cannot write a checkpoint. Call it outside jit and vmap.")
    kept = checkpoint if isinstance(checkpoint, Checkpoint | None) else Checkpoint(checkpoint)
    if not traced and is_remote(X.X if isinstance(X, Shards) else X):
        shared = model._replace(sample_weight=None, offset=None)._asdict()
        shared |= {"solver": solver, "tol": tol, "max_steps": max_steps, "init": init}
        require_same_arguments(l1=l1, l2=l2, history=history, progress=bool(progress), **shared)
    X, features, y, model = (
        read_data(X, y, model) if traced else read_or_stream(X, y, model, progress)
    )
    if init is not None:
        model = Model(*inherit(init, features, y, *model[:3]), *model[3:])
    # A start, a monitor and a trace all speak of every column.
    may_narrow = suits_narrowing(solver) and init is None and monitor is None and not traced
    narrow_for = Strengths(1, 1) if may_narrow else None

    def run() -> Result:
        problem, describe = build_problem(X, features, y, l1, l2, model, narrow_for)
        result = solve(
            problem,
            solver,
            tol=tol,
            max_steps=max_steps,
            init=init,
            history=history,
            monitor=None if monitor is None else _Monitor(monitor, describe),
            progress=progress,
            keeper=Keeper(kept, describe, features.checksums) if kept else None,
        )
        settings = read_settings(l1, l2, features, model)
        return replace(result, params=describe(result.params), settings=settings)

    result = in_precision(features.dtype, traced, run)
    release_uploads(features.size)
    if traced:
        features.require_finite()
        return result
    report_status(result.status, result.steps, features, tol)
    return placed(result, as_jax)


def placed(result: Result, as_jax: bool) -> Result:
    """With JAX arrays if the caller gave one."""
    if not as_jax:
        return result
    with precision(result.objective.dtype):
        return replace(jax.device_put(result), status=result.status, steps=result.steps)


@dataclass(frozen=True)
class _Monitor:
    """Unlike a closure, it compares equal from one fit to the next and is compiled once."""

    function: Callable[[Params], Any]
    describe: Description

    def __call__(self, bare: Params) -> Any:
        params = self.describe(bare)
        return self.function(
            replace(params, classes=params.classes and MonitoredClasses(params.classes))
        )


def inherit(
    init: Params, features: Features, y: Any, family: Any, classes: Any, num_classes: int | None
) -> tuple[Any, Any, int | None]:
    """A warm start means nothing unless its columns and classes are this fit's."""
    if not isinstance(init, Params):
        raise ValueError(f"init must be Params, such as result.params, not {type(init).__name__}.")
    if None not in (init.feature_names, features.names) and init.feature_names != features.names:
        raise ValueError(f"init was fitted on the columns {list(init.feature_names)}. X's differ.")
    require_same_targets(init, y)
    family = init.family if family is None else family
    if family == init.family and classes is None:
        classes = init.classes
    if family in (None, "softmax") and classes is None and np.ndim(init.weights) == 2:
        return "softmax", None, num_classes or np.shape(init.weights)[1]
    return family, classes, num_classes


def report_status(
    status: Status, steps: int, features: Features, tol: Any, where: str = ""
) -> None:
    """Raise or warn, on behalf of the caller's caller, unless all is well."""
    if status == Status.INVALID_INPUT:
        # Searching X only now saves every sound fit a pass.
        features.require_finite()
        raise ValueError(
            f"The objective or its gradient is not finite at the start. Either the data or init "
            f"overflow {features.dtype}, or the family's loss is undefined there."
        )
    if status == Status.STALLED:
        features.require_squarable()
    fixed_length = status == Status.MAX_STEPS and tol is not None and tol == 0
    if status != Status.CONVERGED and not fixed_length:
        warnings.warn(where + _ADVICE[status].format(steps=steps), ConvergenceWarning, stacklevel=3)
