"""The write-ahead log, crashes and signals."""

import concurrent.futures
import contextlib
import http.client
import random
import signal
import time

import pytest
from mbc_connectors.daemon.transports.http import write_ahead_log

from simulations.kafka.daemon import wait_until
from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    get_outcomes,
    load_stored_model,
    post_records,
)
from tests.helpers import serialize_learned_state
from tests.integration.daemon.http_helpers import RECORDS


def test_journal_enables_fullfsync(tmp_path):
    with contextlib.closing(write_ahead_log.WriteAheadLog(tmp_path)) as log:
        assert log._connection.execute("pragma fullfsync").fetchone() == (1,)


def test_truncated_journal_still_covers_the_previous_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(write_ahead_log, "IDEMPOTENCY_WINDOW_RECORDS", 150)
    for start in range(0, 400, 100):
        with InProcessDaemon(tmp_path).run() as address:
            post_records(address, RECORDS[start : start + 100])
    expected = serialize_learned_state(load_stored_model(tmp_path))
    max(tmp_path.glob("checkpoint-*")).write_bytes(b"damaged")
    with InProcessDaemon(tmp_path).run():
        pass
    assert serialize_learned_state(load_stored_model(tmp_path)) == expected
    with InProcessDaemon(tmp_path).run() as address:
        assert get_outcomes(post_records(address, [RECORDS[249], RECORDS[250]])) == ["learned", "repeated"]
    for path in tmp_path.glob("checkpoint-*"):
        path.unlink()
    with pytest.raises(ValueError, match="no longer holds record 0"), InProcessDaemon(tmp_path).run():
        pass


def make_requests_with_late_labels():
    """Return requests of labelled rows, some without ids, and of rows whose labels arrive one request later."""
    rng = random.Random(0)
    requests = []
    labels = []
    for start in range(0, len(RECORDS), 25):
        request = labels
        labels = []
        for record in RECORDS[start : start + 25]:
            time = {"time": 1_700_000_000 + record["id"]}
            if rng.random() < 0.3:
                request.append({"id": record["id"], "x": record["x"]} | time)
                labels.append({"id": record["id"], "y": record["y"]} | time)
            else:
                request.append(record | time | ({"id": None} if start % 100 == 0 else {}))
        requests.append((request, {"Idempotency-Key": str(start)} if start % 100 == 0 else {}))
    return requests


@pytest.mark.slow
def test_repeated_kills_give_the_results_and_model_of_an_uninterrupted_run(start_daemon, tmp_path):
    requests = make_requests_with_late_labels()
    with InProcessDaemon(tmp_path / "uninterrupted").run() as address:
        expected = [result for body, headers in requests for result in post_records(address, body, headers=headers)]

    def start_ready_daemon():
        return start_daemon(http=True, commit_interval=0.01, checkpoint_interval=0.05).wait_until_ready()

    rng = random.Random(1)
    daemon = start_ready_daemon()
    results = []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for number, (body, headers) in enumerate(requests):
            sent = pool.submit(post_records, daemon.address, body, headers=headers)
            if number % 20 != 8:
                results += sent.result()
                continue
            # Scenarios: the response is lost, the kill comes at a random time, or the response has just arrived.
            crash_scenario = number // 20 % 3
            concurrent.futures.wait([sent], timeout=rng.uniform(0, 0.004) if crash_scenario == 1 else 60)
            daemon.close()
            daemon = start_ready_daemon()
            results += sent.result() if crash_scenario == 2 else post_records(daemon.address, body, headers=headers)
    assert daemon.stop() == 0
    assert get_outcomes(results).count("repeated") >= 50
    assert [result | {"outcome": ""} for result in results] == [result | {"outcome": ""} for result in expected]
    assert serialize_learned_state(load_stored_model(tmp_path / "mbc-state")) == serialize_learned_state(
        load_stored_model(tmp_path / "uninterrupted")
    )


@pytest.mark.slow
def test_concurrent_retries_across_restarts_learn_each_record_once(start_daemon, tmp_path):
    daemons = [start_daemon(http=True).wait_until_ready()]
    acknowledged_ids = []

    def deliver(record):
        while True:
            with contextlib.suppress(OSError, http.client.HTTPException):
                if call_endpoint(daemons[-1].address, "/records", record)[0] == 200:
                    return acknowledged_ids.append(record["id"])
            time.sleep(0.05)

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        deliveries = pool.map(deliver, RECORDS)
        for count, number in ((700, signal.SIGKILL), (1400, signal.SIGTERM), (2100, signal.SIGKILL)):
            wait_until(lambda count=count: len(acknowledged_ids) >= count, interval=0.005)
            daemons[-1].process.send_signal(number)
            daemons[-1].wait_for_exit()
            daemons.append(start_daemon(http=True))
        list(deliveries)
    assert daemons[-1].wait_until_ready().stop() == 0
    assert load_stored_model(tmp_path / "mbc-state").rows == len(RECORDS)
    assert not any("Traceback" in daemon.log_path.read_text() for daemon in daemons)


def start_with_sighup(start_daemon, disposition):
    """A child inherits the disposition, and the tests may themselves run under nohup."""
    handler = signal.signal(signal.SIGHUP, disposition)
    try:
        return start_daemon(http=True).wait_until_ready()
    finally:
        signal.signal(signal.SIGHUP, handler)


def test_sighup_saves_a_checkpoint(start_daemon, tmp_path):
    daemon = start_with_sighup(start_daemon, signal.SIG_DFL)
    post_records(daemon.address, RECORDS[:100])
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.wait_for_exit() == 0
    assert load_stored_model(tmp_path / "mbc-state").rows == 100
    assert "Stopped on SIGHUP" in daemon.log_path.read_text()


def test_under_nohup_sighup_is_ignored(start_daemon):
    daemon = start_with_sighup(start_daemon, signal.SIG_IGN)
    daemon.process.send_signal(signal.SIGHUP)
    assert post_records(daemon.address, RECORDS[0])["outcome"] == "learned"
    assert daemon.stop() == 0
    assert "Stopped on SIGTERM" in daemon.log_path.read_text()
