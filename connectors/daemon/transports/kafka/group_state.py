"""Access to a consumer group's checkpoints and offsets for `mbc-stream state`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from kafka import TopicPartition
from kafka.errors import KafkaError

from ...config import Settings
from ...health import Health
from ...modes import DEFAULT_MODEL_KEY
from ...processor import PartitionProcessor
from ...state.checkpoints import BlobStore
from .clients import ClientFactory
from .cluster import Cluster
from .record_writer import RecordWriter
from .snapshots import send_snapshot
from .topic_store import StoreCache, TopicStore
from .transaction_markers import confirm_commits, take_over_processor


@contextlib.contextmanager
def open_group_state(settings: Settings, *, writable: bool) -> Iterator[GroupState]:
    """Yield the state of the group in `settings`, converting Kafka errors to OSError.

    Reading does not affect a running daemon. With `writable`, a group that has members raises ValueError.
    """
    clients = ClientFactory(settings)
    health = Health(settings.stall_timeout)
    stores = StoreCache(settings, health)
    try:
        cluster = Cluster(settings, clients, health)
        if writable:
            _require_no_members(settings.group_id, cluster)
            cluster.prepare_topics()
        else:
            cluster.refresh_topics()
        yield GroupState(settings, clients, cluster, stores, writable)
    except KafkaError as error:
        raise OSError(f"Kafka: {error}") from None
    finally:
        stores.close_all_except([])
        clients.close_all(timeout=3)


class GroupState:
    """The checkpoint stores of a group. `cluster` provides the offsets of the group and of its sources."""

    def __init__(
        self, settings: Settings, clients: ClientFactory, cluster: Cluster, stores: StoreCache, writable: bool
    ) -> None:
        self.cluster = cluster
        self._settings = settings
        self._stores = stores
        self._is_writable = writable
        self._reader = clients.open_consumer()
        self._writers: dict[int, RecordWriter] = {}

    @property
    def partitions(self) -> list[int]:
        """The id of each processor."""
        partitions = self.cluster.get_partitions(self._settings.topic)
        return sorted({self._settings.serving_mode.get_processor_id(source.partition) for source in partitions})

    def get_sources(self, processor_id: int) -> list[TopicPartition]:
        sources = self.cluster.get_partitions(*self._settings.input_topics)
        return [
            source
            for source in sources
            if self._settings.serving_mode.get_processor_id(source.partition) == processor_id
        ]

    def open_store(self, processor_id: int) -> BlobStore:
        """Open the store of `processor_id`, at most once. With the setting `state`, this locks its directory."""
        partition = TopicPartition(self._settings.state_topic, processor_id)
        if not self._settings.state and partition not in self.cluster.get_partitions(partition.topic):
            return TopicStore(partition)
        if self._is_writable:
            self._writers[processor_id] = take_over_processor(processor_id, self.cluster, self._settings)
        for _ in self._stores.open(processor_id, self.cluster, self._reader):
            pass
        return self._stores[processor_id]

    def commit(self, processor: PartitionProcessor, offsets: Mapping[TopicPartition, int] | None = None) -> None:
        """Write a checkpoint and, for a learner, a snapshot. `offsets` replace those of `processor` and the group."""
        offsets = offsets or {}
        store = self._stores[processor.partition]
        writer = self._writers[processor.partition]
        for source, offset in offsets.items():
            processor.offsets[source] = offset
            processor.source_fingerprints[source] = self.cluster.topics[source.topic].id
        processor.write_checkpoint()
        if isinstance(store, TopicStore):
            store.publish_changes(writer.send)
        if self._settings.serving_mode.publishes_snapshots and DEFAULT_MODEL_KEY in processor.models.stored:
            send_snapshot(store.read(processor.models.stored[DEFAULT_MODEL_KEY].name), writer, self._settings)
        writer.commit(offsets, self._settings.group_id)
        confirm_commits([writer], self.cluster, self._settings.group_id)


def _require_no_members(group_id: str, cluster: Cluster) -> None:
    if cluster.has_members():
        raise ValueError(
            f"The group {group_id} has running members. Stop them first. "
            "One that was killed counts until its session_timeout has passed."
        )
