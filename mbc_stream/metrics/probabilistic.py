"""Measures of predicted probabilities: of each class's marginal, and of the joint posterior. Lower is better.

The joint measures cover all classes or each component, and marginalize out the classes whose label is missing.
"""

from __future__ import annotations

import abc
import math
import statistics
from typing import Any

import numpy as np

from ..inference.posterior import Posterior
from ..native import F64
from ..preprocessing.values import Name
from .accuracy import Components, group_by_component
from .base import RowMeanMeasure, compute_masked_mean
from .encoding import PredictionBatch

MIN_PROBABILITY = 1e-15  # The log losses clip probabilities to this minimum.
_TIE_TOLERANCE = 1e-9  # Probabilities that differ by less than this fraction count as equal.
Labels = dict[Name, Any]


class _MarginalMeasure(RowMeanMeasure):
    prediction_type = "marginals"
    bigger_is_better = False


class MeanBrier(_MarginalMeasure):
    """The squared distance between a class's probabilities and its label, from 0 to 2 (Fernandes et al., 2013).

    Examples
    --------
    >>> MeanBrier()({"a": ["x"]}, {"a": {"x": [0.25], "y": [0.75]}})
    1.125
    """

    def score_rows(self, batch: PredictionBatch) -> F64:
        sum_of_squares = np.column_stack([np.nansum(marginals**2, axis=1) for marginals in batch.marginals])
        return compute_masked_mean(sum_of_squares - 2 * batch.get_label_probabilities() + 1, batch.is_labelled)


class CalibratedBrier(_MarginalMeasure):
    """The expected fraction of wrong classes in a vector drawn from the posterior. It depends only on the marginals.

    Examples
    --------
    >>> CalibratedBrier()({"a": ["x"]}, {"a": {"x": [0.25], "y": [0.75]}})
    0.75
    """

    def score_rows(self, batch: PredictionBatch) -> F64:
        return compute_masked_mean(1 - batch.get_label_probabilities(), batch.is_labelled)


class LogLoss(_MarginalMeasure):
    """The negative log probability of a label, averaged over the classes.

    Examples
    --------
    >>> round(LogLoss()({"a": ["x"]}, {"a": {"x": [0.25], "y": [0.75]}}), 3)
    1.386
    """

    def score_rows(self, batch: PredictionBatch) -> F64:
        probabilities = np.maximum(batch.get_label_probabilities(), MIN_PROBABILITY)
        return compute_masked_mean(-np.log(probabilities), batch.is_labelled)


class MeanRank(_MarginalMeasure):
    """Posterior rank confidence: the fraction of a class's other values that are more probable than its label.

    Examples
    --------
    >>> MeanRank()({"a": ["x"]}, {"a": {"x": [0.25], "y": [0.75]}})
    1.0
    """

    def score_rows(self, batch: PredictionBatch) -> F64:
        ranks = np.zeros(batch.y_true.shape)
        for class_index, marginals in enumerate(batch.marginals):
            row_indices = np.flatnonzero(batch.y_true[:, class_index] >= 0)
            label_probabilities = marginals[row_indices, batch.y_true[row_indices, class_index]]
            ranks[row_indices, class_index] = compute_normalized_rank(marginals[row_indices], label_probabilities)
        return compute_masked_mean(ranks, batch.is_labelled)


class _PosteriorMeasure(RowMeanMeasure):
    """The base class of joint measures. A row's score is the mean over its label groups, by default a single one."""

    prediction_type = "posterior"
    bigger_is_better = False

    @abc.abstractmethod
    def _score_group(self, posterior: Posterior, y: Labels) -> float:
        """Return the score of the label group `y` under `posterior`."""

    def score_rows(self, batch: PredictionBatch) -> F64:
        scores = np.zeros(len(batch.y_true))
        for row, (posterior, y) in enumerate(zip(batch.posteriors, batch.iter_labels(), strict=True)):
            if y:
                groups = self._group_labels(posterior, y)
                scores[row] = statistics.fmean([self._score_group(posterior, group) for group in groups])
        return scores

    def _group_labels(self, posterior: Posterior, y: Labels) -> list[Labels]:
        return [y]


class _ComponentMeasure(_PosteriorMeasure):
    def __init__(self, components: Components | None = None) -> None:
        super().__init__()
        self.components = components

    def _group_labels(self, posterior: Posterior, y: Labels) -> list[Labels]:
        components = posterior.components if self.components is None else self.components
        return [{name: y[name] for name in names} for names in group_by_component(y, components)]


class GlobalBrier(_PosteriorMeasure):
    """The squared distance between the joint posterior and the label vector, from 0 to 2.

    It is computed without enumerating the label vectors.

    Examples
    --------
    >>> from mbc_stream import MBC, Network
    >>> network = Network("ab", {"a": [0, 1], "b": [0, 1]}, {}, {"a": [0.8, 0.2], "b": [0.4, 0.6]})
    >>> posterior = MBC(network=network).posterior_one({})
    >>> round(GlobalBrier()([{"a": 0, "b": 0}], [posterior]), 3)
    0.714
    """

    def _score_group(self, posterior: Posterior, y: Labels) -> float:
        known_classes = [name for name in y if name in posterior.classes]
        sum_of_squares = posterior.compute_sum_of_squares(known_classes) if known_classes else 0.0
        return sum_of_squares - 2 * math.exp(_compute_label_log_probability(posterior, y)) + 1


class GlobalLogLoss(_PosteriorMeasure):
    """The negative log probability of the label vector.

    Examples
    --------
    >>> from mbc_stream import MBC, Network
    >>> network = Network("ab", {"a": [0, 1], "b": [0, 1]}, {}, {"a": [0.8, 0.2], "b": [0.4, 0.6]})
    >>> posterior = MBC(network=network).posterior_one({})
    >>> round(GlobalLogLoss()([{"a": 0, "b": 0}], [posterior]), 3)
    1.139
    """

    def _score_group(self, posterior: Posterior, y: Labels) -> float:
        return -max(_compute_label_log_probability(posterior, y), len(y) * math.log(MIN_PROBABILITY))


class GlobalRank(_PosteriorMeasure):
    """Posterior rank confidence: the fraction of the other label vectors that are more probable.

    It enumerates the label vectors, of which there may be at most 2^20.

    Examples
    --------
    >>> from mbc_stream import MBC, Network
    >>> network = Network("ab", {"a": [0, 1], "b": [0, 1]}, {}, {"a": [0.8, 0.2], "b": [0.4, 0.6]})
    >>> posterior = MBC(network=network).posterior_one({})
    >>> round(GlobalRank()([{"a": 0, "b": 0}], [posterior]), 3)
    0.333
    """

    def _score_group(self, posterior: Posterior, y: Labels) -> float:
        codes = tuple(posterior.label_encoder.codes.get(name, {}).get(value) for name, value in y.items())
        if None in codes:  # The model does not know one of the labels.
            return 1.0
        table = posterior.table(list(y))
        return float(compute_normalized_rank(table.ravel(), np.asarray(table[codes])))


class ComponentBrier(_ComponentMeasure, GlobalBrier):
    """The mean of `GlobalBrier` over groups of classes.

    Parameters
    ----------
    components
        The groups of class names. By default, the components of the model's network at each row.

    Examples
    --------
    >>> from mbc_stream import MBC, Network
    >>> network = Network("ab", {"a": [0, 1], "b": [0, 1]}, {}, {"a": [0.8, 0.2], "b": [0.4, 0.6]})
    >>> posterior = MBC(network=network).posterior_one({})
    >>> round(ComponentBrier()([{"a": 0, "b": 0}], [posterior]), 3)
    0.4
    """


class ComponentRank(_ComponentMeasure, GlobalRank):
    """The mean of `GlobalRank` over groups of classes.

    Parameters
    ----------
    components
        The groups of class names. By default, the components of the model's network at each row.

    Examples
    --------
    >>> from mbc_stream import MBC, Network
    >>> network = Network("ab", {"a": [0, 1], "b": [0, 1]}, {}, {"a": [0.8, 0.2], "b": [0.4, 0.6]})
    >>> posterior = MBC(network=network).posterior_one({})
    >>> round(ComponentRank()([{"a": 0, "b": 0}], [posterior]), 3)
    0.5
    """


def compute_normalized_rank(probabilities: F64, label_probability: F64) -> F64:
    """Return the fraction of the other `probabilities` on the last axis above `label_probability`. A tie counts half.

    NaN marks a value that the model does not know. Such a label ranks last, and other such values are ignored.
    """
    threshold = label_probability[..., None]
    greater_count = (probabilities > threshold * (1 + _TIE_TOLERANCE)).sum(axis=-1)
    # The 1 that is subtracted below is the label itself.
    greater_or_equal_count = (probabilities >= threshold * (1 - _TIE_TOLERANCE)).sum(axis=-1) - 1
    other_count = (probabilities >= 0).sum(axis=-1) - 1
    return np.where(
        np.isnan(label_probability), 1.0, (greater_count + greater_or_equal_count) / 2 / np.maximum(other_count, 1)
    )


def _compute_label_log_probability(posterior: Posterior, y: Labels) -> float:
    """Return the log probability of `y` under `posterior`, or -inf if `y` has a class that the model lacks."""
    return posterior.log_probability(y) if posterior.classes.keys() >= y.keys() else -math.inf
