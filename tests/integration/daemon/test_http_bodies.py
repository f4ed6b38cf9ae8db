"""Compressed, truncated and oversized request bodies."""

import gzip
import json
import socket
import zlib

import pytest
from mbc_connectors.daemon.transports.http import decompression, request_parser

from simulations.kafka.daemon import wait_until
from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    post_records,
)
from tests.integration.daemon.http_helpers import RECORDS, get_learned_row_count, send_request

JSON_LINES_BODY = "".join(json.dumps(record) + "\n" for record in RECORDS[:60]).encode()
COMPRESSED_BODIES = {
    "gzip": ("gzip", gzip.compress(JSON_LINES_BODY)),
    "gzip members": ("GZIP", gzip.compress(JSON_LINES_BODY[:5000]) + gzip.compress(JSON_LINES_BODY[5000:])),
    "deflate": ("deflate", zlib.compress(JSON_LINES_BODY)),
    "raw deflate": ("deflate", zlib.compress(JSON_LINES_BODY, wbits=-15)),
}


@pytest.mark.parametrize(("encoding", "body"), COMPRESSED_BODIES.values(), ids=COMPRESSED_BODIES)
def test_compressed_body_is_learned_only_if_it_is_complete(address, encoding, body):
    headers = {"Content-Encoding": encoding}
    for corrupt_body in (b"", body[:1], body[: len(body) // 2], body[:-9], body[:-1], body + b"trailing bytes"):
        assert send_request(address, "POST", "/records", corrupt_body, headers)[0] == 400
    assert get_learned_row_count(address) == 0
    post_records(address, body, headers=headers)
    assert get_learned_row_count(address) == 60


@pytest.mark.parametrize("name", ["gzip", "gzip members", "deflate"])
def test_corrupt_compressed_body_is_rejected_whole(address, name):
    encoding, body = COMPRESSED_BODIES[name]
    for index in (0, len(body) // 2, len(body) - 20, len(body) - 1):
        corrupt_body = bytearray(body)
        corrupt_body[index] ^= 0xFF
        assert send_request(address, "POST", "/records", corrupt_body, {"Content-Encoding": encoding})[0] == 400
    assert get_learned_row_count(address) == 0


def test_limits_apply_across_gzip_members(address):
    large_members = gzip.compress(b" " * (request_parser.MAX_BODY_BYTES // 2 + 1)) * 2
    empty_members = gzip.compress(b"") * (decompression.MAX_COMPRESSED_MEMBERS + 1)
    for body in (large_members, empty_members):
        assert send_request(address, "POST", "/records", body, {"Content-Encoding": "gzip"})[0] == 413


@pytest.mark.parametrize("framing", [b"Content-Length: 99999\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n"])
def test_connection_closed_in_mid_body_learns_nothing(tmp_path, framing):
    daemon = InProcessDaemon(tmp_path)
    with daemon.run() as address:
        with socket.create_connection(("127.0.0.1", int(address.partition(":")[2]))) as connection:
            connection.sendall(b"POST /records HTTP/1.1\r\nHost: localhost\r\n" + framing + JSON_LINES_BODY)
        wait_until(lambda: daemon.get_metric("mbc_http_refusals_total", status="400") == 1)
        assert get_learned_row_count(address) == 0


@pytest.mark.parametrize("encoding", ["zstd", "br", "gzip, gzip"])
def test_unsupported_content_encoding_gets_415_as_json(address, encoding):
    status, headers, body = send_request(address, "POST", "/records", JSON_LINES_BODY, {"Content-Encoding": encoding})
    assert (status, headers["Accept-Encoding"]) == (415, "gzip, deflate")
    assert encoding in body["error"]


def test_oversized_body_gets_413_in_every_encoding(address):
    declared_length = {"Content-Length": str(request_parser.MAX_BODY_BYTES + 1)}
    assert call_endpoint(address, "/records", b"", declared_length)[0] == 413
    spaces = b" " * (request_parser.MAX_BODY_BYTES + 1)
    assert call_endpoint(address, "/records", iter([spaces]))[0] == 413
    assert call_endpoint(address, "/records", gzip.compress(spaces), {"Content-Encoding": "gzip"})[0] == 413
    assert post_records(address, RECORDS[0])["key"] == "http/0/0"


def test_incomplete_body_times_out(address, monkeypatch):
    monkeypatch.setattr(request_parser, "BODY_TIMEOUT_SECONDS", 0.05)
    assert call_endpoint(address, "/records", b"{", {"Content-Length": "100"})[0] == 408
