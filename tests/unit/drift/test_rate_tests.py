import math

import numpy as np
import pytest

from mbc_stream.drift.rate_tests import ODDS_RATIO, ErrorRateTests, record_error


def make_tests(min_rate):
    tests = ErrorRateTests(min_rate)
    tests.grow_fields(tests=1)
    return tests


def test_statistic_equals_a_cumulative_sum_over_every_trial():
    rate = 0.2
    tests = make_tests(rate)
    tests.trial_counts[0] = 2000  # without errors, so the baseline is `min_rate`
    alternative_rate = ODDS_RATIO * rate / (1 + (ODDS_RATIO - 1) * rate)
    expected = 0.0
    for trial, is_error in enumerate(np.random.default_rng(0).random(400) < 0.35, start=1):
        ratio = alternative_rate / rate if is_error else (1 - alternative_rate) / (1 - rate)
        expected = max(expected + math.log(ratio), 0)
        if is_error:
            assert record_error(tests, 0, trial, trial) == pytest.approx(expected)


@pytest.mark.parametrize(("min_rate", "is_detected"), [(0, True), (0.05, False)])
def test_rise_below_the_minimum_rate_is_ignored(min_rate, is_detected):
    tests = make_tests(min_rate)
    for trial in [*range(1000, 10_000, 1000), *range(10_000, 11_000, 25)]:
        statistic = record_error(tests, 0, trial, trial)
    assert (statistic > 10) == is_detected
