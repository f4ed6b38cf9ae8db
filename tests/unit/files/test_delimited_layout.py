import pandas as pd
import pytest

FRAME = pd.DataFrame({"size": [1.5, 20.0], "town": ["New York", "Oslo"], "queue": ["p", "q"]})
ROWS = [({"size": 1.5, "town": "New York"}, {"queue": "p"}), ({"size": 20.0, "town": "Oslo"}, {"queue": "q"})]
CLEAN = FRAME.to_csv(index=False)
LAYOUTS = {
    "write.table": ('"size" "town" "queue"\n"1" 1.5 "New York" "p"\n"2" 20 "Oslo" "q"\n', "row names"),
    "write.table, tabs": ("size\ttown\tqueue\nr1\t1.5\tNew York\tp\nr2\t20\tOslo\tq\n", "row names"),
    "write.csv": ('"","size","town","queue"\n"1",1.5,"New York","p"\n"2",20,"Oslo","q"\n', "row names"),
    "write.csv2": ('"";"size";"town";"queue"\n"1";1,5;"New York";"p"\n"2";20;"Oslo";"q"\n', "row names"),
    "pandas": (FRAME.to_csv(), "row names"),
    "pandas, repeated index": (FRAME.set_axis([0, 0]).to_csv(), "row names"),
    "pandas, read and saved": ("Unnamed: 0" + FRAME.to_csv(), "row names"),
    "pandas, spaces": (FRAME.to_csv(sep=" "), "row names"),
    "pandas, printed": (FRAME.to_string(), "row names"),
    "aligned": (
        " size  town      queue\n ----  ----      -----\n  1.5  New York  p  \n\n   20  Oslo      q\n",
        "Spaces",
    ),
    "aligned by tabs": ("size\t\ttown\t\tqueue\n1.5\t\tNew York\tp\n20\tOslo\t\tq\n", "Spaces"),
    "commented header": ("# size town queue\n1.5 'New York' p\n20 Oslo q\n", "Spaces"),
    "title and spaces": ('Tickets of May, by queue\nsize town queue\n1,5 "New York" p\n20 Oslo q\n', "Tickets of May"),
    "title like a header": ("Tickets by queue\n" + CLEAN, "Tickets by queue"),
    "trailing delimiters in all lines": (CLEAN.replace("\n", ",,\n"), "neither a name nor values"),
    "trailing delimiter in the header": (CLEAN.replace("queue", "queue,"), "Delimiters at the end"),
    "trailing delimiters in rows": (CLEAN.replace("p\n", "p,\n").replace("q\n", "q,\n"), "Delimiters at the end"),
    "trailing delimiter in one row": (CLEAN.replace("q\n", "q, \n"), "Delimiters at the end"),
    "capitals": (CLEAN.replace("queue", "Queue"), "'Queue' is read as 'queue'"),
    "markdown": ("|size|town|queue|\n|---|---|---|\n|1.5|New York|p|\n|20|Oslo|q|\n", "dashes"),
    "totals": (CLEAN + "Total,,\n", "totals"),
    "empty rows": (CLEAN + ",,\n", "all empty"),
    "repeated header": (FRAME[:1].to_csv() + FRAME[1:].to_csv(), "repeat the header"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_clean_rows_and_a_warning(read_rows, caplog, layout):
    text, expected_warning = LAYOUTS[layout]
    assert read_rows(text) == ROWS
    assert expected_warning in caplog.text


@pytest.mark.parametrize(
    "layout", ["write.table", "write.table, tabs", "pandas", "aligned", "trailing delimiters in rows"]
)
def test_layout_is_detected_without_expected_names(read_rows, layout):
    assert read_rows(LAYOUTS[layout][0], classes=()) == [(x | y, {}) for x, y in ROWS]


def test_clean_file_logs_no_warning(read_rows, caplog):
    assert read_rows(CLEAN) == ROWS
    assert not caplog.records


def test_space_delimited_rows_allow_empty_quoted_and_multi_line_cells(read_rows, small_batches):
    text = "a b queue\n" + '1  p\n 2 "say \\"hi\\" ""now""\nor never"\n' * 20
    expected = [({"a": 1, "b": None}, {"queue": "p"}), ({"a": None, "b": 2}, {"queue": 'say "hi" "now"\nor never'})]
    assert read_rows(text.replace('\\"hi\\"', '""hi""')) == expected * 20
    assert read_rows('a queue\n1 "say \\"hi\\" now"\n') == [({"a": 1}, {"queue": 'say "hi" now'})]


def test_row_names_of_a_printed_r_table_are_dropped(read_rows):
    assert read_rows("  size queue\n1  1.5 p\n2 20.0 q\n") == [({"size": x["size"]}, y) for x, y in ROWS]


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ('"size" "queue"\n"first car" 1 "p"\n', {"size": 1}),
        ('"size","queue",\n"1",1,"p",\n', {"size": 1}),
        ('"queue"\n"1" "p"\n', {}),
    ],
)
def test_row_names_do_not_shift_the_columns(read_rows, text, x):
    assert read_rows(text) == [(x, {"queue": "p"})]


def test_single_column_may_contain_spaces(read_rows):
    assert read_rows("full name\nAda King\n", classes=["full name"]) == [({}, {"full name": "Ada King"})]


def test_unnamed_column_is_retained_if_requested_or_not_empty(read_rows):
    assert read_rows(FRAME.to_csv(), keep=["column 1"])[1][1] == {"queue": "q", "column 1": "1"}
    assert read_rows(CLEAN.replace("\n", ",\n"), drop=["column 4"]) == ROWS
    assert read_rows(",queue,\nred,p,1\nred,q,2\n")[0][0] == {"column 1": "red", "column 3": 1}


def test_later_value_in_an_unnamed_column_is_reported(read_rows, caplog, small_batches):
    assert len(read_rows("a,queue,\n" + "1,p,\n" * 50 + "2,q,note\n")) == 51
    assert "has the value 'note'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,queue\n1,5,p\n1,7,q\n", "line 2: Expected 2 columns, got 3"),
        ('"a","queue"\n1,5,"p"\n2,7,"q"\n', "line 2: Expected 2 columns, got 3"),
        ("a,queue\n1,p,\n2,q,\n3,r,\n4\n", "line 5: Expected 2 columns, got 1"),
        ("a queue\n1 p\n2 q\n3 New York\n", "line 4: Expected 2 columns, got 3"),
        ("a     b   queue\n1     2   p\n1     2   p\n3         q\n", "line 4: Expected 3 columns, got 2"),
    ],
)
def test_wrong_cell_count_is_rejected_with_its_line_number(read_rows, text, message):
    with pytest.raises(ValueError, match=message):
        read_rows(text)


def test_final_sum_row_is_skipped_but_a_value_named_total_is_not(read_rows, caplog):
    assert [y["queue"] for _, y in read_rows("firm,size,queue\na,1,1\nb,2,1\nTotal,3,2\n")] == ["1", "1"]
    assert "totals" in caplog.text
    assert len(read_rows("firm,size,queue\na,1,p\nb,2,q\nTotal,3,p\n")) == 3
    assert len(read_rows("firm,size,queue\na,1,1\nTotal,2,1\nb,3,0\n")) == 3
