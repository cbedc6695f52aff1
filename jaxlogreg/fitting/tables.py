"""Tables in plain text."""

from collections.abc import Sequence
from typing import Any


def text_table(rows: Sequence[Sequence[Any]]) -> str:
    """Aligned columns, the first to the left."""
    cells = [list(map(_visible, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]
        ).rstrip()
        for row in cells
    )


def _visible(cell: Any) -> str:
    """A line break or terminal code in a user's label is shown, not obeyed."""
    text = str(cell)
    return text if text.isprintable() else repr(text)
