from types import SimpleNamespace

import pytest
from mbc_connectors.daemon import health as health_module
from mbc_connectors.daemon.health import Health


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(health_module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_polling_without_progress_fails_liveness(clock):
    health = Health(stall_timeout=60)
    clock.now = 59
    health.record_ready()
    assert health.is_alive and health.is_ready
    clock.now = 61
    health.record_ready()
    assert not health.is_alive and not health.is_ready
    health.record_progress()
    assert health.is_alive and health.is_ready


def test_repeated_failures_fail_liveness_until_a_commit(clock):
    health = Health(stall_timeout=60)
    for _ in range(10):
        clock.now += 10
        health.record_progress()
        health.record_failure()
    assert not health.is_alive and not health.is_stalled
    health.record_commit()
    assert health.is_alive


def test_long_computation_is_ready_and_long_idle_time_is_not(clock):
    health = Health(stall_timeout=60)
    health.record_ready()
    with health.track_work():
        clock.now = 30
        assert health.is_ready
    assert health.is_ready
    clock.now = 36
    assert health.is_alive and not health.is_ready


def test_long_restore_is_alive_but_not_ready(clock):
    health = Health(stall_timeout=60)
    for _ in range(100):
        clock.now += 10
        health.record_progress()
        assert health.is_alive and not health.is_ready


def test_backoff_longer_than_the_stall_timeout_does_not_stall_the_next_connection(clock):
    health = Health(stall_timeout=5)
    health.record_failure()
    clock.now = 10
    health.record_connection()
    assert not health.is_stalled and not health.is_alive
    clock.now = 15
    assert health.is_stalled
