"""The synthetic support tickets."""

import collections
import datetime

import pandas as pd
import pytest
from scipy.stats import chi2_contingency

from mbc_stream import MBC, datasets, read_bif, write_bif
from mbc_stream.preprocessing.values import CalendarFeature, WordFeature

STREAM = datasets.Tickets(length=3000)


@pytest.fixture(scope="module")
def model():
    model = MBC()
    model.learn_many(*STREAM.columns())
    return model


def test_rows_columns_and_chunks_agree_and_only_the_seed_changes_them():
    stream = datasets.Tickets(concepts=2, length=2100, seed=1)
    rows = [x | y for x, y in stream]
    X, Y = stream.columns()
    assert len(rows) == len(stream)
    assert pd.DataFrame(X | Y).to_dict("records") == rows
    assert pd.concat(pd.DataFrame(X | Y) for X, Y in stream.iter_chunks()).to_dict("records") == rows
    assert next(iter(stream)) != next(iter(STREAM))


def test_timestamps_increase_and_concentrate_in_office_hours():
    X, _ = STREAM.columns()
    times = list(map(datetime.datetime.fromisoformat, X["opened"]))
    assert times == sorted(set(times))
    assert sum(8 <= time.hour < 18 and time.weekday() < 5 for time in times) > 0.6 * len(times)


def test_customer_frequencies_are_heavy_tailed():
    X, _ = STREAM.columns()
    customers = collections.Counter(X["customer"])
    assert len(customers) > 2000
    assert max(customers.values()) > 300


def test_the_classes_depend_on_words_the_customer_the_hour_and_the_amount():
    X, Y = datasets.Tickets(concepts=1).columns()
    table = pd.DataFrame(X | Y)
    causes = [
        ("queue", table.message.str.contains("parcel")),
        ("queue", table.customer == table.customer.mode()[0]),
        ("priority", table.message.str.contains("urgent")),
        ("priority", pd.to_datetime(table.opened).dt.hour < 8),
        ("priority", table.amount > 120),
    ]
    for name, cause in causes:
        assert chi2_contingency(pd.crosstab(table[name], cause)).pvalue < 1e-9


def test_rule_changes_are_undone_in_order_after_the_fourth():
    stream = datasets.Tickets(concepts=7, length=500)
    assert stream.changes[3000] == f"undone: {stream.changes[1000]}"
    medians = pd.DataFrame(stream.columns()[0]["amount"].reshape(7, 500)).median(axis=1)
    assert (medians > 2 * medians[0]).tolist() == [False, False, True, True, True, True, False]


def test_model_detects_each_change_and_none_before_the_first(model):
    assert model.drifts[0].row > STREAM.length
    for row, names in STREAM.change_points.items():
        alarmed = [name for drift in model.drifts if row < drift.row < row + 600 for name in drift.variables]
        alarmed_columns = {name.column if isinstance(name, WordFeature | CalendarFeature) else name for name in alarmed}
        assert names & alarmed_columns, row


@pytest.mark.parametrize("extension", ["bif", "xmlbif"])
def test_word_and_calendar_features_survive_a_network_file_round_trip(model, tmp_path, extension):
    network = model.network
    assert {WordFeature, CalendarFeature} <= {type(name) for arc in network.arcs for name in arc}
    write_bif(network, tmp_path / f"n.{extension}")
    loaded_network = read_bif(tmp_path / f"n.{extension}")
    assert loaded_network.states == network.states
    assert set(MBC(network=loaded_network).arcs) == set(network.arcs)
