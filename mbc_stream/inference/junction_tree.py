"""Exact inference on a junction tree, which is compiled to flat arrays so that message passing is a few loops.

Messages first go up the tree as maxima of logarithms (max-product), which finds the most probable labels. The sums
(sum-product) then work on each cell's distance from its maximum, so that no amount of evidence underflows.
"""

from __future__ import annotations

import math

import numpy as np

from ..native import F64, I32, I64, U32, Struct, entry_point, inline, kernel, require
from ..native.simd import exp_in_place
from ..network.triangulation import MAX_CLIQUE_SIZE, Triangulation, add_edge, clear_edges, triangulate
from .array_ops import (
    add_indexed,
    copy_into,
    fill_array,
    fill_blocks,
    invert_in_place,
    max_across_blocks,
    multiply_indexed,
    scale_blocks,
    subtract_from_blocks,
    sum_across_blocks,
    sum_within_blocks,
)
from .factors import Potentials, clamp_labels, get_scope_cell

_INITIAL_CLIQUE_CELLS = 16  # of a clique, in the first attempt at a tree
_PADDING_BYTES = 192  # between arrays that are read together. A power of two apart, they would share cache sets.


class JunctionTree(Struct):
    """One clique for each class, in elimination order, so that a clique comes before its parent.

    A clique's table runs over its own class, which changes slowest, and its separator: the classes that it shares with
    its parent. The tables of all cliques are concatenated, and so are those of the separators.

    A *pair* maps a cell of a clique to the cell that agrees with it in a smaller table. The pairs with the scopes of
    the potentials come first. Then come, for each clique, the pairs of its parent with its separator.
    """

    triangulation: Triangulation
    max_clique_cells: int  # the capacity of each clique
    clique_offsets: I64  # by clique: its first cell
    separator_offsets: I64  # by clique: its separator's first cell
    parents: I32  # by clique, or -1 for a root
    scope_pair_count: int  # the number of pairs with scopes
    message_offsets: I64  # by clique: the first pair of its parent with its separator
    clique_cells: U32  # by pair: the clique's cell
    projected_cells: U32  # by pair: the cell in the scope or separator
    strides: I64  # by class: scratch of `_add_cell_pairs`, which leaves it all zero
    log_values: F64  # by cell: the best log-score of its subtree, minus the maximum for its separator cell
    conditionals: F64  # by cell: the probability of its class's value given its separator
    beliefs: F64  # by cell: its posterior probability
    messages: F64  # by separator cell: scratch

    def ensure_capacity(self, potentials: Potentials, max_cells: int) -> JunctionTree:
        """Allocate capacity for any tree over the classes of `potentials` with cliques of at most `max_cells` cells."""
        class_count = len(potentials.class_sizes)
        if class_count != len(self.parents):
            self.triangulation = Triangulation(potentials.class_sizes)
            self.parents = np.empty(class_count, np.int32)
            self.clique_offsets = np.zeros(class_count + 1, np.int64)
            self.separator_offsets = np.zeros(class_count + 1, np.int64)
            self.message_offsets = np.zeros(class_count + 1, np.int64)
            self.strides = np.zeros(class_count, np.int64)
        self.triangulation.class_sizes = potentials.class_sizes
        self.max_clique_cells = max_cells

        cell_count = class_count * max_cells
        padded_cell_count = cell_count + _PADDING_BYTES // 8
        if padded_cell_count > len(self.log_values):
            self.log_values, self.conditionals, self.beliefs, self.messages = np.empty((4, padded_cell_count))
        pair_count = (class_count + len(potentials.cell_offsets)) * max_cells
        if pair_count > len(self.clique_cells):
            pair_capacity = 2 * pair_count + _PADDING_BYTES // 4  # A few more scopes then need no new arrays.
            self.clique_cells, self.projected_cells = np.empty((2, pair_capacity), np.uint32)
        return self


def build_junction_tree(tree: JunctionTree, potentials: Potentials, cell_limit: float = math.inf) -> bool:
    """Compile `tree`, and grow it until it fits. Return False if a clique would exceed `cell_limit` cells."""
    max_cells = _INITIAL_CLIQUE_CELLS
    while max_cells <= cell_limit:
        tree.ensure_capacity(potentials, max_cells)
        if _compile_tree_entry(tree, potentials):
            return True
        max_cells *= 4
    return False


@entry_point
def _compile_tree_entry(tree: JunctionTree, potentials: Potentials) -> bool:
    return compile_tree(tree, potentials)


@kernel
def compile_tree(tree: JunctionTree, potentials: Potentials) -> bool:
    """Lay out `tree` for the current scopes. Return whether its cliques fit in `tree.max_clique_cells`."""
    _build_interaction_graph(tree.triangulation, potentials)
    if not triangulate(tree.triangulation, MAX_CLIQUE_SIZE, tree.max_clique_cells):
        return False
    _compute_clique_offsets(tree)
    _map_scope_cells(tree, potentials)
    _map_separator_cells(tree)
    return True


@kernel
def _build_interaction_graph(graph: Triangulation, potentials: Potentials) -> None:
    """Fill `graph` with an edge between each two classes that share a scope."""
    clear_edges(graph)
    for scope in range(len(potentials.class_sizes), potentials.scope_count):
        first = potentials.member_offsets[scope]
        for i in range(first, potentials.member_offsets[scope + 1]):
            for j in range(first, i):
                add_edge(graph, potentials.members[i], potentials.members[j])


@kernel
def _compute_clique_offsets(tree: JunctionTree) -> None:
    graph = tree.triangulation
    for clique in range(len(tree.parents)):
        size = graph.class_sizes[graph.elimination_order[clique]]
        separator_cells = 1
        for i in range(graph.separator_sizes[clique]):
            separator_cells *= graph.class_sizes[graph.separators[clique, i]]
        start = tree.clique_offsets[clique]
        separator_start = tree.separator_offsets[clique]
        tree.clique_offsets[clique + 1] = start + size * separator_cells
        tree.separator_offsets[clique + 1] = separator_start + separator_cells


@kernel
def _map_scope_cells(tree: JunctionTree, potentials: Potentials) -> None:
    pair_count = 0
    # The scope of a single class needs no pairs, because its values are the blocks of its clique.
    for scope in range(len(potentials.class_sizes), potentials.scope_count):
        members = potentials.members[potentials.member_offsets[scope] : potentials.member_offsets[scope + 1]]
        clique = _find_covering_clique(tree, members)
        pair_count = _add_cell_pairs(tree, clique, members, potentials.cell_offsets[scope], pair_count)
    tree.scope_pair_count = pair_count


@kernel
def _map_separator_cells(tree: JunctionTree) -> None:
    """Choose each clique's parent, and pair the parent's cells with those of the clique's separator."""
    graph = tree.triangulation
    pair_count = tree.scope_pair_count
    for clique in range(len(tree.parents)):
        tree.message_offsets[clique] = pair_count
        members = graph.separators[clique][: graph.separator_sizes[clique]]
        if len(members):
            tree.parents[clique] = _find_covering_clique(tree, members)
            pair_count = _add_cell_pairs(
                tree, tree.parents[clique], members, tree.separator_offsets[clique], pair_count
            )
        else:
            tree.parents[clique] = -1
    tree.message_offsets[len(tree.parents)] = pair_count


@kernel
def _find_covering_clique(tree: JunctionTree, members: I32) -> int:
    """Return a clique that holds all `members`: that of the member which is eliminated first."""
    clique = len(tree.parents)
    for i in range(len(members)):
        clique = min(clique, tree.triangulation.elimination_ranks[members[i]])
    return clique


@kernel
def _add_cell_pairs(tree: JunctionTree, clique: int, members: I32, table_start: int, first_pair: int) -> int:
    """Pair each cell of `clique` with its cell in a table over `members`. Return the index of the next free pair."""
    graph = tree.triangulation
    stride = 1
    for i in range(len(members) - 1, -1, -1):
        tree.strides[members[i]] = stride
        stride *= graph.class_sizes[members[i]]

    tree.projected_cells[first_pair] = table_start
    cell_count = 1
    for i in range(graph.separator_sizes[clique] - 1, -1, -1):
        cell_count = _add_axis(tree, graph.separators[clique, i], first_pair, cell_count)
    cell_count = _add_axis(tree, graph.elimination_order[clique], first_pair, cell_count)

    for offset in range(cell_count):
        tree.clique_cells[first_pair + offset] = tree.clique_offsets[clique] + offset
    return first_pair + cell_count


@inline
def _add_axis(tree: JunctionTree, class_index: int, first_pair: int, cell_count: int) -> int:
    """Repeat `cell_count` pairs from `first_pair` for each further value of a class, and return their new count.

    Each repetition lies one stride further in the smaller table. The stride is 0 if that table lacks the class.
    """
    projected_cells = tree.projected_cells
    size = tree.triangulation.class_sizes[class_index]
    stride = tree.strides[class_index]
    for pair in range(first_pair + cell_count, first_pair + cell_count * size):
        projected_cells[pair] = projected_cells[pair - cell_count] + stride
    tree.strides[class_index] = 0
    return cell_count * size


@kernel
def run_max_product(tree: JunctionTree, potentials: Potentials) -> None:
    """Add the potentials to the cliques, and pass maxima up the tree."""
    clique_count = len(tree.parents)
    offsets = tree.clique_offsets
    pair_offsets = tree.message_offsets
    log_values = tree.log_values[: offsets[clique_count]]
    maxima = tree.messages[: tree.separator_offsets[clique_count]]
    fill_array(maxima, -np.inf)

    for clique in range(clique_count):
        class_index = tree.triangulation.elimination_order[clique]
        class_log_values = _get_segment(potentials.log_values, potentials.cell_offsets, class_index)
        fill_blocks(_get_segment(log_values, offsets, clique), class_log_values, count_separator_cells(tree, clique))
    add_indexed(log_values, tree.clique_cells, potentials.log_values, tree.projected_cells, 0, tree.scope_pair_count)
    for clique in range(clique_count):
        table = _get_segment(log_values, offsets, clique)
        clique_maxima = _get_segment(maxima, tree.separator_offsets, clique)
        max_across_blocks(clique_maxima, table)
        subtract_from_blocks(table, clique_maxima)
        start = pair_offsets[clique]
        stop = pair_offsets[clique + 1]
        add_indexed(log_values, tree.clique_cells, maxima, tree.projected_cells, start, stop)


@inline
def decode_map_labels(tree: JunctionTree, labels: I32) -> None:
    """Fill `labels` with the MAP assignment, after `run_max_product`. Ties go to the value that was seen first."""
    backtrack_labels(tree, labels, len(tree.parents))


@kernel
def backtrack_labels(tree: JunctionTree, labels: I32, clique_count: int) -> None:
    """Set the `labels` of the first `clique_count` cliques to their best values, given the other labels.

    `run_max_product` must have run.
    """
    graph = tree.triangulation
    for clique in range(clique_count - 1, -1, -1):
        class_index = graph.elimination_order[clique]
        last_code = graph.class_sizes[class_index] - 1
        stride = count_separator_cells(tree, clique)
        labels[class_index] = 0
        cell = get_clique_cell(tree, clique, labels)
        code = 0
        while code < last_code and tree.log_values[cell] < 0:  # The best cell has the log-value 0.
            code += 1
            cell += stride
        labels[class_index] = code


@kernel
def run_sum_product(tree: JunctionTree, potentials: Potentials) -> None:
    """Pass sums up and down the tree, and fill `potentials.beliefs`. `run_max_product` must have run."""
    _collect_messages(tree)
    _distribute_messages(tree)
    fill_array(potentials.beliefs[: potentials.cell_offsets[potentials.scope_count]], 0.0)
    for clique in range(len(tree.parents)):
        class_index = tree.triangulation.elimination_order[clique]
        marginal = _get_segment(potentials.beliefs, potentials.cell_offsets, class_index)
        clique_beliefs = _get_segment(tree.beliefs, tree.clique_offsets, clique)
        sum_within_blocks(marginal, clique_beliefs, count_separator_cells(tree, clique))
    add_indexed(potentials.beliefs, tree.projected_cells, tree.beliefs, tree.clique_cells, 0, tree.scope_pair_count)


@inline
def _collect_messages(tree: JunctionTree) -> None:
    """Fill the conditionals: multiply each clique by its children's sums, and divide it by its own."""
    clique_count = len(tree.parents)
    offsets = tree.clique_offsets
    pair_offsets = tree.message_offsets
    conditionals = tree.conditionals[: offsets[clique_count]]
    sums = tree.messages[: tree.separator_offsets[clique_count]]
    copy_into(conditionals, tree.log_values[: len(conditionals)])
    exp_in_place(conditionals)
    fill_array(sums, 0.0)

    for clique in range(clique_count):
        table = _get_segment(conditionals, offsets, clique)
        clique_sums = _get_segment(sums, tree.separator_offsets, clique)
        sum_across_blocks(clique_sums, table)
        scale = 1 / clique_sums[0]  # Unscaled, sums would grow with the number of classes below.
        start = pair_offsets[clique]
        stop = pair_offsets[clique + 1]
        multiply_indexed(conditionals, tree.clique_cells, sums, tree.projected_cells, scale, start, stop)
        invert_in_place(clique_sums)
        scale_blocks(table, table, clique_sums)


@inline
def _distribute_messages(tree: JunctionTree) -> None:
    """Fill the cliques' beliefs: each is a conditional times the marginal of its separator, which the parent gives."""
    clique_count = len(tree.parents)
    offsets = tree.clique_offsets
    pair_offsets = tree.message_offsets
    marginals = tree.messages[: tree.separator_offsets[clique_count]]
    fill_array(marginals, 0.0)

    for clique in range(clique_count - 1, -1, -1):
        if tree.parents[clique] < 0:
            marginals[tree.separator_offsets[clique]] = 1.0  # A root's separator is empty, and so has one cell.
        else:
            start = pair_offsets[clique]
            stop = pair_offsets[clique + 1]
            add_indexed(marginals, tree.projected_cells, tree.beliefs, tree.clique_cells, start, stop)
        separator_marginals = _get_segment(marginals, tree.separator_offsets, clique)
        conditionals = _get_segment(tree.conditionals, offsets, clique)
        scale_blocks(_get_segment(tree.beliefs, offsets, clique), conditionals, separator_marginals)


@inline
def count_separator_cells(tree: JunctionTree, clique: int) -> int:
    return tree.separator_offsets[clique + 1] - tree.separator_offsets[clique]


@inline
def _get_segment(cells: F64, offsets: I64, index: int) -> F64:
    return cells[offsets[index] : offsets[index + 1]]


@kernel
def compute_probability(tree: JunctionTree, labels: I32, min_probability: float) -> float:
    """Return the probability of `labels` after `run_sum_product`, or 0 once it falls below `min_probability`."""
    probability = 1.0
    for clique in range(len(labels)):
        probability *= tree.conditionals[get_clique_cell(tree, clique, labels)]
        if probability < min_probability:
            return 0.0
    return probability


@kernel
def compute_log_probability(tree: JunctionTree, labels: I32) -> float:
    """Return the log-probability of `labels` after `run_sum_product`. It does not underflow with many classes."""
    total = 0.0
    for clique in range(len(labels)):
        total += math.log(tree.conditionals[get_clique_cell(tree, clique, labels)])
    return total


@inline
def get_clique_cell(tree: JunctionTree, clique: int, labels: I32) -> int:
    """Return the cell of `clique` that agrees with `labels`."""
    graph = tree.triangulation
    offset = labels[graph.elimination_order[clique]]
    for i in range(graph.separator_sizes[clique]):
        member = graph.separators[clique, i]
        offset = offset * graph.class_sizes[member] + labels[member]
    return tree.clique_offsets[clique] + offset


@kernel
def compute_gradients(tree: JunctionTree, potentials: Potentials, labels: I32, is_complete: bool) -> None:
    """Fill `potentials.gradients` with the gradient of the log-probability of `labels`, after `run_sum_product`.

    Unless `is_complete`, this takes another pass with the known labels clamped, which overwrites the log-values and
    beliefs of the row.
    """
    gradients = potentials.gradients[: potentials.cell_offsets[potentials.fixed_scope_count]]
    beliefs = potentials.beliefs
    require(len(gradients) <= len(beliefs))  # This lets the compiler drop the checks from the loops over cells.
    for cell in range(len(gradients)):
        gradients[cell] = -beliefs[cell]
    if is_complete:
        for scope in range(potentials.fixed_scope_count):
            gradients[get_scope_cell(potentials, scope, labels)] += 1
        return
    clamp_labels(potentials, labels)
    run_max_product(tree, potentials)
    run_sum_product(tree, potentials)
    for cell in range(len(gradients)):
        gradients[cell] += beliefs[cell]
