"""The state of a hill climb, and the moves that keep its graph acyclic and within the size limits.

To toggle an arc is to add it if it is absent, and to remove it if it is present. A move toggles or reverses one arc.
The module `hill_climbing` chooses the moves.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ..native import F64, I32, I64, U8, F64x2, I32x2, I64x2, Struct, entry_point, inline, kernel
from ..network.triangulation import Triangulation, add_edge, clear_edges, has_edge, triangulate
from .scores import MIN_GAIN, StructureScore


class SizeLimits(Protocol):
    """The options of a learner that bound its tables and its cliques."""

    max_table: int
    max_clique: int
    max_clique_cells: int


class SearchState(Struct):
    """A graph, the candidate arcs that may change in it, and the score gain of each move."""

    score: StructureScore
    class_indices: I32  # by variable: its class index, or -1 for a feature

    # The graph
    parents: I32x2  # by variable, padded with -1. Its width is the maximum number of parents.
    parent_counts: I32
    pruned_graph: Triangulation  # joins the classes that share a family
    extra_edges: I64x2  # pairs of class indices that the model's other graphs join
    is_pruned_graph_stale: int  # whether `pruned_graph` must be rebuilt from `parents`

    # The candidate arcs
    is_learnable: U8  # by variable: whether its parents are being learned. Other nodes can only gain class parents.
    fixed_arc_keys: I64  # the sorted keys (`make_arc_key`) of the required and the forbidden arcs
    candidates: I32x2  # by variable: the parents that it may gain or lose
    candidate_counts: I32
    allows_feature_parents: int  # whether arcs between features may change yet

    # The score gain of each move
    toggle_gains: F64x2  # by variable and candidate
    reversal_gains: F64x2  # by variable and candidate
    best_gains: F64  # by variable: the maximum of its toggle and reversal gains
    min_gain: float  # A move is applied only if its gain exceeds this.

    # The size limits
    max_table: int
    max_factor_cells: int  # configurations of the class parents of a feature that has several
    max_feature_parents: int  # features among a node's parents
    max_clique: int
    max_clique_cells: int
    max_component: int  # classes in a component of the pruned graph
    remaining_clique_checks: int  # triangulations left. At 0, no move may add an edge to the pruned graph.

    # The last move
    last_child: int
    last_candidate_index: int  # an index into the child's candidates
    last_is_reversal: int

    # Scratch buffers for graph traversals
    node_buffer: I32
    visit_marks: I64  # by node: the id of the last traversal that reached it, so that nothing needs clearing
    traversal_id: int

    def __init__(
        self, limits: SizeLimits, score: StructureScore, parents: I32x2, is_learnable: U8, max_candidates: int
    ) -> None:
        """Start from the graph `parents`, which the search modifies in place."""
        sample = score.sample
        variable_count = len(parents)
        self.score = score
        self.class_indices = sample.position

        self.parents = parents
        self.parent_counts = (parents >= 0).sum(axis=1)
        self.pruned_graph = Triangulation(sample.size[sample.classes])
        self.is_pruned_graph_stale = True

        self.is_learnable = is_learnable
        self.candidates = np.empty((variable_count, max_candidates), np.int32)
        self.candidate_counts = np.zeros(variable_count, np.int32)
        self.allows_feature_parents = True

        self.toggle_gains = np.empty((variable_count, max_candidates))
        self.reversal_gains = np.empty((variable_count, max_candidates))
        self.best_gains = np.zeros(variable_count)
        self.min_gain = MIN_GAIN

        self.max_table = limits.max_table
        self.max_factor_cells = limits.max_clique_cells
        self.max_feature_parents = variable_count
        self.max_clique = limits.max_clique
        self.max_clique_cells = limits.max_clique_cells
        self.max_component = variable_count
        self.remaining_clique_checks = 1 << 62

        self.node_buffer = np.zeros(variable_count, np.int32)
        self.visit_marks = np.zeros(variable_count, np.int64)
        if len(sample.contingency_counts) < limits.max_table:  # Scores count into this scratch buffer.
            sample.contingency_counts = np.empty(limits.max_table, np.int32)

    def select_absent_arcs(self, arcs: I64x2) -> I64x2:
        """Return those of `arcs` that are not in the graph."""
        return arcs[(self.parents[arcs[:, 1]] != arcs[:, :1]).all(axis=1)]

    def limit_treewidth(self, max_treewidth: int) -> None:
        self.max_clique = min(self.max_clique, max_treewidth + 1)


@inline
def make_arc_key(parent: int, child: int) -> int:
    return parent << 32 | child


@inline
def find_variable_index(variable_ids: I32, length: int, variable_id: int) -> int:
    """Return the index of `variable_id` in `variable_ids[:length]`, or -1 if it is absent."""
    for i in range(length):
        if variable_ids[i] == variable_id:
            return i
    return -1


@inline
def has_arc(search: SearchState, parent: int, child: int) -> bool:
    return find_variable_index(search.parents[child], search.parent_counts[child], parent) >= 0


@entry_point
def toggle_arc(search: SearchState, parent: int, child: int) -> bool:
    """Remove `parent` -> `child`, or add it if that is legal, and return whether the graph changed."""
    if not has_arc(search, parent, child) and gather_parents(search, child, parent) < 0:
        return False
    return try_move(search, parent, child, False)


@kernel
def try_move(search: SearchState, parent: int, child: int, is_reversal: bool) -> bool:
    """Toggle or reverse `parent` -> `child`, and return whether the move was legal and is applied.

    A move is illegal if it closes a cycle or makes a clique or a component exceed its limit. The caller must check the
    limits on the family that gains a parent, with `gather_parents`.
    """
    if search.is_pruned_graph_stale:
        _rebuild_pruned_graph(search)
    is_added = _toggle_arc_unchecked(search, parent, child)
    if is_reversal:
        _toggle_arc_unchecked(search, child, parent)
    elif not is_added:  # A removal is always legal, but the pruned graph does not support removing an edge.
        search.is_pruned_graph_stale = True
        return True
    new_parent = child if is_reversal else parent
    new_child = parent if is_reversal else child
    if _is_new_arc_legal(search, new_parent, new_child):
        return True
    undo_move(search, parent, child, is_reversal)
    return False


@kernel
def undo_move(search: SearchState, parent: int, child: int, is_reversal: bool) -> None:
    if is_reversal:
        _toggle_arc_unchecked(search, child, parent)
    _toggle_arc_unchecked(search, parent, child)
    search.is_pruned_graph_stale = True


@kernel
def gather_parents(search: SearchState, child: int, toggled_parent: int) -> int:
    """Copy the parents of `child` to `sample.query_variables`, with `toggled_parent` toggled unless it is -1.

    Return their count, or -1 if the family would exceed a limit.
    """
    sample = search.score.sample
    parent_count = 0
    for i in range(search.parent_counts[child]):
        if search.parents[child, i] != toggled_parent:
            sample.query_variables[parent_count] = search.parents[child, i]
            parent_count += 1
    if toggled_parent >= 0 and parent_count == search.parent_counts[child]:
        sample.query_variables[parent_count] = toggled_parent
        parent_count += 1

    cell_count = sample.size[child]
    class_parent_count = 0
    class_configurations = 1
    for i in range(parent_count):
        parent = sample.query_variables[i]
        cell_count *= sample.size[parent]
        if sample.position[parent] >= 0:
            class_parent_count += 1
            class_configurations *= sample.size[parent]
    is_shared_feature = class_parent_count > 1 and sample.position[child] < 0
    exceeds_limit = (
        parent_count > search.parents.shape[1]
        or parent_count - class_parent_count > search.max_feature_parents
        or (parent_count > 0 and cell_count > search.max_table)
        or (is_shared_feature and class_configurations > search.max_factor_cells)
    )
    return -1 if exceeds_limit else parent_count


@kernel
def _toggle_arc_unchecked(search: SearchState, parent: int, child: int) -> bool:
    """Toggle `parent` -> `child`, and return whether the arc is present now."""
    parents = search.parents[child]
    parent_count = search.parent_counts[child]
    index = find_variable_index(parents, parent_count, parent)
    if index < 0:
        parents[parent_count] = parent
        search.parent_counts[child] = parent_count + 1
        return True
    parents[index] = parents[parent_count - 1]
    parents[parent_count - 1] = -1
    search.parent_counts[child] = parent_count - 1
    return False


@kernel
def _is_new_arc_legal(search: SearchState, parent: int, child: int) -> bool:
    """Return whether the newly added arc `parent` -> `child` is legal.

    Unless the arc closes a cycle, its edges are added to the pruned graph.
    """
    if _is_ancestor(search, child, parent):
        return False
    if not _add_family_edges(search, child):
        return True
    if search.remaining_clique_checks == 0 or not _is_component_within_limit(search, search.class_indices[parent]):
        return False
    search.remaining_clique_checks -= 1
    return triangulate(search.pruned_graph, search.max_clique, search.max_clique_cells)


@kernel
def _is_ancestor(search: SearchState, ancestor: int, node: int) -> bool:
    """Return whether `ancestor` is an ancestor of `node`, by depth-first search."""
    search.traversal_id += 1
    search.node_buffer[0] = node
    stack_size = 1
    while stack_size:
        stack_size -= 1
        child = search.node_buffer[stack_size]
        for i in range(search.parent_counts[child]):
            parent = search.parents[child, i]
            if parent == ancestor:
                return True
            if search.visit_marks[parent] != search.traversal_id:
                search.visit_marks[parent] = search.traversal_id
                search.node_buffer[stack_size] = parent
                stack_size += 1
    return False


@kernel
def _is_component_within_limit(search: SearchState, class_index: int) -> bool:
    """Return whether the component of `class_index` has at most `max_component` classes, by breadth-first search."""
    class_count = len(search.pruned_graph.class_sizes)
    if class_count <= search.max_component:
        return True
    search.traversal_id += 1
    search.visit_marks[class_index] = search.traversal_id
    search.node_buffer[0] = class_index
    queue_end = 1
    queue_start = 0
    while queue_start < queue_end:
        for other in range(class_count):
            if search.visit_marks[other] != search.traversal_id and has_edge(
                search.pruned_graph, search.node_buffer[queue_start], other
            ):
                search.visit_marks[other] = search.traversal_id
                search.node_buffer[queue_end] = other
                queue_end += 1
        queue_start += 1
    return queue_end <= search.max_component


@kernel
def _rebuild_pruned_graph(search: SearchState) -> None:
    clear_edges(search.pruned_graph)
    for i in range(len(search.extra_edges)):
        add_edge(search.pruned_graph, search.extra_edges[i, 0], search.extra_edges[i, 1])
    for child in range(len(search.parents)):
        if search.parent_counts[child]:
            _add_family_edges(search, child)
    search.is_pruned_graph_stale = False


@kernel
def _add_family_edges(search: SearchState, child: int) -> bool:
    """Join the classes in the family of `child` in the pruned graph, and return whether that added an edge."""
    parents = search.parents[child]
    has_new_edge = False
    for i in range(search.parent_counts[child]):
        has_new_edge |= _add_class_edge(search, parents[i], child)
        for j in range(i):
            has_new_edge |= _add_class_edge(search, parents[i], parents[j])
    return has_new_edge


@kernel
def _add_class_edge(search: SearchState, first_id: int, second_id: int) -> bool:
    first_index = search.class_indices[first_id]
    second_index = search.class_indices[second_id]
    if first_index < 0 or second_index < 0 or has_edge(search.pruned_graph, first_index, second_index):
        return False
    add_edge(search.pruned_graph, first_index, second_index)
    return True
