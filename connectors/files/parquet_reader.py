"""Reads Parquet as blocks of columns."""

from __future__ import annotations

import datetime
import functools
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from .blocks import LocatedBlock
from .input_file import InputFile
from .number_columns import NumberConverter
from .number_parser import parse_number
from .options import ReadOptions

_BLOCK_CELL_COUNT = 1 << 18
_MIN_BLOCK_ROWS = 64


class ParquetReader:
    classes: tuple[str, ...] = ()

    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        try:
            self.file = pyarrow.parquet.ParquetFile(
                _open_seekable_file(source),
                buffer_size=1 << 16,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, years outside 1677 to 2262 silently overflow.
            )
        except pa.ArrowInvalid as error:
            raise ValueError(f"{source}: {error}") from None
        self.source = source
        self.options = options
        self.names = [name for name in self.file.schema_arrow.names if not name.startswith("__index_level_")]
        if len(self.names) < len(self.file.schema_arrow.names):
            source.warnings.warn("row names", "The unnamed index that pandas saved is dropped.")
        self.number_converter = NumberConverter(options, source.warnings, default_separator=".")

    def __iter__(self) -> Iterator[LocatedBlock]:
        names = [name for name in self.names if name not in self.options.dropped_columns]
        rows_per_block = max(_MIN_BLOCK_ROWS, _BLOCK_CELL_COUNT // max(1, len(names)))
        first_row_number = 1
        required_names = list({*names, *self.options.kept_columns})
        for batch in self.file.iter_batches(rows_per_block, columns=required_names, use_threads=False):
            columns = {name: self._convert_column(name, batch[name]) for name in names}
            kept_columns = {
                name: self._convert_values(name, batch[name], is_text=True) for name in self.options.kept_columns
            }
            yield LocatedBlock(columns, functools.partial(_locate_cell, first_row_number), kept_columns)
            first_row_number += len(batch)

    def _convert_column(self, name: str, column: Any) -> Any:
        if name in self.options.ignored_columns and pa.types.is_temporal(column.type):
            column = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())  # Python may lack its year.
        values = self._convert_values(name, column, is_text=name in self.options.text_columns)
        if not isinstance(values, np.ndarray) or values.dtype != object:
            return values
        is_undecided = name not in self.number_converter.is_numeric
        has_values = column.null_count < len(column)
        if is_undecided and has_values and not _has_units(values):
            # Parquet has types, so digits without a unit were saved as text on purpose.
            self.number_converter.is_numeric[name] = False
        converted = self.number_converter.convert_strings(name, values)  # type: ignore[arg-type]
        return np.asarray(converted, object)

    def _convert_values(self, name: str, column: Any, *, is_text: bool) -> Any:
        try:
            return _to_python_values(_truncate_to_microseconds(column), is_text)
        except OverflowError:
            raise ValueError(
                f"{self.source}: Column {name!r} has a time outside the years 1 to 9999. "
                "Correct it, or omit the column with --drop."
            ) from None


def _locate_cell(first_row_number: int, name: str, row_index: int, text: str) -> str:
    return f"row {first_row_number + row_index:,}"


def _truncate_to_microseconds(column: Any) -> Any:
    """Return `column` without nanoseconds, which Python's times lack."""
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        return column.cast(pa.timestamp("us", column.type.tz), safe=False)
    if pa.types.is_time64(column.type):
        return column.cast(pa.time64("us"), safe=False)
    return column


def _open_seekable_file(source: InputFile) -> Any:
    """Return `source` as a seekable file, since Parquet's metadata is at the end. A stream is copied to disk."""
    if source.size_bytes and source.stream is source.raw_stream:
        return source.raw_stream
    copy = source.exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(source.stream, copy)
    return copy


def _has_units(values: Any) -> bool:
    numbers = (parse_number(value) for value in set(values) if isinstance(value, str))
    return any(number and number.unit for number in numbers)


def _to_python_values(column: Any, is_text: bool) -> Any:
    """Convert `column` to an array of floats, an array of objects, or for nested values a list."""
    arrow_type = column.type
    is_number = pa.types.is_floating(arrow_type) or pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type)
    if is_number and not is_text:
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if pa.types.is_nested(arrow_type) or pa.types.is_null(arrow_type):
        return column.to_pylist()
    # Each distinct value becomes a Python object only once. A null gets the code -1, which picks the None.
    encoded = column.dictionary_encode()
    distinct_values = np.array([*_to_python_list(encoded.dictionary), None], object)
    codes = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    return distinct_values[codes]


def _to_python_list(array: Any) -> list[Any]:
    """Convert an array without nulls to Python values."""
    if not pa.types.is_timestamp(array.type) or array.type.tz is None:
        return array.to_pylist()
    time_zone = pa.scalar(0, array.type).as_py().tzinfo
    utc_times = array.cast(pa.timestamp(array.type.unit, "UTC")).to_pylist()
    return [_convert_to_local_time(utc_time, time_zone) for utc_time in utc_times]


def _convert_to_local_time(utc_time: datetime.datetime, time_zone: datetime.tzinfo) -> datetime.datetime:
    """Return `utc_time` in `time_zone`, or unchanged if the local year would be 0 or 10000."""
    try:
        return utc_time.astimezone(time_zone)
    except OverflowError:
        return utc_time
