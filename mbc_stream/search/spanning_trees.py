"""Maximum spanning trees, forests and polytrees over some nodes of a graph, given the parents that those have.

A gain matrix is indexed by parent and child, both as indices into the list of nodes.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ..native import F64x2
from ..preprocessing.independence import compute_critical_z_score, run_g2_tests
from .arcs import Arc, to_padded_array
from .graph import Graph
from .scores import argsort_above

_WEIGHT_SCALE = 1e6  # Weights are rounded to integers, so that no rounding error breaks a tie.
AdjacencyLists = dict[int, list[int]]


def add_spanning_tree(graph: Graph, nodes: Sequence[int], is_forest: bool = False) -> None:
    """Add the directed tree over `nodes` with the highest gain. If `is_forest`, omit the arcs without gain."""
    gains = _compute_gain_matrix(graph, nodes)
    is_required = np.isposinf(gains)
    gains[is_required.any(axis=0) & ~is_required] = -np.inf  # A node with a required parent gets no other.

    # A maximum branching skips arcs of negative weight. For a tree, a bonus makes every weight positive.
    bonus = 0 if is_forest else len(nodes) * _compute_finite_bound(gains)
    weights = np.round(_WEIGHT_SCALE * (_clip_infinities(gains) + bonus))
    arcs = find_maximum_branching(np.where(gains + bonus > 0, weights, -np.inf))
    graph.add_arcs(sorted((nodes[parent], nodes[child]) for parent, child in arcs))


def add_polytree(graph: Graph, nodes: Sequence[int], alpha: float) -> None:
    """Add the maximum spanning tree over `nodes`, oriented by tests at level `alpha` (Rebane and Pearl, 1987)."""
    neighbors: AdjacencyLists = {node: [] for node in nodes}
    for first, second in _find_maximum_spanning_tree(_compute_gain_matrix(graph, nodes)):
        neighbors[nodes[first]].append(nodes[second])
        neighbors[nodes[second]].append(nodes[first])

    # The remaining edges point away from the nodes that already have parents, so that they make no further colliders.
    roots = [child for parent, child in sorted(graph.required) if parent in neighbors and child in neighbors]
    for first, second, collider in _find_colliders(graph, neighbors, alpha):
        _orient_edge(graph, first, collider)
        _orient_edge(graph, second, collider)
        roots.append(collider)
    _orient_edges_from_roots(graph, [*roots, *nodes], neighbors)


def find_maximum_branching(weights: F64x2) -> list[Arc]:
    """Return the maximum-weight acyclic set of arcs that gives no node two parents (Chu and Liu; Edmonds).

    `weights` is a dense matrix by parent and child. Each group of nodes takes its heaviest incoming arc, and groups
    whose arcs close a cycle are contracted into one. networkx's implementation takes seconds for 300 nodes.

    >>> find_maximum_branching(np.array([[0.0, 5, 1], [6, 0, 1], [4, -1, 0]]))
    [(0, 1), (2, 0)]
    """
    node_count = len(weights)
    # By parent and group: the weight of the best arc, and its child. The last row means "no parent".
    weights = np.vstack([np.where(np.eye(node_count) > 0, -np.inf, weights), np.zeros(node_count)])
    children = np.tile(np.arange(node_count), (node_count + 1, 1))
    group_by_node = np.arange(node_count + 1)
    is_finished = group_by_node == node_count
    arc_by_group: dict[int, Arc] = {}
    merges = []
    for start in range(node_count):
        path: list[int] = []
        group = int(group_by_node[start])
        while not is_finished[group]:
            if group in path:
                cycle = path[path.index(group) :]
                del path[-len(cycle) :]
                merges.append((group, {member: arc_by_group[member] for member in cycle}, group_by_node.copy()))
                # An arc into the cycle replaces the one that its member has now.
                gains = weights[:, cycle] - weights[:, cycle].max(axis=0)
                children[:, group] = children[:, cycle][np.arange(node_count + 1), gains.argmax(axis=1)]
                group_by_node[np.isin(group_by_node, cycle)] = group
                weights[:, group] = np.where(group_by_node == group, -np.inf, gains.max(axis=1))
            parent = int(weights[:, group].argmax())
            arc_by_group[group] = (parent, int(children[parent, group]))
            path.append(group)
            group = int(group_by_node[parent])
        is_finished[path] = True

    for group, cycle_arcs, earlier_group_by_node in reversed(merges):
        entering_arc = arc_by_group[group]
        arc_by_group |= cycle_arcs
        arc_by_group[int(earlier_group_by_node[entering_arc[1]])] = entering_arc
    return sorted(arc for arc in arc_by_group.values() if arc[0] < node_count)


def _find_colliders(graph: Graph, neighbors: AdjacencyLists, alpha: float) -> list[tuple[int, int, int]]:
    """Return the triples (first, second, middle) that are colliders at significance level `alpha`, strongest first.

    In a collider, two neighbors of the middle node are independent, but dependent given that node. Both tests also
    condition on the class parents of the three nodes, other than the tree's own nodes.
    """
    triples = [
        (first, second, middle)
        for middle, adjacent in neighbors.items()
        for first, second in itertools.combinations(adjacent, 2)
    ]
    if not triples:
        return []
    external_parents = {node: set(graph.get_class_parents(node)) - neighbors.keys() for node in neighbors}
    conditioning_sets = to_padded_array(
        external_parents[first] | external_parents[second] | external_parents[middle]
        for first, second, middle in triples
    )
    pairs = np.array(triples)[:, :2]
    middles = np.array(triples)[:, 2]
    without_middle = run_g2_tests(graph.sample, pairs, conditioning_sets).z_scores
    with_middle = run_g2_tests(graph.sample, pairs, np.column_stack([conditioning_sets, middles])).z_scores
    threshold = compute_critical_z_score(alpha)
    return [triples[i] for i in argsort_above(with_middle, threshold) if without_middle[i] <= threshold]


def _orient_edges_from_roots(graph: Graph, roots: list[int], neighbors: AdjacencyLists) -> None:
    """Orient the edges in `neighbors` by breadth-first search from each of `roots` in turn."""
    visited: set[int] = set()
    for root in roots:
        queue = [root]
        for node in queue:  # The queue grows during the iteration.
            visited.add(node)
            for other in neighbors[node]:
                if other not in visited and other not in graph.get_parents(node):
                    _orient_edge(graph, node, other)
                    queue.append(other)


def _orient_edge(graph: Graph, parent: int, child: int) -> None:
    """Add `parent` -> `child`, or its reverse if it is illegal. An edge that is already oriented is unchanged."""
    if child in graph.get_parents(parent):
        return
    if not graph.add(parent, child):
        graph.add(child, parent)


def _compute_gain_matrix(graph: Graph, nodes: Sequence[int]) -> F64x2:
    """Return the gain of each arc among `nodes`. An arc that is already present is required, and gains infinity."""
    gains = np.empty((len(nodes), len(nodes)))
    for column, child in enumerate(nodes):
        gains[:, column] = graph.compute_gains(nodes, child)
        gains[np.isin(nodes, graph.get_parents(child)), column] = np.inf
    return gains


def _compute_finite_bound(gains: F64x2) -> float:
    """Return a number above the magnitude of every finite element of `gains`."""
    return 1 + abs(gains[np.isfinite(gains)]).max(initial=0)


def _clip_infinities(gains: F64x2) -> F64x2:
    """Replace each infinity in `gains` by a number that outweighs the sum of the finite gains of any tree."""
    bound = (1 + len(gains)) * _compute_finite_bound(gains)
    return gains.clip(-bound, bound * (1 + len(gains)))


def _find_maximum_spanning_tree(gains: F64x2) -> list[Arc]:
    """Return the edges of the maximum spanning tree (Chow and Liu), or of a forest if `gains` excludes some pairs."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    edge_gains = np.maximum(gains, gains.T)
    finite_gains = _clip_infinities(edge_gains)
    costs = 1 + finite_gains.max(initial=0) - finite_gains  # positive, because SciPy reads 0 as "no edge"
    costs = np.triu(np.where(edge_gains > -np.inf, costs, 0), 1)
    if not costs.any():
        return []
    return [(first, second) for first, second in np.transpose(minimum_spanning_tree(costs).nonzero()).tolist()]
