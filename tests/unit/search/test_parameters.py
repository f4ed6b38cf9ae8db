"""Parameter estimates against the model's tables and against SciPy."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mbc_stream import MBC, learners
from mbc_stream.search.parameters import estimate_probabilities
from tests.unit.learners.oracles import learn_network, sample_frames

X, Y = sample_frames(0, row_count=600)


def test_no_smoothing_gives_maximum_likelihood():
    network = learn_network(learners.Filter(smoothing=0, required=[("c0", "x0")], time_budget=0), X, Y)
    frequencies = pd.crosstab(Y.c0, X.x0, normalize="index").loc[network.states["c0"], network.states["x0"]]
    assert network.tables["x0"] == pytest.approx(frequencies.to_numpy(), abs=1e-6)


@pytest.mark.parametrize("smoothing", [0, 1, 7.5])
def test_estimated_probabilities_equal_the_model_tables(smoothing):
    network = learn_network(learners.Filter(smoothing=smoothing, required=[("c0", "x0")], time_budget=0), X, Y)
    counts = pd.crosstab(Y.c0, X.x0).loc[network.states["c0"], network.states["x0"]].to_numpy(float)
    assert estimate_probabilities(counts, smoothing) == pytest.approx(network.tables["x0"], abs=1e-12)
    assert estimate_probabilities(counts.sum(axis=1), smoothing) == pytest.approx(network.tables["c0"], abs=1e-12)


def test_gaussian_features_give_the_posterior_of_normal_densities():
    rng = np.random.default_rng(0)
    c = rng.integers(0, 2, 4000)
    z = rng.normal(c, 1 + c)
    x = rng.normal((1 - 2 * c) * z + c, 1)
    arcs = [("c", "z"), ("c", "x"), ("z", "x")]
    model = MBC(learners.GaussianDecomposable(required=arcs), discriminative=False).fit({"x": x, "z": z}, {"c": c})
    for a, b in itertools.product((-1.0, 0.0, 0.7), repeat=2):
        joint = []
        for rows in (c == 0, c == 1):
            line = stats.linregress(z[rows], x[rows])
            spread = np.std(x[rows] - line.slope * z[rows])
            density = stats.norm.pdf(b, line.intercept + line.slope * a, spread)
            joint.append(rows.mean() * stats.norm.pdf(a, z[rows].mean(), z[rows].std()) * density)
        assert model.predict_proba_one({"z": a, "x": b})["c"][1] == pytest.approx(joint[1] / sum(joint), abs=0.01)
