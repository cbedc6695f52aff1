"""What `infer` returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from jaxlogreg.analysis.inference import effects
from jaxlogreg.analysis.inference.diagnosis import constant_columns
from jaxlogreg.analysis.inference.information import Information, Spectrum
from jaxlogreg.analysis.inference.profiles import Profile
from jaxlogreg.analysis.tables import Table, Tabular, coefficient_rows, column_labels
from jaxlogreg.fitting.precision import precision
from jaxlogreg.fitting.prediction import logits
from jaxlogreg.fitting.reading import read_features
from jaxlogreg.fitting.rows import row_length
from jaxlogreg.model.families import GAUSSIAN
from jaxlogreg.model.params import Params, family_of, from_coefficients, to_coefficients

FIGURES = "estimate", "std_error", "z", "p_value", "lower", "upper"


class Interval(NamedTuple):
    estimate: Any
    lower: Any
    upper: Any


class LikelihoodRatio(NamedTuple):
    statistic: float
    df: int
    p_value: float


class Spread(NamedTuple):
    """How an estimate is spread, in standard errors: Student's t, or normal if `df` is infinite."""

    df: float
    level: float

    @property
    def reach(self) -> float:
        return float(special.stdtrit(self.df, (1 + self.level) / 2))

    def figures(self, estimate: np.ndarray, std_error: np.ndarray) -> dict[str, np.ndarray]:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = estimate / std_error
        return {
            "estimate": estimate,
            "std_error": std_error,
            "z": z,
            "p_value": 2 * special.stdtr(self.df, -np.abs(z)),
            "lower": estimate - self.reach * std_error,
            "upper": estimate + self.reach * std_error,
        }


class Basis(NamedTuple):
    """What the later questions are answered from. It holds a copy of X."""

    profile: Profile
    information: Information
    spectrum: Spectrum
    """Whose root is that of the covariance."""
    spread: Spread
    no_ratios: str | None
    """Why likelihood ratios would mislead, if they would."""


def shaped_like(params: Params, values: np.ndarray) -> Params:
    bare = from_coefficients(values)
    return replace(params, weights=bare.weights, bias=bare.bias)


@dataclass(frozen=True, repr=False)
class Inference(Tabular):
    """It prints as a table. A number that would mislead is NaN, and `notes` says why.

    Attributes:
        params: the polished fit, for prediction. A softmax's are against its reference class.
        estimate, std_error, z, p_value, lower, upper: shaped like `params`. For a gaussian fit
            with the model's covariance, z is Student's t.
        observations: the rows, or the sum of their frequencies.
        df: the number of coefficients that the data determine, or with L2 the effective number.
        pseudo_r2: 1 - deviance / null_deviance: McFadden's, or for a gaussian fit R² itself.
    """

    params: Params
    estimate: Params
    std_error: Params
    z: Params
    p_value: Params
    lower: Params
    upper: Params
    observations: float
    title: tuple[str, ...]
    terms: dict[int, str]
    reference: int | None
    df: float = np.nan
    log_likelihood: float = np.nan
    deviance: float = np.nan
    null_deviance: float = np.nan
    notes: tuple[str, ...] = ()
    basis: Basis | None = None

    @property
    def aic(self) -> float:
        return 2 * self.df - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return np.log(self.observations) * self.df - 2 * self.log_likelihood

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan

    @cached_property
    def covariance(self) -> np.ndarray:
        """(d + 1, d + 1) with the bias last, or for softmax (d + 1, K, d + 1, K)."""
        errors = to_coefficients(self.std_error, np).ravel()
        root = self._basis().spectrum.root.reshape(len(errors), -1) + 0 * errors[:, None]
        return (root @ root.T).reshape(
            2 * (len(self.params.weights) + 1, *np.shape(self.params.bias))
        )

    @property
    def table(self) -> Table:
        figures = {name: getattr(self, name) for name in FIGURES}
        measures = {
            "Deviance": self.deviance,
            "null": self.null_deviance,
            "AIC": self.aic,
            "BIC": self.bic,
            "R²" if family_of(self.params) is GAUSSIAN else "McFadden's R²": self.pseudo_r2,
        }
        known = ", ".join(f"{k} {v:.6g}" for k, v in measures.items() if not np.isnan(v))
        columns = coefficient_rows(figures, self.terms, self.reference)
        return Table(self.title + (known,) * bool(known), columns, self.notes)

    def odds_ratios(self) -> Table:
        """For one more unit of each column. A softmax's odds are against its reference class."""
        if family_of(self.params) is GAUSSIAN:
            raise ValueError("A gaussian fit has no odds.")
        figures = {"odds_ratio": self.estimate, "lower": self.lower, "upper": self.upper}
        with np.errstate(over="ignore"):
            columns = coefficient_rows(jax.tree.map(np.exp, figures), self.terms, self.reference)
        return Table(self.title, columns, self.notes)

    def marginal_effects(self) -> Table:
        """The slope of each probability in each column, averaged over the rows of the fit."""
        profile, _, spectrum, spread, _ = self._basis()
        with precision(np.float64):
            problem = profile.likelihood.problem
            found = effects.marginal_effects(problem, profile.coefficients, spectrum.root)
        errors = np.reshape(self.std_error.weights, (len(self.params.weights), -1))
        withheld = errors if self.reference is None else np.delete(errors, self.reference, 1)
        figures = spread.figures(*(np.asarray(f) + 0 * withheld.sum(1)[:, None] for f in found))
        if np.asarray(problem.l2).any():
            figures["z"] = figures["p_value"] = np.nan * figures["z"]
        padded = {k: shaped_like(self.params, np.vstack([v, v[:1]])) for k, v in figures.items()}
        terms = {j: name for j, name in self.terms.items() if j >= 0}
        title = "Average marginal effects, by the delta method"
        return Table((title, self.title[0]), coefficient_rows(padded, terms), self.notes)

    def predict(self, X: Any, offset: Any = None) -> Interval:
        """Probabilities, or a gaussian fit's means, with Wald intervals on the log-odds scale.

        A row that the aliased columns leave undetermined gets NaN.
        """
        profile, _, spectrum, spread, _ = self._basis()
        values = np.asarray(logits(self.params, X, offset))
        features, facts = (
            read_features(X, self.params.feature_names),
            profile.likelihood.problem.facts,
        )
        n, width = len(values), spectrum.root.shape[1]
        if n == 0:
            return Interval(values, values, values)
        # A column that was constant says nothing of any other value.
        constant = np.flatnonzero(~np.asarray(facts.varies))
        unseen = np.zeros((len(spectrum.root), width, len(constant)))
        unseen[constant, -1, range(len(constant))] = 1
        unseen[-1, -1] = -np.asarray(facts.constants)[constant]
        flat = np.concatenate([spectrum.flat, unseen, 0 * spectrum.root[..., :1]], axis=2)
        with precision(np.float64):
            length = row_length(features)
            matrix = features.matrix(np.float64, length)
            padded = np.pad(values.reshape(n, width), ((0, length - n), (0, 0)))
            center = np.asarray(effects.log_odds(padded))[:n]
            variances, unknown = (
                np.asarray(effects.log_odds_variances(matrix, padded, root))[:n]
                for root in (spectrum.root, flat)
            )
        center = np.where(unknown.max(1, keepdims=True) > 1e-10, np.nan, center)
        reach = spread.reach * np.sqrt(variances)
        finish = np.asarray if family_of(self.params) is GAUSSIAN else special.expit
        return Interval(
            *(finish(center + side * reach).reshape(values.shape) for side in (0, -1, 1))
        )

    def likelihood_ratio(self, columns: Any = None) -> LikelihoodRatio:
        """Test that these columns, by name, number or mask, have weight 0. By default, all."""
        profile, information, spectrum, _, no_ratios = self._basis()
        if no_ratios:
            raise ValueError(no_ratios)
        held = np.zeros(profile.coefficients.shape, bool)
        held[self._numbers(columns)] = True
        free = np.asarray(profile.likelihood.free)
        df = spectrum.root.shape[2] - information.spectrum(free & ~held).root.shape[2]
        if df == 0:
            raise ValueError("Those columns are constant, or aliased with the others.")
        with precision(np.float64):
            value = profile.value_without(held)
        if family_of(self.params) is GAUSSIAN:
            statistic: Any = self.observations * np.log(value / profile.value)
        else:
            statistic = 2 * self.observations * (value - profile.value)
        ratio = float(np.maximum(statistic, 0))
        return LikelihoodRatio(ratio, df, float(special.chdtrc(df, ratio)))

    def _numbers(self, columns: Any) -> list[int]:
        labels = column_labels(self.params)
        if columns is None:
            with precision(np.float64):
                problem = self._basis().profile.likelihood.problem
                return np.flatnonzero(~np.asarray(constant_columns(problem))).tolist()
        numbers = {j: j for j in range(len(labels))} | {name: j for j, name in enumerate(labels)}
        numbers |= {name: j for j, name in enumerate(self.params.feature_names or ())}
        columns = [columns] if isinstance(columns, str | int | np.integer) else list(columns)
        if all(isinstance(column, bool | np.bool_) for column in columns):
            if len(columns) != len(labels):
                raise ValueError(f"A mask needs an entry for each of the {len(labels)} columns.")
            return np.flatnonzero(columns).tolist()
        if unknown := [column for column in columns if column not in numbers]:
            raise ValueError(f"The model has no columns {unknown}, only {labels[:20]}.")
        return [numbers[column] for column in columns]

    def _basis(self) -> Basis:
        if self.basis is None:
            raise ValueError(" ".join(self.notes))
        return self.basis
