"""The run loop's transport over Kafka, with one task for each processor that is assigned to this member."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import TopicPartition, errors

from mbc_stream import MBC

from ...config import Settings
from ...metrics import Metrics
from ...processor import PartitionProcessor
from ...records import Record, Result
from ...runner import StopFlag
from .clients import ClientFactory
from .cluster import Cluster
from .consumer_group import GroupMember
from .errors import RestartError
from .offsets import format_partition
from .rate_limited_logger import RateLimitedLogger
from .record_writer import RecordWriter
from .result_publisher import ResultPublisher
from .snapshots import SnapshotReader
from .task import StreamTask
from .threads import run_concurrently
from .topic_store import StoreCache
from .transaction_markers import confirm_commits, take_over_processor

logger = logging.getLogger(__name__)


class KafkaTransport:
    """The `Transport` for one connection. It is replaced after a `KafkaError`."""

    is_exhausted = False

    def __init__(
        self,
        settings: Settings,
        initial_model: MBC,
        clients: ClientFactory,
        stores: StoreCache,
        metrics: Metrics,
        stop: StopFlag,
    ) -> None:
        self.processors: dict[int, PartitionProcessor] = {}
        self._settings = settings
        self._initial_model = initial_model
        self._clients = clients
        self._stores = stores
        self._metrics = metrics
        self._health = metrics.health
        self._end_offsets_requested_at = 0.0
        self._unpaired_logger = RateLimitedLogger()

        # Keyed by processor id. The writer is added at takeover, the task and the publisher after the restore.
        self._writers: dict[int, RecordWriter] = {}
        self._tasks: dict[int, StreamTask] = {}
        self._publishers: dict[int, ResultPublisher] = {}
        self._unpaired_partitions: list[TopicPartition] = []  # Not yet present in the other input topic.
        self._restore_steps: Iterator[None] | None = None

        self._cluster = Cluster(settings, clients, self._health)
        self._cluster.prepare_topics()
        self._state_reader = None if settings.state else clients.open_consumer()
        self._non_transactional_writer = (
            None if settings.exactly_once else self._cluster.create_non_transactional_writer()
        )
        self._snapshot_reader = self._wait_for_snapshot(stop) if settings.serving_mode.consumes_snapshots else None
        self._member = GroupMember(settings, clients, self._health)
        self._consumer = self._member.consumer

    @property
    def has_unsaved_work(self) -> bool:
        return any(task.has_unsaved_work for task in list(self._tasks.values()))

    def poll(self) -> Iterator[tuple[PartitionProcessor, Sequence[Record]]]:
        if self._health.is_stalled:
            raise RestartError(f"No record was processed within stall_timeout={self._settings.stall_timeout:g} s")
        fetched = self._fetch_records()
        if self._member.has_rebalanced:
            self._apply_assignment()
        if self._snapshot_reader is not None:
            self._snapshot_reader.poll(timeout_ms=0)
        self._run_restore_step()
        self._apply_latest_snapshot()
        for task in self._tasks.values():
            records = task.take_records(fetched)
            if records:
                yield task.processor, records
            self._pause_full_queues(task)
        # Queued records are released by the end offsets of the other partitions, so request those more often.
        if time.monotonic() - self._end_offsets_requested_at >= (0.02 if self._has_queued_records else 1):
            self._report_lag(self._update_end_offsets())

    def send(self, processor: PartitionProcessor, results: list[Result]) -> None:
        self._publishers[processor.partition].send(results)

    def commit(self) -> None:
        if not self._tasks:
            return
        if self._member.has_rebalanced or not self._member.is_stable:
            raise RestartError("Cannot commit while the group is rebalancing")
        self._skip_transaction_markers()
        tasks = [task for task in self._tasks.values() if task.needs_commit]
        has_new_offsets = any(task.has_new_offsets for task in tasks)
        if tasks and self._non_transactional_writer is not None:  # Results must precede their offsets.
            self._non_transactional_writer.flush()
        group = self._consumer.group_metadata()
        run_concurrently([functools.partial(task.commit, group) for task in tasks])
        writers = [self._writers[task.processor.partition] for task in tasks]
        confirm_commits(writers, self._cluster, self._settings.group_id)
        if has_new_offsets:
            self._health.record_commit()

    # Partition assignment

    def _apply_assignment(self) -> None:
        """Close the tasks that were revoked, resume the retained ones, and begin to restore the new ones.

        A retained task keeps its state. If another member owned its processor in the meantime, its next commit fails.
        """
        self._member.has_rebalanced = False
        assigned = self._consumer.assignment()
        self._cluster.handle_new_partitions(assigned)
        assignment = self._group_partitions_by_processor(assigned)
        for processor_id in self._writers.keys() - assignment.keys():
            self._clients.close_client(self._writers.pop(processor_id).producer)
            self._tasks.pop(processor_id, None)
            self._publishers.pop(processor_id, None)
        self.processors = {processor_id: task.processor for processor_id, task in self._tasks.items()}
        self._stores.close_all_except(assignment.keys())
        for processor_id, task in self._tasks.items():
            task.resume(assignment[processor_id], self._consumer)
        self._restore_steps = self._restore_processors(assignment)

    def _group_partitions_by_processor(self, assigned: set[TopicPartition]) -> dict[int, list[TopicPartition]]:
        """Return the sources of each processor that has all input topics. Rows sort first, to win timestamp ties."""
        topics = self._settings.input_topics
        by_processor: dict[int, list[TopicPartition]] = {}
        for source in sorted(assigned, key=lambda source: (topics.index(source.topic), source.partition)):
            by_processor.setdefault(self._settings.serving_mode.get_processor_id(source.partition), []).append(source)
        self._unpaired_partitions = [sources[0] for sources in by_processor.values() if len(sources) < len(topics)]
        return {processor_id: sources for processor_id, sources in by_processor.items() if len(sources) >= len(topics)}

    def _restore_processors(self, assignment: dict[int, list[TopicPartition]]) -> Iterator[None]:
        """Restore in short steps, yielding after each so that the member keeps polling and other tasks keep running."""
        for processor_id, sources in assignment.items():
            if processor_id in self._tasks:
                continue
            if processor_id not in self._writers:
                self._writers[processor_id] = take_over_processor(processor_id, self._cluster, self._settings)
            yield from self._stores.open(processor_id, self._cluster, self._state_reader)
            self._start_task(processor_id, sources)
            yield
        partitions = {source.partition for sources in assignment.values() for source in sources}
        logger.info("Holding partitions %s.", sorted(partitions))

    def _run_restore_step(self) -> None:
        if self._restore_steps is None:
            return
        try:
            next(self._restore_steps)
        except StopIteration:
            self._restore_steps = None
            self._end_offsets_requested_at = 0

    def _start_task(self, processor_id: int, sources: list[TopicPartition]) -> None:
        store = self._stores[processor_id]
        writer = self._writers[processor_id]
        with self._health.track_work():
            processor = PartitionProcessor(processor_id, self._settings, self._initial_model, store)
        task = StreamTask(processor, store, writer, self._cluster, self._settings)
        task.start(sources, self._consumer)
        self._tasks[processor_id] = task
        self._publishers[processor_id] = ResultPublisher(
            processor, self._settings, self._non_transactional_writer or writer
        )
        self.processors = self.processors | {
            processor_id: processor
        }  # Copied, because other threads read the old dict.
        self._health.record_progress()

    # Snapshots for replicas

    def _wait_for_snapshot(self, stop: StopFlag) -> SnapshotReader:
        topic = self._settings.get_topic("snapshots")
        snapshot_reader = SnapshotReader(self._clients.open_consumer(), topic, self._health.record_progress)
        sources = self._cluster.get_partitions(self._settings.topic)
        rate_limited_logger = RateLimitedLogger()
        while snapshot_reader.model is None and not stop.is_set:
            rate_limited_logger.warn("Waiting for the learner's first snapshot in %s.", topic)
            snapshot_reader.poll(timeout_ms=500)
            if self._cluster.get_beginning_offsets(sources) == self._cluster.get_end_offsets(sources):
                self._health.record_commit()
        self._health.record_progress()
        return snapshot_reader

    def _apply_latest_snapshot(self) -> None:
        if self._snapshot_reader is not None and self._snapshot_reader.model is not None:
            for processor in self.processors.values():
                processor.models.set_snapshot(self._snapshot_reader.model)

    # Fetching

    @property
    def _has_queued_records(self) -> bool:
        return any(queue.records for task in self._tasks.values() for queue in task.queues.values())

    def _fetch_records(self) -> dict[TopicPartition, list[Any]]:
        timeout_ms = 20 if self._has_queued_records else 200
        try:
            return self._member.poll(timeout_ms if self._restore_steps is None else 0)
        except errors.OffsetOutOfRangeError as error:  # The restore determines whether records were lost.
            source, offset = next(iter(error.args[0].items()))
            raise RestartError(f"Offset {offset:,} is out of range for {format_partition(source)}") from None

    def _pause_full_queues(self, task: StreamTask) -> None:
        for source, queue in task.queues.items():
            if queue.is_full:
                self._consumer.pause(source)
            else:
                self._consumer.resume(source)

    def _get_position(self, source: TopicPartition) -> int:
        position = self._consumer.position(source, self._cluster.timeout_ms)
        if position is None:
            raise RestartError(f"The consumer has no position in {format_partition(source)}")
        return position

    def _skip_transaction_markers(self) -> None:
        """Advance the offsets of drained partitions past transaction markers, which have offsets but no records."""
        for task in self._tasks.values():
            for source, queue in task.queues.items():
                if not queue.records:
                    task.processor.offsets[source] = self._get_position(source)

    def _update_end_offsets(self) -> dict[int, int]:
        """Pass each partition's end offset to its queue, and return the lag of each processor."""
        self._end_offsets_requested_at = time.monotonic()
        sources = [source for task in self._tasks.values() for source in task.queues] + self._unpaired_partitions
        # The request is sent even without sources, because an empty `poll` does not prove that the brokers are up.
        end_offsets = self._cluster.get_end_offsets(sources or [TopicPartition(self._settings.topic, 0)])
        lags = dict.fromkeys(self._tasks, 0) | {
            source.partition: end_offsets[source] for source in self._unpaired_partitions
        }
        for processor_id, task in self._tasks.items():
            for source, queue in task.queues.items():
                position = self._get_position(source)
                queue.update_end_offset(self._end_offsets_requested_at, end_offsets[source], position)
                lags[processor_id] += max(0, end_offsets[source] - position) + len(queue.records)
        return lags

    def _report_lag(self, lags: dict[int, int]) -> None:
        if self._unpaired_partitions:
            message = "Not reading %s until topic and labels_topic have equal partition counts."
            self._unpaired_logger.warn(message, ", ".join(map(format_partition, self._unpaired_partitions)))
        if self._restore_steps is not None:
            return
        self._metrics.record_ready(lags)
        if not any(lags.values()) and not any(task.needs_commit for task in self._tasks.values()):
            self._health.record_commit()
