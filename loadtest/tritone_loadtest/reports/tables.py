"""Figures as a table with a column for each run, for a terminal or a page."""

from collections.abc import Mapping
from html import escape
from typing import Any

Table = list[list[str]]


def table(columns: Mapping[str, Mapping[str, Any]], rows: Mapping[str, tuple[str, str]]) -> Table:
    """`rows` gives each figure's label and format. A figure that no column has is left out."""
    cells = [["", *columns]]
    for key, (label, form) in rows.items():
        values = [column.get(key) for column in columns.values()]
        if any(value is not None for value in values):
            cells.append(
                [label, *("-" if value is None else form.format(value) for value in values)]
            )
    return cells


def as_text(cells: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        label.ljust(first)
        + "".join(cell.rjust(width + 3) for cell, width in zip(row, widths, strict=True))
        for label, *row in cells
    )


def as_list(cells: Table) -> str:
    """For words and not figures, so each column is set to the left."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_html(cells: Table) -> str:
    tags = ["th"] + ["td"] * (len(cells) - 1)
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(tags, cells, strict=True)
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
