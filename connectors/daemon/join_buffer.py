"""A bounded buffer of rows that may still get labels, or of labels that wait for their rows."""

from __future__ import annotations

from typing import Generic, TypeVar

from .config import Settings
from .state.change_tracking import ChangeTrackingDict
from .state.checkpoint_format import BufferedRow, EarlyLabels, JoinKey

EntryT = TypeVar("EntryT", BufferedRow, EarlyLabels)


class JoinBuffer(Generic[EntryT]):
    """Entries in order of arrival. The owner enforces the bounds, by calling `pop_oldest` while they are exceeded."""

    def __init__(self, table: ChangeTrackingDict[JoinKey, EntryT], settings: Settings) -> None:
        self.entries: dict[JoinKey, EntryT] = table.entries
        self.byte_count: int = sum(entry.byte_count for entry in table.entries.values())
        self._table: ChangeTrackingDict[JoinKey, EntryT] = table
        self._max_count = settings.max_waiting
        self._max_bytes = 1e6 * settings.max_waiting_mb
        self._expiry_seconds = settings.expiry

    def __len__(self) -> int:
        return len(self.entries)

    def is_over_capacity(self) -> bool:
        return len(self.entries) > self._max_count or self.byte_count > self._max_bytes

    def add(self, join_key: JoinKey, entry: EntryT) -> bool:
        """Append `entry`, and return whether it replaced an entry with the same `join_key`."""
        self.byte_count += entry.byte_count
        replaced_entry = self._table.put(join_key, entry)
        if replaced_entry is None:
            return False
        self.byte_count -= replaced_entry.byte_count
        return True

    def remove(self, join_key: JoinKey) -> EntryT | None:
        entry = self._table.remove(join_key)
        if entry is not None:
            self.byte_count -= entry.byte_count
        return entry

    def pop_oldest(self) -> tuple[JoinKey, EntryT]:
        join_key, entry = self._table.pop_oldest()
        self.byte_count -= entry.byte_count
        return join_key, entry

    def pop_expired(self, watermark: float) -> list[tuple[JoinKey, EntryT]]:
        """Remove and return the leading entries that are more than `expiry` seconds older than `watermark`."""
        expired_entries = []
        while self.entries:
            join_key, oldest_entry = next(iter(self.entries.items()))
            if oldest_entry.time + self._expiry_seconds >= watermark:
                if oldest_entry.time - self._expiry_seconds > watermark:
                    # Requeue an entry from the far future, which would block the expiry of those behind it.
                    self._table.put(join_key, oldest_entry)
                break
            expired_entries.append(self.pop_oldest())
        return expired_entries
