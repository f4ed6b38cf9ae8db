"""An in-memory substitute for the Kafka clients that a task uses. Each topic has one partition."""

import json
from types import SimpleNamespace

from kafka import OffsetAndMetadata, TopicPartition
from mbc_connectors.daemon.health import Health
from mbc_connectors.daemon.model_factory import make_initial_model
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.records import Record
from mbc_connectors.daemon.transports.kafka.cluster import TopicMetadata
from mbc_connectors.daemon.transports.kafka.record_writer import RecordWriter
from mbc_connectors.daemon.transports.kafka.task import StreamTask
from mbc_connectors.daemon.transports.kafka.topic_store import StoreCache


class FakeKafka:
    """The broker, the producer and the consumer in one."""

    def __init__(self):
        self.topics = {}
        self.positions = {}
        self.group_offsets = {}
        self.group_offset_metadata = {}

    def append(self, topic, key, value):
        records = self.topics.setdefault(topic, [])
        offset = len(records)
        records.append(Record(topic, 0, offset, 1000 * offset, key, value))

    def send(self, topic, value, key, *others):
        self.append(topic, key, value)
        return SimpleNamespace(add_errback=lambda callback: None, value=self.topics[topic][-1])

    def send_offsets_to_transaction(self, positions, group_metadata):
        for source, position in positions.items():
            self.group_offsets[source.topic] = position.offset
            self.group_offset_metadata[source.topic] = position.metadata

    def committed(self, source, metadata, timeout_ms):
        if source.topic not in self.group_offsets:
            return None
        return OffsetAndMetadata(self.group_offsets[source.topic], self.group_offset_metadata.get(source.topic, ""), -1)

    def beginning_offsets(self, sources):
        return dict.fromkeys(sources, 0)

    def end_offsets(self, sources):
        return {source: len(self.topics.get(source.topic, [])) for source in sources}

    def seek(self, source, offset):
        self.positions[source] = offset

    def position(self, source, timeout):
        return self.positions[source]

    def assign(self, sources):
        (self.assigned,) = sources

    def poll(self, timeout_ms):
        return {self.assigned: self.fetch_records(self.assigned)}

    def fetch_records(self, source):
        records = self.topics[source.topic][self.positions[source] :]
        self.positions[source] += len(records)
        return records

    def _do_nothing(self, *arguments):
        pass

    group_metadata = begin_transaction = commit_transaction = flush = resume = _do_nothing


def run_task(kafka, settings):
    """Restore, process the remaining records and write a checkpoint. Return the processor and its results."""
    cluster = SimpleNamespace(
        topics={
            name: TopicMetadata(partition_count=1, id=f"id-of-{name}")
            for name in (settings.topic, settings.state_topic)
        },
        timeout_ms=1000,
        get_beginning_offsets=kafka.beginning_offsets,
        get_end_offsets=kafka.end_offsets,
    )
    health = Health(settings.stall_timeout)
    stores = StoreCache(settings, health)
    list(stores.open(0, cluster, kafka))
    processor = PartitionProcessor(0, settings, make_initial_model(settings), stores[0])
    task = StreamTask(
        processor, stores[0], RecordWriter(kafka, health, timeout=10, is_transactional=True), cluster, settings
    )
    source = TopicPartition(settings.topic, 0)
    task.start([source], kafka)
    results = processor.process_batch(kafka.fetch_records(source))
    processor.write_checkpoint()
    task.commit(group=None)
    return task.processor, [json.loads(result.body) for result in results]
