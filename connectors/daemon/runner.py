"""The processing loop, and its recovery from internal errors.

The commit order loses nothing: the results are sent, the transport commits them, and only then does a checkpoint cover
their records. After a crash, the records after the checkpoint are replayed from the same state as the first time. After
an internal error, the processors may be inconsistent, so they are discarded and restored in the same way.
"""

from __future__ import annotations

import collections
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from .column_logger import ColumnLogger
from .config import Settings
from .health import Health
from .metrics import Metrics
from .processor import PartitionProcessor, ProcessingError
from .records import Record, Result

logger = logging.getLogger(__name__)

MAX_RESTORES = 10  # for each run, so that errors on successive records cannot loop forever
# The minimum pause after checkpoints, relative to their CPU time. This bounds their share of the loop at a fifth.
CHECKPOINT_BACKOFF_FACTOR = 4
MAX_CHECKPOINT_BACKOFF_SECONDS = 300  # half the checkpoint age at which deploy/alerts.yml fires

ResultT = TypeVar("ResultT")


class LoopCallQueue:
    """Passes calls from the HTTP server's thread to the loop, which is the only thread that modifies a processor."""

    def __init__(self) -> None:
        self.processors: Mapping[int, PartitionProcessor] = {}  # empty while the loop is not running
        self.wake_loop: Callable[[], None] = lambda: None  # A transport sets it if its poll can be interrupted.
        self._calls: collections.deque[tuple[Callable[[], Any], Future[Any]]] = collections.deque()

    def submit(self, function: Callable[[], ResultT]) -> Future[ResultT]:
        """Schedule `function` to run in the loop between two batches."""
        future: Future[ResultT] = Future()
        self._calls.append((function, future))
        self.wake_loop()
        return future

    def run_pending_calls(self) -> None:
        for _ in range(len(self._calls)):
            function, future = self._calls.popleft()
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)


@dataclasses.dataclass
class StopFlag:
    """A request to stop. It takes no lock, unlike `threading.Event`, so a signal handler may set it."""

    is_set: bool = False

    def set(self) -> None:
        self.is_set = True


class CheckpointScheduler:
    """Writes checkpoints every `interval` seconds, or less often if they would leave too little time for records."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._backoff_ends_at = -math.inf

    def write_due_checkpoints(self, processors: Iterable[PartitionProcessor]) -> None:
        interval = self._interval if time.monotonic() >= self._backoff_ends_at else math.inf
        started_at = time.thread_time()
        for processor in processors:
            processor.write_checkpoint_if_due(interval)
        cpu_seconds = time.thread_time() - started_at
        backoff_seconds = min(CHECKPOINT_BACKOFF_FACTOR * cpu_seconds, MAX_CHECKPOINT_BACKOFF_SECONDS)
        self._backoff_ends_at = max(self._backoff_ends_at, time.monotonic() + backoff_seconds)


class Transport(Protocol):
    """The source of records and the destination of results."""

    processors: dict[int, PartitionProcessor]  # those assigned to this process, by partition
    is_exhausted: bool  # whether the input has ended

    def poll(self) -> Iterable[tuple[PartitionProcessor, Sequence[Record]]]:
        """Return the next non-empty batches, each with its processor. Block for at most a second."""

    def send(self, processor: PartitionProcessor, results: list[Result]) -> None:
        """Send `results`. They need not be durable until `commit`."""

    def commit(self) -> None:
        """Make the results so far durable, together with the writes to the processors' stores."""


def run_loop(
    transport: Transport, settings: Settings, metrics: Metrics, stop: StopFlag, call_queue: LoopCallQueue | None = None
) -> None:
    """Process records until `stop` is set or the input ends. Meanwhile `call_queue` exposes the processors."""
    call_queue = call_queue or LoopCallQueue()
    try:
        _process_until_stopped(transport, settings, metrics, stop, call_queue)
    finally:
        call_queue.processors = {}


def _process_until_stopped(
    transport: Transport, settings: Settings, metrics: Metrics, stop: StopFlag, call_queue: LoopCallQueue
) -> None:
    column_logger = ColumnLogger(settings)
    checkpoint_scheduler = CheckpointScheduler(settings.checkpoint_interval)
    committed_at = time.monotonic()
    while not stop.is_set and not transport.is_exhausted:
        call_queue.processors = transport.processors
        call_queue.run_pending_calls()
        for processor, records in transport.poll():
            started_at = time.time()
            with metrics.health.track_work():
                results = processor.process_batch(records)
            transport.send(processor, results)
            metrics.record_batch(processor, records[0], started_at)
        if time.monotonic() - committed_at >= settings.commit_interval:
            _commit_and_checkpoint(transport, metrics.health, checkpoint_scheduler)
            with metrics.health.track_work():
                metrics.update_partition_metrics(transport.processors.values())
                column_logger.inspect_if_due(transport.processors.values())
            committed_at = time.monotonic()
    _commit_and_checkpoint(transport, metrics.health, CheckpointScheduler(interval=0))
    if transport.is_exhausted:
        for processor in transport.processors.values():
            column_logger.inspect_columns(processor, min_rows=1)


def _commit_and_checkpoint(transport: Transport, health: Health, scheduler: CheckpointScheduler) -> None:
    transport.commit()  # the results
    with health.track_work():
        scheduler.write_due_checkpoints(transport.processors.values())
    transport.commit()  # the checkpoints


def run_with_recovery(run_transport: Callable[[], None], metrics: Metrics, can_replay: bool = True) -> None:
    """Call `run_transport`, which starts from the checkpoint, again after each `ProcessingError`.

    Raises OSError if the input cannot be replayed, if a record fails twice, or after `MAX_RESTORES` restores.
    """
    failed_record_keys: set[str] = set()
    while True:
        try:
            return run_transport()
        except ProcessingError as error:
            report_internal_error(error, metrics)
            if not can_replay:
                raise OSError(f"{error} Restart the daemon, and send the records after its checkpoint again.") from None
            if error.record_key in failed_record_keys or len(failed_record_keys) >= MAX_RESTORES:
                raise OSError(
                    f"{error} Restoring the checkpoint did not help. Nothing is lost. "
                    "Report the traceback above. To skip records, run: mbc-stream state offsets"
                ) from None
            failed_record_keys.add(error.record_key)


def report_internal_error(error: ProcessingError, metrics: Metrics) -> None:
    logger.error("%s Discarding the state since the last checkpoint.", error, exc_info=error.__cause__)
    metrics.record_internal_error()
