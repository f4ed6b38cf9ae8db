import collections
import contextlib
import io
import itertools
import random
import signal
import time

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, ScramMechanism, UserScramCredentialUpsertion
from mbc_connectors.daemon.transports.kafka.topic_store import CHUNK_BYTES

from mbc_stream import MBC
from simulations.kafka.daemon import wait_until
from tests.helpers import make_ticket_rows, serialize_learned_state, serialize_model
from tests.integration.daemon.kafka_helpers import (
    ROWS,
    RecordProducerThread,
    assert_matches_uninterrupted_run,
    compute_learned_state,
    make_labelled_records,
    make_record,
    read_bodies,
    read_learned_row_count,
    read_learned_states,
    read_model_files,
    stop_after_records,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def labels_topic_settings(broker, topic):
    for name in (topic, f"{topic}-labels"):
        broker.create_topic(name, 2)
    return {"labels_topic": f"{topic}-labels", "merge_wait": 1}


def wait_until_checkpoint_has_rows(broker, topic):
    wait_until(lambda: read_learned_row_count(broker, topic), interval=0.5)


def wait_until_next_commit(broker, topic):
    """Return as soon as the daemon starts to write a checkpoint, so that its transaction is in progress."""
    partitions = [TopicPartition(f"mbc-stream.{topic}.state", partition) for partition in (0, 1)]
    with KafkaConsumer(bootstrap_servers=broker.address) as consumer:
        end_offsets = consumer.end_offsets(partitions)
        wait_until(lambda: consumer.end_offsets(partitions) != end_offsets, interval=0.005)


@pytest.mark.parametrize("exactly_once", [False, True])
def test_kills_outage_and_rebalance_match_an_uninterrupted_run(
    broker, topic, start_member, labels_topic_settings, exactly_once
):
    settings = labels_topic_settings | {"exactly_once": exactly_once}
    if exactly_once:
        settings["client_options"] = "request_timeout_ms=8000"
    producer_thread = RecordProducerThread(broker, topic)
    rng = random.Random(exactly_once)

    with contextlib.closing(start_member(**settings).wait_until_processing()):  # Killed after a checkpoint.
        wait_until_checkpoint_has_rows(broker, topic)
    with contextlib.closing(start_member(**settings).wait_until_processing()):  # Killed during a checkpoint.
        wait_until_next_commit(broker, topic)
    with contextlib.closing(start_member(**settings)) as daemon:  # Killed while it joins or restores.
        wait_until(lambda: daemon.get("/healthz")[0])
        time.sleep(rng.uniform(0.2, 2.2))
    with contextlib.closing(start_member(**settings).wait_until_processing()):  # Killed at a random time.
        time.sleep(rng.uniform(0.2, 1.4))

    daemon = start_member(**settings).wait_until_processing()
    with producer_thread.lock:
        producer_thread.producer.flush()
        wait_until_next_commit(broker, topic)  # The records that were just flushed are still to be checkpointed.
        broker.close()
        wait_until(lambda: daemon.get("/readyz")[0] == 503)
        assert daemon.get("/healthz")[0] == 200
        if exactly_once:  # Only this run waits for the outage to force a restore.
            wait_until(lambda: daemon.get_metric("mbc_reconnections_total"))
        broker.start()
        daemon.wait_until_ready()
        producer_thread.producer.close()
        producer_thread.producer = KafkaProducer(bootstrap_servers=broker.address)

    second = start_member(**settings)
    wait_until(lambda: second.get_metric("mbc_records_total") > 300)
    assert second.stop() == 0
    assert_matches_uninterrupted_run(broker, topic, producer_thread, daemon, exactly_once)


@pytest.mark.parametrize("exactly_once", [False, True])
def test_suspended_member_cannot_corrupt_its_successor(
    broker, topic, start_member, labels_topic_settings, exactly_once
):
    settings = labels_topic_settings | {"exactly_once": exactly_once}
    producer_thread = RecordProducerThread(broker, topic)
    frozen = start_member(**settings).wait_until_processing()
    wait_until_checkpoint_has_rows(broker, topic)
    frozen.process.send_signal(signal.SIGSTOP)
    successor = start_member(**settings)
    wait_until(lambda: successor.get_metric("mbc_records_total") > 800)
    frozen.process.send_signal(signal.SIGCONT)
    previous_count = frozen.get_metric("mbc_records_total")
    wait_until(lambda: frozen.get_metric("mbc_records_total") > previous_count + 200)
    assert successor.stop() == 0
    assert_matches_uninterrupted_run(broker, topic, producer_thread, frozen, exactly_once)


def test_fenced_owner_cannot_write_a_checkpoint(broker, topic, start_member):
    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(ROWS[:50]))
    stale = start_member(checkpoint_interval=1000)
    wait_until(lambda: len(broker.read_records(f"{topic}.predictions")) == 50)
    with KafkaProducer(bootstrap_servers=broker.address, transactional_id=f"mbc-stream.{topic}.0") as new_owner:
        new_owner.init_transactions()
    stale.stop()
    assert read_model_files(broker, f"mbc-stream.{topic}") == {}


def test_catching_up_with_a_small_join_buffer_loses_no_label(broker, topic, start_member):
    rng = random.Random(0)
    # Noise does not compress, so the checkpoint takes more than one chunk.
    rows = [(x | {f"noise{j}": rng.random() for j in range(60)}, y) for x, y in ROWS[:2500]]
    for name in (topic, "late-" + topic):
        broker.create_topic(name)
    broker.write_records(topic, [make_record(timestamp_ms=10 + 2 * i, id=i, x=x) for i, (x, _) in enumerate(rows)])
    broker.write_records(
        "late-" + topic, [make_record(timestamp_ms=19 + 2 * i, id=i, y=y) for i, (_, y) in enumerate(rows)]
    )
    stop_after_records(
        start_member(labels_topic="late-" + topic, max_waiting=10, expiry=0.05, window=5000), 2 * len(rows)
    )
    model = MBC()
    for index in range(len(rows) + 4):  # By their timestamps, the labels are four rows late.
        if index < len(rows):
            model.predict_one(rows[index][0])
        if index >= 4:
            model.learn_one(*rows[index - 4])
    assert len(serialize_model(model)) > CHUNK_BYTES
    assert read_learned_states(broker, f"mbc-stream.{topic}") == {"": serialize_learned_state(model)}
    restored_model = MBC.load(io.BytesIO(read_model_files(broker, f"mbc-stream.{topic}")[""]))
    events = {body["number"]: body for body in read_bodies(broker, f"{topic}.drifts")}
    assert restored_model.drifts
    assert all(event.to_json().items() <= events[event.number].items() for event in restored_model.drifts)


def test_invalid_records_become_dead_letters_with_their_offsets(broker, topic, start_member):
    broker.create_topic(topic)
    bad = [{"value": b"\xff{"}, {"value": None, "key": b"k"}, {"value": b'"' + b"\x01" * 1_000_100}]
    broker.write_records(topic, [*bad, *make_labelled_records(ROWS[:5])])
    stop_after_records(start_member(), 8)
    dead_letters = read_bodies(broker, f"{topic}.dead-letters")
    assert [(body["offset"], body["truncated"]) for body in dead_letters] == [
        (0, False),
        (2, True),
    ]  # 1 is a tombstone.
    assert [record.key.decode() for record in broker.read_records(f"{topic}.predictions")] == [
        f"{topic}/0/{i}" for i in range(3, 8)
    ]
    assert read_learned_states(broker, f"mbc-stream.{topic}") == {"": compute_learned_state(ROWS[:5])}


def test_corrupt_checkpoint_falls_back_without_duplicate_results(broker, topic, start_member):
    broker.create_topic(topic)
    for first_id in (0, 100, 200):
        broker.write_records(topic, make_labelled_records(ROWS[first_id : first_id + 100], first_id))
        if first_id == 200:
            names = [
                record.key
                for record in broker.read_records(f"mbc-stream.{topic}.state")
                if record.key.startswith(b"model")
            ]
            newest = max(names, key=lambda name: int(name.split(b"-")[2].split(b".")[0]))
            broker.write_records(f"mbc-stream.{topic}.state", [{"key": newest, "value": b"damage"}])
        daemon = start_member(exactly_once=True, checkpoint_interval=1000)
        stop_after_records(daemon, 200 if first_id == 200 else 100)
    assert "is corrupt" in daemon.log_path.read_text()
    assert read_learned_states(broker, f"mbc-stream.{topic}") == {"": compute_learned_state(ROWS[:300])}
    assert [body["id"] for body in read_bodies(broker, f"{topic}.predictions")] == list(range(300))


@pytest.mark.parametrize("loss", ["records", "topic"])
def test_deleted_records_are_fatal_without_skip_lost(broker, topic, start_member, loss):
    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(ROWS[:10]))
    stop_after_records(start_member(), 10)
    with broker.open_admin() as admin:
        if loss == "topic":
            admin.delete_topics([topic])
            wait_until(lambda: topic not in admin.list_topics())
            broker.create_topic(topic)
        broker.write_records(topic, make_labelled_records(ROWS[10:30]))
        if loss == "records":
            admin.delete_records({TopicPartition(topic, 0): 15})
    daemon = start_member()
    assert daemon.wait_for_exit() == 1
    assert "no longer holds offset 10" in daemon.log_path.read_text()
    remaining_rows = ROWS[15:30] if loss == "records" else ROWS[10:30]
    stop_after_records(start_member(skip_lost=True), len(remaining_rows))
    assert read_learned_states(broker, f"mbc-stream.{topic}") == {"": compute_learned_state(ROWS[:10] + remaining_rows)}


def test_models_by_key_survive_eviction_restarts_and_compaction(broker, topic, start_member):
    broker.create_topic(topic)
    keys = itertools.cycle("aabcdbe")
    rows = collections.defaultdict(list)
    for first_id in (0, 100, 200):
        batch = [(next(keys), row) for row in ROWS[first_id : first_id + (100 if first_id < 200 else 2)]]
        broker.write_records(topic, [make_record(key=key.encode(), x=x, y=y) for key, (x, y) in batch])
        for key, row in batch:
            rows[key].append(row)
        stop_after_records(start_member(mode="key", max_models=2), len(batch))
        if first_id == 100:
            state = f"mbc-stream.{topic}.state"
            compact_topic(broker, state)
    expected = {key: compute_learned_state(rows[key]) for key in rows}
    assert read_learned_states(broker, f"mbc-stream.{topic}", mode="key") == expected


def compact_topic(broker, topic):
    def has_duplicate_keys():
        broker.write_records(topic, [{"key": b"filler/0", "value": None}])
        keys = [record.key for record in broker.read_records(topic) if record.key != b"filler/0"]
        return len(keys) > len(set(keys))

    assert has_duplicate_keys()
    with broker.open_admin() as admin:
        admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {"segment.ms": "100"})])
    wait_until(lambda: not has_duplicate_keys())


def test_new_group_with_a_state_directory_starts_at_the_latest_offset(broker, topic, start_member, tmp_path):
    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(ROWS[:10]))
    assert start_member(state="kept", start="latest").wait_until_ready().stop() == 0
    broker.write_records(topic, make_labelled_records(ROWS[10:30]))
    stop_after_records(start_member(state="kept", start="latest"), 20)
    (path,) = (tmp_path / "kept" / "0").glob("*.mbc")
    assert serialize_learned_state(MBC.load(path)) == compute_learned_state(ROWS[10:30])


@pytest.mark.parametrize("mechanism", [None, "PLAIN", "SCRAM-SHA-512"])
def test_tls_and_sasl_authenticate_without_exposing_the_password(broker, topic, start_member, mechanism):
    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(make_ticket_rows(20)))
    protocol = "SASL_SSL" if mechanism else "SSL"
    certificate_directory = broker.directory
    settings = {
        "brokers": broker.addresses[protocol],
        "security_protocol": protocol,
        "ssl_cafile": certificate_directory / "cert.pem",
    }
    if mechanism:
        with broker.open_admin() as admin:
            credential = UserScramCredentialUpsertion("me", ScramMechanism.SCRAM_SHA_512, password="s3cret")
            admin.alter_user_scram_credentials([credential])
        settings |= {"sasl_mechanism": mechanism, "sasl_username": "me"}
        misconfigured_daemon = start_member(**settings, environment={"MBC_SERVE_SASL_PASSWORD": "not-s3cret"})
        wait_until(lambda: "sasl_password" in misconfigured_daemon.log_path.read_text())
        settings["environment"] = {"MBC_SERVE_SASL_PASSWORD": "s3cret"}
    else:
        misconfigured_daemon = start_member(**settings | {"ssl_cafile": False})
        wait_until(lambda: "certificate verify failed" in misconfigured_daemon.log_path.read_text())
        settings |= {
            "ssl_certfile": certificate_directory / "cert.pem",
            "ssl_keyfile": certificate_directory / "key.pem",
        }
    assert misconfigured_daemon.get("/readyz")[0] == 503
    daemon = start_member(**settings)
    wait_until(lambda: len(broker.read_records(f"{topic}.predictions")) == 20)
    assert all(
        "s3cret" not in process.log_path.read_text() + process.get("/metrics")[1]
        for process in (daemon, misconfigured_daemon)
    )


@pytest.mark.parametrize(
    ("partition_counts", "settings", "message"),
    [
        ({}, {}, "does not exist or is not readable"),
        ({"{}": 2, "{}-y": 1}, {"labels_topic": "{}-y"}, "must have 2 partitions"),
        ({"{}": 1, "mbc-stream.{}.state": 1}, {}, "needs cleanup.policy=compact"),
    ],
)
def test_missing_or_misconfigured_topic_is_fatal(broker, topic, start_member, partition_counts, settings, message):
    for name, partitions in partition_counts.items():
        broker.create_topic(name.format(topic), partitions)
    daemon = start_member(**{key: value.format(topic) for key, value in settings.items()})
    assert daemon.wait_for_exit() == 1
    assert message in daemon.log_path.read_text().splitlines()[-1]
