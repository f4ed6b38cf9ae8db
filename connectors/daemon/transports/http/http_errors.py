"""The error response to a request of which no record was processed."""

from __future__ import annotations

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from aiohttp import web

from ...records import encode_json

_HEADERS_BY_STATUS = {
    # One header for each challenge: Chromium shows no password dialog if they share one.
    HTTPStatus.UNAUTHORIZED: [("WWW-Authenticate", 'Basic realm="mbc-stream"'), ("WWW-Authenticate", "Bearer")],
    HTTPStatus.TOO_MANY_REQUESTS: [("Retry-After", "1")],
    HTTPStatus.SERVICE_UNAVAILABLE: [("Retry-After", "1")],
}


class ErrorBody(msgspec.Struct):
    error: str


class HTTPError(Exception):
    """Rejects a request with `status` and an `ErrorBody`."""

    def __init__(self, status: HTTPStatus, reason: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = [*_HEADERS_BY_STATUS.get(status, ()), *headers.items()]

    def to_response(self) -> web.Response:
        body = encode_json(ErrorBody(str(self)))
        return web.Response(body=body, status=self.status, content_type="application/json", headers=self.headers)


def make_too_large_error(limit: str) -> HTTPError:
    return HTTPError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The body has more than {limit}. Send it in parts.")


def make_unavailable_error() -> HTTPError:
    reason = "The daemon is starting or stopping, or holds no partition. Send the request again."
    return HTTPError(HTTPStatus.SERVICE_UNAVAILABLE, reason)
