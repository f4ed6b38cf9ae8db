import numpy as np

from mbc_stream import MBC
from mbc_stream.ensemble.frequent_label_sets import FrequentLabelSets
from tests.unit.ensemble.helpers import disable_scorer


def count_invalid_predictions(model):
    """Train `model` on one-hot labels, and return how many of its test predictions are not one-hot."""
    rng = np.random.default_rng(0)
    Y = rng.integers(25, size=1500)[:, None] == np.arange(25)
    X = Y + rng.normal(0, 1, Y.shape)
    model.learn_many(X[:1200], Y[:1200])
    return np.count_nonzero(model.predict_many(X[1200:]).sum(axis=1) != 1)


def test_frequent_label_sets_keep_predictions_among_observed_vectors():
    assert count_invalid_predictions(MBC()) == 0
    assert count_invalid_predictions(disable_scorer(MBC(), FrequentLabelSets)) > 0
