"""Infers the type of a column from its values, where the user has not given its role.

It also detects id columns and monotonic columns, such as row numbers and timestamps, which would mislead the model.
"""

from __future__ import annotations

import collections
import logging
import re
from typing import Any

import numpy as np

from ..native import kernel
from .schema import (
    HAS_TOKENS,
    IS_HASH_ONLY,
    IS_HIGH_CARDINALITY,
    IS_TEXT,
    IS_TIMESTAMP,
    MAX_CATEGORIES,
    MIN_HIGH_CARDINALITY,
    MIN_TOKENIZED_CARDINALITY,
    MISSING_VALUE,
    NUMERIC_VALUE,
    UNKNOWN_CATEGORY,
    Schema,
    find_category_entries,
)
from .sliding_window import Column, Series, SlidingWindow
from .timestamps import parse_iso_timestamp
from .tokenizer import has_multiple_words
from .values import MAX_MAGNITUDE, GeneratedFeature, parse_number

logger = logging.getLogger(__name__)

_MAJORITY_FRACTION = 0.8
_MIN_ID_VALUE_COUNT = 16  # Up to this many values may all differ by chance.
_MIN_VALUE_COUNT = 32  # The number of values that is needed to estimate how often they repeat.
_MIN_TREND_FRACTION = 0.9
_WORD_PATTERN = re.compile(r"(?<![^\W_])[^\W\d_]{2,}(?![^\W_])")  # A whole word without digits.

# A monotonic column moves in one direction over nearly all of this many steps. A file may be sorted by a class, so it
# is tested with finer steps.
STREAM_MONOTONIC_STEP_COUNT = 32
BATCH_MONOTONIC_STEP_COUNT = 4096


def infer_column_type(schema: Schema, variable_id: int, window: SlidingWindow) -> bool:
    """Set the flags of a column with many categories. Return whether it was converted to numbers or timestamps."""
    values = schema.categories[variable_id]
    name = schema.names[variable_id]
    if len(values) < MIN_TOKENIZED_CARDINALITY or isinstance(name, GeneratedFeature):
        return False
    is_inferred = name not in schema.roles and not schema.is_nominal[variable_id]
    if is_inferred and _try_convert_to_numeric(schema, variable_id, window):
        return True
    if len(values) >= MIN_HIGH_CARDINALITY:
        schema.add_flags(variable_id, IS_HIGH_CARDINALITY)
    if not schema.is_numeric[variable_id]:
        schema.add_flags(variable_id, HAS_TOKENS)
    if is_inferred and not schema.is_numeric[variable_id] and _is_free_text([value[:200] for value in values]):
        schema.add_flags(variable_id, IS_TEXT)
    return False


def should_toggle_hash_only(schema: Schema, variable_id: int, series: Series) -> bool:
    """Return whether a column should drop its categories because its values rarely repeat, or get them back."""
    codes = series["code"]
    fingerprints = series["number"][codes == UNKNOWN_CATEGORY]
    _, fingerprint_counts = np.unique(fingerprints, return_counts=True)
    counts = np.append(np.bincount(codes[codes >= 0]), fingerprint_counts)
    value_count = counts.sum()
    if value_count < _MIN_VALUE_COUNT:
        return False

    # The fraction of the values that the most frequent repeated categories would cover.
    coverage = np.sort(counts[counts > 1])[-MAX_CATEGORIES:].sum() / value_count
    if schema.has_flag(variable_id, IS_HASH_ONLY):
        return bool(coverage > 0.3)
    if schema.category_count[variable_id] == MAX_CATEGORIES or len(fingerprints) > 0:
        return bool(coverage < 0.15)
    return bool(np.count_nonzero(counts) == value_count)


@kernel
def is_id_column(value_count: int, distinct_count: int) -> bool:
    """Return whether `value_count` categorical values, `distinct_count` of them different, repeat as seldom as ids."""
    return value_count > _MIN_ID_VALUE_COUNT and distinct_count > _MAJORITY_FRACTION * value_count


def is_monotonic_sequence(numbers: Any, margin: int = 0) -> Any:
    """Return whether nearly all changes along the last axis of `numbers` have one sign. Ties and NaN are skipped.

    The net number of increases or decreases must exceed its threshold by `margin`, which excludes short sequences.
    """
    increase_count = np.count_nonzero(numbers[..., 1:] > numbers[..., :-1], axis=-1)
    decrease_count = np.count_nonzero(numbers[..., 1:] < numbers[..., :-1], axis=-1)
    return abs(increase_count - decrease_count) > margin + _MIN_TREND_FRACTION * (increase_count + decrease_count)


@kernel
def is_monotonic_column(column: Column, is_stream: bool, was_ignored: bool) -> bool:
    """Return whether the past numbers of `column` say nothing about future ones, as with a counter or a timestamp.

    In a stream, this holds for any column that only increases or only decreases. A file may merely be sorted by it.
    `fit` leaves its rows shuffled, so a column that `was_ignored` also passes if its later half is monotonic.
    """
    return _is_monotonic_span(column, is_stream) or (
        was_ignored and _is_monotonic_span(column[len(column) // 2 :], is_stream)
    )


def _is_free_text(values: list[str]) -> bool:
    """Return whether most of `values` consist of several words.

    In a value without spaces, such as a path or a list of tags, only words that occur in some but not nearly all values
    count. Ids and e-mail addresses are therefore not text.
    """
    word_sets = [set(_WORD_PATTERN.findall(value.lower())) if "@" not in value else set() for value in values]
    counts = collections.Counter(word for words in word_sets for word in words)
    shared_words = {word for word, count in counts.items() if 1 < count <= _MAJORITY_FRACTION * len(values)}
    text_count = sum(
        has_multiple_words(value) or bool(words & shared_words) for value, words in zip(values, word_sets, strict=True)
    )
    return 2 * text_count > len(values)


def _try_convert_to_numeric(schema: Schema, variable_id: int, window: SlidingWindow) -> bool:
    """Convert a column of timestamps or decimal strings to numbers, in `window` too. Return whether it is one."""
    values = schema.categories[variable_id]
    numbers = [parse_iso_timestamp(value) for value in values]
    if _compute_parsed_fraction(numbers) > _MAJORITY_FRACTION:
        schema.add_flags(variable_id, IS_TIMESTAMP)
    elif _is_continuous(values, window.row_count):
        logger.info("Column %r holds numbers as strings, and is read as numeric.", schema.names[variable_id])
        numbers = [parse_number(value) for value in values]
    else:
        return False

    entries = window.live_entries
    indices = find_category_entries(entries, variable_id)
    number_by_code = np.array(numbers, float).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    parsed = number_by_code[entries["code"][indices]]
    entries["code"][indices] = np.where(np.isnan(parsed), MISSING_VALUE, NUMERIC_VALUE)
    entries["number"][indices] = np.nan_to_num(parsed)
    schema.convert_to_numeric(variable_id)
    return True


def _is_continuous(values: list[str], row_count: int) -> bool:
    """Return whether the distinct `values` of `row_count` rows are mostly decimals, and too many to be categories."""
    if len(values) != MAX_CATEGORIES and len(values) <= _MAJORITY_FRACTION * row_count:
        return False
    decimals = [parse_number(value) if "." in value else None for value in values]
    return _compute_parsed_fraction(decimals) > _MAJORITY_FRACTION


def _compute_parsed_fraction(numbers: list[float | None]) -> float:
    return 1 - numbers.count(None) / len(numbers)


@kernel
def _is_monotonic_span(column: Column, is_stream: bool) -> bool:
    if is_stream:
        return _has_monotonic_trend(column, STREAM_MONOTONIC_STEP_COUNT)
    is_sorted = _has_monotonic_trend(column, BATCH_MONOTONIC_STEP_COUNT)
    return is_sorted and (_is_epoch_timestamp(column) or _is_counter(column))


@kernel
def _has_monotonic_trend(column: Column, max_step_count: int) -> bool:
    step_count = min(max_step_count, len(column) - 1)
    if step_count < STREAM_MONOTONIC_STEP_COUNT:
        return False
    stride = (len(column) - 1) // step_count
    trend = 0
    for i in range(0, step_count * stride, stride):
        earlier = column[i]
        later = column[i + stride]
        if earlier["code"] == NUMERIC_VALUE and later["code"] == NUMERIC_VALUE:
            trend += int(later["number"] > earlier["number"]) - int(later["number"] < earlier["number"])
    return abs(trend) >= step_count - step_count // 16


@kernel
def _is_epoch_timestamp(column: Column) -> bool:
    """Return whether the numbers of `column` are large and close together, as Unix timestamps are."""
    min_value = np.inf
    max_value = -np.inf
    for i in range(len(column)):
        if column[i]["code"] == NUMERIC_VALUE:
            min_value = min(min_value, column[i]["number"])
            max_value = max(max_value, column[i]["number"])
    return min_value >= 1e8 and max_value <= 2 * min_value


@kernel
def _is_counter(column: Column) -> bool:
    """Return whether `column` holds integers that often differ by the minimum step but rarely tie.

    Sorted measurements of that density would have many ties.
    """
    min_step = np.inf
    min_step_count = 0
    tie_count = 0
    for i in range(1, len(column)):
        if column[i - 1]["code"] != NUMERIC_VALUE or column[i]["code"] != NUMERIC_VALUE:
            continue
        if column[i]["number"] % 1 != 0:
            return False
        step = abs(column[i]["number"] - column[i - 1]["number"])
        if step == 0:
            tie_count += 1
        elif step < min_step:
            min_step = step
            min_step_count = 1
        elif step == min_step:
            min_step_count += 1
    return min_step_count >= 16 * (tie_count + 1)
