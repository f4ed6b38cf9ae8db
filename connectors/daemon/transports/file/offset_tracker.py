"""Tracks a processor's offsets in the files that it has read.

A file is identified by the count and the checksum of its processed lines, so it may be moved, renamed or rotated. Its
source is named after it: "events.jsonl", then "events.jsonl#2" for the next file of that name, and so on.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...processor import PartitionProcessor
from ...records import TopicPartitionKey
from ...state.migrations import get_format_1_source_path
from .line_reader import LineReader

STDIN_SOURCE = ("stdin", 0)
_PATH_PARTITION = -1  # Marks a fingerprint entry that maps a path to the source that was last read there.
_ROTATION_SUFFIX_PATTERN = r"[._-]\d[\d._T-]*"  # as in events.jsonl.1 and events.jsonl-20260131


class OpenFile(NamedTuple):
    source: TopicPartitionKey
    reader: LineReader  # positioned after the processed lines


class FileOffsetTracker:
    """The offsets for `path` and for the files rotated away from it. They are stored in the processor's checkpoints."""

    def __init__(
        self,
        processor: PartitionProcessor,
        path: Path,
        state_directory: Path,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.path = path
        self._processor = processor
        self._on_progress = on_progress
        # A relative path stays valid when the file and the state directory move together.
        relative_path = os.path.relpath(path.parent.resolve() / path.name, state_directory.resolve())
        self._path_key = (_decode_path(relative_path), _PATH_PARTITION)

    @property
    def last_source(self) -> TopicPartitionKey | None:
        """The source that was last read at the path, if any."""
        fingerprints = self._processor.source_fingerprints
        name = fingerprints.get(self._path_key) or _decode_path(get_format_1_source_path(self.path))
        source = (name, 0)
        return source if source in fingerprints else None

    def record_offset(self, file: OpenFile) -> None:
        """Mark the lines that have been read from `file` as processed."""
        self._processor.offsets[file.source] = file.reader.line_count + 1
        self._processor.source_fingerprints[file.source] = str(file.reader.checksum)
        self._processor.source_fingerprints[self._path_key] = file.source[0]

    def reopen_source(self, path: Path, source: TopicPartitionKey) -> OpenFile | None:
        """Open `path` as `source`. Return None unless it starts with the processed lines of `source`."""
        reader = LineReader(path)
        if self._skip_processed_lines(reader, source):
            return OpenFile(source, reader)
        reader.close()
        return None

    def open_best_match(self, path: Path) -> OpenFile:
        """Open `path` as the source with the longest matching prefix, or as a new source if none matches."""
        offsets = self._processor.offsets
        fingerprints = self._processor.source_fingerprints
        sources = [source for source in offsets if source in fingerprints and offsets[source] > 1]
        sources.sort(key=offsets.__getitem__)
        with contextlib.closing(LineReader(path)) as reader:
            matches = [source for source in sources if self._skip_processed_lines(reader, source)]
        file = self.reopen_source(path, matches[-1]) if matches else None
        return file or self.open_new_source(path)

    def open_new_source(self, path: Path) -> OpenFile:
        name = _decode_path(self.path.name)
        sources = ((name if number == 1 else f"{name}#{number}", 0) for number in itertools.count(1))
        used_sources = {*self._processor.offsets, STDIN_SOURCE}
        source = next(source for source in sources if source not in used_sources)
        return OpenFile(source, LineReader(path))

    def find_rotated_file(self, source: TopicPartitionKey) -> OpenFile | None:
        """Open the rotated file that holds `source`, or return None."""
        for path in reversed(self.list_rotated_paths()):
            with contextlib.suppress(FileNotFoundError):
                if file := self.reopen_source(path, source):
                    return file
        return None

    def list_rotated_paths(self, after_mtime_ns: int = -1) -> list[Path]:
        """Return the rotated files that were modified after `after_mtime_ns`, oldest first."""
        pattern = re.compile(re.escape(self.path.name) + _ROTATION_SUFFIX_PATTERN)
        mtimes = {}
        for path in self.path.parent.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if pattern.fullmatch(path.name) and path.is_file():
                    mtimes[path] = path.stat().st_mtime_ns
        return sorted((path for path in mtimes if mtimes[path] > after_mtime_ns), key=mtimes.__getitem__)

    def _skip_processed_lines(self, reader: LineReader, source: TopicPartitionKey) -> bool:
        """Advance `reader` past the processed lines of `source`, and return whether their checksum matches."""
        has_enough_lines = reader.skip_to_line(self._processor.offsets[source] - 1, self._on_progress)
        return has_enough_lines and str(reader.checksum) == self._processor.source_fingerprints[source]


def _decode_path(path: str | Path) -> str:
    """Return `path` as valid Unicode, with undecodable bytes escaped."""
    return os.fsencode(path).decode(errors="backslashreplace")
