"""Changes the labels of a row that is still in the window."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..exceptions import InvalidRowError, RowNotInWindowError
from ..inference.gaussian import add_row_moments
from ..inference.network_model import BayesianNetworkModel
from ..native import I64, entry_point
from ..network.count_tables import count_window_row
from ..preprocessing.input_pipeline import merge_lag_features
from ..preprocessing.sliding_window import get_row, get_row_weight
from ..preprocessing.values import Row, normalize_row, normalize_value
from . import row_pipeline
from .model_state import ModelState
from .update_guard import run_update


def relabel_row(model_state: ModelState, row: int, y: Row, x: Row | None, previous: Row | None) -> None:
    """Give the row with index `row` the labels `y`, as if it had been learned so. Invalid input changes nothing."""
    window = model_state.training_data.window
    if not isinstance(row, int | np.integer):
        raise InvalidRowError(f"row must be an integer, the value of model.rows before that row, not {row!r:.40}.")
    buffer = model_state.reorder_buffer
    buffered_row = buffer.find_buffered_row(row)
    window_row = buffer.find_window_row(int(row))
    if buffered_row is None and window_row is None:
        raise RowNotInWindowError(
            f"row={row:,} is not in the window, which holds rows {window.oldest_row:,} to {window.row_count - 1:,}."
        )
    labels = {name: label for name, label in normalize_row(y).items() if label is not None}
    schema = model_state.training_data.schema
    features = {}
    lagged_labels = {}
    if x is not None:
        features = schema.normalize_features(x)
        if previous is not None and model_state.label_history.labels:
            lagged_labels = normalize_row(previous, normalize_value)
    schema.validate_row(merge_lag_features(features, lagged_labels), {name: [label] for name, label in labels.items()})

    def update_labels() -> None:
        if buffered_row is not None:
            _register_labels(model_state, labels)
            buffer.update_labels(buffered_row, labels)
        elif window_row is not None:
            _replace_labels(model_state, window_row, labels, None if x is None else features, lagged_labels)
        history = model_state.label_history.labels
        age = buffer.labelled_row_count - row
        if age <= len(history):
            history[-age] = history[-age] | labels

    run_update(model_state, update_labels)


def _replace_labels(model_state: ModelState, row: int, labels: dict[Any, Any], x: Row | None, previous: Row) -> None:
    window = model_state.training_data.window
    if x is not None:
        row_pipeline.learn_one(model_state, x, labels, get_row_weight(window, row), previous, is_relabel=True)
    _register_labels(model_state, labels)

    schema = model_state.training_data.schema
    class_ids = [schema.class_id_by_name[name] for name in labels]
    codes = {
        variable_id: schema.category_codes[variable_id][labels[schema.names[variable_id]]] for variable_id in class_ids
    }
    _update_row_counts(model_state.network_model, row, -1.0)
    window.update_row_labels(row, codes, schema.class_index)
    _update_row_counts(model_state.network_model, row, 1.0)
    model_state.ensemble.relabel_row(row)
    model_state.timeline.correct_accuracy(window.get_stream_row(row), model_state.answer_history.compute_accuracy(row))
    model_state.ensure_capacity()
    model_state.schedule_maintenance()


def _register_labels(model_state: ModelState, labels: Row) -> None:
    schema = model_state.training_data.schema
    class_id_by_name = schema.class_id_by_name
    if any(
        name not in class_id_by_name or label not in schema.category_codes[class_id_by_name[name]]
        for name, label in labels.items()
    ):
        model_state.register_values({}, labels)


def _update_row_counts(network_model: BayesianNetworkModel, row: int, sign: float) -> None:
    """Add `sign` times the row to the count tables and to the Gaussian moments.

    After `fit`, a table also holds rows from before its `start_row`, which it keeps when they leave the window. So the
    start row of its child variable applies if that is earlier.
    """
    tables = network_model.tables
    start_rows = np.minimum(tables.start_row, network_model.start_rows[tables.child])
    _update_counts_and_moments(network_model, start_rows, row, sign)


@entry_point
def _update_counts_and_moments(network_model: BayesianNetworkModel, start_rows: I64, row: int, sign: float) -> None:
    training_data = network_model.training_data
    count_window_row(
        network_model.tables,
        start_rows,
        training_data.discretizer,
        training_data.window,
        row,
        network_model.row_states,
        sign,
    )
    if len(network_model.gaussian_factors.factor_indices):
        add_row_moments(
            network_model.gaussian_factors,
            get_row(training_data.window, row),
            row,
            sign * get_row_weight(training_data.window, row),
        )
