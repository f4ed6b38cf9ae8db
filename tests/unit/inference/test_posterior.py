"""Posterior queries match brute-force enumeration and pyAgrum."""

import itertools
import math

import numpy as np
import pandas as pd
import pyagrum
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC, Network, datasets, read_bif, write_bif
from tests.helpers import (
    enumerate_posterior,
    make_ticket_rows,
    run_prequential,
    serialize_learned_state,
    serialize_model,
    to_columns,
    train_model,
)
from tests.unit.inference.oracles import compute_mass, condition_joint, make_random_query

# The arguments are seed, class_count, feature_count and missing_rate.
random_queries = given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 5), st.sampled_from([0, 0.4]))


def assert_queries_match(joint, model, x, labels):
    """Assert that each query of `model` for `x`, given `labels`, matches the distribution `joint` of its classes."""
    names = list(model.classes)
    expected = condition_joint(names, joint, labels)
    best = model.most_probable(x, 7, given=labels)
    assert [p for _, p in best] == pytest.approx(sorted(expected.values(), reverse=True)[:7])
    assert [p for _, p in best] == pytest.approx([expected[tuple(y.values())] for y, _ in best])
    assert len({tuple(y.values()) for y, _ in best}) == len(best)
    assert expected[tuple(model.predict_one(x, given=labels).values())] == pytest.approx(best[0][1])
    assert model.probability_one(x, labels) == pytest.approx(compute_mass(names, joint, labels))
    for name, marginal in model.predict_proba_one(x, given=labels).items():
        assert marginal == pytest.approx({value: compute_mass(names, expected, {name: value}) for value in marginal})
    posterior = model.posterior_one(x, given=labels)
    for subset in (names, names[::-2], names[:1]):
        cells = itertools.product(*(model.classes[name] for name in subset))
        table = np.array([compute_mass(names, expected, dict(zip(subset, cell, strict=True))) for cell in cells])
        assert posterior.table(subset).ravel() == pytest.approx(table)
        assert posterior.compute_sum_of_squares(subset) == pytest.approx((table**2).sum())


@random_queries
def test_queries_on_a_given_network_equal_enumeration(seed, class_count, feature_count, missing_rate):
    network, x, labels = make_random_query(seed, class_count, feature_count, missing_rate)
    assert_queries_match(enumerate_posterior(network, x), MBC(network=network), x, labels)


@pytest.mark.parametrize("seed", range(6))
def test_queries_with_the_ensemble_agree_with_each_other_and_with_the_row_kernel(seed):
    network, x, labels = make_random_query(seed, 4, 5, 0.4)
    model = MBC().fit(*network.sample(250, seed))  # too few rows for any voter to be disabled
    vectors = itertools.product(*model.classes.values())
    joint = {vector: model.probability_one(x, dict(zip(model.classes, vector, strict=True))) for vector in vectors}
    assert sum(joint.values()) == pytest.approx(1)
    assert model.posterior_one(x).mixture.candidate_count > 0 or not x
    assert model.forecast_one(x).probability == pytest.approx(max(joint.values()))
    for given_labels in ({}, labels):
        assert_queries_match(joint, model, x, given_labels)


@random_queries
def test_log_likelihood_marginalizes_missing_values(seed, class_count, feature_count, missing_rate):
    network, x, labels = make_random_query(seed, class_count, feature_count, missing_rate)
    row = x | labels
    possible_states = [
        [states.index(row[name])] if name in row else range(len(states)) for name, states in network.states.items()
    ]
    total = 0
    for combination in itertools.product(*possible_states):
        states = dict(zip(network.states, combination, strict=True))
        product = 1
        for name, table in network.tables.items():
            product *= table[tuple(states[member] for member in (*network.parents[name], name))]
        total += product
    assert MBC(network=network).log_likelihood_one(x, labels) == pytest.approx(math.log(total), abs=1e-9)


@pytest.mark.parametrize("extension", ["bif", "xmlbif"])
@pytest.mark.parametrize("seed", range(4))
def test_queries_on_a_network_from_a_file_match_pyagrum(tmp_path, seed, extension):
    network, x, labels = make_random_query(seed, 5, 10, 0)
    path = tmp_path / f"n.{extension}"
    write_bif(network, path)
    model = MBC(network=read_bif(path))
    bayes_net = pyagrum.BayesNet()
    if extension == "bif":
        bayes_net.loadBIF(str(path))
    else:
        bayes_net.loadBIFXML(str(path))
    propagation = pyagrum.LazyPropagation(bayes_net)
    propagation.setEvidence(x | labels)
    assert model.predict_one(x, given=labels).items() <= propagation.mpe().todict(withLabels=True).items()
    del x["x0"], x["x3"]
    propagation = pyagrum.LazyPropagation(bayes_net)
    propagation.setEvidence(x | labels)
    assert model.log_likelihood_one(x, labels) == pytest.approx(math.log(propagation.evidenceProbability()), rel=1e-5)
    for name, marginal in model.predict_proba_one(x, given=labels).items():
        assert list(marginal.values()) == pytest.approx(propagation.posterior(name).tolist(), abs=1e-5)


def test_joint_queries_on_174_classes_are_tractable_or_rejected():
    network = datasets.random_network(174, 60, class_values=2, seed=0)
    model = MBC().fit(*network.sample(500, 0))
    x, y = next(iter(datasets.DriftingStream(network)))
    posterior = model.posterior_one(x)
    best, probability = posterior.most_probable(5)[0]
    assert best == model.predict_one(x)
    assert probability**2 <= posterior.compute_sum_of_squares(list(y)) <= probability
    largest_component = sorted(max(posterior.components, key=len))
    pair = {name: model.classes[name][0] for name in largest_component[:2]}
    assert len(largest_component) > 20
    assert posterior.table(largest_component[:2])[0, 0] == pytest.approx(posterior.probability(pair))
    with pytest.raises(ValueError, match="by component"):
        posterior.table()


def test_queries_do_not_change_the_model_and_learning_does_not_change_a_posterior():
    model = train_model(make_ticket_rows(200))
    x, y = make_ticket_rows(1, seed=5)[0]
    before = serialize_model(model)
    posterior = model.posterior_one(x)
    expected = model.probability_one(x, y)
    model.explain_one(x)
    model.log_likelihood_one({}, y)
    model.most_probable(x)
    assert serialize_model(model) == before
    run_prequential(model, [(x, {"queue": "sales", "new": 1})] * 60)
    assert posterior.probability(y) == expected != model.probability_one(x, y)


@pytest.mark.parametrize("is_uniform", [False, True])
def test_most_probable_lists_each_vector_once_even_with_ties(is_uniform):
    network, x, _ = make_random_query(1, 5, 3, 0)
    if is_uniform:
        tables = {name: np.full_like(table, 1 / table.shape[-1]) for name, table in network.tables.items()}
        network = Network.from_arcs(classes=network.classes, states=network.states, arcs=network.arcs, tables=tables)
    joint = enumerate_posterior(network, x)
    ranked = MBC(network=network).most_probable(x, 10_000)
    assert {tuple(y.values()): p for y, p in ranked} == pytest.approx(joint)
    assert [p for _, p in ranked] == pytest.approx(sorted(joint.values(), reverse=True))


@pytest.mark.parametrize("seed", range(4))
def test_conditioning_in_two_steps_equals_conditioning_in_one(seed):
    network, x, _ = make_random_query(seed, 4, 5, 0.4)
    model = MBC().fit(*network.sample(300, seed))
    direct = model.posterior_one(x, given={"c0": "v1", "c2": "v0"})
    chained = model.posterior_one(x, given={"c0": "v1"}).given({"c2": "v0"})
    assert chained.table() == pytest.approx(direct.table())
    assert chained.flat_marginals == pytest.approx(direct.flat_marginals)
    assert [y for y, _ in chained.most_probable(99)] == [y for y, _ in direct.most_probable(99)]
    assert chained.probability({"c0": "v0"}) == 0
    with pytest.raises(ValueError, match="contradicts"):
        chained.given({"c0": "v0"})


@pytest.mark.parametrize("loss", ["zero_one", "hamming", {"c1": {"v0": {"v1": 5}}}], ids=str)
def test_given_labels_affect_neither_the_next_prediction_nor_learning(loss):
    queried_model, control_model = MBC(loss=loss), MBC(loss=loss)
    for x, y in datasets.DriftingStream(concepts=1, length=200):
        queried_model.predict_one(x, given={"c0": y["c0"]})
        assert queried_model.forecast_one(x) == control_model.forecast_one(x)
        queried_model.predict_one(x, given={"c2": "v0"})
        queried_model.learn_one(x, y)
        control_model.learn_one(x, y)
    assert serialize_learned_state(queried_model) == serialize_learned_state(control_model)


def test_unseen_value_has_probability_zero_unless_it_is_given():
    model = train_model(make_ticket_rows(200))
    x = {"topic": "crash", "minutes": 90}
    assert model.predict_one(x, given={"queue": "sales", "urgent": None}) == {"queue": "sales", "urgent": True}
    assert model.predict_proba_one(x, given={"queue": "sales"})["queue"]["sales"] == 1
    assert model.predict_many([x], given=[{"queue": "sales"}]) == [{"queue": "sales", "urgent": True}]
    assert model.probability_one(x, {"queue": "sales"}) == 0
    assert model.log_likelihood_one(x, {"queue": "sales"}) == -math.inf
    with pytest.raises(ValueError, match="no class 'quue'"):
        model.predict_one(x, given={"quue": "billing"})


def test_model_without_classes_returns_empty_results():
    x = {"topic": "crash", "minutes": 90}
    assert MBC().most_probable(x) == []
    assert MBC().explain_one(x) == {}
    assert MBC().predict_one(x, given={"a": 1}) == {}


@pytest.mark.parametrize("loss", ["zero_one", {"c1": {"v0": {"v1": 5}}, ("c2", "c0"): {}}], ids=["plain", "costs"])
def test_batch_queries_with_partial_labels_match_single_row_queries(loss):
    rows = list(datasets.DriftingStream(concepts=1, length=330))
    model = train_model(rows[:300], loss=loss)
    X, Y = map(pd.DataFrame, to_columns(rows[300:]))
    Y = Y.mask(np.random.default_rng(0).random(Y.shape) < 0.5)
    Y.loc[3, "c4"] = "unseen"
    posteriors = model.posterior_many(X, given=Y)
    predicted = model.predict_many(X, given=Y)
    marginals = model.predict_proba_many(X, given=Y)
    for i, (x, _) in enumerate(rows[300:]):
        given_labels = Y.iloc[i].dropna().to_dict()
        assert predicted.iloc[i].to_dict() == model.predict_one(x, given=given_labels)
        assert marginals["c2"].iloc[i].to_dict() == pytest.approx(model.predict_proba_one(x, given=given_labels)["c2"])
        assert posteriors[i].marginals["c4"] == pytest.approx(model.predict_proba_one(x, given=given_labels)["c4"])
    assert marginals["c4"].iloc[3].sum() == 0


def test_given_accepts_an_array():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = MBC().fit(X, (X > 0).astype(int))
    assert (model.predict_many(X, given=(X < 0).astype(int)) == (X < 0)).all()
