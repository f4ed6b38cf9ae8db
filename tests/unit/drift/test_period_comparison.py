"""The scores of predicates, against SciPy's G-test."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from mbc_stream.drift.period_comparison import PeriodComparison

ROW_COUNT = 300


@pytest.mark.parametrize("baseline", [slice(0, 128), slice(37, 230), slice(100, 163)])
def test_score_is_half_the_g_statistic_within_each_subset(baseline):
    predicates, subsets = np.random.default_rng(0).random((2, 3, ROW_COUNT)) < 0.5
    comparison = PeriodComparison(baseline, ROW_COUNT)
    result = comparison.score_predicates(comparison.pack_masks(predicates), comparison.pack_masks(subsets))
    for subset, index in np.ndindex(3, 3):
        outcomes = [predicates[index, rows][subsets[subset, rows]] for rows in (baseline, slice(baseline.stop, None))]
        table = [np.bincount(period) for period in outcomes]
        statistic = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
        assert result.scores[subset, index] == pytest.approx(statistic / 2, abs=1e-8)
        assert [period[index] for period in result.compute_frequencies(subset)] == [rows.mean() for rows in outcomes]


def test_empty_baseline_scores_zero():
    comparison = PeriodComparison(slice(5, 5), ROW_COUNT)
    bits = comparison.pack_masks([np.arange(ROW_COUNT) % 2 == 0, np.ones(ROW_COUNT, bool)])
    assert not comparison.score_predicates(bits, bits).scores.any()
