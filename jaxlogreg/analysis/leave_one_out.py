"""`leave_one_out`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jaxlogreg.analysis.influence import influence
from jaxlogreg.analysis.paths import fit_path
from jaxlogreg.analysis.refitting import Study
from jaxlogreg.fitting.bar import Bar
from jaxlogreg.fitting.checks import Checks
from jaxlogreg.fitting.fit import ConvergenceWarning
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.result import Path, Result
from jaxlogreg.fitting.weights import require_every_class
from jaxlogreg.model.families import Family
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.loops import jit
from jaxlogreg.solvers.continuation import Strengths
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.status import Status

_BATCH = 8
# Refitting stops once the error that is expected of the other rows is this share of the loss.
_ACCURACY = 0.002
# A row whose logits move so far is refitted while refits still change logits by `_NOTICEABLE`.
_FAR = 0.5
_NOTICEABLE = 0.05

Refit = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From m rows to their logits (fits, m, K) and statuses (fits, m), each when it is left out."""


@dataclass(frozen=True, repr=False)
class LeaveOneOut:
    """Each row as a fit to the other rows sees it. For a path, all but `result` gain a first axis.

    Attributes:
        logits, probabilities: shaped as from `logits` and `predict_proba`. The latter may be None.
        losses: (n,).
        loss, std_error: their weighted mean, and its standard error.
        leverage: (n,), the diagonal of the hat matrix.
        refitted: (n,), whether the row's figures are exact.
    """

    result: Result
    logits: np.ndarray
    probabilities: np.ndarray | None
    losses: np.ndarray
    loss: Any
    std_error: Any
    leverage: np.ndarray
    refitted: np.ndarray

    @property
    def best_index(self) -> int:
        """The point of the path with the least loss."""
        return int(np.argmin(self.loss))

    @property
    def best(self) -> Result:
        return self.result[self.best_index] if isinstance(self.result, Path) else self.result

    def __repr__(self) -> str:
        loss, error = (np.ravel(value)[self.best_index] for value in (self.loss, self.std_error))
        refitted = np.atleast_2d(self.refitted)[self.best_index]
        text = (
            f"Leave-one-out loss {loss:.5g} ± {error:.2g}, "
            f"with {refitted.sum()} of {len(refitted):,} rows refitted"
        )
        if isinstance(self.result, Path):
            l1, l2 = (
                float(np.asarray(s)[self.best_index]) for s in (self.result.l1, self.result.l2)
            )
            text += f", at the path's best point, {self.best_index}: l1 {l1:.4g}, l2 {l2:.4g}"
        return text


def leave_one_out(
    result: Result,
    X: Any,
    y: Any,
    *,
    max_refits: int = 1000,
    progress: bool | None = None,
    **model: Any,
) -> LeaveOneOut:
    """Predict each row as if it had been left out, from one fit or from each fit of a path.

    One Newton step stands in for each refit. The rows for which that is least safe are refitted
    exactly, until the errors that this finds no longer matter.

    Args:
        X, y: as they were given to the fit.
        max_refits: the most rows to refit. 0 gives the plain approximation.
        **model: the fit's `sample_weight`, `class_weight` and `offset`.

    >>> from jaxlogreg import fit
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = X[:, 0] + np.random.default_rng(1).logistic(size=100) > 0
    >>> result = fit(X, y)
    >>> bool(leave_one_out(result, X, y).loss > result.objective)
    True
    """
    require_count("max_refits", max_refits, at_least=0)
    is_path = isinstance(result, Path)
    fits = [result[i] for i in range(len(result))] if isinstance(result, Path) else [result]
    study = Study.of(fits[0], X, y, model)
    if study.is_firth:
        raise ValueError("leave_one_out does not cover fit_firth.")
    if failed := [Status(int(fit.status)) for fit in fits if not fit.converged]:
        raise ValueError(f"A fit is {failed[0]}, so its leave-one-out figures would mean nothing.")
    n = study.features.shape[0]
    with precision(study.features.dtype):
        if isinstance(result, Path):
            factor = _penalty_factor(result)
            unit = replace(study, l1=factor, l2=factor).problem()
            problems = [Strengths(*s).applied(unit) for s in zip(result.l1, result.l2, strict=True)]
        else:
            problems = [study.problem()]
        parts = [
            _approximate(replace(study, result=jax.device_get(fit)), problem)
            for fit, problem in zip(fits, problems, strict=True)
        ]
        fitted, changes, leverage = (np.stack(stack)[:, :n] for stack in zip(*parts, strict=True))
        problem = problems[0]
        rows = _Rows(
            problem.family, np.asarray(problem.targets)[:n], np.asarray(problem.weights)[:n]
        )
        refit = _refitter(study, result, problem)
        logits, refitted = _mend(rows, fitted, changes, leverage, refit, max_refits, progress)
        losses, finish = rows.losses(logits), problem.family.probabilities
        logits = logits[..., 0] if problem.width == 1 else logits
        probabilities = None if finish is None else np.stack([finish(z) for z in logits])
    counted = rows.counted(losses)
    loss = counted @ rows.weights
    std_error = np.sqrt((counted - loss[:, None]) ** 2 @ rows.weights**2 * n / max(n - 1, 1))
    figures = logits, probabilities, losses, loss, std_error, leverage, refitted
    return LeaveOneOut(result, *(figures if is_path else jax.tree.map(lambda a: a[0], figures)))


def _penalty_factor(path: Path) -> Any:
    if path.settings is None:
        return 1.0
    l1, l2, *each = map(np.asarray, (path.l1, path.l2, path.settings.l1, path.settings.l2))
    i = (l1 + l2).argmax()
    return (each[0][i] + each[1][i]) / ((l1 + l2)[i] or 1)


_evaluate = jit(Problem.evaluate)


def _approximate(study: Study, problem: Problem) -> tuple:
    point = _evaluate(problem, study.coefficients)
    study.require_same_objective(problem, point.value)
    return point.logits, *influence(problem, point)


@dataclass(frozen=True)
class _Rows:
    family: Family
    targets: np.ndarray
    weights: np.ndarray

    def losses(self, logits: np.ndarray) -> np.ndarray:
        """From (fits, n, K) to (fits, n)."""
        return np.asarray(_losses(self.family, logits, self.targets))

    def counted(self, losses: np.ndarray) -> np.ndarray:
        """A caller's loss may overflow on a row of no weight."""
        return np.where(self.weights > 0, losses, 0)


@partial(jit, static_argnums=0)
def _losses(family: Family, logits: Any, targets: Any) -> Any:
    return jax.vmap(family.losses, (0, None))(logits, targets)


def _mend(
    rows: _Rows,
    fitted: np.ndarray,
    changes: np.ndarray,
    leverage: np.ndarray,
    refit: Refit,
    max_refits: int,
    progress: bool | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The logits, with exact ones for the most doubtful rows, and which rows those are."""
    broken = ~np.isfinite(changes).all(2) | (leverage > 0.999)
    logits = fitted + np.where(np.isfinite(changes), changes, 0)
    guessed, before = (rows.counted(rows.losses(z)) for z in (logits, fitted))
    total = np.abs(guessed @ rows.weights)[:, None] + np.finfo(guessed.dtype).tiny
    # A Newton step errs in proportion to how far it goes.
    moves = np.abs(logits - fitted).max(2)
    if rows.family.escape is None:
        moves /= np.sqrt(2 * total)
    doubts = rows.weights * np.abs(guessed - before) * np.minimum(moves + leverage, 1) / total
    far = ((moves > _FAR) | broken).any(0)
    refitted, failures = np.zeros(leverage.shape, bool), []
    pending = np.flatnonzero(far | (doubts.sum(1).max() > _ACCURACY))
    pending = pending[np.lexsort((-doubts.max(0)[pending], ~far[pending], ~broken.any(0)[pending]))]
    errors, noticeable = np.ones(len(logits)), True
    with Bar(min(len(pending), max_refits), progress, "row") as bar:
        while len(pending):
            expected = (errors * doubts[:, pending].sum(1)).max()
            if not (
                expected > _ACCURACY or broken[:, pending].any() or (noticeable and far[pending[0]])
            ):
                break
            size = min(_BATCH, max_refits - refitted[0].sum())
            if size == 0:
                _warn(
                    max_refits > 0,
                    f"{max_refits} refits left some rows in doubt. Raise max_refits.",
                )
                break
            batch, pending = pending[:size], pending[size:]
            exact, status = refit(batch)
            failures += batch[(status != Status.CONVERGED).any(0)].tolist()
            noticeable = np.abs(exact - logits[:, batch]).max() > _NOTICEABLE
            logits[:, batch], refitted[:, batch] = exact, True
            found = rows.weights * np.abs(rows.counted(rows.losses(logits)) - guessed) / total
            errors = found.sum(1) / ((doubts * refitted).sum(1) + 1e-30)
            bar.show(int(refitted[0].sum()), total[-1, 0])
    _warn(
        bool(failures),
        f"Without one of the rows {failures[:10]} the fit does not converge, as when the rest are "
        "separated, so their losses are not exact. An l2 penalty prevents that.",
    )
    return logits, refitted


def _warn(condition: bool, message: str) -> None:
    if condition:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _refitter(study: Study, result: Result, problem: Problem) -> Refit:
    refitter, targets = cache(study.refitter), cache(study.targets)

    def without(row: int) -> Result:
        """One at a time: the refits are few, and a batch takes twice as long to compile."""
        weights = study.sample_weight * (np.arange(study.features.shape[0]) != row)
        try:
            require_every_class(targets(), weights, Checks())
        except ValueError as error:
            message = f"Row {row} is the only one of its class, so it cannot be left out."
            raise ValueError(message) from error
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if isinstance(result, Path):
                return jax.device_get(_path_with(study, result, weights))
            return jax.device_get(refitter()(weights))

    def refit(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fits = jax.tree.map(lambda *parts: np.stack(parts), *map(without, rows))
        weights = fits.params.weights.reshape(len(rows), -1, problem.shape[0] - 1, problem.width)
        bias = fits.params.bias.reshape(len(rows), -1, problem.width)
        logits = np.asarray(_own_logits(problem, rows, weights, bias))
        return logits, fits.status.reshape(len(rows), -1).T

    return refit


@jit
def _own_logits(problem: Problem, rows: Any, weights: Any, bias: Any) -> Any:
    def own(row: Any, weights: Any, bias: Any) -> Any:
        alone = problem.take(row[None], problem.weights[:1])
        logits = jax.vmap(alone.matrix.times)(weights)[:, 0] + bias
        return logits if alone.offset is None else logits + alone.offset

    return jax.vmap(own, out_axes=1)(rows, weights, bias)


def _path_with(study: Study, path: Path, weights: np.ndarray) -> Path:
    model = study.model._replace(sample_weight=weights)._asdict()
    X = study.X if study.features.names is None else study.features.array()
    strengths, factor = (np.asarray(path.l1), np.asarray(path.l2)), _penalty_factor(path)
    return fit_path(X, study.y, *strengths, penalty_factor=factor, progress=False, **model)
