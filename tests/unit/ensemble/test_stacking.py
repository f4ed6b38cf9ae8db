import numpy as np

from mbc_stream import MBC, datasets, evaluate, learners


def test_ensemble_beats_network_alone_on_many_weak_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 60))
    Y = X @ rng.normal(size=(60, 2)) > 0
    network_result = evaluate.test_then_train(MBC(discriminative=False), X, Y)
    ensemble_result = evaluate.test_then_train(MBC(discriminative=True), X, Y)
    assert ensemble_result.mean_accuracy > network_result.mean_accuracy + 0.1


def summarize_drift_events(model):
    return [(event.row, event.changes, event.arcs_added) for event in model.drifts]


def test_ensemble_changes_neither_structure_nor_drift_events():
    X, Y = datasets.DriftingStream(concepts=2, length=2000, seed=1).columns()
    network_model = MBC(learners.Hiton(max_bridged=0), discriminative=False)
    ensemble_model = MBC(learners.Hiton(max_bridged=0), discriminative=True)
    network_model.learn_many(X, Y)
    ensemble_model.learn_many(X, Y)
    assert ensemble_model.network.arcs == network_model.network.arcs
    assert summarize_drift_events(ensemble_model) == summarize_drift_events(network_model) != []
