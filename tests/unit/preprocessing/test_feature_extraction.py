"""The model on text, timestamp and high-cardinality columns."""

import datetime
import io
import random
import re
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mbc_stream import MBC, evaluate
from mbc_stream.ensemble import hashed_linear
from mbc_stream.preprocessing.tokenizer import MAX_TEXT_LENGTH
from mbc_stream.preprocessing.values import CalendarFeature, WordFeature
from mbc_stream.sklearn import MBCClassifier
from tests.helpers import compute_accuracy, run_prequential, serialize_model, to_columns, train_model


def make_message_rows(count, seed=0, keywords=("parcel", "password"), separator=" ", letters="abcdefgh"):
    """Return `count` rows in which one keyword among twelve words determines the class."""
    filler = ["".join(random.Random(i).choices(letters, k=4)) for i in range(300)]
    rng = random.Random(seed)
    rows = []
    for desk in rng.choices((0, 1), k=count):
        rows.append(
            ({"body": separator.join(rng.sample([keywords[desk], *rng.choices(filler, k=11)], 12))}, {"desk": desk})
        )
    return rows


def make_mixed_rows(count):
    rng = random.Random(0)
    start = datetime.datetime(2025, 3, 1)
    rows = []
    for i, (x, y) in enumerate(make_message_rows(count)):
        at = start + datetime.timedelta(minutes=43 * i)
        customer = rng.randrange(400)
        x |= {"at": at.isoformat(), "customer": f"k{customer}", "id": f"t{i}", "amount": rng.random()}
        rows.append((x, y | {"is_night": at.hour < 6, "tier": customer % 3}))
    return rows


def read_model_file_members(model):
    archive = zipfile.ZipFile(io.BytesIO(serialize_model(model)))
    return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.parametrize("discriminative", [False, True])
@pytest.mark.parametrize(
    "script",
    [
        {},
        {"separator": "/"},
        {"keywords": ("Посылка", "ПАРОЛЬ")},
        {"keywords": ("荷物", "暗号"), "separator": "", "letters": "あいうえおかきく"},
    ],
    ids=["latin", "path", "cyrillic", "japanese"],
)
def test_informative_word_becomes_a_node_and_leads_the_explanation(script, discriminative):
    rows = make_message_rows(1200, **script)
    test_rows = make_message_rows(200, seed=1, **script)
    keywords = [WordFeature("body", keyword.lower()) for keyword in script.get("keywords", ("parcel", "password"))]
    for model in (
        train_model(rows, discriminative=discriminative),
        MBC(discriminative=discriminative).fit(*to_columns(rows)),
    ):
        assert compute_accuracy([model.predict_one(x) for x, _ in test_rows], test_rows) > 0.97
        assert {("desk", keyword) for keyword in keywords} & set(model.arcs)
        explanation = model.explain_one(test_rows[0][0])["desk"]
        assert max(explanation, key=explanation.get) in keywords
        assert sum(explanation.values()) == pytest.approx(explanation.score, abs=1e-3)


def test_character_ngrams_generalize_to_a_misspelled_word():
    model = train_model(make_message_rows(1000))
    assert [model.predict_one({"body": f"my {word} please"})["desk"] for word in ("parcells", "passwort")] == [0, 1]


def test_missing_text_gives_the_probabilities_of_a_model_without_that_column():
    rng = random.Random(0)
    rows = [(x | {"size": rng.gauss(2 * y["desk"] - 0.5, 1)}, y) for x, y in make_message_rows(3000)]
    with_text = train_model(rows)
    without_text = train_model(({"size": x["size"]}, y) for x, y in rows)
    for size in (-1.0, 0.5, 2.0):
        expected = without_text.predict_proba_one({"size": size})["desk"]
        assert with_text.predict_proba_one({"size": size})["desk"] == pytest.approx(expected, abs=0.12)


def test_network_with_word_and_calendar_features_initializes_another_model():
    rows = make_mixed_rows(1300)
    model = MBC(network=train_model(rows[:1100]).network)
    test_rows = [(x, {name: y[name] for name in ("desk", "is_night")}) for x, y in rows[1100:]]
    predictions = [
        {name: prediction[name] for name in ("desk", "is_night")} for prediction in run_prequential(model, rows[1100:])
    ]
    assert compute_accuracy(predictions[:20], test_rows[:20]) > 0.9
    assert compute_accuracy(predictions, test_rows) > 0.9


def test_drift_of_a_word_feature_is_detected():
    rows = make_message_rows(1500) + make_message_rows(600, seed=1, keywords=("password", "parcel"))
    model = MBC()
    assert compute_accuracy(run_prequential(model, rows)[-200:], rows[-200:]) > 0.95
    assert {WordFeature("body", "parcel"), WordFeature("body", "password")} & set(model.drifts[0].variables)
    assert model.drifts[0].row > 1500


def test_word_feature_does_not_collide_with_a_class_or_column_name():
    rows = [(x | {"amount": 1.0}, y) for x, y in make_message_rows(600, keywords=("desk", "amount"))]
    assert compute_accuracy(run_prequential(MBC(), rows)[300:], rows[300:]) > 0.95


def test_text_is_truncated_at_max_text_length():
    model = train_model(make_message_rows(400))
    start = "parcel " + "x " * MAX_TEXT_LENGTH
    assert model.predict_proba_one({"body": start + "password"}) == model.predict_proba_one({"body": start})
    model.learn_one({"body": start}, {"desk": 0})
    assert "5,000 characters" in model.columns["body"].note


@pytest.mark.parametrize(
    "convert", [lambda at: at, datetime.datetime.isoformat, datetime.datetime.time], ids=["object", "iso", "time"]
)
def test_hour_feature_uses_local_time(convert):
    rng = random.Random(0)
    rows = []
    for i in range(1500):
        zone = datetime.timezone(datetime.timedelta(hours=rng.randrange(-11, 12)))
        at = datetime.datetime(2025, 1, 1, tzinfo=zone) + datetime.timedelta(minutes=1009 * i)
        rows.append(({"at": convert(at)}, {"is_morning": at.hour < 12}))
    model = MBC()
    assert compute_accuracy(run_prequential(model, rows)[500:], rows[500:]) > 0.96
    assert model.arcs == [("is_morning", CalendarFeature("at", "hour"))]
    assert (model.columns["at"].role, model.drift_count) == ("time", 0)


def test_date_gives_weekday_and_month_features():
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(i) for i in range(1800)]
    rows = [({"on": day}, {"is_weekend": day.weekday() > 4, "is_winter": day.month in (12, 1, 2)}) for day in days]
    model = MBC().fit(*to_columns(rows[:1400]))
    assert compute_accuracy([model.predict_one(x) for x, _ in rows[1400:]], rows[1400:]) > 0.97


@pytest.mark.parametrize(
    ("convert", "roles"), [("k{}".format, None), (int, {"customer": "category"})], ids=["text", "numbers"]
)
def test_high_cardinality_value_is_predicted_after_it_leaves_the_window(convert, roles):
    rows = [({"customer": convert(i)}, {"desk": i % 4}) for i in range(1500)]
    random.Random(0).shuffle(rows)
    model = MBC(window=600, roles=roles)
    assert compute_accuracy(run_prequential(model, rows * 3)[3000:], rows) > 0.95
    assert (model.columns["customer"].role, model.drift_count) == ("category", 0)


def test_hashed_linear_scorer_evicts_rare_tokens_to_stay_within_its_memory_budget(monkeypatch):
    monkeypatch.setattr(hashed_linear, "MEMORY_BUDGET_BYTES", 100_000)
    rng = random.Random(0)
    customers = [rng.randrange(300) if i % 2 else 1000 + i for i in range(12_000)]
    rows = [({"customer": f"k{customer}"}, {"desk": customer % 2}) for customer in customers]
    model = train_model(rows[:6000], window=500)
    resumed = MBC.load(io.BytesIO(serialize_model(model)))
    predictions = run_prequential(model, rows[6000:])
    assert predictions == run_prequential(resumed, rows[6000:])
    assert compute_accuracy(predictions[1::2], rows[6001::2]) > 0.97
    assert len(read_model_file_members(model)) < 150_000


def test_hash_only_column_regains_its_categories_when_values_repeat():
    rows = [({"shelf": f"s{i % 50}"}, {"aisle": i % 50 // 25}) for i in range(1500)]
    model = train_model(rows, discriminative=False, adaptation="none")
    assert compute_accuracy([model.predict_one(x) for x, _ in rows[:50]], rows[:50]) == 1


def test_dicts_frames_and_sklearn_give_equal_predictions():
    rows = make_mixed_rows(900)
    X, Y = to_columns(rows)
    expected = [tuple(y.values()) for y in run_prequential(MBC(window=300), rows)[1:]]
    typed_frame = pd.DataFrame(X).assign(at=pd.to_datetime(X["at"]))
    for frame in (X, typed_frame, pl.from_pandas(typed_frame)):
        predictions = evaluate.test_then_train(MBC(window=300), frame, Y).predictions
        assert list(zip(*(predictions[name] for name in Y), strict=True))[1:] == expected
    fitted = MBC().fit(X, Y).predict_many(X)
    through_sklearn = MBCClassifier().fit(typed_frame, pd.DataFrame(Y)).predict(typed_frame)
    assert through_sklearn.T.tolist() == [fitted[name].tolist() for name in Y]


@pytest.mark.parametrize("saved_row_count", [10, 30, 45, 500])
def test_loaded_model_resumes_exactly(saved_row_count):
    rows = make_mixed_rows(1100)
    model = train_model(rows[:saved_row_count], window=300)
    resumed = MBC.load(io.BytesIO(serialize_model(model)))
    assert len(model.columns) == 5  # Reading `columns` must not change the model.
    assert run_prequential(model, rows[saved_row_count:]) == run_prequential(resumed, rows[saved_row_count:])
    assert serialize_model(model) == serialize_model(resumed)


def test_columns_report_their_role_and_importance():
    rows = make_mixed_rows(4000)
    for model in (train_model(rows), MBC().fit(*to_columns(rows))):
        report = model.columns
        roles = {name: column.role for name, column in report.items()}
        assert roles == {"body": "text", "at": "time", "customer": "category", "id": "ignored", "amount": "number"}
        assert sum(column.importance for column in report.values()) == pytest.approx(1)
        assert min(report[name].importance for name in ("body", "at", "customer")) > 3 * report["amount"].importance
        assert (report["id"].importance, "an id" in report["id"].note) == (0, True)
        assert b'"t1' not in read_model_file_members(model)


def test_roles_override_inferred_column_types():
    rows = [
        (x | {"secret": ["pin", i], "tag": f"{x['body'][:4]}", "count": i}, y)
        for i, (x, y) in enumerate(make_mixed_rows(300))
    ]
    roles = {"secret": "ignored", "body": "ignored", "tag": "text", "at": "category", "count": "number"}
    for model in (train_model(rows, roles=roles), MBC(roles=roles).fit(*to_columns(rows))):
        assert [model.columns[name].role for name in ("secret", "body", "tag", "count")] == [
            *["ignored"] * 2,
            "text",
            "number",
        ]
        assert not re.search(b'"pin"|parcel', read_model_file_members(model))
        assert not any(isinstance(name, CalendarFeature) for name in model.network.states)


def test_time_role_reads_numbers_as_unix_timestamps():
    seconds = 1.7e9 + np.random.default_rng(0).uniform(0, 1e8, 1500)
    is_late = seconds % 86_400 > 18 * 3600
    model = MBC(roles={"at": "time"}).fit({"at": seconds[:1000]}, {"is_late": is_late[:1000]})
    assert (model.predict_many({"at": seconds[1000:]})["is_late"] == is_late[1000:]).mean() > 0.97


def test_misspelled_column_name_or_role_is_reported(caplog):
    rows = make_message_rows(50)
    with pytest.raises(ValueError, match="Did you mean 'body'"):
        MBC(roles={"bodey": "text"}).fit(*to_columns(rows))
    assert "Did you mean 'body'" in train_model(rows, roles={"bodey": "text"}).columns["bodey"].note
    assert caplog.text.count("Did you mean 'body'") == 1
    with pytest.raises(ValueError, match=r"one of .*'text'"):
        MBC(roles={"body": "txet"})
