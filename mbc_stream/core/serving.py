"""Predicts one row for the user, and logs the prediction until the row's labels come."""

from __future__ import annotations

import contextlib

from ..ensemble.stacking import record_served_scores
from ..exceptions import InvalidRowError
from ..native import F64, I32, entry_point, inline, kernel
from ..native.cpython import decref, dict_set, list_get, new_dict, new_float
from ..preprocessing.input_pipeline import parse_features
from ..preprocessing.timestamp_parser import normalize_time_features
from ..preprocessing.values import Row, normalize_row, normalize_value
from .model_state import ModelState
from .prediction import RowPrediction, condition_on_labels, predict_row
from .prediction_log import NO_LOGGING, append_entry, get_slot, is_maintenance_due
from .row_pipeline import dereference_model_state, release_rows
from .status import DONE, NEEDS_LOG_MAINTENANCE, NEEDS_SCHEMA_UPDATE
from .update_guard import run_update


def predict_one(
    model_state: ModelState,
    x: Row,
    previous: Row | None,
    y: Row | None,
    marginals: Row | None = None,
    given_labels: I32 | None = None,
    call_type: int = NO_LOGGING,
) -> RowPrediction:
    """Predict `x`, and fill `y` and `marginals`, each of which is a copy of `result_template` or None.

    If `y` is None, inference is completed, so that the result supports any query. `given_labels` holds a code for each
    class, or -1 if the class is not given. Unless `call_type` is `NO_LOGGING`, the prediction is logged.
    """
    if model_state.training_data.schema.time_names:
        x = normalize_time_features(x, model_state.training_data.schema.time_names)
    lagged_labels = model_state.label_history.get_lagged_row(previous)
    has_given = given_labels is not None
    if given_labels is not None:
        model_state.prediction.given_labels[:] = given_labels
    address = model_state.address
    while status := _parse_and_predict(address, id(x), id(lagged_labels), id(y), id(marginals), has_given, call_type):
        if status == NEEDS_LOG_MAINTENANCE:
            run_update(model_state, maintain_log, model_state)
            continue
        schema = model_state.training_data.schema
        x = schema.normalize_features(x, include=schema.feature_id_by_name)
        if lagged_labels is not None:
            lagged_labels = normalize_row(lagged_labels, normalize_value, include=schema.lag_feature_id_by_class)
        _parse_and_predict(address, id(x), id(lagged_labels), id(y), id(marginals), has_given, call_type)
        break
    return model_state.prediction


def log_empty_prediction(model_state: ModelState, x: Row, call_type: int) -> None:
    """Log the arrival of `x` at a model that has no class yet. A row that could not be learned is not logged."""
    with contextlib.suppress(InvalidRowError):
        x = model_state.training_data.schema.normalize_features(x)
        predict_one(model_state, x, {}, None, call_type=call_type)


def maintain_log(model_state: ModelState) -> None:
    """Learn the buffered rows that are due before the next prediction, and grow the log."""
    release_rows(model_state, model_state.reorder_buffer.get_watermark())
    model_state.prediction_log.ensure_capacity()


@kernel
def log_prediction(model_state: ModelState, call_type: int, has_given: bool) -> None:
    """Log the row that was just predicted. If some classes were given, only its arrival is logged."""
    log = model_state.prediction_log
    prediction = model_state.prediction
    row_count = model_state.network_model.training_data.window.row_count
    is_new_entry = append_entry(log, model_state.input_pipeline.parser.row_hash, row_count, call_type)
    if has_given or not is_new_entry or not len(prediction.decision):
        return
    arrival = log.arrival_count - 1
    slot = get_slot(log, arrival)
    for class_index in range(len(prediction.decision)):
        log.decisions[slot, class_index] = prediction.decision[class_index]
    log.score_slots[slot] = record_served_scores(
        prediction.ensemble,
        model_state.network_model.factors,
        arrival,
        prediction.decision,
        prediction.joint_probability,
    )


@entry_point
def _parse_and_predict(
    address: int, x: int, lagged_labels: int, y: int, marginals: int, has_given: bool, call_type: int
) -> int:
    model_state = dereference_model_state(address)
    if call_type != NO_LOGGING and is_maintenance_due(model_state.prediction_log):
        return NEEDS_LOG_MAINTENANCE
    if not parse_features(model_state.input_pipeline, x, lagged_labels, False):
        return NEEDS_SCHEMA_UPDATE
    parser = model_state.input_pipeline.parser
    prediction = model_state.prediction
    needs_marginals = marginals != parser.none_address
    if has_given:
        condition_on_labels(prediction, prediction.given_labels)
    if len(prediction.decision):
        predict_row(prediction, needs_marginals or y == parser.none_address)
    if call_type != NO_LOGGING:
        log_prediction(model_state, call_type, has_given)
    if y == parser.none_address:
        return DONE
    cell_offsets = model_state.network_model.factors.potentials.cell_offsets
    for class_index in range(len(prediction.decision)):
        variable_id = parser.schema.class_ids[class_index]
        name = list_get(parser.names_address, variable_id)
        values = list_get(model_state.categories_address, variable_id)
        dict_set(y, name, list_get(values, prediction.decision[class_index]))
        if needs_marginals:
            _write_distribution(
                marginals, name, values, prediction.marginals[cell_offsets[class_index] : cell_offsets[class_index + 1]]
            )
    return DONE


@inline
def _write_distribution(marginals: int, name: int, values: int, probabilities: F64) -> None:
    """Set `marginals[name] = dict(zip(values, probabilities))`, for objects that are passed by address."""
    distribution = new_dict()
    for code in range(len(probabilities)):
        probability = new_float(probabilities[code])
        dict_set(distribution, list_get(values, code), probability)
        decref(probability)
    dict_set(marginals, name, distribution)
    decref(distribution)
