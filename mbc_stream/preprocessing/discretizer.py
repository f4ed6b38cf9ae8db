"""Maps the raw values of each variable to the discrete states of its node. `binning` fits the mapping."""

from __future__ import annotations

import numpy as np

from ..native import (
    F64,
    I32,
    I64,
    U8,
    Entries,
    F64x2,
    Mask,
    Struct,
    inline,
    kernel,
    require,
    unchecked,
)
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .schema import MISSING_VALUE, NUMERIC_VALUE, Schema

MAX_CUT_POINTS = 8
MISSING_STATE = -1  # The state of a value that is marginalized out.
MAX_UNENCODED_COUNT = 24  # A variable is refitted after this many values that have no state.


class Discretizer(Struct, Stateful):
    """The state layout of each variable: its bins, optional states for zero and missing values, then its categories.

    A variable without states is not part of the network.
    """

    state_count: I32 = field("variables", key="states")
    bin_count: I32 = field("variables", key="bins", high=MAX_CUT_POINTS + 1)
    # The inclusive upper bounds of the bins, padded with infinity.
    cut_points: F64x2 = field("variables", MAX_CUT_POINTS, fill=np.inf, key="cuts", high=np.inf)
    # The state of zero, in a column that is mostly zero or mostly absent.
    zero_state: I32 = field("variables", fill=MISSING_STATE, key="zero_state", low=MISSING_STATE)
    # The state of None and NaN.
    missing_value_state: I32 = field("variables", fill=MISSING_STATE, key="gap_state", low=MISSING_STATE)
    absent_key_state: I32 = field("variables", fill=MISSING_STATE, key="absent_state", low=MISSING_STATE)
    first_category_state: I32 = field("variables", key="first_category", high=MAX_CUT_POINTS + 3)
    center: F64 = field("variables", key="centre")
    # The reciprocal of the spread or, if zero has its own state, of the mean magnitude.
    scale: F64 = field("variables", fill=1, key="scale", low=0)
    is_ignored: U8 = field("variables", key="is_ignored", high=1)  # An id column or a monotonic column.
    # A frequent feature is a node, and is monitored for drift, even if it has no arcs.
    is_frequent: U8 = field("variables", key="is_common", high=1)
    unencoded_count: I32 = field("variables", key="uncoded")  # Values without a state since the last fit.
    # Incremented when rows in the window change their state. A new category alone changes none.
    version: I64 = field("variables")

    @property
    def needs_refit(self) -> Mask:
        return self.unencoded_count >= MAX_UNENCODED_COUNT

    def reset_variables(self, variable_ids: list[int]) -> None:
        """Remove all states of `variable_ids`."""
        for counts in (self.state_count, self.bin_count, self.first_category_state, self.is_ignored):
            counts[variable_ids] = 0
        for states in (self.zero_state, self.missing_value_state, self.absent_key_state):
            states[variable_ids] = MISSING_STATE
        self.scale[variable_ids] = 1
        self.version[variable_ids] += 1

    def count_encoded_categories(self, variable_id: int) -> int:
        return self.state_count.item(variable_id) - self.first_category_state.item(variable_id)

    def encode_all_categories(self, variable_id: int, schema: Schema) -> None:
        first_state = self.first_category_state.item(variable_id)
        self.state_count[variable_id] = first_state + schema.category_count.item(variable_id)

    def on_categories_renumbered(self, variable_ids: list[int], schema: Schema) -> None:
        """Update the layout after `schema` has dropped some categories of `variable_ids` and renumbered the others."""
        max_state_count = self.first_category_state[variable_ids] + schema.category_count[variable_ids]
        self.state_count[variable_ids] = np.minimum(self.state_count[variable_ids], max_state_count)
        self.version[variable_ids] += 1

    def set_state(self, reader: StateReader, schema: Schema) -> None:
        if not schema.capacity:
            return
        self.grow_fields(variables=schema.capacity)
        self.load_fields(reader)
        self._validate_state_layout(reader, schema)

    def _validate_state_layout(self, reader: StateReader, schema: Schema) -> None:
        is_class = schema.class_index >= 0
        reader.require(not self.first_category_state[is_class].any(), "has 'first_category' out of range")

        max_state_count = self.first_category_state + schema.category_count
        min_state_count = np.where(is_class, max_state_count, self.first_category_state)
        is_in_range = (min_state_count <= self.state_count) & (self.state_count <= max_state_count)
        reader.require(is_in_range.all(), "has 'states' out of range")
        reader.require((self.bin_count <= self.first_category_state).all(), "has 'bins' out of range")

        cut_counts = (self.cut_points < np.inf).sum(axis=1)
        reader.require(((cut_counts < self.bin_count) | (self.bin_count == 0)).all(), "has more cuts than bins")
        for states in (self.zero_state, self.missing_value_state, self.absent_key_state):
            reader.require((states < self.first_category_state).all(), "has a zero or missing state out of range")


@inline
def discretize_value(discretizer: Discretizer, variable_id: int, code: int, number: float) -> int:
    if code >= 0:
        state = discretizer.first_category_state[variable_id] + code
        return state if state < discretizer.state_count[variable_id] else MISSING_STATE
    if code != NUMERIC_VALUE:
        return discretizer.missing_value_state[variable_id] if code == MISSING_VALUE else MISSING_STATE
    if number == 0 and discretizer.zero_state[variable_id] != MISSING_STATE:
        return discretizer.zero_state[variable_id]
    return (
        find_bin(discretizer.cut_points[variable_id], number) if discretizer.bin_count[variable_id] else MISSING_STATE
    )


@unchecked
def find_bin(cut_points: F64, number: float) -> int:
    require(len(cut_points) == MAX_CUT_POINTS)  # This covers the loop.
    bin_index = 0
    for i in range(MAX_CUT_POINTS):
        bin_index += number > cut_points[i]
    return bin_index


@kernel
def encode_entries(discretizer: Discretizer, row: Entries, states: I32) -> None:
    """Write the states of the entries of `row` to `states`, which between rows holds the states of absent keys."""
    for i in range(len(row)):
        states[row[i]["variable"]] = discretize_value(discretizer, row[i]["variable"], row[i]["code"], row[i]["number"])


@kernel
def reset_states(discretizer: Discretizer, row: Entries, states: I32) -> None:
    """Undo `encode_entries`."""
    for i in range(len(row)):
        states[row[i]["variable"]] = discretizer.absent_key_state[row[i]["variable"]]


@inline
def count_unencoded_values(discretizer: Discretizer, row: Entries, states: I32) -> bool:
    """Count the values of the encoded `row` that have no state.

    Return whether a variable has just reached MAX_UNENCODED_COUNT.
    """
    needs_refit = False
    for i in range(len(row)):
        variable_id = row[i]["variable"]
        if (
            states[variable_id] == MISSING_STATE
            and row[i]["code"] >= NUMERIC_VALUE
            and not discretizer.is_ignored[variable_id]
        ):
            discretizer.unencoded_count[variable_id] += 1
            needs_refit |= discretizer.unencoded_count[variable_id] == MAX_UNENCODED_COUNT
    return needs_refit
