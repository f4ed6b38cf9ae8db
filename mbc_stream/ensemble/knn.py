"""A k-nearest-neighbors scorer over the newest rows of the window.

The similarity of two quantized rows is that of Bray and Curtis (1957): the sum of their elementwise minima, relative to
the sum of their L1 norms, over the dimensions that the query has. It ranks dense rows much like the Manhattan distance,
and bags of words like the Jaccard index. Its cost is proportional to the number of nonzero dimensions of the query.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..native import (
    F32,
    F64,
    I32,
    I64,
    U8,
    Entries,
    F64x2,
    Struct,
    U8x2,
    entry_point,
    inline,
    kernel,
    require,
    unchecked,
)
from ..native.simd import (
    LANE_COUNT,
    allocate_aligned,
    compute_lane_maxima,
    count_set_bits,
    count_trailing_zeros,
    exp_in_place,
    log_in_place,
    mask_greater_equal,
    sum_minima,
)
from ..preprocessing.sample import Sample
from ..preprocessing.schema import Schema
from ..preprocessing.sliding_window import SlidingWindow, get_row, get_row_weight
from ..preprocessing.training_data import SchemaDelta, TrainingData
from ..serialization.fields import field
from ..serialization.state_reader import StateReader
from .base import BaseScorer, RowContext, get_row_entries, get_row_features
from .candidates import KNN_VOTER, add_vote
from .feature_quantizer import MAX_DIMENSIONS, FeatureQuantizer, QuantizedRow, quantize_row
from .label_buffer import (
    MAX_BUFFER_ROWS,
    RECENCY_BITS,
    LabelRingBuffer,
    append_labels,
    count_excluded_rows,
    needs_larger_buffer,
    rewind_buffer,
)

NEIGHBOR_COUNT = 16
NARROW_KERNEL_SCORE = 0
WIDE_KERNEL_SCORE = 1
_SATURATED_QUERY = np.full(MAX_DIMENSIONS, 255, np.uint8)


class NeighborIndex(Struct):
    """The quantized newest rows of the window, laid out for an exhaustive SIMD search."""

    query: QuantizedRow
    label_buffer: LabelRingBuffer
    blocks: U8x2  # by block of LANE_COUNT slots: their bytes of the first dimension, then of the second, and so on
    l1_norms: F32  # by slot: the sum of its bytes
    # The result of the last search:
    neighbor_count: int
    neighbor_slots: I64  # nearest first
    distances: F64  # by neighbor: rescaled from 0 for the nearest to 1 for the farthest
    # Scratch buffers:
    sort_keys: I32  # by slot: its similarity in the high bits and its recency in the low bits, so all keys differ
    recency_ranks: I32  # range(capacity), repeated
    candidate_keys: I32
    saturated_query: U8
    missing_l1_norms: I32  # by lane: a stored row's L1 norm over the dimensions that the query lacks
    observed_l1_norms: F32  # by slot: its L1 norm over the other dimensions

    def __init__(self, quantizer: FeatureQuantizer, schema: Schema, window: SlidingWindow) -> None:
        self.query = QuantizedRow(quantizer)
        self.label_buffer = LabelRingBuffer(schema, window)
        capacity = self.label_buffer.capacity
        block_count = math.ceil(capacity / LANE_COUNT)
        block_size = LANE_COUNT * quantizer.dimension_counts.sum()
        self.blocks = allocate_aligned(block_count * block_size, np.uint8).reshape(block_count, block_size)
        self.l1_norms = allocate_aligned(block_count * LANE_COUNT, np.float32)
        self.neighbor_slots = np.empty(NEIGHBOR_COUNT + 1, np.int64)
        self.distances = np.empty(NEIGHBOR_COUNT + 1)
        self.sort_keys = allocate_aligned((block_count + 1) * LANE_COUNT, np.int32)
        self.candidate_keys = allocate_aligned((block_count + 1) * LANE_COUNT, np.int32)
        self.recency_ranks = _build_recency_ranks(capacity)
        self.saturated_query = _SATURATED_QUERY
        self.missing_l1_norms = np.empty(LANE_COUNT, np.int32)
        self.observed_l1_norms = np.empty(block_count * LANE_COUNT, np.float32)
        if window.row_count and len(schema.class_ids):
            _load_window_rows(self)


class KNNScorer(BaseScorer):
    """Each score is the log of the votes for a class value, divided by its prior.

    The narrow kernel weights mostly the few nearest neighbors, and the wide kernel all of them.
    """

    name = "similar rows"
    initial_weights = (0.2, 0.2)
    is_expensive = True
    redundancy = 0.15
    voter_index = KNN_VOTER

    index: NeighborIndex
    neighbor_weights: F64 = field(NEIGHBOR_COUNT)  # by rank

    def __init__(self, training_data: TrainingData) -> None:
        super().__init__(training_data)
        self.quantizer = FeatureQuantizer()
        self.grow_fields()

    @staticmethod
    @kernel
    def score(scorer: KNNScorer, context: RowContext, scores: F64x2) -> None:
        quantize_row(scorer.index.query, get_row_features(context))
        find_neighbors(scorer.index)
        for value_index in range(len(context.priors)):
            scores[NARROW_KERNEL_SCORE, value_index] = 0.5 * context.priors[value_index]
            scores[WIDE_KERNEL_SCORE, value_index] = context.priors[value_index]
        _add_neighbor_votes(scorer, context, scores)
        for value_index in range(len(context.priors)):
            inverse_prior = 1 / context.priors[value_index]
            scores[NARROW_KERNEL_SCORE, value_index] *= inverse_prior
            scores[WIDE_KERNEL_SCORE, value_index] *= inverse_prior
        log_in_place(scores[NARROW_KERNEL_SCORE])
        log_in_place(scores[WIDE_KERNEL_SCORE])

    @staticmethod
    @inline
    def learn(scorer: KNNScorer, context: RowContext, is_relabel: bool) -> None:
        if not is_relabel:
            insert_row(scorer.index, get_row_entries(context), context.row_weight)
            context.needs_resize |= needs_larger_buffer(scorer.index.label_buffer)

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        if delta.is_resized:
            self.quantizer.grow_fields(variables=self.training_data.schema.capacity)
        if delta.reset:
            self.quantizer.feature_weights[delta.reset] = 0
        is_stale = delta.is_resized or delta.has_new_class or delta.reset
        if is_stale or self.index.label_buffer.has_stale_exclusion_limit:
            self._build_index()

    def ensure_capacity(self) -> None:
        if needs_larger_buffer(self.index.label_buffer):
            self._build_index()

    def relabel_row(self, row: int) -> None:
        self.index.label_buffer.reload_labels(row)

    def refit(self, sample: Sample) -> None:
        self.quantizer.fit(sample)
        self._build_index()

    def get_state(self) -> dict[str, Any]:
        return self.quantizer.get_state()

    def set_state(self, reader: StateReader) -> None:
        self.quantizer.set_state(reader)
        self._build_index()

    def _build_index(self) -> None:
        self.index = NeighborIndex(self.quantizer, self.training_data.schema, self.training_data.window)


@kernel
def insert_row(index: NeighborIndex, entries: Entries, row_weight: float) -> None:
    """Store `index.query` with the labels in `entries`, overwriting the oldest row."""
    query = index.query
    slot = index.label_buffer.next_slot
    lane = index.blocks[slot // LANE_COUNT][slot % LANE_COUNT :]
    if index.l1_norms[slot]:
        for dimension in range(index.blocks.shape[1] // LANE_COUNT):
            lane[dimension * LANE_COUNT] = 0
    for i in range(query.nonzero_count):
        lane[query.offsets[i]] = query.values[i]
    l1_norm = query.l1_norm
    for i in range(query.missing_count):
        lane[query.missing_offsets[i]] = query.imputed_values[i]
        l1_norm += query.imputed_values[i]
    index.l1_norms[slot] = l1_norm
    append_labels(index.label_buffer, entries, row_weight)


@kernel
def find_neighbors(index: NeighborIndex) -> None:
    """Find the rows that are nearest to `index.query`. Ties go to the more recent row."""
    stored_count = min(index.label_buffer.row_count, index.label_buffer.capacity)
    newest_slot = (index.label_buffer.row_count - 1) % index.label_buffer.capacity
    block_count = (stored_count + LANE_COUNT - 1) // LANE_COUNT
    _compute_similarities(index, block_count, newest_slot)
    _mask_excluded_slots(index, block_count, stored_count, newest_slot)
    _rank_candidates(index, _gather_candidates(index, block_count), newest_slot)


@functools.lru_cache(16)
def _build_recency_ranks(capacity: int) -> I32:
    return np.arange(2 * capacity + LANE_COUNT, dtype=np.int32) % np.int32(capacity)


@entry_point
def _load_window_rows(index: NeighborIndex) -> None:
    buffer = index.label_buffer
    window = buffer.window
    rewind_buffer(buffer)
    while buffer.row_count < window.row_count:
        entries = get_row(window, buffer.row_count)
        quantize_row(index.query, entries)
        insert_row(index, entries, get_row_weight(window, buffer.row_count))


@inline
def _compute_similarities(index: NeighborIndex, block_count: int, newest_slot: int) -> None:
    """Fill `index.sort_keys` for the first `block_count` blocks."""
    query = index.query
    offsets = query.offsets[: query.nonzero_count]
    for block in range(block_count):
        sum_minima(index.blocks[block], offsets, query.values, index.sort_keys[block * LANE_COUNT :])
    l1_norms = index.l1_norms
    if query.missing_count:
        _subtract_missing_dimensions(index, block_count)
        l1_norms = index.observed_l1_norms
    recency_ranks = index.recency_ranks[index.label_buffer.capacity - 1 - newest_slot :]
    _build_sort_keys(
        index.sort_keys[: block_count * LANE_COUNT], l1_norms, np.float32(query.l1_norm + 1), recency_ranks
    )


@unchecked
def _build_sort_keys(keys: I32, l1_norms: F32, query_norm: Any, recency_ranks: I32) -> None:
    require(len(keys) <= min(len(l1_norms), len(recency_ranks)))  # the bounds check for the whole loop
    for slot in range(len(keys)):
        overlap = np.float32(keys[slot]) + np.float32(0.5)
        similarity = overlap * np.float32(1 << (31 - RECENCY_BITS)) / (l1_norms[slot] + query_norm)
        keys[slot] = np.int32(similarity) << RECENCY_BITS | recency_ranks[slot]


@kernel
def _subtract_missing_dimensions(index: NeighborIndex, block_count: int) -> None:
    offsets = index.query.missing_offsets[: index.query.missing_count]
    for block in range(block_count):
        sum_minima(index.blocks[block], offsets, index.saturated_query, index.missing_l1_norms)
        l1_norms = index.l1_norms[block * LANE_COUNT :]
        observed_l1_norms = index.observed_l1_norms[block * LANE_COUNT :]
        for lane in range(LANE_COUNT):
            observed_l1_norms[lane] = l1_norms[lane] - np.float32(index.missing_l1_norms[lane])


@inline
def _mask_excluded_slots(index: NeighborIndex, block_count: int, stored_count: int, newest_slot: int) -> None:
    """Set the key to -1 for empty slots, the newest rows, and rows that a window of very wide rows has evicted."""
    keys = index.sort_keys
    buffer = index.label_buffer
    for slot in range(stored_count, block_count * LANE_COUNT):
        keys[slot] = -1
    for age in range(count_excluded_rows(buffer)):
        keys[newest_slot - age if age <= newest_slot else newest_slot - age + buffer.capacity] = -1
    for row in range(buffer.row_count - stored_count, buffer.window.oldest_row):
        keys[row % buffer.capacity] = -1


@inline
def _gather_candidates(index: NeighborIndex, block_count: int) -> int:
    """Copy the largest keys, and a few more, to `index.candidate_keys`. Return their number."""
    keys = index.sort_keys
    candidates = index.candidate_keys
    threshold = _estimate_key_threshold(keys, block_count, candidates)
    count = 0
    for block in range(block_count):
        bits = mask_greater_equal(keys, block * LANE_COUNT, threshold)
        # A block rarely has more than two. Always copying two is cheaper than a mispredicted branch.
        for i in range(count, count + max(2, count_set_bits(bits))):
            candidates[i] = keys[block * LANE_COUNT + count_trailing_zeros(bits | (-1 << (LANE_COUNT - 1)))]
            count += bits != 0
            bits &= bits - 1
    for i in range(count, count + LANE_COUNT):
        candidates[i] = -1
    return count


@inline
def _estimate_key_threshold(keys: I32, block_count: int, maxima: I32) -> int:
    """Return a threshold that at least `NEIGHBOR_COUNT` keys reach, and few more.

    It is the key of that rank among the maxima of the lanes.
    """
    compute_lane_maxima(keys, block_count, maxima)
    threshold = 0
    for lane in range(LANE_COUNT):
        is_reached = count_set_bits(mask_greater_equal(maxima, 0, maxima[lane])) >= NEIGHBOR_COUNT
        threshold = max(threshold, maxima[lane] * is_reached)
    return threshold


@inline
def _rank_candidates(index: NeighborIndex, count: int, newest_slot: int) -> None:
    """Sort the first `count` candidate keys by counting the larger ones, and store the nearest as the result."""
    candidates = index.candidate_keys
    for i in range(count):
        rank = -1
        for start in range(0, count, LANE_COUNT):
            rank += count_set_bits(mask_greater_equal(candidates, start, candidates[i]))
        rank = min(rank, NEIGHBOR_COUNT)  # All lower ranks go to a spare last element.
        slot = newest_slot + 1 + (candidates[i] & (MAX_BUFFER_ROWS - 1))
        index.neighbor_slots[rank] = slot - index.label_buffer.capacity * (slot >= index.label_buffer.capacity)
        index.distances[rank] = candidates[i] >> RECENCY_BITS
    neighbor_count = min(count, NEIGHBOR_COUNT)
    max_similarity = index.distances[0]
    min_similarity = index.distances[max(neighbor_count - 1, 0)]
    similarity_range = max_similarity - min_similarity + 1
    for rank in range(neighbor_count):
        index.distances[rank] = (max_similarity - index.distances[rank] + rank / neighbor_count) / similarity_range
    index.neighbor_count = neighbor_count


@inline
def _add_neighbor_votes(scorer: KNNScorer, context: RowContext, scores: F64x2) -> None:
    index = scorer.index
    kernel_weights = scorer.neighbor_weights[: index.neighbor_count]
    for rank in range(len(kernel_weights)):
        kernel_weights[rank] = -1.5 * index.distances[rank]
    exp_in_place(kernel_weights)
    for rank in range(len(kernel_weights)):
        slot = index.neighbor_slots[rank]
        wide_vote = index.label_buffer.row_weights[slot] * kernel_weights[rank]
        narrow_vote = wide_vote * kernel_weights[rank] ** 3
        labels = index.label_buffer.labels[slot]
        add_vote(context.candidates, KNN_VOTER, labels, index.label_buffer.label_hashes[slot], wide_vote)
        for class_index in range(len(labels)):
            if labels[class_index] >= 0:
                value_index = context.class_offsets[class_index] + labels[class_index]
                scores[NARROW_KERNEL_SCORE, value_index] += narrow_vote
                scores[WIDE_KERNEL_SCORE, value_index] += wide_vote
