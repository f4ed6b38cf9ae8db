"""Reduces the weight of the ensemble on rows with missing features.

The network marginalizes a missing feature exactly. The ensemble cannot, because its weights were fitted with that
feature present. So the more a class depends on the missing features, the closer its prediction is to the network's.

A category that has been learned is not missing, even while the network has no state for it: the scorers use it at once.
Nor is any lagged label, since they have learned it as a class value.
"""

from __future__ import annotations

import numpy as np

from ..native import F64, I32, I64, U8, F64x2, Struct, inline, kernel
from ..preprocessing.binning import MIN_MISSING_STATE_FRACTION
from ..preprocessing.discretizer import MISSING_STATE
from ..preprocessing.independence import compute_relevance_by_class
from ..preprocessing.sample import Sample
from ..preprocessing.schema import UNKNOWN_CATEGORY, Schema
from ..preprocessing.sliding_window import find_entry_index
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .base import RowContext, get_row_features

MAX_DISCOUNT_FEATURES = 2048
MAX_SENSITIVITY = 3.0  # the sensitivity of a class whose features have no redundancy


class MissingFeatureDiscount(Struct, Stateful):
    """The ensemble weight of a class is `(1 - fraction of its information that is missing) ** sensitivity`."""

    # The informative features that are rarely missing:
    features: I32 = field(None, key="features", high="max_variable_id")
    is_lag_feature: U8  # by feature
    # By feature and class: its fraction of all features' information about the class.
    information_fractions: F64x2 = field(None, None, key="shares", low=0, high=1)
    sensitivity: F64 = field(None, key="sensitivity", low=0, high=MAX_SENSITIVITY)  # by class

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def refit(self, sample: Sample) -> None:
        features = sample.features
        information = compute_relevance_by_class(sample, features) / 2  # by class and feature, in nats
        total_information = information.sum(axis=1)
        fractions = information / np.maximum(total_information, 1e-300)[:, None]
        max_fractions = fractions.max(axis=0)
        is_often_missing = sample.observed_row_count[features] < (1 - MIN_MISSING_STATE_FRACTION) * sample.rows
        max_fractions[is_often_missing] = 0
        selected_count = min(MAX_DISCOUNT_FEATURES, np.count_nonzero(max_fractions))
        selected = np.argsort(-max_fractions, kind="stable")[:selected_count]
        self.features = features[selected]
        self._mark_lag_features()
        self.information_fractions = fractions.T[selected]

        # Features whose information exceeds the entropy of the class are redundant, so losing a few is harmless.
        entropies = np.array([_compute_entropy(sample.count_states(class_id)) for class_id in sample.classes])
        redundancy = total_information / np.maximum(entropies, 1e-9)
        self.sensitivity = MAX_SENSITIVITY / (1 + redundancy)

    def reset_variables(self, variable_ids: list[int]) -> None:
        self.information_fractions[np.isin(self.features, variable_ids)] = 0

    def set_state(self, reader: StateReader) -> None:
        self.load_fields(reader, max_variable_id=len(self.schema.names) - 1)
        expected_shape = (len(self.features), len(self.sensitivity))
        reader.require(self.information_fractions.shape == expected_shape, "has 'shares' of the wrong shape")
        reader.require(len(self.sensitivity) <= len(self.schema.class_ids), "has too many classes")
        self._mark_lag_features()

    def _mark_lag_features(self) -> None:
        self.is_lag_feature = np.isin(self.features, list(self.schema.lag_feature_id_by_class.values())).astype(
            np.uint8
        )


@kernel
def compute_ensemble_weights(
    discount: MissingFeatureDiscount, context: RowContext, states: I32, ensemble_weights: F64
) -> float:
    """Fill `ensemble_weights` with a weight in [0, 1] for each class, given the row's `states`. Return their mean."""
    for class_index in range(len(ensemble_weights)):
        ensemble_weights[class_index] = 1.0
    for i in range(len(discount.features)):
        feature_id = discount.features[i]
        if states[feature_id] == MISSING_STATE and _is_missing(context, feature_id, discount.is_lag_feature[i]):
            for class_index in range(discount.information_fractions.shape[1]):
                ensemble_weights[class_index] -= discount.information_fractions[i, class_index]
    total = 0.0
    for class_index in range(len(ensemble_weights)):
        if ensemble_weights[class_index] < 1e-9:
            ensemble_weights[class_index] = 0.0
        elif ensemble_weights[class_index] < 1:
            ensemble_weights[class_index] **= discount.sensitivity[class_index]
        total += ensemble_weights[class_index]
    return total / len(ensemble_weights)


@inline
def _is_missing(context: RowContext, feature_id: int, is_lag_feature: int) -> bool:
    """Return whether `feature_id`, which has no state in this row, is a network variable that the scorers lack too."""
    training_data = context.training_data
    if not training_data.discretizer.state_count[feature_id]:
        return False
    features = get_row_features(context)
    index = find_entry_index(features, training_data.input_pipeline.parser.schema.class_index, feature_id, 0)
    if index < 0:
        return True
    code = features[index]["code"]
    return not (code >= 0 or (is_lag_feature != 0 and code == UNKNOWN_CATEGORY))


def _compute_entropy(counts: I64) -> float:
    probabilities = counts / counts.sum()
    return -probabilities @ np.log(probabilities)
