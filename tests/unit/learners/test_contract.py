"""The contract that every built-in learner fulfils."""

import dataclasses
import functools
import io
import logging
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from mbc_stream import MBC, datasets, learners
from mbc_stream.learners.base import GraphLearner
from tests.helpers import compute_accuracy, make_ticket_rows, run_prequential, serialize_model, to_columns

QUICK_OPTIONS = {"population": 6, "generations": 2}
TREE = {"tree"}
FOREST = {"empty", "tree", "forest"}
ANY = FOREST | {"polytree", "DAG"}
FAMILIES = {  # the allowed types of the class subgraph and of the feature subgraph
    **dict.fromkeys(("naive-bayes", "cfs", "genetic-pca"), ({"empty"}, {"empty"})),
    **dict.fromkeys(("tree-tree", "k-dependence"), (TREE, TREE)),
    **dict.fromkeys(("polytrees", "filter-then-wrapper"), (TREE | {"polytree"}, TREE | {"polytree"})),
    "superparents": (TREE, {"empty"}),
    "forest-empty": (FOREST, {"empty"}),
    "kolmogorov-smirnov": (ANY, {"empty"}),
    "branch-and-bound": (FOREST, FOREST),
    **dict.fromkeys(("gaussian-decomposable", "p-values"), (ANY, FOREST)),
}
pytestmark = pytest.mark.parametrize("name", learners.NAMES)


def make_learner(name, **options):
    option_names = {field.name for field in dataclasses.fields(learners.NAMES[name])}
    quick_options = {key: value for key, value in QUICK_OPTIONS.items() if key in option_names}
    return learners.named(name, **(quick_options | options))


def make_mixed_frames(row_count, seed):
    """Return rows of a random network with added class-dependent numeric features, and 2% missing values."""
    rng = np.random.default_rng(seed)
    X, Y = map(pd.DataFrame, datasets.random_network(4, 7, seed=3).sample(row_count, seed))
    for i, name in enumerate(Y):
        X[f"n{i}"] = Y[name].str[1].astype(int) + rng.normal(0, 0.8, row_count)
    return X.mask(rng.random(X.shape) < 0.02), Y


X, Y = make_mixed_frames(900, 1)
X_TEST, Y_TEST = make_mixed_frames(500, 2)


@functools.cache
def get_fitted_model(name):
    return MBC(make_learner(name), discriminative=False).fit(X, Y)


def test_learned_network_is_a_legal_mbc_of_the_documented_family(name):
    network = get_fitted_model(name).network
    assert nx.is_directed_acyclic_graph(nx.DiGraph(network.arcs))
    assert all(parent in Y for parent, child in network.arcs if child in Y)
    for subgraph_type, allowed_types in zip(network.family.split("-"), FAMILIES.get(name, (ANY, ANY)), strict=True):
        assert subgraph_type in allowed_types


def test_attributes_equal_options_and_module_matches_registry_name(name):
    assert vars(make_learner(name)) == make_learner(name).get_params()
    assert learners.NAMES[name].__module__ == "mbc_stream.learners." + name.replace("-", "_")


def test_same_seed_gives_same_model(name):
    refitted = get_fitted_model(name).clone().fit(X, Y)
    assert refitted.arcs == get_fitted_model(name).arcs
    assert refitted.predict_proba_many(X_TEST)["c0"].equals(get_fitted_model(name).predict_proba_many(X_TEST)["c0"])


def test_network_beats_the_majority_baseline(name):
    is_correct = (get_fitted_model(name).predict_many(X_TEST) == Y_TEST).to_numpy()
    assert is_correct.all(axis=1).mean() > Y_TEST.value_counts(normalize=True).max() + 0.1
    assert is_correct.mean() > (Y.mode().iloc[0] == Y_TEST).to_numpy().mean() + 0.1


def test_restored_model_continues_like_the_original(name):
    model = MBC(make_learner(name), window=300).fit(X[:250], Y[:250])
    rows = list(zip(X_TEST.to_dict("records"), Y_TEST.to_dict("records"), strict=True))[:300]
    copies = [MBC.load(io.BytesIO(serialize_model(model))), pickle.loads(pickle.dumps(model))]
    predictions = run_prequential(model, rows)
    for copy in copies:
        assert run_prequential(copy, rows) == predictions
        assert (copy.arcs, copy.findings, repr(copy.learner)) == (model.arcs, model.findings, repr(model.learner))


def test_fitted_model_adapts_to_drift(name):
    model = MBC(make_learner(name), discriminative=False).fit(*to_columns(make_ticket_rows(600)))
    rows = [(x, y | {"queue": "billing" if x["flag"] else "support"}) for x, y in make_ticket_rows(900, seed=1)]
    predictions = run_prequential(model, rows)
    assert model.drifts
    is_correct = [prediction["queue"] == y["queue"] for prediction, (_, y) in zip(predictions, rows, strict=True)]
    assert np.mean(is_correct[-200:]) > 0.95


def test_network_learns_a_stream_from_a_cold_start(name):
    rows = make_ticket_rows(500)
    model = MBC(make_learner(name), discriminative=False)
    assert compute_accuracy(run_prequential(model, rows)[-200:], rows[-200:]) > 0.85


def test_required_arcs_are_present_and_forbidden_arcs_are_absent(name):
    learned_arcs = [(parent, child) for parent, child in get_fitted_model(name).arcs if child in X or child in Y]
    forbidden = learned_arcs[::2]
    required = [arc for arc in [("c3", "c0"), ("x5", "x1"), ("c1", "n3")] if arc not in forbidden]
    model = MBC(make_learner(name, required=required, forbidden=forbidden), discriminative=False).fit(X, Y)
    assert set(required) <= set(model.arcs)
    assert set(forbidden).isdisjoint(model.arcs)


def test_size_limits_are_respected_or_reported_as_infeasible(name):
    model = MBC(make_learner(name, max_clique=2, max_table=30), discriminative=False)
    if name in ("naive-bayes", "cfs", "genetic-pca", "superparents"):
        with pytest.raises(ValueError, match=r"joins all classes.*max_clique"):
            model.fit(X, Y)
        return
    network = model.fit(X, Y).network
    assert nx.is_forest(network.pruned_graph)
    assert max(table.size for node, table in network.tables.items() if network.parents[node]) <= 30
    with pytest.raises(ValueError, match="required arcs"):
        MBC(make_learner(name, max_clique=2, required=[("c0", "x0"), ("c1", "x0"), ("c2", "x0")])).fit(X, Y)


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (X[:1], Y[:1]),
        (X[:5], Y[:5]),
        (X[[]], Y),
        (X[["n0"]], Y[["c0"]]),
        (X.assign(n0=1.0, n1=np.nan, n2=1e300, x0="same"), Y.assign(c0="same")),
        (X[:300], Y[:300].mask(np.eye(4, dtype=bool)[np.arange(300) % 4])),
        (X[:300], Y[:300].mask(np.arange(1200).reshape(-1, 4) > 7)),
    ],
    ids=[
        "one row",
        "five rows",
        "no features",
        "one of each",
        "constants",
        "no complete label vector",
        "two labelled rows",
    ],
)
def test_degenerate_data_gives_normalized_probabilities(name, features, labels):
    model = MBC(make_learner(name)).fit(features, labels)
    for probabilities in model.predict_proba_many(features).values():
        assert probabilities.sum(axis=1).to_numpy() == pytest.approx(1)


def test_zero_time_budget_stops_the_search_and_progress_is_logged(name, caplog):
    if not issubclass(learners.NAMES[name], GraphLearner):
        pytest.skip("The learner has no time_budget option.")
    with caplog.at_level(logging.INFO, "mbc_stream.learners"):
        model = MBC(make_learner(name, time_budget=0), discriminative=False).fit(X, Y)
    assert learners.NAMES[name].__name__ in caplog.text
    assert set(model.predict_many(X_TEST)) == set(Y)
    if name in ("filter", "wrapper", "hybrid", "hill-climb", "order-search", "decomposable", "crowd"):
        assert not model.arcs


def test_zero_stream_budget_still_gives_an_accurate_network(name):
    if not issubclass(learners.NAMES[name], GraphLearner):
        pytest.skip("The learner has no stream_budget option.")
    rows = make_ticket_rows(300)
    model = MBC(make_learner(name, stream_budget=0), discriminative=False)
    assert compute_accuracy(run_prequential(model, rows)[-100:], rows[-100:]) > 0.8
