import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC, datasets, evaluate
from tests.helpers import train_model
from tests.unit.ensemble.helpers import enumerate_mixture_distribution, get_ensemble


@given(st.integers(0, 10**6), st.floats(-3, 6))
def test_decision_and_marginals_match_enumeration_of_mixture(seed, bias):
    (x, _), *rows = datasets.DriftingStream(classes=3, features=4, concepts=1, length=200, seed=seed)
    model = train_model(rows)
    get_ensemble(model).mixture.exponents[-1, 0] = bias
    decision = model.predict_one(x)
    marginals = model.predict_proba_one(x)

    vectors, probabilities = enumerate_mixture_distribution(model)
    decision_codes = [model.classes[name].index(value) for name, value in decision.items()]
    assert probabilities[(vectors == decision_codes).all(axis=1)] == pytest.approx(probabilities.max())
    for class_index, marginal in enumerate(marginals.values()):
        np.testing.assert_allclose(list(marginal.values()), np.bincount(vectors[:, class_index], probabilities))


def test_one_hot_labels_give_one_hot_predictions():
    rng = np.random.default_rng(0)
    Y = rng.integers(15, size=3000)[:, None] == np.arange(15)
    X = Y + rng.normal(0, 1, Y.shape)
    model = MBC()
    model.learn_many(X[:2500], Y[:2500])
    predictions = model.predict_many(X[2500:])
    optimal_accuracy = (X[2500:].argmax(axis=1) == Y[2500:].argmax(axis=1)).mean()
    assert (predictions.sum(axis=1) == 1).mean() > 0.97
    assert (predictions == Y[2500:]).all(axis=1).mean() > optimal_accuracy - 0.07


def test_candidates_do_not_dominate_with_many_independent_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 60))
    Y = X + rng.normal(0, 0.3, X.shape) > 0
    joint_result = evaluate.test_then_train(MBC(loss="zero_one"), X, Y)
    marginal_result = evaluate.test_then_train(MBC(loss="hamming"), X, Y)
    assert joint_result.mean_accuracy > marginal_result.mean_accuracy - 0.02
