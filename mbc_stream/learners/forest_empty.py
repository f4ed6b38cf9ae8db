"""A forest of classes, and no arcs between features."""

from __future__ import annotations

from ..search.bridges import add_best_class_parents
from ..search.graph import Graph
from ..search.spanning_trees import add_spanning_tree
from .base import GraphLearner, options


@options
class ForestEmpty(GraphLearner):
    """The best forest of classes by BDeu, and for each feature its best set of classes.

    A feature's set is drawn from its eight best classes. If a set would exceed a limit, the next best set is used.

    Parameters
    ----------
    classes_per_feature
        The maximum number of class parents of a feature.
    prior_rows
        The equivalent sample size of BDeu.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=4, features=4, seed=1).sample(1000, seed=1)
    >>> MBC(learners.ForestEmpty()).fit(X, Y).network.family
    'tree-empty'

    References
    ----------
    Corani, Antonucci, Mauá and Gabaglio (2014). Trading off speed and accuracy in multilabel classification. 7th
    European Workshop on Probabilistic Graphical Models.
    """

    classes_per_feature: int = 3
    max_clique: int = 10
    prior_rows: float = 5.0

    def grow(self, graph: Graph) -> None:
        graph.use_score("bdeu", self.prior_rows)
        add_spanning_tree(graph, graph.classes, is_forest=True)
        add_best_class_parents(graph, self.classes_per_feature)
