"""The candidate label vectors that the scorers vote for, and their mixture with the junction tree's distribution.

Candidates capture the dependence between classes that a graph of bounded width omits, such as that exactly one of many
classes is true. The tree has the unnormalized weight 1. The weight of a candidate is log-linear in its features, with
learned exponents. The mode of the mixture is either a candidate or the mode of the tree, so the decision stays exact.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..inference.junction_tree import JunctionTree
from ..inference.mixture import MixtureDistribution, reset_mixture, score_candidates
from ..native import F64, I32, I64, U8, F64x2, I32x2, Struct, inline, kernel
from ..native.simd import exp_in_place, log_in_place
from ..serialization.state_reader import StateReader
from .adagrad import apply_adagrad_step, load_adagrad_weights
from .label_buffer import hash_labels

KNN_VOTER = 0
FOREST_VOTER = 1
FREQUENT_LABEL_SETS_VOTER = 2
VOTER_COUNT = 3
MAX_CANDIDATES = 128
_BUCKET_COUNT = 256

# The first features of a candidate are its fraction of each voter's votes. These follow:
_RELATIVE_PROBABILITY_FEATURE = VOTER_COUNT  # its probability in the tree, divided by the MAP probability
_MAP_PROBABILITY_FEATURE = VOTER_COUNT + 1  # the probability of the tree's most probable vector
_BIAS_FEATURE = VOTER_COUNT + 2
CANDIDATE_FEATURE_COUNT = VOTER_COUNT + 3
_INITIAL_EXPONENTS = (0.5, 0.5, 0.1, 1.0, 1.0, 0.0)  # by feature
_LEARNING_RATE = 0.1
_MIN_VOTE_FRACTION = 0.015
_MIN_RELATIVE_PROBABILITY = 1e-6
_MIN_MAP_PROBABILITY = 1e-100
_MAX_LOGIT = 20.0


class CandidateSet(Struct):
    """The distinct label vectors that have received votes for the current row."""

    candidate_count: int
    label_vectors: I32x2  # by candidate and class
    label_hashes: I64  # by candidate
    votes: F64x2  # by voter and candidate
    voter_masks: U8  # by candidate: one bit for each voter that has voted for it
    hash_table: I32  # by bucket: a candidate index plus 1, or 0 if the bucket is empty
    bucket_indices: U8  # by candidate

    def __init__(self, capacity: int, class_count: int) -> None:
        self.label_vectors = np.empty((capacity, class_count), np.int32)
        self.label_hashes = np.empty(capacity, np.int64)
        self.votes = np.empty((VOTER_COUNT, capacity))
        self.voter_masks = np.empty(capacity, np.uint8)
        self.hash_table = np.zeros(_BUCKET_COUNT, np.int32)
        self.bucket_indices = np.empty(capacity, np.uint8)


class CandidateMixture(Struct):
    """The log-linear model of the candidates' mixture weights."""

    exponents: F64x2  # by feature, in the layout of `adagrad.py`
    candidates: CandidateSet
    # For the current row:
    distribution: MixtureDistribution
    candidate_features: F64x2  # by feature and candidate, as logarithms

    def __init__(self) -> None:
        self.exponents = np.column_stack([_INITIAL_EXPONENTS, np.zeros(CANDIDATE_FEATURE_COUNT)])

    @property
    def capacity(self) -> int:
        return self.candidate_features.shape[1]

    def allocate_candidates(self, capacity: int, class_count: int) -> None:
        self.candidates = CandidateSet(capacity, class_count)
        self.distribution = MixtureDistribution(self.candidates.label_vectors)
        self.candidate_features = np.empty((CANDIDATE_FEATURE_COUNT, capacity))

    def reset_to_network(self) -> None:
        self.exponents[_BIAS_FEATURE, 0] = -4.0

    def get_state(self) -> dict[str, Any]:
        return {"exponents": self.exponents}

    def set_state(self, reader: StateReader) -> None:
        load_adagrad_weights(self.exponents, reader, "exponents")


@inline
def clear_candidates(candidates: CandidateSet) -> None:
    for index in range(candidates.candidate_count):
        candidates.hash_table[candidates.bucket_indices[index]] = 0
    candidates.candidate_count = 0


@inline
def find_candidate_index(candidates: CandidateSet, label_hash: int) -> int:
    """Return the index of the candidate with `label_hash`, or -1 if there is none."""
    return candidates.hash_table[_find_bucket(candidates, label_hash)] - 1


@inline
def add_vote(candidates: CandidateSet, voter_index: int, labels: I32, label_hash: int, weight: float) -> None:
    """Add `weight` to the votes for `labels`. An incomplete vector, whose `label_hash` is 0, is skipped."""
    if label_hash == 0:
        return
    bucket = _find_bucket(candidates, label_hash)
    if not candidates.hash_table[bucket]:
        _insert_candidate(candidates, bucket, labels, label_hash)
    index = candidates.hash_table[bucket] - 1
    candidates.votes[voter_index, index] += weight
    candidates.voter_masks[index] |= 1 << voter_index


@inline
def sum_votes_by_value(candidates: CandidateSet, voter_index: int, class_offsets: I64, value_totals: F64) -> None:
    """Add one voter's votes for each candidate to `value_totals`, at each class value of that candidate."""
    for index in range(candidates.candidate_count):
        weight = candidates.votes[voter_index, index]
        if weight:
            add_to_class_values(candidates.label_vectors[index], weight, class_offsets, value_totals)


@inline
def add_to_class_values(labels: I32, weight: float, class_offsets: I64, value_totals: F64) -> None:
    for class_index in range(len(labels)):
        if labels[class_index] >= 0:
            value_totals[class_offsets[class_index] + labels[class_index]] += weight


@kernel
def compute_mixture_weights(
    mixture: CandidateMixture, exponents: F64x2, tree: JunctionTree, ensemble_weight: float
) -> None:
    """Fill `mixture.distribution`, after `run_sum_product`. `ensemble_weight` scales the candidates' weights."""
    count = mixture.candidates.candidate_count
    reset_mixture(mixture.distribution, count)
    score_candidates(mixture.distribution, tree)
    if count:
        _compute_candidate_features(mixture)
        weigh_candidates(mixture, exponents, count, ensemble_weight)


@kernel
def weigh_candidates(mixture: CandidateMixture, exponents: F64x2, count: int, ensemble_weight: float) -> None:
    """Set the weights of the tree and of the first `count` candidates from `mixture.candidate_features`."""
    weights = mixture.distribution.candidate_weights[:count]
    for index in range(len(weights)):
        logit = 0.0
        for feature_index in range(CANDIDATE_FEATURE_COUNT):
            logit += exponents[feature_index, 0] * mixture.candidate_features[feature_index, index]
        weights[index] = min(logit, _MAX_LOGIT)
    exp_in_place(weights)
    total = 0.0
    for index in range(len(weights)):
        total += weights[index]
    for index in range(len(weights)):
        weights[index] *= ensemble_weight / (1 + total)
    mixture.distribution.tree_weight = 1 - ensemble_weight * total / (1 + total)


@kernel
def train_mixture(
    mixture: CandidateMixture, labels: I32, row_weight: float, ensemble_weight: float, gains: F64
) -> None:
    """Take an AdaGrad step on the log-likelihood of the complete vector `labels`, and update `gains`.

    Each voter's element of `gains` grows by the log-likelihood due to the candidates that only it has voted for. The
    last element grows by that due to all candidates.
    """
    if mixture.distribution.tree_weight == 1:
        return
    label_index = find_candidate_index(mixture.candidates, hash_labels(labels))
    count = mixture.candidates.candidate_count
    responsibility = train_exponents(
        mixture, mixture.exponents, count, label_index, row_weight, ensemble_weight, _LEARNING_RATE
    )
    _accumulate_candidate_gains(mixture, max(label_index, 0), responsibility, gains)


@kernel
def train_exponents(
    mixture: CandidateMixture,
    exponents: F64x2,
    count: int,
    label_index: int,
    row_weight: float,
    ensemble_weight: float,
    learning_rate: float,
) -> float:
    """Take an AdaGrad step on `exponents`, given the index of the true candidate or -1.

    Return the posterior probability that the labels came from their candidate and not from the tree.
    """
    distribution = mixture.distribution
    responsibility = 0.0
    if label_index >= 0:
        candidate_mass = distribution.candidate_weights[label_index]
        tree_mass = distribution.tree_weight * distribution.tree_probabilities[label_index]
        responsibility = candidate_mass / (candidate_mass + tree_mass + 1e-300)
    label_index = max(label_index, 0)  # Without a candidate, any valid index will do: the responsibility is 0.
    # The tree keeps `1 - ensemble_weight` whatever the exponents are. At an ensemble weight of 1, `scale` is 1.
    fixed_responsibility = (1 - responsibility) * (1 - ensemble_weight) / max(distribution.tree_weight, 1e-300)
    scale = (1 - fixed_responsibility) / ensemble_weight
    for feature_index in range(CANDIDATE_FEATURE_COUNT):
        weighted_sum = 0.0
        for index in range(count):
            weighted_sum += distribution.candidate_weights[index] * mixture.candidate_features[feature_index, index]
        gradient = responsibility * mixture.candidate_features[feature_index, label_index] - scale * weighted_sum
        apply_adagrad_step(exponents, feature_index, row_weight * gradient, learning_rate)
    return responsibility


@inline
def _find_bucket(candidates: CandidateSet, label_hash: int) -> int:
    """Return the bucket that holds `label_hash`, or the empty one in which linear probing would insert it."""
    bucket = (label_hash >> 40) & (_BUCKET_COUNT - 1)
    while candidates.hash_table[bucket] and candidates.label_hashes[candidates.hash_table[bucket] - 1] != label_hash:
        bucket = (bucket + 1) & (_BUCKET_COUNT - 1)
    return bucket


@inline
def _insert_candidate(candidates: CandidateSet, bucket: int, labels: I32, label_hash: int) -> None:
    index = candidates.candidate_count
    candidates.candidate_count += 1
    candidates.hash_table[bucket] = index + 1
    candidates.bucket_indices[index] = bucket
    candidates.label_hashes[index] = label_hash
    candidates.voter_masks[index] = 0
    for voter_index in range(VOTER_COUNT):
        candidates.votes[voter_index, index] = 0.0
    for class_index in range(candidates.label_vectors.shape[1]):
        candidates.label_vectors[index, class_index] = labels[class_index]


@inline
def _compute_candidate_features(mixture: CandidateMixture) -> None:
    votes = mixture.candidates.votes
    features = mixture.candidate_features
    count = mixture.candidates.candidate_count
    map_probability = max(mixture.distribution.map_probability, _MIN_MAP_PROBABILITY)
    log_map_probability = math.log(map_probability)
    for index in range(count):
        relative_probability = mixture.distribution.tree_probabilities[index] / map_probability
        features[_RELATIVE_PROBABILITY_FEATURE, index] = relative_probability + _MIN_RELATIVE_PROBABILITY
        features[_MAP_PROBABILITY_FEATURE, index] = log_map_probability
        features[_BIAS_FEATURE, index] = 1.0
    log_in_place(features[_RELATIVE_PROBABILITY_FEATURE][:count])
    for voter in range(VOTER_COUNT):
        total = 0.0
        for index in range(count):
            total += votes[voter, index]
        for index in range(count):  # A voter without votes has no effect.
            features[voter, index] = max(votes[voter, index] / total, _MIN_VOTE_FRACTION) if total > 0 else 1.0
        log_in_place(features[voter][:count])


@inline
def _accumulate_candidate_gains(mixture: CandidateMixture, label_index: int, responsibility: float, gains: F64) -> None:
    distribution = mixture.distribution
    gains[VOTER_COUNT] += _compute_component_gain(1 - distribution.tree_weight, responsibility)
    for voter_index in range(VOTER_COUNT):
        exclusive_weight = 0.0
        for index in range(mixture.candidates.candidate_count):
            weight = distribution.candidate_weights[index]
            exclusive_weight += weight * (mixture.candidates.voter_masks[index] == 1 << voter_index)
        if exclusive_weight:
            is_exclusive = mixture.candidates.voter_masks[label_index] == 1 << voter_index
            gains[voter_index] += _compute_component_gain(exclusive_weight, responsibility * is_exclusive)


@inline
def _compute_component_gain(mixture_weight: float, responsibility: float) -> float:
    """Return the log-likelihood, in nats, that would be lost by removing a component from the mixture."""
    return math.log((1 - mixture_weight + 1e-9) / (1 - responsibility + 1e-9))
