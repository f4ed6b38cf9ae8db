"""Checkpoints of format 2 and the HTTP journal, as a release wrote them. files/README.md lists their records."""

import json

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
from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    post_records,
    run_file_daemon,
)
from tests.integration.daemon.fake_kafka import run_task

RECORD_COUNT = 133
LEARNED_ROW_COUNT = 120
EXPIRY_SECONDS = 1000  # More than the records span, so that an expired row can still be joined.

X = {"topic": "crash", "minutes": 80.0, "noise": 0.1, "flag": True}
Y = {"queue": "support", "urgent": True}
COMMON_FIELDS = {"key": "north", "time": 1_700_000_150}
# One record for each buffer of the join. The first three each complete a row.
FOLLOW_UP_RECORDS = [
    {"id": "waiting", "y": Y} | COMMON_FIELDS,
    {"id": "early", "x": X} | COMMON_FIELDS,
    {"id": "expired-0", "y": Y} | COMMON_FIELDS,
    {"id": "learned-119", "y": Y} | COMMON_FIELDS,
    {"id": "evicted", "y": Y} | COMMON_FIELDS,
]
EXPECTED_OUTCOMES = ["joined", "predicted", "joined", "corrected", "refused"]


@pytest.fixture
def fixture_directory(tmp_path):
    return extract_checkpoints(2, tmp_path / "released")


@pytest.fixture
def http_log(fixture_directory):
    return json.loads((fixture_directory / "http.json").read_text())


@pytest.fixture
def address(fixture_directory):
    with InProcessDaemon(fixture_directory / "http-state", expiry=EXPIRY_SECONDS).run() as address:
        yield address


def get_learned_row_count(address):
    _, response = call_endpoint(address, "/columns")
    return response["rows"]


def load_topics(fixture_directory, mode):
    stored = json.loads((fixture_directory / f"topics-{mode}.json").read_text())
    kafka = restore_kafka(stored)
    kafka.group_offset_metadata = stored["group_metadata"]
    events = kafka.topics["events"]
    events[:] = [record._replace(value=b"A replay would reject this.") for record in events]
    return kafka, stored


def make_kafka_settings(mode):
    return Settings(brokers=("fake",), topic="events", mode=mode, expiry=EXPIRY_SECONDS)


def test_journal_is_replayed_to_the_same_model(address, http_log):
    assert get_learned_row_count(address) == LEARNED_ROW_COUNT + 6
    for response, expected in zip(
        post_records(address, http_log["probes"], "?learn=false"), http_log["results"], strict=True
    ):
        assert response["y"] == expected["y"]
        assert response["probability"] == pytest.approx(expected["probability"], abs=0.01)


def test_http_checkpoint_keeps_every_join_buffer(address):
    responses = post_records(address, FOLLOW_UP_RECORDS)
    assert [response["outcome"] for response in responses] == EXPECTED_OUTCOMES
    assert get_learned_row_count(address) == LEARNED_ROW_COUNT + 6 + 3


def test_row_that_is_only_in_the_journal_is_joined(address):
    response = post_records(address, {"id": "journal-waiting", "y": Y} | COMMON_FIELDS)
    assert (response["outcome"], response["key"]) == ("joined", f"http/0/{RECORD_COUNT + 7}")


def test_resent_records_get_their_first_responses_and_are_not_learned_again(address, http_log):
    assert post_records(address, http_log["checkpointed_record"])["outcome"] == "repeated"
    expected = [response | {"outcome": "repeated"} for response in http_log["journaled_answers"]]
    assert post_records(address, http_log["journaled_records"]) == expected
    assert get_learned_row_count(address) == LEARNED_ROW_COUNT + 6


def test_idempotency_key_is_remembered(address, http_log):
    response = post_records(address, http_log["keyed_record"], headers={"Idempotency-Key": "request-1"})
    assert response == http_log["keyed_answer"] | {"outcome": "repeated"}


def test_file_is_resumed_at_its_checkpointed_offset(tmp_path, fixture_directory):
    events_path = fixture_directory / "events.jsonl"
    with events_path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in FOLLOW_UP_RECORDS)
    state_directory = fixture_directory / "file-state"
    old_paths = set(state_directory.iterdir())

    results = run_file_daemon(
        tmp_path / "out.jsonl", file=str(events_path), state=str(state_directory), expiry=EXPIRY_SECONDS
    )

    assert [result["kind"] for result in results] == ["prediction", "dead_letter"]
    (model_path,) = set(state_directory.glob("model-*.mbc")) - old_paths
    assert MBC.load(model_path).rows == LEARNED_ROW_COUNT + 3


def test_state_topic_gives_the_same_predictions_at_the_next_offsets(fixture_directory):
    kafka, stored = load_topics(fixture_directory, "key")
    produce_records(kafka, stored["probes"])
    _, results = run_task(kafka, make_kafka_settings("key"))
    assert results[0]["key"] == f"events/0/{RECORD_COUNT}"
    assert_same_predictions(results, stored["results"])


@pytest.mark.parametrize(("mode", "model_key"), [("key", "north"), ("learner", "")])
def test_state_topic_keeps_every_join_buffer(fixture_directory, mode, model_key):
    kafka, _ = load_topics(fixture_directory, mode)
    produce_records(kafka, FOLLOW_UP_RECORDS)
    processor, _ = run_task(kafka, make_kafka_settings(mode))
    assert processor.outcomes == EXPECTED_OUTCOMES
    assert processor.models.get(model_key).rows == LEARNED_ROW_COUNT + 3


def test_replica_loads_the_snapshot(fixture_directory):
    kafka, stored = load_topics(fixture_directory, "learner")
    model = SnapshotReader(kafka, "events.snapshots").model
    assert model.rows == LEARNED_ROW_COUNT
    for probe, expected in zip(stored["probes"], stored["results"], strict=True):
        assert model.forecast_one(probe["x"]).probability == pytest.approx(expected["probability"], abs=1e-4)
