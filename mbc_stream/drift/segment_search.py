"""Searches for a segment of the rows that now goes to one class value, as after a new routing rule.

The candidates are the features of the newest row, which was mispredicted: each category, and around each number the
widest range without a counterexample. They are compared by their log-likelihood ratio against the model's predictions.
"""

from __future__ import annotations

import math
from typing import Any

from ..ensemble.segment_rules import Segment, is_in_segment
from ..native import F64, U8, Struct, inline, kernel
from ..preprocessing.schema import NUMERIC_VALUE
from ..preprocessing.sliding_window import find_entry_index, get_row
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import MAX_MAGNITUDE
from ..serialization.fields import Stateful, field
from .prediction_history import HISTORY_ROWS, PROBABILITY_FLOOR, PredictionHistory

_MIN_LOG_RATIO = 14.0  # in nats
_RULE_PRECISION = 0.97  # the fraction of its segment for which a rule is expected to hold
_MAX_CANDIDATE_FEATURES = 256


class SegmentSearch(Struct, Stateful):
    """The rows of one search, and its result."""

    training_data: TrainingData
    history: PredictionHistory
    start_row: int
    row_gains: F64 = field(HISTORY_ROWS)  # by row since `start_row`: its log-likelihood ratio if it is in the segment
    # The best segment:
    variable_id: int
    code: int
    low: float
    high: float

    def __init__(self, training_data: TrainingData, history: PredictionHistory) -> None:
        self.training_data = training_data
        self.history = history
        self.grow_fields()

    @property
    def segment(self) -> Segment:
        return Segment(self.variable_id, self.code, self.low, self.high)


@kernel
def search_segments(search: SegmentSearch, class_index: int, start_row: int, is_exempt: U8) -> bool:
    """Find the best segment for the newest row's label in the rows from `start_row`. Return whether it is significant.

    It must beat every range of rows, since a run of one label agrees with any feature that changes slowly.
    """
    window = search.training_data.window
    search.start_row = start_row
    max_gain, max_run_gain = _compute_row_gains(search, class_index)
    min_gain = max_run_gain + _MIN_LOG_RATIO
    if max_gain <= min_gain:
        return False
    best_gain = min_gain
    entries = get_row(window, window.row_count - 1)
    for index in range(min(len(entries), _MAX_CANDIDATE_FEATURES)):
        entry = entries[index]
        if is_exempt[entry["variable"]] or search.training_data.schema.class_index[entry["variable"]] >= 0:
            continue
        low, high = _find_pure_range(search, entry, index)
        gain = _sum_segment_gains(search, entry, index, low, high)
        if gain > best_gain:
            best_gain = gain
            search.variable_id = entry["variable"]
            search.code = entry["code"]
            search.low = low
            search.high = high
    return best_gain > min_gain


@inline
def _compute_row_gains(search: SegmentSearch, class_index: int) -> tuple[float, float]:
    """Fill `search.row_gains`. Return the sum of the positive ones, and the highest sum of consecutive ones."""
    history = search.history
    row_count = search.training_data.window.row_count
    target_code = history.labels[class_index, (row_count - 1) % HISTORY_ROWS]
    positive_sum = run_gain = max_run_gain = 0.0
    for row in range(search.start_row, row_count):
        label = history.labels[class_index, row % HISTORY_ROWS]
        gain = math.log(1 - _RULE_PRECISION) if label >= 0 else 0.0
        if label == target_code:
            probability = history.label_probabilities[class_index, row % HISTORY_ROWS] + PROBABILITY_FLOOR
            gain = math.log(1 - _RULE_PRECISION + _RULE_PRECISION * (1 + PROBABILITY_FLOOR) / min(probability, 1.0))
        search.row_gains[row - search.start_row] = gain
        positive_sum += max(gain, 0.0)
        run_gain = max(run_gain + gain, 0.0)
        max_run_gain = max(max_run_gain, run_gain)
    return positive_sum, max_run_gain


@inline
def _find_pure_range(search: SegmentSearch, anchor: Any, index: int) -> tuple[float, float]:
    """Return the bounds around the number of the entry `anchor` that just exclude the nearest counterexamples."""
    number = anchor["number"]
    if anchor["code"] != NUMERIC_VALUE:
        return number, number
    window = search.training_data.window
    below = -MAX_MAGNITUDE
    above = MAX_MAGNITUDE
    for row in range(search.start_row, window.row_count):
        if search.row_gains[row - search.start_row] >= 0:
            continue
        entries = get_row(window, row)
        found = find_entry_index(entries, search.training_data.schema.class_index, anchor["variable"], index)
        if found >= 0 and entries[found]["code"] == NUMERIC_VALUE:
            other = entries[found]["number"]
            below = other if below < other < number else below
            above = other if number < other < above else above
    return below + (number - below) / 1024, above - (above - number) / 1024


@inline
def _sum_segment_gains(search: SegmentSearch, anchor: Any, index: int, low: float, high: float) -> float:
    window = search.training_data.window
    gain = 0.0
    for row in range(search.start_row, window.row_count):
        entries = get_row(window, row)
        found = find_entry_index(entries, search.training_data.schema.class_index, anchor["variable"], index)
        if found >= 0 and is_in_segment(entries[found], anchor["code"], low, high):
            gain += search.row_gains[row - search.start_row]
    return gain
