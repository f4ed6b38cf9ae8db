"""A decision tree with networks as leaves."""

from __future__ import annotations

import collections
import functools
from typing import NamedTuple

import numpy as np

from ..network import Structure
from ..search.arcs import among, between, get_scope_edges, to_arc_array
from ..search.graph import Graph
from ..search.holdout import Fold, Holdout, make_folds
from ..search.parallel import parallel_map
from .base import WrapperLearner, options


class _Leaf(NamedTuple):
    network_index: int
    fold: Fold
    depth: int


class _Branch(NamedTuple):
    feature: int
    state: int
    fold: Fold
    network: Graph


@options
class MBCTree(WrapperLearner):
    """A decision tree on the features, with a network learned by a wrapper in each leaf.

    A quarter of the rows are held out to choose the splits. The candidate features are compared using filter networks,
    which BIC learns quickly. Only the branches of the best feature get wrappers, which start from such networks.

    A row uses the network above a split if the split feature is missing or its state has no branch. The limits apply to
    all networks together. `model.network` is the root's network, and `model.findings["splits"]` lists the split
    features.

    Parameters
    ----------
    max_depth
        The maximum number of splits on the path to a leaf.
    max_splits
        The number of most relevant features that are candidates for a split.
    min_rows
        The minimum number of training rows in a branch.
    min_gain
        The minimum improvement of the measure on the held-out rows that a split requires.

    Examples
    --------
    >>> import numpy as np
    >>> from mbc_stream import MBC, learners
    >>> rng = np.random.default_rng(0)
    >>> label, is_inverted = rng.random((2, 1000)) < 0.5
    >>> X = {"is_inverted": is_inverted, "signal": label ^ is_inverted}

    Neither feature predicts the class alone. After a split on either, the other does.

    >>> model = MBC(learners.MBCTree(), discriminative=False).fit(X, {"c": label})
    >>> len(model.findings["splits"])
    1
    >>> model.predict_one({"is_inverted": True, "signal": False})
    {'c': True}

    References
    ----------
    Gil-Begue, Larrañaga and Bielza (2018). Multi-dimensional Bayesian network classifier trees. 19th International
    Conference on Intelligent Data Engineering and Automated Learning.
    """

    max_depth: int = 2
    max_splits: int = 16
    min_rows: int = 100
    min_gain: float = 0.01

    def grow(self, graph: Graph) -> Structure:
        fold = make_folds(graph.sample, self.seed)[0]
        networks = [self._learn_wrapper_network(graph, fold, [])]
        gates = []
        leaves = collections.deque([_Leaf(0, fold, 0)])
        while leaves:
            leaf = leaves.popleft()
            if leaf.depth == self.max_depth or not graph.budget.has_budget_left("%d networks", len(networks)):
                continue
            for branch in self._split_leaf(graph, leaf, networks):
                leaves.append(_Leaf(len(networks), branch.fold, leaf.depth + 1))
                networks.append(branch.network)
                gates.append((leaf.network_index, branch.feature, branch.state))

        splits = list(dict.fromkeys(graph.sample.names[feature] for _, feature, _ in gates))
        parents = np.array([network.search_state.parents for network in networks], np.int32)
        return Structure(parents, (1.0,) * len(networks), tuple(gates), findings={"splits": splits})

    def _split_leaf(self, graph: Graph, leaf: _Leaf, networks: list[Graph]) -> list[_Branch]:
        """Return the branches of the best split of `leaf`, or an empty list if it does not exceed `min_gain`."""
        leaf_network = networks[leaf.network_index]
        feature = self._find_split_feature(graph, leaf.fold, leaf_network.features[: self.max_splits])
        if feature is None:
            return []
        branches: list[_Branch] = []
        for state, fold in self._partition_rows(graph, leaf.fold, feature).items():
            other_networks = networks + [branch.network for branch in branches]
            branches.append(_Branch(feature, state, fold, self._learn_wrapper_network(graph, fold, other_networks)))

        score_after = sum(self._compute_total_score(branch.network, branch.fold) for branch in branches)
        score_before = sum(
            self._compute_total_score(leaf_network, Fold(leaf.fold.train, branch.fold.test)) for branch in branches
        )
        return branches if score_after - score_before > self.min_gain * len(leaf.fold.test) else []

    def _find_split_feature(self, graph: Graph, fold: Fold, features: list[int]) -> int | None:
        scores = parallel_map(functools.partial(self._score_split, graph, fold), features, graph.n_jobs)
        if max(scores, default=-np.inf) == -np.inf:
            return None
        return features[int(np.argmax(scores))]

    def _score_split(self, graph: Graph, fold: Fold, feature: int) -> float:
        """Return the measure after splitting `fold` on `feature`, or -inf if there are fewer than two branches."""
        branch_folds = self._partition_rows(graph, fold, feature).values()
        if len(branch_folds) < 2 or not graph.budget.has_work_left:
            return -np.inf
        total_score = sum(
            self._compute_total_score(self._learn_filter_network(graph, branch_fold, []), branch_fold)
            for branch_fold in branch_folds
        )
        return total_score / sum(len(branch_fold.test) for branch_fold in branch_folds)

    def _partition_rows(self, graph: Graph, fold: Fold, feature: int) -> dict[int, Fold]:
        """Split `fold` by the states of `feature`, keeping the states that have enough rows for a branch."""
        states = graph.sample.states[feature]
        branch_folds = {}
        for state in range(graph.sample.size[feature]):
            train = fold.train[states[fold.train] == state]
            test = fold.test[states[fold.test] == state]
            if self.min_rows <= len(train) < len(fold.train) and len(test) > 0:
                branch_folds[state] = Fold(train, test)
        return branch_folds

    def _learn_filter_network(self, graph: Graph, fold: Fold, other_networks: list[Graph]) -> Graph:
        """Learn a class subgraph and a bridge by BIC on `fold`, sharing the clique limits with `other_networks`."""
        network = graph.create_empty(graph.sample.select_rows(fold.train))
        edges = get_scope_edges(scope for other in other_networks for scope in other.scopes)
        network.search_state.extra_edges = graph.sample.position[to_arc_array(list(edges))]
        network.search_state.is_pruned_graph_stale = True
        bridge = between(network.classes, network.features[: 4 * self.max_candidates])
        network.climb(np.vstack([among(network.classes), bridge]))
        return network

    def _learn_wrapper_network(self, graph: Graph, fold: Fold, other_networks: list[Graph]) -> Graph:
        """Learn a filter network on `fold`, add feature arcs, and refine it by a wrapper with two folds, for speed."""
        network = self._learn_filter_network(graph, fold, other_networks)
        network.climb(among(network.bridged_features))
        folds = make_folds(network.sample, self.seed, fold.train)[:2]
        network.climb(self.select_candidate_arcs(network), Holdout(network, self.measure, folds))
        return network

    def _compute_total_score(self, network: Graph, fold: Fold) -> float:
        """Return the measure of `network` on `fold` times its test row count, so that branch scores add up."""
        return Holdout(network, self.measure, [fold]).evaluate_changes(network.families).score * len(fold.test)
