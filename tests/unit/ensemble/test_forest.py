import copy

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mbc_stream import MBC, evaluate
from mbc_stream.ensemble.decision_trees import TREE_COUNT
from mbc_stream.ensemble.forest import ForestScorer
from tests.helpers import make_ticket_rows, serialize_model, train_model
from tests.unit.ensemble.helpers import get_scorer

ROWS = make_ticket_rows(200)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(60, 400))
def test_leaves_match_sequential_tree_traversal(seed, row_count):
    X = np.random.default_rng(seed).normal(size=(row_count + 1, 4)).astype(np.float32)
    model = MBC()
    model.learn_many(X[1:], X[1:, 0] * X[1:, 1] > 0)
    model.predict_one(dict(enumerate(X[0].tolist())))
    trees = get_scorer(model, ForestScorer).trees
    names = model._model_state.training_data.schema.names
    for tree_index in range(TREE_COUNT):
        node = 0
        while (split := trees.nodes[tree_index, node])["child"]:
            is_inside = split["low"] <= X[0, names[split["variable"]]] <= split["high"]
            node = split["child"] + (not is_inside)
        assert node == trees.leaves[tree_index] != 0


def test_interaction_of_category_and_missing_value_is_learned():
    rng = np.random.default_rng(0)
    is_red, is_present = rng.random((2, 3000)) < 0.5
    colours = np.where(is_red, "red", rng.choice(["blue", "green"], 3000))
    X = {"colour": colours, "size": np.where(is_present, rng.random(3000), np.nan), "noise": rng.random(3000)}
    assert evaluate.test_then_train(MBC(), X, {"y": is_red ^ is_present}).mean_accuracy > 0.93


def test_xor_among_noise_features_is_learned_and_explained():
    X = np.random.default_rng(1).random((9000, 12))
    y = (X[:, 3] > 0.5) ^ (X[:, 8] > 0.5)
    model = MBC().fit(X[:8000], y[:8000])
    assert (model.predict_many(X[8000:]).ravel() == y[8000:]).mean() > 0.95

    explanations = [model.explain_one(dict(enumerate(row)))["y0"] for row in X[8000:8100].tolist()]
    contributions = [sum(explanation.get(feature, 0) for explanation in explanations) for feature in range(12)]
    assert set(np.argsort(contributions)[-2:]) == {3, 8}


def test_rare_class_below_sharp_threshold_is_learned():
    X, test_X = np.random.default_rng(1).exponential(size=(2, 20_000, 4))
    model = MBC()
    model.learn_many(X, X[:, 2] < 0.006)
    predictions = model.predict_many(test_X).ravel()
    labels = test_X[:, 2] < 0.006
    recall = predictions[labels].mean()
    precision = labels[predictions].mean()
    assert recall > 0.8
    assert precision > 0.8


def get_probabilities(model):
    return [model.predict_proba_one(x) for x, _ in ROWS[:20]]


def test_only_equal_seeds_give_equal_probabilities():
    first, second, other = (get_probabilities(train_model(ROWS, seed=seed)) for seed in (1, 1, 2))
    assert first == second != other


def test_setting_the_seed_of_a_trained_model_changes_later_trees():
    model = train_model(ROWS[:100])
    reseeded_model = copy.deepcopy(model)
    reseeded_model.seed = 7
    for x, y in ROWS[100:]:
        model.learn_one(x, y)
        reseeded_model.learn_one(x, y)
    assert get_probabilities(model) != get_probabilities(reseeded_model)


def test_unseeded_model_resumes_exactly_before_its_first_tree():
    model = train_model(ROWS[:5], seed=None)
    restored_model = copy.deepcopy(model)
    for x, y in ROWS[5:]:
        model.learn_one(x, y)
        restored_model.learn_one(x, y)
    assert serialize_model(model) == serialize_model(restored_model)
