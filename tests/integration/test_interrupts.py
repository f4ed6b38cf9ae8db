"""An interrupt leaves a valid model. Another exception leaves a valid model, or one that rejects further use."""

import concurrent.futures
import copy
import io
import pickle
import signal
import sys

import pytest
from river import drift

from mbc_stream import MBC, CorruptModelError, evaluate, interrupts, learners
from mbc_stream.core.status import MAX_ROWS_PER_CALL
from tests.helpers import make_ticket_rows, serialize_model, to_columns, train_model

ROWS = make_ticket_rows(260)


def call_with_fault(function, event_index, inject_fault):
    """Call `inject_fault` at the library's `event_index`-th profiling event. Return the number of events."""
    event_count = 0

    def count_event(frame, event, argument):
        nonlocal event_count
        if event in ("call", "c_return") and "mbc_stream" in frame.f_code.co_filename:
            event_count += 1
            if event_count == event_index:
                inject_fault()

    sys.setprofile(count_event)
    try:
        function()
    finally:
        sys.setprofile(None)
    return event_count


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def raise_memory_error():
    raise MemoryError


def learn_rows(model, rows):
    for x, y in rows:
        model.learn_one(x, y)


def watch_rows(model, rows):
    for x, _ in rows:
        model.watch_one(x)


def inject_faults(base_model, operation, inject_fault, error_type, fault_count=12):
    """Yield copies of `base_model` on which a fault has stopped `operation`, at evenly spaced points."""
    operation(copy.deepcopy(base_model))  # Loads the kernels.
    model = copy.deepcopy(base_model)
    event_count = call_with_fault(lambda: operation(model), -1, None)
    for event_index in range(2, event_count, max(1, event_count // fault_count)):
        model = copy.deepcopy(base_model)
        with pytest.raises(error_type):
            call_with_fault(lambda model=model: operation(model), event_index, inject_fault)
        yield model


@pytest.fixture(autouse=True)
def default_sigint_handler():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize(
    "operation",
    [
        lambda model: learn_rows(model, ROWS[:70]),
        lambda model: model.learn_many(*to_columns(ROWS[:70])),
        lambda model: evaluate.test_then_train(model, *to_columns(ROWS[:70])),
    ],
    ids=["learn_one", "learn_many", "test_then_train"],
)
def test_learning_resumed_after_sigint_equals_uninterrupted_learning(operation, lag):
    expected = serialize_model(train_model(ROWS[:80], lag=lag))
    for model in inject_faults(MBC(lag=lag), operation, send_sigint, KeyboardInterrupt):
        learn_rows(model, ROWS[model.rows : 80])
        assert serialize_model(model) == expected


@pytest.mark.parametrize("lag", [0, 1])
def test_sigint_directly_after_the_kernel_loses_no_maintenance(monkeypatch, lag):
    from mbc_stream.core import row_pipeline

    expected = serialize_model(train_model(ROWS, lag=lag))
    parse_and_learn = row_pipeline._parse_and_learn

    def learn_then_interrupt(*args):
        status = parse_and_learn(*args)
        if status != row_pipeline.NEEDS_SCHEMA_UPDATE:
            send_sigint()
        return status

    monkeypatch.setattr(row_pipeline, "_parse_and_learn", learn_then_interrupt)
    model = MBC(lag=lag)
    for x, y in ROWS:
        with pytest.raises(KeyboardInterrupt):
            model.learn_one(x, y)
    assert serialize_model(model) == expected


@pytest.mark.parametrize(
    "operation",
    [lambda model: watch_rows(model, ROWS[190:210]), lambda model: model.watch_many(to_columns(ROWS[190:210])[0])],
    ids=["watch_one", "watch_many"],
)
def test_watching_resumed_after_sigint_equals_uninterrupted_watching(operation):
    base_model = MBC()
    watch_rows(base_model, ROWS[:190])
    expected_model = copy.deepcopy(base_model)
    watch_rows(expected_model, ROWS[190:])
    for model in inject_faults(base_model, operation, send_sigint, KeyboardInterrupt):
        watch_rows(model, ROWS[model.watched_rows :])
        assert serialize_model(model) == serialize_model(expected_model)


@pytest.mark.parametrize(
    "operation",
    [
        lambda model: model.relabel(5, {"queue": "sales"}, ROWS[5][0]),
        lambda model: model.fit(*to_columns(ROWS[:50])),
        lambda model: model.forecast_many(to_columns(ROWS[:5])[0], given={"queue": ["billing"] * 5}),
    ],
    ids=["relabel", "fit", "forecast_many"],
)
def test_operation_is_atomic_under_sigint(operation):
    base_model = train_model(ROWS[:60])
    finished_model = copy.deepcopy(base_model)
    operation(finished_model)
    expected = serialize_model(base_model), serialize_model(finished_model)
    for model in inject_faults(base_model, operation, send_sigint, KeyboardInterrupt):
        assert serialize_model(model) in expected


def test_long_batch_returns_to_python_regularly(monkeypatch):
    from mbc_stream.core import batch

    model = train_model(ROWS[:60])
    predicted_counts = []
    process_rows = batch._process_rows

    def record_progress(model_state, batch, *args):
        predicted_counts.append(batch.predicted_count)
        return process_rows(model_state, batch, *args)

    monkeypatch.setattr(batch, "_process_rows", record_progress)
    model.predict_many({"topic": ["crash"] * (4 * MAX_ROWS_PER_CALL)})
    assert predicted_counts[-3:] == [MAX_ROWS_PER_CALL * count for count in (2, 3, 4)]


def test_memory_error_leaves_a_model_that_is_loadable_or_rejects_use():
    causes = []
    for model in inject_faults(MBC(), lambda model: learn_rows(model, ROWS[:70]), raise_memory_error, MemoryError, 30):
        try:
            model.predict_one({})
        except CorruptModelError as error:
            causes.append(str(error))
        else:
            learn_rows(MBC.load(io.BytesIO(serialize_model(model))), ROWS[:70])
    assert any("MemoryError" in cause for cause in causes)


class FailingDetector(drift.ADWIN):
    def update(self, x):
        raise ZeroDivisionError


@pytest.fixture
def corrupt_model():
    model = MBC(detector=FailingDetector())
    with pytest.raises(ZeroDivisionError):
        learn_rows(model, ROWS)
    return model


@pytest.mark.parametrize(
    "use", [serialize_model, pickle.dumps, lambda model: model.predict_one({}), lambda model: model.learn_one(*ROWS[0])]
)
def test_corrupt_model_rejects_use_and_names_the_cause(corrupt_model, use):
    with pytest.raises(CorruptModelError, match="ZeroDivisionError"):
        use(corrupt_model)


def test_fit_replaces_a_corrupt_model(corrupt_model):
    assert corrupt_model.fit(*to_columns(ROWS)).predict_one({"topic": "invoice"})["queue"] == "billing"


def test_learner_error_leaves_a_usable_model():
    model = MBC(learners.HillClimb(required=[("topic", "queue")]))  # A feature cannot be the parent of a class.
    with pytest.raises(ValueError, match="topic"):
        learn_rows(model, ROWS)
    assert MBC.load(io.BytesIO(serialize_model(model))).predict_one(ROWS[0][0]) == model.predict_one(ROWS[0][0])


def test_save_writes_nothing_if_load_would_reject_it(tmp_path):
    model = train_model(ROWS[:60])
    path = tmp_path / "model.mbc"
    model.save(path)
    expected = path.read_bytes()
    model._model_state.ensemble.label_counts[0] = -1
    file = io.BytesIO()
    for target in (path, file):
        with pytest.raises(CorruptModelError):
            model.save(target)
    assert (path.read_bytes(), file.getvalue()) == (expected, b"")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_custom_handler_runs_once_after_the_update(signal_number):
    calls = []

    def update():
        signal.raise_signal(signal_number)
        calls.append("update")

    previous_handler = signal.signal(signal_number, lambda *_: calls.append("handler"))
    try:
        interrupts.call_uninterrupted(update)
    finally:
        signal.signal(signal_number, previous_handler)
    assert calls == ["update", "handler"]


def test_repeated_sigint_after_the_timeout_stops_the_update(monkeypatch):
    arrival_times = iter([0, 1, interrupts.FORCE_TIMEOUT_SECONDS])
    monkeypatch.setattr(interrupts.time, "monotonic", lambda: next(arrival_times, 0))
    deferred = []

    def update():
        for index in range(5):
            send_sigint()
            deferred.append(index)

    with pytest.raises(KeyboardInterrupt):
        interrupts.call_uninterrupted(update)
    assert deferred == [0, 1]


def test_worker_thread_learns_without_signal_handlers():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(train_model, ROWS[:60]).result().rows == 60
