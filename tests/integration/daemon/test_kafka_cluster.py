"""Failover in a cluster of three brokers."""

import random

import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from simulations.kafka.broker import run_cluster
from simulations.kafka.daemon import wait_until
from tests.integration.daemon.kafka_helpers import (
    ROWS,
    make_labelled_records,
    make_record,
    read_bodies,
    read_model_files,
    run_uninterrupted,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def brokers(jars, tmp_path):
    with run_cluster(tmp_path) as brokers:
        yield brokers


def has_uncommitted_chunks(address, partition):
    """Return whether `partition` has more than one record in an open transaction."""
    end_offsets = []
    for level in ("read_uncommitted", "read_committed"):
        with KafkaConsumer(bootstrap_servers=address, isolation_level=level) as consumer:
            end_offsets.append(consumer.end_offsets([partition])[partition])
    written, committed = end_offsets
    return written > committed + 1


def test_state_leader_failure_during_a_checkpoint_loses_nothing(brokers, topic, start_daemon, command):
    brokers[0].create_topic(topic, replication_factor=3)
    brokers[0].set_quota("slowed", "producer_byte_rate=500000")  # Slows the checkpoint for the failure to hit it.
    assert "no checkpoint" in command("state", "show", "--brokers", brokers[0].address, "--topic", topic)
    daemon = start_daemon(
        brokers=",".join(broker.address for broker in brokers),
        topic=topic,
        window=300,
        checkpoint_interval=3,
        exactly_once=True,
        client_options="client_id=slowed,request_timeout_ms=15000",
    ).wait_until_ready()
    state = TopicPartition(f"mbc-stream.{topic}.state", 0)
    with brokers[0].open_admin() as admin:
        for description in admin.describe_topics([f"{topic}.predictions", state.topic]):
            assert len(description["partitions"][0]["replica_nodes"]) == 3
            resource = ConfigResource(ConfigResourceType.TOPIC, description["name"])
            assert admin.describe_configs([resource])["topic"][resource.name]["min.insync.replicas"]["value"] == "2"
        leader = brokers[admin.describe_topics([state.topic])[0]["partitions"][0]["leader_id"]]
    survivor = next(broker for broker in brokers if broker is not leader)

    # Buffered rows with an incompressible field make the checkpoint large.
    rng = random.Random(0)
    unlabelled_records = [make_record(id=i, x=ROWS[i][0], noise=rng.randbytes(100_000).hex()) for i in range(150)]
    records = [*make_labelled_records(ROWS[150:650], first_id=150), *unlabelled_records]
    survivor.write_records(topic, records)
    wait_until(lambda: has_uncommitted_chunks(survivor.address, state))
    leader.close()
    survivor.set_quota("slowed", "producer_byte_rate=100000000")

    labels = [make_record(id=i, y=ROWS[i][1]) for i in range(150)]
    survivor.write_records(topic, labels + make_labelled_records(ROWS[650:700], first_id=650))
    model_file, results = run_uninterrupted(survivor.read_records(topic))
    predictions = [body for body in results if body["kind"] == "prediction"]
    # The state topic is slow to read, so it is polled only once the results are complete.
    wait_until(lambda: len(survivor.read_records(f"{topic}.predictions")) >= len(predictions), 300, interval=2)
    wait_until(lambda: read_model_files(survivor, f"mbc-stream.{topic}") == {"": model_file}, interval=2)
    assert daemon.stop() == 0
    assert len(predictions) == 700
    assert read_bodies(survivor, f"{topic}.predictions") == predictions
