"""Hanging transactions on a real broker.

The daemon runs in this process. Its producer hides some partitions of one transaction from the coordinator, which
therefore writes no marker to them, as in KAFKA-20734.
"""

import contextlib

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import KafkaTimeoutError
from kafka.producer.transaction_manager import TransactionManager, TxnOffsetCommitHandler
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.metrics import Metrics
from mbc_connectors.daemon.model_factory import make_initial_model
from mbc_connectors.daemon.runner import StopFlag
from mbc_connectors.daemon.transports.kafka.kafka_service import serve_topics
from mbc_connectors.daemon.transports.kafka.threads import start_thread

import mbc_stream
from simulations.kafka.daemon import wait_until
from tests.integration.daemon.kafka_helpers import (
    ROWS,
    make_labelled_records,
    read_bodies,
    read_model_files,
    run_uninterrupted,
)

pytestmark = pytest.mark.slow

ROW_COUNT = 40


@pytest.fixture(autouse=True)
def disable_partition_verification(broker):
    """By default the broker rejects a write to a partition that the coordinator does not know of."""

    def set_verification(value):
        resource = ConfigResource(ConfigResourceType.BROKER, "0", {"transaction.partition.verification.enable": value})
        with broker.open_admin() as admin:
            admin.alter_configs([resource])
            wait_until(lambda: get_verification(admin, resource) == value)

    def get_verification(admin, resource):
        configs = admin.describe_configs([resource], config_filter="all")["broker"]["0"]
        return configs["transaction.partition.verification.enable"]["value"]

    set_verification("false")
    yield
    set_verification("true")


def commit(commit_transaction, fence):
    commit_transaction()


def crash_after_commit(commit_transaction, fence):
    commit_transaction()
    raise KafkaTimeoutError("Injected after the commit.")


def crash_before_commit(commit_transaction, fence):
    raise KafkaTimeoutError("Injected before the commit.")


def erase_outcome_after_commit(commit_transaction, fence):
    commit_transaction()
    fence()
    raise KafkaTimeoutError("Injected after the commit.")


def erase_outcome_after_abort(commit_transaction, fence):
    fence()
    raise KafkaTimeoutError("Injected after the abort.")


class HangInjector:
    """Hides `hidden_topics` in the first transaction that writes to `trigger_topic`, and ends it with `end`."""

    def __init__(self, settings, trigger_topic, hidden_topics, end):
        self.has_ended = False
        self._is_active = False
        self._settings = settings
        self._trigger_topic = trigger_topic
        self._hidden_topics = hidden_topics
        self._end = end

    def install(self, monkeypatch):
        add_partition = TransactionManager.maybe_add_partition_to_transaction
        send_offsets = TransactionManager.send_offsets_to_transaction
        commit_transaction = KafkaProducer.commit_transaction

        def patched_add_partition(manager, partition):
            if partition.topic == self._trigger_topic and not self.has_ended:
                self._is_active = True
                # The coordinator must know of some partition, or it has no transaction to end.
                add_partition(manager, TopicPartition(self._settings.get_topic("drifts"), 0))
            if self._is_active and partition.topic in self._hidden_topics:
                manager._partitions_in_transaction.add(partition)
            add_partition(manager, partition)

        def patched_send_offsets(manager, offsets, group):
            if not self._is_active or "__consumer_offsets" not in self._hidden_topics:
                return send_offsets(manager, offsets, group)
            handler = TxnOffsetCommitHandler(manager, group, offsets, None)
            manager._pending_txn_offset_commits.update(offsets)
            manager._enqueue_request(handler)
            return handler.result

        def patched_commit_transaction(producer):
            if not self._is_active:
                return commit_transaction(producer)
            self._is_active = False
            self.has_ended = True
            return self._end(lambda: commit_transaction(producer), self._fence)

        monkeypatch.setattr(TransactionManager, "maybe_add_partition_to_transaction", patched_add_partition)
        monkeypatch.setattr(TransactionManager, "send_offsets_to_transaction", patched_send_offsets)
        monkeypatch.setattr(KafkaProducer, "commit_transaction", patched_commit_transaction)

    def _fence(self):
        transactional_id = f"{self._settings.group_id}.0"
        with KafkaProducer(bootstrap_servers=self._settings.brokers[0], transactional_id=transactional_id) as producer:
            producer.init_transactions()


@contextlib.contextmanager
def run_daemon(settings):
    mbc_stream.compile_kernels()  # Compiling in the daemon would exceed the timeouts.
    stop = StopFlag()
    metrics = Metrics()
    daemon = start_thread(lambda: serve_topics(settings, make_initial_model(settings), metrics, stop))
    try:
        yield
    finally:
        stop.set()
        daemon.result()


def make_settings(broker, topic, checkpoint_interval):
    return Settings(
        brokers=(broker.address,),
        topic=topic,
        window=300,
        exactly_once=True,
        commit_interval=0.2,
        checkpoint_interval=checkpoint_interval,
        client_options={"request_timeout_ms": "5000"},
    )


def wait_until_committed(broker, settings, expected_offset):
    """Wait until the group's offset is `expected_offset` and is not held back by an open transaction."""
    options = {"group_id": settings.group_id, "isolation_level": "read_committed", "enable_auto_commit": False}
    with KafkaConsumer(bootstrap_servers=broker.address, **options) as consumer:
        source = TopicPartition(settings.topic, 0)
        wait_until(lambda: consumer.committed(source, timeout_ms=30_000) == expected_offset)


def assert_equal_to_uninterrupted_run(broker, settings):
    model_file, results = run_uninterrupted(broker.read_records(settings.topic))
    predictions = [result for result in results if result["kind"] == "prediction"]
    assert read_bodies(broker, settings.get_topic("predictions")) == predictions
    assert read_model_files(broker, settings.group_id) == {"": model_file}


@pytest.mark.parametrize(
    ("end", "hanging"),
    [
        (commit, "results"),
        (commit, "offsets"),
        (crash_after_commit, "results"),
        (crash_after_commit, "offsets"),
        (crash_before_commit, "results"),
        (crash_before_commit, "offsets"),
        (erase_outcome_after_commit, "results"),
        (erase_outcome_after_abort, "results and offsets"),
    ],
)
def test_hanging_results_or_offsets_are_neither_lost_nor_duplicated(broker, topic, monkeypatch, end, hanging):
    broker.create_topic(topic)
    settings = make_settings(broker, topic, checkpoint_interval=1000)
    topics = {"results": settings.get_topic("predictions"), "offsets": "__consumer_offsets"}
    injector = HangInjector(settings, topics["results"], [topics[name] for name in hanging.split(" and ")], end)
    injector.install(monkeypatch)
    broker.write_records(topic, make_labelled_records(ROWS[:ROW_COUNT]))
    with run_daemon(settings):
        wait_until(lambda: injector.has_ended)
        # No further input arrives, so no later transaction supplies the markers by chance.
        wait_until_committed(broker, settings, ROW_COUNT)
        wait_until(lambda: len(broker.read_records(topics["results"])) >= ROW_COUNT, interval=0.2)
        # A later commit must not expose aborted results.
        broker.write_records(topic, make_labelled_records(ROWS[ROW_COUNT : 2 * ROW_COUNT], ROW_COUNT))
        wait_until_committed(broker, settings, 2 * ROW_COUNT)
    assert_equal_to_uninterrupted_run(broker, settings)


@pytest.mark.parametrize("end", [crash_after_commit, crash_before_commit])
def test_daemon_resumes_after_a_hanging_checkpoint(broker, topic, monkeypatch, end):
    broker.create_topic(topic)
    settings = make_settings(broker, topic, checkpoint_interval=0.2)
    injector = HangInjector(settings, settings.state_topic, [settings.state_topic, "__consumer_offsets"], end)
    with run_daemon(settings):
        wait_until_committed(broker, settings, 0)
        injector.install(monkeypatch)
        broker.write_records(topic, make_labelled_records(ROWS[:ROW_COUNT]))
        wait_until(lambda: injector.has_ended)
        broker.write_records(topic, make_labelled_records(ROWS[ROW_COUNT : 2 * ROW_COUNT], ROW_COUNT))
        wait_until_committed(broker, settings, 2 * ROW_COUNT)
    assert_equal_to_uninterrupted_run(broker, settings)
