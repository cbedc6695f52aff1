"""Logistic regression as pure JAX functions."""

from jaxlogreg import plot
from jaxlogreg.analysis.comparison import Comparison, Curve, compare
from jaxlogreg.fitting.fit import ConvergenceWarning, fit
from jaxlogreg.fitting.objective import loss, objective, penalty
from jaxlogreg.fitting.prediction import logits, predict, predict_proba
from jaxlogreg.fitting.problem import make_problem
from jaxlogreg.fitting.result import History, Result
from jaxlogreg.fitting.solve import solve
from jaxlogreg.matrices.dense import Dense
from jaxlogreg.matrices.matrix import Matrix
from jaxlogreg.model.families import Family
from jaxlogreg.model.params import Params, init_params
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.bfgs import BFGS
from jaxlogreg.solvers.gradient_descent import GradientDescent
from jaxlogreg.solvers.lbfgs import LBFGS
from jaxlogreg.solvers.line_search import line_search
from jaxlogreg.solvers.newton import Newton
from jaxlogreg.solvers.newton_cg import NewtonCG
from jaxlogreg.solvers.optax_solver import Optax
from jaxlogreg.solvers.problem import Point, Problem
from jaxlogreg.solvers.solver import Solver
from jaxlogreg.solvers.status import Status

__all__ = [
    "BFGS",
    "LBFGS",
    "Auto",
    "Comparison",
    "ConvergenceWarning",
    "Curve",
    "Dense",
    "Family",
    "GradientDescent",
    "History",
    "Matrix",
    "Newton",
    "NewtonCG",
    "Optax",
    "Params",
    "Point",
    "Problem",
    "Result",
    "Solver",
    "Status",
    "compare",
    "fit",
    "init_params",
    "line_search",
    "logits",
    "loss",
    "make_problem",
    "objective",
    "penalty",
    "plot",
    "predict",
    "predict_proba",
    "solve",
]
