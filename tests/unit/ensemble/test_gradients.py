"""Compares the gradients that `learn_one` applies with central finite differences of brute-force log-likelihoods."""

import functools
import random

import numpy as np
import pytest

from mbc_stream import learners
from mbc_stream.ensemble import hashed_linear
from mbc_stream.ensemble.hashed_linear import HashedLinearScorer
from mbc_stream.ensemble.linear import LinearScorer
from mbc_stream.ensemble.scorer_registry import SCORE_SLICES
from mbc_stream.ensemble.stacking_weights import get_score_weight
from tests.helpers import train_model
from tests.unit.ensemble.helpers import (
    enumerate_mixture_distribution,
    enumerate_tree_distribution,
    get_ensemble,
    get_scorer,
)

ROW_WEIGHT = 1.5
X = {"a": 0.4, "b": -0.3, "colour": "red", "text": "w1 w2 w3 w4 w5 w6"}
Y = {"level": 2, "flag": False}
ROWS = {
    "complete": (X, Y),
    "missing label": (X, {"level": 2}),
    "missing feature": (X | {"a": None}, Y),
}
for_each_row = pytest.mark.parametrize(("x", "y"), ROWS.values(), ids=ROWS)


def make_model(**options):
    """Return a model that is trained on noisy rows, so that no gradient vanishes."""
    rng = random.Random(0)
    rows = []
    for _ in range(300):
        level = rng.randrange(3)
        flag = rng.random() < 0.2 + 0.3 * level
        x = {
            "a": rng.gauss(level, 1),
            "b": rng.gauss(2 * flag, 1),
            "colour": rng.choice(["red", "green", ["red", "green", "blue"][level]]),
            "text": " ".join(f"w{rng.randrange(60)}" for _ in range(6)),
        }
        rows.append((x, {"level": level, "flag": flag}))
    return train_model(rows, roles={"text": "text"}, **options)


def predict_uncached(model, x):
    model._model_state.prediction.invalidate_cache()
    model.predict_proba_one(x)


def encode_labels(model, y):
    """Return the code of each label in `y`, by class index."""
    schema = model._model_state.training_data.schema
    return {schema.class_index[schema.class_id_by_name[name]]: model.classes[name].index(y[name]) for name in y}


def compute_log_likelihood(model, x, y, enumerate_distribution=enumerate_tree_distribution):
    """Return the weighted log-probability of `y`, summed over the classes that it lacks."""
    predict_uncached(model, x)
    vectors, probabilities = enumerate_distribution(model)
    for class_index, code in encode_labels(model, y).items():
        probabilities = probabilities * (vectors[:, class_index] == code)
    return ROW_WEIGHT * np.log(probabilities.sum())


def differentiate(objective, parameters, step=1e-4):
    """Return the central differences of `objective()` for each element of the array view `parameters`."""
    gradients = np.zeros(parameters.shape)
    for index in np.ndindex(parameters.shape):
        original = parameters[index]
        parameters[index] = original + step
        upper = objective()
        parameters[index] = original - step
        lower = objective()
        parameters[index] = original
        gradients[index] = (upper - lower) / (2 * step)
    return gradients


def measure_adagrad_gradients(model, x, y, weights, squared_gradients):
    """Learn one row, and return the gradients that AdaGrad applied to the array view `weights`."""
    initial_weights = weights.copy()
    squared_gradients[:] = 0
    model._model_state.prediction.invalidate_cache()
    model.learn_one(x, y, w=ROW_WEIGHT)
    return np.sign(weights - initial_weights) * np.sqrt(squared_gradients)


def assert_gradients_match(actual, expected):
    assert abs(expected).max() > 0.01
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def get_stacking_weights_by_value(model, scorer):
    ensemble = get_ensemble(model)
    score_index = SCORE_SLICES[scorer.name].start
    weights = [get_score_weight(ensemble.weights, i, score_index) for i in range(len(model.classes))]
    return np.repeat(weights, np.diff(ensemble.context.class_offsets))


@for_each_row
@pytest.mark.parametrize("name", ["shared_weights", "class_weights", "shared_feature_exponent", "node_exponents"])
def test_stacking_gradient_matches_finite_differences(name, x, y):
    model = make_model()
    weights = get_ensemble(model).weights
    weights.node_exponents[:, 0] = 0.5  # This keeps the exponents away from their lower bound.
    parameters, squared_gradients = getattr(weights, name).T
    expected = differentiate(lambda: compute_log_likelihood(model, x, y), parameters)
    assert_gradients_match(measure_adagrad_gradients(model, x, y, parameters, squared_gradients), expected)


def test_exponent_gradient_with_several_graphs_matches_finite_differences():
    model = make_model(learner=learners.Superparents())
    weights = get_ensemble(model).weights
    weights.node_exponents[:, 0] = 0.5
    parameters, squared_gradients = weights.shared_feature_exponent.T
    expected = differentiate(lambda: compute_log_likelihood(model, X, Y), parameters)
    assert_gradients_match(measure_adagrad_gradients(model, X, Y, parameters, squared_gradients), expected)


@pytest.mark.parametrize("row_name", ["complete", "missing feature"])
def test_mixture_gradient_matches_finite_differences(row_name):
    x, y = ROWS[row_name]
    model = make_model()
    parameters, squared_gradients = get_ensemble(model).mixture.exponents.T
    expected = differentiate(lambda: compute_log_likelihood(model, x, y, enumerate_mixture_distribution), parameters)
    assert_gradients_match(measure_adagrad_gradients(model, x, y, parameters, squared_gradients), expected)


@for_each_row
def test_linear_gradient_matches_finite_differences_up_to_stacking_weight(x, y):
    model = make_model()
    scorer = get_scorer(model, LinearScorer)
    used = np.s_[:12, : len(scorer.value_columns)]  # the slots of the bias and of the first features
    expected = differentiate(lambda: compute_log_likelihood(model, x, y), scorer.weights[used], step=0.01)
    stacking_weights = get_stacking_weights_by_value(model, scorer)
    actual = measure_adagrad_gradients(model, x, y, scorer.weights[used], scorer.squared_gradients[used])
    assert_gradients_match(actual[:, scorer.value_columns] * stacking_weights, expected[:, scorer.value_columns])


def compute_standalone_log_likelihood(model, x, y):
    """Return the weighted log-probability of `y` under a softmax of the token scores plus the log priors."""
    predict_uncached(model, x)
    ensemble = get_ensemble(model)
    (scores,) = ensemble.scores[SCORE_SLICES[HashedLinearScorer.name]]
    odds_by_class = np.split(ensemble.context.priors * np.exp(scores), ensemble.context.class_offsets[1:-1])
    probabilities = [odds / odds.sum() for odds in odds_by_class]
    return ROW_WEIGHT * sum(np.log(probabilities[i][code]) for i, code in encode_labels(model, y).items())


@for_each_row
def test_hashed_linear_gradient_is_mean_of_standalone_and_model_finite_differences(x, y):
    model = make_model()
    scorer = get_scorer(model, HashedLinearScorer)
    predict_uncached(model, x)
    slot = scorer.token_slots[1]  # the first word
    weights = scorer.weights[slot, : len(scorer.value_columns)]
    model_gradients, standalone_gradients = (
        differentiate(functools.partial(objective, model, x, y), weights, step=0.01)[scorer.value_columns]
        for objective in (compute_log_likelihood, compute_standalone_log_likelihood)
    )
    expected = (standalone_gradients + model_gradients / get_stacking_weights_by_value(model, scorer)) / 2

    initial_weights = weights.copy()
    model._model_state.prediction.invalidate_cache()
    model.learn_one(x, y, w=ROW_WEIGHT)
    squared_gradient = scorer.squared_gradients[slot] + hashed_linear._INITIAL_SQUARED_GRADIENT
    actual = (weights - initial_weights) * np.sqrt(squared_gradient) / hashed_linear.LEARNING_RATE
    assert_gradients_match(actual[scorer.value_columns], expected)
