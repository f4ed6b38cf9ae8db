"""Timestamp-ordered merge of a processor's partitions, so that catching up reproduces the order of a live run."""

from __future__ import annotations

import collections
import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...records import Record

_MAX_QUEUED_BYTES = 1 << 23
_RECORD_OVERHEAD_BYTES = 400  # The size of a record's Python objects.


class _EndOffset(NamedTuple):
    requested_at: float
    offset: int


class PartitionQueue:
    """The records of one partition that have been fetched but not processed."""

    def __init__(self) -> None:
        self.records: collections.deque[tuple[Record, float]] = collections.deque()  # With fetch times.
        self.size_bytes = 0
        self.caught_up_at = -math.inf  # Every record that the broker had at this time has been fetched.
        self._pending_end_offset: _EndOffset | None = None

    @property
    def is_full(self) -> bool:
        return self.size_bytes > _MAX_QUEUED_BYTES

    def extend(self, records: Sequence[Record], now: float) -> None:
        self.records.extend([(record, now) for record in records])
        self.size_bytes += sum([len(record.value or b"") for record in records]) + _RECORD_OVERHEAD_BYTES * len(records)

    def update_end_offset(self, requested_at: float, end_offset: int, position: int) -> None:
        """Advance `caught_up_at`, given the consumer's `position` and the `end_offset` at time `requested_at`.

        The position may never reach the latest end offset of a busy partition, so an earlier one is kept until it is
        passed.
        """
        if self._pending_end_offset is not None and position >= self._pending_end_offset.offset:
            self.caught_up_at = self._pending_end_offset.requested_at
            self._pending_end_offset = None
        if position >= end_offset:
            self.caught_up_at = requested_at
            self._pending_end_offset = None
        elif self._pending_end_offset is None:
            self._pending_end_offset = _EndOffset(requested_at, end_offset)


def merge_by_timestamp(queues: Sequence[PartitionQueue], wait_seconds: float) -> list[Record]:
    """Pop records from `queues` in timestamp order. The earlier queue wins a tie.

    An empty queue may still receive an earlier record. While one is empty, a record is therefore popped only if that
    partition was still empty `wait_seconds` after the record was fetched.
    """
    heap = [(queue.records[0][0].timestamp, index) for index, queue in enumerate(queues) if queue.records]
    heapq.heapify(heap)
    max_fetch_time = min((queue.caught_up_at - wait_seconds for queue in queues if not queue.records), default=math.inf)
    merged_records: list[Record] = []
    while heap:
        _, index = heap[0]
        queue = queues[index]
        record, fetched_at = queue.records[0]
        if fetched_at > max_fetch_time:
            break
        merged_records.append(record)
        queue.records.popleft()
        queue.size_bytes -= len(record.value or b"") + _RECORD_OVERHEAD_BYTES
        if queue.records:
            next_record, _ = queue.records[0]
            heapq.heapreplace(heap, (next_record.timestamp, index))
        else:
            heapq.heappop(heap)
            max_fetch_time = min(max_fetch_time, queue.caught_up_at - wait_seconds)
    return merged_records
