import collections
import copy
import os
import pickle
import random
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import polars as pl
import pytest
import river.datasets
from hypothesis import given
from hypothesis import strategies as st
from river import checks, compose, metrics, preprocessing
from river.evaluate import progressive_val_score

from mbc_stream import MBC, datasets, evaluate
from tests.helpers import compute_accuracy, make_ticket_rows, run_prequential, serialize_model, to_columns, train_model


def test_river_estimator_checks_pass(monkeypatch):
    monkeypatch.setattr(river.datasets, "Music", river.datasets.Yeast)
    checks.check_estimator(MBC())


@pytest.mark.parametrize("delay", [None, 20])
def test_model_works_in_river_pipeline_and_evaluator(delay):
    model = (compose.Select("minutes") | preprocessing.StandardScaler()) + compose.Select("topic") | MBC()
    accuracy = progressive_val_score(make_ticket_rows(800), model, metrics.multioutput.ExactMatch(), delay=delay)
    assert accuracy.get() > 0.88


def test_nothing_is_predicted_before_a_label_is_learned():
    model = train_model([({"x": 1}, {}), ({"x": 2}, {"c": None})] * 20)
    assert model.predict_one({"x": 1}) == model.predict_proba_one({"x": 1}) == {}
    assert model.network.arcs == []
    model.learn_one({"x": 1}, {"c": "a"})
    assert model.predict_one({"x": 1}) == {"c": "a"}


def test_predictions_without_labels_change_no_later_prediction():
    model = train_model(make_ticket_rows(300), lag=1)
    expected_model = train_model(make_ticket_rows(300), lag=1)
    for x, _ in make_ticket_rows(50, seed=1):
        model.predict_one(x | {"topic": "new", "unseen": 1})
        model.predict_proba_one({"flag": None})
    model.predict_many(to_columns(make_ticket_rows(20))[0])
    for x, y in make_ticket_rows(400):
        assert model.forecast_one(x) == expected_model.forecast_one(x)
        model.learn_one(x, y)
        expected_model.learn_one(x, y)


def test_predicting_first_does_not_change_what_is_learned():
    model = MBC()
    run_prequential(model, make_ticket_rows(700))
    assert serialize_model(model) == serialize_model(train_model(make_ticket_rows(700)))


def test_shuffled_keys_and_duplicate_columns_give_the_same_graph_and_predictions():
    rng = random.Random(0)
    rows = [(x | {"copy": x["topic"], "twin": x["minutes"]}, y) for x, y in make_ticket_rows(700)]
    shuffled = [tuple(dict(rng.sample(list(side.items()), len(side))) for side in row) for row in rows]
    first, second = MBC(), MBC()
    assert run_prequential(first, rows) == run_prequential(second, shuffled)
    assert set(first.network.arcs) == set(second.network.arcs)
    assert first.predict_proba_one(rows[0][0]) == second.predict_proba_one(rows[0][0])
    assert compute_accuracy([first.predict_one(x) for x, _ in rows], rows) > 0.95


def test_hash_seed_does_not_change_saved_state():
    script = "from tests.helpers import *; import zlib\n"
    script += "print(zlib.crc32(serialize_model(train_model(make_ticket_rows(600)))))"
    results = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(results) == 1


@pytest.mark.parametrize("mapping_type", [collections.OrderedDict, types.MappingProxyType, pd.Series])
def test_other_mappings_work_like_dicts(mapping_type):
    rows = make_ticket_rows(100)
    assert run_prequential(MBC(), [(mapping_type(x), mapping_type(y)) for x, y in rows]) == run_prequential(MBC(), rows)


values = st.sampled_from([None, float("nan"), 0, 1, 2.5, -1e308, True, "a", "b", "", np.float32(3), np.str_("a")])
labels = st.sampled_from([None, "p", "q", 7, False])
odd_rows = st.lists(
    st.tuples(st.dictionaries(st.sampled_from(["f", "g", 3]), values), st.dictionaries(st.sampled_from("uvw"), labels)),
    min_size=1,
    max_size=15,
)


@given(odd_rows, st.integers(0, 2), st.booleans())
def test_arbitrary_rows_give_valid_distributions_and_survive_deepcopy(rows, lag, discriminative):
    model = train_model(rows * 4, window=10, lag=lag, discriminative=discriminative)
    copied_model = copy.deepcopy(model)
    for x, y in rows:
        assert copied_model.predict_proba_one(x) == model.predict_proba_one(x)
        assert all(sum(p.values()) == pytest.approx(1) for p in model.predict_proba_one(x).values())
        model.learn_one(x, y)
        copied_model.learn_one(x, y)


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("lag", [0, 2])
def test_frames_give_the_same_results_as_the_row_loop(frame_type, lag):
    rows = [
        (x | {"id": f"t{i}", "noise": x["noise"] if i % 7 else None}, y)
        for i, (x, y) in enumerate(make_ticket_rows(900))
    ]
    rows[500:] = [
        (x, {"queue": y["queue"][::-1], "urgent": y["urgent"] if i % 9 else None})
        for i, (x, y) in enumerate(rows[500:])
    ]
    row_model, batch_model = MBC(window=300, lag=lag), MBC(window=300, lag=lag)
    expected = run_prequential(row_model, rows)
    predictions = []
    for block in (rows[:333], rows[333:]):
        result = evaluate.test_then_train(batch_model, *map(frame_type, to_columns(block))).predictions
        predictions += zip(result["queue"], result["urgent"], strict=True)
    assert predictions[1:] == [tuple(prediction.values()) for prediction in expected[1:]]
    assert list(batch_model.drifts) == list(row_model.drifts) != []
    assert batch_model.predict_proba_one(rows[0][0]) == row_model.predict_proba_one(rows[0][0])


def test_predictions_have_the_frame_type_of_the_input():
    model = train_model(make_ticket_rows(300))
    rows = make_ticket_rows(5, seed=1)
    X, _ = to_columns(rows)
    expected = [model.predict_one(x) for x, _ in rows]
    result = model.predict_many(pd.DataFrame(X, index=list("abcde")))
    assert (list(result.index), result.to_dict("records")) == (list("abcde"), expected)
    assert model.predict_many(pl.DataFrame(X)).to_dicts() == expected
    assert model.predict_many([x for x, _ in rows]) == expected
    probabilities = [model.predict_proba_one(x)["urgent"] for x, _ in rows]
    assert model.predict_proba_many(pd.DataFrame(X))["urgent"].to_dict("records") == probabilities
    assert model.predict_proba_many(pl.DataFrame(X))["urgent"]["True"].to_list() == [p[True] for p in probabilities]
    assert len(model.predict_many(pd.DataFrame(X).iloc[:0])) == 0


def test_array_columns_are_named_by_index():
    X = np.random.default_rng(0).normal(size=(600, 3))
    Y = (X[:, :2] > 0).astype(int)
    model = MBC()
    model.learn_many(X, Y)
    assert (model.predict_many(X) == Y).mean() > 0.95
    assert model.predict_one({0: 1.0, 1: -1.0, 2: 0.0}) == {"y0": 1, "y1": 0}
    np.testing.assert_allclose(model.predict_proba_many(X)["y0"].sum(axis=1), 1)
    with pytest.raises(ValueError, match="none of the model's features"):
        model.predict_many(pd.DataFrame({"other": [1]}))
    with pytest.raises(ValueError, match="600 rows, but Y has 10"):
        model.learn_many(X, Y[:10])


def test_missing_labels_are_not_scored():
    outcome = evaluate.test_then_train(
        train_model([({}, {"a": 1, "b": 1})] * 50), {"x": [0] * 4}, {"a": [1, 1, None, 1], "b": [None, 2, None, 1]}
    )
    assert (outcome.global_accuracy, outcome.mean_accuracy) == pytest.approx((2 / 3, 2.5 / 3))


def test_fit_discards_previous_state():
    X, Y = to_columns(make_ticket_rows(400))
    assert serialize_model(train_model([({"z": 1}, {"old": 1})] * 20).fit(X, Y)) == serialize_model(MBC().fit(X, Y))


@pytest.mark.parametrize("discriminative", [False, True])
@pytest.mark.parametrize("later_rows", ["mixed", "last class"])
def test_every_class_is_still_predicted_after_fitting_a_sorted_file(later_rows, discriminative):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(10), 10_000)
    model = MBC(discriminative=discriminative).fit(
        {"x": labels.astype(str), "noise": rng.random(100_000)}, {"c": labels}
    )
    for label in rng.integers(0, 10, 6000).tolist() if later_rows == "mixed" else [9] * 20:
        model.learn_one({"x": str(label), "noise": rng.random()}, {"c": label})
    assert [model.predict_one({"x": str(label), "noise": 0.5})["c"] for label in range(10)] == list(range(10))
    assert later_rows != "mixed" or model._model_state.network_model.tables.unweighted_counts.max() > 100_000


def test_unpickled_model_resumes_exactly():
    model = train_model(make_ticket_rows(300))
    unpickled_model = pickle.loads(pickle.dumps(model))
    rows = make_ticket_rows(400, seed=1)
    assert run_prequential(unpickled_model, rows) == run_prequential(model, rows)


def test_network_exposes_arcs_components_and_dot():
    network = train_model(
        ({'say "hi"': x["topic"], "minutes": x["minutes"]}, y) for x, y in make_ticket_rows(600)
    ).network
    assert set(network.arcs) == {("queue", 'say "hi"'), ("urgent", "minutes")}
    assert (network.components, network.treewidth) == ([{"queue"}, {"urgent"}], 0)
    assert r'[label="say \"hi\"", shape=ellipse]' in network.to_dot()


def test_fit_on_sorted_rows_keeps_monotonic_feature_and_ignores_row_number():
    labels = np.repeat(np.arange(50), 400)
    X = {"x": labels + np.random.default_rng(0).normal(0, 0.1, len(labels)), "number": np.arange(len(labels))}
    assert MBC().fit(X, {"c": labels}).network.arcs == [("c", "x")]


@pytest.mark.parametrize("options", [{}, {"loss": "hamming"}, {"discriminative": False}])
def test_forecast_matches_prediction_and_marginals(options):
    rows = [(x, {"queue": y["queue"]}) for x, y in make_ticket_rows(200)]
    model = train_model(rows, **options)
    for x, _ in rows[:20]:
        y, probability, marginals = model.forecast_one({"noise": x["noise"]})
        assert y == model.predict_one({"noise": x["noise"]})
        assert probability == pytest.approx(marginals["queue"][y["queue"]])


def test_vitals_log_likelihood_matches_generating_network():
    stream = datasets.DriftingStream(concepts=1, length=8000)
    true_network = stream.networks[0]
    rows = list(stream)
    states = [
        {name: true_network.states[name].index(value) for name, value in (x | y).items()} for x, y in rows[-2000:]
    ]
    scores = [
        true_network.tables[n][(*(row[p] for p in true_network.parents[n]), row[n])] for row in states for n in row
    ]
    assert train_model(rows).vitals.log_likelihood == pytest.approx(np.log(scores).mean(), abs=0.02)


def test_assigned_option_applies_immediately_or_raises():
    rows = [({}, {"fails": i % 10 == 0}) for i in range(100)]
    model = MBC()
    model.window = 20
    run_prequential(model, rows)
    assert serialize_model(model) == serialize_model(train_model(rows, window=20))
    model.loss = {"fails": {True: {False: 100}}}
    assert model.predict_one({}) == {"fails": True}
    model.loss = "hamming"
    assert model.predict_one({}) == {"fails": False}
    with pytest.raises(ValueError, match="loss"):
        model.loss = "squared"
    with pytest.raises(AttributeError, match="clone"):
        model.window = 50
    assert (model.loss, model.window) == ("hamming", 20)
