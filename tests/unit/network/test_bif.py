import numpy as np
import pyagrum
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import Network, datasets, read_bif, write_bif
from tests.helpers import make_ticket_rows, train_model

TEXT = """\ufeff// a comment
network "my net" { property "made by { me };"; }
variable Shadow { type discrete[3] { Asy/Patch, <5, "two words" }; property position = (1, 2); }
variable "Rain" { /* or snow */ type discrete [ 2 ] { yes no }; }
variable Wet { type discrete [ 2 ] { yes, no }; }
probability ( Rain ) { table 0.333, 0.666; }
probability ( Shadow | Rain ) { (no) 0.1, 0.2, 0.7; default 0.5, 0.5, 0; }
probability ( "Wet" "Rain" ) { table 0.9 0.2 0.1 0.8; }
"""


def assert_networks_equal(expected, actual):
    assert (set(expected.classes), dict(expected.states)) == (set(actual.classes), dict(actual.states))
    for name, parents in expected.parents.items():
        axes = [actual.parents[name].index(parent) for parent in parents]
        assert expected.tables[name] == pytest.approx(actual.tables[name].transpose(*axes, len(axes)), abs=1e-6)


@given(st.integers(0, 1000), st.sampled_from(["bif", "bifxml"]))
def test_round_trip_through_pyagrum_preserves_the_network(tmp_path_factory, seed, extension):
    network = datasets.random_network(3, 4, seed=seed)
    path = tmp_path_factory.mktemp("bif") / f"n.{extension}"
    write_bif(network, path)
    assert_networks_equal(network, read_bif(path))
    pyagrum.saveBN(pyagrum.loadBN(str(path)), str(path))
    assert_networks_equal(network, read_bif(path, network.classes))


def test_bif_dialects_are_parsed_and_state_names_round_trip(tmp_path):
    (tmp_path / "a.bif").write_text(TEXT)
    network = read_bif(tmp_path / "a.bif", ["Rain"])
    assert network.states["Shadow"] == ["Asy/Patch", "<5", "two words"]
    assert network.tables["Shadow"] == pytest.approx(np.array([[0.5, 0.5, 0], [0.1, 0.2, 0.7]]))
    assert network.tables["Wet"] == pytest.approx(np.array([[0.9, 0.1], [0.2, 0.8]]))
    for extension in ("bif.gz", "xmlbif"):
        write_bif(network, tmp_path / f"b.{extension}")
        assert read_bif(tmp_path / f"b.{extension}").states["Shadow"] == ["Asy/Patch", "<5", "two words"]


@pytest.mark.parametrize("extension", ["bif", "bifxml"])
def test_pyagrum_reads_a_learned_network_with_bins(tmp_path, extension):
    network = train_model(make_ticket_rows(300)).network
    write_bif(network, tmp_path / f"n.{extension}")
    assert pyagrum.loadBN(str(tmp_path / f"n.{extension}")).sizeArcs() == len(network.arcs)


def test_non_mbc_network_is_sampled_with_strict_false(tmp_path):
    (tmp_path / "a.bif").write_text(TEXT)
    with pytest.raises(ValueError, match="Rain -> Wet"):
        read_bif(tmp_path / "a.bif", ["Wet"])
    stream = datasets.DriftingStream(read_bif(tmp_path / "a.bif", ["Wet"], strict=False), changed=1.0)
    assert np.mean([y["Wet"] == "yes" for _, y in stream][:5000]) == pytest.approx(0.9 / 3 + 0.4 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("parents", "table", "message"),
    [
        ({"a": ["b"], "b": ["a"]}, [0.5, 0.5], "cycle: [ab] -> [ab], [ab] -> [ab]"),
        ({"a": ["bb"]}, [0.5, 0.5], "no variable 'bb'"),
        ({"b": ["a"]}, [0.5, 0.5], r"'b' needs a table of shape \(2, 2\)"),
        ({}, [0.5, 0.6], "sum to 1"),
    ],
)
def test_invalid_network_is_rejected(parents, table, message):
    with pytest.raises(ValueError, match=message):
        Network(["a", "b"], {"a": [0, 1], "b": [0, 1]}, parents, {"a": table, "b": table})
