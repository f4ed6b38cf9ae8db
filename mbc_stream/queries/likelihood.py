"""The joint probability of a row's features and labels under the Bayesian network."""

from __future__ import annotations

import math

import numpy as np

from ..core.prediction import RowPrediction
from ..inference.network_model import BayesianNetworkModel
from ..inference.solver import JunctionTreeSolver
from ..native import I32, U8, entry_point
from ..network.count_tables import compute_conditional_probability, find_configuration
from ..preprocessing.discretizer import MISSING_STATE, encode_entries
from ..preprocessing.row_parser import get_feature_entries
from ..preprocessing.values import Row


def compute_row_log_likelihood(prediction: RowPrediction, y: Row) -> float:
    """Return log P(x, `y`) for the row of `prediction` under the first graph, with missing values marginalized."""
    network_model = prediction.network_model
    labels, unseen_labels = network_model.label_encoder.encode(y)
    if unseen_labels:
        return -math.inf
    states = network_model.row_states.copy()
    states[network_model.training_data.schema.class_ids] = labels
    is_incomplete = np.zeros(len(network_model.tables.child), np.uint8)
    total = _score_observed_families(network_model, states, is_incomplete)
    return total + _marginalize_missing_variables(network_model, states, np.flatnonzero(is_incomplete).tolist())


def _marginalize_missing_variables(
    network_model: BayesianNetworkModel, states: I32, incomplete_families: list[int]
) -> float:
    """Return the log-probability of the observed children of `incomplete_families`.

    A family without an observed descendant sums to 1, and is skipped.
    """
    tables = network_model.tables
    family_by_child = {int(tables.child[family]): family for family in incomplete_families}
    pending = [child for child in family_by_child if states[child] != MISSING_STATE]
    scopes = []
    log_tables = []
    sizes: dict[int, int] = {}
    for child in pending:  # The list grows by the missing ancestors.
        members = tables.get_family_variables(family_by_child[child])
        hidden = tuple(member for member in members if states[member] == MISSING_STATE)
        observed_index = tuple(slice(None) if state == MISSING_STATE else state for state in states[members])
        scopes.append(hidden)
        log_tables.append(np.log(tables.compute_cpt(family_by_child[child])[observed_index].ravel()))
        pending += [member for member in hidden if member not in sizes]
        sizes |= {member: int(tables.state_counts[member]) for member in hidden}
    if not scopes:
        return 0.0
    solver = network_model.get_solver(("hidden", *scopes), lambda: JunctionTreeSolver(sizes, scopes))
    return float(solver.solve(np.concatenate(log_tables)[None]).log_partitions[0])


@entry_point
def _score_observed_families(network_model: BayesianNetworkModel, states: I32, is_incomplete: U8) -> float:
    """Return the log-probability of the fully observed families, and mark the others in `is_incomplete`."""
    tables = network_model.tables
    training_data = network_model.training_data
    encode_entries(training_data.discretizer, get_feature_entries(training_data.input_pipeline.parser), states)
    total = 0.0
    for family in range(len(tables.child)):
        if tables.family_key[family] != tables.child[family]:
            break
        configuration = find_configuration(tables, family, states, tables.parent_count[family])
        state = states[tables.child[family]]
        if configuration < 0 or state == MISSING_STATE:
            is_incomplete[family] = True
        else:
            total += math.log(compute_conditional_probability(tables, family, configuration, state))
    return total
