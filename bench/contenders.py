"""How each library fits mean loss + l2/2·Σw² with l2 = 1/n and a free bias.

This runs in each peer's own environment, so it imports nothing until it is asked to.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

Fit = tuple[np.ndarray, np.ndarray]
"""Weights (d,) or (d, K), and the bias."""


class Contender(NamedTuple):
    environment: str | None
    """A key of `ENVIRONMENTS`, or None for the one that runs the benchmark."""
    package: str
    fit: Callable[[Any, np.ndarray, float | None], Fit]
    softmax: bool = True
    prepare: Callable[[np.ndarray], Any] = np.copy
    """Makes fresh input in the form that the library likes best. It is not timed."""


ENVIRONMENTS = {
    "scikit-learn": ["scikit-learn"],
    # It fails to build its estimator on scikit-learn 1.10, and does not declare `packaging`.
    "intelex": ["scikit-learn-intelex", "scikit-learn<1.10", "packaging"],
    "glum": ["glum"],
    "liblinear": ["liblinear-official"],
}


def _jaxlogreg(X: np.ndarray, y: np.ndarray, tol: float | None) -> Fit:
    import jaxlogreg as jl

    params = jl.fit(X, y, l2=1 / len(y), tol=tol).params
    return params.weights, params.bias


def _estimator_fit(estimator: Any, X: np.ndarray, y: np.ndarray) -> Fit:
    estimator.fit(X, y)
    return estimator.coef_.T, estimator.intercept_


def _scikit_learn(solver: str, X: np.ndarray, y: np.ndarray, tol: float | None) -> Fit:
    from sklearn.linear_model import LogisticRegression

    return _estimator_fit(LogisticRegression(solver=solver, tol=tol, max_iter=100_000), X, y)


def _intelex(solver: str, X: np.ndarray, y: np.ndarray, tol: float | None) -> Fit:
    from sklearnex.linear_model import LogisticRegression

    return _estimator_fit(LogisticRegression(solver=solver, tol=tol, max_iter=100_000), X, y)


def _glum(X: np.ndarray, y: np.ndarray, tol: float | None) -> Fit:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", alpha=1 / len(y), l1_ratio=0, gradient_tol=tol, max_iter=1000
    )
    return _estimator_fit(model, X, y)


def _liblinear(X: Any, y: np.ndarray, tol: float | None) -> Fit:
    from liblinear.liblinearutil import train

    model = train(y, X, f"-s 0 -c 1 -B 1 -R -e {tol} -q")
    weights, bias = model.get_decfun()
    sign = 1 if model.get_labels()[0] == 1 else -1
    return sign * np.array(weights), sign * np.array(bias)


def _as_csr(X: np.ndarray) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix(X, dtype=np.float64)


def _scikit_learn_solver(solver: str) -> Contender:
    return Contender("scikit-learn", "scikit-learn", partial(_scikit_learn, solver))


OURS = "jaxlogreg"
# The usually fast come first, since their times cut the others short.
CONTENDERS = {
    OURS: Contender(None, "jax", _jaxlogreg),
    "scikit-learn newton-cg": _scikit_learn_solver("newton-cg"),
    "scikit-learn newton-cholesky": _scikit_learn_solver("newton-cholesky"),
    "scikit-learn lbfgs": _scikit_learn_solver("lbfgs"),
    "intelex lbfgs": Contender("intelex", "scikit-learn-intelex", partial(_intelex, "lbfgs")),
    "intelex newton-cg": Contender(
        "intelex", "scikit-learn-intelex", partial(_intelex, "newton-cg")
    ),
    "LIBLINEAR": Contender("liblinear", "liblinear-official", _liblinear, False, _as_csr),
    "glum": Contender("glum", "glum", _glum, softmax=False),
    "scikit-learn newton-cd-gram": _scikit_learn_solver("newton-cd-gram"),
    "scikit-learn sag": _scikit_learn_solver("sag"),
    "scikit-learn saga": _scikit_learn_solver("saga"),
}
