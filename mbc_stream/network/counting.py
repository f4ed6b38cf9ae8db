"""Exact sizes of the MBC structure spaces (Bielza et al., 2011; Gil-Begue et al., 2021).

>>> dags(3), mbcs(2, 3), mbcs(2, 3, bridged=True), decomposable_mbcs(2, 3, 2)
(25, 4800, 1875, 18)
"""

from __future__ import annotations

import functools
from math import comb

MAX_NODES = 200
MAX_DECOMPOSABLE_NODES = 40  # classes and features together


@functools.cache
def dags(nodes: int) -> int:
    """Return the number of directed acyclic graphs on `nodes` labelled nodes.

    This is Robinson's formula: inclusion-exclusion over the nodes without parents.
    """
    _check_node_counts(MAX_NODES, nodes)
    if nodes == 0:
        return 1
    total = 0
    for non_root_count in range(nodes):  # Small graphs come first, so that the cache keeps the recursion shallow.
        root_count = nodes - non_root_count
        total += (
            (-1) ** (root_count + 1)
            * comb(nodes, root_count)
            * 2 ** (root_count * non_root_count)
            * dags(non_root_count)
        )
    return total


def bridges(classes: int, features: int) -> int:
    """Return the number of bridge subgraphs in which each of `classes` has a child and each of `features` a parent.

    This is inclusion-exclusion over the classes that may have children, of which each feature takes at least one.
    """
    _check_node_counts(MAX_NODES, classes, features)
    return sum(
        (-1) ** (classes - allowed_count) * comb(classes, allowed_count) * (2**allowed_count - 1) ** features
        for allowed_count in range(classes + 1)
    )


def mbcs(classes: int, features: int, bridged: bool = False) -> int:
    """Return the number of MBC graphs. With `bridged`, count only those whose bridge subgraph covers every node."""
    subgraphs = dags(classes) * dags(features)
    if bridged:
        return subgraphs * bridges(classes, features)
    return subgraphs * 2 ** (classes * features)


@functools.cache
def decomposable_mbcs(classes: int, features: int, components: int) -> int:
    """Return the number of bridged MBC graphs that have exactly `components` connected components."""
    _check_node_counts(MAX_DECOMPOSABLE_NODES, classes + features, classes, features, components)
    if not 1 <= components <= min(classes, features):
        return 0
    if components == 1:
        disconnected = sum(
            decomposable_mbcs(classes, features, component_count) for component_count in range(2, classes + 1)
        )
        return mbcs(classes, features, bridged=True) - disconnected

    total = 0
    for first_classes in range(1, classes):  # in the component that holds the first class
        for first_features in range(1, features):
            choices = comb(classes - 1, first_classes - 1) * comb(features, first_features)
            first_graphs = decomposable_mbcs(first_classes, first_features, 1)
            other_graphs = decomposable_mbcs(classes - first_classes, features - first_features, components - 1)
            total += choices * first_graphs * other_graphs
    return total


def _check_node_counts(max_count: int, *counts: int) -> None:
    for count in counts:
        if not 0 <= count <= max_count:
            raise ValueError(f"The number of nodes must be from 0 to {max_count}, got {count}.")
