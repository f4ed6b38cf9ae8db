"""Predicts the parsed row: network factors and ensemble scores, then junction tree inference, then the decision."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..ensemble.calibration import calibrate_probability
from ..ensemble.stacking import (
    StackedEnsemble,
    add_ensemble_scores,
    apply_factor_exponents,
    has_served_weights,
    mix_candidates,
    train_ensemble,
)
from ..inference.array_ops import argmax
from ..inference.factors import combine_factors, compute_log_score, look_up_factors
from ..inference.gaussian import apply_gaussian_factors
from ..inference.junction_tree import JunctionTree, decode_map_labels, run_max_product, run_sum_product
from ..inference.missing_values import marginalize_missing_features
from ..inference.mixture import (
    compute_log_mass,
    compute_log_partition,
    compute_mixture_marginals,
    condition_mixture,
    select_map_labels,
)
from ..inference.network_model import BayesianNetworkModel
from ..native import F64, I32, Struct, inline, kernel
from ..native.simd import log_in_place
from ..preprocessing.discretizer import encode_entries, reset_states
from ..preprocessing.row_parser import RowParser, get_feature_entries, get_label_entries
from ..serialization.fields import Stateful, field

# The stages of inference. A row is often predicted and then learned, and the second call resumes at the last stage.
_NOT_STARTED, _SCORED, _MAXIMIZED, _MARGINALIZED, _CONDITIONED = range(5)


class RowPrediction(Struct, Stateful):
    """The prediction for one row. It is valid until the model processes another row."""

    network_model: BayesianNetworkModel
    ensemble: StackedEnsemble
    is_hamming: int
    inference_stage: int
    has_decision: int
    is_served: int  # whether the cached inference used the served weights
    uses_missing_value_tree: int  # a row with missing features may need the marginalizer's junction tree
    given_labels: I32 = field("classes")  # a buffer for the argument of `serving.predict_one`
    decision: I32 = field("classes")
    marginals: F64 = field("class_values")  # if they were requested
    joint_probability: float  # of `decision` in the model's distribution, if the marginals were requested
    probability: float  # the same, but calibrated on the served answers while labels are late

    def __init__(self, network_model: BayesianNetworkModel, ensemble: StackedEnsemble, is_hamming: bool) -> None:
        self.network_model = network_model
        self.ensemble = ensemble
        self.is_hamming = is_hamming

    def invalidate_cache(self) -> None:
        """Make the next inference start from scratch. Call this when the model has changed."""
        self.inference_stage = _NOT_STARTED

    def resize_buffers(self) -> None:
        cardinalities = self.network_model.training_data.schema.class_cardinalities.tolist()
        self.grow_fields(classes=len(cardinalities), class_values=sum(cardinalities))


@kernel
def condition_on_labels(prediction: RowPrediction, given_labels: I32) -> None:
    """Condition on `given_labels`, a code or -1 for each class. This affects only the next call of `predict_row`."""
    tree = _run_inference(prediction, True, has_served_weights(prediction.ensemble))
    condition_mixture(
        prediction.ensemble.mixture.distribution, tree, prediction.network_model.factors.potentials, given_labels
    )
    prediction.inference_stage = _CONDITIONED


@kernel
def predict_row(prediction: RowPrediction, needs_marginals: bool) -> None:
    """Compute `decision`. With `needs_marginals`, also compute `marginals`, `probability` and the log-partition."""
    distribution = prediction.ensemble.mixture.distribution
    potentials = prediction.network_model.factors.potentials
    marginals = prediction.marginals
    is_served = has_served_weights(prediction.ensemble)
    needs_marginals |= prediction.is_hamming != 0 or is_served
    needs_sum_product = needs_marginals or prediction.ensemble.is_enabled != 0
    tree = _run_inference(prediction, needs_sum_product, is_served)
    if needs_marginals:
        compute_mixture_marginals(distribution, potentials.cell_offsets, potentials.beliefs, marginals)
    prediction.has_decision = True
    if prediction.is_hamming:
        for class_index in range(len(prediction.decision)):
            prediction.decision[class_index] = argmax(
                marginals[potentials.cell_offsets[class_index] : potentials.cell_offsets[class_index + 1]]
            )
    elif prediction.ensemble.is_enabled:
        select_map_labels(distribution, prediction.decision)
    else:
        decode_map_labels(tree, prediction.decision)
    if needs_marginals:
        distribution.log_partition = compute_log_partition(distribution, tree, potentials)
        score = compute_log_score(potentials, prediction.decision)
        prediction.joint_probability = math.exp(compute_log_mass(distribution, prediction.decision, score))
        prediction.probability = prediction.joint_probability
    if is_served and len(prediction.decision) > 1 and prediction.inference_stage != _CONDITIONED:
        prediction.probability = calibrate_probability(prediction.ensemble.served.calibrator, prediction.probability)
    if prediction.inference_stage == _CONDITIONED:
        prediction.inference_stage = _NOT_STARTED


@inline
def ensure_decision(prediction: RowPrediction) -> None:
    """Compute `decision` for the parsed row, unless it is cached."""
    parser = prediction.network_model.training_data.input_pipeline.parser
    is_cached = prediction.has_decision != 0 and prediction.inference_stage != _NOT_STARTED
    if len(prediction.decision) and (parser.has_changed_features or not is_cached):
        predict_row(prediction, False)


@inline
def compare_with_labels(parser: RowParser, decision: Any) -> float:
    """Return the fraction of the parsed labels that equal `decision`, or NaN if no class has both."""
    labels = get_label_entries(parser)
    label_count = 0
    correct_count = 0
    for i in range(len(labels)):
        predicted_code = decision[parser.schema.class_index[labels[i]["variable"]]]
        if labels[i]["code"] >= 0 and predicted_code >= 0:
            label_count += 1
            correct_count += labels[i]["code"] == predicted_code
    return correct_count / label_count if label_count else np.nan


@inline
def discard_inference(prediction: RowPrediction) -> None:
    prediction.inference_stage = _NOT_STARTED


@kernel
def infer_training_marginals(prediction: RowPrediction) -> F64:
    """Return the marginals of the parsed row under the weights that training uses."""
    _run_inference(prediction, True, False)
    return prediction.network_model.factors.potentials.beliefs


@kernel
def train_ensemble_on_row(prediction: RowPrediction, weight: float, is_relabel: bool) -> None:
    """Predict the parsed, labelled row, and train the ensemble on the errors."""
    if prediction.ensemble.is_enabled and len(prediction.decision):
        tree = _run_inference(prediction, True, False)
        train_ensemble(prediction.ensemble, prediction.network_model.factors, tree, weight, is_relabel)
    prediction.inference_stage = _NOT_STARTED


@kernel
def _run_inference(prediction: RowPrediction, needs_sum_product: bool, is_served: bool) -> JunctionTree:
    network_model = prediction.network_model
    parser = network_model.training_data.input_pipeline.parser
    if parser.has_changed_features or prediction.inference_stage == _NOT_STARTED or prediction.is_served != is_served:
        _compute_potentials(prediction, is_served)
        prediction.is_served = is_served
        parser.has_changed_features = False
        prediction.has_decision = False
        prediction.inference_stage = _SCORED
    tree = (
        network_model.marginalizer.junction_tree if prediction.uses_missing_value_tree else network_model.junction_tree
    )
    if prediction.inference_stage == _SCORED:
        run_max_product(tree, network_model.factors.potentials)
        prediction.inference_stage = _MAXIMIZED
    if needs_sum_product and prediction.inference_stage == _MAXIMIZED:
        run_sum_product(tree, network_model.factors.potentials)
        mix_candidates(prediction.ensemble, tree, is_served)
        prediction.inference_stage = _MARGINALIZED
    return tree


@inline
def _compute_potentials(prediction: RowPrediction, is_served: bool) -> None:
    """Turn the parsed features into log-potentials over the classes."""
    network_model = prediction.network_model
    discretizer = network_model.training_data.discretizer
    factors = network_model.factors
    features = get_feature_entries(network_model.training_data.input_pipeline.parser)
    factors.potentials.scope_count = factors.potentials.fixed_scope_count
    encode_entries(discretizer, features, network_model.row_states)
    look_up_factors(factors, network_model.row_states)
    apply_factor_exponents(prediction.ensemble, factors, network_model.row_states, is_served)
    prediction.uses_missing_value_tree = factors.has_missing_features != 0 and marginalize_missing_features(
        network_model.marginalizer, network_model.row_states
    )
    reset_states(discretizer, features, network_model.row_states)
    log_in_place(factors.values)
    if len(network_model.gaussian_factors.factor_indices):
        apply_gaussian_factors(network_model.gaussian_factors, features)
    combine_factors(factors)
    add_ensemble_scores(prediction.ensemble, factors, is_served)
