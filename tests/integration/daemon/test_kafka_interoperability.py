"""Interoperability with other Kafka clients and administrative tools."""

import base64
import contextlib
import json
import random
import time

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.net.sasl.oauth import AbstractTokenProvider
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.health import Health
from mbc_connectors.daemon.transports.kafka.clients import ClientFactory
from mbc_connectors.daemon.transports.kafka.cluster import Cluster

from simulations.kafka.broker import JAR_DIRECTORY
from simulations.kafka.daemon import wait_until
from tests.integration.daemon.kafka_helpers import (
    ROWS,
    make_labelled_records,
    make_record,
    read_bodies,
    read_learned_row_count,
    stop_after_records,
)

pytestmark = pytest.mark.slow


def test_every_codec_is_read_and_client_options_and_topic_configs_take_effect(broker, topic, start_member):
    broker.create_topic(topic)
    for index, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        broker.write_records(topic, make_labelled_records(ROWS[:50], first_id=50 * index), compression_type=codec)
    settings = {"topic_configs": "compression.type=lz4", "client_options": "compression.type=zstd,client_id=mine"}
    daemon = start_member(**settings).wait_until_ready()
    with broker.open_admin() as admin:
        (group_member,) = admin.describe_groups([f"mbc-stream.{topic}"])[f"mbc-stream.{topic}"]["members"]
        state = ConfigResource(ConfigResourceType.TOPIC, f"mbc-stream.{topic}.state")
        assert admin.describe_configs([state])["topic"][state.name]["compression.type"]["value"] == "lz4"
    assert group_member["client_id"] == "mine"
    stop_after_records(daemon, 200)

    broker.write_records(topic, make_labelled_records(ROWS[:10], first_id=200))
    stop_after_records(start_member(**settings), 10)
    assert [body["id"] for body in read_bodies(broker, f"{topic}.predictions")] == list(range(210))
    assert read_learned_row_count(broker, topic) == 210


def test_results_carry_the_key_headers_and_timestamp_of_their_input(broker, topic, start_member):
    broker.create_topic(topic, configs={"message.timestamp.after.max.ms": str(2**62)})
    x, _ = ROWS[0]
    trace = [("trace", b"7"), ("twice", b"a"), ("twice", b"b")]
    next_year = int(1000 * time.time()) + 365 * 86_400_000
    inputs = [
        make_record(timestamp_ms=123_456, key=b"\xffkey", x=x) | {"headers": [("__TypeId__", b"Ticket"), *trace]},
        make_record(timestamp_ms=next_year, x=x),
        {"value": b"not JSON", "key": b"bad", "timestamp_ms": 99, "headers": trace},
        {"value": b"\x01" * 100_000, "headers": [("huge", b"h" * 900_000)]},
    ]
    broker.write_records(topic, inputs)
    daemon = start_member()
    wait_until(lambda: daemon.get_metric("mbc_losses_total", cause="headers_dropped") == 1)
    assert daemon.stop() == 0

    prediction, future_prediction = broker.read_records(f"{topic}.predictions")
    dead_letter, oversized_dead_letter = broker.read_records(f"{topic}.dead-letters")
    assert (prediction.key.decode(), prediction.timestamp) == (f"{topic}/0/0", 123_456)
    assert prediction.headers == [*trace, ("mbc-input-key", b"\xffkey")]
    assert future_prediction.headers == [] and future_prediction.timestamp <= 1000 * time.time()
    assert (dead_letter.timestamp, dead_letter.headers) == (99, [*trace, ("mbc-input-key", b"bad")])
    assert oversized_dead_letter.headers == []
    assert "went without their input's headers: 1" in daemon.log_path.read_text()


@pytest.mark.parametrize("exactly_once", [False, True])
def test_permanent_error_exits_with_its_cause(broker, topic, start_member, exactly_once):
    broker.create_topic(topic)
    broker.create_topic(f"{topic}.dead-letters", configs={"max.message.bytes": "1000"})
    broker.write_records(topic, [{"value": b"?" * 2000}])
    daemon = start_member(exactly_once=exactly_once)
    assert daemon.wait_for_exit() == 1
    assert "MessageSizeTooLargeError" in daemon.log_path.read_text().splitlines()[-1]


def test_throttled_restore_completes_without_leaving_the_group(broker, topic, start_member):
    broker.create_topic(topic)
    state = f"mbc-stream.{topic}.state"
    broker.create_topic(state, configs={"cleanup.policy": "compact"})
    noise = random.Random(0).randbytes(900_000)
    broker.write_records(state, [{"key": b"outdated/0", "value": value} for value in [noise] * 7 + [None]])
    broker.write_records(topic, make_labelled_records(ROWS[:20]))
    broker.set_quota(topic, "consumer_byte_rate=400000")
    daemon = start_member(client_options=f"client_id={topic},max_poll_interval_ms=3000,request_timeout_ms=5000")

    def is_restored():
        assert daemon.get("/healthz")[0] != 503
        return daemon.get_metric("mbc_records_total") == 20

    wait_until(is_restored)
    log = daemon.log_path.read_text()
    assert "throttled" in log
    assert "poll timeout" not in log and "Restoring the checkpoints" not in log
    assert daemon.stop() == 0


def test_external_offset_reset_is_fatal_until_accepted_or_reverted(broker, topic, start_member, command):
    source = TopicPartition(topic, 0)

    def reset_group_offset(offset):
        with broker.open_admin() as admin:
            admin.alter_group_offsets(f"mbc-stream.{topic}", {source: OffsetAndMetadata(offset, "", -1)})

    def assert_start_fails(effect):
        daemon = start_member()
        assert daemon.wait_for_exit() == 1
        assert f"{effect}, run `mbc-stream state offsets --to group`" in daemon.log_path.read_text()

    def move_offsets(target):
        command("state", "offsets", "--to", target, "--brokers", broker.address, "--topic", topic)

    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(ROWS[:20]))
    reset_group_offset(5)  # Without a checkpoint, there is nothing to contradict.
    stop_after_records(start_member(), 15)

    reset_group_offset(10)
    assert_start_fails("learns records a second time")
    move_offsets("checkpoint")
    broker.write_records(topic, make_labelled_records(ROWS[20:50], first_id=20))
    reset_group_offset(40)
    assert_start_fails("skips records")
    move_offsets("group")
    stop_after_records(start_member(), 10)
    assert [body["id"] for body in read_bodies(broker, f"{topic}.predictions")] == [*range(5, 20), *range(40, 50)]
    assert read_learned_row_count(broker, topic) == 25


class UnsignedTokens(AbstractTokenProvider):
    def token(self):
        parts = [{"alg": "none"}, {"sub": "me", "exp": time.time() + 3600}]
        return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def test_custom_token_provider_authenticates(broker, topic, start_member):
    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(ROWS[:20]))
    daemon = start_member(
        brokers=broker.addresses["SASL_SSL"],
        security_protocol="SASL_SSL",
        ssl_cafile=broker.directory / "cert.pem",
        sasl_mechanism="OAUTHBEARER",
        client_options="sasl_oauth_token_provider=tests.integration.daemon.test_kafka_interoperability:UnsignedTokens",
        environment={"PYTHONPATH": str(JAR_DIRECTORY.parent)},
    )
    stop_after_records(daemon, 20)
    assert UnsignedTokens().token().partition(".")[0] not in daemon.log_path.read_text()


def test_offset_queries_succeed_with_partial_leader_metadata(broker, topic):
    sources = [TopicPartition(f"{topic}-{index}", 0) for index in range(4)]
    for source in sources:
        broker.create_topic(source.topic)
        broker.write_records(source.topic, [make_record(timestamp_ms=10), make_record(timestamp_ms=20)])
    settings = Settings(brokers=(broker.address,), topic=sources[0].topic)
    clients = ClientFactory(settings)
    with contextlib.ExitStack() as stack:
        stack.callback(clients.close_all)
        cluster = Cluster(settings, clients, Health(stall_timeout=60))
        assert cluster.get_end_offsets(sources[:1]) == dict.fromkeys(sources[:1], 2)
        assert cluster.get_end_offsets(sources[:2]) == dict.fromkeys(sources[:2], 2)
        assert cluster.get_beginning_offsets(sources[:3]) == dict.fromkeys(sources[:3], 0)
        assert cluster.get_offsets_for_timestamp(sources, 15) == dict.fromkeys(sources, 1)


@pytest.mark.parametrize(("start", "expected_row_count"), [("earliest", 30), ("latest", 10)])
def test_lost_checkpoints_log_a_warning_without_duplicate_results(
    broker, topic, start_member, start, expected_row_count
):
    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(ROWS[:20]))
    stop_after_records(start_member(state="elsewhere"), 20)
    broker.write_records(topic, make_labelled_records(ROWS[20:30], first_id=20))
    daemon = start_member(start=start)
    stop_after_records(daemon, expected_row_count)
    assert f"WARNING No checkpoint covers partition 0 of {topic}" in daemon.log_path.read_text()
    assert [body["id"] for body in read_bodies(broker, f"{topic}.predictions")] == list(range(30))
    assert read_learned_row_count(broker, topic) == expected_row_count
