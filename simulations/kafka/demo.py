"""Start a local broker and the daemon, send a drifting stream with delayed labels, and print the results."""

from __future__ import annotations

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mbc_stream
from mbc_stream import datasets

from .broker import Broker, find_missing_tools
from .daemon import DaemonProcess, wait_until

LABEL_DELAY_ROWS = 20
BATCH_ROW_COUNT = 2500


def generate_records(rows: list[Any], start_row: int) -> Iterator[dict[str, bytes]]:
    for i in range(start_row, start_row + BATCH_ROW_COUNT):
        yield {"value": json.dumps({"id": i, "x": rows[i][0]}).encode()}
        if i >= LABEL_DELAY_ROWS:
            yield {"value": json.dumps({"id": i - LABEL_DELAY_ROWS, "y": rows[i - LABEL_DELAY_ROWS][1]}).encode()}


def print_results(broker: Broker, daemon: DaemonProcess) -> None:
    stream = datasets.DriftingStream(concepts=4, seed=3)
    print(f"Its metrics are at http://{daemon.address}/metrics.")
    print(f"Each label arrives {LABEL_DELAY_ROWS} rows late. The true changes:")
    for row, names in stream.change_points.items():
        print(f"  row {row:,}:", ", ".join(sorted(names)))
    rows = list(stream)
    for start_row in range(0, len(rows), BATCH_ROW_COUNT):
        broker.write_records("events", generate_records(rows, start_row))
        wait_until(lambda row_count=start_row + BATCH_ROW_COUNT: _has_joined_labels(daemon, row_count))
        time.sleep(1.3)  # The gauges are set once a second.
        scores = (daemon.get_metric(f"mbc_{name}") for name in ("global_accuracy", "mean_accuracy", "drifts_total"))
        print(
            "{:>7,} rows: global accuracy {:.3f}, mean accuracy {:.3f}, drifts {:.0f}".format(
                start_row + BATCH_ROW_COUNT, *scores
            )
        )
    broker.write_records("events", [{"value": b"not JSON"}])
    wait_until(lambda: daemon.get_metric("mbc_records_total", outcome="refused"))
    daemon.stop()
    for topic, count in (("predictions", 1), ("drifts", 3), ("dead-letters", 1)):
        records = broker.read_records(f"events.{topic}")
        print(
            f"\nevents.{topic} has {len(records):,}, and ends with:",
            *(record.value.decode() for record in records[-count:]),
            sep="\n",
        )


def _has_joined_labels(daemon: DaemonProcess, row_count: int) -> bool:
    return daemon.get_metric("mbc_records_total", outcome="joined") == row_count - LABEL_DELAY_ROWS


def main() -> None:
    if missing := find_missing_tools():
        sys.exit(f"A local broker needs {' and '.join(missing)}: install Java 17 or later, and Maven.")
    mbc_stream.compile_kernels()
    print("Starting Apache Kafka on loopback. The first time, Maven fetches it.", flush=True)
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Broker(Path(directory))) as broker:
        broker.create_topic("events")
        print(f"Starting mbc-stream serve --brokers {broker.address} --topic events", flush=True)
        with contextlib.closing(DaemonProcess(Path(directory), brokers=broker.address, topic="events")) as daemon:
            print_results(broker, daemon.wait_until_ready())


if __name__ == "__main__":
    main()
