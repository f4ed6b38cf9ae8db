"""Measures that are computed from each class's one-vs-rest confusion counts (Gil-Begue et al., 2021).

A binary class is scored on its positive value only, and any other class by the mean over its values. 0 / 0 is 0.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from ..config import require_choice
from ..native import F64x2, grow_array
from ..preprocessing.values import Name
from .base import WEIGHT_EPSILON, Measure, safe_divide
from .encoding import PredictionBatch

UNSEEN_CODE = -2  # the code of a positive value that has not been seen. It equals no label, not even a missing one.
_TRUE_STRINGS = {"1", "1.0", "true", "yes", "y"}
_FALSE_STRINGS = {"0", "0.0", "false", "no", "n", "-1", "-1.0"}
Average = Literal["macro", "micro"]


class ConfusionCounts(NamedTuple):
    """The confusion counts of one value against the rest. Each is a number, or an array for several at once."""

    true_positives: Any
    actual_positives: Any  # true positives and false negatives
    predicted_positives: Any  # true and false positives

    def compute_precision(self) -> Any:
        return safe_divide(self.true_positives, self.predicted_positives)

    def compute_recall(self) -> Any:
        return safe_divide(self.true_positives, self.actual_positives)

    def compute_f_beta(self, beta: float) -> Any:
        return safe_divide(
            (1 + beta**2) * self.true_positives, beta**2 * self.actual_positives + self.predicted_positives
        )


class ConfusionMeasure(Measure):
    """The base class of measures that are a formula of the confusion counts."""

    def __init__(self, average: Average = "macro", positive: Any = None) -> None:
        super().__init__()
        require_choice(get_args(Average)).check("average", average)
        self.average = average
        self.positive = positive
        self._class_values: dict[Name, Sequence[Any]] = {}
        self._counts: dict[Name, F64x2] = {}  # by `ConfusionCounts` field and code + 1. Column 0 is "missing".

    @abc.abstractmethod
    def _score_counts(self, counts: ConfusionCounts, total_weight: Any) -> Any:
        """Return the measure's value for `counts`. `total_weight` is the weight of the labelled rows."""

    def _add_batch(self, batch: PredictionBatch) -> None:
        self._class_values |= batch.classes
        for class_index, (name, values) in enumerate(batch.classes.items()):
            y_true = batch.y_true[:, class_index]
            y_pred = batch.y_pred[:, class_index]
            weights = batch.weights * (y_true >= 0)
            column_count = len(values) + 1
            true_positives = np.bincount(y_true + 1, weights * (y_true == y_pred), column_count)
            actual = np.bincount(y_true + 1, weights, column_count)
            predicted = np.bincount(y_pred + 1, weights, column_count)
            counts = np.array([true_positives, actual, predicted], float)
            if name in self._counts:
                counts += grow_array(self._counts[name], len(counts), column_count)
            self._counts[name] = counts

    def _compute_value(self) -> float:
        class_counts = []  # for each class that has labels: the counts of its scored values
        class_weights = []  # for the same classes: the weight of the labelled rows
        for name, counts in self._counts.items():
            total_weight = ConfusionCounts(*counts).actual_positives.sum()
            if total_weight > WEIGHT_EPSILON:
                class_counts.append(self._get_scored_counts(name))
                class_weights.append(total_weight)
        if not class_counts:
            return math.nan
        if self.average == "macro":
            class_scores = [
                self._score_counts(ConfusionCounts(*counts), total_weight).mean()
                for counts, total_weight in zip(class_counts, class_weights, strict=True)
            ]
            return float(np.mean(class_scores))
        summed_counts = np.sum([counts.mean(axis=1) for counts in class_counts], axis=0)
        return float(self._score_counts(ConfusionCounts(*summed_counts), sum(class_weights)))

    def _get_scored_counts(self, name: Name) -> F64x2:
        """Return the columns of the counts of class `name` that its score averages over."""
        codes = get_scored_codes(name, self._class_values[name], self.positive)
        if codes == [UNSEEN_CODE]:
            return np.zeros((len(ConfusionCounts._fields), 1))
        counts = self._counts[name][:, np.add(codes, 1)]
        if len(codes) == 1:
            return counts
        is_in_use = counts.max(axis=0) > WEIGHT_EPSILON  # All of a value's rows may have been reverted.
        return counts[:, is_in_use]


class Accuracy(ConfusionMeasure):
    """The fraction of rows in which a value is predicted if and only if it is the label.

    Parameters
    ----------
    average
        "macro" averages the scores of the classes. "micro" computes one score from their summed counts.
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> Accuracy()({"a": [1, 1, 0, 0]}, {"a": [1, 0, 0, 0]})
    0.75
    """

    def _score_counts(self, counts: ConfusionCounts, total_weight: Any) -> Any:
        errors = counts.actual_positives + counts.predicted_positives - 2 * counts.true_positives
        return 1 - safe_divide(errors, total_weight)


class Precision(ConfusionMeasure):
    """The fraction of a value's predictions that are correct.

    Parameters
    ----------
    average
        "macro" averages the scores of the classes. "micro" computes one score from their summed counts.
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> Precision()({"a": [1, 1, 0, 0]}, {"a": [1, 0, 0, 0]})
    1.0
    """

    def _score_counts(self, counts: ConfusionCounts, total_weight: Any) -> Any:
        return counts.compute_precision()


class Recall(ConfusionMeasure):
    """The fraction of a value's labels that are predicted.

    Parameters
    ----------
    average
        "macro" averages the scores of the classes. "micro" computes one score from their summed counts.
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> Recall()({"a": [1, 1, 0, 0]}, {"a": [1, 0, 0, 0]})
    0.5
    """

    def _score_counts(self, counts: ConfusionCounts, total_weight: Any) -> Any:
        return counts.compute_recall()


class FBeta(ConfusionMeasure):
    """The weighted harmonic mean of precision and recall.

    Parameters
    ----------
    average
        "macro" averages the scores of the classes. "micro" computes one score from their summed counts.
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.
    beta
        The weight of recall relative to precision.

    Examples
    --------
    >>> round(FBeta()({"a": [1, 1, 0, 0]}, {"a": [1, 0, 0, 0]}), 3)
    0.667
    """

    def __init__(self, average: Average = "macro", positive: Any = None, beta: float = 1.0) -> None:
        super().__init__(average, positive)
        self.beta = beta

    def _score_counts(self, counts: ConfusionCounts, total_weight: Any) -> Any:
        return counts.compute_f_beta(self.beta)


def find_positive_code(name: Name, values: Sequence[Any], positive: Any) -> int | None:
    """Return the index in `values` of the positive value of class `name`, or None if it has none.

    `positive` gives that value, for all classes or in a dict by class. By default it is the value that means true. The
    result is `UNSEEN_CODE` if the positive value has not occurred yet.
    """
    positive_value = positive.get(name) if isinstance(positive, Mapping) else positive
    if positive_value is not None:
        return values.index(positive_value) if positive_value in values else UNSEEN_CODE
    texts = [str(value).lower() for value in values]
    true_codes = [code for code, text in enumerate(texts) if text in _TRUE_STRINGS]
    if len(values) > 2 or len(true_codes) > 1 or not set(texts) <= _TRUE_STRINGS | _FALSE_STRINGS:
        return None
    return true_codes[0] if true_codes else UNSEEN_CODE


def get_scored_codes(name: Name, values: Sequence[Any], positive: Any) -> list[int]:
    """Return the code of the positive value if class `name` is binary and has one, or else all of its codes."""
    if len(values) <= 2:
        code = find_positive_code(name, values, positive)
        if code is not None:
            return [code]
    return list(range(len(values)))
