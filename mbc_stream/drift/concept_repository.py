"""Recurring concepts: snapshots of the earlier concepts of each node, and a Bayes factor test that recognizes them.

A snapshot holds raw rows of a node's family, so it outlives the window and any change of bins.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from ..native import F64, I32, I64, I32x2, Mask, entry_point
from ..preprocessing.discretizer import Discretizer, discretize_value
from ..preprocessing.log_tables import get_half_log_gamma_table
from ..preprocessing.schema import MISSING_TEXT
from ..preprocessing.sliding_window import SERIES_ENTRY_DTYPE, Series, extract_series
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import MAX_MAGNITUDE
from ..search.scores import look_up_log_marginal_likelihood
from ..serialization.state_reader import StateReader

MAX_SNAPSHOTS = 100
MAX_SNAPSHOTS_PER_NODE = 4
MAX_SNAPSHOT_ROWS = 600
_MIN_SNAPSHOT_ROWS = 100
_MAX_SEARCH_ROWS = 200  # A matching snapshot is evident within this many rows of a new concept.
_MIN_LOG_BAYES_FACTOR = 3.0  # In nats, of a snapshot against a table that is learned from scratch.


@dataclasses.dataclass(eq=False)
class ConceptSnapshot:
    """The last rows of one concept of a node."""

    node: int
    parents: list[int]  # In ascending order.
    series: Any  # Window entries, by family member and row.
    end_row: int  # The row at which the concept last ended.

    @property
    def family(self) -> list[int]:
        return [*self.parents, self.node]


class ConceptRepository:
    """A bounded store of snapshots. One whose count table would exceed `max_table_cells` never matches."""

    def __init__(self, training_data: TrainingData, max_table_cells: int) -> None:
        self.training_data = training_data
        self.max_table_cells = max_table_cells
        self.snapshots: list[ConceptSnapshot] = []  # Oldest first.
        self.active_snapshots: dict[int, ConceptSnapshot] = {}  # By node: the match of its current concept.

    def store_snapshot(self, node: int, parents: list[int], start_row: int, end_row: int) -> None:
        """Store the concept that `node` had from `start_row` to `end_row`. A recurring one extends its snapshot."""
        window = self.training_data.window
        active_snapshot = self.active_snapshots.pop(node, None)
        start_row = max(start_row, end_row - MAX_SNAPSHOT_ROWS)
        if end_row - start_row < _MIN_SNAPSHOT_ROWS:
            return
        if np.count_nonzero(window.weights[np.arange(start_row, end_row) % window.capacity] != 1):
            return
        family = [*parents, node]
        series = extract_series(window, self.training_data.schema, family, start_row, end_row)
        if active_snapshot and active_snapshot.family == family:
            series = np.hstack([active_snapshot.series, series])[:, -MAX_SNAPSHOT_ROWS:].copy()
        evicted = [active_snapshot, *self._get_node_snapshots(node)[: 1 - MAX_SNAPSHOTS_PER_NODE]]
        snapshots = [snapshot for snapshot in self.snapshots if snapshot not in evicted]
        snapshots.append(ConceptSnapshot(node, parents, series, end_row))
        self._retain_snapshots(snapshots[-MAX_SNAPSHOTS:])

    def select_stored_nodes(self, nodes: Mask) -> list[int]:
        """Return those of `nodes` that have a snapshot, in ascending order."""
        return sorted({snapshot.node for snapshot in self.snapshots if nodes[snapshot.node]})

    def match_snapshot(self, node: int, parents: list[int], start_row: int) -> ConceptSnapshot | None:
        """Activate and return the snapshot that best explains the rows of `node` from `start_row`, if any does."""
        active_snapshot = self.active_snapshots.pop(node, None)
        if self.training_data.window.row_count - start_row > _MAX_SEARCH_ROWS:
            candidates = [active_snapshot] if active_snapshot else []
        else:  # The concept that has just ended is excluded.
            candidates = [snapshot for snapshot in self._get_node_snapshots(node) if snapshot.end_row < start_row]
        if not candidates or not self.training_data.discretizer.state_count[parents].all():
            return None
        log_bayes_factors = [self._compute_log_bayes_factor(snapshot, parents, start_row) for snapshot in candidates]
        if max(log_bayes_factors) < _MIN_LOG_BAYES_FACTOR + math.log(len(candidates)):
            return None
        self.active_snapshots[node] = candidates[int(np.argmax(log_bayes_factors))]
        return self.active_snapshots[node]

    def build_count_table(self, snapshot: ConceptSnapshot) -> F64:
        """Return the counts of `snapshot` in the current bins, with one axis for each family member."""
        return self._count_family(snapshot.family, snapshot.family, snapshot.series)

    def reset_variables(self, variable_ids: list[int]) -> None:
        """Delete the snapshots that contain any of `variable_ids`, whose encoding has changed."""
        snapshots = [snapshot for snapshot in self.snapshots if set(snapshot.family).isdisjoint(variable_ids)]
        self._retain_snapshots(snapshots)

    def get_state(self) -> dict[str, Any]:
        return {"memories": [self._get_snapshot_state(snapshot) for snapshot in self.snapshots]}

    def set_state(self, reader: StateReader) -> None:
        for section in reader.read_sections("memories"):
            snapshot = self._read_snapshot(section)
            self.snapshots.append(snapshot)
            if section.read_value("is_recalled", bool):
                self.active_snapshots[snapshot.node] = snapshot

    def _get_snapshot_state(self, snapshot: ConceptSnapshot) -> dict[str, Any]:
        return {
            "members": np.array(snapshot.family),
            "is_absent": snapshot.series["is_absent"],
            "codes": snapshot.series["code"],
            "numbers": snapshot.series["number"],
            "stop": snapshot.end_row,
            "is_recalled": self.active_snapshots.get(snapshot.node) is snapshot,
        }

    def _read_snapshot(self, reader: StateReader) -> ConceptSnapshot:
        family = reader.read_int_array("members", [None], high=len(self.training_data.schema.names) - 1).tolist()
        reader.require(0 < len(family) == len(set(family)), "has empty or duplicate 'members'")
        codes = reader.read_int_array("codes", [len(family), None], MISSING_TEXT, 2**31 - 1)
        series = np.zeros(codes.shape, SERIES_ENTRY_DTYPE)
        series["code"] = codes
        series["is_absent"] = reader.read_int_array("is_absent", codes.shape, high=1)
        series["number"] = reader.read_float_array("numbers", codes.shape, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        return ConceptSnapshot(family[-1], family[:-1], series, reader.read_int("stop"))

    def _retain_snapshots(self, snapshots: list[ConceptSnapshot]) -> None:
        self.snapshots = snapshots
        self.active_snapshots = {node: active for node, active in self.active_snapshots.items() if active in snapshots}

    def _get_node_snapshots(self, node: int) -> list[ConceptSnapshot]:
        return [snapshot for snapshot in self.snapshots if snapshot.node == node]

    def _compute_log_bayes_factor(self, snapshot: ConceptSnapshot, parents: list[int], start_row: int) -> float:
        """Return the log Bayes factor of the rows from `start_row` as a continuation of `snapshot`.

        The alternative is a new concept, with the snapshot's parents or with `parents`, whichever is more likely.
        """
        cell_count = math.prod(self.training_data.discretizer.state_count[snapshot.family].tolist())
        if not 0 < cell_count <= self.max_table_cells:
            return -math.inf
        window = self.training_data.window
        current_family = [*parents, snapshot.node]
        variable_ids = list({*snapshot.family, *current_family})
        start_row = max(start_row, window.oldest_row)
        series = extract_series(window, self.training_data.schema, variable_ids, start_row, window.row_count)
        old_counts = self.build_count_table(snapshot)
        new_counts = self._count_family(snapshot.family, variable_ids, series)
        recurring_score = self._score_table(old_counts + new_counts) - self._score_table(old_counts)
        new_concept_score = self._score_table(new_counts)
        if current_family != snapshot.family:
            current_counts = self._count_family(current_family, variable_ids, series)
            new_concept_score = max(new_concept_score, self._score_table(current_counts))
        return recurring_score - new_concept_score

    def _count_family(self, family: list[int], variable_ids: list[int], series: Any) -> Any:
        """Return the counts of `family` over the rows of `series` in which all `variable_ids` have a state."""
        discretizer = self.training_data.discretizer
        counts = np.zeros([discretizer.state_count.item(member) for member in family], np.int32)
        stride_by_id = dict(zip(family, counts.strides, strict=True))
        strides = np.array([stride_by_id.get(variable_id, 0) // counts.itemsize for variable_id in variable_ids])
        _count_series(discretizer, np.array(variable_ids), strides, series.reshape(-1), counts.reshape(-1))
        return counts

    def _score_table(self, counts: Any) -> float:
        """Return the log marginal likelihood of a conditional table of `counts`, under Jeffreys' prior."""
        state_count = counts.shape[-1]
        log_gamma = get_half_log_gamma_table(2 * int(counts.sum()) + state_count)
        return _sum_log_marginal_likelihoods(counts.reshape(-1, state_count), log_gamma)


@entry_point
def _count_series(discretizer: Discretizer, variable_ids: I64, strides: I64, series: Series, counts: I32) -> None:
    """Add each complete row of the concatenated `series` of `variable_ids` to its cell in `counts`."""
    row_count = len(series) // len(variable_ids)
    for row in range(row_count):
        cell = 0
        is_complete = True
        for i in range(len(variable_ids)):
            entry = series[i * row_count + row]
            if entry["is_absent"]:
                state = discretizer.absent_key_state[variable_ids[i]]
            else:
                state = discretize_value(discretizer, variable_ids[i], entry["code"], entry["number"])
            cell += state * strides[i]
            is_complete &= state >= 0
        if is_complete:
            counts[cell] += 1


@entry_point
def _sum_log_marginal_likelihoods(counts: I32x2, log_gamma: F64) -> float:
    total = 0.0
    for configuration in range(len(counts)):
        total += look_up_log_marginal_likelihood(counts[configuration], 1, log_gamma)
    return total
