import random

import pytest

from mbc_stream import MBC
from mbc_stream.ensemble.lag_scorer import LagScorer
from tests.helpers import compute_accuracy, run_prequential, to_columns, train_model
from tests.unit.ensemble.helpers import disable_scorer


def make_autocorrelated_rows(row_count, lag):
    """Return rows whose label is copied from `lag` rows earlier with probability 0.9."""
    rng = random.Random(0)
    labels = []
    for i in range(row_count):
        labels.append(labels[-lag] if i >= lag and rng.random() < 0.9 else rng.choice("abc"))
    return [({"noise": rng.random()}, {"state": label}) for label in labels]


@pytest.mark.parametrize("discriminative", [False, True])
@pytest.mark.parametrize("lag", [1, 3])
def test_lagged_label_is_used_as_feature(lag, discriminative):
    rows = make_autocorrelated_rows(1500, lag)
    predictions = run_prequential(MBC(lag=lag, discriminative=discriminative), rows)
    assert compute_accuracy(predictions[500:], rows[500:]) > 0.9


def test_lag_scorer_improves_accuracy_on_runs_of_many_values():
    rng = random.Random(0)
    states = [f"s{rng.randrange(30)}" for _ in range(100)]
    rows = [({"noise": rng.random()}, {"state": state}) for state in states for _ in range(5)]
    accuracy = compute_accuracy(run_prequential(MBC(lag=1), rows), rows)
    ablated_accuracy = compute_accuracy(run_prequential(disable_scorer(MBC(lag=1), LagScorer), rows), rows)
    assert accuracy > ablated_accuracy + 0.02


def test_explicit_previous_matches_stored_history():
    implicit_model = MBC(lag=1)
    explicit_model = MBC(lag=1)
    for x, y in make_autocorrelated_rows(400, 1):
        previous = implicit_model.previous
        assert explicit_model.predict_proba_one(x, previous=previous) == implicit_model.predict_proba_one(x)
        explicit_model.learn_one(x, y, previous=previous)
        implicit_model.learn_one(x, y)
    assert [explicit_model.predict_one({}, previous={"state": state})["state"] for state in "abc"] == list("abc")


def test_predict_many_has_lagged_labels_for_first_rows_only():
    model = train_model(make_autocorrelated_rows(600, 1), lag=1)
    X = {"noise": [0.5, 0.5]}
    columns = model.predict_proba_many(X)["state"]
    for row, previous in enumerate([None, {}]):
        expected = model.predict_proba_one({"noise": 0.5}, previous)["state"]
        assert {value: column[row] for value, column in columns.items()} == expected
    assert list(model.predict_many(X, previous={"state": ["b", "c"]})["state"]) == ["b", "c"]


def test_fit_with_lag_reads_rows_in_order():
    rows = make_autocorrelated_rows(1500, 2)
    model = MBC(lag=2).fit(*to_columns(rows[:1200]))
    assert compute_accuracy(run_prequential(model, rows[1200:]), rows[1200:]) > 0.88
