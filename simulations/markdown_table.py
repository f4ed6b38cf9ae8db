"""Formatting of benchmark results as Markdown tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

TableRows = Iterable[Mapping[str, Any]]  # Each row maps the column headers to its values.


def format_markdown_table(table_rows: TableRows) -> Iterator[str]:
    """Yield the text of the table as each of `table_rows` becomes available."""
    for index, table_row in enumerate(table_rows):
        if index == 0:
            yield f"| {' | '.join(table_row)} |"
            yield "|---" * len(table_row) + "|"
        yield f"| {' | '.join(map(_format_cell, table_row.values()))} |"
    yield ""


def print_markdown_table(table_rows: TableRows) -> None:
    for line in format_markdown_table(table_rows):
        print(line, flush=True)


def _format_cell(value: Any) -> str:
    if type(value) is int:
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return ""
    if abs(value) < 1:
        return f"{value:.3f}"
    return f"{value:.1f}" if abs(value) < 100 else f"{value:,.0f}"
