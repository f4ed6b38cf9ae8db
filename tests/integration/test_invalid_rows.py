"""Bad input raises `InvalidRowError`, and changes nothing."""

import copy
import math

import numpy as np
import pandas as pd
import pytest

from mbc_stream import MBC, InvalidRowError, RowNotInWindowError, evaluate
from tests.helpers import make_ticket_rows, serialize_model, train_model

# Each has new names and values, which a late rejection would leave in the model.
X = {"topic": "refund", "minutes": 3.0, "opened": "2026-01-01T10:00:00+02:00", "channel": "mail"}
Y = {"queue": "sales", "language": "de"}
KNOWN_X, KNOWN_Y = make_ticket_rows(1)[0]
WIDE_ROW = dict.fromkeys(range(100_001), 1)
INVALID_ROWS = [[1], "text", 3, X | {"topic": ["a"]}]
INVALID_TABLES = [3, "text", {"topic": 1}, {"topic": [1], "minutes": [1, 2]}, np.zeros((1, 1, 1)), {"topic": [[]]}]
INVALID_TABLES += [pd.DataFrame([[1, 2]], columns=["topic", "topic"])]
INVALID_LABELS = [[1], "text", Y | {"queue": {}}, Y | {"topic": "crash"}]
INVALID_WEIGHTS = [-1, math.nan, math.inf, "heavy", 10**400, {}]
INVALID_TIMES = ["noon", math.inf, 10**400, [1], "01/02/2026"]
INVALID_GIVEN = [[1], "text", {"no_class": 1}, {"queue": []}]
INVALID_LABEL_TABLES = [3, [Y, Y], [{"queue": {}}]]

LEARN_ROW = {
    "x": [*INVALID_ROWS, X | {"queue": 1}, WIDE_ROW],
    "y": INVALID_LABELS,
    "previous": [[1], {"queue": []}],
}
LEARN_TABLE = {
    "X": [*INVALID_TABLES, [X | {"queue": 1}]],
    "Y": INVALID_LABEL_TABLES,
    "w": [[1, 1], *([weight] for weight in INVALID_WEIGHTS)],
    "previous": INVALID_LABEL_TABLES,
}
PREDICT_ROW = {"x": INVALID_ROWS, "given": INVALID_GIVEN, "previous": [[1], {"queue": []}]}
PREDICT_TABLE = {"X": INVALID_TABLES, "given": [*INVALID_LABEL_TABLES, [{"no_class": 1}]]}
# The method, valid arguments, and invalid values by parameter:
CASES = [
    (MBC.learn_one, {"x": X, "y": Y, "time": 1e9}, LEARN_ROW | {"w": INVALID_WEIGHTS, "time": INVALID_TIMES}),
    (MBC.learn_one, {"x": KNOWN_X, "y": KNOWN_Y, "time": 1e9}, {"w": INVALID_WEIGHTS, "time": INVALID_TIMES}),
    (MBC.relabel, {"row": 3, "x": X, "y": Y}, LEARN_ROW | {"row": [-1, 60, 2.5, "3", None]}),
    (MBC.watch_one, {"x": X, "time": 1e9}, {"x": [[1], None, WIDE_ROW], "time": INVALID_TIMES}),
    (MBC.watch_many, {"X": [X]}, {"X": [*INVALID_TABLES, [X, WIDE_ROW]]}),
    (MBC.probability_one, {"x": X, "y": KNOWN_Y}, PREDICT_ROW | {"y": INVALID_GIVEN}),
    (MBC.log_likelihood_one, {"x": X, "y": KNOWN_Y}, {"x": INVALID_ROWS, "y": INVALID_GIVEN}),
    *((method, {"X": [X], "Y": [Y]}, LEARN_TABLE) for method in (MBC.learn_many, MBC.fit, evaluate.test_then_train)),
    *(
        (method, {"x": X}, PREDICT_ROW)
        for method in (MBC.predict_one, MBC.predict_proba_one, MBC.forecast_one, MBC.explain_one, MBC.most_probable)
    ),
    *(
        (method, {"X": [X]}, PREDICT_TABLE)
        for method in (MBC.predict_many, MBC.predict_proba_many, MBC.forecast_many, MBC.posterior_many)
    ),
]


@pytest.mark.parametrize("is_watching", [False, True])
@pytest.mark.parametrize(("method", "arguments", "invalid_values"), CASES, ids=[case[0].__name__ for case in CASES])
def test_rejected_input_changes_nothing(method, arguments, invalid_values, is_watching):
    model = train_model(make_ticket_rows(60), lag=1)
    if is_watching:
        model.watch_one(KNOWN_X)
    expected_model = copy.deepcopy(model)
    for parameter, values in invalid_values.items():
        for value in values:
            with pytest.raises(InvalidRowError):
                method(model, **arguments | {parameter: value})
    assert serialize_model(model) == serialize_model(expected_model)

    for compared_model in (model, expected_model):  # State that is not saved must not differ either.
        compared_model.learn_one({"region": "north"}, KNOWN_Y)
        compared_model.watch_one({"region": "north"})
    assert serialize_model(model) == serialize_model(expected_model)


def test_relabel_outside_the_window_raises_a_specific_index_error():
    with pytest.raises(IndexError) as raised:
        train_model(make_ticket_rows(30), window=10).relabel(0, {"queue": "billing"})
    assert raised.type is RowNotInWindowError


def test_cost_matrix_for_an_unknown_class_is_not_an_invalid_row():
    model = train_model(make_ticket_rows(30), loss={"no_class": {"a": {"b": 1}}})
    with pytest.raises(ValueError, match="no_class") as raised:
        model.predict_one(KNOWN_X)
    assert not isinstance(raised.value, InvalidRowError)
