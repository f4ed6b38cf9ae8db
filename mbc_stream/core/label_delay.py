"""Delayed labels: the queue in which a predicted row waits for its labels, and the clock that times them."""

from __future__ import annotations

import dataclasses
import datetime
import heapq
import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from ..exceptions import InvalidRowError, InvalidRowTypeError
from ..native import F64
from ..preprocessing.dataframes import is_dict_sequence, to_narwhals
from ..preprocessing.timestamp_parser import parse_timestamp
from ..preprocessing.values import Name, Row, make_unknown_name_error, normalize_value

MAX_DELAY_ROWS = 1_000_000

ItemT = TypeVar("ItemT")

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TimeDelay:
    """Labels arrive `duration` after the time in a row's `time_column`, or at the time in its `label_time_column`."""

    time_column: Name
    duration: datetime.timedelta = datetime.timedelta()
    label_time_column: Name | None = None


def resolve_delay(delay: int | datetime.timedelta, time: Name | None, label_time: Name | None) -> int | TimeDelay:
    """Validate the delay options of an evaluator. Return a number of rows, or a `TimeDelay`."""
    if label_time is not None and delay:
        raise ValueError("Give either a delay or label_time, not both.")
    if label_time is None and not isinstance(delay, datetime.timedelta):
        if not 0 <= delay <= MAX_DELAY_ROWS:
            raise ValueError(f"delay must be from 0 to {MAX_DELAY_ROWS:,}, not {delay}.")
        if time is not None:
            raise ValueError(f"With time, delay is a timedelta, not the number of rows {delay}.")
        return delay
    duration = delay if isinstance(delay, datetime.timedelta) else datetime.timedelta()
    if duration < datetime.timedelta():
        raise ValueError(f"delay must not be negative, as {delay} is.")
    if time is None or time == label_time:
        raise ValueError("A duration or label_time needs time, another column that has each row's own time.")
    return TimeDelay(time, duration, label_time)


class LabelDelayQueue(Generic[ItemT]):
    """Holds an item for each predicted row until the row's labels arrive.

    Time is measured in rows or in seconds. Labels that arrive at a row's own time are known to that row. Labels with
    equal arrival times leave the queue in the order of their rows.

    >>> queue = LabelDelayQueue()
    >>> queue.push("first", arrival_time=5)
    >>> queue.push("second", arrival_time=3)
    >>> list(queue.pop_arrived(2)), list(queue.pop_arrived(5))
    ([], ['second', 'first'])
    """

    def __init__(self) -> None:
        self.pushed_count = 0
        self._heap: list[tuple[float, int, ItemT]] = []  # (arrival time, row index, item)

    def push(self, item: ItemT, arrival_time: float) -> None:
        """Add the next row's `item`. If `arrival_time` is NaN, its labels never arrive, and it is due at once."""
        due_time = -math.inf if math.isnan(arrival_time) else arrival_time
        heapq.heappush(self._heap, (due_time, self.pushed_count, item))
        self.pushed_count += 1

    def pop_arrived(self, time: float) -> Iterator[ItemT]:
        """Remove and yield the items that are due by `time`, which is NaN until some row has had a time."""
        time = -math.inf if math.isnan(time) else time
        while self._heap and self._heap[0][0] <= time:
            yield heapq.heappop(self._heap)[-1]


class StreamClock:
    """Reads the time of each row and the arrival time of its labels, and counts the irregular ones.

    A row without a time has that of the row before.
    """

    def __init__(self, delay: TimeDelay) -> None:
        self.delay = delay
        self._row_count = 0
        self._current_time = math.nan
        self._out_of_order_count = 0
        self._early_label_count = 0
        self._missing_label_time_count = 0

    def extract_times(self, X: Any) -> tuple[Any, F64, F64]:
        """Return `X` without the label time column, which no prediction may see, the row times and the label times."""
        times = read_timestamp_column(X, self.delay.time_column)
        self._row_count += len(times)
        for row, time in enumerate(times.tolist()):
            if math.isnan(time):
                times[row] = self._current_time
                continue
            self._out_of_order_count += time < self._current_time
            self._current_time = time
        label_time_column = self.delay.label_time_column
        if label_time_column is None:
            return X, times, times + self.delay.duration.total_seconds()
        return _drop_column(X, label_time_column), times, read_timestamp_column(X, label_time_column)

    def record_arrival(self, time: float, label_time: float, y: Row) -> bool:
        """Count a row if its `label_time` is irregular, and return whether its labels `y` will arrive."""
        will_arrive = not math.isnan(label_time)
        self._early_label_count += label_time < time
        self._missing_label_time_count += not will_arrive and any(label is not None for label in y.values())
        return will_arrive

    def end_stream(self) -> None:
        """Log a warning for each type of irregular time. Raise `InvalidRowError` if no row has had a time."""
        time_column = self.delay.time_column
        arrival_column = time_column if self.delay.label_time_column is None else self.delay.label_time_column
        if self._row_count and math.isnan(self._current_time):
            raise InvalidRowError(f"No row has a time in the column {time_column!r}.")
        if count := self._out_of_order_count:
            logger.warning(f"{time_column!r} runs backwards at {count:,} rows. Sort the rows by it.")
        if count := self._early_label_count:
            logger.warning(
                f"{arrival_column!r} is before {time_column!r} in {count:,} rows, which were learned at once."
            )
        if count := self._missing_label_time_count:
            logger.warning(f"{count:,} rows lack {arrival_column!r}, so their labels were not scored or learned.")


def read_timestamp_column(X: Any, name: Name, is_strict: bool = True) -> F64:
    """Return the column `name` of `X` in seconds since 1970, with NaN for a missing value.

    A value that is not a time raises `InvalidRowError` if `is_strict`, and is otherwise NaN too.
    """
    values = _get_column(X, name)
    timestamps = np.full(len(values), math.nan)
    for row_index, value in enumerate(values):
        if normalize_value(name, value) in (None, ""):
            continue
        try:
            timestamps[row_index] = parse_timestamp(value, name=name)
        except InvalidRowError:
            if is_strict:
                raise
    return timestamps


def _get_column(X: Any, name: Name) -> Any:
    if is_dict_sequence(X) or (isinstance(X, list) and not X):
        return [row.get(name) for row in X]
    if isinstance(X, Mapping):
        columns = X
    elif (frame := to_narwhals(X)) is not None:
        columns = frame.to_dict()
    else:
        raise InvalidRowTypeError(
            f"An array has no column {name!r}. Give a frame, a dict of columns, or a list of dicts."
        )
    if name not in columns:
        raise make_unknown_name_error("column", name, columns, InvalidRowError)
    return columns[name].to_list() if hasattr(columns[name], "to_list") else columns[name]


def _drop_column(X: Any, name: Name) -> Any:
    if isinstance(X, Mapping):
        return {key: value for key, value in X.items() if key != name}
    if is_dict_sequence(X) or isinstance(X, list):
        return [_drop_column(row, name) for row in X]
    return to_narwhals(X).drop([name]).to_native()
