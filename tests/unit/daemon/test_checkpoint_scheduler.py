import types

import pytest
from mbc_connectors.daemon import processor, runner

from tests.daemon_helpers import ProcessorHarness


@pytest.mark.parametrize(("checkpoint_seconds", "expected_pause"), [(1, 30), (20, 80), (200, 300)])
def test_pause_between_checkpoints_grows_with_their_duration(monkeypatch, checkpoint_seconds, expected_pause):
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now, thread_time=lambda: clock.now)
    monkeypatch.setattr(runner, "time", clock)
    monkeypatch.setattr(processor, "time", clock)
    harness = ProcessorHarness()
    start_times = []

    def save_slowly():
        start_times.append(clock.now)
        clock.now += checkpoint_seconds

    monkeypatch.setattr(harness.processor.models, "save_all", save_slowly)
    scheduler = runner.CheckpointScheduler(interval=30)
    while len(start_times) < 2:
        clock.now += 10
        harness.send()
        scheduler.write_due_checkpoints([harness.processor])
    assert start_times == [30, 30 + checkpoint_seconds + expected_pause]
