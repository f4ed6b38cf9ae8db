"""Extremely randomized trees (Geurts, Ernst and Wehenkel, 2006) whose leaves hold linked lists of recent rows.

Each feature value is encoded as one float: a number as itself, and a category or a missing value as a sentinel below
all numbers. A node sends a row to its first child if the value of one variable is within an interval.

To split a node, the builder tries a few random splits on at most 64 of its rows, so that a set of rows is one 64-bit
mask. Rows with rare labels are more likely to be sampled. It keeps the split that most reduces the Gini impurity of all
classes. The majority value of each class is left out of the impurity, because the other values imply it.
"""

from __future__ import annotations

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from ..inference.array_ops import argmax
from ..native import F32, I32, I64, Entries, F32x2, I16x2, I32x2, I64x2, Struct, inline, kernel
from ..native.simd import LANE_COUNT, count_set_bits, count_trailing_zeros, get_bit_length, mask_in_range
from ..preprocessing.schema import MISSING_TEXT, MISSING_VALUE, NUMERIC_VALUE
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .base import RowContext
from .label_buffer import LabelRingBuffer, get_buffer_slot, get_oldest_row

TREE_COUNT = 16
MIN_NUMERIC_VALUE = -1e29
_ROW_BUCKET_OFFSET = 2  # the shift, in rows, between the bucket boundaries of consecutive trees
_NO_PREVIOUS_ROW = 2**15 - 1  # a gap that leads out of the buffer
_SENTINEL_SCALE = -1e30
# "child" is the index of the first of two adjacent children, or 0 in a leaf.
_NODE_FIELDS = {"variable": np.int32, "child": np.int32, "low": np.float32, "high": np.float32}
_NODE_DTYPE = np.dtype(list(_NODE_FIELDS.items()), align=True)
NodeArray = Annotated[NDArray[Any], _NODE_DTYPE, 2]


_MIN_SPLIT_ROWS = 4  # A node needs this many rows to be split, plus one per 1,024 rows of the tree.
_MAX_SPLIT_COLUMNS = 8  # per node
_REFINEMENT_SPLIT_TRIALS = 6  # on the best column, after one trial on each
_THRESHOLD_RANGE_FACTOR = 8.0  # times the fraction of rows with the minority value gives `range_fraction`
_PRIORITY_BUCKET_COUNT = 16
_ROW_BUCKET_COUNT = 256
_UNIFORM_SAMPLING_MAX_ROWS = 512  # With so few rows, the existing splits are mostly noise.
_TOP_NODE_COUNT = 64


@inline
def encode_sentinel(code: int) -> float:
    return _SENTINEL_SCALE * (code - MISSING_TEXT + 1)


class DecisionTrees(Struct, Stateful):
    """The nodes of all trees, and the rows in their leaves."""

    # Node 0 is the root. A tree has at most one node per row.
    nodes: NodeArray = field(TREE_COUNT, "rows")
    leaf_heads: I64x2 = field(TREE_COUNT, "rows", fill=-1)  # by tree and node: the last row in a leaf, or -1
    # By slot and tree: how many rows earlier the previous row in the same leaf is, or `_NO_PREVIOUS_ROW`.
    row_gaps: I16x2 = field("rows", TREE_COUNT)
    # The encoding of a missing value or an absent key:
    default_values: F32 = field("variables", fill=encode_sentinel(MISSING_VALUE), key="absent")
    row_values: F32  # by variable, for the current row. Between rows they equal `default_values`.
    row_bucket_bits: I32 = field(TREE_COUNT, key="stretch_bits", high=16)  # log2 of the number of rows in a bucket
    leaves: I32 = field(TREE_COUNT)  # the result of `find_leaves`
    active_trees: I32 = field(TREE_COUNT)  # a scratch buffer

    def __init__(self) -> None:
        self.grow_fields()

    @property
    def split_variables(self) -> I32:
        """The variable id of each internal node."""
        return self.nodes["variable"][self.nodes["child"] > 0]

    def ensure_variable_capacity(self, variable_count: int) -> None:
        self.grow_fields(variables=variable_count)
        self.row_values = self.default_values.copy()

    def get_state(self) -> dict[str, Any]:
        used_nodes = self.nodes[:, : self.nodes["child"].max(initial=0) + 2]
        return super().get_state() | {name: used_nodes[name] for name in _NODE_FIELDS}

    def set_state(self, reader: StateReader, variable_count: int) -> None:
        self.grow_fields(variables=variable_count)
        self.load_fields(reader)
        children = reader.read_int_array("child", [TREE_COUNT, None])
        is_valid_child = (np.arange(children.shape[1]) < children) & (children < children.shape[1] - 1)
        reader.require((is_valid_child | (children == 0)).all(), "has a 'child' index that does not form a tree")
        self.nodes = np.zeros(children.shape, _NODE_DTYPE)
        self.nodes["child"] = children
        self.nodes["variable"] = reader.read_int_array("variable", children.shape, high=variable_count - 1)
        self.nodes["low"] = reader.read_float_array("low", children.shape, -1e38, 1e38)
        self.nodes["high"] = reader.read_float_array("high", children.shape, -1e38, 1e38)


@inline
def is_outside_interval(value: float, low: float, high: float) -> bool:
    return (value < low) | (value > high)


@kernel
def load_row_values(trees: DecisionTrees, entries: Entries) -> None:
    for i in range(len(entries)):
        variable_id = entries[i]["variable"]
        if entries[i]["code"] == NUMERIC_VALUE:
            trees.row_values[variable_id] = max(MIN_NUMERIC_VALUE, min(-MIN_NUMERIC_VALUE, entries[i]["number"]))
        elif entries[i]["code"] != MISSING_VALUE:
            trees.row_values[variable_id] = encode_sentinel(entries[i]["code"])


@inline
def clear_row_values(trees: DecisionTrees, entries: Entries) -> None:
    for i in range(len(entries)):
        trees.row_values[entries[i]["variable"]] = trees.default_values[entries[i]["variable"]]


@inline
def is_leaf(trees: DecisionTrees, tree_index: int, node: int) -> bool:
    return trees.nodes[tree_index, node]["child"] == 0


@inline
def select_child(trees: DecisionTrees, tree_index: int, node: int) -> int:
    """Return the child of `node` to which `trees.row_values` leads."""
    split = trees.nodes[tree_index, node]
    return split["child"] + is_outside_interval(trees.row_values[split["variable"]], split["low"], split["high"])


@kernel
def find_leaves(trees: DecisionTrees) -> None:
    """Fill `trees.leaves` for `trees.row_values`. The trees descend in lockstep, so that cache misses overlap."""
    active_trees = trees.active_trees
    active_count = 0
    for tree_index in range(TREE_COUNT):
        trees.leaves[tree_index] = 0
        active_trees[active_count] = tree_index
        active_count += not is_leaf(trees, tree_index, 0)
    while active_count:
        remaining_count = 0
        for i in range(active_count):
            tree_index = active_trees[i]
            node = select_child(trees, tree_index, trees.leaves[tree_index])
            trees.leaves[tree_index] = node
            active_trees[remaining_count] = tree_index
            remaining_count += not is_leaf(trees, tree_index, node)
        active_count = remaining_count


@inline
def get_row_bucket(trees: DecisionTrees, tree_index: int, row: int) -> int:
    return (row + _ROW_BUCKET_OFFSET * tree_index) >> trees.row_bucket_bits[tree_index]


@inline
def append_to_leaf(trees: DecisionTrees, tree_index: int, leaf: int, buffer: LabelRingBuffer, row: int) -> None:
    """Append `row` to the list of `leaf`. Rows must be appended in order.

    A leaf keeps only the last row of each bucket of consecutive rows, so that one run of similar rows cannot cast all
    its votes. The bucket boundaries differ between trees, so a large leaf has different voters in each tree.
    """
    previous_row = trees.leaf_heads[tree_index, leaf]
    if previous_row >= 0 and get_row_bucket(trees, tree_index, previous_row) == get_row_bucket(trees, tree_index, row):
        previous_row -= trees.row_gaps[get_buffer_slot(buffer, previous_row), tree_index]
    gap = min(row - previous_row, _NO_PREVIOUS_ROW) if previous_row >= 0 else _NO_PREVIOUS_ROW
    trees.row_gaps[get_buffer_slot(buffer, row), tree_index] = gap
    trees.leaf_heads[tree_index, leaf] = row


class TreeBuilder(Struct):
    """The feature values of the recent rows, and the buffers for building one tree from them."""

    label_buffer: LabelRingBuffer
    features: I32  # by column: its variable id
    column_indices: I32  # by variable, or -1
    feature_values: F32x2  # by column and slot
    random_state: int
    # Scratch buffers:
    slots: I32  # The slots of a node are contiguous, in sampling order.
    scratch: I32
    node_bounds: I32x2  # by node: its start and stop in `slots`
    priority_offsets: I32
    majority_values: I32  # by class: the code of its most frequent value
    minority_values: I32x2  # by slot: the value indices of its labels that are not majority values
    minority_counts: I32  # by slot
    sample_values: F32  # of the sample, in one column
    value_masks: I64  # by class value: the mask of the sampled rows that have it
    present_values: I64  # the class values whose masks are nonzero
    impure_masks: I64  # the masks that contain some of the sampled rows, but not all
    impure_mask_count: int
    # The best split so far:
    best_gain: float
    best_column: int
    best_low: float
    best_high: float

    def __init__(self, buffer: LabelRingBuffer, feature_ids: I32, seed: int) -> None:
        self.label_buffer = buffer
        self.features = feature_ids
        self.column_indices = np.full(buffer.schema.capacity, -1)
        self.column_indices[feature_ids] = np.arange(len(feature_ids))
        self.random_state = seed
        padded_capacity = buffer.capacity + 16  # The padding maps the columns to different cache sets.
        self.feature_values = np.empty((len(feature_ids), padded_capacity), np.float32)
        self.slots = np.empty(buffer.capacity, np.int32)
        self.scratch = np.empty(buffer.capacity, np.int32)
        self.minority_counts = np.empty(buffer.capacity, np.int32)
        self.majority_values = np.empty(buffer.labels.shape[1], np.int32)
        self.minority_values = np.empty(buffer.labels.shape, np.int32)
        self.node_bounds = np.empty((buffer.capacity, 2), np.int32)
        self.priority_offsets = np.empty(_PRIORITY_BUCKET_COUNT + 1, np.int32)
        self.sample_values = np.zeros(LANE_COUNT, np.float32)

    def allocate_value_masks(self, value_count: int) -> None:
        self.value_masks = np.zeros(value_count + 1, np.int64)
        self.present_values = np.zeros(value_count + 1, np.int64)
        self.impure_masks = np.zeros(value_count + 1, np.int64)


@kernel
def build_tree(builder: TreeBuilder, trees: DecisionTrees, tree_index: int, context: RowContext) -> None:
    """Rebuild the tree `tree_index` in breadth-first order."""
    bounds = builder.node_bounds
    bounds[0, 0] = 0
    bounds[0, 1] = _order_rows_by_priority(builder, context)
    min_row_count = _MIN_SPLIT_ROWS + bounds[0, 1] // 1024
    node_count = 1
    for node in range(len(bounds)):
        split = trees.nodes[tree_index, node]
        split["child"] = 0
        split["variable"] = 0
        split["low"] = 0
        split["high"] = 0
        trees.leaf_heads[tree_index, node] = -1
        if node >= node_count:
            continue
        slots = builder.slots[bounds[node, 0] : bounds[node, 1]]
        is_splittable = node_count + 2 <= len(bounds) and len(slots) >= min_row_count
        if is_splittable and _find_best_split(builder, trees, slots[:LANE_COUNT]):
            split["child"] = node_count
            split["variable"] = builder.features[builder.best_column]
            split["low"] = builder.best_low
            split["high"] = builder.best_high
            middle = bounds[node, 0] + _partition_slots(builder, slots)
            bounds[node_count, 0] = bounds[node, 0]
            bounds[node_count, 1] = middle
            bounds[node_count + 1, 0] = middle
            bounds[node_count + 1, 1] = bounds[node, 1]
            node_count += 2
    _assign_rows_to_leaves(builder, trees, tree_index, node_count)


@inline
def _order_rows_by_priority(builder: TreeBuilder, context: RowContext) -> int:
    """Counting-sort `builder.slots` by random priority buckets, and return the number of rows.

    Each bucket is about twice as large as the previous one. Rows with rare labels tend to come first.
    """
    buffer = builder.label_buffer
    oldest_row = get_oldest_row(buffer)
    offsets = builder.priority_offsets
    for class_index in range(len(builder.majority_values)):
        priors = context.priors[context.class_offsets[class_index] : context.class_offsets[class_index + 1]]
        builder.majority_values[class_index] = argmax(priors)
    for bucket in range(_PRIORITY_BUCKET_COUNT + 1):
        offsets[bucket] = 0
    for row in range(oldest_row, buffer.row_count):
        min_prior = _collect_minority_values(builder, get_buffer_slot(buffer, row), context)
        sampling_key = int(_draw_integer(builder, 1 << (_PRIORITY_BUCKET_COUNT - 1)) * math.sqrt(min_prior))
        bucket = get_bit_length(sampling_key)
        builder.scratch[row - oldest_row] = bucket
        offsets[bucket + 1] += 1
    for bucket in range(_PRIORITY_BUCKET_COUNT):
        offsets[bucket + 1] += offsets[bucket]
    for row in range(buffer.row_count - 1, oldest_row - 1, -1):
        bucket = builder.scratch[row - oldest_row]
        builder.slots[offsets[bucket]] = get_buffer_slot(buffer, row)
        offsets[bucket] += 1
    return buffer.row_count - oldest_row


@inline
def _collect_minority_values(builder: TreeBuilder, slot: int, context: RowContext) -> float:
    """Fill `builder.minority_values[slot]`, and return the smallest prior among those values."""
    labels = builder.label_buffer.labels[slot]
    minority_values = builder.minority_values[slot]
    count = 0
    for class_index in range(len(labels)):
        minority_values[count] = context.class_offsets[class_index] + labels[class_index]
        count += (labels[class_index] >= 0) & (labels[class_index] != builder.majority_values[class_index])
    builder.minority_counts[slot] = count
    min_prior = 1.0
    for i in range(count):
        min_prior = min(min_prior, context.priors[minority_values[i]])
    return min_prior


@kernel
def _find_best_split(builder: TreeBuilder, trees: DecisionTrees, sample: I32) -> bool:
    """Set the `best_*` fields of `builder` from the slots in `sample`, and return whether a split was found."""
    if not _build_label_masks(builder, sample):
        return False
    builder.best_gain = 0.0
    column_count = min(int(1.5 * math.sqrt(len(builder.features)) + 0.5), _MAX_SPLIT_COLUMNS)
    tried_count = 0
    for _ in range(3 * column_count):
        tried_count += _try_column_splits(builder, sample, _draw_column(builder, trees), 1)
        if tried_count >= column_count:
            break
    if builder.best_gain > 0 and len(sample) >= 2 * _MIN_SPLIT_ROWS:
        _try_column_splits(builder, sample, builder.best_column, min(len(sample) // 2, _REFINEMENT_SPLIT_TRIALS))
    return builder.best_gain > 0


@inline
def _draw_column(builder: TreeBuilder, trees: DecisionTrees) -> int:
    """Return a random column. Half of the draws take one from a top node of some tree, which favours useful ones."""
    if len(builder.node_bounds) > _UNIFORM_SAMPLING_MAX_ROWS and _draw_integer(builder, 2):
        tree_index = _draw_integer(builder, TREE_COUNT)
        node = _draw_integer(builder, _TOP_NODE_COUNT)
        column = builder.column_indices[trees.nodes[tree_index, node]["variable"]]
        if not is_leaf(trees, tree_index, node) and column >= 0:
            return column
    return _draw_integer(builder, len(builder.features))


@inline
def _build_label_masks(builder: TreeBuilder, sample: I32) -> bool:
    """Fill `builder.impure_masks` for the slots in `sample`, and return whether their labels differ at all."""
    masks = builder.value_masks
    present_count = 0
    for i in range(len(sample)):
        minority_values = builder.minority_values[sample[i]]
        for j in range(builder.minority_counts[sample[i]]):
            builder.present_values[present_count] = minority_values[j]
            present_count += masks[minority_values[j]] == 0
            masks[minority_values[j]] |= 1 << i
    count = 0
    for i in range(present_count):
        value_index = builder.present_values[i]
        builder.impure_masks[count] = masks[value_index]
        count += count_set_bits(masks[value_index]) < len(sample)
        masks[value_index] = 0
    builder.impure_mask_count = count
    return count > 0


@kernel
def _try_column_splits(builder: TreeBuilder, sample: I32, column: int, trial_count: int) -> bool:
    """Try `trial_count` splits on `column`, each between two rows of `sample`. Return whether the column varies.

    Uniform thresholds would rarely isolate the rows of a rare value, so its thresholds are drawn close to one of them.
    """
    sample_values = builder.sample_values
    column_values = builder.feature_values[column]
    for i in range(len(sample)):
        sample_values[i] = column_values[sample[i]]
    all_rows = -1 if len(sample) == LANE_COUNT else (1 << len(sample)) - 1
    for _ in range(trial_count):
        minority_rows = builder.impure_masks[_draw_integer(builder, builder.impure_mask_count)]
        range_fraction = min(1.0, _THRESHOLD_RANGE_FACTOR * count_set_bits(minority_rows) / len(sample))
        anchor = sample_values[_draw_row(builder, minority_rows if range_fraction < 1 else all_rows, len(sample))]
        other_rows = all_rows & ~mask_in_range(sample_values, anchor, anchor)
        if not other_rows:
            return False
        other = sample_values[_draw_row(builder, other_rows, len(sample))]
        low, high = _draw_split_interval(builder, anchor, other, range_fraction)
        inside_rows = all_rows & mask_in_range(sample_values, low, high)
        gain = _compute_gini_gain(builder.impure_masks[: builder.impure_mask_count], inside_rows, len(sample))
        if gain > builder.best_gain:
            builder.best_gain = gain
            builder.best_column = column
            builder.best_low = low
            builder.best_high = high
    return True


@inline
def _draw_row(builder: TreeBuilder, row_mask: int, sample_size: int) -> int:
    """Return the index of a random set bit of `row_mask`."""
    later_rows = row_mask & (-1 << _draw_integer(builder, sample_size))
    return count_trailing_zeros(later_rows if later_rows else row_mask)


@inline
def _draw_split_interval(builder: TreeBuilder, anchor: Any, other: Any, range_fraction: float) -> tuple[Any, Any]:
    """Return an interval that contains exactly one of `anchor` and `other`.

    It is a single sentinel, or all numbers up to a random threshold within `range_fraction` of the way to `other`.
    """
    lowest = np.float32(MIN_NUMERIC_VALUE)
    smaller = min(anchor, other)
    if smaller < lowest:
        sentinel = anchor if anchor < lowest else other
        return sentinel, sentinel
    if smaller == 0:  # Zero often means absence, so it is separated from all positive numbers.
        return lowest, smaller
    return lowest, np.float32(anchor + (other - anchor) * range_fraction * (_draw_integer(builder, 256) + 0.5) / 256)


@inline
def _compute_gini_gain(value_masks: I64, split_mask: int, row_count: int) -> float:
    """Return the reduction in Gini impurity, up to a constant factor, from splitting off the rows in `split_mask`.

    Every proper split has a small positive gain, because a second split below it may gain more.
    """
    split_size = count_set_bits(split_mask)
    if split_size == 0 or split_size == row_count:
        return 0.0
    squared_sum = 1
    for i in range(len(value_masks)):
        inside_count = count_set_bits(value_masks[i] & split_mask)
        excess = row_count * inside_count - split_size * count_set_bits(value_masks[i])
        squared_sum += excess * excess
    return squared_sum / (split_size * (row_count - split_size))


@inline
def _partition_slots(builder: TreeBuilder, slots: I32) -> int:
    """Stably move the `slots` within the interval of the best split to the front, and return their number."""
    values = builder.feature_values[builder.best_column]
    inside_count = 0
    outside_count = 0
    for i in range(len(slots)):
        slot = slots[i]
        is_outside = is_outside_interval(values[slot], builder.best_low, builder.best_high)
        slots[inside_count] = slot
        builder.scratch[outside_count] = slot
        inside_count += not is_outside
        outside_count += is_outside
    for i in range(outside_count):
        slots[inside_count + i] = builder.scratch[i]
    return inside_count


@inline
def _assign_rows_to_leaves(builder: TreeBuilder, trees: DecisionTrees, tree_index: int, node_count: int) -> None:
    buffer = builder.label_buffer
    trees.row_bucket_bits[tree_index] = get_bit_length(buffer.capacity // _ROW_BUCKET_COUNT)
    leaf_by_slot = builder.scratch
    for node in range(node_count):
        if is_leaf(trees, tree_index, node):
            for i in range(builder.node_bounds[node, 0], builder.node_bounds[node, 1]):
                leaf_by_slot[builder.slots[i]] = node
    for row in range(get_oldest_row(buffer), buffer.row_count):
        append_to_leaf(trees, tree_index, leaf_by_slot[get_buffer_slot(buffer, row)], buffer, row)


@inline
def _draw_integer(builder: TreeBuilder, bound: int) -> int:
    """Return a random integer in `range(bound)`, from Knuth's linear congruential generator."""
    builder.random_state = builder.random_state * 6364136223846793005 + 1442695040888963407
    return (builder.random_state >> 33 & 0x7FFFFFFF) * bound >> 31
