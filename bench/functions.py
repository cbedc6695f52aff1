"""Time every public function at a small and a large size: its first call, and later ones."""

import argparse
import io
import struct
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import jaxlogreg as jl
from bench.evaluation import typical
from bench.overheads import seconds_of
from bench.report import duration, machine, markdown
from bench.workloads import tall
from jaxlogreg import datasets, features, imbalance, metrics, plot
from jaxlogreg.sklearn import LogisticRegression

COLUMNS = 20
Call = tuple[str, Callable[[], Any]]

_OF_LABELS = "accuracy confusion_matrix f_score false_positive_rate precision recall"
_OF_SCORES = (
    "average_precision best_threshold brier_score calibration_curve calibration_error "
    "cheapest_threshold f_score_by_threshold log_loss precision_recall_curve roc_auc roc_curve"
)


def call(module: Any, name: str, *arguments: Any, **options: Any) -> Call:
    label = f"{module.__name__}.{name}".removeprefix("jaxlogreg.")
    return label, partial(getattr(module, name), *arguments, **options)


def drawn(name: str, *arguments: Any) -> Call:
    """Up to the picture's bytes, since matplotlib puts off most work until then."""
    label, draw = call(plot, name, *arguments)

    def render() -> None:
        draw()
        plt.savefig(io.BytesIO())
        plt.close("all")

    return label, render


def calls(n: int, folder: Path) -> Iterator[Call]:
    X, y, *_ = tall(0.5, n, COLUMNS)
    result, key, l2 = jl.fit(X, y), jax.random.key(0), 1 / n
    params, scores, labels = result.params, jl.predict_proba(result.params, X), X[:, 0] > 0
    solvers = {"Newton": jl.Newton(), "L-BFGS": jl.LBFGS()}

    yield call(jl, "fit", X, y, l2=l2)
    yield "fit with L1", partial(jl.fit, X, y, l1=0.01)
    yield "sklearn.LogisticRegression", partial(LogisticRegression().fit, X, y)
    yield call(jl, "make_problem", X, y, l2=l2)
    yield call(jl, "solve", jl.make_problem(X, y, l2=l2))
    for name in "fit_path", "cross_validate", "fit_firth", "shard":
        yield call(jl, name, X, y)
    yield call(jl, "compare", X, y, solvers, l2=l2)
    yield call(jl, "infer", result, X, y)
    yield call(jl, "leave_one_out", result, X, y)
    yield call(jl, "bootstrap", X, y, count=100)
    for name in "logits", "predict", "predict_proba":
        yield call(jl, name, params, X)
    yield call(jl, "loss", params, X, y)
    yield call(jl, "objective", params, X, y, l2=l2)
    yield call(jl, "penalty", params, l2=l2)
    yield call(jl, "init_params", COLUMNS, key=key)
    yield call(jl, "sparse", sparse.csr_array(X * (X > 1)))
    yield call(jl, "save", folder / "model.npz", result)
    yield call(jl, "load", folder / "model.npz")

    yield from (call(metrics, name, y, labels) for name in _OF_LABELS.split())
    yield from (call(metrics, name, y, scores) for name in _OF_SCORES.split())
    yield call(metrics, "report", result, X, y)
    yield call(imbalance, "correct_prior", params, y, class_weight="balanced")
    yield call(imbalance, "move_threshold", params, y)
    yield from (call(imbalance, name, key, X, y) for name in ("oversample", "undersample", "smote"))
    yield from (call(features, name, X) for name in ("moments", "standardize", "polynomial"))
    yield call(features, "polynomial_names", list(map(str, range(COLUMNS))))
    yield call(features, "unstandardize", params, features.moments(X))

    for kind, values in ("images-idx3", np.zeros((n, 4, 5))), ("labels-idx1", y):
        header = struct.pack(f">I{values.ndim}I", 0x800 + values.ndim, *values.shape)
        (folder / f"train-{kind}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())
    yield call(datasets, "read_idx", folder / "train-images-idx3-ubyte")
    yield call(datasets, "load_idx", folder)
    yield call(datasets, "train_test_split", X, y)

    validation = jl.cross_validate(X, y, count=20)
    yield from (drawn(name, y, scores) for name in ("roc", "precision_recall", "calibration"))
    yield drawn("confusion_matrix", y, labels)
    yield drawn("coefficients", result)
    yield drawn("decision_boundary", jl.fit(X[:, :2], y), X[:, :2], y)
    yield drawn("convergence", jl.compare(X, y, solvers, l2=l2))
    yield drawn("path", validation.path)
    yield drawn("cross_validation", validation)


def table(sizes: list[int]) -> str:
    cells: dict[str, list[str]] = {}
    for n in sizes:
        with tempfile.TemporaryDirectory() as folder:
            for name, function in calls(n, Path(folder)):
                jax.clear_caches()
                cells.setdefault(name, []).extend(
                    map(duration, (seconds_of(function), typical(function)))
                )
    header = [f"{n:,} rows, {which}" for n in sizes for which in ("first", "later")]
    return markdown([["Function", *header], *([name, *row] for name, row in cells.items())])


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.functions", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 200_000])
    plt.switch_backend("agg")
    print(machine(), table(parser.parse_args().rows), sep="\n\n")


if __name__ == "__main__":
    main()
