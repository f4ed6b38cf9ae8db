"""Read-only views of a model: its network with names in place of variable ids, and its health metrics."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..core.model_state import ModelState
from ..inference.network_model import BayesianNetworkModel
from ..network import Network
from ..network.intervals import format_intervals
from ..preprocessing.discretizer import MISSING_STATE
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import GeneratedFeature, Name


def build_named_network(network_model: BayesianNetworkModel) -> Network:
    """Return the network of `network_model`. If the learner built several graphs, this is the first."""
    schema = network_model.training_data.schema
    tables = network_model.tables
    family_by_child = {int(tables.child[family]): family for family in tables.first_graph_families.tolist()}
    features = [variable_id for variable_id in family_by_child if schema.class_index[variable_id] < 0]
    states = {}
    parents = {}
    probabilities = {}
    for variable_id in (*schema.class_id_by_name.values(), *features):
        name = schema.names[variable_id]
        states[name] = get_state_labels(network_model.training_data, variable_id)
        family = family_by_child[variable_id]
        parents[name] = tuple(schema.names[parent] for parent in tables.get_family_variables(family)[:-1])
        probabilities[name] = tables.compute_cpt(family)
    return Network(list(schema.class_id_by_name), states, parents, probabilities)


def get_named_arcs(network_model: BayesianNetworkModel) -> list[tuple[Name, Name]]:
    names = network_model.training_data.schema.names
    return [(names[parent], names[child]) for parent, child in sorted(network_model.structure.primary_graph.arcs)]


def get_feature_categories(training_data: TrainingData) -> dict[Name, list[Any] | None]:
    """Return the categories of each input feature, or None for one that holds numbers or timestamps."""
    features = {}
    for name, variable_id in training_data.schema.feature_id_by_name.items():
        if not isinstance(name, GeneratedFeature):
            features[name] = (
                None
                if training_data.schema.is_numeric[variable_id]
                else list(training_data.schema.categories[variable_id])
            )
    return features


def get_state_labels(training_data: TrainingData, variable_id: int) -> list[Any]:
    """Return the label of each discretized state of `variable_id`: an interval, 0, None or a category."""
    discretizer = training_data.discretizer
    bin_count = discretizer.bin_count[variable_id]
    states: list[Any] = [None] * discretizer.first_category_state[variable_id]
    if bin_count:
        states[:bin_count] = format_intervals(discretizer.cut_points[variable_id, : bin_count - 1].tolist())
    if discretizer.zero_state[variable_id] != MISSING_STATE:
        states[discretizer.zero_state[variable_id]] = 0
    return states + training_data.schema.categories[variable_id][: discretizer.count_encoded_categories(variable_id)]


class Vitals(NamedTuple):
    """The health metrics of a model. The first two come from drift detection, and are NaN with `adaptation="none"`."""

    log_likelihood: float  # of a node before its row is learned, averaged over the nodes and about 1,000 rows
    page_hinkley: float  # the largest of the nodes' statistics, in nats
    relearning_seconds: float  # since the model was created or loaded
    arcs: int
    cells: int  # in all tables
    # Means over about the last 500 watched rows, or NaN:
    surprise: float  # as from `watch_one`
    missing_share: float  # the fraction of the watched columns that are missing
    unseen_share: float  # the fraction whose values are unseen or out of range


def compute_vitals(model_state: ModelState) -> Vitals:
    detector = model_state.detector
    tables = model_state.network_model.tables
    log_likelihood = math.nan
    if detector.decayed_row_count:
        log_likelihood = detector.decayed_log_likelihood_sum / detector.decayed_row_count
    page_hinkley = math.nan
    if detector.is_enabled:
        page_hinkley = math.log(detector.likelihood_ratio[tables.child].max(initial=1))
    surprise, missing_fraction, unseen_fraction = _compute_watched_means(model_state)
    return Vitals(
        log_likelihood=log_likelihood,
        page_hinkley=page_hinkley,
        relearning_seconds=model_state.adaptation.relearner.elapsed_seconds,
        arcs=int(tables.parent_count.sum()),
        cells=len(tables.counts),
        surprise=surprise,
        missing_share=missing_fraction,
        unseen_share=unseen_fraction,
    )


def _compute_watched_means(model_state: ModelState) -> list[float]:
    row_count, *sums = (
        model_state.watcher.input_supervisor.input_monitor.detectors.metric_sums.tolist()
        if model_state.watcher
        else [0.0] * 4
    )
    return [total / row_count if row_count else math.nan for total in sums]
