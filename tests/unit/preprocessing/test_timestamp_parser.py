import datetime
import decimal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import InvalidRowError
from mbc_stream.preprocessing.timestamp_parser import has_utc_offset, parse_timestamp
from mbc_stream.preprocessing.timestamps import parse_iso_timestamp

MIDNIGHT = datetime.datetime(2026, 1, 31, tzinfo=datetime.UTC).timestamp()
TIME_ZONES = st.integers(-86_399, 86_399).map(lambda seconds: datetime.timezone(datetime.timedelta(seconds=seconds)))
DATETIMES = st.datetimes(datetime.datetime(1000, 1, 1), datetime.datetime(2999, 12, 31), timezones=TIME_ZONES)
STRFTIME_FORMATS = [
    "%Y-%m-%d %H:%M:%S%z",
    "%Y%m%dT%H%M%S%z",
    "%G-W%V-%uT%H:%M:%S%z",
    "%Y/%m/%d %H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S %z",
    "%B %d, %Y %I:%M:%S %p %z",
    "[%d/%b/%Y:%H:%M:%S %z]",
]


@given(DATETIMES)
def test_datetime_and_its_iso_text_match_the_standard_library(value):
    expected = pytest.approx(value.timestamp(), abs=1e-4, rel=0)
    assert parse_timestamp(value) == expected
    assert parse_iso_timestamp(value.isoformat()) == expected


@given(DATETIMES, st.sampled_from(STRFTIME_FORMATS))
def test_strftime_output_matches_the_standard_library(value, time_format):
    value = value.replace(microsecond=0)
    assert parse_timestamp(value.strftime(time_format)) == value.timestamp()


@given(DATETIMES, st.booleans())
def test_given_date_order_matches_the_standard_library(value, day_first):
    value = value.replace(microsecond=0)
    text = value.strftime("%d/%m/%Y %H:%M:%S %z" if day_first else "%m/%d/%Y %H:%M:%S %z")
    assert parse_timestamp(text, day_first=day_first) == value.timestamp()


@given(
    st.integers(260_000_000, 250_000_000_000), st.sampled_from([1, 10**3, 10**6, 10**9]), st.sampled_from([int, str])
)
def test_epoch_unit_is_inferred_from_the_magnitude(seconds, units_per_second, convert):
    assert parse_timestamp(convert(seconds * units_per_second)) == pytest.approx(seconds, abs=1e-3, rel=0)


@given(st.text("0123456789-+:./, TZWJanpm", max_size=30))
def test_arbitrary_text_gives_seconds_or_an_invalid_row_error(text):
    try:
        seconds = parse_timestamp(text)
    except InvalidRowError:
        assert parse_iso_timestamp(text) is None
    else:
        assert np.isfinite(seconds)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2026-01-31 9:30", MIDNIGHT + 34_200),
        ("2026-01-31 9.30", MIDNIGHT + 34_200),
        ("2026-01-31T09", MIDNIGHT + 32_400),
        ("2026-01-30T24:00", MIDNIGHT),
        ("2026-01-30T23:59:60Z", MIDNIGHT),
        ("2026-01-31T00:09:21+00:09:21", MIDNIGHT),
        ("31 Jan 2026 00:09:21 +00:09:21", MIDNIGHT),
        (" 20260131 ", MIDNIGHT),
        ("31/01/2026", MIDNIGHT),
        ("01/31/2026", MIDNIGHT),
        (datetime.date(2026, 1, 31), MIDNIGHT),
        (np.datetime64("2026-01-31T00:00", "ns"), MIDNIGHT),
        (decimal.Decimal(MIDNIGHT), MIDNIGHT),
        (datetime.time(9, 30), 34_200),
        ("9:30 AM", 34_200),
        ("18.00.00", 64_800),
        (20260131, 20260131),
    ],
)
def test_supported_format_gives_seconds(value, expected):
    assert parse_timestamp(value) == expected


@pytest.mark.parametrize(
    "value", ["", "soon", "2026", "20261331", "2026-02-30", "9" * 400, None, np.nan, np.inf, 10**400]
)
def test_invalid_time_is_rejected_with_the_column_name(value):
    with pytest.raises(InvalidRowError, match="'opened'"):
        parse_timestamp(value, name="opened")


def test_ambiguous_date_order_is_rejected_with_both_dates():
    with pytest.raises(InvalidRowError, match=r"2026-02-01.*2026-01-02"):
        parse_timestamp("01/02/2026")


def test_date_that_contradicts_the_given_order_is_rejected():
    with pytest.raises(InvalidRowError, match="day_first=False"):
        parse_timestamp("31/01/2026", day_first=False)


def test_unknown_time_zone_is_taken_as_utc_with_one_warning(caplog):
    timestamps = [parse_timestamp("31 Jan 2026 00:00 IST", name="departure") for _ in range(2)]
    assert timestamps == [MIDNIGHT, MIDNIGHT]
    assert ["'IST'" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-01-31 9:30 +01", True),
        ("20260131T0930Z", True),
        ("31 Jan 2026 9:30 EST", True),
        ("31 Jan 2026 9:30 IST", False),
        ("2026-01-31 9:30", False),
        ("09:30:00Z", False),
    ],
)
def test_utc_offset_is_detected(text, expected):
    assert has_utc_offset(text) == expected


@pytest.mark.parametrize("text", ["20260131", "1769817600", "2026-W05-6", "2026-01-31T09", "31/01/2026"])
def test_row_kernel_does_not_infer_a_time_from_other_formats(text):
    assert parse_iso_timestamp(text) is None


def test_import_does_not_load_numba():
    code = "import sys, mbc_stream.preprocessing.timestamp_parser; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
