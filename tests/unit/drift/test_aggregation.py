import json
import math
import random

import pytest

from mbc_stream import MBC, datasets
from tests.helpers import train_model


def make_call_rows(row_count, seed, chat_urgency=0.1):
    rng = random.Random(seed)
    rows = []
    for _ in range(row_count):
        x = {"channel": rng.choice(["mail", "phone", "chat"]), "minutes": rng.expovariate(0.1)}
        rows.append((x, {"urgent": rng.random() < (chat_urgency if x["channel"] == "chat" else 0.1)}))
    return rows


def test_change_frequencies_match_the_rows():
    rows = make_call_rows(3000, 0) + make_call_rows(1700, 1, chat_urgency=0.8)
    (event,) = train_model(rows).drifts
    change = event.changes[0]
    chats = [y["urgent"] for x, y in rows[3000:] if x["channel"] == "chat"]
    assert (change.variable, change.value, change.given) == ("urgent", True, {"channel": "chat"})
    assert change.after == pytest.approx(sum(chats) / len(chats), abs=0.03)
    assert change.before == pytest.approx(0.1, abs=0.03)
    assert event.accuracy.worst <= event.accuracy.since < event.accuracy.before
    assert json.loads(json.dumps(event.to_json()))["sentence"] == str(event)


def test_take_drifts_returns_an_event_after_each_update():
    model = train_model(make_call_rows(3000, 0))
    versions = []
    for x, y in make_call_rows(2000, 1, chat_urgency=0.8):
        model.learn_one(x, y)
        versions += [(event.number, str(event)) for event in model.take_drifts()]
    assert {number for number, _ in versions} == {1}
    assert 2 < len(set(versions)) < 10


def test_change_without_accuracy_loss_has_zero_harm():
    shifted_rows = [(x | {"minutes": 3 * x["minutes"]}, y) for x, y in make_call_rows(2000, 1)]
    (event,) = train_model(make_call_rows(3000, 0) + shifted_rows).drifts
    assert (event.variables, event.harm) == (["minutes"], 0)
    assert "Accuracy" not in str(event)


def test_each_ticket_drift_is_one_event_with_its_cause():
    stream = datasets.Tickets(concepts=5, length=3000, seed=1)
    model = MBC()
    for x, y in stream:
        model.watch_one(x)
        model.learn_one(x, y)
    assert [round(event.change_point, -3) for event in model.drifts] == list(stream.changes)
    changes = [event.changes[0] for event in model.drifts]
    assert [change.variable for change in changes] == ["queue", "amount", "channel", "priority"]
    assert [name.word for name in changes[0].given] == ["password"]
    assert (changes[1].value.high, changes[2].value) == (math.inf, "chat")
    assert all(event.time for event in model.drifts)


def test_simultaneous_node_alarms_are_one_event():
    stream = datasets.DriftingStream(features=60, concepts=2, length=2500, changed=0.3, seed=3)
    model = MBC()
    model.learn_many(*stream.columns())
    (event,) = model.drifts
    assert len(stream.change_points[2500] & set(event.variables)) >= 10


def generate_periodic_rows(row_count, period, outage_row=math.inf):
    rng = random.Random(0)
    for i in range(row_count):
        is_day = i % period < period / 2
        x = {"light": rng.gauss(3 * is_day, 1), "till": rng.choice("ab") if i < outage_row else None}
        yield x, {"busy": rng.random() < (0.8 if is_day else 0.2)}


@pytest.mark.parametrize("period", [100, 700, 2000])
def test_periodic_drift_is_suppressed_but_a_missing_column_is_reported(period):
    model = MBC()
    for x, y in generate_periodic_rows(24_100, period, outage_row=24_000):
        model.watch_one(x)
        model.learn_one(x, y)
    *cycle_events, fault = [event for event in model.drifts if event.row > 12_000]
    assert len(cycle_events) <= 1
    assert (fault.changes[0].variable, fault.changes[0].value) == ("till", "missing")


def test_most_bursts_are_suppressed():
    rng = random.Random(0)
    model = MBC()
    for _ in range(50):
        burst = rng.choice("abcdefgh")
        for agent in rng.choices("abcdefgh", k=rng.randrange(100, 700)) + [burst, burst, rng.choice("abcdefgh")] * 15:
            model.watch_one({"agent": agent})
    assert 0 < model.drift_count <= 4
    assert model.drifts[-1].row < 5000
    assert model.drifts[-1].recurs
