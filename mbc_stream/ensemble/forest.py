"""A small forest of randomized trees, in which the recent rows that share a leaf with the current row vote.

Trees capture sharp thresholds and feature interactions. They are rebuilt one at a time, which bounds the latency of a
single row.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..native import F64, I32, Entries, F64x2, entry_point, inline, kernel
from ..native.simd import log_in_place
from ..preprocessing.sample import Sample
from ..preprocessing.schema import MISSING_VALUE
from ..preprocessing.sliding_window import get_row, get_row_weight
from ..preprocessing.training_data import SchemaDelta, TrainingData
from ..search.scores import sort_by_relevance
from ..serialization.fields import field
from ..serialization.state_reader import StateReader
from .base import Attribution, BaseScorer, RowContext, get_row_entries, get_row_features
from .candidates import FOREST_VOTER, add_to_class_values, add_vote, sum_votes_by_value
from .decision_trees import (
    MIN_NUMERIC_VALUE,
    TREE_COUNT,
    DecisionTrees,
    TreeBuilder,
    append_to_leaf,
    build_tree,
    clear_row_values,
    encode_sentinel,
    find_leaves,
    get_row_bucket,
    is_leaf,
    load_row_values,
    select_child,
)
from .label_buffer import (
    LabelRingBuffer,
    append_labels,
    count_excluded_rows,
    get_buffer_slot,
    get_oldest_row,
    needs_larger_buffer,
    rewind_buffer,
)

MAX_FOREST_FEATURES = 64
_MIN_TRAINING_ROWS = 30
_WARMUP_ROWS = 1024
_PRIOR_VOTES = 0.5
_MAX_VOTERS_PER_LEAF = 4


class ForestScorer(BaseScorer):
    """The scores of a class value are the log-ratio and the difference of its vote fraction and its prior."""

    name = "trees"
    initial_weights = (0.2, 0.0)
    is_expensive = True
    redundancy = 0.3
    voter_index = FOREST_VOTER

    trees: DecisionTrees
    builder: TreeBuilder
    built_tree_count: int = field(key="grown")
    next_rebuild_row: int = field(key="next_growth")  # the row count at which the oldest tree is replaced
    voter_slots: I32 = field(_MAX_VOTERS_PER_LEAF)  # a scratch buffer

    def __init__(self, training_data: TrainingData) -> None:
        super().__init__(training_data)
        self.trees = DecisionTrees()
        self.builder = TreeBuilder(
            LabelRingBuffer(training_data.schema, training_data.window), np.zeros(0, np.int32), seed=0
        )
        self.grow_fields()

    @staticmethod
    @kernel
    def score(scorer: ForestScorer, context: RowContext, scores: F64x2) -> None:
        for value_index in range(len(context.priors)):
            scores[0, value_index] = 0.0
            scores[1, value_index] = 0.0
        if not len(scorer.builder.features):
            return
        load_row_values(scorer.trees, get_row_features(context))
        find_leaves(scorer.trees)
        clear_row_values(scorer.trees, get_row_features(context))
        total_votes = 0.0
        for tree_index in range(min(scorer.built_tree_count, TREE_COUNT)):
            total_votes += _add_leaf_votes(scorer, tree_index, context, scores[1])
        sum_votes_by_value(context.candidates, FOREST_VOTER, context.class_offsets, scores[1])
        for value_index in range(len(context.priors)):
            vote_fraction = (scores[1, value_index] + _PRIOR_VOTES * context.priors[value_index]) / (
                total_votes + _PRIOR_VOTES
            )
            scores[0, value_index] = vote_fraction / context.priors[value_index]
            scores[1, value_index] = 4 * (vote_fraction - context.priors[value_index])
        log_in_place(scores[0])

    @staticmethod
    @kernel
    def learn(scorer: ForestScorer, context: RowContext, is_relabel: bool) -> None:
        buffer = scorer.builder.label_buffer
        if is_relabel or not len(scorer.builder.features):
            return
        load_row_values(scorer.trees, get_row_features(context))
        _store_row(scorer, get_row_entries(context), context.row_weight)
        _append_row_to_leaves(scorer)
        context.needs_resize |= needs_larger_buffer(buffer)
        if buffer.row_count >= scorer.next_rebuild_row:
            build_tree(scorer.builder, scorer.trees, scorer.built_tree_count % TREE_COUNT, context)
            scorer.built_tree_count += 1
            scorer.next_rebuild_row = buffer.row_count
            if scorer.built_tree_count >= TREE_COUNT:
                scorer.next_rebuild_row += _compute_tree_lifetime(buffer) // TREE_COUNT

    @staticmethod
    @inline
    def explain(scorer: ForestScorer, context: RowContext, attribution: Attribution, weights: F64) -> None:
        """Attribute the log-odds to the splits on the row's paths, by how much the other branch changes the votes."""
        if not attribution.log_odds:
            return
        load_row_values(scorer.trees, get_row_features(context))
        margin = 0.0
        for tree_index in range(min(scorer.built_tree_count, TREE_COUNT)):
            margin += _attribute_path_splits(scorer, tree_index, context, attribution)
        clear_row_values(scorer.trees, get_row_features(context))
        _distribute_log_odds(attribution, 1.0 if margin >= 0 else -1.0)

    def set_seed(self, seed: int) -> None:
        self.builder.random_state = seed

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        if delta.is_resized and len(self.builder.features):
            self.trees.ensure_variable_capacity(self.training_data.schema.capacity)
        is_stale = delta.has_new_class or (delta.reset and self._uses_any_variable(delta.reset))
        if is_stale or self.builder.label_buffer.has_stale_exclusion_limit:
            self._reload_rows(self.builder.features, reassigns_leaves=True)
        elif delta.has_new_class_value:
            self.builder.allocate_value_masks(self.training_data.schema.class_cardinalities.sum())

    def ensure_capacity(self) -> None:
        if needs_larger_buffer(self.builder.label_buffer):
            self._reload_rows(self.builder.features, reassigns_leaves=False)

    def relabel_row(self, row: int) -> None:
        if len(self.builder.features):
            self.builder.label_buffer.reload_labels(row)

    def refit(self, sample: Sample) -> None:
        """Select the features to split on, and the value that replaces each one when it is missing."""
        if sample.rows < _MIN_TRAINING_ROWS:
            return
        discretizer = sample.discretizer
        feature_ids = sample.usable[sample.position[sample.usable] < 0]
        selected_ids = np.sort(sort_by_relevance(sample, feature_ids)[:MAX_FOREST_FEATURES])
        # This includes the sparse features, for which an absent key means 0.
        is_imputed = (discretizer.bin_count > 0) & (discretizer.absent_key_state == discretizer.zero_state)
        centers = discretizer.center.clip(MIN_NUMERIC_VALUE, -MIN_NUMERIC_VALUE)
        default_values = np.where(is_imputed, centers, encode_sentinel(MISSING_VALUE))
        self.trees.ensure_variable_capacity(len(default_values))
        has_changed_type = (default_values < MIN_NUMERIC_VALUE) != (self.trees.default_values < MIN_NUMERIC_VALUE)
        self.trees.default_values[has_changed_type] = default_values[has_changed_type]
        self.trees.row_values[has_changed_type] = default_values[has_changed_type]
        is_rerouted = has_changed_type[self.trees.split_variables].any()
        if (
            is_rerouted
            or has_changed_type[selected_ids].any()
            or not np.array_equal(selected_ids, self.builder.features)
        ):
            self._reload_rows(selected_ids, reassigns_leaves=is_rerouted or not len(self.builder.features))

    def get_state(self) -> dict[str, Any]:
        if not len(self.builder.features):
            return {}
        builder_state = {"seed": self.builder.random_state, "features": self.builder.features}
        return super().get_state() | self.trees.get_state() | builder_state

    def set_state(self, reader: StateReader) -> None:
        if "features" not in reader:  # The forest had not been fitted yet.
            return
        schema = self.training_data.schema
        self.load_fields(reader)
        self.trees.set_state(reader, schema.capacity)
        self.builder.random_state = reader.read_int("seed", low=-(2**63))
        reader.require(self.trees.nodes.shape[1] <= self.builder.label_buffer.capacity, "has too many nodes")
        feature_ids = reader.read_int_array("features", [None], high=len(schema.names) - 1)
        self._reload_rows(feature_ids, reassigns_leaves=True)

    def _uses_any_variable(self, variable_ids: list[int]) -> bool:
        used_ids = np.append(self.trees.split_variables, self.builder.features)
        return bool(np.isin(variable_ids, used_ids).any())

    def _reload_rows(self, feature_ids: I32, reassigns_leaves: bool) -> None:
        """Reload the recent rows for `feature_ids`. The rows keep their leaves unless `reassigns_leaves` is true."""
        if not len(feature_ids):
            return
        schema = self.training_data.schema
        buffer = LabelRingBuffer(schema, self.training_data.window)
        self.builder = TreeBuilder(buffer, feature_ids, self.builder.random_state)
        self.builder.allocate_value_masks(schema.class_cardinalities.sum())
        self.trees.grow_fields(rows=buffer.capacity)
        self.trees.ensure_variable_capacity(schema.capacity)
        if reassigns_leaves:
            self.trees.leaf_heads[:] = -1
        _load_window_rows(self, bool(reassigns_leaves))


@inline
def _compute_tree_lifetime(buffer: LabelRingBuffer) -> int:
    """Return the number of rows after which a tree is rebuilt. Early trees are cheap, and are soon outdated."""
    return buffer.row_count // 2 if buffer.row_count < _WARMUP_ROWS else min(buffer.row_count, 2 * buffer.capacity)


@inline
def _add_leaf_votes(scorer: ForestScorer, tree_index: int, context: RowContext, value_votes: F64) -> float:
    """Add the votes of the row's leaf in one tree, and return their total, which is the mean weight of the voters.

    Complete label vectors go to `context.candidates`. Incomplete ones go to `value_votes`.
    """
    buffer = scorer.builder.label_buffer
    count = _collect_voter_slots(scorer, tree_index, scorer.trees.leaves[tree_index])
    total = 0.0
    for i in range(count):
        slot = scorer.voter_slots[i]
        vote = buffer.row_weights[slot] / count
        total += vote
        if buffer.label_hashes[slot]:
            add_vote(context.candidates, FOREST_VOTER, buffer.labels[slot], buffer.label_hashes[slot], vote)
        else:
            add_to_class_values(buffer.labels[slot], vote, context.class_offsets, value_votes)
    return total


@inline
def _collect_voter_slots(scorer: ForestScorer, tree_index: int, leaf: int) -> int:
    """Fill `scorer.voter_slots` from `leaf`, and return their number. In a large leaf, each tree takes other rows."""
    buffer = scorer.builder.label_buffer
    oldest_row = get_oldest_row(buffer)
    newest_voting_row = buffer.row_count - 1 - count_excluded_rows(buffer)
    row = scorer.trees.leaf_heads[tree_index, leaf]
    # Where the buckets are shorter than the offset of this tree, whole buckets are skipped.
    skipped_count = get_row_bucket(scorer.trees, tree_index, 0)
    count = 0
    while row >= oldest_row and count < _MAX_VOTERS_PER_LEAF + skipped_count:
        slot = get_buffer_slot(buffer, row)
        if row <= newest_voting_row:
            scorer.voter_slots[count % _MAX_VOTERS_PER_LEAF] = slot
            count += 1
        row -= scorer.trees.row_gaps[slot, tree_index]
    return min(count, _MAX_VOTERS_PER_LEAF)


@inline
def _attribute_path_splits(
    scorer: ForestScorer, tree_index: int, context: RowContext, attribution: Attribution
) -> float:
    """Return the margin in the row's leaf of one tree.

    For each split on the path, add the margin that the other branch would lose to `attribution.feature_scratch`.
    """
    trees = scorer.trees
    margin = _compute_subtree_margin(scorer, tree_index, trees.leaves[tree_index], context, attribution)
    node = 0
    while not is_leaf(trees, tree_index, node):
        child = select_child(trees, tree_index, node)
        sibling = 2 * trees.nodes[tree_index, node]["child"] + 1 - child
        variable_id = trees.nodes[tree_index, node]["variable"]
        sibling_margin = _compute_subtree_margin(scorer, tree_index, sibling, context, attribution)
        attribution.feature_scratch[variable_id] += margin - sibling_margin
        node = child
    return margin


@kernel
def _compute_subtree_margin(
    scorer: ForestScorer, tree_index: int, node: int, context: RowContext, attribution: Attribution
) -> float:
    """Return the vote margin of the target over the alternative, minus that of their priors.

    The votes are those of the leaf that the row reaches from `node`.
    """
    while not is_leaf(scorer.trees, tree_index, node):
        node = select_child(scorer.trees, tree_index, node)
    class_index = context.training_data.schema.class_index[attribution.class_variable_id]
    prior_margin = context.priors[attribution.target_value] - context.priors[attribution.alternative_value]
    count = _collect_voter_slots(scorer, tree_index, node)
    margin = 0.0
    for i in range(count):
        label = scorer.builder.label_buffer.labels[scorer.voter_slots[i], class_index]
        if label >= 0:
            value_index = context.class_offsets[class_index] + label
            vote = int(value_index == attribution.target_value) - int(value_index == attribution.alternative_value)
            margin += vote - prior_margin
    return margin / max(count, 1)


@inline
def _distribute_log_odds(attribution: Attribution, sign: float) -> None:
    """Distribute the log-odds in proportion to the elements of `feature_scratch` that have `sign`, and clear it.

    If there are none, the log-odds are attributed to the scorer as a whole.
    """
    margins = attribution.feature_scratch
    total = 0.0
    for variable_id in range(len(margins)):
        margins[variable_id] = max(sign * margins[variable_id], 0.0)
        total += margins[variable_id]
    if not total:
        attribution.contributions[attribution.scorer_contributor] += attribution.log_odds
        return
    for variable_id in range(len(margins)):
        attribution.contributions[variable_id] += attribution.log_odds * margins[variable_id] / total
        margins[variable_id] = 0.0


@kernel
def _store_row(scorer: ForestScorer, entries: Entries, row_weight: float) -> None:
    """Append the row that `load_row_values` has loaded from `entries` to the builder, and clear its values."""
    builder = scorer.builder
    trees = scorer.trees
    slot = builder.label_buffer.next_slot
    for column in range(len(builder.features)):
        builder.feature_values[column, slot] = trees.row_values[builder.features[column]]
    clear_row_values(trees, entries)
    append_labels(builder.label_buffer, entries, row_weight)


@kernel
def _append_row_to_leaves(scorer: ForestScorer) -> None:
    """Append the newest row to the leaves that `find_leaves` has found for it."""
    buffer = scorer.builder.label_buffer
    for tree_index in range(TREE_COUNT):
        append_to_leaf(scorer.trees, tree_index, scorer.trees.leaves[tree_index], buffer, buffer.row_count - 1)


@entry_point
def _load_window_rows(scorer: ForestScorer, reassigns_leaves: bool) -> None:
    buffer = scorer.builder.label_buffer
    window = buffer.window
    rewind_buffer(buffer)
    while buffer.row_count < window.row_count:
        entries = get_row(window, buffer.row_count)
        load_row_values(scorer.trees, entries)
        if reassigns_leaves:
            find_leaves(scorer.trees)
        _store_row(scorer, entries, get_row_weight(window, buffer.row_count))
        if reassigns_leaves:
            _append_row_to_leaves(scorer)
