"""New categories and class values, and the capacity of a young model."""

import copy
import random

import pytest

from mbc_stream import MBC
from mbc_stream.core.model_state import ModelState
from mbc_stream.exceptions import InvalidRowError
from mbc_stream.preprocessing.schema import MAX_CATEGORIES
from tests.helpers import run_prequential, serialize_model, to_columns, train_model


def make_rows(count):
    """Return rows in which each customer occurs three times, so that the column keeps gaining categories."""
    return [({"customer": f"c{row // 3}"}, {"is_even": row // 3 % 2 == 0}) for row in range(count)]


def get_customers(training_data):
    schema = training_data.schema
    variable_id = schema.feature_id_by_name["customer"]
    assert list(schema.category_codes[variable_id]) == schema.categories[variable_id]
    assert list(schema.category_codes[variable_id].values()) == list(range(schema.category_count[variable_id]))
    return schema.categories[variable_id]


@pytest.mark.parametrize("method", ["learn_one", "learn_many", "fit"])
def test_categories_get_codes_in_order_of_arrival_up_to_the_limit(method):
    rows = make_rows(800)
    model = train_model(rows if method == "learn_one" else [])
    if method != "learn_one":
        getattr(model, method)(*to_columns(rows))
    assert get_customers(model._model_state.training_data) == [f"c{code}" for code in range(MAX_CATEGORIES)]


def test_watcher_registers_categories_in_its_own_schema():
    rows = make_rows(200)
    model = train_model(rows[:90])
    for x, _ in rows[90:]:
        model.watch_one(x)
    assert len(get_customers(model._model_state.watcher.training_data)) == 67
    assert len(get_customers(model._model_state.training_data)) == 30


def test_column_with_tokens_needs_python_only_to_infer_its_type_again(monkeypatch):
    rows = make_rows(800)
    model = train_model(rows[:90])
    registered = []
    register_values = ModelState.register_values

    def record_values(model_state, x, y):
        registered.append(x["customer"])
        register_values(model_state, x, y)

    monkeypatch.setattr(ModelState, "register_values", record_values)
    run_prequential(model, rows[90:])
    assert registered == ["c99", "c254"]


@pytest.mark.parametrize(("y", "weight"), [({"is_even": []}, 1), ({"is_even": True}, -1)])
def test_prediction_and_invalid_row_register_no_category(y, weight):
    model = train_model(make_rows(90))
    model.predict_one({"customer": "new"})
    expected = serialize_model(model)
    with pytest.raises(InvalidRowError):
        model.learn_one({"customer": "new"}, y, weight)
    assert serialize_model(model) == expected
    assert "new" not in get_customers(model._model_state.training_data)


def test_stored_scorer_without_reserved_slots_gains_them():
    rows = make_rows(290)
    model = train_model(rows[:90])
    state = model.__getstate__()
    customer_id = model._model_state.training_data.schema.feature_id_by_name["customer"]
    linear_state = state["model"]["layer"]["sources"]["linear"]
    linear_state["slot_count"][customer_id] = 31
    for key in ("weights", "squares"):
        linear_state[key] = linear_state[key][: linear_state["first_slot"][customer_id] + 31]
    loaded = MBC.__new__(MBC)
    loaded.__setstate__(state)
    assert run_prequential(loaded, rows[90:]) == run_prequential(model, rows[90:])


def test_copy_of_a_young_model_with_distinct_label_vectors_continues_identically():
    rng = random.Random(0)
    rows = [({"a": rng.random()}, {name: rng.randrange(40) for name in "xyzw"}) for _ in range(140)]
    model = train_model(rows[:15])
    replica = copy.deepcopy(model)
    assert run_prequential(replica, rows[15:]) == run_prequential(model, rows[15:])
    assert serialize_model(replica) == serialize_model(model)
