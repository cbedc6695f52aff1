"""A problem of the race, as every contender's process reads it. It needs only NumPy and SciPy."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Fit = tuple[np.ndarray, np.ndarray]
"""Weights (d,) or (d, K) and the bias, with a leading axis for a path."""


class Task(NamedTuple):
    """The mean loss with a free bias, for labels from 0 to K - 1.

    Attributes:
        l1: None for ridge. Else one value for a lasso, or a path's.
        folds: each row's fold, if the path is to be cross-validated.
        l2: of a ridge, by default 1/n.
        form: of a dense X, if it is "Fortran" or a "frame".
    """

    X: Any
    y: np.ndarray
    l1: np.ndarray | None = None
    folds: np.ndarray | None = None
    l2: np.ndarray | None = None
    form: np.ndarray | None = None

    @property
    def ridge(self) -> float:
        return 1 / len(self.y) if self.l2 is None else float(self.l2)

    @property
    def kind(self) -> str:
        if self.l1 is None:
            return "ridge"
        return "lasso" if self.l1.ndim == 0 else "path" if self.folds is None else "validation"

    def objectives(self, fit: Fit) -> np.ndarray:
        """In NumPy float64, for each point of the path."""
        (n, d), strengths = self.X.shape, np.atleast_1d(0 if self.l1 is None else self.l1)
        weights = np.asarray(fit[0], np.float64).reshape(len(strengths), d, -1)
        biases = np.asarray(fit[1], np.float64).reshape(len(strengths), -1)
        values = []
        for w, bias, l1 in zip(weights, biases, strengths, strict=True):
            logits = self.X @ w + bias
            if w.shape[1] == 1:
                logits = np.c_[np.zeros(n), logits]
            losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(n), self.y]
            penalty = self.ridge * (w**2).sum() / 2 if self.l1 is None else l1 * np.abs(w).sum()
            values.append(losses.mean() + penalty)
        return np.array(values)

    def save(self, folder: Path) -> None:
        arrays = {name: value for name, value in self._asdict().items() if value is not None}
        if sparse.issparse(self.X):
            sparse.save_npz(folder / "X.npz", arrays.pop("X"), compressed=False)
        np.savez(folder / "task.npz", **arrays)

    @classmethod
    def load(cls, folder: Path) -> "Task":
        with np.load(folder / "task.npz") as file:
            arrays = dict(file)
        if "X" not in arrays:
            arrays["X"] = sparse.csr_matrix(sparse.load_npz(folder / "X.npz"))
        return cls(**arrays)


def largest_l1(X: Any, y: np.ndarray) -> float:
    classes = y[:, None] == np.arange(y.max() + 1)
    return float(np.abs(X.T @ (classes - classes.mean(0))).max() / len(y))
