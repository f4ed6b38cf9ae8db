"""Reads JSON Lines, or JSON arrays of records, one batch at a time.

A record is a flat object, or has the daemon's form `{"x": ..., "y": ...}`.
"""

from __future__ import annotations

import itertools
import json
import re
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from ..lenient_json import decode_leniently
from .blocks import LocatedBlock, attach_line_numbers, convert_rows
from .input_file import (
    BATCH_CHARACTER_COUNT,
    BATCH_TIMEOUT_SECONDS,
    MAX_LINE_LENGTH,
    InputFile,
    LineBatch,
    LineReader,
    TextReader,
)
from .number_columns import NumberConverter
from .options import ReadOptions

_WHITESPACE_PATTERN = re.compile(r"\s*")
_NON_FINITE_CONSTANTS = {"NaN": None, "Infinity": 1e308, "-Infinity": -1e308}  # as in JSON Lines
_DECODER = json.JSONDecoder(parse_constant=_NON_FINITE_CONSTANTS.get)

JsonRecord = dict[str, Any]
_MULTI_LINE_JSON_PATTERN = re.compile(r"\s*(\[|\{[ \t]*\n)")  # an array, or an object over several lines
_decode_record = msgspec.json.Decoder(JsonRecord).decode


class JsonReader:
    """Reads JSON as blocks of rows. JSON has no header, so `names` and `classes` come from the first batch."""

    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.source = source
        self.options = options
        self.number_converter = NumberConverter(options, source.warnings, default_separator=".")
        self.label_names: dict[str, None] = {}  # An ordered set of the keys under "y".
        text_reader = TextReader(source, options.encoding)
        is_multi_line = _MULTI_LINE_JSON_PATTERN.match(text_reader.peek())
        batches = JsonArrayParser(text_reader) if is_multi_line else map(self._decode_lines, LineReader(text_reader))
        self.blocks = (self._flatten_records(records) for records in batches if records)
        self.first_block = next(self.blocks, None)
        first_rows = self.first_block.block if self.first_block else []
        self.names = list(dict.fromkeys(itertools.chain(*first_rows)))
        self.classes = tuple(self.label_names)
        undeclared = set(self.names) - {*options.text_columns, *self.classes, *options.dropped_columns}
        self.numeric_candidates = undeclared | options.possibly_numeric_columns

    def __iter__(self) -> Iterator[LocatedBlock]:
        located_block = self.first_block
        self.first_block = None  # So that its memory is freed.
        while located_block:
            rows = located_block.block
            string_columns = {name for row in rows for name, value in row.items() if type(value) is str}
            names = {
                name
                for name in string_columns & self.numeric_candidates
                if self.number_converter.is_numeric.get(name, True)
            }
            convert_rows(rows, names, self.number_converter.convert_strings)
            yield located_block
            located_block = next(self.blocks, None)

    def _decode_lines(self, batch: LineBatch) -> list[tuple[int, JsonRecord]]:
        records = []
        for line_number, line in enumerate(batch.lines, batch.first_line_number):
            try:
                if not line.isspace():
                    records.append((line_number, decode_leniently(_decode_record, line.encode())))
            except (ValueError, RecursionError) as error:
                raise self.source.make_line_error(line_number, f"{error}. Each line must be one JSON object.") from None
        return records

    def _flatten_records(self, records: list[tuple[int, JsonRecord]]) -> LocatedBlock:
        rows = [self._flatten_record(line_number, record) for line_number, record in records]
        return attach_line_numbers(rows, [line_number for line_number, _ in records], self.options.kept_columns)

    def _flatten_record(self, line_number: int, record: JsonRecord) -> JsonRecord:
        x = record.get("x")
        if not isinstance(x, dict):
            return record
        y = record.get("y") or {}
        if not isinstance(y, dict):
            raise self.source.make_line_error(line_number, '"y" must be an object of classes and their values.')
        duplicate_names = x.keys() & y.keys()
        if duplicate_names:
            raise self.source.make_line_error(line_number, f'{min(duplicate_names)!r} is both in "x" and in "y".')
        self.label_names.update(dict.fromkeys(y))
        return x | y


class JsonArrayParser:
    """Iteration yields batches of `(line_number, record)`. Arrays and objects may be concatenated, as by jq."""

    def __init__(self, text_reader: TextReader) -> None:
        self.text_reader = text_reader
        self.source = text_reader.source
        self.buffer = ""
        self.buffer_offset = 0
        self.line_number = 1  # At `buffer_offset`.
        self.consumed_character_count = 0

    def __iter__(self) -> Iterator[list[tuple[int, JsonRecord]]]:
        batch = []
        batch_end = BATCH_CHARACTER_COUNT
        deadline = time.monotonic() + BATCH_TIMEOUT_SECONDS
        for record in self._iter_records():
            batch.append(record)
            needs_reading = self.buffer.find("}", self.buffer_offset) < 0  # No further record is in the buffer.
            is_full = self.consumed_character_count >= batch_end
            if is_full or (needs_reading and not self.source.wait_until_readable(deadline)):
                yield batch
                batch = []
                batch_end = self.consumed_character_count + BATCH_CHARACTER_COUNT
                deadline = time.monotonic() + BATCH_TIMEOUT_SECONDS
        yield batch

    def _iter_records(self) -> Iterator[tuple[int, JsonRecord]]:
        while self._peek_character():
            if not self._consume_character("["):
                yield self._parse_record()
            elif not self._consume_character("]"):
                yield self._parse_record()
                while self._consume_character(","):
                    yield self._parse_record()
                if not self._consume_character("]"):
                    raise self._make_syntax_error("a comma or the ] that ends the array")

    def _parse_record(self) -> tuple[int, JsonRecord]:
        if self._peek_character() != "{":
            raise self._make_syntax_error("a record, which is a JSON object")
        line_number = self.line_number
        while True:
            try:
                record, end = _DECODER.raw_decode(self.buffer, self.buffer_offset)
            except json.JSONDecodeError as error:
                # The record may only be incomplete, so raise only if no more text can be read.
                error_line_number = line_number + self.buffer.count("\n", self.buffer_offset, error.pos)
                if len(self.buffer) - self.buffer_offset > MAX_LINE_LENGTH:
                    cause = f"{error.msg}, or the record has more than {MAX_LINE_LENGTH:,} characters."
                    raise self.source.make_line_error(error_line_number, cause) from None
                if not self._fill_buffer():
                    raise self.source.make_line_error(error_line_number, f"This is not JSON: {error.msg}.") from None
            except (ValueError, RecursionError) as error:
                raise self.source.make_line_error(line_number, error) from None
            else:
                self._advance_to(end)
                return line_number, record

    def _peek_character(self) -> str:
        """Skip whitespace and return the next character, or "" at the end of the file."""
        while True:
            self._advance_to(_WHITESPACE_PATTERN.match(self.buffer, self.buffer_offset).end())  # type: ignore[union-attr]
            if self.buffer_offset < len(self.buffer) or not self._fill_buffer():
                return self.buffer[self.buffer_offset : self.buffer_offset + 1]

    def _consume_character(self, character: str) -> bool:
        if self._peek_character() != character:
            return False
        self._advance_to(self.buffer_offset + 1)
        return True

    def _advance_to(self, end: int) -> None:
        self.line_number += self.buffer.count("\n", self.buffer_offset, end)
        self.consumed_character_count += end - self.buffer_offset
        self.buffer_offset = end

    def _fill_buffer(self) -> bool:
        chunk = self.text_reader.read()
        self.buffer = self.buffer[self.buffer_offset :] + chunk
        self.buffer_offset = 0
        return bool(chunk)

    def _make_syntax_error(self, expected: str) -> ValueError:
        found = self.buffer[self.buffer_offset : self.buffer_offset + 20]
        description = repr(found) if found else "the end of the file"
        return self.source.make_line_error(self.line_number, f"Expected {expected}, not {description}.")
