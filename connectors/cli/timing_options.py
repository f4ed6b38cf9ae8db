"""The options that give the time of each row and the delay of its labels."""

import dataclasses
import datetime
import itertools
import re
from collections.abc import Iterable
from typing import Annotated, Any

from typer import BadParameter, Option

from ..formatting import format_count
from .terminal import print_warning

_SECONDS_PER_UNIT = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_UNIT_ALIASES = {"s": "second", "sec": "second", "m": "minute", "min": "minute", "h": "hour", "d": "day", "w": "week"}
_UNIT_ALIASES |= {unit + suffix: unit for unit in _SECONDS_PER_UNIT for suffix in ("", "s")}
_DURATION_PATTERN = re.compile(r"(\d{1,8}(?:\.\d+)?) *([a-z]+)")
_SAMPLE_ROW_COUNT = 1000
_MIN_ORDERED_FRACTION = 0.9  # of non-decreasing steps, for a column to count as the time of the rows


@dataclasses.dataclass
class TimingOptions:
    delay: Annotated[
        str,
        Option(help="How long after a row its labels arrive: rows, or such as 90min, 12h, 7d.", metavar="N|TIME"),
    ] = "0"
    time: Annotated[
        str | None, Option(help="The column with each row's time. Default: one that is in order.", metavar="COLUMN")
    ] = None
    label_time: Annotated[
        str | None,
        Option(help="The column with the time when a row's labels came. It is no feature.", metavar="COLUMN"),
    ] = None

    def __post_init__(self) -> None:
        self.parsed_delay = _parse_delay(self.delay)
        if self.label_time and self.parsed_delay:
            raise ValueError("Give either --delay or --label-time, not both.")

    @property
    def required_columns(self) -> list[str]:
        return [name for name in (self.time, self.label_time) if name]

    @property
    def follow_arguments(self) -> dict[str, Any]:
        """The keyword arguments of `evaluate.follow`."""
        if not self._needs_time_column:
            return {"delay": self.parsed_delay}
        return {"delay": self.parsed_delay, "time": self.time, "label_time": self.label_time}

    @property
    def description(self) -> str:
        """A sentence for the report that says when each row was learned."""
        return f"Each row was predicted, then learned {self.arrival_description}."

    @property
    def arrival_description(self) -> str:
        """A phrase that says when a row's labels arrive."""
        if self.label_time:
            return f"at its time in {self.label_time}"
        if self._needs_time_column:
            return f"{self.delay} after its time in {self.time}"
        return f"{format_count(int(self.delay), 'row')} later" if self.parsed_delay else "at once"

    def detect_time_column(self, X: Any) -> None:
        """Unless --time is given, choose the column of the block `X` whose dates are closest to sorted."""
        if not self.time:
            self._set_time_column(self._list_ordered_columns(X))

    def detect_sort_column(self, X: Any) -> None:
        """Like `detect_time_column` for a whole file, but accept descending dates, and reject a constant date."""
        from mbc_stream.preprocessing.dataframes import take_rows

        from ..files.blocks import count_rows

        if self.time:
            return
        reversed_sample: Any = range(count_rows(X))[::-1][:_SAMPLE_ROW_COUNT]
        names = self._list_ordered_columns(X) + self._list_ordered_columns(take_rows(X, reversed_sample))
        self._set_time_column(name for name in names if _has_distinct_times(X, name))

    def extract_timestamps(self, X: Any) -> Any:
        """Return each row's time in seconds since 1970, or None. Small numbers are relative times, and give NaN."""
        import numpy as np

        from mbc_stream.core.label_delay import read_timestamp_column

        if self.time is None:
            return None
        times = read_timestamp_column(X, self.time, is_strict=False)
        return np.where(abs(times) < 365 * _SECONDS_PER_UNIT["day"], np.nan, times)

    def _list_ordered_columns(self, X: Any) -> list[str]:
        """Return the columns of the block `X` whose first dates are nearly sorted, the closest to sorted first."""
        names = dict.fromkeys(X if isinstance(X, dict) else itertools.chain(*X[:_SAMPLE_ROW_COUNT]))
        fractions = {name: _compute_ordered_fraction(X, name) for name in names if name != self.label_time}
        ordered_names = [name for name in fractions if fractions[name] >= _MIN_ORDERED_FRACTION]
        return sorted(ordered_names, key=fractions.__getitem__, reverse=True)

    def _set_time_column(self, candidates: Iterable[str]) -> None:
        self.time = next(iter(candidates), None)
        if self._needs_time_column and self.time is None:
            raise ValueError("No column has dates in order. Sort the rows by time, and name that column with --time.")
        if self._needs_time_column:
            print_warning(f"Each row's time is taken from {self.time!r}. --time names another column.")

    @property
    def _needs_time_column(self) -> bool:
        return bool(self.label_time) or isinstance(self.parsed_delay, datetime.timedelta)


def _parse_delay(text: str) -> int | datetime.timedelta:
    if re.fullmatch(r"\s*\+?\d{1,18}\s*", text):
        return int(text)
    match = _DURATION_PATTERN.fullmatch(text.strip().replace("H", "h").replace("D", "d"))
    if not match or match[2] not in _UNIT_ALIASES:
        message = f"{text!r} is neither a number of rows nor a duration such as 30s, 90min, 12h, 7d or 2w."
        raise BadParameter(message, param_hint="--delay")
    return datetime.timedelta(seconds=float(match[1]) * _SECONDS_PER_UNIT[_UNIT_ALIASES[match[2]]])


def _has_distinct_times(X: Any, name: Any) -> bool:
    import numpy as np

    from mbc_stream.core.label_delay import read_timestamp_column

    times = read_timestamp_column(X, name, is_strict=False)
    return len(np.unique(times[~np.isnan(times)])) > 1


def _compute_ordered_fraction(X: Any, name: Any) -> float:
    """Return the fraction of non-decreasing steps in a sample of column `name`, or 0 unless it holds mostly dates."""
    from mbc_stream.preprocessing.timestamps import parse_iso_timestamp
    from mbc_stream.preprocessing.values import normalize_value

    values = X[name][:_SAMPLE_ROW_COUNT] if isinstance(X, dict) else [row.get(name) for row in X[:_SAMPLE_ROW_COUNT]]
    texts = [str(normalize_value(name, value)) for value in values if isinstance(value, str | datetime.date)]
    dates = [
        time
        for time in map(parse_iso_timestamp, texts)
        if time is not None and abs(time) > 2 * _SECONDS_PER_UNIT["day"]
    ]
    if 2 * len(dates) <= len(values):
        return 0.0
    decrease_count = sum(later < earlier for earlier, later in itertools.pairwise(dates))
    return 1 - decrease_count / len(dates)
