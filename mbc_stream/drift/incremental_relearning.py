"""Incremental re-learning: a re-learning that is too expensive for one row runs as one chunk with each later row."""

from __future__ import annotations

import numpy as np

from ..ensemble.stacking import StackedEnsemble
from ..native import F64, I64, Mask
from ..preprocessing.independence import compute_relevance_by_class
from ..preprocessing.sample import Sample
from ..search.scores import argsort_above
from ..serialization.fields import Stateful, field
from .relearn_chunks import ChunkPlanner
from .relearning import StructureRelearner


class IncrementalRelearner(Stateful):
    """A queue of nodes to re-learn, which is processed in three phases.

    1. Bin the features, and rank them by relevance.
    2. Re-learn the arcs of the classes, with the most relevant features as candidates.
    3. Refit the ensemble.
    """

    is_pending: Mask = field("variables", key="waiting")
    is_ensemble_pending: bool = field(fill=False, key="is_layer_waiting")
    # A feature's highest relevance to any class, as of its last binning.
    relevance_scores: F64 = field("variables", key="strengths", low=0)

    def __init__(self, relearner: StructureRelearner, planner: ChunkPlanner, ensemble: StackedEnsemble) -> None:
        self.relearner = relearner
        self.planner = planner
        self.ensemble = ensemble
        self.network_model = planner.network_model
        self.training_data = planner.training_data
        self.is_pending = np.zeros(0, bool)
        self.relevance_scores = np.zeros(0)

    @property
    def has_pending_chunks(self) -> bool:
        return self.is_ensemble_pending or bool(np.count_nonzero(self.is_pending))

    def enqueue_nodes(self, nodes: Mask) -> None:
        variable_count = len(self.training_data.schema.names)
        self.is_pending[:variable_count] |= nodes[:variable_count]

    def relearn_next_chunk(self) -> None:
        """Run one chunk of the first phase that has pending work."""
        with self.relearner.track_relearning():
            feature_ids = np.flatnonzero(self.is_pending & (self.training_data.schema.class_index < 0))
            if len(feature_ids):
                self._rank_features(feature_ids[: self.planner.count_chunk_features()])
            elif self.is_pending.any():
                self._relearn_classes(self.is_pending.copy())
            else:
                self.is_ensemble_pending = False
                self.ensemble.refit(self.build_ensemble_sample())

    def build_ensemble_sample(self) -> Sample:
        """Return the whole window or, if that is too large for one row, the newest rows of the top features."""
        training_data = self.training_data
        start_rows = np.zeros(training_data.schema.capacity, np.int64)
        if not self.planner.exceeds_row_budget(0):
            return training_data.build_sample(start_rows)
        if not self.relevance_scores.any():  # No feature has been ranked yet.
            return self.planner.build_recent_sample(start_rows)
        variables = self._select_top_features() | (training_data.schema.class_index >= 0)
        start_row = self.planner.compute_chunk_start_row(variables.sum())
        return training_data.build_sample(start_rows, variables, start_row)

    def reset_variables(self, variable_ids: list[int]) -> None:
        self.relevance_scores[variable_ids] = 0

    def _rank_features(self, feature_ids: I64) -> None:
        """Refit the bins of `feature_ids`, and update their relevance scores. Their arcs do not change."""
        features = np.zeros_like(self.is_pending)
        features[feature_ids] = True
        self.is_pending[feature_ids] = False
        try:
            sample = self.relearner.refit_discretizer(features, features | self.planner.select_ranking_classes())
            usable_ids = sample.usable[features[sample.usable]]
            self.relevance_scores[features] = 0
            self.relevance_scores[usable_ids] = compute_relevance_by_class(sample, usable_ids).max(axis=0)
        finally:  # The count tables must be rebuilt for the new bins.
            self.network_model.set_structure(self.network_model.structure)

    def _relearn_classes(self, classes: Mask) -> None:
        """Re-learn as many of `classes` as fit in a chunk, with their current children and the top features."""
        structure = self.network_model.structure
        is_feature = self.training_data.schema.class_index < 0
        top_features = self._select_top_features()
        if self.planner.can_fit_classes():
            nodes = classes | (is_feature & (top_features | structure.has_arcs))
            candidates = nodes | ~is_feature
        else:
            classes = self.planner.select_first_chunk(classes)
            nodes = classes | (is_feature & structure.get_children_mask(classes))
            neighbors = self.planner.select_candidate_neighbors(classes)
            candidates = top_features | neighbors | structure.get_family_mask(nodes)
        self.is_pending[classes] = False
        self.relearner.relearn_arcs(nodes & ~self.network_model.has_prior_counts, candidates)

    def _select_top_features(self) -> Mask:
        """Return the most relevant features, as many as one chunk can read."""
        ranked_ids = argsort_above(self.relevance_scores, 0)
        top_features = np.zeros_like(self.is_pending)
        top_features[ranked_ids[: self.planner.count_chunk_features()]] = True
        return top_features
