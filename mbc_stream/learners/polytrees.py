"""A polytree of classes and a polytree of features."""

from __future__ import annotations

from ..search.arcs import between
from ..search.graph import Graph
from ..search.spanning_trees import add_polytree
from .base import GraphLearner, options


@options
class Polytrees(GraphLearner):
    """Two spanning trees, oriented by Rebane and Pearl's algorithm so that a node may have several parents.

    Two neighbors of a node both become its parents if they are independent, but dependent given that node. The tests of
    features also condition on their class parents. The paper does not specify the bridge, so BIC chooses it.

    Parameters
    ----------
    alpha
        The significance level of the tests.

    Examples
    --------
    >>> import numpy as np
    >>> from mbc_stream import MBC, learners
    >>> rng = np.random.default_rng(0)
    >>> rain, sprinkler = rng.random((2, 1000)) < 0.3
    >>> Y = {"rain": rain, "sprinkler": sprinkler, "wet": rain | sprinkler}
    >>> sorted(MBC(learners.Polytrees()).fit({"umbrella": rain}, Y).network.parents["wet"])
    ['rain', 'sprinkler']

    References
    ----------
    de Waal and van der Gaag (2007). Inference and learning in multi-dimensional Bayesian network classifiers. 9th
    European Conference on Symbolic and Quantitative Approaches to Reasoning with Uncertainty.

    Rebane and Pearl (1987). The recovery of causal poly-trees from statistical data. 3rd Conference on Uncertainty in
    Artificial Intelligence.
    """

    alpha: float = 0.01

    def grow(self, graph: Graph) -> None:
        graph.use_score("likelihood")
        add_polytree(graph, graph.classes, self.alpha)
        graph.use_score("bic")
        graph.climb(between(graph.classes, graph.features))
        add_polytree(graph, graph.bridged_features, self.alpha)
