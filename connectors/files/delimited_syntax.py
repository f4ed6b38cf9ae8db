"""Splits delimited text into cells, and distinguishes enclosing quotes from stray quotes, which are part of a cell.

Many programs write TSV without quoting, so a cell may start with a quote that nothing closes. A CSV parser would merge
all lines up to the next quote into that cell.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator

from .input_file import MAX_LINE_LENGTH, LineBatch, LineReader

WHITESPACE_DELIMITER = " "  # Stands for any run of spaces and tabs.
MULTI_SPACE_DELIMITER = "  "  # The same, except that a single space is part of its cell.

_MAX_CELL_LENGTH = 2 * MAX_LINE_LENGTH
_ESCAPED_QUOTED_CELL_PATTERN = r'"(?:[^"\\]++|\\.|"")*+"'  # R escapes a quote with a backslash, and pandas doubles it.
_WHOLE_QUOTED_CELL_PATTERN = rf"(?:{_ESCAPED_QUOTED_CELL_PATTERN}|'[^'\n]*+')(?![^ \t\n])"
_WHITESPACE_ROW_PATTERN = re.compile(rf"(?:{_WHOLE_QUOTED_CELL_PATTERN}|[^ \t\n]++|[ \t]++)*+\n?", re.DOTALL)
_WHITESPACE_CELL_PATTERNS = {
    WHITESPACE_DELIMITER: re.compile(rf"({_WHOLE_QUOTED_CELL_PATTERN})|([^ \t\n]++)", re.DOTALL),
    MULTI_SPACE_DELIMITER: re.compile(
        rf"({_WHOLE_QUOTED_CELL_PATTERN})(?! \S)|([^ \t\n]++(?: [^ \t\n]++)*+)", re.DOTALL
    ),
}

# These rarely occur in prose, so a line that has the right number of them is a row.
UNAMBIGUOUS_DELIMITERS = ("\t", "|")
_STRAY_QUOTE_REMEDY = 'If the quote is part of the text, enclose its cell in quotes and double it, as in """text".'


def split_rows(text: str, delimiter: str, column_count: int | None = None) -> Iterator[tuple[int, list[str]]]:
    """Yield the line offset and the cells of each row of `text`. `column_count` resolves ambiguous whitespace."""
    offset = 0
    if delimiter in _WHITESPACE_CELL_PATTERNS:
        for row in filter(None, _WHITESPACE_ROW_PATTERN.findall(text)):
            yield offset, _split_whitespace_row(row, delimiter, column_count)
            offset += row.count("\n")
        return
    csv.field_size_limit(_MAX_CELL_LENGTH)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield offset, cells
        offset = reader.line_num


def strip_trailing_empty_cells(cells: list[str]) -> list[str]:
    """Return `cells` without the empty ones at the end. Ctrl-Z, which ends a DOS file, counts as empty."""
    count = len(cells)
    while count and not cells[count - 1].strip(" \t\x1a"):
        count -= 1
    return cells[:count]


class QuoteSyntax:
    """The patterns of quoted cells and rows for one delimiter."""

    def __init__(self, delimiter: str) -> None:
        self.is_whitespace_delimited = delimiter in (WHITESPACE_DELIMITER, MULTI_SPACE_DELIMITER)
        self.separators = " \t" if self.is_whitespace_delimited else delimiter
        padding = "" if self.is_whitespace_delimited else " *+"
        text = rf"[^{self.separators}\n]"
        cell_start = rf"(?<!{text}){padding}"
        closing = rf"(?:(?={text})[\s\x1a])*+(?!{text})"
        quoted = _ESCAPED_QUOTED_CELL_PATTERN if self.is_whitespace_delimited else r'"(?:[^"]++|"")*+"'
        quoted_in_line = quoted.replace('[^"', r'[^\n"')

        def make_row_pattern(quoted_cell: str) -> str:
            cell = rf'(?:{padding}{quoted_cell}|(?!{padding}"){text}*+)'
            return rf"(?:{cell}[{self.separators}])*+{cell}(?:\n|\Z)"

        self.single_line_rows_pattern = re.compile(rf'(?:[^"\n]*+\n|{make_row_pattern(quoted_in_line + closing)})*+')
        self.row_pattern = re.compile(make_row_pattern(quoted + closing), re.DOTALL)
        # These two also accept text after a closing quote, as pyarrow and the csv module do.
        self.lenient_row_pattern = re.compile(make_row_pattern(rf"{quoted}{text}*+"), re.DOTALL)
        self.quoted_cell_pattern = re.compile(rf"{cell_start}({quoted})", re.DOTALL)
        self._quoted_or_stray_cell_pattern = re.compile(
            rf'{cell_start}{quoted}{closing}|(?P<stray>{cell_start}"{text}*+)', re.DOTALL
        )

    def escape_stray_quotes(self, text: str) -> str:
        """Quote each cell that starts with a stray quote, so that a parser returns it unchanged."""
        if self.is_whitespace_delimited:  # `split_rows` reads such a cell unchanged already.
            return text
        return self._quoted_or_stray_cell_pattern.sub(_escape_if_stray, text)


class QuoteResolver:
    """Turns batches of lines into text of whole rows, in which no stray quote opens a cell. Line numbers are kept."""

    def __init__(self, line_reader: LineReader, delimiter: str, header: list[str]) -> None:
        self._line_reader = line_reader
        self._source = line_reader.source
        self._delimiter = delimiter
        self._syntax = QuoteSyntax(delimiter)
        self._min_cell_count = len(strip_trailing_empty_cells(header))
        self._column_count = len(header)
        # Evidence on whether the file's writer quotes its cells:
        self._has_required_quotes = False
        self._has_stray_quotes = False

    def check_header(self, header: LineBatch) -> None:
        """Raise ValueError if a stray quote has merged rows into the header."""
        text = "".join(header.lines).rstrip("\n")
        if "\n" in text and (not self._syntax.row_pattern.fullmatch(text) or self._are_all_lines_rows(text)):
            raise self._source.make_line_error(
                header.first_line_number, f"A quote in the header is not closed on its line. {_STRAY_QUOTE_REMEDY}"
            )

    def resolve_batch(self, batch: LineBatch) -> str:
        """Return the batch's text, with the further lines of a quoted cell that it ends in."""
        text = "".join(batch.lines)
        if '"' not in text:
            return text
        batch_length = len(text)
        parts = []
        offset = 0
        line_number = batch.first_line_number
        while offset < batch_length:
            part = _match_text(self._syntax.single_line_rows_pattern, text, offset, batch_length)
            if part:
                self._record_required_quotes(part)
                offset += len(part)
            else:
                text = self._read_to_row_end(text, offset)
                part, offset = self._resolve_row(text, offset, line_number)
            parts.append(part)
            line_number += part.count("\n")
        self._line_reader.unread_lines(io.StringIO(text[offset:]).readlines())
        return self._remove_padding("".join(parts))

    def _read_to_row_end(self, text: str, offset: int) -> str:
        """Append lines until the row at `offset` has no open quote, exceeds `MAX_LINE_LENGTH`, or the file ends."""
        while not self._syntax.lenient_row_pattern.match(text, offset) and len(text) - offset <= MAX_LINE_LENGTH:
            lines = self._line_reader.read_batch(len(text) - offset).lines
            if not lines:
                break
            text += "".join(lines)
        return text

    def _resolve_row(self, text: str, offset: int, line_number: int) -> tuple[str, int]:
        """Return the row at `offset`, which has a multi-line cell or a stray quote, and the offset after it."""
        row = _match_text(self._syntax.row_pattern, text, offset, len(text))
        if row and self._is_single_row(row, line_number):
            return row, offset + len(row)
        end = text.find("\n", offset) + 1 or len(text)
        return self._escape_line(text[offset:end], line_number), end

    def _is_single_row(self, text: str, line_number: int) -> bool:
        """Decide whether well-formed text has a multi-line cell, or is several rows between two stray quotes."""
        if not self._are_all_lines_rows(text):
            self._has_required_quotes = True
            return True
        if not self._has_column_count(text):
            return False
        last_line_number = line_number + text.rstrip("\n").count("\n")
        cause = f"A quoted cell continues to line {last_line_number:,}, but each of its lines could also be a row."
        has_quoting = self._has_required_quotes or self._has_prose_punctuation(text)
        if has_quoting == self._has_stray_quotes:
            remedy = "If it is one cell, save the file as Parquet or JSON Lines."
            raise self._source.make_line_error(line_number, f"{cause} {_STRAY_QUOTE_REMEDY} {remedy}")
        if has_quoting:
            self._source.warnings.warn("multi-line cell", f"Line {line_number:,}: {cause} It is read as one cell.")
        return has_quoting

    def _escape_line(self, line: str, line_number: int) -> str:
        """Return a line that has a stray quote as one row."""
        is_closed = self._syntax.lenient_row_pattern.fullmatch(line) is not None
        if is_closed or self._delimiter in UNAMBIGUOUS_DELIMITERS:
            escaped_line = self._syntax.escape_stray_quotes(line)
            if self._has_column_count(escaped_line):
                self._has_stray_quotes = True
                message = f"Stray quotes are read as part of the text, as on line {line_number:,}."
                self._source.warnings.warn("stray quote", message)
                return escaped_line
        if is_closed:  # Such as "a, b" c. The parser removes the quotes, and the row stays on its line.
            return line
        cause = f"A quote is never closed at the end of a cell: {line.rstrip()[:80]!r}."
        raise self._source.make_line_error(line_number, f"{cause} {_STRAY_QUOTE_REMEDY}")

    def _are_all_lines_rows(self, text: str) -> bool:
        if self._column_count == 1:  # Any line would be a row, so this is no evidence.
            return False
        lines = filter(str.strip, text.split("\n"))
        return all(self._has_column_count(self._syntax.escape_stray_quotes(line)) for line in lines)

    def _has_column_count(self, row: str) -> bool:
        _, cells = next(split_rows(row, self._delimiter, self._column_count))
        return len(cells) >= self._min_cell_count and len(strip_trailing_empty_cells(cells)) <= self._column_count

    def _has_prose_punctuation(self, row: str) -> bool:
        """Return whether white space follows a comma or semicolon inside the quotes, but none outside them."""
        if self._delimiter not in (",", ";"):
            return False
        has_padded_cells = f"{self._delimiter} " in self._syntax.quoted_cell_pattern.sub("", row)
        cells = self._syntax.quoted_cell_pattern.findall(row)
        return not has_padded_cells and any(re.search(rf"{self._delimiter}\s", cell) for cell in cells)

    def _record_required_quotes(self, rows: str) -> None:
        """Record whether a cell in these single-line rows could not have been written without quoting."""
        if self._has_required_quotes:
            return
        contents = "".join(cell[1:-1] for cell in self._syntax.quoted_cell_pattern.findall(rows))
        self._has_required_quotes = any(character in contents for character in f'"{self._syntax.separators}')

    def _remove_padding(self, text: str) -> str:
        """Remove the spaces before quoted cells, since pyarrow does not recognize a quote after a space."""
        if self._syntax.is_whitespace_delimited or ' "' not in text:
            return text
        return self._syntax.quoted_cell_pattern.sub(r"\1", text)


def _split_whitespace_row(row: str, delimiter: str, column_count: int | None) -> list[str]:
    cells = _find_whitespace_cells(row, delimiter)
    if column_count is None or not cells or len(cells) == column_count:
        return cells
    if len(cells) > column_count:
        alternative_cells = _find_whitespace_cells(row, MULTI_SPACE_DELIMITER)  # An aligned cell may hold a space.
    elif delimiter == MULTI_SPACE_DELIMITER:
        alternative_cells = _find_whitespace_cells(
            row, WHITESPACE_DELIMITER
        )  # A long cell leaves one space before the next.
    else:
        alternative_cells = next(csv.reader([row], delimiter=" "))  # With single spaces, an empty cell is two in a row.
    return alternative_cells if len(alternative_cells) == column_count else cells


def _find_whitespace_cells(row: str, delimiter: str) -> list[str]:
    if '"' in row:  # A writer that uses quotes encloses every cell that has a space.
        delimiter = WHITESPACE_DELIMITER
    return [bare or _unquote_cell(quoted) for quoted, bare in _WHITESPACE_CELL_PATTERNS[delimiter].findall(row)]


def _unquote_cell(cell: str) -> str:
    return re.sub(r'[\\"]"', '"', cell[1:-1])


def _escape_if_stray(match: re.Match[str]) -> str:
    if match["stray"] is None:
        return match[0]
    return '"' + match["stray"].replace('"', '""') + '"'


def _match_text(pattern: re.Pattern[str], text: str, start: int, end: int) -> str:
    """Return the text that `pattern` matches at `start`, or "" if there is none."""
    match = pattern.match(text, start, end)
    return match[0] if match else ""
