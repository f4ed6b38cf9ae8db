"""Builds a `ModelState` that has learned no row: an empty one, or one that starts from a user's network."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from ..config import ModelOptions
from ..learners import Hiton, Learner
from ..native import I64
from ..network import Network, Structure
from ..network.bayesian_network import check_graph, check_size_limits
from ..network.intervals import parse_cut_points
from ..preprocessing.discretizer import MAX_CUT_POINTS, MISSING_STATE
from ..preprocessing.rounding import offset_cut
from ..preprocessing.schema import HAS_TOKENS, IS_TEXT, IS_TIMESTAMP, MAX_CATEGORIES, Schema
from ..preprocessing.sliding_window import SlidingWindow
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import CalendarFeature, Name, WordFeature, normalize_label, normalize_row, normalize_value
from .model_state import ModelState, create_training_data

EQUIVALENT_SAMPLE_SIZE = 100  # The number of rows that each distribution of a given table counts as.
_INITIAL_EQUIVALENT_SAMPLE_SIZE = 1e12  # Applies until a row is learned, so that smoothing has no visible effect.


class EncodedNetwork(NamedTuple):
    """A user's network in terms of the model's variable ids and states."""

    structure: Structure
    variable_id_by_name: dict[Name, int]
    state_indices: dict[int, I64]  # by variable and state: the index of that state in the user's network, or -1


def create_model_state(options: ModelOptions) -> ModelState:
    """Return a new `ModelState`. The tables of `options.network`, if there is one, become prior counts."""
    training_data = create_training_data(options, SlidingWindow(options.window))
    if options.network is None:
        return ModelState(options, training_data)
    encoded_network = encode_network(training_data, options.network, options.learner or Hiton())
    model_state = ModelState(options, training_data)
    model_state.network_model.set_structure(encoded_network.structure)
    _add_prior_counts(model_state, options.network, encoded_network)
    model_state.network_model.freeze_counts_before(0)
    model_state.ensemble.reset_to_network()
    model_state.adaptation.scheduler.record_first_label(0)
    model_state.schedule_maintenance()
    return model_state


def encode_network(training_data: TrainingData, network: Network, learner: Learner) -> EncodedNetwork:
    """Register the variables and states of `network` in the empty `training_data`."""
    schema = training_data.schema
    check_graph(network.classes, network.states, network.parents, is_mbc=True)
    check_size_limits(network, learner.max_table, learner.max_clique, learner.max_clique_cells)
    categories = {name: _get_categories(network, name) for name in network.states}
    schema.validate_row(network.features, {name: categories[name] for name in network.classes})
    schema.declare_nominal(
        name for name in network.features if not all(isinstance(category, str) for category in categories[name])
    )
    for values in itertools.zip_longest(*(variable_categories or [0.0] for variable_categories in categories.values())):
        row = normalize_row(dict(zip(categories, values, strict=True)))
        schema.register_values(
            {name: row[name] for name in network.features}, {name: row[name] for name in network.classes}
        )
    _register_source_columns(schema, network)
    training_data.register_values({}, {})  # This grows the arrays for the new variables.

    variable_id_by_name = schema.feature_id_by_name | schema.class_id_by_name
    state_indices = {
        variable_id_by_name[name]: _encode_states(training_data, network, name, variable_id_by_name[name])
        for name in network.states
    }
    parents = np.full((1, schema.capacity, max(1, *map(len, network.parents.values()))), -1, np.int32)
    for name, parent_names in network.parents.items():
        parents[0, variable_id_by_name[name], : len(parent_names)] = [
            variable_id_by_name[parent] for parent in parent_names
        ]
    return EncodedNetwork(Structure(parents), variable_id_by_name, state_indices)


def _register_source_columns(schema: Schema, network: Network) -> None:
    """Register the text or timestamp column from which each word or calendar feature is extracted."""
    for name in network.features:
        if isinstance(name, WordFeature | CalendarFeature):
            is_text = isinstance(name, WordFeature)
            if name.column not in schema.feature_id_by_name:
                schema.register_values({name.column: "" if is_text else 0.0}, {})
            schema.add_flags(schema.feature_id_by_name[name.column], HAS_TOKENS | IS_TEXT if is_text else IS_TIMESTAMP)


def _add_prior_counts(model_state: ModelState, network: Network, encoded_network: EncodedNetwork) -> None:
    tables = model_state.network_model.tables
    for family, child in enumerate(tables.child.tolist()):
        name = model_state.training_data.schema.names[child]
        family_variables = tables.get_family_variables(family)
        source_axes = [*(encoded_network.variable_id_by_name[parent] for parent in network.parents[name]), child]
        table = network.tables[name].transpose([source_axes.index(member) for member in family_variables])
        table = table[np.ix_(*(encoded_network.state_indices[member] for member in family_variables))]
        table = table * (encoded_network.state_indices[child] >= 0)
        tables.add_table(tables.counts, family, _INITIAL_EQUIVALENT_SAMPLE_SIZE * table)
        tables.add_table(tables.unweighted_counts, family, EQUIVALENT_SAMPLE_SIZE * table)


def _normalize_states(network: Network, name: Name) -> list[Any]:
    convert = normalize_label if name in network.classes else normalize_value
    return [convert(name, state) for state in network.states[name]]


def _get_categories(network: Network, name: Name) -> list[Any]:
    """Return the states of the variable `name` that are not an interval, zero or the missing value."""
    states = _normalize_states(network, name)
    if name in network.classes:
        if None in states:
            raise ValueError(f"Class {name!r} has a missing value as a state.")
        return states
    cut_points = parse_cut_points(states)
    if len(states) > MAX_CATEGORIES or len(cut_points or ()) > MAX_CUT_POINTS:
        raise ValueError(f"{name!r} has more than {MAX_CATEGORIES} states, or more than {MAX_CUT_POINTS + 1} ranges.")
    if cut_points is None:
        return [state for state in states if state is not None]
    return [state for state in states[len(cut_points) + 1 :] if state not in (None, "None", 0, "0")]


def _encode_states(training_data: TrainingData, network: Network, name: Name, variable_id: int) -> I64:
    """Set the discretization of a variable. Return, for each of its states, the index in `network`, or -1."""
    discretizer = training_data.discretizer
    states = _normalize_states(network, name)
    cut_points = None if name in network.classes else parse_cut_points(states)
    source_indices: list[int] = []
    special_states: list[tuple[Any, Any]] = [(discretizer.missing_value_state, None)]
    if cut_points is not None:
        source_indices = list(range(len(cut_points) + 1))
        special_states = [
            (discretizer.zero_state, 0),
            (discretizer.zero_state, "0"),
            (discretizer.missing_value_state, None),
            (discretizer.missing_value_state, "None"),
        ]
        discretizer.bin_count[variable_id] = len(source_indices)
        max_offset = np.diff(cut_points).min(initial=1) / 1000
        discretizer.cut_points[variable_id, : len(cut_points)] = [offset_cut(cut, max_offset) for cut in cut_points]
    if cut_points:
        discretizer.center[variable_id] = np.mean(cut_points)
        discretizer.scale[variable_id] = 1 / (np.ptp(cut_points) or max(abs(cut_points[0]), 1))
    for state_by_variable, value in special_states:
        if value in states:
            state_by_variable[variable_id] = len(source_indices)
            source_indices.append(states.index(value))
    has_zero = discretizer.zero_state[variable_id] != MISSING_STATE
    discretizer.absent_key_state[variable_id] = (
        discretizer.zero_state[variable_id] if has_zero else discretizer.missing_value_state[variable_id]
    )
    discretizer.first_category_state[variable_id] = len(source_indices)
    discretizer.encode_all_categories(variable_id, training_data.schema)
    discretizer.is_frequent[variable_id] = True
    training_data.schema.is_numeric[variable_id] = cut_points is not None
    source_indices += [
        states.index(category) if category in states else -1
        for category in training_data.schema.categories[variable_id]
    ]
    return np.array(source_indices)
