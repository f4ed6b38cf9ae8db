import io

import numpy as np
import pytest

from mbc_stream import MBC
from mbc_stream.ensemble.forest import ForestScorer
from mbc_stream.ensemble.knn import KNNScorer
from mbc_stream.ensemble.scorer_registry import SCORER_TYPES
from mbc_stream.ensemble.scorer_scheduler import ScorerScheduler
from tests.helpers import serialize_model
from tests.unit.ensemble.helpers import get_ensemble


@pytest.fixture
def noise_model():
    """A model that was trained on random labels."""
    rng = np.random.default_rng(0)
    model = MBC()
    model.learn_many(rng.random((3000, 4)), rng.random(3000) < 0.5)
    return model


def test_scorers_without_gain_are_disabled(noise_model):
    active_names = {scorer.name for scorer in get_ensemble(noise_model).scorers}
    assert active_names.isdisjoint({"trees", "similar rows"})
    assert "linear" in active_names


def test_disabled_scorers_are_reenabled_when_useful(noise_model):
    X = np.random.default_rng(1).random((12_000, 4))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5) ^ (X[:, 2] > 0.5)
    noise_model.learn_many(X[:11_000], y[:11_000])
    assert (noise_model.predict_many(X[11_000:]).ravel() == y[11_000:]).mean() > 0.85


def test_loaded_model_reenables_scorers_at_same_row(noise_model):
    loaded_model = MBC.load(io.BytesIO(serialize_model(noise_model)))
    X = np.random.default_rng(1).random((4000, 4))
    for model in (noise_model, loaded_model):
        model.learn_many(X, X[:, 0] > X[:, 1])
    assert serialize_model(loaded_model) == serialize_model(noise_model)


@pytest.mark.parametrize(
    ("knn_gain", "forest_gain", "are_labels_late", "expected_types"),
    [
        (0.5, 0.1, False, [KNNScorer]),
        (0.1, 1.0, False, [ForestScorer]),
        (0.1, 0.1, False, [KNNScorer, ForestScorer]),
        (0.5, 0.1, True, [KNNScorer, ForestScorer]),
    ],
)
def test_scorer_that_another_can_replace_is_disabled(knn_gain, forest_gain, are_labels_late, expected_types):
    scheduler = ScorerScheduler()
    scheduler.gini_impurity_sum = 1.0
    scheduler.log_loss_gains[SCORER_TYPES.index(KNNScorer)] = knn_gain
    scheduler.log_loss_gains[SCORER_TYPES.index(ForestScorer)] = forest_gain
    scheduler.update_active_scorers(are_labels_late)
    assert [SCORER_TYPES[index] for index in scheduler.evaluated_scorers] == expected_types
