"""Accuracy and calibration on the time-ordered streams when labels come late, in sorted batches, or biased."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mbc_stream import MBC

from ..streams import WARM_UP_ROW_COUNT, BenchmarkStream, LabelledRows, load_streams
from .raw_records import load_record_streams

MAX_DELAY_ROWS = 1000


def benchmark_late_labels(directory: Path) -> Iterator[dict[str, Any]]:
    streams = [stream for stream in load_streams(directory / "streams") if stream.is_time_ordered]
    streams += [stream for stream, metadata in load_record_streams(directory / "records") if metadata["time_ordered"]]
    yield from map(_measure_stream, streams)


def _measure_stream(stream: BenchmarkStream) -> dict[str, Any]:
    rows = stream.rows
    delay = min(MAX_DELAY_ROWS, len(rows) // 8)
    class_name = next(iter(rows[0][1]))
    labels = [str(y.get(class_name)) for _, y in rows]
    ((majority_label, _),) = collections.Counter(labels).most_common(1)
    indices = np.arange(len(rows))
    batch_ends = (indices // delay + 1) * delay - 1
    biased_delays = np.where(np.equal(labels, majority_label), delay, delay // 10)

    scored = slice(WARM_UP_ROW_COUNT + delay, None)
    is_correct, probabilities = _run_stream(rows, indices + delay, indices)
    calibrated = slice(WARM_UP_ROW_COUNT + 2 * delay, None)
    return {
        "stream": stream.name,
        "delayed": is_correct[scored].mean(),
        "calibration error": _compute_calibration_error(is_correct[calibrated], probabilities[calibrated]),
        "batches": _run_stream(rows, batch_ends, indices)[0][scored].mean(),
        "sorted batches": _run_stream(rows, batch_ends, labels)[0][scored].mean(),
        "biased": _run_stream(rows, indices + biased_delays, indices)[0][scored].mean(),
    }


def _run_stream(rows: LabelledRows, label_rows: Any, sort_keys: Sequence[Any]) -> tuple[Any, Any]:
    """Learn row `i` after predicting row `label_rows[i]`. Labels that come together are ordered by `sort_keys`.

    Return whether each prediction was entirely correct, and its probability.
    """
    queue = collections.deque(np.lexsort((sort_keys, label_rows)).tolist())
    model = MBC()
    is_correct = []
    probabilities = []
    for index, (x, y) in enumerate(rows):
        forecast = model.forecast_one(x)
        is_correct.append(y.items() <= forecast.y.items())
        probabilities.append(forecast.probability or 0.0)
        while queue and label_rows[queue[0]] == index:
            model.learn_one(*rows[queue.popleft()])
    return np.array(is_correct, float), np.array(probabilities)


def _compute_calibration_error(is_correct: Any, probabilities: Any) -> float:
    """Return the mean absolute difference between accuracy and probability, over ten probability bins."""
    bins = np.digitize(probabilities, np.linspace(0.1, 0.9, 9))
    return sum(abs((is_correct - probabilities)[bins == index].sum()) for index in range(10)) / len(bins)
