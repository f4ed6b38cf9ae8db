import collections
import io
import random

import numpy as np
import pytest
from scipy import stats

from mbc_stream import MBC
from mbc_stream.core import reorder_buffer
from tests.helpers import serialize_model, to_columns


def make_rows(row_count):
    rng = random.Random(0)
    rows = []
    for _ in range(row_count):
        amount = rng.random()
        is_complaint = rng.random() < 0.1 + 0.4 * amount
        rows.append(({"amount": amount, "channel": rng.choice("abc")}, {"complaint": is_complaint}))
    return rows


ROWS = make_rows(3000)


def get_window_state(model):
    window = model._model_state.training_data.window.get_state()
    return {key: np.asarray(value).tolist() for key, value in window.items()}


def get_learned_amounts(model):
    return get_window_state(model)["numbers"]


def count_buffered_rows(model):
    return len(model._model_state.reorder_buffer.rows)


def run_schedule(model, get_delay, rows=ROWS, on_row=lambda model: model):
    """Learn each row `get_delay(y)` predictions after its own. Return the predictions and the final model."""
    arriving = collections.defaultdict(list)
    forecasts = []
    for index, (x, y) in enumerate(rows):
        forecasts.append(model.forecast_one(x))
        arriving[index + get_delay(y)].append((x, y))
        for row in arriving.pop(index, ()):
            model.learn_one(*row)
        model = on_row(model)
    return forecasts, model


def get_biased_delay(y):
    return 20 if y["complaint"] else 200


@pytest.mark.parametrize("label_interval", [1, 7])
def test_batch_sorted_by_class_is_learned_in_arrival_order(label_interval):
    model = MBC()
    expected = []
    for start in range(0, 900, 300):
        batch = ROWS[start : start + 300]
        model.predict_many([x for x, _ in batch])
        labelled_rows = batch[1:-1:label_interval]
        expected += [x["amount"] for x, _ in labelled_rows]
        for x, y in sorted(labelled_rows, key=lambda row: row[1]["complaint"]):
            model.learn_one(x, y)
    assert model.rows == len(expected)
    model.predict_one({})
    assert get_learned_amounts(model) == expected


def test_labels_in_order_are_never_buffered():
    def check_buffer(model):
        assert count_buffered_rows(model) == 0
        return model

    run_schedule(MBC(), lambda y: 50, ROWS[:300], check_buffer)


def test_labels_that_are_early_for_their_value_wait_for_the_others():
    _, model = run_schedule(MBC(), get_biased_delay)
    arrival_order = [x["amount"] for x, _ in ROWS]
    assert get_learned_amounts(model)[500:2800] == arrival_order[500:2800]


def test_labels_with_random_delays_wait_only_until_the_next_prediction():
    rng = random.Random(1)
    _, model = run_schedule(MBC(), lambda y: rng.randrange(200))
    model.predict_one({})
    assert count_buffered_rows(model) == 0


def test_saved_model_resumes_exactly_while_rows_are_buffered():
    def reload_sometimes(model):
        return MBC.load(io.BytesIO(serialize_model(model))) if model.rows % 173 == 0 else model

    expected_forecasts, expected_model = run_schedule(MBC(), get_biased_delay, ROWS[:1500])
    forecasts, model = run_schedule(MBC(), get_biased_delay, ROWS[:1500], reload_sometimes)
    assert count_buffered_rows(model) > 0
    assert forecasts == expected_forecasts
    assert serialize_model(model) == serialize_model(expected_model)


def test_frames_are_reordered_like_single_rows():
    batch = ROWS[:300]
    sorted_batch = sorted(batch[::2], key=lambda row: row[1]["complaint"])
    frame_model = MBC(lag=1)
    frame_model.predict_many(to_columns(batch)[0])
    frame_model.learn_many(*to_columns(sorted_batch))
    row_model = MBC(lag=1)
    for x, _ in batch:
        row_model.predict_one(x)
    for x, y in sorted_batch:
        row_model.learn_one(x, y)
    assert frame_model.forecast_one(ROWS[300][0]) == row_model.forecast_one(ROWS[300][0])
    assert get_window_state(frame_model) == get_window_state(row_model)


@pytest.mark.parametrize("is_released", [False, True])
def test_relabel_finds_a_reordered_row_by_its_number(is_released):
    def train_reversed(rows):
        model = MBC()
        model.predict_many([x for x, _ in ROWS[:60]])
        for x, y in reversed(rows):
            model.learn_one(x, y)
        return model

    rows = ROWS[5:50]
    correction = {"complaint": not rows[-3][1]["complaint"]}
    model = train_reversed(rows)
    if is_released:
        model.predict_one({})
    model.relabel(2, correction)
    expected_model = train_reversed([*rows[:-3], (rows[-3][0], correction), *rows[-2:]])
    model.predict_one({})
    expected_model.predict_one({})
    assert get_window_state(model) == get_window_state(expected_model)


def test_buffer_is_bounded_and_holds_no_ignored_column(monkeypatch):
    monkeypatch.setattr(reorder_buffer, "MAX_BUFFERED_VALUES", 30)
    model = MBC(roles={"channel": "ignored"})
    model.predict_many([x for x, _ in ROWS[:100]])
    for x, y in ROWS[10:90]:
        model.learn_one(x, y)
    assert [list(row.x) for row in model._model_state.reorder_buffer.rows] == [["amount"]] * 15


def test_explained_variance_matches_the_f_statistic():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 4, 200)
    values = rng.normal(size=200) + 0.3 * groups
    f_statistic = stats.f_oneway(*(values[groups == group] for group in range(4))).statistic
    expected = 3 * (f_statistic - 1) / (3 * f_statistic + 196)
    assert reorder_buffer.compute_explained_variance(values, groups.tolist()) == pytest.approx(expected)
