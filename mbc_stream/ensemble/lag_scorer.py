"""Favours the value that each class had `lag` rows earlier."""

from __future__ import annotations

import numpy as np

from ..native import F64, I64, F64x2, compute_offsets, inline, kernel
from ..preprocessing.training_data import SchemaDelta
from ..preprocessing.values import LagFeature, normalize_value
from .base import Attribution, BaseScorer, RowContext, get_row_features

LAGGED_VALUE_SCORE = 3.0


class LagScorer(BaseScorer):
    """The score is `LAGGED_VALUE_SCORE` for the lagged value of a class, and 0 for its other values."""

    name = "repeats"
    initial_weights = (1.0,)

    category_offsets: I64  # by variable: its first index in `class_value_indices`, or -1 unless it is a lag feature
    class_value_indices: I64  # by category of a lag feature: the index of the equal class value, or -1
    lag_variable_ids: I64  # by variable of a class: the id of its lag feature, or -1

    @staticmethod
    @kernel
    def score(scorer: LagScorer, context: RowContext, scores: F64x2) -> None:
        for value_index in range(scores.shape[1]):
            scores[0, value_index] = 0.0
        if len(scorer.class_value_indices) == 0:
            return
        features = get_row_features(context)
        for i in range(len(features)):
            variable_id = features[i]["variable"]
            code = features[i]["code"]
            offset = scorer.category_offsets[variable_id]
            if offset >= 0 and code >= 0 and not context.training_data.discretizer.is_ignored[variable_id]:
                value_index = scorer.class_value_indices[offset + code]
                if value_index >= 0:
                    scores[0, value_index] = LAGGED_VALUE_SCORE

    @staticmethod
    @inline
    def explain(scorer: LagScorer, context: RowContext, attribution: Attribution, weights: F64) -> None:
        if attribution.log_odds:
            attribution.contributions[scorer.lag_variable_ids[attribution.class_variable_id]] += attribution.log_odds

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        schema = self.training_data.schema
        if not schema.lag_feature_id_by_class and not len(self.class_value_indices):
            return
        has_new_lag_value = any(isinstance(schema.names[variable_id], LagFeature) for variable_id in delta.extended)
        if has_new_lag_value or delta.has_new_class_value or delta.is_resized or delta.reset:
            self._map_categories_to_class_values()

    def _map_categories_to_class_values(self) -> None:
        schema = self.training_data.schema
        class_offsets = compute_offsets(schema.class_cardinalities)
        self.category_offsets = np.full(schema.capacity, -1)
        self.lag_variable_ids = np.full(schema.capacity, -1)
        value_indices: list[int] = []
        for name, feature_id in schema.lag_feature_id_by_class.items():
            if name not in schema.class_id_by_name:
                continue
            class_id = schema.class_id_by_name[name]
            offset = class_offsets[schema.class_index[class_id]]
            codes = schema.category_codes[class_id]
            index_by_value = {normalize_value(name, value): offset + code for value, code in codes.items()}
            self.category_offsets[feature_id] = len(value_indices)
            self.lag_variable_ids[class_id] = feature_id
            value_indices += [index_by_value.get(value, -1) for value in schema.categories[feature_id]]
        self.class_value_indices = np.array(value_indices, np.int64)
