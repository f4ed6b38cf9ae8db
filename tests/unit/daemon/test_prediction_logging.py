"""Which predictions the daemon logs in a model, and that the log keeps a replay exact."""

import random

import pytest

from mbc_stream import MBC
from tests.daemon_helpers import InProcessDaemon, ProcessorHarness, load_stored_model, post_records
from tests.helpers import make_ticket_rows, serialize_learned_state, serialize_model, train_model

ROWS = make_ticket_rows(240)
X, Y = ROWS[0]


def make_delayed_records(rows, batch_size, **fields):
    """Return each batch of rows, followed by the shuffled labels of most of them."""
    rng = random.Random(0)
    records = []
    for start in range(0, len(rows), batch_size):
        indexes = range(start, start + batch_size)
        records += [{"id": index, "x": rows[index][0]} | fields for index in indexes]
        records += [{"id": index, "y": rows[index][1]} | fields for index in rng.sample(indexes, batch_size - 2)]
    return records


@pytest.mark.parametrize("roles", [{}, {"noise": "ignored"}])
def test_model_equals_that_of_a_loop_that_also_predicts(roles):
    harness = ProcessorHarness(watch=False, roles=roles)
    model = MBC(roles=roles or None)
    for record in make_delayed_records(ROWS, 40):
        results = harness.send(**record)
        x, y = ROWS[record["id"]]
        if "x" in record:
            assert results[0]["probability"] == model.forecast_one(x).probability
        else:
            model.learn_one(x, y)
    assert serialize_learned_state(harness.model) == serialize_learned_state(model)


def test_models_depend_on_neither_eviction_nor_restarts():
    records = [
        record | {"key": key}
        for start in range(0, 84, 7)
        for key, rows in (("a", ROWS[:45]), ("b", ROWS[45:90]))
        for record in make_delayed_records(rows, 15)[start : start + 7]
    ]
    uninterrupted = ProcessorHarness(mode="key")
    interrupted = ProcessorHarness(mode="key", max_models=1)
    for index, record in enumerate(records):
        assert interrupted.send(**record) == uninterrupted.send(**record)
        if index % 25 == 0:
            interrupted.save_and_restart()
    for key in "ab":
        actual, expected = (harness.processor.models.get(key) for harness in (interrupted, uninterrupted))
        assert serialize_model(actual) == serialize_model(expected)


def test_prediction_is_logged_in_a_copy_of_the_initial_model():
    harness = ProcessorHarness(mode="key")
    initial_state = serialize_model(harness.processor.models.get("other"))
    harness.send(key="k", id=1, x=X)
    harness.save_and_restart()
    harness.send(key="new", id=1, x=X)
    assert serialize_model(harness.processor.models.get("k")) != initial_state
    assert serialize_model(harness.processor.models.get("other")) == initial_state


@pytest.mark.parametrize(("mode", "fields"), [("partition", {}), ("replica", {"id": 1, "y": Y})])
def test_row_that_cannot_be_learned_does_not_change_the_model(mode, fields):
    harness = ProcessorHarness(mode=mode, watch=False)
    harness.processor.models.put("", train_model(ROWS[:5]))
    expected = serialize_model(harness.model)
    harness.send(x=X, **fields)
    assert serialize_model(harness.model) == expected


@pytest.mark.parametrize("mode", ["partition", "key"])
def test_rejected_row_creates_no_model(mode):
    harness = ProcessorHarness(mode=mode)
    assert harness.send_all({"key": "k", "id": 1, "x": {"c": 1}, "y": {"c": 1}}) == ["refused"]
    harness.save_and_restart()
    assert harness.processor.models.keys == set()


def test_rejected_rows_do_not_affect_what_is_learned():
    harness = ProcessorHarness(watch=False)
    for index, (x, y) in enumerate(ROWS):
        if index % 10 == 5:
            assert harness.send_all({"x": x, "y": {"topic": 1}}) == ["refused"]
        harness.send(x=x, y=y)
    assert serialize_learned_state(harness.model) == serialize_learned_state(train_model(ROWS))


def test_http_queries_and_duplicates_do_not_change_the_model(tmp_path):
    records = make_delayed_records(ROWS[:40], 20)
    with InProcessDaemon(tmp_path, watch=False).run() as address:
        post_records(address, records)
        post_records(address, {"id": "query", "x": X}, "?learn=false&k=2&explain=true")
        post_records(address, {"id": "row", "x": X})
        assert post_records(address, {"id": "row", "x": X})["outcome"] == "repeated"
    harness = ProcessorHarness(watch=False)
    harness.send_all(*records, {"id": "row", "x": X})
    actual, expected = (
        model.__getstate__()["model"]["prediction_log"] for model in (load_stored_model(tmp_path), harness.model)
    )
    assert (actual["arrivals"], actual["hashes"].tolist()) == (expected["arrivals"], expected["hashes"].tolist())


def test_details_describe_the_prediction_that_first_learns_buffered_rows(tmp_path):
    with InProcessDaemon(tmp_path, discriminative=False).run() as address:
        post_records(address, [{"id": index, "x": x} for index, (x, _) in enumerate(ROWS[:20])])
        post_records(address, [{"id": index, "y": ROWS[index][1]} for index in range(18, 0, -1)])
        response = post_records(address, {"x": X, "y": Y}, "?k=1")
    assert response["best"] == [{"y": response["y"], "probability": pytest.approx(response["probability"])}]
