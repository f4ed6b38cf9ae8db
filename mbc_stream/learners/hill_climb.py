"""Hill climbing with local restarts."""

from __future__ import annotations

import numpy as np

from ..search.arcs import ParentsByChild, among, between
from ..search.graph import Graph
from ..search.scores import MIN_GAIN, ScoreName
from .base import GraphLearner, options


@options
class HillClimb(GraphLearner):
    """Hill climbing on a score, over all arcs that an MBC allows. It follows no single paper.

    Local restarts then try to escape the local optimum. A restart reverses about half of the arcs in one node's Markov
    blanket and climbs again within the blanket. The result is kept if its score is higher.

    Parameters
    ----------
    score
        "bic", "bdeu", "k2", "jeffreys" or "likelihood".
    restarts
        The number of restarts per node. A successful restart resets the count of every node in the blanket.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=2, features=3, seed=1).sample(1000, seed=1)
    >>> sorted(MBC(learners.HillClimb()).fit(X, Y).arcs)
    [('c0', 'x0'), ('c0', 'x2'), ('c1', 'c0'), ('c1', 'x0'), ('c1', 'x2'), ('x0', 'x1')]
    """

    score: ScoreName = "bic"
    restarts: int = 2

    def grow(self, graph: Graph) -> None:
        graph.use_score(self.score)
        nodes = graph.classes + graph.features
        arcs = np.vstack([among(graph.classes), between(nodes, graph.features)])
        graph.climb(arcs)
        self._restart_locally(graph, nodes)
        graph.climb(arcs)

    def _restart_locally(self, graph: Graph, nodes: list[int]) -> None:
        rng = np.random.default_rng(self.seed)
        remaining_restarts = dict.fromkeys(nodes, self.restarts)
        while True:
            pending_nodes = [node for node in nodes if remaining_restarts[node] > 0]
            if not pending_nodes or not graph.budget.has_budget_left("%d nodes pending", len(pending_nodes)):
                return
            for node in graph.budget.iter_within_budget(pending_nodes, "restart"):
                remaining_restarts[node] -= 1
                blanket = _get_node_and_blanket(graph, node)
                if _try_restart(graph, blanket, rng):
                    remaining_restarts.update(dict.fromkeys(blanket, self.restarts))


def _get_node_and_blanket(graph: Graph, node: int) -> list[int]:
    children = np.nonzero(graph.search_state.parents == node)[0].tolist()
    members = {node, *graph.get_parents(node), *children}
    for child in children:
        members.update(graph.get_parents(child))
    return sorted(members)


def _try_restart(graph: Graph, nodes: list[int], rng: np.random.Generator) -> bool:
    """Perturb the arcs among `nodes` and climb again. Return whether the score improved, and undo it all if not."""
    families = graph.get_families(nodes)
    score = graph.compute_score(nodes)
    _perturb_arcs(graph, families, rng)
    graph.climb(among(nodes))
    if graph.compute_score(nodes) > score + MIN_GAIN:
        return True
    graph.set_families(families)
    return False


def _perturb_arcs(graph: Graph, families: ParentsByChild, rng: np.random.Generator) -> None:
    """Reverse a random half of the arcs within `families`. A bridge arc cannot be reversed, so it is removed."""
    arcs = [(parent, child) for child, parents in families.items() for parent in parents if parent in families]
    perturbed_arcs = [arc for arc in arcs if rng.random() < 0.5]
    for parent, child in perturbed_arcs:
        graph.remove(parent, child)
    for parent, child in perturbed_arcs:
        if graph.is_class[parent] == graph.is_class[child]:
            graph.add(child, parent)
