"""The k-dependence classifier, for several classes."""

from __future__ import annotations

import numpy as np

from ..search.graph import Graph
from ..search.scores import argsort_descending
from .base import GraphLearner, options


@options
class KDependence(GraphLearner):
    """Each class has up to `k` classes as parents, and each feature has up to `k` features.

    Nodes are ordered by their mutual information with the classes. Each node takes as parents the predecessors with the
    highest mutual information, given its other parents. The papers do not specify the bridge. Here each feature takes
    its best classes, so that with one class this is Sahami's classifier.

    Parameters
    ----------
    k
        The number of parents of a node within its own subgraph.
    classes_per_feature
        The number of class parents of a feature.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=3, features=4, seed=1).sample(1000, seed=1)
    >>> for k in (0, 1, 2):
    ...     print(k, MBC(learners.KDependence(k=k)).fit(X, Y).network.family)
    0 empty-empty
    1 tree-tree
    2 DAG-DAG

    References
    ----------
    Sahami (1996). Learning limited dependence Bayesian classifiers. 2nd International Conference on Knowledge Discovery
    and Data Mining.

    Rodríguez and Lozano (2008). Multi-objective learning of multi-dimensional Bayesian classifiers. 8th International
    Conference on Hybrid Intelligent Systems.
    """

    k: int = 1
    classes_per_feature: int = 2
    max_parents: int = 8

    def grow(self, graph: Graph) -> None:
        def compute_class_information(node: int) -> float:
            return np.maximum(graph.compute_gains(graph.classes, node), 0).sum()

        graph.use_score("likelihood")
        classes = sorted(graph.classes, key=compute_class_information, reverse=True)
        for i, child in enumerate(classes):
            _add_best_parents(graph, classes[:i], child, self.k)
        for i, child in enumerate(graph.features):
            _add_best_parents(graph, classes, child, self.classes_per_feature)
            _add_best_parents(graph, graph.features[:i], child, self.k)


def _add_best_parents(graph: Graph, candidates: list[int], child: int, parent_count: int) -> None:
    """Add the best `candidates` as parents of `child`, until `parent_count` of them are or no legal one is left."""
    for i in argsort_descending(graph.compute_gains(candidates, child)):
        if len(set(candidates).intersection(graph.get_parents(child))) >= parent_count:
            return
        graph.add(candidates[i], child)
