import datetime
import io
import json
import sys

import pyarrow as pa
import pyarrow.parquet
import pytest
from mbc_connectors import files

from mbc_stream import MBC
from mbc_stream.preprocessing.timestamps import parse_iso_timestamp

EXTENSIONS = ["csv", "jsonl", "json", "parquet", "arff"]


def make_parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file)
    return file.getvalue()


def make_file(values, extension="csv"):
    records = [{"at": value, "queue": "a"} for value in values]
    if extension == "parquet":
        return make_parquet(at=values, queue=["a"] * len(values))
    if extension == "json":
        return json.dumps(records, indent=0).encode()
    if extension == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in records).encode()
    header = "at,queue\n" if extension == "csv" else "@relation r\n@attribute at string\n@attribute queue {a}\n@data\n"
    return (header + "".join(f'"{value}",a\n' for value in values)).encode()


@pytest.fixture
def read_column(read_rows):
    def read(values, extension="csv", **options):
        return [x["at"] for x, _ in read_rows(make_file(values, extension), f"a.{extension}", **options)]

    return read


TEXTS_BY_ISO_TEXT = {
    "2024-12-31": [
        *("31/12/2024", "12/31/24", "31.12.2024", "31. 12. 2024", "2024/12/31", "31-12-2024", "31-Dec-2024"),
        *("31-DEC-24", "31DEC2024", "Dec 31, 2024", "31 December 2024", "Tuesday, December 31st, 2024"),
        "Tue 31.12.2024",
    ],
    "2024-09-05": ["Sept. 5, 2024", "2024-9-5", "5th of September 2024"],
    "2024-12-31T18:05:00": [
        *("31/12/2024 18:05", "12/31/2024, 6:05:00\u202fPM", "31.12.24 18.05.00", "Dec 31, 2024 at 6:05 p.m."),
        *("Tue Dec 31 18:05:00 2024", "2024-12-31 6:05 PM", "31-DEC-24 06.05.00.000000000 PM", "18:05 31 Dec 2024"),
        "31/12/2024 18:05 CET",
    ],
    "2024-12-31T00:05:00": ["12/31/2024 12:05 AM"],
    "2024-12-31T18:05:00.250000+00:00": ["2024-12-31 18:05:00.25 UTC", "2024-12-31T18:05:00.250 +0000 UTC"],
    "2024-12-31T18:05:00+01:00": [
        *("Tue, 31 Dec 2024 18:05:00 +0100", "[31/Dec/2024:18:05:00 +0100]", "31/12/2024 18:05 GMT+1"),
        *("Tue Dec 31 2024 18:05:00 GMT+0100 (Central European Time)", "Tue Dec 31 18:05:00 +0100 2024"),
    ],
    "2024-12-31T18:05:00-05:00": ["Tue, 31 Dec 2024 18:05:00 EST"],
    "21:05:00": ["9:05 PM", "9:05pm", "9.05 pm"],
}


@pytest.mark.parametrize(("text", "iso"), [(text, iso) for iso, texts in TEXTS_BY_ISO_TEXT.items() for text in texts])
def test_common_format_is_converted_to_iso_8601(read_column, text, iso):
    assert read_column([text]) == [iso]


@pytest.mark.parametrize(
    "values",
    [
        ["1.2.10", "1.2.11", "2.0.1"],
        ["10.11.12", "10.12.10"],
        ["1/2", "3/4"],
        ["2-1", "10-2-1"],
        ["10.0.0.1", "10.10.10.10"],
        ["20-45-77", "01-02-03"],
        ["9am-5", "9:00 AM - 5:00 PM"],
        ["Mon 9:05 PM"],
        ["due 31/12/2024", "paid on 1 May 2024"],
        ["18.00.00", "19.00.00"],
        ["2024-12-31 18:05", "2024-12-31T18:05:00Z"],
    ],
)
def test_iso_8601_and_non_times_are_unchanged(read_column, values):
    assert read_column(values) == values


def test_dotted_time_beside_dates_is_converted_but_a_version_is_not(read_rows):
    ((x, _),) = read_rows("clock;day;version;queue\n18.00.00;31/03/2004;1.10.42;a\n")
    assert x == {"clock": "18:00:00", "day": "2004-03-31", "version": "1.10.42"}


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_later_date_determines_the_order_in_a_file_and_a_pipe(
    read_column, small_batches, monkeypatch, caplog, extension
):
    monkeypatch.setattr(files.parquet_reader, "_BLOCK_CELL_COUNT", 1)
    values = ["01/02/2024"] * 100 + ["NA", "13/02/2024"]
    expected = ["2024-02-01"] * 100 + [None, "2024-02-13"]
    assert read_column(values, extension) == expected
    assert len(caplog.messages) == 1
    assert "the day first, as '13/02/2024' shows" in caplog.text
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(make_file(values, extension))))
    assert [x["at"] for x, _ in files.read("-", ["queue"], format=extension)] == expected


def test_pipe_lookahead_is_bounded(small_batches, monkeypatch):
    monkeypatch.setattr(files.time_columns, "MAX_LOOKAHEAD_CELLS", 10)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(make_file(["01/02/2024"] * 99 + ["13/02/2024"]))))
    with pytest.raises(ValueError, match=r"line 2: .* --day-first"):
        list(files.read("-", ["queue"]))


@pytest.mark.parametrize(
    ("extension", "location"), list(zip(EXTENSIONS, ["line 3", "line 2", "line 6", "row 2", "line 6"], strict=True))
)
def test_ambiguous_order_is_rejected_unless_given(read_column, extension, location):
    values = ["01/01/2024", "01/02/2024"]
    with pytest.raises(ValueError, match=f"{location}: Column 'at' has '01/02/2024'.* --day-first or --month-first"):
        read_column(values, extension)
    assert read_column(values, extension, day_first=True) == ["2024-01-01", "2024-02-01"]
    assert read_column(values, extension, day_first=False) == ["2024-01-01", "2024-01-02"]


def test_another_column_determines_the_order(read_rows, caplog):
    assert read_rows("a,b,queue\n1/2/24,1/13/24,q\n")[0][0] == {"a": "2024-01-02", "b": "2024-01-13"}
    assert "as in column 'b'" in caplog.text


def test_conflicting_order_is_rejected_with_its_line_number(read_rows, small_batches):
    text = "at,note,queue\n" + '13/01/2024,"two\nlines",a\n' * 30 + "\n01/14/2024,x,a\n"
    with pytest.raises(ValueError, match=r"line 63: .* '01/14/2024', .* day first, as '13/01/2024' shows"):
        read_rows(text)
    with pytest.raises(ValueError, match=r"line 2: .* month first, as specified"):
        read_rows(text, day_first=False)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_ambiguous_date_in_a_non_time_column_is_unchanged(read_rows, read_column, extension):
    values = ["01/02/2024"]
    for role in ("text", "category", "ignored"):
        assert read_column(values, extension, roles={"at": role}) == values
    assert read_column(values, extension, nominal=["at"]) == values
    assert read_rows(make_file(values, extension), f"a.{extension}", drop=["at"]) == [({}, {"queue": "a"})]
    assert read_rows(make_file(values, extension), f"a.{extension}", classes=["at"]) == [
        ({"queue": "a"}, {"at": values[0]})
    ]


def test_parquet_times_keep_their_zone(read_rows):
    data = make_parquet(
        at=pa.array([1_735_664_700_000_000_001, None], pa.timestamp("ns", "Europe/Paris")),
        day=[datetime.date(2024, 12, 31), None],
        clock=pa.array([3_600_000_000_001, None], pa.time64("ns")),
        queue=["a", "a"],
    )
    (first, _), (second, _) = read_rows(data, "a.parquet")
    assert first == {"at": "2024-12-31T18:05:00+01:00", "day": "2024-12-31", "clock": "01:00:00"}
    assert second == dict.fromkeys(first)


TIMES_OUTSIDE_NANOSECOND_RANGE = [
    datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.UTC),
    datetime.datetime(2263, 1, 1, tzinfo=datetime.UTC),
    datetime.datetime(1500, 3, 1, tzinfo=datetime.UTC),
    datetime.datetime(1, 1, 1, tzinfo=datetime.UTC),
]


@pytest.mark.parametrize("is_int96", [False, True])
@pytest.mark.parametrize("time_zone", [None, "Europe/Paris", "America/New_York"])
def test_parquet_times_outside_the_nanosecond_range_reach_the_model(tmp_path, is_int96, time_zone):
    times = TIMES_OUTSIDE_NANOSECOND_RANGE * 30
    table = pa.table({"at": pa.array(times, pa.timestamp("us", time_zone)), "queue": ["a"] * len(times)})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=is_int96)
    X, Y = files.read(tmp_path / "a.parquet", ["queue"]).whole()
    assert [parse_iso_timestamp(text) for text in X["at"]] == [time.timestamp() for time in times]
    assert MBC(discriminative=False).fit(X, Y).features == {"at": None}  # None means numbers or times.


@pytest.mark.parametrize("array", [pa.array([2**62], pa.timestamp("us")), pa.array([2**31 - 1], pa.date32())])
def test_parquet_time_after_the_year_9999_is_rejected(read_rows, array):
    with pytest.raises(ValueError, match="'at' has a time outside the years 1 to 9999"):
        read_rows(make_parquet(at=array, queue=["a"]), "a.parquet")


@pytest.mark.parametrize(
    ("values", "roles", "expected"),
    [
        (["20260131", "20260201"], None, [20260131, 20260201]),
        (["20260131", "20260201"], {"at": "time"}, ["2026-01-31T00:00:00", "2026-02-01T00:00:00"]),
        (["20260131", "20260132"], {"at": "time"}, [20260131, 20260132]),
        (["17690101100"], {"at": "time"}, [17690101100]),
    ],
)
def test_eight_digits_are_a_date_only_in_a_declared_column_of_valid_dates(read_column, values, roles, expected):
    assert read_column(values, roles=roles) == expected
