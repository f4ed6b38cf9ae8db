"""Local adaptation to concept drift: the policy that selects the nodes to reset and to re-learn.

An alarm immediately discards a node's counts from before the change point. The node's arcs are re-learned later, when
the scheduler finds that it has enough new rows.

References
----------
Borchani, Larrañaga, Gama and Bielza (2016). Mining multi-dimensional concept-drifting data streams using Bayesian
network classifiers.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ensemble.stacking import StackedEnsemble, get_max_word_features
from ..inference.network_model import BayesianNetworkModel
from ..learners import Learner
from ..native import I64, Mask
from ..network.count_tables import NEVER
from ..preprocessing.column_updates import update_columns
from ..preprocessing.schema import HAS_TOKENS, IS_HASH_ONLY, IS_HIGH_CARDINALITY, IS_TIMESTAMP
from ..preprocessing.training_data import SchemaDelta, TrainingData
from ..serialization.state_reader import StateReader
from .alarm_group import GROUPING_WINDOW_ROWS, AlarmGroup
from .incremental_relearning import IncrementalRelearner
from .input_monitor import InputDriftSupervisor
from .page_hinkley import AUTOCORRELATION_THRESHOLD, PageHinkleyDetector
from .relearning import StructureRelearner
from .scheduler import RelearnScheduler

# The rows that a node retains from before a change point, for each unit of its autocorrelation factor above 1.
# A long run of one value is seldom a new concept.
CHANGE_POINT_MARGIN_ROWS = 1000
_WORD_SAMPLE_CHARACTERS = 200_000  # The sample of a text column from which its word features are selected.


class DriftAdapter:
    """Responds to alarms, schema changes and scheduled tasks. `mode` is "local", "global" or "none"."""

    def __init__(
        self,
        mode: str,
        learner: Learner,
        network_model: BayesianNetworkModel,
        ensemble: StackedEnsemble,
        detector: PageHinkleyDetector,
        input_supervisor: InputDriftSupervisor,
    ) -> None:
        self.mode = mode
        self.learner = learner
        self.network_model = network_model
        self.ensemble = ensemble
        self.detector = detector
        self.input_supervisor = input_supervisor
        self.aggregator = input_supervisor.aggregator
        self.training_data: TrainingData = network_model.training_data
        self.scheduler = RelearnScheduler(self.training_data.window.capacity, is_adaptive=mode != "none")
        self.relearner = StructureRelearner(
            learner, network_model, ensemble, detector, self.scheduler, self.aggregator, is_global=mode == "global"
        )
        self.planner = self.relearner.planner
        self.incremental_relearner = IncrementalRelearner(self.relearner, self.planner, ensemble)
        self._ensure_capacity()

    @property
    def next_task_row(self) -> int:
        """The row count at which `run_due_tasks` must next be called."""
        scheduler = self.scheduler
        if self.incremental_relearner.has_pending_chunks:
            return min(scheduler.next_eviction_row, scheduler.next_chunk_row)
        relearn_row = min(scheduler.next_full_relearn_row, scheduler.next_local_relearn_row)
        return min(scheduler.next_eviction_row, relearn_row, self._get_next_rebinning_row())

    def handle_alarm(self, nodes: Mask, change_points: I64) -> None:
        """Report the alarm of `nodes`, and reset them at their `change_points`."""
        start_rows, _ = self._compute_start_rows(nodes, change_points)
        change_point = int(max(change_points[nodes].min(), start_rows.min()))
        affected_nodes = nodes if self.mode == "local" else np.ones_like(nodes)
        self._report_alarm(nodes, affected_nodes, change_point)
        self._reset_nodes(nodes, change_points)

    def reset_class_families(self, class_index: int, change_point: int) -> None:
        """Reset a class and its children, except for those that have alarmed since `change_point`."""
        nodes = self.training_data.schema.class_index == class_index
        nodes |= self.network_model.structure.primary_graph.get_children_mask(nodes)
        nodes &= self.detector.last_alarm_row <= change_point
        if nodes.any():
            self._reset_nodes(nodes, np.full(len(nodes), change_point))

    def report_accuracy_drop(self, class_index: int, change_point: int) -> None:
        """Report a rise in the errors on a class, unless an outage or an alarm in its Markov blanket is the cause."""
        if self.aggregator.has_reported_outage(change_point):
            return
        nodes = self.training_data.schema.class_index == class_index
        is_in_blanket = nodes | self.network_model.structure.get_blanket_mask(nodes)
        if self.detector.last_alarm_row[is_in_blanket].max() <= max(change_point - GROUPING_WINDOW_ROWS, 0):
            self._report_alarm(nodes, nodes, change_point)

    def run_due_tasks(self) -> None:
        """Run the eviction and the re-learnings that are due. Pending chunks postpone every other re-learning."""
        scheduler = self.scheduler
        incremental_relearner = self.incremental_relearner
        row_count = self._row_count
        if row_count >= scheduler.next_eviction_row:
            self._evict_unused_features()
        if not len(self.training_data.schema.class_ids):
            return
        if incremental_relearner.has_pending_chunks:
            if row_count >= scheduler.next_chunk_row:
                incremental_relearner.relearn_next_chunk()
            return
        if row_count >= scheduler.next_full_relearn_row:
            self._relearn_all_nodes()
        if incremental_relearner.has_pending_chunks:
            return
        if row_count >= scheduler.next_local_relearn_row:
            self._relearn_drifted_nodes()
        if row_count >= self._get_next_rebinning_row():
            self._relearn_outdated_features()

    def apply_schema_delta(self, delta: SchemaDelta) -> bool:
        """Propagate `delta` to every component of the model. Return whether a count table may have grown."""
        if delta.is_resized:
            self._ensure_capacity()
        if self.column_flags_version != self.training_data.schema.flags_version:
            self._update_exempt_variables()
        if delta.has_new_class and not len(self.network_model.tables.child):
            self.scheduler.record_first_label(self._row_count)
        elif delta.has_new_class:
            self.scheduler.record_restart(self._row_count)
        elif delta.needs_relearning:
            self.scheduler.request_full_relearn(self._row_count)
        self.ensemble.apply_schema_delta(delta)
        if delta.reset:
            self.input_supervisor.reset_variables(delta.reset)
            self.relearner.concept_repository.reset_variables(delta.reset)
            self.incremental_relearner.reset_variables(delta.reset)
        return self.network_model.apply_schema_delta(delta)

    def enforce_size_limits(self) -> None:
        """Re-learn the nodes whose table or clique has outgrown the learner's limits because of new values."""
        nodes = self.network_model.find_oversized_nodes(self.learner.max_table, self.learner.max_clique_cells)
        if nodes.any():
            self.network_model.remove_parents(nodes)
            self.relearner.relearn_nodes(nodes)

    def get_state(self) -> dict[str, Any]:
        return self.relearner.get_state() | {
            "schedule": self.scheduler.get_state(),
            "backlog": self.incremental_relearner.get_state(),
        }

    def set_state(self, reader: StateReader) -> None:
        self.scheduler.load_fields(reader.read_section("schedule"), row_count=self._row_count)
        self.relearner.set_state(reader)
        self.incremental_relearner.load_fields(reader.read_section("backlog"))

    @property
    def _row_count(self) -> int:
        return self.training_data.window.row_count

    def _compute_start_rows(self, nodes: Mask, change_points: I64) -> tuple[I64, I64]:
        """Return the first row that each of `nodes` retains, and how far before its change point that may be."""
        autocorrelation_factors = self.detector.compute_autocorrelation_factors(nodes)
        margins = (CHANGE_POINT_MARGIN_ROWS * (autocorrelation_factors - 1)).astype(np.int64)
        return np.maximum(change_points[nodes] - margins, self._get_oldest_rows(nodes)), margins

    def _get_oldest_rows(self, nodes: Mask) -> I64:
        return np.maximum(self.network_model.start_rows[nodes], self.training_data.window.oldest_row)

    def _reset_nodes(self, nodes: Mask, change_points: I64) -> None:
        """Discard the counts of `nodes` from before their `change_points`, and schedule their re-learning."""
        network_model = self.network_model
        start_rows, margins = self._compute_start_rows(nodes, change_points)
        self.detector.record_alarm(nodes, self._row_count)
        if self.mode == "local":
            has_stale_counts = nodes.copy()
            has_stale_counts[nodes] = network_model.has_prior_counts[nodes] | (
                start_rows > self._get_oldest_rows(nodes)
            )
            self.relearner.start_new_concepts(nodes, start_rows)
            network_model.recount_nodes(has_stale_counts)
            self.scheduler.record_alarm(nodes, start_rows, margins, self._row_count)
            self.relearner.restore_recurring_concepts(nodes)
        else:
            all_nodes = np.ones_like(nodes)
            network_model.set_start_rows(all_nodes, start_rows.min())
            network_model.recount_nodes(all_nodes)
            self.scheduler.record_restart(int(start_rows.min()))

    def _report_alarm(self, nodes: Mask, affected_nodes: Mask, change_point: int) -> None:
        """Send the alarm of `nodes` to the aggregator, and record the classes in the blankets of `affected_nodes`."""
        schema = self.training_data.schema
        graph = self.network_model.structure.primary_graph
        alarmed_ids = np.flatnonzero(nodes).tolist()
        alarmed_classes = nodes & (schema.class_index >= 0)
        parents = graph.parents[0, nodes]
        children = np.flatnonzero(graph.get_children_mask(alarmed_classes))
        related_ids = [*parents[parents >= 0].tolist(), *children.tolist()]
        autocorrelation_factors = self.detector.compute_autocorrelation_factors(nodes)
        alarm = AlarmGroup(
            alarm_row=self._row_count,
            change_point=change_point,
            alarmed_names=schema.get_names(alarmed_ids),
            related_names=schema.get_names(related_ids),
            is_autocorrelated=bool(autocorrelation_factors.min() > AUTOCORRELATION_THRESHOLD),
            has_class_alarm=bool(alarmed_classes.any()),
        )
        group = self.aggregator.record_alarm(alarm)
        is_in_blanket = self.network_model.structure.get_blanket_mask(affected_nodes)
        class_ids = [class_id for class_id in schema.class_id_by_name.values() if is_in_blanket[class_id]]
        self.aggregator.record_affected_classes(group, schema.get_names(class_ids))
        self.relearner.set_affected_classes(nodes, class_ids)

    def _relearn_all_nodes(self) -> None:
        """Re-learn every node that has no prior counts, and then update the column types and the word features."""
        self.scheduler.record_full_relearn(self._row_count)
        self.detector.decay_thresholds(self._row_count)
        nodes = ~self.network_model.has_prior_counts
        if self.relearner.needs_chunking(nodes):
            self._enqueue_nodes(nodes)
            self.incremental_relearner.is_ensemble_pending = bool(nodes.all())
        elif nodes.all():
            self.relearner.relearn_network(on_schema_delta=self.apply_schema_delta)
        elif nodes[: len(self.training_data.schema.names)].any():
            self.relearner.relearn_nodes(nodes)
        self.training_data.warn_of_unused_roles()
        pinned = self.relearner.find_prior_count_variables()
        max_word_count = get_max_word_features(bool(self.ensemble.is_enabled))
        delta = update_columns(self.training_data, pinned, max_word_count, _WORD_SAMPLE_CHARACTERS)
        self.apply_schema_delta(delta)

    def _relearn_drifted_nodes(self) -> None:
        """Re-learn the drifted nodes that are due. Those that exceed the cost of one chunk wait for the next row."""
        row_count = self._row_count
        due_nodes = self.scheduler.select_nearly_due_nodes(row_count, self.network_model.start_rows)
        nodes = self.planner.select_first_chunk(due_nodes) if self.relearner.needs_chunking(due_nodes) else due_nodes
        deferred_nodes = due_nodes & ~nodes
        if deferred_nodes.any():
            self.scheduler.defer_nodes(deferred_nodes, row_count)
        else:
            self.scheduler.record_relearn_cost(self.detector.compute_autocorrelation_factors(nodes), row_count)
        reparented_nodes = self.relearner.relearn_nodes(nodes)
        changed_nodes = nodes | reparented_nodes
        self.relearner.restore_recurring_concepts(changed_nodes)
        self.scheduler.record_local_relearn(changed_nodes, self.network_model.start_rows, row_count)
        self.relearner.prune_affected_classes()

    def _relearn_outdated_features(self) -> None:
        """Re-learn the features whose values often have no state in the discretizer."""
        nodes = self.training_data.discretizer.needs_refit
        if not self.relearner.needs_chunking(nodes):
            self.relearner.relearn_nodes(nodes)
        elif self.planner.can_fit_classes():
            is_class = self.training_data.schema.class_index >= 0
            self._enqueue_nodes(nodes | (is_class & ~self.network_model.has_prior_counts))
        else:  # The features get their arcs in the next full re-learning.
            self._enqueue_nodes(nodes)

    def _enqueue_nodes(self, nodes: Mask) -> None:
        self.incremental_relearner.enqueue_nodes(nodes)
        self.scheduler.record_relearn(self._row_count)

    def _evict_unused_features(self) -> None:
        pinned = self.relearner.find_prior_count_variables()
        delta = self.training_data.evict_unused_features(pinned)
        self.scheduler.record_eviction(self._row_count, delta.removed)
        self.detector.reset_variables(delta.removed)
        self.apply_schema_delta(delta)

    def _get_next_rebinning_row(self) -> int:
        schema = self.training_data.schema
        (outdated_ids,) = self.training_data.discretizer.needs_refit.nonzero()
        if not len(outdated_ids) or not len(schema.class_ids):
            return NEVER
        has_tokens = all(schema.has_flag(variable_id, HAS_TOKENS) for variable_id in outdated_ids.tolist())
        return self.scheduler.get_next_rebinning_row(self._row_count, has_tokens)

    def _ensure_capacity(self) -> None:
        for component in (self.detector, self.scheduler, self.incremental_relearner):
            component.grow_fields(variables=self.training_data.schema.capacity)
        self._update_exempt_variables()

    def _update_exempt_variables(self) -> None:
        """Exempt time and high-cardinality features from detection: they take new values without any drift."""
        schema = self.training_data.schema
        is_exempt = schema.column_flags & (IS_TIMESTAMP | IS_HIGH_CARDINALITY | IS_HASH_ONLY) > 0
        calendar_ids = self.training_data.input_pipeline.extractor.calendar_feature_ids
        is_exempt[calendar_ids[calendar_ids >= 0]] = True
        self.detector.is_exempt[:] = is_exempt
        self.column_flags_version = schema.flags_version
