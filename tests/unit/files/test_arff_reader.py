import pytest
from hypothesis import given
from hypothesis import strategies as st
from mbc_connectors import files

HEADER = "@attribute a {0,1}\n@attribute b {no,yes}\n@attribute c numeric\n@data\n"


@pytest.fixture(scope="module")
def read_arff(tmp_path_factory):
    def read_arff(text, xml=None, **options):
        directory = tmp_path_factory.mktemp("arff")
        (directory / "a-train.arff").write_bytes(text.encode())
        if xml:
            (directory / "a.xml").write_text(xml)
        return files.read(directory / "a-train.arff", **options)

    return read_arff


def quote_token(text, quote):
    """Quote and escape `text` as Weka does."""
    escapes = {"\\": "\\\\", "'": "\\'", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t", "%": "\\%"}
    return text if text.isalnum() and quote == "'" else quote + text.translate(str.maketrans(escapes)) + quote


WORDS = st.text("ab7 ,'\"%{}?\\\n\t@é", max_size=5)
ATTRIBUTE_TYPES = st.sampled_from(["numeric", "STRING"]) | st.lists(WORDS, min_size=1, max_size=3, unique=True)


def make_value_strategy(attribute_type):
    if attribute_type == "numeric":
        return st.floats(allow_nan=False)
    return WORDS if attribute_type == "STRING" else st.sampled_from(attribute_type)


def is_sparse_default(value, attribute_type):
    if attribute_type == "STRING":
        return False
    return value == (0 if attribute_type == "numeric" else attribute_type[0])


def format_cell(value, quote):
    if value is None:
        return "?"
    return quote_token(value, quote) if isinstance(value, str) else repr(value)


@given(st.dictionaries(WORDS, ATTRIBUTE_TYPES, min_size=1, max_size=4), st.data())
def test_random_table_round_trips_in_any_syntax(read_arff, attributes, data):
    quote = data.draw(st.sampled_from("'\""))
    separator = data.draw(st.sampled_from([",", " , ", "\t"]))
    line_endings = st.sampled_from(["\n", "\r\n", " % it's {a} comment\n\n", ",\n"])
    text = "% first\n@RELATION r\n"
    rows = []
    for name, attribute_type in attributes.items():
        declared = (
            attribute_type
            if isinstance(attribute_type, str)
            else "{" + separator.join(quote_token(value, quote) for value in attribute_type) + "}"
        )
        text += f"@Attribute {quote_token(name, quote)} {declared}{data.draw(line_endings)}"
    text += "@DATA\n"
    for _ in range(3):
        row = {}
        cells = []
        is_sparse = data.draw(st.booleans())
        for index, (name, attribute_type) in enumerate(attributes.items()):
            value = data.draw(st.none() | make_value_strategy(attribute_type))
            row[name] = value
            if not is_sparse or not is_sparse_default(value, attribute_type):
                cell = format_cell(value, quote)
                cells.append(f"{index} {cell}" if is_sparse else cell)
        rows.append((row, {}))
        text += ("{%s}" if is_sparse else "%s") % separator.join(cells) + data.draw(line_endings)
    assert list(read_arff(text)) == rows


def test_sparse_rows_get_defaults_except_rare_zeros(read_arff):
    text = "@relation r\n" + HEADER + "{0 1, 2 ?}\n" + "{2 5}\n" * 9
    assert [x for x, _ in read_arff(text)][:2] == [{"a": 1, "b": "no", "c": None}, {"a": 0, "b": "no", "c": 5}]
    assert [x for x, _ in read_arff(text + "{}", sparse=True)][-1] == {"b": "no", "c": 0}


@pytest.mark.parametrize(
    ("relation", "xml", "labels"),
    [
        ("'r: -C 2'", None, {"a": "1", "b": "no"}),
        ("'r: -C -1 -split 3'", None, {"c": "0"}),
        (
            "'r: -C 2'",
            '<labels xmlns="urn:l"><label name="b"><label name="c"/></label></labels>',
            {"b": "no", "c": "0"},
        ),
        ("r-C", None, {}),
    ],
)
def test_meka_and_mulan_classes_are_detected(read_arff, relation, xml, labels):
    assert [y for _, y in read_arff(f"@relation {relation}\n{HEADER}{{0 1}}", xml)] == [labels]


def test_dates_are_parsed_with_their_declared_pattern(read_arff):
    text = "@relation r\n@attribute a date\n@attribute b DATE \"dd.MM.yy 'at' HH:mm\"\n@data\n"
    ((x, _),) = read_arff(text + "2001-04-03T12:12:12,'31.01.99 at 00:01'")
    assert x == {"a": "2001-04-03T12:12:12", "b": "1999-01-31T00:01:00"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@attribute bag relational\n@attribute n real\n@end bag\n@data\n", "line 2: 'bag' is a relational"),
        ("@attribute a blob\n@data\n", "line 2: 'a' has the unknown type 'blob'"),
        (HEADER + "1,maybe,3", "line 6: 'maybe' does not match the declaration of 'b'"),
        (HEADER + "1,no", "line 6: Expected 3 values, got 2"),
        (HEADER + "1,'no,3", "line 6: A quote"),
        (HEADER + "{3 1}", "indices from 0 to 2"),
        (HEADER + "{0 1", "in braces"),
        (HEADER + "1,no,3,{5}", "weight"),
        ("@attribute a real\n", "line 2: .* no line with @data"),
        ("@attribute a real\n@attribute a string\n@data\n", "line 3: 'a' is already declared on line 2"),
        ("@attribute a date yyyy-yyyy\n@data\n2001-2002\n", "line 2: .* same field twice"),
        pytest.param(HEADER + "1,no," + "x" * 9000, "line 6: 'x{40}' does not match", id="long value"),
        pytest.param(HEADER + "{" + "9" * 9000 + " 1}", "line 6: A sparse row", id="long index"),
    ],
)
def test_invalid_file_is_rejected_with_its_line_number(read_arff, text, message):
    with pytest.raises(ValueError, match=message):
        list(read_arff("@relation r\n" + text))
