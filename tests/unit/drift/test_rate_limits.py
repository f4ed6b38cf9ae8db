"""The rules that limit the rate of alarms and of re-learnings."""

import numpy as np
import pytest

from mbc_stream import MBC
from mbc_stream.drift.page_hinkley import PageHinkleyDetector
from mbc_stream.drift.scheduler import BUCKET_CAPACITY_ROWS, RELEARN_COST_ROWS, RelearnScheduler


@pytest.mark.parametrize(("alarm_rows", "multiplier"), [([100, 2000], 1), ([100, 200], 2), ([100, 200, 300, 400], 4)])
def test_repeated_alarm_doubles_the_threshold_up_to_a_limit(alarm_rows, multiplier):
    detector = PageHinkleyDetector(is_enabled=True, threshold=14)
    detector.grow_fields(variables=2)
    for row in alarm_rows:
        detector.record_alarm(np.array([True, False]), row)
    assert detector.threshold_multiplier.tolist() == [multiplier, 1]


def test_token_bucket_limits_the_rate_of_local_relearning():
    scheduler = RelearnScheduler(window_size=10_000, is_adaptive=True)
    scheduler.grow_fields(variables=1)
    scheduler.due_rows[0] = 0
    relearn_count = 0
    for row in range(1000):
        if row >= scheduler.next_local_relearn_row:
            scheduler.record_relearn_cost(np.ones(1), row)
            relearn_count += 1
    assert relearn_count == (1000 + BUCKET_CAPACITY_ROWS) // RELEARN_COST_ROWS


def test_drifted_node_is_relearned_each_time_its_row_count_triples():
    scheduler = RelearnScheduler(window_size=5000, is_adaptive=True)
    scheduler.grow_fields(variables=1)
    nodes = np.ones(1, bool)
    start_rows = np.zeros(1, np.int64)
    scheduler.record_alarm(nodes, start_rows, margins=np.zeros(1, np.int64), row_count=20)
    relearn_rows = []
    while scheduler.is_drifted.any():
        relearn_rows.append(scheduler.next_local_relearn_row)
        scheduler.record_local_relearn(nodes, start_rows, relearn_rows[-1])
    assert relearn_rows == [48, 144, 432, 1296]


def test_tokenized_features_are_rebinned_later_than_others():
    scheduler = RelearnScheduler(window_size=5000, is_adaptive=True)
    scheduler.record_relearn(600)
    assert scheduler.get_next_rebinning_row(600, has_tokens=False) == 700
    assert scheduler.get_next_rebinning_row(600, has_tokens=True) == 900


def test_range_of_an_earlier_reference_raises_no_event():
    """The range narrows gradually for longer than the interval between references, and then widens at once."""
    row_count = 16_000
    scales = np.maximum(np.linspace(1, -1, row_count), 0.01)
    scales[-200::5] = 1
    levels = scales * np.random.default_rng(0).uniform(-1, 1, row_count)
    model = MBC()
    model.watch_many({"level": levels[:-200]})
    event_count = model.drift_count
    model.watch_many({"level": levels[-200:]})
    assert model.drift_count == event_count
