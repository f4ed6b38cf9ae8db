"""A ring buffer of the labels of the newest rows, for the scorers in which similar rows vote."""

from __future__ import annotations

import numpy as np

from ..native import F64, I32, I64, Entries, I16x2, Struct, entry_point, inline, kernel
from ..preprocessing.schema import Schema
from ..preprocessing.sliding_window import SlidingWindow, get_row

RECENCY_BITS = 12
MAX_BUFFER_ROWS = 1 << RECENCY_BITS
# The newest rows do not vote. They would mostly repeat the last labels, which are unavailable when labels are delayed.
EXCLUDED_RECENT_ROWS = 64
_CAPACITIES = (64, 128, 512, 2048, MAX_BUFFER_ROWS)


class LabelRingBuffer(Struct):
    """Stores row `r` in slot `r % capacity`.

    The capacity is small while the model has few rows. The owner must replace the buffer as soon as
    `needs_larger_buffer` is true.
    """

    schema: Schema
    window: SlidingWindow
    capacity: int
    max_capacity: int
    row_count: int
    next_slot: int
    excluded_recent_rows: int
    labels: I16x2  # by slot and class: a code, or -1
    label_hashes: I64  # by slot: the hash of its labels, or 0 if one is missing
    row_weights: F64  # by slot

    def __init__(self, schema: Schema, window: SlidingWindow) -> None:
        self.schema = schema
        self.window = window
        self.excluded_recent_rows = get_exclusion_limit(schema)
        self.max_capacity = min(window.capacity, MAX_BUFFER_ROWS)
        sufficient_capacity = next((size for size in _CAPACITIES if size > window.row_count), MAX_BUFFER_ROWS)
        self.capacity = min(self.max_capacity, sufficient_capacity)
        self.row_count = window.row_count
        self.next_slot = window.row_count % self.capacity
        self.labels = np.empty((self.capacity, len(schema.class_ids)), np.int16)
        self.label_hashes = np.empty(self.capacity, np.int64)
        self.row_weights = np.empty(self.capacity)

    @property
    def has_stale_exclusion_limit(self) -> bool:
        return self.excluded_recent_rows != get_exclusion_limit(self.schema)

    def reload_labels(self, row: int) -> None:
        """Copy the labels of `row` from the window again, if the buffer still holds that row."""
        if row >= get_oldest_row(self):
            _reload_labels(self, row)


def get_exclusion_limit(schema: Schema) -> int:
    """Return how many of the newest rows must not vote. With lag features it is 0, because labels are not delayed."""
    has_lag_features = not schema.lag_feature_id_by_class.keys().isdisjoint(schema.class_id_by_name.keys())
    return 0 if has_lag_features else EXCLUDED_RECENT_ROWS


@inline
def needs_larger_buffer(buffer: LabelRingBuffer) -> bool:
    return buffer.row_count >= buffer.capacity and buffer.capacity < buffer.max_capacity


@inline
def get_oldest_row(buffer: LabelRingBuffer) -> int:
    return max(buffer.window.oldest_row, buffer.row_count - buffer.capacity)


@inline
def get_buffer_slot(buffer: LabelRingBuffer, row: int) -> int:
    """Return `row % buffer.capacity` without a division. `row` must be in the buffer."""
    slot = buffer.next_slot - (buffer.row_count - row)
    return slot + buffer.capacity * (slot < 0)


@inline
def rewind_buffer(buffer: LabelRingBuffer) -> None:
    """Move the write cursor back to the oldest row, so that all rows can be appended from the window."""
    buffer.row_count = get_oldest_row(buffer)
    buffer.next_slot = buffer.row_count % buffer.capacity


@inline
def count_excluded_rows(buffer: LabelRingBuffer) -> int:
    return min(buffer.excluded_recent_rows, min(buffer.row_count, buffer.capacity) // 10)


@kernel
def append_labels(buffer: LabelRingBuffer, entries: Entries, row_weight: float) -> None:
    """Store the labels in `entries` as the next row, overwriting the oldest one."""
    _read_labels(buffer, entries, buffer.next_slot)
    buffer.row_weights[buffer.next_slot] = row_weight
    buffer.row_count += 1
    buffer.next_slot = buffer.row_count % buffer.capacity


@inline
def hash_labels(labels: I32) -> int:
    """Return a hash of the label vector `labels`, or 0 if a label is missing."""
    label_hash = 1
    sign_bits = 0
    for class_index in range(len(labels)):
        label_hash = (label_hash ^ (label_hash >> 29) ^ labels[class_index]) * 0x2545F4914F6CDD1D + 1
        sign_bits |= labels[class_index]
    return label_hash if sign_bits >= 0 else 0


@entry_point
def _reload_labels(buffer: LabelRingBuffer, row: int) -> None:
    _read_labels(buffer, get_row(buffer.window, row), get_buffer_slot(buffer, row))


@kernel
def _read_labels(buffer: LabelRingBuffer, entries: Entries, slot: int) -> None:
    labels = buffer.labels[slot]
    for class_index in range(len(labels)):
        labels[class_index] = -1
    for i in range(max(0, len(entries) - len(labels)), len(entries)):  # The labels are the last entries.
        class_index = buffer.schema.class_index[entries[i]["variable"]]
        if class_index >= 0:
            labels[class_index] = max(entries[i]["code"], -1)
    buffer.label_hashes[slot] = hash_labels(labels)
