"""A k-dependence graph of the arcs that stay significant given any single other variable."""

from __future__ import annotations

import numpy as np

from ..native import F64, I64, I64x2
from ..preprocessing.independence import run_g2_tests
from ..search.arcs import among, between
from ..search.graph import Graph
from ..search.scores import argsort_above
from .base import GraphLearner, options

_MAX_NEIGHBORS = 10  # per node, both as candidate parents in its own subgraph and as conditioning variables


@options
class DependenceCoefficients(GraphLearner):
    """The k-dependence graph with the largest sum of dependence coefficients, maximized greedily.

    An arc's coefficient is the minimum, over single conditioning variables, of G2 minus its critical value. Here the
    conditioning variable is one of the ten strongest neighbors of either endpoint, or none. A near duplicate of a
    feature would mask that feature's arc from a class, so such an arc is conditioned on another feature only if that
    feature is more informative about the class.

    Parameters
    ----------
    alpha
        The significance level of the tests.
    k
        The maximum number of parents of a node within its own subgraph.

    Examples
    --------
    >>> import numpy as np
    >>> from mbc_stream import MBC, learners
    >>> rng = np.random.default_rng(0)
    >>> a = rng.random(1000) < 0.5
    >>> b = a ^ (rng.random(1000) < 0.1)
    >>> c = b ^ (rng.random(1000) < 0.1)

    a and c are strongly dependent, but not given b.

    >>> model = MBC(learners.DependenceCoefficients()).fit({"noise": rng.random(1000)}, {"a": a, "b": b, "c": c})
    >>> sorted(sorted(arc) for arc in model.arcs)
    [['a', 'b'], ['b', 'c']]

    References
    ----------
    Zhu, Liu and Jiang (2016). A hybrid method for learning multi-dimensional Bayesian network classifiers based on an
    optimization model. Applied Intelligence 44(1).
    """

    alpha: float = 0.01
    k: int = 2

    def grow(self, graph: Graph) -> None:
        bridge = graph.select_strongest_arcs(
            between(graph.classes, graph.features), len(graph.classes), alpha=self.alpha
        )
        class_arcs = graph.select_strongest_arcs(among(graph.classes), _MAX_NEIGHBORS, alpha=self.alpha)
        feature_arcs = graph.select_strongest_arcs(among(graph.features), _MAX_NEIGHBORS, alpha=self.alpha)
        arcs = np.vstack([bridge, class_arcs, feature_arcs])
        graph.add_k_dependence_arcs(arcs[argsort_above(self._compute_coefficients(graph, arcs), 0)], self.k)

    def _compute_coefficients(self, graph: Graph, arcs: I64x2) -> F64:
        """Return the coefficient of each of `arcs`. Each step tests all arcs, each given one conditioning variable."""
        neighbors = self._find_neighbors(graph)
        candidate_ids = np.hstack([neighbors[arcs[:, 0]], neighbors[arcs[:, 1]]])
        strengths = run_g2_tests(graph.sample, arcs).z_scores
        coefficients = np.full(len(arcs), np.inf)
        for conditioning_ids in graph.budget.iter_within_budget(list(candidate_ids.T), "conditioning variable"):
            conditioning_sets = _filter_conditioning_variables(graph, arcs, strengths, conditioning_ids)
            tests = run_g2_tests(graph.sample, arcs, conditioning_sets)
            margins = tests.statistics - self._compute_critical_values(tests.degrees_of_freedom)
            coefficients = np.minimum(coefficients, margins)
        return coefficients

    def _find_neighbors(self, graph: Graph) -> I64x2:
        """Return each variable's strongest neighbors, padded with at least one -1, which means no conditioning."""
        nodes = graph.classes + graph.features
        arcs = graph.select_strongest_arcs(among(nodes), _MAX_NEIGHBORS, alpha=self.alpha)
        neighbors = np.full((len(graph.is_class), _MAX_NEIGHBORS + 1), -1)
        for node in nodes:
            node_neighbors = arcs[arcs[:, 1] == node, 0]
            neighbors[node, : len(node_neighbors)] = node_neighbors
        return neighbors

    def _compute_critical_values(self, degrees_of_freedom: F64) -> F64:
        from scipy.stats import chi2

        # The quantile is slow to compute, so it is computed once per distinct value.
        distinct, indices = np.unique(np.maximum(degrees_of_freedom, 1), return_inverse=True)
        return chi2.isf(self.alpha, distinct)[indices]


def _filter_conditioning_variables(graph: Graph, arcs: I64x2, strengths: F64, conditioning_ids: I64) -> I64:
    """Replace by -1 each of `conditioning_ids` that is an endpoint of its arc, or a weaker feature for a bridge arc."""
    parents, children = arcs.T
    is_endpoint = (conditioning_ids == parents) | (conditioning_ids == children)
    is_bridge = graph.is_class[parents] & ~graph.is_class[children]
    conditioning_pairs = np.column_stack([parents, np.maximum(conditioning_ids, 0)])
    conditioning_strengths = run_g2_tests(graph.sample, conditioning_pairs).z_scores
    is_weaker_feature = ~graph.is_class[conditioning_ids] & (conditioning_strengths < strengths)
    return np.where(is_endpoint | (is_bridge & is_weaker_feature), -1, conditioning_ids)
