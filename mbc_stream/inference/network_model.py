"""The model's Bayesian network: its structure, its count tables, and the junction tree that they compile to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..native import F64, I32, I64, Entries, Mask, Struct, inline, kernel
from ..network import Structure
from ..network.count_tables import (
    CountTables,
    copy_compatible_counts,
    count_current_row,
    count_window_row,
    find_row_configurations,
    recount_families,
)
from ..network.structure import deserialize_structure, serialize_structure
from ..preprocessing.discretizer import encode_entries, reset_states
from ..preprocessing.schema import HAS_TOKENS
from ..preprocessing.sliding_window import evict_oldest_row, get_row, get_row_weight, is_window_full
from ..preprocessing.training_data import SchemaDelta, TrainingData, store_parsed_row
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .factors import Factors
from .gaussian import GaussianFactors, add_row_moments
from .junction_tree import JunctionTree, build_junction_tree
from .label_encoder import LabelEncoder
from .missing_values import MissingFeatureMarginalizer
from .solver import JunctionTreeSolver

WARMUP_ROWS = 200  # Before this row, relearning is so frequent that a new category can wait for the next one.
_SOLVER_CACHE_SIZE = 256  # Each pattern of missing features may need its own solver.


class BayesianNetworkModel(Struct, Stateful):
    """The network's structure and counts, which are kept consistent with the schema and the sliding window."""

    training_data: TrainingData
    # By variable: the first row of its current distribution, and whether it has counts of rows outside the window.
    start_rows: I64 = field("variables", key="since", high="row_count")
    has_prior_counts = field("variables", key="has_outside_counts")  # Without an annotation, kernels do not see it.
    tables: CountTables
    # What follows is derived from the above.
    row_states: I32  # by variable, for the current row
    factors: Factors
    marginalizer: MissingFeatureMarginalizer
    gaussian_factors: GaussianFactors
    junction_tree: JunctionTree

    def __init__(self, training_data: TrainingData, smoothing: float, on_recount: Callable[[I64, int], None]) -> None:
        """Create a network without arcs. `on_recount` receives the recounted nodes and the window's row count."""
        self.training_data = training_data
        self.smoothing = smoothing
        self.on_recount = on_recount
        self.structure = Structure.empty(0)
        self.has_prior_counts = np.zeros(0, bool)
        self.tables = CountTables.__new__(CountTables)
        self.marginalizer = MissingFeatureMarginalizer()
        self.gaussian_factors = GaussianFactors()
        self.junction_tree = JunctionTree()
        self.factor_layout_key: tuple[Any, ...] = ()  # All that the layout of `factors` was computed from.
        self.solver_cache: dict[Any, JunctionTreeSolver] = {}
        self._ensure_capacity()

    @functools.cached_property
    def label_encoder(self) -> LabelEncoder:
        """The encoder, which is the same object until the classes, their values or the structure change."""
        schema = self.training_data.schema
        values = {name: schema.categories[variable_id] for name, variable_id in schema.class_id_by_name.items()}
        return LabelEncoder(values, schema.class_index[list(schema.class_id_by_name.values())].tolist())

    def get_solver(self, key: Any, build_solver: Callable[[], JunctionTreeSolver]) -> JunctionTreeSolver:
        """Return the solver for `key`, from `build_solver` at first use. It is cached until the structure changes."""
        if key not in self.solver_cache:
            if len(self.solver_cache) == _SOLVER_CACHE_SIZE:
                self.solver_cache.clear()
            self.solver_cache[key] = build_solver()
        return self.solver_cache[key]

    def apply_schema_delta(self, delta: SchemaDelta) -> bool:
        """Adapt the tables to `delta`, and return whether a table may have grown."""
        schema = self.training_data.schema
        if delta.is_resized:
            self._ensure_capacity()
        if delta.removed:
            self.start_rows[delta.removed] = 0
        if delta.without_history:
            self.start_rows[delta.without_history] = self.training_data.window.row_count
        extended = [variable_id for variable_id in delta.extended if self._accepts_new_category(variable_id)]
        for variable_id in extended:
            self.training_data.discretizer.encode_all_categories(variable_id, schema)
        has_grown = bool(extended) or delta.has_new_class_value or delta.is_resized
        if not len(schema.class_ids):
            return False
        if has_grown or delta.reset:
            self.set_structure(self.structure)
        return has_grown

    def set_structure(self, structure: Structure) -> None:
        """Switch to `structure` and the current discretization. Only the tables that change are recounted."""
        old_tables = self.tables
        self._allocate_tables(structure)
        is_stale = np.empty(len(self.tables.child), bool)
        copy_compatible_counts(old_tables, self.tables, is_stale)
        if self.structure.gates:  # Other rows may reach a graph now.
            is_stale |= self.tables.family_key != self.tables.child
        self._recount_families(is_stale)

    def set_start_rows(self, nodes: Mask, start_rows: Any) -> None:
        """Set the first row of the distributions of `nodes`. It takes effect when their tables are next recounted."""
        self.start_rows[nodes] = start_rows

    def recount_nodes(self, nodes: Mask) -> None:
        self._recount_families(nodes[self.tables.child])

    def add_expected_counts(self, expected: Mapping[int, F64]) -> None:
        """Recount the first graph's nodes in `expected`, and add EM's expected counts for their incomplete rows."""
        tables = self.tables
        is_selected = np.isin(tables.family_key, list(expected), kind="sort")
        self._recount_families(is_selected)
        for family in np.flatnonzero(is_selected).tolist():
            members = tables.get_family_variables(family)
            *parents, child = members
            axis_order = [*sorted(parents), child]
            table = expected[child].transpose([axis_order.index(member) for member in members])
            tables.add_table(tables.counts, family, table)
            tables.add_table(tables.unweighted_counts, family, table)

    def freeze_counts_before(self, end_row: int) -> None:
        """Keep the rows before `end_row` in the counts after they leave the window, until their node drifts."""
        self.tables.start_row[:] = end_row
        self.has_prior_counts[self.tables.child] = True

    def find_oversized_nodes(self, max_table_cells: int, max_clique_cells: int) -> Mask:
        """Return the nodes that must lose their parents, because new values took a table or a clique past its limit."""
        tables = self.tables
        nodes = np.zeros(len(self.start_rows), bool)
        if tables.offsets[-1] > max_table_cells:
            configuration_counts = np.diff(tables.offsets) // tables.distribution_width - 1
            is_too_large = configuration_counts * (tables.distribution_width - 1) > max_table_cells
            nodes[tables.child[is_too_large & (tables.parent_count > 0)]] = True
        cell_limit = max(max_clique_cells, self.factors.potentials.class_sizes.max())
        clique_offsets = self.junction_tree.clique_offsets
        if clique_offsets[-1] > cell_limit and np.diff(clique_offsets).max() > cell_limit:
            nodes[tables.child[tables.class_count > 1]] = True
        return nodes

    def remove_parents(self, nodes: Mask) -> None:
        """Remove the parents of `nodes` from the structure. The tables are stale until `set_structure` is called."""
        self.structure = self.structure.without_parents(nodes)

    def get_state(self) -> dict[str, Any]:
        return {
            "structure": serialize_structure(self.structure),
            **super().get_state(),
            "counted_since": self.tables.start_row,
            "counts": self.tables.counts,
            "tallies": self.tables.unweighted_counts,
            "recent_tallies": self.tables.decayed_counts,
        }

    def set_state(self, reader: StateReader) -> None:
        schema = self.training_data.schema
        row_count = self.training_data.window.row_count
        self.grow_fields(variables=schema.capacity)
        self.load_fields(reader, row_count=row_count)
        if not len(schema.class_ids):
            return
        counts = reader.read_float_array("counts", [None], -1e100, 1e100)
        state_counts = self.training_data.discretizer.state_count
        structure = deserialize_structure(reader.read_section("structure"), schema, state_counts, len(counts))
        self._allocate_tables(structure)
        tables = self.tables
        reader.require(len(counts) == len(tables.counts), "has counts that do not fit the arcs")
        tables.counts = counts
        tables.unweighted_counts = reader.read_float_array("tallies", [len(counts)], -1e100, 1e100)
        reader.require(tables.has_consistent_totals(tables.unweighted_counts), "has tallies that do not add up")
        tables.decayed_counts = reader.read_float_array("recent_tallies", [len(counts)], 0, 1e100)
        tables.start_row = reader.read_int_array("counted_since", [len(tables.child)], high=row_count)
        self.gaussian_factors.recompute_moments(self.training_data.window)

    def _ensure_capacity(self) -> None:
        discretizer = self.training_data.discretizer
        self.grow_fields(variables=len(discretizer.state_count))
        self.row_states = discretizer.absent_key_state.copy()
        self.structure = self.structure.restrict_to(discretizer.state_count > 0)

    def _accepts_new_category(self, variable_id: int) -> bool:
        """Return whether a feature has arcs, and a state for each of its categories but the newest.

        A high-cardinality feature waits for the next relearning: new categories keep arriving, and its tokens cover
        them.
        """
        schema = self.training_data.schema
        if schema.has_flag(variable_id, HAS_TOKENS):
            return False
        is_warmed_up = self.training_data.window.row_count >= WARMUP_ROWS or self.has_prior_counts[variable_id]
        encoded_count = self.training_data.discretizer.count_encoded_categories(variable_id)
        lacks_only_newest = encoded_count > 0 and encoded_count == schema.category_count[variable_id] - 1
        return bool(is_warmed_up and lacks_only_newest and self.structure.has_arcs[variable_id])

    def _allocate_tables(self, structure: Structure) -> None:
        """Allocate empty tables for `structure`, and compile their junction tree."""
        schema = self.training_data.schema
        discretizer = self.training_data.discretizer
        self.structure = structure.restrict_to(discretizer.state_count > 0)
        self.tables = CountTables(self.structure, discretizer, schema.class_index, self.start_rows)
        self.tables.smoothing = self.smoothing
        self.row_states = discretizer.absent_key_state.copy()
        self._update_factors()
        self.gaussian_factors.set_factors(self.factors, discretizer, self.start_rows, self.structure.is_gaussian)
        self.solver_cache = {}
        vars(self).pop("label_encoder", None)

    def _update_factors(self) -> None:
        """Attach the factors to the current tables. Their layout does not depend on the states of features."""
        schema = self.training_data.schema
        tables = self.tables
        class_sizes = tables.state_counts[schema.class_ids]
        shares = self.structure.shares
        key = tables.family_key.tobytes(), tables.parents.tobytes(), class_sizes.tobytes(), shares, schema.capacity
        if key == self.factor_layout_key:
            self.factors.tables = tables
            return
        self.factors = Factors(tables, schema.class_index, class_sizes, np.array(shares, float))
        self.marginalizer.set_factors(self.factors, len(shares) == 1)
        build_junction_tree(self.junction_tree, self.factors.potentials)
        self.factor_layout_key = key

    def _recount_families(self, is_selected: Mask) -> None:
        """Recount the selected families, each from its child's start row, and recompute all Gaussian moments."""
        tables = self.tables
        window = self.training_data.window
        self.gaussian_factors.recompute_moments(window)
        (selected,) = is_selected.nonzero()
        if not len(selected):
            return
        children = tables.child[selected]
        tables.start_row[selected] = self.start_rows[children]
        class_indices = self.training_data.schema.class_index
        recount_families(tables, selected, self.training_data.discretizer, window, class_indices, self.row_states)
        nodes = children[tables.family_key[selected] == children]  # those of the first graph
        self.has_prior_counts[nodes] = False
        self.on_recount(nodes, window.row_count)


@inline
def encode_row(network_model: BayesianNetworkModel, row: Entries) -> None:
    """Find the states of `row`, and its configuration in each table. `count_row` must follow."""
    encode_entries(network_model.training_data.discretizer, row, network_model.row_states)
    find_row_configurations(network_model.tables, network_model.row_states)


@kernel
def count_row(network_model: BayesianNetworkModel, row: Entries, weight: float) -> None:
    """Count the encoded `row` and append it to the window. Subtract the rows that it evicts."""
    tables = network_model.tables
    discretizer = network_model.training_data.discretizer
    window = network_model.training_data.window
    has_gaussians = len(network_model.gaussian_factors.factor_indices) > 0
    if window.row_count == 0:  # The initial network's probabilities become prior counts.
        for cell in range(len(tables.counts)):
            tables.counts[cell] = tables.unweighted_counts[cell]
    count_current_row(tables, network_model.row_states, weight)
    reset_states(discretizer, row, network_model.row_states)
    if has_gaussians:
        add_row_moments(network_model.gaussian_factors, row, window.row_count, weight)
    while is_window_full(window, len(row)):
        oldest_row = window.oldest_row
        count_window_row(tables, tables.start_row, discretizer, window, oldest_row, network_model.row_states, -1.0)
        if has_gaussians:
            oldest_weight = get_row_weight(window, oldest_row)
            add_row_moments(network_model.gaussian_factors, get_row(window, oldest_row), oldest_row, -oldest_weight)
        evict_oldest_row(window)
    store_parsed_row(network_model.training_data, weight)
