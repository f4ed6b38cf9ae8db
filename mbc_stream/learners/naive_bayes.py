"""Multi-dimensional naive Bayes."""

from __future__ import annotations

from ..search.bridges import add_full_bridge
from ..search.graph import Graph
from .base import SingleCliqueLearner, options


@options
class NaiveBayes(SingleCliqueLearner):
    """Every class is a parent of every feature, and there are no other arcs.

    There is no search. Each feature's table has one configuration per label vector, so this suits few classes.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=2, features=2, seed=1).sample(1000, seed=1)
    >>> sorted(MBC(learners.NaiveBayes()).fit(X, Y).arcs)
    [('c0', 'x0'), ('c0', 'x1'), ('c1', 'x0'), ('c1', 'x1')]

    References
    ----------
    van der Gaag and de Waal (2006). Multi-dimensional Bayesian network classifiers. 3rd European Workshop on
    Probabilistic Graphical Models.
    """

    def grow(self, graph: Graph) -> None:
        add_full_bridge(graph, graph.features)
