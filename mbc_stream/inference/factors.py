"""Factors and potentials, the input of inference.

With the features of a row observed, the table of each family reduces to a small factor over classes. The potentials are
the weighted sums of the log-factors that have the same scope.
"""

from __future__ import annotations

import math

import numpy as np

from ..native import F64, I32, I64, U32, Struct, entry_point, inline, kernel, require, unchecked
from ..network.count_tables import (
    CountTables,
    compute_prior,
    compute_smoothed_probability,
    find_configuration,
    route_row,
)
from ..preprocessing.discretizer import MISSING_STATE
from .array_ops import add_scaled, fill_array

MAX_EXTRA_SCOPES = 16  # that the missing features of one row may add
MAX_EXTRA_CELLS = 1024  # in a clique that holds such a scope
_CLAMP_PENALTY = 1e7  # in nats, for an impossible value. Infinity would give NaN when maxima are subtracted.


class Potentials(Struct):
    """One log-table for each scope, concatenated. A scope is a list of class indices, and the last changes fastest.

    The first scopes are the single classes in order, so the first cells of `beliefs` are the marginals. A row with
    missing features may append scopes of its own after the fixed ones.
    """

    class_sizes: I32  # by class: its number of values
    fixed_scope_count: int  # the number of scopes that every row has
    scope_count: int  # the number of scopes that the current row has
    member_offsets: I64  # by scope: its first index in `members`
    members: I32
    cell_offsets: I64  # by scope: its first cell
    log_values: F64  # by cell
    beliefs: F64  # by cell: its posterior probability
    gradients: F64  # by cell: its probability given the labels too, minus its belief

    def __init__(
        self, class_sizes: I32, members: I32, member_offsets: I64, extra_scope_count: int, max_extra_cells: int
    ) -> None:
        """Allocate the scopes in `members`, and capacity for `extra_scope_count` more of `max_extra_cells` cells."""
        scope_count = len(member_offsets) - 1
        self.class_sizes = class_sizes
        self.fixed_scope_count = scope_count
        self.scope_count = scope_count
        self.members = np.zeros(len(members) + extra_scope_count * len(class_sizes), np.int32)
        self.members[: len(members)] = members
        self.member_offsets = np.zeros(scope_count + 1 + extra_scope_count, np.int64)
        self.member_offsets[: scope_count + 1] = member_offsets
        self.cell_offsets = np.zeros(len(self.member_offsets), np.int64)
        cell_count = _compute_scope_offsets(self) + extra_scope_count * max_extra_cells
        self.log_values = np.empty(cell_count)
        self.beliefs = np.empty(cell_count)
        self.gradients = np.empty(cell_count)


@entry_point
def _compute_scope_offsets(potentials: Potentials) -> int:
    """Fill the `cell_offsets` of the fixed scopes, and return their total number of cells."""
    for scope in range(potentials.fixed_scope_count):
        members = potentials.members[potentials.member_offsets[scope] : potentials.member_offsets[scope + 1]]
        cell_count = _count_cells(potentials.class_sizes, members)
        potentials.cell_offsets[scope + 1] = potentials.cell_offsets[scope] + cell_count
    return potentials.cell_offsets[potentials.fixed_scope_count]


@inline
def _count_cells(class_sizes: I32, members: I32) -> int:
    cell_count = 1
    for i in range(len(members)):
        cell_count *= class_sizes[members[i]]
    return cell_count


@inline
def get_scope_cell(potentials: Potentials, scope: int, labels: I32) -> int:
    """Return the cell of `scope` that agrees with `labels`."""
    offset = 0
    for i in range(potentials.member_offsets[scope], potentials.member_offsets[scope + 1]):
        member = potentials.members[i]
        offset = offset * potentials.class_sizes[member] + labels[member]
    return potentials.cell_offsets[scope] + offset


@kernel
def compute_log_score(potentials: Potentials, labels: I32) -> float:
    """Return the unnormalized log-probability of `labels`: the sum of their log-potentials."""
    score = 0.0
    for class_index in range(len(labels)):
        score += potentials.log_values[potentials.cell_offsets[class_index] + labels[class_index]]
    for scope in range(len(labels), potentials.scope_count):
        score += potentials.log_values[get_scope_cell(potentials, scope, labels)]
    return score


@inline
def clamp_labels(potentials: Potentials, given_labels: I32) -> None:
    """Rule out all other values of each class that has a label in `given_labels`."""
    for class_index in range(len(given_labels)):
        if given_labels[class_index] < 0:
            continue
        for code in range(potentials.class_sizes[class_index]):
            if code != given_labels[class_index]:
                potentials.log_values[potentials.cell_offsets[class_index] + code] -= _CLAMP_PENALTY


class Factors(Struct):
    """One factor for each family that has a class among its members. Its scope is those classes.

    The cells of the factors are concatenated. Factors with the same scope add to the same table of the potentials.
    """

    tables: CountTables
    potentials: Potentials
    class_indices: I32  # by variable: its class index, or -1 for a feature
    families: U32  # by factor
    children: U32  # by factor
    graph_weights: F64  # by factor: the weight of its graph among the structure's graphs
    weights: F64  # by factor: its exponent, which equals its graph weight unless the ensemble changes it
    cell_offsets: I64  # by factor: its first cell
    scope_indices: I64  # by factor
    potential_offsets: I64  # by factor: the first cell of its scope in the potentials
    values: F64  # by cell: a probability after `look_up_factors`, and its logarithm in `combine_factors`
    priors: F64  # by state of a class: scratch
    has_missing_features: int  # whether a factor lacked a feature in the last row

    def __init__(self, tables: CountTables, class_indices: I32, class_sizes: I32, graph_weights: F64) -> None:
        """Lay out the factors of `tables`. `class_indices` is indexed by variable, and `graph_weights` by graph."""
        (families,) = tables.class_count.nonzero()
        factor_count = len(families)
        self.tables = tables
        self.class_indices = class_indices
        self.families = families
        self.children = np.empty(factor_count, np.uint32)
        self.graph_weights = np.empty(factor_count)
        self.scope_indices = np.empty(factor_count, np.int64)
        self.cell_offsets = np.zeros(factor_count + 1, np.int64)
        scopes = _ScopeTable(len(class_sizes), factor_count, tables.parents.shape[1] + 1)
        _compute_factor_layout(self, scopes, class_sizes, graph_weights)
        self.weights = self.graph_weights.copy()
        self.values = np.empty(self.cell_offsets[-1])
        self.priors = np.empty(max(class_sizes.tolist()))

        # Only a missing feature that has children adds a scope, and none has more cells than all classes together.
        self.extra_scope_count = min(MAX_EXTRA_SCOPES, sum(tables.feature_parent_count.tolist()))
        self.max_extra_cells = min(MAX_EXTRA_CELLS, math.prod(class_sizes.tolist()))
        member_offsets = scopes.member_offsets[: scopes.scope_count + 1]
        members = scopes.members[: member_offsets[-1]]
        self.potentials = Potentials(class_sizes, members, member_offsets, self.extra_scope_count, self.max_extra_cells)
        self.potential_offsets = self.potentials.cell_offsets[self.scope_indices]


class _ScopeTable(Struct):
    """The distinct scopes of a set of factors, in a hash table with chaining. A scope's hash is its last member."""

    scope_count: int
    member_offsets: I64  # by scope: its first index in `members`
    members: I32
    next_scopes: I64  # by scope: the next one in its chain, or 0. The scope of a single class heads the chain.

    def __init__(self, class_count: int, factor_count: int, max_scope_size: int) -> None:
        self.member_offsets = np.zeros(class_count + factor_count + 1, np.int64)
        self.members = np.empty(class_count + factor_count * max_scope_size, np.int32)
        self.next_scopes = np.zeros(class_count + factor_count, np.int64)


@entry_point
def _compute_factor_layout(factors: Factors, scopes: _ScopeTable, class_sizes: I32, graph_weights: F64) -> None:
    """Fill the arrays by factor from `factors.families`, and collect their `scopes` after those of single classes."""
    tables = factors.tables
    for class_index in range(len(class_sizes)):
        scopes.members[class_index] = class_index
        scopes.member_offsets[class_index + 1] = class_index + 1
    scopes.scope_count = len(class_sizes)
    for factor in range(len(factors.families)):
        family = factors.families[factor]
        members = scopes.members[scopes.member_offsets[scopes.scope_count] :][: tables.class_count[family]]
        first_class_parent = tables.feature_parent_count[family]
        for i in range(len(members)):
            is_parent = first_class_parent + i < tables.parent_count[family]
            variable_id = tables.parents[family, first_class_parent + i] if is_parent else tables.child[family]
            members[i] = factors.class_indices[variable_id]
        factors.children[factor] = tables.child[family]
        factors.graph_weights[factor] = graph_weights[tables.family_key[family] >> 32]
        factors.scope_indices[factor] = _intern_scope(scopes, members)
        factors.cell_offsets[factor + 1] = factors.cell_offsets[factor] + _count_cells(class_sizes, members)


@inline
def _intern_scope(scopes: _ScopeTable, members: I32) -> int:
    """Return the index of the scope `members`, which directly follow the last scope's. Add it if it is new."""
    scope: int = members[len(members) - 1]
    while not _has_members(scopes, scope, members):
        if scopes.next_scopes[scope] == 0:
            scopes.next_scopes[scope] = scopes.scope_count
            scopes.member_offsets[scopes.scope_count + 1] = scopes.member_offsets[scopes.scope_count] + len(members)
            scopes.scope_count += 1
        scope = scopes.next_scopes[scope]
    return scope


@inline
def _has_members(scopes: _ScopeTable, scope: int, members: I32) -> bool:
    start = scopes.member_offsets[scope]
    is_equal = scopes.member_offsets[scope + 1] - start == len(members)
    for i in range(len(members)):
        is_equal = is_equal and scopes.members[start + i] == members[i]
    return is_equal


@kernel
def look_up_factors(factors: Factors, states: I32) -> None:
    """Look up the probabilities of each factor for `states`. A factor with a missing feature is set to 1."""
    tables = factors.tables
    families = factors.families
    values = factors.values
    offsets = factors.cell_offsets
    if len(tables.gates):
        _select_graph(factors, route_row(tables, states))
    factors.has_missing_features = False
    for factor in range(len(families)):
        family = families[factor]
        child = tables.child[family]
        start = offsets[factor]
        stop = offsets[factor + 1]
        # A table orders its feature parents first, so the configurations that match the row are contiguous.
        configuration = find_configuration(tables, family, states, tables.feature_parent_count[family])
        if factors.class_indices[child] >= 0:
            _look_up_class_factor(factors, family, configuration, start, stop)
        elif configuration >= 0 and states[child] != MISSING_STATE:
            _look_up_feature_factor(tables, family, configuration, states[child], values[start:stop])
        else:
            factors.has_missing_features = True
            fill_array(values[start:stop], 1.0)


@inline
def _select_graph(factors: Factors, graph: int) -> None:
    """Give all the weight to the factors of `graph`. The high 32 bits of a family's key are its graph index."""
    for factor in range(len(factors.families)):
        is_selected = factors.tables.family_key[factors.families[factor]] >> 32 == graph
        factors.graph_weights[factor] = is_selected
        factors.weights[factor] = is_selected


@inline
def _look_up_class_factor(factors: Factors, family: int, configuration: int, start: int, stop: int) -> None:
    """Fill the cells from `start` to `stop` with a class's distribution under each configuration of its parents."""
    tables = factors.tables
    counts = tables.counts
    values = factors.values
    priors = factors.priors
    smoothing = tables.smoothing
    state_count = tables.distribution_width[family] - 1
    for state in range(state_count):
        priors[state] = compute_prior(tables, counts, family, state)
    while start < stop:
        _fill_distribution(values[start:], counts[configuration:], priors, state_count, smoothing)
        start += state_count
        configuration += state_count + 1


@unchecked
def _fill_distribution(cells: F64, counts: F64, priors: F64, state_count: int, smoothing: float) -> None:
    require(state_count <= min(len(cells), len(priors)))  # This covers the loop. The callee checks `counts`.
    for state in range(state_count):
        cells[state] = compute_smoothed_probability(counts, 0, state_count, state, priors[state], smoothing)


@inline
def _look_up_feature_factor(tables: CountTables, family: int, configuration: int, state: int, cells: F64) -> None:
    """Fill `cells` with the probability of a feature's `state` under each configuration of its class parents."""
    counts = tables.counts
    smoothing = tables.smoothing
    state_count = tables.distribution_width[family] - 1
    prior = compute_prior(tables, counts, family, state)
    for cell in range(len(cells)):
        cells[cell] = compute_smoothed_probability(counts, configuration, state_count, state, prior, smoothing)
        configuration += state_count + 1


@kernel
def combine_factors(factors: Factors) -> None:
    """Set the potentials of the fixed scopes to the weighted sums of `factors.values`, which must be logarithms."""
    potentials = factors.potentials
    fill_array(potentials.log_values[: potentials.cell_offsets[potentials.fixed_scope_count]], 0.0)
    offsets = factors.cell_offsets
    for factor in range(len(factors.potential_offsets)):
        weight = factors.weights[factor]
        first_cell = factors.potential_offsets[factor]
        add_scaled(potentials.log_values, first_cell, factors.values, offsets[factor], offsets[factor + 1], weight)
