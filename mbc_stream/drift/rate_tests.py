"""Page-Hinkley tests for a rise in the rate of an error. A test costs nothing on the rows without one."""

from __future__ import annotations

import math

from ..native import F64, I64, Struct, kernel
from ..serialization.fields import Stateful, field

ODDS_RATIO = 2.5  # of the alternative hypothesis
_BASELINE_TRIALS = 2000.0  # The baseline rate is the mean over about this many trials.
_PRIOR_ERRORS = 2.0


class ErrorRateTests(Struct, Stateful):
    """Each statistic is the log-likelihood ratio, in nats, that the odds of an error have grown by `ODDS_RATIO`."""

    min_rate: float  # of the baseline
    statistics: F64 = field("tests", key="statistics", low=0, high=1e100)
    change_points: I64 = field("tests", key="change_points", high="row_count")  # the row of the first error
    last_error_trials: I64 = field("tests", key="last_errors")
    # The decayed counts behind the baseline rate:
    error_counts: F64 = field("tests", key="errors", low=0, high=1e100)
    trial_counts: F64 = field("tests", key="trials", low=0, high=1e100)

    def __init__(self, min_rate: float) -> None:
        self.min_rate = min_rate

    def reset_baseline(self, test: int) -> None:
        """Restart `test`, and measure its baseline rate from now on."""
        self.statistics[test] = 0
        self.error_counts[test] = 0
        self.trial_counts[test] = 0


@kernel
def record_error(tests: ErrorRateTests, test: int, trial: int, row: int) -> float:
    """Count an error in `trial`, which is in `row`, and return the statistic. The trials between were correct."""
    gap = max(trial - tests.last_error_trials[test], 1)
    rate = (tests.error_counts[test] + _PRIOR_ERRORS) / (tests.trial_counts[test] + gap + _PRIOR_ERRORS)
    trial_cost = math.log(1 + (ODDS_RATIO - 1) * max(tests.min_rate, min(rate, 1.0)))
    statistic = tests.statistics[test] - (gap - 1) * trial_cost
    if statistic <= 0:
        statistic = 0.0
        tests.change_points[test] = row
    tests.statistics[test] = max(statistic + math.log(ODDS_RATIO) - trial_cost, 0.0)

    decay = min(_BASELINE_TRIALS / (tests.trial_counts[test] + gap), 1.0)
    tests.trial_counts[test] = decay * (tests.trial_counts[test] + gap)
    tests.error_counts[test] = decay * (tests.error_counts[test] + 1)
    tests.last_error_trials[test] = trial
    return tests.statistics[test]
