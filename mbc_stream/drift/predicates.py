"""The predicates on one variable that can describe a change, such as "is chat", "is above 30" or "is missing"."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..native import I64, I64x2, Mask
from ..preprocessing.discretizer import MISSING_STATE
from ..preprocessing.schema import (
    IS_TIMESTAMP,
    MAX_CATEGORIES,
    MISSING_TEXT,
    MISSING_VALUE,
    NUMERIC_VALUE,
    UNKNOWN_CATEGORY,
)
from ..preprocessing.sliding_window import Series
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import Name, WordFeature
from .events import MISSING_MARKER, REPEATED_MARKER, UNSEEN_MARKER, Range
from .period_comparison import PeriodComparison

MAX_CATEGORY_PREDICATES = 16  # For each variable.
_UNKNOWN_VALUE_BUCKET_COUNT = 1 << 15  # Values without a code are distinguished by their hashes.
_MAX_UNKNOWN_FRACTION = 0.1
_MAX_DISCRETE_NUMBERS = 8  # With at most this many distinct numbers, each gets an equality predicate.
_QUANTILES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1])
_QUANTILE_SAMPLE_SIZE = 512


class Predicates:
    """The predicates on the variable `name`, each with the rows in which it holds. The earlier one wins a tie."""

    def __init__(self, name: Name, is_class: bool, is_known: Mask) -> None:
        self.name = name
        self.is_class = is_class
        self.is_known = is_known  # By row. The other rows are excluded from all frequencies.
        self.values: list[Any] = []
        self.masks: list[Mask] = []  # By predicate and row.
        self.unseen_example: Any = None

    def add_predicate(self, value: Any, mask: Mask) -> None:
        self.values.append(value)
        self.masks.append(mask)

    def pack_masks(self, comparison: PeriodComparison) -> None:
        """Set the bit sets for `comparison`, after the last predicate has been added."""
        bits = comparison.pack_masks([self.is_known, *self.masks])
        self.known_bits = bits[0]
        self.bits: I64x2 = bits[1:]
        # A predicate that depends on earlier rows cannot be a condition.
        self.condition_indices = [index for index, value in enumerate(self.values) if not depends_on_history(value)]
        self.condition_bits = self.bits.take(self.condition_indices, axis=0)


def depends_on_history(value: Any) -> bool:
    """Return whether the predicate for `value` compares a row with earlier rows."""
    return value is UNSEEN_MARKER or value is REPEATED_MARKER


def build_predicates(
    training_data: TrainingData,
    variable_id: int,
    window_series: Series,
    start_row: int,
    change_point: int,
    is_target: bool,
) -> Predicates:
    """Return the predicates on the rows from `start_row` on that may describe a change at `change_point`.

    `window_series` begins at the oldest row of the window. Unless `is_target`, only conditions are built.
    """
    schema = training_data.schema
    oldest_row = training_data.window.oldest_row
    series = window_series[start_row - oldest_row :]
    codes = series["code"].copy()
    name = schema.names[variable_id]
    split_index = change_point - start_row
    if schema.class_index[variable_id] >= 0:
        predicates = Predicates(name, is_class=True, is_known=codes >= 0)
        _add_category_predicates(predicates, codes, split_index, schema.categories[variable_id])
        return predicates
    predicates = Predicates(name, is_class=False, is_known=codes != MISSING_TEXT)
    if isinstance(name, WordFeature):
        predicates.add_predicate(True, codes == NUMERIC_VALUE)
        predicates.add_predicate(False, codes == MISSING_VALUE)
        return predicates
    if _has_implicit_zeros(training_data, variable_id):
        codes[series["is_absent"] != 0] = NUMERIC_VALUE
    is_missing = codes == MISSING_VALUE
    predicates.add_predicate(MISSING_MARKER, is_missing)
    is_number = codes == NUMERIC_VALUE
    if is_target and not (is_number | is_missing).all():
        _add_unseen_predicate(predicates, window_series, change_point - oldest_row, schema.categories[variable_id])
    _add_category_predicates(predicates, codes, split_index, schema.categories[variable_id])
    is_timestamp = schema.has_flag(variable_id, IS_TIMESTAMP)
    if not is_timestamp and is_number.any():
        _add_numeric_predicates(predicates, np.where(is_number, series["number"], np.nan), split_index)
    if is_target and (is_timestamp or codes[-1] == UNKNOWN_CATEGORY):
        predicates.add_predicate(REPEATED_MARKER, _find_repeated_rows(series))
    return predicates


def _has_implicit_zeros(training_data: TrainingData, variable_id: int) -> bool:
    discretizer = training_data.discretizer
    return bool(discretizer.zero_state[variable_id] == discretizer.missing_value_state[variable_id] != MISSING_STATE)


def _add_category_predicates(predicates: Predicates, codes: Any, split_index: int, categories: list[Any]) -> None:
    """Add a predicate for each of the `categories` that are most frequent before or after `split_index`."""
    if not categories:
        return
    frequencies = np.zeros(len(categories))
    for period in (codes[:split_index], codes[split_index:]):
        counts = np.bincount(period - MISSING_TEXT, minlength=len(categories) - MISSING_TEXT)  # The lowest code.
        frequencies += counts[-MISSING_TEXT:] / max(1, len(period))
    (present_codes,) = frequencies.nonzero()
    ranked_codes = present_codes[(-frequencies[present_codes]).argsort(kind="stable")]
    for code in ranked_codes[:MAX_CATEGORY_PREDICATES].tolist():
        predicates.add_predicate(categories[code], codes == code)


def _add_unseen_predicate(predicates: Predicates, series: Series, split_index: int, categories: list[Any]) -> None:
    """Add the predicate that a row's value occurs in no other row of `series` before `split_index`."""
    codes = series["code"].astype(np.intp)
    is_unknown = codes == UNKNOWN_CATEGORY
    value_ids = codes - MISSING_TEXT  # All numbers count as one value.
    hash_buckets = series["number"][is_unknown].astype(int) % _UNKNOWN_VALUE_BUCKET_COUNT
    value_ids[is_unknown] = MAX_CATEGORIES - MISSING_TEXT + hash_buckets
    baseline_counts = np.bincount(value_ids[:split_index], minlength=value_ids.max() + 1).take(value_ids)
    baseline_counts[:split_index] -= 1  # Such a row has counted its own value.
    is_unseen = (baseline_counts == 0) & (codes != MISSING_VALUE) & (codes != MISSING_TEXT)
    if np.count_nonzero(is_unknown[:split_index]) > _MAX_UNKNOWN_FRACTION * split_index:
        is_unseen &= is_unknown  # A value may have occurred before it was assigned a code.
    predicates.add_predicate(UNSEEN_MARKER, is_unseen[-len(predicates.is_known) :])
    later_codes = codes[split_index:]
    unseen_codes = later_codes[is_unseen[split_index:] & (later_codes >= 0)]
    if len(unseen_codes):
        predicates.unseen_example = categories[np.bincount(unseen_codes).argmax()]


def _add_numeric_predicates(predicates: Predicates, numbers: Any, split_index: int) -> None:
    """Add equality predicates for frequent `numbers`, and range predicates at their quantiles before `split_index`."""
    before = _draw_sorted_sample(numbers[:split_index])
    after = _draw_sorted_sample(numbers[split_index:])
    if not len(before):
        return
    distinct_numbers = np.sort(np.concatenate([before, after]))
    distinct_numbers = distinct_numbers[find_run_starts(distinct_numbers)]
    if len(distinct_numbers) <= _MAX_DISCRETE_NUMBERS:
        for number in distinct_numbers.tolist():
            predicates.add_predicate(number, numbers == number)
        cuts = distinct_numbers[1:-2].tolist()
    else:
        if len(after):
            median = after.item(len(after) // 2)
            if np.count_nonzero(after == median) > len(after) / 4:
                predicates.add_predicate(median, numbers == median)
        quantiles = before[(_QUANTILES * (len(before) - 1)).astype(int)]
        spread = (quantiles[-2] - quantiles[1]) or (distinct_numbers[-1] - distinct_numbers[0])
        cuts = _round_cut_points(quantiles.tolist(), spread)
    for cut in cuts:
        predicates.add_predicate(Range(cut, math.inf), numbers > cut)
        predicates.add_predicate(Range(-math.inf, cut), numbers <= cut)
    if len(cuts) >= 5:
        predicates.add_predicate(Range(cuts[2], cuts[-3]), (numbers > cuts[2]) & (numbers <= cuts[-3]))


def find_run_starts(values: Any) -> I64:
    """Return the indices of the `values` that differ from their predecessor."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start.nonzero()[0]


def _draw_sorted_sample(numbers: Any) -> Any:
    sample = numbers[:: 1 + len(numbers) // _QUANTILE_SAMPLE_SIZE]
    return np.sort(sample[~np.isnan(sample)])


def _round_cut_points(cuts: list[float], spread: float) -> list[float]:
    """Return the distinct `cuts`, rounded at the second significant digit of `spread`."""
    digit_count = 1 - math.floor(math.log10(spread))
    return sorted({round(cut, digit_count) for cut in cuts})


def _find_repeated_rows(series: Series) -> Mask:
    codes = series["code"]
    numbers = series["number"]
    is_repeat = np.zeros(len(series), bool)
    is_repeat[1:] = (codes[1:] == codes[:-1]) & (numbers[1:] == numbers[:-1]) & (codes[1:] != MISSING_VALUE)
    return is_repeat
