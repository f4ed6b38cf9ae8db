"""Sets of arcs, stored as arrays with one (parent, child) row per arc."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..inference.solver import Scope
from ..native import I64x2

Arc = tuple[int, int]
ParentsByChild = dict[int, tuple[int, ...]]  # maps a child to its sorted parents


def between(parents: Sequence[int], children: Sequence[int]) -> I64x2:
    """Return all arcs from `parents` to `children`, grouped by child and without self-loops.

    Parameters
    ----------
    parents, children
        Variable ids.

    Returns
    -------
    numpy.ndarray
        One (parent, child) row per arc.

    Examples
    --------
    >>> between([0, 1], [1, 2]).tolist()
    [[0, 1], [0, 2], [1, 2]]
    """
    arcs = np.empty((len(children), len(parents), 2), np.int64)
    arcs[:, :, 0] = parents
    arcs[:, :, 1] = np.reshape(children, (-1, 1))
    return arcs[arcs[:, :, 0] != arcs[:, :, 1]]


def among(nodes: Sequence[int]) -> I64x2:
    """Return all arcs between two of `nodes`, in both directions.

    Parameters
    ----------
    nodes
        Variable ids.

    Returns
    -------
    numpy.ndarray
        One (parent, child) row per arc.

    Examples
    --------
    >>> among([3, 5]).tolist()
    [[5, 3], [3, 5]]
    """
    return between(nodes, nodes)


def forward(order: Sequence[int]) -> I64x2:
    """Return all arcs from a node to a later node in `order`.

    Parameters
    ----------
    order
        Variable ids in topological order.

    Returns
    -------
    numpy.ndarray
        One (parent, child) row per arc.

    Examples
    --------
    >>> forward([2, 0, 1]).tolist()
    [[2, 0], [2, 1], [0, 1]]
    """
    index_pairs = np.transpose(np.triu_indices(len(order), 1))
    return np.array(order, np.int64)[index_pairs]


def to_arc_array(arcs: Any) -> I64x2:
    """Copy `arcs` into a new array, which has two columns even if it is empty."""
    return np.array(arcs, np.int64, order="C").reshape(-1, 2)


def to_padded_array(variable_sets: Iterable[Iterable[int]]) -> I64x2:
    """Return an array with one row for each of `variable_sets`, padded with -1."""
    rows = [list(variable_ids) for variable_ids in variable_sets]
    width = max(map(len, rows), default=0)
    array = np.full((len(rows), width), -1, np.int64)
    for row_index, row in enumerate(rows):
        array[row_index, : len(row)] = row
    return array


def get_scope_edges(scopes: Iterable[Scope]) -> set[Arc]:
    """Return the edges of the pruned graph: the pairs of classes that share one of `scopes`, lower id first."""
    return {edge for scope in scopes for edge in itertools.combinations(sorted(scope), 2)}
