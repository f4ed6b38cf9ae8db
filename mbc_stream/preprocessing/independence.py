"""The G2 (likelihood-ratio) test of conditional independence, and feature relevance scores that are based on it."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ..native import F64, I32, F64x2, I32x2, entry_point, inline, kernel
from .sample import MAX_JOINT_VARIABLES, Sample, count_contingency_tables

MIN_ROWS_PER_CELL = 5  # A table with fewer rows for each degree of freedom is sparse.
# In a sparse table, chance can inflate G2 beyond its asymptotic distribution, but by less than this factor.
SPARSE_TABLE_CORRECTION = 1.3
DETERMINISTIC_ENTROPY_FRACTION = 0.85  # Variables that explain this fraction of a class's entropy determine it.
MAX_DEGREES_OF_FREEDOM = 72  # Larger conditional tests are slow and have little power.


@kernel
def compute_g2(sample: Sample, variable_count: int, start_row: int) -> tuple[float, int]:
    """Return G2 and its degrees of freedom for the last two of `sample.query_variables[:variable_count]`.

    The test is conditioned on the other variables, and uses the rows from `start_row` on. The degrees of freedom are
    summed over the strata, counting only non-empty rows and columns.
    """
    height = sample.observed_state_count[sample.query_variables[variable_count - 2]]
    width = sample.observed_state_count[sample.query_variables[variable_count - 1]]
    xlogx = sample.xlogx
    half_statistic = 0.0
    degrees_of_freedom = 0
    for stratum in range(count_contingency_tables(sample, variable_count, start_row)):
        cells = sample.contingency_counts[stratum * height * width :]
        total = 0
        nonempty_row_count = 0
        for i in range(height):
            margin = 0
            for j in range(width):
                half_statistic += xlogx[cells[i * width + j]]
                margin += cells[i * width + j]
            half_statistic -= xlogx[margin]
            total += margin
            nonempty_row_count += margin > 0
        nonempty_column_count = 0
        for j in range(width):
            margin = 0
            for i in range(height):
                margin += cells[i * width + j]
            half_statistic -= xlogx[margin]
            nonempty_column_count += margin > 0
        half_statistic += xlogx[total]
        degrees_of_freedom += max(nonempty_row_count - 1, 0) * max(nonempty_column_count - 1, 0)
    return 2 * half_statistic, degrees_of_freedom


@kernel
def compute_marginal_g2(sample: Sample, class_index: int, feature_id: int) -> tuple[float, int]:
    """Return G2 and its degrees of freedom for a class and a usable feature, on the feature's rows. It is cached."""
    cache = sample.marginal_g2_cache[class_index]
    offset = 2 * sample.usable_index[feature_id]
    if cache[offset + 1] == 0:
        sample.query_variables[0] = sample.classes[class_index]
        sample.query_variables[1] = feature_id
        statistic, degrees_of_freedom = compute_g2(sample, 2, sample.start_row[feature_id])
        cache[offset] = statistic
        cache[offset + 1] = degrees_of_freedom + 1
    return cache[offset], int(cache[offset + 1]) - 1


@kernel
def compute_dependence(sample: Sample, x: int, y: int, given: I32) -> float:
    """Return the z-score with which the rows reject that `x` and `y` are independent conditional on `given`.

    This is the normal deviate with the test's p-value (Wilson and Hilferty, 1931), so it still orders p-values that
    would underflow to zero. With too few rows, a conditional test returns infinity, and so removes no arc. A marginal
    test then detects only a strong dependence between two classes of many values, which would otherwise need thousands
    of rows.
    """
    is_bridge = (sample.position[x] >= 0) != (sample.position[y] >= 0)
    feature_id = y if sample.position[x] >= 0 else x
    # An arc between a class and a feature belongs to the feature's table, so the feature's start row applies.
    start_row = sample.start_row[feature_id] if is_bridge else max(sample.start_row[x], sample.start_row[y])
    cell_count = (sample.observed_state_count[x] - 1) * (sample.observed_state_count[y] - 1)
    for i in range(len(given)):
        cell_count *= sample.observed_state_count[given[i]]
    is_sparse = sample.rows - start_row < MIN_ROWS_PER_CELL * cell_count
    if len(given) and (is_sparse or cell_count > MAX_DEGREES_OF_FREEDOM):
        return np.inf
    if is_sparse and (cell_count <= MAX_DEGREES_OF_FREEDOM or min(sample.position[x], sample.position[y]) < 0):
        return -np.inf
    for i in range(len(given)):
        sample.query_variables[i] = given[i]
    if len(given) == 0 and is_bridge:
        statistic, degrees_of_freedom = compute_marginal_g2(
            sample, max(sample.position[x], sample.position[y]), feature_id
        )
    else:
        sample.query_variables[len(given)] = x
        sample.query_variables[len(given) + 1] = y
        statistic, degrees_of_freedom = compute_g2(sample, len(given) + 2, start_row)
    if is_sparse:
        statistic /= SPARSE_TABLE_CORRECTION
    if statistic <= degrees_of_freedom or degrees_of_freedom == 0:  # Not significant at any useful level.
        return -np.inf
    return compute_z_score(statistic, degrees_of_freedom)


@kernel
def is_independent(sample: Sample, x: int, y: int, given: I32, critical_value: float) -> bool:
    """Return whether a test finds `x` and `y` independent conditional on `given`, and has the power to tell."""
    if compute_dependence(sample, x, y, given) > critical_value:
        return False
    is_bridge = (sample.position[x] >= 0) != (sample.position[y] >= 0)
    return not (is_bridge and _is_class_determined(sample, max(sample.position[x], sample.position[y]), given))


@inline
def compute_multinomial_log_likelihood(counts: I32, xlogx: F64) -> float:
    """Return the log-likelihood of `counts` under their own relative frequencies."""
    row_count = 0
    total = 0.0
    for i in range(len(counts)):
        row_count += counts[i]
        total += xlogx[counts[i]]
    return total - xlogx[row_count]


@inline
def compute_z_score(statistic: Any, degrees_of_freedom: Any) -> Any:
    variance = 2 / (9 * degrees_of_freedom)
    return (np.cbrt(statistic / degrees_of_freedom) - 1 + variance) / np.sqrt(variance)


class G2Results(NamedTuple):
    """The results of `run_g2_tests`, with one element for each test."""

    statistics: F64  # Twice the row count times the conditional mutual information.
    degrees_of_freedom: F64

    @property
    def z_scores(self) -> F64:
        """The z-scores, as in `compute_dependence`. A test without degrees of freedom gets minus infinity."""
        return np.where(
            self.degrees_of_freedom > 0,
            compute_z_score(self.statistics, np.maximum(self.degrees_of_freedom, 1)),
            -np.inf,
        )


def run_g2_tests(sample: Sample, pairs: Any, given: Any = None) -> G2Results:
    """Test each of the `pairs` of variable ids, conditional on its row of `given`, which is padded with -1."""
    pairs = np.reshape(pairs, (-1, 2))
    test_variables = np.ascontiguousarray(pairs if given is None else np.column_stack([given, pairs]), np.int32)
    results = G2Results(*np.zeros((2, len(test_variables))))
    _run_g2_tests(sample, test_variables, *results)
    return results


def compute_critical_z_score(alpha: float) -> float:
    """Return the z-score that is significant at level `alpha` in a one-sided test."""
    return -NormalDist().inv_cdf(alpha)


def compute_relevance(sample: Sample) -> F64:
    """Return, by variable, the G2 per row of a feature in excess of chance, summed over the classes."""
    relevance = np.zeros(len(sample.size))
    features = sample.features
    relevance[features] = compute_relevance_by_class(sample, features).sum(axis=0)
    return relevance


def compute_relevance_by_class(sample: Sample, variable_ids: I32) -> F64x2:
    """Return the terms of `compute_relevance` for the usable `variable_ids`, by class and variable."""
    relevance = np.zeros((len(sample.classes), len(variable_ids)))
    _fill_relevance(sample, variable_ids, relevance)
    return relevance


@kernel
def _is_class_determined(sample: Sample, class_index: int, given: I32) -> bool:
    """Return whether a class is nearly determined by one feature in `given`, or by the classes in `given` together.

    A conditional test then has too little entropy left to explain. It would remove the features that are needed when
    the determining one is missing, and two equivalent classes would remove each other's features.
    """
    for i in range(len(given)):
        if sample.position[given[i]] < 0:
            entropy = _compute_g2_per_row(sample, class_index, sample.classes[class_index])
            if _compute_g2_per_row(sample, class_index, given[i]) > DETERMINISTIC_ENTROPY_FRACTION * entropy:
                return True
    class_count = 0
    for i in range(len(given)):
        if sample.position[given[i]] >= 0:
            sample.query_variables[class_count] = given[i]
            class_count += 1
    return class_count > 0 and _has_low_conditional_entropy(sample, sample.classes[class_index], class_count)


@kernel
def _has_low_conditional_entropy(sample: Sample, variable_id: int, given_count: int) -> bool:
    """Return whether `sample.query_variables[:given_count]` explain nearly all the entropy of `variable_id`."""
    state_count = sample.observed_state_count[variable_id]
    sample.query_variables[given_count] = variable_id
    stratum_count = count_contingency_tables(sample, given_count + 1, sample.start_row[variable_id])
    cell_count = stratum_count * sample.observed_state_count[sample.query_variables[given_count - 1]] * state_count
    conditional_entropy = 0.0
    for start in range(0, cell_count, max(state_count, 1)):
        conditional_entropy -= compute_multinomial_log_likelihood(
            sample.contingency_counts[start : start + state_count], sample.xlogx
        )
    for cell in range(state_count, cell_count):  # The marginal is summed into the first cells.
        sample.contingency_counts[cell % state_count] += sample.contingency_counts[cell]
    if cell_count == 0:
        return False
    marginal_entropy = -compute_multinomial_log_likelihood(sample.contingency_counts[:state_count], sample.xlogx)
    return conditional_entropy < (1 - DETERMINISTIC_ENTROPY_FRACTION) * marginal_entropy


@inline
def _compute_g2_per_row(sample: Sample, class_index: int, variable_id: int) -> float:
    return compute_marginal_g2(sample, class_index, variable_id)[0] / max(
        sample.rows - sample.start_row[variable_id], 1
    )


@entry_point
def _run_g2_tests(sample: Sample, test_variables: I32x2, statistics: F64, all_degrees_of_freedom: F64) -> None:
    for test in range(len(test_variables)):
        variable_count = 0
        cell_count = 1.0
        start_row = 0
        for i in range(test_variables.shape[1]):
            variable_id = test_variables[test, i]
            if variable_id >= 0 and variable_count < MAX_JOINT_VARIABLES:
                sample.query_variables[variable_count] = variable_id
                variable_count += 1
                cell_count *= sample.observed_state_count[variable_id]
                start_row = max(start_row, sample.start_row[variable_id])
        if 0 < cell_count <= len(sample.contingency_counts) and variable_count < MAX_JOINT_VARIABLES:
            statistic, degrees_of_freedom = compute_g2(sample, variable_count, start_row)
            statistics[test] = max(statistic, 0.0)
            all_degrees_of_freedom[test] = degrees_of_freedom


@entry_point
def _fill_relevance(sample: Sample, variable_ids: I32, relevance: F64x2) -> None:
    for class_index in range(len(sample.classes)):
        if sample.observed_state_count[sample.classes[class_index]] < 2:
            continue
        for i in range(len(variable_ids)):
            feature_id = variable_ids[i]
            if sample.position[feature_id] < 0:
                statistic, degrees_of_freedom = compute_marginal_g2(sample, class_index, feature_id)
                excess = max(0.0, statistic - degrees_of_freedom - math.sqrt(2 * degrees_of_freedom))
                relevance[class_index, i] = excess / max(
                    sample.rows - sample.start_row[feature_id], sample.rows // 4 + 1
                )
