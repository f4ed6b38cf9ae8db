"""The transport that receives records by POST and returns their results in the response.

A record is processed, then appended to the write-ahead log, and only then acknowledged. After a crash, the log is
replayed. A client that lost its response resends the record, and its idempotency record keeps it from being processed
twice.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from mbc_stream import MBC, InvalidRowError

from ... import runner
from ...config import Settings
from ...metrics import Metrics
from ...processor import PartitionProcessor, ProcessingError
from ...records import Message, Record, Result, encode_json, format_result_key
from ...runner import LoopCallQueue, report_internal_error
from ...state.directory_store import DirectoryStore
from ..stdout import print_results, sync_stdout
from . import responses
from .deduplication import Deduplicator
from .request_parser import RecordsRequest
from .request_queue import RequestQueue
from .write_ahead_log import TOPIC, IdempotencyRecord, WriteAheadLog

logger = logging.getLogger(__name__)

TOPIC_PARTITION = (TOPIC, 0)
_POLL_TIMEOUT_SECONDS = 0.2
_MAX_FOREGROUND_RECORDS = 100  # The server stays paused for a batch of up to this many predictions.

ResultT = TypeVar("ResultT")


def serve_http(
    settings: Settings,
    initial_model: MBC,
    metrics: Metrics,
    stop: runner.StopFlag,
    call_queue: LoopCallQueue,
    request_queue: RequestQueue,
) -> None:
    """Process the requests in `request_queue` until `stop` is set.

    After an internal error, pending requests get 503 and the state is restored from the checkpoint and the write-ahead
    log. The failed batch is not in the log, so the error does not recur. An error during the replay stops the daemon.
    """
    call_queue.wake_loop = request_queue.event_loop.wake
    with contextlib.closing(DirectoryStore(settings.state_directory)) as store:
        while True:
            processor = PartitionProcessor(0, settings, initial_model, store)
            with _open_write_ahead_log(store) as write_ahead_log:
                transport = HttpTransport(settings, processor, write_ahead_log, request_queue, metrics)
                try:
                    runner.run_loop(transport, settings, metrics, stop, call_queue)
                    break
                except ProcessingError as error:
                    report_internal_error(error, metrics)
                    request_queue.reject_pending()
        logger.info("Saved in %s.", store)


@contextlib.contextmanager
def _open_write_ahead_log(store: DirectoryStore) -> Iterator[WriteAheadLog]:
    """Open the log in `store`. Closing it rolls back any uncommitted transaction."""
    try:
        with contextlib.closing(WriteAheadLog(store.path)) as write_ahead_log:
            yield write_ahead_log
    except sqlite3.Error as error:
        raise OSError(f"The journal in {store} failed: {error}.") from None


class PendingRecord(msgspec.Struct, gc=False):
    """A record whose response has not been sent yet."""

    request: RecordsRequest
    value: bytes
    message: Message | None  # None if the record is invalid
    digest: bytes | None = None  # None if it is indistinguishable from a new record with the same values
    should_store_result: bool = False  # to return it for a duplicate
    result: bytes = b""
    details: responses.Details | None = None
    outcome: str = ""


class HttpTransport:
    """Feeds one processor. Offsets count records from 0. Results that belong to no request are printed."""

    is_exhausted = False

    def __init__(
        self,
        settings: Settings,
        processor: PartitionProcessor,
        write_ahead_log: WriteAheadLog,
        request_queue: RequestQueue,
        metrics: Metrics,
    ) -> None:
        self.processors = {0: processor}
        self._mode = settings.serving_mode
        self._processor = processor
        self._write_ahead_log = write_ahead_log
        self._request_queue = request_queue
        self._metrics = metrics
        self._batch: list[PendingRecord] = []  # the records to process next
        self._batch_digests: set[bytes] = set()
        self._results: list[Result] = []  # of that batch
        self._duplicate_count = 0  # since the last commit
        self._checkpoint_offset = processor.offsets.setdefault(TOPIC_PARTITION, 0)
        if processor.next_checkpoint_number == 1:  # The first real checkpoint needs a fallback.
            processor.write_checkpoint()
        self._next_checkpoint_number = processor.next_checkpoint_number
        self._replay_log()

    @property
    def _next_offset(self) -> int:
        return self._processor.offsets[TOPIC_PARTITION]

    def poll(self) -> Iterator[tuple[PartitionProcessor, list[Record]]]:
        self._metrics.record_ready(lags={})
        records_requests = self._request_queue.poll_requests(_POLL_TIMEOUT_SECONDS)
        if not records_requests:
            return
        records_by_request = [self._parse_request(records_request) for records_request in records_requests]
        pending_records = list(itertools.chain.from_iterable(records_by_request))
        has_labels = any(pending.should_store_result for pending in pending_records)
        if has_labels or len(pending_records) > _MAX_FOREGROUND_RECORDS:
            self._request_queue.event_loop.run_in_background()
        self._write_ahead_log.begin(is_synchronous=has_labels)
        for records_request, request_records in zip(records_requests, records_by_request, strict=True):
            self._add_digests(records_request, request_records)
        for pending in pending_records:
            # Both cases depend on the model and the log after the earlier records.
            if pending.request.query.needs_details or pending.digest in self._batch_digests:
                yield from self._flush_batch()
            self._add_to_batch(pending)
        yield from self._flush_batch()
        self._write_ahead_log.commit()
        for pending in pending_records:
            pending.request.results.append(responses.append_outcome(pending.result, pending.outcome, pending.details))
            pending.request.has_rejected_record |= pending.outcome == "refused"
        self._request_queue.complete_requests(records_requests)

    def send(self, processor: PartitionProcessor, results: list[Result]) -> None:
        self._results = results

    def commit(self) -> None:
        self._request_queue.event_loop.run_in_background()  # A checkpoint may follow.
        if self._processor.next_checkpoint_number != self._next_checkpoint_number:
            # The checkpoint before the newest is the fallback if the newest is corrupt, so keep its records.
            self._write_ahead_log.truncate(self._checkpoint_offset, self._next_offset)
            self._checkpoint_offset = self._next_offset
            self._next_checkpoint_number = self._processor.next_checkpoint_number
        self._write_ahead_log.sync()
        sync_stdout()
        if self._duplicate_count:
            logger.info("Received %d duplicate records, which were not learned again.", self._duplicate_count)
            self._duplicate_count = 0

    def _replay_log(self) -> None:
        """Process the records that were acknowledged after the checkpoint."""
        for records in self._write_ahead_log.iter_batches(self._checkpoint_offset):
            results = self._processor.process_batch(records)
            print_results([result for result in results if result.kind != "predictions"])
            self._metrics.health.record_progress()
        self._processor.counts.clear()
        if self._next_offset:
            replayed_count = self._next_offset - self._checkpoint_offset
            logger.info("Resumed from the checkpoint, and replayed %d records from the journal.", replayed_count)

    def _parse_request(self, records_request: RecordsRequest) -> list[PendingRecord]:
        pending_records = []
        has_labels = False
        for value in records_request.raw_records:
            try:
                message = self._processor.parser.parse(value)
            except InvalidRowError:
                pending_records.append(PendingRecord(records_request, value, None))
            else:
                pending_records.append(PendingRecord(records_request, value, message))
                has_labels |= message.y is not None
        # Once the model has seen the labels, it can no longer reproduce the predictions.
        for pending in pending_records:
            pending.should_store_result = has_labels
        return pending_records

    def _add_digests(self, records_request: RecordsRequest, pending_records: list[PendingRecord]) -> None:
        end_offset = self._next_offset + len(pending_records)
        deduplicator = Deduplicator(
            self._write_ahead_log, records_request.headers.get("Idempotency-Key", ""), end_offset
        )
        digests = deduplicator.compute_digests([pending.message for pending in pending_records])
        for pending, digest in zip(pending_records, digests, strict=True):
            pending.digest = digest

    def _add_details(self, pending: PendingRecord) -> None:
        message = pending.message
        if pending.request.query.needs_details and message is not None and message.x is not None:
            with contextlib.suppress(InvalidRowError):  # The processor rejects the record with a reason.
                pending.details = self._query_model(message, responses.build_details, pending.request.query)

    def _add_to_batch(self, pending: PendingRecord) -> None:
        if pending.digest is not None:
            idempotency_record = self._write_ahead_log.find_idempotency_record(pending.digest)
            if idempotency_record is not None:
                self._resolve_duplicate(pending, idempotency_record)
                return
            self._batch_digests.add(pending.digest)
        self._batch.append(pending)

    def _resolve_duplicate(self, pending: PendingRecord, idempotency_record: IdempotencyRecord) -> None:
        assert pending.message is not None
        pending.outcome = "repeated"
        self._add_details(pending)
        if idempotency_record.result is not None and pending.should_store_result:
            pending.result = idempotency_record.result
        else:
            try:
                result = self._query_model(pending.message, responses.build_prediction)
            except InvalidRowError as error:  # The model has changed since it accepted the record.
                result = responses.build_rejected_result(str(error))
                pending.outcome = "refused"
            result.key = format_result_key(_build_empty_record(idempotency_record.offset))
            pending.result = encode_json(result)
        self._duplicate_count += 1
        self._metrics.record_duplicate()

    def _flush_batch(self) -> Iterator[tuple[PartitionProcessor, list[Record]]]:
        if not self._batch:
            return
        now = int(1000 * time.time())
        records = []
        for offset, pending in enumerate(self._batch, self._next_offset):
            has_own_time = pending.message is not None and pending.message.time is not None
            records.append(Record(TOPIC, 0, offset, None if has_own_time else now, None, pending.value))
            if pending.request.query.needs_details:  # A prediction may first learn buffered rows.
                self._processor.prediction_callbacks[offset] = functools.partial(self._add_details, pending)
        yield self._processor, records
        self._processor.prediction_callbacks.clear()  # of the records that were not predicted
        idempotency_records = self._assign_results(records)
        records = [self._processor.redact_record(record) for record in records]
        self._write_ahead_log.append_batch(records, idempotency_records)
        self._batch = []
        self._batch_digests.clear()

    def _assign_results(self, records: list[Record]) -> list[IdempotencyRecord]:
        """Give each record of the batch its result, and return the idempotency records to store."""
        unassigned_results = {(result.kind, result.key): result for result in self._results}
        idempotency_records = []
        for pending, record, outcome in zip(self._batch, records, self._processor.outcomes, strict=True):
            key = format_result_key(record)
            pending.outcome = outcome
            if pending.message is not None and outcome not in ("predicted", "learned", "refused"):
                pending.details = None
                pending.result = encode_json(responses.RecordResult("label", key=key, id=pending.message.id))
            else:
                result = unassigned_results.pop(("predictions", key), None) or unassigned_results.pop(
                    ("dead_letters", key)
                )
                pending.result = result.body
            if pending.digest is not None and outcome != "refused":
                stored_result = pending.result if pending.should_store_result else None
                idempotency_records.append(IdempotencyRecord(record.offset, pending.digest, stored_result))
        if unassigned_results:
            print_results(list(unassigned_results.values()))
        return idempotency_records

    def _query_model(self, message: Message, function: Callable[..., ResultT], *arguments: Any) -> ResultT:
        """Return `function(model, message, *arguments)`. Classify errors as `PartitionProcessor` does."""
        model = self._processor.models.get(self._mode.get_model_key(message))
        try:
            return function(model, message, *arguments)
        except InvalidRowError:
            raise
        except Exception as error:
            raise ProcessingError(_build_empty_record(self._next_offset), error) from error


def _build_empty_record(offset: int) -> Record:
    return Record(*TOPIC_PARTITION, offset, timestamp=None, key=None, value=None)
