"""A filter learner, which builds an unrestricted MBC by maximizing a score."""

from __future__ import annotations

from ..search.arcs import between, forward
from ..search.graph import Graph
from ..search.scores import ScoreName
from .base import GraphLearner, options


@options
class Filter(GraphLearner):
    """Learns the class subgraph by K2, the bridge by best-first search, and the feature subgraph by K2.

    The K2 algorithm chooses a node's parents among its predecessors in an order. The features are ordered by relevance
    and the classes by name. The feature subgraph is learned given the bridge.

    Parameters
    ----------
    score
        "bic", "bdeu", "k2", "jeffreys" or "likelihood".

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=2, features=3, seed=1).sample(1000, seed=1)
    >>> sorted(MBC(learners.Filter(score="bic")).fit(X, Y).arcs)
    [('c0', 'c1'), ('c0', 'x0'), ('c0', 'x2'), ('c1', 'x0'), ('c1', 'x1'), ('c1', 'x2'), ('x0', 'x1')]

    References
    ----------
    Bielza, Li and Larrañaga (2011). Multi-dimensional classification with Bayesian networks. International Journal of
    Approximate Reasoning 52(6).
    """

    score: ScoreName = "bic"

    def grow(self, graph: Graph) -> None:
        graph.use_score(self.score)
        graph.climb(forward(graph.classes))
        graph.climb(between(graph.classes, graph.features))
        graph.climb(forward(graph.features))
