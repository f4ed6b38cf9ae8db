"""A tree of classes and a tree of features."""

from __future__ import annotations

from ..search.arcs import between
from ..search.graph import Graph
from ..search.holdout import Holdout
from ..search.spanning_trees import add_spanning_tree
from .base import WrapperLearner, options


@options
class TreeTree(WrapperLearner):
    """The optimal tree of classes, and the optimal tree of features for a bridge that a wrapper chooses.

    Both trees minimize the description length, and the second spans the features that have a class parent. BIC chooses
    the initial bridge. The feature tree is learned again after the wrapper's search, not after each of its moves.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=3, features=4, seed=1).sample(1000, seed=1)
    >>> MBC(learners.TreeTree()).fit(X, Y).network.family
    'tree-tree'

    References
    ----------
    van der Gaag and de Waal (2006). Multi-dimensional Bayesian network classifiers. 3rd European Workshop on
    Probabilistic Graphical Models.
    """

    def grow(self, graph: Graph) -> None:
        add_spanning_tree(graph, graph.classes)
        graph.climb(between(graph.classes, graph.features))
        tree_features = graph.bridged_features
        add_spanning_tree(graph, tree_features)

        graph.climb(self.select_bridge_arcs(graph), Holdout(graph, self.measure))
        _remove_arcs_among(graph, tree_features)
        add_spanning_tree(graph, graph.bridged_features)


def _remove_arcs_among(graph: Graph, nodes: list[int]) -> None:
    for child in nodes:
        for parent in set(graph.get_parents(child)).intersection(nodes):
            graph.remove(parent, child)
