"""Parameter estimation for one family, identical to the model's, for learners that predict during their search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..inference.gaussian import MAX_Z_SCORE, MOMENT_COUNT, accumulate_moments, compute_log_densities
from ..native import F64, I64, F64x2, I16x2, entry_point
from ..network.count_tables import compute_smoothed_probability
from ..preprocessing.sample import Sample

MIN_SMOOTHING = 1e-9  # replaces a smoothing of 0, because no probability may be 0
_MARGINAL_SMOOTHING = 0.5  # the pseudo-count per state that shrinks a node's marginal towards the uniform distribution


class FamilyEstimator:
    """Estimates the table of a child and its parents, which has one axis per parent and a last axis for the child.

    The methods take `states` by variable and row, with -1 for a missing value, like `Sample.states`.
    """

    def __init__(self, sample: Sample, child: int, parents: Sequence[int]) -> None:
        self.sizes = sample.size
        self.members = [*parents, child]
        self.scope = tuple(sorted(member for member in self.members if sample.position[member] >= 0))  # its classes
        self.features = [member for member in self.members if member not in self.scope]
        self._axis_order = [self.members.index(member) for member in (*self.features, *self.scope)]

    def compute_counts(self, states: I16x2) -> F64:
        """Return the table of counts over the rows of `states` in which no member is missing."""
        cell_indices = self.encode_configurations(self.members, states)
        counts = np.bincount(cell_indices[cell_indices >= 0], minlength=self.count_configurations(self.members))
        return counts.reshape(self.sizes[self.members]).astype(float)

    def compute_log_factors(self, counts: F64, states: I16x2, smoothing: float) -> F64x2:
        """Return the log probabilities by row and class configuration. A row with a missing feature gets zeros."""
        table = np.log(estimate_probabilities(counts, smoothing))
        feature_major = table.transpose(self._axis_order).reshape(-1, self.count_configurations(self.scope))
        with_zeros_last = np.vstack([feature_major, np.zeros(feature_major.shape[1])])
        return with_zeros_last[self.encode_configurations(self.features, states)]

    def compute_expected_counts(self, beliefs: F64x2, states: I16x2) -> F64:
        """Return the expected counts of the rows with a missing class, from `beliefs` by row and configuration."""
        lacks_label = (states[list(self.scope)] < 0).any(axis=0)
        configurations = self.encode_configurations(self.features, states)
        is_counted = lacks_label & (configurations >= 0)
        feature_major = np.zeros((self.count_configurations(self.features), beliefs.shape[1]))
        np.add.at(feature_major, configurations[is_counted], beliefs[is_counted])
        table = feature_major.reshape(self.sizes[[*self.features, *self.scope]])
        return table.transpose(np.argsort(self._axis_order))

    def count_configurations(self, members: Sequence[int]) -> int:
        """Return the number of joint states of `members`."""
        return math.prod(self.sizes[list(members)].tolist())

    def encode_configurations(self, members: Sequence[int], states: I16x2) -> I64:
        """Return each row's mixed-radix index of the states of `members`, or -1 if one of them is missing."""
        indices = np.zeros(states.shape[1], np.int64)
        is_missing = np.zeros(states.shape[1], bool)
        for member in members:
            indices = indices * self.sizes[member] + states[member]
            is_missing |= states[member] < 0
        return np.where(is_missing, -1, indices)


def estimate_probabilities(counts: F64, smoothing: float) -> F64:
    """Return the conditional probabilities that the model estimates from `counts`, whose last axis is the child's.

    `smoothing` shrinks the distribution for each parent configuration towards the child's marginal. A child without
    parents is shrunk towards the uniform distribution.
    """
    state_count = counts.shape[-1]
    counts_by_state = counts.reshape(-1, state_count).T
    prior: Any = 1 / state_count
    if counts.ndim > 1:
        prior = _smooth_counts(counts_by_state.sum(axis=1, keepdims=True), prior, _MARGINAL_SMOOTHING)
    return _smooth_counts(counts_by_state, prior, max(smoothing, MIN_SMOOTHING)).T.reshape(counts.shape)


def standardize_feature(sample: Sample, feature: int) -> F64:
    """Return each row's z-score of `feature`, clipped as the model clips it, or NaN if the value is missing."""
    numbers = sample.numbers(np.array([feature]))[:, 0]
    with np.errstate(over="ignore"):
        z_scores = (numbers - sample.discretizer.center[feature]) * sample.discretizer.scale[feature]
    return z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)


def compute_gaussian_log_factors(
    values: F64, parent_values: F64, configurations: I64, configuration_count: int, train: I64, test: I64
) -> F64x2:
    """Return the log density of `values` given `parent_values`, by `test` row and class configuration.

    The densities are estimated on the rows `train`. `configurations` holds each row's class configuration, which is
    below `configuration_count`, or -1. A test row with a missing value gets zeros.
    """
    log_factors = np.zeros((len(test), configuration_count))
    moments = np.zeros((configuration_count + 1, MOMENT_COUNT))
    _fill_gaussian_log_factors(values, parent_values, configurations, train, test, moments, log_factors)
    return log_factors


def _smooth_counts(counts_by_state: F64x2, prior: Any, smoothing: float) -> Any:
    """Apply `compute_smoothed_probability` to all cells at once. It expects the totals in a row after the counts."""
    state_count = len(counts_by_state)
    all_states: Any = np.arange(state_count)
    with_totals = np.vstack([counts_by_state, counts_by_state.sum(axis=0)])
    return compute_smoothed_probability(with_totals, 0, state_count, all_states, prior, smoothing)


@entry_point
def _fill_gaussian_log_factors(
    values: F64, parent_values: F64, configurations: I64, train: I64, test: I64, moments: F64x2, log_factors: F64x2
) -> None:
    for i in range(len(train)):
        row = train[i]
        if configurations[row] >= 0 and not math.isnan(values[row] + parent_values[row]):
            accumulate_moments(moments, configurations[row], values[row], parent_values[row], 1.0)
    for i in range(len(test)):
        row = test[i]
        if not math.isnan(values[row] + parent_values[row]):
            compute_log_densities(moments, values[row], parent_values[row], log_factors[i])
