"""Names and states of any type round-trip through BIF and XMLBIF."""

import datetime
import decimal
import enum
import fractions
import functools
import re
import uuid

import numpy as np
import pyagrum
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pgmpy.readwrite import BIFReader, XMLBIFReader

from mbc_stream import MBC, Network, read_bif, write_bif
from mbc_stream.preprocessing.values import DerivedFeature, LagFeature

pytestmark = pytest.mark.filterwarnings("error::UserWarning:mbc_stream", "error:.*infer_types")
both_formats = pytest.mark.parametrize("extension", ["bif", "bifxml"])
Size = enum.Enum("Size", "SMALL LARGE")
EDGE_CASE_STRINGS = [
    "café",
    "<5",
    ">5",
    "n/a",
    "default",
    "table",
    "defaulted",
    "table1",
    "variable",
    "",
    " a",
    "a",
    "A",
    "0",
]
EDGE_CASE_STRINGS += [
    "True",
    "None",
    "1e5",
    "1st",
    "a=b",
    "a b",
    "a_b",
    "/*",
    "//",
    '"',
    "}\n",
    "\0",
    "東",
    "京",
    "_never",
    "&",
]
VALUES = st.one_of(
    st.sampled_from([*EDGE_CASE_STRINGS, *Size, LagFeature("a"), DerivedFeature(1), ("a", 1), None, True, False]),
    st.text(max_size=5),
    st.text("019.-+eE_%?a", max_size=5),
    st.integers(),
    st.floats(allow_nan=False),
    st.dates(),
    st.datetimes().map(lambda timestamp: timestamp.replace(fold=0)),
    st.timedeltas(),
    st.uuids(),
)
UNTYPED = """
variable c { type discrete [ 2 ] { %s }; }
variable 0 { type discrete [ 2 ] { %s }; }
probability ( c ) { table 0.5, 0.5; }
probability ( 0 | c ) { table 0.9, 0.2, 0.1, 0.8; }
"""


class CachedBIFReader(BIFReader):
    """pgmpy's reader, which would spend nearly a second on building the same grammars for each file."""

    @staticmethod
    @functools.cache
    def get_variable_grammar():
        return BIFReader.get_variable_grammar(None)

    @staticmethod
    @functools.cache
    def get_probability_grammar():
        return BIFReader.get_probability_grammar(None)


def make_two_node_network(states, names=("c", "f")):
    """Return a network of one class and one feature, which both have `states`."""
    parent, child = names
    rng = np.random.default_rng(0)
    ones = np.ones(len(states))
    tables = {parent: rng.dirichlet(ones), child: rng.dirichlet(ones, len(states))}
    return Network([parent], dict.fromkeys(names, states), {child: [parent]}, tables)


def write_and_read(network, path):
    write_bif(network, path)
    return read_bif(path)


@both_formats
@given(states=st.lists(VALUES, min_size=1, max_size=5, unique=True), names=st.tuples(VALUES, VALUES))
@example(states=EDGE_CASE_STRINGS, names=("a", "A"))
@example(states=[0, "0", "True", None, "None", 1.5, -1], names=(0, "0"))
@example(states=["_never"], names=("defaulted", "table1"))
@example(states=[datetime.time(9), decimal.Decimal("0.1"), fractions.Fraction(1, 3)], names=("type", "é"))
def test_names_and_states_round_trip_and_other_libraries_read_the_file(tmp_path_factory, extension, states, names):
    network = make_two_node_network(states, names if names[0] != names[1] else ("c", "f"))
    path = tmp_path_factory.mktemp("bif") / f"n.{extension}"
    restored = write_and_read(network, path)
    assert repr((restored.classes, restored.states, restored.parents)) == repr(
        (network.classes, network.states, network.parents)
    )
    for name, table in network.tables.items():
        assert np.array_equal(restored.tables[name], table)

    expected = network.tables[network.features[0]]
    unpadded = np.s_[: len(states), : len(states)]
    bayes_net = pyagrum.loadBN(str(path))  # Its tables are freed with it.
    assert bayes_net.cpt(1).toarray()[unpadded] == pytest.approx(expected, abs=1e-6)
    pgmpy_model = (CachedBIFReader if extension == "bif" else XMLBIFReader)(str(path)).get_model()
    ((_, child),) = pgmpy_model.edges
    assert pgmpy_model.get_cpds(child).values.T[unpadded] == pytest.approx(expected)


@both_formats
def test_model_fitted_on_arrays_predicts_the_same_after_a_round_trip(tmp_path, extension):
    X = np.random.default_rng(0).integers(0, 3, (500, 3))
    network = MBC(nominal=[0]).fit(X, np.column_stack([X[:, 0], X[:, 1] > 0])).network
    restored = MBC(network=write_and_read(network, tmp_path / f"n.{extension}"))
    assert np.array_equal(restored.predict_many(X), MBC(network=network).predict_many(X))
    assert np.array_equal(restored.predict_many(X)[:, 0], X[:, 0])


@both_formats
def test_numpy_values_and_int_enum_members_are_read_as_builtin_values(tmp_path, extension):
    states = [np.int64(3), np.True_, np.str_("a"), enum.IntEnum("Level", {"HIGH": 7}).HIGH, np.datetime64("2024-05-01")]
    restored_states = write_and_read(make_two_node_network(states), tmp_path / f"n.{extension}").states["f"]
    assert repr(restored_states) == repr([3, True, "a", 7, datetime.date(2024, 5, 1)])


@both_formats
def test_classes_keep_their_order_and_resolve_by_name_or_label(tmp_path, extension):
    names = ["due date", 0, uuid.UUID(int=1)]
    network = Network([0, "due date"], {name: ["a", "b"] for name in names}, {}, {name: [0.5, 0.5] for name in names})
    path = tmp_path / f"n.{extension}"
    assert write_and_read(network, path).classes == (0, "due date")
    assert read_bif(path, ["0", names[2]]).classes == (0, names[2])
    assert read_bif(path, ["due_date" if extension == "bif" else "due date"]).classes == ("due date",)


def test_unsupported_value_is_read_as_text_with_a_warning(tmp_path):
    path = tmp_path / "n.bif"
    with pytest.warns(UserWarning, match="cannot hold a bytes"):
        assert write_and_read(make_two_node_network([b"a", "b"]), path).states["f"] == ["b'a'", "b"]
    write_bif(make_two_node_network(list(Size)), path)
    path.write_text(path.read_text().replace(Size.__module__, "elsewhere"))
    with pytest.warns(UserWarning, match="elsewhere.Size"):
        assert read_bif(path).states["f"] == ["Size.SMALL", "Size.LARGE"]


@pytest.mark.parametrize(
    ("labels", "values"),
    [("0, 1", [0, 1]), ("TRUE, FALSE", [True, False]), ("-1, 2.5", [-1, 2.5]), ("3, None", [3, None])],
)
def test_file_without_legend_has_string_states_unless_types_are_inferred(tmp_path, labels, values):
    path = tmp_path / "n.bif"
    path.write_text(UNTYPED % ("p, q", labels))
    strings = labels.split(", ")
    with pytest.warns(UserWarning, match=re.escape(f"{strings} of '0'") + ".*infer_types=True"):
        assert read_bif(path, ["c"]).states["0"] == strings
    assert read_bif(path, ["c"], infer_types=False).states["0"] == strings
    network = read_bif(path, ["c"], infer_types=True)
    assert repr(network.states[0]) == repr(values)
    assert MBC(network=network).predict_proba_one({0: values[0]})["c"]["p"] == pytest.approx(0.9 / 1.1)


@pytest.mark.parametrize("labels", ["007, 1", "None, Mild", "0, many", "1, 1.0"])
def test_states_that_are_not_all_distinct_numbers_stay_strings(tmp_path, labels):
    path = tmp_path / "n.bif"
    path.write_text(UNTYPED % (labels, "p, q"))
    assert read_bif(path, ["c"], infer_types=True).states["c"] == labels.split(", ")


@both_formats
def test_infer_types_is_ignored_for_a_file_with_a_legend(tmp_path, extension):
    write_bif(make_two_node_network(["0", "1"]), tmp_path / f"n.{extension}")
    assert read_bif(tmp_path / f"n.{extension}", infer_types=True).states["f"] == ["0", "1"]
