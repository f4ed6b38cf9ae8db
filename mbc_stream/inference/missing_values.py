"""Marginalization of missing features.

A missing feature without observed descendants drops out. Any other is *hidden*: it couples the families that it belongs
to. Each group of coupled families becomes one scope over its classes, on a junction tree that is compiled for the row.
If that exceeds the size limits, each observed child uses its table averaged over its missing parents.
"""

from __future__ import annotations

import math

import numpy as np

from ..native import F64, I32, I64, U8, Struct, inline, kernel
from ..network.count_tables import (
    compute_conditional_probability,
    compute_prior,
    compute_smoothed_probability,
    find_configuration,
)
from ..preprocessing.discretizer import MISSING_STATE
from .factors import MAX_EXTRA_CELLS, MAX_EXTRA_SCOPES, Factors
from .junction_tree import JunctionTree, compile_tree

MAX_ENUMERATED_STATES = 1 << 12  # combinations of a group's hidden features and classes
_UNDERFLOW_THRESHOLD = 1e-200  # A product of probabilities below this is moved into a sum of logarithms.
# Shared by all models. A kernel holds the GIL, and reads only what it has written in the same call.
_LOG_TERMS = np.empty(MAX_ENUMERATED_STATES)


class MissingFeatureMarginalizer(Struct):
    """The groups of the current row, as a union-find forest over the hidden features."""

    factors: Factors
    junction_tree: JunctionTree  # for the last row that added scopes
    is_exact: int  # whether groups may be summed exactly, which needs a structure with a single graph
    factor_by_family: I64  # by family, or -1 if it has no class
    union_find_parents: I32  # by variable: its parent in the forest, itself for a root, or -1 if it is not hidden
    root_by_family: I32  # by family: the root of its group, or -1
    is_marginalized: U8  # by root variable: whether its group has been summed exactly
    family_buffer: I64  # scratch: the families being multiplied
    variable_buffer: I64  # scratch: the variables being enumerated
    log_terms: F64  # scratch: the logarithm of the product, for each combination of those variables
    pooled_counts: F64  # scratch: the count of one state, then that of all states

    def __init__(self) -> None:
        self.junction_tree = JunctionTree()
        self.log_terms = _LOG_TERMS
        self.pooled_counts = np.empty(2)

    def set_factors(self, factors: Factors, is_exact: bool) -> None:
        """Allocate the buffers for the `factors` of a new structure."""
        variable_count = len(factors.class_indices)
        family_count = len(factors.tables.child)
        self.factors = factors
        self.is_exact = is_exact
        if factors.extra_scope_count:
            self.junction_tree.ensure_capacity(factors.potentials, factors.max_extra_cells)
        self.factor_by_family = np.full(family_count, -1)
        self.factor_by_family[factors.families] = np.arange(len(factors.families))
        self.union_find_parents = np.empty(variable_count, np.int32)
        self.root_by_family = np.empty(family_count, np.int32)
        self.is_marginalized = np.empty(variable_count, np.uint8)
        self.family_buffer = np.empty(family_count, np.int64)
        self.variable_buffer = np.empty(variable_count, np.int64)


@kernel
def marginalize_missing_features(marginalizer: MissingFeatureMarginalizer, states: I32) -> bool:
    """Complete the factors for `states`. Return whether scopes were added, which need `marginalizer.junction_tree`."""
    factors = marginalizer.factors
    potentials = factors.potentials
    if not _find_groups(marginalizer, states):
        return False
    if marginalizer.is_exact:
        for variable_id in range(len(marginalizer.union_find_parents)):
            if marginalizer.union_find_parents[variable_id] == variable_id:
                marginalizer.is_marginalized[variable_id] = _marginalize_group(marginalizer, variable_id, states)
    has_extra_scopes = potentials.scope_count > potentials.fixed_scope_count
    fits = not has_extra_scopes or compile_tree(marginalizer.junction_tree, potentials)
    if not fits:
        potentials.scope_count = potentials.fixed_scope_count

    for factor in range(len(factors.families)):
        root = marginalizer.root_by_family[factors.families[factor]]
        if root < 0 or states[factors.children[factor]] == MISSING_STATE:
            continue
        if not (fits and marginalizer.is_marginalized[root]):
            _fill_pooled_factor(marginalizer, factor, states)
    return potentials.scope_count > potentials.fixed_scope_count


@kernel
def _find_groups(marginalizer: MissingFeatureMarginalizer, states: I32) -> bool:
    """Group the hidden features and their families. Return whether any feature is hidden."""
    for variable_id in range(len(marginalizer.union_find_parents)):
        marginalizer.union_find_parents[variable_id] = -1
        marginalizer.is_marginalized[variable_id] = False
    has_hidden = False
    while _union_families(marginalizer, states):  # The missing parents of a newly hidden feature are hidden too.
        has_hidden = True
    for family in range(len(marginalizer.root_by_family)):
        member = marginalizer.root_by_family[family]
        marginalizer.root_by_family[family] = _find_root(marginalizer.union_find_parents, member)
    return has_hidden


@inline
def _union_families(marginalizer: MissingFeatureMarginalizer, states: I32) -> bool:
    """Merge the missing members of each observed or hidden feature's family. Return whether any became hidden."""
    tables = marginalizer.factors.tables
    forest = marginalizer.union_find_parents
    has_grown = False
    for family in range(len(tables.child)):
        child = tables.child[family]
        root = -1
        is_feature = marginalizer.factors.class_indices[child] < 0
        if is_feature and (states[child] != MISSING_STATE or forest[child] >= 0):
            root = _find_root(forest, child)
            for i in range(tables.feature_parent_count[family]):
                parent = tables.parents[family, i]
                if states[parent] != MISSING_STATE:
                    continue
                if forest[parent] < 0:
                    forest[parent] = parent
                    has_grown = True
                if root < 0:
                    root = _find_root(forest, parent)
                else:
                    forest[_find_root(forest, parent)] = root
        marginalizer.root_by_family[family] = root
    return has_grown


@inline
def _find_root(forest: I32, variable_id: int) -> int:
    """Return the root of `variable_id` in `forest`, or -1 if the variable is not hidden or is itself -1."""
    while variable_id >= 0 and forest[variable_id] != variable_id:
        variable_id = forest[variable_id]
    return variable_id


@kernel
def _marginalize_group(marginalizer: MissingFeatureMarginalizer, root: int, states: I32) -> bool:
    """Multiply the tables of the group `root`, sum over its hidden features, and add the result as a scope.

    Return False, and add nothing, if the group exceeds a size limit.
    """
    potentials = marginalizer.factors.potentials
    family_count = _collect_families(marginalizer, root)
    class_count = _collect_class_parents(marginalizer, family_count)
    if class_count == 0:  # The sum would be the same for all label vectors.
        return True
    variable_count = class_count
    for i in range(family_count):
        child = marginalizer.factors.tables.child[marginalizer.family_buffer[i]]
        if states[child] == MISSING_STATE:
            marginalizer.variable_buffer[variable_count] = child
            variable_count += 1

    cell_count = _count_combinations(marginalizer, class_count)
    term_count = _count_combinations(marginalizer, variable_count)
    has_free_scope = potentials.scope_count < potentials.fixed_scope_count + MAX_EXTRA_SCOPES
    has_free_members = potentials.member_offsets[potentials.scope_count] + class_count <= len(potentials.members)
    is_small = cell_count <= MAX_EXTRA_CELLS and term_count <= MAX_ENUMERATED_STATES
    if not (has_free_scope and has_free_members and is_small):
        return False

    _set_states(marginalizer, variable_count, states, 0)
    for term in range(int(term_count)):
        marginalizer.log_terms[term] = _compute_log_product(marginalizer, family_count, states)
        _advance_states(marginalizer, variable_count, states)
    _set_states(marginalizer, variable_count, states, MISSING_STATE)
    terms_per_cell = int(term_count) // int(cell_count)
    weight = _compute_mean_weight(marginalizer, family_count)
    _add_scope(marginalizer, class_count, int(cell_count), terms_per_cell, weight)
    return True


@kernel
def _collect_families(marginalizer: MissingFeatureMarginalizer, root: int) -> int:
    """Write the families of the group `root` to `family_buffer`, and return their count."""
    count = 0
    for family in range(len(marginalizer.root_by_family)):
        if marginalizer.root_by_family[family] == root:
            marginalizer.family_buffer[count] = family
            count += 1
    return count


@kernel
def _collect_class_parents(marginalizer: MissingFeatureMarginalizer, family_count: int) -> int:
    """Write the distinct class parents of the buffered families to `variable_buffer`, and return their count."""
    tables = marginalizer.factors.tables
    count = 0
    for family_index in range(family_count):
        family = marginalizer.family_buffer[family_index]
        for i in range(tables.feature_parent_count[family], tables.parent_count[family]):
            parent = tables.parents[family, i]
            index = 0
            while index < count and marginalizer.variable_buffer[index] != parent:
                index += 1
            if index == count:
                marginalizer.variable_buffer[count] = parent
                count += 1
    return count


@kernel
def _compute_mean_weight(marginalizer: MissingFeatureMarginalizer, family_count: int) -> float:
    """Return the mean exponent of the buffered families' factors, for the scope that replaces them."""
    total = 0.0
    count = 0
    for i in range(family_count):
        factor = marginalizer.factor_by_family[marginalizer.family_buffer[i]]
        if factor >= 0:
            total += marginalizer.factors.weights[factor]
            count += 1
    return total / count


@inline
def _compute_log_product(marginalizer: MissingFeatureMarginalizer, family_count: int, states: I32) -> float:
    """Return the log-product of the buffered families' probabilities, with few calls of the slow `log`."""
    tables = marginalizer.factors.tables
    total = 0.0
    product = 1.0
    for i in range(family_count):
        family = marginalizer.family_buffer[i]
        configuration = find_configuration(tables, family, states, tables.parent_count[family])
        product *= compute_conditional_probability(tables, family, configuration, states[tables.child[family]])
        if product < _UNDERFLOW_THRESHOLD:
            total += math.log(product)
            product = 1.0
    return total + math.log(product)


@kernel
def _add_scope(
    marginalizer: MissingFeatureMarginalizer, class_count: int, cell_count: int, terms_per_cell: int, weight: float
) -> None:
    """Append a scope over the buffered classes. They change slowest, so the terms of each cell are contiguous."""
    potentials = marginalizer.factors.potentials
    scope = potentials.scope_count
    first_member = potentials.member_offsets[scope]
    first_cell = potentials.cell_offsets[scope]
    for i in range(class_count):
        potentials.members[first_member + i] = marginalizer.factors.class_indices[marginalizer.variable_buffer[i]]
    for cell in range(cell_count):
        terms = marginalizer.log_terms[cell * terms_per_cell : (cell + 1) * terms_per_cell]
        potentials.log_values[first_cell + cell] = weight * _log_sum_exp(terms)
    potentials.member_offsets[scope + 1] = first_member + class_count
    potentials.cell_offsets[scope + 1] = first_cell + cell_count
    potentials.scope_count = scope + 1


@inline
def _log_sum_exp(log_terms: F64) -> float:
    maximum = -np.inf
    for i in range(len(log_terms)):
        maximum = max(maximum, log_terms[i])
    total = 0.0
    for i in range(len(log_terms)):
        total += math.exp(log_terms[i] - maximum)
    return maximum + math.log(total)


@kernel
def _fill_pooled_factor(marginalizer: MissingFeatureMarginalizer, factor: int, states: I32) -> None:
    """Fill `factor` from the counts of its table, pooled over all states of the missing parents."""
    factors = marginalizer.factors
    tables = factors.tables
    family = factors.families[factor]
    state_count = tables.distribution_width[family] - 1
    state = states[tables.child[family]]
    prior = compute_prior(tables, tables.counts, family, state)
    missing_count = 0
    for i in range(tables.feature_parent_count[family]):
        if states[tables.parents[family, i]] == MISSING_STATE:
            marginalizer.variable_buffer[missing_count] = tables.parents[family, i]
            missing_count += 1
    combination_count = int(_count_combinations(marginalizer, missing_count))

    _set_states(marginalizer, missing_count, states, 0)
    cells = factors.values[factors.cell_offsets[factor] : factors.cell_offsets[factor + 1]]
    pooled_counts = marginalizer.pooled_counts  # It has the layout of a distribution with one state.
    for cell in range(len(cells)):
        pooled_counts[0] = 0.0
        pooled_counts[1] = 0.0
        for _ in range(combination_count):
            configuration = find_configuration(tables, family, states, tables.feature_parent_count[family])
            configuration += cell * (state_count + 1)
            pooled_counts[0] += tables.counts[configuration + state]
            pooled_counts[1] += tables.counts[configuration + state_count]
            _advance_states(marginalizer, missing_count, states)
        cells[cell] = compute_smoothed_probability(pooled_counts, 0, 1, 0, prior, tables.smoothing)
    _set_states(marginalizer, missing_count, states, MISSING_STATE)


@kernel
def _count_combinations(marginalizer: MissingFeatureMarginalizer, variable_count: int) -> float:
    """Return the number of joint states of the first buffered variables, as a float: an integer could overflow."""
    count = 1.0
    for i in range(variable_count):
        count *= marginalizer.factors.tables.state_counts[marginalizer.variable_buffer[i]]
    return count


@kernel
def _set_states(marginalizer: MissingFeatureMarginalizer, variable_count: int, states: I32, state: int) -> None:
    for i in range(variable_count):
        states[marginalizer.variable_buffer[i]] = state


@kernel
def _advance_states(marginalizer: MissingFeatureMarginalizer, variable_count: int, states: I32) -> None:
    """Step `states` to the next combination, the last variable fastest. The last combination wraps to the first."""
    for i in range(variable_count - 1, -1, -1):
        variable_id = marginalizer.variable_buffer[i]
        states[variable_id] += 1
        if states[variable_id] < marginalizer.factors.tables.state_counts[variable_id]:
            return
        states[variable_id] = 0
