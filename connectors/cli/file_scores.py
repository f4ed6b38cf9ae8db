"""Scores the predictions of `predict` against the labels in its input file."""

from typing import Any

from mbc_stream.metrics.encoding import BatchEncoder

from ..formatting import format_count
from ..report.confusion import ClassAccuracy
from ..report.scores import PredictorScores
from .summaries import format_class_accuracies, format_scores


class FileScores:
    """The model's scores, and those of always predicting each class's most frequent value in the file."""

    def __init__(self) -> None:
        self._encoder = BatchEncoder()
        self._scores = PredictorScores()

    @property
    def labelled_row_count(self) -> int:
        return self._scores.confusion.labelled_row_count

    def update(self, labels: dict[Any, Any], predictions: dict[Any, Any]) -> None:
        """Add a block. Both arguments have a column for each class, and a missing label is not scored."""
        if any(label is not None for column in labels.values() for label in column):
            batch = self._encoder.encode_frames("values", labels, predictions, weights=None, classes=None)
            self._scores.update(batch.classes, batch)

    def format_summary(self, loss: Any) -> str:
        classes = {name: encoder.seen_values for name, encoder in self._encoder.items()}
        accuracies = [
            ClassAccuracy(result.name, result.support, result.accuracy, result.values[0].support / result.support)
            for result in self._scores.confusion.compute_class_scores(classes)
        ]
        scores = format_scores(self._scores.compute_scores(classes, loss))
        heading = f"mbc-stream: {format_count(self.labelled_row_count, 'labelled row')}, {scores}"
        return "\n".join([heading, *format_class_accuracies(accuracies)])
