"""Takes many rows through the kernels of `row_pipeline.py`, with the same results and without Python in between.

`build_batch` validates the user's frames as a whole, so nothing is learned if any row is rejected.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..drift.timeline import NO_TIME
from ..exceptions import InvalidRowError
from ..native import F64, F64x2, I32x2, Struct, entry_point, inline, kernel
from ..preprocessing.dataframes import Frame, decode_categories, to_input_type
from ..preprocessing.input_pipeline import merge_lag_features, parse_frame_features, parse_frame_labels
from ..preprocessing.label_history import LabelHistory
from ..preprocessing.row_parser import get_label_entries
from ..preprocessing.schema import IS_IGNORED, Schema
from ..preprocessing.sliding_window import MAX_WEIGHT
from ..preprocessing.timestamps import parse_iso_timestamp
from ..preprocessing.values import Name, parse_number
from .input_watcher import WatchBatch, check_watched_row, watch_next_row, watch_rows
from .model_state import ModelState
from .prediction import RowPrediction, condition_on_labels, predict_row
from .prediction_log import DECISION_CALL, FIND_ENTRY, NO_LOGGING, is_maintenance_due
from .row_pipeline import buffer_row, learn_row, make_weight_error
from .serving import log_prediction, maintain_log
from .status import (
    DONE,
    MAX_ROWS_PER_CALL,
    NEEDS_BUFFERING,
    NEEDS_LOG_MAINTENANCE,
    NEEDS_SCHEMA_UPDATE,
    NEEDS_WATCHER_MAINTENANCE,
    PAUSED,
    PREDICTED,
)
from .update_guard import maintain_model, maintain_watcher, run_update

# Infinite delays, with which `run_batches` never learns, or never predicts.
PREDICT_ONLY = 1 << 62
LEARN_ONLY = -(1 << 62)
PredictionCallback = Callable[["Batch", int, RowPrediction], object]

# A numeric column may hold this many distinct strings, such as "n/a", in a batch in which it has no number.
_MAX_NON_NUMERIC_STRINGS = 5


class Batch(Struct):
    """Validated rows to watch, predict or learn. Each result is recorded only if its array has been allocated."""

    features: Frame
    lagged_labels: Frame
    labels: Frame
    weights: F64
    watch_batch: WatchBatch  # the same rows, if each is watched before it is predicted
    given_labels: I32x2  # by row and class: the code that is given, or -1. It has no rows if nothing is given.
    start_row: int  # the index of its first row in the stream
    stop_index: int  # the row before which predicting and learning pause
    predicted_count: int
    learned_count: int
    has_callback: int
    call_type: int  # for the prediction log
    # Results:
    decisions: I32x2  # by row and class, or -1 while the class is unknown
    marginals: F64x2  # by row and class value
    probabilities: F64  # by row: of its decision
    true_labels: I32x2  # like `decisions`: the labels that were learned
    log_likelihoods: F64  # by row: the mean log-likelihood of its nodes, before it was learned

    def __init__(self, features: Frame, lagged_labels: Frame, labels: Frame, weights: F64) -> None:
        self.features = features
        self.lagged_labels = lagged_labels
        self.labels = labels
        self.weights = weights
        self.stop_index = features.row_count
        self.call_type = DECISION_CALL
        self.schema_version = -1

    @property
    def row_count(self) -> int:
        return self.features.row_count

    def set_callback(self, callback: PredictionCallback) -> None:
        """Have `callback` called with the batch, each row's index and its prediction, which supports any query."""
        self.has_callback = True
        self.callback = callback

    def bind_variables(self, schema: Schema) -> None:
        """Look up the variable id of each column, if `schema` has changed since the last call."""
        if self.schema_version != schema.version:
            self.schema_version = schema.version
            self.features.bind_variables(schema.feature_id_by_name)
            self.lagged_labels.bind_variables(schema.lag_feature_id_by_class)
            self.labels.bind_variables(schema.class_id_by_name)

    def get_unparsed_values(self) -> tuple[dict[Name, Any], dict[Name, Any]]:
        """Return the features and the labels that the parser has rejected in the next row to learn."""
        x = merge_lag_features(
            self.features.get_unparsed_values(self.learned_count),
            self.lagged_labels.get_unparsed_values(self.learned_count),
        )
        return x, self.labels.get_unparsed_values(self.learned_count)

    def decode_predictions(self, X: Any, schema: Schema) -> Any:
        """Return `decisions` as labels, in a table of the same type as `X`."""
        columns = {
            name: decode_categories(schema.categories[variable_id], self.decisions[:, schema.class_index[variable_id]])
            for name, variable_id in schema.class_id_by_name.items()
        }
        return to_input_type(X, self.row_count, columns)


def run_batches(
    model_state: ModelState,
    prediction_batch: Batch,
    training_batch: Batch,
    delay: int,
    on_alarm: Callable[[], object] = object,
) -> None:
    """Predict `prediction_batch` and learn `training_batch` `delay` rows behind it, until either reaches its end.

    `on_alarm` is called after each learned row that raises a drift event.
    """
    event_log = model_state.event_log
    while True:
        prediction_batch.bind_variables(model_state.training_data.schema)
        training_batch.bind_variables(model_state.training_data.schema)
        event_count = event_log.event_count
        model_state.needs_recovery = True
        if model_state.label_history.labels and delay != PREDICT_ONLY:
            status = _process_rows_with_lag(model_state, prediction_batch, training_batch, delay)
        else:
            status = _process_and_buffer_rows(model_state, prediction_batch, training_batch, delay)

        if status == NEEDS_SCHEMA_UPDATE:
            model_state.input_pipeline.parser.pop_unparsed_values()
            run_update(model_state, model_state.register_values, *training_batch.get_unparsed_values())
        elif status == NEEDS_LOG_MAINTENANCE:
            run_update(model_state, maintain_log, model_state)
        elif status == NEEDS_WATCHER_MAINTENANCE:
            _maintain_watch_batch(model_state, prediction_batch.watch_batch)
        elif model_state.status != DONE:
            run_update(model_state, maintain_model, model_state)
        model_state.needs_recovery = False

        if status == DONE:
            return
        if status == PREDICTED:
            prediction_batch.callback(prediction_batch, prediction_batch.predicted_count - 1, model_state.prediction)
        elif status != NEEDS_WATCHER_MAINTENANCE and event_log.event_count > event_count:
            on_alarm()


def _process_rows_with_lag(model_state: ModelState, prediction_batch: Batch, training_batch: Batch, delay: int) -> int:
    """Call `_process_rows` and append the learned labels to the history, without an interrupt in between."""
    status = DONE

    def process_and_record() -> None:
        nonlocal status
        start_row = training_batch.learned_count
        status = _process_and_buffer_rows(model_state, prediction_batch, training_batch, delay)
        model_state.label_history.remember_rows(training_batch.labels, start_row, training_batch.learned_count)

    run_update(model_state, process_and_record)
    return status


def _process_and_buffer_rows(
    model_state: ModelState, prediction_batch: Batch, training_batch: Batch, delay: int
) -> int:
    """Call `_process_rows`, and buffer its last row if that cannot be learned yet."""
    status = _process_rows(model_state, prediction_batch, training_batch, delay)
    if status == NEEDS_BUFFERING:
        row = training_batch.learned_count - 1
        x = training_batch.features.get_row(row)
        y = training_batch.labels.get_row(row)
        lagged_labels = training_batch.lagged_labels.get_row(row) if training_batch.lagged_labels.row_count else None
        run_update(model_state, buffer_row, model_state, x, y, lagged_labels, training_batch.weights.item(row), NO_TIME)
    return status


@entry_point
def _process_rows(model_state: ModelState, prediction_batch: Batch, training_batch: Batch, delay: int) -> int:
    """Process rows until a batch ends, a row needs Python, or it is time to handle signals. Return the status."""
    for _ in range(MAX_ROWS_PER_CALL):
        lead = (prediction_batch.start_row + prediction_batch.predicted_count) - (
            training_batch.start_row + training_batch.learned_count
        )
        is_same_row = lead == delay == 0  # The row is then parsed only once.
        is_parsed = True
        if lead <= delay:
            if prediction_batch.predicted_count == prediction_batch.stop_index:
                return DONE
            watch_batch = prediction_batch.watch_batch
            is_unwatched = prediction_batch.predicted_count == watch_batch.watched_count < len(watch_batch.surprises)
            if is_unwatched and watch_next_row(watch_batch) != DONE:
                return NEEDS_WATCHER_MAINTENANCE
            if prediction_batch.call_type != NO_LOGGING and is_maintenance_due(model_state.prediction_log):
                return NEEDS_LOG_MAINTENANCE
            is_parsed = parse_frame_features(
                model_state.input_pipeline,
                prediction_batch.features,
                prediction_batch.lagged_labels,
                prediction_batch.predicted_count,
                is_same_row,
            )
            _predict_next_row(model_state.prediction, prediction_batch)
            if prediction_batch.call_type != NO_LOGGING:
                log_prediction(model_state, prediction_batch.call_type, len(prediction_batch.given_labels) > 0)
            if prediction_batch.has_callback and len(model_state.prediction.decision):
                return PREDICTED
        if lead >= delay:
            if training_batch.learned_count == training_batch.stop_index:
                return DONE
            if not is_same_row:
                is_parsed = parse_frame_features(
                    model_state.input_pipeline,
                    training_batch.features,
                    training_batch.lagged_labels,
                    training_batch.learned_count,
                    True,
                )
            is_parsed &= parse_frame_labels(
                model_state.input_pipeline, training_batch.labels, training_batch.learned_count
            )
            status = _learn_next_row(model_state, training_batch) if is_parsed else NEEDS_SCHEMA_UPDATE
            if status != DONE:
                return status
    return PAUSED


@kernel
def _predict_next_row(prediction: RowPrediction, batch: Batch) -> None:
    row = batch.predicted_count
    batch.predicted_count += 1
    if len(prediction.decision) == 0:
        return
    if len(batch.given_labels):
        condition_on_labels(prediction, batch.given_labels[row])
    predict_row(prediction, len(batch.marginals) + len(batch.probabilities) + batch.has_callback > 0)
    if len(batch.probabilities):
        batch.probabilities[row] = prediction.probability
    if len(batch.decisions):
        for class_index in range(len(prediction.decision)):
            batch.decisions[row, class_index] = prediction.decision[class_index]
    for cell in range(batch.marginals.shape[1]):
        batch.marginals[row, cell] = prediction.marginals[cell]


@inline
def _learn_next_row(model_state: ModelState, batch: Batch) -> int:
    parser = model_state.input_pipeline.parser
    row = batch.learned_count
    batch.learned_count += 1
    if len(batch.true_labels):
        labels = get_label_entries(parser)
        for i in range(len(labels)):
            batch.true_labels[row, parser.schema.class_index[labels[i]["variable"]]] = labels[i]["code"]
    status = learn_row(model_state, batch.weights[row], NO_TIME, FIND_ENTRY)
    if status != NEEDS_BUFFERING and len(batch.log_likelihoods) and model_state.detector.is_enabled:
        batch.log_likelihoods[row] = model_state.detector.mean_log_likelihood
    return status


def predict_batch(model_state: ModelState, batch: Batch, compute_marginals: bool = False) -> None:
    """Fill `batch.decisions` or, with `compute_marginals`, `batch.marginals`."""
    prediction = model_state.prediction
    if compute_marginals:
        batch.marginals = np.empty((batch.row_count, len(prediction.marginals)))
    else:
        batch.decisions = np.empty((batch.row_count, len(prediction.decision)), np.int32)
    run_batches(model_state, batch, batch, PREDICT_ONLY)


def learn_batch(model_state: ModelState, batch: Batch) -> None:
    run_batches(model_state, batch, batch, LEARN_ONLY)


def watch_frame(model_state: ModelState, X: Any) -> F64:
    """Watch the rows of `X`, and return the excess surprisal of each."""
    batch = build_watch_batch(model_state, X)
    model_state.needs_recovery = True
    while batch.watched_count < batch.features.row_count:
        watch_rows(batch)
        _maintain_watch_batch(model_state, batch)
    model_state.needs_recovery = False
    return batch.surprises


def build_watch_batch(model_state: ModelState, X: Any) -> WatchBatch:
    """Validate and return rows to watch. Start the watcher if the model has none."""
    schema = (model_state.watcher or model_state).training_data.schema
    frame = Frame.from_features(X, schema)
    check_watched_row(schema, max(frame.dict_rows, key=len, default=dict.fromkeys(frame.column_names)))
    if model_state.watcher is None:
        run_update(model_state, model_state.start_watching)
    assert model_state.watcher is not None
    return WatchBatch(model_state.watcher, frame)


def _maintain_watch_batch(model_state: ModelState, batch: WatchBatch) -> None:
    """Do the work that the last row of `batch` has left for Python."""
    training_data = batch.watcher.training_data
    if batch.has_unparsed_row:
        training_data.input_pipeline.parser.pop_unparsed_values()
        new_values = batch.features.get_unparsed_values(batch.watched_count)
        check_watched_row(training_data.schema, new_values)
        run_update(model_state, batch.watcher.register_values, new_values)
        batch.registered_row = batch.watched_count
    run_update(model_state, maintain_watcher, model_state)
    batch.bind_variables()


def build_batch(
    schema: Schema, label_history: LabelHistory, X: Any, Y: Any = None, w: Any = None, previous: Any = None
) -> Batch:
    """Validate and return rows to learn or, if `Y` is None, to predict."""
    features = Frame.from_features(X, schema)
    labels = None if Y is None else Frame.from_labels(Y)
    previous_labels = None if previous is None else Frame.from_labels(previous)
    weights: F64 = np.ones(features.row_count) if w is None else _parse_weights(w)
    row_counts = {
        "Y": labels and labels.row_count,
        "previous": previous_labels and previous_labels.row_count,
        "w": len(weights),
    }
    for name, row_count in row_counts.items():
        if row_count not in (None, features.row_count):
            raise InvalidRowError(f"X has {features.row_count:,} rows, but {name} has {row_count:,}.")
    if features.is_array:
        _check_column_count(schema, len(features.column_names))
    lagged_labels = label_history.get_lagged_frame(features.row_count, labels, previous_labels)
    batch = Batch(features, lagged_labels, labels or Frame.from_lists(0, {}), weights)
    if labels is None:
        _check_column_types(schema, features)
        return batch
    check_schema_limits(schema, batch)
    schema.declare_nominal(features.categorical_names)
    if features.is_array:
        schema.array_column_count = len(features.column_names)
    return batch


def check_schema_limits(schema: Schema, batch: Batch) -> None:
    """Raise `InvalidRowError` if learning `batch` would exceed a limit on the features, classes or class values."""
    class_values = {name: set(column) for name, column in batch.labels.object_columns_by_name.items()}
    schema.validate_row(batch.features.all_names, class_values)


def _parse_weights(w: Any) -> F64:
    try:
        weights = np.asarray(w, float).ravel()
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRowError(f"w must hold one number for each row: {error}") from None
    invalid_weights = weights[~((weights >= 0) & (weights <= MAX_WEIGHT))]
    if len(invalid_weights):
        raise make_weight_error(invalid_weights[0].item())
    return weights


def _check_column_count(schema: Schema, column_count: int) -> None:
    """Reject an array of another width: its columns have no names, so one more or less may shift all the others."""
    expected_count = schema.array_column_count
    if not expected_count:
        expected_count = max([column_count, *(name + 1 for name in schema.feature_id_by_name if type(name) is int)])
    if column_count != expected_count:
        raise InvalidRowError(
            f"X has {column_count:,} columns, but the model has learned {expected_count:,}. Give a frame with names."
        )


def _check_column_types(schema: Schema, features: Frame) -> None:
    """Reject columns whose names or types do not match the model, since it could only treat them as missing."""
    if features.column_names and schema.feature_id_by_name and features.all_names.isdisjoint(schema.feature_id_by_name):
        raise InvalidRowError(f"X has none of the model's features, such as {next(iter(schema.feature_id_by_name))!r}.")
    for name, column in features.object_columns_by_name.items():
        variable_id = schema.feature_id_by_name.get(name)
        if variable_id is not None and schema.is_numeric[variable_id]:
            values = set(column) - schema.category_codes[variable_id].keys() - {None}
            if len(values) > _MAX_NON_NUMERIC_STRINGS and all(map(_is_non_numeric_string, values)):
                raise InvalidRowError(f"{name!r} was learned as numbers, but holds text such as {min(values)[:40]!r}.")
    for name, numbers in zip(features.column_names, features.numeric_matrix.T, strict=False):
        variable_id = schema.feature_id_by_name.get(name)
        if variable_id is not None and _is_string_column(schema, variable_id) and not np.isnan(numbers).all():
            raise InvalidRowError(f"{name!r} was learned as text, but holds numbers. Give its values as strings.")


def _is_non_numeric_string(value: Any) -> bool:
    return isinstance(value, str) and parse_number(value) is None and parse_iso_timestamp(value) is None


def _is_string_column(schema: Schema, variable_id: int) -> bool:
    return not schema.is_numeric[variable_id] and not schema.has_flag(variable_id, IS_IGNORED)
