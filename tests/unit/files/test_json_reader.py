import json

import pytest
from mbc_connectors import files
from mbc_connectors.files.input_file import MAX_LINE_LENGTH

RECORDS = [{"a": 1.5, "note": 'a "}", [', "queue": "p"}, {"a": None, "note": "é", "queue": "q"}]
ROWS = [({"a": record["a"], "note": record["note"]}, {"queue": record["queue"]}) for record in RECORDS]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        "\ufeff\n " + json.dumps(RECORDS, indent=4).replace("\n", "\r\n"),
        json.dumps(RECORDS).replace("null", "NaN"),
        json.dumps([{"x": x, "y": y} for x, y in ROWS]),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        "[]\n" + "\n".join(json.dumps([record]) for record in RECORDS),
    ],
    ids=["one line", "pretty", "NaN", "x and y", "pretty objects", "pages"],
)
def test_array_gives_the_same_rows_as_json_lines(read_rows, text):
    assert read_rows(text, "a.json") == ROWS


def test_array_longer_than_the_line_limit_is_streamed(tmp_path):
    records = [{"a": number, "note": "é" * 200, "queue": "p"} for number in range(25_000)]
    path = tmp_path / "a.json"
    path.write_text(json.dumps(records, ensure_ascii=False), encoding="utf-8")
    table = files.read(path, ["queue"])
    assert path.stat().st_size > MAX_LINE_LENGTH
    assert table.source.progress < 0.5
    assert [x["a"] for x, _ in table] == list(range(25_000))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"queue": 1},\n [1]]', "line 2: Expected a record"),
        ('[{"queue": 1}\n {"queue": 2}]', "line 2: Expected a comma"),
        ('[{"queue": 1},\n {"queue": 2}', "line 2: .* the end of the file"),
        ('[{"queue": 1},\n {"queue":\n oops}]', "line 3: This is not JSON"),
        ('[{"queue": "' + "a" * 2 * MAX_LINE_LENGTH + '"}]', "line 1: .* more than 4,194,304"),
        ('[{"queue": ' + "[" * 100_000, "line 1"),
        ('[{"x": {"a": 1}, "y": [1]}]', 'line 1: "y" must be an object'),
    ],
    ids=range(7),
)
def test_invalid_array_is_rejected_with_its_line_number(read_rows, text, message):
    with pytest.raises(ValueError, match=message):
        read_rows(text, "a.json")


def test_strings_among_numbers_are_parsed_as_in_csv(read_rows):
    text = json.dumps([{"a": value, "queue": "p"} for value in (1, 2, 3, "n/a", "4,5", "5 kg")])
    assert [x["a"] for x, _ in read_rows(text, "a.json")] == [1, 2, 3, None, 4.5, "5 kg"]
