"""The overhead of `watch_one`, and its detection delay for faults that are injected into real rows.

For the delay, the rows are shuffled so that the fault is the only change. A model learns the first rows and then
watches the faulty ones.
"""

from __future__ import annotations

import collections
import copy
import gc
import math
import random
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mbc_stream import MBC

from ..streams import BenchmarkStream, LabelledRows, load_streams
from .raw_records import load_record_streams
from .timing import measure_seconds

TRAINING_ROW_COUNT = 6000
WATCHED_ROW_COUNT = 500
COLUMNS_PER_FAULT = 3  # Per stream.
FaultInjector = Callable[[Any, Any, random.Random], Any]  # Takes a value and the column's first value.

FAULT_INJECTORS: dict[str, FaultInjector] = {
    "always missing": lambda value, first_value, rng: None,
    "missing in a third of the rows": lambda value, first_value, rng: None if rng.random() < 1 / 3 else value,
    "constant value": lambda value, first_value, rng: first_value,
    "other unit or spelling": lambda value, first_value, rng: f"{value}!" if isinstance(value, str) else 1000 * value,
}


def benchmark_watch_overhead(data_directory: Path) -> Iterator[dict[str, Any]]:
    """Measure what `watch_one` adds to the time of predicting and learning a row."""
    for stream in _load_all_streams(data_directory):
        gc.freeze()
        base_seconds = min(measure_seconds(_run_test_then_train, stream, False) for _ in range(3))
        watch_seconds = min(measure_seconds(_run_test_then_train, stream, True) for _ in range(3))
        microseconds = 1e6 * base_seconds / len(stream.rows)
        yield {"stream": stream.name, "µs": microseconds, "overhead": watch_seconds / base_seconds - 1}


def benchmark_fault_detection(data_directory: Path) -> Iterator[dict[str, Any]]:
    delays = collections.defaultdict(list)
    clean_row_count = 0
    false_event_count = 0
    for stream in _load_all_streams(data_directory):
        if len(stream.rows) < TRAINING_ROW_COUNT + WATCHED_ROW_COUNT or stream.is_sparse:
            continue
        rng = random.Random(stream.name)
        rows = rng.sample(stream.rows, len(stream.rows))
        model = _watch_and_learn(MBC(), rows[:TRAINING_ROW_COUNT])
        watched_rows = [x for x, _ in rows[TRAINING_ROW_COUNT : TRAINING_ROW_COUNT + WATCHED_ROW_COUNT]]
        columns = _select_varied_columns(model, watched_rows)
        for name, inject_fault in FAULT_INJECTORS.items():
            for column in rng.sample(columns, min(COLUMNS_PER_FAULT, len(columns))):
                delays[name].append(
                    _measure_detection_delay(copy.deepcopy(model), watched_rows, column, inject_fault, rng)
                )
        false_event_count += _watch_and_learn(model, rows[TRAINING_ROW_COUNT:]).drift_count
        clean_row_count += len(rows)
    for name, fault_delays in delays.items():
        detected_count = sum(map(math.isfinite, fault_delays))
        yield {
            "fault": name,
            "events": f"{detected_count} of {len(fault_delays)}",
            "median delay, rows": statistics.median(fault_delays),
        }
    yield {"fault": "none", "events": f"{false_event_count} in {clean_row_count:,} rows", "median delay, rows": ""}


def _load_all_streams(data_directory: Path) -> Iterator[BenchmarkStream]:
    yield from load_streams(data_directory / "streams")
    for stream, _ in load_record_streams(data_directory / "records"):
        yield stream


def _run_test_then_train(stream: BenchmarkStream, should_watch: bool) -> None:
    model = MBC()
    for x, y in stream.rows:
        if should_watch:
            model.watch_one(x)
        model.predict_one(x)
        model.learn_one(x, y)


def _watch_and_learn(model: MBC, rows: LabelledRows) -> MBC:
    for x, y in rows:
        model.watch_one(x)
        model.learn_one(x, y)
    return model


def _select_varied_columns(model: MBC, rows: list[dict[Any, Any]]) -> list[Any]:
    """Return the numeric and categorical columns that over 90% of `rows` have, with no value in two thirds of them."""
    varied_columns = []
    for name, column in model.columns.items():
        values = collections.Counter(x[name] for x in rows if x.get(name) is not None)
        is_varied = values.total() > 0.9 * len(rows) and max(values.values()) < len(rows) * 2 / 3
        if column.role in ("number", "category") and is_varied:
            varied_columns.append(name)
    return varied_columns


def _measure_detection_delay(
    model: MBC, rows: list[dict[Any, Any]], column: Any, inject_fault: FaultInjector, rng: random.Random
) -> float:
    first_value = next(x[column] for x in rows if x.get(column) is not None)
    model.take_drifts()
    for row_count, x in enumerate(rows, 1):
        model.watch_one(x if x.get(column) is None else x | {column: inject_fault(x[column], first_value, rng)})
        if any(column in event.variables for event in model.take_drifts()):
            return row_count
    return math.inf
