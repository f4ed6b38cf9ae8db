import random

import numpy as np
import pytest

from mbc_stream import MBC, evaluate
from tests.helpers import compute_accuracy, run_prequential


def make_redundant_sensors(rng):
    is_faulty = rng.random(2500) < 0.25
    X = np.column_stack([rng.normal(3 * is_faulty), rng.normal(3 * is_faulty), rng.normal(size=(2500, 8))])
    return X, is_faulty


def make_weak_features(rng):
    X = rng.normal(size=(2500, 30))
    return X, X @ rng.normal(size=30) > 1


@pytest.mark.parametrize("missing_count", [1, 2, 8])
@pytest.mark.parametrize("make_dataset", [make_redundant_sensors, make_weak_features])
def test_log_loss_with_missing_features_matches_model_trained_without_them(make_dataset, missing_count):
    X, y = make_dataset(np.random.default_rng(0))
    incomplete_X = X.copy()
    incomplete_X[:, :missing_count] = np.nan

    def compute_log_loss(training_X):
        model = MBC().fit(training_X[:2000], y[:2000])
        return evaluate.score(model, incomplete_X[2000:], y[2000:], ["log_loss"])["log_loss"]

    assert compute_log_loss(X) < compute_log_loss(incomplete_X) + 0.03


def test_new_lagged_label_is_not_missing():
    rows = [({"constant": 1}, {"state": f"s{index // 10}"}) for index in range(600)]
    predictions = run_prequential(MBC(lag=1), rows)
    assert compute_accuracy(predictions[100:], rows[100:]) > 0.88  # The first row of each run is unpredictable.


def test_category_without_a_network_state_is_not_missing():
    rng = random.Random(0)
    states = [rng.choice("abcde") for _ in range(100)]
    rows = [
        ({"noise": rng.random(), "session": f"s{index // 10}"}, {"state": states[index // 10]}) for index in range(1000)
    ]
    predictions = run_prequential(MBC(), rows)
    assert compute_accuracy(predictions[400:], rows[400:]) > 0.85
