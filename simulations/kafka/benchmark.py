"""Benchmarks of the daemon on Kafka: throughput, key mode with 5,000 keys, and memory over a million records.

Run `python -m simulations.kafka.benchmark [throughput] [keys] [memory]`. Each baseline loop, the daemon and the broker
run in separate processes.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import msgspec
import river.datasets
from kafka import TopicPartition
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.records import stringify_bool_keys
from mbc_connectors.daemon.transports.kafka.clients import ClientFactory
from river import compose, feature_extraction, linear_model, multioutput, preprocessing

import mbc_stream
from mbc_stream import MBC, datasets

from .. import online_baselines
from ..streams import BenchmarkStream, run_prequential
from .broker import Broker
from .daemon import DaemonProcess, wait_until

RECORD_COUNT = 200_000
BASELINE_RECORD_COUNT = 20_000
REPEAT_COUNT = 3
KEY_COUNT = 5000


def measure_baseline_loop(address: str, topic: str, record_count: int, result: dict[str, Any], model: Any) -> float:
    """Return the records per second of a loop with the daemon's client options, JSON library and GC settings.

    Without a `model`, every output is `result`, which has the shape of the daemon's. With one, it is only the predicted
    class vector.
    """
    clients = ClientFactory(Settings(brokers=(address,)))
    source = TopicPartition(topic, 0)
    consumer = clients.open_consumer()
    producer = clients.open_producer()
    consumer.assign([source])
    consumer.seek(source, 0)
    producer.partitions_for("plain")
    gc.freeze()
    gc.set_threshold(50_000)
    start_time = time.perf_counter()
    processed_count = 0
    while processed_count < record_count:
        for record in consumer.poll(200).get(source, ()):
            message = msgspec.json.decode(record.value)
            key = f"{topic}/0/{record.offset}"
            processed_count += 1
            if model:
                result = {"y": model.predict_one(message["x"])}
                model.learn_one(message["x"], message["y"])
            body = {"kind": "prediction", "key": key, "id": message["id"]} | result
            producer.send("plain", msgspec.json.encode(body), key.encode(), partition=0)
    producer.flush()
    elapsed_seconds = time.perf_counter() - start_time
    clients.close_all(timeout=5)
    return processed_count / elapsed_seconds


def measure_daemon_throughput(broker: Broker, topic: str, **settings: Any) -> float:
    """Return the records per second from partition assignment to the last record, with one commit per second."""
    group = uuid.uuid4().hex
    daemon = DaemonProcess(broker.directory, brokers=broker.address, topic=topic, group=group, **settings)
    with contextlib.closing(daemon):
        wait_until(lambda: "Holding partitions" in daemon.log_path.read_text(), interval=0.005)
        start_time = time.perf_counter()
        wait_until(lambda: daemon.get_metric("mbc_records_total") >= RECORD_COUNT - 40_000, 600, interval=0.5)
        wait_until(lambda: daemon.get_metric("mbc_records_total") == RECORD_COUNT, 600, interval=0.1)
        return RECORD_COUNT / (time.perf_counter() - start_time)


def create_filled_topic(broker: Broker, messages: Iterable[dict[str, Any]]) -> str:
    topic = uuid.uuid4().hex[:8]
    broker.create_topic(topic)
    broker.write_records(topic, ({"value": msgspec.json.encode(message), "partition": 0} for message in messages))
    return topic


def make_ticket_baselines(_: BenchmarkStream) -> dict[str, Any]:
    words = feature_extraction.BagOfWords(on="message")
    categories = compose.Select("customer", "channel") | preprocessing.OneHotEncoder(drop_zeros=True)
    amount = compose.Select("amount") | preprocessing.StandardScaler()
    return {"linear": (words + categories + amount) | multioutput.PerOutputClassifier(linear_model.SoftmaxRegression())}


def print_throughput_row(
    broker: Broker,
    stream: BenchmarkStream,
    make_baselines: Callable[[BenchmarkStream], Any] = online_baselines.make_river_baselines,
) -> None:
    rows = zip(range(RECORD_COUNT), itertools.cycle(stream.rows))
    topic = create_filled_topic(broker, ({"id": i, "x": x, "y": y} for i, (x, y) in rows))
    model = MBC()
    run_prequential(model, stream.rows[:1000])
    y, probability, marginals = model.forecast_one(stream.rows[0][0])
    result = {"y": y, "probability": probability, "marginals": stringify_bool_keys(marginals)}
    row_microseconds = {
        name: run_prequential(baseline, stream.rows[:2000]).row_microseconds
        for name, baseline in make_baselines(stream).items()
    }
    fastest = min(row_microseconds, key=row_microseconds.__getitem__)

    def measure_in_subprocess(record_count: int, baseline: Any) -> float:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(measure_baseline_loop, broker.address, topic, record_count, result, baseline).result()

    runs = [
        (
            measure_in_subprocess(RECORD_COUNT, None),
            measure_in_subprocess(BASELINE_RECORD_COUNT, make_baselines(stream)[fastest]),
            measure_daemon_throughput(broker, topic),
            measure_daemon_throughput(broker, topic, exactly_once=True),
        )
        for _ in range(REPEAT_COUNT)
    ]
    bare_rate, river_rate, daemon_rate, exactly_once_rate = map(statistics.median, zip(*runs, strict=True))
    rates = f"{bare_rate:,.0f} | {river_rate:,.0f} {fastest} | {daemon_rate:,.0f} | {exactly_once_rate:,.0f}"
    ratios = f"{daemon_rate / bare_rate:.0%} | {daemon_rate / river_rate:.1f}"
    print(f"| {stream.name} | {rates} | {ratios} |", flush=True)


def benchmark_throughput(broker: Broker) -> None:
    broker.create_topic("plain")
    print("| records | bare loop | with river | daemon | exactly once | daemon / bare | speed-up over river |")
    print("|" + "---|" * 7)
    print_throughput_row(
        broker, BenchmarkStream("5 classes, 10 strings", list(datasets.DriftingStream(concepts=10, length=20_000)))
    )
    print_throughput_row(broker, BenchmarkStream("yeast: 14 classes, 103 numbers", list(river.datasets.Yeast())))
    tickets = BenchmarkStream("tickets: 3 classes, text", list(datasets.Tickets(concepts=10, length=20_000)))
    print_throughput_row(broker, tickets, make_ticket_baselines)


def print_key_mode_rows(broker: Broker, topic: str, max_memory_mb: int, stages: tuple[int, ...]) -> None:
    """Print a table row whenever the mean number of rows per key reaches one of `stages`."""
    settings = {"mode": "key", "group": uuid.uuid4().hex, "max_memory_mb": max_memory_mb}
    with contextlib.closing(DaemonProcess(broker.directory, brokers=broker.address, topic=topic, **settings)) as daemon:
        daemon.wait_until_ready()
        start_time = time.perf_counter()
        previous_count = 0.0
        previous_seconds = 0.0
        peak_megabytes = 0.0
        was_ready = True
        for rows_per_key in stages:
            while (processed_count := daemon.get_metric("mbc_records_total")) < rows_per_key * KEY_COUNT:
                peak_megabytes = max(peak_megabytes, daemon.get_metric("process_resident_memory_bytes") / 1e6)
                was_ready &= daemon.get("/readyz")[0] == 200
                time.sleep(0.5)
            elapsed_seconds = time.perf_counter() - start_time
            interval_rate = (processed_count - previous_count) / (elapsed_seconds - previous_seconds)
            rates = f"{interval_rate:,.0f} | {processed_count / elapsed_seconds:,.0f}"
            cells = f"{max_memory_mb:,} | {rows_per_key} | {rates} | {peak_megabytes:,.0f} | {was_ready}"
            print(f"| {cells} |", flush=True)
            previous_count = processed_count
            previous_seconds = elapsed_seconds


def benchmark_key_mode(broker: Broker) -> None:
    """Run key mode from a cold start on random keys, with memory for all models and with the default limit."""
    rng = random.Random(0)
    rows = enumerate(datasets.DriftingStream(concepts=1, length=RECORD_COUNT))
    topic = create_filled_topic(
        broker, ({"id": i, "key": rng.randrange(KEY_COUNT), "x": x, "y": y} for i, (x, y) in rows)
    )
    print(
        "| max_memory_mb | rows per key | records/s in the interval | records/s since the start "
        "| peak MB | always ready |"
    )
    print("|" + "---|" * 6)
    print_key_mode_rows(broker, topic, 2000, (10, 20, RECORD_COUNT // KEY_COUNT))
    print_key_mode_rows(broker, topic, Settings().max_memory_mb, (10,))


def print_memory_row(broker: Broker, has_labels: bool) -> None:
    rows = enumerate(datasets.DriftingStream(concepts=20, length=50_000))
    topic = uuid.uuid4().hex[:8]
    broker.create_topic(topic)
    sizes = []
    with contextlib.closing(
        DaemonProcess(broker.directory, brokers=broker.address, topic=topic, checkpoint_interval=5)
    ) as daemon:
        for processed_count in range(250_000, 1_000_001, 250_000):
            messages = (
                {"id": i, "x": x, "y": y if has_labels else None} for i, (x, y) in itertools.islice(rows, 250_000)
            )
            broker.write_records(topic, ({"value": msgspec.json.encode(message)} for message in messages))
            wait_until(
                lambda processed_count=processed_count: daemon.get_metric("mbc_records_total") == processed_count,
                600,
                interval=0.5,
            )
            sizes.append(f"{daemon.get_metric('process_resident_memory_bytes') / 1e6:.0f}")
    print(f"| {'with each row' if has_labels else 'never'} | {' | '.join(sizes)} |", flush=True)


def benchmark_memory(broker: Broker) -> None:
    print("| labels | MB at 250,000 records | 500,000 | 750,000 | 1,000,000 |\n|" + "---|" * 5)
    for has_labels in (True, False):
        print_memory_row(broker, has_labels)


def main(names: list[str]) -> None:
    parts = {"throughput": benchmark_throughput, "keys": benchmark_key_mode, "memory": benchmark_memory}
    if not parts.keys() >= set(names):
        sys.exit(f"The parts are {', '.join(parts)}.")
    mbc_stream.compile_kernels()
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Broker(Path(directory))) as broker:
        for name in names or parts:
            parts[name](broker)
            print()


if __name__ == "__main__":
    main(sys.argv[1:])
