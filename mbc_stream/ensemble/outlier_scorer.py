"""Scores a row with an outlying number by the labels of the earlier outliers of the same feature.

Outliers may be so rare that the window holds none, so these counts are kept independently of the window.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..native import F64, I32, I64, F64x2, expand_array, inline, kernel
from ..preprocessing.discretizer import MISSING_STATE
from ..preprocessing.sample import Sample
from ..preprocessing.schema import NUMERIC_VALUE
from ..preprocessing.training_data import SchemaDelta
from ..serialization.fields import field
from ..serialization.state_reader import StateReader
from .base import Attribution, BaseScorer, RowContext, get_row_features

OUTLIER_Z_SCORE = 5.0
MAX_OUTLIER_FEATURES = 256
_PRIOR_ROWS = 2.0
_DECAY_RATE = 0.98  # per row in the same tail


class OutlierScorer(BaseScorer):
    """The score of a class value is the log of its relative frequency in the row's tail, divided by its prior.

    Each tracked feature has two consecutive tails, the lower one first.
    """

    name = "extremes"
    initial_weights = (1.0,)

    tail_offsets: I32 = field("variables", fill=-1)  # the index of its lower tail, or -1
    label_counts: F64x2  # by tail and class value
    # For the current row:
    active_tail: int  # the tail of the feature with the largest absolute z-score, or -1 if there is no outlier
    outlier_variable_id: int

    @staticmethod
    @kernel
    def score(scorer: OutlierScorer, context: RowContext, scores: F64x2) -> None:
        _find_most_extreme_tail(scorer, context)
        for value_index in range(len(context.priors)):
            scores[0, value_index] = 0.0
        if scorer.active_tail < 0:
            return
        counts = scorer.label_counts[scorer.active_tail]
        for class_index in range(len(context.class_offsets) - 1):
            start = context.class_offsets[class_index]
            stop = context.class_offsets[class_index + 1]
            total = _PRIOR_ROWS
            for value_index in range(start, stop):
                total += counts[value_index]
            for value_index in range(start, stop):
                lift = (counts[value_index] / context.priors[value_index] + _PRIOR_ROWS) / total
                scores[0, value_index] = math.log(lift)

    @staticmethod
    @kernel
    def learn(scorer: OutlierScorer, context: RowContext, is_relabel: bool) -> None:
        if scorer.active_tail < 0:
            return
        counts = scorer.label_counts[scorer.active_tail]
        for value_index in range(len(counts)):
            counts[value_index] *= _DECAY_RATE
        for class_index in range(len(context.labels)):
            if context.labels[class_index] >= 0:
                counts[context.class_offsets[class_index] + context.labels[class_index]] += context.row_weight

    @staticmethod
    @inline
    def explain(scorer: OutlierScorer, context: RowContext, attribution: Attribution, weights: F64) -> None:
        if scorer.active_tail >= 0:
            attribution.contributions[scorer.outlier_variable_id] += attribution.log_odds

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        super().apply_schema_delta(delta)
        if delta.has_new_class_value:
            self.label_counts = expand_array(self.label_counts, delta.is_old_value)

    def refit(self, sample: Sample) -> None:
        """Start to track the dense numeric features of `sample`. Those already tracked keep their counts."""
        is_dense = (sample.discretizer.bin_count > 0) & (sample.discretizer.zero_state == MISSING_STATE)
        is_tracked = self.tail_offsets >= 0
        feature_ids = np.flatnonzero(is_dense | is_tracked)[:MAX_OUTLIER_FEATURES]
        is_retained = is_tracked[feature_ids]
        counts = np.zeros((2 * len(feature_ids), self.label_counts.shape[1]))
        counts[is_retained.repeat(2)] = self._get_tail_counts(feature_ids[is_retained])
        self._assign_tails(feature_ids, counts)

    def get_state(self) -> dict[str, Any]:
        feature_ids = np.flatnonzero(self.tail_offsets >= 0)
        return {"features": feature_ids, "counts": self._get_tail_counts(feature_ids)}

    def set_state(self, reader: StateReader) -> None:
        feature_ids = reader.read_int_array("features", [None], high=len(self.training_data.schema.names) - 1)
        counts = reader.read_float_array("counts", [2 * len(feature_ids), self.label_counts.shape[1]], 0, 1e100)
        self._assign_tails(feature_ids, counts)

    def _get_tail_counts(self, feature_ids: I64) -> F64x2:
        tails = self.tail_offsets[feature_ids, None] + np.arange(2)
        return self.label_counts[tails.ravel()]

    def _assign_tails(self, feature_ids: I64, counts: F64x2) -> None:
        self.tail_offsets[:] = -1
        self.tail_offsets[feature_ids] = 2 * np.arange(len(feature_ids))
        self.label_counts = counts


@kernel
def _find_most_extreme_tail(scorer: OutlierScorer, context: RowContext) -> None:
    discretizer = context.training_data.discretizer
    scorer.active_tail = -1
    if not len(scorer.label_counts):
        return
    features = get_row_features(context)
    max_z_score = OUTLIER_Z_SCORE
    for i in range(len(features)):
        variable_id = features[i]["variable"]
        z_score = (features[i]["number"] - discretizer.center[variable_id]) * discretizer.scale[variable_id]
        is_more_extreme = abs(z_score) > max_z_score and features[i]["code"] == NUMERIC_VALUE
        if is_more_extreme and scorer.tail_offsets[variable_id] >= 0 and not discretizer.is_ignored[variable_id]:
            max_z_score = abs(z_score)
            scorer.active_tail = scorer.tail_offsets[variable_id] + (z_score > 0)
            scorer.outlier_variable_id = variable_id
