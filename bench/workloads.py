"""The problems that are raced. Each has `l2` = 1/n, unless it is a lasso or a path."""

import csv
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer

from bench.objectives import Task, largest_l1
from jaxlogreg.datasets import load_idx, read_idx
from jaxlogreg.features import standardize


class Workload(NamedTuple):
    load: Callable[..., Task]
    files: tuple[str, ...] = ()
    """What `load` takes, relative to the data folder."""
    target: float | None = None
    """The ratio to the fastest peer that we aim for."""


def mnist(images: Path, labels: Path) -> Task:
    data = load_idx(images.parent)
    return Task(data.X, data.y)


def mnist_odd(images: Path, labels: Path) -> Task:
    return Task(read_idx(images).reshape(-1, 784) / 255, read_idx(labels).astype(int) % 2)


def bank(path: Path) -> Task:
    table = pd.read_csv(path, sep=";")
    X = pd.get_dummies(table.drop(columns="y"), drop_first=True)
    return Task(X.to_numpy(float), (table["y"] == "yes").to_numpy(int))


def titanic(path: Path) -> Task:
    table = pd.read_csv(path)
    X = table[["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare"]]
    X = pd.get_dummies(
        X.fillna({"Age": X["Age"].median()}), columns=["Pclass", "Sex"], drop_first=True
    )
    return Task(X.to_numpy(float), table["Survived"].to_numpy(int))


def draw_labels(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From a model with normal weights, whose logits have mean -1 and standard deviation 2."""
    logits = X @ rng.standard_normal(size=(X.shape[1],))
    logits = 2 * (logits - logits.mean()) / logits.std() - 1
    return (rng.logistic(size=len(X)) < logits).astype(int)


def tall(correlation: float, n: int = 2_000_000, d: int = 50) -> Task:
    """Normal columns whose neighbours have this correlation."""
    rng = np.random.default_rng(0)
    covariance = correlation ** np.abs(np.arange(d) - np.arange(d)[:, None])
    X = rng.standard_normal((n, d)) @ np.linalg.cholesky(covariance).T
    return Task(X, draw_labels(X, rng))


def a9a(path: Path) -> Task:
    X, y = load_svmlight_file(path)
    return Task(
        sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32))),
        (y > 0).astype(int),
    )


def polarity(negative: Path, positive: Path) -> Task:
    """TF-IDF of words and pairs of words."""
    # The files are in Latin-1, which has a character that `splitlines` would break at.
    texts = [path.read_text("latin-1").strip().split("\n") for path in (negative, positive)]
    X = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts[0] + texts[1])
    return Task(X.sorted_indices(), np.arange(2).repeat(list(map(len, texts))))


def categories(n: int = 200_000, levels: Sequence[int] = (2, 4, 7, 12, 30, 90, 250, 600)) -> Task:
    """One-hot columns that all lean on one hidden trait, and two numbers that are far from 0."""
    rng, parts = np.random.default_rng(0), []
    trait = rng.random(n)
    for count in levels:
        shares = np.cumsum(1 / (np.arange(count) + count / 5))
        codes = shares.searchsorted(
            shares[-1] * np.where(rng.random(n) < 0.5, trait, rng.random(n))
        )
        parts.append(sparse.csr_matrix((np.ones(n), codes, np.arange(n + 1)), (n, count)))
    numbers = rng.standard_normal((n, 2))
    logits = sum(part @ rng.standard_normal(part.shape[1]) for part in parts) + numbers.sum(1)
    y = rng.logistic(size=n) < (logits - logits.mean()) / logits.std() / 2
    return Task(sparse.hstack([*parts, numbers * 10 + [40, 2000]], "csr"), y.astype(int))


def text(n: int, d: int, count: int = 2) -> Task:
    """About 65 entries in each unit row, in column j with a chance proportional to 1/(j + 10)."""
    rng, draws = np.random.default_rng(0), 67
    chances = 1 / (np.arange(d) + 10)
    columns = rng.choice(d, n * draws, p=chances / chances.sum()).astype(np.int32)
    X = sparse.csr_matrix((np.ones(n * draws), columns, np.arange(n + 1) * draws), (n, d))
    X.sum_duplicates()
    X.data /= sparse.linalg.norm(X, axis=1).repeat(np.diff(X.indptr))
    logits = X @ rng.standard_normal((d, 1 if count == 2 else count))
    logits = 3 * (logits - logits.mean(0)) / logits.std()
    if count == 2:
        return Task(X, (rng.logistic(size=n) < logits[:, 0]).astype(int))
    return Task(X, (logits + rng.gumbel(size=logits.shape)).argmax(1))


def golub(path: Path) -> Task:
    table = pd.read_csv(path)
    return Task(table.drop(columns="cancer").to_numpy(float), pd.factorize(table["cancer"])[0])


def digits(chosen: list[int], images: Path, labels: Path) -> Task:
    y = read_idx(labels)
    rows = np.isin(y, chosen)
    return Task(read_idx(images)[rows].reshape(-1, 784) / 255, np.searchsorted(chosen, y[rows]))


def lasso(load: Callable[..., Task], share: float, *files: Path) -> Task:
    """At this share of the least `l1` that zeroes every weight."""
    X, y, *_ = load(*files)
    return Task(X, y, np.array(share * largest_l1(X, y)))


def lasso_path(load: Callable[..., Task], share: float, *files: Path, folds: int = 0) -> Task:
    """100 values down to this share, on standardised columns."""
    X, y, *_ = load(*files)
    X = standardize(X)
    numbers = np.random.default_rng(0).permutation(len(y)) % folds if folds else None
    return Task(X, y, largest_l1(X, y) * np.geomspace(1, share, 100), numbers)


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


def own_table(path: Path, label: str) -> Task:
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
    return Task(X.to_numpy(dtype), table[label].to_numpy())


def own_arrays(path: Path) -> Task:
    """An .npz file with the arrays X and y."""
    with np.load(path) as arrays:
        if not {"X", "y"} <= set(arrays):
            raise ValueError(f"{path} must hold arrays X and y, not {list(arrays)}.")
        return Task(arrays["X"], arrays["y"])


_MNIST = ("mnist/train-images-idx3-ubyte.gz", "mnist/train-labels-idx1-ubyte.gz")
_BANK = ("bank-marketing/bank-full.csv.gz",)
_POLARITY = ("sentence-polarity/rt-polarity.neg", "sentence-polarity/rt-polarity.pos")
_FOUR_NINE = partial(digits, [4, 9])
WORKLOADS = {
    "titanic": Workload(titanic, ("titanic/train.csv",), 3),
    "bank": Workload(bank, _BANK, 4),
    "tall": Workload(lambda: tall(0.9), (), 6),
    "tall-easy": Workload(lambda: tall(0.0), (), 2.5),
    "mnist-odd": Workload(mnist_odd, _MNIST, 8),
    "mnist": Workload(mnist, _MNIST, 10),
    "a9a": Workload(a9a, ("a9a/a9a.gz",), 2),
    "polarity": Workload(polarity, _POLARITY, 2),
    "text-large": Workload(partial(text, 200_000, 100_000), (), 3),
    "text-softmax": Workload(partial(text, 30_000, 20_000, 10)),
    "categories": Workload(categories),
    "l1-categories": Workload(partial(lasso, categories, 0.0005)),
    "l1-mnist": Workload(partial(lasso, _FOUR_NINE, 0.005), _MNIST, 2.5),
    "l1-polarity": Workload(partial(lasso, polarity, 0.02), _POLARITY, 2),
    "l1-softmax": Workload(partial(lasso, partial(digits, [3, 5, 8]), 0.02), _MNIST),
    "path-golub": Workload(partial(lasso_path, golub, 0.01), ("leukemia-golub/golub.csv.gz",), 2),
    "path-bank": Workload(partial(lasso_path, bank, 1e-4), _BANK, 3),
    "path-mnist": Workload(partial(lasso_path, _FOUR_NINE, 1e-3), _MNIST, 2),
    "cv-bank": Workload(partial(lasso_path, bank, 1e-4, folds=10), _BANK),
}
