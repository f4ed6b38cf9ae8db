"""A producer wrapper that raises failed sends, bounds its buffer, and begins transactions on demand."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError

from ...health import Health
from .threads import run_with_timeout

# Attached to the offsets that the daemon commits. Other tools leave the metadata empty, which reveals a reset.
COMMIT_METADATA = "mbc-stream"

# The producer's buffer is unbounded. Under a quota, this many bytes must be delivered within the request timeout.
_MAX_UNFLUSHED_BYTES = 1 << 22


class CommittedTransaction(NamedTuple):
    """The offsets that a committed transaction wrote."""

    record_offsets: Mapping[TopicPartition, int]  # The offset of the last record in each partition.
    group_offsets: Mapping[TopicPartition, int]

    def is_visible(
        self, last_stable_offsets: Mapping[TopicPartition, int], stable_group_offsets: Mapping[TopicPartition, int]
    ) -> bool:
        """Return whether the brokers' stable offsets show that all its markers have been written."""
        if any(last_stable_offsets[partition] <= offset for partition, offset in self.record_offsets.items()):
            return False
        return self.group_offsets.items() <= stable_group_offsets.items()


class RecordWriter:
    """Sends records through `producer`. `timeout` limits each blocking call, in seconds."""

    def __init__(self, producer: Any, health: Health, timeout: float, *, is_transactional: bool) -> None:
        self.producer = producer
        self.is_in_transaction = False
        self.last_commit = CommittedTransaction({}, {})
        self._health = health
        self._timeout_seconds = timeout
        self._is_transactional = is_transactional
        self._send_errors: list[Exception] = []
        self._unflushed_bytes = 0
        self._last_futures: dict[TopicPartition, Any] = {}

    def send(
        self,
        target: TopicPartition,
        key: bytes,
        value: bytes | None,
        headers: list[tuple[str, bytes]] | None = None,
        timestamp: int | None = None,
    ) -> None:
        """Send a record asynchronously. A failure is raised by the next `flush` at the latest."""
        if self._is_transactional and not self.is_in_transaction:
            self._begin_transaction()
        try:
            future = self.producer.send(target.topic, value, key, headers, target.partition, timestamp)
        except KafkaError:
            self._raise_first_error()  # After a failed send, the producer reports only a generic error state.
            raise
        future.add_errback(self._send_errors.append)
        if self._is_transactional:
            self._last_futures[target] = future
        self._unflushed_bytes += len(value or b"")
        if self._unflushed_bytes > _MAX_UNFLUSHED_BYTES:
            self.flush()
            self._health.record_progress()

    def flush(self) -> None:
        self.producer.flush(self._timeout_seconds)
        self._unflushed_bytes = 0
        self._raise_first_error()

    def commit(self, offsets: Mapping[TopicPartition, int], group: Any) -> None:
        """Commit the transaction together with the group's offsets. `group` is a member's metadata, or a group's id.

        The broker rejects the commit if the group has rebalanced, or if another owner has taken the transactional id.
        """
        if not self.is_in_transaction:
            self._begin_transaction()
        self.flush()
        positions = {source: OffsetAndMetadata(offset, COMMIT_METADATA, -1) for source, offset in offsets.items()}
        if positions:
            run_with_timeout(lambda: self.producer.send_offsets_to_transaction(positions, group), self._timeout_seconds)
        run_with_timeout(self.producer.commit_transaction, self._timeout_seconds)
        self.is_in_transaction = False
        record_offsets = {partition: future.value.offset for partition, future in self._last_futures.items()}
        self.last_commit = CommittedTransaction(record_offsets, offsets)
        self._last_futures.clear()

    def write_markers(self, partitions: Collection[TopicPartition], group_id: str, *, should_commit: bool) -> None:
        """Commit or abort an empty transaction over `partitions` and the offsets partition of `group_id`."""
        self.producer.begin_transaction()
        manager = self.producer._transaction_manager  # The public API adds a partition only by sending a record to it.
        for partition in partitions:
            manager.maybe_add_partition_to_transaction(partition)
        run_with_timeout(lambda: self.producer.send_offsets_to_transaction({}, group_id), self._timeout_seconds)
        deadline = time.monotonic() + self._timeout_seconds
        while not all(map(manager.is_partition_added, partitions)):  # An abort would not wait for them.
            if time.monotonic() > deadline:
                raise KafkaTimeoutError(
                    f"{partitions} were not added to a transaction within {self._timeout_seconds:g} s."
                )
            time.sleep(0.01)
        end_transaction = self.producer.commit_transaction if should_commit else self.producer.abort_transaction
        run_with_timeout(end_transaction, self._timeout_seconds)

    def _begin_transaction(self) -> None:
        self.producer.begin_transaction()
        self.is_in_transaction = True

    def _raise_first_error(self) -> None:
        if self._send_errors:
            raise self._send_errors[0]
