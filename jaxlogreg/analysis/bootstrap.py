"""`bootstrap`."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxlogreg.analysis.refitting import Study
from jaxlogreg.analysis.resamples import rank_test, resampler
from jaxlogreg.analysis.tables import (
    Table,
    Tabular,
    coefficient_rows,
    column_labels,
    read_level,
    terms_of,
)
from jaxlogreg.fitting.bar import Bar
from jaxlogreg.fitting.checks import require_same_index
from jaxlogreg.fitting.fit import ConvergenceWarning, fit
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.result import Result
from jaxlogreg.model.limits import require_count, require_memory
from jaxlogreg.model.params import Params
from jaxlogreg.solvers.status import Status

# The most row weights, and the most cells of X over all members, in one call.
_BATCH_WEIGHTS = 2**21
_BATCH_CELLS = 2**27
_OF_THE_SOLVER = "solver", "tol", "max_steps"


@dataclass(frozen=True, repr=False)
class Bootstrap(Tabular):
    """Percentile intervals. The figures are shaped like the statistic, by default like `Params`.

    Attributes:
        result: the fit to all rows.
        estimate: the statistic of that fit.
        samples: the statistic of each resample that converged, stacked.
        status: of every resample. `INVALID_INPUT` if it lacks a class, or the rows that
            determine some coefficient.
    """

    result: Result
    estimate: Any
    std_error: Any
    lower: Any
    upper: Any
    level: float
    samples: Any
    status: np.ndarray
    terms: dict[int, str]

    @property
    def failures(self) -> dict[Status, int]:
        """How many resamples were left out, by their status."""
        failed = self.status[self.status != Status.CONVERGED]
        return dict(Counter(map(Status, failed.tolist())))

    @property
    def table(self) -> Table:
        figures = {
            name: getattr(self, name) for name in ("estimate", "std_error", "lower", "upper")
        }
        if isinstance(self.estimate, Params):
            columns = coefficient_rows(figures, self.terms)
        else:
            names = [
                jax.tree_util.keystr(path, simple=True, separator=".") + str(list(index) or "")
                for path, leaf in jax.tree.leaves_with_path(self.estimate)
                for index in np.ndindex(np.shape(leaf))
            ]
            columns = {"statistic": [name or "value" for name in names]} | {
                name: np.concatenate(jax.tree.leaves(tree), axis=None)
                for name, tree in figures.items()
            }
        title = f"{self.level * 100:g}% percentile intervals from {len(self.status):,} resamples"
        return Table((title,), columns, _complaints(self.failures, len(self.status)))


def bootstrap(
    X: Any,
    y: Any,
    statistic: Callable[..., Any] | None = None,
    count: int = 1000,
    *,
    level: float = 0.95,
    groups: Any = None,
    frequency_weights: bool | None = None,
    with_weights: bool = False,
    key: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Bootstrap:
    """Refit to `count` resamples of the rows, in batches of bounded memory.

    Resamples that do not converge are left out and counted, with a warning.

    Args:
        statistic: any Python function from `Params` to numbers, or to a dict or tuple of them.
            By default the coefficients.
        level: the intervals' coverage.
        groups: one per row. Whole groups are then drawn.
        frequency_weights: whether a `sample_weight` of 3 stands for three rows, which are drawn
            one by one. By default True for whole numbers. Fractions need an answer.
        with_weights: also give the statistic the resample's row weights, as a second argument.
        key: a PRNG key. None is a fixed seed.
        **options: for `fit`.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 2))
    >>> spread = bootstrap(X, rng.logistic(size=200) < X[:, 0], count=200)
    >>> (spread.lower.weights > 0).tolist(), spread.failures
    ([True, False], {})
    """
    require_count("count", count, at_least=2)
    level = read_level(level)
    require_same_index(X=X, y=y, groups=groups)
    result = fit(X, y, progress=progress, **options)
    given = {name: options.get(name) for name in ("sample_weight", "class_weight", "offset")}
    study = Study.of(result, X, y, given)
    if not result.converged:
        raise ValueError(f"The fit to all rows is {result.status}, so it has no interval.")
    (n, d), params = study.features.shape, study.result.params
    resample = resampler(study, groups, frequency_weights, key)

    def measure(params: Params, weights: np.ndarray) -> Any:
        return params if statistic is None else statistic(*(params, weights)[: 1 + with_weights])

    estimate = jax.tree.map(np.asarray, measure(params, study.sample_weight))
    cells = count * sum(map(np.size, jax.tree.leaves(estimate)))
    require_memory(3 * cells, np.float64, f"Keeping {count:,} resamples", "Lower count.")
    batches = -(-count // max(1, min(_BATCH_WEIGHTS // n, _BATCH_CELLS // (n * d))))
    size, samples = -(-count // batches), []
    status: list[int] = []
    with precision(study.features.dtype):
        problem = study.problem()
        is_determined = rank_test(
            problem, study.sample_weight, column_labels(params), statistic is None
        )
        terms = terms_of(params, problem)
        refit = study.refitter(
            **{name: options[name] for name in _OF_THE_SOLVER if name in options}
        )
    with Bar(count, progress, "fit") as bar:
        while len(status) < count:
            weights = resample(size)
            with precision(study.features.dtype):
                fits = jax.device_get(jax.vmap(refit)(weights.astype(study.features.dtype)))
                wanted = np.where(is_determined(weights), fits.status, Status.INVALID_INPUT)
            wanted = wanted[: count - len(status)]
            status += wanted.tolist()
            good = np.flatnonzero(wanted == Status.CONVERGED)
            stack = replace(params, weights=fits.params.weights[good], bias=fits.params.bias[good])
            if statistic is None:
                samples.append(stack)
            elif len(good):
                members = (jax.tree.map(lambda a, i=i: a[i], stack) for i in range(len(good)))
                each = map(measure, members, weights[good], strict=True)
                samples.append(jax.tree.map(lambda *values: np.array(values, float), *each))
            bar.show(len(status), result.objective)
    return _summarize(result, estimate, samples, np.array(status), level, terms)


def _summarize(
    result: Result, estimate: Any, batches: list, status: np.ndarray, level: float, terms: dict
) -> Bootstrap:
    failures = Counter(map(Status, status[status != Status.CONVERGED].tolist()))
    complaints = _complaints(failures, len(status))
    if len(status) - failures.total() < 2:
        raise ValueError(complaints[0])
    for complaint in complaints:
        warnings.warn(complaint, ConvergenceWarning, stacklevel=3)
    samples = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(samples)):
        raise ValueError("The statistic is not finite in some resamples, so it has no interval.")
    lower, upper = (
        jax.tree.map(lambda leaf, q=q: np.quantile(leaf, q, axis=0), samples)
        for q in ((1 - level) / 2, (1 + level) / 2)
    )
    std_error = jax.tree.map(lambda leaf: leaf.std(0, ddof=1), samples)
    return Bootstrap(result, estimate, std_error, lower, upper, level, samples, status, terms)


def _complaints(failures: dict[Status, int], count: int) -> tuple[str, ...]:
    if not failures:
        return ()
    causes = ", ".join(
        f"{number} {'lacked a class or a level' if status == Status.INVALID_INPUT else status}"
        for status, number in failures.items()
    )
    return (
        f"{sum(failures.values())} of {count} resamples failed ({causes}) and are left out, so "
        "the intervals may be too narrow. An l2 penalty prevents separation.",
    )
