"""Re-learning in chunks. The cost budgets are lowered, so that small models exceed them."""

import io

import numpy as np
import pytest

from mbc_stream import MBC
from mbc_stream.drift import relearn_chunks
from mbc_stream.preprocessing.training_data import TrainingData
from tests.helpers import run_prequential, serialize_model, to_columns


@pytest.fixture(autouse=True)
def lower_chunk_budgets(monkeypatch):
    monkeypatch.setattr(relearn_chunks, "CHUNKING_COST_THRESHOLD", 40_000)
    monkeypatch.setattr(relearn_chunks, "CHUNK_COST_BUDGET", 30_000)


def make_wide_rows(row_count, first_relevant_index=290, seed=0):
    """Return rows with 300 features, of which one is relevant to each of three classes."""
    rng = np.random.default_rng(seed)
    Y = rng.random((row_count, 3)) < 0.5
    X = rng.normal(size=(row_count, 300))
    X[:, first_relevant_index : first_relevant_index + 3] += 4 * Y
    return build_rows(X, Y)


def make_many_class_rows(row_count):
    """Return rows in which class i + 40 is a noisy copy of class i. The first three classes have a feature each."""
    rng = np.random.default_rng(0)
    Y = rng.random((row_count, 40)) < 0.5
    Y = np.hstack([Y, Y ^ (rng.random(Y.shape) < 0.1)])
    return build_rows(4 * Y[:, :3] + rng.normal(size=(row_count, 3)), Y)


def build_rows(X, Y):
    return [
        ({f"x{i}": value for i, value in enumerate(x)}, {f"c{i}": value for i, value in enumerate(y)})
        for x, y in zip(X.tolist(), Y.tolist(), strict=True)
    ]


def compute_mean_accuracy(predictions, rows):
    return np.mean(
        [prediction[name] == y[name] for prediction, (_, y) in zip(predictions, rows, strict=True) for name in y]
    )


@pytest.mark.parametrize("discriminative", [False, True])
def test_relevant_features_are_found_before_and_after_drift(discriminative):
    model = MBC(discriminative=discriminative)
    for first_relevant_index in (290, 100):
        rows = make_wide_rows(1200, first_relevant_index, seed=first_relevant_index)
        predictions = run_prequential(model, rows)
        assert {(f"c{i}", f"x{first_relevant_index + i}") for i in range(3)} <= set(model.arcs)
        assert compute_mean_accuracy(predictions[-200:], rows[-200:]) > 0.93


def test_classes_in_different_chunks_are_connected():
    model = MBC()
    run_prequential(model, make_many_class_rows(1300))
    edges = set(map(frozenset, model.arcs))
    assert {frozenset((f"c{i}", f"c{i + 40}")) for i in range(40)} <= edges
    assert {frozenset((f"c{i}", f"x{i}")) for i in range(3)} <= edges


@pytest.mark.parametrize("rows", [make_wide_rows(1100), make_many_class_rows(1300)], ids=["features", "classes"])
def test_no_chunk_reads_more_values_than_the_threshold(rows, monkeypatch):
    value_counts = []
    read_columns = TrainingData._read_columns

    def record_read(*args):
        columns = read_columns(*args)
        value_counts.append(columns.entry_counts.sum())
        return columns

    monkeypatch.setattr(TrainingData, "_read_columns", record_read)
    run_prequential(MBC(), rows)
    assert len(value_counts) > 20
    assert max(value_counts) <= relearn_chunks.CHUNKING_COST_THRESHOLD


@pytest.mark.parametrize("rows", [make_wide_rows(330), make_many_class_rows(330)], ids=["features", "classes"])
def test_model_reloaded_between_chunks_predicts_identically(rows):
    model = MBC()
    reloaded = MBC()
    save_count = 0
    for row in rows:
        assert run_prequential(model, [row]) == run_prequential(reloaded, [row])
        if model._model_state.adaptation.incremental_relearner.has_pending_chunks and save_count < 12:
            reloaded = MBC.load(io.BytesIO(serialize_model(reloaded)))
            save_count += 1
    assert save_count > 1
    assert reloaded.arcs == model.arcs


def test_batch_and_single_rows_learn_the_same_arcs():
    rows = make_wide_rows(1100)
    single = MBC()
    batch = MBC()
    run_prequential(single, rows)
    batch.learn_many(*to_columns(rows))
    assert batch.arcs == single.arcs


def test_late_features_get_arcs():
    rows = make_wide_rows(1500)
    rows[:1100] = [({name: x[name] for name in list(x)[:290]}, y) for x, y in rows[:1100]]
    model = MBC()
    run_prequential(model, rows)
    assert {(f"c{i}", f"x{290 + i}") for i in range(3)} <= set(model.arcs)
