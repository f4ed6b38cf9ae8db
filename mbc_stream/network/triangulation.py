"""Greedy minimum-weight triangulation of the pruned graph, in which two classes are adjacent if they share a factor."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from ..native import F64, I32, I32x2, I64x2, Struct, entry_point, inline, kernel
from ..native.simd import count_trailing_zeros

MAX_CLIQUE_SIZE = 30  # classes


class Triangulation(Struct):
    """A graph over class indices. Eliminating a class connects its remaining neighbours, which form its clique with it.

    A set of classes is a row of 64-bit words, in which class `a` is bit `a & 63` of word `a >> 6`.
    """

    class_sizes: I32  # by class: its number of values
    adjacency: I64x2  # by class: the set of itself and its neighbours
    remaining_adjacency: I64x2  # the same during elimination, with the added edges and without the eliminated classes
    elimination_costs: F64  # by class: the cells of its clique if it were eliminated next, or infinity once it is
    # Entry i holds the cheaper class of entries 2i and 2i + 1. The second half holds the classes themselves.
    tournament_tree: I32
    elimination_order: I32  # by rank: the class, in order of elimination
    elimination_ranks: I32  # by class: its index in `elimination_order`
    separators: I32x2  # by rank: the class's neighbours when it was eliminated
    separator_sizes: I32  # by rank: the number of those neighbours

    def __init__(self, class_sizes: I32) -> None:
        class_count = len(class_sizes)
        word_count = class_count // 64 + 1
        self.class_sizes = class_sizes
        self.adjacency = np.zeros((class_count, word_count), np.int64)
        self.remaining_adjacency = np.zeros((class_count, word_count), np.int64)
        leaf_count = 1 << class_count.bit_length()
        self.elimination_costs = np.full(leaf_count, np.inf)
        self.tournament_tree = np.arange(-leaf_count, leaf_count, dtype=np.int32)
        self.elimination_order = np.empty(class_count, np.int32)
        self.elimination_ranks = np.empty(class_count, np.int32)
        self.separators = np.empty((class_count, MAX_CLIQUE_SIZE), np.int32)
        self.separator_sizes = np.empty(class_count, np.int32)


def fits_clique_limits(class_sizes: I32, scopes: Iterable[Sequence[int]], max_classes: int, max_cells: int) -> bool:
    """Return whether the graph that connects the members of each of `scopes` triangulates within the limits."""
    edges = [edge for scope in scopes for edge in itertools.combinations(scope, 2)]
    edge_array = np.array(edges, np.int64).reshape(-1, 2)
    return _fits_clique_limits_entry(Triangulation(class_sizes), edge_array, int(max_classes), int(max_cells))


@entry_point
def _fits_clique_limits_entry(graph: Triangulation, edges: I64x2, max_classes: int, max_cells: int) -> bool:
    clear_edges(graph)
    for i in range(len(edges)):
        add_edge(graph, edges[i, 0], edges[i, 1])
    return triangulate(graph, max_classes, max_cells)


@kernel
def clear_edges(graph: Triangulation) -> None:
    """Remove all edges."""
    for node in range(len(graph.class_sizes)):
        for word in range(graph.adjacency.shape[1]):
            graph.adjacency[node, word] = 0
        graph.adjacency[node, node >> 6] = 1 << (node & 63)


@inline
def add_edge(graph: Triangulation, a: int, b: int) -> None:
    graph.adjacency[a, b >> 6] |= 1 << (b & 63)
    graph.adjacency[b, a >> 6] |= 1 << (a & 63)


@inline
def has_edge(graph: Triangulation, a: int, b: int) -> bool:
    return (graph.adjacency[a, b >> 6] >> (b & 63)) & 1 == 1


@kernel
def triangulate(graph: Triangulation, max_classes: int, max_cells: int) -> bool:
    """Repeatedly eliminate the class with the smallest clique. Return whether all cliques are within the limits."""
    class_count, word_count = graph.adjacency.shape
    costs = graph.elimination_costs
    for node in range(class_count):
        for word in range(word_count):
            graph.remaining_adjacency[node, word] = graph.adjacency[node, word]
        costs[node] = _count_clique_cells(graph, node)
    for index in range(len(costs) - 1, 0, -1):
        _update_tournament_node(graph, index)

    max_neighbours = min(max_classes, MAX_CLIQUE_SIZE) - 1
    for rank in range(class_count):
        cheapest = graph.tournament_tree[1]
        if costs[cheapest] > max_cells or not _eliminate_node(graph, cheapest, rank, max_neighbours):
            return False
    return True


@inline
def _update_tournament_node(graph: Triangulation, index: int) -> None:
    """Set entry `index` to the cheaper class of its two children. A tie goes to the lower class index."""
    left = graph.tournament_tree[2 * index]
    right = graph.tournament_tree[2 * index + 1]
    graph.tournament_tree[index] = right if graph.elimination_costs[right] < graph.elimination_costs[left] else left


@kernel
def _set_elimination_cost(graph: Triangulation, node: int, cost: float) -> None:
    graph.elimination_costs[node] = cost
    index = (len(graph.elimination_costs) + node) >> 1
    while index:
        _update_tournament_node(graph, index)
        index >>= 1


@inline
def _eliminate_node(graph: Triangulation, node: int, rank: int, max_neighbours: int) -> bool:
    """Record the clique of `node` and connect its neighbours. Return False if they exceed `max_neighbours`."""
    remaining = graph.remaining_adjacency
    word_count = remaining.shape[1]
    node_word = node >> 6
    node_bit = 1 << (node & 63)
    graph.elimination_order[rank] = node
    graph.elimination_ranks[node] = rank
    _set_elimination_cost(graph, node, np.inf)
    remaining[node, node_word] ^= node_bit

    count = 0
    for word in range(word_count):
        bits = remaining[node, word]
        while bits:
            if count >= max_neighbours:
                return False
            neighbour = 64 * word + count_trailing_zeros(bits)
            bits &= bits - 1  # clears the lowest bit
            for other in range(word_count):
                remaining[neighbour, other] |= remaining[node, other]
            remaining[neighbour, node_word] ^= node_bit
            _set_elimination_cost(graph, neighbour, _count_clique_cells(graph, neighbour))
            graph.separators[rank, count] = neighbour
            count += 1
    graph.separator_sizes[rank] = count
    return True


@kernel
def _count_clique_cells(graph: Triangulation, node: int) -> float:
    """Return the table size of `node` and its remaining neighbours, as a float: an integer could overflow."""
    cell_count = 1.0
    for word in range(graph.remaining_adjacency.shape[1]):
        bits = graph.remaining_adjacency[node, word]
        while bits:
            cell_count *= graph.class_sizes[64 * word + count_trailing_zeros(bits)]
            bits &= bits - 1
    return cell_count
