import copy
import datetime
import io
import math
import random

import numpy as np
import pandas as pd
import pytest

from mbc_stream import MBC
from tests.helpers import serialize_model

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in ("a", "e", "io", "ou") for c in ("m", "nt", "sh")]


def make_parcel_rows(row_count, seed):
    rng = random.Random(seed)
    rows = []
    for _ in range(row_count):
        weight = rng.gauss(10, 3)
        x = {
            "carrier": rng.choice(["Ace", "Bolt", "Crow"]),
            "weight": weight,
            "price": 2 * weight + rng.gauss(0, 1),
            "customer": f"u{int(rng.paretovariate(0.5))}",
            "note": " ".join(rng.sample(WORDS, 6)),
        }
        rows.append((x, {"late": rng.random() < (0.9 if x["carrier"] == "Ace" else 0.1)}))
    return rows


def run_stream(model, rows, has_labels=True):
    for x, y in rows:
        model.watch_one(x)
        if has_labels:
            model.learn_one(x, y)
    return model


def inject_fault(rows, fault):
    rng = random.Random(0)
    return [(FAULTS[fault](x, rng), y) for x, y in rows]


def drop_column(x, name):
    return {key: value for key, value in x.items() if key != name}


@pytest.fixture(scope="module")
def trained_model():
    return run_stream(MBC(), make_parcel_rows(4000, 0))


@pytest.fixture
def model(trained_model):
    return copy.deepcopy(trained_model)


FAULTS = {
    "missing": lambda x, rng: x | {"weight": None},
    "intermittent": lambda x, rng: x | {"carrier": None} if rng.random() < 0.4 else x,
    "missing id": lambda x, rng: drop_column(x, "customer"),
    "stuck": lambda x, rng: x | {"price": 20.0},
    "renamed": lambda x, rng: drop_column(x, "weight") | {"kg": x["weight"]},
    "other unit": lambda x, rng: x | {"price": 100 * x["price"]},
    "other type": lambda x, rng: x | {"price": f"{x['price']:.0f} EUR"},
    "other spelling": lambda x, rng: x | {"carrier": x["carrier"].lower()},
    "wrong join": lambda x, rng: x | {"price": rng.gauss(20, 6.1)},
    "new word": lambda x, rng: x | {"note": x["note"] + " outage" * (rng.random() < 0.5)},
}


def report_fault(model, fault):
    """Return the only event that `fault` raises without labels, and check that it is raised promptly."""
    run_stream(model, inject_fault(make_parcel_rows(500, 1), fault), has_labels=False)
    (event,) = model.drifts
    assert event.source == "inputs"
    assert 4000 < event.row < 4080
    assert abs(event.change_point - 4000) < 30
    return event


@pytest.mark.parametrize(
    ("fault", "column", "value", "frequency"),
    [
        ("missing", "weight", "missing", 1),
        ("intermittent", "carrier", "missing", 0.4),
        ("missing id", "customer", "missing", 1),
        ("stuck", "price", 20, 1),
        ("other type", "price", "unseen", 1),
        ("other spelling", "carrier", "unseen", 1),
    ],
)
def test_invalid_values_are_reported_with_their_frequency(model, fault, column, value, frequency):
    event = report_fault(model, fault)
    change = event.changes[0]
    assert column in event.variables
    assert (change.variable, change.value) == (column, value)
    assert change.after == pytest.approx(frequency, abs=0.05)


def test_unseen_category_is_reported_with_an_example(model):
    assert report_fault(model, "other spelling").changes[0].example in ("ace", "bolt", "crow")


def test_renamed_column_is_reported_with_its_new_name(model):
    changes = report_fault(model, "renamed").changes
    frequencies = [(change.variable, change.value, change.before, change.after) for change in changes]
    assert frequencies[:2] == [("weight", "missing", 0, 1), ("kg", "missing", 1, 0)]


def test_changed_unit_is_reported_as_a_range(model):
    change = report_fault(model, "other unit").changes[0]
    assert (change.variable, change.value.high) == ("price", math.inf)
    assert change.before < 0.05 < 0.95 < change.after


def test_wrong_join_is_reported_as_a_conditional_change(model):
    event = report_fault(model, "wrong join")
    change = event.changes[0]
    assert "price" in event.variables
    assert {change.variable, *change.given} == {"price", "weight"}


def test_new_word_is_reported(model):
    event = report_fault(model, "new word")
    change = event.changes[0]
    assert "note" in event.variables
    assert (change.variable.word, change.value) == ("outage", True)


@pytest.mark.parametrize("seed", range(3))
def test_stationary_rows_raise_no_event_and_have_low_surprise(seed):
    model = run_stream(MBC(), make_parcel_rows(9000, seed + 10))
    assert not model.drifts
    assert abs(model.vitals.surprise) < 0.5
    assert model.vitals.unseen_share < 0.05


def test_invalid_row_has_high_surprise(model):
    x, _ = make_parcel_rows(1, 1)[0]
    baseline = model.watch_one(x)
    assert model.watch_one(x | {"carrier": "ace"}) > baseline + 3
    assert model.watch_one(x | {"price": 1e4}) > baseline + 3


def test_outage_is_closed_and_a_second_outage_is_reported(model):
    outage_rows = inject_fault(make_parcel_rows(200, 1), "missing")
    run_stream(model, outage_rows + make_parcel_rows(900, 2) + outage_rows, has_labels=False)
    first, second = model.drifts
    assert abs(first.end - 4200) < 10
    assert (second.end, second.variables) == (None, ["weight"])


@pytest.mark.parametrize("delay", [0, 400])
def test_label_alarm_is_merged_into_the_input_event(model, delay):
    rows = inject_fault(make_parcel_rows(1500, 1), "other spelling")
    for i, (x, _) in enumerate(rows):
        model.watch_one(x)
        if i >= delay:
            model.learn_one(*rows[i - delay])
    (event,) = model.drifts
    assert event.changes[0].variable == "carrier"
    assert event.accuracy.worst < event.accuracy.before


def test_fault_after_the_last_label_is_not_merged_into_an_earlier_label_event(model):
    run_stream(model, [(x, {"late": not y["late"]}) for x, y in make_parcel_rows(60, 1)])
    run_stream(
        model, make_parcel_rows(150, 2) + inject_fault(make_parcel_rows(50, 3), "other spelling"), has_labels=False
    )
    assert [event.source for event in model.drifts] == ["labels", "inputs"]


def test_fitted_model_uses_its_training_rows_as_reference():
    X, Y = map(list, zip(*make_parcel_rows(3000, 0), strict=True))
    model = MBC().fit(X, Y)
    run_stream(model, make_parcel_rows(300, 1) + inject_fault(make_parcel_rows(30, 2), "other unit"), has_labels=False)
    (event,) = model.drifts
    assert (event.variables, event.change_point) == (["price"], pytest.approx(3300, abs=3))


def test_watching_changes_no_prediction():
    rows = make_parcel_rows(1200, 0) + inject_fault(make_parcel_rows(300, 1), "renamed")
    watched = MBC()
    unwatched = MBC()
    for x, y in rows:
        watched.watch_one(x)
        assert watched.predict_proba_one(x) == unwatched.predict_proba_one(x)
        watched.learn_one(x, y)
        unwatched.learn_one(x, y)


def test_watch_many_equals_watch_one():
    X = [x for x, _ in make_parcel_rows(1000, 0) + inject_fault(make_parcel_rows(200, 1), "intermittent")]
    by_row = MBC()
    by_frame = MBC()
    np.testing.assert_allclose(by_frame.watch_many(pd.DataFrame(X)), [by_row.watch_one(x) for x in X])
    assert by_frame.drifts == by_row.drifts != []


@pytest.mark.parametrize("rows_before_saving", [3, 30, 250])
def test_loaded_model_raises_the_same_events(model, rows_before_saving):
    rows = inject_fault(make_parcel_rows(300, 1), "intermittent") + make_parcel_rows(600, 2)
    run_stream(model, rows[:rows_before_saving])
    loaded = MBC.load(io.BytesIO(serialize_model(model)))
    assert (
        run_stream(loaded, rows[rows_before_saving:]).drifts
        == run_stream(model, rows[rows_before_saving:]).drifts
        != []
    )


def test_event_time_is_that_of_the_change_point(model):
    for i, (x, _) in enumerate(make_parcel_rows(100, 1) + inject_fault(make_parcel_rows(20, 2), "missing")):
        model.watch_one(x, time=3600.0 * i)
    assert model.drifts[0].time == datetime.datetime(1970, 1, 5, 4, tzinfo=datetime.UTC)
