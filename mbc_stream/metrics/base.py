"""The base classes of the measures.

Each measure is implemented on batches of rows. On a stream, rows are buffered until the buffer is full or `get` is
called.
"""

from __future__ import annotations

import abc
import math
from typing import Any, ClassVar

import numpy as np
from river import base

from ..inference.posterior import Posterior
from ..native import F64
from ..preprocessing.values import Row
from .encoding import BatchEncoder, ClassValues, PredictionBatch, PredictionType, make_prediction_type_error

_BUFFER_CAPACITY = 3 * 512  # list items, of which each row takes three
WEIGHT_EPSILON = 1e-9  # A weight below this is rounding error left by `revert`.


class Measure(base.Base, abc.ABC):
    """The base class of performance measures.

    On a stream, call `update` and `get`, as with river's metrics. To score whole frames, call the measure itself.

    Examples
    --------
    >>> from mbc_stream import metrics
    >>> measure = metrics.MeanAccuracy()
    >>> measure.update({"a": 1, "b": "x"}, {"a": 1, "b": "y"})
    >>> measure.get()
    0.5
    >>> measure({"a": [1, 2]}, {"a": [1, 2]})
    1.0
    """

    prediction_type: ClassVar[PredictionType] = "values"
    bigger_is_better = True
    requires_labels = True
    works_with_weights = True

    def __init__(self) -> None:
        self._encoder = BatchEncoder()
        # Each row's labels, prediction and weight, in one flat list, so that `update` keeps no tuple per row.
        self._buffer: list[Any] = []

    def __call__(self, Y: Any, predictions: Any, w: Any = None, classes: ClassValues | None = None) -> float:
        """Score a table of rows, independently of the rows passed to `update`.

        Parameters
        ----------
        Y
            The labels, with one column per class.
        predictions
            The result of `predict_many`, `predict_proba_many` or `posterior_many`, according to `prediction_type`.
        w
            The weight of each row. The default is 1.
        classes
            The values of each class, which name the columns if the probabilities are arrays.

        Returns
        -------
        float
            The score, or NaN if there is no label.
        """
        return self.score_batch(BatchEncoder().encode_frames(self.prediction_type, Y, predictions, w, classes))

    def score_batch(self, batch: PredictionBatch) -> float:
        """Return the score of the encoded `batch`, without changing this measure."""
        measure = self.clone()
        measure._add_batch(batch)
        return measure._compute_value()

    def update(self, y_true: Row, y_pred: Any, w: float = 1.0) -> None:
        """Add one row.

        The dicts are copied, so the caller may reuse them.

        Parameters
        ----------
        y_true
            The labels by class name.
        y_pred
            The result of `predict_one`, `predict_proba_one` or `posterior_one`, according to `prediction_type`.
        w
            The weight of the row.
        """
        if self.prediction_type != "posterior":
            y_pred = {**y_pred}
        elif not isinstance(y_pred, Posterior):
            raise make_prediction_type_error(self.prediction_type)
        self._buffer += ({**y_true}, y_pred, w)
        if len(self._buffer) >= _BUFFER_CAPACITY:
            self._flush_buffer()

    def revert(self, y_true: Row, y_pred: Any, w: float = 1.0) -> None:
        """Remove a row that was added before, as `river.utils.Rolling` does.

        Parameters
        ----------
        y_true, y_pred, w
            The arguments that were passed to `update`.
        """
        self.update(y_true, y_pred, -w)

    def get(self) -> float:
        """Return the score of the rows so far, or NaN if no label has been scored."""
        self._flush_buffer()
        return self._compute_value()

    def works_with(self, model: Any) -> bool:
        """Return whether river's evaluator, which never asks `model` for probabilities, can use this measure."""
        return self.prediction_type == "values"

    def __add__(self, other: Any) -> Any:
        from river.metrics.base import Metrics

        return Metrics([self, other])  # type: ignore[list-item]

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {self.get():.4f}"

    __str__ = __repr__

    def _flush_buffer(self) -> None:
        if not self._buffer:
            return
        y_true = self._buffer[0::3]
        predictions = self._buffer[1::3]
        weights = self._buffer[2::3]
        self._add_batch(self._encoder.encode_rows(self.prediction_type, y_true, predictions, weights))
        self._buffer.clear()

    @abc.abstractmethod
    def _add_batch(self, batch: PredictionBatch) -> None:
        """Accumulate `batch`. A row with a negative weight cancels an earlier row."""

    @abc.abstractmethod
    def _compute_value(self) -> float:
        """Return the score of all batches so far."""


class RowMeanMeasure(Measure):
    """The base class of measures that are the weighted mean of a per-row score, over the rows with a label."""

    _weighted_sum = 0.0
    _total_weight = 0.0

    @abc.abstractmethod
    def score_rows(self, batch: PredictionBatch) -> F64:
        """Return the score of each row of `batch`. The score of a row without labels is unspecified."""

    def _add_batch(self, batch: PredictionBatch) -> None:
        is_scored = batch.is_labelled.any(axis=1)
        if is_scored.any():
            weights = batch.weights[is_scored]
            self._weighted_sum += float(weights @ self.score_rows(batch)[is_scored])
            self._total_weight += float(weights.sum())

    def _compute_value(self) -> float:
        return self._weighted_sum / self._total_weight if self._total_weight > WEIGHT_EPSILON else math.nan


def compute_masked_mean(scores: Any, is_counted: Any) -> F64:
    """Return each row's mean of `scores` where `is_counted` is true, or 0 if it is true nowhere in the row."""
    return np.where(is_counted, scores, 0).sum(axis=1) / np.maximum(is_counted.sum(axis=1), 1)


def safe_divide(numerator: Any, denominator: Any) -> Any:
    """Return `numerator / denominator`, or 0 where `denominator` is 0."""
    return numerator / np.where(denominator > WEIGHT_EPSILON, denominator, np.inf)
