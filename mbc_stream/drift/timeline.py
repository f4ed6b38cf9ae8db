"""Numbers the rows of the stream in the order of their arrival, and holds the time and the accuracy of the recent ones.

A row arrives when it is watched or, if it is not watched, when it is learned. A watched row is *pending* until it is
learned, and is recognized by the hash of its features.
"""

from __future__ import annotations

import datetime
import math
from typing import Any

import numpy as np

from ..native import F32, F64, Struct, inline, kernel
from ..preprocessing.hash_ring import (
    NO_ROW,
    HashRing,
    find_nearest_row,
    get_hash,
    insert_hash,
    overwrite_hash,
    shorten_hash,
)
from ..preprocessing.schema import IS_TIMESTAMP, NUMERIC_VALUE, USES_ORDINAL_DAYS
from ..preprocessing.sliding_window import SlidingWindow, extract_series
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import SECONDS_PER_DAY
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .events import WORST_ACCURACY_WINDOW_ROWS, AccuracySummary

NO_TIME = math.inf  # The caller has passed no time for the row.
MAX_PENDING_ROWS = 100_000  # A row that is learned more rows after it was watched counts as a new row.
_NOT_PENDING = 0  # In place of a row hash.
_INITIAL_CAPACITY = 16
_UNIX_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_MIN_TIMESTAMP = -6e10  # The range of `datetime`, in Unix seconds.
_MAX_TIMESTAMP = 2.5e11
_BASELINE_ACCURACY_ROWS = 500  # Labelled rows before a change point.
_MIN_LABELED_ROWS = 20
_MIN_ACCURACY_DROP = 0.1
_MIN_Z_SCORE = 3.0
_MONOTONICITY_SAMPLE_ROWS = 200
_MIN_MONOTONIC_FRACTION = 0.75  # Excludes time columns that do not follow the stream, such as a date of birth.


class RowTimeline(Struct, Stateful):
    """Ring buffers of the rows from `history_row_count` before the oldest pending one. All rows are stream rows."""

    row_count: int = field(key="rows", high=2**60)
    last_matched_row: int = field(fill=NO_ROW, key="last_match", low=NO_ROW, high=2**60)
    oldest_row: int
    oldest_pending_row: int
    history_row_count: int
    current_timestamp: float  # The last time that the caller has passed, in Unix seconds, or NaN.
    timestamps: F64
    row_accuracies: F32  # The fraction of the row's labels that were predicted correctly, or NaN.
    pending_hashes: HashRing

    def __init__(self, history_row_count: int) -> None:
        self.history_row_count = history_row_count
        self.current_timestamp = math.nan
        self.restart_at(0)

    def restart_at(self, row_count: int) -> None:
        """Discard the stored rows, and give the next row the number `row_count`."""
        self.row_count = row_count
        self._store_rows(np.zeros(0), np.zeros(0), np.zeros(0))

    def ensure_capacity(self) -> None:
        if is_timeline_full(self):
            state = self.get_state()
            self._store_rows(state["times"], state["hits"], state["pending"])

    def correct_accuracy(self, row: int, accuracy: float) -> None:
        """Replace the accuracy of `row`, if it is still stored."""
        self.row_accuracies[self._get_rows(row, row + 1) % len(self.row_accuracies)] = accuracy

    def measure_accuracy(self, start_row: int, change_point: int, end_row: int) -> tuple[AccuracySummary, float] | None:
        """Return the accuracy around `change_point` and the largest significant cumulative loss after it.

        Only the rows from `start_row` to `end_row` are used. Return None if too few of them have labels.
        """
        _, before = self._get_labeled_rows(start_row, change_point)
        _, after = self._get_labeled_rows(change_point, end_row)
        before = before[-_BASELINE_ACCURACY_ROWS:]
        if len(before) < _MIN_LABELED_ROWS or not len(after):
            return None
        mean_before = float(before.mean())
        mean_after = float(after.mean())
        rolling_means = compute_rolling_means(after, min(WORST_ACCURACY_WINDOW_ROWS, len(after)))
        worst = max(0.0, min(float(rolling_means.min()), mean_after))
        summary = AccuracySummary(mean_before, worst, mean_after)
        losses = (mean_before - after).cumsum()
        row_counts = np.arange(1.0, len(after) + 1)
        standard_errors = np.concatenate([before, after]).std() * np.sqrt(row_counts + row_counts**2 / len(before))
        return summary, float(losses[losses > _MIN_Z_SCORE * standard_errors].max(initial=0))

    def find_accuracy_drop(self, start_row: int, min_row: int) -> int | None:
        """Return the row, from `min_row` on, since which accuracy has been at a new low, or None.

        At a new low, accuracy is `_MIN_ACCURACY_DROP` below that of every equally long interval since `start_row`.
        """
        labeled_rows, accuracies = self._get_labeled_rows(start_row, self.row_count)
        split_index = max(int(np.searchsorted(labeled_rows, min_row)), (len(accuracies) + 1) // 2)
        if len(accuracies) - split_index < _MIN_LABELED_ROWS:
            return None
        losses = accuracies[:split_index].mean() - _MIN_ACCURACY_DROP - accuracies[split_index:]
        length = 1 + int(losses[::-1].cumsum().argmax())
        if length < _MIN_LABELED_ROWS:
            return None
        previous_low = compute_rolling_means(accuracies[:-length], length).min()
        if accuracies[-length:].mean() + _MIN_ACCURACY_DROP > previous_low:
            return None
        return int(labeled_rows[-length])

    def get_row_time(self, training_data: TrainingData, window_row: int) -> datetime.datetime | None:
        """Return the time of a row of `training_data` from a monotonic time column, or as the caller has passed it."""
        seconds, utc_offset = _read_column_timestamp(training_data, window_row)
        if math.isnan(seconds):
            row = training_data.window.get_stream_row(window_row)
            seconds = self.timestamps[self._get_rows(row, row + 1) % len(self.timestamps)].max(initial=-math.inf)
        if not _MIN_TIMESTAMP < seconds < _MAX_TIMESTAMP:
            return None
        time = _UNIX_EPOCH + datetime.timedelta(seconds=seconds)
        if math.isnan(utc_offset):
            return time.replace(tzinfo=None)
        utc_offset = utc_offset % SECONDS_PER_DAY - SECONDS_PER_DAY * (utc_offset < 0)
        return time.astimezone(datetime.timezone(datetime.timedelta(seconds=utc_offset)))

    def get_state(self) -> dict[str, Any]:
        slots = self._get_rows(0, self.row_count) % len(self.timestamps)
        return super().get_state() | {
            "now": np.array([self.current_timestamp]),
            "times": self.timestamps[slots],
            "hits": self.row_accuracies[slots],
            "pending": get_hash(self.pending_hashes, self._get_rows(self.oldest_pending_row, self.row_count)),
        }

    def set_state(self, reader: StateReader) -> None:
        self.load_fields(reader)
        self.current_timestamp = reader.read_nullable_float_array("now", [1]).item()
        accuracies = reader.read_nullable_float_array("hits", [None], 0, 1)
        pending_hashes = reader.read_int_array("pending", [None], high=2**31 - 1)
        reader.require(len(pending_hashes) <= len(accuracies) <= self.row_count, "has too many rows")
        self._store_rows(reader.read_nullable_float_array("times", [len(accuracies)]), accuracies, pending_hashes)

    def _store_rows(self, timestamps: Any, accuracies: Any, pending_hashes: Any) -> None:
        """Allocate ring buffers with a free slot, and fill them with the values of the newest rows."""
        self.oldest_row = self.row_count - len(timestamps)
        self.oldest_pending_row = self.row_count - len(pending_hashes)
        self.pending_hashes = HashRing(_get_capacity(len(pending_hashes)), self.oldest_pending_row, pending_hashes)
        self.timestamps = np.zeros(_get_capacity(len(timestamps)))
        self.row_accuracies = np.zeros(len(self.timestamps), np.float32)
        slots = self._get_rows(0, self.row_count) % len(self.timestamps)
        self.timestamps[slots] = timestamps
        self.row_accuracies[slots] = accuracies

    def _get_rows(self, start_row: int, end_row: int) -> Any:
        """Return the stored rows from `start_row` to `end_row`."""
        end_row = min(end_row, self.row_count)
        return np.arange(min(max(start_row, self.oldest_row), end_row), end_row)

    def _get_labeled_rows(self, start_row: int, end_row: int) -> tuple[Any, F64]:
        """Return the labeled rows from `start_row` to `end_row`, and their accuracies."""
        end_row = min(end_row, self.row_count)
        start_row = min(max(start_row, self.oldest_row), end_row)
        start_slot = start_row % len(self.row_accuracies)
        head = self.row_accuracies[start_slot : start_slot + end_row - start_row]
        accuracies = np.concatenate([head, self.row_accuracies[: end_row - start_row - len(head)]], dtype=float)
        (offsets,) = (~np.isnan(accuracies)).nonzero()
        return start_row + offsets, accuracies.take(offsets)


def _get_capacity(row_count: int) -> int:
    return max(_INITIAL_CAPACITY, 1 << row_count.bit_length())


def _read_column_timestamp(training_data: TrainingData, row: int) -> tuple[float, float]:
    """Return the Unix time of `row` in the most monotonic time column, and that column's UTC offset in seconds.

    The time is NaN without such a column, and the offset is NaN for times without a zone.
    """
    schema = training_data.schema
    window = training_data.window
    time_ids = schema.find_flagged_features(IS_TIMESTAMP).tolist()
    column_ids = [column_id for column_id in time_ids if not schema.has_flag(column_id, USES_ORDINAL_DAYS)]
    if not column_ids:
        return math.nan, 0.0
    start_row = min(max(row, window.oldest_row), window.row_count - 1)
    end_row = min(start_row + _MONOTONICITY_SAMPLE_ROWS, window.row_count)
    columns = [
        series["number"][(series["code"] == NUMERIC_VALUE) & (abs(series["number"]) > SECONDS_PER_DAY)]
        for series in extract_series(window, schema, column_ids, start_row, end_row)
    ]
    ascent_counts = [np.count_nonzero(np.diff(column) >= 0) for column in columns]
    best_index = int(np.argmax(ascent_counts))
    timestamps = columns[best_index]
    if not len(timestamps) or ascent_counts[best_index] < _MIN_MONOTONIC_FRACTION * (len(timestamps) - 1):
        return math.nan, 0.0
    utc_offset = training_data.input_pipeline.parser.utc_offsets[column_ids[best_index]]
    return float(timestamps[0]), float(utc_offset)


def compute_rolling_means(values: Any, length: int) -> F64:
    """Return the mean of every `length` consecutive `values`."""
    sums = np.concatenate([[0.0], np.cumsum(values)])
    return (sums[length:] - sums[:-length]) / length


@inline
def is_timeline_full(timeline: RowTimeline) -> bool:
    """Return whether Python must call `ensure_capacity` before the next row is recorded."""
    lacks_slot = timeline.row_count - timeline.oldest_row == len(timeline.timestamps)
    return lacks_slot or timeline.row_count - timeline.oldest_pending_row == len(timeline.pending_hashes.hashes)


@kernel
def record_watched_row(timeline: RowTimeline, window: SlidingWindow, row_hash: int, timestamp: float) -> None:
    """Record the arrival of the row that is next appended to `window`."""
    _assign_row(timeline, window, _append_row(timeline, shorten_hash(row_hash)), timestamp)


@kernel
def record_learned_row(
    timeline: RowTimeline, window: SlidingWindow, row_hash: int, timestamp: float, accuracy: float
) -> bool:
    """Record the `accuracy` of the row that is next appended to `window`. Return whether it has been watched."""
    row = _find_pending_row(timeline, shorten_hash(row_hash))
    is_watched = row != NO_ROW
    if is_watched:
        overwrite_hash(timeline.pending_hashes, row, _NOT_PENDING)
        timeline.last_matched_row = row
    else:
        row = _append_row(timeline, _NOT_PENDING)
    timeline.row_accuracies[row % len(timeline.row_accuracies)] = accuracy
    _assign_row(timeline, window, row, timestamp)
    return is_watched


@inline
def _find_pending_row(timeline: RowTimeline, short_hash: int) -> int:
    """Among equal rows, prefer the one after the last match, as with late labels in order, and then the newest."""
    hashes = timeline.pending_hashes
    successor = max(timeline.last_matched_row + 1, timeline.oldest_pending_row)
    newest = timeline.row_count - 1
    if successor <= newest and get_hash(hashes, successor) == short_hash:
        return successor
    if timeline.oldest_pending_row <= newest and get_hash(hashes, newest) == short_hash:
        return newest
    return find_nearest_row(hashes, short_hash, timeline.oldest_pending_row, timeline.last_matched_row, successor)


@inline
def _append_row(timeline: RowTimeline, short_hash: int) -> int:
    row = timeline.row_count
    timeline.row_count += 1
    timeline.timestamps[row % len(timeline.timestamps)] = timeline.current_timestamp
    timeline.row_accuracies[row % len(timeline.row_accuracies)] = np.nan
    insert_hash(timeline.pending_hashes, row, short_hash)
    return row


@inline
def _assign_row(timeline: RowTimeline, window: SlidingWindow, row: int, timestamp: float) -> None:
    """Make `row` the stream row of the next row of `window`, set its time, and drop the rows that are too old."""
    window.stream_shifts[window.row_count % window.capacity] = row - window.row_count
    if timestamp != NO_TIME:
        timeline.current_timestamp = timestamp
        timeline.timestamps[row % len(timeline.timestamps)] = timestamp
    pending_row = max(timeline.oldest_pending_row, timeline.row_count - MAX_PENDING_ROWS)
    while pending_row < timeline.row_count and get_hash(timeline.pending_hashes, pending_row) == _NOT_PENDING:
        pending_row += 1
    timeline.oldest_pending_row = pending_row
    timeline.oldest_row = max(timeline.oldest_row, pending_row - timeline.history_row_count)
