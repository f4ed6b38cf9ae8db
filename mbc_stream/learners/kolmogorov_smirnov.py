"""Feature selection per class by the Kolmogorov-Smirnov test."""

from __future__ import annotations

import numpy as np

from ..native import F64, I64x2, compute_offsets
from ..search.arcs import among
from ..search.graph import Graph
from ..search.scores import argsort_descending
from .base import GraphLearner, options

_WORK_PER_CELL = 8  # the cost of one label or one count


@options
class KolmogorovSmirnov(GraphLearner):
    """Each class is the parent of the features whose distributions differ most between its values.

    Each class value is tested against the rest, and a class uses its largest statistic. For a categorical feature, the
    distance is the largest difference in a state's probability. The paper does not specify the class subgraph, so BIC
    chooses it.

    Parameters
    ----------
    features_per_class
        The number of features that each class gets as children.

    Examples
    --------
    >>> import numpy as np
    >>> from mbc_stream import MBC, learners
    >>> rng = np.random.default_rng(0)
    >>> label = rng.random(1000) < 0.5
    >>> X = {"shifted": rng.normal(label, 1), "wider": rng.normal(0, 1 + label), "noise": rng.normal(0, 1, 1000)}
    >>> sorted(MBC(learners.KolmogorovSmirnov(features_per_class=2)).fit(X, {"c": label}).arcs)
    [('c', 'shifted'), ('c', 'wider')]

    References
    ----------
    Qazi et al. (2007). Automated heart wall motion abnormality detection from ultrasound images using Bayesian
    networks. 20th International Joint Conference on Artificial Intelligence.
    """

    features_per_class: int = 8

    def grow(self, graph: Graph) -> None:
        graph.climb(among(graph.classes))
        statistics = [_compute_ks_statistics(graph, feature) for feature in graph.iter_features_within_budget()]
        rankings = argsort_descending(np.transpose(statistics))

        # Every class gets its best feature before any gets its second, so that no class uses up the limits alone.
        for indices in rankings.T[: self.features_per_class]:
            graph.add_arcs(np.column_stack([graph.classes, np.take(graph.features, indices)]))


def _compute_ks_statistics(graph: Graph, feature: int) -> F64:
    """Return, for each class, the largest one-vs-rest statistic of `feature` over the class's values."""
    sample = graph.sample
    is_numeric = sample.discretizer.bin_count[feature] > 0
    if is_numeric:
        values = sample.numbers(np.array([feature]))[:, 0]
    else:
        values = np.where(sample.states[feature] < 0, np.nan, sample.states[feature])
    row_indices = np.flatnonzero(~np.isnan(values))
    if len(row_indices) == 0:
        return np.zeros(len(graph.classes))

    # The values of all classes are concatenated along one axis.
    sizes = sample.size[graph.classes]
    value_offsets = compute_offsets(sizes)
    labels = sample.states[graph.classes][:, row_indices]
    distinct, ranks = np.unique(values[row_indices], return_inverse=True)
    cell_indices = (ranks * value_offsets[-1] + value_offsets[:-1, None] + labels)[labels >= 0]
    counts = np.bincount(cell_indices, minlength=len(distinct) * value_offsets[-1]).reshape(-1, value_offsets[-1])
    totals = np.add.reduceat(counts, value_offsets[:-1], axis=1).repeat(sizes, axis=1)
    graph.budget.record_work(_WORK_PER_CELL * (labels.size + counts.size))
    statistics = _compute_one_vs_rest_statistics(counts, totals - counts, is_numeric)
    return np.maximum.reduceat(statistics, value_offsets[:-1])


def _compute_one_vs_rest_statistics(counts: I64x2, rest_counts: I64x2, is_ordered: bool) -> F64:
    """Return the statistic of each class value from `counts` and `rest_counts`, both by feature value and class value.

    Each distance is scaled by the square root of its effective sample size, so that the statistics rank as the p-values
    do.
    """
    value_totals = counts.sum(axis=0)
    rest_totals = rest_counts.sum(axis=0)
    differences = counts / np.maximum(value_totals, 1) - rest_counts / np.maximum(rest_totals, 1)
    if is_ordered:
        differences = differences.cumsum(axis=0)
    effective_sample_sizes = value_totals * rest_totals / np.maximum(value_totals + rest_totals, 1)
    return abs(differences).max(axis=0) * np.sqrt(effective_sample_sizes)
