"""Stores the counts of each node given its parents, and computes smoothed conditional probabilities from them.

The counts of a family always equal those of the rows in the window from the family's start row on.
"""

from __future__ import annotations

import numpy as np

from ..native import F64, I32, I64, U8, F64x2, I32x2, Mask, Struct, compute_offsets, entry_point, inline, kernel
from ..preprocessing.discretizer import MISSING_STATE, Discretizer, discretize_value, encode_entries, reset_states
from ..preprocessing.sliding_window import SlidingWindow, find_entry_index, get_row, get_row_weight
from .structure import Structure

NEVER = np.iinfo(np.int64).max
DEFAULT_SMOOTHING = 1.0  # The weight of the prior, in pseudo-counts for each state of the child.
# Searching a row for the required variables is faster than encoding it if it has this many times more entries.
_MIN_ROW_WIDTH_RATIO_FOR_SEARCH = 4


class CountTables(Struct):
    """One count table for each family, that is, a child and its parents.

    A table holds the child's marginal distribution, then its distribution for each configuration of the parents, with
    the last parent varying fastest. Feature parents precede class parents, so the configurations that match a row's
    features are contiguous. A distribution is one count for each state of the child, followed by their sum. A
    configuration is identified by the index of the first cell of its distribution.
    """

    family_key: I64  # By family, ascending: `graph << 32 | child`, which is stable across changes of structure.
    child: I32  # By family.
    parents: I32x2  # By family, padded with -1.
    parent_count: I32
    feature_parent_count: I32  # By family: the number of parents that are features.
    class_count: I32  # By family: the number of members that are classes.
    strides: I32x2  # By family and parent, in cells.
    distribution_width: I32  # By family: the number of cells in one distribution.
    offsets: I64  # By family: the index of its first cell.
    start_row: I64  # By family: the first counted row. Only rows from here on are subtracted when they are evicted.
    counts: F64  # By cell: the sum of the row weights.
    unweighted_counts: F64  # By cell: the number of rows.
    decayed_counts: F64  # By cell: exponentially decayed counts, which the drift detector maintains.
    current_configuration: I64  # By family: the configuration of the current row, or -1 if a variable is missing.
    state_counts: I32  # By variable, at the time the tables were laid out.
    discretizer_versions: I64  # By variable, at the same time.
    smoothing: float  # Replaces DEFAULT_SMOOTHING in predictions.
    gates: I32x2  # By graph, as in `Structure`.
    is_reached: U8  # By graph: whether the last routed row passes its gates.

    def __init__(self, structure: Structure, discretizer: Discretizer, class_index: I32, start_rows: I64) -> None:
        """Allocate an empty table for each family of `structure` that needs one. `start_rows` is by variable."""
        parents = structure.parent_matrix
        keys = np.empty(len(parents), np.int64)
        family_count = _list_families(parents, structure.has_arcs, discretizer, class_index, keys)
        self.family_key = keys[:family_count].copy()
        self.state_counts = discretizer.state_count.copy()
        self.discretizer_versions = discretizer.version.copy()
        self.child = np.empty(family_count, np.int32)
        self.parents = np.empty((family_count, parents.shape[1]), np.int32)
        self.start_row = np.empty(family_count, np.int64)
        self.strides = np.zeros(self.parents.shape, np.int32)
        self.parent_count = np.zeros(family_count, np.int32)
        self.feature_parent_count = np.zeros(family_count, np.int32)
        self.class_count = np.zeros(family_count, np.int32)
        self.distribution_width = np.zeros(family_count, np.int32)
        self.current_configuration = np.zeros(family_count, np.int64)
        self.offsets = np.zeros(family_count + 1, np.int64)
        cell_count = _compute_table_layout(self, parents, class_index, start_rows)
        self.counts = np.zeros(cell_count)
        self.unweighted_counts = np.zeros(cell_count)
        self.decayed_counts = np.zeros(cell_count)
        if structure.gates:
            self.gates = np.array([(0, 0, 0), *structure.gates])
            self.is_reached = np.ones(len(self.gates), np.uint8)

    @property
    def first_graph_families(self) -> I64:
        """The families of the first graph, which is the one that is displayed and monitored for drift."""
        return np.flatnonzero(self.family_key == self.child)

    def compute_cpt(self, family: int) -> F64:
        """Return the conditional probability table of `family`, with one axis for each parent and then the child's."""
        table = np.empty(self.state_counts[self.get_family_variables(family)])
        _fill_cpt(self, family, table.reshape(-1, table.shape[-1]))
        return table

    def get_family_variables(self, family: int) -> list[int]:
        """Return the ids of the parents of `family`, in the order of its table's axes, followed by the child's."""
        return [*self.parents[family, : self.parent_count[family]].tolist(), int(self.child[family])]

    def has_consistent_totals(self, counts: F64) -> bool:
        """Return whether the last cell of each distribution in `counts` is the sum of its other cells."""
        bounds = compute_offsets(np.repeat(self.distribution_width, np.diff(self.offsets) // self.distribution_width))
        totals = counts[bounds[1:] - 1]
        sums = np.add.reduceat(counts, bounds[:-1]) - totals
        return np.allclose(sums, totals, atol=1e-3)

    def add_table(self, counts: F64, family: int, table: F64) -> None:
        """Add `table`, whose axes are those of `get_family_variables`, to the cells of `family` in `counts`."""
        conditional = table.reshape(-1, table.shape[-1])
        distributions = np.vstack([conditional.sum(axis=0), conditional])
        with_sums = np.column_stack([distributions, distributions.sum(axis=1)])
        counts[self.offsets[family] : self.offsets[family + 1]] += with_sums.ravel()


@inline
def compute_prior(tables: CountTables, counts: F64, family: int, state: int) -> float:
    """Return the prior probability of `state`: the child's smoothed marginal, or uniform if it has no parents."""
    start = tables.offsets[family]
    state_count = tables.distribution_width[family] - 1
    has_parents = tables.parent_count[family] > 0
    count = has_parents * _get_count(counts, start + state)
    total = has_parents * _get_count(counts, start + state_count)
    return (count + 0.5) / (total + 0.5 * state_count)


@inline
def compute_smoothed_probability(
    counts: F64, configuration: int, state_count: int, state: int, prior: float, smoothing: float
) -> float:
    count = _get_count(counts, configuration + state)
    total = _get_count(counts, configuration + state_count)
    return (count + smoothing * state_count * prior) / (total + smoothing * state_count)


@inline
def compute_conditional_probability(tables: CountTables, family: int, configuration: int, state: int) -> float:
    prior = compute_prior(tables, tables.counts, family, state)
    return compute_smoothed_probability(
        tables.counts, configuration, tables.distribution_width[family] - 1, state, prior, tables.smoothing
    )


@inline
def find_configuration(tables: CountTables, family: int, states: I32, parent_count: int) -> int:
    """Return the first configuration that matches the `states` of the first `parent_count` parents.

    Return -1 if one of them is missing.
    """
    configuration = tables.offsets[family] + tables.distribution_width[family]
    sign_bits = 0  # Becomes negative if any state is.
    for i in range(parent_count):
        state = states[tables.parents[family, i]]
        configuration += state * tables.strides[family, i]
        sign_bits |= state
    return configuration if sign_bits >= 0 else -1


@inline
def route_row(tables: CountTables, states: I32) -> int:
    """Mark the graphs whose gates the row `states` passes. Return the last of them, which is the deepest."""
    deepest_graph = 0
    for graph in range(1, len(tables.gates)):
        parent_graph = tables.gates[graph, 0]
        feature_id = tables.gates[graph, 1]
        tables.is_reached[graph] = tables.is_reached[parent_graph] != 0 and states[feature_id] == tables.gates[graph, 2]
        if tables.is_reached[graph]:
            deepest_graph = graph
    return deepest_graph


@kernel
def find_row_configurations(tables: CountTables, states: I32) -> None:
    """Set `current_configuration` of each family from the encoded row `states`."""
    route_row(tables, states)
    for family in range(len(tables.child)):
        tables.current_configuration[family] = _find_routed_configuration(tables, family, states)


@kernel
def count_current_row(tables: CountTables, states: I32, weight: float) -> None:
    for family in range(len(tables.child)):
        if tables.current_configuration[family] >= 0:
            _add_observation(
                tables, family, tables.current_configuration[family], states[tables.child[family]], weight, 1.0
            )


@kernel
def count_window_row(
    tables: CountTables,
    start_rows: I64,
    discretizer: Discretizer,
    window: SlidingWindow,
    row: int,
    states: I32,
    sign: float,
) -> None:
    """Add `row` of `window` with `sign`, 1 or -1, to the families whose entry in `start_rows` is not after it."""
    entries = get_row(window, row)
    weight = sign * get_row_weight(window, row)
    encode_entries(discretizer, entries, states)
    route_row(tables, states)
    for family in range(len(tables.child)):
        configuration = _find_routed_configuration(tables, family, states)
        if row >= start_rows[family] and configuration >= 0:
            _add_observation(tables, family, configuration, states[tables.child[family]], weight, sign)
    reset_states(discretizer, entries, states)


def recount_families(
    tables: CountTables, families: I64, discretizer: Discretizer, window: SlidingWindow, class_index: I32, states: I32
) -> None:
    """Reset the counts of `families`, and count them again from `window`."""
    is_member = np.zeros(len(class_index), bool)
    _mark_members(tables, families, is_member)
    (member_ids,) = is_member.nonzero()
    index_hints = np.zeros(len(member_ids), np.int64)
    _recount_families(tables, families, discretizer, window, class_index, states, member_ids, index_hints)


@entry_point
def copy_compatible_counts(old: CountTables, new: CountTables, is_stale: Mask) -> None:
    """Copy the counts of each family whose variables have kept their states, or only gained some, from `old` to `new`.

    `is_stale` receives, by family of `new`, whether it must be recounted.
    """
    source = 0
    for family in range(len(new.child)):
        while source < len(old.family_key) - 1 and old.family_key[source] < new.family_key[family]:
            source += 1
        is_stale[family] = len(old.family_key) == 0 or not _is_compatible_family(old, source, new, family)
        if not is_stale[family]:
            _copy_table(old, source, new, family)


@entry_point
def _list_families(parents: I32x2, has_arcs: Mask, discretizer: Discretizer, class_index: I32, keys: I64) -> int:
    """Fill `keys` with those of the families that need a table, and return their number."""
    variable_count = len(has_arcs)
    family_count = 0
    for graph in range(len(parents) // variable_count):
        for child in range(variable_count):
            is_class = class_index[child] >= 0
            is_node = is_class or has_arcs[child] or discretizer.is_frequent[child] != 0
            # The graphs after the first only predict, and a feature without parents does not.
            is_needed = graph == 0 or is_class or parents[graph * variable_count + child, 0] >= 0
            if is_node and is_needed and discretizer.state_count[child] > 0:
                keys[family_count] = graph << 32 | child
                family_count += 1
    return family_count


@entry_point
def _compute_table_layout(tables: CountTables, parent_matrix: I32x2, class_index: I32, start_rows: I64) -> int:
    """Fill the arrays by family from `tables.family_key`. Return the total number of cells."""
    for family in range(len(tables.child)):
        graph = tables.family_key[family] >> 32
        child = tables.family_key[family] - (graph << 32)
        parents = tables.parents[family]
        for i in range(len(parents)):
            parents[i] = parent_matrix[graph * len(tables.state_counts) + child, i]
        parent_count = _sort_parents(parents, class_index)
        width = tables.state_counts[child] + 1
        cell_count = width
        for i in range(parent_count - 1, -1, -1):
            tables.feature_parent_count[family] += class_index[parents[i]] < 0
            tables.strides[family, i] = cell_count
            cell_count *= tables.state_counts[parents[i]]
        tables.child[family] = child
        tables.start_row[family] = start_rows[child]
        tables.parent_count[family] = parent_count
        tables.class_count[family] = parent_count - tables.feature_parent_count[family] + (class_index[child] >= 0)
        tables.distribution_width[family] = width
        tables.offsets[family + 1] = tables.offsets[family] + width + cell_count
    return tables.offsets[len(tables.child)]


@inline
def _sort_parents(parents: I32, class_index: I32) -> int:
    """Sort `parents` in place: features by id, then classes by class index. Return their number, without padding."""
    parent_count = 0
    while parent_count < len(parents) and parents[parent_count] >= 0:
        i = parent_count
        while i and (class_index[parents[i]], parents[i]) < (class_index[parents[i - 1]], parents[i - 1]):
            parents[i], parents[i - 1] = parents[i - 1], parents[i]
            i -= 1
        parent_count += 1
    return parent_count


@inline
def _get_count(counts: F64, cell: int) -> float:
    """Return the count of `cell`. Subtracting weighted rows can leave it a rounding error below zero."""
    return abs(counts[cell])


@entry_point
def _fill_cpt(tables: CountTables, family: int, table: F64x2) -> None:
    configuration_count, state_count = table.shape
    for i in range(configuration_count):
        configuration = tables.offsets[family] + (i + 1) * (state_count + 1)
        for state in range(state_count):
            table[i, state] = compute_conditional_probability(tables, family, configuration, state)


@inline
def _find_routed_configuration(tables: CountTables, family: int, states: I32) -> int:
    """Return the configuration of the last routed row, or -1 if `family` does not count that row."""
    configuration = find_configuration(tables, family, states, tables.parent_count[family])
    is_reached = len(tables.gates) == 0 or tables.is_reached[tables.family_key[family] >> 32] != 0
    return configuration if is_reached and states[tables.child[family]] != MISSING_STATE else -1


@inline
def _add_observation(
    tables: CountTables, family: int, configuration: int, state: int, weight: float, increment: float
) -> None:
    marginal_offset = tables.offsets[family]
    state_count = tables.distribution_width[family] - 1
    _add_to_cell(tables, configuration + state, weight, increment)
    _add_to_cell(tables, configuration + state_count, weight, increment)
    _add_to_cell(tables, marginal_offset + state, weight, increment)
    _add_to_cell(tables, marginal_offset + state_count, weight, increment)


@inline
def _add_to_cell(tables: CountTables, cell: int, weight: float, increment: float) -> None:
    tables.counts[cell] += weight
    tables.unweighted_counts[cell] += increment


@entry_point
def _mark_members(tables: CountTables, families: I64, is_member: Mask) -> None:
    """Mark the variables that are needed to count `families`."""
    for i in range(len(families)):
        is_member[tables.child[families[i]]] = True
        for j in range(tables.parent_count[families[i]]):
            is_member[tables.parents[families[i], j]] = True
    for graph in range(1, len(tables.gates)):
        is_member[tables.gates[graph, 1]] = True


@entry_point
def _recount_families(
    tables: CountTables,
    families: I64,
    discretizer: Discretizer,
    window: SlidingWindow,
    class_index: I32,
    states: I32,
    member_ids: I64,
    index_hints: I64,
) -> None:
    """Recount `families`. In a row that is much wider than the families, only `member_ids` are read."""
    first_row = window.row_count
    for i in range(len(families)):
        first_row = min(first_row, tables.start_row[families[i]])
        for cell in range(tables.offsets[families[i]], tables.offsets[families[i] + 1]):
            tables.counts[cell] = 0
            tables.unweighted_counts[cell] = 0
            tables.decayed_counts[cell] = 0
    for row in range(max(first_row, window.oldest_row), window.row_count):
        entries = get_row(window, row)
        if len(entries) <= _MIN_ROW_WIDTH_RATIO_FOR_SEARCH * len(member_ids):
            encode_entries(discretizer, entries, states)
            _count_joint_cells(tables, families, row, states, get_row_weight(window, row))
            reset_states(discretizer, entries, states)
            continue
        for i in range(len(member_ids)):
            index = find_entry_index(entries, class_index, member_ids[i], index_hints[i])
            if index >= 0:
                index_hints[i] = index
                states[member_ids[i]] = discretize_value(
                    discretizer, member_ids[i], entries[index]["code"], entries[index]["number"]
                )
        _count_joint_cells(tables, families, row, states, get_row_weight(window, row))
        for i in range(len(member_ids)):
            states[member_ids[i]] = discretizer.absent_key_state[member_ids[i]]
    for i in range(len(families)):
        _sum_margins(tables, families[i], tables.counts)
        _sum_margins(tables, families[i], tables.unweighted_counts)


@kernel
def _count_joint_cells(tables: CountTables, families: I64, row: int, states: I32, weight: float) -> None:
    """Add the encoded `row` to one cell of each of `families`. `_sum_margins` must follow the last row."""
    route_row(tables, states)
    for i in range(len(families)):
        family = families[i]
        configuration = _find_routed_configuration(tables, family, states)
        if row >= tables.start_row[family] and configuration >= 0:
            _add_to_cell(tables, configuration + states[tables.child[family]], weight, 1.0)


@kernel
def _sum_margins(tables: CountTables, family: int, counts: F64) -> None:
    """Fill the marginal distribution of `family` and the sum of each distribution, which must be zero in `counts`."""
    marginal_offset = tables.offsets[family]
    state_count = tables.distribution_width[family] - 1
    for configuration in range(marginal_offset + state_count + 1, tables.offsets[family + 1], state_count + 1):
        total = 0.0
        for state in range(state_count):
            total += counts[configuration + state]
            counts[marginal_offset + state] += counts[configuration + state]
        counts[configuration + state_count] = total
        counts[marginal_offset + state_count] += total


@kernel
def _is_compatible_family(old: CountTables, source: int, new: CountTables, family: int) -> bool:
    if old.family_key[source] != new.family_key[family] or old.parent_count[source] != new.parent_count[family]:
        return False
    for i in range(new.parent_count[family]):
        if old.parents[source, i] != new.parents[family, i] or not _has_compatible_states(
            old, new, new.parents[family, i]
        ):
            return False
    return _has_compatible_states(old, new, new.child[family])


@inline
def _has_compatible_states(old: CountTables, new: CountTables, variable_id: int) -> bool:
    return (
        old.discretizer_versions[variable_id] == new.discretizer_versions[variable_id]
        and old.state_counts[variable_id] <= new.state_counts[variable_id]
    )


@kernel
def _copy_table(old: CountTables, source: int, new: CountTables, family: int) -> None:
    new.start_row[family] = old.start_row[source]
    _copy_distribution(old, source, old.offsets[source], new, family, new.offsets[family])
    first_configuration = old.offsets[source] + old.distribution_width[source]
    for configuration in range(first_configuration, old.offsets[source + 1], old.distribution_width[source]):
        target = new.offsets[family] + new.distribution_width[family]
        remainder = configuration - first_configuration
        for i in range(old.parent_count[source]):
            target += remainder // old.strides[source, i] * new.strides[family, i]
            remainder %= old.strides[source, i]
        _copy_distribution(old, source, configuration, new, family, target)


@kernel
def _copy_distribution(old: CountTables, source: int, start: int, new: CountTables, family: int, target: int) -> None:
    state_count = old.distribution_width[source] - 1
    for state in range(state_count + 1):
        cell = (
            target + state if state < state_count else target + new.distribution_width[family] - 1
        )  # The sum stays last.
        new.counts[cell] = old.counts[start + state]
        new.unweighted_counts[cell] = old.unweighted_counts[start + state]
        new.decayed_counts[cell] = old.decayed_counts[start + state]
