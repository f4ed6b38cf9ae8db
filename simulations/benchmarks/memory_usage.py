"""Print the current and the peak resident memory of this process, in megabytes, while a model runs one of `WORKLOADS`.

It imports no baseline, whose memory would be counted. It requires Linux: the portable `getrusage` reports the parent's
peak if that is higher.
"""

import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mbc_stream import MBC, datasets

WORKLOADS = ("learning", "predicting")
MEASURED_ROW_COUNTS = (100_000, 300_000, 1_000_000)
_TRAINING_BATCH_COUNT = 5
_TRAINING_BATCH_ROWS = 1000


def read_status_megabytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) >> 10


def generate_rows() -> Iterator[tuple[dict[Any, Any], dict[Any, Any]]]:
    """Yield rows that each have an id, a new key and new words. Every second row has a new customer."""
    for i, (x, y) in enumerate(datasets.DriftingStream(concepts=101, length=10_000), 1):
        message = f"about {y['c0']} order {i * 7919:x} item {i * 104_729:x} part {i // 3:x}"
        yield x | {"id": f"r{i}", f"key {i}": 1.0, "customer": f"k{i // 2}", "message": message}, y


def train_with_late_labels(model: MBC, rows: Iterator[Any]) -> None:
    """Learn batches after predicting them, so that the model records the scores of its later predictions."""
    for _ in range(_TRAINING_BATCH_COUNT):
        batch = list(itertools.islice(rows, _TRAINING_BATCH_ROWS))
        for x, _ in batch:
            model.watch_one(x)
            model.predict_one(x)
        for x, y in batch:
            model.learn_one(x, y)


def run_workload(workload: str) -> None:
    model = MBC()
    rows = generate_rows()
    if workload == "predicting":
        train_with_late_labels(model, rows)
    for row_count, (x, y) in enumerate(itertools.islice(rows, MEASURED_ROW_COUNTS[-1]), 1):
        if workload == "predicting":
            model.watch_one(x)
            model.predict_one(x)
        else:
            model.learn_one(x, y)
        if row_count in MEASURED_ROW_COUNTS:
            print(read_status_megabytes("VmRSS"), flush=True)
    print(read_status_megabytes("VmHWM"))


if __name__ == "__main__":
    run_workload(sys.argv[1])
