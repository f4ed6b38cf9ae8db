"""A processor's models: their drift events, costs, options and eviction."""

import json
import logging

import pytest
from mbc_connectors.daemon import model_cache
from mbc_connectors.daemon.column_logger import ColumnLogger

from mbc_stream import MBC
from tests.daemon_helpers import (
    ProcessorHarness,
)
from tests.helpers import make_ticket_rows, serialize_learned_state, serialize_model, train_model

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
ROWS = make_ticket_rows(1700)
BROKEN_ROWS = [(x | {"topic": None} if 1200 <= i < 1500 else x, y) for i, (x, y) in enumerate(ROWS)]


def collect_drift_events(harness, has_labels, restart_rows=(), crash_row=None):
    """Return the distinct drift results. After `crash_row`, the rows since the last checkpoint are replayed."""
    events = {}
    row = 0
    while row < len(BROKEN_ROWS):
        x, y = BROKEN_ROWS[row]
        harness.offset = row
        if harness.settings.mode == "replica":
            harness.processor.models.set_snapshot(harness.snapshots[row // 1250])
        for result in harness.send(key="k", x=x, y=y if has_labels else None, seconds=NOW + 60 * row):
            if result["kind"] == "drift":
                assert events.setdefault(result["key"], result) == result
        row += 1
        if row in restart_rows:
            harness.save_and_restart()
        if row == crash_row:
            harness.restart()
            row = harness.processor.offsets["t", 0]
            crash_row = None
    return list(events.values())


def make_harness(mode):
    harness = ProcessorHarness(mode=mode)
    harness.snapshots = [train_model(ROWS[:100]), train_model(ROWS[:200])]
    return harness


@pytest.mark.parametrize(("mode", "has_labels"), [("partition", False), ("replica", False), ("key", True)])
def test_missing_column_is_reported_and_updated_identically_on_replay(mode, has_labels):
    events = collect_drift_events(make_harness(mode), has_labels)
    first, *updates = [event for event in events if event["number"] == events[0]["number"]]
    assert (first["source"], first["variables"][0], first["is_update"]) == ("inputs", "topic", False)
    assert first["time"].startswith("2027-01-16T04:0")  # 1,200 minutes on
    assert "topic" in first["sentence"]
    assert first["changes"][0]["after"] > 0.5 > first["changes"][0]["before"]
    assert all(update["is_update"] for update in updates)
    assert (first["end"], updates[-1]["end"] is None) == (None, False)
    assert (
        collect_drift_events(make_harness(mode), has_labels, restart_rows=(700, 1202, 1300), crash_row=1250) == events
    )


def test_drift_events_equal_those_of_the_library():
    harness = ProcessorHarness()
    events = {event["number"]: event for event in collect_drift_events(harness, has_labels=True)}
    model = MBC()
    for row, (x, y) in enumerate(BROKEN_ROWS):
        model.watch_one(x, NOW + 60 * row)
        model.predict_one(x)
        model.learn_one(x, y, time=NOW + 60 * row)
    assert serialize_model(harness.model) == serialize_model(model)
    assert harness.processor.counts["drifts"] == len(model.drifts) > 0
    for event in model.drifts:
        assert json.loads(json.dumps(event.to_json())).items() <= events[event.number].items()


def test_unlabelled_rows_raise_no_event_without_watch():
    assert collect_drift_events(ProcessorHarness(watch=False), has_labels=False) == []


@pytest.fixture
def costs_path(tmp_path):
    (tmp_path / "costs.json").write_text('{"urgent": {"true": {"false": 1e9}}}')
    return str(tmp_path / "costs.json")


def get_urgent_fraction(harness):
    return sum(harness.send(x=x)[0]["y"]["urgent"] for x, _ in ROWS[:50]) / 50


def test_costs_apply_to_new_and_restored_models_and_to_snapshots(costs_path, caplog):
    without_costs = ProcessorHarness()
    with_costs = ProcessorHarness(costs=costs_path)
    for x, y in ROWS[:30]:
        without_costs.send(x=x, y=y)
        with_costs.send(x=x, y=y)
    without_costs.processor.write_checkpoint()
    restored = ProcessorHarness(without_costs.store, costs=costs_path)
    replica = ProcessorHarness(costs=costs_path, mode="replica")
    replica.processor.models.set_snapshot(train_model(ROWS[:30]))
    assert get_urgent_fraction(without_costs) < 0.7
    assert [get_urgent_fraction(harness) for harness in (with_costs, restored, replica)] == [1, 1, 1]
    assert not caplog.records


def test_costs_are_deferred_until_their_class_arrives(costs_path, caplog):
    harness = ProcessorHarness(costs=costs_path)
    for x, y in ROWS[:40]:
        assert harness.send(x=x, y={"queue": y["queue"]})[0]["kind"] == "prediction"
    ColumnLogger(harness.settings).inspect_columns(harness.processor, min_rows=1)
    assert "'urgent' has never been" in caplog.text
    for x, y in ROWS[:20]:
        harness.send(x=x, y=y)
    assert get_urgent_fraction(harness) == 1


def test_costs_for_an_undeclared_class_are_rejected_at_startup(costs_path):
    with pytest.raises(ValueError, match="urgent"):
        ProcessorHarness(costs=costs_path, classes=("queue",))


@pytest.mark.parametrize("setting", ["model", "window", None])
def test_restart_warns_of_settings_that_differ_from_the_restored_model(tmp_path, caplog, setting):
    caplog.set_level(logging.WARNING)
    train_model(ROWS[:50], nominal=["a"]).save(tmp_path / "other.mbc")
    first = ProcessorHarness(nominal=("a",))
    first.send(x=ROWS[0][0], y=ROWS[0][1])
    first.processor.write_checkpoint()
    changed = {"model": {"model": str(tmp_path / "other.mbc")}, "window": {"window": 99}, None: {}}[setting]
    second = ProcessorHarness(first.store, nominal=("a",), **changed)
    assert second.model.rows == 1
    assert len(caplog.messages) == bool(setting)
    assert all(setting in message and "mbc-stream state import" in message for message in caplog.messages)


@pytest.mark.parametrize(
    ("old_settings", "new_settings", "should_warn"),
    [
        ({"learner": "tree-tree"}, {"learner": "tree-tree"}, False),
        ({}, {"learner": "hiton"}, False),
        ({"learner": "tree-tree"}, {}, True),
        ({}, {"learner": "hiton:max_table=4096"}, True),
        ({}, {"threshold": 20}, True),
    ],
)
def test_restored_model_options_are_compared_by_value(caplog, old_settings, new_settings, should_warn):
    old = ProcessorHarness(**old_settings)
    old.send(x=ROWS[0][0], y=ROWS[0][1])
    old.processor.write_checkpoint()
    assert ProcessorHarness(old.store, **new_settings).model.rows == 1
    assert len(caplog.records) == should_warn


def test_models_are_evicted_above_the_memory_limit_and_reload_unchanged(monkeypatch, caplog):
    harness = ProcessorHarness(mode="key")
    monkeypatch.setattr(model_cache, "MIN_CACHED_MODELS", 2)
    monkeypatch.setattr(model_cache, "get_resident_bytes", lambda: 99e6 * len(harness.processor.models.in_memory))
    for i, (x, y) in enumerate(ROWS[:36]):
        harness.send(key=i % 12, x=x, y=y)
        if i == 9:
            assert (len(harness.processor.models.in_memory), caplog.text) == (10, "")
    assert len(harness.processor.models.in_memory) == 9
    assert "exceeds max_memory_mb" in caplog.text
    for key in range(12):
        assert serialize_learned_state(harness.processor.models.get(str(key))) == serialize_learned_state(
            train_model(ROWS[key:36:12])
        )


def test_resident_bytes_grow_with_an_allocation():
    before = model_cache.get_resident_bytes()
    allocation = b"x" * 50_000_000
    assert model_cache.get_resident_bytes() - before == pytest.approx(len(allocation), rel=0.2)
