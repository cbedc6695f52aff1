"""Standard errors and intervals, at an optimum that has them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from jaxlogreg.analysis.inference.diagnosis import (
    listed,
)
from jaxlogreg.analysis.inference.estimates import Basis, Inference, Spread, shaped_like
from jaxlogreg.analysis.inference.information import Information, sandwich
from jaxlogreg.analysis.inference.profiles import Profile
from jaxlogreg.analysis.inference.request import Design, Request
from jaxlogreg.analysis.tables import column_labels
from jaxlogreg.model.families import GAUSSIAN
from jaxlogreg.solvers.points import Point
from jaxlogreg.solvers.problem import Problem

_FEW_UNITS = 20


def with_errors(
    blank: Inference, request: Request, profile: Profile, point: Point, information: Information
) -> Inference:
    design, interval, level, reference = request
    problem, count = profile.likelihood.problem, design.observations
    labels, movable = column_labels(blank.params), np.asarray(problem.movable)
    is_penalised = bool(np.asarray(problem.l2).any())
    spectrum = information.whole.against(reference)
    spread, no_ratios, notes = Spread(np.inf, level), None, []

    spare = count - spectrum.effective
    if problem.family is GAUSSIAN and spare <= 0:
        return replace(blank, notes=("There are no more observations than coefficients.",))
    if design.covariance != "model" and design.units < _FEW_UNITS:
        units = "rows" if design.clusters is None else "clusters"
        notes.append(f"With only {design.units:g} {units}, a sandwich understates the errors.")
    if design.covariance != "model" and (
        spare <= 0 or design.units <= min(spectrum.effective, _FEW_UNITS)
    ):
        return replace(
            blank,
            notes=(f"A sandwich of {design.units:g} terms has too few for these coefficients.",),
        )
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
    shaped: dict[str, Any] = {k: shaped_like(blank.params, v) for k, v in figures.items()}
    return replace(
        blank,
        **shaped,
        df=spectrum.effective,
        notes=tuple(notes),
        basis=Basis(profile, information, spectrum._replace(root=root), spread, no_ratios),
    )


def _sandwich_root(design: Design, problem: Problem, point: Point, root: np.ndarray) -> np.ndarray:
    weights, count = np.asarray(problem.weights)[: int(problem.rows)], design.observations
    if design.clusters is None:
        factors = np.sqrt(weights / count) if design.by_copies else weights
        return sandwich(problem, point, root, factors, None)
    correction = design.units / (design.units - 1) * (count - 1) / (count - root.shape[2])
    return sandwich(problem, point, root, weights * np.sqrt(correction), design.clusters)


def _profile_figures(
    profile: Profile, root: np.ndarray, errors: np.ndarray, reach: float
) -> dict[str, np.ndarray]:
    lower, upper, ratio = 0 * errors, 0 * errors, np.nan * errors
    for j, k in np.argwhere(errors > 0).tolist():
        end = partial(profile.end, (j, k), root @ root[j, k] / errors[j, k])
        lower[j, k], upper[j, k] = end(-reach), end(reach)
        held = np.zeros(errors.shape, bool)
        held[j, k] = True
        ratio[j, k] = 2 * profile.observations * (profile.value_without(held) - profile.value)
    ratio = np.maximum(ratio, 0)
    z = np.sign(profile.coefficients) * np.sqrt(ratio)
    return {"z": z, "p_value": special.chdtrc(1, ratio), "lower": lower, "upper": upper}
