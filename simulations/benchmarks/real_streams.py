"""Prequential accuracy, speed and latency on real streams, compared with online and batch baselines."""

from __future__ import annotations

import gc
from pathlib import Path

import numpy as np

from mbc_stream import MBC

from ..markdown_table import TableRows
from ..online_baselines import LastLabelClassifier, make_river_baselines
from ..streams import LABEL_DELAY_ROWS, BenchmarkStream, load_streams, run_prequential
from .batch_baselines import BATCH_BASELINES, evaluate_with_refitting


def benchmark_online_baselines(directory: Path) -> TableRows:
    """Compare with the most accurate and with the fastest of river's models."""
    for stream in load_streams(directory):
        gc.freeze()  # Otherwise garbage collection passes over the rows would count as model time.
        for name, delay, lag in _list_configurations(stream):
            result = run_prequential(MBC(lag=lag), stream.rows, delay)
            baseline_results = {
                baseline_name: run_prequential(baseline, stream.rows, delay)
                for baseline_name, baseline in make_river_baselines(stream).items()
            }
            best_name, best_result = max(baseline_results.items(), key=lambda item: item[1].global_accuracy)
            fastest_result = min(baseline_results.values(), key=lambda candidate: candidate.row_microseconds)
            p50, p99, max_microseconds = np.percentile(result.learn_microseconds, [50, 99, 100])
            yield {
                "stream": name,
                "accuracy": result.global_accuracy,
                "best of river": f"{best_result.global_accuracy:.3f} {best_name}",
                "repeat last": run_prequential(LastLabelClassifier(), stream.rows, delay).global_accuracy,
                "µs": result.row_microseconds,
                "speed-up over river": fastest_result.row_microseconds / result.row_microseconds,
                "learn_one p50, µs": p50,
                "p99": p99,
                "max": max_microseconds,
                "max / river's p50": max_microseconds / np.median(fastest_result.learn_microseconds),
            }


def benchmark_batch_baselines(directory: Path) -> TableRows:
    """Compare with batch models that are refitted as the rows arrive."""
    for stream in load_streams(directory):
        for name, delay, lag in _list_configurations(stream):
            result = run_prequential(MBC(lag=lag), stream.rows, delay)
            baseline_results = {
                baseline_name: evaluate_with_refitting(baseline, stream, delay, lag)
                for baseline_name, baseline in BATCH_BASELINES.items()
            }
            best_accuracy, best_microseconds = max(baseline_results.values())
            yield {
                "stream": name,
                "accuracy": result.global_accuracy,
                **{baseline_name: accuracy for baseline_name, (accuracy, _) in baseline_results.items()},
                "lead": result.global_accuracy - best_accuracy,
                "speed-up over the best batch baseline": best_microseconds / result.row_microseconds,
            }


def _list_configurations(stream: BenchmarkStream) -> list[tuple[str, int, int]]:
    """Return the name, label delay and lag of each run. A time-ordered stream runs with and without a delay."""
    if stream.is_time_ordered:
        return [(f"{stream.name}, lag=1", 0, 1), (f"{stream.name}, late", LABEL_DELAY_ROWS, 0)]
    return [(stream.name, 0, 0)]
