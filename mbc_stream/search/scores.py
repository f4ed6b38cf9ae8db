"""Decomposable structure scores, and the stable rankings of arcs and features that the searches use.

In a ranking, a tie goes to the earlier item, so that results do not depend on the sorting algorithm.
"""

from __future__ import annotations

import math
from typing import Any, Literal, get_args

import numpy as np

from ..native import F64, I32, I64, I32x2, I64x2, Struct, entry_point, inline, kernel
from ..preprocessing.independence import (
    compute_critical_z_score,
    compute_multinomial_log_likelihood,
    compute_relevance,
    run_g2_tests,
)
from ..preprocessing.sample import Sample, count_contingency_tables

ScoreName = Literal["jeffreys", "k2", "bdeu", "bic", "likelihood"]
_JEFFREYS, _K2, _BDEU, _BIC, _LIKELIHOOD = range(5)  # in the order of ScoreName
MIN_GAIN = 1e-6  # A smaller difference between two scores is rounding error.


class StructureScore(Struct):
    """Scores a node's parents by their gain over no parents, in nats, on the rows with no missing family member.

    "jeffreys", "k2" and "bdeu" are marginal likelihoods. Their Dirichlet priors have a pseudo-count of 1/2 per cell, 1
    per cell, and `prior_rows` per table. "bic" equals the minimum description length score. "likelihood" is the row
    count times the mutual information.
    """

    sample: Sample
    score_type: int  # an index into ScoreName
    prior_rows: float
    arc_penalty: float  # a penalty for each parent

    def __init__(self, sample: Sample, name: ScoreName, prior_rows: float = 1.0, arc_penalty: float = 0.0) -> None:
        self.sample = sample
        self.score_type = get_args(ScoreName).index(name)
        self.prior_rows = prior_rows
        self.arc_penalty = arc_penalty

    def score_parent_sets(self, children: Any, parent_sets: Any) -> F64:
        """Return the score of each row of `parent_sets`, which is padded with -1.

        `children` is one child per row, or a single child for all rows. A table that is too large for
        `sample.contingency_counts` scores -inf.
        """
        scores = np.empty(len(parent_sets))
        children = np.full(len(parent_sets), children, np.int32)
        _score_parent_sets(self, children, np.array(parent_sets, np.int32, order="C"), scores)
        return scores


def argsort_descending(values: F64) -> I64:
    """Return the indices that sort `values` along the last axis, largest first."""
    return np.argsort(-values, kind="stable")


def argsort_above(values: F64, threshold: float) -> I64:
    """Return the indices of the `values` above `threshold`, largest first."""
    return argsort_descending(values)[: (values > threshold).sum()]


def select_significant_arcs(sample: Sample, arcs: I64x2, alpha: float, conditioning_sets: I64x2 | None = None) -> I64x2:
    """Return the `arcs` whose endpoints are dependent at level `alpha` given `conditioning_sets`, strongest first."""
    z_scores = run_g2_tests(sample, arcs, conditioning_sets).z_scores
    return arcs[argsort_above(z_scores, compute_critical_z_score(alpha))]


def sort_by_relevance(sample: Sample, features: I32) -> I32:
    """Return `features` in order of decreasing relevance to the classes."""
    return features[argsort_descending(compute_relevance(sample)[features])]


@entry_point
def _score_parent_sets(score: StructureScore, children: I32, parent_sets: I32x2, scores: F64) -> None:
    sample = score.sample
    for row in range(len(parent_sets)):
        child = int(children[row])
        parent_count = 0
        cell_count = 1.0 * sample.observed_state_count[child]  # a float, which cannot overflow
        for i in range(parent_sets.shape[1]):
            parent = parent_sets[row, i]
            if parent >= 0:
                sample.query_variables[parent_count] = parent
                parent_count += 1
                cell_count *= sample.observed_state_count[parent]
        if cell_count <= len(sample.contingency_counts):
            scores[row] = score_family(score, child, parent_count, sample.start_row[child])
        else:
            scores[row] = -np.inf


@kernel
def score_family(score: StructureScore, child: int, parent_count: int, start_row: int) -> float:
    """Return the score of `child` with the parents `sample.query_variables[:parent_count]`, from `start_row` on."""
    if parent_count == 0:
        return 0.0
    sample = score.sample
    state_count = sample.observed_state_count[child]
    total = -parent_count * score.arc_penalty

    # Strata that never occur are omitted. Each other stratum has one configuration per state of the last parent, and
    # each configuration has one cell per state of the child.
    sample.query_variables[parent_count] = child
    stratum_count = count_contingency_tables(sample, parent_count + 1, start_row)
    counted_configurations = stratum_count * sample.observed_state_count[sample.query_variables[parent_count - 1]]
    if counted_configurations == 0 or state_count == 0:
        return total
    configuration_count = 1.0
    for i in range(parent_count):
        configuration_count *= sample.observed_state_count[sample.query_variables[i]]
    for i in range(counted_configurations):
        total += _score_counts(
            score, sample.contingency_counts[i * state_count : (i + 1) * state_count], configuration_count
        )

    # The child's marginal on the same rows is summed into the first configuration's cells.
    for cell in range(state_count, counted_configurations * state_count):
        sample.contingency_counts[cell % state_count] += sample.contingency_counts[cell]
    if score.score_type == _BIC:
        row_count = 0
        for state in range(state_count):
            row_count += sample.contingency_counts[state]
        total -= 0.5 * math.log(max(row_count, 2)) * (configuration_count - 1) * (state_count - 1)
    return total - _score_counts(score, sample.contingency_counts[:state_count], 1.0)


@inline
def _score_counts(score: StructureScore, counts: I32, configuration_count: float) -> float:
    """Return the score term of one parent configuration, in which the child has `counts`."""
    if score.score_type >= _BIC:
        return compute_multinomial_log_likelihood(counts, score.sample.xlogx)
    if score.score_type == _BDEU:
        return _compute_log_marginal_likelihood(counts, score.prior_rows / configuration_count)
    prior_halves = 1 if score.score_type == _JEFFREYS else 2
    return look_up_log_marginal_likelihood(counts, prior_halves, score.sample.half_log_gamma)


@inline
def _compute_log_marginal_likelihood(counts: I32, prior_rows: float) -> float:
    """Return the log marginal likelihood of `counts` under a symmetric Dirichlet prior of total `prior_rows`."""
    prior = prior_rows / len(counts)
    row_count = 0
    total = 0.0
    for i in range(len(counts)):
        if counts[i]:
            row_count += counts[i]
            total = total + math.lgamma(counts[i] + prior) - math.lgamma(prior)
    return total + math.lgamma(prior_rows) - math.lgamma(row_count + prior_rows)


@inline
def look_up_log_marginal_likelihood(counts: I32, prior_halves: int, log_gamma: F64) -> float:
    """Return the log marginal likelihood of `counts` under a Dirichlet prior of `prior_halves / 2` per cell.

    `log_gamma[i]` is lgamma(i / 2), which is faster to look up than to compute.
    """
    row_count = 0
    total = 0.0
    for i in range(len(counts)):
        row_count += counts[i]
        total = total + log_gamma[2 * counts[i] + prior_halves] - log_gamma[prior_halves]
    all_halves = prior_halves * len(counts)
    return total + log_gamma[all_halves] - log_gamma[2 * row_count + all_halves]
