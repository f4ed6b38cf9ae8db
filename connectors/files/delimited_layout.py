"""Detects the header, the delimiter and the columns of delimited text from its first lines."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator

from .delimited_syntax import (
    MULTI_SPACE_DELIMITER,
    UNAMBIGUOUS_DELIMITERS,
    WHITESPACE_DELIMITER,
    QuoteSyntax,
    split_rows,
    strip_trailing_empty_cells,
)
from .input_file import WarningDeduplicator
from .number_parser import parse_number

MAX_HEADER_SEARCH_LINES = 30
SAMPLE_CHARACTER_COUNT = 1 << 16
_DELIMITERS = (",", ";", "\t", "|", WHITESPACE_DELIMITER, MULTI_SPACE_DELIMITER)


@dataclasses.dataclass
class DelimitedLayout:
    delimiter: str
    header: list[str]  # The raw name of each cell of a row, or "" for an unnamed column.
    names: list[str]  # The resolved name of each cell of a row.
    unused_columns: list[str]  # The columns that are empty or hold row names.
    row_name_column: str | None
    header_index: int  # A zero-based line index.
    first_row_index: int  # A zero-based line index.


def detect_layout(lines: list[str], expected_names: Collection[str], warnings: WarningDeduplicator) -> DelimitedLayout:
    """Return the layout of `lines`. A column in `expected_names`, which the user has given, is never dropped."""
    header_index, delimiter = _find_header(
        lines[:MAX_HEADER_SEARCH_LINES], {name.casefold() for name in expected_names}
    )
    titles = " / ".join(line.strip() for line in lines[:header_index] if line.strip())
    if titles:
        warnings.warn("titles", f"The header is line {header_index + 1}. Skipped above it: {titles[:80]!r}.")
    if delimiter in (WHITESPACE_DELIMITER, MULTI_SPACE_DELIMITER):
        warnings.warn("spaces", "Spaces are used as the delimiter.")

    rows_from_header = split_rows("".join(lines[header_index:]), delimiter)
    _, cells = next(rows_from_header)
    offsets_below = [offset for offset, _ in rows_from_header]  # A quoted name may span several lines.
    first_row_index = header_index + offsets_below[0] if offsets_below else len(lines)
    header = _clean_header(cells, delimiter)
    text = "".join(lines[first_row_index:])
    rows = _split_rows_below_header(lines[header_index], header, text, delimiter)
    if _is_header_one_cell_short(header, rows) and _has_row_names(lines[header_index], text, rows):
        header.insert(0, "")
    elif rows and header and not header[-1] and all(len(row) < len(header) for row in rows):
        header = strip_trailing_empty_cells(header)
        warnings.warn("trailing delimiter", "Delimiters at the end of the header are skipped.")

    layout = DelimitedLayout(
        delimiter,
        header,
        _resolve_column_names(header, expected_names),
        unused_columns=[],
        row_name_column=None,
        header_index=header_index,
        first_row_index=first_row_index,
    )
    for raw_name, name in zip(header, layout.names, strict=True):
        if raw_name and raw_name != name:
            warnings.warn("case", f"Column {raw_name!r} is read as {name!r}.", name)
    _mark_unused_columns(layout, rows, expected_names, warnings)
    return layout


def _mark_unused_columns(
    layout: DelimitedLayout, rows: list[list[str]], expected_names: Collection[str], warnings: WarningDeduplicator
) -> None:
    """Add the unnamed columns that are empty or hold row names to `layout.unused_columns`."""
    for index, name in enumerate(layout.names):
        if name in expected_names or layout.header[index] not in ("", "Unnamed: 0"):
            continue
        values = [row[index].strip() for row in rows if index < len(row)]
        if not any(values):
            layout.unused_columns.append(name)
            warnings.warn("empty columns", f"Columns with neither a name nor values are dropped, such as {name!r}.")
        elif index == 0 and _are_row_names(values):
            layout.unused_columns.append(name)
            layout.row_name_column = name
            message = f"The first column has no name, so it is dropped as row names. It is called {name!r}"
            warnings.warn("row names", f"{message} in an option such as --nominal or --keep.")


def _clean_header(cells: list[str], delimiter: str) -> list[str]:
    names = [" ".join(cell.split("\n")).strip() for cell in cells]
    if delimiter == WHITESPACE_DELIMITER and names[:1] == ["#"]:  # as NumPy writes it
        return names[1:]
    return names


def _resolve_column_names(header: list[str], expected_names: Collection[str]) -> list[str]:
    """Return the column names. One that matches a name in `expected_names` except for case is replaced by it."""
    names_by_folded_name = {name.casefold(): name for name in {*expected_names} - {*header}}
    names = [name if name in expected_names else names_by_folded_name.get(name.casefold(), name) for name in header]
    return [name or f"column {number}" for number, name in enumerate(names, 1)]


def _split_rows_below_header(header_line: str, header: list[str], text: str, delimiter: str) -> list[list[str]]:
    """Return the non-empty rows of `text`. In an aligned table, row names are to the left of the whole header."""
    first_cell = re.match(r"\n*( *\S+)", text)
    has_margin = first_cell is not None and header_line.startswith(" " * len(first_cell[1]))
    column_count = len(header) + 1 if has_margin else len(header)
    return list(_split_sample(text, delimiter, column_count))


def _split_sample(text: str, delimiter: str, column_count: int | None = None) -> Iterator[list[str]]:
    """Yield the non-empty rows of the text below a header."""
    if delimiter in UNAMBIGUOUS_DELIMITERS:
        text = QuoteSyntax(delimiter).escape_stray_quotes(text)
    return (cells for _, cells in split_rows(text, delimiter, column_count) if strip_trailing_empty_cells(cells))


def _is_header_one_cell_short(header: list[str], rows: list[list[str]]) -> bool:
    """Return whether most `rows` have one cell more than `header`, other than by a trailing delimiter."""
    longer_rows = [row for row in rows if len(row) == len(header) + 1]
    return 2 * len(longer_rows) > len(rows) and any(
        len(strip_trailing_empty_cells(row)) > len(strip_trailing_empty_cells(header)) for row in longer_rows
    )


def _has_row_names(header_line: str, text: str, rows: list[list[str]]) -> bool:
    """Return whether the extra cell of `rows` is a row name, and not the result of an unquoted decimal comma.

    R's row names are unique, and are quoted if the header is.
    """
    if header_line.startswith('"') and not text.lstrip().startswith('"'):
        return False
    return len({row[0] for row in rows}) == len(rows)


def _are_row_names(values: list[str]) -> bool:
    """Return whether `values` are unique, or integers, which repeat in the index of concatenated pandas frames."""
    return len(set(values)) == len(values) or all(value.isdigit() or not value for value in values)


def _find_header(lines: list[str], expected_names: set[str]) -> tuple[int, str]:
    """Return the line index and delimiter that give the most `expected_names`. Plausibility breaks ties."""
    scores = {}  # By line index and delimiter. The tuples are compared lexicographically.
    for index, line in enumerate(lines):
        if not line.strip():
            continue
        text_below = _join_sample_lines(lines[index + 1 :])
        for delimiter in _DELIMITERS:
            _, cells = next(split_rows(line, delimiter))
            header = _clean_header(cells, delimiter)
            is_whitespace = delimiter in (WHITESPACE_DELIMITER, MULTI_SPACE_DELIMITER)
            if is_whitespace:
                is_plausible = _is_plausible_whitespace_header(line, header, text_below, delimiter)
            else:
                is_plausible = _is_plausible_header(line, header, next(_split_sample(text_below, delimiter), None))
            if is_plausible or not is_whitespace:
                match_count = len(expected_names & {name.casefold() for name in header})
                scores[index, delimiter] = (match_count, is_plausible, not is_whitespace, -index, len(header))
    return max(scores, key=scores.__getitem__)


def _join_sample_lines(lines: list[str]) -> str:
    """Join the first `lines`, up to about `SAMPLE_CHARACTER_COUNT` characters."""
    text = ""
    for line in lines:
        text += line
        if len(text) > SAMPLE_CHARACTER_COUNT:
            break
    return text


def _is_plausible_header(line: str, header: list[str], row: list[str] | None) -> bool:
    """Return whether `header` could hold the column names of `row`."""
    name_count = sum(map(bool, header))
    if row is None:
        return name_count > 1 and not any(map(parse_number, header))
    if name_count < 2 or 2 * name_count <= len(strip_trailing_empty_cells(row)):
        return False
    if len(row) == len(header) or len(strip_trailing_empty_cells(row)) == len(strip_trailing_empty_cells(header)):
        return True
    # A title may be one cell short as well, but then the next line is the header, which has no numbers.
    return len(row) == len(header) + 1 and (line.startswith('"') or any(map(parse_number, row)))


def _is_plausible_whitespace_header(line: str, header: list[str], text_below: str, delimiter: str) -> bool:
    """Return whether `line` has no other delimiter and most rows match `header`. Prose also has spaces."""
    if len(header) < 2 and not line.startswith('"'):
        return False
    if re.search(r"[,;|]", re.sub(r'"[^"]*"', "", line)):
        return False
    if "\t" in line and not re.search(r"\t\t| \t|\t ", line):  # Single tabs delimit, where padded ones align.
        return False
    rows = _split_rows_below_header(line, header, text_below, delimiter)
    if len(header) > 1 and 2 * sum(len(row) == len(header) for row in rows) > len(rows):
        return True
    return _is_header_one_cell_short(header, rows) and (
        line.startswith((" ", '"')) or _is_plausible_header(line, header, rows[0])
    )
