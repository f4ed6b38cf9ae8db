"""The whole model follows a change in one class, and keeps what is still true."""

import copy
import functools
import pickle
import random

import numpy as np
import pytest

from mbc_stream import MBC

CUSTOMER_COUNT = 400
QUEUES = ["billing", "support", "sales", "legal"]


def generate_rows(seed, row_count, relabel=lambda x, queue: queue):
    """Return rows whose queue depends on a high-cardinality column, which only the ensemble can use."""
    rng = random.Random(seed)
    rows = []
    for _ in range(row_count):
        customer = rng.randrange(CUSTOMER_COUNT)
        x = {"customer": f"C{customer}", "region": rng.choice(["north", "south", "east", "west"]), "size": rng.random()}
        queue = QUEUES[customer % 4] if rng.random() > 0.05 else rng.choice(QUEUES)
        rows.append((x, {"queue": relabel(x, queue)}))
    return rows


@functools.cache
def train_model(row_count):
    model = MBC()
    for x, y in generate_rows(0, row_count):
        model.learn_one(x, y)
    return model


def run_stream(model, rows):
    is_correct = []
    for x, y in rows:
        is_correct.append(model.predict_one(x) == y)
        model.learn_one(x, y)
    return np.array(is_correct)


def reassign_customer(x, queue):
    return random.Random(x["customer"]).choice(QUEUES)


SIMPLE_CHANGES = {
    "exchange": lambda x, queue: {"billing": "support", "support": "billing"}.get(queue, queue),
    "cycle": lambda x, queue: QUEUES[(QUEUES.index(queue) + 1) % 4],
    "category": lambda x, queue: "legal" if x["region"] == "north" else queue,
    "range": lambda x, queue: "legal" if x["size"] > 0.7 else queue,
}


@pytest.mark.parametrize("change", SIMPLE_CHANGES)
def test_simple_change_is_corrected_within_100_rows_and_reported(change):
    model = copy.deepcopy(train_model(10_000))
    is_correct = run_stream(model, generate_rows(1, 600, SIMPLE_CHANGES[change]))
    assert is_correct[100:].mean() > 0.92
    assert ["queue" in event.variables for event in model.drifts] == [True]


def test_stationary_stream_gets_no_correction_and_no_event():
    model = train_model(40_000)
    assert model.drift_count == 0
    assert not model._model_state.class_adapter.corrected_rows.any()


def test_rule_is_attributed_to_its_column():
    model = copy.deepcopy(train_model(10_000))
    run_stream(model, generate_rows(1, 100, SIMPLE_CHANGES["category"]))
    x = {"customer": "C0", "region": "north", "size": 0.5}
    assert model.predict_one(x) == {"queue": "legal"}
    contributions = model.explain_one(x)["queue"]
    assert max(contributions, key=contributions.get) == "region"


def test_rule_is_dropped_soon_after_it_stops_holding():
    model = copy.deepcopy(train_model(10_000))
    run_stream(model, generate_rows(1, 150, SIMPLE_CHANGES["category"]))
    assert run_stream(model, generate_rows(2, 600))[100:].mean() > 0.92


def test_run_of_one_label_is_no_rule_on_a_slowly_changing_feature():
    model = copy.deepcopy(train_model(10_000))
    for x, _ in generate_rows(1, 60):
        model.learn_one(x | {"region": "north"}, {"queue": "legal"})
    assert not model._model_state.class_adapter.corrected_rows.any()


def test_recovery_from_an_arbitrary_change_does_not_depend_on_age():
    rows = generate_rows(1, 3000, reassign_customer)
    young, old = (run_stream(copy.deepcopy(train_model(age)), rows)[1500:].mean() for age in (10_000, 40_000))
    assert min(young, old) > 0.85
    assert old > young - 0.03


def test_fall_in_accuracy_raises_an_event_that_quotes_it():
    model = copy.deepcopy(train_model(10_000))
    run_stream(model, generate_rows(1, 500, reassign_customer))
    event = model.drifts[0]
    assert event.variables[0] == "queue"
    assert abs(event.change_point - 10_000) < 20
    assert event.accuracy.before > 0.9 > 0.6 > event.accuracy.since


@pytest.mark.parametrize("change", [reassign_customer, SIMPLE_CHANGES["exchange"]], ids=["reassign", "exchange"])
def test_change_that_keeps_the_frequencies_is_described_by_its_accuracy(change):
    model = copy.deepcopy(train_model(10_000))
    run_stream(model, generate_rows(1, 500, change))
    (event,) = model.drifts
    assert event.changes == []
    assert f"{event.accuracy.worst:.0%}" in str(event)


def test_outage_of_the_deciding_column_does_not_erase_its_weights():
    model = copy.deepcopy(train_model(10_000))
    run_stream(model, [(x | {"customer": None}, y) for x, y in generate_rows(1, 300)])
    assert run_stream(model, generate_rows(2, 300)).mean() > 0.9


@pytest.mark.parametrize("is_watched", [False, True])
def test_accuracy_drop_during_an_outage_is_attributed_to_the_column_alone(is_watched):
    model = copy.deepcopy(train_model(10_000))
    for x, y in generate_rows(1, 300):
        if is_watched:
            model.watch_one(x | {"customer": None})
        model.learn_one(x | {"customer": None}, y)
    assert [event.variables for event in model.drifts] == [["customer"]]


def test_adaptation_none_makes_no_correction():
    model = MBC(adaptation="none")
    run_stream(model, generate_rows(0, 5000) + generate_rows(1, 200, SIMPLE_CHANGES["cycle"]))
    assert not model._model_state.class_adapter.corrected_rows.any()


@pytest.mark.parametrize("change", ["cycle", "range"])
@pytest.mark.parametrize("saved_row", [12, 100])
def test_model_that_is_saved_during_a_change_resumes_exactly(change, saved_row):
    model = copy.deepcopy(train_model(10_000))
    rows = generate_rows(1, 200, SIMPLE_CHANGES[change])
    run_stream(model, rows[:saved_row])
    restored = pickle.loads(pickle.dumps(model))
    for x, y in rows[saved_row:]:
        assert restored.predict_one(x) == model.predict_one(x)
        assert restored.forecast_one(x, log=False).probability == pytest.approx(model.forecast_one(x, log=False)[1])
        restored.learn_one(x, y)
        model.learn_one(x, y)


def test_event_quotes_the_accuracy_against_corrected_labels():
    model = copy.deepcopy(train_model(10_000))
    for index, (x, _) in enumerate(generate_rows(1, 600)):
        answer = model.predict_one(x)
        model.learn_one(x, answer)
        if index % 4 == 0:
            model.relabel(model.rows - 1, {"queue": QUEUES[QUEUES.index(answer["queue"]) - 1]})
    run_stream(model, generate_rows(2, 200, SIMPLE_CHANGES["cycle"]))
    assert model.drifts[-1].accuracy.before == pytest.approx(0.75, abs=0.01)
