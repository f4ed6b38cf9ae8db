import datetime
import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC
from mbc_stream.core import prediction_log
from tests.helpers import make_ticket_rows, serialize_model, train_model

ROWS = make_ticket_rows(400)


def count_entries(model):
    log = model._model_state.prediction_log
    return int(np.count_nonzero(log.get_state()["hashes"]))


def test_prediction_with_a_prompt_label_leaves_no_trace():
    model = MBC()
    for x, y in ROWS:
        model.predict_one(x)
        model.predict_proba_one(x)
        model.learn_one(x, y)
    assert serialize_model(model) == serialize_model(train_model(ROWS))


def test_queries_leave_the_model_unchanged():
    model = train_model(ROWS)
    expected = serialize_model(model)
    x, y = ROWS[0]
    model.forecast_one(x, log=False)
    model.explain_one(x)
    model.most_probable(x)
    model.probability_one(x, y)
    model.posterior_many([x])
    assert model.columns
    assert serialize_model(model) == expected


@pytest.mark.parametrize("trained_row_count", [0, 50])
@pytest.mark.parametrize(
    "predict",
    [
        lambda model, x: model.predict_one(dict(reversed(x.items()))),
        lambda model, x: model.forecast_one(x | {"empty": None, "secret": "other"}),
        lambda model, x: model.predict_many([x]),
        lambda model, x: model.predict_many(pd.DataFrame([x])),
    ],
)
def test_label_is_matched_although_its_keys_and_values_are_new(predict, trained_row_count):
    model = train_model(ROWS[:trained_row_count], roles={"secret": "ignored"})
    x = {"topic": "new topic", "new key": 3, "text": "ünïcode " * 50, "secret": "s"}
    predict(model, x)
    model.predict_one({"topic": "never labelled"})
    model.learn_one(x, {"queue": "billing"})
    assert count_entries(model) == 1


def test_label_is_matched_with_a_prediction_from_before_the_first_class():
    model = MBC()
    x = {"opened": datetime.datetime(2026, 1, 31, 9, 30), "topic": "crash"}
    model.predict_one(x)
    model.learn_one(x, {"queue": "support"})
    assert count_entries(model) == 0


def test_rows_that_swap_values_between_keys_do_not_match():
    model = MBC()
    model.predict_one({"a": 1, "b": 2})
    model.learn_one({"a": 2, "b": 1}, {"c": "x"})
    assert count_entries(model) == 1


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3)), max_size=80))
def test_each_label_consumes_one_entry_with_equal_features(calls):
    model = MBC()
    pending = []
    for is_prediction, value in calls:
        if is_prediction:
            model.predict_one({"a": value})
            pending.append(value)
        else:
            model.learn_one({"a": value}, {"c": value})
            if value in pending:
                pending.remove(value)
    assert count_entries(model) - len(model._model_state.reorder_buffer.rows) == len(pending)


def test_log_is_bounded_without_labels(monkeypatch):
    monkeypatch.setattr(prediction_log, "MAX_ENTRIES", 64)
    model = train_model(ROWS)
    model.predict_many([x for x, _ in ROWS])
    assert count_entries(model) == 64


def test_saved_entry_is_matched_in_a_process_with_another_hash_seed(tmp_path):
    model = MBC()
    model.predict_one({"topic": "crash"})
    model.save(tmp_path / "model.mbc")
    script = """
import sys
from mbc_stream import MBC
model = MBC.load(sys.argv[1])
model.learn_one({"topic": "crash"}, {"queue": "support"})
model.save(sys.argv[1])
"""
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.mbc"], env=environment, check=True)
    assert count_entries(MBC.load(io.BytesIO((tmp_path / "model.mbc").read_bytes()))) == 0
