"""Reads CSV, TSV and other delimited text as blocks of columns."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .blocks import LocatedBlock
from .delimited_layout import MAX_HEADER_SEARCH_LINES, SAMPLE_CHARACTER_COUNT, detect_layout
from .delimited_syntax import (
    MULTI_SPACE_DELIMITER,
    WHITESPACE_DELIMITER,
    QuoteResolver,
    split_rows,
    strip_trailing_empty_cells,
)
from .input_file import InputFile, LineBatch, LineReader, TextReader
from .number_columns import NumberConverter
from .number_parser import parse_number
from .options import ReadOptions

_TOTAL_PATTERN = r"^\s*(grand |sub)?totals?:?\s*$"
_HORIZONTAL_RULE_PATTERN = r"^\s*:?[-=]{3,}:?\s*$"  # As under a Markdown header.


class DelimitedReader:
    """Reads text that commas, semicolons, tabs, vertical bars or spaces delimit. Titles and empty rows are skipped."""

    classes: tuple[str, ...] = ()

    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.source = source
        self.options = options
        self.line_reader = LineReader(TextReader(source, options.encoding))
        lines = self._read_sample_lines()
        self.layout = detect_layout(lines, options.expected_columns, source.warnings)
        self.delimiter = self.layout.delimiter
        self.names = [name for name in self.layout.names if name not in self.layout.unused_columns]
        self.first_batch = LineBatch(1 + self.layout.first_row_index, lines[self.layout.first_row_index :])
        self.quote_resolver = QuoteResolver(self.line_reader, self.delimiter, self.layout.header)
        header_index = self.layout.header_index
        self.quote_resolver.check_header(LineBatch(1 + header_index, lines[header_index : self.layout.first_row_index]))
        self.number_converter = NumberConverter(
            options, source.warnings, default_separator="." if self.delimiter == "," else None
        )

    def __iter__(self) -> Iterator[LocatedBlock]:
        lines = self.first_batch.lines + self.line_reader.read_batch().lines
        batch = LineBatch(self.first_batch.first_line_number, lines)
        is_first = True
        while batch.lines:
            text = self.quote_resolver.resolve_batch(batch)
            table = self._parse_table(text, batch.first_line_number)
            table = self._drop_non_data_rows(table)
            kept_columns = {name: _to_stripped_strings(table[name]) for name in self.options.kept_columns}
            table = self._select_used_columns(table)
            if table.num_rows:
                columns = self.number_converter.convert_table(table)
                if is_first:
                    self._reject_unit_row(columns, batch.first_line_number)
                is_first = False
                locate_cell = functools.partial(self._locate_cell, text, batch.first_line_number)
                yield LocatedBlock(columns, locate_cell, kept_columns)
            batch = self.line_reader.read_batch()

    def _read_sample_lines(self) -> list[str]:
        """Return enough lines to detect the layout. On a slow pipe, wait only for a header and one row."""
        lines = self.line_reader.read_batch(SAMPLE_CHARACTER_COUNT).lines
        min_line_count = MAX_HEADER_SEARCH_LINES if self.source.size_bytes else 2
        while len(lines) < min_line_count:
            next_lines = self.line_reader.read_batch(1).lines
            if not next_lines:
                break
            lines += next_lines
        if not any(map(str.strip, lines[:MAX_HEADER_SEARCH_LINES])):
            raise ValueError(f"{self.source} does not start with a line of column names.")
        return lines

    def _locate_cell(self, text: str, first_line_number: int, name: str, row_index: int, value: str) -> str:
        """Return the first line of `text` that has `value` in the column `name`. pyarrow reports no line numbers."""
        index = self.layout.names.index(name)
        for offset, cells in split_rows(text, self.delimiter, len(self.layout.header)):
            if index < len(cells) and cells[index].strip() == value:
                return f"line {first_line_number + offset:,}"
        return f"line {first_line_number:,} or later"

    def _parse_table(self, text: str, first_line_number: int) -> Any:
        if self.delimiter in (WHITESPACE_DELIMITER, MULTI_SPACE_DELIMITER):
            return self._parse_table_by_row(text, first_line_number)
        data = text.encode()
        names = self.layout.names
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), strings_can_be_null=True, null_values=[""]
                ),
            )
        except pa.ArrowInvalid:  # pyarrow takes only rows of one length.
            return self._parse_table_by_row(text, first_line_number)

    def _parse_table_by_row(self, text: str, first_line_number: int) -> Any:
        """Parse `text` in Python, which allows rows to differ in their number of trailing delimiters."""
        column_count = len(self.layout.header)
        min_cell_count = len(strip_trailing_empty_cells(self.layout.header))
        header_names = [name for name in self.layout.header if name]
        rows = []
        for offset, cells in split_rows(text, self.delimiter, column_count):
            trimmed_cells = strip_trailing_empty_cells(cells)
            if not trimmed_cells:
                continue
            if len(cells) != column_count and trimmed_cells == header_names:
                self._warn_about_repeated_header()
                continue
            if len(cells) < min_cell_count or len(trimmed_cells) > column_count:
                line = text.split("\n")[offset]
                cause = f"Expected {column_count} columns, got {len(cells)}: {line[:80]!r}."
                raise self.source.make_line_error(first_line_number + offset, cause)
            if len(cells) > column_count:
                self.source.warnings.warn("trailing delimiter", "Delimiters at the end of a row are skipped.")
            rows.append(trimmed_cells + [""] * (column_count - len(trimmed_cells)))
        columns = [pa.array([row[index] or None for row in rows], pa.string()) for index in range(column_count)]
        return pa.table(columns, self.layout.names)

    def _drop_non_data_rows(self, table: Any) -> Any:
        """Return `table` without empty rows, horizontal rules, repeated headers and totals."""
        is_data = np.any([column.is_valid().to_numpy() for column in table.columns], axis=0)
        if not is_data.all():
            self.source.warnings.warn("empty rows", "Rows whose cells are all empty are skipped.")
        is_data[self._find_repeated_headers(table)] = False
        is_data[self._find_horizontal_rules(table)] = False
        is_data[self._find_total_rows(table)] = False
        return table if is_data.all() else table.filter(is_data)

    def _find_repeated_headers(self, table: Any) -> list[int]:
        header = self.layout.header
        first_name = next(filter(None, header), "")
        candidates = _find_true_indices(pc.equal(table[header.index(first_name)], first_name))
        row_indices = [row_index for row_index in candidates if _get_row_cells(table, row_index) == header]
        if row_indices:
            self._warn_about_repeated_header()
        return row_indices

    def _warn_about_repeated_header(self) -> None:
        self.source.warnings.warn("repeated header", "Rows that repeat the header are skipped.")

    def _find_horizontal_rules(self, table: Any) -> list[int]:
        cells = list(filter(None, _get_row_cells(table, 0))) if table.num_rows else []
        if len(cells) < 2 or not all(re.match(_HORIZONTAL_RULE_PATTERN, cell) for cell in cells):
            return []
        self.source.warnings.warn("rule", "A row of dashes is skipped.")
        return [0]

    def _find_total_rows(self, table: Any) -> list[int]:
        """Return the indices of rows that start with a word like Total, and have no labels or are a final sum."""
        candidates = _find_true_indices(pc.match_substring_regex(table[0], _TOTAL_PATTERN, ignore_case=True))
        label_columns = [
            table[index]
            for index, name in enumerate(self.layout.names)
            if index > 0 and name in self.options.text_columns
        ]
        row_indices = [
            row_index
            for row_index in candidates
            if label_columns and not any(column[row_index].is_valid for column in label_columns)
        ]
        if not row_indices and candidates == [table.num_rows - 1] and self._has_final_sum_row(table):
            row_indices = candidates
        if row_indices:
            self.source.warnings.warn(
                "totals", f"Rows of totals are skipped: {str(_get_row_cells(table, row_indices[0]))[:80]}."
            )
        return row_indices

    def _has_final_sum_row(self, table: Any) -> bool:
        if not self.line_reader.has_ended or table.num_rows < 3 or self.layout.names[0] in self.options.text_columns:
            return False
        cells = list(filter(None, _get_row_cells(table, table.num_rows - 1)[1:]))
        return bool(cells) and all(map(parse_number, cells))

    def _select_used_columns(self, table: Any) -> Any:
        for name in self.layout.unused_columns:
            if name == self.layout.row_name_column or table[name].null_count == table.num_rows:
                continue
            value = table[name].drop_null()[0].as_py().strip()
            if value:
                message = f"{name!r} is dropped, but has the value {value[:40]!r}. Name it in the header to use it."
                self.source.warnings.warn("unnamed values", message, name)
        return table.select([name for name in self.names if name not in self.options.dropped_columns])

    def _reject_unit_row(self, columns: dict[str, Any], line_number: int) -> None:
        """Raise ValueError if the first row has words and no numbers in the numeric columns."""
        cells = [column[0] for name, column in columns.items() if self.number_converter.is_numeric.get(name)]
        words = [cell for cell in cells if isinstance(cell, str)]
        numbers = [cell for cell in cells if not isinstance(cell, str) and not math.isnan(cell)]
        if words and len(cells) > 1 and not numbers:
            cause = f"The row has {words[:3]} above numbers, like units or a second header. Remove it."
            raise self.source.make_line_error(line_number, cause)


def _find_true_indices(mask: Any) -> list[int]:
    return np.flatnonzero(mask.fill_null(False).to_numpy()).tolist()


def _to_stripped_strings(column: Any) -> list[str | None]:
    return [text or None for text in pc.utf8_trim_whitespace(column).to_pylist()]


def _get_row_cells(table: Any, row_index: int) -> list[str]:
    return [(column[row_index].as_py() or "").strip() for column in table.columns]
