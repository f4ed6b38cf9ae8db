"""A bounded log of the predictions that are waiting for their labels.

Each prediction gets the next *arrival index*. A labelled row is matched with its entry by the hash of its features, so
no ids are needed. The entry tells when the row arrived, what was predicted for it, and where its scores are kept.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..native import I32, I64, I16x2, Struct, grow_array, inline, kernel
from ..network.count_tables import NEVER
from ..preprocessing.hash_ring import (
    NO_ROW,
    HashRing,
    find_nearest_row,
    get_hash,
    insert_hash,
    overwrite_hash,
    shorten_hash,
    unlink_newest_row,
)
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader

MAX_ENTRIES = 1 << 17  # A label that is later than this many predictions has no entry.
MAX_DECISION_BYTES = 16 << 20
_INITIAL_CAPACITY = 8

# In place of an arrival index:
NO_ENTRY = NO_ROW
FIND_ENTRY = -2

# In place of a row hash:
_LEARNED = 0
_BUFFERED = 1  # The row is labelled, and waits in the `ReorderBuffer`.

# The types of call that log a prediction, as bits. Two different calls in a row for the same features share an entry.
NO_LOGGING = 0
DECISION_CALL = 1
PROBABILITY_CALL = 2


class PredictionLog(Struct, Stateful):
    """A ring buffer whose capacity is a power of two."""

    arrival_count: int = field(key="arrivals", high=2**60)
    oldest_arrival: int = field(key="oldest", high=2**60)  # the first entry that is not learned yet
    newest_call_types: int = field(key="newest_calls", high=DECISION_CALL | PROBABILITY_CALL)
    # What the labels so far tell about the order of the next ones:
    last_matched_arrival: int = field(fill=NO_ENTRY, key="last_match", low=NO_ENTRY, high=2**60)
    max_matched_arrival: int = field(fill=NO_ENTRY, key="max_match", low=NO_ENTRY, high=2**60)
    arrivals_since_label: int = field(key="arrivals_since_label", high=2**60)
    overtaking_arrival: int = field(fill=NO_ENTRY, key="overtaking", low=NO_ENTRY, high=2**60)
    # `overtaking_arrival` is `max_matched_arrival` as of the last prediction. An earlier row's label is out of order.
    found_arrival: int  # of the row that must be buffered
    # Set by the `ReorderBuffer`:
    buffers_all_rows: int
    next_release_arrival: int = field(fill=NEVER)
    max_capacity: int
    row_hashes: HashRing
    # By slot:
    learned_counts: I64  # the number of rows that the model had learned when it predicted
    score_slots: I32  # the slot of the row's scores in `ServedStacking`, or -1
    decisions: I16x2  # and by class: the predicted code, or -1

    def __init__(self) -> None:
        self.max_capacity = MAX_ENTRIES
        self.row_hashes = HashRing(0)

    def set_class_count(self, class_count: int) -> None:
        """Add a column of decisions for each new class. With many classes, the oldest entries may be dropped."""
        if class_count == self.decisions.shape[1]:
            return
        entries = self._copy_entries()
        affordable_entries = MAX_DECISION_BYTES // (self.decisions.itemsize * max(class_count, 1))
        self.max_capacity = min(MAX_ENTRIES, 1 << (affordable_entries.bit_length() - 1))
        entries["decisions"] = grow_array(entries["decisions"], len(entries["decisions"]), class_count, fill=-1)
        self._store_entries(entries)

    def ensure_capacity(self) -> None:
        if is_resize_due(self):
            self._store_entries(self._copy_entries())

    def mark_buffered(self, arrival: int) -> None:
        """Keep the entry `arrival` until its row is learned, but match no other label with it."""
        overwrite_hash(self.row_hashes, arrival, _BUFFERED)
        record_match(self, arrival)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | self._copy_entries()

    def set_state(self, reader: StateReader, row_count: int) -> None:
        self.load_fields(reader)
        entry_count = self.arrival_count - self.oldest_arrival
        reader.require(0 <= entry_count <= self.max_capacity, "has a wrong number of entries")
        entries = {
            "hashes": reader.read_int_array("hashes", [entry_count], high=2**31 - 1),
            "learned": reader.read_int_array("learned", [entry_count], high=row_count),
            "score_slots": reader.read_int_array("score_slots", [entry_count], -1, 2**31 - 1),
            "decisions": reader.read_int_array("decisions", [entry_count, self.decisions.shape[1]], -1, 2**15 - 1),
        }
        self._store_entries(entries)

    def _copy_entries(self) -> dict[str, Any]:
        """Return the arrays of the entries, oldest first, by their keys in the model file."""
        slots = get_slot(self, np.arange(self.oldest_arrival, self.arrival_count))
        return {
            "hashes": self.row_hashes.hashes[slots],
            "learned": self.learned_counts[slots],
            "score_slots": self.score_slots[slots],
            "decisions": self.decisions[slots],
        }

    def _store_entries(self, entries: dict[str, Any]) -> None:
        """Allocate arrays with a free slot, unless that exceeds `max_capacity`, and fill them with `entries`."""
        entry_count, class_count = entries["decisions"].shape
        capacity = min(max(_INITIAL_CAPACITY, 1 << entry_count.bit_length()), self.max_capacity)
        self.learned_counts = np.zeros(capacity, np.int64)
        self.score_slots = np.zeros(capacity, np.int32)
        self.decisions = np.zeros((capacity, class_count), np.int16)

        self.oldest_arrival = max(self.oldest_arrival, self.arrival_count - capacity)
        slots = get_slot(self, np.arange(self.oldest_arrival, self.arrival_count))
        retained = slice(entry_count - len(slots), None)
        self.row_hashes = HashRing(capacity, self.oldest_arrival, entries["hashes"][retained])
        self.learned_counts[slots] = entries["learned"][retained]
        self.score_slots[slots] = entries["score_slots"][retained]
        self.decisions[slots] = entries["decisions"][retained]
        _skip_learned_entries(self)


@inline
def get_slot(log: PredictionLog, arrival: Any) -> Any:
    return arrival & (len(log.score_slots) - 1)


@inline
def is_resize_due(log: PredictionLog) -> bool:
    return log.arrival_count - log.oldest_arrival == len(log.score_slots) < log.max_capacity


@inline
def is_maintenance_due(log: PredictionLog) -> bool:
    """Return whether Python must grow the log or release buffered rows before the next prediction is logged."""
    return is_resize_due(log) or log.arrival_count >= log.next_release_arrival


@kernel
def append_entry(log: PredictionLog, row_hash: int, learned_count: int, call_type: int) -> bool:
    """Add an entry without decisions or scores. Return False if the call shares the newest entry instead."""
    short_hash = shorten_hash(row_hash)
    is_other_call = log.arrivals_since_label > 0 and not log.newest_call_types & call_type
    if is_other_call and _is_pending(log, log.arrival_count - 1, short_hash):
        log.newest_call_types |= call_type
        return False
    arrival = log.arrival_count
    log.arrival_count += 1
    log.arrivals_since_label += 1
    log.newest_call_types = call_type
    log.overtaking_arrival = log.max_matched_arrival
    log.oldest_arrival = max(log.oldest_arrival, log.arrival_count - len(log.score_slots))
    slot = get_slot(log, arrival)
    log.learned_counts[slot] = learned_count
    log.score_slots[slot] = -1
    for class_index in range(log.decisions.shape[1]):
        log.decisions[slot, class_index] = -1
    insert_hash(log.row_hashes, arrival, short_hash)
    _skip_learned_entries(log)
    return True


@kernel
def find_entry(log: PredictionLog, row_hash: int, expects_delay: bool) -> int:
    """Return the arrival index of an unlabelled entry with `row_hash`, or `NO_ENTRY`.

    Among equal rows, the entry after the last match and the newest entry are preferred, and `expects_delay` decides
    between those two. Otherwise the delay that is closest to that of the last match decides.
    """
    if log.oldest_arrival == log.arrival_count:
        return NO_ENTRY
    short_hash = shorten_hash(row_hash)
    successor = max(log.last_matched_arrival + 1, log.oldest_arrival)
    newest = log.arrival_count - 1
    matches_newest = _is_pending(log, newest, short_hash)
    if _is_pending(log, successor, short_hash) and (expects_delay or not matches_newest):
        return successor
    if matches_newest:
        return newest
    expected_arrival = log.last_matched_arrival + log.arrivals_since_label
    return find_nearest_row(log.row_hashes, short_hash, log.oldest_arrival, log.last_matched_arrival, expected_arrival)


@inline
def needs_buffering(log: PredictionLog, arrival: int) -> bool:
    """Return whether the labels of earlier rows may still come, so that the row `arrival` cannot be learned yet."""
    if log.buffers_all_rows:
        return True
    if arrival == NO_ENTRY:
        return False
    is_successor = arrival == max(log.max_matched_arrival + 1, log.oldest_arrival)
    return not (is_successor or arrival == log.arrival_count - 1)


@inline
def record_match(log: PredictionLog, arrival: int) -> None:
    log.last_matched_arrival = arrival
    log.max_matched_arrival = max(log.max_matched_arrival, arrival)
    log.arrivals_since_label = 0
    log.newest_call_types = 0


@kernel
def remove_entry(log: PredictionLog, arrival: int) -> None:
    """Remove the entry of a row that is being learned.

    The newest entry gives back its arrival index, so a prediction whose label follows at once leaves no trace.
    """
    if get_hash(log.row_hashes, arrival) != _BUFFERED:
        if arrival == log.arrival_count - 1:
            unlink_newest_row(log.row_hashes, arrival)
            log.arrival_count = arrival
        record_match(log, min(arrival, log.arrival_count - 1))
    overwrite_hash(log.row_hashes, arrival, _LEARNED)
    _skip_learned_entries(log)


@inline
def _is_pending(log: PredictionLog, arrival: int, short_hash: int) -> bool:
    return log.oldest_arrival <= arrival < log.arrival_count and get_hash(log.row_hashes, arrival) == short_hash


@inline
def _skip_learned_entries(log: PredictionLog) -> None:
    while log.oldest_arrival < log.arrival_count and get_hash(log.row_hashes, log.oldest_arrival) == _LEARNED:
        log.oldest_arrival += 1
