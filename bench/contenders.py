"""How each library solves a `Task`.

This runs in each peer's own environment, so it imports nothing until it is asked to.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bench.objectives import Fit, Task

_MANY = 100_000


def copy(X: Any) -> Any:
    return X.copy()


class Contender(NamedTuple):
    environment: str | None
    """A key of `ENVIRONMENTS`, or None for the one that runs the benchmark."""
    package: str | None
    fit: Callable[[Task, float | None], Fit]
    kinds: tuple[str, ...] = ("ridge",)
    softmax: bool = True
    prepare: Callable[[Any], Any] = copy
    """Makes fresh input in the form that the library likes best. It is not timed."""
    most_columns: float = np.inf
    """For methods that form a Hessian, counted once for each class but one."""

    def suits(self, task: Task) -> bool:
        in_size = task.X.shape[1] * max(task.y.max(), 1) <= self.most_columns
        return task.kind in self.kinds and (self.softmax or task.y.max() == 1) and in_size


ENVIRONMENTS = {
    "scikit-learn": ["scikit-learn", "pandas"],
    # It fails to build its estimator on scikit-learn 1.10, and does not declare `packaging`.
    "intelex": ["scikit-learn-intelex", "scikit-learn<1.10", "packaging", "pandas"],
    "glum": ["glum"],
    "liblinear": ["liblinear-official"],
    # Past Python 3.12 it has no wheel, and pip would try to build its old NumPy too.
    "adelie": ["--only-binary=adelie", "adelie"],
    "skglm": ["skglm"],
}


class Reported(tuple):
    """A fit with what its library measured for itself."""

    seconds: float
    passes: float


def _jaxlogreg(task: Task, tol: float | None, solver: str = "Auto") -> Fit:
    import jaxlogreg as jl

    X, y, l1, folds, *_ = task
    if task.kind == "validation":
        params = jl.cross_validate(X, y, folds, l1=l1, tol=tol).path.params
        return params.weights, params.bias
    penalty: dict[str, Any] = {"l2": task.ridge} if l1 is None else {"l1": l1}
    result = (jl.fit_path if task.kind == "path" else jl.fit)(
        X, y, tol=tol, solver=getattr(jl, solver)(), **penalty
    )
    fit = Reported((result.params.weights, result.params.bias))
    fit.passes = result.passes.sum()
    return fit


def _estimator_fit(estimator: Any, task: Task) -> Fit:
    """A path is a sequence of warm starts."""
    if task.kind != "path":
        estimator.fit(task.X, task.y)
        return estimator.coef_.T, estimator.intercept_
    fits = []
    for l1 in np.asarray(task.l1):
        estimator.set_params(alpha=l1 * len(task.y), warm_start=True).fit(task.X, task.y)
        fits.append((estimator.coef_.T.copy(), estimator.intercept_.copy()))
    return np.array([w for w, _ in fits]), np.array([b for _, b in fits])


def _scikit_learn(solver: str, task: Task, tol: float | None) -> Fit:
    from sklearn.linear_model import LogisticRegression

    strength = task.ridge if task.l1 is None else task.l1.max()
    penalty = {"l1_ratio": int(task.l1 is not None), "alpha": strength * len(task.y)}
    return _estimator_fit(
        LogisticRegression(solver=solver, tol=tol, max_iter=_MANY, **penalty), task
    )


def _intelex(solver: str, task: Task, tol: float | None) -> Fit:
    from sklearnex.linear_model import LogisticRegression

    options = {"solver": solver, "tol": tol, "max_iter": _MANY, "C": 1 / (task.ridge * len(task.y))}
    return _estimator_fit(LogisticRegression(**options), task)


def _glum(task: Task, tol: float | None) -> Fit:
    from glum import GeneralizedLinearRegressor

    alpha, ratio = (task.ridge, 0) if task.l1 is None else (float(task.l1), 1)
    model = GeneralizedLinearRegressor(
        family="binomial", alpha=alpha, l1_ratio=ratio, gradient_tol=tol, max_iter=1000
    )
    return _estimator_fit(model, task)


def _skglm(task: Task, tol: float | None) -> Fit:
    from skglm import SparseLogisticRegression

    alpha = float(np.asarray(task.l1))
    return _estimator_fit(SparseLogisticRegression(alpha=alpha, tol=tol, max_iter=100), task)


def _liblinear(task: Task, tol: float | None) -> Fit:
    from liblinear.liblinearutil import train

    solver, strength = (0, task.ridge) if task.l1 is None else (6, float(task.l1))
    cost = 1 / (strength * len(task.y))
    model = train(task.y, task.X, f"-s {solver} -c {cost!r} -B 1 -R -e {tol} -q")
    values = np.ctypeslib.as_array(model.w, (task.X.shape[1] + 1,))
    values = values * (1 if model.get_labels()[0] == 1 else -1)
    return values[:-1], values[-1]


def _adelie(threads: int, task: Task, tol: float | None) -> Fit:
    import adelie

    X, y, l1, folds, *_ = task
    options = {"tol": tol, "irls_tol": tol, "early_exit": False, "progress_bar": False}
    matrix = (adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense)(
        X, n_threads=threads
    )

    def path(weights: Any) -> Fit:
        glm = adelie.glm.binomial(y.astype(X.dtype), weights=weights)
        state = adelie.grpnet(
            matrix, glm, lmda_path=np.atleast_1d(l1).astype(X.dtype), n_threads=threads, **options
        )
        return state.betas.toarray(), state.intercepts

    for fold in () if folds is None else range(folds.max() + 1):
        weights, bias = path((folds != fold) / np.sum(folds != fold))
        logits, truth = X[folds == fold] @ weights.T + bias, y[folds == fold, None]
        (np.logaddexp(0, logits) - truth * logits).mean(0)
    return path(None)


def _glmnet(task: Task, tol: float | None) -> Fit:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in task._asdict().items():
            if values is not None:
                np.asarray(values, float).T.tofile(Path(folder, name))
        script = Path(__file__).with_name("glmnet.R")
        subprocess.run(["Rscript", script, folder, str(tol)], check=True)
        values = np.fromfile(Path(folder, "fit"))
    coefficients = values[1:].reshape(-1, task.X.shape[1] + 1)
    fit = Reported((coefficients[:, 1:], coefficients[:, 0]))
    fit.seconds = values[0]
    return fit


def _by_rows(X: Any) -> Any:
    return sparse.csr_matrix(X, dtype=np.float64, copy=True)


def _by_columns(X: Any) -> Any:
    return X.tocsc() if sparse.issparse(X) else np.array(X, order="F")


def _scikit_learn_solver(solver: str, *kinds: str, **facts: Any) -> Contender:
    fit = partial(_scikit_learn, solver)
    return Contender("scikit-learn", "scikit-learn", fit, kinds or ("ridge",), **facts)


def _adelie_on(threads: int) -> Contender:
    # Its multinomial penalty is on each feature's norm over the classes, which is another model.
    kinds = "lasso", "path", "validation"
    return Contender("adelie", "adelie", partial(_adelie, threads), kinds, False, _by_columns)


OURS = "jaxlogreg"
_FITS = "ridge", "lasso"
OUR_OTHERS = {
    f"{OURS} {name}": Contender(None, "jax", partial(_jaxlogreg, solver=name), most_columns=most)
    for name, most in {"LBFGS": np.inf, "NewtonCG": np.inf, "Newton": 1500}.items()
}
# The usually fast come first, since their times cut the others short.
CONTENDERS = {
    OURS: Contender(None, "jax", _jaxlogreg, (*_FITS, "path", "validation")),
    "adelie": _adelie_on(1),
    "adelie, all cores": _adelie_on(os.cpu_count() or 1),
    "R glmnet": Contender(None, None, _glmnet, ("path", "validation"), softmax=False),
    "scikit-learn newton-cg": _scikit_learn_solver("newton-cg"),
    "scikit-learn newton-cholesky": _scikit_learn_solver("newton-cholesky", most_columns=10_000),
    "scikit-learn lbfgs": _scikit_learn_solver("lbfgs"),
    "intelex lbfgs": Contender("intelex", "scikit-learn-intelex", partial(_intelex, "lbfgs")),
    "intelex newton-cg": Contender(
        "intelex", "scikit-learn-intelex", partial(_intelex, "newton-cg")
    ),
    "LIBLINEAR": Contender("liblinear", "liblinear-official", _liblinear, _FITS, False, _by_rows),
    "glum": Contender("glum", "glum", _glum, _FITS, softmax=False, most_columns=10_000),
    "scikit-learn newton-cd-gram": _scikit_learn_solver(
        "newton-cd-gram", *_FITS, "path", most_columns=5000
    ),
    "scikit-learn newton-cd": _scikit_learn_solver(
        "newton-cd", "lasso", "path", prepare=_by_columns
    ),
    "skglm": Contender("skglm", "skglm", _skglm, ("lasso",), False, _by_columns),
    "scikit-learn sag": _scikit_learn_solver("sag"),
    "scikit-learn saga": _scikit_learn_solver("saga", *_FITS),
} | OUR_OTHERS
