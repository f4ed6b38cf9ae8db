"""The path of one row through the model.

`_update_model` is the whole learning algorithm: score the row, encode it, test it for drift, and count it. It runs in
compiled code, which allocates nothing. It returns a status, and Python does the rare work that the status requests:

    NEEDS_SCHEMA_UPDATE   register new columns or values, then repeat the row   `ModelState.register_values`
    ALARM                 forget and re-learn the nodes that have drifted       `ModelState.run_maintenance`
    NEEDS_MAINTENANCE     grow arrays, and run scheduled re-learning            `ModelState.run_maintenance`

`learn_one`, `predict_one` and `watch_one` take dicts. `batch.py` takes frames through the same kernels.
"""

from __future__ import annotations

import math
from typing import Any

from ..drift.class_adaptation import is_monitoring, record_prediction, update_accuracy_tests, update_miss_tests
from ..drift.input_monitor import monitor_learned_row
from ..drift.page_hinkley import update_detectors
from ..drift.timeline import NO_TIME, is_timeline_full, record_learned_row
from ..ensemble.stacking import count_label_delay, train_served_weights
from ..exceptions import InvalidRowError
from ..inference.network_model import count_row, encode_row
from ..native import entry_point, inline, kernel
from ..native.struct import make_pointer_cast
from ..preprocessing.discretizer import count_unencoded_values
from ..preprocessing.input_pipeline import merge_lag_features, parse_features, parse_labels
from ..preprocessing.row_parser import (
    get_feature_entries,
    get_parsed_entries,
    register_reserved_categories,
    select_unread_values,
)
from ..preprocessing.schema import MAX_KEYS_PER_ROW
from ..preprocessing.sliding_window import MAX_WEIGHT, needs_resize
from ..preprocessing.timestamp_parser import normalize_time_features, parse_timestamp
from ..preprocessing.values import Row, normalize_row, normalize_value
from . import input_watcher
from .answer_history import record_answer
from .model_state import ModelState
from .prediction import (
    compare_with_labels,
    discard_inference,
    ensure_decision,
    infer_training_marginals,
    train_ensemble_on_row,
)
from .prediction_log import FIND_ENTRY, NO_ENTRY, find_entry, get_slot, needs_buffering, remove_entry
from .reorder_buffer import BufferedRow
from .status import ALARM, DONE, IN_PROGRESS, NEEDS_BUFFERING, NEEDS_MAINTENANCE, NEEDS_SCHEMA_UPDATE
from .update_guard import maintain_model, maintain_watcher, run_update

dereference_model_state = make_pointer_cast(ModelState)


@kernel
def learn_row(model_state: ModelState, weight: float, timestamp: float, arrival: int) -> int:
    """Learn the parsed row, and return its status. It is also stored, since an interrupt discards a return value.

    `arrival` is the row's index in the prediction log, `NO_ENTRY`, or `FIND_ENTRY` for a label that has just come.
    """
    register_reserved_categories(model_state.input_pipeline.parser)
    log = model_state.prediction_log
    if arrival == FIND_ENTRY:
        expects_delay = model_state.prediction.ensemble.served.is_active != 0
        arrival = find_entry(log, model_state.input_pipeline.parser.row_hash, expects_delay)
        if needs_buffering(log, arrival):
            log.found_arrival = arrival
            return NEEDS_BUFFERING
    model_state.status = IN_PROGRESS
    model_state.status = _update_model(model_state, weight, timestamp, arrival)
    return model_state.status


@inline
def _update_model(model_state: ModelState, weight: float, timestamp: float, arrival: int) -> int:
    """Score, encode, test and count the parsed row. The returned status tells Python whether to adapt."""
    network_model = model_state.network_model
    window = network_model.training_data.window
    parser = model_state.input_pipeline.parser
    entries = get_parsed_entries(parser)

    accuracy = _score_served_answer(model_state, weight, arrival)
    is_watched = record_learned_row(model_state.timeline, window, parser.row_hash, timestamp, accuracy)
    if is_monitoring(model_state.class_adapter):
        record_prediction(model_state.class_adapter, infer_training_marginals(model_state.prediction))
    train_ensemble_on_row(model_state.prediction, weight, False)
    encode_row(network_model, entries)
    needs_new_encoding = count_unencoded_values(
        network_model.training_data.discretizer, entries, network_model.row_states
    )
    is_alarm = update_detectors(model_state.detector, network_model.tables, network_model.row_states, window.row_count)
    has_input_task = monitor_learned_row(
        model_state.input_supervisor, get_feature_entries(parser), window.row_count, is_watched
    )
    count_row(network_model, entries, weight)
    needs_correction = is_monitoring(model_state.class_adapter) and update_miss_tests(model_state.class_adapter)

    if is_alarm:
        return ALARM
    if needs_correction or needs_new_encoding or has_input_task:
        return NEEDS_MAINTENANCE
    return (
        NEEDS_MAINTENANCE
        if window.row_count >= model_state.next_maintenance_row or needs_more_capacity(model_state)
        else DONE
    )


@inline
def _score_served_answer(model_state: ModelState, weight: float, arrival: int) -> float:
    """Learn from the logged prediction for the parsed row, remove it from the log, and return its accuracy.

    A row without an entry is predicted now.
    """
    log = model_state.prediction_log
    prediction = model_state.prediction
    if arrival < log.oldest_arrival:
        count_label_delay(prediction.ensemble, 0, 0)
        ensure_decision(prediction)
        return _score_decision(model_state, prediction.decision)
    slot = get_slot(log, arrival)
    learned_row_count = model_state.network_model.training_data.window.row_count - log.learned_counts[slot]
    prediction_count = log.arrival_count - 1 - arrival
    if learned_row_count or prediction_count:
        accuracy = _score_decision(model_state, log.decisions[slot])
    else:  # The inference for this row is still cached.
        ensure_decision(prediction)
        accuracy = _score_decision(model_state, prediction.decision)
    count_label_delay(prediction.ensemble, learned_row_count, prediction_count)
    if log.score_slots[slot] >= 0:
        train_served_weights(prediction.ensemble, log.score_slots[slot], arrival, weight)
        discard_inference(prediction)
    remove_entry(log, arrival)
    return accuracy


@kernel
def _score_decision(model_state: ModelState, decision: Any) -> float:
    """Store the `decision` for the parsed row, test each class's accuracy with it, and return the row's accuracy."""
    record_answer(model_state.answer_history, decision)
    if is_monitoring(model_state.class_adapter):
        update_accuracy_tests(model_state.class_adapter, decision)
    return compare_with_labels(model_state.input_pipeline.parser, decision)


@inline
def _retrain_ensemble(model_state: ModelState, weight: float) -> int:
    """Train only the ensemble on the parsed row, which is already in the window and has new labels."""
    model_state.status = IN_PROGRESS
    register_reserved_categories(model_state.input_pipeline.parser)
    train_ensemble_on_row(model_state.prediction, weight, True)
    model_state.status = DONE
    return DONE


@inline
def needs_more_capacity(model_state: ModelState) -> bool:
    """Return whether an array must grow before the next row is learned."""
    network_model = model_state.network_model
    return (
        needs_resize(network_model.training_data.window, len(network_model.row_states))
        or model_state.prediction.ensemble.context.needs_resize != 0
        or is_timeline_full(model_state.timeline)
    )


def learn_one(
    model_state: ModelState, x: Row, y: Row, w: Any, previous: Row | None, time: Any = None, is_relabel: bool = False
) -> None:
    """Learn one row, as `MBC.learn_one` describes. If `is_relabel` is true, train only the ensemble on it."""
    try:
        weight = float(w)
    except (TypeError, ValueError, OverflowError):
        raise make_weight_error(w) from None
    timestamp = NO_TIME if time is None else _parse_time(time)
    if model_state.training_data.schema.time_names:
        x = normalize_time_features(x, model_state.training_data.schema.time_names)
    label_history = model_state.label_history
    lagged_labels = label_history.get_lagged_row(previous)

    model_state.needs_recovery = True
    if lagged_labels is not None and type(y) is dict:
        label_history.stage_labels(model_state.reorder_buffer.labelled_row_count, y)
    status = _parse_and_learn(
        model_state.address, id(x), id(lagged_labels), id(y), weight, timestamp, FIND_ENTRY, is_relabel
    )
    if status == NEEDS_SCHEMA_UPDATE:
        _learn_unparsed_row(model_state, x, lagged_labels, y, weight, timestamp, is_relabel)
    elif status == NEEDS_BUFFERING:
        run_update(model_state, buffer_row, model_state, x, y, lagged_labels, weight, timestamp)
    elif status != DONE:
        run_update(model_state, maintain_model, model_state)
    if lagged_labels is not None:
        label_history.commit_labels(model_state.reorder_buffer.labelled_row_count)
    model_state.needs_recovery = False


def buffer_row(
    model_state: ModelState, x: Row, y: Row, lagged_labels: Row | None, weight: float, timestamp: float
) -> None:
    """Put the row for which `learn_row` has just returned `NEEDS_BUFFERING` in the reorder buffer."""
    buffer = model_state.reorder_buffer
    ignored_names = model_state.input_pipeline.parser.ignored_names
    row = BufferedRow(
        arrival=model_state.prediction_log.found_arrival,
        label_index=buffer.labelled_row_count,
        x={name: value for name, value in x.items() if name not in ignored_names},
        y=dict(y),
        lagged_labels=None if lagged_labels is None else dict(lagged_labels),
        weight=weight,
        timestamp=timestamp,
    )
    buffer.push_row(row)
    release_rows(model_state)


def release_rows(model_state: ModelState, max_arrival: int = NO_ENTRY) -> None:
    """Learn the buffered rows that wait for no earlier label, or that arrived by `max_arrival`."""
    schema = model_state.training_data.schema
    while row := model_state.reorder_buffer.pop_due_row(max_arrival):
        if _learn_buffered_row(model_state, row) == NEEDS_SCHEMA_UPDATE:  # Its values have been evicted meanwhile.
            model_state.input_pipeline.parser.pop_unparsed_values()
            row = row._replace(x=schema.normalize_features(row.x), y=normalize_row(row.y))
            model_state.register_values(merge_lag_features(row.x, row.lagged_labels or {}), row.y)
            status = _learn_buffered_row(model_state, row)
            assert status != NEEDS_SCHEMA_UPDATE
        maintain_model(model_state)


def _learn_buffered_row(model_state: ModelState, row: BufferedRow) -> int:
    return _parse_and_learn(
        model_state.address, id(row.x), id(row.lagged_labels), id(row.y), row.weight, row.timestamp, row.arrival, False
    )


def watch_one(model_state: ModelState, x: Row, time: Any) -> float:
    """Test one row for input drift and return its excess surprisal, as `MBC.watch_one` describes."""
    timestamp = NO_TIME if time is None else _parse_time(time)
    if model_state.training_data.schema.time_names:
        x = normalize_time_features(x, model_state.training_data.schema.time_names)
    if model_state.watcher is None:
        input_watcher.check_watched_row(model_state.training_data.schema, x)
        run_update(model_state, model_state.start_watching)
    watcher = model_state.watcher
    assert watcher is not None

    model_state.needs_recovery = True
    status = input_watcher.watch_dict(watcher.address, id(x), True, timestamp)
    if status == NEEDS_SCHEMA_UPDATE:
        x, new_values = input_watcher.normalize_unparsed_row(watcher, x)
        run_update(model_state, watcher.register_values, new_values)
        status = input_watcher.watch_dict(watcher.address, id(x), False, timestamp)
    surprise = watcher.input_supervisor.input_monitor.detectors.excess_surprisal
    if status != DONE:
        run_update(model_state, maintain_watcher, model_state)
    model_state.needs_recovery = False
    return surprise


def make_weight_error(weight: Any) -> InvalidRowError:
    return InvalidRowError(f"The weight w must be a number from 0 to {MAX_WEIGHT:g}, not {weight!r:.40}.")


def _parse_time(time: Any) -> float:
    """Return `time` in seconds since 1970. A missing value gives NaN, which means that the time is unknown."""
    return math.nan if normalize_value("time", time) is None else parse_timestamp(time)


def _learn_unparsed_row(
    model_state: ModelState,
    x: Row,
    lagged_labels: Row | None,
    y: Row,
    weight: float,
    timestamp: float,
    is_relabel: bool,
) -> None:
    """Validate a row that the parser has rejected. Only then register its new values, and learn it."""
    schema = model_state.training_data.schema
    unparsed_x, _, unparsed_y = model_state.input_pipeline.parser.pop_unparsed_values()
    if type(x) is dict and type(y) is dict and len(x) <= MAX_KEYS_PER_ROW:
        new_x = schema.normalize_features(select_unread_values(x, unparsed_x))
        new_y = normalize_row(select_unread_values(y, unparsed_y))
        x = x | new_x
        y = y | new_y
    else:
        x = new_x = schema.normalize_features(x)
        y = new_y = normalize_row(y)
    if lagged_labels is not None:
        lagged_labels = normalize_row(lagged_labels, normalize_value)
        new_x = merge_lag_features(new_x, lagged_labels)
    if not 0 <= weight <= MAX_WEIGHT:
        raise make_weight_error(weight)
    schema.validate_row(new_x, {name: [value] for name, value in new_y.items()})

    def register_and_learn() -> None:
        model_state.register_values(new_x, new_y)
        if lagged_labels is not None:
            model_state.label_history.stage_labels(model_state.reorder_buffer.labelled_row_count, y)
        status = _parse_and_learn(
            model_state.address, id(x), id(lagged_labels), id(y), weight, timestamp, FIND_ENTRY, is_relabel
        )
        assert status != NEEDS_SCHEMA_UPDATE
        if status == NEEDS_BUFFERING:
            buffer_row(model_state, x, y, lagged_labels, weight, timestamp)
        maintain_model(model_state)

    run_update(model_state, register_and_learn)


@entry_point
def _parse_and_learn(
    address: int, x: int, lagged_labels: int, y: int, weight: float, timestamp: float, arrival: int, is_relabel: bool
) -> int:
    """Parse and learn a row. The dicts are passed by address, which is far quicker than any conversion."""
    model_state = dereference_model_state(address)
    is_parsed = parse_features(model_state.input_pipeline, x, lagged_labels, True)
    is_parsed &= parse_labels(model_state.input_pipeline, y)
    if not (is_parsed and 0 <= weight <= MAX_WEIGHT):
        return NEEDS_SCHEMA_UPDATE
    return _retrain_ensemble(model_state, weight) if is_relabel else learn_row(model_state, weight, timestamp, arrival)
