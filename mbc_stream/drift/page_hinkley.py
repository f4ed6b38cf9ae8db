"""A Page-Hinkley test on each node's log-likelihood, computed before the row is learned.

The statistic sums the log-likelihood under a short-term table, which covers the last few rows of each parent
configuration, minus that under the node's own table. It needs no scale parameter, and also detects drift that makes a
node easier to predict. It is stored as a product of likelihood ratios, which avoids the logarithms.

The rows of an autocorrelated node carry less evidence than their number suggests, so its threshold is higher.

References
----------
Page (1954). Continuous inspection schemes.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..config import DEFAULT_THRESHOLD
from ..native import F64, I32, I64, U8, Mask, Struct, inline, kernel
from ..network.count_tables import DEFAULT_SMOOTHING, CountTables, compute_prior, compute_smoothed_probability
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader

_MAX_THRESHOLD = 640.0  # In nats, after all multipliers.
RECENT_WINDOW_ROWS = 25  # The effective length of the short-term table, for each parent configuration.
RECENT_PRIOR_ROWS = 6.0  # The weight of the node's own table as the prior of the short-term table.
REPEAT_ALARM_WINDOW_ROWS = 1000  # A second alarm within this window doubles the node's threshold multiplier.
_MAX_THRESHOLD_MULTIPLIER = 4
AUTOCORRELATION_THRESHOLD = 2  # A node with a higher autocorrelation factor is expected to keep changing.


class PageHinkleyDetector(Struct, Stateful):
    """The state of one test for each node of the network."""

    is_enabled: int
    ratio_threshold: float  # The exponential of the threshold.
    is_exempt: U8 = field("variables")  # An exempt node is not tested.
    likelihood_ratio: F64 = field("variables", fill=1, key="ratio", low=1)  # The exponential of the statistic.
    threshold_multiplier: F64 = field("variables", fill=1, key="patience", low=1, high=_MAX_THRESHOLD_MULTIPLIER)
    # The rows per independent observation, as of the last row at which the statistic was zero.
    run_length: F64 = field("variables", fill=1, key="run_length", low=0, high=1e6)
    # The decayed count of the rows whose state differs from the previous one, and its expectation for independent rows.
    state_change_count: F64 = field("variables", key="changes", low=0, high=1e6)
    expected_change_count: F64 = field("variables", key="surprises", low=-1, high=1e6)
    last_state: I32 = field("variables", key="last_state", high=1 << 16)
    is_alarmed: U8 = field("variables", key="is_alarmed")
    # The row after the last one at which the statistic was zero.
    change_point_estimate: I64 = field("variables", key="calm_until", high="row_count")
    reset_row: I64 = field("variables", key="armed_at", high="row_count")  # When the node's table was last recounted.
    last_alarm_row: I64 = field("variables", key="last_alarm", high="row_count")  # 0 before the first alarm.
    likelihood: F64 = field("variables", key="likelihood", low=0, high=2)  # Of the last row, or 0 if it was not scored.
    # Metrics: the nodes' mean log-likelihood in the last row, its decayed sum, and the decayed number of rows.
    mean_log_likelihood: float
    decayed_log_likelihood_sum: float
    decayed_row_count: float

    def __init__(self, is_enabled: bool, threshold: float) -> None:
        self.is_enabled = is_enabled
        self.set_threshold(threshold)

    def set_threshold(self, threshold: float) -> None:
        """Set the base `threshold`, in nats."""
        self.ratio_threshold = math.exp(threshold)

    def compute_autocorrelation_factors(self, nodes: Mask) -> F64:
        return np.array([compute_autocorrelation_factor(self, node) for node in np.flatnonzero(nodes).tolist()])

    def reset_statistics(self, nodes: Any, row_count: int) -> None:
        """Restart the tests of `nodes`, which is a mask or an array of variable ids."""
        self.likelihood_ratio[nodes] = 1
        self.is_alarmed[nodes] = False
        self.change_point_estimate[nodes] = row_count
        self.reset_row[nodes] = row_count

    def record_alarm(self, nodes: Mask, row_count: int) -> None:
        """Restart the tests of `nodes`, and double the threshold of each that has alarmed recently."""
        is_repeat = nodes & (self.last_alarm_row > max(0, row_count - REPEAT_ALARM_WINDOW_ROWS))
        doubled_multipliers = 2 * self.threshold_multiplier[is_repeat]
        self.threshold_multiplier[is_repeat] = np.minimum(doubled_multipliers, _MAX_THRESHOLD_MULTIPLIER)
        self.last_alarm_row[nodes] = row_count
        self.reset_statistics(nodes, row_count)

    def copy_alarm_row(self, nodes: Mask, alarmed_nodes: Mask) -> None:
        """Count `nodes` as part of the latest alarm of `alarmed_nodes`."""
        self.last_alarm_row[nodes] = self.last_alarm_row[alarmed_nodes].max()

    def reset_variables(self, variable_ids: list[int]) -> None:
        self.last_alarm_row[variable_ids] = 0

    def decay_thresholds(self, row_count: int) -> None:
        """Halve the threshold multiplier of each node that has not alarmed recently."""
        is_stable = self.last_alarm_row <= row_count - REPEAT_ALARM_WINDOW_ROWS
        self.threshold_multiplier[is_stable] = np.maximum(self.threshold_multiplier[is_stable] / 2, 1)

    def set_state(self, reader: StateReader, row_count: int, variable_count: int) -> None:
        self.load_fields(reader, row_count=row_count)
        reader.require(not self.is_alarmed[variable_count:].any(), "has an alarm for an unknown variable")


@kernel
def update_detectors(detector: PageHinkleyDetector, tables: CountTables, states: I32, row: int) -> bool:
    """Update the tests with a row that has been located in the primary graph's `tables`. Return whether any alarms."""
    if not detector.is_enabled:
        return False
    is_alarm = False
    for family in range(len(tables.child)):
        child = tables.child[family]
        if tables.family_key[family] != child:
            break
        if tables.current_configuration[family] < 0 or detector.is_exempt[child]:
            detector.likelihood[child] = 0.0
            continue
        likelihood, ratio = _update_likelihood_ratio(tables, family, states[child], detector.likelihood_ratio[child])
        _update_node_statistics(detector, child, states[child], likelihood, ratio, row)
        if ratio > detector.ratio_threshold:
            threshold = math.log(detector.ratio_threshold) * (
                detector.threshold_multiplier[child] * compute_autocorrelation_factor(detector, child)
            )
            detector.is_alarmed[child] = math.log(ratio) > min(threshold, _MAX_THRESHOLD)
            is_alarm |= detector.is_alarmed[child] != 0
    detector.mean_log_likelihood = _compute_mean_log_likelihood(detector, tables)
    detector.decayed_log_likelihood_sum = 0.999 * detector.decayed_log_likelihood_sum + detector.mean_log_likelihood
    detector.decayed_row_count = 0.999 * detector.decayed_row_count + 1
    return is_alarm


@inline
def compute_autocorrelation_factor(detector: PageHinkleyDetector, node: int) -> float:
    """Return a threshold multiplier that is 1 if the rows of `node` are independent, and grows with its run length."""
    return min(max(1.0, 10 * detector.run_length[node] - 11), _MAX_THRESHOLD / DEFAULT_THRESHOLD)


@inline
def update_recent_ratio(counts: F64, start_cell: int, observed_cell: int, total_cell: int, baseline: float) -> float:
    """Return the short-term probability of `observed_cell` over its `baseline` probability, and then count the row.

    The decayed `counts` of the distribution begin at `start_cell`, and are followed by their sum in `total_cell`.
    """
    # Each row has a larger weight than the previous one, which avoids decaying the other cells.
    weight = 1 + counts[total_cell] * (1 / RECENT_WINDOW_ROWS)
    ratio = (counts[observed_cell] + weight * RECENT_PRIOR_ROWS * baseline) / (
        (counts[total_cell] + weight * RECENT_PRIOR_ROWS) * baseline
    )
    counts[observed_cell] += weight
    counts[total_cell] += weight
    if weight > 1e12:
        for cell in range(start_cell, total_cell + 1):
            counts[cell] = counts[cell] * 1e-6 if counts[cell] > 1e-100 else 0.0  # Subnormal numbers are slow.
    return ratio


@inline
def store_statistic(ratios: F64, change_points: I64, test: int, ratio: float, row: int) -> None:
    """Store the new `ratio` of `test`. At 1 or below, restart the test and move its change point past `row`."""
    ratios[test] = min(max(ratio, 1.0), 1e280)
    change_points[test] = row + 1 if ratio <= 1 else change_points[test]  # A branch would often be mispredicted.


@inline
def _update_likelihood_ratio(tables: CountTables, family: int, state: int, ratio: float) -> tuple[float, float]:
    """Return the likelihood of `state` in the node's table and the updated `ratio`. Update the short-term table."""
    offset = tables.current_configuration[family]
    size = tables.distribution_width[family] - 1
    total_cell = offset + size
    prior = compute_prior(tables, tables.unweighted_counts, family, state)
    likelihood = compute_smoothed_probability(tables.unweighted_counts, offset, size, state, prior, DEFAULT_SMOOTHING)
    ratio *= update_recent_ratio(tables.decayed_counts, offset, offset + state, total_cell, likelihood)
    # Smoothing biases a table with few rows, so the short-term table may be better by this factor without any drift.
    ratio *= 1 - DEFAULT_SMOOTHING * size * (1 - prior) / (
        tables.unweighted_counts[total_cell] + DEFAULT_SMOOTHING * size + 1
    )
    return likelihood, ratio


@inline
def _update_node_statistics(
    detector: PageHinkleyDetector, node: int, state: int, likelihood: float, ratio: float, row: int
) -> None:
    change_count = 0.999 * detector.state_change_count[node] + (state != detector.last_state[node])
    expected_count = 0.999 * detector.expected_change_count[node] + 1 - likelihood
    store_statistic(detector.likelihood_ratio, detector.change_point_estimate, node, ratio, row)
    detector.likelihood[node] = likelihood
    detector.state_change_count[node] = change_count
    detector.expected_change_count[node] = expected_count
    detector.last_state[node] = state
    detector.run_length[node] = (expected_count + 2) / (change_count + 2) if ratio <= 1 else detector.run_length[node]


@inline
def _compute_mean_log_likelihood(detector: PageHinkleyDetector, tables: CountTables) -> float:
    """Return the mean log-likelihood of the nodes that were scored in the last row."""
    log_sum = 0.0
    product = 1.0
    node_count = 0
    for family in range(len(tables.child)):
        likelihood = detector.likelihood[tables.child[family]]
        product *= likelihood if likelihood else 1.0
        node_count += likelihood > 0
        if product < 1e-200:
            log_sum += math.log(product)
            product = 1.0
    return (log_sum + math.log(product)) / max(node_count, 1)
