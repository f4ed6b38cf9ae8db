"""Tabu search over node orders, with a bound on the cost of inference."""

from __future__ import annotations

import collections
import functools
from typing import NamedTuple

import numpy as np

from ..search.arcs import ParentsByChild, between, forward
from ..search.graph import Graph
from ..search.parallel import parallel_map
from ..search.scores import MIN_GAIN
from ..search.search_state import SearchState
from .base import GraphLearner, options


class _ScoredGraph(NamedTuple):
    score: float
    families: ParentsByChild


@options
class OrderSearch(GraphLearner):
    """Searches for the node order whose best graph has the highest BIC, by swapping adjacent nodes.

    Classes precede features, and a node's parents precede the node. A feature chooses its class parents first, and
    keeps them. BIC alone would replace them by a similar feature, which fits the data better but predicts worse.

    Parameters
    ----------
    max_treewidth
        The maximum treewidth of the pruned graph, which joins the classes that share a family.
    max_component
        The maximum number of classes in a component of the pruned graph. Setting it makes the network decomposable.
    tabu
        The number of most recently swapped pairs that may not be swapped back.
    patience
        The number of swaps without a better BIC after which a search stops.
    restarts
        The number of additional searches from random orders. The first search orders the features by relevance.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=5, features=10, seed=1).sample(1000, seed=1)
    >>> MBC(learners.OrderSearch()).fit(X, Y).network.treewidth
    2
    >>> MBC(learners.OrderSearch(max_treewidth=1)).fit(X, Y).network.treewidth
    1

    References
    ----------
    Benjumeda, Bielza and Larrañaga (2018). Tractability of most probable explanations in multidimensional Bayesian
    network classifiers. International Journal of Approximate Reasoning 93.

    Teyssier and Koller (2005). Ordering-based search: a simple and effective algorithm for learning Bayesian networks.
    21st Conference on Uncertainty in Artificial Intelligence.
    """

    max_treewidth: int = 4
    max_component: int | None = None
    max_clique: int = 20
    max_clique_cells: int = 4096
    tabu: int = 10
    patience: int = 10
    restarts: int = 2

    def configure_search(self, search: SearchState) -> None:
        search.limit_treewidth(self.max_treewidth)
        if self.max_component is not None:
            search.max_component = self.max_component

    def grow(self, graph: Graph) -> None:
        rng = np.random.default_rng(self.seed)
        orders = [graph.classes + graph.features]
        for _ in range(self.restarts):
            orders.append(rng.permutation(graph.classes).tolist() + rng.permutation(graph.features).tolist())
        results = parallel_map(functools.partial(self._run_tabu_search, graph), orders, graph.n_jobs)
        graph.set_families(max(results, key=lambda result: result.score).families)

    def _run_tabu_search(self, graph: Graph, order: list[int]) -> _ScoredGraph:
        """Starting from `order`, repeatedly apply the best swap that is not tabu, even if it lowers the score.

        A swap is identified by an index, and exchanges `order[index]` and `order[index + 1]`.
        """
        if not graph.budget.has_work_left and order != graph.classes + graph.features:
            return _ScoredGraph(-np.inf, {})
        graph = _build_graph_for_order(graph, order)
        score = graph.compute_score(order)
        best = _ScoredGraph(score, graph.families)
        tabu = collections.deque[set[int]](maxlen=self.tabu)
        gains: dict[int, float] = {}  # by swap
        swaps_without_gain = 0
        while swaps_without_gain < self.patience and graph.budget.has_budget_left("BIC %.1f", best.score):
            swaps = [index for index in _list_swaps(graph) if set(order[index : index + 2]) not in tabu]
            if not swaps:
                break
            for index in swaps:
                if index not in gains:
                    gains[index] = _compute_swap_gain(graph, order, index)
            best_swap = max(swaps, key=gains.__getitem__)

            score += _relearn_swapped_pair(graph, order, best_swap)
            order[best_swap], order[best_swap + 1] = order[best_swap + 1], order[best_swap]
            tabu.append(set(order[best_swap : best_swap + 2]))
            for index in (best_swap - 1, best_swap, best_swap + 1):  # Only these swaps' gains changed.
                gains.pop(index, None)

            if score > best.score + MIN_GAIN:
                best = _ScoredGraph(score, graph.families)
                swaps_without_gain = 0
            else:
                swaps_without_gain += 1
        return best


def _build_graph_for_order(graph: Graph, order: list[int]) -> Graph:
    """Return a new graph that is consistent with `order`, choosing the arcs from classes first."""
    classes = order[: len(graph.classes)]
    features = order[len(graph.classes) :]
    ordered = graph.create_empty()
    ordered.climb(np.vstack([forward(classes), between(classes, features)]))
    ordered.climb(forward(features))
    return ordered


def _list_swaps(graph: Graph) -> list[int]:
    """Return the indices of all swaps except that of the last class with the first feature."""
    node_count = len(graph.classes) + len(graph.features)
    return [index for index in range(node_count - 1) if index != len(graph.classes) - 1]


def _compute_swap_gain(graph: Graph, order: list[int], index: int) -> float:
    original_families = graph.get_families(order[index : index + 2])
    gain = _relearn_swapped_pair(graph, order, index)
    graph.set_families(original_families)
    return gain


def _relearn_swapped_pair(graph: Graph, order: list[int], index: int) -> float:
    """Re-learn the parents of the two nodes of swap `index`, the only ones that it affects, and return the gain."""
    pair = order[index : index + 2]
    first, second = pair
    original_score = graph.compute_score(pair)
    if first in graph.get_parents(second) or graph.compute_gains([second], first)[0] > 0:
        graph.remove(first, second)
        subgraph_start = 0 if index < len(graph.classes) else len(graph.classes)
        predecessors = order[subgraph_start:index]
        graph.climb(np.vstack([between(predecessors, pair), between([second], [first])]))
    return graph.compute_score(pair) - original_score
