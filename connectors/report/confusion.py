"""Counts the pairs of label and prediction of each class, and derives precision, recall and cost from them."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mbc_stream.metrics.encoding import PredictionBatch
from mbc_stream.preprocessing.values import get_value_sort_key

from ..formatting import format_score

_LOW_RECALL_THRESHOLD = 0.9  # A value is reported only if the upper bound of its recall is below this.


PairCounts = collections.Counter[tuple[int, int]]  # by label code and predicted code


class ValueScores(NamedTuple):
    value: Any
    support: int  # rows with this value as their label
    predicted_count: int  # labelled rows for which it was predicted
    true_positive_count: int  # rows where it is both the label and the prediction
    most_confused_value: Any  # the most frequent wrong prediction for it, or None

    @property
    def precision(self) -> float | None:
        return self.true_positive_count / self.predicted_count if self.predicted_count else None

    @property
    def recall(self) -> float | None:
        return self.true_positive_count / self.support if self.support else None

    @property
    def recall_upper_bound(self) -> float:
        """The upper end of the Wilson interval at z = 2, so that low support is not reported as low recall."""
        missed_count = self.support - self.true_positive_count
        spread = 2 * math.sqrt(self.true_positive_count * missed_count / max(self.support, 1) + 1)
        return (self.true_positive_count + 2 + spread) / (self.support + 4)


class ClassScores(NamedTuple):
    name: Any
    support: int  # rows with a label for this class
    values: list[ValueScores]  # the most frequent first

    @property
    def accuracy(self) -> float:
        return sum(value.true_positive_count for value in self.values) / self.support

    @property
    def lowest_recall_value(self) -> ValueScores:
        return min(self.values, key=lambda value: value.recall_upper_bound)

    def select_top_values(self, max_count: int) -> list[ValueScores]:
        """Return the `max_count` most frequent values, always including the one with the lowest recall."""
        frequent = self.values[:max_count]
        return frequent if self.lowest_recall_value in frequent else [*frequent[:-1], self.lowest_recall_value]


class ClassAccuracy(NamedTuple):
    """The accuracy of the model and of the majority baseline on the same rows of one class."""

    name: Any
    support: int
    accuracy: float
    majority_accuracy: float

    @property
    def table_cells(self) -> list[str]:
        """The numeric fields, formatted as a table row."""
        return [f"{self.support:,}", format_score(self.accuracy), format_score(self.majority_accuracy)]


class ConfusionMatrices:
    """A sparse confusion matrix for each class. Memory grows with the number of values, not of rows."""

    def __init__(self) -> None:
        self.labelled_row_count = 0  # rows with at least one label
        self._pair_counts: dict[Any, PairCounts] = collections.defaultdict(collections.Counter)

    def update(self, class_names: Iterable[Any], batch: PredictionBatch) -> None:
        label_codes = batch.y_true
        predicted_codes = batch.y_pred
        self.labelled_row_count += int((label_codes >= 0).any(axis=1).sum())
        for class_index, name in enumerate(class_names):
            is_labelled = label_codes[:, class_index] >= 0
            packed = (
                label_codes[is_labelled, class_index].astype(np.int64) << 32
                | predicted_codes[is_labelled, class_index] + 1
            )
            pairs, counts = np.unique(packed, return_counts=True)
            for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
                label_code, predicted_code = divmod(pair, 1 << 32)
                self._pair_counts[name][label_code, predicted_code - 1] += count

    def compute_class_scores(self, classes: Mapping[Any, Sequence[Any]]) -> list[ClassScores]:
        """Return the scores of each class that has a label. `classes` maps value codes to values."""
        return [
            _compute_class_scores(name, values, self._pair_counts[name])
            for name, values in classes.items()
            if self._pair_counts[name]
        ]

    def compute_mean_cost(self, classes: Mapping[Any, Sequence[Any]], loss: Mapping[Any, Any]) -> float:
        """Return the mean cost of a labelled row, summed over classes. An error that `loss` omits costs 1."""
        total = 0.0
        for name, values in classes.items():
            for (label_code, predicted_code), count in self._pair_counts[name].items():
                costs = loss.get(name, {}).get(values[label_code], {})
                total += count * costs.get(
                    values[predicted_code] if predicted_code >= 0 else None, label_code != predicted_code
                )
        return total / self.labelled_row_count


def describe_low_recall_values(class_scores: Iterable[ClassScores], max_count: int) -> list[str]:
    """Return a sentence on the lowest-recall value of up to `max_count` classes, the worst first."""
    low_recall_scores = [
        scores for scores in class_scores if scores.lowest_recall_value.recall_upper_bound < _LOW_RECALL_THRESHOLD
    ]
    low_recall_scores.sort(key=lambda scores: scores.lowest_recall_value.recall_upper_bound)
    return [_describe_misses(scores.name, scores.lowest_recall_value) for scores in low_recall_scores[:max_count]]


def _describe_misses(name: Any, value: ValueScores) -> str:
    missed_count = value.support - value.true_positive_count
    quantifier = f"{missed_count / value.support:.0%} of the" if value.true_positive_count else "All"
    if quantifier.startswith("100%"):
        quantifier = "Over 99% of the"
    return f"{quantifier} {value.support:,} rows where {name!s:.60} is {value.value!s:.60} were missed."


def _compute_class_scores(name: Any, values: Sequence[Any], pairs: PairCounts) -> ClassScores:
    supports: collections.Counter[int] = collections.Counter()
    predicted_counts: collections.Counter[int] = collections.Counter()
    most_confused_values: dict[int, Any] = {}
    for (label_code, predicted_code), count in pairs.most_common():
        supports[label_code] += count
        predicted_counts[predicted_code] += count
        if predicted_code not in (label_code, -1):
            most_confused_values.setdefault(label_code, values[predicted_code])
    value_scores = [
        ValueScores(value, supports[code], predicted_counts[code], pairs[code, code], most_confused_values.get(code))
        for code, value in enumerate(values)
        if supports[code] or predicted_counts[code]
    ]
    value_scores.sort(key=lambda scores: (-scores.support, get_value_sort_key(scores.value)))
    return ClassScores(name, supports.total(), value_scores)
