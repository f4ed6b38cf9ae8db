"""Computes the gauges that describe a processor, its models and its recent predictions."""

from __future__ import annotations

import collections
import math
import statistics
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from .accuracy_window import compute_row_accuracy
from .modes import INPUT_MONITOR_KEY
from .processor import PartitionProcessor

STALE_ACCURACY_ROWS = 1000  # The accuracy is NaN after this many rows without a label.
MAX_EXPORTED_CLASSES = 20
MAX_EXPORTED_VALUES = 10  # of each class
MAX_METRIC_LABEL_LENGTH = 60  # of a name or a value
OTHER_VALUES = "(other)"

PARTITION_GAUGES = {
    "global_accuracy": "The share of the last 1,000 labelled rows with every label predicted. NaN once labels stop",
    "mean_accuracy": "The share of their labels that were predicted. NaN once labels stop",
    "rows_since_label": "Rows predicted since a label was last learned",
    "surprise": "How much less likely the recent rows are than usual, in nats",
    "missing_share": "The share of the recent rows' values that are missing",
    "unseen_share": "The share of the recent rows' values that are new or out of range, apart from ids and texts",
    "commonest_prediction_share": "The share of a class's last 1,000 predictions that are its commonest, on average",
    "log_likelihood": "A node's average log-likelihood over about 1,000 rows",
    "page_hinkley_statistic": "The largest of the nodes' statistics, in nats",
    "models": "Models, in memory or not",
    "model_arcs": "Arcs of the models in memory",
    "model_cells": "Table cells of the models in memory",
    "waiting_rows": "Rows that wait for a label",
    "waiting_labels": "Labels that wait for a row",
}

PredictionCounts = dict[Any, collections.Counter[Any]]  # by class: how often each value was predicted


def compute_gauge_values(processor: PartitionProcessor, prediction_counts: PredictionCounts) -> dict[str, float]:
    """Return the value of each of `PARTITION_GAUGES`."""
    vitals = [model.vitals for model in processor.models.in_memory.values()]
    monitor_vitals = [model.vitals for model in processor.models.monitoring_models]
    majority_fractions = [max(counts.values()) / counts.total() for counts in prediction_counts.values()]
    return _compute_accuracies(processor) | {
        "rows_since_label": processor.rows_since_label,
        "surprise": _compute_nan_mean(each.surprise for each in monitor_vitals),
        "missing_share": _compute_nan_mean(each.missing_share for each in monitor_vitals),
        "unseen_share": _compute_nan_mean(each.unseen_share for each in monitor_vitals),
        "commonest_prediction_share": _compute_nan_mean(majority_fractions),
        "log_likelihood": _compute_nan_mean(each.log_likelihood for each in vitals),
        "page_hinkley_statistic": max((each.page_hinkley for each in vitals), default=math.nan),
        "models": len(processor.models.keys) - (INPUT_MONITOR_KEY in processor.models.keys),
        "model_arcs": sum(each.arcs for each in vitals),
        "model_cells": sum(each.cells for each in vitals),
        "waiting_rows": len(processor.waiting_rows),
        "waiting_labels": len(processor.waiting_labels),
    }


def count_predictions(processor: PartitionProcessor) -> PredictionCounts:
    """Count the predicted values of each class in the recent predictions of `processor`."""
    prediction_counts: PredictionCounts = collections.defaultdict(collections.Counter)
    pairs = collections.Counter(pair for predicted in processor.recent_predictions for pair in predicted.items())
    for (name, value), count in pairs.items():
        prediction_counts[name][value] = count
    return prediction_counts


class PredictionDistributionCollector(Collector):
    """Exports each value's fraction of its class's recent predictions, over all processors.

    The first classes and values to be predicted keep their metric labels, so the number of time series is bounded.
    """

    def __init__(self) -> None:
        self._exported_values: dict[str, set[str]] = {}  # by class
        self._fractions: dict[tuple[str, str], float] = {}

    def update(self, partition_counts: Iterable[PredictionCounts]) -> None:
        counts: PredictionCounts = collections.defaultdict(collections.Counter)
        for prediction_counts in partition_counts:
            for name, value_counts in prediction_counts.items():
                for value, count in value_counts.items():
                    counts[_format_metric_label(name)][_format_metric_label(value)] += count
        fractions: dict[tuple[str, str], float] = {}
        for name, value_counts in counts.items():
            if name in self._exported_values or len(self._exported_values) < MAX_EXPORTED_CLASSES:
                fractions |= self._compute_fractions(name, value_counts)
        self._fractions = fractions

    def collect(self) -> Iterator[GaugeMetricFamily]:
        description = "A value's share of its class's last 1,000 predictions in each partition"
        family = GaugeMetricFamily("mbc_prediction_share", description, labels=["class", "value"])
        for labels, fraction in self._fractions.items():
            family.add_metric(labels, fraction)
        yield family

    def _compute_fractions(self, name: str, counts: collections.Counter[str]) -> dict[tuple[str, str], float]:
        exported_values = self._exported_values.setdefault(name, set())
        for value, _ in counts.most_common():
            if len(exported_values) < MAX_EXPORTED_VALUES and value != OTHER_VALUES:
                exported_values.add(value)
        total = counts.total()
        fractions = {(name, value): counts[value] / total for value in exported_values}
        fractions[name, OTHER_VALUES] = (total - sum(counts[value] for value in exported_values)) / total
        return fractions


def _compute_accuracies(processor: PartitionProcessor) -> dict[str, float]:
    """Compare the labels directly. Encoding them for `mbc_stream.metrics` would delay the next update by seconds."""
    is_stale = processor.rows_since_label >= STALE_ACCURACY_ROWS
    predictions, _ = processor.accuracy_window.select_predictions()
    correct_fractions = [] if is_stale else [compute_row_accuracy(prediction) for prediction in predictions]
    return {
        "global_accuracy": _compute_nan_mean(fraction == 1 for fraction in correct_fractions),
        "mean_accuracy": _compute_nan_mean(correct_fractions),
    }


def _compute_nan_mean(values: Iterable[float]) -> float:
    """Return the mean of the `values` that are not NaN, or NaN if there are none."""
    valid_values = [value for value in values if not math.isnan(value)]
    return statistics.fmean(valid_values) if valid_values else math.nan


def _format_metric_label(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text[:MAX_METRIC_LABEL_LENGTH]
