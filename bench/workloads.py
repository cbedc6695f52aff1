"""The problems that are raced. Each has `l2` = 1/n."""

import csv
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogreg.datasets import load_idx, read_idx

Data = tuple[np.ndarray, np.ndarray]


class Workload(NamedTuple):
    load: Callable[..., Data]
    files: tuple[str, ...] = ()
    """What `load` takes, relative to the data folder."""
    target: float | None = None
    """The ratio to the fastest peer that we aim for."""


def mnist(images: Path, labels: Path) -> Data:
    data = load_idx(images.parent)
    return data.X, data.y


def mnist_odd(images: Path, labels: Path) -> Data:
    return read_idx(images).reshape(-1, 784) / 255, read_idx(labels).astype(int) % 2


def bank(path: Path) -> Data:
    table = pd.read_csv(path, sep=";")
    X = pd.get_dummies(table.drop(columns="y"), drop_first=True)
    return X.to_numpy(float), (table["y"] == "yes").to_numpy(int)


def titanic(path: Path) -> Data:
    table = pd.read_csv(path)
    X = table[["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare"]]
    X = pd.get_dummies(
        X.fillna({"Age": X["Age"].median()}), columns=["Pclass", "Sex"], drop_first=True
    )
    return X.to_numpy(float), table["Survived"].to_numpy(int)


def draw_labels(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From a model with normal weights, whose logits have mean -1 and standard deviation 2."""
    logits = X @ rng.standard_normal(size=(X.shape[1],))
    logits = 2 * (logits - logits.mean()) / logits.std() - 1
    return (rng.logistic(size=len(X)) < logits).astype(int)


def tall(correlation: float, n: int = 2_000_000, d: int = 50) -> Data:
    """Normal columns whose neighbours have this correlation."""
    rng = np.random.default_rng(0)
    covariance = correlation ** np.abs(np.arange(d) - np.arange(d)[:, None])
    X = rng.standard_normal((n, d)) @ np.linalg.cholesky(covariance).T
    return X, draw_labels(X, rng)


def _read_csv(path: Path) -> pd.DataFrame:
    try:  # By default pandas would take surplus fields for an index, and shift the columns.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(path, sep=None, engine="python", index_col=False)
    except (pd.errors.ParserWarning, pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"{path} is empty, or has rows with more fields than its header, which must be on "
            f"the first line: {error}"
        ) from error
    return table.rename(columns=str.strip).dropna(how="all").dropna(how="all", axis=1)


def own_table(path: Path, label: str) -> Data:
    """A CSV or Parquet table of numbers, with a header and one column of labels."""
    table = pd.read_parquet(path) if path.suffix == ".parquet" else _read_csv(path)
    if label not in table:
        raise ValueError(
            f"{path} has no column {label!r}, only {list(table.columns)[:10]}. Name one with "
            "--label. The header must be on the first line."
        )
    X = table.drop(columns=label)
    if text := list(X.select_dtypes(exclude=["number", "bool"])):
        raise ValueError(f"{path} has columns that are not numbers: {text}. Encode or drop them.")
    if incomplete := list(table.columns[table.isna().any()]):
        raise ValueError(f"{path} has empty cells in {incomplete}. Fill them or drop their rows.")
    dtype = np.float32 if (X.dtypes == np.float32).all() else np.float64
    return X.to_numpy(dtype), table[label].to_numpy()


def own_arrays(path: Path) -> Data:
    """An .npz file with the arrays X and y."""
    with np.load(path) as arrays:
        if not {"X", "y"} <= set(arrays):
            raise ValueError(f"{path} must hold arrays X and y, not {list(arrays)}.")
        return arrays["X"], arrays["y"]


_MNIST = ("mnist/train-images-idx3-ubyte.gz", "mnist/train-labels-idx1-ubyte.gz")
WORKLOADS = {
    "titanic": Workload(titanic, ("titanic/train.csv",), 3),
    "bank": Workload(bank, ("bank-marketing/bank-full.csv.gz",), 4),
    "tall": Workload(lambda: tall(0.9), (), 6),
    "tall-easy": Workload(lambda: tall(0.0), (), 2.5),
    "mnist-odd": Workload(mnist_odd, _MNIST, 8),
    "mnist": Workload(mnist, _MNIST, 10),
}
