"""Structural EM with labels from several annotators of unknown reliability."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ..native import I32, F64x2, compute_offsets
from ..network import Structure
from ..search.arcs import among, between
from ..search.em import EMEstimator
from ..search.graph import Graph
from .base import GraphLearner, options

_TOLERANCE = 1e-3  # EM has converged when no weight changes by this much.


@options
class Crowd(GraphLearner):
    """Structural EM that also estimates the reliability of each annotator.

    Call `fit(X, [Y1, Y2, ...])`, with missing values where an annotator gave no label. The labels of a single table or
    of a stream are taken to be correct.

    Each round computes every row's most probable labels, given its features and its votes, and runs hill climbing on
    the K2 score. The model learns the labels of the last round. An annotator's weight for a class starts as their rate
    of agreement with the others, and becomes their expected accuracy. `model.findings["weights"]` holds the weights.

    Parameters
    ----------
    em_rounds
        The maximum number of rounds. With 0, the labels are decided by majority vote.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=2, features=6, seed=1).sample(1000, seed=1)
    >>> unreliable = {name: values[::-1] for name, values in Y.items()}
    >>> model = MBC(learners.Crowd()).fit(X, [Y, Y, unreliable])
    >>> [round(weights["c0"], 1) for weights in model.findings["weights"]]
    [1.0, 1.0, 0.5]

    References
    ----------
    Hernández-González, Inza and Lozano (2015). Multidimensional learning from crowds: usefulness and application of
    expertise detection. International Journal of Intelligent Systems 30(3).
    """

    supports_annotators: ClassVar[bool] = True
    em_rounds: int = 10

    def grow(self, graph: Graph) -> Structure | None:
        sample = graph.sample
        _learn_arcs(graph)
        if sample.votes is None:
            return None

        votes = _AnnotatorVotes(sample.votes, sample.size[sample.classes])
        weights = votes.compute_agreement()
        labels = sample.states[sample.classes].T.astype(np.int32)
        round_count = self.em_rounds if len(sample.votes) > 1 else 0
        for _ in graph.budget.iter_within_budget(range(round_count), "round"):
            posterior = EMEstimator(graph).compute_posterior(votes.compute_log_evidence(weights))
            previous_weights = weights
            weights = votes.compute_expected_accuracy(posterior.beliefs)
            labels = np.where(votes.has_vote.any(axis=0), posterior.map_labels, -1)
            graph = graph.create_empty(sample.copy_with_labels(labels))
            _learn_arcs(graph)
            if abs(weights - previous_weights).max() < _TOLERANCE:
                break

        names = [sample.names[variable_id] for variable_id in sample.classes]
        named_weights = [dict(zip(names, annotator_weights, strict=True)) for annotator_weights in weights.tolist()]
        return graph.to_structure(labels=labels, findings={"weights": named_weights})


def _learn_arcs(graph: Graph) -> None:
    graph.use_score("k2")
    graph.climb(np.vstack([among(graph.classes), between(graph.classes, graph.features)]))
    graph.climb(between(graph.classes + graph.features, graph.bridged_features))


class _AnnotatorVotes:
    """The label codes by annotator, row and class. The methods' weights are indexed by annotator and class."""

    def __init__(self, codes: I32, sizes: I32) -> None:
        self.codes = codes
        self.sizes = sizes  # by class: its number of values
        self.has_vote = codes >= 0
        # Each vote's index into the concatenated values of all classes.
        self.value_indices = compute_offsets(sizes)[:-1] + np.maximum(codes, 0)

    def compute_agreement(self) -> F64x2:
        """Return the initial weights: the rate at which the other annotators of a row gave the same label."""
        agreements = np.array(
            [((self.codes == annotator_codes) & self.has_vote).sum(axis=0) - 1 for annotator_codes in self.codes]
        )
        other_votes = self.has_vote.sum(axis=0) - 1
        return _compute_smoothed_rate(
            (agreements * self.has_vote).sum(axis=1), (other_votes * self.has_vote).sum(axis=1)
        )

    def compute_expected_accuracy(self, marginals: F64x2) -> F64x2:
        """Return each annotator's expected accuracy under `marginals`, which are indexed by row and class value."""
        probabilities = np.array([np.take_along_axis(marginals, indices, 1) for indices in self.value_indices])
        return _compute_smoothed_rate((probabilities * self.has_vote).sum(axis=1), self.has_vote.sum(axis=1))

    def compute_log_evidence(self, weights: F64x2) -> F64x2:
        """Return the log likelihood ratio of the votes, by row and class value.

        An annotator is correct with the probability given by `weights`, and otherwise picks another value uniformly.
        """
        row_indices = np.arange(self.codes.shape[1])[:, None]
        evidence = np.zeros((len(row_indices), self.sizes.sum()))
        wrong_value_counts = np.maximum(self.sizes - 1, 1)
        for value_indices, has_vote, weight in zip(self.value_indices, self.has_vote, weights, strict=True):
            evidence[row_indices, value_indices] += has_vote * np.log(weight * wrong_value_counts / (1 - weight))
        return evidence


def _compute_smoothed_rate(correct_counts: F64x2, vote_counts: F64x2) -> F64x2:
    """Return `correct_counts / vote_counts`, shrunk towards a prior accuracy of 0.75."""
    return (correct_counts + 1.5) / (vote_counts + 2)
