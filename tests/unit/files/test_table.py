import bz2
import gzip
import io
import json
import lzma
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mbc_connectors import files
from mbc_connectors.files import input_file

from tests.helpers import train_model

CLEAN = 'amount,topic,queue\n1234.5,"a, b",007\n,None,NA\n-2,café,\n'
ROWS = [
    ({"amount": 1234.5, "topic": "a, b"}, {"queue": "007"}),
    ({"amount": None, "topic": "None"}, {"queue": "NA"}),
    ({"amount": -2.0, "topic": "café"}, {"queue": None}),
]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "Tickets, by queue\n\nsep=,\n" + CLEAN + ",,\n  \nTotal,,\n",
        CLEAN.replace("-2,", "amount,topic,queue\n(2),").replace("\n,None", "\nNA, None"),
        "amount;topic;QUEUE\n1.234,5;a, b;007\n?;None;NA\n-2,0;café;\n;;\n",
        "amount\ttopic\tqueue\n$1,234.50\ta, b\t007\nn/a\tNone\tNA\n2-\tcafé\t\n",
        'amount, topic, queue\n1 234.5, "a, b", 007\n, None, NA\n\u22122, café,\n',
    ],
    ids=range(8),
)
def test_csv_dialect_gives_the_clean_rows(read_rows, text):
    assert read_rows(text) == ROWS


def compress_zip(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner", data)
    return file.getvalue()


COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zip": compress_zip}
COMPRESSORS[".zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)
FORMATS = {
    "csv": CLEAN.encode(),
    "jsonl": "".join(json.dumps(x | y) + "\n" for x, y in ROWS).replace("null", "NaN", 1).encode(),
    "ndjson": "".join(json.dumps({"x": x | {"amount": str(x["amount"])}, "y": y}) + "\n" for x, y in ROWS).encode(),
    "json": json.dumps([x | y for x, y in ROWS], indent=2).encode(),
    "parquet": pd.DataFrame([x | y for x, y in ROWS], index=[5, 1, 9]).to_parquet(),
    "arff": b"@relation r\n@attribute amount real\n@attribute topic string\n@attribute queue {007,NA}\n@data\n"
    + "1234.5,'a, b',007\n?,None,NA\n-2,café,?\n".encode(),
}


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("extension", FORMATS)
def test_each_format_gives_the_same_rows_from_a_path_and_a_pipe(read_rows, monkeypatch, extension, compression):
    data = COMPRESSORS[compression](FORMATS[extension])
    assert read_rows(data, f"a.{extension}{compression}") == ROWS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert list(files.read("-", ["queue"], format=extension + compression)) == ROWS


@pytest.mark.parametrize("extension", FORMATS)
def test_columns_can_be_dropped_and_kept(read_rows, extension):
    expected = [({"topic": x["topic"]}, y | {"topic": x["topic"]}) for x, y in ROWS]
    assert read_rows(FORMATS[extension], f"a.{extension}", drop=["amount"], keep=["topic"]) == expected


def test_declared_types_separator_and_encoding_are_used(read_rows):
    text = "zip;size;queue\n01234;1,234;é\n7;tiny;b\n8;tiny;b\n".encode("cp1252")
    first = read_rows(text, nominal=["zip"], numeric=["size"], decimal=".", encoding="cp1252")[0]
    assert first == ({"zip": "01234", "size": 1234.0}, {"queue": "é"})


def test_another_column_determines_the_decimal_separator(read_rows):
    assert read_rows("a;b;queue\n1.234;0,5;q\n")[0][0] == {"a": 1234.0, "b": 0.5}
    assert read_rows("a;b;queue\n1.234;5;q\n")[0][0] == {"a": 1.234, "b": 5.0}


def test_model_determines_the_types_of_names_and_values(read_rows):
    model = train_model([({0: "7", "code": i % 2, "size": i}, {"urgent": True}) for i in range(50)], nominal=["code"])
    ((x, y),) = read_rows("0,code,size,urgent\n7,1,oops,FALSE\n", classes=["urgent"], like=model)
    assert repr((x, y)) == repr(({0: "7", "code": 1, "size": "oops"}, {"urgent": False}))


CELLS = st.text("ab ,;\"\n'é", min_size=1, max_size=6).map(lambda text: f"w{text}w")


@given(st.lists(st.tuples(st.floats(allow_nan=False), CELLS, CELLS), min_size=1, max_size=30), st.sampled_from(",;\t"))
def test_pandas_csv_round_trips_across_batch_boundaries(tmp_path_factory, table, delimiter):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    table = [(0.0, 'w"w', "w"), *table]  # This shows that the file is quoted, so no multi-line cell is ambiguous.
    pd.DataFrame(table, columns=["n", "t", "y"]).to_csv(path, index=False, sep=delimiter)
    read_batch = input_file.LineReader.read_batch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(input_file.LineReader, "read_batch", lambda self, size=20: read_batch(self, min(size, 20)))
        assert list(files.read(path, ["y"])) == [({"n": n, "t": t}, {"y": y}) for n, t, y in table]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"x,qeue\n1,a\n", "Did you mean 'qeue'"),
        ("a.jsonl", b'{"qeue": 1}', "Did you mean 'qeue'"),
        ("a.csv", b"", "column names"),
        ("a.csv", b"x,x,queue\n1,2,a\n", "2 columns named 'x'"),
        ("a.csv", b"x,queue\n1,a\n1,2,3\n", "line 3: Expected 2 columns"),
        ("a.csv", b'x,queue\n1,a\n2,"b\n3,c\n', "line 3: A quote is never closed"),
        ("a.csv", b'x,queue\n"1,234",a\n', "ambiguous"),
        ("a.csv", b"x,z,queue\nkg,m,\n1,2,a\n3,4,a\n", "line 2: .* like units"),
        ("a.csv", b"x,queue\n" + b"9" * 5_000_000, "line 2: The line has more than"),
        ("a.csv", "x,queue\n".encode("utf-16"), "encoding"),
        ("a.csv.gz", gzip.compress(b"x,queue\n1,a\n", mtime=0)[:-9], "ended before"),
        ("a.jsonl", b'{"queue": 1}\n\n[1]\n', "line 3: .* one JSON object"),
        ("a.jsonl", b'{"a":' + b"[" * 100_000, "line 1"),
        ("a.parquet", b"x,queue\n1,2\n", "Parquet"),
        ("a.arff", b"@relation r\n@attribute caf\xe9 real\n", "line 2: .* encoding"),
        ("a.xlsx", b"PK", "Save its sheet as CSV"),
    ],
    ids=range(16),
)
def test_invalid_file_is_rejected_with_the_cause(read_rows, name, data, message):
    with pytest.raises(ValueError, match=message):
        read_rows(data, name)


def test_zip_file_has_the_format_of_its_member(read_rows):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner.jsonl", FORMATS["jsonl"])
    assert read_rows(file.getvalue(), "a.zip") == ROWS
