"""`fit` as a scikit-learn estimator."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import log_expit, log_softmax

from jaxlogreg.fitting import fit, prediction
from jaxlogreg.fitting.checks import Checks
from jaxlogreg.fitting.labels import find_classes
from jaxlogreg.fitting.weights import read_sample_weight
from jaxlogreg.model.params import Params
from jaxlogreg.solvers.auto import Auto

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "The estimator needs scikit-learn. Run: pip install 'scikit-learn>=1.6'"
    ) from error

__all__ = ["LogisticRegression"]

# `fit` and the predictions find bad values without a pass of their own.
_READING = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "ensure_all_finite": False}


class LogisticRegression(ClassifierMixin, BaseEstimator):
    """Minimises Σ sᵢ·lossᵢ + alpha·(l1_ratio·Σ|w| + (1 - l1_ratio)/2·Σw²), as scikit-learn does.

    Args:
        alpha: the penalty's strength, by default 1. 0 is no penalty.
        C: 1 / alpha. Give at most one of the two.
        l1_ratio: the share of the penalty that is L1.
        class_weight: "balanced", or a mapping from labels.
        solver: a jaxlogreg solver. None is `Auto()`.
        tol: the relative gap to the optimum, as in `fit`, not scikit-learn's gradient norm.
        max_iter: `fit`'s `max_steps`.
        warm_start: whether to start from the previous fit.

    Attributes:
        result_: what `fit` returned, for `save`, `metrics.report` and the plots.
        classes_, coef_, intercept_, n_iter_: as in scikit-learn.
    """

    def __init__(
        self,
        *,
        alpha: float | None = None,
        C: float | None = None,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> LogisticRegression:
        alpha = self._alpha()
        X, y = validate_data(self, X, y, **_READING)
        check_classification_targets(y)
        found, indices = find_classes(y)
        classes = np.array(found, y.dtype)
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes[0]!r}. A fit needs at least two.")
        weights = sample_weight
        if np.isscalar(weights):
            weights = np.full(len(y), weights)
        weights = read_sample_weight(weights, len(y), Checks())
        if self.class_weight is not None:
            factors = compute_class_weight(
                self.class_weight, classes=classes, y=y, sample_weight=weights
            )
            weights = factors[indices] * (1 if weights is None else weights)
        strength = alpha / (len(y) if weights is None else float(weights.sum()))
        if weights is not None and not (totals := np.bincount(indices, weights)).all():
            raise ValueError(f"The class {found[totals.argmin()]!r} has no weight. Drop its rows.")
        resumes = self.warm_start and np.array_equal(getattr(self, "classes_", ()), classes)
        result = fit.fit(
            X,
            indices,
            l1=strength * self.l1_ratio,
            l2=strength * (1 - self.l1_ratio),
            sample_weight=weights,
            fit_intercept=self.fit_intercept,
            solver=Auto() if self.solver is None else self.solver,
            tol=self.tol,
            max_steps=self.max_iter,
            init=self._params() if resumes else None,
        )
        names = getattr(self, "feature_names_in_", None)
        self.result_ = replace(
            result, params=replace(result.params, classes=classes, feature_names=names)
        )
        self.classes_ = classes
        self.coef_ = np.array(result.params.weights.T, ndmin=2)
        self.intercept_ = np.array(result.params.bias, ndmin=1)
        self.n_iter_ = np.array([result.steps], np.int32)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits: (n,) for two classes, else (n, K)."""
        return self._apply(prediction.logits, X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column per class, for two classes too."""
        p = self._apply(prediction.predict_proba, X)
        return np.column_stack([1 - p, p]) if p.ndim == 1 else p

    def predict_log_proba(self, X: Any) -> np.ndarray:
        z = self.decision_function(X)
        return log_expit(np.column_stack([-z, z])) if z.ndim == 1 else log_softmax(z, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        indices = self._apply(prediction.predict, X)
        return self.classes_[indices]

    def _apply(self, function: Callable, X: Any) -> np.ndarray:
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        return function(self._params(), validate_data(self, X, reset=False, **_READING))

    def _params(self) -> Params:
        """From `coef_` and `intercept_`, which scikit-learn's users may set."""
        if len(self.coef_) == 1:
            return Params(self.coef_[0], self.intercept_[0])
        return Params(self.coef_.T, self.intercept_)

    def _alpha(self) -> float:
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise ValueError(f"l1_ratio must be between 0 and 1, not {self.l1_ratio!r}.")
        if self.C is None:
            alpha = 1.0 if self.alpha is None else self.alpha
            if not (isinstance(alpha, Real) and 0 <= alpha < np.inf):
                raise ValueError(f"alpha must be finite and at least 0, not {alpha!r}.")
            return float(alpha)
        if self.alpha is not None:
            raise ValueError("Give alpha or C, which is 1 / alpha, but not both.")
        if not (isinstance(self.C, Real) and self.C > 0):
            raise ValueError(f"C must be above 0, not {self.C!r}.")
        return 1 / float(self.C)
