"""An invalid BIF or XMLBIF file raises a ValueError that names the cause."""

import gzip

import pytest

from mbc_stream import read_bif
from mbc_stream.network.bif import file_io

TEXT = """// classes: sky
variable sky { type discrete [ 2 ] { clear, grey }; }
variable road { type discrete [ 2 ] { dry, wet }; }
probability ( sky ) { table 0.5, 0.5; }
probability ( road | sky ) { (clear) 0.9, 0.1; (grey) 0.3, 0.7; }
"""
XML = """<?xml version="1.0" encoding="utf-8"?><BIF><NETWORK>
<VARIABLE><NAME>sky</NAME><OUTCOME>clear</OUTCOME><OUTCOME>grey</OUTCOME><PROPERTY>role = class</PROPERTY></VARIABLE>
<DEFINITION><FOR>sky</FOR><TABLE>0.5 0.5</TABLE></DEFINITION>
</NETWORK></BIF>"""


def get_read_error(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    with pytest.raises(ValueError) as caught:
        read_bif(path)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dry", "bone dry", "'road' has 2 numbers in place of 3. Its states are read as ['bone', 'dry', 'wet']"),
        ("dry", "(0, 1]", "In the variable 'road', '(' comes before"),
        ("dry", "wet", "'road' needs at least one state, and none twice"),
        ("(grey)", "(gray)", "'road' has 'gray', which is not a state of 'sky'"),
        ("(grey)", "(grey, grey)", "'road' has the states ['grey', 'grey'] for the parents ['sky']"),
        ("(grey) 0.3, 0.7;", "", "'road' lacks the probabilities for the parents' states ['grey']"),
        ("0.3", "low", "'road' has 'low' in place of a probability"),
        ("0.3, 0.7", "1e308, 1e308", "'road' has '1e308' in place of a probability"),
        ("| sky", "| skies", "'road' names 'skies', which is not a declared variable"),
        ("probability ( sky ) { table 0.5, 0.5; }", "", "'sky' has no table"),
        ("( road | sky )", "( sky )", "'sky' has two tables"),
        ("variable road", "variable sky", "'sky' is declared twice"),
        ("discrete [ 2 ] { dry, wet }", "continuous", "'road' is not discrete"),
        ("0.7; }", "0.", "ends within the table of 'road'"),
        ("classes: sky", "classes: sun", "lists 'sun' as a class"),
    ],
)
def test_bif_error_names_the_variable(tmp_path, old, new, message):
    assert message in get_read_error(tmp_path / "n.bif", TEXT.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5 0.5", "1", "'sky' has 1 numbers, but needs 2"),
        ("<TABLE>0.5 0.5</TABLE>", "", "'sky' needs one TABLE"),
        ("<NAME>sky</NAME>", "", "needs one NAME"),
        ("</BIF>", "", "not well-formed"),
        ("utf-8", "nothing", "unknown encoding"),
    ],
)
def test_xmlbif_error_names_the_cause(tmp_path, old, new, message):
    assert message in get_read_error(tmp_path / "n.xmlbif", XML.replace(old, new))


@pytest.mark.parametrize(
    "legend",
    ["{", "[]", "[" * 100_000, '{"names": {"sky": ["os.system", "x"]}}', '{"names": {"sky": ["fraction", 1, 0]}}'],
    ids=lambda legend: legend[:30],
)
def test_corrupt_legend_is_rejected(tmp_path, legend):
    assert "legend of names and types is corrupt" in get_read_error(
        tmp_path / "n.bif", f"// mbc-stream: {legend}\n{TEXT}"
    )


def test_corrupt_compression_or_encoding_is_rejected(tmp_path):
    compressed = gzip.compress(TEXT.encode())
    for data in (compressed[:-20], compressed[:10] + b"\xff" * 30, TEXT.encode(), gzip.compress(b"\xff")):
        assert "n.bif.gz is not a valid network" in get_read_error(tmp_path / "n.bif.gz", data)


def test_small_file_that_expands_past_a_limit_is_rejected(tmp_path, monkeypatch):
    names = [f"v{i}" for i in range(40)]
    variables = "".join(f"variable {name} {{ type discrete [ 2 ] {{ a, b }}; }}\n" for name in names)
    text = f"{variables} probability ( {' '.join(names)} ) {{ default 0.5, 0.5; }}"
    assert "'v0', the tables have more than 16,777,216 cells" in get_read_error(tmp_path / "n.bif", text)

    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    xml = f'<!DOCTYPE BIF [<!ENTITY e0 "text">{entities}]><BIF>&e10;</BIF>'
    assert "amplification" in get_read_error(tmp_path / "n.xml", xml)

    monkeypatch.setattr(file_io, "MAX_FILE_BYTES", 1000)
    assert "more than 1,000 bytes" in get_read_error(tmp_path / "n.bif.gz", gzip.compress(b" " * 1001))


@pytest.mark.parametrize("fragment", ["variable ", "probability ( a ) { ", "{ property ", "/* ", "table "])
def test_long_run_of_unclosed_blocks_is_rejected(tmp_path, fragment):
    assert "n.bif" in get_read_error(tmp_path / "n.bif", fragment * 200_000)
