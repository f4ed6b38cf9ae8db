"""Detects the time columns of a file, infers their order of day and month, and converts them to ISO 8601."""

from __future__ import annotations

import collections
import datetime
import itertools
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mbc_stream.preprocessing.timestamp_parser import (
    ParsedDatetime,
    is_iso_8601,
    parse_datetime,
    parse_dotted_time,
    parse_rare_iso_format,
)

from .blocks import Block, LocatedBlock, count_rows, select_columns, to_list
from .input_file import InputFile, WarningDeduplicator
from .number_parser import MISSING_VALUE_MARKERS, parse_number
from .options import MIN_TIME_FRACTION, ReadOptions

_SAMPLE_SIZE = 1000  # values
_LEADING_ZERO_PATTERN = re.compile(r"\b0\d")
_THREE_DIGIT_PAIRS_PATTERN = re.compile(r"\d\d([-.])\d\d\1\d\d")

MAX_INSPECTED_COLUMNS = 100_000  # So that JSON with ever new keys takes bounded memory.
MAX_LOOKAHEAD_CELLS = 1 << 22  # Read ahead from a pipe, to find a date that implies the order.
LOOKAHEAD_TIMEOUT_SECONDS = 2.0  # The lookahead ends if a pipe is idle for this long.
_TIME_TYPES = (datetime.date, datetime.time)

CellParser = Callable[[str], ParsedDatetime | None]


class TimeConverter:
    """Iteration yields each of `blocks` together with its time columns in ISO 8601.

    01/02/2024 is ambiguous. A later date of the same column determines the order of day and month, or else the other
    columns do. If none does, iteration raises ValueError.

    `excluded_columns` are never converted. `reread_columns` yields the given columns again from the start of the file,
    and is None for a pipe.
    """

    def __init__(
        self,
        source: InputFile,
        options: ReadOptions,
        blocks: Iterator[LocatedBlock],
        excluded_columns: Collection[str],
        reread_columns: Callable[[Collection[str]], Iterator[Block]] | None,
    ) -> None:
        self.source = source
        self.options = options
        self.blocks = blocks
        self.reread_columns = reread_columns
        self.non_time_columns = set(excluded_columns)
        self.time_columns: dict[str, TimeColumn] = {}
        self.has_dates = False
        self.lookahead_blocks: collections.deque[LocatedBlock] = collections.deque()

    def __iter__(self) -> Iterator[tuple[LocatedBlock, dict[str, list[Any]]]]:
        while located_block := self._read_block():
            self._detect_time_columns(located_block.block)
            yield located_block, self._convert_block(located_block)

    def _read_block(self) -> LocatedBlock | None:
        return self.lookahead_blocks.popleft() if self.lookahead_blocks else next(self.blocks, None)

    def _detect_time_columns(self, block: Block) -> None:
        """Classify each new column of `block` by its first values. Defer that if all values are missing."""
        names = [name for name in self._find_candidate_columns(block) if name not in self.time_columns]
        if not names or len(self.non_time_columns) > MAX_INSPECTED_COLUMNS:
            return
        samples = {name: count_sample_texts(values) for name, values in _select_columns_as_lists(block, names).items()}
        samples = {name: texts for name, texts in samples.items() if texts}
        # Classify dates first, since 18.00.00 is a time of day only in a file that has dates.
        for name in sorted(samples, key=lambda name: _are_dotted_times(samples[name])):
            self._classify_column(name, samples[name])

    def _find_candidate_columns(self, block: Block) -> list[str]:
        """Return the names of the columns of `block` that may hold times."""
        if isinstance(block, list):
            candidate_types = (str, *_TIME_TYPES)
            names = {name for row in block for name, value in row.items() if isinstance(value, candidate_types)}
        else:
            names = {name for name, column in block.items() if getattr(column, "dtype", None) == np.dtype(object)}
        return sorted(names.union(self.options.time_columns) - self.non_time_columns)

    def _classify_column(self, name: str, texts: collections.Counter[str]) -> None:
        is_declared = name in self.options.time_columns
        if name in self.options.numeric_or_time_columns:
            is_declared = has_more_times_than_numbers(texts)
        has_dotted_times = _are_dotted_times(texts) and (is_declared or (self.has_dates and _has_leading_zero(texts)))
        if is_declared or has_dotted_times or _are_mostly_times(texts):
            parse_cell = parse_dotted_time if has_dotted_times else self._select_cell_parser(name, texts)
            self.time_columns[name] = TimeColumn(name, self.source.warnings, parse_cell, self.options.day_first)
            self.has_dates |= not has_dotted_times and _are_dates(texts)
            self.source.warnings.log_info(f"Column {name!r} holds times.")
        elif name not in self.options.numeric_or_time_columns:  # In a model's column, times may follow later.
            self.non_time_columns.add(name)
            if all(_is_three_digit_pairs(text) and parse_datetime(text) for text in texts):
                message = (
                    f"Column {name!r} is read as text, such as {min(texts)!r}. For dates, give it the role 'time'."
                )
                self.source.warnings.warn("dates or codes", message, name)

    def _select_cell_parser(self, name: str, texts: collections.Counter[str]) -> CellParser:
        """Accept 20260131 as a date only in a declared time column whose other numbers are dates too."""
        has_seconds = any(parse_number(text) and not parse_rare_iso_format(text) for text in texts)
        return _parse_declared_time if name in self.options.time_columns and not has_seconds else parse_datetime

    def _convert_block(self, located_block: LocatedBlock) -> dict[str, list[Any]]:
        columns = _select_columns_as_lists(located_block.block, list(self.time_columns))
        parsed_by_column = {}
        ambiguous_names = []
        for name, column in self.time_columns.items():
            parsed_by_column[name] = column.parse_distinct_values(columns[name])
            column.infer_date_order(parsed_by_column[name])
            if column.day_first is None and _find_ambiguous_date(parsed_by_column[name]):
                ambiguous_names.append(name)
        if ambiguous_names:
            self._infer_order_by_lookahead(ambiguous_names)
        for name, column in self.time_columns.items():
            self._check_date_order(column, parsed_by_column[name], columns[name], located_block)
        return {
            name: column.convert_values(columns[name], parsed_by_column[name])
            for name, column in self.time_columns.items()
        }

    def _infer_order_by_lookahead(self, names: list[str]) -> None:
        """Read ahead until each column in `names` implies its order, or else use that of the other columns."""
        unordered_names = [name for name, column in self.time_columns.items() if column.day_first is None]
        blocks = self.reread_columns(unordered_names) if self.reread_columns else self._iter_lookahead_blocks()
        for block in blocks:
            for name, values in _select_columns_as_lists(block, unordered_names).items():
                column = self.time_columns[name]
                column.infer_date_order(column.parse_distinct_values(values))
            if all(self.time_columns[name].day_first is not None for name in names):
                return
        names_by_order = {
            column.day_first: name for name, column in self.time_columns.items() if column.day_first is not None
        }
        if len(names_by_order) != 1:
            return
        day_first, other_name = names_by_order.popitem()
        for name in names:
            if self.time_columns[name].day_first is None:
                self.time_columns[name].day_first = day_first
                self.time_columns[name].order_reason = f"as in column {other_name!r}"

    def _iter_lookahead_blocks(self) -> Iterator[Block]:
        """Yield the next blocks of a pipe, and buffer them, since a pipe can be read only once."""
        yield from [located_block.block for located_block in self.lookahead_blocks]
        cell_count = sum(_count_cells(located_block.block) for located_block in self.lookahead_blocks)
        while cell_count < MAX_LOOKAHEAD_CELLS:
            if not self.source.wait_until_readable(time.monotonic() + LOOKAHEAD_TIMEOUT_SECONDS):
                return
            located_block = next(self.blocks, None)
            if located_block is None:
                return
            self.lookahead_blocks.append(located_block)
            cell_count += _count_cells(located_block.block)
            yield located_block.block

    def _check_date_order(
        self,
        column: TimeColumn,
        parsed_by_text: dict[str, ParsedDatetime],
        values: list[Any],
        located_block: LocatedBlock,
    ) -> None:
        if column.day_first is None:
            text = _find_ambiguous_date(parsed_by_text)
            cause = (
                "and no date shows whether the day or the month comes first. "
                "Give --day-first or --month-first (in Python, day_first=True or False)."
            )
        else:
            text = column.find_order_conflict(parsed_by_text)
            cause = (
                f"but its dates have {column.order_description}. "
                "Write all dates in one order, or give the column another role."
            )
        if text is not None:
            location = located_block.locate_cell(column.name, values.index(text), text)
            raise ValueError(f"{self.source}, {location}: Column {column.name!r} has {text!r}, {cause}")


class TimeColumn:
    """Converts one time column. Its numbers count from 1970, and text that is not a time is unchanged."""

    def __init__(
        self, name: str, warnings: WarningDeduplicator, parse_cell: CellParser, day_first: bool | None
    ) -> None:
        self.name = name
        self.warnings = warnings
        self.day_first = day_first  # None while the order is unknown.
        self.order_reason = "as specified"
        self.parse_cell = parse_cell

    def parse_distinct_values(self, values: Iterable[Any]) -> dict[str, ParsedDatetime]:
        """Parse the distinct texts in `values` that are times but not ISO 8601, in order of occurrence."""
        texts = dict.fromkeys(value for value in values if isinstance(value, str))
        pairs = ((text, self.parse_cell(text.strip())) for text in texts if not is_iso_8601(text))
        return {text: parsed for text, parsed in pairs if parsed}

    def infer_date_order(self, parsed_by_text: dict[str, ParsedDatetime]) -> None:
        """Set `day_first`, if it is unknown, from the first date that is valid in only one order."""
        if self.day_first is not None:
            return
        for text, parsed in parsed_by_text.items():
            if parsed.implied_day_first is not None:
                self.day_first = parsed.implied_day_first
                self.order_reason = f"as {text!r} shows"
                return

    def find_order_conflict(self, parsed_by_text: dict[str, ParsedDatetime]) -> str | None:
        """Return the first text that is not a date in the column's order, or None."""
        conflicts = (text for text, parsed in parsed_by_text.items() if parsed.get_iso_text(self.day_first) is None)
        return next(conflicts, None)

    @property
    def order_description(self) -> str:
        return f"the {'day' if self.day_first else 'month'} first, {self.order_reason}"

    def convert_values(self, values: Sequence[Any], parsed_by_text: dict[str, ParsedDatetime]) -> list[Any]:
        """Convert `values`, for which `parse_distinct_values` has returned `parsed_by_text`."""
        self._warn_about_conversion(parsed_by_text)
        iso_by_text = {text: parsed.get_iso_text(self.day_first) for text, parsed in parsed_by_text.items()}
        return [
            self._convert_text(value, iso_by_text) if isinstance(value, str) else self._convert_typed_value(value)
            for value in values
        ]

    def _warn_about_conversion(self, parsed_by_text: dict[str, ParsedDatetime]) -> None:
        if not parsed_by_text:
            return
        zone = max(parsed.unknown_zone for parsed in parsed_by_text.values())
        if zone:
            message = f"Column {self.name!r} has the zone {zone!r}, whose offset is not known, so it is omitted."
            self.warnings.warn("unknown zone", message, self.name)
        order_dependent_texts = [
            text for text, parsed in parsed_by_text.items() if parsed.day_first != parsed.month_first
        ]
        example = next(iter(order_dependent_texts or parsed_by_text))
        iso_text = parsed_by_text[example].get_iso_text(self.day_first)
        message = f"Column {self.name!r} is read as times, such as {example!r} as {iso_text}"
        if order_dependent_texts:
            message += f", with {self.order_description}"
        self.warnings.warn("times", f"{message}.", self.name)

    def _convert_text(self, text: str, iso_by_text: dict[str, str | None]) -> Any:
        if text in iso_by_text:
            return iso_by_text[text]
        if is_iso_8601(text):
            return text
        if text.strip().lower() in MISSING_VALUE_MARKERS:
            return None
        number = parse_number(text)
        if number and not number.unit:
            return self._convert_typed_value(next(iter(number.values_by_separator.values())))
        message = f"Column {self.name!r} holds times, but also text such as {text[:40]!r}."
        self.warnings.warn("text among times", message, self.name)
        return text

    def _convert_typed_value(self, value: Any) -> Any:
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if not isinstance(value, int | float):
            return value
        if value != value:
            return None
        message = f"Column {self.name!r} holds times, so a number such as {value!r} is read as a Unix timestamp."
        self.warnings.warn("seconds", message, self.name)
        return value


def count_sample_texts(values: Iterable[Any]) -> collections.Counter[str]:
    """Count the texts of the first `_SAMPLE_SIZE` of `values` that are not missing."""
    texts = (str(value).strip() for value in values if value is not None and value == value)
    present_texts = (text for text in texts if text.lower() not in MISSING_VALUE_MARKERS)
    return collections.Counter(itertools.islice(present_texts, _SAMPLE_SIZE))


def has_more_times_than_numbers(texts: collections.Counter[str]) -> bool:
    time_count = sum(count for text, count in texts.items() if parse_datetime(text) or parse_dotted_time(text))
    return time_count > 0 and time_count > sum(count for text, count in texts.items() if parse_number(text))


def _is_three_digit_pairs(text: str) -> bool:
    """Return whether `text` is like 10.11.12, which may be a date, a version, a code or a time of day."""
    return _THREE_DIGIT_PAIRS_PATTERN.fullmatch(text) is not None


def _has_leading_zero(texts: Iterable[str]) -> bool:
    """Return whether a number in `texts` has a leading zero, as times often do and versions do not."""
    return any(map(_LEADING_ZERO_PATTERN.search, texts))


def _are_mostly_times(texts: collections.Counter[str]) -> bool:
    """Return whether `texts` are times. Values like 10.11.12 must all be dates, and one must have a leading zero."""
    times = [text for text in texts if parse_datetime(text)]
    if times and all(map(_is_three_digit_pairs, times)):
        return len(times) == len(texts) and _has_leading_zero(times)
    return sum(texts[text] for text in times) > MIN_TIME_FRACTION * texts.total()


def _are_dotted_times(texts: collections.Counter[str]) -> bool:
    """Return whether all `texts` are like 18.00.00, and some cannot be dates."""
    return all(map(parse_dotted_time, texts)) and not all(map(parse_datetime, texts))


def _are_dates(texts: collections.Counter[str]) -> bool:
    """Return whether any of `texts` has a date, and not only a time of day."""
    parsed_values = filter(None, map(parse_datetime, texts))
    return any(re.match(r"\d{4}", parsed.day_first or parsed.month_first or "") for parsed in parsed_values)


def _parse_declared_time(text: str) -> ParsedDatetime | None:
    return parse_datetime(text) or parse_rare_iso_format(text)


def _find_ambiguous_date(parsed_by_text: dict[str, ParsedDatetime]) -> str | None:
    """Return the first text whose date depends on the order of day and month, or None."""
    return next((text for text, parsed in parsed_by_text.items() if parsed.is_ambiguous), None)


def _select_columns_as_lists(block: Block, names: list[str]) -> dict[str, list[Any]]:
    return {name: to_list(column) for name, column in select_columns(block, names, count_rows(block)).items()}


def _count_cells(block: Block) -> int:
    return sum(map(len, block if isinstance(block, list) else block.values()))
