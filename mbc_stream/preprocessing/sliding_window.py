"""Stores the raw values of the most recent rows, so that bins can be refitted and tables recounted.

The rows can also be read by variable: as sparse columns (`WindowColumns`) or as dense series (`extract_series`).
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from ..native import (
    F64,
    I32,
    I64,
    U8,
    Entries,
    I32x2,
    I64x2,
    Mask,
    Struct,
    compute_offsets,
    entry_point,
    inline,
    kernel,
)
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .schema import MISSING_TEXT, MISSING_VALUE, NUMERIC_VALUE, UNKNOWN_CATEGORY, Schema
from .values import MAX_MAGNITUDE

MAX_ENTRIES = 1 << 24  # Per window: 256 MiB.
MAX_ENTRIES_PER_ROW = 1000  # A long window may hold this many entries per row, if that exceeds MAX_ENTRIES.
MAX_WEIGHT = 1e9
_INITIAL_SLOT_COUNT = 16
# Up to this size the entries grow with the slots, since a process may hold thousands of models with few rows.
_SMALL_WINDOW_ENTRY_COUNT = 1 << 16

# These records have the layout of a row's entry. Only the first field differs, which there holds the variable id.
COLUMN_ENTRY_DTYPE = np.dtype([("row", np.uint32), ("code", np.int32), ("number", np.float64)], align=True)
SERIES_ENTRY_DTYPE = np.dtype([("is_absent", np.uint32), ("code", np.int32), ("number", np.float64)], align=True)
Column = Annotated[NDArray[Any], COLUMN_ENTRY_DTYPE, 1]  # Sparse: one entry for each row that has the key.
Series = Annotated[NDArray[Any], SERIES_ENTRY_DTYPE, 1]  # Dense: an absent key has the code MISSING_VALUE.


class SlidingWindow(Struct, Stateful):
    """A ring buffer of sparse rows, which are indexed in the order in which they were appended.

    Row r is in slot `r % capacity`. Slots are allocated as the rows arrive. A window may get only some rows of the
    stream, so each row also has a *stream row*: its index in the `RowTimeline`, and in drift events.
    """

    capacity: int
    row_count: int  # The number of rows that have ever been appended.
    oldest_row: int  # The index of the oldest row that is still stored.
    max_entries: int  # Beyond this many entries, the oldest rows are evicted early.
    entries: Entries  # The rows, concatenated, up to `end_offset`.
    end_offset: int
    row_offsets: I64x2 = field("slots", 2)  # The start and end offset of the row in `entries`.
    weights: F64 = field("slots")
    stream_shifts: I64 = field("slots")  # The stream row, minus the row's index in this window.

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.ensure_slots(0)
        self.max_entries = max(MAX_ENTRIES, MAX_ENTRIES_PER_ROW * capacity)

    @property
    def live_entries(self) -> Entries:
        """The entries of all stored rows."""
        return self.get_entries_from(self.oldest_row)

    @property
    def is_truncated(self) -> bool:
        """Whether rows have been evicted early because of `max_entries`."""
        return self.oldest_row > max(0, self.row_count - self.capacity)

    def get_entries_from(self, start_row: int) -> Entries:
        """Return the entries of the rows from `start_row` on."""
        start = self.row_offsets[start_row % self.capacity, 0] if start_row < self.row_count else self.end_offset
        return self.entries[start : self.end_offset]

    def get_stream_row(self, row: int) -> int:
        """Return the stream row of `row`. One that is not stored is extrapolated from the nearest stored row."""
        nearest_row = max(min(row, self.row_count - 1), self.oldest_row)
        return max(0, row + self.stream_shifts.item(nearest_row % self.capacity))

    def count_rows_before(self, stream_row: int) -> int:
        """Return how many of the appended rows precede `stream_row`. This is the inverse of `get_stream_row`."""
        rows = np.arange(self.oldest_row, self.row_count)
        stream_rows = rows + self.stream_shifts[rows % self.capacity]
        if stream_row < stream_rows.min(initial=stream_row + 1):
            return min(max(0, stream_row - self.stream_shifts.item(self.oldest_row % self.capacity)), self.oldest_row)
        return self.oldest_row + int(np.count_nonzero(stream_rows < stream_row))

    def ensure_slots(self, row: int) -> None:
        """Allocate the slots of all rows up to and including `row`."""
        if len(self.weights) < min(row + 1, self.capacity):
            slot_count = min(max(_INITIAL_SLOT_COUNT, 1 << row.bit_length()), self.capacity)
            self.grow_fields(slots=slot_count)

    def ensure_capacity(self, row_width: int) -> None:
        """Ensure that a row of `row_width` entries fits, by discarding the entries of evicted rows or by growing."""
        old_slot_count = len(self.weights)
        self.ensure_slots(self.row_count)
        is_small = self.end_offset < _SMALL_WINDOW_ENTRY_COUNT and self.oldest_row == 0
        grows_with_slots = is_small and len(self.weights) > old_slot_count
        if self.end_offset + row_width <= len(self.entries) and not grows_with_slots:
            return
        live = self.live_entries
        full_size = len(live) * self.capacity // max(1, self.row_count - self.oldest_row)
        full_size = min(full_size, max(self.max_entries, len(live)))
        if is_small:
            expected_size = len(live) * len(self.weights) // max(1, self.row_count)
            self.entries = np.empty(17 * expected_size // 16 + 3 * row_width, live.dtype)
        elif len(self.entries) < 1.25 * full_size + row_width:
            # Allocate for a full window early: pages that are not yet written cost no memory.
            slack = max(row_width, min(64 * row_width, MAX_ENTRIES // 16))
            self.entries = np.empty(int(min(1.5 * full_size, 256 * len(live))) + slack, live.dtype)
        self.entries.view(np.int64)[: 2 * len(live)] = live.view(np.int64)
        self.row_offsets[: self.row_count] -= self.end_offset - len(live)
        self.end_offset = len(live)

    def replace_all_labels(self, class_index: I32, labels: I32x2) -> None:
        """Overwrite the existing labels with `labels`, indexed by row and class. No row may have been evicted."""
        entries = self.live_entries
        rows = np.repeat(np.arange(self.row_count), np.diff(self.row_offsets[: self.row_count]).ravel())
        indices = np.flatnonzero((class_index[entries["variable"]] >= 0) & (entries["code"] >= 0))
        entries["code"][indices] = labels[rows[indices], class_index[entries["variable"][indices]]]

    def update_row_labels(self, row: int, codes: dict[int, int], class_index: I32) -> None:
        """Set the labels `codes`, by variable id, in `row`, and keep its other labels.

        The window must have capacity for one more row.
        """
        slot = row % self.capacity
        start, end = self.row_offsets[slot].tolist()
        entries = self.entries[start:end]
        old_labels = entries[class_index[entries["variable"]] >= 0]
        labels = {variable_id: code for variable_id, code, _ in old_labels.tolist()} | codes
        added_count = len(labels) - len(old_labels)
        if added_count:  # Shift the later rows.
            words = self.entries.view(np.int64).reshape(-1, 2)
            words[end + added_count : self.end_offset + added_count] = words[end : self.end_offset]
            self.row_offsets[np.arange(row + 1, self.row_count) % self.capacity] += added_count
            self.row_offsets[slot, 1] += added_count
            self.end_offset += added_count
        self.entries[end - len(old_labels) : end + added_count] = [(*label, 0.0) for label in sorted(labels.items())]

    def get_state(self) -> dict[str, Any]:
        slots = np.arange(self.oldest_row, self.row_count) % self.capacity
        entries = self.live_entries
        return {
            "rows": self.row_count,
            "lengths": np.diff(self.row_offsets[slots]).ravel(),
            "weights": self.weights[slots],
            "stream_shifts": self.stream_shifts[slots],
            "variables": entries["variable"],
            "codes": entries["code"],
            "numbers": entries["number"][entries["code"] == NUMERIC_VALUE],
            "fingerprints": entries["number"][entries["code"] == UNKNOWN_CATEGORY].astype(np.int32),
        }

    def set_state(self, reader: StateReader, schema: Schema) -> None:
        lengths = reader.read_int_array("lengths", [None], high=len(schema.names))
        reader.require(len(lengths) <= self.capacity, "has too many rows")
        self.row_count = reader.read_int("rows", low=len(lengths), high=2**60)
        self.oldest_row = self.row_count - len(lengths)
        self.ensure_slots(self.row_count)
        offsets = compute_offsets(lengths)
        slots = np.arange(self.oldest_row, self.row_count) % self.capacity
        self.row_offsets[slots] = np.column_stack([offsets[:-1], offsets[1:]])
        self.weights[slots] = reader.read_float_array("weights", [len(lengths)], 0, MAX_WEIGHT)
        self.stream_shifts[slots] = reader.read_int_array("stream_shifts", [len(lengths)], -self.row_count, 2**60)
        self.end_offset = int(offsets[-1])

        variable_ids = reader.read_int_array("variables", [self.end_offset], high=len(schema.names) - 1)
        codes = reader.read_int_array("codes", [self.end_offset], MISSING_TEXT, schema.category_count[variable_ids] - 1)
        is_number = codes == NUMERIC_VALUE
        self.entries = np.zeros(self.end_offset, self.entries.dtype)
        self.entries["variable"] = variable_ids
        self.entries["code"] = codes
        numbers = reader.read_float_array("numbers", [int(is_number.sum())], -MAX_MAGNITUDE, MAX_MAGNITUDE)
        self.entries["number"][is_number] = numbers
        is_unknown = codes == UNKNOWN_CATEGORY
        fingerprints = reader.read_int_array("fingerprints", [int(is_unknown.sum())], high=2**31 - 1)
        self.entries["number"][is_unknown] = fingerprints

        # A row holds its features in ascending order of id, and then its classes.
        sort_keys = variable_ids + len(schema.names) * (schema.class_index[variable_ids] >= 0)
        descents = np.flatnonzero(np.diff(sort_keys) <= 0) + 1
        reader.require(np.isin(descents, offsets).all(), "has a row that is out of order")


class WindowColumns(Struct):
    """The rows of a window from `start_row` on, transposed. The `row` of an entry is relative to `start_row`."""

    start_row: int
    row_count: int
    column_offsets: I64  # By variable: the offset of its first entry.
    entries: Column

    def __init__(self, window: SlidingWindow, start_row: int, variable_count: int) -> None:
        self.start_row = start_row
        self.row_count = window.row_count - start_row
        self.column_offsets = np.zeros(variable_count + 2, np.int64)
        self.entries = np.empty(len(window.get_entries_from(start_row)), COLUMN_ENTRY_DTYPE)
        _transpose_window(window, self)

    def get_entries(self, variable_id: int) -> Column:
        return self.entries[self.column_offsets[variable_id] : self.column_offsets[variable_id + 1]]

    def get_label_matrix(self, class_ids: I32) -> I32x2:
        """Return the codes of `class_ids` by row and class, with -1 for a missing label."""
        labels = np.full((self.row_count, len(class_ids)), -1, np.int32)
        for class_index, variable_id in enumerate(class_ids.tolist()):
            column = self.get_entries(variable_id)
            labels[column["row"], class_index] = np.maximum(column["code"], -1)
        return labels

    @property
    def entry_counts(self) -> I64:
        """The number of rows that have the key of each variable."""
        return self.column_offsets[1:-1] - self.column_offsets[:-2]


@inline
def get_row(window: SlidingWindow, row: int) -> Entries:
    slot = row % len(window.weights)
    return window.entries[window.row_offsets[slot, 0] : window.row_offsets[slot, 1]]


@inline
def get_row_weight(window: SlidingWindow, row: int) -> float:
    return window.weights[row % len(window.weights)]


@inline
def get_column(columns: WindowColumns, variable_id: int) -> Column:
    return columns.entries[columns.column_offsets[variable_id] : columns.column_offsets[variable_id + 1]]


@inline
def is_window_full(window: SlidingWindow, new_entry_count: int) -> bool:
    """Return whether the oldest row must be evicted before a row with `new_entry_count` entries is appended."""
    stored_row_count = window.row_count - window.oldest_row
    if stored_row_count == 0:
        return False
    entry_count = window.end_offset - window.row_offsets[window.oldest_row % len(window.weights), 0]
    return stored_row_count == window.capacity or entry_count + new_entry_count > window.max_entries


@inline
def needs_resize(window: SlidingWindow, row_width: int) -> bool:
    """Return whether Python must call `ensure_capacity` before a row of `row_width` entries is appended."""
    lacks_slot = window.row_count == len(window.weights) and window.row_count < window.capacity
    return lacks_slot or window.end_offset + row_width > len(window.entries)


@inline
def evict_oldest_row(window: SlidingWindow) -> None:
    window.oldest_row += 1


@kernel
def append_row(window: SlidingWindow, row: Entries, weight: float) -> None:
    free_entries = window.entries[window.end_offset :]
    for i in range(len(row)):
        free_entries[i] = row[i]
    slot = window.row_count % len(window.weights)
    window.row_offsets[slot, 0] = window.end_offset
    window.row_offsets[slot, 1] = window.end_offset + len(row)
    window.weights[slot] = weight
    window.end_offset += len(row)
    window.row_count += 1


def extract_series(window: SlidingWindow, schema: Schema, variable_ids: Any, start_row: int, end_row: int) -> Any:
    """Return one `Series` for each of `variable_ids`, over the stored rows from `start_row` up to `end_row`."""
    ids = np.array(variable_ids, np.int64)
    series = np.empty((len(ids), end_row - start_row), SERIES_ENTRY_DTYPE)
    _fill_series(window, schema.class_index, ids, start_row, end_row, np.zeros(len(ids), np.int64), series.reshape(-1))
    return series


@inline
def find_entry_index(entries: Entries, class_index: I32, variable_id: int, index: int) -> int:
    """Return the index of `variable_id` in the row `entries`, or -1.

    Rows usually have the same keys, so `index`, the result for the previous row, is tried first.
    """
    if index >= len(entries) or entries[index]["variable"] != variable_id:
        index = _bisect_entries(entries, class_index, variable_id)
    return index if index < len(entries) and entries[index]["variable"] == variable_id else -1


def select_columns(window: SlidingWindow, schema: Schema, start_row: int, is_selected: Mask) -> WindowColumns:
    """Return the columns of the variables in the mask `is_selected`, from `start_row` on. The others are empty."""
    variable_ids = np.flatnonzero(is_selected)
    series = extract_series(window, schema, variable_ids, start_row, window.row_count).reshape(-1)
    columns = WindowColumns.__new__(WindowColumns)
    columns.start_row = start_row
    columns.row_count = window.row_count - start_row
    columns.column_offsets = np.zeros(schema.capacity + 2, np.int64)
    columns.entries = series.view(COLUMN_ENTRY_DTYPE)
    _compact_series(series, columns, is_selected.view(np.uint8))
    return columns


@entry_point
def _compact_series(series: Series, columns: WindowColumns, is_selected: U8) -> None:
    """Copy the entries of `series` that are not absent to `columns.entries`, which may share its memory."""
    start = 0
    end = 0
    for variable_id in range(len(is_selected)):
        if is_selected[variable_id]:
            for row in range(columns.row_count):
                source = series[start + row]
                is_present = source["is_absent"] == 0
                target = columns.entries[end]
                target["row"] = row
                target["code"] = source["code"]
                target["number"] = source["number"]
                end += is_present
            start += columns.row_count
        columns.column_offsets[variable_id + 1] = end


@entry_point
def _transpose_window(window: SlidingWindow, columns: WindowColumns) -> None:
    """Fill `columns` by counting sort. The offsets are shifted by one variable while they serve as write cursors."""
    offsets = columns.column_offsets
    for i in range(window.end_offset - len(columns.entries), window.end_offset):
        offsets[window.entries[i]["variable"] + 2] += 1
    for variable_id in range(1, len(offsets)):
        offsets[variable_id] += offsets[variable_id - 1]
    for row in range(columns.row_count):
        entries = get_row(window, columns.start_row + row)
        for i in range(len(entries)):
            source = entries[i]
            target = columns.entries[offsets[source["variable"] + 1]]
            target["row"] = row
            target["code"] = source["code"]
            target["number"] = source["number"]
            offsets[source["variable"] + 1] += 1


@entry_point
def _fill_series(
    window: SlidingWindow,
    class_index: I32,
    variable_ids: I64,
    start_row: int,
    end_row: int,
    index_hints: I64,
    series: Series,
) -> None:
    row_count = end_row - start_row
    for row in range(row_count):
        entries = get_row(window, start_row + row)
        for i in range(len(variable_ids)):
            index = find_entry_index(entries, class_index, variable_ids[i], index_hints[i])
            target = series[i * row_count + row]
            if index >= 0:
                index_hints[i] = index
                target["is_absent"] = False
                target["code"] = entries[index]["code"]
                target["number"] = entries[index]["number"]
            else:
                target["is_absent"] = True
                target["code"] = MISSING_VALUE
                target["number"] = 0.0


@inline
def _bisect_entries(entries: Entries, class_index: I32, variable_id: int) -> int:
    """Return the index at which `variable_id` is, or would be inserted, in the row `entries`."""
    low = 0
    high = len(entries)
    while low < high:
        middle = (low + high) >> 1
        if _get_entry_sort_key(class_index, entries[middle]["variable"]) < _get_entry_sort_key(
            class_index, variable_id
        ):
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _get_entry_sort_key(class_index: I32, variable_id: int) -> int:
    """Return the key by which a row is sorted: features in ascending order of id, then classes."""
    return variable_id + len(class_index) * int(class_index[variable_id] >= 0)
