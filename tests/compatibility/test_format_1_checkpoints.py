"""Checkpoints of format 1, with the predictions of the version that wrote them.

Each model has learned 120 rows, and 100 in the checkpoint before. For each, the rows "waiting-0" to "waiting-2" wait
for their labels, and the labels "early-0" and "early-1" for their rows. That makes 125 records for a model.
"""

import json
import os

import pytest
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.transports.kafka.snapshots import SnapshotReader

from mbc_stream import MBC
from tests.compatibility.checkpoint_helpers import (
    assert_same_predictions,
    extract_checkpoints,
    produce_records,
    restore_kafka,
)
from tests.daemon_helpers import run_file_daemon
from tests.integration.daemon.fake_kafka import run_task

KEYS_BY_MODE = {"partition": [None], "learner": [None], "key": ["north", "south"]}
X = {"topic": "crash", "minutes": 80.0, "noise": 0.1, "flag": True}
Y = {"queue": "support", "urgent": True}


@pytest.fixture
def fixture_directory(tmp_path):
    return extract_checkpoints(1, tmp_path / "released")


def make_missing_records(mode):
    """Return the labels of the waiting rows, and the rows of the early labels."""
    records = []
    for key in KEYS_BY_MODE[mode]:
        records += [{"key": key, "id": f"waiting-{i}", "y": Y} for i in range(3)]
        records += [{"key": key, "id": f"early-{i}", "x": X} for i in range(2)]
    return records


def make_kafka_settings(mode):
    return Settings(brokers=("fake",), topic="events", mode=mode)


def get_row_counts(processor, mode):
    return {processor.models.get(key or "").rows for key in KEYS_BY_MODE[mode]}


@pytest.mark.parametrize("mode", ["partition", "key"])
def test_daemon_resumes_from_a_directory(tmp_path, fixture_directory, mode):
    expected = json.loads((fixture_directory / f"folder-{mode}.json").read_text())
    state = fixture_directory / f"folder-{mode}"
    old_files = set(state.iterdir())
    records = expected["probes"] + make_missing_records(mode)

    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "w") as pipe:
        pipe.writelines(json.dumps(record) + "\n" for record in records)

    with os.fdopen(read_descriptor):
        results = run_file_daemon(
            tmp_path / "out.jsonl", file=f"/dev/fd/{read_descriptor}", state=str(state), mode=mode
        )

    assert results[0]["key"] == f"stdin/0/{125 * len(KEYS_BY_MODE[mode]) + 1}"
    assert_same_predictions(results[: len(expected["results"])], expected["results"])
    assert {result["kind"] for result in results} == {"prediction"}
    models = [MBC.load(path) for path in set(state.glob("model-*.mbc")) - old_files]
    assert [(model.rows, model.window) for model in models] == [(125, 50)] * len(KEYS_BY_MODE[mode])


def test_state_topic_gives_the_same_predictions_at_the_next_offsets(fixture_directory):
    stored = json.loads((fixture_directory / "topics-key.json").read_text())
    kafka = restore_kafka(stored)
    produce_records(kafka, stored["probes"])
    _, results = run_task(kafka, make_kafka_settings("key"))
    assert results[0]["key"] == "events/0/250"
    assert_same_predictions(results, stored["results"])


@pytest.mark.parametrize("mode", ["key", "learner"])
def test_buffered_records_in_a_state_topic_are_joined(fixture_directory, mode):
    kafka = restore_kafka(json.loads((fixture_directory / f"topics-{mode}.json").read_text()))
    old_events = kafka.topics["events"]
    old_events[:] = [record._replace(value=b"A replay would reject this.") for record in old_events]
    produce_records(kafka, make_missing_records(mode))

    processor, results = run_task(kafka, make_kafka_settings(mode))

    assert {result["kind"] for result in results} <= {"prediction"}
    assert get_row_counts(processor, mode) == {125}
    assert kafka.group_offsets == {"events": 130 * len(KEYS_BY_MODE[mode])}
    restarted, _ = run_task(kafka, make_kafka_settings(mode))
    assert get_row_counts(restarted, mode) == {125}


def test_corrupt_checkpoint_falls_back_to_the_previous(fixture_directory, caplog):
    kafka = restore_kafka(json.loads((fixture_directory / "topics-key.json").read_text()))
    kafka.append("mbc-stream.events.state", b"checkpoint-000000000003/000000", b"damaged")
    processor, results = run_task(kafka, make_kafka_settings("key"))
    assert "corrupt" in caplog.text
    assert get_row_counts(processor, "key") == {120}
    assert results == []  # The group's offsets show that they were committed.


def test_committed_results_are_not_written_again(fixture_directory):
    kafka = restore_kafka(json.loads((fixture_directory / "topics-key.json").read_text()))
    produce_records(kafka, [{"key": "north", "x": X, "y": Y}] * 10)
    kafka.group_offsets["events"] += 6
    processor, results = run_task(kafka, make_kafka_settings("key"))
    assert [result["key"] for result in results if result["kind"] == "prediction"] == [
        f"events/0/{offset}" for offset in range(256, 260)
    ]
    assert processor.models.get("north").rows == 130


def test_offset_reset_that_skips_records_is_rejected_after_the_upgrade(fixture_directory):
    kafka = restore_kafka(json.loads((fixture_directory / "topics-key.json").read_text()))
    run_task(kafka, make_kafka_settings("key"))
    produce_records(kafka, [{"key": "north", "x": X, "y": Y}] * 10)
    kafka.group_offsets["events"] += 6
    kafka.group_offset_metadata.clear()
    with pytest.raises(ValueError, match="reset to 256, but the checkpoint is at 250"):
        run_task(kafka, make_kafka_settings("key"))


def test_replica_loads_the_snapshot(fixture_directory):
    stored = json.loads((fixture_directory / "topics-learner.json").read_text())
    model = SnapshotReader(restore_kafka(stored), "events.snapshots").model
    assert model.rows == 120
    for probe, expected_result in zip(stored["probes"], stored["results"], strict=True):
        forecast = model.forecast_one(probe["x"])
        assert forecast.y == expected_result["y"]
        assert forecast.probability == pytest.approx(expected_result["probability"], abs=1e-4)
