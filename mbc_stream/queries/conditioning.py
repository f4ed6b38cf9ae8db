"""Conditioning a batch on given labels, and building a `Posterior` from a prediction."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.batch import PREDICT_ONLY, Batch, run_batches
from ..core.model_state import ModelState
from ..core.prediction import RowPrediction
from ..exceptions import InvalidRowError
from ..inference.posterior import Posterior
from ..inference.solver import JunctionTreeSolver, get_scopes
from ..preprocessing.dataframes import Frame
from ..preprocessing.values import Name


def set_given_labels(model_state: ModelState, batch: Batch, given: Any) -> dict[int, dict[Name, Any]]:
    """Set `batch.given_labels` from `given`. Return, by row, the unseen given values, which carry no evidence."""
    unseen_labels: dict[int, dict[Name, Any]] = {}
    if given is None or not model_state.result_template or not batch.row_count:
        return unseen_labels
    frame = Frame.from_labels(given)
    if frame.row_count != batch.row_count:
        raise InvalidRowError(f"X has {batch.row_count:,} rows, but given has {frame.row_count:,}.")
    label_encoder = model_state.network_model.label_encoder
    batch.given_labels = np.full((batch.row_count, len(label_encoder.values)), -1, np.int32)
    for name, column in frame.object_columns_by_name.items():
        class_index = label_encoder.get_class_index(name, InvalidRowError)
        code_by_value = {}
        unseen_by_value = {}
        for value in set(column):
            labels, unseen_by_value[value] = label_encoder.encode_given({name: value})
            code_by_value[value] = labels[class_index]
        batch.given_labels[:, class_index] = [code_by_value[value] for value in column]
        for row in np.flatnonzero(batch.given_labels[:, class_index] < 0).tolist():
            if unseen := unseen_by_value[column[row]]:
                unseen_labels.setdefault(row, {}).update(unseen)
    return unseen_labels


def build_posterior(prediction: RowPrediction, unseen_labels: dict[Name, Any]) -> Posterior:
    """Return the posterior of `prediction`. Unless it is copied, it is valid only until the model's next step.

    `unseen_labels` holds the given values that the model has never seen.
    """
    network_model = prediction.network_model
    potentials = network_model.factors.potentials

    def build_solver() -> JunctionTreeSolver:
        sizes = dict(enumerate(potentials.class_sizes.tolist()))
        return JunctionTreeSolver(sizes, get_scopes(potentials))

    has_extra_scopes = potentials.scope_count > potentials.fixed_scope_count  # Missing features may add scopes.
    extra_scopes = tuple(get_scopes(potentials)[potentials.fixed_scope_count :]) if has_extra_scopes else ()
    solver = network_model.get_solver(extra_scopes, build_solver)
    log_potentials = potentials.log_values[: solver.cell_count]
    mixture = prediction.ensemble.mixture.distribution
    return Posterior(network_model.label_encoder, solver, log_potentials, mixture, unseen_labels)


def compute_batch_posteriors(model_state: ModelState, batch: Batch, given: Any) -> list[Posterior]:
    """Return the posterior of each row of `batch` under `given`, or an empty list if the model has no classes."""
    posteriors: list[Posterior] = []
    unseen_labels = set_given_labels(model_state, batch, given)

    def append_posterior(_: Batch, row: int, prediction: RowPrediction) -> None:
        posteriors.append(build_posterior(prediction, unseen_labels.get(row, {})).copy())

    batch.set_callback(append_posterior)
    run_batches(model_state, batch, batch, PREDICT_ONLY)
    return posteriors
