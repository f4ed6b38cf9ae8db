"""Print the tables of docs/benchmarks.md: python -m simulations.benchmark DATA [PART...]

DATA contains streams/ (see streams.py), records/ (see benchmarks/raw_records.py) and networks/ (alarm, hepar2 and
andes, as .bif.gz).
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

from mbc_stream import MBC, datasets, evaluate

from .benchmarks import (
    adaptation,
    batch_calls,
    batch_learners,
    fault_detection,
    hill_climbing,
    hiton_speed,
    large_file,
    late_labels,
    query_latency,
    raw_records,
    real_streams,
    scaling,
)
from .markdown_table import TableRows, print_markdown_table
from .streams import run_prequential

# Each part takes the data directory.
PARTS: dict[str, Callable[[Path], TableRows]] = {
    "streams": lambda data: real_streams.benchmark_online_baselines(data / "streams"),
    "batch_peers": lambda data: real_streams.benchmark_batch_baselines(data / "streams"),
    "arrays": lambda _: batch_calls.benchmark_batch_calls(),
    "adaptation": lambda _: adaptation.benchmark_adaptation(),
    "recurring": lambda _: adaptation.benchmark_recurring_concepts(),
    "watching": fault_detection.benchmark_watch_overhead,
    "scaling": lambda _: scaling.benchmark_scaling(),
    "stalls": lambda _: scaling.benchmark_max_latency(),
    "memory": lambda _: scaling.benchmark_memory(),
    "records": lambda data: raw_records.benchmark_records(data / "records"),
    "late": late_labels.benchmark_late_labels,
    "faults": fault_detection.benchmark_fault_detection,
    "hiton": lambda data: hiton_speed.benchmark_hiton(data / "networks"),
    "climbing": lambda data: hill_climbing.benchmark_hill_climbing(data / "networks"),
    "learners": lambda data: batch_learners.benchmark_learners(data / "streams"),
    "fit": lambda data: batch_learners.benchmark_default_model(data / "streams"),
    "file": lambda _: large_file.benchmark_large_file(),
    "queries": lambda _: query_latency.benchmark_queries(),
    "measures": lambda _: query_latency.benchmark_metrics(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    options = parser.parse_args()
    for name in set(options.parts) - set(PARTS):
        parser.error(f"unknown part {name!r}. Choose from {', '.join(PARTS)}.")
    _load_kernels()
    for name in options.parts or PARTS:
        print_markdown_table(PARTS[name](options.data))


def _load_kernels() -> None:
    """Run a short stream, so that no benchmark includes the time to load or compile the kernels."""
    stream = datasets.DriftingStream(concepts=1, length=200)
    run_prequential(MBC(), list(stream))
    evaluate.test_then_train(MBC(), *stream.columns())


if __name__ == "__main__":
    main()
