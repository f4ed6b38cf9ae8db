"""A wrapper learner, which builds an unrestricted MBC by optimizing a measure on held-out rows."""

from __future__ import annotations

from ..search.graph import Graph
from ..search.holdout import Holdout
from .base import WrapperLearner, options


@options
class Wrapper(WrapperLearner):
    """Starts from the empty graph, and adds, removes or reverses any arc that improves the measure.

    Moves are tried in order of their BIC gain, and the first that improves the measure is accepted.

    Examples
    --------
    >>> import numpy as np
    >>> from mbc_stream import MBC, learners
    >>> rng = np.random.default_rng(0)
    >>> label = rng.random(1000) < 0.5
    >>> X = {"exact": label, "hint": label ^ (rng.random(1000) < 0.25)}

    The hint depends on the class, but adds nothing to the accuracy.

    >>> sorted(MBC(learners.Wrapper()).fit(X, {"c": label}).arcs)
    [('c', 'exact')]

    References
    ----------
    Bielza, Li and Larrañaga (2011). Multi-dimensional classification with Bayesian networks. International Journal of
    Approximate Reasoning 52(6).
    """

    def grow(self, graph: Graph) -> None:
        graph.climb(self.select_candidate_arcs(graph), Holdout(graph, self.measure))
