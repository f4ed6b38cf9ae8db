"""Markov blanket discovery with HITON, and the extension of a network beyond its blankets.

HITON finds a variable's neighbors (its parents and children) and its spouses by conditional independence tests. Ties go
to the variable with the lower id.

A test cannot distinguish a feature that is conditionally independent of a class from one that adds a little
information. Among many similar features, the blankets therefore keep only a few, although the rest are jointly much
more informative. `extend_bridge` adds arcs to those.

References
----------
Aliferis et al. (2010). Local causal and Markov blanket induction for causal discovery and feature selection.
"""

from __future__ import annotations

import itertools

import numpy as np

from ..native import F64, I32, I64, I32x2, I64x2, Struct, entry_point, kernel
from ..preprocessing.independence import (
    DETERMINISTIC_ENTROPY_FRACTION,
    compute_critical_z_score,
    compute_dependence,
    compute_relevance_by_class,
    is_independent,
    run_g2_tests,
)
from ..preprocessing.sample import MAX_JOINT_VARIABLES, Sample
from .arcs import among, between, forward
from .hill_climbing import STEP_START, UNLIMITED_MOVES, add_candidate_arcs, is_arc_fixed, run_hill_climbing
from .scores import select_significant_arcs, sort_by_relevance
from .search_state import SearchState, find_variable_index, try_move

_NOT_SEARCHED = -1


class MarkovBlanketFinder(Struct):
    """Computes each variable's neighbors on first use, and caches them."""

    sample: Sample
    critical_value: float  # A dependence above this is significant.
    max_conditioning_size: int
    max_neighbors: int  # per class, and half as many per feature. Twice as many candidates are tested.
    feature_neighbor_pool: I32  # the variables that may be a feature's neighbors
    tentative_neighbors: I32x2  # by variable: a superset of its neighbors, strongest first
    tentative_counts: I32  # by variable, or _NOT_SEARCHED
    neighbors: I32x2  # by variable
    neighbor_counts: I32  # by variable, or _NOT_SEARCHED

    # Scratch buffers
    candidates: I32  # the variables that depend most on one target
    candidate_strengths: F64  # by candidate: its dependence on the target
    conditioning_set: I32  # the set that a test conditions on
    subset_indices: I32  # by member of `conditioning_set`: its index in the pool that it is drawn from

    def __init__(
        self, sample: Sample, alpha: float, max_conditioning_size: int, max_neighbors: int, neighbor_pool: I32
    ) -> None:
        variable_count = len(sample.size)
        self.sample = sample
        self.critical_value = compute_critical_z_score(alpha)
        # A spouse test also counts the tested pair and their common child.
        self.max_conditioning_size = min(max_conditioning_size, MAX_JOINT_VARIABLES - 3)
        self.max_neighbors = max_neighbors
        self.feature_neighbor_pool = neighbor_pool

        width = min(max_neighbors, variable_count)
        self.tentative_neighbors = np.empty((variable_count, width), np.int32)
        self.tentative_counts = np.full(variable_count, _NOT_SEARCHED, np.int32)
        self.neighbors = np.empty((variable_count, width), np.int32)
        self.neighbor_counts = np.full(variable_count, _NOT_SEARCHED, np.int32)

        self.candidates = np.empty(min(2 * max_neighbors, variable_count), np.int32)
        self.candidate_strengths = np.empty(len(self.candidates))
        self.conditioning_set = np.empty(MAX_JOINT_VARIABLES, np.int32)
        self.subset_indices = np.empty(MAX_JOINT_VARIABLES, np.int32)


@kernel
def get_neighbors(finder: MarkovBlanketFinder, target: int) -> I32:
    count = find_neighbors(finder, target)
    return finder.neighbors[target][:count]


@kernel
def find_neighbors(finder: MarkovBlanketFinder, target: int) -> int:
    """Compute `finder.neighbors[target]` unless it is cached, and return the number of neighbors.

    The search from `target` can keep a descendant that only the descendant's own neighbors separate from `target`, so
    each tentative neighbor is also checked from its own side.
    """
    if finder.neighbor_counts[target] == _NOT_SEARCHED:
        members = get_tentative_neighbors(finder, target)
        count = 0
        for i in range(len(members)):
            pool = get_tentative_neighbors(finder, members[i])
            is_mutual = find_variable_index(pool, len(pool), target) >= 0
            if is_mutual or not _is_separated_by_stronger_variable(finder, target, members[i], pool):
                finder.neighbors[target, count] = members[i]
                count += 1
        finder.neighbor_counts[target] = count
    return finder.neighbor_counts[target]


@kernel
def is_in_blanket(finder: MarkovBlanketFinder, target: int, child: int, other: int) -> bool:
    """Return whether `other` is in the Markov blanket of `target`, given that both are neighbors of `child`.

    `other` is a spouse if a set that separates it from `target` no longer does so once `child` is added.
    """
    if other == target:
        return False
    neighbors = get_neighbors(finder, target)
    if find_variable_index(neighbors, len(neighbors), other) >= 0:
        return True

    conditioning_set = finder.conditioning_set
    set_size = 0
    if compute_dependence(finder.sample, target, other, conditioning_set[:0]) > finder.critical_value:
        other_neighbors = get_tentative_neighbors(finder, other)
        set_size = _find_separating_set(finder, target, other, get_tentative_neighbors(finder, target), -1)
        if set_size < 0:
            set_size = _find_separating_set(finder, other, target, other_neighbors, -1)
        if set_size < 0:  # No set separates them, so only the search limits kept them from being neighbors.
            return True
    if find_variable_index(conditioning_set, set_size, child) >= 0:
        return False
    conditioning_set[set_size] = child
    return not is_independent(finder.sample, target, other, conditioning_set[: set_size + 1], finder.critical_value)


@kernel
def get_tentative_neighbors(finder: MarkovBlanketFinder, target: int) -> I32:
    """Return a superset of the neighbors of `target`, computed by semi-interleaved HITON-PC on first use."""
    members = finder.tentative_neighbors[target]
    if finder.tentative_counts[target] == _NOT_SEARCHED:
        is_class = finder.sample.position[target] >= 0
        max_count = finder.max_neighbors if is_class else finder.max_neighbors // 2

        # Forward phase: add the candidates, strongest first, unless the members so far separate them from the target.
        count = 0
        for i in range(_rank_candidates(finder, target, 2 * max_count)):
            candidate = finder.candidates[i]
            if count < max_count and _find_separating_set(finder, target, candidate, members[:count], -1) < 0:
                members[count] = candidate
                count += 1

        # Backward phase: remove each member that is separated by a set that includes a later member.
        for i in range(count - 2, -1, -1):
            if _find_separating_set(finder, target, members[i], members[:count], i) >= 0:
                count -= 1
                for j in range(i, count):
                    members[j] = members[j + 1]
        finder.tentative_counts[target] = count
    return members[: finder.tentative_counts[target]]


@kernel
def find_most_dependent(finder: MarkovBlanketFinder, target: int) -> I32:
    """Return the variables that depend most on `target`, as a view that the next search overwrites."""
    count = _rank_candidates(finder, target, 2 * finder.max_neighbors)
    return finder.candidates[:count]


def extend_bridge(search: SearchState, max_features: int, alpha: float) -> None:
    """Add arcs into the learnable nodes: among classes, from classes to features, and then among those features.

    The `max_features` most relevant features take part, and an arc must be significant at level `alpha`. The arcs among
    features keep similar features from counting the same evidence twice. They come last, and the score does not prune
    after them: an arc from a class is removed only if a test with enough rows finds conditional independence.
    """
    sample = search.score.sample
    is_learnable = search.is_learnable > 0
    is_class = sample.position >= 0
    classes = sample.usable[is_class[sample.usable]].tolist()
    features = sort_by_relevance(sample, sample.features)[:max_features]
    threshold = compute_critical_z_score(alpha)

    def add_best_arcs(arcs: I64x2) -> None:
        arcs = search.select_absent_arcs(arcs[is_learnable[arcs[:, 1]]])
        search.candidate_counts[:] = 0
        add_candidate_arcs(search, select_significant_arcs(sample, arcs, alpha))
        run_hill_climbing(search, STEP_START, UNLIMITED_MOVES)

    add_best_arcs(among(classes))
    add_best_arcs(between(_find_undetermined_classes(sample, classes, features), features.tolist()))
    bridged = features[search.parent_counts[features] > 0]
    add_best_arcs(forward(bridged.tolist()))  # The more relevant feature becomes the parent.
    _remove_redundant_class_arcs(search, bridged[is_learnable[bridged]].astype(np.int64), threshold)


@kernel
def _is_separated_by_stronger_variable(finder: MarkovBlanketFinder, target: int, member: int, pool: I32) -> bool:
    """Return whether a subset of `pool` separates `member` from `target` and holds an equally informative variable.

    Each of two near duplicates separates the other from `target`. The second condition keeps the stronger one, or of
    two exact duplicates the one that was found first.
    """
    sample = finder.sample
    empty_set = finder.conditioning_set[:0]
    set_size = _find_separating_set(finder, member, target, pool, -1)
    if set_size < 0:
        return False
    strength = compute_dependence(sample, target, member, empty_set)
    only_member = finder.conditioning_set[set_size : set_size + 1]
    only_member[0] = member
    for i in range(set_size):
        separator = finder.conditioning_set[i]
        strength_difference = compute_dependence(sample, target, separator, empty_set) - strength
        is_copy = abs(strength_difference) < 1e-9 and is_independent(
            sample, target, separator, only_member, finder.critical_value
        )
        if strength_difference >= 0 and not is_copy:
            return True
    return False


@kernel
def _rank_candidates(finder: MarkovBlanketFinder, target: int, max_count: int) -> int:
    """Insertion-sort up to `max_count` variables most dependent on `target` into `candidates`. Return their count."""
    sample = finder.sample
    if sample.observed_state_count[target] < 2:
        return 0
    candidates = finder.candidates[:max_count]
    strengths = finder.candidate_strengths
    pool = sample.usable if sample.position[target] >= 0 else finder.feature_neighbor_pool
    count = 0
    for i in range(len(pool)):
        other = pool[i]
        if other == target:
            continue
        strength = compute_dependence(sample, target, other, candidates[:0])
        if strength > finder.critical_value and (count < len(candidates) or strength > strengths[count - 1]):
            count = min(count + 1, len(candidates))
            rank = count - 1
            while rank > 0 and strength > strengths[rank - 1]:
                candidates[rank] = candidates[rank - 1]
                strengths[rank] = strengths[rank - 1]
                rank -= 1
            candidates[rank] = other
            strengths[rank] = strength
    return count


@kernel
def _find_separating_set(finder: MarkovBlanketFinder, x: int, y: int, pool: I32, tested_count: int) -> int:
    """Find a smallest non-empty subset of `pool` that makes `x` and `y` independent, and return its size or -1.

    The subset is stored in `finder.conditioning_set`. The subsets of the first `tested_count` members of `pool` are
    known to fail, and are skipped.
    """
    indices = finder.subset_indices
    conditioning_set = finder.conditioning_set
    for set_size in range(1, min(finder.max_conditioning_size, len(pool)) + 1):
        # Enumerate the subsets in lexicographic order. `slot` is the member of the subset that advances next.
        slot = 0
        indices[0] = -1
        while slot >= 0:
            indices[slot] += 1
            if indices[slot] > len(pool) - set_size + slot:  # Too few members are left for the later slots.
                slot -= 1
            elif pool[indices[slot]] != y:
                conditioning_set[slot] = pool[indices[slot]]
                if slot < set_size - 1:
                    indices[slot + 1] = indices[slot]
                    slot += 1
                elif indices[slot] >= tested_count and is_independent(
                    finder.sample, x, y, conditioning_set[:set_size], finder.critical_value
                ):
                    return set_size
    return -1


def _find_undetermined_classes(sample: Sample, classes: list[int], features: I32) -> list[int]:
    """Return the `classes` that none of `features` nearly determines. More children would only repeat that one."""
    row_counts = np.maximum(sample.rows - sample.start_row[classes], 1)
    entropies = run_g2_tests(sample, np.column_stack([classes, classes])).statistics / row_counts
    max_relevances = compute_relevance_by_class(sample, features).max(axis=1, initial=0)[sample.position[classes]]
    return list(itertools.compress(classes, max_relevances <= DETERMINISTIC_ENTROPY_FRACTION * entropies))


@entry_point
def _remove_redundant_class_arcs(search: SearchState, features: I64, threshold: float) -> None:
    """Remove each arc from a class to one of `features` that is independent of it given its other parents."""
    other_parents = search.node_buffer
    for i in range(len(features)):
        feature = features[i]
        for j in range(search.parent_counts[feature] - 1, -1, -1):
            parent = int(search.parents[feature, j])
            other_count = search.parent_counts[feature] - 1
            if other_count == 0 or search.class_indices[parent] < 0 or is_arc_fixed(search, parent, feature):
                continue
            for k in range(other_count):
                other_parents[k] = search.parents[feature, k + (k >= j)]
            if is_independent(search.score.sample, parent, feature, other_parents[:other_count], threshold):
                try_move(search, parent, feature, False)
