"""The G2 test against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mbc_stream.native import I32, entry_point
from mbc_stream.preprocessing import independence
from mbc_stream.preprocessing.sample import Sample
from tests.helpers import build_sample


@entry_point
def compute_g2(sample: Sample, variable_count: int, start_row: int) -> tuple[float, int]:
    return independence.compute_g2(sample, variable_count, start_row)


@entry_point
def compute_dependence(sample: Sample, x: int, y: int, conditioning_set: I32) -> float:
    return independence.compute_dependence(sample, x, y, conditioning_set)


@given(st.integers(0, 10**6), st.integers(0, 2), st.integers(30, 1200))
def test_g2_equals_scipys_summed_over_strata(seed, conditioning_size, row_count):
    rng = np.random.default_rng(seed)
    data = rng.integers(0, rng.integers(2, 5, 4), (row_count, 4))
    data[:, 3] = np.where(rng.random(row_count) < 0.3, data[:, 2], data[:, 3])
    is_observed = rng.random(row_count) > 0.05
    start_row = int(rng.integers(row_count // 2))
    labels = {i: data[:, i].tolist() for i in range(3)} | {3: np.where(is_observed, data[:, 3], None)}
    sample, names = build_sample({"x": np.zeros(row_count)}, labels)
    order = np.random.default_rng(0).permutation(row_count)[start_row:]  # as `fit` stores them
    observed_rows = data[order][is_observed[order]]
    statistic = 0
    degrees_of_freedom = 0
    for stratum in np.unique(observed_rows[:, :conditioning_size], axis=0):
        stratum_rows = observed_rows[(observed_rows[:, :conditioning_size] == stratum).all(axis=1)]
        result = stats.chi2_contingency(
            stats.contingency.crosstab(stratum_rows[:, 2], stratum_rows[:, 3]).count, False, "log-likelihood"
        )
        statistic += result.statistic
        degrees_of_freedom += result.dof
    sample.query_variables[: conditioning_size + 2] = [names.index(name) for name in (*range(conditioning_size), 2, 3)]
    assert compute_g2(sample, conditioning_size + 2, start_row) == (
        pytest.approx(statistic, abs=1e-7),
        degrees_of_freedom,
    )


def test_dependence_is_the_normal_deviate_of_scipys_p_value():
    table = np.array([[60, 40, 30], [40, 55, 45]])
    a, b = np.indices(table.shape).reshape(2, -1).repeat(table.ravel(), axis=1)
    sample, _ = build_sample({"x": np.zeros(len(a))}, {0: a, 1: b})
    expected = stats.norm.isf(stats.chi2_contingency(table, False, "log-likelihood").pvalue)
    assert compute_dependence(sample, 0, 1, np.zeros(0, np.int32)) == pytest.approx(expected, abs=0.03)
