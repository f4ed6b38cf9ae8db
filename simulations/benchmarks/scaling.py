"""How time, worst-case latency and memory grow with the size of the stream and of the model."""

from __future__ import annotations

import subprocess
import sys

import numpy as np

from mbc_stream import MBC, datasets, evaluate

from ..markdown_table import TableRows
from . import memory_usage
from .timing import measure_seconds

_BASE_SIZES = {"length": 10_000, "classes": 5, "features": 10, "window": 5000}
_SIZE_OVERRIDES: list[dict[str, int]] = [
    {},
    {"length": 100_000},
    {"features": 100},
    {"features": 1000},
    {"classes": 50},
    {"classes": 50, "features": 100},
    {"length": 100_000, "window": 50_000},
]


def benchmark_scaling() -> TableRows:
    """Time `test_then_train` while each dimension grows tenfold."""
    for overrides in _SIZE_OVERRIDES:
        sizes = _BASE_SIZES | overrides
        stream = datasets.DriftingStream(
            length=sizes["length"], classes=sizes["classes"], features=sizes["features"], seed=1
        )
        model = MBC(window=sizes["window"])
        seconds = sum(measure_seconds(evaluate.test_then_train, model, X, Y) for X, Y in stream.iter_chunks())
        yield {
            "rows": len(stream),
            "classes": sizes["classes"],
            "features": sizes["features"],
            "window": sizes["window"],
            "µs per row": 1e6 * seconds / len(stream),
        }


def benchmark_max_latency() -> TableRows:
    """Time each `learn_one` of very wide models. The classes depend on 20 features, and drift at row 3,000."""
    for feature_count, class_count in ((10_000, 5), (20, 2000)):
        model = MBC()
        rng = np.random.default_rng(0)
        call_seconds = []
        for row_index in range(5500):
            if row_index % 3000 == 0:
                weights = rng.normal(size=(20, class_count))
            x = rng.normal(size=feature_count)
            y = x[:20] @ weights + rng.normal(0, 2, class_count) > 0
            labels = {f"c{class_index}": value for class_index, value in enumerate(y.tolist())}
            call_seconds.append(measure_seconds(model.learn_one, dict(enumerate(x.tolist())), labels))
        yield {
            "features": feature_count,
            "classes": class_count,
            "median ms": 1e3 * np.median(call_seconds),
            "max ms": 1e3 * max(call_seconds),
            "total, s": sum(call_seconds),
        }


def benchmark_memory() -> TableRows:
    """Measure each workload in a new process."""
    headers = [*(f"{row_count:,} rows" for row_count in memory_usage.MEASURED_ROW_COUNTS), "peak"]
    for workload in memory_usage.WORKLOADS:
        output = subprocess.check_output([sys.executable, "-m", memory_usage.__name__, workload], text=True)
        yield {"MB": workload} | dict(zip(headers, map(int, output.split()), strict=True))
