"""`infer`."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.scipy.special import entr
from scipy import special

from jaxlogreg.analysis.folds import numbered
from jaxlogreg.analysis.inference.diagnosis import (
    constant_columns,
    evaluate,
    listed,
    separating_columns,
)
from jaxlogreg.analysis.inference.estimates import Basis, Inference, Spread, shaped_like
from jaxlogreg.analysis.inference.information import Information, require_few_coefficients, sandwich
from jaxlogreg.analysis.inference.profiles import Profile
from jaxlogreg.analysis.refitting import Study
from jaxlogreg.analysis.tables import column_labels, read_level
from jaxlogreg.fitting.checks import require_same_index
from jaxlogreg.fitting.labels import brief
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.result import Path, Result
from jaxlogreg.fitting.solve import solve
from jaxlogreg.fitting.weights import are_frequencies
from jaxlogreg.model.families import BINARY, GAUSSIAN, SOFTMAX
from jaxlogreg.model.params import Params, classes_of, family_of, from_coefficients
from jaxlogreg.solvers.likelihood import Likelihood
from jaxlogreg.solvers.newton import Newton
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem
from jaxlogreg.solvers.status import Status


class InferenceWarning(UserWarning):
    """`infer` withheld numbers that would mislead."""


def infer(
    result: Result,
    X: Any,
    y: Any,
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
    design = _read_design(study, covariance, clusters, frequency_weights)
    interval = ("profile" if study.is_firth else "wald") if interval is None else interval
    if interval not in ("wald", "profile"):
        raise ValueError(f'interval must be "wald" or "profile", not {interval!r}.')
    request = _Request(design, interval, read_level(level), _read_reference(params, reference))
    with precision(np.float64):
        inference = _infer(study, request)
    for note in inference.notes:
        warnings.warn(note, InferenceWarning, stacklevel=2)
    return inference


class _Design(NamedTuple):
    """How the rows were sampled."""

    covariance: str
    clusters: np.ndarray | None
    are_frequencies: bool
    observations: float
    words: str


class _Request(NamedTuple):
    design: _Design
    interval: str
    level: float
    reference: int | None


def _read_design(study: Study, covariance: Any, clusters: Any, frequencies: Any) -> _Design:
    covariance = covariance or ("model" if clusters is None else "clustered")
    if covariance not in ("model", "robust", "clustered"):
        raise ValueError(f'covariance must be "model", "robust" or "clustered": {covariance!r}.')
    if (clusters is None) == (covariance == "clustered"):
        raise ValueError('covariance="clustered" and clusters=, a label per row, go together.')
    weights, model = study.sample_weight, study.model
    frequencies = model.class_weight is None and (
        study.is_firth or model.sample_weight is None or are_frequencies(weights, frequencies)
    )
    if covariance == "model" and not frequencies:
        raise ValueError(
            "Class weights, and sample weights that are not frequencies, make the model's own "
            'covariance wrong. Pass covariance="robust".'
        )
    observations = float(weights.sum() if frequencies else np.count_nonzero(weights))
    words = f"{observations:,.10g} observations"
    if model.sample_weight is not None or model.class_weight is not None:
        words += f" (weights {'count' if frequencies else 'do not count'} as frequencies)"
    words += f", {covariance} covariance"
    if clusters is not None:
        clusters = numbered("clusters", clusters, len(weights))
        if (count := len(np.unique(clusters[weights > 0]))) < 2:
            raise ValueError("A clustered covariance needs at least two clusters.")
        words += f" from {count:,} clusters"
    return _Design(covariance, clusters, frequencies, observations, words)


def _read_reference(params: Params, reference: Any) -> int | None:
    if family_of(params) is not SOFTMAX:
        if reference is not None:
            raise ValueError("reference is for softmax. To swap two classes, fit with classes=.")
        return None
    classes = classes_of(params)
    if reference is not None and reference not in classes:
        raise ValueError(f"reference={reference!r} is not among the classes {brief(classes)}.")
    return 0 if reference is None else classes.index(reference)


def _infer(study: Study, request: _Request) -> Inference:
    design, _, _, reference = request
    problem, params = study.problem(), study.result.params
    firth = np.float64(design.observations) if study.is_firth else None
    likelihood = Likelihood.of(problem, reference or 0, firth)
    coefficients, status = study.coefficients, Status(int(study.result.status))
    study.require_same_objective(problem, likelihood.evaluate(coefficients)[0].value)
    labels = column_labels(params)
    if problem.l1 is None:
        require_few_coefficients(problem)
        if firth is None and status in (Status.CONVERGED, Status.SEPARATED):
            polished = solve(problem, Newton(), init=from_coefficients(coefficients), history=False)
            coefficients = replace(study, result=polished).coefficients
            status = polished.status if status == Status.CONVERGED else status
    point = evaluate(problem, coefficients)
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
    value = float(point.value if firth is None else likelihood.evaluate(contrasts)[0].value)
    return _with_errors(
        blank, request, Profile(likelihood, contrasts, value, design.observations), point
    )


def _blank(study: Study, request: _Request, problem: Problem, contrasts: np.ndarray) -> Inference:
    """With every number withheld."""
    params, (design, interval, level, reference) = study.result.params, request
    terms = dict(enumerate(column_labels(params)))
    if problem.fit_intercept:  # A formula's column of ones is the bias under another name.
        ones = np.flatnonzero(np.asarray(problem.facts.constants) == 1)
        terms = {-1: terms.pop(ones[0]) if len(ones) else "bias"} | terms
    classes, name = classes_of(params), f"{'Firth ' * study.is_firth}{problem.family.name} model"
    if problem.family is BINARY:
        name += f" of {classes[1]!r} against {classes[0]!r}"
    elif reference is not None:
        name += f" against {classes[reference]!r}"
    kind = (
        "profile-likelihood intervals and p values" if interval == "profile" else "Wald intervals"
    )
    title = f"{name[0].upper()}{name[1:]}: {design.words}", f"{level * 100:g}% {kind}"
    nothing = shaped_like(params, np.nan * contrasts)
    return Inference(
        shaped_like(params, contrasts),
        *[nothing] * 6,
        design.observations,
        *[np.nan] * 4,
        (),
        title,
        terms,
        reference,
        None,
    )


def _goodness(design: _Design, problem: Problem, point: Point) -> dict[str, Any]:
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


@jax.jit
def _losses(problem: Problem, point: Point) -> tuple[Array, Array]:
    """The mean loss, and the least that any model could have."""
    y = problem.targets.reshape(point.logits.shape)
    entropies = entr(y) + entr(1 - y) if problem.family is BINARY else entr(y)
    least = 0.0 if problem.family is GAUSSIAN else problem.weights @ entropies.sum(1)
    return problem.loss_at(point.logits), least


def _with_errors(blank: Inference, request: _Request, profile: Profile, point: Point) -> Inference:
    design, interval, level, reference = request
    problem, count = profile.likelihood.problem, design.observations
    labels, movable = column_labels(blank.params), np.asarray(problem.movable)
    is_penalised = bool(np.asarray(problem.l2).any())
    information = Information.at(problem, point)
    spectrum = information.spectrum(np.broadcast_to(movable, problem.shape)).against(reference)
    spread, no_ratios, notes = Spread(np.inf, level), None, []

    spare = count - spectrum.effective
    if spare <= 0 and (problem.family is GAUSSIAN or design.covariance != "model"):
        return replace(blank, notes=("There are no more observations than coefficients.",))
    if design.covariance == "model":
        dispersion = blank.deviance / spare if problem.family is GAUSSIAN else 1
        root = spectrum.root * np.sqrt(dispersion / count)
        spread = Spread(spare if problem.family is GAUSSIAN else np.inf, level)
    elif is_penalised or profile.likelihood.firth is not None:
        raise ValueError('A penalised fit is biased, so only covariance="model" applies to it.')
    else:
        root = _sandwich_root(design, problem, point, spectrum.root)
        no_ratios = "Likelihood ratios assume that the model is right. Use its own covariance."
    if is_penalised:
        no_ratios = "An L2 penalty biases the estimates, so there are no tests or p values."
        notes.append(f"{no_ratios} The intervals are Bayesian, with the penalty for a prior.")
    if interval == "profile" and no_ratios:
        raise ValueError(f"There are no profile intervals. {no_ratios}")

    aliased = spectrum.undetermined
    if aliased.any():
        notes.append(
            f"These are aliased, so the data cannot tell their effects apart: "
            f"{listed(labels, aliased.any(1))}. Drop one, such as a level of each categorical."
        )
    if (constant := ~movable[:-1, 0] & np.isin(range(len(labels)), list(blank.terms))).any():
        notes.append(f"These are constant, and have no estimate: {listed(labels, constant)}.")
    known = np.where(aliased | ~movable, np.nan, 1)
    figures = spread.figures(known * profile.coefficients, known * np.linalg.norm(root, axis=2))
    if is_penalised:
        figures["z"] = figures["p_value"] = np.nan * known
    if interval == "profile" and problem.family is not GAUSSIAN:  # Whose t intervals are exact.
        figures |= _profile_figures(profile, root, figures["std_error"], spread.reach)
        if (
            lost := np.isnan(figures["lower"] + figures["upper"]) & (figures["std_error"] > 0)
        ).any():
            notes.append(f"The profile was not found for {listed(labels, lost.any(1))}.")
    return replace(
        blank,
        **{name: shaped_like(blank.params, values) for name, values in figures.items()},
        df=spectrum.effective,
        notes=tuple(notes),
        basis=Basis(profile, information, spectrum._replace(root=root), spread, no_ratios),
    )


def _sandwich_root(design: _Design, problem: Problem, point: Point, root: np.ndarray) -> np.ndarray:
    weights, count = np.asarray(problem.weights)[: int(problem.rows)], design.observations
    if design.clusters is None:  # The copies of a row with a frequency are independent.
        factors = np.sqrt(weights / count) if design.are_frequencies else weights
        return sandwich(problem, point, root, factors, None)
    groups = len(np.unique(design.clusters[weights > 0]))
    correction = groups / (groups - 1) * (count - 1) / (count - root.shape[2])
    return sandwich(problem, point, root, weights * np.sqrt(correction), design.clusters)


def _profile_figures(
    profile: Profile, root: np.ndarray, errors: np.ndarray, reach: float
) -> dict[str, np.ndarray]:
    lower, upper, ratio = 0 * errors, 0 * errors, np.nan * errors
    for j, k in np.argwhere(errors > 0):
        end = partial(profile.end, (j, k), root @ root[j, k] / errors[j, k])
        lower[j, k], upper[j, k] = end(-reach), end(reach)
        held = np.zeros(errors.shape, bool)
        held[j, k] = True
        ratio[j, k] = 2 * profile.observations * (profile.value_without(held) - profile.value)
    ratio = np.maximum(ratio, 0)
    z = np.sign(profile.coefficients) * np.sqrt(ratio)
    return {"z": z, "p_value": special.chdtrc(1, ratio), "lower": lower, "upper": upper}
