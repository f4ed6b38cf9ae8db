"""The daemon's Prometheus metrics.

`registry` is served without authentication, so its labels are constants and partition numbers, never record contents.
`full_registry` adds the metrics that name classes and their values.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from .config import Settings
from .gauges import PARTITION_GAUGES, PredictionDistributionCollector, compute_gauge_values, count_predictions
from .health import Health
from .outbox import LOSS_DESCRIPTIONS, OUTCOMES
from .processor import PartitionProcessor
from .records import Record

REJECTION_STATUSES = (400, 401, 403, 404, 405, 408, 413, 415, 429, 503)  # HTTP status codes
_LATENCY_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_GAUGE_BACKOFF_FACTOR = 200  # The pause after an update of the gauges, relative to its CPU time.


class Metrics:
    """The HTTP thread reads the metrics, and records predict-only requests and rejections. The loop does the rest."""

    def __init__(self, health: Health | None = None) -> None:
        self.health = health or Health(Settings().stall_timeout)
        self._saved_at = time.monotonic()  # the oldest `saved_at` among the processors
        self._counted_relearning_seconds: dict[PartitionProcessor, float] = {}  # for each processor with gauges
        self._partitions_with_lag_gauge: set[int] = set()
        self._gauges_due_at = time.monotonic()
        self._prediction_distribution = PredictionDistributionCollector()

        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)
        self._counters = _create_processor_counters(registry)
        self._relearning_seconds = Counter("mbc_relearning_seconds", "Time spent re-learning", registry=registry)
        self._busy_seconds = Counter("mbc_busy_seconds", "Time spent processing records", registry=registry)
        self._reconnections = Counter("mbc_reconnections", "Restarts after a Kafka error", registry=registry)
        self._internal_errors = Counter(
            "mbc_internal_errors", "Errors that were not caused by bad input", registry=registry
        )
        self._predict_only_records = Counter(
            "mbc_questions", "Records predicted over HTTP without learning", registry=registry
        )
        rejections = Counter(
            "mbc_http_refusals", "Requests that were rejected as a whole", ["status"], registry=registry
        )
        self._rejections = {status: rejections.labels(status) for status in REJECTION_STATUSES}
        self._latency = Histogram(
            "mbc_latency_seconds",
            "From the timestamp of a batch's first record, or from reading its line, until its results are sent",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._gauges = {
            name: Gauge(f"mbc_{name}", description, ["partition"], registry=registry)
            for name, description in PARTITION_GAUGES.items()
        }
        self._lag = Gauge(
            "mbc_consumer_lag",
            "Offsets between the last record processed and the end of the input",
            ["partition"],
            registry=registry,
        )
        ready = Gauge("mbc_ready", "1 while /readyz returns 200", registry=registry)
        ready.set_function(lambda: self.health.is_ready)
        checkpoint_age = Gauge(
            "mbc_checkpoint_age_seconds", "Since each partition's checkpoint was last up to date", registry=registry
        )
        checkpoint_age.set_function(lambda: time.monotonic() - self._saved_at)

        self.full_registry = CollectorRegistry(auto_describe=True)
        self.full_registry.register(registry)
        self.full_registry.register(self._prediction_distribution)

    def record_ready(self, lags: Mapping[int, int]) -> None:
        """Record a successful poll of the input, with the consumer `lags` by partition."""
        self.health.record_ready()
        if not any(lags.values()):
            self.health.record_progress()
        self._set_lags(lags)

    def record_disconnection(self) -> None:
        """Record that the transport has lost its input and its processors. The checkpoint age keeps growing."""
        self.health.record_failure()
        self._reconnections.inc()
        self._set_lags({})
        self._remove_released_partitions([])
        self._prediction_distribution.update([])

    def record_internal_error(self) -> None:
        """Count the error. The daemon is not ready until the checkpoint is restored."""
        self.health.mark_unready()
        self._internal_errors.inc()

    def record_batch(self, processor: PartitionProcessor, first_record: Record, started_at: float) -> None:
        now = time.time()
        arrived_at = first_record.timestamp / 1000 if first_record.timestamp else started_at
        self._busy_seconds.inc(max(0, now - started_at))
        self._latency.observe(max(0, now - arrived_at))
        self._flush_counts(processor)
        self.health.record_ready()
        self.health.record_progress()

    def record_duplicate(self) -> None:
        self._counters["repeated"].inc()

    def record_predict_only(self) -> None:
        self._predict_only_records.inc()

    def record_rejection(self, status: int) -> None:
        self._rejections[status].inc()

    def update_partition_metrics(self, processors: Iterable[PartitionProcessor]) -> None:
        """Update the gauges of `processors`, and remove those of all other partitions."""
        assigned = list(processors)
        for processor in assigned:
            self._flush_counts(processor)
        if time.monotonic() >= self._gauges_due_at:
            self._update_gauges(assigned)
        self._saved_at = min((processor.saved_at for processor in assigned), default=time.monotonic())
        self._remove_released_partitions(assigned)

    def _set_lags(self, lags: Mapping[int, int]) -> None:
        for partition in self._partitions_with_lag_gauge.difference(lags):
            self._lag.remove(partition)
        for partition, lag in lags.items():
            self._lag.labels(partition).set(lag)
        self._partitions_with_lag_gauge = set(lags)

    def _update_gauges(self, processors: list[PartitionProcessor]) -> None:
        started_at = time.thread_time()
        partition_counts = {processor: count_predictions(processor) for processor in processors}
        for processor, prediction_counts in partition_counts.items():
            self._count_relearning(processor)
            for name, value in compute_gauge_values(processor, prediction_counts).items():
                self._gauges[name].labels(processor.partition).set(value)
        self._prediction_distribution.update(partition_counts.values())
        self._gauges_due_at = time.monotonic() + _GAUGE_BACKOFF_FACTOR * (time.thread_time() - started_at)

    def _flush_counts(self, processor: PartitionProcessor) -> None:
        for name, count in processor.counts.items():
            self._counters[name].inc(count)
        processor.counts.clear()

    def _count_relearning(self, processor: PartitionProcessor) -> None:
        seconds = processor.models.relearning_seconds
        self._relearning_seconds.inc(max(0, seconds - self._counted_relearning_seconds.get(processor, 0)))
        self._counted_relearning_seconds[processor] = seconds

    def _remove_released_partitions(self, assigned: list[PartitionProcessor]) -> None:
        counted_seconds = self._counted_relearning_seconds
        released = {processor.partition for processor in counted_seconds} - {
            processor.partition for processor in assigned
        }
        for partition in released:
            for gauge in self._gauges.values():
                gauge.remove(partition)
        self._counted_relearning_seconds = {
            processor: counted_seconds[processor] for processor in assigned if processor in counted_seconds
        }


def _create_processor_counters(registry: CollectorRegistry) -> dict[str, Counter]:
    """Return the counter for each key of `PartitionProcessor.counts`."""
    records = Counter("mbc_records", "Records processed", ["outcome"], registry=registry)
    losses = Counter("mbc_losses", "Rows, labels and results that were dropped", ["cause"], registry=registry)
    counters = {outcome: records.labels(outcome) for outcome in OUTCOMES}
    counters |= {cause: losses.labels(cause) for cause in LOSS_DESCRIPTIONS}
    counters["drifts"] = Counter("mbc_drifts", "Drift events, without their updates", registry=registry)
    return counters
