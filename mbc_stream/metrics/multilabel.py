"""Multi-label measures, for binary classes whose positive value means that the label is present.

The example-based measures compare a row's set of present labels with the predicted set, and score 1 if both are empty.
The ranking measures order a row's labels by their probability of being present, with absent labels first in a tie.
"""

from __future__ import annotations

import abc
from typing import Any, NamedTuple

import numpy as np

from ..native import F64, I64, F64x2
from .base import RowMeanMeasure, compute_masked_mean, safe_divide
from .confusion import UNSEEN_CODE, ConfusionCounts, find_positive_code
from .encoding import PredictionBatch


class _MultiLabelMeasure(RowMeanMeasure):
    """The base class of measures that need a positive value for every class."""

    def __init__(self, positive: Any = None) -> None:
        super().__init__()
        self.positive = positive

    def _get_positive_codes(self, batch: PredictionBatch) -> I64:
        """Return the code of the positive value of each class in `batch`."""
        codes = []
        for name, values in batch.classes.items():
            code = find_positive_code(name, values, self.positive)
            if code is None:
                raise ValueError(
                    f"Class {name!r} has the values {str(values)[:99]}, which are not true and false. "
                    "Pass the value that means present as positive=."
                )
            codes.append(code)
        return np.array(codes)


class _ExampleBasedMeasure(_MultiLabelMeasure):
    """The base class of measures that compare a row's set of present labels with the predicted set."""

    @abc.abstractmethod
    def _score_counts(self, counts: ConfusionCounts) -> F64:
        """Return the score of each row from its `counts`."""

    def score_rows(self, batch: PredictionBatch) -> F64:
        positive_codes = self._get_positive_codes(batch)
        is_present = batch.y_true == positive_codes
        is_predicted = (batch.y_pred == positive_codes) & batch.is_labelled
        counts = ConfusionCounts(
            true_positives=(is_present & is_predicted).sum(axis=1),
            actual_positives=is_present.sum(axis=1),
            predicted_positives=is_predicted.sum(axis=1),
        )
        return np.where(counts.actual_positives + counts.predicted_positives > 0, self._score_counts(counts), 1)


class ExampleAccuracy(_ExampleBasedMeasure):
    """The Jaccard index of a row's present labels and its predicted labels.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> ExampleAccuracy()([{"a": 1, "b": 1, "c": 0}], [{"a": 1, "b": 0, "c": 0}])
    0.5
    """

    def _score_counts(self, counts: ConfusionCounts) -> F64:
        union_sizes = counts.actual_positives + counts.predicted_positives - counts.true_positives
        return safe_divide(counts.true_positives, union_sizes)


class ExamplePrecision(_ExampleBasedMeasure):
    """The fraction of a row's predicted labels that are present.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> ExamplePrecision()([{"a": 1, "b": 1, "c": 0}], [{"a": 1, "b": 0, "c": 0}])
    1.0
    """

    def _score_counts(self, counts: ConfusionCounts) -> F64:
        return counts.compute_precision()


class ExampleRecall(_ExampleBasedMeasure):
    """The fraction of a row's present labels that are predicted.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> ExampleRecall()([{"a": 1, "b": 1, "c": 0}], [{"a": 1, "b": 0, "c": 0}])
    0.5
    """

    def _score_counts(self, counts: ConfusionCounts) -> F64:
        return counts.compute_recall()


class ExampleFBeta(_ExampleBasedMeasure):
    """The weighted harmonic mean of a row's precision and recall.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.
    beta
        The weight of recall relative to precision.

    Examples
    --------
    >>> round(ExampleFBeta()([{"a": 1, "b": 1, "c": 0}], [{"a": 1, "b": 0, "c": 0}]), 3)
    0.667
    """

    def __init__(self, positive: Any = None, beta: float = 1.0) -> None:
        super().__init__(positive)
        self.beta = beta

    def _score_counts(self, counts: ConfusionCounts) -> F64:
        return counts.compute_f_beta(self.beta)


class _LabelRanking(NamedTuple):
    """Arrays by row and rank, top label first. Missing labels come last, and are neither present nor absent."""

    is_present: Any
    is_absent: Any
    probabilities: F64x2

    def count_absent_above(self) -> Any:
        """Return the number of absent labels ranked above each present label, and 0 for other labels."""
        return self.is_present * self.is_absent.cumsum(axis=1)

    def count_present_below(self) -> Any:
        """Return the number of present labels ranked below each absent label, and 0 for other labels."""
        return self.is_absent * (self.is_present.sum(axis=1, keepdims=True) - self.is_present.cumsum(axis=1))

    def find_last_present_rank(self) -> I64:
        """Return the zero-based rank of each row's last present label, or 0 if it has none."""
        ranks = np.arange(self.is_present.shape[1])
        return np.where(self.is_present, ranks, 0).max(axis=1)


class _RankingMeasure(_MultiLabelMeasure):
    """The base class of measures that rank labels by probability, with absent labels first in a tie."""

    prediction_type = "marginals"
    bigger_is_better = False

    @abc.abstractmethod
    def _score_ranking(self, ranking: _LabelRanking) -> F64:
        """Return the score of each row of `ranking`."""

    def score_rows(self, batch: PredictionBatch) -> F64:
        positive_codes = self._get_positive_codes(batch)
        probabilities = np.zeros(batch.y_true.shape)
        for class_index, (marginals, code) in enumerate(zip(batch.marginals, positive_codes, strict=True)):
            if code != UNSEEN_CODE:
                probabilities[:, class_index] = np.nan_to_num(marginals[:, code])
        probabilities[~batch.is_labelled] = -np.inf
        is_present = batch.y_true == positive_codes
        is_absent = batch.is_labelled & ~is_present

        order = np.lexsort((is_present, -probabilities))
        ranked = [np.take_along_axis(array, order, axis=1) for array in (is_present, is_absent, probabilities)]
        return self._score_ranking(_LabelRanking(*ranked))


class OneError(_RankingMeasure):
    """The fraction of rows whose top-ranked label is absent.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9]}, "b": {1: [0.6]}, "c": {1: [0.2]}}
    >>> OneError()([{"a": 0, "b": 1, "c": 0}], probabilities)
    1.0
    """

    def _score_ranking(self, ranking: _LabelRanking) -> F64:
        return ranking.is_absent[:, 0].astype(float)


class Coverage(_RankingMeasure):
    """The number of steps down the ranking that cover all present labels. scikit-learn counts one more.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9]}, "b": {1: [0.6]}, "c": {1: [0.2]}}
    >>> Coverage()([{"a": 0, "b": 1, "c": 0}], probabilities)
    1.0
    """

    def _score_ranking(self, ranking: _LabelRanking) -> F64:
        return ranking.find_last_present_rank().astype(float)


class RankingLoss(_RankingMeasure):
    """The fraction of the pairs of a present and an absent label that are ranked in the wrong order.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9]}, "b": {1: [0.6]}, "c": {1: [0.2]}}
    >>> RankingLoss()([{"a": 0, "b": 1, "c": 0}], probabilities)
    0.5
    """

    def _score_ranking(self, ranking: _LabelRanking) -> F64:
        pair_counts = ranking.is_present.sum(axis=1) * ranking.is_absent.sum(axis=1)
        return safe_divide(ranking.count_absent_above().sum(axis=1), pair_counts)


class IsError(_RankingMeasure):
    """The fraction of rows in which an absent label is ranked above a present one.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9]}, "b": {1: [0.6]}, "c": {1: [0.2]}}
    >>> IsError()([{"a": 0, "b": 1, "c": 0}], probabilities)
    1.0
    """

    def _score_ranking(self, ranking: _LabelRanking) -> F64:
        return ranking.count_absent_above().any(axis=1).astype(float)


class MarginLoss(_RankingMeasure):
    """The number of ranks by which the lowest present label lies below the highest absent one.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9]}, "b": {1: [0.6]}, "c": {1: [0.2]}}
    >>> MarginLoss()([{"a": 0, "b": 1, "c": 0}], probabilities)
    1.0
    """

    def _score_ranking(self, ranking: _LabelRanking) -> F64:
        highest_absent = ranking.is_absent.argmax(axis=1)
        margin = np.maximum(ranking.find_last_present_rank() - highest_absent, 0)
        return np.where(ranking.is_absent.any(axis=1), margin, 0.0)


class RankingError(_RankingMeasure):
    """The sum of squared rank differences from the nearest correct ranking, relative to that of a full reversal.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9]}, "b": {1: [0.6]}, "c": {1: [0.2]}}
    >>> RankingError()([{"a": 0, "b": 1, "c": 0}], probabilities)
    0.25
    """

    def _score_ranking(self, ranking: _LabelRanking) -> F64:
        distances = ranking.count_absent_above() + ranking.count_present_below()
        label_counts = (ranking.is_present | ranking.is_absent).sum(axis=1)
        max_distance = label_counts * (label_counts**2 - 1) / 3
        return safe_divide((distances**2).sum(axis=1), max_distance)


class AveragePrecision(_RankingMeasure):
    """The mean over the present labels of the precision among the labels that are at least as probable.

    A row without a present label scores 1.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9]}, "b": {1: [0.6]}, "c": {1: [0.2]}}
    >>> AveragePrecision()([{"a": 0, "b": 1, "c": 0}], probabilities)
    0.5
    """

    bigger_is_better = True

    def _score_ranking(self, ranking: _LabelRanking) -> F64:
        tie_ends = _find_tie_ends(ranking.probabilities)
        cumulative_present = ranking.is_present.cumsum(axis=1)
        precisions = np.take_along_axis(cumulative_present, tie_ends, axis=1) / (tie_ends + 1)
        return np.where(ranking.is_present.any(axis=1), compute_masked_mean(precisions, ranking.is_present), 1)


def _find_tie_ends(probabilities: F64x2) -> Any:
    """Return, by row and rank, the last rank with an equal value in the sorted `probabilities`."""
    ranks = np.arange(probabilities.shape[1])
    differs_from_next = probabilities != np.roll(probabilities, -1, axis=1)
    ends = np.where(differs_from_next, ranks, ranks[-1])
    return np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
