"""Infers which text columns hold numbers, with their unit and decimal separator, and converts them."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import number_parser
from .input_file import WarningDeduplicator
from .number_parser import MISSING_VALUE_MARKERS, ParsedNumber, parse_number
from .options import ReadOptions
from .time_columns import count_sample_texts, has_more_times_than_numbers

MIN_MAJORITY_UNIT_FRACTION = 0.9  # A column is text unless this fraction of its first quantities have the same unit.
_MISSING_VALUE_ARRAY = pa.array(sorted(MISSING_VALUE_MARKERS))
_CODE_PATTERN = re.compile(r"(?=.*\d)[A-Za-z\d-]+")
_MIN_CODE_LENGTH = 3  # Fewer, as in 07, may be an hour or a month.
_MIN_SAME_LENGTH_FRACTION = 0.8  # The fraction of the distinct numbers that must have the same length.
_UNKNOWN_SEPARATOR = "?"  # Stands for the decimal separator while no column has determined it.
_UNAMBIGUOUS_POINT_PATTERN = r"\.(\d{1,2}|\d{4,})\b|^[-+]?(0|\d{4,})\."  # a point that cannot separate thousands


class NumberConverter:
    """Converts the numeric columns of one file.

    A column is numeric if most of its first values are numbers. Markers such as `NA` and `?` are then missing values.
    It has at most one unit. A quantity in another unit stays text, so that different units are never compared.

    1,234 and 1.234 are ambiguous. The other values of the column determine the decimal separator, or else those of the
    other columns. If none do, a point is a decimal point and a comma is an error.
    """

    def __init__(
        self, options: ReadOptions, warnings: WarningDeduplicator, *, default_separator: str | None = None
    ) -> None:
        self.warnings = warnings
        self.is_numeric = dict.fromkeys(options.possibly_numeric_columns, True)
        self.is_numeric |= dict.fromkeys([*options.text_columns, *options.time_columns], False)
        self.numeric_or_time_columns = options.numeric_or_time_columns
        self.declared_separator = options.decimal
        self.default_separator = default_separator  # Of plain numbers in this file format.
        self.separators_by_column: dict[str, str] = {}  # The decimal separator that its values imply.
        self.units_by_column: dict[str, str] = {}  # The normalized unit, or "" for none.

    def convert_table(self, table: Any) -> dict[str, Any]:
        """Convert the string columns of the Arrow `table` to arrays of floats or of Python values."""
        columns = {}
        ambiguous_names = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            try:
                columns[name] = self._convert_column(name, column.combine_chunks())
            except _AmbiguousSeparatorError:
                columns[name] = None  # This keeps the order of the columns.
                ambiguous_names.append(name)
        for name in ambiguous_names:
            try:
                columns[name] = self._convert_column(name, table[name].combine_chunks(), self._infer_file_separator())
            except _AmbiguousSeparatorError as error:
                raise ValueError(
                    f"Column {name!r} has the value {error.args[0]!r}, whose separator is ambiguous. "
                    "Give the decimal separator with --decimal, or list the column under --nominal."
                ) from None
        return columns

    def convert_strings(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        """Convert the strings among `values`, from a typed format such as JSON, if the column `name` is numeric."""
        if not self.is_numeric.get(name, True):
            return values
        indices = [index for index, value in enumerate(values) if isinstance(value, str)]
        if not indices:
            return values
        if sum(type(value) in (int, float) for value in values) >= len(indices):
            self.is_numeric.setdefault(name, True)
            self.units_by_column.setdefault(name, "")
        numbers = self._convert_column(name, pa.array([values[index] for index in indices], pa.string()), ".")
        if not self.is_numeric.get(name):
            return values
        converted = list(values)
        for index, number in zip(indices, numbers.tolist(), strict=True):
            converted[index] = number if number == number else None
        return converted

    def _infer_file_separator(self) -> str | None:
        """Return the columns' decimal separator, None if they disagree, or `_UNKNOWN_SEPARATOR` if none has one."""
        separators = set(self.separators_by_column.values())
        if len(separators) > 1:
            return None
        return separators.pop() if separators else _UNKNOWN_SEPARATOR

    def _convert_column(self, name: str, column: Any, fallback: str | None = None) -> Any:
        """Convert `column`, with `fallback` as the decimal separator if its values do not determine one."""
        separator = self.declared_separator or self.separators_by_column.get(name)
        if self.is_numeric.get(name, True) and not self.units_by_column.get(name):
            numbers = self._cast_to_floats(name, column, separator or self.default_separator)
            if numbers is not None:
                self.is_numeric[name] = True
                self.units_by_column[name] = ""
                return numbers
        encoded = pc.utf8_trim_whitespace(column).fill_null("").dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        codes = encoded.indices.to_numpy()
        if self.is_numeric.get(name, True):
            parsed_numbers = list(map(parse_number, texts))
            if name not in self.units_by_column:
                self._infer_column_type(name, texts, parsed_numbers, np.bincount(codes).tolist())
            if self.is_numeric.get(name, True):
                values = self._parse_cells(name, texts, parsed_numbers, separator, fallback)
                has_text = str in map(type, values)
                return np.array(values, object if has_text else float)[codes]
        return np.array([text or None for text in texts], object)[codes]

    def _cast_to_floats(self, name: str, column: Any, separator: str | None) -> Any:
        """Return `column` as floats if it has only missing values and plain numbers with `separator`, or else None."""
        has_point = separator != "." and _has_match(column, r"\.")
        if has_point and (separator or not _has_match(column, _UNAMBIGUOUS_POINT_PATTERN)):
            return None
        if separator == ",":
            column = pc.replace_substring(column, ",", ".")
        numbers = _try_cast_to_floats(column)
        if numbers is None:
            is_missing = pc.is_in(pc.utf8_lower(column), _MISSING_VALUE_ARRAY)
            numbers = _try_cast_to_floats(pc.if_else(is_missing, None, column))
        if numbers is None or numbers.null_count == len(numbers):
            return None
        if has_point:
            self.separators_by_column[name] = "."
        return numbers.to_numpy(zero_copy_only=False)

    def _infer_column_type(
        self, name: str, texts: list[str], parsed_numbers: list[ParsedNumber | None], counts: list[int]
    ) -> None:
        """Decide whether the column `name` is numeric, and its unit. Defer that if all values are missing."""
        value_count = sum(
            count for text, count in zip(texts, counts, strict=True) if text.lower() not in MISSING_VALUE_MARKERS
        )
        if not value_count:
            return
        if name in self.numeric_or_time_columns and has_more_times_than_numbers(count_sample_texts(texts)):
            self.is_numeric[name] = False
            return
        if name not in self.is_numeric and self._has_codes(name, texts, parsed_numbers):
            self.is_numeric[name] = False
            return
        counts_by_unit: collections.Counter[str] = collections.Counter()
        for parsed, count in zip(parsed_numbers, counts, strict=True):
            if parsed:
                counts_by_unit[number_parser.normalize_unit(parsed.unit)] += count
        unitless_count = counts_by_unit.pop("", 0)
        unit = counts_by_unit.most_common(1)[0][0] if counts_by_unit else ""
        is_mixed = counts_by_unit[unit] < MIN_MAJORITY_UNIT_FRACTION * counts_by_unit.total()
        if counts_by_unit[unit] < unitless_count and (is_mixed or not number_parser.is_currency_or_percent(unit)):
            self._infer_type_without_unit(name, unitless_count, value_count)
            return
        is_numeric = not is_mixed and 2 * (unitless_count + counts_by_unit[unit]) > value_count
        if unit and not number_parser.is_known_unit(unit):
            # Any word may be a unit, but "3 Moderate" and "2 High" are categories.
            is_numeric = is_numeric and len(counts_by_unit) == 1 and sum(map(bool, parsed_numbers)) > 1
        self.is_numeric.setdefault(name, is_numeric)
        self.units_by_column[name] = unit
        has_mostly_units = 2 * counts_by_unit.total() > value_count
        if not self.is_numeric[name] and is_mixed and has_mostly_units and number_parser.is_known_unit(unit):
            units = [unit for unit, _ in counts_by_unit.most_common(4)]
            message = f"Column {name!r} mixes the units {units}, so it is read as text. Convert it to one unit."
            self.warnings.warn("mixed units", message, name)

    def _has_codes(self, name: str, texts: list[str], parsed_numbers: list[ParsedNumber | None]) -> bool:
        """Return whether the digits are codes, as a value like 303XX implies if they are padded or equally long."""
        numbers = [text for text, parsed in zip(texts, parsed_numbers, strict=True) if parsed]
        codes = [
            text
            for text, parsed in zip(texts, parsed_numbers, strict=True)
            if not parsed and _CODE_PATTERN.fullmatch(text)
        ]
        if not codes or not numbers or not all(map(str.isdigit, numbers)):
            return False
        has_padding = any(text.startswith("0") and len(text) >= _MIN_CODE_LENGTH for text in numbers)
        width, count = collections.Counter(map(len, numbers)).most_common(1)[0]
        has_one_width = width >= _MIN_CODE_LENGTH and count >= _MIN_SAME_LENGTH_FRACTION * len(numbers)
        same_length_codes = [code for code in codes if len(code) == width]  # One may be a typo.
        if not has_padding and not (has_one_width and len(same_length_codes) > 1):
            return False
        message = f"Column {name!r} is read as text, since it has codes such as {codes[0]!r} beside {numbers[0]!r}."
        self.warnings.warn("codes", f"{message} See --numeric.", name)
        return True

    def _infer_type_without_unit(self, name: str, unitless_count: int, value_count: int) -> None:
        """Make the column `name` numeric if `unitless_count` is a majority of its `value_count` values."""
        self.is_numeric.setdefault(name, 2 * unitless_count > value_count)
        self.units_by_column[name] = ""
        if not self.is_numeric[name] and 4 * unitless_count >= value_count:
            fraction = unitless_count / value_count
            message = f"Column {name!r} is read as text, though {fraction:.0%} of it is numbers. See --numeric."
            self.warnings.warn("numbers among text", message, name)

    def _parse_cells(
        self,
        name: str,
        texts: list[str],
        parsed_numbers: list[ParsedNumber | None],
        separator: str | None,
        fallback: str | None,
    ) -> list[float | str]:
        separators = {
            next(iter(parsed.values_by_separator))
            for parsed in parsed_numbers
            if parsed and len(parsed.values_by_separator) == 1
        }
        if not separator and len(separators) == 1:
            separator = separators.pop()
            self.separators_by_column[name] = separator
        values: list[float | str] = []
        for text, parsed in zip(texts, parsed_numbers, strict=True):
            if text.lower() in MISSING_VALUE_MARKERS:
                values.append(math.nan)
            elif parsed and self._check_unit(name, text, parsed):
                values.append(self._resolve_number(name, text, parsed, separator, fallback))
            else:
                self._warn_about_text(name, text, parsed)
                values.append(text)
        return values

    def _check_unit(self, name: str, text: str, parsed: ParsedNumber) -> bool:
        """Return whether `parsed` has the column's unit. A column without a unit adopts the first currency."""
        if not parsed.unit:
            if self.units_by_column[name] and any(parsed.values_by_separator.values()):
                message = f"Column {name!r} has {text!r} without a unit, so it is assumed to have the column's unit."
                self.warnings.warn("no unit", message, name)
            return True
        unit = number_parser.normalize_unit(parsed.unit)
        if not self.units_by_column[name] and number_parser.is_currency_or_percent(unit):
            self.units_by_column[name] = unit
        if unit != self.units_by_column[name]:
            return False
        message = (
            f"Column {name!r} is read as numbers in {parsed.unit!r}, such as {text!r}. --nominal keeps it as text."
        )
        self.warnings.warn("unit", message, name)
        return True

    def _resolve_number(
        self, name: str, text: str, parsed: ParsedNumber, separator: str | None, fallback: str | None
    ) -> float:
        values_by_separator = parsed.values_by_separator
        if len(set(values_by_separator.values())) == 1:
            return next(iter(values_by_separator.values()))
        if separator:
            return values_by_separator[separator]
        if fallback is None or (fallback == _UNKNOWN_SEPARATOR and "," in text):
            raise _AmbiguousSeparatorError(text)
        number = values_by_separator["." if fallback == _UNKNOWN_SEPARATOR else fallback]
        message = f"Column {name!r} has an ambiguous separator, so {text!r} is read as {number:g}. See --decimal."
        self.warnings.warn("decimal separator", message, name)
        return number

    def _warn_about_text(self, name: str, text: str, parsed: ParsedNumber | None) -> None:
        if parsed:
            message = (
                f"Column {name!r} has {text!r}, in another unit than the rest. Such cells are not read as numbers."
            )
            self.warnings.warn("other unit", message, name)
        else:
            message = f"Column {name!r} holds numbers, but also text such as {text[:40]!r}. See --nominal for codes."
            self.warnings.warn("text among numbers", message, name)


class _AmbiguousSeparatorError(Exception):
    """The value of the cell in `args[0]` depends on the decimal separator."""


def _has_match(column: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _try_cast_to_floats(column: Any) -> Any:
    try:
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
