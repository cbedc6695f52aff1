"""Prediction and metrics beside scikit-learn's, from 1 row to 10 million, on NumPy input."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from sklearn import calibration, linear_model
from sklearn import metrics as theirs

import jaxlogreg as jl
from bench.overheads import seconds_of
from bench.report import duration, machine, markdown
from jaxlogreg import metrics as ours

FEATURES = 20
Pair = tuple[str, Callable[[], Any], Callable[[], Any]]


def pairs(n: int, count: int) -> Iterator[Pair]:
    """Ours and scikit-learn's, for so many classes."""
    rng = np.random.default_rng(0)
    X, width = rng.standard_normal((n, FEATURES)), 1 if count == 2 else count
    model = linear_model.LogisticRegression()
    model.classes_, model.n_features_in_ = np.arange(count), FEATURES
    model.coef_, model.intercept_ = rng.normal(0, 0.3, (width, FEATURES)), np.zeros(width)
    params = jl.Params(model.coef_.T.squeeze(), model.intercept_.squeeze(), classes=range(count))
    yield "predict", partial(jl.predict, params, X), partial(model.predict, X)
    yield "predict_proba", partial(jl.predict_proba, params, X), partial(model.predict_proba, X)

    p, predicted = jl.predict_proba(params, X), jl.predict(params, X)
    y = np.where(rng.random(n) < 0.5, predicted, np.arange(n) % count)
    if len(set(y[:100])) < count:  # No curve exists, and scikit-learn warns.
        return

    def pair(name: str, other: Callable, answers: np.ndarray, **options: Any) -> Pair:
        own = partial(getattr(ours, name), y, answers, **options)
        return name, own, partial(other, y, answers, **options)

    yield pair("accuracy", theirs.accuracy_score, predicted)
    yield pair("confusion_matrix", theirs.confusion_matrix, predicted)
    yield pair("f_score", theirs.f1_score, predicted, average="macro")
    yield pair("log_loss", theirs.log_loss, p)
    yield pair("brier_score", theirs.brier_score_loss, p)
    yield pair("roc_auc", partial(theirs.roc_auc_score, multi_class="ovr"), p)
    if count == 2:
        yield pair("roc_auc", theirs.roc_auc_score, p, sample_weight=rng.random(n))
        yield pair("average_precision", theirs.average_precision_score, p)
        yield pair("roc_curve", theirs.roc_curve, p)
        binned = partial(calibration.calibration_curve, n_bins=10)
        yield pair("calibration_curve", binned, p, strategy="uniform")


def typical(function: Callable[[], Any]) -> float:
    """The median of as many calls as fit in 0.2 s and at least 3, or one that takes over 2 s."""
    first = seconds_of(function)
    repeats = int(np.clip(0.2 / first, 3, 1000))
    return first if first > 2 else median(seconds_of(function) for _ in range(repeats))


def race(sizes: list[int]) -> str:
    cells: dict[str, dict[int, str]] = {}
    for count in 2, 5:
        for n in sizes:
            for name, own, other in pairs(n, count):
                weighted = "sample_weight" in getattr(own, "keywords", {})
                seconds = typical(own)
                row = cells.setdefault(f"{name}, {count} classes" + ", weighted" * weighted, {})
                row[n] = f"{duration(seconds)}, {typical(other) / seconds:.1f}x"
    rows = [[name, *(row.get(n, "-") for n in sizes)] for name, row in cells.items()]
    return markdown([["Our time, and scikit-learn's over it", *(f"{n:,}" for n in sizes)], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 100, 10**4, 10**6, 10**7])
    print(machine(), race(parser.parse_args().rows), sep="\n\n")


if __name__ == "__main__":
    main()
