"""A task, as in Kafka Streams: one processor with its input partitions, its store and its transactions."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from kafka import TopicPartition

from ...config import Settings
from ...modes import DEFAULT_MODEL_KEY
from ...processor import PartitionProcessor
from ...records import Record
from ...state.checkpoint_format import BlobReference
from ...state.checkpoints import BlobStore
from . import offsets
from .cluster import Cluster
from .partition_merge import PartitionQueue, merge_by_timestamp
from .record_writer import RecordWriter
from .snapshots import send_snapshot
from .topic_store import TopicStore

logger = logging.getLogger(__name__)


class StreamTask:
    """Feeds `processor` and commits its work.

    `writer` must have fenced the previous owner before `processor` was restored from `store`.
    """

    def __init__(
        self,
        processor: PartitionProcessor,
        store: BlobStore,
        writer: RecordWriter,
        cluster: Cluster,
        settings: Settings,
    ) -> None:
        self.processor = processor
        self.queues: dict[TopicPartition, PartitionQueue] = {}
        self._store = store
        self._writer = writer
        self._cluster = cluster
        self._settings = settings
        self._first_uncommitted_checkpoint = processor.next_checkpoint_number
        self._required_checkpoint = 0  # The first checkpoint number that covers all records taken so far.
        self._last_snapshot: BlobReference | None = None

    @property
    def has_unsaved_work(self) -> bool:
        if isinstance(self._store, TopicStore):
            return self._required_checkpoint >= self._first_uncommitted_checkpoint
        return self._required_checkpoint >= self.processor.next_checkpoint_number

    @property
    def has_new_offsets(self) -> bool:
        return any(self.processor.offsets[source] > self.processor.committed_offsets[source] for source in self.queues)

    @property
    def needs_commit(self) -> bool:
        is_writing = self._writer.is_in_transaction or self._has_unpublished_checkpoint or self._needs_snapshot
        return is_writing or self.has_new_offsets

    def start(self, sources: list[TopicPartition], consumer: Any) -> None:
        """Begin to consume `sources`. Raise ValueError if they or the group's offsets conflict with the checkpoint."""
        processor = self.processor
        is_new = not processor.offsets
        self.resume(sources, consumer)
        for source in sources:
            logger.info("Reading %s from offset %d.", offsets.format_partition(source), processor.offsets[source])
        if not is_new:  # The offsets must carry the commit metadata before a checkpoint requires it.
            self.commit(consumer.group_metadata())
        if is_new or not offsets.is_commit_metadata_required(processor, self._settings):
            offsets.require_commit_metadata(processor, self._settings)
            # An initial checkpoint also records the start offsets, and is the fallback if the next is corrupt.
            processor.write_checkpoint()
            self.commit(consumer.group_metadata())

    def resume(self, sources: list[TopicPartition], consumer: Any) -> None:
        """Seek `consumer` to the processor's offsets in `sources`, and resume fetching."""
        processor = self.processor
        beginning_offsets = self._cluster.get_beginning_offsets(sources)
        end_offsets = self._cluster.get_end_offsets(sources)
        for source in sources:
            committed = offsets.read_committed_offset(consumer, source, self._cluster.timeout_ms)
            if source not in processor.offsets:
                processor.offsets[source] = offsets.choose_start_offset(
                    source, committed, beginning_offsets[source], self._settings.start
                )
            elif source not in self.queues:
                offsets.reject_offset_reset(processor, source, committed, self._settings)
            available_offsets = range(beginning_offsets[source], end_offsets[source])
            offsets.handle_deleted_records(
                processor, source, available_offsets, self._cluster.topics[source.topic].id, self._settings
            )
            processor.committed_offsets[source] = 0 if committed is None else min(committed.offset, end_offsets[source])
            consumer.seek(source, processor.offsets[source])
            consumer.resume(source)
        self.queues = {source: PartitionQueue() for source in sources}

    def take_records(self, fetched: Mapping[TopicPartition, Sequence[Record]]) -> Sequence[Record]:
        """Return the records to process next. `fetched` may also hold the partitions of other tasks."""
        if len(self.queues) == 1:
            (source,) = self.queues
            records = fetched.get(source, ())
        else:
            now = time.monotonic()
            for source, queue in self.queues.items():
                queue.extend(fetched.get(source, ()), now)
            records = merge_by_timestamp(list(self.queues.values()), self._settings.merge_wait)
        if records:
            self._required_checkpoint = self.processor.next_checkpoint_number
        return records

    def commit(self, group: Any) -> None:
        """Commit the offsets in one transaction with any new snapshot and checkpoint."""
        processor = self.processor
        if self._needs_snapshot:
            self._last_snapshot = processor.models.stored[DEFAULT_MODEL_KEY]
            send_snapshot(self._store.read(self._last_snapshot.name), self._writer, self._settings)
        if isinstance(self._store, TopicStore) and self._has_unpublished_checkpoint:
            self._store.publish_changes(self._writer.send)
        # While the processor catches up after a restore, the group's offsets must not move back.
        positions = {
            source: max(processor.offsets[source], processor.committed_offsets[source]) for source in self.queues
        }
        self._writer.commit(positions, group)
        self._first_uncommitted_checkpoint = processor.next_checkpoint_number
        processor.committed_offsets.update(positions.items())

    @property
    def _has_unpublished_checkpoint(self) -> bool:
        return (
            isinstance(self._store, TopicStore)
            and self._first_uncommitted_checkpoint != self.processor.next_checkpoint_number
        )

    @property
    def _needs_snapshot(self) -> bool:
        return (
            self._settings.serving_mode.publishes_snapshots
            and self.processor.models.stored.get(DEFAULT_MODEL_KEY) != self._last_snapshot
        )
