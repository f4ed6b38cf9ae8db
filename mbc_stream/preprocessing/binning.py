"""Fits the discretizer: chooses the bins of each feature, and its states for zero, missing values and categories.

Bins are split at the threshold that is most informative about all classes together, until the minimum description
length (MDL) criterion rejects every split.

Reference: Fernandes et al. (2013), "Supervised pre-processing approaches in multiple class variables classification".
"""

from __future__ import annotations

import math

import numpy as np

from ..native import F64, I32, I64, U8, F64x2, I32x2, Struct, compute_offsets, entry_point, inline, kernel
from .column_profile import is_id_column, is_monotonic_column
from .discretizer import MAX_CUT_POINTS, MISSING_STATE, Discretizer
from .log_tables import get_xlogx_table
from .rounding import get_max_rounding_error, merge_rounding_noise, offset_cut
from .schema import MAX_CATEGORIES, MISSING_TEXT, MISSING_VALUE, NUMERIC_VALUE, UNKNOWN_CATEGORY, Schema
from .sliding_window import Column, WindowColumns, get_column

MAX_CANDIDATE_THRESHOLDS = 63
MAX_DISCRETE_VALUE_COUNT = 4  # A feature with at most this many distinct values gets one bin for each.
QUANTILE_SAMPLE_SIZE = 256  # The number of values that are sorted to find the candidate thresholds.
MIN_MISSING_STATE_FRACTION = 0.1  # A feature that is missing in a larger fraction of the rows gets a state for that.
_LAYOUT_SIZE = MAX_CUT_POINTS + 5  # The numbers that `_update_layout_copy` stores for a feature.
MIN_FREQUENT_FRACTION = 0.25  # A feature that is present in this fraction of the rows is a node even without arcs.


def fit_discretizer(
    discretizer: Discretizer,
    schema: Schema,
    columns: WindowColumns,
    variable_ids: I64,
    start_rows: I64,
    is_stream: bool,
) -> None:
    """Refit the states of `variable_ids`, each on the rows of `columns` from its entry in `start_rows` on."""
    context = _FitContext()
    context.schema = schema
    context.discretizer = discretizer
    context.columns = columns
    context.binner = MDLBinner(schema, columns)
    context.variable_ids = variable_ids
    context.start_row = start_rows
    context.is_stream = is_stream
    context.is_declared_numeric = np.zeros(schema.capacity, np.uint8)
    context.is_declared_numeric[schema.find_features_by_role("number")] = True
    context.sorted_samples = np.empty((len(variable_ids), min(QUANTILE_SAMPLE_SIZE, columns.row_count)))
    context.last_variable_by_code = np.full(MAX_CATEGORIES, -1)
    context.layout_copies = np.zeros((len(variable_ids), _LAYOUT_SIZE))

    _assign_states(context)
    context.sorted_samples.sort()
    merge_rounding_noise(context.sorted_samples)
    _add_bins(context)


class MDLBinner(Struct):
    """The labels and work arrays of supervised MDL binning.

    The values of all classes are numbered consecutively. The index after the last one denotes a missing label.
    """

    class_ids: I32  # The classes that have at least one label.
    value_offsets: I64  # By class: the index of its first value.
    labels: I32x2  # By row and class.
    candidate_thresholds: F64  # Padded with infinity.
    cumulative_counts: I32x2  # By 1-based threshold index and class value: the number of rows below the threshold.
    selected_thresholds: I64  # The indices of the thresholds that bound the bins, in ascending order.
    xlogx: F64

    def __init__(self, schema: Schema, columns: WindowColumns) -> None:
        is_labelled = columns.entry_counts[schema.class_ids] > 0
        self.class_ids = schema.class_ids[is_labelled]
        self.value_offsets = compute_offsets(schema.class_cardinalities[is_labelled])
        self.labels = np.full((columns.row_count, len(self.class_ids)), self.value_offsets[-1], np.int32)
        self.candidate_thresholds = np.empty(MAX_CANDIDATE_THRESHOLDS)
        self.cumulative_counts = np.empty((MAX_CANDIDATE_THRESHOLDS + 2, self.value_offsets[-1] + 1), np.int32)
        self.selected_thresholds = np.empty(MAX_CUT_POINTS + 2, np.int64)
        self.xlogx = get_xlogx_table(columns.row_count)


class _FitContext(Struct):
    """The arguments and work arrays of one call of `fit_discretizer`."""

    schema: Schema
    discretizer: Discretizer
    columns: WindowColumns
    binner: MDLBinner
    variable_ids: I64  # The features to fit.
    start_row: I64  # By variable: the first row to use.
    is_stream: int
    is_declared_numeric: U8  # By variable: whether the user gave it the role "number".
    sorted_samples: F64x2  # By feature to fit: a sample of the numbers to bin, padded with infinity.
    last_variable_by_code: I64  # By category code: the last variable that had it. Used to count distinct codes.
    layout_copies: F64x2  # By feature to fit: its cut points and states, to detect a change.
    # Statistics of the current column:
    row_count: int
    present_count: int  # Values that are not missing.
    numeric_count: int
    zero_count: int
    distinct_count: int  # Distinct categories.
    min_value: float


@kernel
def _update_layout_copy(discretizer: Discretizer, variable_id: int, layout: F64) -> bool:
    """Copy the cut points and the states of `variable_id` to `layout`, and return whether that changes it."""
    states = (
        discretizer.state_count[variable_id],
        discretizer.bin_count[variable_id],
        discretizer.zero_state[variable_id],
        discretizer.missing_value_state[variable_id],
        discretizer.absent_key_state[variable_id],
    )
    has_changed = False
    for i in range(len(layout)):
        value = discretizer.cut_points[variable_id, i] if i < MAX_CUT_POINTS else states[i - MAX_CUT_POINTS]
        has_changed |= layout[i] != value
        layout[i] = value
    return has_changed


@kernel
def _get_recent_entries(context: _FitContext, variable_id: int) -> Column:
    column = get_column(context.columns, variable_id)
    start = 0
    while start < len(column) and column[start]["row"] + context.columns.start_row < context.start_row[variable_id]:
        start += 1
    return column[start:]


@entry_point
def _assign_states(context: _FitContext) -> None:
    """Assign all states except the bins, and sample the numbers to bin. `_add_bins` shifts these states later."""
    discretizer = context.discretizer
    for i in range(len(context.variable_ids)):
        variable_id = context.variable_ids[i]
        column = _get_recent_entries(context, variable_id)
        _update_layout_copy(discretizer, variable_id, context.layout_copies[i])
        entry_count = len(get_column(context.columns, variable_id))
        discretizer.is_frequent[variable_id] = entry_count >= MIN_FREQUENT_FRACTION * context.columns.row_count
        _compute_column_statistics(context, variable_id, column)
        categorical_count = context.present_count - context.numeric_count
        is_id = is_id_column(categorical_count, context.distinct_count)
        is_monotonic = not context.is_declared_numeric[variable_id] and is_monotonic_column(
            column, context.is_stream != 0, discretizer.is_ignored[variable_id] != 0
        )
        discretizer.is_ignored[variable_id] = is_monotonic or (is_id and categorical_count > context.numeric_count)
        is_used = context.present_count >= max(1, min(3, context.row_count)) and not discretizer.is_ignored[variable_id]

        discretizer.zero_state[variable_id] = MISSING_STATE
        discretizer.missing_value_state[variable_id] = MISSING_STATE
        discretizer.absent_key_state[variable_id] = MISSING_STATE
        discretizer.first_category_state[variable_id] = _assign_special_states(context, variable_id) if is_used else 0
        discretizer.state_count[variable_id] = discretizer.first_category_state[variable_id]
        if is_used and not is_id and categorical_count > 0.02 * context.present_count:
            discretizer.state_count[variable_id] += context.schema.category_count[variable_id]

        discretizer.bin_count[variable_id] = is_used and context.numeric_count > 0
        skips_zeros = discretizer.zero_state[variable_id] != MISSING_STATE
        binned_count = context.numeric_count - context.zero_count if skips_zeros else context.numeric_count
        _sample_numbers(column, skips_zeros, binned_count if is_used else 0, context.sorted_samples[i])


@kernel
def _compute_column_statistics(context: _FitContext, variable_id: int, column: Column) -> None:
    """Store the statistics of `column` in `context`."""
    numeric_count = 0
    zero_count = 0
    missing_count = 0
    missing_text_count = 0
    distinct_count = 0
    min_value = np.inf
    for i in range(len(column)):
        code = column[i]["code"]
        if code == NUMERIC_VALUE:
            numeric_count += 1
            zero_count += column[i]["number"] == 0
            min_value = min(min_value, column[i]["number"])
        elif code == MISSING_VALUE:
            missing_count += 1
        elif code == MISSING_TEXT:
            missing_text_count += 1
        elif code == UNKNOWN_CATEGORY:
            distinct_count += 1
        elif context.last_variable_by_code[code] != variable_id:
            context.last_variable_by_code[code] = variable_id
            distinct_count += 1
    context.present_count = len(column) - missing_count - missing_text_count
    context.numeric_count = numeric_count
    context.zero_count = zero_count
    context.distinct_count = distinct_count
    context.min_value = min_value
    context.row_count = context.columns.row_count - max(0, context.start_row[variable_id] - context.columns.start_row)
    if len(column) >= 16 and len(column) > 0.9 * (context.columns.row_count - column[0]["row"]):
        # The rows before the first occurrence of a dense feature do not count as missing values.
        context.row_count = context.columns.row_count - column[0]["row"]
    context.row_count -= missing_text_count


@kernel
def _assign_special_states(context: _FitContext, variable_id: int) -> int:
    """Assign separate states to zero and to missing values if they are frequent. Return the number of states."""
    discretizer = context.discretizer
    missing_count = context.row_count - context.present_count
    is_often_missing = missing_count > MIN_MISSING_STATE_FRACTION * context.row_count
    has_explicit_zeros = context.zero_count >= 3 and context.zero_count > 0.02 * context.present_count
    is_sparse = 2 * missing_count > context.row_count or (is_often_missing and context.min_value == 1)
    if (
        context.numeric_count and is_sparse and not has_explicit_zeros
    ):  # A bag-of-words feature: an absent key means zero.
        discretizer.zero_state[variable_id] = 0
        discretizer.missing_value_state[variable_id] = 0
        discretizer.absent_key_state[variable_id] = 0
        return 1
    state_count = 0
    if 2 * context.zero_count > context.row_count:
        discretizer.zero_state[variable_id] = state_count
        discretizer.absent_key_state[variable_id] = state_count
        state_count += 1
    if is_often_missing:
        discretizer.missing_value_state[variable_id] = state_count
        discretizer.absent_key_state[variable_id] = state_count
        state_count += 1
    return state_count


@kernel
def _sample_numbers(column: Column, skips_zeros: bool, number_count: int, sample: F64) -> None:
    """Fill `sample` with evenly spaced values from the `number_count` numbers of `column`, padded with infinity."""
    for i in range(len(sample)):
        sample[i] = np.inf
    if number_count == 0:
        return
    sample_size = 0
    accumulator = 0
    for i in range(len(column)):
        if column[i]["code"] == NUMERIC_VALUE and not (skips_zeros and column[i]["number"] == 0):
            accumulator += min(number_count, len(sample))
            if accumulator >= number_count:
                sample[sample_size] = column[i]["number"]
                sample_size += 1
                accumulator -= number_count


@entry_point
def _add_bins(context: _FitContext) -> None:
    """Fit the cut points of each feature, shift its other states to follow the bins, and update its version."""
    discretizer = context.discretizer
    load_labels(context.binner, context.columns)
    for i in range(len(context.variable_ids)):
        variable_id = context.variable_ids[i]
        cut_points = discretizer.cut_points[variable_id]
        for j in range(len(cut_points)):
            cut_points[j] = np.inf
        if not discretizer.bin_count[variable_id]:
            continue
        sorted_sample = context.sorted_samples[i][: _count_finite(context.sorted_samples[i])]
        trim_count = len(sorted_sample) // 50
        _fit_center_and_scale(discretizer, variable_id, sorted_sample[trim_count : len(sorted_sample) - trim_count])
        skips_zeros = discretizer.zero_state[variable_id] != MISSING_STATE
        column = _get_recent_entries(context, variable_id)
        has_other_states = discretizer.state_count[variable_id] > 0
        bin_count = 1 + find_cut_points(
            context.binner, column, sorted_sample, skips_zeros, has_other_states, cut_points
        )
        discretizer.bin_count[variable_id] = bin_count
        discretizer.state_count[variable_id] += bin_count
        discretizer.first_category_state[variable_id] += bin_count
        for states in (discretizer.zero_state, discretizer.missing_value_state, discretizer.absent_key_state):
            if states[variable_id] != MISSING_STATE:
                states[variable_id] += bin_count
    for i in range(len(context.variable_ids)):
        variable_id = context.variable_ids[i]
        discretizer.version[variable_id] += _update_layout_copy(discretizer, variable_id, context.layout_copies[i])


@kernel
def _count_finite(sorted_sample: F64) -> int:
    count = 0
    while count < len(sorted_sample) and sorted_sample[count] < np.inf:
        count += 1
    return count


@kernel
def _fit_center_and_scale(discretizer: Discretizer, variable_id: int, numbers: F64) -> None:
    """Set the center and the scale of a feature from `numbers`. If zero has its own state, the center is zero."""
    is_centered = discretizer.zero_state[variable_id] == MISSING_STATE
    center = 0.0
    if is_centered:
        for i in range(len(numbers)):
            center += numbers[i] / len(numbers)
    spread = 0.0
    for i in range(len(numbers)):
        spread += abs(numbers[i] - center) / len(numbers)
    if is_centered:
        spread *= 1.3  # Converts the mean absolute deviation to approximately a standard deviation.
    is_constant = spread <= 1e-12 * abs(center) + 1e-300
    discretizer.center[variable_id] = center
    discretizer.scale[variable_id] = 1 / max(abs(center), 1.0) if is_constant else 1 / spread


@kernel
def load_labels(binner: MDLBinner, columns: WindowColumns) -> None:
    for class_index in range(len(binner.class_ids)):
        column = get_column(columns, binner.class_ids[class_index])
        for i in range(len(column)):
            if column[i]["code"] >= 0:
                binner.labels[column[i]["row"], class_index] = binner.value_offsets[class_index] + column[i]["code"]


@kernel
def find_cut_points(
    binner: MDLBinner, column: Column, sorted_sample: F64, skips_zeros: bool, has_other_states: bool, cut_points: F64
) -> int:
    """Fill `cut_points` and return their number. `sorted_sample` is a sorted sample of the numbers in `column`."""
    distinct_count = 0
    for i in range(len(sorted_sample)):
        distinct_count += i == 0 or sorted_sample[i] != sorted_sample[i - 1]
    if distinct_count == 1 and not has_other_states:  # Bins on both sides of a constant reveal when it changes.
        max_error = get_max_rounding_error(sorted_sample[0])
        cut_points[0] = sorted_sample[0] - max_error - 1e-9 * abs(sorted_sample[0]) - 1e-300
        cut_points[1] = sorted_sample[0] + max_error
        return 2
    target_count = min(MAX_CANDIDATE_THRESHOLDS, max(MAX_DISCRETE_VALUE_COUNT, len(column) // 16))
    threshold_count, median_index = _find_candidate_thresholds(binner, sorted_sample, distinct_count, target_count)
    if distinct_count <= MAX_DISCRETE_VALUE_COUNT or threshold_count == 0:
        for i in range(threshold_count):
            cut_points[i] = binner.candidate_thresholds[i]
        return threshold_count
    _compute_cumulative_counts(binner, column, skips_zeros, threshold_count)
    cut_count = _split_bins(binner, threshold_count)
    if cut_count == 0:  # A median split still reveals drift, and may interact with another feature.
        cut_points[0] = binner.candidate_thresholds[median_index - 1]
        return 1
    for i in range(cut_count):
        cut_points[i] = binner.candidate_thresholds[binner.selected_thresholds[i + 1] - 1]
    return cut_count


@kernel
def _find_candidate_thresholds(
    binner: MDLBinner, sorted_sample: F64, distinct_count: int, target_count: int
) -> tuple[int, int]:
    """Set about `target_count` thresholds at even quantiles. Return their number and the median's 1-based index."""
    spacing = 0 if distinct_count <= target_count + 1 else (len(sorted_sample) + target_count) // (target_count + 1)
    threshold_count = 0
    median_index = 0
    previous_index = 0
    for i in range(1, len(sorted_sample)):
        if (
            sorted_sample[i] != sorted_sample[i - 1]
            and i - previous_index >= spacing
            and threshold_count < MAX_CANDIDATE_THRESHOLDS
        ):
            midpoint = (
                sorted_sample[i - 1] / 2 + sorted_sample[i] / 2
            )  # On a grid, it may be a value that the sample lacks.
            binner.candidate_thresholds[threshold_count] = offset_cut(midpoint, (sorted_sample[i] - midpoint) / 16)
            threshold_count += 1
            previous_index = i
            if 2 * i <= len(sorted_sample) or threshold_count == 1:
                median_index = threshold_count
    for threshold_index in range(threshold_count, MAX_CANDIDATE_THRESHOLDS):
        binner.candidate_thresholds[threshold_index] = np.inf
    return threshold_count, median_index


@kernel
def _compute_cumulative_counts(binner: MDLBinner, column: Column, skips_zeros: bool, threshold_count: int) -> None:
    cumulative_counts = binner.cumulative_counts
    for threshold_index in range(threshold_count + 2):
        for value in range(cumulative_counts.shape[1]):
            cumulative_counts[threshold_index, value] = 0
    for i in range(len(column)):
        number = column[i]["number"]
        if column[i]["code"] == NUMERIC_VALUE and not (skips_zeros and number == 0):
            counts = cumulative_counts[_count_thresholds_below(binner.candidate_thresholds, number) + 1]
            labels = binner.labels[column[i]["row"]]
            for class_index in range(len(labels)):
                counts[labels[class_index]] += 1
    for threshold_index in range(1, threshold_count + 2):
        for value in range(cumulative_counts.shape[1]):
            cumulative_counts[threshold_index, value] += cumulative_counts[threshold_index - 1, value]


@inline
def _count_thresholds_below(thresholds: F64, number: float) -> int:
    count = 0
    for threshold_index in range(len(thresholds)):
        count += number > thresholds[threshold_index]
    return count


@kernel
def _split_bins(binner: MDLBinner, threshold_count: int) -> int:
    """Split the bins breadth-first while that reduces the description length. Return the number of cut points."""
    boundaries = binner.selected_thresholds
    boundaries[0] = 0
    boundaries[1] = threshold_count + 1
    cut_count = 0
    splittable_mask = 1  # One bit for each bin that may still be split.
    while splittable_mask and cut_count < MAX_CUT_POINTS:
        level_mask = splittable_mask
        splittable_mask = 0
        for i in range(cut_count, -1, -1):
            best_index = 0
            if level_mask >> i & 1 and cut_count < MAX_CUT_POINTS:
                best_index = _find_best_threshold(binner, boundaries[i], boundaries[i + 1])
            if not best_index:
                splittable_mask <<= 1
                continue
            for j in range(cut_count + 1, i, -1):
                boundaries[j + 1] = boundaries[j]
            boundaries[i + 1] = best_index
            cut_count += 1
            splittable_mask = splittable_mask << 2 | 0b11
    return cut_count


@kernel
def _find_best_threshold(binner: MDLBinner, low: int, high: int) -> int:
    """Return the threshold index between `low` and `high` with the largest gain, or 0 if none covers its cost."""
    best_index = 0
    best_gain = math.log(max(high - low - 1, 1))
    for threshold_index in range(low + 1, high):
        gain = 0.0
        for class_index in range(len(binner.value_offsets) - 1):
            gain += max(0.0, _compute_mdl_gain(binner, class_index, low, threshold_index, high))
        if gain > best_gain:
            best_index = threshold_index
            best_gain = gain
    return best_index


@inline
def _compute_mdl_gain(binner: MDLBinner, class_index: int, low: int, threshold_index: int, high: int) -> float:
    """Return the log-likelihood gain of a split for one class, minus the cost of its parameters, in nats."""
    cumulative_counts = binner.cumulative_counts
    xlogx = binner.xlogx
    gain = 0.0
    left_total = 0
    right_total = 0
    observed_value_count = 0
    for value in range(binner.value_offsets[class_index], binner.value_offsets[class_index + 1]):
        left_count = cumulative_counts[threshold_index, value] - cumulative_counts[low, value]
        right_count = cumulative_counts[high, value] - cumulative_counts[threshold_index, value]
        gain += xlogx[left_count] + xlogx[right_count] - xlogx[left_count + right_count]
        left_total += left_count
        right_total += right_count
        observed_value_count += left_count + right_count > 0
    row_count = left_total + right_total
    cost = (observed_value_count - 1) * xlogx[row_count] / max(2 * row_count, 1)
    return gain - xlogx[left_total] - xlogx[right_total] + xlogx[row_count] - cost
