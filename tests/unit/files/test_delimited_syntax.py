import contextlib
import random

import pandas as pd
import pytest
from mbc_connectors import files

DELIMITERS = ["\t", "|", ",", ";"]
STRAY_TEXTS = ['"wrong total', 'says "denied" at login', 'screen 15"', '"', '"denied" at login', ' "late', 'a "b']


@pytest.fixture(params=["one batch", "small batches"], autouse=True)
def batch_size(request):
    if request.param == "small batches":
        request.getfixturevalue("small_batches")


@pytest.fixture
def read_cells(read_rows):
    def read(text):
        return [(x["body"], y["queue"]) for x, y in read_rows(text)]

    return read


def join_unquoted(rows, delimiter):
    return "".join(delimiter.join(row) + "\n" for row in [("body", "queue"), *rows])


@pytest.mark.parametrize("delimiter", ["\t", "|"])
@pytest.mark.parametrize("later_text", ["no quote", 'it says "no" twice', '"another', '"no" it says'])
def test_unclosed_quote_is_text_and_is_reported(read_cells, caplog, delimiter, later_text):
    rows = [('"wrong total', "a"), *[("parcel is late", "b")] * 40, (later_text, "c"), ("last", "d")]
    assert read_cells(join_unquoted(rows, delimiter)) == rows
    assert "line 2" in caplog.text


@pytest.mark.parametrize("delimiter", DELIMITERS)
def test_cell_that_starts_with_a_quotation_keeps_its_quotes(read_cells, delimiter):
    rows = [('"denied" at login', "a"), ("last", "b")]
    assert read_cells(join_unquoted(rows, delimiter)) == rows


@pytest.mark.parametrize("delimiter", [",", ";", " "])
def test_unclosed_quote_is_rejected_where_prose_may_hold_the_delimiter(read_cells, delimiter):
    rows = [("first", "a"), ('"wrong', "b"), ("late", "c"), ('x"no"x', "d")]
    with pytest.raises(ValueError, match="line 3: A quote is never closed"):
        read_cells(join_unquoted(rows, delimiter))


@pytest.mark.parametrize("delimiter", [*DELIMITERS, " "])
def test_stray_quotes_that_look_like_a_multi_line_cell_are_rejected(read_cells, delimiter):
    rows = [("first", "a"), ('"wrong', "b"), ("late", "c"), ('15"', "d")]
    with pytest.raises(ValueError, match=r"line 3: .* line 5"):
        read_cells(join_unquoted(rows, delimiter))


def test_earlier_stray_quote_shows_that_a_pair_of_quotes_is_text(read_cells):
    rows = [('"no" it says', "a"), ('"wrong', "b"), ('screen 15"', "c")]
    assert read_cells(join_unquoted(rows, "\t")) == rows


def test_earlier_quoted_cell_shows_that_a_pair_of_quotes_encloses_a_cell(read_cells, caplog):
    assert read_cells('body\tqueue\n"say ""hi"""\ta\n"b\tc\nd"\te\n') == [('say "hi"', "a"), ("b\tc\nd", "e")]
    assert "Line 3" in caplog.text


@pytest.mark.parametrize("body", ["Hello,\nthanks", "Hello, Ann\nthanks"])
def test_multi_line_prose_with_a_comma_is_one_cell(read_cells, body):
    assert read_cells(f'body,queue\n"{body}",a\n') == [(body, "a")]


@pytest.mark.parametrize("closing_text", ['15"', 'says "no" twice'])
def test_stray_quote_in_the_header_is_rejected(read_rows, closing_text):
    with pytest.raises(ValueError, match="line 1: A quote in the header"):
        read_rows(f'queue\t"body\na\tlate\nb\t{closing_text}\nc\tlast\n')


def test_stray_quote_in_the_first_row_does_not_hide_the_header(read_rows):
    rows = read_rows('body\tqueue\n"wrong\ta\nlate\tb\nlast\tc\n', classes=None)
    assert [x["queue"] for x, _ in rows] == ["a", "b", "c"]


def test_line_numbers_are_right_after_a_stray_quote(read_cells):
    rows = [('"wrong', "a"), *[("late", "b")] * 40, ("too", "many", "cells")]
    with pytest.raises(ValueError, match="line 43: Expected 2 columns"):
        read_cells(join_unquoted(rows, "\t"))


def test_lookahead_for_a_closing_quote_is_bounded(read_cells, small_batches, monkeypatch):
    monkeypatch.setattr(files.delimited_syntax, "MAX_LINE_LENGTH", 50)
    rows = [('"wrong', "a"), *[("late", "b")] * 100, ('screen 15"', "c")]
    assert read_cells(join_unquoted(rows, "\t")) == rows


@pytest.mark.parametrize("delimiter", DELIMITERS)
def test_random_stray_quotes_give_the_right_rows_or_an_error(read_rows, delimiter):
    rng = random.Random(0)
    texts = STRAY_TEXTS + ["plain"] * 10
    results = []
    for _ in range(40):
        rows = [(rng.choice(texts), f"q{index}", rng.choice(texts)) for index in range(5)]
        text = "".join(delimiter.join(row) + "\n" for row in [("subject", "queue", "body"), *rows])
        with contextlib.suppress(ValueError):
            parsed_rows = [(x["subject"], y["queue"], x["body"]) for x, y in read_rows(text)]
            results.append((parsed_rows, [tuple(map(str.strip, row)) for row in rows]))
    assert len(results) >= 3
    for parsed_rows, expected_rows in results:
        assert parsed_rows == expected_rows


@pytest.mark.parametrize("delimiter", DELIMITERS)
@pytest.mark.parametrize("line_terminator", ["\n", "\r\n"])
def test_multi_line_cells_that_pandas_writes_are_read_back(read_cells, delimiter, line_terminator):
    bodies = ["one\ntwo", '"start', 'end"', f"a{delimiter}b\nc", 'x\n\n"y"\nz', "long\n" * 50 + "end", '"']
    rows = [(body, f"q{index}") for index, body in enumerate(bodies * 3)]
    frame = pd.DataFrame(rows, columns=["body", "queue"])
    assert read_cells(frame.to_csv(index=False, sep=delimiter, lineterminator=line_terminator)) == rows
