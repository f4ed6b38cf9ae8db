"""Structure re-learning: new bins and arcs for a set of nodes, from the window or from a stored concept.

`DriftAdapter` selects the nodes, and `RelearnScheduler` the time.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ..ensemble.stacking import StackedEnsemble
from ..inference.network_model import BayesianNetworkModel
from ..learners import NAMES, Learner
from ..native import I64, Mask
from ..network import Structure
from ..network.structure import check_structure
from ..network.triangulation import fits_clique_limits
from ..preprocessing.sample import Sample
from ..preprocessing.training_data import SchemaDelta
from ..serialization.state_reader import StateReader
from .aggregation import DriftEventAggregator
from .concept_repository import ConceptRepository
from .page_hinkley import AUTOCORRELATION_THRESHOLD, PageHinkleyDetector
from .relearn_chunks import ChunkPlanner
from .scheduler import RelearnScheduler

_MAX_TOTAL_TABLE_CELLS = 1 << 28
# A local re-learning reads every variable while it covers at most this many rows or values.
_FULL_SEARCH_MAX_ROWS = 300
_FULL_SEARCH_MAX_VALUES = 100_000


def learn_structure(learner: Learner, sample: Sample) -> Structure:
    """Return the validated structure that `learner` learns from `sample`, starting without arcs."""
    structure = learner.learn(sample)
    _validate_structure(learner, sample, structure)
    return structure


def relearn_parents(
    learner: Learner, sample: Sample, structure: Structure, nodes: Mask, class_ids: Sequence[int] = ()
) -> Structure:
    """Return `structure` with new parents for `nodes`.

    The classes in the Markov blankets of `nodes`, and those in `class_ids`, may also gain children.
    """
    affected_classes = structure.get_blanket_mask(nodes) & (sample.position >= 0)
    affected_classes[list(class_ids)] = True
    new_structure = learner.relearn(sample, structure.restrict_to(sample.size > 0), nodes, affected_classes)
    _validate_structure(learner, sample, new_structure)
    return new_structure


class StructureRelearner:
    """Re-learns or restores the arcs of nodes, and reports the arcs that a drift has changed."""

    def __init__(
        self,
        learner: Learner,
        network_model: BayesianNetworkModel,
        ensemble: StackedEnsemble,
        detector: PageHinkleyDetector,
        scheduler: RelearnScheduler,
        aggregator: DriftEventAggregator,
        is_global: bool,
    ) -> None:
        self.learner = learner
        self.network_model = network_model
        self.ensemble = ensemble
        self.detector = detector
        self.scheduler = scheduler
        self.aggregator = aggregator
        self.is_global = is_global
        self.training_data = network_model.training_data
        self.planner = ChunkPlanner(network_model)
        self.concept_repository = ConceptRepository(self.training_data, learner.max_table)
        # By drifted node: the classes whose Markov blankets have contained it since its alarm.
        self.affected_classes: dict[int, set[int]] = {}
        self.elapsed_seconds = 0.0  # The total time of all re-learnings.
        self.has_rolled_back = False  # Whether the learner has raised in this update, and the model is still valid.

    def relearn_nodes(self, nodes: Mask) -> Mask:
        """Refit the bins of `nodes` and re-learn their arcs. Return the other nodes that have gained a parent."""
        with self.track_relearning():
            sample = self.refit_discretizer(nodes, self._select_candidate_variables(nodes))
            with self._roll_back_on_error():
                structure = self._learn_arcs(sample, nodes)
            reparented_nodes = self._apply_structure(structure, nodes, sample)
            if nodes.all():
                self.ensemble.refit(sample)
        return reparented_nodes

    def relearn_network(self, on_schema_delta: Callable[[SchemaDelta], object]) -> None:
        """Re-learn all bins and arcs, and refit the ensemble. Pass any derived features to `on_schema_delta`."""
        is_cold_start = (
            self.scheduler.is_in_first_window(self.training_data.window.row_count)
            and self.scheduler.start_row == self.network_model.start_rows.max()
        )
        with self.track_relearning():
            nodes = np.ones(self.training_data.schema.capacity, bool)
            sample = self.refit_discretizer(nodes, self._select_candidate_variables(nodes))
            with self._roll_back_on_error():
                projection = self.learner.derive(sample)
            if projection:
                on_schema_delta(self.training_data.set_projection(projection))
                nodes = np.ones(self.training_data.schema.capacity, bool)
                sample = self.refit_discretizer(nodes, None)
            with self._roll_back_on_error():
                structure = learn_structure(self.learner, sample) if is_cold_start else self._learn_arcs(sample, nodes)
            self._apply_structure(structure, nodes, sample)
            self.ensemble.refit(sample)

    def relearn_arcs(self, nodes: Mask, candidates: Mask) -> None:
        """Re-learn the arcs between `nodes` and `candidates`, with their current bins."""
        start_row = self.planner.get_start_row(nodes)
        sample = self.training_data.build_sample(self.network_model.start_rows, candidates, start_row)
        sample.has_ensemble = bool(self.ensemble.is_enabled)
        self._apply_structure(self._learn_arcs(sample, nodes), nodes, sample)

    def refit_discretizer(self, nodes: Mask, candidates: Mask | None) -> Sample:
        """Refit the bins of `nodes`, and return a sample of `candidates`, or of all variables if it is None.

        Prior counts cannot be recomputed from the window, so their variables keep their bins unless they have drifted
        or their bins are outdated.
        """
        is_outdated = self.scheduler.is_drifted | self.training_data.discretizer.needs_refit
        pinned = self.find_prior_count_variables() & ~is_outdated
        start_rows = self.network_model.start_rows
        sample = self.training_data.refit_and_build_sample(nodes, pinned, start_rows, True, candidates)
        sample.has_ensemble = bool(self.ensemble.is_enabled)
        return sample

    @contextlib.contextmanager
    def track_relearning(self) -> Iterator[None]:
        """Record the row and the duration of the re-learning in the `with` block, if it succeeds."""
        start_time = time.perf_counter()
        yield
        self.scheduler.record_relearn(self.training_data.window.row_count)
        self.elapsed_seconds += time.perf_counter() - start_time

    def needs_chunking(self, nodes: Mask) -> bool:
        """Return whether re-learning `nodes` is too expensive for one row, and the learner can do it in chunks."""
        if not self.learner.supports_local_relearning:
            return False
        return self.planner.exceeds_row_budget(self.planner.get_start_row(nodes))

    def find_prior_count_variables(self) -> Mask:
        """Return the members of the families whose tables hold counts from outside the window."""
        return self.network_model.structure.get_family_mask(self.network_model.has_prior_counts)

    def start_new_concepts(self, nodes: Mask, start_rows: I64 | int) -> None:
        """Start new concepts for `nodes` at `start_rows`. Store the old ones, except for autocorrelated nodes."""
        network_model = self.network_model
        old_start_rows = np.maximum(network_model.start_rows, self.training_data.window.oldest_row)
        network_model.set_start_rows(nodes, start_rows)
        is_independent = self.detector.compute_autocorrelation_factors(nodes) <= AUTOCORRELATION_THRESHOLD
        for node in np.flatnonzero(nodes)[is_independent].tolist():
            parents = network_model.structure.get_parents(node)
            end_row = network_model.start_rows.item(node)
            self.concept_repository.store_snapshot(node, parents, old_start_rows.item(node), end_row)

    def restore_recurring_concepts(self, nodes: Mask) -> None:
        """Restore the parents and the counts of each of `nodes` whose new rows match a stored concept."""
        if not self.learner.supports_local_relearning:
            return
        network_model = self.network_model
        structure = network_model.structure
        count_tables = {}
        for node in self.concept_repository.select_stored_nodes(nodes):
            start_row = network_model.start_rows.item(node)
            snapshot = self.concept_repository.match_snapshot(node, structure.get_parents(node), start_row)
            if snapshot and (new_structure := self._try_replace_parents(structure, node, snapshot.parents)):
                structure = new_structure
                count_tables[node] = self.concept_repository.build_count_table(snapshot)
        if structure is not network_model.structure:
            is_restored = np.zeros(len(nodes), bool)
            is_restored[list(count_tables)] = True
            self._report_arc_changes(structure, is_restored, is_restored)
            network_model.set_structure(structure)
        if count_tables:
            network_model.add_expected_counts(count_tables)

    def set_affected_classes(self, nodes: Mask, class_ids: Collection[int]) -> None:
        """Let `class_ids` search for new children whenever one of the drifted `nodes` is re-learned."""
        for node in np.flatnonzero(nodes).tolist():
            self.affected_classes[node] = set(class_ids)

    def prune_affected_classes(self) -> None:
        """Remove the entries of the nodes that have no further local re-learning scheduled."""
        is_drifted = self.scheduler.is_drifted
        self.affected_classes = {node: ids for node, ids in self.affected_classes.items() if is_drifted[node]}

    def get_state(self) -> dict[str, Any]:
        return {
            "touched": [(node, sorted(class_ids)) for node, class_ids in self.affected_classes.items()],
            "recall": self.concept_repository.get_state(),
        }

    def set_state(self, reader: StateReader) -> None:
        self.affected_classes = {node: set(class_ids) for node, class_ids in reader.read_value("touched", list)}
        stored_class_ids = set().union(*self.affected_classes.values())
        known_class_ids = set(self.training_data.schema.class_ids.tolist())
        is_known_node = all(node in range(self.training_data.schema.capacity) for node in self.affected_classes)
        reader.require(is_known_node, "has an unknown node in 'touched'")
        reader.require(stored_class_ids <= known_class_ids, "has an unknown class id in 'touched'")
        self.concept_repository.set_state(reader.read_section("recall"))

    @contextlib.contextmanager
    def _roll_back_on_error(self) -> Iterator[None]:
        """Keep the previous arcs if the learner raises. Their tables are rebuilt, because the bins have changed."""
        try:
            yield
        except BaseException:
            self.network_model.set_structure(self.network_model.structure)
            self.has_rolled_back = True
            raise

    def _select_candidate_variables(self, nodes: Mask) -> Mask | None:
        """Return the variables that a re-learning of `nodes` tests, or None for all.

        Any variable may be a new neighbor, so all are tested while there are few rows. Later re-learnings only refine
        that selection.
        """
        if self.needs_chunking(nodes):
            return self.planner.select_candidate_neighbors(nodes)
        schema = self.training_data.schema
        row_count = self.training_data.window.row_count - self.planner.get_start_row(nodes)
        is_small = row_count <= _FULL_SEARCH_MAX_ROWS or row_count * len(schema.names) <= _FULL_SEARCH_MAX_VALUES
        is_local = self.learner.supports_local_relearning and self.scheduler.is_drifted[nodes].all()
        if is_small or not is_local:
            return None
        structure = self.network_model.structure
        return structure.get_ancestral_mask(structure.get_blanket_mask(nodes) | (schema.class_index >= 0))

    def _learn_arcs(self, sample: Sample, nodes: Mask) -> Structure:
        class_ids = self._get_affected_classes(nodes & self.scheduler.is_drifted)
        return relearn_parents(self.learner, sample, self.network_model.structure, nodes, sorted(class_ids))

    def _apply_structure(self, structure: Structure, nodes: Mask, sample: Sample) -> Mask:
        """Install the `structure` that was learned for `nodes`. Return the other nodes that have gained a parent."""
        drifted_nodes = nodes & self.scheduler.is_drifted
        self._report_arc_changes(structure, nodes, drifted_nodes)
        reparented_nodes = self._reset_reparented_nodes(structure, nodes, drifted_nodes, sample.columns.start_row)
        self.network_model.set_structure(structure)
        if structure.expected_counts:
            self.network_model.add_expected_counts(structure.expected_counts)
        return reparented_nodes

    def _report_arc_changes(self, structure: Structure, nodes: Mask, drifted_nodes: Mask) -> None:
        """Send the aggregator each arc that `structure` adds or removes because of a drift."""
        schema = self.training_data.schema
        is_global = self.is_global and self.scheduler.is_in_first_window(self.training_data.window.row_count)
        if not is_global and not drifted_nodes.any():
            return
        new_arcs = structure.arcs
        for parent, child in sorted(self.network_model.structure.arcs ^ new_arcs):
            if is_global or drifted_nodes[parent] or drifted_nodes[child] or not nodes[child]:
                is_added = (parent, child) in new_arcs
                self.aggregator.record_arc_change(schema.names[parent], schema.names[child], is_added, is_global)
                class_ids = {node for node in (parent, child) if schema.class_index[node] >= 0}
                for node in {parent, child} & self.affected_classes.keys():
                    self.affected_classes[node] |= class_ids

    def _reset_reparented_nodes(self, structure: Structure, nodes: Mask, drifted_nodes: Mask, start_row: int) -> Mask:
        """Start a new concept at `start_row` for each node outside `nodes` that gains a parent, and return them.

        Such a node has drifted too, although its likelihood did not fall.
        """
        reparented_nodes = np.zeros(len(nodes), bool)
        if drifted_nodes.any():
            added_arcs = structure.arcs - self.network_model.structure.arcs
            reparented_nodes[[child for _, child in added_arcs]] = True
            reparented_nodes &= ~nodes & (self.network_model.start_rows < start_row)
        if reparented_nodes.any():
            self.start_new_concepts(reparented_nodes, start_row)
            self.detector.copy_alarm_row(reparented_nodes, drifted_nodes)
            self.set_affected_classes(reparented_nodes, self._get_affected_classes(drifted_nodes))
        return reparented_nodes

    def _get_affected_classes(self, nodes: Mask) -> set[int]:
        return set().union(*(class_ids for node, class_ids in self.affected_classes.items() if nodes[node]))

    def _try_replace_parents(self, structure: Structure, node: int, parents: list[int]) -> Structure | None:
        """Return `structure` with `parents` for `node`, or None if they close a cycle or exceed the clique limits."""
        if parents == structure.get_parents(node):
            return structure
        schema = self.training_data.schema
        is_parent = np.zeros(schema.capacity, bool)
        is_parent[parents] = True
        if structure.get_ancestral_mask(is_parent)[node]:
            return None
        new_structure = structure.with_parents(node, parents)
        families = np.column_stack([new_structure.parents[0], np.arange(schema.capacity)])
        class_indices = np.where(families >= 0, schema.class_index[families], -1)
        has_several_classes = (class_indices >= 0).sum(axis=1) > 1
        scopes = [scope[scope >= 0].tolist() for scope in class_indices[has_several_classes]]
        class_sizes = self.training_data.discretizer.state_count[schema.class_ids]
        is_tractable = fits_clique_limits(class_sizes, scopes, self.learner.max_clique, self.learner.max_clique_cells)
        return new_structure if is_tractable else None


def _validate_structure(learner: Learner, sample: Sample, structure: Structure) -> None:
    """Raise ValueError if a custom `learner` has returned an invalid `structure`. Built-in learners never do."""
    if type(learner) in NAMES.values():
        return
    max_parent = structure.parents.max(initial=-1)
    if max_parent >= len(sample.size):  # `restrict_to` would raise IndexError.
        raise ValueError(
            f"The structure has a parent that is no variable: got id {max_parent}, but ids must be below "
            f"{len(sample.size)}."
        )
    restricted = structure.restrict_to(sample.size > 0)
    check_structure(restricted, sample.position, sample.size, sample.classes, _MAX_TOTAL_TABLE_CELLS)
