"""Arcs in order of significance, with structural EM for rows whose labels are missing."""

from __future__ import annotations

import numpy as np

from ..network import Structure
from ..search.arcs import among, between, forward, to_padded_array
from ..search.em import EMEstimator
from ..search.graph import Graph
from ..search.scores import select_significant_arcs
from .base import GraphLearner, options


@options
class PValues(GraphLearner):
    """Adds the significant arcs in order of their p-values. Feature arcs come last, tested given the child's classes.

    Structural EM uses the rows with missing labels. Each round draws the missing labels from their posterior, learns
    the arcs again, and runs EM on the tables. The model keeps the expected counts.

    Parameters
    ----------
    alpha
        The significance level of the tests.
    k
        The maximum number of features among a feature's parents.
    classes_per_feature
        The maximum number of classes among a feature's parents.
    em_rounds
        The number of rounds. The first learns its arcs from the labelled rows alone. 0 disables EM.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=2, features=3, seed=1).sample(1000, seed=1)
    >>> few_labels = {name: [*values[:200], *[None] * 800] for name, values in Y.items()}
    >>> sorted(MBC(learners.PValues()).fit(X, few_labels).arcs)
    [('c0', 'c1'), ('c0', 'x0'), ('c0', 'x2'), ('c1', 'x0'), ('c1', 'x2')]

    References
    ----------
    Ortigosa-Hernández et al. (2012). Approaching sentiment analysis by using semi-supervised learning of
    multi-dimensional classifiers. Neurocomputing 92.
    """

    alpha: float = 0.01
    k: int = 1
    classes_per_feature: int = 2
    em_rounds: int = 2

    def grow(self, graph: Graph) -> Structure | None:
        sample = graph.sample
        self._add_significant_arcs(graph)
        unlabelled_rows = np.flatnonzero((sample.states[sample.classes] < 0).any(axis=0))
        if len(unlabelled_rows) == 0 or self.em_rounds == 0:
            return None

        rng = np.random.default_rng(self.seed)
        estimator = EMEstimator(graph)
        estimator.run_until_convergence(unlabelled_rows)
        for _ in graph.budget.iter_within_budget(range(self.em_rounds - 1), "round"):
            imputed_labels = estimator.sample_labels(unlabelled_rows, rng)
            imputed_graph = graph.create_empty(sample.copy_with_labels(imputed_labels))
            self._add_significant_arcs(imputed_graph)
            graph = graph.create_empty()  # The drawn labels choose the arcs, but the tables come from the real rows.
            graph.set_families(imputed_graph.families)
            estimator = EMEstimator(graph)
            estimator.run_until_convergence(unlabelled_rows)
        return graph.to_structure(expected_counts=estimator.expected_counts)

    def _add_significant_arcs(self, graph: Graph) -> None:
        bridge = graph.select_strongest_arcs(
            between(graph.classes, graph.features), self.classes_per_feature, alpha=self.alpha
        )
        from_classes = np.vstack([forward(graph.classes), bridge])
        graph.add_arcs(graph.select_strongest_arcs(from_classes, len(graph.classes), alpha=self.alpha))

        # `among` lists the arcs child by child, with one from each of the other features.
        features = graph.bridged_features
        arcs = among(features)
        arcs_per_child = max(len(features) - 1, 0)
        conditioning_sets = to_padded_array(map(graph.get_class_parents, features)).repeat(arcs_per_child, axis=0)
        graph.add_k_dependence_arcs(select_significant_arcs(graph.sample, arcs, self.alpha, conditioning_sets), self.k)
