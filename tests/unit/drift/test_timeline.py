"""One numbering of the watched and the learned rows, whatever the timing of the labels."""

import datetime
import decimal
import io
import random

import numpy as np
import pandas as pd
import pytest

from mbc_stream import MBC, evaluate
from mbc_stream.drift.timeline import MAX_PENDING_ROWS
from tests.helpers import serialize_model


def make_rows(row_count, flip_row=None, outage_rows=()):
    """The class copies `sign` until `flip_row`, and then negates it. `level` is missing in `outage_rows`."""
    rng = random.Random(0)
    rows = []
    for index in range(row_count):
        x = {"sign": rng.choice("+-"), "level": rng.random(), "noise": rng.random()}
        is_flipped = flip_row is not None and index >= flip_row
        y = {"positive": (x["sign"] == "+") != is_flipped, "high": x["level"] > 0.5}
        rows.append((x | {"level": None} if index in outage_rows else x, y))
    return rows


def run_stream(model, rows, delay=0, label_interval=1):
    """Watch every row, and learn every `label_interval`-th one `delay` rows later."""
    for index, (x, _) in enumerate(rows):
        model.watch_one(x)
        if index >= delay and (index - delay) % label_interval == 0:
            model.learn_one(*rows[index - delay])
    return model


@pytest.mark.parametrize("seed", range(3))
def test_learned_rows_get_their_arrival_index_in_any_label_order(seed):
    rng = random.Random(seed)
    model = MBC(discriminative=False)
    pending = []
    expected_rows = []
    for index, row in enumerate(make_rows(600)):
        if rng.random() < 0.2:
            model.learn_one(*row)
            expected_rows.append(index)
            continue
        model.watch_one(row[0])
        pending.append((index, row))
        if rng.random() < 0.7:
            labelled_index, labelled_row = pending.pop(rng.randrange(len(pending)))
            model.learn_one(*labelled_row)
            expected_rows.append(labelled_index)
        if index % 200 == 0:
            model = MBC.load(io.BytesIO(serialize_model(model)))
    assert [model.get_stream_row(row) for row in range(model.rows)] == expected_rows
    assert model.stream_rows == 600


def test_equal_rows_with_late_labels_are_matched_in_order():
    rows = [({"sign": x["sign"]}, y) for x, y in make_rows(300)]
    model = run_stream(MBC(), rows, delay=50)
    assert [model.get_stream_row(row) for row in range(model.rows)] == list(range(250))


def test_predictions_are_not_stream_rows():
    model = run_stream(MBC(), make_rows(10))
    model.predict_many([x for x, _ in make_rows(5)])
    assert model.stream_rows == 10


@pytest.mark.parametrize(("delay", "label_interval"), [(0, 1), (700, 1), (0, 5), (700, 5)])
def test_events_of_both_sources_count_the_same_rows(delay, label_interval):
    rows = make_rows(7500, flip_row=3000, outage_rows=range(5500, 6000))
    flip, outage = run_stream(MBC(), rows, delay, label_interval).drifts
    assert (flip.source, flip.change_point) == ("labels", pytest.approx(3000, abs=5 * label_interval))
    assert (outage.source, outage.change_point, outage.end) == ("inputs", 5500, pytest.approx(6000, abs=10))
    assert (outage.accuracy.before, outage.accuracy.since) == pytest.approx((0.97, 0.75), abs=0.06)


def test_learning_detects_an_outage_right_after_watching_stops():
    rows = make_rows(1550, outage_rows=range(1500, 1550))
    model = run_stream(MBC(), rows[:1500])
    model.learn_many(*zip(*rows[1500:], strict=True))
    (event,) = model.drifts
    assert (event.source, event.variables[0], event.change_point) == ("labels", "level", 1500)


def test_outage_that_learning_detected_ends_after_watching_starts():
    rows = make_rows(1800, outage_rows=range(1000, 1100))
    model = MBC()
    model.learn_many(*zip(*rows[:1050], strict=True))
    (event,) = run_stream(model, rows[1050:]).drifts
    assert event.end == pytest.approx(1100, abs=10)


def test_timeline_is_bounded_without_labels():
    model = MBC(window=100)
    model.watch_many({"level": [0.5] * (MAX_PENDING_ROWS + 500)})
    state = model._model_state.timeline.get_state()
    assert (len(state["pending"]), len(state["times"])) == (MAX_PENDING_ROWS, MAX_PENDING_ROWS + 100)


def make_typed_rows(row_count):
    """Rows with values that need normalization, and with label times that are out of order."""
    rng = random.Random(0)
    start = datetime.datetime(2024, 1, 1)
    return [
        x
        | {
            "at": start + datetime.timedelta(hours=index),
            "labelled": start + datetime.timedelta(hours=index + rng.randrange(50)),
            "count": np.int64(index % 7),
            "flag": index % 2 == 0,
            "amount": decimal.Decimal(index),
        }
        for index, (x, _) in enumerate(make_rows(row_count))
    ]


@pytest.mark.parametrize("convert", [list, pd.DataFrame])
def test_block_rows_are_counted_once_with_labels_out_of_order(convert):
    model = MBC()
    Y = [y for _, y in make_rows(300)]
    evaluate.test_then_train(model, convert(make_typed_rows(300)), Y, time="at", label_time="labelled", watch=True)
    assert (model.stream_rows, model.rows, model.watched_rows) == (300, 300, 300)


def test_rows_that_need_normalization_are_counted_once():
    rows = [(x, y) for x, (_, y) in zip(make_typed_rows(300), make_rows(300), strict=True)]
    assert run_stream(MBC(), rows, delay=20).stream_rows == 300
