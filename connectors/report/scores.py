"""Accumulates the scores of predictions, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import mbc_stream

from .binned_series import BinnedSeries
from .confusion import ConfusionMatrices

if TYPE_CHECKING:
    from mbc_stream.metrics.encoding import PredictionBatch
    from mbc_stream.native import F64


class PredictorScores:
    """The accuracy series and confusion matrices of the model or of one baseline."""

    def __init__(self) -> None:
        self.global_accuracy = BinnedSeries()
        self.mean_accuracy = BinnedSeries()
        self.confusion = ConfusionMatrices()

    def update(self, class_names: Iterable[Any], batch: PredictionBatch) -> F64:
        """Add `batch`, and return the fraction of correct labels in each row, or NaN for an unlabelled row."""
        is_labelled = batch.is_labelled.any(axis=1)
        row_accuracies = np.where(is_labelled, mbc_stream.metrics.MeanAccuracy().score_rows(batch), np.nan)
        self.mean_accuracy.extend(row_accuracies)
        self.global_accuracy.extend(np.floor(row_accuracies))  # 1 only if every class is right
        self.confusion.update(class_names, batch)
        return row_accuracies

    def compute_scores(self, classes: Mapping[Any, Sequence[Any]], loss: Any) -> dict[str, float | None]:
        """Return the accuracies, which are None without labels, and the mean cost if `loss` is per class."""
        values = {"global_accuracy": self.global_accuracy.mean, "mean_accuracy": self.mean_accuracy.mean}
        if self.confusion.labelled_row_count and isinstance(loss, Mapping) and loss.keys() <= classes.keys():
            values["mean_cost"] = self.confusion.compute_mean_cost(classes, loss)
        return values
