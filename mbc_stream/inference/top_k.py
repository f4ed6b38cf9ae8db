"""The k most probable label vectors, by Lawler's method, from one pass of the junction tree.

After `run_max_product`, a cell of a clique holds the log-score that a vector loses there against the best one. So each
vector but the first is a *deviation* from a better one: it follows that one down to some clique, takes another value
there, and continues without loss. Its own deviations lie further down, so that no vector is listed twice.
"""

from __future__ import annotations

import numpy as np

from ..native import F64, I32, I64, F64x2, I32x2, I64x2, entry_point, inline, kernel
from .factors import Potentials, compute_log_score
from .junction_tree import JunctionTree, backtrack_labels, count_separator_cells, get_clique_cell, run_max_product
from .mixture import MixtureDistribution, combine_log_mass, compute_log_mass, is_consistent
from .solver import JunctionTreeSolver, load_potentials

# Columns of `deviations`: the number of leading cliques in which a ranked vector may deviate, and its next deviation.
_FREE_CLIQUE_COUNT, _DEVIATION_CLIQUE, _DEVIATION_CODE, _DEVIATION_CELL = range(4)
# Columns of `scores`: the vector's score, and the change in it by that deviation, which is -inf if none is left.
_SCORE, _SCORE_DELTA = range(2)


def find_top_k(
    solver: JunctionTreeSolver, log_potentials: F64, mixture: MixtureDistribution, k: int
) -> tuple[I32x2, F64]:
    """Return the `k` most probable label vectors, or all if there are fewer, and their log-probabilities."""
    label_vectors = np.empty((k + mixture.candidate_count, len(mixture.given_labels)), np.int32)
    log_probabilities = np.empty(len(label_vectors))
    deviations = np.empty((k, 4), np.int64)
    scores = np.empty((k, 2))
    count = _collect_top_k_candidates(
        solver.junction_tree,
        solver.potentials,
        log_potentials,
        mixture,
        label_vectors,
        log_probabilities,
        deviations,
        scores,
    )
    best = (-log_probabilities[:count]).argsort(kind="stable")[:k]
    return label_vectors.take(best, axis=0), log_probabilities[best]


@entry_point
def _collect_top_k_candidates(
    tree: JunctionTree,
    potentials: Potentials,
    log_potentials: F64,
    mixture: MixtureDistribution,
    label_vectors: I32x2,
    log_probabilities: F64,
    deviations: I64x2,
    scores: F64x2,
) -> int:
    """Write the tree's k best vectors, then the mixture's candidates, and return their count.

    No other vector can be among the k best of the mixture.
    """
    load_potentials(potentials, log_potentials, mixture.given_labels)
    run_max_product(tree, potentials)
    ranked_count = _rank_label_vectors(tree, mixture.given_labels, label_vectors, deviations, scores)
    for rank in range(ranked_count):
        log_score = compute_log_score(potentials, label_vectors[rank])
        log_probabilities[rank] = compute_log_mass(mixture, label_vectors[rank], log_score)
    count = ranked_count
    for candidate in range(mixture.candidate_count):
        labels = mixture.candidates[candidate]
        weight = mixture.candidate_weights[candidate]
        if weight > 0 and not _contains_label_vector(labels, label_vectors, ranked_count):
            _copy_label_vector(label_vectors[count], labels)
            log_probabilities[count] = combine_log_mass(mixture, compute_log_score(potentials, labels), weight)
            count += 1
    return count


@inline
def _rank_label_vectors(
    tree: JunctionTree, given_labels: I32, label_vectors: I32x2, deviations: I64x2, scores: F64x2
) -> int:
    """Write the tree's best vectors to `label_vectors`, and return their count."""
    free_count = len(given_labels)
    score = 0.0
    for rank in range(len(deviations)):
        if rank:
            parent = _find_best_deviation(scores, rank)
            score = scores[parent, _SCORE] + scores[parent, _SCORE_DELTA]
            if score == -np.inf:
                return rank
            free_count = deviations[parent, _DEVIATION_CLIQUE]
            _copy_label_vector(label_vectors[rank], label_vectors[parent])
            class_index = tree.triangulation.elimination_order[free_count]
            label_vectors[rank, class_index] = deviations[parent, _DEVIATION_CODE]
            delta = scores[parent, _SCORE_DELTA]
            scores[parent, _SCORE_DELTA] = _advance_deviation(
                tree, given_labels, label_vectors[parent], deviations[parent], delta
            )
        backtrack_labels(tree, label_vectors[rank], free_count)
        deviations[rank, _FREE_CLIQUE_COUNT] = free_count
        scores[rank, _SCORE] = score
        scores[rank, _SCORE_DELTA] = _advance_deviation(
            tree, given_labels, label_vectors[rank], deviations[rank], np.inf
        )
    return len(deviations)


@inline
def _find_best_deviation(scores: F64x2, ranked_count: int) -> int:
    best = 0
    max_score = -np.inf
    for rank in range(ranked_count):
        score = scores[rank, _SCORE] + scores[rank, _SCORE_DELTA]
        if score > max_score:
            best = rank
            max_score = score
    return best


@kernel
def _advance_deviation(tree: JunctionTree, given_labels: I32, labels: I32, deviation: I64, last_delta: float) -> float:
    """Set `deviation` to the next best one, and return its change in score. Ties are ordered by cell."""
    last_cell = deviation[_DEVIATION_CELL]
    best_delta = -np.inf
    for clique in range(deviation[_FREE_CLIQUE_COUNT]):
        class_index = tree.triangulation.elimination_order[clique]
        if given_labels[class_index] >= 0:
            continue
        current_cell = get_clique_cell(tree, clique, labels)
        for code in range(tree.triangulation.class_sizes[class_index]):
            cell = current_cell + (code - labels[class_index]) * count_separator_cells(tree, clique)
            delta = tree.log_values[cell]
            is_later = delta < last_delta or (delta == last_delta and cell > last_cell)
            if is_later and cell != current_cell and delta > best_delta:
                best_delta = delta
                deviation[_DEVIATION_CLIQUE] = clique
                deviation[_DEVIATION_CODE] = code
                deviation[_DEVIATION_CELL] = cell
    return best_delta


@inline
def _contains_label_vector(labels: I32, label_vectors: I32x2, count: int) -> bool:
    for rank in range(count):  # noqa: SIM110, numba has no generators here
        if is_consistent(label_vectors[rank], labels):
            return True
    return False


@inline
def _copy_label_vector(target: I32, source: I32) -> None:
    for class_index in range(len(source)):
        target[class_index] = source[class_index]
