"""Features that a learner derives by a projection."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

from mbc_stream import MBC, evaluate, learners
from mbc_stream.preprocessing.values import DerivedFeature
from tests.helpers import run_prequential, serialize_model


class HitonWithPCA(learners.Hiton):
    """HITON that also sees the principal components."""

    def derive(self, sample):
        numbers = sample.numbers(sample.numeric)
        numbers = numbers[~np.isnan(numbers).any(axis=1)]
        if min(numbers.shape) < 2:
            return None
        pca = PCA(2, svd_solver="full").fit(numbers)
        return learners.Projection(sample.numeric, pca.mean_, pca.components_)


def make_difference_data(row_count, feature_count=2):
    """Return data whose class is the sign of a small difference between two large features."""
    rng = np.random.default_rng(0)
    level = 50 * rng.normal(size=row_count)
    label = rng.random(row_count) < 0.5
    X = rng.normal(scale=0.1, size=(row_count, feature_count))
    X[:, 0] += level + 2 * label
    X[:, 1] += level
    return X, label[:, None]


@pytest.mark.parametrize("feature_count", [2, 31])  # With 31, the derived features outgrow the model's arrays.
def test_derived_feature_predicts_a_class_that_no_input_feature_does(feature_count):
    X, Y = make_difference_data(3000, feature_count)
    model = MBC(HitonWithPCA(), discriminative=False, window=500)
    assert evaluate.test_then_train(model, X, Y).global_accuracy > 0.95
    assert evaluate.test_then_train(MBC(discriminative=False, window=500), X, Y).global_accuracy < 0.6
    assert ("y0", DerivedFeature(1)) in model.network.arcs


def test_window_stores_the_same_components_as_scikit_learn():
    X, Y = make_difference_data(400, feature_count=5)
    model_state = MBC(HitonWithPCA()).fit(X, Y)._model_state
    entries = model_state.training_data.window.get_entries_from(0)
    variable_id = model_state.training_data.schema.feature_id_by_name[DerivedFeature(1)]
    stored_values = entries["number"][entries["variable"] == variable_id]
    assert np.sort(stored_values) == pytest.approx(np.sort(PCA(2).fit_transform(X)[:, 1]))


def test_row_without_source_features_gets_the_prior():
    model = MBC(HitonWithPCA(), discriminative=False).fit(*make_difference_data(400))
    assert model.predict_proba_one({0: 2.0, 1: 0.0})["y0"][True] > 0.95
    assert model.predict_proba_one({0: None})["y0"][True] == pytest.approx(0.5, abs=0.1)


def test_row_batch_and_reloaded_predictions_are_equal(tmp_path):
    X, Y = make_difference_data(900, feature_count=4)
    rows = [(dict(enumerate(x)), {"y0": y}) for x, (y,) in zip(X.tolist(), Y.tolist(), strict=True)]
    uninterrupted = MBC(HitonWithPCA(), window=200)
    interrupted = MBC(HitonWithPCA(), window=200)
    expected = evaluate.test_then_train(uninterrupted, X, Y).predictions[500:, 0].tolist()
    run_prequential(interrupted, rows[:500])
    interrupted.save(tmp_path / "model")
    resumed = MBC.load(tmp_path / "model")
    assert [prediction["y0"] for prediction in run_prequential(resumed, rows[500:])] == expected
    run_prequential(interrupted, rows[500:])
    assert serialize_model(resumed) == serialize_model(interrupted)


def test_sample_lists_derived_and_input_features_separately():
    feature_counts = []

    class RecordingLearner(HitonWithPCA):
        def learn(self, sample):
            feature_counts.append((len(sample.numeric), len(sample.derived)))
            return super().learn(sample)

    MBC(RecordingLearner()).fit(*make_difference_data(100, feature_count=3))
    assert feature_counts == [(3, 2)]
