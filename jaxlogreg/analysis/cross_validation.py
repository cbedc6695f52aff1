"""`cross_validate`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlogreg import metrics
from jaxlogreg.analysis.folds import Fold, make_folds
from jaxlogreg.analysis.paths import fit_path
from jaxlogreg.fitting.bar import Bar
from jaxlogreg.fitting.checks import Checks, require_same_index
from jaxlogreg.fitting.objective import loss
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.prediction import logits, predict, predict_proba
from jaxlogreg.fitting.problem import Model, read_fit_targets
from jaxlogreg.fitting.reading import read_features
from jaxlogreg.fitting.result import Path, Result
from jaxlogreg.fitting.selection import strata_of, take_rows
from jaxlogreg.fitting.sparse_features import TINY_CELLS
from jaxlogreg.fitting.tables import text_table
from jaxlogreg.fitting.targets import Targets
from jaxlogreg.fitting.weights import read_sample_weight, require_every_class
from jaxlogreg.matrices.host import padded_length
from jaxlogreg.model.params import Params, family_of
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.control import is_traced

_OF_LABELS = (
    metrics.accuracy,
    metrics.precision,
    metrics.recall,
    metrics.f_score,
    metrics.false_positive_rate,
)
_OF_SCORES = (
    metrics.roc_auc,
    metrics.average_precision,
    metrics.log_loss,
    metrics.brier_score,
    metrics.calibration_error,
)
_BY_NAME = {metric.__name__: metric for metric in (*_OF_LABELS, *_OF_SCORES)}
_LOWER_IS_BETTER = {"loss", "log_loss", "brier_score", "calibration_error", "false_positive_rate"}
_PER_ROW = "sample_weight", "offset"
_BLOCK_LOGITS = 2**22


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """The held-out scores along a path, and the fits to all rows that they choose.

    Attributes:
        path: fitted to all rows.
        scores: (folds, penalties).
        mean, std_error: over the folds, each weighted by its held-out rows.
        best_index: of the best mean. Of equals, that with the strongest penalty.
        one_se_index: of the strongest penalty within one standard error of the best.
    """

    path: Path
    metric: str
    folds: list[Fold]
    scores: np.ndarray
    mean: np.ndarray
    std_error: np.ndarray
    best_index: int
    one_se_index: int

    @property
    def best(self) -> Result:
        return self.path[self.best_index]

    @property
    def one_se(self) -> Result:
        return self.path[self.one_se_index]

    def __repr__(self) -> str:
        rows: list = [["choice", "l1", "l2", self.metric, "standard error", "features"]]
        for name, i in ("best", self.best_index), ("one_se", self.one_se_index):
            numbers = self.path.l1[i], self.path.l2[i], self.mean[i], self.std_error[i]
            rows.append([name, *(f"{float(x):.4g}" for x in numbers), len(self.path[i].selected)])
        return f"{len(self.folds)} folds, {len(self.path)} penalties\n{text_table(rows)}"


def cross_validate(
    X: Any,
    y: Any,
    folds: Any = 5,
    groups: Any = None,
    metric: str | Callable = "loss",
    *,
    greater_is_better: bool | None = None,
    key: Any = None,
    **options: Any,
) -> CrossValidation:
    """Choose among the penalties of `fit_path` by how well they predict held-out rows.

    Each fold's path is fitted to its training rows alone, with their own column scales and class
    weights. The folds share only the classes and the list of penalties.

    Args:
        folds: a count, for stratified folds; each row's fold; pairs of training and test rows; or
            a scikit-learn splitter.
        groups: one per row. Rows of one group are held out together.
        metric: "loss" for the family's own; one of `metrics` that gives a number, or its name, or
            a `functools.partial` of it; or your own function of y and the probabilities (or
            logits, if there are none), which also gets `sample_weight=` if there is one.
        greater_is_better: for your own function.
        key: the PRNG key for dealing the rows. None is a fixed seed.
        **options: for `fit_path`.
    """
    if is_traced(X, y, list(options.values())):
        raise ValueError("cross_validate cannot be traced, since its folds differ in size.")
    name, score, sign = _read_metric(metric, greater_is_better)
    features = read_features(X)
    X = X.tocsr() if hasattr(X, "tocsr") else X
    require_same_index(X=X, y=y, groups=groups, folds=folds)
    model = Model(**{field: options[field] for field in Model._fields if field in options})
    targets, n = read_fit_targets(features, y, model, Checks()), features.shape[0]
    weights = read_sample_weight(model.sample_weight, n, Checks())
    weights = np.ones(n) if weights is None else weights
    parts = make_folds(folds, strata_of(targets), groups, key, X, y)
    _require_usable(parts, targets, weights)

    path = fit_path(X, y, **options)
    shared: dict[str, Any] = {
        "l1": np.asarray(path.l1),
        "l2": np.asarray(path.l2),
        "l1_ratio": None,
    }
    shared |= {"classes": targets.classes, "progress": False}
    # Giving the other rows no weight spares a second compilation. But it would change minibatches.
    descends = getattr(options.get("solver", Auto), "descends", False)
    keeps_rows = descends and features.size <= TINY_CELLS
    scores = np.empty((len(parts), len(path)))
    with Bar(len(parts), options.get("progress"), "fold") as bar:
        for k, fold in enumerate(parts):
            if keeps_rows:
                counts = np.bincount(fold.train, minlength=n)
                train = {"X": X, "y": y, "sample_weight": weights * counts}
            else:
                train = _rows_of(X, y, options, fold.train, n)
            fitted = fit_path(**options | shared | train)
            test = _rows_of(X, y, options, fold.test, n)
            try:
                scores[k] = _held_out_scores(fitted.params, score, **test)
            except ValueError as error:
                raise ValueError(f"Fold {k} cannot be scored by {name}: {error}") from error
            bar.show(k + 1, path.objective[-1])
    if not np.isfinite(scores).all():
        raise ValueError(f"{name} is not finite in fold {np.argwhere(~np.isfinite(scores))[0, 0]}.")

    shares = np.array([weights[fold.test].sum() for fold in parts])
    mean = np.average(scores, 0, shares)
    std_error = np.sqrt(np.average((scores - mean) ** 2, 0, shares) / max(len(parts) - 1, 1))
    strongest_first = np.lexsort((-shared["l2"], -shared["l1"]))
    ranked = sign * mean[strongest_first]
    best = strongest_first[ranked.argmax()]
    one_se = strongest_first[(ranked >= ranked.max() - std_error[best]).argmax()]
    return CrossValidation(path, name, parts, scores, mean, std_error, int(best), int(one_se))


def _require_usable(parts: list[Fold], targets: Targets, weights: np.ndarray) -> None:
    require_every_class(targets, weights, Checks())
    for k, (train, test) in enumerate(parts):
        if not weights[test].any():
            raise ValueError(f"Fold {k} holds out no row that has any weight. Use fewer folds.")
        try:
            require_every_class(
                targets._replace(values=targets.values[train]), weights[train], Checks()
            )
        except ValueError as error:
            raise ValueError(f"Without the rows that fold {k} holds out: {error}") from error


def _rows_of(X: Any, y: Any, options: dict, rows: np.ndarray, n: int) -> dict[str, Any]:
    tables = {"X": X, "y": y} | {name: options.get(name) for name in _PER_ROW}
    return {name: None if t is None else take_rows(name, t, rows, n) for name, t in tables.items()}


def _held_out_scores(
    params: Params, score: Callable, X: Any, y: Any, sample_weight: Any, offset: Any
) -> list[float]:
    """Many fits' logits come from one product, and are judged as a model with unit weights."""
    count, d = np.shape(params.weights)[:2]
    weights, bias = np.reshape(params.weights, (count, d, -1)), np.reshape(params.bias, (count, -1))
    width, n = bias.shape[1], len(y)
    unit = np.eye(width, dtype=bias.dtype).squeeze(1 if width == 1 else ())
    judge = replace(params, weights=unit, bias=0 * unit[0], feature_names=None, needs_offset=False)
    size, scores = max(1, _BLOCK_LOGITS // (max(n, d) * width)), []
    for part in (slice(start, start + size) for start in range(0, count, size)):
        wide = Params(np.concatenate(weights[part], axis=1), bias[part].ravel(), "gaussian")
        values = np.reshape(
            logits(replace(wide, feature_names=params.feature_names), X), (n, -1, width)
        )
        values = values if offset is None else values + np.reshape(offset, (n, 1, width))
        stack = values.swapaxes(0, 1)
        if score is loss:
            scores += _losses(judge, stack, y, sample_weight).tolist()
        else:
            scores += [float(score(judge, z, y, sample_weight)) for z in stack.copy()]
    return scores


def _losses(judge: Params, stack: np.ndarray, y: Any, sample_weight: Any) -> Any:
    """Of many fits in one call, on padded rows so that similar folds share a compilation."""
    n = stack.shape[1]
    rows, weights = np.arange(padded_length(n)) % n, read_sample_weight(sample_weight, n, Checks())
    weights = np.pad(np.ones(n) if weights is None else weights, (0, len(rows) - n))
    each = partial(loss, judge, y=take_rows("y", y, rows, n), sample_weight=weights)
    with precision(stack.dtype):
        return jax.vmap(each)(stack[:, rows])


def _read_metric(metric: Any, greater_is_better: bool | None) -> tuple[str, Callable, int]:
    """Its name, it as a function of a model, logits, y and weights, and 1 if more is better."""
    if isinstance(metric, str) and metric not in ("loss", *_BY_NAME):
        raise ValueError(f"metric={metric!r} is unknown. Use one of {['loss', *_BY_NAME]}.")
    if metric in ("loss", loss):
        return "loss", loss, -1
    function: Any = _BY_NAME[metric] if isinstance(metric, str) else metric
    base = function.func if isinstance(function, partial) else function
    name, is_ours = getattr(base, "__name__", "metric"), base in _BY_NAME.values()
    if not is_ours and greater_is_better is None:
        raise ValueError("For a metric of your own, pass greater_is_better=True or False.")

    def score(judge: Params, z: np.ndarray, y: Any, sample_weight: Any) -> Any:
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        if is_ours:
            extra["classes"] = judge.classes
        if base in _OF_LABELS:
            return function(y, predict(judge, z), **extra)
        has_probabilities = family_of(judge).probabilities is not None
        return function(y, (predict_proba if has_probabilities else logits)(judge, z), **extra)

    greater = name not in _LOWER_IS_BETTER if greater_is_better is None else greater_is_better
    return name, score, 1 if greater else -1
