"""Every interface that takes a declared time gives it the same meaning."""

import csv
import datetime

import numpy as np
import pytest
from mbc_connectors import files
from mbc_connectors.daemon.state.offset_reset import parse_target

from mbc_stream import MBC, InvalidRowError
from mbc_stream.core.label_delay import read_timestamp_column
from tests.helpers import serialize_model

ROLES = {"opened": "time"}
MIDNIGHT = datetime.datetime(2026, 1, 31, tzinfo=datetime.UTC)
TEXTS_WITH_OFFSET = ["2026-01-31 1:00 +01", "Sat, 31 Jan 2026 00:00:00 GMT", "2026-01-31T00:09:21+00:09:21"]
TEXTS = [*TEXTS_WITH_OFFSET, "2026-01-31 0:00", "20260131", "2026-W05-6", "31/01/2026", "1769817600000"]
VALUES = [*TEXTS, 1_769_817_600, 1_769_817_600_000]


def get_learned_time(model):
    """Return the timestamp in the column "opened" of the row that `model` parsed last."""
    variable_id = model._model_state.training_data.schema.feature_id_by_name["opened"]
    return model._model_state.input_pipeline.parser.staged_entries[variable_id]["number"]


def make_model():
    model = MBC(roles=ROLES, discriminative=False)
    model.learn_one({"opened": "2020-01-01"}, {"queue": "a"})
    return model


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize(
    "call_model",
    [
        lambda model, value: model.learn_one({"opened": value}, {"queue": "a"}),
        lambda model, value: model.predict_one({"opened": value}),
        lambda model, value: model.learn_many({"opened": [value]}, {"queue": ["a"]}),
        lambda model, value: model.learn_many({"opened": np.array([value])}, {"queue": ["a"]}),
        lambda model, value: model.predict_many([{"opened": value}]),
    ],
    ids=["learn_one", "predict_one", "list column", "array column", "dict rows"],
)
def test_time_role_parses_every_format(call_model, value):
    model = make_model()
    call_model(model, value)
    assert get_learned_time(model) == MIDNIGHT.timestamp()


def test_time_role_rejects_an_ambiguous_date_without_changing_the_model():
    model = make_model()
    expected_state = serialize_model(model)
    with pytest.raises(InvalidRowError, match="'opened'"):
        model.learn_one({"opened": "01/02/2026"}, {"queue": "a"})
    assert serialize_model(model) == expected_state


def test_undeclared_number_is_not_converted():
    model = MBC(discriminative=False)
    model.learn_one({"opened": 1_769_817_600_000}, {"queue": "a"})
    assert get_learned_time(model) == 1_769_817_600_000


@pytest.mark.parametrize("value", VALUES)
def test_time_argument_parses_every_format(value):
    model = MBC(discriminative=False)
    model.learn_one({"size": 1}, {"queue": "a"}, time=value)
    assert model._model_state.timeline.current_timestamp == MIDNIGHT.timestamp()


@pytest.mark.parametrize("text", TEXTS)
def test_file_column_with_the_time_role_parses_every_format(tmp_path, text):
    path = tmp_path / "a.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["opened", "queue"], [text, "a"]])
    model = make_model()
    model.learn_many(*files.read(path, ["queue"], roles=ROLES).whole())
    assert get_learned_time(model) == MIDNIGHT.timestamp()


def test_label_delay_parses_every_format():
    assert read_timestamp_column({"opened": VALUES}, "opened").tolist() == [MIDNIGHT.timestamp()] * len(VALUES)


@pytest.mark.parametrize("text", TEXTS_WITH_OFFSET)
def test_offset_reset_parses_every_format_with_a_utc_offset(text):
    assert parse_target(text) == MIDNIGHT
