"""Labels that are partial, corrected, duplicated, early or late, and records with wrong timestamps."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC
from tests.daemon_helpers import (
    ProcessorHarness,
    get_class_tables,
)
from tests.helpers import make_ticket_rows, serialize_learned_state, train_model

ROWS = make_ticket_rows(100)
X = {"a": 1}
NOW = 1_800_000_000  # 2027-01-15T08:00:00Z


@given(st.permutations(["x", "queue", "urgent"]), st.sets(st.integers(0, 2)))
def test_classes_in_separate_records_make_one_row_in_any_order(parts, restarts):
    harness = ProcessorHarness()
    for x, y in ROWS[:8]:
        harness.send(x=x, y=y)
    x, y = ROWS[8]
    results = []
    for step, part in enumerate(parts):
        results += harness.send(id=1, x=x) if part == "x" else harness.send(id=1, y={part: y[part]})
        if step in restarts:
            harness.save_and_restart()
    assert [result["kind"] for result in results] == ["prediction"]
    assert get_class_tables(harness.model) == get_class_tables(train_model(ROWS[:9]))


@pytest.mark.parametrize("is_labelled_at_once", [True, False])
@pytest.mark.parametrize("settings", [{}, {"mode": "key"}, {"lag": 1}])
def test_corrected_label_replaces_the_first(is_labelled_at_once, settings):
    def run_with_first_label(first_queue):
        harness = ProcessorHarness(**settings)
        for i, (x, y) in enumerate(ROWS[:9]):
            first = y | {"queue": first_queue} if i == 5 else y
            for record in [{"x": x, "y": first}] if is_labelled_at_once else [{"x": x}, {"y": first}]:
                harness.send(id=i, key="", **record)
        harness.save_and_restart()
        assert harness.send(id=5, key="", y={"queue": "support"}) == []
        return harness.processor.outcomes, get_class_tables(harness.model)

    repeated_outcomes, expected_tables = run_with_first_label("support")
    corrected_outcomes, corrected_tables = run_with_first_label("billing")
    assert (repeated_outcomes, corrected_outcomes) == (["repeated"], ["corrected"])
    assert corrected_tables == expected_tables


def test_duplicate_label_is_learned_once_and_logged(caplog):
    harness = ProcessorHarness()
    label = {"id": 1, "y": {"c": 1}}
    assert harness.send_all({"id": 1, "x": X}, label, label) == ["predicted", "joined", "repeated"]
    assert serialize_learned_state(harness.model) == serialize_learned_state(train_model([(X, {"c": 1})]))
    assert "rows had them already: 1 in partition 0" in caplog.text


def test_outside_the_window_new_class_is_learned_and_correction_is_rejected():
    harness = ProcessorHarness(window=20, classes=("a", "b"))
    for i in range(30):
        harness.send(id=i, x={"f": i}, y={"a": 1})
    assert "left the model's window" in harness.send(id=0, y={"a": 2})[0]["reason"]
    assert harness.send_all({"id": 0, "y": {"b": 1}}, {"id": 0, "y": {"b": 1}}) == ["joined", "repeated"]
    assert (harness.model.rows, harness.model.classes) == (31, {"a": [1], "b": [1]})


def test_correction_of_a_forgotten_row_expires_as_a_dead_letter():
    harness = ProcessorHarness(window=20, expiry=10)
    for i in range(30):
        harness.send(id=i, x={"f": i}, y={"a": 1})
    harness.send(id=0, y={"a": 2})
    harness.send(x=X, seconds=11)
    dead_letter, _ = harness.send(x=X, seconds=11)
    assert (dead_letter["offset"], "learned too long before" in dead_letter["reason"]) == (30, True)
    assert (harness.model.rows, harness.model.classes, harness.processor.counts["label_expired"]) == (30, {"a": [1]}, 1)


def test_labelled_row_replaces_a_waiting_row_with_its_id():
    harness = ProcessorHarness()
    records = [{"id": 1, "x": X}, {"id": 1, "x": X, "y": {"c": 1}}, {"id": 1, "y": {"c": 2}}]
    assert harness.send_all(*records) == ["predicted", "learned", "corrected"]
    assert (harness.model.rows, harness.processor.counts["row_replaced"]) == (1, 1)


def test_row_with_an_early_label_evicts_no_waiting_row():
    harness = ProcessorHarness(max_waiting=1)
    records = [{"id": 1, "x": X}, {"id": 2, "y": {"c": 1}}, {"id": 2, "x": X}, {"id": 1, "y": {"c": 1}}]
    assert harness.send_all(*records) == ["predicted", "early", "predicted", "joined"]


def test_correction_does_not_reach_a_replacement_model():
    harness = ProcessorHarness()
    harness.send(id=1, x=X, y={"queue": "billing"})
    harness.processor.replace_model("", train_model(ROWS[:9]))
    assert harness.send(id=1, y={"queue": "support"})[0]["kind"] == "dead_letter"
    assert serialize_learned_state(harness.model) == serialize_learned_state(train_model(ROWS[:9]))


@pytest.mark.parametrize("wrong_time", [1000 * NOW, 10**6 * NOW, NOW + 3 * 86_400, NOW + 10**8, 5])
@pytest.mark.parametrize("record_count", [2, 1200])
def test_wrong_timestamps_lose_no_waiting_row(wrong_time, record_count):
    harness = ProcessorHarness(watch=False, expiry=86_400)
    model = MBC()
    for i, (x, _) in enumerate(ROWS):
        model.predict_one(x)
        harness.send(id=i, x=x, time=NOW + i, seconds=None)
    for _ in range(record_count):
        harness.send(x={}, time=wrong_time, seconds=None)
    for i, (x, y) in enumerate(ROWS):
        model.learn_one(x, y)
        assert harness.send(id=i, y=y, time=NOW + 200 + i, seconds=None) == []
    assert serialize_learned_state(harness.model) == serialize_learned_state(model)


@pytest.mark.parametrize(("settings", "record_count"), [({}, 1200), ({"expiry": 86_400}, 900), ({"expiry": 60}, 2)])
@pytest.mark.parametrize("error_seconds", [3600, 2 * 86_400, 10**8])
def test_wrong_timestamps_lose_no_early_label(settings, record_count, error_seconds):
    harness = ProcessorHarness(watch=False, **settings)
    harness.send(id=1, y={"c": 1}, seconds=NOW)
    for _ in range(record_count):
        harness.send(x={}, seconds=NOW + error_seconds)
    harness.send(id=1, x=X, seconds=NOW + 1)
    assert harness.model.rows == 1


def test_label_a_year_late_joins_by_default():
    harness = ProcessorHarness()
    for day in range(365):
        harness.send(id=day, x=X, seconds=NOW + 86_400 * day)
    assert harness.send_all({"id": 0, "y": {"c": 1}, "seconds": NOW + 86_400 * 365}) == ["joined"]


@pytest.mark.parametrize(
    "time", ["2027-01-15T08:00:00Z", "2027-01-15T09:00:00+01:00", "15 Jan 2027 8:00", 1000 * NOW, str(NOW)]
)
def test_time_may_be_iso_8601_or_milliseconds(time):
    harness = ProcessorHarness(expiry=10)
    for id in (1, 2):
        harness.send(id=id, x=X, time=time, seconds=None)
    assert harness.send(id=1, y={"c": 1}, time=NOW + 10, seconds=None) == []
    assert "further apart" in harness.send(id=2, y={"c": 1}, time=NOW + 11, seconds=None)[0]["reason"]


def test_invalid_time_is_rejected_with_the_accepted_formats():
    (dead_letter,) = ProcessorHarness().send(x=X, time="last Tuesday", seconds=None)
    assert "ISO 8601" in dead_letter["reason"]


def test_schema_registry_prefix_is_stripped_and_avro_is_rejected():
    harness = ProcessorHarness()
    prefix = b"\0\0\0\0{"  # The schema's id is 123.
    assert harness.send(prefix + json.dumps({"id": 1, "x": X}).encode())[0]["id"] == 1
    assert "Avro" in harness.send(prefix + b"\x02\x06abc")[0]["reason"]
