"""Naive Bayes after correlation-based feature selection."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np

from ..native import F64, F64x2
from ..preprocessing.independence import run_g2_tests
from ..search.arcs import between
from ..search.bridges import add_full_bridge, check_single_clique
from ..search.budget import MIN_FEATURES
from ..search.graph import Graph
from ..search.parallel import parallel_map
from .base import SingleCliqueLearner, options

_MAX_ITER_NO_CHANGE = 5  # Forward selection stops after this many features without a better merit.


@options
class CFS(SingleCliqueLearner):
    """Naive Bayes on features that correlate strongly with the classes and weakly with each other.

    Correlation is measured by symmetric uncertainty, and the subset is found by forward selection.

    Parameters
    ----------
    variant
        "union" selects a subset for each class and joins them. "compound" treats each class vector as one value.
        "mean" takes each feature's mean correlation with the classes.

    Examples
    --------
    >>> import numpy as np
    >>> from mbc_stream import MBC, learners
    >>> rng = np.random.default_rng(0)
    >>> label = rng.random(1000) < 0.5
    >>> signal = label ^ (rng.random(1000) < 0.1)
    >>> X = {"signal": signal, "echo": signal ^ (rng.random(1000) < 0.1), "noise": rng.random(1000) < 0.5}
    >>> sorted(MBC(learners.CFS()).fit(X, {"c": label}).arcs)
    [('c', 'signal')]

    References
    ----------
    Fernandes et al. (2013). Supervised pre-processing approaches in multiple class variables classification for fish
    recruitment forecasting. Environmental Modelling and Software 40.

    Hall (2000). Correlation-based feature selection for discrete and numeric class machine learning. 17th International
    Conference on Machine Learning.
    """

    variant: Literal["union", "compound", "mean"] = "union"

    def grow(self, graph: Graph) -> None:
        check_single_clique(graph)
        subsets = parallel_map(
            functools.partial(_select_features, graph), self._compute_relevances(graph), graph.n_jobs
        )
        add_full_bridge(graph, sorted(set().union(*subsets)))

    def _compute_relevances(self, graph: Graph) -> F64x2:
        """Return the correlation of each feature with the classes, with one row per subset to be selected."""
        states = graph.sample.states
        labels = states[graph.classes]
        if self.variant == "compound":
            _, vector_codes = np.unique(labels.T, axis=0, return_inverse=True)
            targets = [np.where((labels < 0).any(axis=0), -1, vector_codes)]
        else:
            targets = list(labels)
        relevances = np.array(
            [
                [compute_symmetric_uncertainty(states[feature], target) for feature in graph.features]
                for target in targets
            ]
        )
        if self.variant == "mean":
            return relevances.mean(axis=0, keepdims=True)
        return relevances


def _select_features(graph: Graph, relevances: F64) -> list[int]:
    """Return the subset of features with the highest merit that forward selection finds.

    A subset's merit is the sum of its `relevances` divided by the square root of its redundancy, which is the sum of
    its correlation matrix, diagonal included.
    """
    entropies = np.array([_compute_entropy(graph.sample.states[feature]) for feature in graph.features])
    selected: list[int] = []  # indices into graph.features
    merits = [0.0]  # by the number of features chosen
    redundancy = 0.0
    correlation_with_selected = np.zeros(len(relevances))
    for step in graph.budget.iter_within_budget(range(len(relevances)), "feature", MIN_FEATURES):
        if step == np.argmax(merits) + _MAX_ITER_NO_CHANGE:
            break
        next_redundancies = redundancy + 1 + 2 * correlation_with_selected
        next_merits = (relevances[selected].sum() + relevances) / np.sqrt(next_redundancies)
        next_merits[selected] = -1
        best_index = int(next_merits.argmax())
        selected.append(best_index)
        merits.append(next_merits[best_index])
        redundancy += 1 + 2 * correlation_with_selected[best_index]
        correlation_with_selected += _compute_correlations(graph, best_index, entropies)
    return [graph.features[i] for i in selected[: np.argmax(merits)]]


def _compute_correlations(graph: Graph, feature_index: int, entropies: F64) -> F64:
    """Return the symmetric uncertainty between `graph.features[feature_index]` and each other feature.

    It is computed from the G2 statistic, which is faster to count.
    """
    statistics = run_g2_tests(graph.sample, between([graph.features[feature_index]], graph.features)).statistics
    doubled_mutual_information = np.insert(statistics, feature_index, 0) / graph.sample.rows
    return doubled_mutual_information / (entropies + entropies[feature_index])


def compute_symmetric_uncertainty(first_codes: Any, second_codes: Any) -> float:
    """Return twice the mutual information of two code arrays over the sum of their entropies, ignoring missing rows."""
    is_observed = (first_codes >= 0) & (second_codes >= 0)
    first_codes = first_codes[is_observed].astype(np.int64)
    second_codes = second_codes[is_observed].astype(np.int64)
    entropy_sum = _compute_entropy(first_codes) + _compute_entropy(second_codes)
    if entropy_sum <= 1e-12:
        return 0.0
    pair_codes = first_codes * (second_codes.max(initial=0) + 1) + second_codes
    return 2 - 2 * _compute_entropy(pair_codes) / entropy_sum


def _compute_entropy(codes: Any) -> float:
    counts = np.bincount(codes[codes >= 0])
    probabilities = counts[counts > 0] / max(counts.sum(), 1)
    return float(-probabilities @ np.log(probabilities))
