"""An ordered dictionary that is saved as a few segments of changes, so that a checkpoint writes only what is new.

Each checkpoint adds a segment. It is merged with earlier segments that are not much larger, as in a log-structured
merge tree. So there are about log n segments, and an entry is written about log n times.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from .checkpoint_format import BlobReference

KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")

_SEGMENT_GROWTH_FACTOR = 2  # A segment has more than this many times the changes of the next.


class _Segment(NamedTuple):
    blob: BlobReference
    keys: list[Any]  # those that it changes, in order


class ChangeTrackingDict(Generic[KeyT, ValueT]):
    """Callers may read `entries`, but must modify them and their values only through the methods.

    A change is a key with its new value, or with None if it was removed.
    """

    def __init__(self) -> None:
        self.entries: collections.OrderedDict[KeyT, ValueT] = (
            collections.OrderedDict()
        )  # in the order of their last put
        self._segments: list[_Segment] = []  # oldest first
        self._dirty_keys: dict[KeyT, bool] = {}  # for each changed key, whether it was absent at the last save

    @property
    def blobs(self) -> list[BlobReference]:
        return [segment.blob for segment in self._segments]

    def put(self, key: KeyT, value: ValueT) -> ValueT | None:
        """Store `value` as the newest entry, and return the value that it replaces, if any."""
        replaced = self.entries.pop(key, None)
        self.entries[key] = value
        self._dirty_keys[key] = self._dirty_keys.pop(key, replaced is None)
        return replaced

    def remove(self, key: KeyT) -> ValueT | None:
        removed = self.entries.pop(key, None)
        if removed is not None:
            self._record_removal(key)
        return removed

    def pop_oldest(self) -> tuple[KeyT, ValueT]:
        entry = self.entries.popitem(last=False)
        self._record_removal(entry[0])
        return entry

    def apply_segment(self, blob: BlobReference, changes: list[tuple[KeyT, ValueT | None]]) -> None:
        """Apply the `changes` that were read from `blob`. Segments must be applied oldest first."""
        for key, value in changes:
            self.entries.pop(key, None)
            if value is not None:
                self.entries[key] = value
        self._segments.append(_Segment(blob, [key for key, _ in changes]))

    def write_segment(self, write_blob: Callable[[list[tuple[KeyT, ValueT | None]]], BlobReference]) -> None:
        """Write one segment, if anything has changed."""
        if not self._dirty_keys:
            return
        keys = list(self._dirty_keys)
        while self._segments and len(self._segments[-1].keys) <= _SEGMENT_GROWTH_FACTOR * len(keys):
            keys = _deduplicate_keeping_last(self._segments.pop().keys + keys)
        if not self._segments or len(keys) >= len(self.entries):
            self._segments.clear()
            keys = list(self.entries)
        if keys:
            blob = write_blob([(key, self.entries.get(key)) for key in keys])
            self._segments.append(_Segment(blob, keys))
        self._dirty_keys.clear()

    def _record_removal(self, key: KeyT) -> None:
        """Mark `key` as removed, unless it was added since the last save and so needs no tombstone."""
        if not self._dirty_keys.pop(key, False):
            self._dirty_keys[key] = False


def _deduplicate_keeping_last(keys: list[KeyT]) -> list[KeyT]:
    latest_first = dict.fromkeys(reversed(keys))
    return list(reversed(latest_first))
