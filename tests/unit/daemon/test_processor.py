"""How a `PartitionProcessor` predicts, joins and rejects records."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mbc_connectors.daemon import model_cache

from mbc_stream import MBC
from tests.daemon_helpers import (
    ProcessorHarness,
)
from tests.helpers import make_ticket_rows, serialize_learned_state, train_model

ROWS = make_ticket_rows(120)


def test_prediction_is_made_before_the_row_is_learned():
    harness = ProcessorHarness()
    x, y = ROWS[-1]
    for row in ROWS[:-1]:
        harness.send(x=row[0], y=row[1])
    (result,) = harness.send(id="last", x=x, y=y)
    prediction, probability, marginals = train_model(ROWS[:-1]).forecast_one(x)
    assert result == {
        "kind": "prediction",
        "key": "t/0/119",
        "id": "last",
        "y": prediction,
        "probability": probability,
        "marginals": json.loads(json.dumps(marginals)),
    }
    assert serialize_learned_state(harness.model) == serialize_learned_state(train_model(ROWS))


@given(st.permutations([(i, part) for i in range(8) for part in "xy"]), st.sets(st.integers(0, 15), max_size=3))
def test_row_is_learned_when_both_parts_have_arrived_despite_restarts(events, restarts):
    harness = ProcessorHarness()
    seen = set()
    model = MBC()
    for step, (i, part) in enumerate(events):
        results = harness.send(id=i if part == "x" else str(i), **{part: ROWS[i]["xy".index(part)]})
        assert [result["id"] for result in results] == ([i] if part == "x" else [])
        if part == "x":
            model.predict_one(ROWS[i][0])
        if i in seen:
            model.learn_one(*ROWS[i])
        seen.add(i)
        if step in restarts:
            harness.processor.write_checkpoint()
            harness.restart()
    assert serialize_learned_state(harness.model) == serialize_learned_state(model)
    assert harness.processor.waiting_rows.byte_count == harness.processor.waiting_labels.byte_count == 0


def test_late_label_is_learned_with_the_lagged_classes_of_its_prediction():
    harness = ProcessorHarness(lag=1)
    model = MBC(lag=1)
    seen = []
    for i, (x, _) in enumerate(ROWS):
        harness.send(id=i, x=x)
        model.predict_one(x)
        seen.append(model.previous)
        if i >= 5:
            harness.send(id=i - 5, y=ROWS[i - 5][1])
            model.learn_one(*ROWS[i - 5], previous=seen[i - 5])
    assert serialize_learned_state(harness.model) == serialize_learned_state(model)


def test_flat_records_and_nan_give_the_same_model():
    harness = ProcessorHarness(classes=("queue", "urgent"))
    rows = [(x | {"noise": math.nan, "x": 'say "NaN"', "big": -math.inf}, y) for x, y in ROWS]
    for i, (x, y) in enumerate(rows):
        for fields in [[x | y], [x | {"id": i, "queue": None}, y | {"id": i}], [{"x": x, "y": y}]][i % 3]:
            harness.send(**fields)
    assert serialize_learned_state(harness.model) == serialize_learned_state(train_model(rows))
    assert "'qeue' is not among" in harness.send(x={}, y={"qeue": 1})[0]["reason"]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"{", "one JSON object"),
        (b"", "one JSON object"),
        (b'{"x": {"a": "\xff"}}', "UTF-8"),
        (b"[1]", "Expected `object`"),
        (b'{"topic": "crash"}', "setting classes"),
        (b'{"x": {"a": [1]}}', "not nested"),
        (b'{"x": {}, "other": ' + b"[" * 200_000, "nested too deeply"),
        (b'"' + b'\\"' * 400_000, "Expected `object`|one JSON object"),
        (b'{"x": {"a": "' + b"a" * 10**6 + b'"}}', "1,000,000 bytes"),
        (json.dumps({"x": dict.fromkeys(range(10_001), 1)}).encode(), "length <= 10000"),
        (json.dumps({"x": {}, "y": {"queue": "a" * 257}}).encode(), "length <= 256"),
        (b'{"y": {"queue": "a"}}', 'needs an "id"'),
        (b'{"x": {"queue": 1}, "y": {"urgent": true}}', "both as a feature and as a class"),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("classes", [(), ("queue", "urgent")])
def test_invalid_record_is_a_dead_letter_and_changes_nothing(value, reason, classes):
    if classes and (reason == "setting classes" or b'"queue": 1' in (value or b"")):
        value, reason = b"{}", "neither"
    harness = ProcessorHarness(classes=classes)
    for x, y in ROWS[:10]:
        harness.send(x=x, y=y)
    (dead_letter,) = harness.send(value)
    assert (dead_letter["kind"], dead_letter["offset"], harness.processor.counts["refused"]) == ("dead_letter", 10, 1)
    assert any(text in dead_letter["reason"] for text in reason.split("|"))
    harness.send(x=ROWS[10][0], y=ROWS[10][1])
    assert serialize_learned_state(harness.model) == serialize_learned_state(train_model(ROWS[:11]))


def test_tombstone_is_counted_apart_and_is_no_dead_letter():
    harness = ProcessorHarness()
    assert harness.send(None) == []
    assert harness.processor.counts == {"tombstone": 1}


def test_rejected_label_leaves_its_row_waiting():
    harness = ProcessorHarness()
    harness.send(id=1, y={"a": 1})
    dead_letter, prediction = harness.send(id=1, x={"a": 1})
    assert (dead_letter["offset"], prediction["id"]) == (0, 1)
    assert harness.send(id=1, y={"a": 2})[0]["kind"] == "dead_letter"
    assert harness.send(id=1, y={"b": 2}) == []
    assert harness.model.rows == 1


def test_label_without_a_row_is_a_dead_letter_after_expiry():
    harness = ProcessorHarness(expiry=10)
    harness.send(id="row", x={"a": 1})
    harness.send(id="orphan", y={"c": 1})
    harness.send(id="slow", x={"a": 1}, seconds=5)
    assert "further apart" in harness.send(id="slow", y={"c": 1}, seconds=16)[0]["reason"]
    orphan, late = harness.send(id="row", y={"c": 1}, seconds=17)
    assert (orphan["offset"], late["offset"], harness.model.rows) == (1, 4, 0)
    assert (harness.processor.counts["row_expired"], harness.processor.counts["label_expired"]) == (2, 1)


@pytest.mark.parametrize("wrong_seconds", [-1, 10**9])
def test_single_wrong_timestamp_neither_causes_nor_blocks_expiry(wrong_seconds):
    harness = ProcessorHarness(expiry=10)
    for id, seconds in (("a", 100), ("wrong", wrong_seconds), ("b", 101)):
        harness.send(id=id, x={"a": 1}, seconds=seconds)
    assert harness.send(id="a", y={"c": 1}, seconds=102) == []
    for _ in range(3):
        harness.send(x={}, seconds=200)
    assert ("", "b") not in harness.processor.waiting_rows.entries


@pytest.mark.parametrize("bound", [{"max_waiting": 5}, {"max_waiting_mb": 0.0002}])
def test_join_buffers_are_bounded(bound):
    harness = ProcessorHarness(**bound)
    results = []
    for index in range(50):
        results += harness.send(id=f"x{index}", x={"a": 1})
        results += harness.send(id=f"y{index}", y={"c": 1})
    row_count = len(harness.processor.waiting_rows)
    label_count = len(harness.processor.waiting_labels)
    assert 0 < row_count < 10
    assert sum(result["kind"] == "dead_letter" for result in results) == 50 - label_count > 40


def test_keys_have_separate_models_and_ids_up_to_the_model_limit(monkeypatch):
    monkeypatch.setattr(model_cache, "MAX_MODELS", 2)
    harness = ProcessorHarness(mode="key", max_models=1)
    for key in "abc":
        harness.send(key=key, x={"f": 1})
    assert harness.processor.models.keys == set()
    assert harness.send_all(*({"id": 1, "key": key, "x": {"f": 1}} for key in "abc")) == ["predicted"] * 3
    assert harness.processor.models.keys == {"a", "b"}
    assert harness.send(id=1, key="a", y={"c": "a"}) + harness.send(id=1, key="b", y={"c": "b"}) == []
    assert "limit" in harness.send(id=1, key="c", y={"c": "c"})[0]["reason"]
    assert [harness.send(key=key, x={})[0]["y"] for key in "abc"] == [{"c": "a"}, {"c": "b"}, {}]
    assert "needs a key" in harness.send(x={})[0]["reason"]


def test_oversized_result_is_a_dead_letter():
    harness = ProcessorHarness()
    for i in range(21):
        results = harness.send(x={}, y={f"c{j}": f"{i:0256}" for j in range(200)})
    assert "prediction has more than" in results[0]["reason"]
