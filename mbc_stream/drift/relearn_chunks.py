"""The cost model of re-learning, which decides when to split it into chunks and what each chunk reads.

Costs are estimated from the numbers of rows and variables, so the chunks are the same on every machine. The unit is
the cost of reading, binning and counting one value.
"""

from __future__ import annotations

import math

import numpy as np

from ..inference.network_model import BayesianNetworkModel
from ..native import I64, Mask
from ..preprocessing.independence import run_g2_tests
from ..preprocessing.sample import Sample
from ..search.arcs import between
from ..search.scores import argsort_descending

CHUNKING_COST_THRESHOLD = 2_000_000  # A more expensive re-learning is split into chunks.
CHUNK_COST_BUDGET = 600_000
_INDEPENDENCE_TEST_COST = 4
_HILL_CLIMBING_COST = 16  # The cost of one class's moves, for each class whose cliques they must check.
_NODE_OVERHEAD_COST = 200  # The fixed cost of a variable, whatever the number of rows.
_MAX_NEW_NEIGHBORS = 6  # The new candidate neighbors of a node in one chunk.
_MIN_CHUNK_VARIABLES = 16
_MIN_CHUNK_ROWS = 64


class ChunkPlanner:
    """Selects the nodes, candidates and rows that fit in one chunk. It has no state of its own."""

    def __init__(self, network_model: BayesianNetworkModel) -> None:
        self.network_model = network_model
        self.training_data = network_model.training_data

    def get_start_row(self, nodes: Mask) -> int:
        """Return the first row that a re-learning of `nodes` reads."""
        return int(self.network_model.start_rows[nodes].min(initial=self.training_data.window.row_count - 1))

    def exceeds_row_budget(self, start_row: int) -> bool:
        """Return whether re-learning all variables on the rows from `start_row` is too expensive for one row."""
        window = self.training_data.window
        value_count = len(window.get_entries_from(max(start_row, window.oldest_row)))
        return value_count + self._class_count * self._class_search_cost > CHUNKING_COST_THRESHOLD

    def can_fit_classes(self) -> bool:
        """Return whether one chunk can read all classes and learn their arcs."""
        class_cost = self._window_row_count + _HILL_CLIMBING_COST * self._class_count
        return self._class_count * class_cost <= CHUNK_COST_BUDGET // 2

    def select_ranking_classes(self) -> Mask:
        """Return the classes against which features are binned and ranked: all, or as many as a chunk can read."""
        schema = self.training_data.schema
        class_ids = schema.class_ids
        if not self.can_fit_classes():
            max_class_count = max(CHUNK_COST_BUDGET // (2 * self._column_cost), _MIN_CHUNK_VARIABLES)
            class_ids = class_ids[:: math.ceil(len(class_ids) / max_class_count)]
        classes = np.zeros(schema.capacity, bool)
        classes[class_ids] = True
        return classes

    def count_chunk_features(self) -> int:
        """Return the number of features that one chunk can bin, or test for arcs."""
        class_count = int(self.select_ranking_classes().sum())
        # Testing a column against 50 classes costs as much as reading it.
        feature_count = CHUNK_COST_BUDGET * 50 // (self._column_cost * (50 + class_count))
        return max(feature_count, _MIN_CHUNK_VARIABLES)

    def select_first_chunk(self, nodes: Mask) -> Mask:
        """Return the first of `nodes`, as many as one chunk can re-learn."""
        row_count = min(self.training_data.window.row_count - self.get_start_row(nodes), self._window_row_count)
        column_cost = row_count + _NODE_OVERHEAD_COST
        class_cost = (_MAX_NEW_NEIGHBORS + 4) * column_cost + self._class_search_cost
        if self.can_fit_classes():
            feature_cost = 2 * column_cost + _INDEPENDENCE_TEST_COST * (self._class_count + _NODE_OVERHEAD_COST)
        else:
            feature_cost = class_cost
        costs = nodes * np.where(self.training_data.schema.class_index >= 0, class_cost, feature_cost)
        return nodes & (costs.cumsum() - costs < CHUNK_COST_BUDGET)

    def compute_chunk_start_row(self, values_per_row: float) -> int:
        """Return the oldest row from which one chunk can read `values_per_row` values of every row."""
        window = self.training_data.window
        row_count = max(int(CHUNK_COST_BUDGET / values_per_row), _MIN_CHUNK_ROWS)
        return max(window.row_count - row_count, window.oldest_row)

    def build_recent_sample(self, start_rows: I64) -> Sample:
        """Return a sample of all variables, with as many of the newest rows as one chunk can read."""
        values_per_row = max(len(self.training_data.window.live_entries) / self._window_row_count, 1)
        return self.training_data.build_sample(start_rows, None, self.compute_chunk_start_row(values_per_row))

    def select_candidate_neighbors(self, nodes: Mask) -> Mask:
        """Return the current neighbors of `nodes`, and the variables on which they depend most in the newest rows."""
        structure = self.network_model.structure
        candidates = structure.get_family_mask(nodes) | structure.get_children_mask(nodes)
        if self.can_fit_classes():
            is_class = self.training_data.schema.class_index >= 0
            candidates |= is_class
            screened_ids = np.flatnonzero(nodes & is_class)
        else:
            screened_ids = np.flatnonzero(nodes)
        if len(screened_ids):
            sample = self.build_recent_sample(self.network_model.start_rows)
            for node in screened_ids[sample.observed_state_count[screened_ids] > 1].tolist():
                pairs = between(sample.usable.tolist(), [node])
                z_scores = run_g2_tests(sample, pairs).z_scores
                top_pairs = pairs[argsort_descending(z_scores)[:_MAX_NEW_NEIGHBORS]]
                candidates[top_pairs[:, 0]] = True
        return candidates

    @property
    def _class_count(self) -> int:
        return len(self.training_data.schema.class_ids)

    @property
    def _window_row_count(self) -> int:
        window = self.training_data.window
        return max(window.row_count - window.oldest_row, 1)

    @property
    def _column_cost(self) -> int:
        """The cost of reading one variable in the whole window."""
        return self._window_row_count + _NODE_OVERHEAD_COST

    @property
    def _class_search_cost(self) -> int:
        """The cost of one class's independence tests and hill-climbing moves."""
        variable_count = len(self.training_data.schema.names)
        return _INDEPENDENCE_TEST_COST * variable_count + _HILL_CLIMBING_COST * self._class_count
