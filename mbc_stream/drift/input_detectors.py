"""Five Page-Hinkley tests on each monitored column.

A test alarms when its likelihood ratio reaches its threshold, and recovers when the ratio has fallen to 1.

- Validity: the short-term frequencies of present, missing, unseen and out-of-range values, against the reference.
- Distribution: the short-term frequencies of the bins or categories, against the reference.
- Stuck value: a value that never changes, against the reference.
- Dependency: the column's marginal distribution, against that given its correlated column or its previous value.
- Word spike: many texts that contain a word with a frequency spike, against few of them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..native import F32, F64, I64, U8, Entries, Struct, entry_point, inline, kernel
from ..preprocessing.schema import NUMERIC_VALUE
from ..preprocessing.sliding_window import SlidingWindow, get_row
from ..preprocessing.tokenizer import TokenBuffer, tokenize_texts
from ..preprocessing.training_data import TrainingData
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .input_reference import (
    CELLS_PER_COLUMN,
    MIN_CELL_PROBABILITY,
    MISSING_CELL,
    PRESENT_CELL,
    UNSEEN_CELL,
    VALIDITY_TOTAL_CELL,
    VALUE_CELL_COUNT,
    ReferenceDistribution,
    encode_cell,
)
from .page_hinkley import store_statistic, update_recent_ratio

VALIDITY_TEST, DISTRIBUTION_TEST, STUCK_VALUE_TEST, DEPENDENCY_TEST, WORD_SPIKE_TEST = range(5)
TESTS_PER_COLUMN = 5
# A factor on each row's likelihood ratio, because dependencies and the rate of new categories are never known well.
_TOLERANCE_RATIO = 0.95
_SMOOTHING_CORRECTION = (
    1 - VALUE_CELL_COUNT * MIN_CELL_PROBABILITY
)  # The likelihood that smoothing costs the reference.
_SPIKE_LIKELIHOOD_RATIO = 20.0  # Of a text with a spiking word.
_NO_SPIKE_LIKELIHOOD_RATIO = 0.85
_HIGH_CARDINALITY_UNSEEN_RATE = 0.25  # From this rate, as with ids and texts, the metrics ignore unseen values.
_METRICS_DECAY_RATE = 0.998

WORD_BUCKET_COUNT = 1 << 14
_WORD_WINDOW_ROWS = 64
# By the number of elapsed rows.
_WORD_DECAY_FACTORS = ((1 - 1 / _WORD_WINDOW_ROWS) ** np.arange(8 * _WORD_WINDOW_ROWS)).astype(np.float32)
_BASELINE_SAMPLE_CHARACTERS = 200_000  # The sample of a column from which its word frequencies are estimated.

_COLUMN_STATE_FIELDS = (
    "likelihood_ratio",
    "ratio_threshold",
    "change_point_estimate",
    "alarm_end_row",
    "is_alarmed",
    "decayed_counts",
    "last_states",
    "last_codes",
    "last_numbers",
)


class WordSpikeDetector(Struct, Stateful):
    """Detects words that have become far more frequent. The arrays are by hash bucket, or empty without texts."""

    spike_thresholds: F32 = field(None, key="bar", low=0, high=1e9)
    # The decayed count of the texts that contain the word, as of its last occurrence.
    decayed_counts: F32 = field(None, key="counts", low=0, high=1e9)
    last_seen_rows: I64 = field(None, key="last_rows", low=-1, high="row_count")
    decay_factors: F32

    def __init__(self) -> None:
        self.decay_factors = _WORD_DECAY_FACTORS

    def fit_baseline(self, training_data: TrainingData, column_ids: list[int], start_row: int, end_row: int) -> None:
        """Set the thresholds from the texts of `column_ids` in the rows from `start_row` to `end_row`."""
        if not column_ids:
            return
        frequencies = [
            _estimate_document_frequencies(training_data, column_id, start_row, end_row) for column_id in column_ids
        ]
        self.spike_thresholds = 5 + 3 * _WORD_WINDOW_ROWS * np.sum(frequencies, axis=0)
        self.decayed_counts = np.zeros(WORD_BUCKET_COUNT, np.float32)
        self.last_seen_rows = np.full(WORD_BUCKET_COUNT, -1)

    def set_state(self, reader: StateReader, row_count: int) -> None:
        self.load_fields(reader, row_count=row_count)
        lengths = {len(self.spike_thresholds), len(self.decayed_counts), len(self.last_seen_rows)}
        reader.require(lengths in ({0}, {WORD_BUCKET_COUNT}), f"must have 0 or {WORD_BUCKET_COUNT} buckets")


class ColumnDetectors(Struct, Stateful):
    """The state of all tests on the columns of `reference`."""

    reference: ReferenceDistribution
    word_spike_detector: WordSpikeDetector
    runs_all_tests: int  # If false, only the validity tests run.
    is_calibrating: int  # If true, each threshold follows the maximum of its likelihood ratio.
    has_state_changed: int  # Whether a test has alarmed or recovered since this flag was cleared.
    text_slots: I64 = field(None, key="text_slots", high="max_slot")
    # The dimension "tests" is flattened over slots and test types, and "cells" over slots and cells.
    likelihood_ratio: F64 = field("tests", fill=1, key="ratio", low=1)
    ratio_threshold: F64 = field("tests", fill=1, key="limit", low=1)
    # The row after the last one at which the ratio was 1, and after the last one at which it was at its threshold.
    change_point_estimate: I64 = field("tests", key="calm_until", high="row_count")
    alarm_end_row: I64 = field("tests", key="out_until", high="row_count")
    is_alarmed: U8 = field("tests", key="is_out")
    decayed_counts: F64 = field("cells", key="recent", low=0, high=1e100)
    states: U8 = field("slots", fill=MISSING_CELL)  # The cells of the current row.
    is_repeated: U8 = field("slots")  # Whether the current value equals the previous one.
    last_states: U8 = field("slots", fill=MISSING_CELL, key="last_states", high=VALIDITY_TOTAL_CELL - 1)
    last_codes: I64 = field("slots", key="last_codes", low=-(2**31))
    last_numbers: F64 = field("slots", key="last_numbers")
    baseline_surprisal: float = field(fill=0.0, key="usual_surprise", low=-1e9, high=1e9)
    excess_surprisal: float  # The last row's surprisal, minus the baseline.
    # Decayed sums over the rows: of 1, the excess surprisal, and the fractions of missing and of unseen values.
    metric_sums: F64 = field(4, key="sums")

    def __init__(
        self, reference: ReferenceDistribution, word_spike_detector: WordSpikeDetector, runs_all_tests: bool
    ) -> None:
        self.reference = reference
        self.word_spike_detector = word_spike_detector
        self.runs_all_tests = runs_all_tests
        slot_count = len(reference.variable_ids)
        self.grow_fields(slots=slot_count, tests=slot_count * TESTS_PER_COLUMN, cells=slot_count * CELLS_PER_COLUMN)

    def get_slot_view(self, name: str) -> Any:
        """Return a two-dimensional view of the array `name`, with one row for each slot."""
        array = getattr(self, name)
        return array.reshape(len(self.states), -1 if len(array) else TESTS_PER_COLUMN)

    def replay_rows(self, window: SlidingWindow, start_row: int, end_row: int) -> float:
        """Restart the tests on the stored rows from `start_row` to `end_row`. Return their mean excess surprisal.

        The word spike tests are not replayed.
        """
        self.likelihood_ratio[:] = 1
        self.change_point_estimate[:] = start_row
        return _replay_rows(self, window, start_row, end_row) / max(1, end_row - start_row)

    def copy_state(self, source: ColumnDetectors, variable_ids: list[int]) -> None:
        """Copy the metrics of `source`, and its marginal distributions and test states for `variable_ids`."""
        self.metric_sums = source.metric_sums
        self.has_state_changed = True
        if not variable_ids:
            return
        self.reference.copy_marginals(source.reference, variable_ids)
        slots = self.reference.slots[variable_ids]
        source_slots = source.reference.slots[variable_ids]
        for name in _COLUMN_STATE_FIELDS:
            self.get_slot_view(name)[slots] = source.get_slot_view(name)[source_slots]

    def set_state(self, reader: StateReader, row_count: int) -> None:
        self.load_fields(reader, row_count=row_count, max_slot=len(self.states) - 1)
        has_word_buckets = len(self.word_spike_detector.spike_thresholds) > 0
        reader.require(has_word_buckets or not len(self.text_slots), "has 'text_slots' but no word buckets")


@kernel
def update_validity_tests(detectors: ColumnDetectors, entries: Entries, row: int) -> None:
    """Encode the `entries` of a row as cells, and update the validity tests."""
    reference = detectors.reference
    for slot in range(len(detectors.states)):
        detectors.states[slot] = MISSING_CELL
    for i in range(len(entries)):
        variable_id = entries[i]["variable"]
        if variable_id < len(reference.slots) and reference.slots[variable_id] >= 0:
            _observe_value(detectors, reference.slots[variable_id], entries[i]["code"], entries[i]["number"])
    for slot in range(len(detectors.states)):
        cell = max(detectors.states[slot], PRESENT_CELL)
        offset = slot * CELLS_PER_COLUMN
        ratio = update_recent_ratio(
            detectors.decayed_counts,
            offset + PRESENT_CELL,
            offset + cell,
            offset + VALIDITY_TOTAL_CELL,
            reference.probabilities[slot, cell],
        )
        _update_statistic(
            detectors,
            slot * TESTS_PER_COLUMN + VALIDITY_TEST,
            _TOLERANCE_RATIO * reference.tolerance_ratio * ratio,
            row,
        )


@kernel
def update_value_tests(detectors: ColumnDetectors, row: int) -> None:
    """Update the stuck value, distribution and dependency tests, and set `excess_surprisal`.

    `update_validity_tests` must have encoded the row.
    """
    reference = detectors.reference
    surprisal = 0.0
    max_independence_ratio = 1.0
    for slot in range(len(detectors.states)):
        state = detectors.states[slot]
        surprisal += reference.surprisals[slot, state]
        is_repeat = state == detectors.last_states[slot] and (state == MISSING_CELL or detectors.is_repeated[slot] != 0)
        _update_statistic(
            detectors,
            slot * TESTS_PER_COLUMN + STUCK_VALUE_TEST,
            is_repeat / reference.max_repeat_probabilities[slot],
            row,
        )
        if state < VALUE_CELL_COUNT:
            offset = slot * CELLS_PER_COLUMN
            ratio = update_recent_ratio(
                detectors.decayed_counts,
                offset,
                offset + state,
                offset + VALUE_CELL_COUNT,
                reference.probabilities[slot, state],
            )
            _update_statistic(
                detectors,
                slot * TESTS_PER_COLUMN + DISTRIBUTION_TEST,
                _SMOOTHING_CORRECTION * reference.tolerance_ratio * ratio,
                row,
            )
            max_independence_ratio = max(max_independence_ratio, _update_dependency_test(detectors, slot, row))
    for slot in range(len(detectors.states)):
        detectors.last_states[slot] = detectors.states[slot]
    detectors.excess_surprisal = surprisal + math.log(max_independence_ratio) - detectors.baseline_surprisal


@inline
def update_word_tests(detectors: ColumnDetectors, tokens: TokenBuffer, row: int) -> None:
    for i in range(len(detectors.text_slots)):
        slot = detectors.text_slots[i]
        has_spike = update_word_counts(
            detectors.word_spike_detector, tokens, detectors.reference.variable_ids[slot], row
        )
        _update_statistic(
            detectors,
            slot * TESTS_PER_COLUMN + WORD_SPIKE_TEST,
            _SPIKE_LIKELIHOOD_RATIO if has_spike else _NO_SPIKE_LIKELIHOOD_RATIO,
            row,
        )
        detectors.excess_surprisal += has_spike * math.log(_SPIKE_LIKELIHOOD_RATIO)


@inline
def accumulate_input_metrics(detectors: ColumnDetectors) -> None:
    if not len(detectors.states):
        return
    missing_count = 0
    unseen_count = 0
    for slot in range(len(detectors.states)):
        missing_count += detectors.states[slot] == MISSING_CELL
        unseen_count += (
            detectors.states[slot] >= UNSEEN_CELL
            and detectors.reference.probabilities[slot, UNSEEN_CELL] < _HIGH_CARDINALITY_UNSEEN_RATE
        )
    sums = detectors.metric_sums
    sums[0] = _METRICS_DECAY_RATE * sums[0] + 1
    sums[1] = _METRICS_DECAY_RATE * sums[1] + detectors.excess_surprisal
    sums[2] = _METRICS_DECAY_RATE * sums[2] + missing_count / len(detectors.states)
    sums[3] = _METRICS_DECAY_RATE * sums[3] + unseen_count / len(detectors.states)


@inline
def _observe_value(detectors: ColumnDetectors, slot: int, code: int, number: float) -> None:
    reference = detectors.reference
    state = encode_cell(reference, slot, code, number)
    detectors.states[slot] = state
    detectors.is_repeated[slot] = (code == detectors.last_codes[slot]) & (number == detectors.last_numbers[slot])
    detectors.last_codes[slot] = code
    detectors.last_numbers[slot] = number
    if (
        code == NUMERIC_VALUE
        and state < VALUE_CELL_COUNT
        and not detectors.is_alarmed[slot * TESTS_PER_COLUMN + VALIDITY_TEST]
    ):
        reference.lower_bounds[slot] = min(reference.lower_bounds[slot], number - reference.range_margins[slot])
        reference.upper_bounds[slot] = max(reference.upper_bounds[slot], number + reference.range_margins[slot])


@inline
def _update_dependency_test(detectors: ColumnDetectors, slot: int, row: int) -> float:
    """Return the row's independence ratio for `slot`. A pair of cells that repeats the previous row is no evidence."""
    correlated_slot = detectors.reference.correlated_slots[slot, 0]
    if correlated_slot < 0:
        return 1.0
    given_state = detectors.last_states[slot] if correlated_slot == slot else detectors.states[correlated_slot]
    if given_state >= VALUE_CELL_COUNT:
        return 1.0
    ratio = float(
        detectors.reference.independence_ratios[slot, given_state * VALUE_CELL_COUNT + detectors.states[slot]]
    )
    is_new_pair = (
        (correlated_slot == slot)
        | (detectors.states[slot] != detectors.last_states[slot])
        | (given_state != detectors.last_states[correlated_slot])
    )
    _update_statistic(
        detectors, slot * TESTS_PER_COLUMN + DEPENDENCY_TEST, _TOLERANCE_RATIO * (ratio if is_new_pair else 1.0), row
    )
    return ratio


@inline
def _update_statistic(detectors: ColumnDetectors, test: int, factor: float, row: int) -> None:
    ratio = detectors.likelihood_ratio[test] * factor
    store_statistic(detectors.likelihood_ratio, detectors.change_point_estimate, test, ratio, row)
    if ratio > detectors.ratio_threshold[test] or detectors.is_alarmed[test]:
        _update_alarm_state(detectors, test, ratio, row)


@kernel
def _update_alarm_state(detectors: ColumnDetectors, test: int, ratio: float, row: int) -> None:
    if detectors.is_calibrating:
        detectors.ratio_threshold[test] = detectors.likelihood_ratio[test]
    elif ratio >= detectors.ratio_threshold[test]:
        detectors.likelihood_ratio[test] = detectors.ratio_threshold[test]
        detectors.alarm_end_row[test] = row + 1
        detectors.has_state_changed |= not detectors.is_alarmed[test]
        detectors.is_alarmed[test] = True
    elif ratio <= 1:
        detectors.has_state_changed = True
        detectors.is_alarmed[test] = False
    else:  # Without this decay, a nearly constant column would never recover.
        detectors.likelihood_ratio[test] = max(1.0, _TOLERANCE_RATIO * ratio)


@entry_point
def _replay_rows(detectors: ColumnDetectors, window: SlidingWindow, start_row: int, end_row: int) -> float:
    surprisal_sum = 0.0
    for row in range(start_row, end_row):
        update_validity_tests(detectors, get_row(window, row), row)
        if detectors.runs_all_tests:
            update_value_tests(detectors, row)
            surprisal_sum += detectors.excess_surprisal
    return surprisal_sum


@kernel
def update_word_counts(detector: WordSpikeDetector, tokens: TokenBuffer, column_id: int, row: int) -> bool:
    """Count the words of `column_id` in a row's `tokens`. Return whether any count exceeds its spike threshold."""
    has_spike = False
    for i in range(tokens.count):
        bucket = get_word_bucket(tokens.hashes[i])
        elapsed_rows = row - detector.last_seen_rows[bucket]
        if tokens.variable_ids[i] == column_id and tokens.end_offsets[i] and elapsed_rows:
            count = (
                detector.decayed_counts[bucket]
                * detector.decay_factors[min(elapsed_rows, len(detector.decay_factors) - 1)]
                + 1
            )
            detector.decayed_counts[bucket] = count
            detector.last_seen_rows[bucket] = row
            has_spike |= count > detector.spike_thresholds[bucket]
    return has_spike


@inline
def get_word_bucket(word_hash: Any) -> Any:
    return word_hash >> 32 & (WORD_BUCKET_COUNT - 1)


def _estimate_document_frequencies(training_data: TrainingData, column_id: int, start_row: int, end_row: int) -> Any:
    """Return, by bucket, a high estimate of the fraction of the texts of `column_id` that contain the word."""
    extractor = training_data.input_pipeline.extractor
    text_by_row = extractor.get_recent_texts(column_id, start_row, training_data.window.row_count)
    texts = [text for row, text in text_by_row.items() if row < end_row]
    if not texts:
        return np.ones(WORD_BUCKET_COUNT)
    step = 1 + sum(map(len, texts)) // _BASELINE_SAMPLE_CHARACTERS
    texts = texts[::step]
    tokens, _ = tokenize_texts(texts, column_id)
    counts = np.bincount(get_word_bucket(tokens.hashes[: tokens.count]), minlength=WORD_BUCKET_COUNT)
    return (counts + 2) / len(texts)
