import contextlib
import itertools
import json
import logging
import types

import pytest
from mbc_connectors.daemon import column_logger
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.model_factory import make_initial_model
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.records import Record
from mbc_connectors.daemon.state.directory_store import DirectoryStore

from mbc_stream import datasets
from tests.helpers import serialize_learned_state, train_model

ROWS = list(datasets.Tickets(concepts=1, length=1000))


@pytest.fixture
def clock(monkeypatch, caplog):
    caplog.set_level(logging.INFO, column_logger.logger.name)
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(column_logger, "time", clock)
    return clock


@pytest.fixture
def make_processor(tmp_path):
    with contextlib.closing(DirectoryStore(tmp_path)) as store:
        yield lambda settings, partition=0: PartitionProcessor(partition, settings, make_initial_model(settings), store)


def send_rows(processor, rows, key=None):
    values = [json.dumps({"x": x, "y": y, "key": key}).encode() for x, y in rows]
    processor.process_batch([Record("t", 0, offset, None, None, value) for offset, value in enumerate(values)])


def test_columns_are_logged_initially_and_when_a_role_changes(clock, make_processor, caplog):
    processor = make_processor(Settings())
    log = column_logger.ColumnLogger(Settings())
    rows = ROWS[:900] + [(x | {"new\nline": 1}, y) for x, y in ROWS[900:]]
    for start, stop, seconds, expected_line_count in [
        (0, 50, 0, 0),
        (50, 800, 1, 1),
        (800, 900, 70, 1),
        (900, 950, 80, 1),
    ]:
        send_rows(processor, rows[start:stop])
        clock.now = seconds
        log.inspect_if_due([processor])
        assert len(caplog.messages) == expected_line_count
    clock.now = 140
    log.inspect_if_due([processor])
    first, second = caplog.messages
    assert "'ticket' ignored (" in first
    assert r"'new\nline'" in second
    send_rows(processor, rows[950:])
    assert serialize_learned_state(processor.models.get("")) == serialize_learned_state(
        train_model(rows)
    )  # Inspection does not modify the model.


def test_misspelt_role_is_a_warning_and_restored_model_keeps_its_roles(clock, make_processor, caplog):
    for roles in ({"mesage": "text"}, {"message": "text"}):
        caplog.clear()
        settings = Settings(roles=roles)
        processor = make_processor(settings)
        send_rows(processor, ROWS[:200])
        processor.write_checkpoint()
        column_logger.ColumnLogger(settings).inspect_if_due([processor])
        assert "Did you mean 'message'" in caplog.messages[-1]
        assert caplog.records[-1].levelname == "WARNING"
    assert "keeps the roles" in caplog.messages[0]
    assert "after 400 rows" in caplog.messages[1]


def test_largest_model_represents_its_partition_and_slow_inspections_back_off(clock, make_processor, caplog):
    settings = Settings(mode="key")
    processors = [make_processor(settings, partition) for partition in range(2)]
    for processor in processors:
        for key, count in enumerate([5, 250, 200]):
            send_rows(processor, ROWS[:count], key)
    clock.monotonic = itertools.count().__next__  # Each reading takes a second.
    log = column_logger.ColumnLogger(settings)
    for expected_line_count in (1, 2):
        for _ in range(150):
            log.inspect_if_due(processors)
        assert len(caplog.messages) == expected_line_count
    assert all(f"partition {partition}, key '1'" in caplog.messages[partition] for partition in range(2))
