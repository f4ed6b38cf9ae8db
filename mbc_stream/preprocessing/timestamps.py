"""Kernels that parse ISO 8601 text and compute the weekday and month of a day.

They accept only formats that cannot be a number or a code, so they also decide whether an undeclared column holds
times. For a value that is known to be a time, use `timestamp_parser.parse_timestamp`.

In the kernels, `text` is the address of a Python string, and `index` is an index into it.
"""

from __future__ import annotations

import math

from ..native import entry_point, inline, kernel
from ..native.cpython import read_character, string_length
from .values import SECONDS_PER_DAY

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = ["January", "February", "March", "April", "May", "June"]
MONTHS += ["July", "August", "September", "October", "November", "December"]

_MAX_TIMESTAMP_LENGTH = 40  # characters
_DASH, _COLON, _PLUS, _DOT, _COMMA, _SPACE, _T, _Z, _ZERO = b"-:+., TZ0"
_EPOCH_OFFSET_DAYS = 719_468  # from 1 March of the year 0 to 1 January 1970
_DAYS_PER_ERA = 146_097  # An era is 400 years.


def parse_iso_timestamp(value: object) -> float | None:
    """Return the seconds since 1970, or since midnight for a time of day, or None if `value` is not ISO 8601 text."""
    seconds = _parse_utc_seconds(id(value)) if type(value) is str else math.nan
    return None if math.isnan(seconds) else seconds


@kernel
def parse_local_timestamp(text: int) -> tuple[float, float]:
    """Return the local time and the UTC offset in seconds. Each is NaN if `text` does not state it."""
    length = string_length(text)
    if not 4 <= length <= _MAX_TIMESTAMP_LENGTH:
        return math.nan, 0.0
    days, index = _parse_date(text)
    if index == length:
        return float(days * SECONDS_PER_DAY), math.nan
    has_date = index > 0
    is_basic_format = index == 8
    if has_date:
        separator = _peek_character(text, index)
        if separator != _T and separator != _SPACE:
            return math.nan, 0.0
        index += 1
    seconds, index = _parse_time_of_day(text, index, is_basic_format)
    is_range = not has_date and index <= 5 and _peek_character(text, index) == _DASH  # Such as 09:00-12:00.
    if is_range:
        return math.nan, 0.0
    utc_offset, index = _parse_utc_offset(text, index)
    local_time = days * SECONDS_PER_DAY + seconds if index == length else math.nan
    return local_time, utc_offset


@inline
def to_utc(local_time: float, utc_offset: float) -> float:
    """Return `local_time` in UTC. If `utc_offset` is NaN, it is taken to be in UTC already."""
    return local_time - utc_offset if utc_offset == utc_offset else local_time


@inline
def get_weekday(day: int) -> int:
    """Return the weekday of `day`, which counts from 1 January 1970. Monday is 0."""
    return (day + 3) % 7


@inline
def get_month(day: int) -> int:
    """Return the month of `day`, which counts from 1 January 1970. January is 0."""
    # Years start in March here, which puts the leap day last.
    day_of_era = (day + _EPOCH_OFFSET_DAYS) % _DAYS_PER_ERA
    year = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // (_DAYS_PER_ERA - 1)) // 365
    day_of_year = day_of_era - (365 * year + year // 4 - year // 100)
    return ((5 * day_of_year + 2) // 153 + 2) % 12


@entry_point
def _parse_utc_seconds(text: int) -> float:
    return to_utc(*parse_local_timestamp(text))


@kernel
def _parse_date(text: int) -> tuple[int, int]:
    """Return the days since 1970 and the index after the date, or zeros. A date without dashes needs a T after it."""
    has_dashes = _peek_character(text, 4) == _DASH and _peek_character(text, 7) == _DASH
    if not has_dashes and _peek_character(text, 8) != _T:
        return 0, 0
    year = _parse_digits(text, 0, 4)
    month = _parse_digits(text, 4 + has_dashes, 2)
    day = _parse_digits(text, 6 + 2 * has_dashes, 2)
    if year < 1 or not 1 <= month <= 12 or not 1 <= day <= 31:
        return 0, 0
    year -= month <= 2
    day_of_year = (153 * ((month + 9) % 12) + 2) // 5 + day - 1
    days = 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - _EPOCH_OFFSET_DAYS
    if get_month(days) != month - 1:  # Such as 30 February.
        return 0, 0
    return days, 8 + 2 * has_dashes


@kernel
def _parse_time_of_day(text: int, index: int, is_basic_format: bool) -> tuple[float, int]:
    """Return the seconds since midnight, or NaN, and the index after them. The basic format may omit the colons."""
    hour_width = 1 if _peek_character(text, index + 1) == _COLON else 2
    hour = _parse_digits(text, index, hour_width)
    index += hour_width
    colon_width = int(_peek_character(text, index) == _COLON)
    minute = _parse_digits(text, index + colon_width, 2)
    index += colon_width + 2
    if not (colon_width or is_basic_format) or not 0 <= hour <= 24 or not 0 <= minute < 60:
        return math.nan, index
    seconds = float(3600 * hour + 60 * minute)
    second = _parse_field(text, index, colon_width)
    if not 0 <= second <= 60:
        return seconds, index
    index += colon_width + 2
    fraction = 0.0
    if _peek_character(text, index) == _DOT or _peek_character(text, index) == _COMMA:
        index += 1
        digit_weight = 0.1
        while _parse_digits(text, index, 1) >= 0:
            fraction += digit_weight * _parse_digits(text, index, 1)
            digit_weight /= 10
            index += 1
    return seconds + second + fraction, index


@kernel
def _parse_utc_offset(text: int, index: int) -> tuple[float, int]:
    """Return the UTC offset in seconds, or NaN if there is none, and the index after it."""
    sign_index = index + (_peek_character(text, index) == _SPACE)
    sign = _peek_character(text, sign_index)
    if sign == _Z:
        return 0.0, sign_index + 1
    hours = _parse_digits(text, sign_index + 1, 2)
    if (sign != _PLUS and sign != _DASH) or not 0 <= hours < 24:
        return math.nan, index
    index = sign_index + 3
    offset = 3600.0 * hours
    colon_width = int(_peek_character(text, index) == _COLON)
    minutes = _parse_field(text, index, colon_width)
    if minutes >= 0:
        offset += 60 * minutes
        index += colon_width + 2
        seconds = _parse_field(text, index, colon_width)  # Local mean times have them, such as +00:09:21 in Paris.
        if 0 <= seconds < 60:
            offset += seconds
            index += colon_width + 2
    return offset if sign == _PLUS else -offset, index


@kernel
def _parse_field(text: int, index: int, colon_width: int) -> int:
    """Return the two-digit number at `index`, after a colon if `colon_width` is 1, or -1 if there is none."""
    if colon_width and _peek_character(text, index) != _COLON:
        return -1
    return _parse_digits(text, index + colon_width, 2)


@kernel
def _parse_digits(text: int, index: int, digit_count: int) -> int:
    """Return the number of `digit_count` digits at `index`, or -1 if one of the characters is not a digit."""
    number = 0
    for digit_index in range(index, index + digit_count):
        digit = _peek_character(text, digit_index) - _ZERO
        if not 0 <= digit <= 9:
            return -1
        number = 10 * number + digit
    return number


@kernel
def _peek_character(text: int, index: int) -> int:
    """Return the code of the character at `index`, or 0 past the end."""
    return read_character(text, index) if index < string_length(text) else 0
