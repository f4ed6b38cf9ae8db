"""The model on unseen, missing, sparse, extreme and invalid values."""

import datetime
import decimal
import math
import random

import numpy as np
import pandas as pd
import pytest

from mbc_stream import MBC, learners
from tests.helpers import compute_accuracy, make_ticket_rows, run_prequential, serialize_model, to_columns, train_model

with_and_without_ensemble = pytest.mark.parametrize("discriminative", [False, True])


def assert_valid_distributions(marginals):
    for probabilities in marginals.values():
        assert all(0 <= p <= 1 + 1e-12 for p in probabilities.values())
        assert sum(probabilities.values()) == pytest.approx(1)


@with_and_without_ensemble
def test_unseen_category_is_marginalized_out(discriminative):
    model = train_model(make_ticket_rows(600), discriminative=discriminative)
    assert model.predict_proba_one({"topic": "aliens", "minutes": 80}) == model.predict_proba_one({"minutes": 80})


@with_and_without_ensemble
def test_new_category_and_class_value_are_learned_and_old_counts_are_kept(discriminative):
    model = train_model(make_ticket_rows(1000), discriminative=discriminative)
    for i, (x, y) in enumerate(make_ticket_rows(200, seed=1)):
        model.learn_one(*((x | {"topic": "lawsuit"}, y | {"queue": "legal"}) if i % 10 == 0 else (x, y)))
    assert [model.predict_one({"topic": topic, "minutes": 5})["queue"] for topic in ("lawsuit", "invoice")] == [
        "legal",
        "billing",
    ]


def test_counts_are_kept_when_a_table_grows():
    model = train_model(
        [({}, {"c": "a"})] * 30 + [({}, {"c": "b"})] * 10 + [({}, {"c": "c"})], discriminative=False, adaptation="none"
    )
    assert model.predict_proba_one({})["c"] == pytest.approx({"a": 31 / 44, "b": 11 / 44, "c": 2 / 44})


@with_and_without_ensemble
def test_new_feature_and_new_class_are_learned(discriminative):
    model = train_model(make_ticket_rows(3000), discriminative=discriminative)
    rows = [
        (x | {"region": "ns"[i % 3 > 0]}, y | {"team": "NS"[i % 3 > 0]})
        for i, (x, y) in enumerate(make_ticket_rows(500, seed=1))
    ]
    assert compute_accuracy(run_prequential(model, rows)[-200:], rows[-200:]) > 0.93
    assert ("team", "region") in model.network.arcs


@with_and_without_ensemble
@pytest.mark.parametrize(
    "missing",
    [None, math.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT"), decimal.Decimal("NaN")],
    ids=repr,
)
def test_every_missing_value_marker_is_marginalized_out_and_differs_from_zero(missing, discriminative):
    model = train_model(make_ticket_rows(600), discriminative=discriminative)
    result = model.predict_proba_one({"topic": "crash", "minutes": missing})
    assert result == model.predict_proba_one({"topic": "crash"})
    assert result["urgent"][True] > 5 * model.predict_proba_one({"topic": "crash", "minutes": 0})["urgent"][True]


@with_and_without_ensemble
def test_frequent_missing_value_gets_its_own_state(discriminative):
    rng = random.Random(0)
    tested = [rng.random() < 0.7 for _ in range(800)]
    model = train_model(
        (({"assay": rng.uniform(1, 2)} if is_tested else {}, {"tested": is_tested}) for is_tested in tested),
        discriminative=discriminative,
    )
    assert [model.predict_one(x)["tested"] for x in ({}, {"assay": None}, {"assay": 1.5})] == [False, False, True]


def make_document_rows(count, seed):
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        topic = rng.randrange(4)
        words = {f"w{rng.randrange(80)}" for _ in range(5)} | {f"w{topic * 5 + rng.randrange(5)}" for _ in range(3)}
        rows.append((dict.fromkeys(sorted(words), 1), {"topic": topic}))
    return rows


@with_and_without_ensemble
def test_bag_of_words_gives_equal_predictions_with_implicit_and_explicit_zeros(discriminative):
    def add_explicit_zeros(rows):
        return [({f"w{i}": x.get(f"w{i}", 0) for i in range(80)}, y) for x, y in rows]

    train = make_document_rows(1200, 0)
    test = make_document_rows(400, 1)
    scores = []
    for model in (train_model(rows, discriminative=discriminative) for rows in (train, add_explicit_zeros(train))):
        predictions = [[model.predict_one(x) for x, _ in rows] for rows in (test, add_explicit_zeros(test))]
        assert predictions[0] == predictions[1]
        scores.append(compute_accuracy(predictions[0], test))
    assert min(scores) > 0.8
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


@with_and_without_ensemble
def test_zero_is_a_low_value_in_a_positive_feature_with_few_missing_values(discriminative):
    rows = [(x if i % 30 else {"topic": x["topic"]}, y) for i, (x, y) in enumerate(make_ticket_rows(1000))]
    assert train_model(rows, discriminative=discriminative).predict_proba_one({"minutes": 0})["urgent"][False] > 0.9


@with_and_without_ensemble
@pytest.mark.parametrize("missing", [{}, {"urgent": None}, {"urgent": math.nan}, {"urgent": pd.NA}], ids=repr)
def test_missing_label_is_not_a_class_value_and_other_labels_are_learned(missing, discriminative):
    rows = [(x, y if i % 3 == 1 else {"queue": y["queue"]} | missing) for i, (x, y) in enumerate(make_ticket_rows(900))]
    model = train_model(rows, discriminative=discriminative)
    assert set(model.classes["urgent"]) == {False, True}
    assert (
        compute_accuracy([model.predict_one(x) for x, _ in make_ticket_rows(200, 1)], make_ticket_rows(200, 1)) > 0.93
    )


@with_and_without_ensemble
def test_extreme_numbers_fall_in_the_outer_bins_without_overflow(discriminative):
    huge = [math.inf, 1e308, 10**400, -math.inf, -1e308, 5e-324]
    rows = [(x | {"noise": huge[i % 6]} if i % 5 == 0 else x, y) for i, (x, y) in enumerate(make_ticket_rows(1200))]
    model = train_model(rows, discriminative=discriminative)
    for value in huge:
        assert model.predict_one({"minutes": value})["urgent"] == (value > 60)
        assert_valid_distributions(model.predict_proba_one({"minutes": value, "noise": value}))
    assert np.isfinite(model._model_state.detector.likelihood_ratio).all()


@with_and_without_ensemble
def test_feature_that_leaves_its_range_gets_new_cut_points(discriminative):
    model = train_model(make_ticket_rows(2000), discriminative=discriminative)
    moved = [(x | {"minutes": x["minutes"] + 1000}, y) for x, y in make_ticket_rows(1000, seed=1)]
    assert compute_accuracy(run_prequential(model, moved)[-300:], moved[-300:]) > 0.93


@with_and_without_ensemble
def test_zero_and_non_zero_differ_in_a_column_of_95_percent_zeros(discriminative):
    rng = random.Random(0)
    gains = [rng.uniform(0.001, 500) * (rng.random() < 0.05) for _ in range(1500)]
    model = train_model((({"gain": gain}, {"rich": gain > 0}) for gain in gains), discriminative=discriminative)
    assert [model.predict_one({"gain": gain})["rich"] for gain in (0, 0.01, 400)] == [False, True, True]


def test_occasional_string_leaves_a_column_numeric():
    rows = [(x | {"minutes": "n/a"} if i % 200 == 0 else x, y) for i, (x, y) in enumerate(make_ticket_rows(1000))]
    model = train_model(rows, discriminative=False)
    assert [model.predict_one({"minutes": minutes})["urgent"] for minutes in (12.345, 87.654)] == [False, True]


def test_nominal_numbers_are_categories():
    rng = random.Random(0)
    codes = [rng.randrange(30) for _ in range(2500)]
    model = train_model((({"shop": code}, {"odd": code % 2}) for code in codes), nominal=["shop"], discriminative=False)
    assert [model.predict_one({"shop": code})["odd"] for code in range(30)] == [0, 1] * 15


@with_and_without_ensemble
def test_thousands_of_conflicting_features_give_valid_probabilities(discriminative):
    labels = np.random.default_rng(0).integers(0, 2, 200)
    model = MBC(discriminative=discriminative).fit(
        np.repeat(labels[:, None], 3000, axis=1) * 1.0, {"a": labels, "b": 1 - labels}
    )
    assert_valid_distributions(model.predict_proba_one({i: i % 2 for i in range(3000)}))


@with_and_without_ensemble
def test_zero_one_loss_predicts_the_joint_mode_and_hamming_loss_the_marginal_modes(discriminative):
    vectors = ([("a", "x")] * 4 + [("b", "y"), ("b", "z")] * 3) * 10
    random.Random(0).shuffle(vectors)
    X = {"x": [0] * 100}
    Y = {"first": [a for a, _ in vectors], "second": [b for _, b in vectors]}
    predictions = [
        MBC(loss=loss, discriminative=discriminative).fit(X, Y).predict_one({}) for loss in ("zero_one", "hamming")
    ]
    assert predictions == [{"first": "a", "second": "x"}, {"first": "b", "second": "x"}]


def test_ids_counters_and_unique_keys_get_no_arcs_and_memory_stays_bounded():
    model = MBC(window=500)
    sizes = []
    start = datetime.datetime(2020, 1, 1)
    for i, (x, y) in enumerate(make_ticket_rows(8000)):
        model.learn_one(
            x | {"id": f"t{i}", "number": i, "time": start + datetime.timedelta(seconds=i), f"key{i}": 1}, y
        )
        if i in (2999, 7999):
            sizes.append(len(serialize_model(model)))
    assert sizes[1] < 1.05 * sizes[0]
    assert {name for arc in model.network.arcs for name in arc} <= {"queue", "urgent", *x}
    assert model.drift_count <= 2


def test_high_cardinality_parents_respect_max_table():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 12, (8000, 3))
    model = MBC(learners.Hiton(max_table=600), nominal=["sum"]).fit({"sum": labels.sum(axis=1)}, labels)
    assert model.network.arcs
    assert max(table.size for table in model.network.tables.values()) <= 600


@with_and_without_ensemble
def test_model_without_features_predicts_the_majority_value(discriminative):
    assert train_model([({}, {"c": value}) for value in "aab" * 20], discriminative=discriminative).predict_one({}) == {
        "c": "a"
    }


@with_and_without_ensemble
@pytest.mark.parametrize("values", [("off", "on"), (5.0, 9.0), (0, 1)])
def test_constant_feature_is_learned_once_it_varies(values, discriminative):
    rng = random.Random(0)
    model = train_model([({"f": values[0]}, {"c": "calm"})] * 700, discriminative=discriminative)
    assert model.predict_one({"f": values[0]}) == {"c": "calm"}
    rows = [({"f": values[i]}, {"c": ("calm", "storm")[i]}) for i in rng.choices([0, 1], k=400)]
    assert compute_accuracy(run_prequential(model, rows)[-100:], rows[-100:]) == 1


@pytest.mark.parametrize(
    ("x", "y", "w", "message"),
    [
        ({"new": 1, "minutes": [1, 2]}, {"queue": "new"}, 1, "'minutes'.*list.*one variable per item"),
        ({"new": 1}, {"queue": {"a"}}, 1, "'queue'.*set"),
        ({"new": 1, "queue": "x"}, {"queue": "new"}, 1, "'queue'.*both.*Leave it out"),
        ({"twin": 1}, {"twin": "new"}, 1, "'twin'.*both"),
        ({"new": 1}, {"topic": "crash"}, 1, "'topic'.*both"),
        ({"new": 1}, {"queue": "new"}, -1, "weight"),
        ({}, {"queue": "billing"}, math.nan, "weight"),
        ([1, 2], {"queue": "new"}, 1, "dict"),
        (dict.fromkeys(range(100_001), 1), {"queue": "new"}, 1, "limit is 100,000"),
    ],
)
def test_invalid_row_is_rejected_and_leaves_the_model_unchanged(x, y, w, message):
    model = train_model(make_ticket_rows(100))
    before = serialize_model(model)
    with pytest.raises((TypeError, ValueError), match=message):
        model.learn_one(x, y, w)
    assert serialize_model(model) == before


def test_class_with_too_many_values_is_rejected():
    model = train_model(({"x": i % 3}, {"price": i}) for i in range(1000))
    before = serialize_model(model)
    with pytest.raises(ValueError, match=r"'price'.*Group"):
        model.learn_one({"x": 1}, {"price": 1000})
    assert serialize_model(model) == before


@pytest.mark.parametrize("method", ["learn_many", "fit"])
def test_invalid_cell_in_a_frame_leaves_the_model_unchanged(method):
    model = train_model(make_ticket_rows(100))
    X, Y = to_columns(make_ticket_rows(2000))
    before = serialize_model(model)
    with pytest.raises(TypeError, match="'topic'"):
        getattr(model, method)(X | {"topic": [*X["topic"][:-1], []]}, Y)
    with pytest.raises(ValueError, match="'queue'"):
        getattr(model, method)(X, Y | {"queue": list(range(2000))})
    assert serialize_model(model) == before
