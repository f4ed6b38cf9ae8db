"""Supervision of the run loop over Kafka.

Recovery from every retriable error is the same: discard the in-memory state, back off, and restore the checkpoints.

The loop runs in a worker thread, because many client calls block while the brokers are unreachable. The main thread
stays free to log a stall and to exit promptly on a stop request.
"""

from __future__ import annotations

import concurrent.futures
import logging
import time
from concurrent.futures import Future

from kafka.errors import KafkaError

from mbc_stream import MBC

from ... import runner
from ...config import Settings
from ...metrics import Metrics
from ...runner import LoopCallQueue
from .clients import ClientFactory
from .errors import MAX_CONSECUTIVE_ERRORS, PERMANENT_ERRORS, RETRIABLE_ERRORS
from .kafka_transport import KafkaTransport
from .rate_limited_logger import RateLimitedLogger
from .threads import start_thread
from .topic_store import StoreCache

logger = logging.getLogger(__name__)

MIN_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 10
STOP_TIMEOUT_SECONDS = 6  # The wait for unresponsive brokers at shutdown. Docker kills a container after 10 s.
_CLOSE_TIMEOUT_SECONDS = 3  # The same wait if there is no unsaved work.
_POLL_INTERVAL_SECONDS = 0.1


def serve_topics(
    settings: Settings,
    initial_model: MBC,
    metrics: Metrics,
    stop: runner.StopFlag,
    call_queue: LoopCallQueue | None = None,
) -> None:
    """Process the input topics until `stop` is set. Raise OSError if the final checkpoints cannot be written."""
    KafkaService(settings, initial_model, metrics, stop, call_queue).supervise_worker()


class KafkaService:
    """Runs the loop in a worker thread, with a new `KafkaTransport` after each retriable error."""

    def __init__(
        self,
        settings: Settings,
        initial_model: MBC,
        metrics: Metrics,
        stop: runner.StopFlag,
        call_queue: LoopCallQueue | None,
    ) -> None:
        self._settings = settings
        self._initial_model = initial_model
        self._metrics = metrics
        self._health = metrics.health
        self._stop = stop
        self._call_queue = call_queue
        self._clients = ClientFactory(settings)
        self._stores = StoreCache(settings, self._health)
        self._transport: KafkaTransport | None = None
        self._has_dropped_work = False  # An error discarded unsaved work, and no connection has been made since.
        self._consecutive_error_count = 0  # Counts only errors that are not known to be retriable.

    # The main thread

    def supervise_worker(self) -> None:
        worker = start_thread(self._run_worker)
        rate_limited_logger = RateLimitedLogger()
        while not self._stop.is_set and not _poll_worker(worker):
            if not self._health.is_alive:
                rate_limited_logger.warn(
                    "No progress within stall_timeout=%g s, so /healthz fails.", self._settings.stall_timeout
                )
        stopped_at = time.monotonic()
        while not _poll_worker(worker) and self._should_keep_waiting(time.monotonic() - stopped_at):
            pass
        if worker.done():
            worker.result()
        else:
            self._clients.close_all(timeout=0.5)
        if self._has_unsaved_work:
            raise OSError(
                "Stopped without a final checkpoint, because it could not be committed to Kafka. "
                "Nothing is lost: the next start replays the records after the previous checkpoint."
            )

    def _should_keep_waiting(self, elapsed_seconds: float) -> bool:
        if self._has_unsaved_work:
            return min(elapsed_seconds, self._health.idle_seconds) < STOP_TIMEOUT_SECONDS
        return elapsed_seconds < _CLOSE_TIMEOUT_SECONDS

    @property
    def _has_unsaved_work(self) -> bool:
        transport = self._transport
        return self._has_dropped_work or (transport is not None and transport.has_unsaved_work)

    # The worker thread

    def _run_worker(self) -> None:
        while not self._stop.is_set:
            try:
                self._run_one_connection()
            except (KafkaError, BlockingIOError) as error:
                self._recover_from_error(error)

    def _run_one_connection(self) -> None:
        try:
            self._transport = KafkaTransport(
                self._settings, self._initial_model, self._clients, self._stores, self._metrics, self._stop
            )
            self._has_dropped_work = False
            self._health.record_connection()
            runner.run_loop(self._transport, self._settings, self._metrics, self._stop, self._call_queue)
        finally:
            self._has_dropped_work = self._has_unsaved_work
            self._transport = None
            self._clients.close_all(timeout=_CLOSE_TIMEOUT_SECONDS)
            self._stores.discard_dirty_stores()

    def _recover_from_error(self, error: Exception) -> None:
        """Log `error` and back off. Raise ValueError if it is permanent."""
        cause = str(error).rstrip(".")
        if isinstance(error, PERMANENT_ERRORS):
            raise ValueError(f"Kafka returned a non-retriable error: {cause}.") from None
        if self._health.failure_count == 0:
            self._consecutive_error_count = 0
        if not isinstance(error, RETRIABLE_ERRORS):
            self._consecutive_error_count += 1
        if self._consecutive_error_count >= MAX_CONSECUTIVE_ERRORS:
            raise ValueError(
                f"Kafka returned {MAX_CONSECUTIVE_ERRORS} consecutive errors without progress: {cause}."
            ) from None
        backoff = min(MIN_BACKOFF_SECONDS * 2 ** min(self._health.failure_count, 10), MAX_BACKOFF_SECONDS)
        self._metrics.record_disconnection()
        if self._stop.is_set:
            logger.warning("%s.", cause)
            return
        logger.warning("%s. Restoring the checkpoints in %.1f s.", cause, backoff)
        deadline = time.monotonic() + backoff
        while time.monotonic() < deadline and not self._stop.is_set:
            time.sleep(_POLL_INTERVAL_SECONDS)


def _poll_worker(worker: Future[object]) -> bool:
    """Wait up to `_POLL_INTERVAL_SECONDS` for `worker`, and return whether it has finished."""
    concurrent.futures.wait([worker], _POLL_INTERVAL_SECONDS)
    return worker.done()
