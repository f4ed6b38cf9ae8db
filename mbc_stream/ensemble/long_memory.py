"""A scorer that ignores recency, for the model to fall back on when labels are so late that recency is worthless.

The other scorers follow the newest rows, and are trained on the residuals of each other. This one is a standalone
multinomial logistic regression for each class, trained by experience replay on random rows of the window. Its second
score is each value's log frequency over all time. It exists only while labels are late.
"""

from __future__ import annotations

import math
from typing import Any

from ..native import F64, Entries, F64x2, inline, kernel
from ..native.simd import exp_in_place, log_in_place
from ..preprocessing.sliding_window import get_row, get_row_weight
from ..preprocessing.tokenizer import update_hash
from ..preprocessing.training_data import SchemaDelta, TrainingData
from ..serialization.fields import field
from ..serialization.state_reader import StateReader
from .base import Attribution, BaseScorer, RowContext, get_row_features
from .linear import LinearScorer, apply_errors, attribute_inputs, compute_column_scores, read_inputs

_REPLAYS_PER_ROW = 2
_LEARNING_RATE = 0.3
_PRIOR_COUNT = 0.5
_MAX_LOGIT = 300.0


class LongMemoryScorer(BaseScorer):
    name = "long memory"
    initial_weights = (0.0, 0.0)
    requires_late_labels = True

    regression: LinearScorer
    # Over all time:
    label_counts: F64 = field("values", fill=_PRIOR_COUNT, key="label_counts", low=_PRIOR_COUNT, high=1e100)
    odds: F64 = field("values")  # of the row that is being replayed

    def __init__(self, training_data: TrainingData) -> None:
        super().__init__(training_data)
        self.regression = LinearScorer(training_data)

    @staticmethod
    @kernel
    def score(scorer: LongMemoryScorer, context: RowContext, scores: F64x2) -> None:
        regression = scorer.regression
        read_inputs(regression, context, get_row_features(context))
        compute_column_scores(regression)
        for value_index in range(len(scorer.label_counts)):
            scores[0, value_index] = regression.scores[regression.value_columns[value_index]]
            scores[1, value_index] = scorer.label_counts[value_index]
        log_in_place(scores[1])

    @staticmethod
    @kernel
    def learn(scorer: LongMemoryScorer, context: RowContext, is_relabel: bool) -> None:
        for class_index in range(len(context.labels)):
            label = context.labels[class_index]
            if label >= 0:
                scorer.label_counts[context.class_offsets[class_index] + label] += context.row_weight
        window = context.training_data.window
        stored_count = window.row_count - window.oldest_row
        for step in range(_REPLAYS_PER_ROW if stored_count else 0):
            row = window.oldest_row + _draw_random_number(window.row_count, step) % stored_count
            _replay_row(scorer, context, get_row(window, row), get_row_weight(window, row))

    @staticmethod
    @inline
    def explain(scorer: LongMemoryScorer, context: RowContext, attribution: Attribution, weights: F64) -> None:
        """Attribute the regression to its features, and the frequencies to the prior of the class."""
        attribute_inputs(scorer.regression, attribution, weights[0])
        odds = scorer.label_counts[attribution.target_value] / scorer.label_counts[attribution.alternative_value]
        attribution.contributions[attribution.class_variable_id] += weights[1] * math.log(odds)

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        self.regression.apply_schema_delta(delta)
        super().apply_schema_delta(delta)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"regression": self.regression.get_state()}

    def set_state(self, reader: StateReader) -> None:
        self.load_fields(reader)
        self.regression.set_state(reader.read_section("regression"))


@inline
def _draw_random_number(row_count: int, step: int) -> int:
    """Return 32 random bits. They depend only on the arguments, so there is no generator to save."""
    return update_hash(update_hash(update_hash(row_count, step), 1), 2) >> 24 & 0xFFFFFFFF


@kernel
def _replay_row(scorer: LongMemoryScorer, context: RowContext, entries: Entries, row_weight: float) -> None:
    """Take one AdaGrad step on the log-likelihood of the labels in `entries`, which follow the features."""
    regression = scorer.regression
    class_indices = context.training_data.schema.class_index
    feature_count = len(entries)
    while feature_count and class_indices[entries[feature_count - 1]["variable"]] >= 0:
        feature_count -= 1
    read_inputs(regression, context, entries[:feature_count])
    compute_column_scores(regression)
    for value_index in range(len(scorer.odds)):
        column = regression.value_columns[value_index]
        scorer.odds[value_index] = max(-_MAX_LOGIT, min(regression.scores[column], _MAX_LOGIT))
        regression.errors[column] = 0
    exp_in_place(scorer.odds)
    for i in range(feature_count, len(entries)):
        if entries[i]["code"] >= 0:
            _set_class_errors(scorer, context, class_indices[entries[i]["variable"]], entries[i]["code"], row_weight)
    apply_errors(regression, _LEARNING_RATE)


@inline
def _set_class_errors(
    scorer: LongMemoryScorer, context: RowContext, class_index: int, label: int, row_weight: float
) -> None:
    regression = scorer.regression
    start = context.class_offsets[class_index]
    stop = context.class_offsets[class_index + 1]
    total = 0.0
    for value_index in range(start, stop):
        total += scorer.odds[value_index]
    for value_index in range(start, stop):
        error = (value_index - start == label) - scorer.odds[value_index] / total
        regression.errors[regression.value_columns[value_index]] = row_weight * error
