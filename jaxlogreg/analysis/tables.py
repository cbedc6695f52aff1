"""Tables of estimates, for a terminal, a notebook or a data frame."""

import html
import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from jaxlogreg.fitting.tables import text_table
from jaxlogreg.model.params import Params, classes_of, to_coefficients
from jaxlogreg.solvers.problem import Problem

_MOST_ROWS = 200


class Tabular(ABC):
    """What prints as its `table`."""

    @property
    @abstractmethod
    def table(self) -> Table: ...

    def to_frame(self, backend: str = "pandas") -> Any:
        """The table as a data frame of "pandas", "polars" or "pyarrow"."""
        return nw.from_dict(self.table.columns, backend=backend).to_native()  # type: ignore[arg-type]

    def __repr__(self) -> str:
        table = self.table
        notes = (textwrap.fill(note, 100) for note in table.notes)
        return "\n\n".join(filter(None, ["\n".join(table.title), text_table(table.cells), *notes]))

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        table = self.table
        header, *rows = table.cells
        body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
        # These classes keep a notebook from reading dollar signs as maths.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{tagged("div", table.title)}'
            f"<table><thead><tr>{tagged('th', header)}</tr></thead><tbody>{body}</tbody></table>"
            f"{tagged('p', table.notes)}</div>"
        )


@dataclass(frozen=True, repr=False)
class Table(Tabular):
    """Named columns of equal length. `table["lower"]` is one of them."""

    title: tuple[str, ...]
    columns: dict[str, Any]
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    @property
    def table(self) -> Table:
        return self

    @property
    def cells(self) -> list[list[str]]:
        """The header and the rows as text. A withheld number is a dash."""
        count = len(next(iter(self.columns.values())))
        rows = zip(*(column[:_MOST_ROWS] for column in self.columns.values()), strict=True)
        cells = [list(self.columns), *([_cell(value) for value in row] for row in rows)]
        rest = [f"and {count - _MOST_ROWS:,} more", *[""] * (len(self.columns) - 1)]
        return cells + [rest] * (count > _MOST_ROWS)


def _cell(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    return "-" if np.isnan(value) else f"{value:#.4g}".rstrip(".")


def column_labels(params: Params) -> list[str]:
    names = params.feature_names
    return [f"x{j}" for j in range(len(params.weights))] if names is None else list(map(str, names))


def terms_of(params: Params, problem: Problem) -> dict[int, str]:
    """Each column's name by its number. Number -1 is the bias."""
    terms = dict(enumerate(column_labels(params)))
    if not problem.fit_intercept:
        return terms
    # A formula's column of ones is the bias under another name.
    ones = np.flatnonzero(np.asarray(problem.facts.constants) == 1).tolist()
    return {-1: terms.pop(ones[0]) if len(ones) else "bias"} | terms


def coefficient_rows(
    figures: dict[str, Params], terms: dict[int, str], without: int | None = None
) -> dict[str, Any]:
    """Columns with a row for each term of each logit but one."""
    first = next(iter(figures.values()))
    logits = [k for k in range(np.size(first.bias)) if k != without]
    columns: dict[str, Any] = {"term": list(terms.values()) * len(logits)}
    if np.ndim(first.bias):
        columns = {"class": [str(classes_of(first)[k]) for k in logits for _ in terms]} | columns
    for name, params in figures.items():
        stacked = to_coefficients(params, np)
        columns[name] = stacked[list(terms)][:, logits].T.ravel()
    return columns


def read_level(level: Any) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)
