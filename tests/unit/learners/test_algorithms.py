"""The properties that are specific to each learner's algorithm."""

import functools
import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import normalized_mutual_info_score

from mbc_stream import MBC, evaluate, learners
from mbc_stream.learners.cfs import compute_symmetric_uncertainty
from tests.unit.learners.oracles import (
    compute_score,
    get_subgraph_arcs,
    iter_forests,
    learn_network,
    list_subsets,
    sample_frames,
)

SEEDS = pytest.mark.parametrize("seed", range(4))


def make_scorer(X, Y, score_name):
    return functools.cache(functools.partial(compute_score, X.join(Y), score_name=score_name))


def compute_total_score(network, get_score):
    return sum(get_score(child, parents) for child, parents in network.parents.items())


def add_noise(values, noise_rate, rng):
    return np.where(rng.random(len(values)) < noise_rate, rng.permutation(values), values)


def compute_global_accuracy(model, X, Y):
    return evaluate.score(model, X, Y)["global_accuracy"]


@SEEDS
def test_tree_tree_finds_optimal_trees_for_its_bridge(seed):
    X, Y = sample_frames(seed)
    network = learn_network(learners.TreeTree(), X, Y)
    get_score = make_scorer(X, Y, "bic")
    bridge = {name: tuple(parent for parent in network.parents[name] if parent in Y and name in X) for name in [*X, *Y]}

    def compute_gain(arcs):
        return sum(
            get_score(child, (*bridge[child], parent)) - get_score(child, bridge[child]) for parent, child in arcs
        )

    for nodes in (list(Y), [name for name in X if bridge[name]]):
        best = max(compute_gain(arcs) for arcs in iter_forests(nodes) if len(arcs) == len(nodes) - 1)
        assert compute_gain(get_subgraph_arcs(network, nodes)) == pytest.approx(best)


@SEEDS
def test_forest_empty_finds_the_optimal_graph_of_its_family(seed):
    X, Y = sample_frames(seed)
    network = learn_network(learners.ForestEmpty(), X, Y)
    get_score = make_scorer(X, Y, "bdeu")
    best = max(sum(get_score(child, (parent,)) for parent, child in arcs) for arcs in iter_forests(list(Y)))
    best += sum(max(get_score(feature, parents) for parents in list_subsets(Y, 3)) for feature in X)
    assert compute_total_score(network, get_score) == pytest.approx(best)


@SEEDS
def test_branch_and_bound_finds_the_best_bridge_within_the_treewidth(seed):
    X, Y = sample_frames(seed, features=3)
    model = MBC(learners.BranchAndBound(max_treewidth=1, feature_forest=False), discriminative=False).fit(X, Y)
    network = model.network
    get_score = make_scorer(X, Y, "bdeu")

    def is_tractable(bridge):
        return not nx.cycle_basis(nx.Graph(get_subgraph_arcs(network, Y) + [pair for pair in bridge if len(pair) == 2]))

    bridges = filter(is_tractable, itertools.product(list_subsets(Y, 2), repeat=3))
    best = max(sum(map(get_score, X, bridge)) for bridge in bridges)
    assert sum(get_score(feature, network.parents[feature]) for feature in X) == pytest.approx(best)
    assert model.findings == {"is_optimal": True}


@pytest.mark.parametrize("bound", [1, 2])
def test_treewidth_and_component_limits_are_respected(bound):
    X, Y = sample_frames(0, 8, 60, 4000, class_values=2)
    assert learn_network(learners.OrderSearch(), X, Y).treewidth > 2
    assert learn_network(learners.OrderSearch(max_treewidth=bound), X, Y).treewidth == bound
    assert learn_network(learners.BranchAndBound(max_treewidth=bound), X, Y).treewidth == bound
    assert max(map(len, learn_network(learners.OrderSearch(max_component=bound + 1), X, Y).components)) == bound + 1
    assert len(learn_network(learners.Decomposable(min_components=bound + 4), X, Y).components) >= bound + 4


@functools.cache
def compute_learned_bic(learner_text, seed):
    """Return the BIC of the network that the learner `learner_text` finds."""
    X, Y = sample_frames(seed, 6, 12, 3000)
    return compute_total_score(learn_network(learners.named(learner_text), X, Y), make_scorer(X, Y, "bic"))


@pytest.mark.parametrize(
    ("longer_search", "shorter_search"),
    [
        ("order-search", "order-search:restarts=0"),
        ("order-search:restarts=0", "order-search:restarts=0,patience=1"),
        ("order-search:restarts=0", "order-search:restarts=0,tabu=1"),
        ("hill-climb", "hill-climb:restarts=0"),
    ],
    ids=["random orders", "patience", "tabu list", "local restarts"],
)
def test_longer_search_never_lowers_bic_and_escapes_a_local_optimum(longer_search, shorter_search):
    gains = [compute_learned_bic(longer_search, seed) - compute_learned_bic(shorter_search, seed) for seed in range(4)]
    assert min(gains) >= -1e-6
    assert max(gains) > 50


@SEEDS
def test_hill_climb_ends_in_a_local_optimum(seed):
    X, Y = sample_frames(seed, 3, 4)
    network = learn_network(learners.HillClimb(), X, Y)
    get_score = make_scorer(X, Y, "bic")
    for parent, child in [*itertools.permutations(Y, 2), *itertools.product(Y, X), *itertools.permutations(X, 2)]:
        parents = network.parents[child]
        if nx.is_directed_acyclic_graph(nx.DiGraph(set(network.arcs) ^ {(parent, child)})):
            assert get_score(child, tuple(set(parents) ^ {parent})) <= get_score(child, parents) + 1e-5


@pytest.mark.parametrize("learner", [learners.Polytrees(), learners.FilterThenWrapper()])
def test_polytree_recovers_a_collider(learner):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 2, (2, 3000))
    both = add_noise(a + b, 0.2, rng)
    Y = pd.DataFrame({"a": a, "b": b, "both": both, "echo": add_noise(both, 0.3, rng)})
    assert set(learn_network(learner, Y[[]], Y).arcs) == {("a", "both"), ("b", "both"), ("both", "echo")}


@pytest.mark.parametrize("learner", [learners.KDependence, learners.PValues, learners.DependenceCoefficients])
@pytest.mark.parametrize("k", [0, 1, 2])
def test_k_bounds_the_parents_within_each_subgraph(learner, k):
    X, Y = sample_frames(1, 6, 12, 5000)
    network = learn_network(learner(k=k), X, Y)
    bounded_subgraphs = [X] if learner is learners.PValues else [X, Y]
    for nodes in bounded_subgraphs:
        assert max(sum(parent in nodes for parent in network.parents[name]) for name in nodes) == k


def test_dependence_coefficients_omit_a_conditionally_independent_pair():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 3, 4000)
    b = add_noise(a, 0.3, rng)
    Y = pd.DataFrame({"a": a, "b": b, "c": add_noise(b, 0.3, rng)})
    arcs = learn_network(learners.DependenceCoefficients(), Y[[]], Y).arcs
    assert {frozenset(arc) for arc in arcs} == {frozenset("ab"), frozenset("bc")}
    assert len(learn_network(learners.PValues(), Y[[]], Y).arcs) == 3


@pytest.mark.parametrize("learner", [learners.Wrapper(), learners.Hybrid()])
def test_wrapper_omits_an_arc_that_improves_fit_but_not_accuracy(learner):
    rng = np.random.default_rng(0)
    c = rng.integers(0, 2, 2000)
    X = pd.DataFrame({"exact": c, "hint": add_noise(c, 0.5, rng)}).astype(str)
    Y = pd.DataFrame({"c": c})
    assert ("c", "hint") in learn_network(learners.Filter(), X, Y).arcs
    assert [arc for arc in learn_network(learner, X, Y).arcs if "c" in arc] == [("c", "exact")]


def test_em_improves_accuracy_with_unlabelled_rows():
    gains = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        Y = pd.DataFrame(rng.choice(["p", "q", "r"], (3000, 2)), columns=["a", "b"])
        X = pd.DataFrame({f"{name}{i}": add_noise(Y[name].to_numpy(), 0.55, rng) for name in Y for i in range(8)})
        sparse_labels = Y[:2000].where(np.tile(np.arange(2000)[:, None] < 40, 2))
        with_em = MBC(learners.PValues(em_rounds=2), discriminative=False).fit(X[:2000], sparse_labels)
        without_em = MBC(learners.PValues(em_rounds=0), discriminative=False).fit(X[:2000], sparse_labels)
        gains.append(
            compute_global_accuracy(with_em, X[2000:], Y[2000:])
            - compute_global_accuracy(without_em, X[2000:], Y[2000:])
        )
    assert min(gains) > 0.05


def test_unreliable_annotators_get_lower_weights():
    X, Y = sample_frames(0, 3, 12, 3000)
    rng = np.random.default_rng(0)
    votes = [Y[:1500].apply(add_noise, args=(noise_rate, rng)) for noise_rate in (0.1, 0.9, 1.0)]
    votes[1] = votes[1].mask(rng.random((1500, 3)) < 0.3)
    crowd = MBC(learners.Crowd(), discriminative=False).fit(X[:1500], votes)
    for name in Y:
        good, *bad = (weights[name] for weights in crowd.findings["weights"])
        assert good > max(bad) + 0.2
    majority = MBC(learners.Crowd(em_rounds=0), discriminative=False).fit(X[:1500], votes)
    assert (
        compute_global_accuracy(crowd, X[1500:], Y[1500:])
        > compute_global_accuracy(majority, X[1500:], Y[1500:]) + 0.02
    )
    with pytest.raises(ValueError, match="Pad them to one length"):
        crowd.fit(X[:1500], [votes[0], votes[1][:9]])


def test_no_pareto_member_dominates_another():
    X, Y = sample_frames(2)
    model = MBC(learners.Pareto(population=12, generations=4), discriminative=False).fit(X, Y)
    members = model.findings["pareto"]
    assert len(members) > 1
    for a, b in itertools.permutations([np.array([*member["accuracies"].values()]) for member in members], 2):
        assert (a < b).any() or (a == b).all()
    assert sorted(model.arcs) in [sorted(member["arcs"]) for member in members]


def test_superparents_take_the_geometric_mean_of_their_networks():
    X, Y = sample_frames(0, 3)
    model = MBC(learners.Superparents(), discriminative=False).fit(X, Y)
    x = X.iloc[0].to_dict()
    bridge = [(parent, child) for parent, child in model.arcs if child in X]
    stars = [bridge + [(root, other) for other in Y if other != root] for root in Y]
    members = [MBC(learners.Filter(required=arcs, time_budget=0), discriminative=False).fit(X, Y) for arcs in stars]
    vectors = [dict(zip(Y, values, strict=True)) for values in itertools.product(*(model.classes[name] for name in Y))]
    means = np.array([stats.gmean([member.probability_one(x, y) for member in members]) for y in vectors])
    assert [model.probability_one(x, y) for y in vectors] == pytest.approx(means / means.sum(), abs=1e-5)


def test_mbc_tree_splits_on_the_feature_that_inverts_the_dependence():
    rng = np.random.default_rng(0)
    c = (rng.random(4000) < 0.5).astype(int)
    side = rng.integers(0, 2, 4000)
    X = pd.DataFrame({"side": side} | {f"x{i}": add_noise(c ^ side, 0.4, rng) for i in range(5)}).astype(str)
    Y = pd.DataFrame({"c": c})
    model = MBC(learners.MBCTree(max_parents=1), discriminative=False).fit(X[:3000], Y[:3000])
    assert model.findings["splits"][0] == "side"
    assert compute_global_accuracy(model, X[3000:], Y[3000:]) > 0.9
    assert model.predict_proba_one({"x0": "1", "x1": "1"})["c"][1] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("variant", ["union", "compound", "mean"])
def test_cfs_drops_noise_and_redundant_features(variant):
    rng = np.random.default_rng(0)
    Y = pd.DataFrame(rng.integers(0, 2, (2000, 2)), columns=["a", "b"])
    X = pd.DataFrame(
        {"of a": add_noise(Y.a, 0.1, rng), "of b": add_noise(Y.b, 0.1, rng), "noise": rng.integers(0, 2, 2000)}
    )
    X["copy"] = add_noise(X["of a"], 0.2, rng)
    assert set(learn_network(learners.CFS(variant=variant), X, Y).arcs) == set(itertools.product(Y, ["of a", "of b"]))
    assert compute_symmetric_uncertainty(*X[["of a", "copy"]].to_numpy().T) == pytest.approx(
        normalized_mutual_info_score(X["of a"], X["copy"])
    )


@SEEDS
def test_kolmogorov_smirnov_ranks_as_scipy_does(seed):
    rng = np.random.default_rng(seed)
    c = rng.integers(0, 2, 500)
    X = pd.DataFrame({f"x{i}": rng.normal(c * rng.random(), 1 + c * rng.random()) for i in range(12)})
    best = X.apply(lambda x: stats.ks_2samp(x[c == 0], x[c == 1]).statistic).nlargest(4).index
    network = learn_network(learners.KolmogorovSmirnov(features_per_class=4), X, {"c": c})
    assert network.markov_blanket("c") == set(best)


def test_genetic_pca_selects_the_informative_component():
    rng = np.random.default_rng(0)
    c = rng.integers(0, 2, 1500)
    common = rng.normal(0, 10, 1500)
    X = pd.DataFrame({f"x{i}": common + (-1) ** i * c + rng.normal(0, 0.7, 1500) for i in range(10)})
    Y = pd.DataFrame({"c": c})
    pca_model = MBC(learners.GeneticPCA(), discriminative=False).fit(X[:1000], Y[:1000])
    naive_bayes = MBC(learners.NaiveBayes(), discriminative=False).fit(X[:1000], Y[:1000])
    assert compute_global_accuracy(pca_model, X[1000:], Y[1000:]) > 0.95
    assert compute_global_accuracy(naive_bayes, X[1000:], Y[1000:]) < 0.6
