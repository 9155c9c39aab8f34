"""Lays figures out as a table with a column for each run, for a terminal or a page."""

from collections.abc import Mapping
from typing import Any

from tabulate import simple_separated_format, tabulate

Table = list[list[str]]
"""Rows of cells. They are formatted already, so tabulate must not read them as numbers."""

_SPACED = simple_separated_format("   ")


def table(columns: Mapping[str, Mapping[str, Any]], rows: Mapping[str, tuple[str, str]]) -> Table:
    """Makes a row of headings, and a row for each figure that some column has.

    `columns` gives the figures under each heading. `rows` gives each figure's label and format.
    """
    cells = [["", *columns]]
    for key, (label, template) in rows.items():
        values = [figures.get(key) for figures in columns.values()]
        if all(value is None for value in values):
            continue

        formatted = ["-" if value is None else template.format(value) for value in values]
        cells.append([label, *formatted])
    return cells


def as_text(cells: Table) -> str:
    """Sets the labels to the left, and the figures to the right."""
    return tabulate(
        cells, tablefmt=_SPACED, disable_numparse=True, stralign="right", colalign=["left"]
    )


def as_list(cells: Table) -> str:
    """Sets every column to the left, which suits words."""
    return tabulate(cells, tablefmt=_SPACED, disable_numparse=True)


def as_html(cells: Table) -> str:
    """The first row is the heading. Every cell is escaped, and alignment is left to the page."""
    heading, *rows = cells
    return str(tabulate(rows, heading, tablefmt="html", disable_numparse=True, stralign=None))
