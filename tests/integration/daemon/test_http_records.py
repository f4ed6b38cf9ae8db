"""The results of POST /records."""

import gzip
import json
import re
from pathlib import Path

import pytest

from mbc_stream import MBC
from tests.daemon_helpers import (
    call_endpoint,
    get_outcomes,
    post_records,
)
from tests.helpers import train_model
from tests.integration.daemon.http_helpers import RECORDS, ROWS, X, validate_schema

JSON_LINES_HEADERS = {"Content-Type": "application/x-ndjson"}


def test_every_body_format_gets_the_predictions_of_the_library(address):
    results = [post_records(address, record) for record in RECORDS[:20]]
    results += post_records(address, RECORDS[20:200])
    for start, headers in ((200, JSON_LINES_HEADERS), (250, {})):
        lines = "\r\n".join(map(json.dumps, RECORDS[start : start + 50])) + "\n\n"
        results += map(json.loads, post_records(address, lines, headers=headers).splitlines())
    compressed_body = gzip.compress(json.dumps(RECORDS[300:400]).encode())
    results += post_records(address, compressed_body, headers={"Content-Encoding": "gzip"})
    model = MBC()
    for record, result in zip(RECORDS[:400], results, strict=True):
        forecast = model.forecast_one(record["x"])
        assert (result["id"], result["y"], result["probability"]) == (record["id"], forecast.y, forecast.probability)
        model.learn_one(record["x"], record["y"])
    assert set(get_outcomes(results)) == {"learned"}
    assert post_records(address, []) == []


@pytest.mark.parametrize("learn", ["true", "false"])
def test_details_are_computed_before_the_record_is_learned(address, learn):
    post_records(address, RECORDS[:300])
    model = train_model(ROWS[:300])
    for record, result in zip(
        RECORDS[300:], post_records(address, RECORDS[300:310], f"?k=3&explain=true&learn={learn}"), strict=False
    ):
        validate_schema(result, "Answer")
        assert [(each["y"], each["probability"]) for each in result["best"]] == model.most_probable(record["x"], 3)
        for name, expected in model.explain_one(record["x"]).items():
            explanation = result["explanation"][name]
            assert (explanation["value"], explanation["rival"], explanation["score"]) == (
                expected.value,
                expected.rival,
                expected.score,
            )
            assert [each["nats"] for each in explanation["evidence"]] == list(expected.values())
        if learn == "true":
            model.learn_one(record["x"], record["y"])
        else:
            assert "not learned" in result["note"]


def test_documented_requests_succeed(address):
    manual = (Path(__file__).parents[3] / "docs/http.md").read_text()
    requests = re.findall(r"curl '?localhost:9464/records([^' ]*)'? -d '([^']+)'", manual)
    rows, prediction_request, label = [post_records(address, body, query) for query, body in requests]
    assert get_outcomes([*rows, prediction_request, label]) == ["learned"] * 4 + ["predicted", "joined"]
    assert prediction_request["y"] == prediction_request["best"][0]["y"] == {"queue": "support"}


def test_each_record_of_a_batch_has_its_own_outcome(address):
    x, y = ROWS[0]
    records = [{"id": 1, "x": x}, {"id": 1, "y": y}, {"id": 2, "y": y}, {"x": {"a": [1]}}, 7, {"x": x, "y": y}]
    results = post_records(address, records)
    assert get_outcomes(results) == ["predicted", "joined", "early", "refused", "refused", "learned"]
    assert [result["kind"] for result in results[:4]] == ["prediction", "label", "label", "dead_letter"]
    for result in results:
        validate_schema(result, "Answer")
    assert get_outcomes(post_records(address, '[{"x": {"a": NaN}}]')) == ["predicted"]


@pytest.mark.parametrize(
    ("query", "body", "status", "words"),
    [
        ("", "{oops", 422, "JSON"),
        ("", "", 422, "JSON"),
        ("", '[{"x": {}}, oops]', 400, "not a JSON array"),
        ("", "[" * 100_000, 400, "not a JSON array"),
        ("?k=101", {"x": X}, 400, "<= 100"),
        ("?explian=true", {"x": X}, 400, "The query takes k, explain"),
        ("/predict", {"x": X}, 404, "POST records to /records"),
        ("?partition=3", {"x": X}, 404, "holds the partitions [0]"),
        ("?learn=false", {"id": 1, "y": {"a": 1}}, 422, "learns no labels"),
        ("", [{"x": {}}] * 10_001, 413, "10,000 records"),
        ("?k=2", [{"x": {}}] * 1001, 413, "1,000 records"),
    ],
    ids=range(11),
)
def test_invalid_request_gets_status_and_reason(address, query, body, status, words):
    result = call_endpoint(address, f"/records{query}", body)
    assert result[0] == status
    assert words in (result[1].get("error") or result[1]["reason"])


def test_labels_add_classes_and_correct_them_also_back_to_the_first_value(address):
    post_records(address, [{"x": X, "y": {"a": value, "b": value}} for value in "uv"])
    labels = [{"id": 1, "y": y} for y in ({"a": "u"}, {"b": "u"}, {"a": "v"}, {"a": "u"})]
    results = [post_records(address, record) for record in [{"id": 1, "x": X}, *labels]]
    assert get_outcomes(results) == ["predicted", "joined", "joined", "corrected", "corrected"]
    assert call_endpoint(address, "/columns")[1]["rows"] == 3
