"""A record's `given` conditions its prediction."""

import pytest
from mbc_connectors.daemon.gauges import compute_gauge_values, count_predictions

from tests.daemon_helpers import (
    InProcessDaemon,
    ProcessorHarness,
    call_endpoint,
    post_records,
)

TRAINING_RECORDS = [
    {"x": {"a": 0}, "y": {"scenario": name, "action": name[0]}} for name in ["play", "play", "alarm"] * 40
]
GIVEN = {"scenario": "alarm"}
EXPECTED = {"scenario": "alarm", "action": "a"}


@pytest.fixture
def harness():
    harness = ProcessorHarness(classes=("scenario", "action"))
    harness.send_all(*TRAINING_RECORDS)
    return harness


@pytest.mark.parametrize("features", [{"x": {"a": 0}}, {"a": 0}])
def test_given_class_changes_the_prediction_of_the_others_and_is_not_learned(harness, features):
    assert harness.send(**features)[0]["y"]["action"] == "p"
    assert harness.send(**features, given=GIVEN)[0]["y"] == EXPECTED
    assert harness.model.rows == len(TRAINING_RECORDS)


@pytest.mark.parametrize("given", ["alarm", ["alarm"], {"scenario": ["alarm"]}, {"scenari": "alarm"}])
def test_invalid_given_is_a_dead_letter(harness, given):
    assert harness.send_all({"x": {"a": 0}, "given": given}) == ["refused"]


def test_given_without_features_is_a_dead_letter(harness):
    assert harness.send_all({"id": 1, "y": {"action": "a"}, "given": GIVEN}) == ["refused"]


def test_flat_scalar_named_given_stays_a_feature(harness):
    harness.send(a=0, given="ann", **EXPECTED)
    assert "given" in harness.model.features


def test_given_classes_count_in_neither_accuracy_nor_prediction_shares(harness):
    harness.save_and_restart()
    harness.processor.replace_model("", harness.model)  # Empties the accuracy window.
    harness.send(id=1, a=0, given=GIVEN)
    harness.send(id=1, scenario="alarm", action="p")
    harness.send(a=0, given=EXPECTED, **EXPECTED)
    prediction_counts = count_predictions(harness.processor)
    gauges = compute_gauge_values(harness.processor, prediction_counts)
    assert (gauges["mean_accuracy"], gauges["global_accuracy"], list(prediction_counts)) == (0, 0, ["action"])


@pytest.mark.parametrize("learn", ["true", "false"])
def test_given_applies_to_the_whole_response_over_http(tmp_path, learn):
    with InProcessDaemon(tmp_path).run() as address:
        post_records(address, TRAINING_RECORDS)
        response = post_records(address, {"x": {"a": 0}, "given": GIVEN}, f"?learn={learn}&k=1&explain=true")
        status, _ = call_endpoint(
            address, f"/records?learn={learn}&k=1", {"x": {"a": 0}, "given": {"scenari": "alarm"}}
        )
    assert (response["y"], response["best"][0]["y"], response["explanation"]["action"]["value"]) == (
        EXPECTED,
        EXPECTED,
        "a",
    )
    assert status == 422


def test_duplicate_whose_given_has_become_invalid_is_rejected(tmp_path):
    record = {"id": 1, "x": {"a": 0}, "given": {"scenari": "alarm"}}
    with InProcessDaemon(tmp_path).run() as address:
        post_records(address, record)  # A model without classes cannot check the name yet.
        post_records(address, TRAINING_RECORDS[0])
        assert call_endpoint(address, "/records", record)[0] == 422
