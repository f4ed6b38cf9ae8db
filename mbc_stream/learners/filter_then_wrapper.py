"""Two polytrees, joined by a bridge that a filter starts and a wrapper completes."""

from __future__ import annotations

import numpy as np

from ..preprocessing.independence import run_g2_tests
from ..search.arcs import between
from ..search.graph import Graph
from ..search.holdout import Holdout
from ..search.spanning_trees import add_polytree
from .base import WrapperLearner, options


@options
class FilterThenWrapper(WrapperLearner):
    """A polytree of classes and one of features, joined first by a filter and then by a wrapper.

    The filter adds the arcs whose mutual information exceeds `threshold`, strongest first. The wrapper then adds those
    that improve the measure.

    Parameters
    ----------
    alpha
        The significance level of the independence tests.
    threshold
        The mutual information, in nats, above which the filter adds an arc.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=3, features=4, seed=1).sample(1000, seed=1)
    >>> network = MBC(learners.FilterThenWrapper(threshold=0.05)).fit(X, Y).network
    >>> network.family
    'tree-tree'

    References
    ----------
    Zaragoza, Sucar and Morales (2011). A two-step method to learn multidimensional Bayesian network classifiers based
    on mutual information measures. 24th International FLAIRS Conference.
    """

    alpha: float = 0.01
    threshold: float = 0.02

    def grow(self, graph: Graph) -> None:
        graph.use_score("likelihood")
        add_polytree(graph, graph.classes, self.alpha)
        add_polytree(graph, graph.features, self.alpha)
        self._run_filter_phase(graph)
        self._run_wrapper_phase(graph)

    def _run_filter_phase(self, graph: Graph) -> None:
        arcs = graph.select_strongest_arcs(between(graph.classes, graph.features), len(graph.classes), alpha=self.alpha)
        min_g2 = 2 * graph.sample.rows * self.threshold  # G2 = 2 * row count * mutual information
        graph.add_arcs(arcs[run_g2_tests(graph.sample, arcs).statistics > min_g2])

    def _run_wrapper_phase(self, graph: Graph) -> None:
        graph.use_score("bic")
        arcs = self.select_bridge_arcs(graph)
        is_new = np.array([parent not in graph.get_parents(child) for parent, child in arcs], bool)
        graph.climb(arcs[is_new], Holdout(graph, self.measure))
