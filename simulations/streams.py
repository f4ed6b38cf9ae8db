"""Loading of benchmark streams, and timed prequential (test-then-train) evaluation.

A stream directory contains NAME.csv.gz for each stream, and an index.json with each stream's `classes`, `sparse` and
`time_ordered`.
"""

from __future__ import annotations

import csv
import dataclasses
import gzip
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

LabelledRows = list[tuple[dict[Any, Any], dict[Any, Any]]]
WARM_UP_ROW_COUNT = 50  # The first rows are not scored.
LABEL_DELAY_ROWS = 50  # For time-ordered streams.


@dataclasses.dataclass
class BenchmarkStream:
    name: str
    rows: LabelledRows
    is_sparse: bool = False
    is_time_ordered: bool = False


@dataclasses.dataclass
class PrequentialResult:
    global_accuracy: float
    mean_accuracy: float
    learn_microseconds: np.ndarray  # One value per learn_one call.
    row_microseconds: float  # The mean time of predict_one plus learn_one.


def load_streams(directory: Path) -> Iterator[BenchmarkStream]:
    for name, metadata in json.loads((directory / "index.json").read_text()).items():
        omitted_values = ("", "0") if metadata["sparse"] else ("",)
        rows = []
        with gzip.open(directory / f"{name}.csv.gz", "rt", newline="") as file:
            for record in csv.DictReader(file):
                labels = {key: record.pop(key) for key in metadata["classes"]}
                x = {key: _parse_cell(text) for key, text in record.items() if text not in omitted_values}
                rows.append((x, {key: _parse_cell(text) for key, text in labels.items() if text}))
        yield BenchmarkStream(name, rows, metadata["sparse"], metadata["time_ordered"])


def run_prequential(model: Any, rows: LabelledRows, delay: int = 0) -> PrequentialResult:
    """Predict each of `rows`, and learn it `delay` rows later."""
    predictions = []
    learn_seconds = []
    start_time = time.perf_counter()
    for i, (x, _) in enumerate(rows):
        predictions.append(model.predict_one(x) or {})
        if i >= delay:
            learn_start_time = time.perf_counter()
            model.learn_one(*rows[i - delay])
            learn_seconds.append(time.perf_counter() - learn_start_time)
    elapsed_seconds = time.perf_counter() - start_time
    scored_pairs = list(zip(predictions, rows, strict=True))[WARM_UP_ROW_COUNT + delay :]
    row_accuracies = np.array(
        [
            sum(prediction.get(name) == value for name, value in y.items()) / len(y)
            for prediction, (_, y) in scored_pairs
        ]
    )
    return PrequentialResult(
        (row_accuracies == 1).mean(),
        row_accuracies.mean(),
        1e6 * np.array(learn_seconds),
        1e6 * elapsed_seconds / len(rows),
    )


def _parse_cell(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return {"True": True, "False": False}.get(text, text)
