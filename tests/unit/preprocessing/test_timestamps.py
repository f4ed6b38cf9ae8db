import calendar
import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream.preprocessing.timestamps import get_month, get_weekday, parse_iso_timestamp

ZONES = st.integers(-14 * 60, 14 * 60).map(lambda minutes: datetime.timezone(datetime.timedelta(minutes=minutes)))


@given(st.datetimes(datetime.datetime(2, 1, 1), timezones=st.none() | ZONES), st.sampled_from("T "))
def test_iso_timestamp_matches_the_standard_library(timestamp, separator):
    expected = timestamp.replace(tzinfo=timestamp.tzinfo or datetime.UTC).timestamp()
    assert parse_iso_timestamp(timestamp.isoformat(separator)) == pytest.approx(expected, abs=1e-4, rel=0)
    day = (timestamp.date() - datetime.date(1970, 1, 1)).days
    assert parse_iso_timestamp(timestamp.date().isoformat()) == 86_400 * day
    assert (get_weekday(day), get_month(day) + 1) == (timestamp.weekday(), timestamp.month)


@pytest.mark.parametrize(
    "text", ["2024-05-06T07:08Z", "20240506T070800", "2024-05-06 09:08 +02", "2024-05-06T06:08-0100"]
)
def test_alternative_iso_8601_forms_are_parsed(text):
    assert parse_iso_timestamp(text) == calendar.timegm((2024, 5, 6, 7, 8, 0))


@pytest.mark.parametrize(
    "text", ["2023-02-29", "2024-13-01", "20240506", "1234", "25:00", "3:1", "2024-05-06x", "10:30 ok", "09:00-12:00"]
)
def test_invalid_timestamp_gives_none(text):
    assert parse_iso_timestamp(text) is None
