"""Reading the window by variable, and validation of the stored state."""

import copy
import random

import numpy as np
import pytest

from mbc_stream.preprocessing.sliding_window import SlidingWindow, WindowColumns, extract_series, select_columns
from mbc_stream.preprocessing.training_data import TrainingData
from mbc_stream.serialization.state_reader import StateReader
from tests.helpers import train_model

ROW_COUNT = 150
WINDOW_CAPACITY = 100
START_ROW = 70


@pytest.fixture(scope="module")
def rows():
    rng = random.Random(0)
    return [
        ({name: rng.random() for name in "abc" if rng.random() < 0.6}, {"label": rng.random() < 0.5})
        for _ in range(ROW_COUNT)
    ]


@pytest.fixture(scope="module")
def training_data(rows):
    return train_model(rows, window=WINDOW_CAPACITY, discriminative=False)._model_state.training_data


def load_training_data(state):
    return TrainingData.from_state(StateReader(state, "data"), SlidingWindow(WINDOW_CAPACITY), {})


def test_series_has_an_entry_for_each_row_and_marks_absent_keys(rows, training_data):
    schema = training_data.schema
    (series,) = extract_series(training_data.window, schema, [schema.feature_id_by_name["b"]], START_ROW, ROW_COUNT)
    actual = [None if entry["is_absent"] else entry["number"] for entry in series]
    assert actual == [x.get("b") for x, _ in rows[START_ROW:]]


def test_column_has_an_entry_for_each_row_with_the_key(rows, training_data):
    schema = training_data.schema
    variable_id = schema.feature_id_by_name["b"]
    all_columns = WindowColumns(training_data.window, START_ROW, schema.capacity)
    selected = select_columns(training_data.window, schema, START_ROW, np.arange(schema.capacity) == variable_id)
    expected = [(row, x["b"]) for row, (x, _) in enumerate(rows[START_ROW:]) if "b" in x]
    assert all_columns.get_entries(variable_id)[["row", "number"]].tolist() == expected
    assert selected.get_entries(variable_id)[["row", "number"]].tolist() == expected
    assert selected.entry_counts.sum() == len(expected)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("coding", "states", 200),
        ("coding", "states", 0),
        ("coding", "bins", 9),
        ("coding", "first_category", 5),
        ("coding", "zero_state", 11),
        ("coding", "gap_state", 11),
        ("coding", "absent_state", -2),
        ("coding", "scale", -1),
        ("schema", "traits", 1),
        ("schema", "classes", 1),
    ],
)
def test_inconsistent_stored_array_is_rejected(training_data, section, key, value):
    state = copy.deepcopy(training_data.get_state())
    load_training_data(state)
    state[section][key][:] = value
    with pytest.raises(ValueError, match=f"section '{section}'"):
        load_training_data(state)


def test_stored_projection_with_inconsistent_shapes_is_rejected(training_data):
    state = training_data.get_state()
    state["projection"]["weights"] = np.zeros((1, 1))
    with pytest.raises(ValueError, match="section 'projection'"):
        load_training_data(state)
