"""Helpers that write records to a real broker and read back a daemon's results and checkpoints."""

import io
import itertools
import json
import threading
import time

from kafka import KafkaProducer, TopicPartition
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.model_factory import make_initial_model
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.state.checkpoints import CheckpointState
from mbc_connectors.daemon.transports.kafka.topic_store import TopicStore

from mbc_stream import MBC, datasets
from simulations.kafka.daemon import wait_until
from tests.helpers import serialize_learned_state, serialize_model, train_model

ROWS = list(datasets.DriftingStream(concepts=6, length=1000, seed=1))


def make_record(partition=0, timestamp_ms=None, key=None, **fields):
    return {"value": json.dumps(fields).encode(), "partition": partition, "timestamp_ms": timestamp_ms, "key": key}


def make_labelled_records(rows, first_id=0, **options):
    return [make_record(id=i, x=x, y=y, **options) for i, (x, y) in enumerate(rows, first_id)]


def read_bodies(broker, topic):
    return [json.loads(record.value) for record in broker.read_records(topic)]


def read_model_files(broker, group, partition=0, mode="partition"):
    """Return the model files of the latest checkpoint, by key."""
    records = [record for record in broker.read_records(f"{group}.state") if record.partition == partition]
    store = TopicStore(TopicPartition("state", partition), records)
    return {key: store.read(model.name) for key, model in CheckpointState(store, mode).tables["models"].entries.items()}


def read_learned_states(broker, group, partition=0, mode="partition"):
    files = read_model_files(broker, group, partition, mode)
    return {key: serialize_learned_state(MBC.load(io.BytesIO(model_file))) for key, model_file in files.items()}


def compute_learned_state(rows):
    return serialize_learned_state(train_model(rows, window=300))


def stop_after_records(daemon, record_count):
    wait_until(lambda: daemon.get_metric("mbc_records_total") >= record_count)
    assert daemon.stop() == 0


class RecordProducerThread(threading.Thread):
    """Sends rows to two partitions until `finish`. Each label follows six rows later, on a second topic."""

    def __init__(self, broker, topic):
        super().__init__(daemon=True)
        self.producer = KafkaProducer(bootstrap_servers=broker.address)
        self.topic = topic
        self.rows = []
        self.lock = threading.Lock()
        self.is_done = False
        self.start()

    def run(self):
        for i, (x, y) in enumerate(itertools.cycle(ROWS)):
            with self.lock:
                if self.is_done:
                    return
                self.rows.append((x, y))
                self.producer.send(self.topic, **make_record(i % 2, 1000 + 2 * i, id=i, x=x))
                if i >= 6:
                    label = make_record(i % 2, 1001 + 2 * i, id=i - 6, y=self.rows[i - 6][1])
                    self.producer.send(f"{self.topic}-labels", **label)
            if i % 10 == 0:  # A burst needs fewer requests than single rows.
                time.sleep(0.15)

    def finish(self):
        self.is_done = True
        self.join()
        self.producer.close()


def assert_matches_uninterrupted_run(broker, topic, producer_thread, daemon, exactly_once):
    producer_thread.finish()
    wait_until(
        lambda: len({body["key"] for body in read_bodies(broker, f"{topic}.predictions")}) == len(producer_thread.rows),
        interval=1,
    )
    time.sleep(2.5)
    wait_until(lambda: daemon.get_metric("mbc_ready") and not daemon.get_metric("mbc_consumer_lag"))
    assert daemon.stop() == 0
    inputs = read_in_timestamp_order(broker, topic, f"{topic}-labels")
    expected_predictions = {}
    drifts = {}
    for partition in (0, 1):
        model = MBC(window=300)
        for i in range(partition, len(producer_thread.rows), 2):
            expected_predictions[i] = model.predict_one(producer_thread.rows[i][0])
            if i >= 6:
                model.learn_one(*producer_thread.rows[i - 6])
        assert read_learned_states(broker, f"mbc-stream.{topic}", partition) == {"": serialize_learned_state(model)}
        model_file, results = run_uninterrupted([record for record in inputs if record.partition == partition])
        assert read_model_files(broker, f"mbc-stream.{topic}", partition) == {"": model_file}
        drifts |= {body["key"]: body for body in results if body["kind"] == "drift"}
    assert {body["key"]: body for body in read_bodies(broker, f"{topic}.drifts")} == drifts
    predictions = read_bodies(broker, f"{topic}.predictions")
    assert all(body["y"] == expected_predictions[body["id"]] for body in predictions)
    assert len({(body["id"], body["key"]) for body in predictions}) == len(expected_predictions)
    assert not exactly_once or len(predictions) == len(expected_predictions)
    assert read_bodies(broker, f"{topic}.dead-letters") == []


def read_in_timestamp_order(broker, *topics):
    return sorted(
        (record for topic in topics for record in broker.read_records(topic)), key=lambda record: record.timestamp
    )


def read_learned_row_count(broker, topic=None, partition=0, group=None, mode="partition"):
    """Return the total row count of the models in the latest checkpoint."""
    files = read_model_files(broker, group or f"mbc-stream.{topic}", partition, mode)
    return sum(MBC.load(io.BytesIO(model_file)).rows for model_file in files.values())


def run_uninterrupted(records, **settings):
    """Return the model file and the results of processing `records` in one batch, without Kafka."""
    settings = Settings(window=300, **settings)
    processor = PartitionProcessor(0, settings, make_initial_model(settings), TopicStore(TopicPartition("state", 0)))
    results = [json.loads(result.body) for result in processor.process_batch(records)]
    return serialize_model(processor.models.get("")), results
