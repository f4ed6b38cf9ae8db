import collections
import random

import numpy as np
import pytest

from mbc_stream import MBC, datasets, learners
from tests.helpers import compute_accuracy, make_ticket_rows, serialize_model, to_columns, train_model

ROWS = make_ticket_rows(400)


def get_actual_and_expected_counts(model, rows):
    """Yield the count table of each categorical family, and the same counts computed directly from `rows`."""
    model_state = model._model_state
    schema = model_state.training_data.schema
    tables = model_state.network_model.tables
    for family in range(len(tables.child)):
        members = tables.get_family_variables(family)
        if model_state.training_data.discretizer.first_category_state[members].any():
            continue
        expected = np.zeros(tables.state_counts[members])
        for x, y in rows[tables.start_row[family] :]:
            values = [(x | y).get(schema.names[member]) for member in members]
            if None not in values:
                expected[tuple(schema.category_codes[m][value] for m, value in zip(members, values, strict=True))] += 1
        cells = tables.counts[tables.offsets[family] : tables.offsets[family + 1]].reshape(
            -1, tables.distribution_width[family]
        )
        yield cells[1:, :-1].reshape(expected.shape), expected


@pytest.mark.parametrize("passes_x", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_counts_match_corrected_rows_after_random_relabelling(seed, passes_x):
    rng = random.Random(seed)
    model = MBC(window=150, lag=seed % 2)
    rows = []
    for x, y in datasets.DriftingStream(concepts=1, length=500, seed=seed):
        rows.append((x, {name: label for name, label in y.items() if rng.random() < 0.7}))
        model.learn_one(*rows[-1])
        row_index = rng.randrange(max(0, len(rows) - 150), len(rows))
        change = {rng.choice([*y, "late"]): rng.choice(["v0", "v1", "new"])}
        model.relabel(row_index, change, rows[row_index][0] if passes_x else None)
        rows[row_index][1].update(change)
    assert model.rows == 500
    assert model.previous == (rows[-1][1] if model.lag else {})
    window_rows = [({}, {})] * 350 + rows[350:]
    pairs = list(get_actual_and_expected_counts(model, window_rows))
    assert len(pairs) >= 6
    for counts, expected in pairs:
        np.testing.assert_array_equal(counts, expected)


@pytest.mark.parametrize("learner", [None, learners.GaussianDecomposable()], ids=["tables", "densities"])
def test_relabelled_model_matches_its_reloaded_copy(learner, tmp_path):
    model = train_model(ROWS[:300], window=200, learner=learner)
    for row_index in range(150, 300, 2):
        x, y = ROWS[row_index]
        model.relabel(row_index, {"urgent": not y["urgent"], "mood": x["topic"]}, x)
    model.save(tmp_path / "model")
    loaded_model = MBC.load(tmp_path / "model")
    for x, y in ROWS[300:]:
        assert model.forecast_one(x) == loaded_model.forecast_one(x)
        model.learn_one(x, y)
        loaded_model.learn_one(x, y)


def test_relabel_updates_counts_that_fit_kept_beyond_window():
    model = MBC(window=50, discriminative=False).fit(*to_columns(ROWS))
    for row_index in range(350, 400):
        model.relabel(row_index, {"queue": "sales"})
    tables = model._model_state.network_model.tables
    family = tables.child.tolist().index(model._model_state.training_data.schema.class_id_by_name["queue"])
    marginal = tables.counts[tables.offsets[family] :][:4]
    assert dict(zip([*model.classes["queue"], "all"], marginal, strict=True)).items() >= {("sales", 50), ("all", 400)}


def test_class_added_by_relabel_is_learned_from_text():
    rows = list(datasets.Tickets(concepts=1, length=1500))
    first, second, *_ = rows[0][1]
    predictions = collections.defaultdict(list)
    reference_model = MBC()
    relabelled_model = MBC()
    for row_index, (x, y) in enumerate(rows):
        predictions[reference_model].append({first: reference_model.predict_one(x).get(first)})
        predictions[relabelled_model].append({first: relabelled_model.predict_one(x).get(first)})
        reference_model.learn_one(x, y)
        relabelled_model.learn_one(x, {second: y[second]})
        relabelled_model.relabel(row_index, {name: label for name, label in y.items() if name != second}, x)
    expected_rows = [(x, {first: y[first]}) for x, y in rows]
    assert (
        compute_accuracy(predictions[relabelled_model], expected_rows)
        > compute_accuracy(predictions[reference_model], expected_rows) - 0.03
        > 0.6
    )


@pytest.mark.parametrize(
    ("row_index", "y", "error"),
    [(19, {"urgent": True}, IndexError), (30, {"urgent": True}, IndexError), (25, {"topic": "a"}, ValueError)],
)
@pytest.mark.parametrize("x", [None, ROWS[25][0]], ids=["", "x"])
def test_rejected_relabel_changes_nothing(row_index, y, error, x):
    model = train_model(ROWS[:30], window=10)
    before = serialize_model(model)
    with pytest.raises(error):
        model.relabel(row_index, y, x)
    assert serialize_model(model) == before
