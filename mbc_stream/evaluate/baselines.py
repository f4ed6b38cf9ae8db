"""Baselines that predict from the earlier labels of a stream alone."""

from __future__ import annotations

import dataclasses

import numpy as np

from ..native import I32, I64, I32x2, I64x2, Struct, entry_point, grow_array, inline
from ..serialization.fields import Stateful, field
from .prequential import Outcome


class _LabelCounts(Struct, Stateful):
    counts: I64x2 = field("classes", "values")
    majority_labels: I32 = field("classes", fill=-1)  # a code, or -1 before the first label
    last_labels: I32 = field("classes", fill=-1)

    def ensure_capacity(self, class_count: int, value_count: int) -> None:
        self.grow_fields(classes=class_count, values=max(self.counts.shape[1], value_count))


class Baselines:
    """Predicts each class's most frequent value, and its last value, among the labels that the model had learned.

    Examples
    --------
    >>> from mbc_stream import MBC, evaluate
    >>> outcome = evaluate.test_then_train(MBC(), {"x": [0] * 4}, {"y": ["a", "a", "b", "b"]})
    >>> baselines = evaluate.Baselines().predict_batch(outcome)
    >>> baselines["majority"].global_accuracy, baselines["last_label"].global_accuracy
    (0.25, 0.5)
    """

    def __init__(self) -> None:
        self._label_counts = _LabelCounts()
        self._counted_row_count = 0
        self._pending_labels: I32x2 = np.empty((0, 0), np.int32)  # of the rows that are not yet counted
        self._pending_learning_order: I64 = np.empty(0, np.int64)

    def predict_batch(self, outcome: Outcome) -> dict[str, Outcome]:
        """Predict the next block of a stream.

        Parameters
        ----------
        outcome
            The model's outcome on the block. The blocks must be passed in order.

        Returns
        -------
        dict
            The outcomes "majority" and "last_label". They have `guesses`, but no `predictions`.
        """
        arrived_labels = self._pop_arrived_labels(outcome)
        self._label_counts.ensure_capacity(
            class_count=arrived_labels.shape[1], value_count=arrived_labels.max(initial=0) + 1
        )
        majority_predictions = np.empty((len(arrived_labels) + 1, arrived_labels.shape[1]), np.int32)
        last_label_predictions = np.empty_like(majority_predictions)
        _predict_baselines(self._label_counts, arrived_labels, majority_predictions, last_label_predictions)
        known_counts = outcome.known - self._counted_row_count
        self._counted_row_count += len(arrived_labels)
        return {
            "majority": dataclasses.replace(outcome, predictions=None, guesses=majority_predictions[known_counts]),
            "last_label": dataclasses.replace(outcome, predictions=None, guesses=last_label_predictions[known_counts]),
        }

    def _pop_arrived_labels(self, outcome: Outcome) -> I32x2:
        """Return the uncounted labels that had arrived by the block's last prediction, in order of arrival."""
        pending_labels = grow_array(self._pending_labels, len(self._pending_labels), outcome.truths.shape[1], fill=-1)
        labels = np.concatenate([pending_labels, outcome.truths], dtype=np.int32)
        learning_order = np.concatenate([self._pending_learning_order, outcome.learning_order])
        has_arrived = learning_order < outcome.known.max(initial=0)
        self._pending_labels = labels[~has_arrived]
        self._pending_learning_order = learning_order[~has_arrived]
        return labels[has_arrived][np.argsort(learning_order[has_arrived])]


@entry_point
def _predict_baselines(
    label_counts: _LabelCounts, labels: I32x2, majority_predictions: I32x2, last_label_predictions: I32x2
) -> None:
    """Count `labels`, and write the predictions before each row is counted, and after the last."""
    for row in range(len(labels) + 1):
        for class_index in range(labels.shape[1]):
            majority_predictions[row, class_index] = label_counts.majority_labels[class_index]
            last_label_predictions[row, class_index] = label_counts.last_labels[class_index]
            if row < len(labels) and labels[row, class_index] >= 0:
                _count_label(label_counts, class_index, labels[row, class_index])


@inline
def _count_label(label_counts: _LabelCounts, class_index: int, code: int) -> None:
    counts = label_counts.counts[class_index]
    majority = label_counts.majority_labels[class_index]
    counts[code] += 1
    label_counts.last_labels[class_index] = code
    if majority < 0 or counts[code] > counts[majority]:
        label_counts.majority_labels[class_index] = code
