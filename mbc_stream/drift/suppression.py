"""Decides which alarm groups are reported as events. The model adapts to every alarm, reported or not.

Cycles and bursts are suppressed. A short cycle is recognized in the rows of the window, and a long one by the change
points of the earlier groups.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from .alarm_group import GROUPING_WINDOW_ROWS, SIGNIFICANT_LOG_RATIO, AlarmGroup
from .description import ScoredChange
from .events import Change, Range
from .timeline import compute_rolling_means

# Fractions of the difference between the old and the new frequency:
_RECURRENCE_ENTRY_FRACTION = 0.8  # An earlier occurrence begins when the rolling frequency reaches this fraction,
_RECURRENCE_EXIT_FRACTION = 0.35  # and ends when it falls to this one.
_MAX_RELATIVE_NOISE = 0.14  # The maximum standard deviation of the rolling frequency.

EVENT_EVALUATION_OFFSETS = [100, 400, 1600]  # The rows after its change point at which an event is updated.
_MAX_PERIOD_JITTER = 0.2  # The fraction of its period by which a repetition may be early or late.
_ALARM_RATE_WINDOW_ROWS = 3000
_HIGH_ALARM_RATE_GROUP_COUNT = 3  # Significant groups in that window.
_FREQUENT_ALARM_WINDOW_ROWS = 8000
_FREQUENT_ALARM_GROUP_COUNT = 4  # Groups of one variable in that window.
_MAX_DESCRIBED_GROUP_COUNT = 8  # After this many in that window, a large change in a class is no exception.
_MIN_PERSISTENT_ROWS = 300  # A change that has lasted this long is not a burst.
_MIN_PERSISTENT_OUTAGE_ROWS = 80

# Absolute differences between frequencies:
_SMALL_EFFECT_SIZE = 0.1
_MIN_REPORTED_EFFECT_SIZE = 0.2
_SEVERE_EFFECT_SIZE = 0.3
_MAX_SIMILAR_DIFFERENCE = 0.25
_RARE_VALUE_MIN_INCREASE = 0.03
_RARE_VALUE_MIN_RATIO = 4  # A rare value that becomes this many times as frequent is reported too.


def should_report(group: AlarmGroup, top_change: ScoredChange | None, history: list[AlarmGroup]) -> bool:
    """Return whether to report `group` at its first alarm, given the earlier groups in `history`.

    A change is suppressed if it is periodic, or if the window contains two earlier occurrences of it.
    """
    if detect_period(group, history):
        return False
    if group.is_autocorrelated or group.has_high_alarm_rate:
        return should_report_suppressed(group, top_change, history)
    if group.is_input_alarm and not _is_significant_input_alarm(group, top_change):
        return False
    return count_earlier_occurrences(top_change) < 2


def should_report_suppressed(group: AlarmGroup, top_change: ScoredChange | None, history: list[AlarmGroup]) -> bool:
    """Return whether `group`, which resembles a cycle or a burst, is larger, longer or more harmful than `history`."""
    if top_change is None or top_change.log_likelihood_ratio < SIGNIFICANT_LOG_RATIO:
        return False
    if group.has_accuracy_drop:
        return True
    return (
        _has_reportable_effect(group, top_change)
        and _stands_out(group, top_change, history)
        and not count_earlier_occurrences(top_change)
    )


def _stands_out(group: AlarmGroup, top_change: ScoredChange, history: list[AlarmGroup]) -> bool:
    is_novel = not _find_similar_groups(group, history)
    if group.is_autocorrelated:
        return is_novel and (top_change.is_class_change or not _was_reported(group, history))
    age = len(top_change.predicate_mask) - top_change.split_index
    if group.has_high_alarm_rate and age < _MIN_PERSISTENT_ROWS:
        is_severe = group.is_outage and top_change.change.after - top_change.change.before >= _SEVERE_EFFECT_SIZE
        if is_severe:
            return is_novel or age >= _MIN_PERSISTENT_OUTAGE_ROWS
        return is_novel and top_change.is_class_change
    return group.is_outage or not _is_frequent_alarm(group, history)


def is_reportable(group: AlarmGroup, history: list[AlarmGroup]) -> bool:
    """Return whether the unreported `group` can be reported, judging without a description. If not, it gets none."""
    if group.has_accuracy_drop or group.is_outage:
        return True
    if not group.is_autocorrelated:
        return _count_recent_alarms(group, history) < _MAX_DESCRIBED_GROUP_COUNT
    return not _is_frequent_alarm(group, history) and (group.has_class_alarm or not _was_reported(group, history))


def has_high_alarm_rate(group: AlarmGroup, history: list[AlarmGroup]) -> bool:
    """Return whether many significant changes have recently begun at distinct rows, or `group` is a frequent alarm."""
    if _is_frequent_alarm(group, history):
        return True
    start_row = group.alarm_row - _ALARM_RATE_WINDOW_ROWS
    change_points = [other.change_point for other in history if other.alarm_row > start_row and _is_significant(other)]
    pairs = itertools.pairwise(sorted([*change_points, group.change_point]))
    return sum(later - earlier > GROUPING_WINDOW_ROWS for earlier, later in pairs) >= _HIGH_ALARM_RATE_GROUP_COUNT


def requires_persistence(group: AlarmGroup) -> bool:
    """Return whether `group` can be reported only after it has outlasted a burst. Until then it is not described."""
    is_urgent = group.is_outage or group.has_accuracy_drop or group.has_class_alarm
    return group.has_high_alarm_rate and not group.is_autocorrelated and not is_urgent


def get_evaluation_offsets(group: AlarmGroup) -> list[int]:
    """Return the numbers of rows after its change point at which `group` is described again."""
    if group.event_number:
        return EVENT_EVALUATION_OFFSETS
    offsets = [400] if requires_persistence(group) or group.is_autocorrelated else [100, 400]
    if not group.has_high_alarm_rate:  # At a high alarm rate, such a late difference is due to another change.
        offsets.append(1600)
    return offsets


def detect_period(group: AlarmGroup, history: list[AlarmGroup]) -> int:
    """Return the period in rows at which groups like `group` occur in `history`, or 0 if they are not periodic.

    That takes two earlier occurrences, or three for an outage.
    """
    ages = [group.change_point - other.change_point for other in _find_similar_groups(group, history)]
    multiples = (2, 3) if group.is_outage else (2,)
    for period in sorted(ages):
        jitter = _MAX_PERIOD_JITTER * period
        if all(any(abs(age - multiple * period) <= jitter for age in ages) for multiple in multiples):
            return period
    return 0


def count_earlier_occurrences(top_change: ScoredChange | None) -> int:
    """Return how often before the change point the frequency of `top_change` has had its new level, for as long."""
    if top_change is None:
        return 0
    change = top_change.change
    outcomes = top_change.select_outcomes(slice(top_change.split_index))
    difference = change.after - change.before
    variance = max(frequency * (1 - frequency) for frequency in (change.before, change.after))
    min_length = variance / (_MAX_RELATIVE_NOISE * difference) ** 2
    length = int(max(top_change.condition_mask[top_change.split_index :].sum(), min_length))
    if not 0 < length < len(outcomes):
        return 0
    fractions = (compute_rolling_means(outcomes, length) - change.before) / difference
    is_decisive = (fractions >= _RECURRENCE_ENTRY_FRACTION) | (fractions <= _RECURRENCE_EXIT_FRACTION)
    is_at_new_level = fractions[is_decisive] >= _RECURRENCE_ENTRY_FRACTION
    return int(np.count_nonzero(is_at_new_level[:-1] & ~is_at_new_level[1:]))


def _find_similar_groups(group: AlarmGroup, history: list[AlarmGroup]) -> list[AlarmGroup]:
    """Return the earlier groups with a change like the first of `group`, and with an accuracy drop if it has one."""
    if not group.changes:
        return []
    top_change = group.changes[0]
    return [
        other
        for other in history
        if other.change_point < group.change_point
        and (other.has_accuracy_drop or not group.has_accuracy_drop)
        and any(_are_similar_changes(top_change, change) for change in other.changes)
    ]


def _are_similar_changes(change: Change, other: Change) -> bool:
    """Return whether overlapping values move in the same direction to similar frequencies, whatever the conditions."""
    if change.variable != other.variable or not _has_overlap(change.value, other.value):
        return False
    is_same_direction = (change.after > change.before) == (other.after > other.before)
    return is_same_direction and abs(change.after - other.after) < _MAX_SIMILAR_DIFFERENCE


def _has_overlap(value: Any, other: Any) -> bool:
    if isinstance(value, Range) and isinstance(other, Range):
        return value.low < other.high and other.low < value.high
    return bool(value == other)


def _was_reported(group: AlarmGroup, history: list[AlarmGroup]) -> bool:
    return any(other.event_number and other.shares_alarmed_variable(group) for other in history)


def _is_frequent_alarm(group: AlarmGroup, history: list[AlarmGroup]) -> bool:
    return _count_recent_alarms(group, history) >= _FREQUENT_ALARM_GROUP_COUNT


def _count_recent_alarms(group: AlarmGroup, history: list[AlarmGroup]) -> int:
    """Return the number of recent groups in which the first variable of `group` has alarmed."""
    start_row = group.alarm_row - _FREQUENT_ALARM_WINDOW_ROWS
    name = group.alarmed_names[0]
    alarm_rows = [other.alarm_row for other in history if name in other.alarmed_names]
    return sum(start_row < row < group.alarm_row for row in alarm_rows)


def _is_significant(group: AlarmGroup) -> bool:
    if not group.changes:  # Unless its description is only postponed, it has repeated earlier alarms.
        return not requires_persistence(group)
    return (
        group.log_likelihood_ratio >= SIGNIFICANT_LOG_RATIO
        and _compute_effect_size(group.changes[0]) >= _SMALL_EFFECT_SIZE
    )


def _is_significant_input_alarm(group: AlarmGroup, top_change: ScoredChange | None) -> bool:
    if top_change is None:  # The baseline rows have left the window.
        return group.is_outage
    has_evidence = group.is_outage or top_change.log_likelihood_ratio >= SIGNIFICANT_LOG_RATIO / 2
    return has_evidence and _has_reportable_effect(group, top_change)


def _has_reportable_effect(group: AlarmGroup, top_change: ScoredChange) -> bool:
    change = top_change.change
    effect_size = _compute_effect_size(change)
    if group.has_high_alarm_rate and not top_change.is_class_change:
        # In such a stream some small subset of the rows always has a large change.
        coverage = top_change.condition_mask[top_change.split_index :].mean()
        return effect_size * math.sqrt(coverage) >= _MIN_REPORTED_EFFECT_SIZE
    if effect_size >= _MIN_REPORTED_EFFECT_SIZE:
        return True
    is_rare_value_spike = change.after >= _RARE_VALUE_MIN_RATIO * change.before + _RARE_VALUE_MIN_INCREASE
    return is_rare_value_spike and not group.is_autocorrelated


def _compute_effect_size(change: Change) -> float:
    return abs(change.after - change.before)
