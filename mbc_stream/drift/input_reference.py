"""The reference distribution against which the input columns are tested.

Each value of a column is encoded as a cell: a quantile bin, a frequent category, or a type of invalid value. The
reference holds the probability of each cell, and each column's dependency on the two columns with which it has the
highest mutual information, as in a Chow-Liu tree.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..native import F64, I32, I64, F32x2, F64x2, I32x2, I64x2, Mask, Struct, U8x2, entry_point, inline
from ..preprocessing.column_profile import is_monotonic_sequence
from ..preprocessing.discretizer import MAX_CUT_POINTS, find_bin
from ..preprocessing.rounding import get_max_rounding_error, merge_rounding_noise
from ..preprocessing.schema import IS_TIMESTAMP, MAX_CATEGORIES, MISSING_VALUE, NUMERIC_VALUE, Schema
from ..preprocessing.sliding_window import Series
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader

# The value cells of a column are its quantile bins, or its most frequent categories and one cell for all others.
QUANTILE_BIN_COUNT = 8
OTHER_CELL = 8
VALUE_CELL_COUNT = 9  # Also the index of the cell that holds their total.
# The validity cells follow.
PRESENT_CELL, MISSING_CELL, UNSEEN_CELL, BELOW_RANGE_CELL, ABOVE_RANGE_CELL = range(10, 15)
VALIDITY_TOTAL_CELL = 15
CELLS_PER_COLUMN = 16
_PAIR_CELL_COUNT = VALUE_CELL_COUNT**2

MIN_CELL_PROBABILITY = 0.002
_MIN_CATEGORY_COUNT = 5  # A less frequent category gets no cell of its own.
_SAMPLING_ERROR_NATS = 15.0  # The log-likelihood that one sample's frequencies may lose on another of the same size.
_QUANTILE_SAMPLE_SIZE = 256
_CUT_RELATIVE_OFFSET = 1e-5  # Between a value and its cut point. It covers text with six significant digits.
_MIN_AUTOCORRELATION = 0.3  # An autocorrelated column changes state at least this fraction less often than by chance.
_MIN_MUTUAL_INFORMATION = 0.15  # In nats.
_CONDITIONAL_PRIOR_ROWS = 8.0  # The weight of the marginal distribution as the prior of a conditional one.
_MAX_CANDIDATE_PAIRS = 400  # Exceeded only to give each column `_MIN_CANDIDATES_PER_COLUMN`.
_MIN_CANDIDATES_PER_COLUMN = 4
_SCREENING_ROWS = 256

_MARGINAL_FIELDS = (
    "cut_points",
    "lower_bounds",
    "upper_bounds",
    "range_margins",
    "category_cells",
    "probabilities",
    "surprisals",
    "max_repeat_probabilities",
)


class ReferenceDistribution(Struct, Stateful):
    """The expected distribution of the columns `variable_ids`. A column's slot is its index in that array."""

    # A factor on each row's likelihood ratio, which allows for the sampling error of the reference.
    tolerance_ratio: float = field(fill=1.0, key="tolerance", low=0, high=1)
    variable_ids: I64 = field("slots", key="variables")
    slots: I32 = field("variables", fill=-1)  # -1 for a variable that is not monitored.
    cut_points: F64x2 = field(
        "slots", MAX_CUT_POINTS, fill=np.inf, key="cuts", low=-np.inf, high=np.inf, allows_nan=True
    )
    # The expected range, or NaN for a column without numbers.
    lower_bounds: F64 = field("slots", key="low", low=-np.inf, high=np.inf, allows_nan=True)
    upper_bounds: F64 = field("slots", key="high", low=-np.inf, high=np.inf, allows_nan=True)
    # The range extends this far beyond every number that it has accepted, so that only a jump leaves it.
    range_margins: F64 = field("slots", key="margin", low=-np.inf, high=np.inf, allows_nan=True)
    category_cells: U8x2 = field("slots", MAX_CATEGORIES, fill=UNSEEN_CELL, key="ranks", high=UNSEEN_CELL)
    # Of a validity cell among all rows, and of a value cell among the rows that have a value.
    probabilities: F64x2 = field("slots", CELLS_PER_COLUMN, fill=1, key="shares", low=1e-6, high=1)
    surprisals: F64x2 = field("slots", CELLS_PER_COLUMN, fill=1, key="costs", low=-100, high=100)  # In nats.
    # An upper bound on the probability that a value equals that of the previous row.
    max_repeat_probabilities: F64 = field("slots", key="repeats", low=0, high=1)
    # The two most informative slots, or -1. A column's own slot stands for its value in the previous row.
    correlated_slots: I32x2 = field("slots", 2, fill=-1, key="partners", low=-1, high="max_slot")
    # P(cell) / P(cell | correlated cell), flattened over the correlated slot, its cell, and the column's own cell.
    independence_ratios: F32x2 = field("slots", 2 * _PAIR_CELL_COUNT, fill=1, key="misfits", low=1e-6, high=1e6)

    def __init__(self, variable_ids: I64, variable_capacity: int) -> None:
        self.variable_ids = variable_ids
        self.grow_fields(slots=len(variable_ids), variables=variable_capacity)
        self.slots[variable_ids] = np.arange(len(variable_ids))
        self.is_singleton = np.zeros(self.category_cells.shape, bool)

    @classmethod
    def from_state(cls, reader: StateReader, schema: Schema) -> ReferenceDistribution:
        variable_ids = reader.read_int_array("variables", [None], high=len(schema.names) - 1)
        reader.require(len(set(variable_ids)) == len(variable_ids), "has duplicate 'variables'")
        reference = cls(variable_ids, schema.capacity)
        reference.load_fields(reader, max_slot=len(variable_ids) - 1)
        return reference

    def fit_marginals(self, series: Any, schema: Schema, has_bins: bool) -> Any:
        """Fit each column's distribution to `series`, which is indexed by slot and row. Return the cells of `series`.

        A category that occurs once counts as unseen until `register_singletons` is called. The frequency of such
        categories is the Good-Turing estimate of the probability of a new one. Without `has_bins`, all numbers within
        the range share one cell, which is enough for the validity tests.
        """
        row_count = series.shape[1]
        numbers, quantiles = self._fit_ranges(series, schema)
        if has_bins:
            self.cut_points[:, : QUANTILE_BIN_COUNT - 1] = _compute_cut_points(numbers, quantiles)
        for slot in np.flatnonzero(schema.category_count[self.variable_ids]).tolist():
            self._assign_category_cells(slot, series[slot]["code"])
        states, counts = self.encode_columns(series)
        self.tolerance_ratio = math.exp(-_SAMPLING_ERROR_NATS / row_count)
        self.max_repeat_probabilities = _compute_max_repeat_probabilities(counts, row_count)
        counts[:, PRESENT_CELL] = counts[:, :VALUE_CELL_COUNT].sum(axis=1)
        for cells in (slice(VALUE_CELL_COUNT), slice(PRESENT_CELL, VALIDITY_TOTAL_CELL)):
            smoothed_counts = counts[:, cells] + MIN_CELL_PROBABILITY * row_count
            self.probabilities[:, cells] = smoothed_counts / smoothed_counts.sum(axis=1, keepdims=True)
        self.surprisals = -np.log(self.probabilities)
        entropies = (self.probabilities * self.surprisals)[:, :VALUE_CELL_COUNT].sum(axis=1)
        self.surprisals[:, :VALUE_CELL_COUNT] -= entropies[:, None]
        return states

    def fit_dependencies(self, states: Any, is_selected: Mask, is_autocorrelated: Mask) -> None:
        """Find the correlated columns of the selected slots in `states`.

        Autocorrelated columns correlate spuriously, so each is instead conditioned on its own previous value.
        """
        states = np.minimum(states, VALUE_CELL_COUNT)
        lagged_slots = np.flatnonzero(is_selected & is_autocorrelated)
        lagged_ratios = _compute_lagged_independence_ratios(states[lagged_slots])
        self.correlated_slots[lagged_slots, 0] = lagged_slots
        self.independence_ratios[lagged_slots, :_PAIR_CELL_COUNT] = lagged_ratios.reshape(-1, _PAIR_CELL_COUNT)
        slots = np.flatnonzero(is_selected & ~is_autocorrelated)
        correlated_indices, ratios = _find_correlated_columns(states[slots])
        self.correlated_slots[slots] = np.where(correlated_indices >= 0, slots[correlated_indices], -1)
        self.independence_ratios[slots] = ratios.reshape(-1, 2 * _PAIR_CELL_COUNT)

    def register_singletons(self) -> None:
        self.category_cells[self.is_singleton] = OTHER_CELL

    def copy_marginals(self, source: ReferenceDistribution, variable_ids: list[int]) -> None:
        """Copy the distributions of `variable_ids` from `source`, except the dependencies, whose cells may differ."""
        for name in _MARGINAL_FIELDS:
            getattr(self, name)[self.slots[variable_ids]] = getattr(source, name)[source.slots[variable_ids]]

    def encode_columns(self, series: Any) -> tuple[Any, Any]:
        """Return the cells of `series` by slot and row, and their counts by slot and cell.

        The counts in `VALIDITY_TOTAL_CELL` are those of the values that repeat the previous row.
        """
        states = np.empty(series.shape, np.uint8)
        counts = np.zeros((len(series), CELLS_PER_COLUMN))
        _encode_columns(self, series.reshape(-1), states, counts)
        return states, counts

    def find_autocorrelated_columns(self, states: Any) -> Mask:
        """Return the slots whose `states` have long runs, as those of a season or a temperature do."""
        change_rates = np.count_nonzero(states[:, 1:] != states[:, :-1], axis=1) / states.shape[1]
        impurities = 1 - (self.probabilities[:, :VALUE_CELL_COUNT] ** 2).sum(axis=1)
        smoothing_bias = 2 * VALUE_CELL_COUNT * MIN_CELL_PROBABILITY
        expected_rates = impurities * self.probabilities[:, PRESENT_CELL] - smoothing_bias
        return (change_rates > 0) & (change_rates < (1 - _MIN_AUTOCORRELATION) * expected_rates)

    def compute_independence_log_ratio(self, slot: int, rank: int, states: Any) -> float:
        """Return the evidence in `states`, in nats, that `slot` is independent of its correlated slot of `rank`."""
        correlated_slot = self.correlated_slots[slot, rank]
        if correlated_slot < 0:
            return 0.0
        pairs = states[[correlated_slot, slot]]
        pairs = pairs[:, (pairs < VALUE_CELL_COUNT).all(axis=0)]
        ratios = self.independence_ratios[slot].reshape(2, VALUE_CELL_COUNT, VALUE_CELL_COUNT)
        return float(np.log(ratios[rank, pairs[0], pairs[1]]).sum())

    def _fit_ranges(self, series: Any, schema: Schema) -> tuple[F64x2, F64x2]:
        """Set the range of each column, and return a sorted sample of its numbers and their quantiles.

        Monotonic and constant columns get an infinite range.
        """
        step = max(1, series.shape[1] // _QUANTILE_SAMPLE_SIZE) | 1
        sample = series[:, ::step]
        numbers = np.ascontiguousarray(np.where(sample["code"] == NUMERIC_VALUE, sample["number"], np.nan))
        is_timestamp = schema.column_flags[self.variable_ids] & IS_TIMESTAMP > 0
        is_monotonic = is_timestamp | is_monotonic_sequence(numbers, margin=8)
        numbers.sort()
        merge_rounding_noise(numbers)
        last_indices = np.maximum(np.count_nonzero(~np.isnan(numbers), axis=1) - 1, 0)
        quantile_indices = last_indices[:, None] * np.arange(QUANTILE_BIN_COUNT + 1) // QUANTILE_BIN_COUNT
        quantiles = np.take_along_axis(numbers, quantile_indices, axis=1)
        spans = np.nan_to_num(quantiles[:, -1] - quantiles[:, 0])
        self.range_margins = np.where(is_monotonic | (spans == 0), np.inf, spans / 2)
        self.lower_bounds = quantiles[:, 0] - self.range_margins
        self.upper_bounds = quantiles[:, -1] + self.range_margins
        return numbers, quantiles

    def _assign_category_cells(self, slot: int, codes: Any) -> None:
        codes = codes[codes >= 0]
        counts = np.bincount(codes)
        self.category_cells[slot, : len(counts)] = OTHER_CELL
        has_numbers = not np.isnan(self.lower_bounds[slot])
        if not has_numbers:
            cell_count = min(QUANTILE_BIN_COUNT, np.count_nonzero(counts >= _MIN_CATEGORY_COUNT))
            frequent_codes = np.argsort(-counts, kind="stable")[:cell_count]
            self.category_cells[slot, frequent_codes] = np.arange(len(frequent_codes))
        # Codes are assigned in order, so the code of a new category is higher than all earlier ones.
        new_codes = np.maximum.accumulate(codes)
        singleton_codes = new_codes[counts[new_codes] == 1]
        self.category_cells[slot, singleton_codes] = UNSEEN_CELL
        self.is_singleton[slot, singleton_codes] = True


@inline
def encode_cell(reference: ReferenceDistribution, slot: int, code: int, number: float) -> int:
    if code >= 0:
        return reference.category_cells[slot, code]
    if code != NUMERIC_VALUE:
        return MISSING_CELL if code == MISSING_VALUE else UNSEEN_CELL
    if reference.lower_bounds[slot] <= number <= reference.upper_bounds[slot]:
        return find_bin(reference.cut_points[slot], number)
    if number < reference.lower_bounds[slot]:
        return BELOW_RANGE_CELL
    return ABOVE_RANGE_CELL if number > reference.upper_bounds[slot] else UNSEEN_CELL


@entry_point
def _encode_columns(reference: ReferenceDistribution, series: Series, states: U8x2, counts: F64x2) -> None:
    slot_count, row_count = states.shape
    for slot in range(slot_count):
        column = series[slot * row_count : (slot + 1) * row_count]
        for row in range(row_count):
            state = encode_cell(reference, slot, column[row]["code"], column[row]["number"])
            states[slot, row] = state
            counts[slot, state] += 1
            if row and column[row]["number"] == column[row - 1]["number"]:
                counts[slot, VALIDITY_TOTAL_CELL] += column[row]["code"] == column[row - 1]["code"]


def _compute_cut_points(numbers: F64x2, quantiles: F64x2) -> F64x2:
    cuts = quantiles[:, 1:-1]
    is_tied = cuts == quantiles[:, 2:]  # A number that spans two quantiles gets a bin of its own.
    is_tied[:, 1:] &= cuts[:, 1:] > cuts[:, :-1]
    return _separate_cuts(cuts, numbers, is_tied)


def _separate_cuts(cuts: F64x2, numbers: F64x2, is_lower_end: Mask) -> F64x2:
    """Move each cut off its value in the sorted `numbers`, so that rounding noise does not change that value's bin.

    A cut moves down where `is_lower_end`, otherwise up, and at most halfway to the next value.
    """
    padded = np.pad(numbers, [(0, 0), (1, 1)], constant_values=np.nan)
    index_below = np.count_nonzero(numbers[:, None] < cuts[..., None], axis=2)
    index_above = np.count_nonzero(numbers[:, None] <= cuts[..., None], axis=2) + 1
    distance_below = cuts - np.take_along_axis(padded, index_below, axis=1)
    distance_above = np.take_along_axis(padded, index_above, axis=1) - cuts
    offsets = np.fmin(_CUT_RELATIVE_OFFSET * abs(cuts), np.fmin(distance_below, distance_above) / 2)
    is_constant = np.isnan(distance_below[:, 0]) & np.isnan(distance_above[:, 0])
    for slot in np.flatnonzero(is_constant):
        offsets[slot] = get_max_rounding_error(cuts.item(slot, 0))
    return np.where(is_lower_end, np.nextafter(cuts - offsets, -np.inf), cuts + offsets)


def _compute_max_repeat_probabilities(counts: F64x2, row_count: int) -> F64:
    """Return the frequency of repeats, or of the most frequent cell if that is higher, plus three standard errors."""
    complements = 1 - np.maximum(counts.max(axis=1) / row_count, 1 / QUANTILE_BIN_COUNT)
    return 1 - np.maximum(np.sqrt(complements) - 1.5 / np.sqrt(row_count), 0) ** 2


def _find_correlated_columns(states: Any) -> tuple[Any, Any]:
    """Return the indices of the two most informative columns for each column, or -1, and their independence ratios.

    `states` is indexed by column and row. `VALUE_CELL_COUNT` marks a row without a value.
    """
    column_count = len(states)
    correlated_indices = np.full((column_count, 2), -1)
    top_ratios = np.ones((column_count, 2, VALUE_CELL_COUNT, VALUE_CELL_COUNT))
    if column_count < 2:
        return correlated_indices, top_ratios
    candidates = _screen_candidates(states)
    ratios, mutual_information = _compute_independence_ratios(states, candidates)
    top_ranks = np.argsort(-mutual_information, axis=1, kind="stable")[:, :2]
    top_count = top_ranks.shape[1]
    selection = np.arange(column_count)[:, None], top_ranks
    is_informative = mutual_information[selection] >= _MIN_MUTUAL_INFORMATION
    correlated_indices[:, :top_count] = np.where(is_informative, candidates[selection], -1)
    top_ratios[:, :top_count] = ratios[selection]
    return correlated_indices, top_ratios


def _compute_lagged_independence_ratios(states: Any) -> Any:
    """Return the independence ratios of each column in `states` given its own cell in the previous row."""
    stacked_states = np.vstack([states[:, 1:], states[:, :-1]])
    lagged_indices = len(states) + np.arange(len(states))[:, None]
    ratios, _ = _compute_independence_ratios(stacked_states, lagged_indices)
    return ratios[:, 0]


def _compute_independence_ratios(states: Any, candidates: Any) -> tuple[Any, Any]:
    """Return the independence ratios and the bias-corrected mutual information of each column and its `candidates`.

    The ratios are P(cell) / P(cell | candidate's cell), indexed by column, candidate, candidate's cell and cell.
    """
    state_count = VALUE_CELL_COUNT + 1
    counts = np.zeros((candidates.size, state_count**2))
    _count_pairs(states, candidates, state_count, counts)
    joint_counts = counts.reshape(*candidates.shape, state_count, state_count)[..., :-1, :-1]
    marginals = joint_counts.sum(axis=2, keepdims=True) + 0.5
    marginals /= marginals.sum(axis=3, keepdims=True)
    smoothed_totals = joint_counts.sum(axis=3, keepdims=True) + _CONDITIONAL_PRIOR_ROWS
    ratios = marginals * smoothed_totals / (joint_counts + _CONDITIONAL_PRIOR_ROWS * marginals)
    log_likelihood_gains = -(joint_counts * np.log(ratios)).sum(axis=(2, 3))
    biases = np.count_nonzero(joint_counts, axis=(2, 3)) / 2
    return ratios, (log_likelihood_gains - biases) / states.shape[1]


def _screen_candidates(states: Any) -> Any:
    """Return, for each column in `states`, the columns with the highest absolute Pearson correlation to it."""
    column_count, row_count = states.shape
    sample = states[:, :: max(1, row_count // _SCREENING_ROWS)].astype(np.float32)
    sample -= sample.mean(axis=1, keepdims=True)
    sample /= np.sqrt((sample**2).sum(axis=1, keepdims=True)) + 1e-9
    correlations = abs(np.einsum("ir,jr->ij", sample, sample))
    np.fill_diagonal(correlations, -1)
    candidate_count = min(column_count - 1, max(_MIN_CANDIDATES_PER_COLUMN, _MAX_CANDIDATE_PAIRS // column_count))
    return np.ascontiguousarray(np.argsort(-correlations, axis=1, kind="stable")[:, :candidate_count])


@entry_point
def _count_pairs(states: U8x2, candidates: I64x2, state_count: int, counts: F64x2) -> None:
    column_count, candidate_count = candidates.shape
    for column in range(column_count):
        for index in range(candidate_count):
            column_states = states[column]
            candidate_states = states[candidates[column, index]]
            cells = counts[column * candidate_count + index]
            for row in range(len(column_states)):
                cells[candidate_states[row] * state_count + column_states[row]] += 1
