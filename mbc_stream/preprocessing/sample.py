"""Stores training rows as one bitset for each state, so that a contingency table is counted by intersecting bitsets."""

from __future__ import annotations

import copy
import functools
import math

import numpy as np

from ..native import (
    F64,
    I32,
    I64,
    F64x2,
    I16x2,
    I32x2,
    I64x2,
    Struct,
    entry_point,
    inline,
    kernel,
    require,
    unchecked,
)
from ..native.simd import BITSET_BLOCK_WORDS, count_common_bits
from .discretizer import MISSING_STATE, Discretizer, discretize_value
from .log_tables import get_half_log_gamma_table, get_xlogx_table
from .schema import MAX_CLASS_VALUES, NUMERIC_VALUE, Schema
from .sliding_window import Column, WindowColumns, get_column
from .values import DerivedFeature

MAX_JOINT_VARIABLES = 32  # The maximum number of variables in one contingency table.


class Sample(Struct):
    """The discretized training rows that the model passes to a structure learner.

    Variables are identified by integer ids. The model builds the sample; a learner only reads it.

    Attributes
    ----------
    rows
        The number of rows.
    classes
        The ids of the class variables.
    usable
        The ids of the variables that are not constant in the sample, in ascending order.
    names
        The name of each variable, by id.
    size
        The number of states of each variable, by id.
    position
        The class index of each variable, by id, or -1 for a feature.
    """

    rows: int
    classes: I32
    position: I32
    size: I32
    start_row: I64  # By variable: the first row that was drawn from its current distribution.
    usable: I32
    usable_index: I32  # By variable: its index in `usable`, if it is usable.
    observed_state_count: I32  # By variable: the number of its states that occur.
    observed_row_count: I64  # By variable: the number of rows in which it has a state.
    bitset_offsets: I32  # By variable: the index of the first of its `observed_state_count` bitsets.
    bitsets: I64x2  # The first MAX_JOINT_VARIABLES are work arrays: the rows of the current stratum at each depth.
    root_bitset_start_row: int  # Bitset 0 holds the rows from this one on.
    query_variables: I32  # The input of `count_contingency_tables`.
    state_cursors: I32  # Work array. By query variable: the number of its states that have been visited.
    contingency_counts: I32  # The output of `count_contingency_tables`.
    # By class: for each usable feature, G2 followed by its degrees of freedom plus one. Zeros if not yet computed.
    marginal_g2_cache: F64x2
    work_counter: I64  # One element, which copies share: the work done so far, in units of about a nanosecond.
    xlogx: F64
    half_log_gamma: F64

    def __init__(self, schema: Schema, discretizer: Discretizer, columns: WindowColumns, start_rows: I64) -> None:
        self.rows = columns.row_count
        self.classes = schema.class_ids
        self.position = schema.class_index
        self.names = schema.names
        self.categories = schema.categories
        self.discretizer = discretizer
        self.columns = columns
        self.size = discretizer.state_count
        self.start_row = np.maximum(start_rows - columns.start_row, 0)
        self.is_full_dataset = False  # Whether no further rows will come, as in `fit`.
        self.has_ensemble = False  # Whether a stacked ensemble reads all features, with or without arcs.
        self.votes: I32 | None = None  # By annotator, row and class: a code, or -1.

        self.observed_state_count = np.zeros(len(start_rows), np.int32)
        self.bitset_offsets = np.zeros(len(start_rows), np.int32)
        self.observed_row_count = np.zeros(len(start_rows), np.int64)
        block_count = columns.row_count // (64 * BITSET_BLOCK_WORDS) + 1
        bitset_count = MAX_JOINT_VARIABLES + discretizer.state_count.sum()
        self.bitsets = np.empty((bitset_count, block_count * BITSET_BLOCK_WORDS), np.int64)
        self.root_bitset_start_row = -1
        self.usable_index = np.empty(len(start_rows), np.int32)
        _build_bitsets(self, discretizer, columns)
        (self.usable,) = (self.observed_state_count > 1).nonzero()

        max_pair_cell_count = math.prod(np.sort(discretizer.state_count)[-2:].tolist())
        self.contingency_counts = np.empty(max(columns.row_count, max_pair_cell_count, 1 << 14), np.int32)
        self.query_variables = np.zeros(MAX_JOINT_VARIABLES, np.int32)
        self.state_cursors = np.zeros(MAX_JOINT_VARIABLES, np.int32)
        self.marginal_g2_cache = np.zeros((len(self.classes), 2 * len(self.usable)))
        self.work_counter = np.zeros(1, np.int64)
        self.xlogx = get_xlogx_table(columns.row_count)
        self.half_log_gamma = get_half_log_gamma_table(2 * columns.row_count + 2 * MAX_CLASS_VALUES)

    @functools.cached_property
    def states(self) -> I16x2:
        """The state of each variable in each row, indexed by variable id and row, or -1 for a missing value."""
        states = np.empty((len(self.names), self.rows), np.int16)
        _fill_state_matrix(self.discretizer, self.columns, states)
        return states

    def count_states(self, variable_id: int) -> I64:
        """Return the number of rows in each state of `variable_id` that occurs."""
        bitsets = self.bitsets[self.bitset_offsets[variable_id] :][: self.observed_state_count[variable_id]]
        return np.bitwise_count(bitsets.view(np.uint64)).sum(axis=1, dtype=np.int64)

    def select_rows(self, rows: I64) -> Sample:
        """Return a copy in which only `rows` are counted. Row indices are unchanged."""
        is_selected = np.zeros(64 * self.bitsets.shape[1], bool)
        is_selected[rows] = True
        subset = copy.copy(self)
        subset.bitsets = self.bitsets & np.packbits(is_selected, bitorder="little").view(np.int64)
        subset.marginal_g2_cache = np.zeros_like(self.marginal_g2_cache)
        subset.root_bitset_start_row = -1
        return subset

    def copy_with_labels(self, labels: I32x2) -> Sample:
        """Return a copy whose labels are `labels`, indexed by row and class."""
        relabeled = copy.copy(self)
        relabeled.states = self.states.copy()
        relabeled.states[self.classes] = labels.T
        relabeled.marginal_g2_cache = np.zeros_like(self.marginal_g2_cache)
        relabeled.bitset_offsets = self.bitset_offsets.copy()
        relabeled.observed_state_count = self.observed_state_count.copy()
        bitsets = [self.bitsets]
        for variable_id, codes in zip(self.classes, labels.T, strict=True):
            bits = np.zeros((self.size[variable_id], 64 * self.bitsets.shape[1]), bool)
            bits[:, : self.rows] = codes == np.arange(len(bits))[:, None]
            bits = bits[bits.any(axis=1)]
            relabeled.bitset_offsets[variable_id] = sum(map(len, bitsets))
            relabeled.observed_state_count[variable_id] = len(bits)
            bitsets.append(np.packbits(bits, axis=1, bitorder="little").view(np.int64))
        relabeled.bitsets = np.vstack(bitsets)
        return relabeled

    @property
    def features(self) -> I32:
        """The ids of the usable variables that are not classes."""
        return self.usable[self.position[self.usable] < 0]

    @property
    def derived(self) -> I64:
        """The ids of the usable features that the learner's projection produces."""
        return np.array(
            [variable_id for variable_id in self.usable if isinstance(self.names[variable_id], DerivedFeature)],
            np.int64,
        )

    @property
    def numeric(self) -> I64:
        """The ids of the usable numeric features, except the derived ones."""
        return np.setdiff1d(self.usable[self.discretizer.bin_count[self.usable] > 0], self.derived)

    def numbers(self, variables: I64) -> F64x2:
        """Return the raw values of numeric features.

        Parameters
        ----------
        variables
            The ids of the features, for example `sample.numeric`.

        Returns
        -------
        A matrix indexed by row and feature, with NaN for a value that is missing or not a number.
        """
        matrix = np.empty((self.rows, len(variables)))
        matrix[:] = np.where(self.discretizer.zero_state[variables] != MISSING_STATE, 0, np.nan)
        for column, variable_id in enumerate(variables):
            entries = self.columns.get_entries(variable_id)
            matrix[entries["row"], column] = np.where(entries["code"] == NUMERIC_VALUE, entries["number"], np.nan)
        return matrix


@kernel
def count_contingency_tables(sample: Sample, variable_count: int, start_row: int) -> int:
    """Count the rows from `start_row` on in which all of `sample.query_variables[:variable_count]` are observed.

    The last two variables span a table. `sample.contingency_counts` receives one table for each stratum, that is, each
    observed combination of the other variables' states. Return the number of strata. The caller must ensure that they
    fit.
    """
    cursors = sample.state_cursors
    first_block = start_row // (64 * BITSET_BLOCK_WORDS)
    given_count = variable_count - 2
    _reset_root_bitset(sample, start_row)
    stratum_count = 0
    depth = 0
    cursors[0] = 0
    while depth >= 0:  # Depth-first search over the conditioning states, skipping empty strata.
        if depth == given_count:
            _count_stratum(sample, given_count, stratum_count, first_block)
            stratum_count += 1
            depth -= 1
        elif cursors[depth] == sample.observed_state_count[sample.query_variables[depth]]:
            depth -= 1
        else:
            bitset_index = sample.bitset_offsets[sample.query_variables[depth]] + cursors[depth]
            cursors[depth] += 1
            if _intersect_bitsets(sample.bitsets, depth + 1, depth, bitset_index, first_block):
                depth += 1
                cursors[depth] = 0
    height = sample.observed_state_count[sample.query_variables[given_count]]
    width = sample.observed_state_count[sample.query_variables[given_count + 1]]
    sample.work_counter[0] += stratum_count * height * width * estimate_cell_cost(sample.rows - start_row)
    return stratum_count


@inline
def estimate_cell_cost(row_count: int) -> int:
    """Return the cost of counting and scoring one cell over `row_count` rows, in the units of `work_counter`."""
    return 16 + row_count // 128


@entry_point
def _build_bitsets(sample: Sample, discretizer: Discretizer, columns: WindowColumns) -> None:
    """Build one bitset for each state that occurs, and number the usable variables."""
    bitsets = sample.bitsets
    next_index = MAX_JOINT_VARIABLES
    usable_count = 0
    _reset_root_bitset(sample, 0)
    for variable_id in range(len(discretizer.state_count)):
        first_index = next_index
        if discretizer.state_count[variable_id]:
            _fill_state_bitsets(bitsets, first_index, discretizer, variable_id, get_column(columns, variable_id))
        for index in range(first_index, first_index + discretizer.state_count[variable_id]):
            row_count = count_common_bits(bitsets, index, index, index, 0)
            if row_count:
                sample.observed_row_count[variable_id] += row_count
                _intersect_bitsets(bitsets, next_index, index, index, 0)  # Moves the bitset down over the empty ones.
                next_index += 1
        sample.bitset_offsets[variable_id] = first_index
        sample.observed_state_count[variable_id] = next_index - first_index
        usable_count += next_index - first_index > 1
        sample.usable_index[variable_id] = usable_count - 1


@kernel
def _fill_state_bitsets(
    bitsets: I64x2, first_index: int, discretizer: Discretizer, variable_id: int, column: Column
) -> None:
    """Fill one bitset for each state of `variable_id`. A row without an entry in `column` has the absent-key state."""
    absent_state = discretizer.absent_key_state[variable_id]
    for state in range(discretizer.state_count[variable_id]):
        for word in range(bitsets.shape[1]):
            bitsets[first_index + state, word] = bitsets[0, word] if state == absent_state else 0
    for i in range(len(column)):
        row = np.int64(column[i]["row"])
        state = discretize_value(discretizer, variable_id, column[i]["code"], column[i]["number"])
        if state != absent_state:
            if absent_state != MISSING_STATE:
                bitsets[first_index + absent_state, row >> 6] ^= 1 << (row & 63)
            if state != MISSING_STATE:
                bitsets[first_index + state, row >> 6] |= 1 << (row & 63)


@entry_point
def _fill_state_matrix(discretizer: Discretizer, columns: WindowColumns, states: I16x2) -> None:
    for variable_id in range(len(states)):
        column = get_column(columns, variable_id)
        for row in range(states.shape[1]):
            states[variable_id, row] = discretizer.absent_key_state[variable_id]
        for i in range(len(column)):
            entry = column[i]
            states[variable_id, entry["row"]] = discretize_value(
                discretizer, variable_id, entry["code"], entry["number"]
            )


@inline
def _count_stratum(sample: Sample, given_count: int, stratum: int, first_block: int) -> None:
    """Fill the table of the last two query variables, over the rows in bitset `given_count`."""
    first_id = sample.query_variables[given_count]
    second_id = sample.query_variables[given_count + 1]
    cell = stratum * sample.observed_state_count[first_id] * sample.observed_state_count[second_id]
    for i in range(
        sample.bitset_offsets[first_id], sample.bitset_offsets[first_id] + sample.observed_state_count[first_id]
    ):
        for j in range(
            sample.bitset_offsets[second_id], sample.bitset_offsets[second_id] + sample.observed_state_count[second_id]
        ):
            sample.contingency_counts[cell] = count_common_bits(sample.bitsets, given_count, i, j, first_block)
            cell += 1


@inline
def _reset_root_bitset(sample: Sample, start_row: int) -> None:
    if start_row != sample.root_bitset_start_row:
        sample.root_bitset_start_row = start_row
        for word in range(sample.bitsets.shape[1]):
            skipped_rows = _make_low_bit_mask(start_row - 64 * word)
            sample.bitsets[0, word] = _make_low_bit_mask(sample.rows - 64 * word) & ~skipped_rows


@inline
def _make_low_bit_mask(bit_count: int) -> int:
    """Return a 64-bit word whose lowest `bit_count` bits are set."""
    return -1 if bit_count >= 64 else (1 << max(bit_count, 0)) - 1


@inline
def _intersect_bitsets(bitsets: I64x2, target: int, left: int, right: int, first_block: int) -> bool:
    """Store the intersection of the bitsets `left` and `right` in `target`. Return whether it is non-empty."""
    start = first_block * BITSET_BLOCK_WORDS
    return _intersect_words(bitsets[target][start:], bitsets[left][start:], bitsets[right][start:])


@unchecked
def _intersect_words(target: I64, left: I64, right: I64) -> bool:
    require(len(target) <= min(len(left), len(right)))  # This covers the loop.
    any_bits = 0
    for i in range(len(target)):
        target[i] = left[i] & right[i]
        any_bits |= target[i]
    return any_bits != 0
