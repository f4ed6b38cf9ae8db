"""Grouping and suppression of alarms, which are injected into a model that raises none itself."""

import numpy as np
import pytest

from mbc_stream import MBC
from mbc_stream.drift.alarm_group import AlarmGroup
from mbc_stream.drift.suppression import has_high_alarm_rate


def train_aggregator(features, labels):
    model = MBC(adaptation="none", discriminative=False)
    model.learn_many(features, {"label": labels})
    return model._model_state.aggregator


def raise_alarm(aggregator, name, change_point, **flags):
    aggregator.record_alarm(AlarmGroup(aggregator.get_row_count("labels"), change_point, [name], **flags))


def draw_booleans(seed, before, after):
    """Return 3,000 values whose probability changes from `before` to `after` at row 2,000."""
    return np.random.default_rng(seed).random(3000) < np.repeat([before, after], [2000, 1000])


def test_early_change_point_is_moved_to_the_onset():
    aggregator = train_aggregator({"flag": draw_booleans(0, 0.1, 0.9)}, draw_booleans(1, 0.5, 0.5))
    raise_alarm(aggregator, "flag", change_point=1700)
    (event,) = aggregator.event_log.events.values()
    assert event.change_point == pytest.approx(2000, abs=10)


def test_late_change_point_is_merged_into_the_event_with_the_same_onset():
    features = {"strong": draw_booleans(0, 0.1, 0.9), "weak": draw_booleans(1, 0.3, 0.6)}
    aggregator = train_aggregator(features, draw_booleans(2, 0.5, 0.5))
    raise_alarm(aggregator, "strong", change_point=2000)
    aggregator.alarm_groups["labels"][0].merge_deadline_row = 2100  # As if the first alarm had been prompt.
    raise_alarm(aggregator, "weak", change_point=2600)
    (event,) = aggregator.event_log.events.values()
    assert event.variables == ["strong", "weak"]


def test_autocorrelated_alarm_is_dated_by_the_accuracy_drop():
    aggregator = train_aggregator({"noise": draw_booleans(0, 0.5, 0.5)}, draw_booleans(1, 0.02, 0.5))
    raise_alarm(aggregator, "label", change_point=1000, is_autocorrelated=True, has_class_alarm=True)
    (event,) = aggregator.event_log.events.values()
    assert event.change_point == pytest.approx(2000, abs=20)


def raise_frequent_alarms(aggregator, name):
    """Raise four alarms of an autocorrelated variable in the last 1,000 rows, and return the group of a fifth."""
    history = aggregator.alarm_groups["labels"]
    history += [AlarmGroup(row, row, [name], is_autocorrelated=True) for row in (2000, 2200, 2400, 2600)]
    raise_alarm(aggregator, name, change_point=2800, is_autocorrelated=True)
    return history[-1]


def test_frequent_alarm_of_an_autocorrelated_variable_is_not_described():
    aggregator = train_aggregator({"level": np.arange(3000) >= 2800}, draw_booleans(0, 0.02, 0.02))
    group = raise_frequent_alarms(aggregator, "level")
    assert (group.changes, group.event_number) == ([], 0)


def test_frequent_alarm_with_an_accuracy_drop_is_described_and_reported():
    is_late = np.arange(3000) >= 2800
    aggregator = train_aggregator({"level": is_late}, is_late & draw_booleans(0, 0.5, 0.5))
    raise_frequent_alarms(aggregator, "level")
    (event,) = aggregator.event_log.events.values()
    assert event.changes[0].variable == "level"


@pytest.mark.parametrize(("earlier_count", "is_described"), [(7, True), (8, False)])
def test_class_alarm_is_described_until_it_has_repeated_eight_times(earlier_count, is_described):
    aggregator = train_aggregator({"noise": draw_booleans(0, 0.5, 0.5)}, draw_booleans(1, 0.6, 0.95))
    history = aggregator.alarm_groups["labels"]
    history += [AlarmGroup(100 * index, 100 * index, ["label"]) for index in range(earlier_count)]
    raise_alarm(aggregator, "label", change_point=2000, has_class_alarm=True)
    assert bool(history[-1].changes) == is_described


def test_reported_autocorrelated_input_is_not_described_again():
    rows = np.arange(3000)
    aggregator = train_aggregator({"level": (rows >= 1000) & (rows < 2800)}, draw_booleans(0, 0.02, 0.02))
    history = aggregator.alarm_groups["labels"]
    history.append(AlarmGroup(1010, 1000, ["level"], event_number=1, is_autocorrelated=True))
    raise_alarm(aggregator, "level", change_point=2800, is_autocorrelated=True)
    assert history[-1].changes == []


def test_undescribed_frequent_alarms_count_towards_a_high_alarm_rate():
    flags = {"is_autocorrelated": True, "has_high_alarm_rate": True}
    history = [AlarmGroup(row, row, ["level"], **flags) for row in (1000, 1500, 2000)]
    assert has_high_alarm_rate(AlarmGroup(2500, 2500, ["other"]), history)


@pytest.mark.parametrize(("name", "expected"), [("level", True), ("other", False)])
def test_fifth_alarm_of_a_variable_has_a_high_alarm_rate(name, expected):
    history = [AlarmGroup(row, row, ["level"]) for row in (1000, 2500, 4000, 5500)]
    assert has_high_alarm_rate(AlarmGroup(7000, 7000, [name]), history) == expected
