"""Input drift detection on unlabelled rows, for `MBC.watch_one` and `MBC.watch_many`.

The watched rows have their own schema. The model's schema knows only learned columns and values, so it cannot encode
a renamed column, a new spelling, or any row before the first label. Adding those to it would change predictions.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from ..drift.aggregation import DriftEventAggregator
from ..drift.input_detectors import (
    accumulate_input_metrics,
    update_validity_tests,
    update_value_tests,
    update_word_tests,
)
from ..drift.input_monitor import REFERENCE_ROWS, InputDriftSupervisor
from ..drift.timeline import NO_TIME, RowTimeline, is_timeline_full, record_watched_row
from ..exceptions import InvalidRowTypeError
from ..native import F64, I64, Struct, entry_point, inline, kernel
from ..native.struct import get_address, make_pointer_cast
from ..preprocessing.column_updates import update_column_types
from ..preprocessing.dataframes import Frame
from ..preprocessing.discretizer import Discretizer
from ..preprocessing.feature_extraction import Projection
from ..preprocessing.input_pipeline import parse_features, parse_frame_features
from ..preprocessing.row_parser import get_feature_entries, register_reserved_categories, select_unread_values
from ..preprocessing.schema import IS_IGNORED, MAX_KEYS_PER_ROW, Schema
from ..preprocessing.sliding_window import (
    SlidingWindow,
    append_row,
    evict_oldest_row,
    get_row,
    is_window_full,
    needs_resize,
)
from ..preprocessing.training_data import SchemaDelta, TrainingData, store_parsed_row
from ..preprocessing.values import GeneratedFeature, Row, check_row_type
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .status import DONE, IN_PROGRESS, MAX_ROWS_PER_CALL, NEEDS_MAINTENANCE, NEEDS_SCHEMA_UPDATE

_FIRST_REFERENCE_UPDATE_ROW = 200
_FIRST_COLUMN_UPDATE_ROW = 40  # After this many rows, the values of an id column are dropped.
_MIN_LEARNED_ROWS_TO_ACCEPT_FAULT = 500  # An outage enters the reference once the model has learned this many rows.
_REFERENCE_SEGMENT_COUNT = 8  # The reference of a fitted model consists of this many segments of its rows.


class InputWatcher(Struct, Stateful):
    """Tests the watched rows against a reference. `training_data` holds the newest of them."""

    training_data: TrainingData
    input_supervisor: InputDriftSupervisor
    timeline: RowTimeline  # the model's
    next_maintenance_row: int  # the row count at which the kernels request `run_maintenance`
    status: int  # of the last watched row, until its maintenance has run
    copied_row_count: int = field(key="copied", high="row_count")  # the learned rows that are the first reference
    learned_rows_at_reference_update: int = field(key="learned_at_review")
    next_column_update_row: int = field(fill=_FIRST_COLUMN_UPDATE_ROW, key="next_revision")

    def __init__(self, training_data: TrainingData, threshold: float, aggregator: DriftEventAggregator) -> None:
        training_data.input_pipeline.extractor.emits_ngrams = False
        aggregator.training_data["inputs"] = training_data
        self.training_data = training_data
        self.aggregator = aggregator
        self.timeline = aggregator.timeline
        self.input_supervisor = InputDriftSupervisor("inputs", aggregator, threshold, _FIRST_REFERENCE_UPDATE_ROW)
        self.copied_row_count = training_data.window.row_count
        self.learned_rows_at_reference_update = aggregator.get_row_count("labels")
        self.address = get_address(self)

    @classmethod
    def from_training_data(
        cls, source: TrainingData, threshold: float, aggregator: DriftEventAggregator, samples_whole_window: bool
    ) -> InputWatcher:
        """Return a watcher whose reference is the newest rows of `source`.

        With `samples_whole_window`, the reference consists of evenly spaced segments of the whole window instead.
        """
        window = source.window
        capacity = _get_reference_capacity(aggregator.training_data["labels"])
        row_count = min(window.row_count - window.oldest_row, capacity)
        rows = np.arange(window.row_count - row_count, window.row_count)
        if samples_whole_window:
            max_shift = rows[:1] - window.oldest_row
            segment_indices = (
                np.arange(row_count)[::-1] * _REFERENCE_SEGMENT_COUNT // max(1, row_count)
            )  # 0 is the newest.
            rows -= max_shift * segment_indices // (_REFERENCE_SEGMENT_COUNT - 1)
        watcher = cls(_copy_training_data(source, rows, capacity), threshold, aggregator)
        watcher.run_maintenance()
        return watcher

    @property
    def row_count(self) -> int:
        return self.training_data.window.row_count - self.copied_row_count

    def register_values(self, x: Row) -> None:
        """Register the new columns and values in `x`, a normalized row that `check_watched_row` has accepted."""
        schema = self.training_data.schema
        schema.declare_nominal(self.aggregator.training_data["labels"].schema.nominal_names)
        x = {name: value for name, value in x.items() if name not in schema.class_id_by_name}
        self._apply_schema_delta(self.training_data.register_values(x, {}))

    def run_maintenance(self) -> None:
        """Do the work that the last watched row has left for Python."""
        row_count = self.training_data.window.row_count
        self.training_data.ensure_capacity()
        self.timeline.ensure_capacity()
        if row_count >= min(self.next_column_update_row, self.input_supervisor.next_reference_row):
            self._update_column_types()
        if self.input_supervisor.is_reference_due:
            learned_row_count = self.aggregator.get_row_count("labels")
            has_learned_enough = (
                learned_row_count >= self.learned_rows_at_reference_update + _MIN_LEARNED_ROWS_TO_ACCEPT_FAULT
            )
            self.input_supervisor.update_reference(accept_outages=learned_row_count == 0 or has_learned_enough)
            self.learned_rows_at_reference_update = learned_row_count
        self.input_supervisor.report_alarms()
        self.schedule_maintenance()

    def schedule_maintenance(self) -> None:
        self.next_maintenance_row = min(
            self.next_column_update_row,
            self.input_supervisor.next_reference_row,
            self.aggregator.get_next_evaluation_row("inputs"),
        )

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "data": self.training_data.get_state(),
            "tests": self.input_supervisor.get_state(),
        }

    @classmethod
    def from_state(cls, reader: StateReader, threshold: float, aggregator: DriftEventAggregator) -> InputWatcher:
        window = SlidingWindow(_get_reference_capacity(aggregator.training_data["labels"]))
        training_data = TrainingData.from_state(
            reader.read_section("data"), window, aggregator.training_data["labels"].schema.roles
        )
        watcher = cls(training_data, threshold, aggregator)
        watcher.input_supervisor.set_state(reader.read_section("tests"))
        watcher.load_fields(reader, row_count=window.row_count)
        return watcher

    def _update_column_types(self) -> None:
        training_data = self.training_data
        is_pinned = np.zeros(training_data.schema.capacity, bool)
        is_pinned[list(self.input_supervisor.input_monitor.alarmed_variables)] = True
        delta = update_column_types(training_data, is_pinned)
        if training_data.window.oldest_row:
            delta.reset += training_data.evict_unused_features(is_pinned).reset
        self._apply_schema_delta(delta)
        self.next_column_update_row = training_data.window.row_count + min(
            4 * training_data.window.row_count, 4 * REFERENCE_ROWS
        )

    def _apply_schema_delta(self, delta: SchemaDelta) -> None:
        if delta.reset:
            self.input_supervisor.reset_variables(delta.reset)
            self.schedule_maintenance()


def _get_reference_capacity(training_data: TrainingData) -> int:
    return min(REFERENCE_ROWS, max(training_data.window.capacity, _FIRST_REFERENCE_UPDATE_ROW))


def _copy_training_data(source: TrainingData, rows: I64, capacity: int) -> TrainingData:
    """Return a `TrainingData` with the schema and the `rows` of `source`. Generated features are ignored."""
    schema = Schema.from_state(StateReader(source.schema.get_state(), "schema"), source.schema.roles)
    for name, variable_id in schema.feature_id_by_name.items():
        if isinstance(name, GeneratedFeature):
            schema.add_flags(variable_id, IS_IGNORED)
    discretizer = Discretizer()
    discretizer.grow_fields(variables=schema.capacity)
    discretizer.state_count[schema.class_ids] = schema.class_cardinalities
    training_data = TrainingData(schema, discretizer, SlidingWindow(capacity), Projection.empty())
    while training_data.window.row_count < len(rows):
        _copy_selected_rows(source.window, training_data.window, rows, schema.capacity)
        training_data.ensure_capacity()
    # No row has been watched yet, so the rows of `source` are stream rows.
    training_data.window.stream_shifts[: len(rows)] = rows - np.arange(len(rows))
    for column, texts in training_data.input_pipeline.extractor.recent_texts.items():
        text_by_row = source.input_pipeline.extractor.get_recent_texts(
            column, source.window.oldest_row, source.window.row_count
        )
        texts[: len(rows)] = map(text_by_row.get, rows.tolist())
    return training_data


_dereference_watcher = make_pointer_cast(InputWatcher)


def check_watched_row(schema: Schema, x: Row) -> None:
    """Raise `InvalidRowError` if `x` is not a row or exceeds a limit. As in a prediction, a class in `x` is skipped."""
    check_row_type(x)
    schema.validate_row([name for name, _ in x.items() if name not in schema.class_id_by_name], {})


def normalize_unparsed_row(watcher: InputWatcher, x: Row) -> tuple[Row, Row]:
    """Validate a row that the parser has rejected. Return the normalized row, and the values that may be new."""
    schema = watcher.training_data.schema
    unparsed_names, _, _ = watcher.training_data.input_pipeline.parser.pop_unparsed_values()
    if type(x) is dict and len(x) <= MAX_KEYS_PER_ROW:
        new_values = _normalize_supported_values(schema, select_unread_values(x, unparsed_names))
        x = {name: value for name, value in x.items() if name not in unparsed_names} | new_values
    else:
        x = new_values = _normalize_supported_values(schema, x)
    check_watched_row(schema, new_values)
    return x, new_values


def _normalize_supported_values(schema: Schema, x: Row) -> dict[Any, Any]:
    """Return the normalized values of `x`. A value of an unsupported type counts as missing."""
    check_row_type(x)
    values: dict[Any, Any] = {}
    for name, value in x.items():
        with contextlib.suppress(InvalidRowTypeError):
            values |= schema.normalize_features({name: value})
    return values


@kernel
def _watch_parsed_row(watcher: InputWatcher, timestamp: float) -> int:
    """Test the parsed row, store it in the window, and return its status."""
    training_data = watcher.training_data
    detectors = watcher.input_supervisor.input_monitor.detectors
    window = training_data.window
    features = get_feature_entries(training_data.input_pipeline.parser)

    watcher.status = IN_PROGRESS
    register_reserved_categories(training_data.input_pipeline.parser)
    update_validity_tests(detectors, features, window.row_count)
    update_value_tests(detectors, window.row_count)
    update_word_tests(detectors, training_data.input_pipeline.extractor.tokens, window.row_count)
    accumulate_input_metrics(detectors)
    record_watched_row(watcher.timeline, window, training_data.input_pipeline.parser.row_hash, timestamp)
    _evict_until_row_fits(window, len(features))
    store_parsed_row(training_data, 1.0)

    is_due = (
        detectors.has_state_changed != 0
        or window.row_count >= watcher.next_maintenance_row
        or needs_resize(window, len(training_data.discretizer.state_count))
        or is_timeline_full(watcher.timeline)
    )
    watcher.status = NEEDS_MAINTENANCE if is_due else DONE
    return watcher.status


@inline
def _evict_until_row_fits(window: SlidingWindow, entry_count: int) -> None:
    while is_window_full(window, entry_count):
        evict_oldest_row(window)


@entry_point
def watch_dict(address: int, x: int, reports_new_values: bool, timestamp: float) -> int:
    watcher = _dereference_watcher(address)
    input_pipeline = watcher.training_data.input_pipeline
    if (
        not parse_features(input_pipeline, x, input_pipeline.parser.none_address, reports_new_values)
        and reports_new_values
    ):
        return NEEDS_SCHEMA_UPDATE
    return _watch_parsed_row(watcher, timestamp)


class WatchBatch(Struct):
    """The rows of a frame to watch, and the excess surprisal of each."""

    watcher: InputWatcher
    features: Frame
    lagged_labels: Frame  # without rows
    watched_count: int
    registered_row: int  # the last row whose new values have been registered, so that it is never rejected
    has_unparsed_row: int  # whether the parser has rejected the next row
    surprises: F64

    def __init__(self, watcher: InputWatcher, features: Frame) -> None:
        self.watcher = watcher
        self.features = features
        self.lagged_labels = Frame.from_lists(0, {})
        self.registered_row = -1
        self.surprises = np.zeros(features.row_count)
        watcher.training_data.schema.declare_nominal(features.categorical_names)
        self.bind_variables()

    def bind_variables(self) -> None:
        self.features.bind_variables(self.watcher.training_data.schema.feature_id_by_name)


@kernel
def watch_next_row(batch: WatchBatch) -> int:
    watcher = batch.watcher
    row = batch.watched_count
    reports_new_values = row != batch.registered_row
    input_pipeline = watcher.training_data.input_pipeline
    is_parsed = parse_frame_features(input_pipeline, batch.features, batch.lagged_labels, row, reports_new_values)
    batch.has_unparsed_row = reports_new_values and not is_parsed
    if batch.has_unparsed_row:
        return NEEDS_SCHEMA_UPDATE
    status = _watch_parsed_row(watcher, NO_TIME)
    batch.surprises[row] = watcher.input_supervisor.input_monitor.detectors.excess_surprisal
    batch.watched_count += 1
    return status


@entry_point
def watch_rows(batch: WatchBatch) -> None:
    """Watch rows until the batch ends, a row needs Python, or it is time to handle signals."""
    for _ in range(min(batch.features.row_count - batch.watched_count, MAX_ROWS_PER_CALL)):
        if watch_next_row(batch) != DONE:
            return


@entry_point
def _copy_selected_rows(source: SlidingWindow, window: SlidingWindow, rows: I64, variable_count: int) -> None:
    """Append `rows` of `source` to `window`, until all are copied or `window` must grow."""
    while window.row_count < len(rows) and not needs_resize(window, variable_count):
        entries = get_row(source, rows[window.row_count])
        _evict_until_row_fits(window, len(entries))
        append_row(window, entries, 1.0)
