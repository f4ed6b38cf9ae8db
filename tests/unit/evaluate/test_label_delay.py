import collections
import datetime
import itertools
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import stream

from mbc_stream import MBC, evaluate, metrics
from mbc_stream.core import prequential_loop
from tests.helpers import make_ticket_rows, serialize_model

START = datetime.datetime(2024, 2, 28)
HOUR = datetime.timedelta(hours=1)
ROW_COUNT = 120


def make_timed_rows(seed, max_delay_hours=30):
    """Return rows with some equal times, each closed up to `max_delay_hours` later. A class appears halfway."""
    rng = random.Random(seed)
    times = itertools.accumulate(rng.choice([0, 1, 1, 5]) * HOUR for _ in range(ROW_COUNT))
    return [
        (
            x | {"opened": START + time, "closed": START + time + rng.randint(0, max_delay_hours) * HOUR},
            y | {"late": i % 3 if i > 60 else None},
        )
        for i, (time, (x, y)) in enumerate(zip(times, make_ticket_rows(ROW_COUNT), strict=True))
    ]


def drop_label_time(rows):
    return [({name: value for name, value in x.items() if name != "closed"}, y) for x, y in rows]


def run_reference_loop(model, rows, arrivals):
    """Return the forecast of each row, and the indices of the rows that had been learned by then."""
    forecasts = []
    previous = []
    learned = []
    known_rows = []

    def learn_until(time):
        due = [i for i in range(len(forecasts)) if i not in learned and arrivals[i] <= time]
        for i in sorted(due, key=arrivals.__getitem__):
            model.learn_one(*rows[i], previous=previous[i])
            learned.append(i)

    for x, _ in rows:
        learn_until(x["opened"])
        forecasts.append(model.forecast_one(x))
        previous.append(model.previous)
        known_rows.append(list(learned))
    learn_until(datetime.datetime.max)
    return forecasts, known_rows


def split_into_blocks(rows, cuts):
    return [
        tuple(map(list, zip(*rows[a:b], strict=True))) for a, b in itertools.pairwise([0, *sorted(cuts), ROW_COUNT])
    ]


@settings(max_examples=30)
@given(
    seed=st.integers(0, 99),
    hours=st.none() | st.sampled_from([0, 1, 7, 500]),
    lag=st.integers(0, 2),
    loss=st.sampled_from(["zero_one", "hamming", {"urgent": {True: {False: 5}}}]),
    cuts=st.sets(st.integers(1, ROW_COUNT - 1), max_size=6),
)
def test_time_delay_matches_row_loop(seed, hours, lag, loss, cuts):
    rows = make_timed_rows(seed)
    if hours is None:
        arrivals = [x["closed"] for x, _ in rows]
        options = {"label_time": "closed"}
    else:
        rows = drop_label_time(rows)
        arrivals = [x["opened"] + hours * HOUR for x, _ in rows]
        options = {"delay": hours * HOUR}
    reference_model = MBC(lag=lag, window=50, loss=loss)
    forecasts, known_rows = run_reference_loop(reference_model, drop_label_time(rows), arrivals)

    model = reference_model.clone()
    outcomes = list(evaluate.follow(model, split_into_blocks(rows, cuts), time="opened", probabilities=True, **options))
    predictions = [
        {k: v for k, v in row.items() if v is not None} for outcome in outcomes for row in outcome.predictions
    ]
    assert predictions == [forecast.y for forecast in forecasts]
    np.testing.assert_allclose(
        np.concatenate([outcome.probabilities for outcome in outcomes]),
        np.array([forecast.probability for forecast in forecasts], float),
    )
    assert model.forecast_one(rows[0][0]) == reference_model.forecast_one(rows[0][0])

    baselines = evaluate.Baselines()
    baseline_outcomes = [baselines.predict_batch(outcome) for outcome in outcomes]
    class_index = outcomes[-1].classes.index("queue")
    majority, last = (
        np.concatenate([outcome_by_name[name].guesses[:, class_index] for outcome_by_name in baseline_outcomes])
        for name in baseline_outcomes[0]
    )
    for i, learned in enumerate(known_rows):
        queues = [model.classes["queue"].index(rows[j][1]["queue"]) for j in learned] or [-1]
        assert last[i] == queues[-1]
        assert queues.count(majority[i]) == max(collections.Counter(queues).values())


def test_progressive_val_score_matches_river_label_order():
    rows = [
        (x | {"closed": x["closed"] + i * HOUR / 1000}, y) for i, (x, y) in enumerate(make_timed_rows(1))
    ]  # no ties
    features = drop_label_time(rows)
    reference_model = MBC()
    expected = metrics.MeanAccuracy()
    predictions = {}
    for i, _, y in stream.simulate_qa(rows, "opened", lambda x, _: x["closed"] - x["opened"]):
        if y is None:
            predictions[i] = reference_model.predict_one(features[i][0])
            continue
        if predictions[i]:
            expected.update(y, predictions[i])
        reference_model.learn_one(*features[i])
    model = MBC()
    measure = evaluate.progressive_val_score(rows, model, metrics.MeanAccuracy(), time="opened", label_time="closed")
    assert measure.get() == pytest.approx(expected.get())
    assert serialize_model(model) == serialize_model(reference_model)


@pytest.mark.parametrize("table_type", [pd.DataFrame, pl.DataFrame, lambda X: pl.DataFrame(X).to_dict(as_series=False)])
def test_label_time_column_is_read_and_hidden_in_each_table_type(table_type):
    ((X, Y),) = split_into_blocks(make_timed_rows(2), [])
    expected = evaluate.test_then_train(MBC(), X, Y, time="opened", label_time="closed")
    model = MBC()
    outcome = evaluate.test_then_train(model, table_type(X), Y, time="opened", label_time="closed")
    assert outcome.learning_order.tolist() == expected.learning_order.tolist() != list(range(ROW_COUNT))
    assert "closed" not in model.features


def test_irregular_times_are_logged_and_labels_without_time_are_skipped(caplog):
    X = {"at": [10, None, 30, 20, 40], "came": [35, 10, None, 5, None]}
    model = MBC()
    outcome = evaluate.test_then_train(model, X, {"y": ["a", "b", "c", "d", None]}, time="at", label_time="came")
    assert outcome.known.tolist() == [0, 0, 1, 2, 4]
    assert model.classes == {"y": ["b", "d", "a"]}
    assert outcome.truths[:, 0].clip(-1).tolist() == [2, 0, -1, 1, -1]
    assert "backwards at 1 " in caplog.text
    assert "before 'at' in 1 " in caplog.text
    assert "1 rows lack" in caplog.text


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        ([1], {"delay": HOUR}, "needs time"),
        ([1], {"delay": 5, "time": "at"}, "is a timedelta"),
        ([1], {"delay": -HOUR, "time": "at"}, "negative"),
        ([1], {"delay": HOUR, "time": "at", "label_time": "came"}, "not both"),
        ([1], {"delay": HOUR, "time": "att"}, "Did you mean 'at'"),
        (["soon"], {"delay": HOUR, "time": "at"}, "has 'soon'"),
        ([1.7e21], {"delay": HOUR, "time": "at"}, "seconds since 1970"),
        ([None], {"delay": HOUR, "time": "at"}, "No row has a time"),
    ],
)
def test_invalid_time_options_are_rejected(times, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate.test_then_train(MBC(), {"at": times}, {"y": [1]}, **options)


def test_label_later_than_row_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(prequential_loop, "MAX_DELAY_ROWS", 10)
    blocks = (([{"at": i, "came": i or 1e9}], [{"y": 1}]) for i in range(100))
    with pytest.raises(ValueError, match="more than 10 rows late"):
        list(evaluate.follow(MBC(), blocks, time="at", label_time="came"))


@pytest.mark.parametrize("loss", ["zero_one", "hamming", {"urgent": {True: {False: 5}}}])
def test_forecast_many_matches_forecast_one(loss):
    ((X, Y),) = split_into_blocks(make_timed_rows(3), [])
    model = MBC(loss=loss).fit(X, Y)
    predictions, probabilities = model.forecast_many(X)
    assert predictions == [model.forecast_one(x).y for x in X]
    assert probabilities == pytest.approx([model.forecast_one(x).probability for x in X])


@pytest.mark.parametrize("delay", [0, 150, datetime.timedelta(seconds=151)])
def test_watched_blocks_raise_same_events_as_row_loop(delay):
    rows = [
        (x | {"at": i, "topic": None if i >= 1200 else x["topic"]}, y)
        for i, (x, y) in enumerate(make_ticket_rows(2000))
    ]
    delay_rows = 150 if delay else 0
    reference_model = MBC()
    for i in range(len(rows) + delay_rows):
        if i < len(rows):
            reference_model.watch_one(rows[i][0])
            reference_model.predict_one(rows[i][0])
        if i >= delay_rows:
            reference_model.learn_one(*rows[i - delay_rows])
    model = MBC()
    blocks = [zip(*rows[a:b], strict=True) for a, b in itertools.pairwise([0, 70, 100, 2000])]
    time = "at" if isinstance(delay, datetime.timedelta) else None
    list(evaluate.follow(model, blocks, delay, time=time, watch=True))
    assert model.drifts == reference_model.drifts
    assert (model.drifts[0].source, model.drifts[0].variables[0]) == ("inputs", "topic")
    assert model.drifts[0].harm > 20
