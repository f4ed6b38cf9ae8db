"""A learner and its replicas."""

import random
import time

import pytest

from mbc_stream import MBC
from simulations.kafka.daemon import wait_until
from tests.helpers import run_prequential, train_model
from tests.integration.daemon.kafka_helpers import (
    ROWS,
    RecordProducerThread,
    make_labelled_records,
    make_record,
    read_bodies,
    read_in_timestamp_order,
    read_learned_row_count,
    read_model_files,
    run_uninterrupted,
)

pytestmark = pytest.mark.slow


def test_replicas_predict_with_the_learners_newest_model(broker, topic, start_member):
    broker.create_topic(topic, 3)
    queries = f"{topic}-queries"
    broker.create_topic(queries, 2)
    replica = {"mode": "replica", "topic": queries, "snapshots_topic": f"{topic}.snapshots"}
    broker.write_records(queries, [make_record(i % 2, id=i, x=x) for i, (x, _) in enumerate(ROWS[:20])])
    broker.write_records(topic, [make_record(i % 3, 1 + i, x=x, y=y) for i, (x, y) in enumerate(ROWS[:600])])
    replicas = [start_member(**replica), start_member(**replica)]
    learner = start_member(mode="learner").wait_until_ready()
    wait_until(lambda: len(broker.read_records(f"{queries}.predictions")) >= 20)
    assert all(body["y"] for body in read_bodies(broker, f"{queries}.predictions"))

    standby = start_member(mode="learner").wait_until_ready()
    broker.write_records(topic, [make_record(0, 1000 + i, x=x, y=y) for i, (x, y) in enumerate(ROWS[600:900])])
    assert learner.stop() == 0
    wait_until(lambda: all("learned 900 rows" in daemon.log_path.read_text() for daemon in replicas))
    broker.write_records(queries, [make_record(i % 2, id=f"new{i}", x=x, y=y) for i, (x, y) in enumerate(ROWS[:20])])
    wait_until(lambda: {"new18", "new19"} <= {body["id"] for body in read_bodies(broker, f"{queries}.predictions")})
    predictions = {body["id"]: body["marginals"] for body in read_bodies(broker, f"{queries}.predictions")}
    model = train_model(ROWS[:900], window=300)
    assert [predictions[f"new{i}"] for i in range(20)] == [model.predict_proba_one(x) for x, _ in ROWS[:20]]
    assert all(daemon.get_metric("mbc_records_total") for daemon in replicas)
    assert standby.stop() == 0
    assert broker.read_records(f"{topic}.predictions") == []


def test_replica_waits_for_a_snapshot_with_a_learned_row(broker, topic, start_member):
    broker.create_topic(topic)
    broker.write_records(topic, [make_record(id=i, x=x) for i, (x, _) in enumerate(ROWS[:20])])
    start_member(mode="learner")
    replica = start_member(mode="replica", stall_timeout=5, exactly_once=True)
    wait_until(lambda: broker.read_records(f"{topic}.snapshots") and "first snapshot" in replica.log_path.read_text())
    wait_until(lambda: replica.get("/healthz")[0] == 503)
    assert broker.read_records(f"{topic}.predictions") == []

    broker.write_records(topic, [make_record(id=i, y=y) for i, (_, y) in enumerate(ROWS[:20])])
    wait_until(lambda: len(broker.read_records(f"{topic}.predictions")) == 20)
    assert replica.get("/healthz")[0] == 200
    replica.close()
    broker.write_records(topic, make_labelled_records(ROWS[20:30], first_id=20))
    successor = start_member(mode="replica", exactly_once=True)
    wait_until(lambda: len(broker.read_records(f"{topic}.predictions")) >= 30)
    predictions = read_bodies(broker, f"{topic}.predictions")
    assert [body["id"] for body in predictions] == list(range(30))
    assert all(body["y"] for body in predictions)

    wait_until(lambda: "learned 30 rows" in successor.log_path.read_text())
    model = MBC(window=300)
    for x, _ in ROWS[:20]:
        model.predict_one(x)
    for x, y in ROWS[:20]:
        model.learn_one(x, y)
    run_prequential(model, ROWS[20:30])
    x, _ = ROWS[30]
    assert successor.post("/records", {"x": x})["y"] == model.predict_one(x)


def test_learner_matches_an_uninterrupted_run_after_kills_and_a_new_partition(broker, topic, start_member):
    labels = f"{topic}-labels"
    group = f"mbc-stream.{topic}.learner"
    for name in (topic, labels):
        broker.create_topic(name, 2)
    settings = {"mode": "learner", "labels_topic": labels, "merge_wait": 1, "client_options": "metadata_max_age_ms=500"}
    producer_thread = RecordProducerThread(broker, topic)
    rng = random.Random(0)
    for _ in range(3):
        daemon = start_member(**settings).wait_until_processing()
        time.sleep(rng.uniform(0.5, 1.4))
        daemon.close()
    producer_thread.finish()
    daemon = start_member(**settings)
    joined_count = len(producer_thread.rows) - 6
    wait_until(lambda: read_learned_row_count(broker, group=group, mode="learner") == joined_count, interval=0.5)

    broker.add_partitions(topic, 3)
    broker.write_records(topic, [make_record(2, 10**6 + i, x=x, y=y) for i, (x, y) in enumerate(ROWS[:50])])
    wait_until(lambda: read_learned_row_count(broker, group=group, mode="learner") == joined_count + 50, interval=0.5)
    assert daemon.stop() == 0
    model_file, _ = run_uninterrupted(read_in_timestamp_order(broker, topic, labels), mode="learner")
    assert read_model_files(broker, group, mode="learner") == {"": model_file}
