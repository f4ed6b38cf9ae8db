"""Keeps the schema, the discretizer, the sliding window and the input pipeline consistent with each other."""

from __future__ import annotations

import dataclasses
import itertools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..config import Role
from ..native import I32, I64, Mask, Struct, entry_point, inline
from ..serialization.state_reader import StateReader
from .binning import fit_discretizer
from .column_profile import infer_column_type
from .discretizer import MISSING_STATE, Discretizer
from .feature_extraction import CALENDAR_COMPONENTS, FeatureExtractor, Projection, store_recent_texts
from .input_pipeline import InputPipeline, load_stored_features, load_stored_labels
from .row_parser import RowParser, get_parsed_entries
from .sample import Sample
from .schema import IS_TIMESTAMP, MISSING_VALUE, TYPE_INFERENCE_CARDINALITIES, Schema
from .sliding_window import SlidingWindow, WindowColumns, append_row, get_row, get_row_weight, select_columns
from .values import CalendarFeature, DerivedFeature, Name, Row, make_unknown_name_error

logger = logging.getLogger(__name__)

_ROLE_CHECK_ROW_COUNT = 32
_EMPTY_MASK = np.zeros(0, bool)
DEFAULT_TEXT_CAPACITY = 4096  # The number of recent texts that each text column stores.


@dataclasses.dataclass
class SchemaDelta:
    """A set of changes to the variables, which is passed to every component that stores data by variable id."""

    added: list[int] = dataclasses.field(default_factory=list)
    # Variables that have a new category, except for those from `register_reserved_categories`.
    extended: list[int] = dataclasses.field(default_factory=list)
    # Variables that were removed, or whose codes or states have changed their meaning.
    reset: list[int] = dataclasses.field(default_factory=list)
    removed: list[int] = dataclasses.field(default_factory=list)
    # Variables about which the rows already in the window carry no information.
    without_history: list[int] = dataclasses.field(default_factory=list)
    is_eviction: bool = False
    has_new_class: bool = False
    has_new_class_value: bool = False
    # If `has_new_class_value`: by value index, whether the class value existed before. See `expand_array`.
    is_old_value: Mask = dataclasses.field(default_factory=lambda: _EMPTY_MASK)
    is_resized: bool = False  # The schema's capacity has grown.
    needs_relearning: bool = False  # A feature has lost its states, although its rows are still in the window.

    @classmethod
    def from_schema(cls, schema: Schema) -> SchemaDelta:
        """Return the delta from an empty schema to `schema`, which initializes a new component."""
        variable_ids = [*schema.class_id_by_name.values(), *schema.feature_id_by_name.values()]
        delta = cls(variable_ids, variable_ids, has_new_class=True, has_new_class_value=True, is_resized=True)
        delta.is_old_value = np.zeros(schema.class_cardinalities.sum(), bool)
        return delta


class TrainingData(Struct):
    """The variables of a model, their discrete states, and the recent rows."""

    schema: Schema
    discretizer: Discretizer
    window: SlidingWindow
    input_pipeline: InputPipeline

    def __init__(
        self,
        schema: Schema,
        discretizer: Discretizer,
        window: SlidingWindow,
        projection: Projection,
        text_capacity: int = DEFAULT_TEXT_CAPACITY,
    ) -> None:
        self.schema = schema
        self.discretizer = discretizer
        self.window = window
        extractor = FeatureExtractor(min(text_capacity, window.capacity))
        extractor.sync_with_schema(schema)
        self.input_pipeline = InputPipeline(RowParser(schema), extractor, projection)
        self.has_warned_of_truncation = False
        self.has_checked_roles = False
        self.ensure_capacity()

    @classmethod
    def empty(cls, schema: Schema, window: SlidingWindow) -> TrainingData:
        return cls(schema, Discretizer(), window, Projection.empty())

    def ensure_capacity(self) -> None:
        """Ensure that the window can store a row that has every variable."""
        window = self.window
        window.ensure_capacity(self.schema.capacity)
        if window.is_truncated and not self.has_warned_of_truncation:
            self.has_warned_of_truncation = True
            message = "The rows are so wide that the window holds %d of them, not %d. It keeps at most %d values."
            logger.warning(message, window.row_count - window.oldest_row, window.capacity, window.max_entries)

    def register_values(self, x: Row, y: Row) -> SchemaDelta:
        """Register the new variables and values of a normalized, validated row. A new label gets its state at once."""
        schema = self.schema
        old_class_sizes = schema.class_cardinalities
        delta = SchemaDelta(*schema.register_values(x, y))
        delta.has_new_class = len(schema.class_ids) > len(old_class_sizes)
        self._resize_to_schema(delta)
        for variable_id in delta.added:  # Variable ids are reused.
            self.input_pipeline.parser.name_hashes[variable_id] = 0
        for variable_id in delta.extended:
            if schema.class_index.item(variable_id) >= 0:
                delta.has_new_class_value = True
                self.discretizer.encode_all_categories(variable_id, schema)
            elif len(schema.categories[variable_id]) in TYPE_INFERENCE_CARDINALITIES:
                self.update_column_type(variable_id, delta)
        if delta.has_new_class_value:
            delta.is_old_value = _mark_old_values(old_class_sizes, schema.class_cardinalities)
        self.sync_generated_features(delta)
        return delta

    def warn_of_unused_roles(self) -> None:
        """Log one warning for each name in `roles` that did not occur in the first rows."""
        schema = self.schema
        if self.has_checked_roles or self.window.row_count < _ROLE_CHECK_ROW_COUNT:
            return
        self.has_checked_roles = True
        for name in schema.roles:
            if name not in schema.seen_role_columns:
                error = make_unknown_name_error("column", name, schema.feature_id_by_name)
                logger.warning("A role is not used so far. %s", error)

    def update_column_type(self, variable_id: int, delta: SchemaDelta) -> None:
        """Infer the type of `variable_id`, and record in `delta` if that invalidates its states."""
        if infer_column_type(self.schema, variable_id, self.window):
            self.discretizer.reset_variables([variable_id])
            delta.reset.append(variable_id)
            delta.needs_relearning = True

    def sync_generated_features(self, delta: SchemaDelta) -> None:
        """Register the calendar features of each timestamp column, and update the feature extractor."""
        schema = self.schema
        if schema.flags_version == self.input_pipeline.extractor.flags_version:
            return
        timestamp_ids = schema.find_flagged_features(IS_TIMESTAMP).tolist()
        for column_id, (component, values) in itertools.product(timestamp_ids, CALENDAR_COMPONENTS.items()):
            name = CalendarFeature(schema.names[column_id], component)
            if name not in schema.feature_id_by_name:
                for value in values:
                    delta.added += schema.register_values({name: value}, {})[0]
                delta.without_history.append(schema.feature_id_by_name[name])
        self._resize_to_schema(delta)
        self.input_pipeline.extractor.sync_with_schema(schema)

    def evict_unused_features(self, pinned: Mask) -> SchemaDelta:
        """Evict the features and categories that no longer occur in the window, except for the `pinned` variables."""
        pinned = pinned.copy()
        pinned[self.input_pipeline.projection.sources] = True
        pinned[self.input_pipeline.projection.derived_ids] = True
        calendar_ids = self.input_pipeline.extractor.calendar_feature_ids
        occurrences = self.schema.count_occurrences(self.window.live_entries)
        is_in_window = occurrences[self.input_pipeline.extractor.timestamp_columns] > 0
        # A time of day has no weekday or month, but a later value of the column may.
        pinned[calendar_ids[is_in_window[:, None] & (calendar_ids >= 0)]] = True
        removed, renumbered = self.schema.evict_unused_features(self.window.live_entries, occurrences, pinned)
        self.discretizer.reset_variables(removed)
        self.discretizer.unencoded_count[removed] = 0
        self.discretizer.on_categories_renumbered(renumbered, self.schema)
        self.input_pipeline.extractor.sync_with_schema(self.schema)
        return SchemaDelta(reset=removed + renumbered, removed=removed, is_eviction=True)

    def set_projection(self, projection: Projection) -> SchemaDelta:
        """Replace the derived features with those of `projection`, in the stored rows and in future ones."""
        schema = self.schema
        old_ids = self.input_pipeline.projection.derived_ids.tolist()
        if not set(projection.sources.tolist()) <= set(schema.feature_id_by_name.values()) - set(old_ids):
            raise ValueError(
                f"A projection's sources must be input features, got sources={projection.sources.tolist()}. "
                "Choose them from sample.numeric."
            )
        names = [DerivedFeature(index) for index in range(len(projection.weights))]
        delta = self.register_values(dict.fromkeys(names, 0.0), {})
        projection.derived_ids = np.array([schema.feature_id_by_name[name] for name in names])
        projection.is_sparse = self.discretizer.zero_state[projection.sources] != MISSING_STATE
        self.input_pipeline.projection = projection
        self._recompute_derived_features(old_ids)
        delta.reset = sorted({*old_ids, *projection.derived_ids.tolist()})
        self.discretizer.version[delta.reset] += 1
        return delta

    def refit_and_build_sample(
        self, nodes: Mask, fixed: Mask, start_rows: I64, is_stream: bool, is_selected: Mask | None = None
    ) -> Sample:
        """Refit the states of the features in the mask `nodes` that are not `fixed`, and return a sample.

        `start_rows` gives the first row of each variable. If the mask `is_selected` is given, only its variables are
        read.
        """
        schema = self.schema
        discretizer = self.discretizer
        start_row = max(self.window.oldest_row, min(int(start_rows[nodes].min()), self.window.row_count - 1))
        columns = self._read_columns(start_row, is_selected)
        is_in_use = (columns.entry_counts > 0) | (discretizer.state_count > 0)
        feature_ids = np.flatnonzero(nodes & ~fixed & is_in_use & (schema.class_index < 0))
        fit_discretizer(discretizer, schema, columns, feature_ids, start_rows, is_stream)
        discretizer.unencoded_count[nodes] = 0
        schema.is_numeric[feature_ids] |= discretizer.bin_count[feature_ids] > 0
        sample = Sample(schema, discretizer, columns, start_rows)
        sample.is_full_dataset = not is_stream
        return sample

    def build_sample(self, start_rows: I64, is_selected: Mask | None = None, start_row: int = 0) -> Sample:
        """Return the rows from `start_row` on, in their current states.

        If the mask `is_selected` is given, only its variables are read.
        """
        columns = self._read_columns(max(start_row, self.window.oldest_row), is_selected)
        return Sample(self.schema, self.discretizer, columns, start_rows)

    def get_state(self) -> dict[str, Any]:
        return {
            "schema": self.schema.get_state(),
            "coding": self.discretizer.get_state(),
            "window": self.window.get_state(),
            "projection": self.input_pipeline.projection.get_state(),
            "texts": self.input_pipeline.extractor.get_state(),
        }

    @classmethod
    def from_state(cls, reader: StateReader, window: SlidingWindow, roles: Mapping[Name, Role]) -> TrainingData:
        schema = Schema.from_state(reader.read_section("schema"), roles)
        discretizer = Discretizer()
        discretizer.set_state(reader.read_section("coding"), schema)
        window.set_state(reader.read_section("window"), schema)
        projection = Projection.from_state(reader.read_section("projection"), list(schema.feature_id_by_name.values()))
        training_data = cls(schema, discretizer, window, projection)
        training_data.input_pipeline.extractor.set_state(reader.read_section("texts"))
        return training_data

    def _read_columns(self, start_row: int, is_selected: Mask | None) -> WindowColumns:
        if is_selected is None:
            return WindowColumns(self.window, start_row, self.schema.capacity)
        return select_columns(self.window, self.schema, start_row, is_selected)

    def _resize_to_schema(self, delta: SchemaDelta) -> None:
        capacity = self.schema.capacity
        if capacity > len(self.discretizer.state_count):
            delta.is_resized = True
            self.discretizer.grow_fields(variables=capacity)
            self.input_pipeline.parser.ensure_capacity(capacity)
            self.ensure_capacity()

    def _recompute_derived_features(self, old_derived_ids: list[int]) -> None:
        window = self.window
        entries = window.live_entries
        entries["code"][np.isin(entries["variable"], old_derived_ids)] = MISSING_VALUE
        new_window = SlidingWindow(window.capacity)
        new_window.ensure_slots(window.row_count)
        new_window.row_count = window.oldest_row
        derived_entry_count = window.capacity * len(self.input_pipeline.projection.derived_ids)
        new_window.entries = np.empty(len(entries) + derived_entry_count, entries.dtype)
        _copy_projected_rows(self.input_pipeline, window, new_window)
        window.entries = new_window.entries
        window.row_offsets = new_window.row_offsets
        window.weights = new_window.weights
        window.end_offset = new_window.end_offset
        self.ensure_capacity()


def _mark_old_values(old_sizes: I32, new_sizes: I32) -> Mask:
    """Return, by value index, whether its code is below the `old_sizes` of its class. New classes come last."""
    run_lengths = np.zeros((len(new_sizes), 2), np.int64)
    run_lengths[: len(old_sizes), 0] = old_sizes
    run_lengths[:, 1] = new_sizes - run_lengths[:, 0]
    return np.array([True, False] * len(new_sizes)).repeat(run_lengths.ravel())


@inline
def store_parsed_row(training_data: TrainingData, weight: float) -> None:
    """Append the parser's row to the window."""
    store_recent_texts(
        training_data.input_pipeline.extractor, training_data.input_pipeline.parser, training_data.window.row_count
    )
    append_row(training_data.window, get_parsed_entries(training_data.input_pipeline.parser), weight)


@entry_point
def _copy_projected_rows(pipeline: InputPipeline, source: SlidingWindow, target: SlidingWindow) -> None:
    while target.row_count < source.row_count:
        load_stored_features(pipeline, get_row(source, target.row_count))
        load_stored_labels(pipeline, get_row(source, target.row_count))
        append_row(target, get_parsed_entries(pipeline.parser), get_row_weight(source, target.row_count))
