"""A linear score for each class value, trained by AdaGrad on the errors of the whole model."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..native import F32, F64, I64, Entries, F32x2, F64x2, inline, kernel, require, unchecked
from ..preprocessing.discretizer import MISSING_STATE, Discretizer
from ..preprocessing.schema import NUMERIC_VALUE, get_category_capacity
from ..preprocessing.training_data import SchemaDelta
from ..serialization.fields import field
from ..serialization.state_reader import StateReader
from .base import (
    Attribution,
    BaseScorer,
    RowContext,
    add_scaled,
    append_new_columns,
    get_row_features,
    round_up_to_block,
)

LEARNING_RATE = 0.2  # for an input vector of unit norm
INDICATOR_VALUE = 2.0  # the input for a category or a present word, on the scale of z-scores


class LinearScorer(BaseScorer):
    """The weight matrix has a slot for each input and a column for each class value, both in order of arrival.

    Slot 0 is the bias. A feature has one slot for its number, followed by one for each category.
    """

    name = "linear"
    initial_weights = (0.5,)

    slot_offsets: I64 = field("variables", key="first_slot", high="used_slot_count")
    slot_counts: I64 = field("variables", key="slot_count", high="used_slot_count")
    used_slot_count: int = field(fill=1)
    value_columns: I64  # by class value
    weights: F32x2 = field("slots", "column_capacity")
    squared_gradients: F32x2 = field("slots", "column_capacity")  # AdaGrad's sums
    # For the current row:
    input_count: int
    input_variable_ids: I64 = field("inputs")  # -1 for the bias
    input_slots: I64 = field("inputs")
    input_values: F32 = field("inputs")
    scores: F32 = field("columns")
    errors: F32 = field("columns")

    @staticmethod
    @kernel
    def score(scorer: LinearScorer, context: RowContext, scores: F64x2) -> None:
        read_inputs(scorer, context, get_row_features(context))
        compute_column_scores(scorer)
        for value_index in range(len(scorer.value_columns)):
            scores[0, value_index] = scorer.scores[scorer.value_columns[value_index]]

    @staticmethod
    @kernel
    def learn(scorer: LinearScorer, context: RowContext, is_relabel: bool) -> None:
        """Take a step along the gradient that the weights would have if the stacking weight of the score were 1."""
        for value_index in range(len(scorer.value_columns)):
            scorer.errors[scorer.value_columns[value_index]] = context.errors[value_index]
        apply_errors(scorer, LEARNING_RATE)

    @staticmethod
    @inline
    def explain(scorer: LinearScorer, context: RowContext, attribution: Attribution, weights: F64) -> None:
        """Attribute each input's term to its feature, and the bias to the prior of the class."""
        attribute_inputs(scorer, attribution, weights[0])

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        schema = self.training_data.schema
        if delta.is_resized:
            self.grow_fields(variables=schema.capacity, inputs=schema.capacity + 1)
        if delta.has_new_class_value:
            self.value_columns = append_new_columns(self.value_columns, delta.is_old_value)
            self.grow_fields(columns=round_up_to_block(len(self.value_columns)))
        self._allocate_slots(delta.added + delta.extended)
        for variable_id in delta.reset:
            self.weights[self._get_slot_range(variable_id)] = 0
            self.squared_gradients[self._get_slot_range(variable_id)] = 0

    def permute_values(self, sources: I64) -> None:
        self.value_columns = self.value_columns[sources]

    def restart_values(self, value_indices: slice, weight_scale: float) -> None:
        self.weights[:, self.value_columns[value_indices]] *= weight_scale
        self.squared_gradients[:, self.value_columns[value_indices]] = 0

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "weights": self.weights[: self.used_slot_count, self.value_columns],
            "squares": self.squared_gradients[: self.used_slot_count, self.value_columns],
        }

    def set_state(self, reader: StateReader) -> None:
        schema = self.training_data.schema
        weights = reader.read_float_array("weights", [None, len(self.value_columns)], -1e30, 1e30)
        squared_gradients = reader.read_float_array("squares", weights.shape, 0, np.inf).astype(float)
        self.used_slot_count = max(len(weights), 1)
        self.load_fields(reader, used_slot_count=self.used_slot_count)
        slot_stops = self.slot_offsets + self.slot_counts
        reader.require((slot_stops <= self.used_slot_count).all(), "has 'first_slot' out of range")
        feature_ids = list(schema.feature_id_by_name.values())
        has_enough_slots = self.slot_counts > schema.category_count
        reader.require(has_enough_slots[feature_ids].all(), "has a 'slot_count' that is too small for its feature")
        self._ensure_weight_capacity()
        self.weights[: len(weights), self.value_columns] = weights
        # An infinite sum would make the next step NaN.
        self.squared_gradients[: len(weights), self.value_columns] = squared_gradients.clip(max=1e37)
        self._allocate_slots(feature_ids)  # Earlier releases reserved fewer.

    def _get_slot_range(self, variable_id: int) -> slice:
        start = self.slot_offsets.item(variable_id)
        return slice(start, start + self.slot_counts.item(variable_id))

    def _allocate_slots(self, variable_ids: list[int]) -> None:
        """Move each feature in `variable_ids` that has too few slots to the end, with spare slots for categories."""
        schema = self.training_data.schema
        used_slot_count = self.used_slot_count
        moves = []
        for feature_id in variable_ids:
            old_slot_count = self.slot_counts.item(feature_id)
            category_count = len(schema.categories[feature_id])
            category_capacity = get_category_capacity(category_count)
            if category_capacity < old_slot_count or schema.class_index.item(feature_id) >= 0:
                continue
            if old_slot_count:
                new_slots = slice(used_slot_count, used_slot_count + old_slot_count)
                moves.append((self._get_slot_range(feature_id), new_slots))
            new_slot_count = 1 + max(category_capacity, 2 * category_count)
            self.slot_offsets[feature_id] = used_slot_count
            self.slot_counts[feature_id] = new_slot_count
            used_slot_count += new_slot_count
        self.used_slot_count = used_slot_count
        self._ensure_weight_capacity()
        for old_slots, new_slots in moves:
            self.weights[new_slots] = self.weights[old_slots]
            self.squared_gradients[new_slots] = self.squared_gradients[old_slots]

    def _ensure_weight_capacity(self) -> None:
        slot_count, column_count = self.weights.shape
        if self.used_slot_count > slot_count:
            slot_count = 5 * self.used_slot_count // 4
        if len(self.scores) > column_count:
            column_count = len(self.scores) + len(self.scores) // 128 * 16  # An eighth more, in whole blocks.
        if (slot_count, column_count) != self.weights.shape:
            self.grow_fields(slots=slot_count, column_capacity=column_count)


@inline
def compute_column_scores(scorer: LinearScorer) -> None:
    """Set `scorer.scores` from the current inputs."""
    column_scores = scorer.scores
    for column in range(len(column_scores)):
        column_scores[column] = 0
    for i in range(scorer.input_count):
        add_scaled(column_scores, scorer.weights[scorer.input_slots[i]], scorer.input_values[i])


@inline
def apply_errors(scorer: LinearScorer, base_rate: float) -> None:
    """Take an AdaGrad step for the current inputs and `scorer.errors`."""
    squared_norm = 0.0
    for i in range(scorer.input_count):
        squared_norm += scorer.input_values[i] ** 2
    learning_rate = np.float32(base_rate / math.sqrt(squared_norm))
    for i in range(scorer.input_count):
        weights = scorer.weights[scorer.input_slots[i]]
        squared_gradients = scorer.squared_gradients[scorer.input_slots[i]]
        _update_weights(weights, squared_gradients, scorer.errors, scorer.input_values[i], learning_rate)


@inline
def attribute_inputs(scorer: LinearScorer, attribution: Attribution, weight: float) -> None:
    target_column = scorer.value_columns[attribution.target_value]
    alternative_column = scorer.value_columns[attribution.alternative_value]
    for i in range(scorer.input_count):
        slot = scorer.input_slots[i]
        slope = scorer.weights[slot, target_column] - scorer.weights[slot, alternative_column]
        contributor = scorer.input_variable_ids[i] if i else attribution.class_variable_id
        attribution.contributions[contributor] += weight * slope * scorer.input_values[i]


@kernel
def read_inputs(scorer: LinearScorer, context: RowContext, features: Entries) -> None:
    discretizer = context.training_data.discretizer
    scorer.input_variable_ids[0] = -1
    scorer.input_slots[0] = 0
    scorer.input_values[0] = INDICATOR_VALUE
    count = 1
    for i in range(len(features)):
        variable_id = features[i]["variable"]
        code = features[i]["code"]
        input_value = INDICATOR_VALUE
        if code == NUMERIC_VALUE:
            input_value = _standardize_number(discretizer, variable_id, features[i]["number"])
        scorer.input_variable_ids[count] = variable_id
        scorer.input_slots[count] = scorer.slot_offsets[variable_id] + code + 1
        scorer.input_values[count] = input_value
        # An input that is not counted is overwritten by the next one.
        count += code >= NUMERIC_VALUE and input_value != 0 and not discretizer.is_ignored[variable_id]
    scorer.input_count = count


@inline
def _standardize_number(discretizer: Discretizer, variable_id: int, number: float) -> float:
    """Return the clipped z-score of `number`. A sparse or unbinned feature is scaled but not centered."""
    if discretizer.zero_state[variable_id] != MISSING_STATE or discretizer.bin_count[variable_id] == 0:
        return INDICATOR_VALUE * max(-2.0, min(2.0, number * discretizer.scale[variable_id]))
    return max(-3.0, min(3.0, (number - discretizer.center[variable_id]) * discretizer.scale[variable_id]))


@unchecked
def _update_weights(weights: F32, squared_gradients: F32, errors: F32, input_value: float, learning_rate: Any) -> None:
    require(len(errors) <= min(len(weights), len(squared_gradients)))  # the bounds check for the whole loop
    for column in range(len(errors)):
        gradient = errors[column] * input_value
        squared_gradients[column] += gradient * gradient
        weights[column] += learning_rate * gradient / np.sqrt(squared_gradients[column] + np.float32(1))
