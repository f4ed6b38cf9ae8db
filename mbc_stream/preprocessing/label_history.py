"""Stores the labels of the most recent rows, which a model with `lag` uses as features."""

from __future__ import annotations

import collections
from typing import Any

from ..serialization.state_reader import StateReader
from .dataframes import Frame
from .values import Name, Row, normalize_row, normalize_value


class LabelHistory:
    """The labels of the last `lag` learned rows, oldest first. It is empty if `lag` is 0."""

    def __init__(self, lag: int) -> None:
        self.labels: collections.deque[dict[Name, Any]] = collections.deque([{}] * lag, maxlen=lag)
        self._staged: tuple[int, dict[Name, Any]] | None = None  # A row index and its labels.

    def stage_labels(self, row: int, y: Row) -> None:
        """Store the labels `y` of `row` before it is learned, so that an interrupt cannot lose them."""
        self._staged = (row, dict(y))

    def commit_labels(self, row_count: int) -> None:
        """Append the staged labels, if their row is the last of the `row_count` learned ones."""
        if self._staged and self._staged[0] == row_count - 1:
            labels = self._staged[1]
            self._staged = None  # No signal handler runs between this assignment and the append.
            self.labels.append(labels)

    def get_lagged_row(self, previous: Row | None) -> Row | None:
        """Return the lagged labels of the next row: `previous` if the user gave it, and None if `lag` is 0."""
        if not self.labels:
            return None
        return self.labels[0] if previous is None else previous

    def get_lagged_frame(self, row_count: int, labels: Frame | None, previous: Frame | None) -> Frame:
        """Return the lagged labels of the next `row_count` rows, whose own `labels` may be known.

        A lagged label that is not known is None.
        """
        if not self.labels:
            return Frame.from_lists(0, {})
        if previous is not None:
            return Frame.from_lists(row_count, previous.object_columns_by_name, normalize_value)
        new_columns = labels.object_columns_by_name if labels else {}
        names = dict.fromkeys([*(name for row in self.labels for name in row), *new_columns])
        columns = {
            name: [row.get(name) for row in self.labels] + new_columns.get(name, [None] * row_count) for name in names
        }
        return Frame.from_lists(
            row_count, {name: column[:row_count] for name, column in columns.items()}, normalize_value
        )

    def append_frame(self, labels: Frame) -> None:
        self.remember_rows(labels, 0, labels.row_count)

    def remember_rows(self, labels: Frame, start_row: int, end_row: int) -> None:
        """Append the rows of `labels` from `start_row` up to `end_row`."""
        self._staged = None
        for row in range(max(start_row, end_row - len(self.labels)), end_row):
            self.labels.append(labels.get_row_values(row, range(len(labels.column_names))))

    def copy_with_delay(self, delay: int) -> LabelHistory:
        """Return a copy for rows that are predicted `delay` rows before they are learned."""
        if not self.labels:
            return self
        copy = LabelHistory(len(self.labels) + delay)
        copy.labels.extend([self.labels[0]] * delay)
        copy.labels.extend(self.labels)
        return copy

    def get_state(self) -> dict[str, Any]:
        return {"labels": [normalize_row(row) for row in self.labels]}

    def set_state(self, reader: StateReader) -> None:
        rows = reader.read_value("labels", list)
        reader.require(len(rows) == len(self.labels), f"has {len(rows)} rows of 'labels', but lag={len(self.labels)}")
        self.labels.extend(normalize_row(row) for row in rows)
