"""Model selection, the read-only endpoints and the OpenAPI document."""

import contextlib
import json

import jsonschema
import openapi_spec_validator
import pytest
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.records import PredictionResult, Record
from mbc_connectors.daemon.state.directory_store import DirectoryStore
from mbc_connectors.daemon.transports.http.openapi import build_openapi_document

from mbc_stream import MBC
from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    load_stored_model,
    post_records,
)
from tests.helpers import serialize_learned_state, train_model
from tests.integration.daemon.http_helpers import RECORDS, ROWS, X, send_request, validate_schema


def test_key_mode_uses_the_model_of_each_key_even_after_eviction(tmp_path):
    with InProcessDaemon(tmp_path, mode="key", max_models=1).run() as address:
        post_records(address, [record | {"key": "a"} for record in RECORDS[:100]])
        post_records(address, [record | {"key": "b"} for record in RECORDS[-100:]])
        for key, rows in (("a", ROWS[:100]), ("b", ROWS[-100:]), ("c", [])):
            result = post_records(address, {"key": key, "x": X}, "?learn=false")
            assert (result["model"], result["probability"]) == (key, train_model(rows).forecast_one(X).probability)
        assert call_endpoint(address, "/columns?key=a")[1]["rows"] == 100
        assert b"model b" in call_endpoint(address, "/report?key=b")[1]
        statuses = [call_endpoint(address, path)[0] for path in ("/columns", "/columns?key=c", "/events")]
        assert statuses == [400, 404, 200]
        assert call_endpoint(address, "/records", {"x": X})[0] == 422


@pytest.mark.parametrize("mode", ["partition", "key"])
def test_kafka_mode_predicts_from_the_selected_partition_without_learning(tmp_path, mode):
    daemon = InProcessDaemon(
        tmp_path, http=False, brokers="127.0.0.1:9092", topic="t", mode=mode
    )  # No loop, so no client.
    records_by_partition = {5: RECORDS[:50], 2: RECORDS[50:150]}
    with contextlib.ExitStack() as stack:
        for number, records in records_by_partition.items():
            store = stack.enter_context(contextlib.closing(DirectoryStore(tmp_path / str(number))))
            processor = PartitionProcessor(number, daemon.settings, MBC(), store)
            values = [json.dumps(record | {"key": f"k{number}"}).encode() for record in records]
            processor.process_batch(
                Record("t", number, offset, None, None, value) for offset, value in enumerate(values)
            )
            daemon.call_queue.processors[number] = processor
        address = stack.enter_context(daemon.run_server_only())
        prediction_request = {"key": "k5", "x": X, "y": ROWS[-1][1]}
        assert post_records(address, prediction_request)["partition"] == (5 if mode == "key" else 2)
        for _ in range(2):
            result = post_records(address, prediction_request, "?partition=5")
            assert (result["partition"], result["probability"]) == (
                5,
                train_model(ROWS[:50]).forecast_one(X).probability,
            )
        assert call_endpoint(address, "/records", prediction_request | {"key": "elsewhere"})[0] == (
            422 if mode == "key" else 200
        )
        assert call_endpoint(address, "/records?learn=true", prediction_request)[0] == 400
    assert daemon.get_metric("mbc_questions_total") == (3 if mode == "key" else 4)


def test_read_only_requests_return_events_and_columns_without_changing_the_model(tmp_path, capfd):
    with InProcessDaemon(tmp_path).run() as address:
        assert call_endpoint(address, "/events") == (200, {"events": []})
        post_records(address, RECORDS)
    model = load_stored_model(tmp_path)
    printed = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    assert {line["row"] for line in printed} == {event.row for event in model.drifts} != set()
    with InProcessDaemon(tmp_path).run() as address:
        events = call_endpoint(address, "/events")[1]["events"]
        assert events == json.loads(json.dumps([event.to_json() for event in reversed(model.drifts)]))
        validate_schema(events[0], "Event")
        assert call_endpoint(address, "/events?limit=1")[1]["events"] == events[:1]
        assert call_endpoint(address, "/columns")[1]["columns"] == {
            name: each._asdict() for name, each in model.columns.items()
        }
        post_records(address, {"x": X | {"new": "column"}, "y": {"new class": 1}}, "?learn=false&k=2&explain=true")
    assert serialize_learned_state(load_stored_model(tmp_path)) == serialize_learned_state(model)


def test_report_shows_recent_accuracy_and_events_with_escaped_names(address):
    assert call_endpoint(address, "/report")[0] == 200
    results = post_records(address, [record | {"x": record["x"] | {"<script>": 1}} for record in RECORDS])
    is_correct = [result["y"] == record["y"] for result, record in zip(results, RECORDS, strict=True)]
    page = call_endpoint(address, "/report")[1].decode()
    assert f"{sum(is_correct[-1000:]) / 10:.1f}%" in page
    assert f"Since row {call_endpoint(address, '/events')[1]['events'][0]['change_point']:,}" in page
    assert "&lt;script&gt;" in page and "<script" not in page
    assert call_endpoint(address, "/")[0] == 302


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [("GET", "/records?k=1", "POST"), ("PUT", "/records", "POST"), ("POST", "/events", "GET, HEAD")],
)
def test_wrong_method_gets_405_with_allow_header(address, method, path, expected):
    status, headers, _ = send_request(address, method, path)
    assert (status, headers["Allow"]) == (405, expected)


def test_openapi_document_is_valid_and_matches_the_responses(address):
    document = call_endpoint(address, "/openapi.json")[1]
    openapi_spec_validator.validate(document)
    for path, methods in document["paths"].items():
        status, result = call_endpoint(address, path, RECORDS[0] if "post" in methods else None)
        assert status == 200
        content = next(iter(methods.values()))["responses"]["200"].get("content", {})
        if "application/json" in content:
            jsonschema.validate(result, content["application/json"]["schema"] | {"components": document["components"]})


def test_result_schema_has_every_field_of_a_prediction():
    properties = build_openapi_document()["components"]["schemas"]["Answer"]["properties"]
    assert set(PredictionResult.__struct_fields__) <= properties.keys()


@pytest.mark.parametrize("record", [{"x": {"a": [1]}}, {"id": 1.5}, {"x": {}, "given": 3}])
def test_record_schema_rejects_what_the_daemon_rejects(address, record):
    assert call_endpoint(address, "/records", record)[0] == 422
    with pytest.raises(jsonschema.ValidationError):
        validate_schema(record, "Record")
