"""The records and helper functions that the HTTP tests share."""

import contextlib
import http.client
import json

import jsonschema
from mbc_connectors.daemon.transports.http.openapi import build_openapi_document

from mbc_stream import datasets
from tests.daemon_helpers import (
    call_endpoint,
)

ROWS = list(datasets.DriftingStream(concepts=3, length=1000, seed=1))
RECORDS = [{"id": i, "x": x, "y": y} for i, (x, y) in enumerate(ROWS)]
X = ROWS[-1][0]


def send_request(address, method, path, body=None, headers=None):
    """Return the response's status, headers and JSON body."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, json.load(response)


def get_learned_row_count(address):
    return call_endpoint(address, "/columns")[1]["rows"]


def validate_schema(value, schema_name):
    components = build_openapi_document()["components"]
    jsonschema.validate(value, {"$ref": f"#/components/schemas/{schema_name}", "components": components})
