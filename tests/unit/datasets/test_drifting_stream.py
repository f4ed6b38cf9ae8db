"""The stream that is sampled from random networks."""

import numpy as np
import pytest

from mbc_stream import datasets
from tests.helpers import enumerate_posterior


def find_changed_nodes(first, second):
    """Return the nodes whose parents or tables differ between two networks."""
    return {
        name
        for name in first.states
        if first.parents[name] != second.parents[name] or not np.array_equal(first.tables[name], second.tables[name])
    }


def test_rows_follow_the_true_network():
    stream = datasets.DriftingStream(classes=2, features=2, concepts=1, length=40_000)
    X, Y = stream.columns()
    is_selected = X["x1"] == "v0"
    for (first, second), expected in enumerate_posterior(stream.networks[0], {"x1": "v0"}).items():
        assert np.mean((Y["c0"][is_selected] == first) & (Y["c1"][is_selected] == second)) == pytest.approx(
            expected, abs=0.02
        )


@pytest.mark.parametrize("change", ["structure", "parameters"])
def test_the_change_points_name_exactly_the_nodes_that_changed(change):
    stream = datasets.DriftingStream(length=10, changed=0.4, change=change)
    for concept, (row, names) in enumerate(stream.change_points.items()):
        assert row == 10 * (concept + 1)
        assert len(names) == 6
        assert names == find_changed_nodes(*stream.networks[concept : concept + 2])
    assert (stream.networks[0].arcs == stream.networks[-1].arcs) == (change == "parameters")


def test_recurring_drift_returns_to_the_first_concept():
    first, second, third, _ = datasets.DriftingStream(concepts=4, drift="recurring").networks
    assert find_changed_nodes(first, second)
    assert not find_changed_nodes(first, third)


def test_gradual_drift_interpolates_linearly():
    stream = datasets.DriftingStream(
        classes=1, features=0, concepts=2, length=20_000, changed=1, drift="gradual", width=20_000
    )
    old, new = (network.tables["c0"][0] for network in stream.networks)
    _, Y = stream.columns()
    by_quarter = (Y["c0"][20_000:] == "v0").reshape(4, -1).mean(axis=1)
    progress = np.array([1, 3, 5, 7]) / 8  # at the middle of each quarter
    np.testing.assert_allclose(by_quarter, old + (new - old) * progress, atol=0.025)


def test_every_iteration_yields_the_same_rows():
    stream = datasets.DriftingStream(concepts=2, length=50)
    assert list(stream) == list(stream)
    _, Y = stream.columns()
    assert [y["c0"] for _, y in stream] == list(Y["c0"])


@pytest.mark.parametrize(
    ("option", "value"),
    [("classes", 0), ("features", -1), ("concepts", 0), ("length", 0), ("changed", 2), ("change", "x"), ("drift", "x")],
)
def test_invalid_option_is_rejected_with_its_name_and_value(option, value):
    with pytest.raises(ValueError, match=f"^{option} must be .*, not {value!r}"):
        datasets.DriftingStream(**{option: value})
