"""Merges the alarms on the learned and on the watched rows into groups, and creates and updates their events.

Alarms are grouped and suppressed among those of their own source. A group that is reported joins the event of the
other source that has the same cause, if there is one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ..network.count_tables import NEVER
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import Name
from ..serialization.state_reader import StateReader
from .alarm_group import GROUPING_WINDOW_ROWS, AlarmGroup
from .description import DriftDescription, ScoredChange, describe_alarm_group
from .events import EVENT_SOURCES, Drift, DriftEventLog, EventSource
from .suppression import (
    EVENT_EVALUATION_OFFSETS,
    detect_period,
    get_evaluation_offsets,
    has_high_alarm_rate,
    is_reportable,
    requires_persistence,
    should_report,
    should_report_suppressed,
)
from .timeline import RowTimeline

# The grouping window for a neighbor of an alarmed variable, which may alarm only after the arcs have been re-learned.
_NEIGHBOR_GROUPING_WINDOW_ROWS = 400
_OUTAGE_EVALUATION_DELAY_ROWS = 20
_MAX_BASELINE_ROWS = 1500
_MIN_BASELINE_ROWS = 30
# A description with less than this fraction of the group's best score is diluted by rows after the change has ended.
_MIN_RETAINED_SCORE_FRACTION = 0.9
_MAX_RETAINED_GROUPS = 64  # Of each source.


class DriftEventAggregator:
    """Turns alarms into the events of `event_log`. `training_data` holds the learned rows."""

    def __init__(self, training_data: TrainingData, timeline: RowTimeline, event_log: DriftEventLog) -> None:
        self.timeline = timeline
        self.event_log = event_log
        # By source. The watcher adds its rows.
        self.training_data: dict[EventSource, TrainingData] = {"labels": training_data}
        self.alarm_groups: dict[EventSource, list[AlarmGroup]] = {"labels": [], "inputs": []}  # Oldest first.

    def get_row_count(self, source: EventSource) -> int:
        return self.training_data[source].window.row_count

    def get_next_evaluation_row(self, source: EventSource) -> int:
        """Return the row count of `source` at which `reevaluate_due_groups` must next be called."""
        rows = [group.next_evaluation_row for group in self.alarm_groups[source]]
        if source == "labels":
            rows += [group.next_accuracy_row for group in self.alarm_groups["inputs"]]
        return min(rows, default=NEVER)

    def has_reported_outage(self, learned_row: int) -> bool:
        """Return whether a reported outage has begun at about `learned_row`, and has not ended."""
        for group, _ in self._iter_reported_groups(*EVENT_SOURCES):
            if group.is_outage and not group.is_closed:
                change_point = self._convert_group(group, "labels").change_point
                if abs(change_point - learned_row) <= GROUPING_WINDOW_ROWS:
                    return True
        return False

    def record_alarm(self, group: AlarmGroup) -> AlarmGroup:
        """Add the new `group`, or merge it into an earlier one with the same cause. Return the resulting group."""
        history = self.alarm_groups[group.source]
        group.merge_deadline_row = self.get_row_count(group.source) + GROUPING_WINDOW_ROWS
        group.has_high_alarm_rate = has_high_alarm_rate(group, history)
        self._align_with_accuracy_drop(group)
        if target := self._find_merge_target(group):
            self._merge_groups(target, group)
            return target
        description = self._describe_new_group(group)
        if target := self._find_group_with_same_onset(group, description.top_change):
            self._merge_groups(target, group)
            return target
        self._truncate_earlier_groups(group)
        history.append(group)
        del history[:-_MAX_RETAINED_GROUPS]
        self._schedule_evaluation(group)
        if should_report(group, description.top_change, history):
            self._report_group(group, description.top_change)
        else:
            self._suppress_group(group)
        self._update_event(group, description)
        return group

    def reevaluate_due_groups(self, source: EventSource) -> None:
        """Update the groups that are due now that a row of `source` has been stored."""
        row_count = self.get_row_count(source)
        learned_row_count = self.get_row_count("labels")
        for group in self.alarm_groups[source]:
            if group.next_evaluation_row <= row_count:
                self._reevaluate_group(group)
        for group in self.alarm_groups["inputs"]:
            if group.next_accuracy_row <= learned_row_count:
                self._schedule_accuracy_update(group)
                if event := self.event_log.events.get(group.event_number):
                    self._update_accuracy(group, event)

    def close_group(self, group: AlarmGroup, end_row: int) -> None:
        """Record that the inputs of `group` have been back at their baseline since `end_row`."""
        group.is_closed = True
        group.end_row = min(group.end_row, max(end_row, group.alarm_row))
        if group.event_number:
            self._reevaluate_group(group)
        group.next_evaluation_row = NEVER
        event = self.event_log.events.get(group.event_number)
        if event and event.source == group.source:
            event.end = self._get_stream_row(group, group.end_row)
            self.event_log.mark_updated(event)

    def record_affected_classes(self, group: AlarmGroup, class_names: list[Name]) -> None:
        """Add `class_names`, whose Markov blankets are re-learned because of `group`, to its event."""
        if event := self.event_log.events.get(group.event_number):
            event.classes += [name for name in class_names if name not in event.classes]

    def record_arc_change(self, parent: Name, child: Name, is_added: bool, is_global: bool) -> None:
        """Add a changed arc to the newest event that involves `parent` or `child`, or to any if `is_global`."""
        arc = (parent, child)
        for group, event in self._iter_reported_groups("labels"):
            if is_global or parent in event.classes or parent in group.alarmed_names or child in group.alarmed_names:
                _add_arc_change(event, arc, is_added)
                group.related_names += [name for name in arc if name not in group.related_names]
                self.record_affected_classes(group, [name for name in arc if self._is_class(name)])
                self.event_log.mark_updated(event)
                return

    def get_state(self) -> dict[str, Any]:
        return {source: [group.get_state() for group in groups] for source, groups in self.alarm_groups.items()}

    def set_state(self, reader: StateReader) -> None:
        for source, training_data in self.training_data.items():
            row_count = training_data.window.row_count
            sections = reader.read_sections(source)
            self.alarm_groups[source] = [AlarmGroup.from_state(section, source, row_count) for section in sections]

    # Grouping

    def _iter_reported_groups(self, *sources: EventSource) -> Iterator[tuple[AlarmGroup, Drift]]:
        """Yield each group of `sources` that has an event in the log, with that event, newest first."""
        for source in sources:
            for group in reversed(self.alarm_groups[source]):
                if group.event_number and group.event_number in self.event_log.events:
                    yield group, self.event_log.events[group.event_number]

    def _find_merge_target(self, group: AlarmGroup) -> AlarmGroup | None:
        others = (other for other, _ in self._iter_reported_groups(group.source))
        return next((other for other in others if _has_same_cause(other, group)), None)

    def _find_group_with_same_onset(self, group: AlarmGroup, top_change: ScoredChange | None) -> AlarmGroup | None:
        others = (other for other, _ in self._iter_reported_groups(group.source))
        return next((other for other in others if _has_same_onset(other, group, top_change)), None)

    def _find_event_of_other_source(self, group: AlarmGroup, top_change: ScoredChange | None) -> Drift | None:
        for other, event in self._iter_reported_groups("inputs" if group.source == "labels" else "labels"):
            other = self._convert_group(other, group.source)
            if other.change_point == self.get_row_count(group.source):  # It began after the rows of `group`.
                continue
            is_neighbor = other.involved_names & group.involved_names
            if (is_neighbor and _has_same_cause(other, group)) or _has_same_onset(other, group, top_change):
                return event
        return None

    def _convert_group(self, group: AlarmGroup, source: EventSource) -> AlarmGroup:
        """Return a copy of `group` whose range of rows indexes the window of `source`."""

        def convert(row: int) -> int:
            window = self.training_data[source].window
            return NEVER if row == NEVER else window.count_rows_before(self._get_stream_row(group, row))

        return dataclasses.replace(
            group,
            alarm_row=convert(group.alarm_row),
            change_point=convert(group.change_point),
            end_row=convert(group.end_row),
            merge_deadline_row=convert(group.merge_deadline_row),
        )

    def _get_stream_row(self, group: AlarmGroup, row: int) -> int:
        return self.training_data[group.source].window.get_stream_row(row)

    def _merge_groups(self, target: AlarmGroup, new_group: AlarmGroup) -> None:
        target.merge_group(new_group)
        if new_group.is_outage and not new_group.has_high_alarm_rate:
            self._reevaluate_group(target)
        else:
            row_count = self.get_row_count(target.source)
            age = row_count - target.change_point
            delay = _OUTAGE_EVALUATION_DELAY_ROWS if new_group.is_outage else age + GROUPING_WINDOW_ROWS
            target.next_evaluation_row = min(target.next_evaluation_row, row_count + delay)
            self._update_event(target, None)
        self._record_detection(target)

    def _truncate_earlier_groups(self, new_group: AlarmGroup) -> None:
        """End the groups that share a variable with `new_group` at its change point."""
        for group in self.alarm_groups[new_group.source]:
            can_truncate = group.end_row == NEVER and (new_group.is_input_alarm or not group.is_input_alarm)
            if can_truncate and group.shares_alarmed_variable(new_group):
                group.end_row = max(new_group.change_point, group.alarm_row)
                if not group.event_number:
                    group.next_evaluation_row = NEVER

    # Evaluation

    def _describe_new_group(self, group: AlarmGroup) -> DriftDescription:
        """Return the first description of `group`, and correct its change point with the top change.

        A test whose statistic was already rising by chance estimates the change point too early.
        """
        history = self.alarm_groups[group.source]
        group.baseline_start_row = self._find_baseline_start(group)
        if requires_persistence(group) or not is_reportable(group, history):
            return DriftDescription([], None, group.alarmed_names[0])
        start_row = self.training_data[group.source].window.oldest_row
        if not (history or group.is_autocorrelated or group.is_input_alarm):  # It has no earlier occurrence.
            start_row = max(start_row, group.baseline_start_row)
        description = self._update_description(group, start_row)
        if description.top_change is None or group.is_autocorrelated:
            return description
        if delay := description.top_change.estimate_onset_delay():
            group.change_point = max(group.change_point, start_row) + delay
            group.has_high_alarm_rate = has_high_alarm_rate(group, history)
            group.log_likelihood_ratio = 0.0
            description = self._update_description(group, start_row)
        return description

    def _reevaluate_group(self, group: AlarmGroup) -> None:
        """Describe `group` with the rows that have arrived since, and report it if it no longer counts as a burst."""
        if not group.event_number:
            self._align_with_accuracy_drop(group)
            if not is_reportable(group, self.alarm_groups[group.source]):
                self._schedule_evaluation(group)
                return
        description = None
        oldest_row = self.training_data[group.source].window.oldest_row
        baseline_start_row = max(group.baseline_start_row, oldest_row)
        if group.change_point - baseline_start_row >= _MIN_BASELINE_ROWS:
            description = self._update_description(group, baseline_start_row if group.event_number else oldest_row)
        if not group.event_number and self._should_end_suppression(group, description):
            top_change = description.top_change if description else None
            if target := self._find_group_with_same_onset(group, top_change):
                group.next_evaluation_row = NEVER
                self._merge_groups(target, group)
                return
            self._report_group(group, top_change)
        self._update_event(group, description)
        self._schedule_evaluation(group)

    def _should_end_suppression(self, group: AlarmGroup, description: DriftDescription | None) -> bool:
        if description is None:  # The change has outlasted its baseline rows.
            return group.is_outage
        return should_report_suppressed(group, description.top_change, self.alarm_groups[group.source])

    def _update_description(self, group: AlarmGroup, start_row: int) -> DriftDescription:
        """Describe `group` with the rows from `start_row`, and store the changes in it unless they are diluted."""
        training_data = self.training_data[group.source]
        change_point = min(max(group.change_point, start_row), training_data.window.row_count - 1)
        clipped_group = dataclasses.replace(group, change_point=change_point)
        end_row = min(group.end_row, training_data.window.row_count)
        description = describe_alarm_group(training_data, clipped_group, min(start_row, change_point), end_row)
        top_change = description.top_change
        if top_change and top_change.log_likelihood_ratio >= _MIN_RETAINED_SCORE_FRACTION * group.log_likelihood_ratio:
            group.changes = description.changes
            group.log_likelihood_ratio = max(group.log_likelihood_ratio, top_change.log_likelihood_ratio)
        return description

    def _schedule_evaluation(self, group: AlarmGroup) -> None:
        row_count = self.get_row_count(group.source)
        offsets = get_evaluation_offsets(group) if row_count < group.end_row else []
        group.next_evaluation_row = _get_next_due_row(group.change_point, offsets, row_count)

    def _schedule_accuracy_update(self, group: AlarmGroup) -> None:
        """Schedule by learned rows, because the labels of the watched rows of `group` may come late or seldom."""
        window = self.training_data["labels"].window
        change_point = window.count_rows_before(self._get_stream_row(group, group.change_point))
        group.next_accuracy_row = _get_next_due_row(change_point, EVENT_EVALUATION_OFFSETS, window.row_count)

    def _find_baseline_start(self, group: AlarmGroup) -> int:
        """Return the first row of the baseline of `group`, which follows the last change of any related variable."""
        start_row = max(0, group.change_point - _MAX_BASELINE_ROWS)
        for other in reversed(self.alarm_groups[group.source]):
            is_in_baseline = start_row < other.change_point <= group.change_point - _MIN_BASELINE_ROWS
            is_distinct_change = other.event_number or not other.is_autocorrelated
            if is_in_baseline and is_distinct_change and other.involved_names & group.involved_names:
                start_row = other.change_point
        return start_row

    def _align_with_accuracy_drop(self, group: AlarmGroup) -> None:
        """Move the change point of `group` to an accuracy drop, because frequent alarms can hide a harmful change."""
        if group.source != "labels" or not (group.is_autocorrelated or group.has_high_alarm_rate):
            return
        window = self.training_data["labels"].window
        start_row = window.get_stream_row(window.oldest_row)
        drop_row = self.timeline.find_accuracy_drop(start_row, window.get_stream_row(group.change_point))
        if drop_row is not None:
            group.change_point = window.count_rows_before(drop_row)
            group.baseline_start_row = self._find_baseline_start(group)
            group.log_likelihood_ratio = 0.0
            group.has_accuracy_drop = True

    # Events

    def _suppress_group(self, group: AlarmGroup) -> None:
        """Leave `group` unreported, and mark the newest event of its variables as recurring."""
        if period := detect_period(group, self.alarm_groups[group.source]):  # It is reported if it lasts that long.
            group.next_evaluation_row = max(group.change_point + period, self.get_row_count(group.source) + 1)
        for other, event in self._iter_reported_groups(group.source):
            if other.shares_alarmed_variable(group):
                if not event.recurs:
                    event.recurs = True
                    self.event_log.mark_updated(event)
                return

    def _report_group(self, group: AlarmGroup, top_change: ScoredChange | None) -> None:
        """Attach `group` to the other source's event with the same cause, or else to a new event."""
        event = self._find_event_of_other_source(group, top_change) or self._create_event(group)
        group.event_number = event.number
        group.alarm_row = self.get_row_count(group.source)
        group.merge_deadline_row = group.alarm_row + GROUPING_WINDOW_ROWS
        self._schedule_evaluation(group)
        self._record_detection(group)

    def _create_event(self, group: AlarmGroup) -> Drift:
        event = Drift(
            row=self._get_stream_row(group, self.get_row_count(group.source)),
            change_point=self._get_stream_row(group, group.change_point),
            variables=list(group.alarmed_names),
            source=group.source,
            changes=group.reported_changes,
            time=self.timeline.get_row_time(self.training_data[group.source], group.change_point),
        )
        self.event_log.add_event(event)
        if group.source == "inputs":
            self._schedule_accuracy_update(group)
        return event

    def _record_detection(self, group: AlarmGroup) -> None:
        if group.source == "labels" and group.event_number == self.event_log.event_count:
            self.event_log.last_detection_row = self.get_row_count("labels")

    def _update_event(self, group: AlarmGroup, description: DriftDescription | None) -> None:
        """Rebuild the event of `group` from all its groups. Those of its own source lead, unless a data fault does."""
        event = self.event_log.events.get(group.event_number)
        if event is None:
            return
        groups = [
            other for other, _ in self._iter_reported_groups(*EVENT_SOURCES) if other.event_number == event.number
        ]
        groups.sort(key=lambda other: (other.source != event.source, other.alarm_row))
        lead = next((other for other in groups if other.source == "inputs" and _has_data_fault(other)), groups[0])
        event.changes = lead.reported_changes
        for other in groups:
            described_names = [change.variable for change in event.changes]
            changes = [change for change in other.reported_changes if change.variable not in described_names]
            event.changes += [change for change in changes if self._is_relevant(change.variable, other, event)]
        if group is lead:
            names = [description.cause if description else event.variables[0], *group.alarmed_names, *event.variables]
        else:
            names = event.variables + [name for name in group.alarmed_names if self._is_relevant(name, group, event)]
        event.variables = list(dict.fromkeys(names))
        if description:
            self._update_accuracy(groups[0], event)
        self.event_log.mark_updated(event)

    def _is_relevant(self, name: Name, group: AlarmGroup, event: Drift) -> bool:
        """If the inputs have shown the cause of `event`, the learned rows add only the classes to it."""
        return group.source in ("inputs", event.source) or self._is_class(name)

    def _is_class(self, name: Name) -> bool:
        return name in self.training_data["labels"].schema.class_id_by_name

    def _update_accuracy(self, group: AlarmGroup, event: Drift) -> None:
        """Measure the accuracy and the harm of `event` up to the next event, if enough rows have labels."""
        change_points = [other.change_point for _, other in self._iter_reported_groups(*EVENT_SOURCES)]
        end_row = min([self._get_stream_row(group, group.end_row), *(row for row in change_points if row > event.row)])
        # The baseline of watched rows may have too few labels.
        start_row = self._get_stream_row(group, group.baseline_start_row) if group.source == "labels" else 0
        change_point = self._get_stream_row(group, group.change_point)
        if measurement := self.timeline.measure_accuracy(start_row, change_point, end_row):
            event.accuracy, event.harm = measurement
            self.event_log.mark_updated(event)


def _get_next_due_row(change_point: int, offsets: Sequence[int], row_count: int) -> int:
    """Return the next row at one of `offsets` after `change_point`. One that has nearly been reached is skipped."""
    return next((change_point + offset for offset in offsets if change_point + 0.8 * offset > row_count), NEVER)


def _has_same_cause(group: AlarmGroup, new_group: AlarmGroup) -> bool:
    """Return whether `new_group` belongs to the reported `group`, judging by their rows and variables."""
    if new_group.is_autocorrelated and new_group.alarm_row > group.alarm_row + _NEIGHBOR_GROUPING_WINDOW_ROWS:
        return False  # The change point of an autocorrelated variable is unreliable.
    if new_group.change_point >= group.end_row:
        return False
    if new_group.change_point <= group.merge_deadline_row:
        return True
    if new_group.is_input_alarm:
        return False
    if set(new_group.alarmed_names) <= set(group.alarmed_names):
        # A node alarms again while its table adapts to an outage, unless that has become the baseline.
        return group.is_outage and (not group.is_closed or group.end_row != NEVER)
    deadline_row = group.merge_deadline_row + _NEIGHBOR_GROUPING_WINDOW_ROWS - GROUPING_WINDOW_ROWS
    return bool(group.involved_names & new_group.involved_names) and new_group.change_point <= deadline_row


def _has_same_onset(group: AlarmGroup, new_group: AlarmGroup, top_change: ScoredChange | None) -> bool:
    """Return whether `new_group`, with its `top_change`, began together with the reported `group`.

    A small change takes long to raise an alarm, and the estimate of its change point is then far too late.
    """
    if group.end_row <= new_group.change_point:
        return False
    delay = new_group.change_point - group.change_point
    if abs(delay) <= GROUPING_WINDOW_ROWS:
        return True
    is_slow = new_group.alarm_row - new_group.change_point > GROUPING_WINDOW_ROWS and not new_group.is_autocorrelated
    return is_slow and delay > 0 and top_change is not None and top_change.has_earlier_onset(delay)


def _has_data_fault(group: AlarmGroup) -> bool:
    return bool(group.changes) and group.changes[0].is_data_fault


def _add_arc_change(event: Drift, arc: tuple[Name, Name], is_added: bool) -> None:
    """Add `arc` to the added or removed arcs of `event`, or cancel the opposite change."""
    arcs = event.arcs_added if is_added else event.arcs_removed
    opposite_arcs = event.arcs_removed if is_added else event.arcs_added
    if arc in opposite_arcs:
        opposite_arcs.remove(arc)
    else:
        arcs.append(arc)
