import numpy as np
import pytest

from mbc_stream import MBC


@pytest.fixture(scope="module")
def model():
    """A model whose positive rows are outliers in feature 0. Its window holds none of them."""
    X = np.random.default_rng(0).normal(size=(30_000, 2))
    is_faulty = np.arange(30_000) % 1500 == 700
    X[is_faulty, 0] -= 10
    model = MBC(window=500)
    model.learn_many(X, is_faulty)
    return model


def test_outlier_labels_are_retained_beyond_window(model):
    X = np.array([[-10.0, 0], [-2.0, 0], [10.0, 0]])
    assert model.predict_many(X).ravel().tolist() == [True, False, False]


def test_outlier_prediction_is_attributed_to_outlying_feature(model):
    explanation = model.explain_one({0: -10.0, 1: 0.0})["y0"]
    assert max(explanation, key=explanation.get) == 0
    assert explanation[0] > explanation.score > 0
