"""Raw business records: the model without preprocessing, compared with Vowpal Wabbit on engineered features.

The directory has the layout described in streams.py. Its index also lists each file's `text` and `dates` columns, which
only the baseline receives.
"""

from __future__ import annotations

import datetime
import gc
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mbc_connectors import files

from mbc_stream import MBC

from ..streams import LABEL_DELAY_ROWS, BenchmarkStream, LabelledRows, run_prequential


class VowpalWabbitClassifier:
    """One-against-all for each class, over words, categories, numbers, and a time's hour, weekday and month."""

    def __init__(self, rows: LabelledRows, metadata: dict[str, Any]) -> None:
        import vowpalwabbit

        self.metadata = metadata
        self.class_values = {
            name: sorted({y[name] for _, y in rows if y[name] is not None}) for name in metadata["classes"]
        }
        self.label_ids = {
            name: {value: i for i, value in enumerate(values, 1)} for name, values in self.class_values.items()
        }
        self.workspaces = {
            name: vowpalwabbit.Workspace(oaa=len(values), bit_precision=22, quiet=True)
            for name, values in self.class_values.items()
        }

    def predict_one(self, x: dict[str, Any]) -> dict[str, Any]:
        example = self._format_example(x)
        return {
            name: self.class_values[name][workspace.predict(example) - 1] for name, workspace in self.workspaces.items()
        }

    def learn_one(self, x: dict[str, Any], y: dict[str, Any]) -> None:
        example = self._format_example(x)
        for name, value in y.items():
            if value is not None:
                self.workspaces[name].learn(f"{self.label_ids[name][value]} {example}")

    def _format_example(self, x: dict[str, Any]) -> str:
        return " ".join(
            f"|{name} {self._format_features(name, value)}" for name, value in x.items() if value is not None
        )

    def _format_features(self, name: str, value: Any) -> str:
        if name in self.metadata["text"]:
            return re.sub(r"\W+", " ", value.lower())
        if name in self.metadata["dates"]:
            time = datetime.datetime.fromisoformat(value)
            return f"hour{time.hour} weekday{time.weekday()} month{time.month}"
        return "is_" + re.sub(r"\W", "_", value) if isinstance(value, str) else f"amount:{value}"


def load_record_streams(directory: Path) -> Iterator[tuple[BenchmarkStream, dict[str, Any]]]:
    """Yield the stream of each file in `directory`, with its entry in the index."""
    for name, metadata in json.loads((directory / "index.json").read_text()).items():
        yield BenchmarkStream(name, list(files.read(directory / f"{name}.csv.gz", metadata["classes"]))), metadata


def benchmark_records(directory: Path) -> Iterator[dict[str, Any]]:
    for stream, metadata in load_record_streams(directory):
        rows = stream.rows
        gc.freeze()  # Otherwise garbage collection passes over the rows would count as model time.
        delay = LABEL_DELAY_ROWS if metadata["time_ordered"] else 0
        result = run_prequential(MBC(), rows, delay)
        baseline_result = run_prequential(VowpalWabbitClassifier(rows, metadata), rows, delay)
        yield {
            "records": stream.name,
            "accuracy": result.global_accuracy,
            "baseline accuracy": baseline_result.global_accuracy,
            "µs": result.row_microseconds,
            "baseline µs": baseline_result.row_microseconds,
            "speed-up": baseline_result.row_microseconds / result.row_microseconds,
        }
