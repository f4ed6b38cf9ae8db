"""The OpenAPI 3.1 document of the server. Its schemas are derived from the types of the queries and bodies."""

from __future__ import annotations

import importlib.metadata
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from ...records import Message
from .http_errors import ErrorBody
from .model_routes import EventsQuery, ModelQuery
from .request_parser import (
    JSON_LINES_MEDIA_TYPE,
    JSON_MEDIA_TYPE,
    MAX_BODY_BYTES,
    MAX_BODY_RECORDS,
    MAX_DETAILED_RECORDS,
    RecordsQuery,
)
from .responses import RecordResult

JSONSchema = dict[str, Any]

_STRING: JSONSchema = {"type": "string"}
_REFERENCE_TEMPLATE = "#/components/schemas/{name}"
_RECORD_FIELD_DESCRIPTIONS = {
    "id": "Joins a row with its label, and makes the record safe to resend.",
    "x": "The features.",
    "y": "The labels, by class.",
    "given": "Known classes that condition the prediction. They are not learned.",
    "key": "The model's key, in mode key.",
    "time": "Unix time in seconds, or ISO 8601.",
}


# The library returns events and columns as dicts, which these types describe.
class EventAccuracy(TypedDict):
    before: float
    worst: float
    since: float


class Event(TypedDict):
    number: int
    sentence: str
    source: Literal["labels", "inputs"]
    row: int
    change_point: int
    end: int | None
    time: str | None
    variables: list[str]
    changes: list[dict[str, Any]]
    accuracy: EventAccuracy | None
    harm: float
    recurs: bool
    classes: list[str]
    arcs_added: list[list[str]]
    arcs_removed: list[list[str]]
    model: NotRequired[str]
    partition: NotRequired[int]


class EventList(TypedDict):
    events: list[Event]


class Column(TypedDict):
    role: str
    importance: float
    note: str


class ColumnList(TypedDict):
    rows: int
    columns: dict[str, Column]
    columns_not_listed: int


def build_openapi_document() -> JSONSchema:
    return {
        "openapi": "3.1.0",
        "info": {"title": "mbc-stream", "version": importlib.metadata.version("mbc-stream")},
        "security": [{}, {"bearer": []}, {"basic": []}],
        "paths": {"/records": {"post": _build_post_operation()}}
        | {path: {"get": get} for path, get in _build_get_operations().items()},
        "components": {
            "schemas": _build_schemas(),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "basic": {"type": "http", "scheme": "basic", "description": "Any user, and the token as password."},
            },
        },
    }


def _build_post_operation() -> JSONSchema:
    record = _build_reference("Record")
    records = {"oneOf": [record, {"type": "array", "items": record, "maxItems": MAX_BODY_RECORDS}]}
    result = _build_reference("Answer")
    results = {"oneOf": [result, {"type": "array", "items": result}]}
    return {
        "operationId": "postRecords",
        "summary": "Predict records and, with the setting http, learn from them.",
        "description": f"At most {MAX_BODY_BYTES:,} bytes, and with k or explain {MAX_DETAILED_RECORDS:,} records.",
        "parameters": [
            *_build_query_parameters(RecordsQuery),
            _build_parameter("Idempotency-Key", "header", _STRING, "Makes records without an id safe to resend."),
        ],
        "requestBody": {
            "required": True,
            "content": {JSON_MEDIA_TYPE: {"schema": records}, JSON_LINES_MEDIA_TYPE: {"schema": _STRING}},
        },
        "responses": {
            "200": {
                "description": "A result for each record, in the same order and format. Some may be dead letters.",
                "content": {JSON_MEDIA_TYPE: {"schema": results}, JSON_LINES_MEDIA_TYPE: {"schema": _STRING}},
            },
            "422": _build_response("The only record was rejected.", _build_reference("Answer")),
            "408": _build_response("Reading the body timed out.", _build_reference("Error")),
            "413": _build_response("The body is too large.", _build_reference("Error")),
            "415": _build_response("The Content-Encoding is neither gzip nor deflate.", _build_reference("Error")),
        }
        | _build_error_responses(),
    }


def _build_get_operations() -> dict[str, JSONSchema]:
    model_parameters = _build_query_parameters(ModelQuery)
    events = _build_response("The events, newest first.", _build_reference("EventList"))
    columns = _build_response("The columns, by name.", _build_reference("ColumnList"))
    probe = {"200": {"description": "Passed."}, "503": {"description": "Failed."}}
    metrics = {"200": _build_response("In Prometheus's format.", _STRING, "text/plain")}
    return {
        "/events": _build_get_operation(
            "getEvents", "The recent drifts.", _build_query_parameters(EventsQuery), events
        ),
        "/columns": _build_get_operation(
            "getColumns", "How each column is read, and its share of the evidence.", model_parameters, columns
        ),
        "/report": _build_get_operation(
            "getReport",
            "The live report, or the list of keys.",
            model_parameters,
            _build_response("A page.", _STRING, "text/html"),
        ),
        "/openapi.json": _build_get_operation(
            "getDescription", "This description.", [], _build_response("OpenAPI.", {"type": "object"})
        ),
        "/metrics": {"operationId": "getMetrics", "summary": "The metrics.", "security": [], "responses": metrics},
        "/healthz": {"operationId": "getHealth", "summary": "Liveness probe.", "security": [], "responses": probe},
        "/readyz": {"operationId": "getReadiness", "summary": "Readiness probe.", "security": [], "responses": probe},
    }


def _build_schemas() -> dict[str, JSONSchema]:
    types = [Message, RecordResult, ErrorBody, EventList, ColumnList]
    _, schemas = msgspec.json.schema_components(types, ref_template=_REFERENCE_TEMPLATE)
    # Generated clients depend on these component names.
    for type_name, name in {"Message": "Record", "RecordResult": "Answer", "ErrorBody": "Error"}.items():
        schemas[name] = schemas.pop(type_name) | {"title": name}
    schemas["Answer"]["required"].append("outcome")
    schemas["Record"]["description"] = "With the setting classes, features and labels may also be top-level fields."
    properties = schemas["Record"]["properties"]
    properties["given"] = dict(properties["y"])  # The parser validates it after decoding.
    for name, description in _RECORD_FIELD_DESCRIPTIONS.items():
        properties[name]["description"] = description
    return schemas


def _build_query_parameters(query_type: type[msgspec.Struct]) -> list[JSONSchema]:
    _, schemas = msgspec.json.schema_components([query_type])
    properties = schemas[query_type.__name__]["properties"]
    return [_build_parameter(name, "query", schema, schema["description"]) for name, schema in properties.items()]


def _build_error_responses() -> dict[str, JSONSchema]:
    reasons = {
        "400": "The query or the body is malformed.",
        "401": "The token is missing or wrong.",
        "403": "The caller is another site's page, or is not on this machine while no token is set.",
        "404": "This process does not hold the partition or the key.",
        "429": "The request queue is full. Send the request again.",
        "503": "The daemon is not ready. Send the request again.",
    }
    return {status: _build_response(reason, _build_reference("Error")) for status, reason in reasons.items()}


def _build_get_operation(name: str, summary: str, parameters: list[JSONSchema], response: JSONSchema) -> JSONSchema:
    responses = {"200": response} | _build_error_responses()
    return {"operationId": name, "summary": summary, "parameters": parameters, "responses": responses}


def _build_parameter(name: str, location: str, schema: JSONSchema, description: str) -> JSONSchema:
    return {"name": name, "in": location, "description": description, "schema": schema}


def _build_response(description: str, schema: JSONSchema, media_type: str = JSON_MEDIA_TYPE) -> JSONSchema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _build_reference(name: str) -> JSONSchema:
    return {"$ref": _REFERENCE_TEMPLATE.format(name=name)}
