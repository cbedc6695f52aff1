"""Logistic regression as pure JAX functions."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxlogreg import metrics
from jaxlogreg.fitting.checkpoints import Checkpoint
from jaxlogreg.fitting.fit import ConvergenceWarning, fit
from jaxlogreg.fitting.objective import loss, objective, penalty
from jaxlogreg.fitting.prediction import logits, predict, predict_proba
from jaxlogreg.fitting.problem import make_problem
from jaxlogreg.fitting.result import History, Path, Result
from jaxlogreg.fitting.shards import Shards, shard
from jaxlogreg.fitting.solve import solve
from jaxlogreg.fitting.sparse_features import sparse
from jaxlogreg.fitting.storage import load, save
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.matrices.sparse import Sparse
from jaxlogreg.model.families import Family
from jaxlogreg.model.params import Params, init_params
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.bfgs import BFGS
from jaxlogreg.solvers.fista import FISTA
from jaxlogreg.solvers.gradient_descent import GradientDescent
from jaxlogreg.solvers.lbfgs import LBFGS
from jaxlogreg.solvers.line_search import line_search
from jaxlogreg.solvers.newton import Newton
from jaxlogreg.solvers.newton_cg import NewtonCG
from jaxlogreg.solvers.optax_solver import Optax
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.proximal_newton import ProximalNewton
from jaxlogreg.solvers.solver import Solver
from jaxlogreg.solvers.status import Status

if TYPE_CHECKING:
    from jaxlogreg import datasets, features, imbalance, plot
    from jaxlogreg.analysis.bootstrap import Bootstrap, bootstrap
    from jaxlogreg.analysis.comparison import Comparison, Curve, compare
    from jaxlogreg.analysis.cross_validation import CrossValidation, cross_validate
    from jaxlogreg.analysis.inference.estimates import Inference
    from jaxlogreg.analysis.inference.firth import fit_firth
    from jaxlogreg.analysis.inference.infer import InferenceWarning, infer
    from jaxlogreg.analysis.leave_one_out import LeaveOneOut, leave_one_out
    from jaxlogreg.analysis.paths import fit_path

__all__ = [
    "BFGS",
    "FISTA",
    "LBFGS",
    "Auto",
    "Bootstrap",
    "Checkpoint",
    "Comparison",
    "ConvergenceWarning",
    "CrossValidation",
    "Curve",
    "Dense",
    "Family",
    "GradientDescent",
    "History",
    "Inference",
    "InferenceWarning",
    "LeaveOneOut",
    "Matrix",
    "Newton",
    "NewtonCG",
    "Optax",
    "Params",
    "Path",
    "Point",
    "Problem",
    "ProximalNewton",
    "Result",
    "Shards",
    "Solver",
    "Sparse",
    "Status",
    "bootstrap",
    "compare",
    "cross_validate",
    "datasets",
    "features",
    "fit",
    "fit_firth",
    "fit_path",
    "imbalance",
    "infer",
    "init_params",
    "leave_one_out",
    "line_search",
    "load",
    "logits",
    "loss",
    "make_problem",
    "metrics",
    "objective",
    "penalty",
    "plot",
    "predict",
    "predict_proba",
    "save",
    "shard",
    "solve",
    "sparse",
]


# These load on first use, which keeps the import quick. scikit-learn is optional too.
_MODULES = "datasets", "features", "imbalance", "plot", "sklearn"
_ANALYSES = {
    "bootstrap": ("Bootstrap", "bootstrap"),
    "comparison": ("Comparison", "Curve", "compare"),
    "cross_validation": ("CrossValidation", "cross_validate"),
    "inference.estimates": ("Inference",),
    "inference.firth": ("fit_firth",),
    "inference.infer": ("InferenceWarning", "infer"),
    "leave_one_out": ("LeaveOneOut", "leave_one_out"),
    "paths": ("fit_path",),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"jaxlogreg.{name}")
    for module, names in _ANALYSES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxlogreg.analysis.{module}"), name)
    raise AttributeError(f"module 'jaxlogreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
