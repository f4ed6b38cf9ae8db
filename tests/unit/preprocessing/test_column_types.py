"""Inference of column types, and rejection of columns whose type has changed."""

import datetime
import enum
import io
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mbc_stream import MBC, evaluate
from tests.helpers import serialize_model, train_model

Color = enum.Enum("Color", "RED BLUE")
Field = enum.StrEnum("Field", "shade")
NOON = datetime.datetime(2025, 5, 6, 12)
PAIRS = [
    list(Color),
    [uuid.UUID(int=5), uuid.UUID(int=6)],
    [pd.Interval(0, 1.5), pd.Interval(1.5, 3)],
    [NOON.date(), datetime.date(2025, 7, 1)],
    [NOON, pd.Timestamp("2025-01-01 08:00+02:00")],
    [datetime.time(9), datetime.time(17, 30)],
    [datetime.timedelta(1), datetime.timedelta(hours=2)],
]


def save_and_load(model):
    return MBC.load(io.BytesIO(serialize_model(model)))


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: type(pair[0]).__name__)
def test_non_primitive_values_work_as_features_and_are_returned_as_labels(pair, lag):
    indices = np.random.default_rng(0).integers(0, 2, 200)
    rows = [({Field.shade: pair[i]}, {Color.RED: pair[1 - i]}) for i in indices]
    X, Y = map(list, zip(*rows, strict=True))
    for model in (train_model(rows, lag=lag), MBC(lag=lag).fit(X, Y)):
        for candidate in (model, save_and_load(model)):
            assert [candidate.predict_one({"shade": value})[Color.RED] for value in pair] == pair[::-1]
            assert candidate.probability_one({"shade": pair[0]}, {Color.RED: pair[1]}) > 0.9
            assert evaluate.score(candidate, X, Y)["global_accuracy"] == 1


def test_date_equals_its_midnight_timestamp():
    days = [NOON.date() + datetime.timedelta(int(i)) for i in np.random.default_rng(0).integers(0, 99, 400)]
    model = MBC().fit({"day": days}, {"summer": [day.month > 5 for day in days]})
    forms = [days[0], np.datetime64(days[0]), pd.Timestamp(days[0])]
    first, *others = (model.predict_proba_one({"day": form}) for form in forms)
    assert others == [first, first]
    assert first["summer"][days[0].month > 5] > 0.9


@pytest.mark.parametrize("discriminative", [False, True])
@pytest.mark.parametrize("fractions", [(0.7, 0.15, 0.15), (0.25, 0.6, 0.15), (0.34, 0.33, 0.33), (0.9, 0.05, 0.05)])
@pytest.mark.parametrize("forms", [[{"v": None}, {"v": False}, {"v": True}], [{}, {"v": 0}, {"v": 2.5}]], ids=str)
def test_zero_and_missing_value_get_separate_states_when_both_are_frequent(forms, fractions, discriminative):
    form_indices = np.random.default_rng(0).choice(3, 1200, p=fractions).tolist()
    model = train_model(((forms[index], {"form": index}) for index in form_indices), discriminative=discriminative)
    assert [model.predict_one(x)["form"] for x in forms] == [0, 1, 2]


@pytest.mark.parametrize("frame", [pd.DataFrame, dict])
def test_categorical_dtype_makes_numbers_nominal(frame):
    shops = np.random.default_rng(0).integers(0, 40, 3000)
    model = MBC().fit(frame({"shop": pd.Categorical(shops)}), {"odd": shops % 2})
    assert [save_and_load(model).predict_one({"shop": shop})["odd"] for shop in range(40)] == [0, 1] * 20


@pytest.mark.parametrize("width", [1, 3, 5])
def test_array_of_another_width_is_rejected(width):
    X = np.random.default_rng(0).normal(size=(50, 5))
    model = save_and_load(MBC().fit(X[:, :4], X[:, 0] > 0))
    for call in (model.predict_many, model.predict_proba_many, lambda other: model.learn_many(other, X[:, 0] > 0)):
        with pytest.raises(ValueError, match=f"{width} columns.*learned 4"):
            call(X[:, :width])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_numeric_strings_are_parsed_and_a_changed_column_type_is_rejected(frame):
    sizes = np.random.default_rng(0).random(300)
    model = MBC().fit({"size": sizes, "code": (sizes * 3).astype(int).astype(str)}, {"big": sizes > 0.5})
    expected = model.predict_proba_many({"size": sizes})["big"][True]
    assert np.array_equal(
        model.predict_proba_many(frame({"size": sizes.astype(str)}))["big"].to_numpy()[:, 0], expected
    )
    assert model.predict_proba_one({"size": "0.9"}) == model.predict_proba_one({"size": 0.9})
    with pytest.raises(ValueError, match="'size' was learned as numbers"):
        model.predict_many(frame({"size": [f"{size} m" for size in sizes]}))
    with pytest.raises(ValueError, match="'code' was learned as text"):
        model.predict_many(frame({"code": [0, 1, 2]}))


def test_column_of_decimal_strings_becomes_numeric():
    sizes = np.random.default_rng(0).random(600)
    X = {"size": [f"{size:.4f}" for size in sizes]}
    Y = {"big": (sizes > 0.5).tolist()}
    by_row = train_model(({"size": size}, {"big": big}) for size, big in zip(X["size"], Y["big"], strict=True))
    by_batch = MBC()
    by_batch.learn_many(X, Y)
    assert by_batch.predict_proba_one({"size": 0.4}) == by_row.predict_proba_one({"size": "0.4"})
    for model in (by_row, MBC().fit(X, Y)):
        assert [model.predict_one({"size": size})["big"] for size in ("0.31234", "0.71234")] == [False, True]


@pytest.mark.parametrize(
    "transform", [lambda u: u, lambda u: -u, lambda u: (u * 5000).round(), lambda u: np.exp(9 * u)]
)
def test_feature_that_a_file_is_sorted_by_is_used(transform):
    train_values, test_values = np.random.default_rng(0).random((2, 1500))
    train_values.sort()
    model = MBC().fit({"amount": transform(train_values)}, {"third": (3 * train_values).astype(int)})
    assert (
        model.predict_many({"amount": transform(test_values)})["third"] == (3 * test_values).astype(int)
    ).mean() > 0.97


@pytest.mark.parametrize(
    "monotonic_column",
    [
        np.arange(900),
        np.arange(900)[::-1] * 10,
        np.random.default_rng(0).integers(1, 20, 900).cumsum(),
        1.7e9 + np.random.default_rng(0).exponential(30, 900).cumsum(),
        pd.date_range("2020-01-01", periods=900, freq="h").to_numpy(),
    ],
    ids=["row number", "countdown", "sparse ids", "seconds", "datetimes"],
)
def test_monotonic_column_in_a_file_sorted_by_class_is_ignored(monotonic_column):
    labels = np.repeat([0, 1, 2], 300)
    X = {"signal": np.random.default_rng(0).normal(labels, 0.5)}
    model = MBC().fit(X | {"index": monotonic_column}, {"c": labels})
    assert model.arcs == [("c", "signal")]
    predictions = model.predict_many(X | {"index": monotonic_column[::-1]})["c"]
    assert np.array_equal(predictions, MBC().fit(X, {"c": labels}).predict_many(X)["c"])
