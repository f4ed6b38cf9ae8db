"""The values of ignored columns reach no checkpoint, journal or dead letter."""

import json

import pytest
from mbc_connectors.daemon.records import Record

from mbc_stream import MBC, InvalidRowError
from tests.daemon_helpers import (
    InProcessDaemon,
    ProcessorHarness,
    get_outcomes,
    load_stored_model,
    post_records,
)
from tests.helpers import serialize_learned_state

SECRET = "123-45-6789"
SETTINGS = {"classes": ("c",), "roles": {"ssn": "ignored"}}
RECORDS = [
    {"id": 1, "a": 1, "ssn": SECRET},
    {"id": 2, "x": {"a": 2, "ssn": SECRET}, "y": {"c": "u"}, "ssn": SECRET},
    {"id": 3, "c": "v", "ssn": SECRET, "tags": [SECRET]},
    {"id": 4, "a": 4, "ssn": SECRET},
    {"id": 4, "a": 4, "c": "v", "ssn": SECRET},
    {"id": 5, "a": [5], "ssn": SECRET},
    {"id": 6, "a": 6, "c": "u", "ssn": [SECRET]},
]
EXPECTED_OUTCOMES = ["predicted", "learned", "early", "predicted", "joined", "refused", "refused"]


def test_no_file_and_no_response_holds_an_ignored_value_and_the_journal_replays(tmp_path):
    with InProcessDaemon(tmp_path, **SETTINGS).run() as address:
        responses = post_records(address, RECORDS)
    assert get_outcomes(responses) == EXPECTED_OUTCOMES
    assert SECRET not in json.dumps(responses)
    assert [path.name for path in tmp_path.iterdir() if SECRET.encode() in path.read_bytes()] == []
    expected = serialize_learned_state(load_stored_model(tmp_path))
    max(tmp_path.glob("checkpoint-*")).unlink()
    with InProcessDaemon(tmp_path, **SETTINGS).run():
        pass
    assert serialize_learned_state(load_stored_model(tmp_path)) == expected


def test_roles_of_a_saved_model_apply_too(tmp_path):
    MBC(roles={"ssn": "ignored"}).save(tmp_path / "model.mbc")
    harness = ProcessorHarness(model=str(tmp_path / "model.mbc"))
    harness.send(id=1, x={"a": 1, "ssn": SECRET})
    harness.processor.write_checkpoint()
    assert SECRET.encode() not in b"".join(harness.store.values())


def test_ignored_column_is_not_reported_as_unseen():
    harness = ProcessorHarness(**SETTINGS)
    harness.send(a=1, ssn=SECRET, c="u")
    model = MBC(roles=SETTINGS["roles"])
    model.learn_one({"a": 1, "ssn": SECRET}, {"c": "u"})
    assert harness.model.columns["ssn"] == model.columns["ssn"]


@pytest.mark.parametrize("value", [b'{"a": 1, "ssn": "%s"', b'{"a": 1} "ssn": "%s"', b"\xffssn=%s"])
def test_malformed_record_loses_the_value_and_stays_invalid(value):
    harness = ProcessorHarness(**SETTINGS)
    redacted = harness.processor.redact_record(Record("t", 0, 0, None, None, value % SECRET.encode())).value
    assert SECRET.encode() not in redacted
    with pytest.raises(InvalidRowError):
        harness.processor.parser.parse(redacted)


def store_model_with_ignored_column(mode):
    """Return a store whose model for the key "k" ignores the column ssn."""
    harness = ProcessorHarness(mode=mode, **SETTINGS)
    harness.send(key="k", x={"a": 0, "ssn": SECRET}, y={"c": "u"})
    harness.processor.write_checkpoint()
    return harness.store


@pytest.mark.parametrize("mode", ["partition", "key"])
@pytest.mark.parametrize("record", RECORDS)
def test_roles_of_a_restored_model_apply_from_the_first_record(mode, record):
    harness = ProcessorHarness(store_model_with_ignored_column(mode), mode=mode, classes=("c",))
    results = harness.send(key="k", **record)
    harness.processor.write_checkpoint()
    assert SECRET not in json.dumps(results)
    assert SECRET.encode() not in b"".join(harness.store.values())


def test_roles_of_a_restored_model_apply_to_the_journal(tmp_path):
    with InProcessDaemon(tmp_path, **SETTINGS).run() as address:
        post_records(address, {"a": 0, "c": "u"})
    with InProcessDaemon(tmp_path, classes=("c",)).run() as address:
        assert get_outcomes(post_records(address, RECORDS)) == EXPECTED_OUTCOMES
    assert [path.name for path in tmp_path.iterdir() if SECRET.encode() in path.read_bytes()] == []


def test_roles_of_a_snapshot_apply_to_dead_letters():
    harness = ProcessorHarness(mode="replica")
    harness.processor.models.set_snapshot(MBC(roles=SETTINGS["roles"]))
    (dead_letter,) = harness.send(x={"a": [1], "ssn": SECRET})
    assert SECRET not in dead_letter["value"]


def test_column_that_one_key_ignores_is_still_learned_by_another():
    harness = ProcessorHarness(store_model_with_ignored_column("key"), mode="key")
    harness.send(key="k", x={"ssn": SECRET})
    harness.send(key="other", id=1, x={"ssn": "visible"})
    assert b"visible" in harness.processor.waiting_rows.entries["other", "1"].value


def test_malformed_record_loses_the_columns_of_models_that_are_not_in_memory():
    harness = ProcessorHarness(mode="key")
    harness.processor.replace_model("a", MBC())
    harness.processor.replace_model("b", MBC(roles=SETTINGS["roles"]))
    harness.save_and_restart()
    (dead_letter,) = harness.send(b'{"key": "b", "x": {"ssn": "%s"' % SECRET.encode())
    assert SECRET not in dead_letter["value"]


def test_column_is_stored_again_once_the_model_that_ignored_it_is_replaced():
    harness = ProcessorHarness(store_model_with_ignored_column("partition"))
    harness.send(x={"ssn": SECRET})
    harness.processor.replace_model("", MBC())
    harness.send(id=1, x={"ssn": "visible"})
    assert b"visible" in harness.processor.waiting_rows.entries["", "1"].value
