"""Restores the order in which rows arrived, when their labels come in another order.

The drift detectors and every recency weight assume that rows are learned in arrival order. So a labelled row waits
while the labels of earlier rows may still come:

- It is released as soon as all earlier rows have been learned. Labels in order therefore never wait.
- Otherwise it is released before the next prediction. That sorts a batch of labels, and rows that never get a label
  block nothing.
- If labels overtake each other across predictions, and their delay depends on their value, the early ones would bias
  the class priors. Each row then waits until its age reaches the delay of the slow labels.
"""

from __future__ import annotations

import collections
import heapq
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..network.count_tables import NEVER
from ..preprocessing.sliding_window import MAX_WEIGHT, SlidingWindow
from ..preprocessing.values import Name, normalize_row, normalize_value
from ..serialization.state_reader import StateReader
from .prediction_log import NO_ENTRY, PredictionLog

MAX_BUFFERED_VALUES = 5_000_000  # of features and labels. Past it, the oldest rows are released early.
_DELAY_SAMPLE_SIZE = 1000  # labels
_ESTIMATION_INTERVAL = 100  # labels
_MIN_EXPLAINED_VARIANCE = 0.1  # of the delays' ranks by the values of one class
_DELAY_QUANTILE = 0.99


class BufferedRow(NamedTuple):
    """The arguments of `learn_one`, validated and copied. Rows sort by `arrival`."""

    arrival: int
    label_index: int  # the value of `MBC.rows` before the row's labels came, which identifies it in `relabel`
    x: dict[Name, Any]
    y: dict[Name, Any]
    lagged_labels: dict[Name, Any] | None
    weight: float
    timestamp: float

    @property
    def value_count(self) -> int:
        return len(self.x) + len(self.y)


class DelayEstimator:
    """Decides how long labelled rows wait. It samples the delays only while labels overtake each other."""

    def __init__(self) -> None:
        self.min_age = 0  # in predictions: the age at which a row is released
        self.remaining_label_count = 0  # until sampling stops, unless another label is overtaken
        self._sampled_count = 0
        self._delays: collections.deque[int] = collections.deque(maxlen=_DELAY_SAMPLE_SIZE)
        self._labels: collections.deque[dict[Name, Any]] = collections.deque(maxlen=_DELAY_SAMPLE_SIZE)

    def update(self, delay: int, y: dict[Name, Any], is_overtaken: bool) -> None:
        """Add a label that came `delay` predictions after its row."""
        if is_overtaken:
            self.remaining_label_count = _DELAY_SAMPLE_SIZE
        if not self.remaining_label_count:
            return
        self.remaining_label_count -= 1
        self._sampled_count += 1
        self._delays.append(delay)
        self._labels.append(y)
        if not self.remaining_label_count:
            self.min_age = 0
            self._delays.clear()
            self._labels.clear()
        elif self._sampled_count % _ESTIMATION_INTERVAL == 0:
            self.min_age = self._estimate_min_age()

    def get_state(self) -> dict[str, Any]:
        return {
            "min_age": self.min_age,
            "remaining": self.remaining_label_count,
            "sampled": self._sampled_count,
            "delays": np.array(self._delays, np.int64),
            "labels": [normalize_row(y) for y in self._labels],
        }

    def set_state(self, reader: StateReader) -> None:
        self.min_age = reader.read_int("min_age", high=2**60)
        self.remaining_label_count = reader.read_int("remaining")
        self._sampled_count = reader.read_int("sampled")
        labels = reader.read_value("labels", list)
        self._labels.extend(map(normalize_row, labels))
        self._delays.extend(reader.read_int_array("delays", [len(labels)], high=2**60).tolist())

    def _estimate_min_age(self) -> int:
        sorted_delays = np.sort(self._delays)
        ranks = np.searchsorted(sorted_delays, self._delays) + np.searchsorted(sorted_delays, self._delays, "right")
        for name in self._labels[-1]:
            if compute_explained_variance(ranks, [y.get(name) for y in self._labels]) > _MIN_EXPLAINED_VARIANCE:
                return math.ceil(np.quantile(sorted_delays, _DELAY_QUANTILE)) + 1
        return 0


def compute_explained_variance(values: Any, groups: Sequence[Any]) -> float:
    """Return the fraction of the variance of `values` that `groups` explain, adjusted for the number of groups."""
    code_by_group: dict[Any, int] = {}
    codes = np.array([code_by_group.setdefault(group, len(code_by_group)) for group in groups])
    degrees_of_freedom = len(values) - len(code_by_group)
    if not degrees_of_freedom or not values.var():
        return 0.0
    group_means = np.bincount(codes, values) / np.bincount(codes)
    residual_variance = np.sum((values - group_means[codes]) ** 2) / degrees_of_freedom
    return float(1 - residual_variance / values.var(ddof=1))


class ReorderBuffer:
    """A heap of the labelled rows that wait, by arrival index."""

    def __init__(self, log: PredictionLog, window: SlidingWindow) -> None:
        self.rows: list[BufferedRow] = []
        self._log = log
        self._window = window
        self._value_count = 0
        self._delay_estimator = DelayEstimator()
        self._label_index_by_window_row: dict[int, int] = {}  # only where the two differ

    @property
    def labelled_row_count(self) -> int:
        """The number of rows that have been learned or are waiting."""
        return self._window.row_count + len(self.rows)

    def push_row(self, row: BufferedRow) -> None:
        log = self._log
        if row.arrival != NO_ENTRY:
            delay = log.arrival_count - 1 - row.arrival
            self._delay_estimator.update(delay, row.y, is_overtaken=row.arrival < log.overtaking_arrival)
            log.mark_buffered(row.arrival)
        heapq.heappush(self.rows, row)
        self._value_count += row.value_count
        self._update_log()

    def pop_due_row(self, max_arrival: int = NO_ENTRY) -> BufferedRow | None:
        """Remove and return the oldest row, if no earlier row is unlabelled or it has arrived by `max_arrival`.

        The caller must learn the row at once.
        """
        if not self.rows:
            return None
        is_due = self.rows[0].arrival <= max(max_arrival, self._log.oldest_arrival)
        if not is_due and self._value_count <= MAX_BUFFERED_VALUES:
            return None
        row = heapq.heappop(self.rows)
        self._value_count -= row.value_count
        self._record_label_index(row.label_index)
        self._update_log()
        return row

    def get_watermark(self) -> int:
        """Return the arrival index up to which rows are released before the next prediction."""
        return self._log.arrival_count - self._delay_estimator.min_age

    def find_buffered_row(self, label_index: int) -> BufferedRow | None:
        return next((row for row in self.rows if row.label_index == label_index), None)

    def update_labels(self, row: BufferedRow, labels: dict[Name, Any]) -> None:
        """Correct or add `labels` in a row that is waiting."""
        self._value_count += len(labels.keys() - row.y.keys())
        self.rows[self.rows.index(row)] = row._replace(y=row.y | labels)

    def find_window_row(self, label_index: int) -> int | None:
        """Return the index in the window of the learned row with `label_index`, or None if it has left the window."""
        window_row = label_index
        if label_index in self._label_index_by_window_row.values():
            window_row = next(row for row, index in self._label_index_by_window_row.items() if index == label_index)
        elif label_index in self._label_index_by_window_row:
            return None
        return window_row if self._window.oldest_row <= window_row < self._window.row_count else None

    def get_state(self) -> dict[str, Any]:
        return {
            "rows": [_get_row_state(row) for row in sorted(self.rows)],
            "delays": self._delay_estimator.get_state(),
            "reordered": np.array(list(self._label_index_by_window_row.items()), np.int64).reshape(-1, 2),
        }

    def set_state(self, reader: StateReader) -> None:
        self.rows = [_read_row(section, self._log.arrival_count) for section in reader.read_sections("rows")]
        keys = [row[:2] for row in self.rows]
        reader.require(keys == sorted(set(keys)), "has rows that are out of order")
        self._value_count = sum(row.value_count for row in self.rows)
        self._delay_estimator.set_state(reader.read_section("delays"))
        self._label_index_by_window_row = dict(reader.read_int_array("reordered", [None, 2]).tolist())
        self._update_log()

    def _record_label_index(self, label_index: int) -> None:
        """Record that the next row of the window has `label_index`, and forget the rows that have left it."""
        label_indices = self._label_index_by_window_row
        if label_index != self._window.row_count:
            label_indices[self._window.row_count] = label_index
        if len(label_indices) > 2 * self._window.capacity:
            oldest_row = self._window.oldest_row
            self._label_index_by_window_row = {row: index for row, index in label_indices.items() if row >= oldest_row}

    def _update_log(self) -> None:
        """Tell the kernels when they must return to Python."""
        estimator = self._delay_estimator
        self._log.buffers_all_rows = bool(self.rows or estimator.remaining_label_count)
        self._log.next_release_arrival = self.rows[0].arrival + estimator.min_age if self.rows else NEVER


def _get_row_state(row: BufferedRow) -> dict[str, Any]:
    return {
        "arrival": row.arrival,
        "label_index": row.label_index,
        "x": normalize_row(row.x, normalize_value),
        "y": normalize_row(row.y),
        "previous": row.lagged_labels and normalize_row(row.lagged_labels, normalize_value),
        "weight": row.weight,
        "time": row.timestamp,
    }


def _read_row(reader: StateReader, arrival_count: int) -> BufferedRow:
    lagged_labels = reader.read_value("previous", dict | None)
    return BufferedRow(
        arrival=reader.read_int("arrival", high=arrival_count - 1),
        label_index=reader.read_int("label_index"),
        x=normalize_row(reader.read_value("x", dict), normalize_value),
        y=normalize_row(reader.read_value("y", dict)),
        lagged_labels=lagged_labels and normalize_row(lagged_labels, normalize_value),
        weight=reader.read_float("weight", 0, MAX_WEIGHT),
        timestamp=reader.read_value("time", float),
    )
