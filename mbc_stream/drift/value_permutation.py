"""Tests whether some values of a class have exchanged their meanings, as when two queues trade their duties.

The *source* of a value is the other value whose probability now predicts it better than its own does. The sources must
form a cycle. A mere shift of the frequencies moves rows in one direction only, and so forms none.
"""

from __future__ import annotations

import math

from ..native import I64, inline, kernel
from .prediction_history import HISTORY_ROWS, PROBABILITY_FLOOR, PredictionHistory

_MIN_LOG_RATIO = 6.0  # in nats, for each source


@kernel
def find_cycle(history: PredictionHistory, class_index: int, start_row: int, end_row: int, cycle: I64) -> int:
    """Fill `cycle` with the last row's label, its source, and so on. Return its length, or 0 if it does not close."""
    code = history.labels[class_index, (end_row - 1) % HISTORY_ROWS]
    for index in range(len(cycle)):
        cycle[index] = code
        code = _find_source(history, class_index, code, start_row, end_row)
        if code < 0:
            break
        if code == cycle[0]:
            return index + 1
    return 0


@inline
def _find_source(history: PredictionHistory, class_index: int, label: int, start_row: int, end_row: int) -> int:
    """Return the source of `label`, or -1. The only candidate is the majority among the top values of its misses."""
    source = -1
    vote_count = 0
    for row in range(start_row, end_row):  # Boyer and Moore's majority vote
        top_code = history.top_codes[class_index, row % HISTORY_ROWS]
        if history.labels[class_index, row % HISTORY_ROWS] == label and top_code != label:
            source = source if vote_count else top_code
            vote_count += 1 if top_code == source else -1
    log_ratio = 0.0
    for row in range(start_row, end_row):
        if history.labels[class_index, row % HISTORY_ROWS] == label:
            log_ratio += _compute_log_ratio(history, class_index, row % HISTORY_ROWS, source)
    return source if log_ratio > _MIN_LOG_RATIO else -1


@inline
def _compute_log_ratio(history: PredictionHistory, class_index: int, slot: int, source: int) -> float:
    """Return the log of the probability of `source` over that of the label, in one row.

    Only the probabilities of the label and of the top value are recorded. Any other gets half of the remainder.
    """
    top_code = history.top_codes[class_index, slot]
    label_probability = history.label_probabilities[class_index, slot]
    probability = float(history.top_probabilities[class_index, slot])
    if top_code != source:
        remainder = 1 - probability - label_probability * (top_code != history.labels[class_index, slot])
        probability = min(max(remainder, 0.0) / 2, probability)
    return math.log((probability + PROBABILITY_FLOOR) / (label_probability + PROBABILITY_FLOOR))
