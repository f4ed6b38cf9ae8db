"""Reads the lines of a file or a pipe that may still be growing."""

from __future__ import annotations

import codecs
import collections
import os
import select
import stat
import zlib
from collections.abc import Callable
from pathlib import Path

from ...records import MAX_RECORD_BYTES

POLL_INTERVAL_SECONDS = 0.2
_READ_BYTES = 1 << 18
_TAIL_BYTES = 4096
# Longer lines are truncated to bound memory. They still exceed MAX_RECORD_BYTES without a byte order mark.
_MAX_LINE_BYTES = MAX_RECORD_BYTES + len(codecs.BOM_UTF8) + 1


class LineReader:
    """Tracks the count and the checksum of the lines that it has returned. A `path` of None is standard input."""

    def __init__(self, path: Path | None) -> None:
        self.line_count = 0
        self.checksum = 0
        self.partial_line = b""  # what follows the last line break
        self.is_at_end = False  # The input may still grow.
        self.is_truncated = False  # whether the bytes that were read have been removed or overwritten
        self._file = os.fdopen(os.dup(0), "rb", buffering=0) if path is None else path.open("rb", buffering=0)
        self.is_file = path is not None and stat.S_ISREG(self.file_stat.st_mode)
        self._buffered_lines: collections.deque[bytes] = collections.deque()  # read, but not yet returned
        self._byte_offset = 0
        self._tail = b""  # the last bytes that were read
        self._lacks_line_break = False  # whether the last line was flushed before its line break arrived

    @property
    def file_stat(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read_lines(self, max_count: int = _READ_BYTES) -> list[bytes]:
        """Return up to `max_count` complete lines. Block for at most `POLL_INTERVAL_SECONDS`."""
        if not self._buffered_lines:
            self._split_lines(self._read_file() if self.is_file else self._read_pipe())
        lines = [self._buffered_lines.popleft() for _ in range(min(max_count, len(self._buffered_lines)))]
        for line in lines:
            self.checksum = zlib.crc32(line.rstrip(), self.checksum)
        self.line_count += len(lines)
        return lines

    def flush_partial_line(self) -> None:
        """Treat the partial line as complete."""
        if self.partial_line:
            self._buffered_lines.append(self.partial_line)
            self.partial_line = b""
            self._lacks_line_break = True

    def skip_to_line(self, line_count: int, on_progress: Callable[[], None] = lambda: None) -> bool:
        """Skip lines until `line_count` have been read. Return False if the file has fewer."""
        while self.line_count < line_count:
            if not self.read_lines(line_count - self.line_count) and self.is_at_end:
                if not self.partial_line or self.line_count + 1 < line_count:
                    return False
                self.flush_partial_line()
            on_progress()
        return True

    def close(self) -> None:
        self._file.close()

    def _read_pipe(self) -> bytes:
        is_readable = bool(select.select([self._file], [], [], POLL_INTERVAL_SECONDS)[0])
        block = os.read(self._file.fileno(), _READ_BYTES) if is_readable else b""
        self.is_at_end = is_readable and not block
        return block

    def _read_file(self) -> bytes:
        """Read the next block. The tail is read again, since the size cannot reveal a truncated file that regrew."""
        data = os.pread(self._file.fileno(), len(self._tail) + _READ_BYTES, self._byte_offset - len(self._tail))
        self.is_truncated |= not data.startswith(self._tail)
        block = b"" if self.is_truncated else data[len(self._tail) :]
        if block:
            self._byte_offset += len(block)
            self._tail = data[-_TAIL_BYTES:]
        self.is_at_end = not block
        return block

    def _split_lines(self, block: bytes) -> None:
        *lines, partial_line = (self.partial_line + block).split(b"\n")
        self.partial_line = partial_line[:_MAX_LINE_BYTES]
        if lines and self._lacks_line_break:
            self._lacks_line_break = False
            if not lines[0].strip():
                del lines[0]
        self._buffered_lines.extend([line[:_MAX_LINE_BYTES] for line in lines])
