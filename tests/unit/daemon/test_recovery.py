"""An internal error is no dead letter: the daemon restores its checkpoint, or stops."""

import json

import pytest
from mbc_connectors.daemon import runner
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.metrics import Metrics
from mbc_connectors.daemon.processor import ProcessingError
from mbc_connectors.daemon.records import Record
from mbc_connectors.daemon.runner import StopFlag
from mbc_connectors.daemon.transports.file.file_transport import serve_file

from mbc_stream import MBC
from simulations.kafka.daemon import wait_until
from tests.daemon_helpers import (
    InProcessDaemon,
    ProcessorHarness,
    call_endpoint,
    get_outcomes,
    load_stored_model,
    post_records,
)
from tests.helpers import make_ticket_rows, serialize_learned_state, train_model

ROWS = make_ticket_rows(6)
RECORDS = [{"id": index, "x": x, "y": y} for index, (x, y) in enumerate(ROWS)]


@pytest.fixture
def inject_errors(monkeypatch):
    """Make `learn_one` fail on the fourth row, after it has changed the model."""
    errors = []
    learn_one = MBC.learn_one

    def learn_and_fail(model, x, *arguments):
        learn_one(model, x, *arguments)
        if errors and x == ROWS[3][0]:
            raise errors.pop()

    monkeypatch.setattr(MBC, "learn_one", learn_and_fail)
    return lambda count: errors.extend([ValueError("injected")] * count)


def serve_records(directory, metrics):
    path = directory / "events.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    serve_file(Settings(file=str(path), state=str(directory / "state")), MBC(), metrics, StopFlag())


def test_transient_error_in_a_file_is_logged_and_each_row_is_learned_once(tmp_path, inject_errors, caplog, capfd):
    metrics = Metrics()
    inject_errors(1)
    serve_records(tmp_path, metrics)
    assert serialize_learned_state(load_stored_model(tmp_path / "state")) == serialize_learned_state(train_model(ROWS))
    assert metrics.registry.get_sample_value("mbc_internal_errors_total") == 1
    assert "ValueError: injected" in caplog.text
    assert "dead_letter" not in capfd.readouterr().out


def test_record_that_fails_twice_stops_the_daemon_without_saving(tmp_path, inject_errors):
    inject_errors(2)
    with pytest.raises(OSError, match=r"events\.jsonl/0/4"):
        serve_records(tmp_path, Metrics())
    assert load_stored_model(tmp_path / "state").rows == 0


@pytest.mark.parametrize(("can_replay", "expected_run_count"), [(False, 1), (True, runner.MAX_RESTORES + 1)])
def test_restores_are_bounded(can_replay, expected_run_count):
    records = []

    def fail_on_a_new_record():
        records.append(Record("t", 0, len(records), None, None, b""))
        raise ProcessingError(records[-1], ValueError())

    with pytest.raises(OSError, match="Internal error"):
        runner.run_with_recovery(fail_on_a_new_record, Metrics(), can_replay)
    assert len(records) == expected_run_count


def test_error_over_http_rejects_the_request_and_keeps_the_acknowledged_records(tmp_path, inject_errors):
    daemon = InProcessDaemon(tmp_path)
    inject_errors(2)
    with daemon.run() as address:
        post_records(address, RECORDS[:2])
        for _ in range(2):
            assert call_endpoint(address, "/records", RECORDS[2:])[0] == 503
            wait_until(lambda: daemon.metrics.health.is_ready, interval=0.005)
        assert get_outcomes(post_records(address, RECORDS)) == ["repeated"] * 2 + ["learned"] * 4
    assert daemon.get_metric("mbc_internal_errors_total") == 2
    assert load_stored_model(tmp_path).rows == len(ROWS)


def test_index_error_in_relabel_is_not_mistaken_for_a_row_that_left_the_window(monkeypatch):
    def fail_bounds_check(*arguments):
        raise IndexError

    harness = ProcessorHarness()
    harness.send(id=1, x={"a": 1}, y={"b": 1})
    monkeypatch.setattr(MBC, "relabel", fail_bounds_check)
    with pytest.raises(ProcessingError):
        harness.send(id=1, y={"c": 1})
