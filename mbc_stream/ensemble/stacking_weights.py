"""The exponents of the network's factors and the weights of the scores, trained on the labels' log-likelihood.

Each is the sum of a shared parameter and one that is specific to the factor or to the class.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..inference.array_ops import dot_product
from ..inference.factors import Factors
from ..native import F64, I64, U8, F64x2, Struct, inline, kernel
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .adagrad import apply_adagrad_step, load_adagrad_weights
from .scorer_registry import INITIAL_WEIGHTS, SCORE_SLICES

SCORE_COUNT = len(INITIAL_WEIGHTS)
_SHARED_LEARNING_RATE = 0.05
_INDIVIDUAL_LEARNING_RATE = 0.1


class StackingWeights(Struct, Stateful):
    """The two-dimensional arrays have the layout that `adagrad.py` describes."""

    shared_weights: F64x2  # by score
    class_weights: F64x2 = field("class_scores", 2)  # by class_index * SCORE_COUNT + score_index
    shared_feature_exponent: F64x2  # of all factors of features. The shared exponent of the classes' factors is 1.
    node_exponents: F64x2 = field("variables", 2)
    # For the current row:
    factor_ensemble_weights: F64 = field("variables")  # the ensemble weight of the variable's factor
    is_nonzero: U8 = field(SCORE_COUNT)  # whether the score is nonzero for any class value

    def __init__(self) -> None:
        self.grow_fields()
        self.shared_weights = np.column_stack([INITIAL_WEIGHTS, np.zeros(SCORE_COUNT)])
        self.shared_feature_exponent = np.array([[0.5, 0.0]])

    def ensure_capacity(self, class_count: int, variable_count: int) -> None:
        self.grow_fields(class_scores=SCORE_COUNT * class_count, variables=variable_count)

    def reset_to_network(self) -> None:
        self.shared_weights[:, 0] = 0
        self.shared_feature_exponent[0, 0] = 1

    def compute_class_weights(self) -> F64x2:
        """Return the total weights, by class and score."""
        return self.shared_weights[:, 0] + self.class_weights[:, 0].reshape(-1, SCORE_COUNT)

    def compute_mean_absolute_weight(self, score_index: int) -> float:
        """Return the absolute weight of one score, averaged over the classes."""
        return abs(self.compute_class_weights()[:, score_index]).mean()

    def get_state(self) -> dict[str, Any]:
        return {
            "features": self.shared_feature_exponent,
            "by_node": self.node_exponents,
            "by_source": self._get_scorer_views(),
        }

    def set_state(self, reader: StateReader) -> None:
        """Load the weights from `reader`. A scorer that it lacks keeps its initial weights."""
        load_adagrad_weights(self.shared_feature_exponent, reader, "features")
        load_adagrad_weights(self.node_exponents, reader, "by_node")
        scorer_states = reader.read_section("by_source")
        for name, views in self._get_scorer_views().items():
            if name in scorer_states:
                for key, view in views.items():
                    load_adagrad_weights(view, scorer_states.read_section(name), key)

    def _get_scorer_views(self) -> dict[str, dict[str, Any]]:
        """Return views of the weights of each scorer, by its name and by their key in the model file."""
        class_weights = self.class_weights.reshape(-1, SCORE_COUNT, 2)
        return {
            name: {"shared": self.shared_weights[score_slice], "by_class": class_weights[:, score_slice]}
            for name, score_slice in SCORE_SLICES.items()
        }


@kernel
def set_factor_exponents(
    weights: StackingWeights, factors: Factors, ensemble_weights: F64, has_missing_features: bool
) -> None:
    """Set `factors.weights`. An ensemble weight below 1 interpolates an exponent towards 1, the network's own."""
    for factor_index in range(len(factors.children)):
        child_id = factors.children[factor_index]
        exponent = max(0.0, _get_shared_exponent(weights, factors, child_id) + weights.node_exponents[child_id, 0])
        ensemble_weight = 1.0
        if has_missing_features:
            ensemble_weight = average_over_scope(factors, factor_index, ensemble_weights)
            exponent = ensemble_weight * exponent + (1 - ensemble_weight)
        weights.factor_ensemble_weights[child_id] = ensemble_weight
        factors.weights[factor_index] = factors.graph_weights[factor_index] * exponent


@inline
def get_score_weight(weights: StackingWeights, class_index: int, score_index: int) -> float:
    return weights.shared_weights[score_index, 0] + weights.class_weights[SCORE_COUNT * class_index + score_index, 0]


@kernel
def add_weighted_scores(
    weights: StackingWeights, scores: F64x2, class_offsets: I64, ensemble_weights: F64, log_potentials: F64
) -> None:
    """Add the weighted `scores` of each class value to `log_potentials`."""
    for score_index in range(SCORE_COUNT):
        value_scores = scores[score_index]
        weights.is_nonzero[score_index] = _has_nonzero(value_scores)
        if not weights.is_nonzero[score_index]:
            continue
        for class_index in range(len(ensemble_weights)):
            weight = ensemble_weights[class_index] * get_score_weight(weights, class_index, score_index)
            for value_index in range(class_offsets[class_index], class_offsets[class_index + 1]):
                log_potentials[value_index] += weight * value_scores[value_index]


@kernel
def train_factor_exponents(weights: StackingWeights, factors: Factors, row_weight: float) -> None:
    """Take an AdaGrad step on the exponents, which stay non-negative. `compute_gradients` must have run."""
    potential_gradients = factors.potentials.gradients
    shared_gradient = 0.0
    for factor_index in range(len(factors.children)):
        child_id = factors.children[factor_index]
        gradient = dot_product(
            potential_gradients,
            factors.potential_offsets[factor_index],
            factors.values,
            factors.cell_offsets[factor_index],
            factors.cell_offsets[factor_index + 1],
        )
        gradient *= row_weight * weights.factor_ensemble_weights[child_id] * factors.graph_weights[factor_index]
        is_feasible = (factors.weights[factor_index] > 0) | (gradient > 0)
        shared_gradient += gradient * ((factors.class_indices[child_id] < 0) & is_feasible)
        apply_adagrad_step(weights.node_exponents, child_id, gradient, _INDIVIDUAL_LEARNING_RATE)
        min_exponent = -_get_shared_exponent(weights, factors, child_id)
        weights.node_exponents[child_id, 0] = max(weights.node_exponents[child_id, 0], min_exponent)
    apply_adagrad_step(weights.shared_feature_exponent, 0, shared_gradient, _SHARED_LEARNING_RATE)


@kernel
def train_score_weights(weights: StackingWeights, scores: F64x2, class_offsets: I64, errors: F64) -> None:
    """Take an AdaGrad step on the weight of each nonzero score, given the `errors` by class value."""
    for score_index in range(SCORE_COUNT):
        if not weights.is_nonzero[score_index]:
            continue
        value_scores = scores[score_index]
        shared_gradient = 0.0
        for class_index in range(len(class_offsets) - 1):
            gradient = 0.0
            for value_index in range(class_offsets[class_index], class_offsets[class_index + 1]):
                gradient += errors[value_index] * value_scores[value_index]
            weight_index = SCORE_COUNT * class_index + score_index
            apply_adagrad_step(weights.class_weights, weight_index, gradient, _INDIVIDUAL_LEARNING_RATE)
            shared_gradient += gradient
        apply_adagrad_step(weights.shared_weights, score_index, shared_gradient, _SHARED_LEARNING_RATE)


@inline
def _get_shared_exponent(weights: StackingWeights, factors: Factors, child_id: int) -> float:
    return 1.0 if factors.class_indices[child_id] >= 0 else weights.shared_feature_exponent[0, 0]


@kernel
def average_over_scope(factors: Factors, factor_index: int, class_values: F64) -> float:
    """Return the mean of `class_values` over the classes in the scope of a factor."""
    tables = factors.tables
    family_index = factors.families[factor_index]
    total = 0.0
    class_count = 0
    for i in range(tables.feature_parent_count[family_index], tables.parent_count[family_index]):
        total += class_values[factors.class_indices[tables.parents[family_index, i]]]
        class_count += 1
    child_class_index = factors.class_indices[factors.children[factor_index]]
    if child_class_index >= 0:
        total += class_values[child_class_index]
        class_count += 1
    return total / class_count


@inline
def _has_nonzero(values: F64) -> bool:
    has_nonzero = False
    for i in range(len(values)):
        has_nonzero |= values[i] != 0
    return has_nonzero
