"""Opens and decompresses a file or standard input, reads it in batches of lines, and logs warnings about it."""

from __future__ import annotations

import bz2
import codecs
import collections
import contextlib
import gzip
import io
import logging
import lzma
import os
import select
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

logger = logging.getLogger(__package__)

MAX_WARNED_COLUMNS = 20  # For each topic, so that a wide file does not flood the log.
MAX_LINE_LENGTH = 1 << 22  # characters
BATCH_CHARACTER_COUNT = 1 << 21
BATCH_TIMEOUT_SECONDS = 0.5  # The time that a slow pipe has to fill a batch.
_READ_SIZE_BYTES = 1 << 16
_READER_TYPES_BY_EXTENSION = {
    "csv": "csv",
    "tsv": "csv",
    "txt": "csv",
    "json": "jsonl",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "pq": "parquet",
    "arff": "arff",
}
DECODE_ERROR_MESSAGE = (
    "This is not text in UTF-8, or in the --encoding given. Name its encoding, such as cp1252 or utf-16, "
    "or if it is compressed its --format, such as csv.gz."
)


class InputFile:
    """An open file. `raw_stream` has its bytes, `stream` decompresses them, and `exit_stack` closes both.

    `format` is a file extension such as "arff.gz". It defaults to the extension of `path`, and then to CSV.
    """

    def __init__(self, path: str, format: str | None, *, is_quiet: bool = False) -> None:
        extension, compression = _split_extensions(format or Path(path).name)
        if format and extension and extension not in _READER_TYPES_BY_EXTENSION:
            raise ValueError(
                f"{format!r} is not a format. Use csv, tsv, jsonl, parquet or arff, optionally with a suffix like .gz."
            )
        if extension in ("xls", "xlsx", "ods"):
            raise ValueError(f"{path} is a workbook. Save its sheet as CSV.")
        self.path = path
        self.format = format
        self.warnings = WarningDeduplicator(str(self), is_quiet=is_quiet)
        self.exit_stack = contextlib.ExitStack()
        self.raw_stream = self._open_raw_stream()
        self.stream: Any = self.raw_stream
        if compression:
            self.stream = self.exit_stack.enter_context(_DECOMPRESSORS[compression](self.raw_stream))
        if compression == "zip" and extension not in _READER_TYPES_BY_EXTENSION:
            extension = self.stream.name.lower().rpartition(".")[2]  # Of the archive's member.
        self.reader_type = _READER_TYPES_BY_EXTENSION.get(extension, "csv")
        self.size_bytes = Path(path).stat().st_size if path != "-" and self.raw_stream.seekable() else 0  # 0 for a pipe

    def _open_raw_stream(self) -> IO[bytes]:
        if self.path == "-":
            return sys.stdin.buffer
        return self.exit_stack.enter_context(Path(self.path).open("rb"))

    def __str__(self) -> str:
        return "standard input" if self.path == "-" else self.path

    @property
    def progress(self) -> float | None:
        """The fraction of the file that has been read, or None for a pipe or a closed file."""
        return self.raw_stream.tell() / self.size_bytes if self.size_bytes and not self.raw_stream.closed else None

    def wait_until_readable(self, deadline: float) -> bool:
        """Return whether data is available by `deadline`, a value of `time.monotonic`.

        Only a pipe can time out, and only on POSIX, since `select` supports no pipes elsewhere.
        """
        if self.raw_stream.seekable() or os.name != "posix":
            return True
        timeout = deadline - time.monotonic()
        return timeout > 0 and bool(select.select([self.raw_stream], [], [], timeout)[0])

    def make_line_error(self, line_number: int, message: object) -> ValueError:
        return ValueError(f"{self}, line {line_number:,}: {message}")


class WarningDeduplicator:
    """Logs one warning for each topic and column of a file, however many rows it applies to."""

    def __init__(self, file_name: str, *, is_quiet: bool = False) -> None:
        self.is_quiet = is_quiet
        self.file_name = file_name
        self.columns_by_topic: dict[str, set[str]] = collections.defaultdict(set)

    def log_info(self, message: str) -> None:
        logger.info("%s: %s", self.file_name, message)

    def warn(self, topic: str, message: str, column: str = "") -> None:
        """Log `message`, unless there has been a warning about `topic` for `column`, or for too many columns."""
        columns = self.columns_by_topic[topic]
        if self.is_quiet or column in columns or len(columns) == MAX_WARNED_COLUMNS:
            return
        columns.add(column)
        if len(columns) == MAX_WARNED_COLUMNS:
            message += " Further such columns are not listed."
        logger.warning("%s: %s", self.file_name, message)


class TextReader:
    """Decodes `source` in chunks, and translates all line endings to line feeds."""

    def __init__(self, source: InputFile, encoding: str) -> None:
        self.source = source
        self.decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        self.peeked_text = ""
        self.line_number = 1  # Of the next character to decode.

    def read(self) -> str:
        """Return the next chunk, which is empty only at the end of the file."""
        chunk = self.peeked_text
        self.peeked_text = ""
        while not chunk:
            data = self.source.stream.read1(_READ_SIZE_BYTES)
            chunk = self._decode(data)
            if not data:
                break
        return chunk

    def peek(self) -> str:
        """Return the next text, with at least one character that is not whitespace, without consuming it."""
        text = ""
        while not text.strip() and len(text) < MAX_LINE_LENGTH:
            chunk = self.read()
            if not chunk:
                break
            text += chunk
        self.peeked_text = text
        return text

    def _decode(self, data: bytes) -> str:
        try:
            chunk = self.decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            line_number = self.line_number + error.object.count(b"\n", 0, error.start)
            raise self.source.make_line_error(line_number, DECODE_ERROR_MESSAGE) from None
        self.line_number += chunk.count("\n")
        return chunk


class LineBatch(NamedTuple):
    first_line_number: int
    lines: list[str]


class LineReader:
    """Splits the text of `text_reader` into batches of lines."""

    def __init__(self, text_reader: TextReader) -> None:
        self.text_reader = text_reader
        self.source = text_reader.source
        self.line_count = 0  # Of the lines that `read_batch` has returned.
        self.has_ended = False
        self.buffered_lines: collections.deque[str] = collections.deque()  # Decoded, but not yet returned.
        self.partial_line = ""

    def read_batch(self, character_count: int = BATCH_CHARACTER_COUNT) -> LineBatch:
        """Return lines with about `character_count` characters in total, or fewer if a pipe times out.

        The batch is empty only at the end of the file.
        """
        lines: list[str] = []
        deadline = time.monotonic() + BATCH_TIMEOUT_SECONDS
        while character_count > 0:
            if self.buffered_lines:
                lines.append(self.buffered_lines.popleft())
                character_count -= len(lines[-1])
            elif self.has_ended or (lines and not self.source.wait_until_readable(deadline)):
                break
            else:
                self._fill_buffer(self.line_count + len(lines) + 1)
        first_line_number = self.line_count + 1
        self.line_count += len(lines)
        return LineBatch(first_line_number, lines)

    def unread_lines(self, lines: list[str]) -> None:
        """Push back `lines`, the last ones read, so that `read_batch` returns them again."""
        self.buffered_lines.extendleft(reversed(lines))
        self.line_count -= len(lines)

    def __iter__(self) -> Iterator[LineBatch]:
        while (batch := self.read_batch()).lines:
            yield batch

    def _fill_buffer(self, line_number: int) -> None:
        chunk = self.text_reader.read()
        self.has_ended = not chunk
        *complete_lines, self.partial_line = (self.partial_line + chunk).split("\n")
        if len(self.partial_line) > MAX_LINE_LENGTH:
            raise self.source.make_line_error(line_number, f"The line has more than {MAX_LINE_LENGTH:,} characters.")
        self.buffered_lines.extend([text + "\n" for text in complete_lines])
        if self.has_ended and self.partial_line:  # The last line has no line feed.
            self.buffered_lines.append(self.partial_line)


def _split_extensions(name: str) -> tuple[str, str]:
    """Return the format and compression extensions of `name`, such as "csv" and "gz". Either may be empty."""
    parts = name.lower().split(".")
    compression = parts.pop() if parts[-1] in _DECOMPRESSORS else ""
    return (parts[-1] if parts else ""), compression


def _open_single_zip_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise ValueError(f"The archive has {len(names)} files. Extract it, and give the path of one.")
    return archive.open(names[0])


_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
    "zip": _open_single_zip_member,
}
