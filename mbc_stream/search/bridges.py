"""Algorithms that choose the bridge subgraph, which consists of the arcs from classes to features."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..inference.solver import Scope
from .arcs import between, to_padded_array
from .graph import Graph
from .scores import MIN_GAIN, argsort_descending

MAX_BRIDGE_CELLS = 1 << 25  # summed over all tables of a full bridge
_MAX_CANDIDATE_CLASSES = 8  # A feature's parent sets are drawn from this many of its highest-gain classes.
_WORK_PER_PARENT_SET = 8000  # the Python overhead of scoring one parent set


class ParentSet(NamedTuple):
    """A set of additional class parents for one feature, and the feature's score with them."""

    score: float
    classes: Scope


def check_single_clique(graph: Graph) -> None:
    """Raise a ValueError unless all classes of `graph` fit in one clique within the learner's limits."""
    learner = graph.learner
    class_count = len(graph.classes)
    vector_count = _count_label_vectors(graph)
    required_limits = {"max_clique": class_count, "max_parents": class_count, "max_clique_cells": vector_count}
    exceeded = [
        f"{name}={getattr(learner, name):,}"
        for name, required_limit in required_limits.items()
        if required_limit > getattr(learner, name)
    ]
    if exceeded:
        raise ValueError(
            f"{type(learner).__name__} joins all classes in one clique, and {class_count:,} classes with "
            f"{vector_count:.3g} label vectors exceed {' and '.join(exceeded)}. "
            "Raise these limits, or choose a learner such as Hiton."
        )


def add_full_bridge(graph: Graph, features: Sequence[int]) -> None:
    """Make every class a parent of each of `features`."""
    check_single_clique(graph)
    cell_counts = _count_label_vectors(graph) * graph.sample.size[list(features)].astype(float)
    if cell_counts.max(initial=0) > graph.learner.max_table:
        raise ValueError(
            f"A full bridge needs {cell_counts.max():,.0f} cells in one table, which exceeds "
            f"max_table={graph.learner.max_table:,}. Raise max_table, or choose another learner."
        )
    if cell_counts.sum() > MAX_BRIDGE_CELLS:
        raise ValueError(
            f"A full bridge needs {cell_counts.sum():,.0f} cells in total, but the limit is {MAX_BRIDGE_CELLS:,}. "
            f"Lower max_features={graph.learner.max_features:,}, or choose another learner."
        )
    graph.add_arcs(between(graph.classes, features))


def add_best_class_parents(graph: Graph, max_class_count: int) -> None:
    """Give each feature its best set of at most `max_class_count` class parents that fits the limits."""
    for feature in graph.iter_features_within_budget():
        original_family = graph.get_families([feature])
        for parent_set in find_class_parent_sets(graph, feature, max_class_count):
            if all(graph.add(parent, feature) for parent in parent_set.classes):
                break
            graph.set_families(original_family)


def find_class_parent_sets(graph: Graph, feature: int, max_class_count: int) -> list[ParentSet]:
    """Return the sets of additional class parents for `feature` that outscore all of their subsets, best first.

    A set has at most `max_class_count` classes. No other set can be part of an optimal bridge, because one of its
    subsets scores as well and joins fewer classes.
    """
    current_parents = graph.get_parents(feature)
    parent_sets = _list_feasible_parent_sets(graph, feature, max_class_count)
    families = to_padded_array(current_parents + classes for classes in parent_sets)
    scores = graph.search_state.score.score_parent_sets(feature, families).tolist()

    graph.budget.record_work(_WORK_PER_PARENT_SET * len(parent_sets))
    undominated = []
    best_score_by_set: dict[Scope, float] = {}  # the maximum over the set and all of its subsets
    for classes, score in zip(parent_sets, scores, strict=True):
        subsets = [classes[:i] + classes[i + 1 :] for i in range(len(classes))]
        best_subset_score = max((best_score_by_set[subset] for subset in subsets), default=-math.inf)
        best_score_by_set[classes] = max(score, best_subset_score)
        if score > best_subset_score + MIN_GAIN:
            undominated.append(ParentSet(score, classes))
    return sorted(undominated, reverse=True)


def _list_feasible_parent_sets(graph: Graph, feature: int, max_class_count: int) -> list[Scope]:
    """Return the sets of high-gain classes that `feature` can add within the limits, by increasing size from 0."""
    current_parents = graph.get_parents(feature)
    gains = graph.compute_gains(graph.classes, feature)
    best_indices = argsort_descending(gains)[:_MAX_CANDIDATE_CLASSES]
    candidates = sorted(graph.classes[i] for i in best_indices if gains[i] > -np.inf)
    sizes = graph.sample.size.tolist()
    max_set_size = min(max_class_count, graph.learner.max_parents - len(current_parents))
    parent_sets: list[Scope] = [()]
    for set_size in range(1, max_set_size + 1):
        for classes in itertools.combinations(candidates, set_size):
            cell_count = math.prod(sizes[member] for member in (*current_parents, *classes, feature))
            if cell_count <= graph.learner.max_table:
                parent_sets.append(classes)
    return parent_sets


def _count_label_vectors(graph: Graph) -> int:
    return math.prod(graph.sample.size[graph.classes].tolist())
