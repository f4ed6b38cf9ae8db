"""A linear model on a row's hashed tokens: words, character n-grams, high-cardinality categories, days and hours.

The weights are kept independently of the window, so a category that recurs after months is still known. Each token has
one AdaGrad step size for all class values. The table grows up to a memory budget, and then evicts the rarest tokens.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..native import F32, F64, I32, I64, F32x2, F64x2, Mask, entry_point, inline, kernel
from ..native.simd import exp_in_place
from ..preprocessing.schema import IS_HASH_ONLY
from ..preprocessing.tokenizer import TokenBuffer
from ..preprocessing.training_data import SchemaDelta
from ..serialization.fields import field
from ..serialization.state_reader import StateReader
from .base import Attribution, BaseScorer, RowContext, add_scaled, append_new_columns, round_up_to_block

MEMORY_BUDGET_BYTES = 32 << 20
LEARNING_RATE = 0.8
_BYTES_PER_TOKEN = 40  # excluding its weights
_INITIAL_CAPACITY = 512
_COPY_CHUNK_SLOTS = 4096
_TTL_WINDOWS = 3  # the lifetime of a token that occurred once, in a column whose values do not recur
_IMPORTANCE_DECAY_RATE = 0.999
_IMPORTANCE_INTERVAL_ROWS = 8
_INITIAL_SQUARED_GRADIENT = 0.1
# A step mixes two errors. That of this scorer alone keeps it accurate by itself, and that of the whole model keeps it
# from duplicating the other components.
_STANDALONE_ERROR_WEIGHT = 0.5


class HashedLinearScorer(BaseScorer):
    """The weight matrix has a slot for each token and a column for each class value, in order of arrival."""

    name = "tokens"
    initial_weights = (0.7,)

    used_slot_count: int
    token_hashes: I64  # by slot
    variable_ids: I32  # by slot: the feature that the token came from
    occurrence_counts: F32  # by slot. Each eviction of rare tokens decays them, so that old tokens can be evicted too.
    last_seen_rows: I64  # by slot
    squared_gradients: F32  # by slot: AdaGrad's sum
    weights: F32x2  # by slot and column
    value_columns: I64  # by class value
    hash_table: I32  # by bucket: a slot, or -1
    # Decayed sums of the absolute log-odds due to each variable's values without a code, and of their rows:
    importance_sums: F64 = field("variables", key="evidence", low=0, high=1e100)
    decayed_row_count: float = field(key="rows", low=0, high=1e6)
    # For the current row:
    token_slots: I32  # by token, or -1 if it is unknown
    scores: F32 = field("columns")
    errors: F32 = field("columns")
    odds: F64  # by class value: its unnormalized probability according to this scorer alone

    @staticmethod
    @kernel
    def score(scorer: HashedLinearScorer, context: RowContext, scores: F64x2) -> None:
        tokens = context.training_data.input_pipeline.extractor.tokens
        column_scores = scorer.scores
        for column in range(len(column_scores)):
            column_scores[column] = 0
        for i in range(tokens.count):
            scorer.token_slots[i] = scorer.hash_table[_find_bucket(scorer, tokens.hashes[i])]
        for i in range(tokens.count):
            if scorer.token_slots[i] >= 0:
                add_scaled(column_scores, scorer.weights[scorer.token_slots[i]], tokens.weights[i])
        for value_index in range(len(scorer.value_columns)):
            scores[0, value_index] = column_scores[scorer.value_columns[value_index]]

    @staticmethod
    @kernel
    def learn(scorer: HashedLinearScorer, context: RowContext, is_relabel: bool) -> None:
        tokens = context.training_data.input_pipeline.extractor.tokens
        if tokens.count == 0:
            return
        _accumulate_importance(scorer, context, tokens)
        squared_error = _compute_errors(scorer, context)
        for i in range(tokens.count):
            slot = scorer.token_slots[i]
            if slot < 0:
                slot = _insert_token(scorer, tokens.hashes[i], tokens.variable_ids[i])
            if slot >= 0:
                weight = tokens.weights[i]
                scorer.occurrence_counts[slot] += not is_relabel
                scorer.last_seen_rows[slot] = context.training_data.window.row_count
                scorer.squared_gradients[slot] += squared_error * weight * weight
                step = LEARNING_RATE * weight / math.sqrt(scorer.squared_gradients[slot] + _INITIAL_SQUARED_GRADIENT)
                add_scaled(scorer.weights[slot], scorer.errors, np.float32(step))
        context.needs_resize |= _is_nearly_full(scorer)

    @staticmethod
    @inline
    def explain(scorer: HashedLinearScorer, context: RowContext, attribution: Attribution, weights: F64) -> None:
        tokens = context.training_data.input_pipeline.extractor.tokens
        target_column = scorer.value_columns[attribution.target_value]
        alternative_column = scorer.value_columns[attribution.alternative_value]
        for i in range(tokens.count):
            slot = scorer.token_slots[i]
            if slot >= 0:
                slope = scorer.weights[slot, target_column] - scorer.weights[slot, alternative_column]
                attribution.contributions[attribution.token_contributors[i]] += weights[0] * slope * tokens.weights[i]

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        if delta.is_resized:
            self.grow_fields(variables=self.training_data.schema.capacity)
        if delta.has_new_class_value:
            self._add_value_columns(delta.is_old_value)
        if delta.is_eviction and self.used_slot_count:
            self._evict_expired_tokens(delta.removed)
        max_row_tokens = len(self.training_data.input_pipeline.extractor.tokens.hashes)
        if len(self.token_slots) != max_row_tokens:
            self.token_slots = np.zeros(max_row_tokens, np.int32)
            self.ensure_capacity()

    def ensure_capacity(self) -> None:
        if len(self.token_slots) and _is_nearly_full(self):
            self._retain_most_frequent(max(_INITIAL_CAPACITY, 4 * len(self.token_hashes)))

    def permute_values(self, sources: I64) -> None:
        self.value_columns = self.value_columns[sources]

    def restart_values(self, value_indices: slice, weight_scale: float) -> None:
        self.weights[: self.used_slot_count, self.value_columns[value_indices]] *= weight_scale
        self.squared_gradients[:] = 0  # A token has one step size for all classes.

    def get_extra_importances(self) -> F64:
        return self.importance_sums / max(self.decayed_row_count, 1)

    def get_state(self) -> dict[str, Any]:
        used = slice(self.used_slot_count)
        return super().get_state() | {
            "capacity": len(self.token_hashes),
            "keys": self.token_hashes[used],
            "variables": self.variable_ids[used],
            "counts": self.occurrence_counts[used],
            "last_rows": self.last_seen_rows[used],
            "squares": self.squared_gradients[used],
            "weights": self.weights[used, self.value_columns],
        }

    def set_state(self, reader: StateReader) -> None:
        schema = self.training_data.schema
        self.load_fields(reader)
        token_hashes = reader.read_int_array("keys", [None], -(2**63), 2**63 - 1)
        count = len(token_hashes)
        min_capacity = max(count, 1) if len(self.token_slots) else count
        self._allocate_table(reader.read_int("capacity", min_capacity, self._compute_max_capacity()))
        self.used_slot_count = count
        self.token_hashes[:count] = token_hashes
        self.variable_ids[:count] = reader.read_int_array("variables", [count], high=len(schema.names) - 1)
        self.occurrence_counts[:count] = reader.read_float_array("counts", [count], 0, 1e30)
        row_count = self.training_data.window.row_count
        self.last_seen_rows[:count] = reader.read_int_array("last_rows", [count], high=row_count)
        self.squared_gradients[:count] = reader.read_float_array("squares", [count], 0, np.inf)
        weights = reader.read_float_array("weights", [count, len(self.value_columns)], -1e12, 1e12)
        self.weights[:count, self.value_columns] = weights
        _rebuild_hash_table(self)

    def _add_value_columns(self, is_old_value: Mask) -> None:
        self.value_columns = append_new_columns(self.value_columns, is_old_value)
        self.odds = np.zeros(len(self.value_columns))
        column_count = round_up_to_block(len(self.value_columns))
        if column_count > len(self.scores):
            self.grow_fields(columns=column_count)
            self._retain_most_frequent(len(self.token_hashes))

    def _compute_max_capacity(self) -> int:
        return max(16, MEMORY_BUDGET_BYTES // (self.scores.nbytes + _BYTES_PER_TOKEN))

    def _evict_expired_tokens(self, removed_ids: list[int]) -> None:
        """Evict the tokens of the variables `removed_ids`, and the old tokens of columns that hold unique ids."""
        schema = self.training_data.schema
        window = self.training_data.window
        variable_ids = self.variable_ids[: self.used_slot_count]
        has_recurred = self.occurrence_counts[: self.used_slot_count] > 1
        token_counts = np.bincount(variable_ids, minlength=schema.capacity)
        recurrence_rates = np.bincount(variable_ids, has_recurred, schema.capacity) / np.maximum(token_counts, 1)
        is_id_column = (schema.column_flags & IS_HASH_ONLY > 0) & (recurrence_rates < 0.01)
        is_expired = self.last_seen_rows[: self.used_slot_count] < window.row_count - _TTL_WINDOWS * window.capacity
        is_evicted = np.isin(variable_ids, removed_ids) | (is_id_column[variable_ids] & is_expired & ~has_recurred)
        self.importance_sums[removed_ids] = 0
        if is_evicted.any():
            self._retain_tokens(~is_evicted, len(self.token_hashes))

    def _retain_most_frequent(self, capacity: int) -> None:
        """Resize the table to `capacity`. At the memory budget, evict the rarest tokens until a third of it is free."""
        capacity = min(capacity, self._compute_max_capacity())
        is_retained = np.ones(self.used_slot_count, bool)
        excess_count = self.used_slot_count - 2 * capacity // 3
        if excess_count > 0 and capacity == self._compute_max_capacity():
            used = slice(self.used_slot_count)
            eviction_order = np.lexsort((self.last_seen_rows[used], self.occurrence_counts[used]))
            is_retained[eviction_order[:excess_count]] = False
            self.occurrence_counts *= 0.9
        self._retain_tokens(is_retained, capacity)

    def _retain_tokens(self, is_retained: Mask, capacity: int) -> None:
        """Move the tokens whose slots are true in `is_retained` to a new table with `capacity` slots."""
        retained_slots = np.flatnonzero(is_retained)
        old_arrays = self._get_token_arrays()
        old_weights = self.weights
        self._allocate_table(capacity)
        self.used_slot_count = len(retained_slots)
        for new_array, old_array in zip(self._get_token_arrays(), old_arrays, strict=True):
            new_array[: self.used_slot_count] = old_array[retained_slots]
        for start in range(0, len(retained_slots), _COPY_CHUNK_SLOTS):  # Chunks avoid a third copy of the weights.
            chunk = retained_slots[start : start + _COPY_CHUNK_SLOTS]
            self.weights[start : start + len(chunk), : old_weights.shape[1]] = old_weights[chunk]
        _rebuild_hash_table(self)

    def _get_token_arrays(self) -> list[Any]:
        return [
            self.token_hashes,
            self.variable_ids,
            self.occurrence_counts,
            self.last_seen_rows,
            self.squared_gradients,
        ]

    def _allocate_table(self, capacity: int) -> None:
        self.token_hashes = np.zeros(capacity, np.int64)
        self.variable_ids = np.zeros(capacity, np.int32)
        self.occurrence_counts = np.zeros(capacity, np.float32)
        self.last_seen_rows = np.zeros(capacity, np.int64)
        self.squared_gradients = np.zeros(capacity, np.float32)
        self.weights = np.zeros((capacity, len(self.scores)), np.float32)
        self.hash_table = np.full(1 << (2 * capacity).bit_length(), -1, np.int32)


@inline
def _is_nearly_full(scorer: HashedLinearScorer) -> bool:
    return 8 * scorer.used_slot_count >= 7 * len(scorer.token_hashes)


@kernel
def _find_bucket(scorer: HashedLinearScorer, token_hash: int) -> int:
    """Return the bucket that holds `token_hash`, or the empty one for it. The load factor never exceeds one half."""
    mask = len(scorer.hash_table) - 1
    bucket = (token_hash * 0x2545F4914F6CDD1D >> 32) & mask
    while scorer.hash_table[bucket] >= 0 and scorer.token_hashes[scorer.hash_table[bucket]] != token_hash:
        bucket = (bucket + 1) & mask
    return bucket


@entry_point
def _rebuild_hash_table(scorer: HashedLinearScorer) -> None:
    for slot in range(scorer.used_slot_count):
        scorer.hash_table[_find_bucket(scorer, scorer.token_hashes[slot])] = slot


@kernel
def _insert_token(scorer: HashedLinearScorer, token_hash: int, variable_id: int) -> int:
    """Return the slot of a token that was unknown when its row was scored, or -1 if the table is full."""
    bucket = _find_bucket(scorer, token_hash)
    if scorer.hash_table[bucket] < 0 and scorer.used_slot_count < len(scorer.token_hashes):
        scorer.hash_table[bucket] = scorer.used_slot_count
        scorer.token_hashes[scorer.used_slot_count] = token_hash
        scorer.variable_ids[scorer.used_slot_count] = variable_id
        scorer.used_slot_count += 1
    return scorer.hash_table[bucket]


@kernel
def _compute_errors(scorer: HashedLinearScorer, context: RowContext) -> float:
    """Fill `scorer.errors`, and return their sum of squares divided by the number of classes."""
    odds = scorer.odds
    _compute_odds(scorer, context)
    squared_error = 0.0
    for class_index in range(len(context.labels)):
        start = context.class_offsets[class_index]
        stop = context.class_offsets[class_index + 1]
        total = 0.0
        for value_index in range(start, stop):
            total += odds[value_index]
        weight = context.row_weight * (context.labels[class_index] >= 0)
        for value_index in range(start, stop):
            is_label = value_index - start == context.labels[class_index]
            standalone_error = weight * (is_label - odds[value_index] / total)
            model_error = context.errors[value_index]
            error = _STANDALONE_ERROR_WEIGHT * standalone_error + (1 - _STANDALONE_ERROR_WEIGHT) * model_error
            scorer.errors[scorer.value_columns[value_index]] = error
            squared_error += error * error
    return squared_error / len(context.labels)


@inline
def _compute_odds(scorer: HashedLinearScorer, context: RowContext) -> None:
    """Set `scorer.odds` to `prior * exp(score)`, so that a row without known tokens gets the priors."""
    odds = scorer.odds
    for value_index in range(len(odds)):
        odds[value_index] = max(-300.0, min(scorer.scores[scorer.value_columns[value_index]], 300.0))
    exp_in_place(odds)
    for value_index in range(len(odds)):
        odds[value_index] *= context.priors[value_index]


@kernel
def _accumulate_importance(scorer: HashedLinearScorer, context: RowContext, tokens: TokenBuffer) -> None:
    """On sampled rows, add each feature's absolute log-odds between the label and its most probable alternative."""
    if context.training_data.window.row_count % _IMPORTANCE_INTERVAL_ROWS:
        return
    staged_entries = context.training_data.input_pipeline.parser.staged_entries
    scorer.decayed_row_count = _IMPORTANCE_DECAY_RATE * scorer.decayed_row_count + 1
    for variable_id in range(len(scorer.importance_sums)):
        scorer.importance_sums[variable_id] *= _IMPORTANCE_DECAY_RATE
    for class_index in range(len(context.labels)):
        if context.labels[class_index] < 0:
            continue
        label_value = context.class_offsets[class_index] + context.labels[class_index]
        alternative_value = label_value
        for value_index in range(context.class_offsets[class_index], context.class_offsets[class_index + 1]):
            if context.errors[value_index] < context.errors[alternative_value]:
                alternative_value = value_index
        label_column = scorer.value_columns[label_value]
        alternative_column = scorer.value_columns[alternative_value]
        log_odds = 0.0
        for i in range(tokens.count):  # The tokens of a feature are consecutive.
            variable_id = tokens.variable_ids[i]
            if scorer.token_slots[i] >= 0 and staged_entries[variable_id]["code"] < 0:
                weights = scorer.weights[scorer.token_slots[i]]
                log_odds += tokens.weights[i] * (weights[label_column] - weights[alternative_column])
            if i + 1 == tokens.count or tokens.variable_ids[i + 1] != variable_id:
                scorer.importance_sums[variable_id] += abs(log_odds)
                log_odds = 0.0
