"""Builds a `ModelState` from many rows at once.

The structure is learned from all the rows. The rows are then counted in random order, so the window ends up with a
uniform sample of them. The counts of the other rows stay until their node drifts.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..config import ModelOptions
from ..drift.relearning import learn_structure, relearn_parents
from ..ensemble.scorer_scheduler import EVALUATION_INTERVAL_ROWS
from ..ensemble.stacking import get_max_word_features
from ..exceptions import InvalidRowError
from ..inference.network_model import count_row, encode_row
from ..learners import Hiton, Learner
from ..metrics.encoding import BatchEncoder, read_label_columns
from ..native import I32, I64, Mask, entry_point, grow_array
from ..network import Structure
from ..network.count_tables import NEVER
from ..preprocessing.column_updates import mark_sort_keys, update_columns
from ..preprocessing.dataframes import decode_categories
from ..preprocessing.input_pipeline import load_stored_labels, parse_frame_features, parse_frame_labels
from ..preprocessing.label_history import LabelHistory
from ..preprocessing.row_parser import get_parsed_entries, register_reserved_categories
from ..preprocessing.sample import Sample
from ..preprocessing.sliding_window import SlidingWindow, get_row, get_row_weight, needs_resize
from ..preprocessing.training_data import TrainingData, store_parsed_row
from ..preprocessing.values import Name, make_unknown_name_error
from .batch import Batch, build_batch
from .initialization import encode_network
from .model_state import ModelState, create_training_data
from .prediction import train_ensemble_on_row
from .row_pipeline import needs_more_capacity
from .status import MAX_ROWS_PER_CALL

_WORD_SAMPLE_CHARACTER_COUNT = 2_000_000  # The word features of a text column are selected from this much text.


def fit_model_state(options: ModelOptions, X: Any, Y: Any, w: Any, previous: Any) -> ModelState:
    """Return a new `ModelState` that has learned the given rows, as `MBC.fit` describes."""
    learner = options.learner or Hiton()
    full_data = create_training_data(options, SlidingWindow(1))
    given_structure = (
        encode_network(full_data, options.network, learner).structure if options.network else Structure.empty(0)
    )
    is_given = full_data.discretizer.state_count > 0
    votes = None
    if learner.supports_annotators and has_multiple_annotators(Y):
        Y, votes = aggregate_votes(full_data, Y)
    batch = build_batch(full_data.schema, LabelHistory(options.lag), X, Y, w, previous)
    _check_roles(options, batch)
    full_data = _load_full_dataset(full_data, batch, given_structure)
    is_pinned = grow_array(is_given, full_data.schema.capacity)
    delta = update_columns(
        full_data, is_pinned, get_max_word_features(options.discriminative), _WORD_SAMPLE_CHARACTER_COUNT
    )
    if mark_sort_keys(full_data) or delta.without_history:
        full_data = _load_full_dataset(full_data, batch, given_structure)  # The columns now yield other features.

    start_time = time.perf_counter()
    structure, sample = _learn_structure(
        full_data, learner, given_structure, is_given, votes, bool(options.discriminative)
    )
    elapsed_seconds = time.perf_counter() - start_time

    window = SlidingWindow(options.window)
    training_data = TrainingData(full_data.schema, full_data.discretizer, window, full_data.input_pipeline.projection)
    model_state = ModelState(options, training_data)
    model_state.label_history.append_frame(batch.labels)
    model_state.adaptation.relearner.elapsed_seconds = elapsed_seconds
    if options.network:
        model_state.ensemble.reset_to_network()
    elif sample:
        model_state.ensemble.refit(sample)
    if len(full_data.schema.class_ids):
        _fit_parameters(model_state, batch, full_data.window, structure, options.seed)
    model_state.timeline.restart_at(window.row_count)
    model_state.start_watching(full_data)
    model_state.schedule_maintenance()
    return model_state


def _check_roles(options: ModelOptions, batch: Batch) -> None:
    for name in options.roles or ():
        if name not in batch.features.all_names:
            raise make_unknown_name_error("column for the role of", name, sorted(batch.features.all_names, key=str))


def _load_full_dataset(training_data: TrainingData, batch: Batch, given_structure: Structure) -> TrainingData:
    """Return a `TrainingData` with the schema of `training_data`, whose window holds the whole of `batch`."""
    window = SlidingWindow(batch.row_count + 1)
    window.max_entries = NEVER
    full_data = TrainingData(
        training_data.schema,
        training_data.discretizer,
        window,
        training_data.input_pipeline.projection,
        text_capacity=window.capacity,
    )
    batch.learned_count = 0
    while True:
        batch.bind_variables(full_data.schema)
        is_parsed = _store_rows(full_data, batch)
        if batch.learned_count == batch.row_count:
            break
        if not is_parsed:
            full_data.input_pipeline.parser.pop_unparsed_values()
            full_data.register_values(*batch.get_unparsed_values())
        full_data.ensure_capacity()
    for variable_id in np.flatnonzero(given_structure.has_arcs).tolist():
        if full_data.discretizer.count_encoded_categories(variable_id):
            full_data.discretizer.encode_all_categories(variable_id, full_data.schema)
    return full_data


def _learn_structure(
    full_data: TrainingData,
    learner: Learner,
    given_structure: Structure,
    is_given: Mask,
    votes: I32 | None,
    has_ensemble: bool,
) -> tuple[Structure, Sample | None]:
    """Return the structure, and the sample that it was learned from, or None if nothing was left to learn.

    The variables in `is_given` come from the user's network, and keep their arcs in `given_structure`.
    """
    schema = full_data.schema
    initial_structure = given_structure.restrict_to(full_data.discretizer.state_count > 0)
    if not len(schema.class_ids) or is_given.sum() == len(schema.names):
        return initial_structure, None

    def build_sample() -> tuple[Sample, Mask]:
        nodes = np.ones(schema.capacity, bool)
        nodes[: len(is_given)] = ~is_given
        sample = full_data.refit_and_build_sample(nodes, ~nodes, np.zeros(schema.capacity, np.int64), is_stream=False)
        sample.votes = votes
        sample.has_ensemble = has_ensemble
        return sample, nodes

    sample, nodes = build_sample()
    if is_given.any():
        return relearn_parents(learner, sample, initial_structure, nodes), sample
    if projection := learner.derive(sample):
        full_data.set_projection(projection)
        sample, _ = build_sample()
    return learn_structure(learner, sample), sample


def _fit_parameters(
    model_state: ModelState, batch: Batch, full_window: SlidingWindow, structure: Structure, seed: int | None
) -> None:
    """Set `structure`, then train the count tables and the ensemble on the rows of `full_window` in random order."""
    network_model = model_state.network_model
    window = model_state.training_data.window
    network_model.set_structure(dataclasses.replace(structure, expected_counts=None, labels=None))
    if structure.expected_counts:
        network_model.add_expected_counts(structure.expected_counts)
    if structure.labels is not None:
        full_window.replace_all_labels(model_state.training_data.schema.class_index, structure.labels)
    if full_window.row_count > window.capacity or full_window.end_offset > window.max_entries:
        network_model.freeze_counts_before(full_window.row_count)
    # A scorer may need all the rows before it shows any gain.
    model_state.ensemble.scheduler.next_evaluation_row = max(full_window.row_count, EVALUATION_INTERVAL_ROWS)
    remaining_rows = np.random.default_rng(seed).permutation(full_window.row_count)
    while len(remaining_rows):
        batch.bind_variables(model_state.training_data.schema)
        learned_count = _replay_rows(model_state, batch, full_window, remaining_rows[:MAX_ROWS_PER_CALL])
        remaining_rows = remaining_rows[learned_count:]
        model_state.ensure_capacity()
    model_state.detector.reset_statistics(network_model.tables.child, full_window.row_count)
    model_state.adaptation.scheduler.record_fit(full_window.row_count)
    model_state.adaptation.enforce_size_limits()


@entry_point
def _store_rows(training_data: TrainingData, batch: Batch) -> bool:
    """Store rows until the batch ends or the window must grow. Return False at a row that the parser rejects."""
    while batch.learned_count < batch.features.row_count and not needs_resize(
        training_data.window, len(training_data.discretizer.state_count)
    ):
        is_parsed = parse_frame_features(
            training_data.input_pipeline, batch.features, batch.lagged_labels, batch.learned_count, True
        )
        is_parsed &= parse_frame_labels(training_data.input_pipeline, batch.labels, batch.learned_count)
        if not is_parsed:
            return False
        register_reserved_categories(training_data.input_pipeline.parser)
        store_parsed_row(training_data, batch.weights[batch.learned_count])
        batch.learned_count += 1
    return True


@entry_point
def _replay_rows(model_state: ModelState, batch: Batch, full_window: SlidingWindow, rows: I64) -> int:
    """Learn `rows` without drift detection, until an array must grow. Return the number of rows learned.

    The features come from `batch`, and the labels from `full_window`.
    """
    network_model = model_state.network_model
    for i in range(len(rows)):
        if needs_more_capacity(model_state):
            return i
        parse_frame_features(model_state.input_pipeline, batch.features, batch.lagged_labels, rows[i], False)
        load_stored_labels(model_state.input_pipeline, get_row(full_window, rows[i]))
        entries = get_parsed_entries(model_state.input_pipeline.parser)
        weight = get_row_weight(full_window, rows[i])
        train_ensemble_on_row(model_state.prediction, weight, False)
        encode_row(network_model, entries)
        count_row(network_model, entries, weight)
    return len(rows)


def has_multiple_annotators(Y: Any) -> bool:
    """Return whether `Y` is a list of tables, one for each annotator, and not a list of rows."""
    first = Y[0] if isinstance(Y, list | tuple) and len(Y) else None
    if isinstance(first, Mapping | list):
        first_element: Any = next(iter(first.values() if isinstance(first, Mapping) else first), None)
        return isinstance(first_element, Mapping) or np.ndim(first_element) > 0
    return len(getattr(first, "shape", ())) == 2


def aggregate_votes(training_data: TrainingData, tables: Any) -> tuple[dict[Name, Any], I32]:
    """Register the class values in `tables`, which holds one table of labels for each annotator.

    Return the majority labels by class, and the votes as codes by annotator, row and class, with -1 for no vote.
    """
    row_counts, columns = zip(*map(read_label_columns, tables), strict=True)
    if len(set(row_counts)) > 1:
        raise InvalidRowError(
            f"The annotators' tables in Y have {row_counts} rows. Pad them to one length with missing labels."
        )
    row_count = row_counts[0]
    schema = training_data.schema
    encoder = BatchEncoder()
    names = list(dict.fromkeys(name for table in columns for name in table))
    encoder_codes = np.array([encoder.encode_labels(names, table, row_count) for table in columns])
    schema.validate_row((), {name: encoder[name].seen_values for name in names})
    for name in names:
        for value in encoder[name].seen_values:
            training_data.register_values({}, {name: value})

    votes = np.empty((len(columns), row_count, len(schema.class_ids)), np.int32)
    majority_labels = {}
    for name, variable_id in schema.class_id_by_name.items():
        schema_codes = np.array(
            [*(schema.category_codes[variable_id][value] for value in encoder[name].seen_values), -1]
        )
        codes = schema_codes[encoder_codes[..., names.index(name)]]
        vote_counts = np.array([(codes == vote).sum(axis=0) * (vote >= 0) for vote in codes])
        votes[..., schema.class_index[variable_id]] = codes
        majority_labels[name] = decode_categories(
            schema.categories[variable_id], codes[vote_counts.argmax(axis=0), np.arange(row_count)]
        )
    return majority_labels, votes
