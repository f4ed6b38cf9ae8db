"""The predictions of the row kernel equal those of brute-force enumeration, within the clique limits."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC, datasets, learners
from mbc_stream.network import Structure
from tests.helpers import enumerate_posterior, run_prequential, train_model


def build_model(network, graphs, row_count=300, **options):
    """Return a model without the ensemble that has the arcs of `graphs`, and counts from rows of `network`."""
    X, Y = datasets.DriftingStream(network, concepts=1, length=row_count).columns()
    model = MBC(discriminative=False, **options).fit(X, Y)
    network_model = model._model_state.network_model
    names = network_model.training_data.schema.names
    parents = np.full((len(graphs), len(network_model.start_rows), 4), -1, np.int32)
    for graph_index, graph in enumerate(graphs):
        for child, parent_names in graph.items():
            parent_ids = [names.index(name) for name in parent_names]
            parents[graph_index, names.index(child), : len(parent_ids)] = parent_ids
    network_model.set_structure(Structure(parents, (1 / len(graphs),) * len(graphs)))
    return model


def get_max_clique_cells(model):
    return np.diff(model._model_state.network_model.junction_tree.clique_offsets).max()


def compute_marginals(network, joint):
    return {
        name: {value: sum(p for labels, p in joint.items() if labels[i] == value) for value in network.states[name]}
        for i, name in enumerate(network.classes)
    }


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 6), st.sampled_from([0, 0.3, 0.7]))
def test_inference_equals_enumeration_with_and_without_missing_features(seed, class_count, feature_count, missing_rate):
    true_network = datasets.random_network(class_count, feature_count, class_values=2 + seed % 2, seed=seed)
    rng = random.Random(seed)
    model = build_model(true_network, [true_network.parents], loss="zero_one")
    hamming_model = build_model(true_network, [true_network.parents], loss="hamming")
    network = model.network
    for _ in range(3):
        x = {name: rng.choice(network.states[name]) for name in network.features if rng.random() >= missing_rate}
        joint = enumerate_posterior(network, x)
        assert joint[tuple(model.predict_one(x).values())] == pytest.approx(max(joint.values()), rel=1e-9)
        for name, expected in compute_marginals(network, joint).items():
            assert model.predict_proba_one(x)[name] == pytest.approx(expected, abs=1e-10)
            assert expected[hamming_model.predict_one(x)[name]] == pytest.approx(max(expected.values()))


def test_several_graphs_multiply_their_factors():
    true_network = datasets.random_network(3, 4, seed=5)
    graphs = [true_network.parents, {name: ["c0"] for name in true_network.features}]
    x = dict.fromkeys(true_network.features, "v0")
    first, second = (enumerate_posterior(build_model(true_network, [graph]).network, x) for graph in graphs)
    joint = {labels: np.sqrt(first[labels] * second[labels]) for labels in first}
    model = build_model(true_network, graphs)
    for name, expected in compute_marginals(
        model.network, {v: p / sum(joint.values()) for v, p in joint.items()}
    ).items():
        assert model.predict_proba_one(x)[name] == pytest.approx(expected)


def test_missing_feature_that_couples_too_many_classes_falls_back_to_pooled_tables():
    true_network = datasets.random_network(12, 13, class_values=2, seed=1)
    independent_graph = {f"x{i}": [f"c{i}"] for i in range(12)}
    coupled_graph = {name: [*parents, "x12"] for name, parents in independent_graph.items()}
    x = dict.fromkeys(independent_graph, "v1")
    result, expected = (
        build_model(true_network, [graph], row_count=3000).predict_proba_one(x)
        for graph in (coupled_graph, independent_graph)
    )
    for name in true_network.classes:
        assert result[name] == pytest.approx(expected[name], abs=0.01)


def test_cliques_of_174_classes_stay_within_max_clique():
    rows = list(
        datasets.DriftingStream(datasets.random_network(174, 60, class_values=2, seed=0), concepts=1, length=600)
    )
    model = MBC()
    assert len(run_prequential(model, rows)[-1]) == 174
    assert len(model.network.arcs) > 50
    assert get_max_clique_cells(model) <= 2 ** learners.Hiton().max_clique


def test_cliques_stay_within_max_clique_cells_when_class_values_are_added():
    rng = random.Random(0)
    values = [rng.randrange(3 if i < 500 else 40) for i in range(1200)]
    model = train_model(
        (({}, {"a": value, "b": value}) for value in values), learner=learners.Hiton(max_clique_cells=100)
    )
    assert get_max_clique_cells(model) <= 100
