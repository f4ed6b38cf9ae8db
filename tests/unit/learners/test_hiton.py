"""The default learner."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from mbc_stream import MBC, datasets, learners
from mbc_stream.network import Structure
from tests.helpers import make_ticket_rows, train_model


@pytest.mark.parametrize("seed", range(4))
def test_fit_finds_a_legal_mbc_close_to_the_true_one(seed):
    stream = datasets.DriftingStream(concepts=1, length=8000, seed=seed)
    true_network = stream.networks[0]
    network = MBC().fit(*stream.columns()).network
    assert nx.is_directed_acyclic_graph(nx.DiGraph(network.arcs))
    assert all(parent in network.classes for parent, child in network.arcs if child in network.classes)
    blankets = [(true_network.markov_blanket(name), network.markov_blanket(name)) for name in true_network.classes]
    assert np.mean([2 * len(a & b) / (len(a) + len(b)) for a, b in blankets]) > 0.9


def test_near_duplicate_features_do_not_mask_each_other():
    rng = np.random.default_rng(0)
    label = rng.integers(0, 2, 3000)
    signal = label + rng.normal(0, 1, 3000)
    model = MBC().fit({f"x{i}": signal + rng.normal(0, 0.05, 3000) for i in range(6)}, {"c": label})
    assert model.network.markov_blanket("c")


def test_learner_without_relearn_learns_from_scratch_after_drift():
    class FirstClassParent(learners.Learner):
        def learn(self, sample):
            is_child = (sample.position < 0) & (sample.observed_state_count > 1)
            return Structure(np.where(is_child, sample.classes[0], -1).astype(np.int32)[None, :, None])

    flipped_rows = [
        (x, y | {"queue": "support" if y["queue"] == "billing" else "billing"})
        for x, y in make_ticket_rows(1000, seed=1)
    ]
    model = train_model(make_ticket_rows(1000) + flipped_rows, learner=FirstClassParent())
    assert model.drifts
    assert {parent for parent, _ in model.network.arcs} == {"queue"}
    assert model.predict_one(flipped_rows[0][0])["queue"] == flipped_rows[0][1]["queue"]


@pytest.mark.parametrize("options", [{"alpha": 0}, {"max_parents": 0}, {"max_table": 1.5}])
def test_invalid_option_is_named_in_the_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        learners.Hiton(**options)


def test_one_of_two_duplicate_features_keeps_its_arc():
    rng = np.random.default_rng(0)
    label = rng.random(2000) < 0.5
    signal = label ^ (rng.random(2000) < 0.1)
    model = MBC(discriminative=False).fit({"signal": signal, "opposite": ~signal}, {"c": label})
    for value in (False, True):
        assert model.predict_one({"signal": value, "opposite": not value})["c"] == value


def make_redundant_classes(redundancy_type, rng, topic):
    """Return classes that are all functions of `topic`."""
    if redundancy_type == "one for each value":
        return {f"is {value}": topic == value for value in range(3)}
    is_mislabelled = rng.random(len(topic)) < 0.002
    redundant_classes = {
        "a name": {"name": np.array(list("xyz"))[topic]},
        "two names": {"name": np.array(list("xyz"))[topic], "title": np.array(list("ZYX"))[topic]},
        "a name with errors": {"name": np.array(list("xyz"))[(topic + is_mislabelled) % 3]},
        "a group": {"group": topic > 0},
        "two bits": {"high": topic // 2, "low": topic % 2},
    }
    return {"code": topic, **redundant_classes[redundancy_type]}


@pytest.mark.parametrize("max_bridged", [0, None])
@pytest.mark.parametrize(
    "redundancy_type", ["a name", "two names", "a name with errors", "a group", "two bits", "one for each value"]
)
def test_redundant_classes_keep_their_feature(redundancy_type, max_bridged):
    rng = np.random.default_rng(0)
    topic = rng.integers(0, 3, 2000)
    X = pd.DataFrame({"hint": np.array(list("pqr"))[np.where(rng.random(2000) < 0.1, rng.integers(0, 3, 2000), topic)]})
    Y = pd.DataFrame(make_redundant_classes(redundancy_type, rng, topic))
    model = MBC(learners.Hiton(max_bridged=max_bridged), discriminative=False).fit(X, Y)
    assert (model.predict_many(X)[Y.columns] == Y).all(axis=1).mean() > 0.9


def make_weak_features(row_count):
    rng = np.random.default_rng(0)
    label = rng.random(row_count) < 0.5
    return label[:, None] * 0.4 + rng.normal(size=(row_count, 60)), label[:, None]


def test_network_without_ensemble_uses_all_informative_features():
    X, Y = make_weak_features(3000)
    models = [MBC(learners.Hiton(max_bridged=max_bridged), discriminative=False) for max_bridged in (0, None)]
    narrow, wide = ((model.fit(X[:2000], Y[:2000]).predict_many(X[2000:]) == Y[2000:]).mean() for model in models)
    assert wide > narrow + 0.08


def test_network_with_ensemble_extends_its_bridge_only_if_max_bridged_is_set():
    X, Y = make_weak_features(2000)
    narrow, wide = (len(MBC(learners.Hiton(max_bridged=max_bridged)).fit(X, Y).arcs) for max_bridged in (None, 40))
    assert narrow <= 12
    assert 40 <= wide < 50


@pytest.mark.parametrize("seed", range(4))
def test_extended_bridge_omits_conditionally_independent_features(seed):
    rng = np.random.default_rng(seed)
    label, *flips = rng.random((4, 4000)) < [[0.5], [0.15], [0.15], [0.15]]
    X = {"child": label ^ flips[0], "grandchild": label ^ flips[0] ^ flips[1], "other child": label ^ flips[2]}
    network = MBC(discriminative=False).fit(X, {"c": label}).network
    assert network.markov_blanket("c") == {"child", "other child"}
