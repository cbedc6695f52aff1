"""`fit_firth`."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogreg.analysis.inference.diagnosis import at_zero, listed
from jaxlogreg.analysis.inference.information import ALIASED, require_few_coefficients
from jaxlogreg.analysis.tables import column_labels
from jaxlogreg.fitting.derivatives import without_derivative
from jaxlogreg.fitting.fit import placed, report_status
from jaxlogreg.fitting.precision import has_jax_array
from jaxlogreg.fitting.problem import Model, build_problem, read_settings
from jaxlogreg.fitting.reading import read_features
from jaxlogreg.fitting.result import Result
from jaxlogreg.fitting.sealed import in_precision
from jaxlogreg.fitting.solve import read_tol
from jaxlogreg.matrices.sharded import data_parallel
from jaxlogreg.model.families import BINARY, SOFTMAX
from jaxlogreg.model.limits import require_count
from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import from_coefficients
from jaxlogreg.solvers.curvature import factorize
from jaxlogreg.solvers.driver import Outcome
from jaxlogreg.solvers.likelihood import TOL, Likelihood
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.status import Status
from jaxlogreg.solvers.tracing import is_traced_call


def fit_firth(
    X: Any,
    y: Any,
    *,
    family: str | None = None,
    classes: Any = None,
    num_classes: int | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    tol: Any = TOL,
    max_steps: int = 200,
) -> Result:
    """Maximise the log-likelihood plus ½·log det of the information, for binary or softmax.

    The estimates are finite even under separation, and less biased in small samples. `infer` gives
    their profile intervals. It computes in float64, and works under `jit` and `vmap`.

    The arguments are `fit`'s. Weights count as frequencies, so their scale matters. The objective
    need not be convex, so `tol` and the result's gap are estimates for the optimum that is found.

    >>> fit_firth([[0], [0], [1], [1]], [0, 0, 1, 1]).params.weights.round(4)  # log 25
    array([3.2189])
    """
    require_count("max_steps", max_steps, at_least=0)
    features = replace(read_features(X), dtype=np.dtype(np.float64))
    model = Model(family, classes, num_classes, sample_weight, None, offset, fit_intercept)
    traced = is_traced_call(X, y, model, tol)

    def run() -> Result:
        problem, describe = build_problem(X, features, y, 0.0, 0.0, model)
        if problem.family not in (BINARY, SOFTMAX):
            raise ValueError(
                f"fit_firth fits binary and softmax models, not {problem.family.name}."
            )
        require_few_coefficients(problem)
        settings = replace(read_settings(0.0, 0.0, features, model), firth=True)
        limits = read_tol(tol, features.dtype), np.int32(min(max_steps, 2**30))
        outcome = _solve(problem, settings.total_weight, *limits)
        outcome = outcome if traced else jax.device_get(outcome)
        params = describe(from_coefficients(outcome.coefficients))
        status, steps = outcome.counts
        if not traced:
            status, steps = Status(int(status)), int(steps)
            if status == Status.INVALID_INPUT:
                features.require_finite()
                features.require_squarable()
                _refuse_aliases(problem.summarized(), column_labels(params))
        objective, gap, passes = outcome.measures
        return Result(params, status, steps, objective, gap, passes, None, settings=settings)

    result = in_precision(features.dtype, traced, run)
    if traced:
        features.require_finite()
        return result
    report_status(result.status, result.steps, features, tol)
    return placed(result, has_jax_array(X, y, sample_weight, offset))


@jit
@data_parallel
def _solve(problem: Problem, observations: Array, tol: Array, max_steps: Array) -> Outcome:
    problem, observations = without_derivative(
        "fit_firth cannot be differentiated.", (problem, observations)
    )
    problem = problem.summarized()
    likelihood = Likelihood.of(problem, 0, observations)
    bias = problem.facts.null_bias
    start = jnp.zeros(problem.shape).at[-1].set(bias - bias[0] * problem.family.shift_invariant)
    # With aliased columns the determinant is 0 everywhere.
    blocks, center = problem.hessian_blocks(problem.evaluate(start))
    pivots = factorize(blocks, center, problem.l2, likelihood.free, None).pivots[0]
    valid = ((pivots > 10 * ALIASED) | ~likelihood.free.T.ravel()).all()
    point, _, _, gap, steps = likelihood.minimize(start, likelihood.free, tol, max_steps * valid)
    status = jnp.select(
        [~valid | ~jnp.isfinite(point.value), gap <= tol, steps == max_steps],
        [Status.INVALID_INPUT, Status.CONVERGED, Status.MAX_STEPS],
        Status.STALLED,
    )
    poison = jnp.where(status == Status.INVALID_INPUT, jnp.nan, 0)
    measures = jnp.stack([point.value, jnp.abs(gap), point.passes]) + poison
    counts = jnp.stack([status, steps]).astype(jnp.int32)
    return Outcome(problem.centered(point.coefficients) + poison, measures, counts)


def _refuse_aliases(problem: Problem, labels: list[str]) -> None:
    free = Likelihood.of(problem, 0, None).free
    aliased = at_zero(problem).spectrum(free, 100 * ALIASED).undetermined.any(1)
    if aliased.any():
        raise ValueError(
            f"These are linearly dependent: {listed(labels, aliased)}. Firth's penalty is then "
            "infinite. Drop a column, such as one level of each categorical."
        )
