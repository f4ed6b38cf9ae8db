"""Parses a value that is known to be a time, in any supported format.

`parse_timestamp` serves every interface. It normalizes text to ISO 8601, which the row kernel's parser in
`timestamps` converts to seconds. The regular expressions only split a text into its date, time of day and time zone,
and the standard library validates each part. Importing this module does not import numba.
"""

from __future__ import annotations

import calendar
import datetime
import email.utils
import functools
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..exceptions import InvalidRowError
from .values import Name, Row, check_row_type, normalize_value

logger = logging.getLogger(__name__)

_MIN_TIMESTAMP = -62_135_596_800  # The start of the year 1, in seconds since 1970.
_MAX_TIMESTAMP = 253_402_300_800  # The end of the year 9999. In milliseconds, this number is in 1978.
_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_MAX_TEXT_LENGTH = 80
_CACHE_SIZE = 1 << 14  # Dates and times of day are cached separately, since each repeats more often than their pair.
_VALID_YEARS = range(1000, 3000)

_EPOCH_PATTERN = re.compile(r"-?\d{9,}(\.\d*)?")  # Eight digits are a date.
_ISO_DATE = r"\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])"
_ISO_OFFSET = r"Z|[-+]\d\d(?::\d\d(?::[0-5]\d)?|\d\d(?:[0-5]\d)?)?"
_ISO_TIME = rf"(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-5]\d(?:[.,]\d{{1,9}})?)?(?: ?(?:{_ISO_OFFSET}))?"
_ISO_BASIC_DATETIME = r"\d{8}T\d{4}(?:\d\d)?(?:Z|[-+]\d{4})?"
_ISO_PATTERN = re.compile(rf"{_ISO_DATE}(?:[T ]{_ISO_TIME})?|{_ISO_TIME}|{_ISO_BASIC_DATETIME}")
_OFFSET_AFTER_TIME_PATTERN = re.compile(r"[T ]\d.*[-+Z]")
_AM_PM = r"\s?[AaPp]\.?[Mm]\b\.?"
_TIME_OF_DAY_PATTERN = re.compile(
    rf"""(?:(?<![\d.])|(?<=\.\s))
    (?P<time>
        \d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?
        | (?<=\s)\d\d?\.\d\d(?:\.\d\d(?:[.,]\d+)?)?(?![\d.])   # Dots are separators only after a date.
        | \d\d?(?:\.\d\d)?(?={_AM_PM})
    )
    (?P<am_pm>{_AM_PM})?
    (?:\s*(?:UTC|GMT)?\s?(?P<sign>[-+])(?P<hours>\d\d?):?(?:(?P<minutes>\d\d)(?::?(?P<seconds>\d\d))?)?(?!\d))?
    (?:\s*(?!OCT|SEPT|SAT)(?P<zone>UTC|Z|[A-Z]{{1,4}}T|MSK)\b)?
    (?:\s\([A-Za-z ]+\))?   # E-mail and JavaScript append the name of the zone.
    """,
    re.VERBOSE,
)
_DOTTED_TIME_PATTERN = re.compile(r"\d\d?\.\d\d\.\d\d")
_WEEKDAY_NAMES = "|".join([*calendar.day_name, *calendar.day_abbr, "tues", "thurs?"])
_WEEKDAY_PATTERN = re.compile(rf"\b({_WEEKDAY_NAMES})\b\.?", re.IGNORECASE)
_FILLER_WORD_PATTERN = re.compile(r"(?<=\d)(st|nd|rd|th)\b|\b(at|of)\b|(?<=\d)T\s*$|(?<=\bsep)t\b", re.IGNORECASE)
_YEAR_FIRST_PATTERN = re.compile(r"\d{4}([-/])\d\d?\1\d\d?|\d{4}\.\d\d\.\d\d")
_YEAR_LAST_PATTERN = re.compile(r"\d\d?([-/.]|\. )\d\d?\1\d{4}|\d\d?/\d\d?/\d\d|\d\d([-.])\d\d\2\d\d")
_MONTH_NAME_FORMATS = [
    date_format.replace("%b", month_directive)
    for date_format in ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
    for month_directive in ("%b", "%B")
]


class AmbiguousDateError(InvalidRowError):
    """A date such as 01/02/2024 is valid in both orders of day and month, and no order was given."""


class ParsedDatetime(NamedTuple):
    """A text in ISO 8601 for each order of day and month, or None for an order in which it is invalid."""

    day_first: str | None
    month_first: str | None
    unknown_zone: str = ""  # An abbreviation such as IST, which does not determine the UTC offset.

    @property
    def is_ambiguous(self) -> bool:
        return self.implied_day_first is None and self.day_first != self.month_first

    @property
    def implied_day_first(self) -> bool | None:
        """True if the day must come first, False if the month must, and None if either may."""
        if self.day_first and self.month_first:
            return None
        return self.day_first is not None

    def get_iso_text(self, day_first: bool | None) -> str | None:
        """Return the text for the order `day_first`, or None if that order is invalid, or is needed but is None."""
        if day_first is None:
            return None if self.is_ambiguous else self.day_first or self.month_first
        return self.day_first if day_first else self.month_first


def parse_timestamp(value: Any, *, name: Name = "time", day_first: bool | None = None) -> float:
    """Return `value` in seconds since 1970, or since midnight if it is a time of day.

    Parameters
    ----------
    value
        A datetime, date or time object, text in any format of `normalize_timestamp`, or a number since 1970.
        A time without a UTC offset is in UTC.
    name
        The column or field that an error names.
    day_first
        Whether 01/02/2024 is in February. If it is None, such a date is an error.

    Raises
    ------
    InvalidRowError
        If `value` is not a time, or the order of its day and month is ambiguous or contradicts `day_first`.

    Examples
    --------
    >>> {parse_timestamp(value) for value in ("20260131", "31 Jan 2026 1am +01:00", 1_769_817_600_000)}
    {1769817600.0}
    """
    if type(value) in (int, float):  # The daemon's record loop takes this path.
        return _convert_epoch_to_seconds(value, name)
    parse_iso_timestamp = _import_iso_parser()
    seconds = parse_iso_timestamp(value)
    if seconds is None:
        normalized = normalize_timestamp(value, name=name, day_first=day_first)
        seconds = parse_iso_timestamp(normalized) if isinstance(normalized, str) else normalized
    if seconds is None or not _MIN_TIMESTAMP <= seconds < _MAX_TIMESTAMP:
        raise _make_invalid_time_error(name, value)
    return seconds


def normalize_timestamp(value: Any, *, name: Name = "time", day_first: bool | None = None) -> str | float:
    """Return `value` as ISO 8601 text that keeps its local time, or in seconds since 1970 if it is a number.

    Text may have any format of `parse_datetime`, `parse_dotted_time` or `datetime.fromisoformat`, or be a number of
    at least nine digits. The parameters and errors are those of `parse_timestamp`.
    """
    value = normalize_value(name, value)
    if value is None:
        raise _make_invalid_time_error(name, value)
    if not isinstance(value, str):
        return _convert_epoch_to_seconds(value, name)
    text = value.strip()
    if _EPOCH_PATTERN.fullmatch(text):
        return _convert_epoch_to_seconds(float(text), name)
    parsed = parse_datetime(text) or parse_dotted_time(text) or parse_rare_iso_format(text)
    if parsed is None:
        raise _make_invalid_time_error(name, value)
    iso_text = parsed.get_iso_text(day_first)
    if iso_text is None and day_first is None:
        raise AmbiguousDateError(
            f"{name!r} has {value!r}, which is {parsed.day_first} with the day first and {parsed.month_first} with "
            "the month first. Write it in ISO 8601."
        )
    if iso_text is None:
        raise InvalidRowError(f"{name!r} has {value!r}, which is no date with {day_first=}. Write it in ISO 8601.")
    if parsed.unknown_zone:
        _warn_about_unknown_zone(name, parsed.unknown_zone)
    return iso_text


def normalize_time_feature(name: Name, value: Any) -> Any:
    """Normalize `value` of a column with the role "time". Such a column may also have words, which are unchanged."""
    if value is None or _import_iso_parser()(value) is not None:
        return value
    try:
        return normalize_timestamp(value, name=name)
    except AmbiguousDateError:
        raise
    except InvalidRowError:
        return value


def normalize_time_features(x: Row, time_names: Iterable[Name]) -> Row:
    """Return a copy of `x` in which `normalize_time_feature` has been applied to the columns `time_names`."""
    check_row_type(x)
    row = dict(x.items())
    for name in time_names:
        if name in row:
            row[name] = normalize_time_feature(name, row[name])
    return row


def has_utc_offset(text: str) -> bool:
    """Return whether `text`, which `parse_timestamp` accepts, has a date, a time of day and a UTC offset."""
    return _OFFSET_AFTER_TIME_PATTERN.search(str(normalize_timestamp(text))) is not None


def is_iso_8601(text: str) -> bool:
    """Return whether `text` has a common ISO 8601 format, which the row kernel parses without normalization."""
    return _ISO_PATTERN.fullmatch(text) is not None


def parse_datetime(text: str) -> ParsedDatetime | None:
    """Return `text` in ISO 8601, or None if it is neither a date nor a time of day. A plain number is neither.

    >>> parse_datetime("Tue, 31 Dec 2024 6:05 PM +0100").day_first
    '2024-12-31T18:05:00+01:00'
    >>> parse_datetime("1/2/24")[:2]
    ('2024-02-01', '2024-01-02')
    """
    if len(text) > _MAX_TEXT_LENGTH:
        return None
    if is_iso_8601(text):
        return ParsedDatetime(text, text)
    text = " ".join(text.split())
    text = text.removeprefix("[").removesuffix("]")  # Web servers log a time in brackets.
    text, weekday_count = _WEEKDAY_PATTERN.subn("", text)
    text = text.strip(" ,")
    match = _TIME_OF_DAY_PATTERN.search(text)
    if match is None:
        return _parse_date(text)

    time_of_day = _parse_time_of_day(match["time"], match["am_pm"] or "")
    offset = _parse_utc_offset(*match.group("sign", "hours", "minutes", "seconds", "zone"))
    if time_of_day is None or offset is None:
        return None
    iso_time = time_of_day + offset
    unknown_zone = match["zone"] if match["zone"] and not offset else ""

    date_text = f"{text[: match.start()]} {text[match.end() :]}".strip()
    if not date_text:
        is_range = match["sign"] and not match["minutes"]  # Such as 9am-5.
        return None if is_range or weekday_count else ParsedDatetime(iso_time, iso_time, unknown_zone)
    date = _parse_date(date_text)
    if date is None:
        return None
    day_first = date.day_first and f"{date.day_first}T{iso_time}"
    month_first = date.month_first and f"{date.month_first}T{iso_time}"
    return ParsedDatetime(day_first, month_first, unknown_zone)


def parse_dotted_time(text: str) -> ParsedDatetime | None:
    """Return a time of day such as 18.00.00 in ISO 8601, or None if `text` is not one."""
    time_of_day = _parse_time_of_day(text, "") if _DOTTED_TIME_PATTERN.fullmatch(text) else None
    return ParsedDatetime(time_of_day, time_of_day) if time_of_day else None


def parse_rare_iso_format(text: str) -> ParsedDatetime | None:
    """Parse formats such as 20260131, 2026-W05-6 and 2026-01-31T09, which in other columns could be codes."""
    if _EPOCH_PATTERN.fullmatch(text):  # fromisoformat would take the ninth digit as the separator before the time.
        return None
    try:
        iso_text = datetime.datetime.fromisoformat(text).isoformat()
    except ValueError:
        return None
    return ParsedDatetime(iso_text, iso_text)


@functools.cache
def _import_iso_parser() -> Callable[[Any], float | None]:
    """Import the compiled parser on first use, because numba is slow to load."""
    from .timestamps import parse_iso_timestamp

    return parse_iso_timestamp


def _convert_epoch_to_seconds(number: float, name: Name) -> float:
    """Interpret `number` in the largest unit, from seconds to nanoseconds, that gives a year from 1 to 9999."""
    for units_per_second in _UNITS_PER_SECOND:
        if _MIN_TIMESTAMP * units_per_second <= number < _MAX_TIMESTAMP * units_per_second:
            return number / units_per_second
    raise _make_invalid_time_error(name, number)


def _make_invalid_time_error(name: Name, value: Any) -> InvalidRowError:
    return InvalidRowError(
        f"{name!r} has {value!r:.40}, which is neither a time nor seconds since 1970. "
        "Write it in ISO 8601, such as 2026-01-31T09:30:00Z."
    )


@functools.lru_cache(_CACHE_SIZE)
def _warn_about_unknown_zone(name: Name, zone: str) -> None:
    """Log a warning. The cache limits that to once for each `name` and `zone`."""
    logger.warning(f"{name!r} has the time zone {zone!r}, whose offset is unknown, so its times are taken as UTC.")


@functools.lru_cache(_CACHE_SIZE)
def _parse_date(text: str) -> ParsedDatetime | None:
    text = _FILLER_WORD_PATTERN.sub("", text).strip(" ,:-")
    fields = re.findall(r"\d+|[A-Za-z]+", text)
    if len(fields) != 3 or re.search(r"[^\w\s,./-]", text):
        return None
    if _YEAR_LAST_PATTERN.fullmatch(text):
        day_first = _parse_date_fields(fields, ["%d %m %Y", "%d %m %y"])
        month_first = _parse_date_fields(fields, ["%m %d %Y", "%m %d %y"])
        return ParsedDatetime(day_first, month_first) if day_first or month_first else None
    date_formats = ["%Y %m %d"] if _YEAR_FIRST_PATTERN.fullmatch(text) else _MONTH_NAME_FORMATS
    date = _parse_date_fields(fields, date_formats)
    return ParsedDatetime(date, date) if date else None


def _parse_date_fields(fields: list[str], date_formats: list[str]) -> str | None:
    for date_format in date_formats:
        parsed = _try_strptime(" ".join(fields), date_format)
        if parsed and parsed.year in _VALID_YEARS:
            return parsed.date().isoformat()
    return None


@functools.lru_cache(_CACHE_SIZE)
def _parse_time_of_day(text: str, am_pm: str) -> str | None:
    fields = [field[:6] for field in re.findall(r"\d+", text)]  # strptime takes at most microseconds.
    if fields[0] == "24" and not am_pm and not any(map(int, fields[1:])):
        return "24:00:00"
    directives = ["%I" if am_pm else "%H", "%M", "%S", "%f"][: len(fields)]
    if am_pm:
        fields.append(am_pm.replace(".", "").strip())
        directives.append("%p")
    parsed = _try_strptime(" ".join(fields), " ".join(directives))
    return parsed.time().isoformat() if parsed else None


@functools.lru_cache(_CACHE_SIZE)
def _parse_utc_offset(
    sign: str | None, hours: str, minutes: str | None, seconds: str | None, zone: str | None
) -> str | None:
    """Return an offset such as "+01:00", "" if the zone is absent or unknown, or None if the offset is invalid."""
    if sign:
        offset = f"{sign}{hours:0>2}:{minutes or '00'}"
        if seconds:
            offset += f":{seconds}"
        return offset if _try_strptime(offset, "%z") else None
    if not zone:
        return ""
    midnight = email.utils.parsedate_to_datetime(f"1 Jan 2000 00:00 {zone}")  # It knows the zones of RFC 2822.
    return midnight.isoformat().removeprefix("2000-01-01T00:00:00")


def _try_strptime(text: str, time_format: str) -> datetime.datetime | None:
    try:
        return datetime.datetime.strptime(text, time_format)
    except ValueError:
        return None
