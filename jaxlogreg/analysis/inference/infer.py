"""`infer`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from jax.scipy.special import entr

from jaxlogreg.analysis.inference.diagnosis import (
    constant_columns,
    evaluate,
    listed,
    polish,
    separating_columns,
)
from jaxlogreg.analysis.inference.errors import with_errors
from jaxlogreg.analysis.inference.estimates import FIGURES, Inference, shaped_like
from jaxlogreg.analysis.inference.information import Information, require_few_coefficients
from jaxlogreg.analysis.inference.profiles import Profile
from jaxlogreg.analysis.inference.request import Design, Request, read_design, read_reference
from jaxlogreg.analysis.refitting import Study
from jaxlogreg.analysis.tables import column_labels, read_level, terms_of
from jaxlogreg.fitting.checks import require_same_index
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.result import Path, Result
from jaxlogreg.fitting.solve import solve
from jaxlogreg.model.families import BINARY, GAUSSIAN, SOFTMAX
from jaxlogreg.model.loops import jit
from jaxlogreg.model.params import classes_of, family_of
from jaxlogreg.solvers.likelihood import Likelihood
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.status import Status


class InferenceWarning(UserWarning):
    """`infer` withheld numbers that would mislead."""


def infer(
    result: Result,
    X: Any,
    y: Any = None,
    covariance: str | None = None,
    *,
    clusters: Any = None,
    interval: str | None = None,
    level: float = 0.95,
    reference: Any = None,
    frequency_weights: bool | None = None,
    **model: Any,
) -> Inference:
    """Standard errors, tests and intervals for a binary, softmax or gaussian fit.

    The fit is first polished in float64. Numbers that would mislead are NaN, with a warning.

    Args:
        X, y: as they were given to the fit.
        covariance: "model", the inverse information; "robust", the HC0 sandwich; or "clustered".
            By default the first, or the last if there are `clusters`.
        clusters: a label per row. Rows with the same label may be correlated.
        interval: "wald", or "profile" for likelihood-ratio intervals and p values. By default
            the first, or the second after `fit_firth`.
        level: the intervals' coverage.
        reference: the class that a softmax's others are compared with. By default the first.
        frequency_weights: whether a `sample_weight` of 3 stands for three observations. By
            default True for whole numbers. Fractions need an answer, and False needs a sandwich.
        **model: the fit's `sample_weight`, `class_weight` and `offset`.

    >>> from jaxlogreg import fit
    >>> x, y = [[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]
    >>> infer(fit(x, y), x, y).std_error.weights.round(4)  # The root of 1 + 1/3 + 1 + 1/3.
    array([1.633])
    """
    if isinstance(result, Path):
        raise ValueError("infer takes one fit, such as path[i], not a whole path.")
    study = Study.of(result, X, y, model).widened()
    params = study.result.params
    family = family_of(params)
    if family not in (BINARY, SOFTMAX) and (family is not GAUSSIAN or np.ndim(params.bias)):
        raise ValueError(
            f"infer covers binary, softmax and one-column gaussian fits, not this {family.name} "
            "one. Fit each column of y by itself, or use bootstrap."
        )
    require_same_index(X=X, y=y, clusters=clusters)
    design = read_design(study, covariance, clusters, frequency_weights)
    interval = ("profile" if study.is_firth else "wald") if interval is None else interval
    if interval not in ("wald", "profile"):
        raise ValueError(f'interval must be "wald" or "profile", not {interval!r}.')
    request = Request(design, interval, read_level(level), read_reference(params, reference))
    with precision(np.float64):
        inference = _infer(study, request)
    for note in inference.notes:
        warnings.warn(note, InferenceWarning, stacklevel=2)
    return inference


def _infer(study: Study, request: Request) -> Inference:
    design, _, _, reference = request
    problem, params = study.problem(), study.result.params
    firth = np.float64(design.observations) if study.is_firth else None
    likelihood = Likelihood.of(problem, reference or 0, firth)
    coefficients, status = study.coefficients, Status(int(study.result.status))
    point = evaluate(problem, coefficients)
    value = point.value if firth is None else likelihood.value(coefficients)
    study.require_same_objective(problem, value)
    labels, information = column_labels(params), None
    if problem.l1 is None:
        require_few_coefficients(problem)
        if firth is None and status in (Status.CONVERGED, Status.SEPARATED):
            point, information, status = polish(problem, point, status)
    coefficients = np.asarray(point.coefficients)
    contrasts = coefficients if reference is None else coefficients - coefficients[:, [reference]]
    blank = _blank(study, request, problem, contrasts)

    if status == Status.SEPARATED:
        causes = "the unpenalised columns"
        if problem.l1 is None:
            causes = listed(labels, separating_columns(problem, coefficients, reference))
        note = f"The classes are separated by {causes}, so some estimates are infinite."
        return replace(blank, notes=(f"{note} Use fit_firth, or drop or merge those columns.",))
    if status != Status.CONVERGED:
        note = f"The fit did not converge ({status}), so it has no standard errors or tests."
        return replace(blank, notes=(f"{note} Fit again with the default solver and max_steps.",))

    blank = replace(blank, **_goodness(design, problem, point))
    if problem.l1 is not None:
        note = (
            "A lasso chose its columns on these same rows, so standard errors, p values and "
            "intervals would overstate the evidence. Fit the chosen columns to other rows."
        )
        return replace(blank, estimate=shaped_like(params, contrasts), notes=(note,))
    value = float(point.value if firth is None else value)
    profile = Profile(likelihood, contrasts, value, design.observations)
    return with_errors(
        blank, request, profile, point, information or Information.at(problem, point)
    )


def _blank(study: Study, request: Request, problem: Problem, contrasts: np.ndarray) -> Inference:
    """With every number withheld."""
    params, (design, interval, level, reference) = study.result.params, request
    terms = terms_of(params, problem)
    classes, name = classes_of(params), f"{'Firth ' * study.is_firth}{problem.family.name} model"
    if problem.family is BINARY:
        name += f" of {classes[1]!r} against {classes[0]!r}"
    elif reference is not None:
        name += f" against {classes[reference]!r}"
    kind = (
        "profile-likelihood intervals and p values" if interval == "profile" else "Wald intervals"
    )
    title = f"{name[0].upper()}{name[1:]}: {design.words}", f"{level * 100:g}% {kind}"
    nothing: dict[str, Any] = dict.fromkeys(FIGURES, shaped_like(params, np.nan * contrasts))
    facts: dict[str, Any] = {"title": title, "terms": terms, "reference": reference}
    return Inference(
        shaped_like(params, contrasts), observations=design.observations, **nothing | facts
    )


def _goodness(design: Design, problem: Problem, point: Point) -> dict[str, Any]:
    """The deviances. Sampling weights give no likelihood, and so no AIC."""
    loss, saturated = map(float, _losses(problem, point))
    null = float(problem.facts.null_value)
    if problem.offset is not None or not problem.fit_intercept:
        facts = problem.facts._replace(varies=problem.facts.varies & constant_columns(problem))
        bare = replace(problem, l1=None, l2=0 * problem.l2, summary=facts)
        null = float(solve(bare, history=False).objective)
    count, log_loss = design.observations, loss
    if problem.family is GAUSSIAN:
        log_loss = (np.log(4 * np.pi * loss) + 1) / 2 if loss > 0 else -np.inf
    return {
        "log_likelihood": -count * log_loss if design.are_frequencies else np.nan,
        "deviance": 2 * count * (loss - saturated),
        "null_deviance": 2 * count * (null - saturated),
    }


@jit
def _losses(problem: Problem, point: Point) -> tuple[Any, Any]:
    """The mean loss, and the least that any model could have."""
    y = problem.targets.reshape(point.logits.shape)
    entropies = entr(y) + entr(1 - y) if problem.family is BINARY else entr(y)
    least = (
        0.0 if problem.family is GAUSSIAN else problem.inner_rows(problem.weights, entropies.sum(1))
    )
    return problem.loss_at(point.logits), least
