"""Axes, and users' names on them. matplotlib would typeset a name with $ and hide one with _."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlogreg.model.params import Params


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Run: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]


def legend(ax: Any, handles: Sequence, names: Sequence, place: str = "best") -> None:
    """Name these artists, beside those that the axes have named already."""
    for handle, name in zip(handles, names, strict=True):
        # Behind a space until the legend has been made.
        handle.set_label(f" {name}" if str(name).startswith("_") else str(name))
    for text in ax.legend(loc=place).get_texts():
        text.set(text=re.sub("^ _", "_", text.get_text()), parse_math=False)


def colors(count: int) -> np.ndarray:
    """One RGBA row per class, all different."""
    from matplotlib import colormaps

    if count <= 10:
        return colormaps["tab10"](np.arange(count))
    return colormaps["turbo"](np.linspace(0, 1, count))


def feature_names(params: Params, names: Sequence | None) -> list:
    d = len(params.weights)
    names = list(params.feature_names or (f"x{j}" for j in range(d)) if names is None else names)
    if len(names) != d:
        raise ValueError(f"There are {len(names)} names, but the model has {d} features.")
    return names
