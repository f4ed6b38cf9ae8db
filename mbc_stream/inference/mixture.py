"""A row's distribution over label vectors: a mixture of the junction tree's and of point masses at candidates."""

from __future__ import annotations

import math

import numpy as np

from ..native import F64, I32, I64, I32x2, Struct, inline, kernel
from .factors import Potentials, clamp_labels, compute_log_score
from .junction_tree import (
    JunctionTree,
    compute_log_probability,
    compute_probability,
    decode_map_labels,
    run_max_product,
    run_sum_product,
)

_MIN_TREE_WEIGHT = 1e-300  # keeps its logarithm finite


class MixtureDistribution(Struct):
    """The mixture for one row. The candidates are distinct, and their weights and `tree_weight` sum to 1."""

    candidate_count: int  # the number of rows of `candidates` in use
    candidates: I32x2  # by candidate and class
    candidate_weights: F64  # by candidate
    tree_weight: float
    given_labels: I32  # by class: the code of the value that is given, or -1
    log_partition: float  # of the tree, over all label vectors that agree with `given_labels`
    # Set by `score_candidates`:
    map_labels: I32  # the tree's most probable label vector
    map_probability: float  # its probability under the tree
    tree_probabilities: F64  # by candidate: its probability under the tree

    def __init__(self, candidates: I32x2) -> None:
        """Create a mixture with capacity for the rows of `candidates`, which is shared and not copied."""
        capacity, class_count = candidates.shape
        self.candidates = candidates
        self.candidate_weights = np.zeros(capacity)
        self.tree_probabilities = np.zeros(capacity)
        self.map_labels = np.full(class_count, -1, np.int32)
        self.given_labels = np.full(class_count, -1, np.int32)

    def copy(self) -> MixtureDistribution:
        """Return a copy without the fields that `score_candidates` sets."""
        mixture = MixtureDistribution.__new__(MixtureDistribution)
        count = self.candidate_count
        mixture.candidate_count = count
        mixture.candidates = self.candidates[:count].copy()
        mixture.candidate_weights = self.candidate_weights[:count].copy()
        mixture.tree_weight = self.tree_weight
        mixture.given_labels = self.given_labels.copy()
        mixture.log_partition = self.log_partition
        return mixture


@inline
def reset_mixture(mixture: MixtureDistribution, candidate_count: int) -> None:
    """Start a new row whose candidates are already written. The tree has all the weight, and no label is given."""
    mixture.candidate_count = candidate_count
    mixture.tree_weight = 1.0
    for class_index in range(len(mixture.given_labels)):
        mixture.given_labels[class_index] = -1


@kernel
def score_candidates(mixture: MixtureDistribution, tree: JunctionTree) -> None:
    """Find the tree's MAP labels, and its probability of them and of each candidate, after `run_sum_product`."""
    decode_map_labels(tree, mixture.map_labels)
    mixture.map_probability = compute_probability(tree, mixture.map_labels, 0.0)
    for candidate in range(mixture.candidate_count):
        mixture.tree_probabilities[candidate] = compute_probability(tree, mixture.candidates[candidate], 0.0)


@kernel
def compute_log_partition(mixture: MixtureDistribution, tree: JunctionTree, potentials: Potentials) -> float:
    """Return the log-partition function of `tree`, after `score_candidates`."""
    return compute_log_score(potentials, mixture.map_labels) - compute_log_probability(tree, mixture.map_labels)


@inline
def condition_mixture(
    mixture: MixtureDistribution, tree: JunctionTree, potentials: Potentials, given_labels: I32
) -> None:
    """Condition `tree` and `mixture` on `given_labels`, after `score_candidates`."""
    mixture.log_partition = compute_log_partition(mixture, tree, potentials)
    clamp_labels(potentials, given_labels)
    run_max_product(tree, potentials)
    run_sum_product(tree, potentials)
    score_candidates(mixture, tree)
    restrict_mixture(mixture, given_labels, compute_log_partition(mixture, tree, potentials))


@kernel
def restrict_mixture(mixture: MixtureDistribution, given_labels: I32, log_partition: float) -> None:
    """Renormalize `mixture` over the vectors that agree with `given_labels`, whose tree sum is `log_partition`."""
    log_total = compute_log_mass(mixture, given_labels, log_partition)
    total = math.exp(log_total)
    for candidate in range(mixture.candidate_count):
        weight = mixture.candidate_weights[candidate]
        is_kept = weight > 0 and is_consistent(mixture.candidates[candidate], given_labels)
        mixture.candidate_weights[candidate] = weight / total if is_kept else 0.0
    tree_weight = math.exp(_compute_tree_log_mass(mixture, log_partition) - log_total)
    mixture.tree_weight = max(tree_weight, _MIN_TREE_WEIGHT)
    mixture.log_partition = log_partition
    for class_index in range(len(given_labels)):
        mixture.given_labels[class_index] = max(mixture.given_labels[class_index], given_labels[class_index])


@kernel
def compute_log_mass(mixture: MixtureDistribution, partial_labels: I32, log_partition: float) -> float:
    """Return the log-probability of `partial_labels`. `log_partition` is the tree's over the vectors that agree."""
    candidate_mass = 0.0
    for candidate in range(mixture.candidate_count):
        if is_consistent(mixture.candidates[candidate], partial_labels):
            candidate_mass += mixture.candidate_weights[candidate]
    return combine_log_mass(mixture, log_partition, candidate_mass)


@kernel
def combine_log_mass(mixture: MixtureDistribution, log_partition: float, candidate_mass: float) -> float:
    """Return the same as `compute_log_mass`, from `candidate_mass`: the total weight of the candidates that agree."""
    tree_log_mass = _compute_tree_log_mass(mixture, log_partition)
    return min(math.log(math.exp(tree_log_mass) + candidate_mass) if candidate_mass > 0 else tree_log_mass, 0.0)


@inline
def _compute_tree_log_mass(mixture: MixtureDistribution, log_partition: float) -> float:
    return math.log(mixture.tree_weight) + log_partition - mixture.log_partition


@inline
def is_consistent(labels: I32, partial_labels: I32) -> bool:
    for class_index in range(len(partial_labels)):
        if partial_labels[class_index] != labels[class_index] and partial_labels[class_index] >= 0:
            return False
    return True


@kernel
def select_map_labels(mixture: MixtureDistribution, decision: I32) -> None:
    """Write the most probable labels to `decision`, after `score_candidates`: a candidate, or the tree's MAP."""
    labels = mixture.map_labels
    max_probability = mixture.tree_weight * mixture.map_probability
    for candidate in range(mixture.candidate_count):
        weight = mixture.candidate_weights[candidate]
        probability = mixture.tree_weight * mixture.tree_probabilities[candidate] + weight
        if probability > max_probability and weight > 0:
            max_probability = probability
            labels = mixture.candidates[candidate]
    for class_index in range(len(decision)):
        decision[class_index] = labels[class_index]


@kernel
def compute_mixture_marginals(mixture: MixtureDistribution, value_offsets: I64, beliefs: F64, marginals: F64) -> None:
    """Fill `marginals`. `beliefs` starts with the tree's marginals, and `value_offsets` has each class's first cell."""
    for value in range(len(marginals)):
        marginals[value] = mixture.tree_weight * beliefs[value]
    for candidate in range(mixture.candidate_count):
        labels = mixture.candidates[candidate]
        for class_index in range(len(labels)):
            marginals[value_offsets[class_index] + labels[class_index]] += mixture.candidate_weights[candidate]
