"""Drift detection on the input columns, without labels.

`InputMonitor` builds the detectors from recent rows, and attributes their alarms to columns. `InputDriftSupervisor`
passes those alarms to the event aggregator, and schedules the updates of the reference distribution.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..native import I64, Entries, Mask, Struct, inline
from ..network.count_tables import NEVER
from ..preprocessing.binning import MIN_FREQUENT_FRACTION
from ..preprocessing.schema import IS_IGNORED, IS_TEXT, MISSING_VALUE
from ..preprocessing.sliding_window import extract_series
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import GeneratedFeature
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .aggregation import DriftEventAggregator
from .alarm_group import AlarmGroup
from .events import EventSource
from .input_detectors import (
    DEPENDENCY_TEST,
    DISTRIBUTION_TEST,
    STUCK_VALUE_TEST,
    TESTS_PER_COLUMN,
    VALIDITY_TEST,
    WORD_SPIKE_TEST,
    ColumnDetectors,
    WordSpikeDetector,
    update_validity_tests,
)
from .input_reference import ReferenceDistribution

REFERENCE_ROWS = 2000
MAX_MONITORED_COLUMNS = 1000
_VALIDITY_REFERENCE_ROWS = 500  # Sufficient if only the validity tests run.
_MIN_REFERENCE_ROWS = 100
_MIN_DEPENDENCY_ROWS = 400
_EXCLUDED_RECENT_ROWS = 50  # A reference excludes the newest rows, because a fault may have begun in them.
_MAX_REFERENCE_INTERVAL_ROWS = 8000
_REFERENCE_BACKOFF_FACTOR = 4  # The growth of the row count between two reference updates, until the maximum interval.
_MONITORED_COLUMN_WEIGHT = 4  # Hysteresis: a monitored column is dropped only once it is this many times too rare.
# By test type: the ratio of a threshold to the maximum statistic in the reference rows.
_THRESHOLD_SAFETY_FACTORS = np.array([2, 2, 3, 2, 0])
_DISABLED_THRESHOLD = 690.0  # In nats. No statistic reaches it.
_THRESHOLD_DECAY_RATE = 0.8  # The fraction of each threshold that a reference update retains at least.
_ATTRIBUTION_MARGIN = 2.0  # The evidence, in nats, that attributes a broken dependency to one of its two columns.


class ColumnAlarm(NamedTuple):
    """The alarm of one test, and the columns to which it is attributed."""

    variable_ids: list[int]
    correlated_ids: list[int]  # Both columns of a broken dependency.
    change_point: int
    test_type: int


class InputMonitor(Struct):
    """Owns the column detectors for the rows of `training_data`. `threshold` is their base threshold, in nats."""

    detectors: ColumnDetectors
    has_alarm: int

    def __init__(self, training_data: TrainingData, threshold: float, runs_all_tests: bool) -> None:
        self.training_data = training_data
        self.threshold = threshold
        self.runs_all_tests = runs_all_tests
        empty_reference = ReferenceDistribution(np.zeros(0, np.int64), 0)
        self.detectors = ColumnDetectors(empty_reference, WordSpikeDetector(), runs_all_tests)
        # By alarmed test. The key is `variable_id * TESTS_PER_COLUMN + test_type`.
        self.attributed_variables: dict[int, list[int]] = {}

    @property
    def variable_ids(self) -> I64:
        return self.detectors.reference.variable_ids

    @property
    def alarmed_variables(self) -> set[int]:
        return set().union(*self.attributed_variables.values())

    def get_alarm_end_row(self, variable_ids: list[int]) -> int:
        """Return the row after the last one at which a test that involves `variable_ids` was at its threshold."""
        is_involved = (self.variable_ids[:, None] == variable_ids).any(axis=1)
        correlated_slots = self.detectors.reference.correlated_slots[:, 0]
        is_involved |= is_involved[correlated_slots] & (correlated_slots >= 0)
        return int(self.detectors.get_slot_view("alarm_end_row")[is_involved].max(initial=0))

    def pop_new_alarms(self) -> list[ColumnAlarm]:
        """Return the alarms that have been raised since the last call, and drop those that have recovered."""
        self.detectors.has_state_changed = False
        slots, test_types = np.nonzero(self.detectors.get_slot_view("is_alarmed"))
        keys = (self.variable_ids[slots] * TESTS_PER_COLUMN + test_types).tolist()
        self.has_alarm = bool(keys)
        previous = self.attributed_variables
        self.attributed_variables = {key: previous[key] for key in keys if key in previous}
        alarms = []
        # A dependency alarm is attributed with the help of the single-column alarms, so those come first.
        for index in np.argsort(test_types, kind="stable").tolist():
            if keys[index] not in self.attributed_variables:
                alarm = self._build_alarm(int(slots[index]), int(test_types[index]))
                self.attributed_variables[keys[index]] = alarm.variable_ids
                alarms.append(alarm)
        return alarms

    def update_reference(self, frozen_ids: set[int]) -> None:
        """Fit a new reference to the recent rows. The columns `frozen_ids` keep their reference and their tests."""
        window = self.training_data.window
        max_row_count = REFERENCE_ROWS if self.runs_all_tests else _VALIDITY_REFERENCE_ROWS
        end_row = window.row_count - min(_EXCLUDED_RECENT_ROWS, window.capacity // 4)
        start_row = max(window.oldest_row, end_row - max_row_count)
        if end_row - start_row < _MIN_REFERENCE_ROWS:
            return
        old_detectors = self.detectors
        frozen_ids = frozen_ids & set(self.variable_ids.tolist())
        variable_ids = np.array(sorted(frozen_ids.union(self._select_frequent_columns(end_row))), np.int64)
        is_frozen = np.isin(variable_ids, list(frozen_ids))
        self.detectors = self._build_detectors(variable_ids, is_frozen, start_row, end_row)
        self._carry_over_thresholds(old_detectors)
        self.detectors.replay_rows(window, end_row, window.row_count)
        self.detectors.copy_state(old_detectors, sorted(frozen_ids))

    def reset_variables(self, variable_ids: list[int]) -> bool:
        """Stop monitoring `variable_ids`, whose encoding has changed. Return whether any of them was monitored."""
        is_retained = ~np.isin(self.variable_ids, variable_ids)
        if is_retained.all():
            return False
        old_detectors = self.detectors
        reference = ReferenceDistribution(self.variable_ids[is_retained], self.training_data.schema.capacity)
        reference.tolerance_ratio = old_detectors.reference.tolerance_ratio
        self.detectors = ColumnDetectors(reference, old_detectors.word_spike_detector, self.runs_all_tests)
        self.detectors.copy_state(old_detectors, self.variable_ids.tolist())
        self.detectors.baseline_surprisal = old_detectors.baseline_surprisal
        return True

    def get_state(self) -> dict[str, Any]:
        return {
            "reference": self.detectors.reference.get_state(),
            "words": self.detectors.word_spike_detector.get_state(),
            "tests": self.detectors.get_state(),
            "blamed": list(self.attributed_variables.items()),
        }

    def set_state(self, reader: StateReader) -> None:
        schema = self.training_data.schema
        row_count = self.training_data.window.row_count
        word_spike_detector = WordSpikeDetector()
        word_spike_detector.set_state(reader.read_section("words"), row_count)
        reference = ReferenceDistribution.from_state(reader.read_section("reference"), schema)
        self.detectors = ColumnDetectors(reference, word_spike_detector, self.runs_all_tests)
        self.detectors.set_state(reader.read_section("tests"), row_count)
        self.attributed_variables = {key: list(ids) for key, ids in reader.read_value("blamed", list)}
        self.has_alarm = bool(self.attributed_variables)
        reader.require(self.alarmed_variables <= set(range(len(schema.names))), "has an alarm for an unknown column")

    def _select_frequent_columns(self, end_row: int) -> list[int]:
        """Return the input columns that are present in many rows from shortly before `end_row`, most frequent first."""
        schema = self.training_data.schema
        window = self.training_data.window
        start_row = end_row - _MIN_REFERENCE_ROWS
        entries = window.get_entries_from(start_row)
        counts = np.bincount(entries["variable"][entries["code"] != MISSING_VALUE], minlength=schema.capacity)
        counts[(schema.class_index >= 0) | (schema.column_flags & IS_IGNORED > 0)] = 0
        counts[self.variable_ids[self.variable_ids < len(counts)]] *= _MONITORED_COLUMN_WEIGHT
        frequent_ids = np.flatnonzero(counts >= MIN_FREQUENT_FRACTION * (window.row_count - start_row))
        ranked_ids = frequent_ids[np.argsort(-counts[frequent_ids], kind="stable")].tolist()
        column_ids = [
            column_id for column_id in ranked_ids if not isinstance(schema.names[column_id], GeneratedFeature)
        ]
        return column_ids[:MAX_MONITORED_COLUMNS]

    def _build_detectors(self, variable_ids: I64, is_frozen: Mask, start_row: int, end_row: int) -> ColumnDetectors:
        """Return detectors whose reference and thresholds are fitted to the rows from `start_row` to `end_row`."""
        schema = self.training_data.schema
        window = self.training_data.window
        reference = ReferenceDistribution(variable_ids, schema.capacity)
        series = extract_series(window, schema, variable_ids, start_row, end_row)
        states = reference.fit_marginals(series, schema, has_bins=self.runs_all_tests)
        is_autocorrelated = reference.find_autocorrelated_columns(states)
        detectors = ColumnDetectors(reference, WordSpikeDetector(), self.runs_all_tests)
        if self.runs_all_tests:
            if end_row - start_row >= min(_MIN_DEPENDENCY_ROWS, window.capacity // 2):
                reference.fit_dependencies(states, ~is_frozen, is_autocorrelated)
            detectors.text_slots = np.flatnonzero(schema.column_flags[variable_ids] & IS_TEXT)
            text_ids = variable_ids[detectors.text_slots].tolist()
            detectors.word_spike_detector.fit_baseline(self.training_data, text_ids, start_row, end_row)
        detectors.is_calibrating = True
        detectors.baseline_surprisal = detectors.replay_rows(window, start_row, end_row)
        detectors.is_calibrating = False
        reference.register_singletons()
        ratio_thresholds = detectors.get_slot_view("ratio_threshold")
        min_threshold = self.threshold + math.log(max(1, len(variable_ids)))
        thresholds = np.maximum(_THRESHOLD_SAFETY_FACTORS * np.log(ratio_thresholds), min_threshold)
        thresholds[is_autocorrelated, DISTRIBUTION_TEST] = _DISABLED_THRESHOLD
        ratio_thresholds[:] = np.exp(np.minimum(thresholds, _DISABLED_THRESHOLD))
        return detectors

    def _carry_over_thresholds(self, old_detectors: ColumnDetectors) -> None:
        """Never shrink a range, and lower a threshold only slowly, because a cycle may be longer than the reference."""
        reference = self.detectors.reference
        old_reference = old_detectors.reference
        _, slots, old_slots = np.intersect1d(reference.variable_ids, old_reference.variable_ids, return_indices=True)
        old_lower_bounds = np.fmin(old_reference.lower_bounds[old_slots], np.inf)  # NaN becomes infinite.
        old_upper_bounds = np.fmax(old_reference.upper_bounds[old_slots], -np.inf)
        reference.lower_bounds[slots] = np.minimum(reference.lower_bounds[slots], old_lower_bounds)
        reference.upper_bounds[slots] = np.maximum(reference.upper_bounds[slots], old_upper_bounds)
        thresholds = self.detectors.get_slot_view("ratio_threshold")
        old_thresholds = old_detectors.get_slot_view("ratio_threshold")[old_slots]
        thresholds[slots] = np.maximum(thresholds[slots], old_thresholds**_THRESHOLD_DECAY_RATE)

    def _build_alarm(self, slot: int, test_type: int) -> ColumnAlarm:
        change_point = int(self.detectors.change_point_estimate[slot * TESTS_PER_COLUMN + test_type])
        if test_type == VALIDITY_TEST:  # The first invalid row only enters the short-term table.
            change_point = max(0, change_point - 1)
        correlated_slot = int(self.detectors.reference.correlated_slots[slot, 0])
        if test_type != DEPENDENCY_TEST or correlated_slot == slot:
            return ColumnAlarm([self.variable_ids.item(slot)], [], change_point, test_type)
        pair = [slot, correlated_slot]
        attributed_ids = self.variable_ids[self._attribute_alarm(pair, change_point)].tolist()
        return ColumnAlarm(attributed_ids, self.variable_ids[pair].tolist(), change_point, test_type)

    def _attribute_alarm(self, pair: list[int], change_point: int) -> list[int]:
        """Return the slot of `pair` that has broken their dependency, or both if the evidence is inconclusive.

        The evidence against a slot is a change in its own distribution, or in its dependency on a third column.
        """
        reference = self.detectors.reference
        window = self.training_data.window
        alarmed_slots = [slot for slot in pair if reference.variable_ids[slot] in self.alarmed_variables]
        if alarmed_slots:
            return alarmed_slots[:1]
        start_row = max(window.oldest_row, change_point)
        series = extract_series(window, self.training_data.schema, self.variable_ids, start_row, window.row_count)
        states, _ = reference.encode_columns(series)
        likelihood_ratios = self.detectors.get_slot_view("likelihood_ratio")
        scores = []
        for slot, other_slot in (pair, pair[::-1]):
            marginal_score = math.log(likelihood_ratios[slot, :DEPENDENCY_TEST].max())
            third_column_rank = int(reference.correlated_slots[slot, 0] == other_slot)
            dependency_score = reference.compute_independence_log_ratio(slot, third_column_rank, states)
            scores.append(max(0.0, marginal_score - _ATTRIBUTION_MARGIN) + dependency_score)
        if abs(scores[0] - scores[1]) < _ATTRIBUTION_MARGIN:
            return pair
        return [pair[np.argmax(scores)]]


class InputDriftSupervisor(Struct, Stateful):
    """Turns the alarms of `input_monitor` into alarm groups, and a persistent change into a new reference."""

    input_monitor: InputMonitor
    next_reference_row: int = field(key="next_review")
    last_reference_row: int = field(key="last_review", high="row_count")
    is_paused: int  # Whether the tests have skipped the last row.

    def __init__(
        self, source: EventSource, aggregator: DriftEventAggregator, threshold: float, first_reference_row: int
    ) -> None:
        """Monitor the rows of `source`. The learned rows get only the validity tests."""
        self.source = source
        self.aggregator = aggregator
        self.training_data = aggregator.training_data[source]
        self.input_monitor = InputMonitor(self.training_data, threshold, runs_all_tests=source == "inputs")
        self.next_reference_row = first_reference_row

    @property
    def is_reference_due(self) -> bool:
        return not self.is_paused and self._row_count >= self.next_reference_row

    def report_alarms(self) -> None:
        """Pass new alarms and recoveries to the aggregator, and re-evaluate the groups that are due."""
        if self.input_monitor.detectors.has_state_changed:
            if alarms := self.input_monitor.pop_new_alarms():
                self.aggregator.record_alarm(self._group_alarms(alarms))
            self._close_recovered_groups()
            self._schedule_update_for_open_groups()
        self.aggregator.reevaluate_due_groups(self.source)

    def update_reference(self, accept_outages: bool) -> None:
        """Update the reference, except for the columns whose recent rows contain a reported change.

        A change that has lasted through all reference rows is accepted as the new baseline. An outage is accepted
        only if `accept_outages` is true.
        """
        row_count = self._row_count
        start_row = row_count - min(REFERENCE_ROWS, self.training_data.window.capacity)
        frozen_ids = set()
        for group in self.aggregator.alarm_groups[self.source]:
            if not group.is_input_alarm:
                continue
            is_new_baseline = group.change_point <= start_row and (accept_outages or not group.is_outage)
            is_recent_outage = group.is_outage and start_row < group.end_row < NEVER
            if not group.event_number or (is_new_baseline and not group.is_closed):
                group.is_closed = True
            elif not group.is_closed or is_recent_outage:
                frozen_ids.update(self._get_alarmed_variable_ids(group))
        self.input_monitor.update_reference(frozen_ids)
        interval = min((_REFERENCE_BACKOFF_FACTOR - 1) * row_count, _MAX_REFERENCE_INTERVAL_ROWS)
        self.last_reference_row = row_count
        self.next_reference_row = row_count + interval
        self._schedule_update_for_open_groups()

    def reset_variables(self, variable_ids: list[int]) -> None:
        """Stop monitoring `variable_ids` until a reference update in the next row, and close their groups."""
        if not self.input_monitor.reset_variables(variable_ids):
            return
        monitored_names = set(self.training_data.schema.get_names(self.input_monitor.variable_ids.tolist()))
        for group in self._get_open_groups():
            if monitored_names.isdisjoint(group.alarmed_names):
                group.is_closed = True
        self.next_reference_row = min(self.next_reference_row, self._row_count + 1)

    def get_state(self) -> dict[str, Any]:
        return self.input_monitor.get_state() | super().get_state()

    def set_state(self, reader: StateReader) -> None:
        self.input_monitor.set_state(reader)
        self.load_fields(reader, row_count=self._row_count)

    @property
    def _row_count(self) -> int:
        return self.training_data.window.row_count

    def _group_alarms(self, alarms: list[ColumnAlarm]) -> AlarmGroup:
        """Return one group for the `alarms` of one row, which are assumed to have the same cause."""
        schema = self.training_data.schema
        group, *other_groups = (
            AlarmGroup(
                alarm_row=self._row_count,
                change_point=alarm.change_point,
                alarmed_names=schema.get_names(alarm.variable_ids),
                related_names=schema.get_names(alarm.correlated_ids),
                source=self.source,
                is_input_alarm=True,
                is_outage=alarm.test_type in (VALIDITY_TEST, STUCK_VALUE_TEST),
                is_word_spike=alarm.test_type == WORD_SPIKE_TEST,
            )
            for alarm in alarms
        )
        for other_group in other_groups:
            group.merge_group(other_group)
        return group

    def _close_recovered_groups(self) -> None:
        row_count = self._row_count
        alarmed_ids = self.input_monitor.alarmed_variables
        for group in self._get_open_groups():
            variable_ids = self._get_alarmed_variable_ids(group)
            if alarmed_ids.isdisjoint(variable_ids):
                end_row = self.input_monitor.get_alarm_end_row(variable_ids) or row_count
                self.aggregator.close_group(group, end_row)
                if not group.event_number:  # A suppressed change is part of a cycle, which the reference should cover.
                    self._schedule_reference_update(row_count + 1)

    def _schedule_update_for_open_groups(self) -> None:
        """Schedule a new reference for when there are enough rows, because an alarmed test sees no further change."""
        for group in self._get_open_groups():
            if not group.is_outage:
                self._schedule_reference_update(group.change_point + REFERENCE_ROWS)

    def _schedule_reference_update(self, row: int) -> None:
        """Schedule a reference update at `row`, or as soon after it as the minimum interval between updates allows."""
        earliest_row = self.last_reference_row + min(self.last_reference_row, REFERENCE_ROWS)
        self.next_reference_row = min(self.next_reference_row, max(row, earliest_row))

    def _get_open_groups(self) -> list[AlarmGroup]:
        groups = self.aggregator.alarm_groups[self.source]
        return [group for group in groups if group.is_input_alarm and not group.is_closed]

    def _get_alarmed_variable_ids(self, group: AlarmGroup) -> list[int]:
        feature_id_by_name = self.training_data.schema.feature_id_by_name
        return [feature_id_by_name[name] for name in group.alarmed_names if name in feature_id_by_name]


@inline
def monitor_learned_row(supervisor: InputDriftSupervisor, features: Entries, row: int, is_watched: bool) -> bool:
    """Run the validity tests on a learned row, and return whether `supervisor` has work to do.

    A watched row has been tested already, so it is skipped unless an earlier alarm must see its recovery.
    """
    supervisor.is_paused = is_watched and not supervisor.input_monitor.has_alarm
    if supervisor.is_paused:
        return False
    update_validity_tests(supervisor.input_monitor.detectors, features, row)
    return supervisor.input_monitor.detectors.has_state_changed != 0 or row + 1 >= supervisor.next_reference_row
