"""Finds a recent row by the hash of its features, so that a label can be matched with its row without an id."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..native import I32, I64, Struct, entry_point, inline

NO_ROW = -1


class HashRing(Struct):
    """A ring buffer of row hashes. Rows with the same bucket form a chain, newest first.

    The owner numbers the rows, and removes one from the search by overwriting its hash with a number below 2**30.
    """

    hashes: I32  # by slot
    previous_rows: I64  # by slot: the next older row in the chain
    newest_rows: I64  # by bucket: the first row of the chain

    def __init__(self, capacity: int, start_row: int = 0, hashes: Any = ()) -> None:
        """Store `hashes` as those of the rows from `start_row` on. `capacity` must be a power of two."""
        self.hashes = np.zeros(capacity, np.int32)
        self.previous_rows = np.zeros(capacity, np.int64)
        self.newest_rows = np.full(capacity, NO_ROW)
        if len(hashes):
            _insert_hashes(self, start_row, hashes.astype(np.int32))


@inline
def shorten_hash(row_hash: int) -> int:
    """Return a 31-bit hash of at least 2**30."""
    return (row_hash >> 16) & 0x7FFFFFFF | 0x40000000


@inline
def get_ring_slot(ring: HashRing, row: Any) -> Any:
    return row & (len(ring.hashes) - 1)


@inline
def get_hash(ring: HashRing, row: Any) -> Any:
    return ring.hashes[get_ring_slot(ring, row)]


@inline
def overwrite_hash(ring: HashRing, row: int, marker: int) -> None:
    ring.hashes[get_ring_slot(ring, row)] = marker


@inline
def insert_hash(ring: HashRing, row: int, short_hash: int) -> None:
    """Add `row`, which must follow all rows in the ring."""
    slot = get_ring_slot(ring, row)
    bucket = get_ring_slot(ring, short_hash)
    ring.hashes[slot] = short_hash
    ring.previous_rows[slot] = ring.newest_rows[bucket]
    ring.newest_rows[bucket] = row


@inline
def unlink_newest_row(ring: HashRing, row: int) -> None:
    """Undo `insert_hash` for the newest `row`, so that its number can be used again."""
    ring.newest_rows[get_ring_slot(ring, get_hash(ring, row))] = ring.previous_rows[get_ring_slot(ring, row)]


@inline
def find_nearest_row(ring: HashRing, short_hash: int, oldest_row: int, last_match: int, expected_row: int) -> int:
    """Return the row from `oldest_row` on that has `short_hash` and is nearest to `expected_row`, or `NO_ROW`.

    A row before `last_match` is returned only if no later one has the hash.
    """
    nearest = NO_ROW
    row = ring.newest_rows[get_ring_slot(ring, short_hash)]
    while row >= oldest_row:
        if get_hash(ring, row) == short_hash:
            if nearest != NO_ROW and (row < last_match or nearest - expected_row < expected_row - row):
                break
            nearest = row
        row = ring.previous_rows[get_ring_slot(ring, row)]
    return nearest


@entry_point
def _insert_hashes(ring: HashRing, start_row: int, hashes: I32) -> None:
    for i in range(len(hashes)):
        insert_hash(ring, start_row + i, hashes[i])
