"""Naive Bayes on principal components that a genetic search selects."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .. import metrics
from ..metrics.confusion import find_positive_code
from ..metrics.encoding import PredictionBatch
from ..native import I64, F64x2, I16x2
from ..network import Structure
from ..preprocessing.feature_extraction import Projection
from ..preprocessing.sample import Sample
from ..search.bridges import add_full_bridge, check_single_clique
from ..search.genetic import run_genetic_search
from ..search.graph import Graph
from ..search.holdout import Fold, make_folds
from ..search.parameters import compute_gaussian_log_factors, estimate_probabilities, standardize_feature
from .base import SingleCliqueLearner, options

_MIN_COMPONENTS = 5  # overrides `share`, if there are that many numeric features
_MAX_TEST_ROWS = 500


@options
class GeneticPCA(SingleCliqueLearner):
    """Gaussian naive Bayes on the principal components that a genetic search selects. It requires pymoo.

    The components are computed from the standardized numeric features. Categorical features are candidates too, and use
    tables. The cost of a selection is the mean of the Hamming loss and the ranking loss on held-out rows. If a class is
    not binary (yes or no), `MeanRank` replaces the ranking loss.

    Parameters
    ----------
    share
        The number of components, as a fraction of the number of numeric features.
    max_components
        The maximum number of components, and also of categorical features.
    population
        The number of individuals per generation.
    generations
        The number of generations.

    Examples
    --------
    >>> import numpy as np
    >>> from mbc_stream import MBC, learners
    >>> rng = np.random.default_rng(0)
    >>> label = rng.random(1000) < 0.5
    >>> level = rng.normal(0, 50, 1000)
    >>> X = {"before": level, "after": level + 5 * label + rng.normal(0, 1, 1000)}

    Only the difference between the two readings predicts the class.

    >>> model = MBC(learners.GeneticPCA(population=4, generations=2), discriminative=False).fit(X, {"rose": label})
    >>> model.predict_one({"before": -30.0, "after": -25.0})
    {'rose': True}
    >>> model.predict_one({"before": 30.0, "after": 30.0})
    {'rose': False}

    References
    ----------
    Zhang, Peña and Robles (2009). Feature selection for multi-label naive Bayes classification. Information Sciences
    179(19).
    """

    share: float = 0.3
    max_components: int = 30
    population: int = 20
    generations: int = 15

    def derive(self, sample: Sample) -> Projection | None:
        from sklearn.decomposition import PCA

        sources = sample.numeric
        if len(sources) == 0:
            return None
        numbers = np.nan_to_num(np.column_stack([standardize_feature(sample, source) for source in sources]))
        requested_count = max(math.ceil(self.share * len(sources)), _MIN_COMPONENTS)
        component_count = min(requested_count, len(sources), self.max_components, sample.rows)
        with np.errstate(all="ignore"):
            pca = PCA(component_count, random_state=self.seed % 2**32).fit(numbers)

        # The projection applies to raw numbers, so the standardization is folded into it.
        scale = sample.discretizer.scale[sources]
        center = sample.discretizer.center[sources] + pca.mean_ / scale
        return Projection(sources, center, pca.components_ * scale)

    def grow(self, graph: Graph) -> Structure:
        check_single_clique(graph)
        categorical = [feature for feature in graph.features if not graph.sample.discretizer.bin_count[feature]]
        features = np.array([*graph.sample.derived, *categorical[: self.max_components]], int)
        cost = _SelectionCost(graph, features.tolist())
        if len(features) > 1 and len(cost.prediction_batch.y_true) > 0:
            best_selections, _ = run_genetic_search(graph, cost, len(features), self.population, self.generations)
            features = features[best_selections[0]]
        add_full_bridge(graph, features.tolist())
        return graph.to_structure(is_gaussian=True)


class _SelectionCost:
    """The holdout cost of naive Bayes on a subset of the features, which is given as a bit vector.

    All label vectors that occur in no training row have the same likelihood. The sums therefore run over groups of
    vectors: one group per observed vector, and a last group for all others.
    """

    def __init__(self, graph: Graph, features: list[int]) -> None:
        sample = graph.sample
        smoothing = graph.learner.smoothing
        labels = sample.states[graph.classes].T
        train, test = make_folds(sample, graph.learner.seed, fold_count=3)[0]
        train = train[(labels[train] >= 0).all(axis=1)]
        fold = Fold(train, test[:_MAX_TEST_ROWS])

        vectors, train_groups = np.unique(labels[train], axis=0, return_inverse=True)
        groups = np.full(sample.rows, -1)
        groups[train] = train_groups
        log_likelihoods = [
            _compute_log_likelihoods(graph, feature, fold, groups, len(vectors) + 1) for feature in features
        ]
        self.log_likelihoods = np.array(log_likelihoods, np.float32)  # by feature, test row and group
        self.priors = _compute_group_priors(labels[train], vectors, sample.size[graph.classes].tolist(), smoothing)

        class_values = {sample.names[variable_id]: sample.categories[variable_id] for variable_id in graph.classes}
        self.prediction_batch = PredictionBatch(class_values, labels[fold.test], np.ones(len(fold.test)))
        self.is_multi_label = all(
            find_positive_code(name, values, None) is not None for name, values in class_values.items()
        )

    def __call__(self, bits: Any) -> float:
        log_likelihoods = self.log_likelihoods[bits].sum(axis=0, dtype=float)
        likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        joints = [likelihoods @ prior for prior in self.priors]
        marginals = [joint / joint.sum(axis=1, keepdims=True) for joint in joints]
        predictions = np.column_stack([marginal.argmax(axis=1) for marginal in marginals])
        batch = self.prediction_batch._replace(y_pred=predictions, marginals=marginals)
        ranking_measure = metrics.RankingLoss() if self.is_multi_label else metrics.MeanRank()
        return (metrics.HammingLoss().score_batch(batch) + ranking_measure.score_batch(batch)) / 2


def _compute_log_likelihoods(graph: Graph, feature: int, fold: Fold, groups: I64, group_count: int) -> F64x2:
    """Return the log likelihood of `feature` by test row and vector group. A missing value gets zeros."""
    sample = graph.sample
    if sample.discretizer.bin_count[feature]:
        parent_values = np.zeros(sample.rows)
        values = standardize_feature(sample, feature)
        return compute_gaussian_log_factors(values, parent_values, groups, group_count, fold.train, fold.test)
    states = sample.states[feature]
    observed_rows = fold.train[states[fold.train] >= 0]
    counts = np.zeros((group_count, sample.size[feature]))
    np.add.at(counts, (groups[observed_rows], states[observed_rows]), 1)
    log_table = np.log(estimate_probabilities(counts, graph.learner.smoothing)).T
    with_zeros_last = np.vstack([log_table, np.zeros(group_count)])
    return with_zeros_last[states[fold.test]]


def _compute_group_priors(labels: I16x2, vectors: I16x2, sizes: list[int], smoothing: float) -> list[F64x2]:
    """Return, for each class, the joint prior probability of each vector group and class value."""
    marginals = []
    for class_index, size in enumerate(sizes):
        counts = np.bincount(labels[:, class_index], minlength=size)
        marginals.append(estimate_probabilities(counts.astype(float), smoothing))
    factors = [marginal[codes] for marginal, codes in zip(marginals, vectors.T, strict=True)]
    vector_priors = functools.reduce(np.multiply, factors)  # The classes are independent a priori.

    priors = []
    for marginal, codes in zip(marginals, vectors.T, strict=True):
        observed_priors = vector_priors[:, None] * np.eye(len(marginal))[codes]
        remaining_prior = (marginal - observed_priors.sum(axis=0)).clip(1e-300)
        priors.append(np.vstack([observed_priors, remaining_prior]))
    return priors
