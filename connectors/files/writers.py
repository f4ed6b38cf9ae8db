"""Writes blocks of columns as CSV, TSV, JSON Lines or Parquet."""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from mbc_stream.atomic import write_atomically

from .blocks import to_list

ColumnBlock = Mapping[Any, Any]
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)?([eE][-+]?\d+)?")


@contextlib.contextmanager
def open_writer(path: str, format: str | None = None) -> Iterator[Callable[[ColumnBlock], None]]:
    """Yield a function that writes a block of columns. `path` is replaced only after all blocks are written.

    The path "-" is standard output. `format` defaults to the extension of `path`, or to CSV if it has none.
    """
    name = (format or path).lower()
    extension = name.removesuffix(".gz").rpartition(".")[2]
    if extension not in _WRITERS and (format or Path(path).suffix):
        raise ValueError(f"Cannot write {format or path}. Choose csv, tsv, jsonl or parquet, with or without .gz.")
    writer_class = _WRITERS.get(extension, _DelimitedWriter)
    with contextlib.ExitStack() as stack:
        file: Any = sys.stdout.buffer if path == "-" else stack.enter_context(write_atomically(path))
        if name.endswith(".gz"):  # Without a name or a time in it, the same rows give the same bytes.
            file = stack.enter_context(gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0))
        writer = stack.enter_context(contextlib.closing(writer_class(file)))
        yield writer.write
        file.flush()


class _BaseWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def write(self, columns: ColumnBlock) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Write the footer of the format, if it has one. The file stays open."""


class _DelimitedWriter(_BaseWriter):
    def __init__(self, file: IO[bytes], delimiter: str = ",") -> None:
        super().__init__(file)
        self.delimiter = delimiter
        self.needs_header = True

    def write(self, columns: ColumnBlock) -> None:
        options = pyarrow.csv.WriteOptions(include_header=self.needs_header, delimiter=self.delimiter)
        buffer = io.BytesIO()
        pyarrow.csv.write_csv(_to_arrow_table(columns, _escape_formula), buffer, options)
        self.file.write(buffer.getvalue())
        self.needs_header = False


class _JsonLinesWriter(_BaseWriter):
    def write(self, columns: ColumnBlock) -> None:
        names = [str(name) for name in columns]
        lists = [np.asarray(column, object).tolist() for column in columns.values()]
        rows = [dict(zip(names, values, strict=True)) for values in zip(*lists, strict=True)]
        self.file.write(msgspec.json.Encoder().encode_lines(rows))


class _ParquetWriter(_BaseWriter):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.arrow_writer: Any = None  # The first block gives its schema.

    def write(self, columns: ColumnBlock) -> None:
        table = _to_arrow_table(columns, str)
        if self.arrow_writer is None:
            self.arrow_writer = pyarrow.parquet.ParquetWriter(self.file, table.schema)
        self.arrow_writer.write_table(table.cast(self.arrow_writer.schema))

    def close(self) -> None:
        if self.arrow_writer is not None:
            self.arrow_writer.close()


_WRITERS: dict[str, Callable[[IO[bytes]], _BaseWriter]] = {
    "csv": _DelimitedWriter,
    "tsv": functools.partial(_DelimitedWriter, delimiter="\t"),
    "jsonl": _JsonLinesWriter,
    "ndjson": _JsonLinesWriter,
    "parquet": _ParquetWriter,
}


def _to_arrow_table(columns: ColumnBlock, to_text: Callable[[Any], str]) -> Any:
    arrays = [_to_arrow_array(column, to_text) for column in columns.values()]
    return pa.table(arrays, [to_text(name) for name in columns])


def _to_arrow_array(column: Any, to_text: Callable[[Any], str]) -> Any:
    """Convert `column` to text unless it is an array of floats, so that all blocks have the same types."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return pa.array(column, from_pandas=True)
    values = to_list(column)
    texts = {value: to_text(value) for value in set(values) if value is not None}
    return pa.array(list(map(texts.get, values)), pa.string())


def _escape_formula(value: Any) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = str(value)
    if _FORMULA_PATTERN.match(text) and not _NUMBER_PATTERN.fullmatch(text):
        return f"'{text}"
    return text
