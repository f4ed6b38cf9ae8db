"""Cost-sensitive decisions, which replace those of the row kernel if `loss` has cost matrices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..core.batch import Batch, PredictionCallback
from ..core.prediction import RowPrediction
from ..inference.decision import CostModel, minimize_expected_cost, normalize_cost_matrices
from ..inference.network_model import BayesianNetworkModel
from ..native import I32
from .conditioning import build_posterior

_COST_VALIDATION_GRACE_ROWS = 20  # After this many rows, a cost matrix must match the classes.


class CostSensitiveDecider:
    """Chooses the labels with the least expected cost. Without cost matrices, it returns the kernel's decision."""

    def __init__(self, loss: str | Mapping[Any, Any]) -> None:
        self.cost_matrices = normalize_cost_matrices(loss) if isinstance(loss, Mapping) else {}
        self._costs: CostModel | None = None

    @property
    def batch_callback(self) -> PredictionCallback | None:
        """The callback that applies the cost matrices to each row of a batch, or None if there are none."""
        return self._override_decision if self.cost_matrices else None

    def validate_costs(self, network_model: BayesianNetworkModel) -> None:
        """Raise ValueError if a cost matrix does not match the current classes of `network_model`."""
        if self.cost_matrices:
            CostModel(self.cost_matrices, network_model.label_encoder, is_strict=True)

    def choose_labels(self, prediction: RowPrediction) -> tuple[I32, float]:
        """Return the labels for `prediction`, which are valid until the next call, and their probability."""
        if not self.cost_matrices:
            return prediction.decision, prediction.probability
        network_model = prediction.network_model
        costs = self._get_cost_model(network_model)
        if costs.joint_groups:
            costs.load_joint_tables(build_posterior(prediction, {}))
        mixture = prediction.ensemble.mixture.distribution
        probability = minimize_expected_cost(costs, mixture, network_model.factors.potentials, prediction.marginals)
        return costs.decision, probability

    def _get_cost_model(self, network_model: BayesianNetworkModel) -> CostModel:
        """Return the cost model, which is cached until the label encoder changes or the grace period ends."""
        is_strict = network_model.training_data.window.row_count >= _COST_VALIDATION_GRACE_ROWS
        costs = self._costs
        if not costs or costs.label_encoder is not network_model.label_encoder or costs.is_strict != is_strict:
            costs = CostModel(self.cost_matrices, network_model.label_encoder, is_strict)
            self._costs = costs
        return costs

    def _override_decision(self, batch: Batch, row: int, prediction: RowPrediction) -> None:
        decision, probability = self.choose_labels(prediction)
        batch.decisions[row, : len(decision)] = decision
        if len(batch.probabilities):
            batch.probabilities[row] = probability
