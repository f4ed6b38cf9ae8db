import random

import numpy as np
import pytest
from river import drift

from mbc_stream import MBC, datasets
from mbc_stream.drift.adaptation import DriftAdapter
from tests.helpers import compute_accuracy, run_prequential, train_model


@pytest.fixture
def alarm_rows(monkeypatch):
    """The row count at every alarm of a node, whether or not it is reported as an event."""
    rows = []
    handle_alarm = DriftAdapter.handle_alarm

    def record_alarm(adapter, nodes, change_points):
        rows.append(adapter.training_data.window.row_count)
        handle_alarm(adapter, nodes, change_points)

    monkeypatch.setattr(DriftAdapter, "handle_alarm", record_alarm)
    return rows


def make_two_class_rows(row_count, seed, a_source="a1", noise=0.1):
    """Return rows in which class a determines the feature `a_source`, and the independent class b two others."""
    rng = random.Random(seed)
    rows = []
    for _ in range(row_count):
        y = {"a": rng.choice("pq"), "b": rng.choice("pq")}
        x = {name: rng.choice("pq") for name in ("a1", "a2", "b1", "b2")}
        for name, label in ((a_source, "a"), ("b1", "b"), ("b2", "b")):
            x[name] = y[label] if rng.random() > 2 * noise else x[name]
        rows.append((x, y))
    return rows


def test_local_drift_leaves_unrelated_arcs_and_tables_unchanged():
    rows = make_two_class_rows(2500, 0) + make_two_class_rows(1500, 1, "a2")
    network = train_model(rows).network
    static_network = train_model(rows, adaptation="none").network
    assert set(network.arcs) == {("a", "a2"), ("b", "b1"), ("b", "b2")}
    for name in ("b", "b1", "b2"):
        np.testing.assert_array_equal(network.tables[name], static_network.tables[name])


def test_event_has_change_point_variables_and_changed_arcs():
    model = train_model(make_two_class_rows(2500, 0) + make_two_class_rows(1000, 1, "a2"))
    (event,) = model.drifts
    assert 2500 < event.row < 2600
    assert abs(event.change_point - 2500) < 50
    assert (event.variables, event.classes) == (["a1"], ["a"])
    assert (event.arcs_added, event.arcs_removed) == ([("a", "a2")], [("a", "a1")])


def test_drift_detected_is_true_only_in_the_alarm_row():
    model = train_model(make_two_class_rows(2500, 0))
    detection_rows = []
    for x, y in make_two_class_rows(300, 1, "a2"):
        model.learn_one(x, y)
        if model.drift_detected:
            detection_rows.append(model.rows)
    assert detection_rows == [event.row for event in model.drifts] != []


def test_global_adaptation_resets_and_relearns_all_nodes():
    model = train_model(make_two_class_rows(2500, 0) + make_two_class_rows(1000, 1, "a2"), adaptation="global")
    assert model.drifts[0].classes == ["a", "b"]
    assert ("a", "a2") in model.drifts[0].arcs_added
    assert model._model_state.network_model.tables.unweighted_counts.max() < 1100


def test_disabled_adaptation_raises_no_event():
    assert not train_model(make_two_class_rows(1000, 0) + make_two_class_rows(1000, 1, "a2"), adaptation="none").drifts


@pytest.mark.parametrize("discriminative", [False, True])
@pytest.mark.parametrize("length", [600, 2000])
def test_each_successive_drift_is_detected_and_accuracy_recovers(length, discriminative):
    model = MBC(discriminative=discriminative)
    for concept, source in enumerate(["a1", "a2", "a1", "a2"]):
        rows = make_two_class_rows(length, concept, source, noise=0.02)
        assert compute_accuracy(run_prequential(model, rows)[-200:], rows[-200:]) > 0.9
        assert not concept or any(0 < event.row - concept * length < 100 for event in model.drifts)


@pytest.mark.parametrize("detector", [drift.ADWIN(), drift.PageHinkley(), drift.binary.HDDMA()], ids=str)
def test_river_detector_detects_drift_after_save_and_load(detector, tmp_path):
    model = train_model(make_two_class_rows(2000, 0, noise=0.02), detector=detector)
    after = make_two_class_rows(1000, 1, "a2", noise=0.02)
    model.save(tmp_path / "model")
    resumed = MBC.load(tmp_path / "model")
    assert run_prequential(model, after) == run_prequential(resumed, after)
    assert any(event.row > 2000 and "a1" in event.variables for event in model.drifts)
    assert ("a", "a2") in model.network.arcs


def test_river_detector_disables_the_built_in_detector():
    assert not train_model(
        make_two_class_rows(1000, 0) + make_two_class_rows(500, 1, "a2"), detector=drift.NoDrift()
    ).drifts


def test_stationary_stream_raises_no_alarm(alarm_rows):
    model = MBC()
    model.learn_many(*datasets.DriftingStream(concepts=1, length=30_000, features=30, seed=2).columns())
    assert alarm_rows == []
    assert model.drifts == []


def test_row_weights_affect_tables_but_raise_no_alarm(alarm_rows):
    model = MBC(discriminative=False)
    for x, y in make_two_class_rows(3000, 0):
        model.learn_one(x, y, w=9 if y["a"] == "p" else 1)
    assert model.predict_proba_one({})["a"]["p"] == pytest.approx(0.9, abs=0.02)
    assert alarm_rows == []
    assert model.drifts == []


def test_autocorrelated_feature_raises_few_alarms(alarm_rows):
    rng = np.random.default_rng(0)
    level = np.sin(np.arange(20_000) / 150) + rng.normal(0, 0.1, 20_000)
    model = MBC()
    model.learn_many({"level": level, "noise": rng.random(20_000)}, {"high": level > 0.3})
    assert len(alarm_rows) < 20_000 / 500
    assert model.drift_count <= 3


def test_deterministic_high_cardinality_relations_raise_no_alarm(alarm_rows):
    species = np.random.default_rng(0).zipf(1.5, 30_000) % 30
    model = MBC()
    model.learn_many({"call": (species % 11).astype(str)}, {"species": species, "genus": species // 3})
    assert alarm_rows == []
    assert model.drifts == []
