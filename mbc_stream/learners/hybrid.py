"""A hybrid learner, which chooses the two subgraphs by a score and the bridge by a measure."""

from __future__ import annotations

from ..search.arcs import forward
from ..search.graph import Graph
from ..search.holdout import Holdout
from ..search.scores import ScoreName
from .base import WrapperLearner, options


@options
class Hybrid(WrapperLearner):
    """A variant of `Filter` in which a wrapper chooses the bridge.

    The bridge is searched twice, because the arcs between features change which bridge is best.

    Parameters
    ----------
    score
        The score of the class subgraph and the feature subgraph, as in `Filter`.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=2, features=3, seed=1).sample(1000, seed=1)
    >>> sorted(MBC(learners.Hybrid(measure="mean_accuracy")).fit(X, Y).arcs)
    [('c0', 'c1'), ('c0', 'x0'), ('c1', 'x2'), ('x0', 'x1')]

    References
    ----------
    Bielza, Li and Larrañaga (2011). Multi-dimensional classification with Bayesian networks. International Journal of
    Approximate Reasoning 52(6).
    """

    score: ScoreName = "bic"

    def grow(self, graph: Graph) -> None:
        graph.use_score(self.score)
        bridge = self.select_bridge_arcs(graph)
        holdout = Holdout(graph, self.measure)
        graph.climb(forward(graph.classes))
        graph.climb(bridge, holdout)
        graph.climb(forward(graph.features))
        graph.climb(bridge, holdout)
