"""An ensemble with one network for each class."""

from __future__ import annotations

import numpy as np

from ..network import Structure
from ..search.arcs import between
from ..search.bridges import add_best_class_parents, check_single_clique
from ..search.graph import Graph
from .base import SingleCliqueLearner, options


@options
class Superparents(SingleCliqueLearner):
    """One network for each class, in which that class is the parent of all the others.

    The networks share a bridge, in which each feature has its best set of classes by BDeu. They are combined by the
    geometric mean of their posteriors. `model.network` is the first of them.

    Parameters
    ----------
    classes_per_feature
        The maximum number of class parents of a feature.
    prior_rows
        The equivalent sample size of BDeu.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=3, features=4, seed=1).sample(1000, seed=1)
    >>> network = MBC(learners.Superparents()).fit(X, Y).network
    >>> [network.parents[name] for name in ("c0", "c1", "c2")]
    [(), ('c0',), ('c0',)]

    References
    ----------
    Antonucci, Corani, Mauá and Gabaglio (2013). An ensemble of Bayesian networks for multilabel classification. 23rd
    International Joint Conference on Artificial Intelligence.
    """

    classes_per_feature: int = 3
    prior_rows: float = 5.0

    def grow(self, graph: Graph) -> Structure:
        check_single_clique(graph)
        graph.use_score("bdeu", self.prior_rows)
        add_best_class_parents(graph, self.classes_per_feature)
        bridge = graph.families

        members = []
        for superparent in graph.classes:
            graph.set_families(bridge)
            graph.add_arcs(between([superparent], graph.classes))
            members.append(graph.search_state.parents.copy())
        mixture_weights = (1 / len(members),) * len(members)
        return Structure(np.array(members), mixture_weights)
