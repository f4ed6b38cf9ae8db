"""Parses the query and the body of a request, and enforces the limits on one body and on all queued bodies."""

from __future__ import annotations

import asyncio
import codecs
import functools
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import hdrs, web
from msgspec import Meta

from ....lenient_json import decode_leniently
from .http_errors import HTTPError, make_too_large_error

MAX_BODY_BYTES = 8_000_000  # both as sent and decompressed
MAX_BODY_RECORDS = 10_000  # in one body
MAX_DETAILED_RECORDS = 1000  # in one body, if the query has k or explain
MAX_K = 100
MAX_QUEUED_BYTES = 64_000_000  # of all requests that await a response
MAX_QUEUED_RECORDS = 20_000
BODY_TIMEOUT_SECONDS = 30  # for a body to arrive

JSON_MEDIA_TYPE = "application/json"
JSON_LINES_MEDIA_TYPE = "application/x-ndjson"
_JSON_LINES_MEDIA_TYPES = (JSON_LINES_MEDIA_TYPE, "application/jsonl")
_RECORD_BOUNDARY_PATTERN = re.compile(rb"}\r?\n{")  # No single JSON value contains this.

QueryT = TypeVar("QueryT", bound=msgspec.Struct)
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class RecordsQuery(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The query parameters of POST /records."""

    k: Annotated[int, Meta(ge=0, le=MAX_K, description="Add the k most probable class vectors.")] = 0
    explain: Annotated[bool, Meta(description="Add the evidence for each class.")] = False
    learn: Annotated[bool | None, Meta(description="With false, only predict. Default: the setting http.")] = None
    partition: Annotated[int | None, Meta(description="The model's partition. Default: the lowest assigned.")] = None

    @property
    def needs_details(self) -> bool:
        return self.k > 0 or self.explain


class RecordsRequest(msgspec.Struct, gc=False):
    """The JSON records of one POST /records, and their results once they are processed."""

    query: RecordsQuery
    headers: Mapping[str, str]
    body_size: int = 0  # bytes received so far
    body_format: Literal["one", "array", "lines"] = "one"
    raw_records: Sequence[bytes] = ()
    results: list[bytes] = []  # JSON, for each record
    has_rejected_record: bool = False

    def build_response(self) -> web.Response:
        """Return the results in the format of the request body."""
        if self.body_format == "one":
            status = HTTPStatus.UNPROCESSABLE_ENTITY if self.has_rejected_record else HTTPStatus.OK
            return web.Response(body=self.results[0], status=status, content_type=JSON_MEDIA_TYPE)
        if self.body_format == "array":
            return web.Response(body=b"[" + b",".join(self.results) + b"]", content_type=JSON_MEDIA_TYPE)
        return web.Response(
            body=b"".join([result + b"\n" for result in self.results]), content_type=JSON_LINES_MEDIA_TYPE
        )


class AdmissionController:
    """Counts the bytes and records of each request until `release_request`.

    A request that exceeds a limit raises `HTTPError`.
    """

    def __init__(self) -> None:
        self.queued_byte_count = 0
        self.queued_record_count = 0

    async def read_body(self, request: web.Request, records_request: RecordsRequest) -> bytes:
        """Read a body that did not arrive with its headers."""
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise make_too_large_error(f"{MAX_BODY_BYTES:,} bytes")
        chunks = []
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                async for chunk in request.content.iter_any():
                    self._reserve_bytes(records_request, records_request.body_size + len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise HTTPError(
                HTTPStatus.REQUEST_TIMEOUT, f"The body did not arrive within {BODY_TIMEOUT_SECONDS} s."
            ) from None
        except (web.RequestPayloadError, ConnectionError):
            raise HTTPError(HTTPStatus.BAD_REQUEST, "The body is truncated. Send the request again.") from None
        return b"".join(chunks)

    def admit_request(self, body: bytes, records_request: RecordsRequest) -> None:
        """Split `body` into the raw records of `records_request`, and count them as queued."""
        self._reserve_bytes(records_request, len(body))
        raw_records = _split_records(body, records_request)
        max_record_count = MAX_DETAILED_RECORDS if records_request.query.needs_details else MAX_BODY_RECORDS
        if len(raw_records) > max_record_count:
            raise make_too_large_error(f"{max_record_count:,} records")
        if self.queued_record_count + len(raw_records) > MAX_QUEUED_RECORDS:
            raise _make_queue_full_error(f"{MAX_QUEUED_RECORDS:,} records")
        records_request.raw_records = raw_records
        self.queued_record_count += len(raw_records)

    def release_request(self, records_request: RecordsRequest) -> None:
        self.queued_byte_count -= records_request.body_size
        self.queued_record_count -= len(records_request.raw_records)

    def _reserve_bytes(self, records_request: RecordsRequest, size: int) -> None:
        self.queued_byte_count += size - records_request.body_size
        records_request.body_size = size
        if size > MAX_BODY_BYTES:
            raise make_too_large_error(f"{MAX_BODY_BYTES:,} bytes")
        if self.queued_byte_count > MAX_QUEUED_BYTES:
            raise _make_queue_full_error(f"{MAX_QUEUED_BYTES:,} bytes")


def parse_query(request: web.Request, query_type: type[QueryT]) -> QueryT:
    """Parse the query string. `query_type` must be frozen, because equal queries share a cached result."""
    return _parse_query_string(request.raw_path.partition("?")[2], query_type)


@functools.lru_cache(maxsize=64)
def _parse_query_string(query: str, query_type: Any) -> Any:
    try:
        return msgspec.convert(dict(urllib.parse.parse_qsl(query, keep_blank_values=True)), query_type, strict=False)
    except msgspec.ValidationError as error:
        reason = f"{error}. The query takes {', '.join(query_type.__struct_fields__)}."
        raise HTTPError(HTTPStatus.BAD_REQUEST, reason) from None


def _split_records(body: bytes, records_request: RecordsRequest) -> list[bytes]:
    """Return the records in `body`, and set the `body_format` of `records_request`."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    content_type = records_request.headers.get(hdrs.CONTENT_TYPE, "")
    if content_type.startswith(_JSON_LINES_MEDIA_TYPES) or _RECORD_BOUNDARY_PATTERN.search(body):
        records_request.body_format = "lines"
        return [line for line in body.split(b"\n") if line.strip()]
    if not body.startswith(b"["):
        return [body]
    records_request.body_format = "array"
    try:
        return [bytes(value) for value in decode_leniently(_split_array, body)]
    except (msgspec.DecodeError, RecursionError) as error:
        raise HTTPError(HTTPStatus.BAD_REQUEST, f"The body is not a JSON array: {error}.") from None


def _make_queue_full_error(limit: str) -> HTTPError:
    return HTTPError(HTTPStatus.TOO_MANY_REQUESTS, f"At most {limit} may be queued. Send the request again.")
