"""The transport that reads JSON Lines from a file or a pipe, and writes the results to standard output."""

from __future__ import annotations

import codecs
import contextlib
import logging
import os
import sys
import time
from collections.abc import Generator, Iterator
from pathlib import Path

import msgspec

from mbc_stream import MBC

from ....lenient_json import decode_leniently
from ... import runner
from ...config import Settings
from ...metrics import Metrics
from ...processor import PartitionProcessor
from ...records import Record, Result, TopicPartitionKey
from ...runner import LoopCallQueue, run_with_recovery
from ...state.directory_store import DirectoryStore
from ..stdout import print_results, sync_stdout
from .line_reader import POLL_INTERVAL_SECONDS, LineReader
from .offset_tracker import STDIN_SOURCE, FileOffsetTracker, OpenFile

logger = logging.getLogger(__name__)

# Each batch is processed before the generator resumes. An empty batch returns control to the loop.
Batches = Generator[list[Record], None, None]


def serve_file(
    settings: Settings,
    initial_model: MBC,
    metrics: Metrics,
    stop: runner.StopFlag,
    call_queue: LoopCallQueue | None = None,
) -> None:
    """Process the input that the setting `file` names, until it ends or `stop` is set."""

    def run_transport() -> None:
        _run_from_checkpoint(settings, initial_model, metrics, stop, call_queue)

    run_with_recovery(run_transport, metrics, can_replay=not is_pipe(settings.file))


def _run_from_checkpoint(
    settings: Settings, initial_model: MBC, metrics: Metrics, stop: runner.StopFlag, call_queue: LoopCallQueue | None
) -> None:
    with contextlib.closing(DirectoryStore(settings.state_directory)) as store:
        processor = PartitionProcessor(0, settings, initial_model, store)
        if processor.offsets:
            logger.info("Resuming from the checkpoint in %s.", store)
        with contextlib.closing(FileTransport(settings, processor, metrics)) as transport:
            runner.run_loop(transport, settings, metrics, stop, call_queue)
        logger.info(
            "Saved in %s, where %d rows wait for a label and %d labels for a row.",
            store,
            len(processor.waiting_rows),
            len(processor.waiting_labels),
        )


def is_pipe(file: str) -> bool:
    """Return whether the setting `file` names an input that cannot be read twice."""
    path = Path(file)
    return file == "-" or (path.exists() and not path.is_file())


def seek_to_line(processor: PartitionProcessor, settings: Settings, line: int | None) -> tuple[TopicPartitionKey, int]:
    """Set the file's offset to `line`, or to its end if `line` is None. Return the source and the new offset."""
    offset_tracker = FileOffsetTracker(processor, Path(settings.file), settings.state_directory)
    matched_file = offset_tracker.open_best_match(offset_tracker.path)
    matched_file.reader.close()
    with contextlib.closing(LineReader(offset_tracker.path)) as reader:
        has_line = reader.skip_to_line(sys.maxsize if line is None else line - 1)
        if line is None and _is_json_object(reader.partial_line):
            reader.skip_to_line(reader.line_count + 1)
        if line is not None and (line < 1 or not has_line):
            raise ValueError(f"{settings.file} has no line {line:,}. Its lines are counted from 1.")
        offset_tracker.record_offset(OpenFile(matched_file.source, reader))
        return matched_file.source, reader.line_count + 1


class FileTransport:
    """Feeds one processor from a file or a pipe. A record's offset is its line number, which starts at 1."""

    def __init__(self, settings: Settings, processor: PartitionProcessor, metrics: Metrics) -> None:
        self.processors = {0: processor}
        self.is_exhausted = False
        self._processor = processor
        self._metrics = metrics
        self._is_following = settings.follow
        self._path = Path(settings.file)
        self._offset_tracker = FileOffsetTracker(
            processor, self._path, settings.state_directory, metrics.health.record_progress
        )
        if is_pipe(settings.file):
            self._batches = self._read_pipe(None if settings.file == "-" else self._path)
        else:
            self._batches = self._read_files()
        if processor.next_checkpoint_number == 1:  # An empty checkpoint is the fallback if the next is corrupt.
            processor.write_checkpoint()

    def poll(self) -> Iterator[tuple[PartitionProcessor, list[Record]]]:
        self._metrics.record_ready(lags={})
        records = next(self._batches, None)
        self.is_exhausted = records is None
        if records:
            yield self._processor, records

    def send(self, processor: PartitionProcessor, results: list[Result]) -> None:
        print_results(results)

    def commit(self) -> None:
        sync_stdout()

    def close(self) -> None:
        self._batches.close()

    def _read_pipe(self, path: Path | None) -> Batches:
        """Read a pipe, or standard input if `path` is None. The line numbers continue from the checkpoint."""
        processed_count = self._processor.offsets.get(STDIN_SOURCE, 1) - 1
        if processed_count:
            message = "The checkpoint covers %d lines of standard input. Resend the input from line %d."
            logger.warning(message, processed_count, processed_count + 1)
        with contextlib.closing(LineReader(path)) as reader:
            reader.line_count = processed_count
            while self._is_following or not reader.is_at_end:
                lines = reader.read_lines()
                if reader.is_at_end and self._is_following:
                    time.sleep(POLL_INTERVAL_SECONDS)
                elif reader.is_at_end and reader.partial_line:
                    reader.flush_partial_line()
                    lines = reader.read_lines()
                yield self._build_records(STDIN_SOURCE, reader, lines)

    def _read_files(self) -> Batches:
        """Read each successive file at the path, after the unread lines of the files that were rotated away."""
        drained_mtime_ns = None  # of the last file that was read to its end
        while True:
            source = self._offset_tracker.last_source
            if self._is_following and source and not self._path.exists():
                yield from self._wait_for_file()
            if source:
                file = self._offset_tracker.reopen_source(self._path, source)
            else:
                file = self._offset_tracker.open_best_match(self._path)
            if file is None:
                yield from self._read_rotated_files(drained_mtime_ns)
                file = self._offset_tracker.open_new_source(self._path)
            with contextlib.closing(file.reader):
                logger.info("Reading %s from line %d, as %s.", self._path, file.reader.line_count + 1, file.source[0])
                if not self._is_following:
                    yield from self._read_once(file)
                    return
                yield from self._follow_file(file)
                drained_mtime_ns = None if file.reader.is_truncated else file.reader.file_stat.st_mtime_ns

    def _wait_for_file(self) -> Batches:
        logger.warning("%s is missing, as in the middle of a rotation. Waiting for it.", self._path)
        while not self._path.exists():
            time.sleep(POLL_INTERVAL_SECONDS)
            yield []

    def _read_rotated_files(self, drained_mtime_ns: int | None) -> Batches:
        """Read the rotated files that were modified after `drained_mtime_ns`. If it is None, finish the last source."""
        source = self._offset_tracker.last_source
        assert source is not None
        if drained_mtime_ns is None:
            file = self._offset_tracker.find_rotated_file(source)
            if file is None:
                self._report_lost_file(source)
                return
            drained_mtime_ns = file.reader.file_stat.st_mtime_ns
            with contextlib.closing(file.reader):
                yield from self._drain_file(file)
        while later_paths := self._offset_tracker.list_rotated_paths(after_mtime_ns=drained_mtime_ns):
            file = self._offset_tracker.open_best_match(later_paths[0])
            logger.info("Reading %s, which was rotated meanwhile, as %s.", later_paths[0], file.source[0])
            with contextlib.closing(file.reader):
                yield from self._drain_file(file)
                drained_mtime_ns = file.reader.file_stat.st_mtime_ns

    def _report_lost_file(self, source: TopicPartitionKey) -> None:
        processed_count = self._processor.offsets[source] - 1
        problem = f"{self._path} no longer starts with the {processed_count:,} lines that the checkpoint covers"
        if not self._is_following:
            raise ValueError(
                f"{problem}. Give new records a new file name, or set the offset with: mbc-stream state offsets"
            )
        logger.warning("%s, nor does a rotated file. Any later lines are lost. Reading it as a new file.", problem)
        self._processor.outbox.increment_counter("file_missed")

    def _read_once(self, file: OpenFile) -> Batches:
        yield from self._read_to_end(file)
        if file.reader.is_truncated:
            logger.warning(
                "%s was truncated while it was read. The next run searches for the remaining lines.", self._path
            )
        elif _is_json_object(file.reader.partial_line):
            yield from self._drain_file(file)
        elif file.reader.partial_line.strip():
            logger.warning("Line %d is incomplete. It is left for the next run.", file.reader.line_count + 1)

    def _follow_file(self, file: OpenFile) -> Batches:
        """Read `file` until it is truncated, or until a non-empty file replaces it."""
        yield from self._read_to_end(file)
        while not file.reader.is_truncated and not self._is_replaced(file.reader):
            time.sleep(POLL_INTERVAL_SECONDS)
            yield from self._read_to_end(file)
        if not file.reader.is_truncated:
            yield from self._drain_file(file)

    def _is_replaced(self, reader: LineReader) -> bool:
        try:
            path_stat = self._path.stat()
        except FileNotFoundError:
            return False
        return path_stat.st_size > 0 and not os.path.samestat(path_stat, reader.file_stat)

    def _drain_file(self, file: OpenFile) -> Batches:
        """Read the rest of a file that will not grow, including a last line without a line break."""
        yield from self._read_to_end(file)
        file.reader.flush_partial_line()
        yield from self._read_to_end(file)

    def _read_to_end(self, file: OpenFile) -> Batches:
        while True:
            lines = file.reader.read_lines()
            if lines:
                self._offset_tracker.record_offset(file)
            yield self._build_records(file.source, file.reader, lines)
            if not lines and file.reader.is_at_end:
                return

    def _build_records(self, source: TopicPartitionKey, reader: LineReader, lines: list[bytes]) -> list[Record]:
        """Return the records for `lines`, which `reader` has just returned. Blank lines are skipped."""
        numbered_lines = enumerate(lines, reader.line_count - len(lines) + 1)
        return [
            Record(*source, line_number, None, None, line.removeprefix(codecs.BOM_UTF8))
            for line_number, line in numbered_lines
            if line.strip()
        ]


def _is_json_object(line: bytes) -> bool:
    try:
        decode_leniently(msgspec.json.Decoder(dict).decode, line.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False
    return True
