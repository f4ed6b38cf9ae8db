"""Predictions for a batch of rows, returned in the data frame type of the input."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.batch import Batch, predict_batch
from ..core.model_state import ModelState
from ..core.prediction import RowPrediction
from ..core.prediction_log import NO_LOGGING, PROBABILITY_CALL
from ..native import F64, compute_offsets
from ..preprocessing.dataframes import to_column_array, to_input_type
from ..preprocessing.values import Name
from .conditioning import build_posterior, set_given_labels
from .cost_sensitive import CostSensitiveDecider


def compute_batch_predictions(
    model_state: ModelState, decider: CostSensitiveDecider, batch: Batch, X: Any, given: Any
) -> Any:
    """Return the predicted labels of `batch` under `given`, in the type of `X`."""
    return _predict_batch(model_state, decider, batch, X, set_given_labels(model_state, batch, given))


def compute_batch_forecasts(
    model_state: ModelState, decider: CostSensitiveDecider, batch: Batch, X: Any, given: Any
) -> tuple[Any, F64]:
    """Return the predicted labels of `batch` under `given`, and the probability of each row's labels."""
    unseen_labels = set_given_labels(model_state, batch, given)
    batch.probabilities = np.full(batch.row_count, np.nan)
    predictions = _predict_batch(model_state, decider, batch, X, unseen_labels)
    probabilities = batch.probabilities.copy()
    if unseen_labels:  # A class with an unseen given value is summed out, which takes a second pass.
        label_encoder = model_state.network_model.label_encoder

        def correct_probability(_: Batch, row: int, prediction: RowPrediction) -> None:
            if row in unseen_labels:
                probabilities[row] = build_posterior(prediction, unseen_labels[row]).probability(labels_by_row[row])

        labels_by_row = {row: label_encoder.decode(batch.decisions[row]) | y for row, y in unseen_labels.items()}
        batch.predicted_count = 0
        batch.call_type = NO_LOGGING
        batch.set_callback(correct_probability)
        predict_batch(model_state, batch)
    return predictions, probabilities


def compute_batch_marginals(model_state: ModelState, batch: Batch, X: Any, given: Any) -> dict[Name, Any]:
    """Return, for each class, a data frame in the type of `X` with the probability of each value."""
    schema = model_state.training_data.schema
    value_offsets = compute_offsets(schema.class_cardinalities)
    unseen_labels = set_given_labels(model_state, batch, given)
    batch.call_type = PROBABILITY_CALL
    predict_batch(model_state, batch, compute_marginals=True)
    for row, labels in unseen_labels.items():
        for class_index in model_state.network_model.label_encoder.get_class_indices(labels):
            batch.marginals[row, value_offsets[class_index] : value_offsets[class_index + 1]] = 0
    frames = {}
    for name, variable_id in schema.class_id_by_name.items():
        columns = batch.marginals.T[value_offsets[schema.class_index[variable_id]] :]
        columns_by_value = dict(zip(schema.categories[variable_id], columns, strict=False))
        frames[name] = to_input_type(X, batch.row_count, columns_by_value)
    return frames


def _predict_batch(
    model_state: ModelState,
    decider: CostSensitiveDecider,
    batch: Batch,
    X: Any,
    unseen_labels: dict[int, dict[Name, Any]],
) -> Any:
    if decider.batch_callback:
        batch.set_callback(decider.batch_callback)
    predict_batch(model_state, batch)
    if not unseen_labels:
        return batch.decode_predictions(X, model_state.training_data.schema)
    label_encoder = model_state.network_model.label_encoder
    rows = [label_encoder.decode(codes) | unseen_labels.get(row, {}) for row, codes in enumerate(batch.decisions)]
    columns = {name: to_column_array([y[name] for y in rows]) for name in model_state.result_template}
    return to_input_type(X, batch.row_count, columns)
