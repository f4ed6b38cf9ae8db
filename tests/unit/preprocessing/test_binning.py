import numpy as np
import pytest

from mbc_stream import MBC


@pytest.fixture(scope="module")
def model():
    x, noise = np.random.default_rng(0).random((2, 4000))
    return MBC().fit({"x": x, "noise": noise}, {"a": x > 0.2, "b": x > 0.85})


def test_cut_points_lie_at_the_boundaries_of_every_class(model):
    training_data = model._model_state.training_data
    cut_points = training_data.discretizer.cut_points[training_data.schema.feature_id_by_name["x"]]
    assert all(min(abs(cut_points - boundary)) < 0.02 for boundary in (0.2, 0.85))


def test_uninformative_feature_gets_two_bins(model):
    assert len(model.network.states["noise"]) == 2
