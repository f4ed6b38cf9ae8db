"""Tokens, origins and host names."""

import base64
import socket

import pytest

from simulations.kafka.daemon import wait_until
from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    post_records,
)
from tests.integration.daemon.http_helpers import RECORDS, X, send_request


def test_each_authentication_scheme_has_its_own_header(tmp_path):
    with InProcessDaemon(tmp_path, token="s3cret").run_server_only() as address:
        _, headers, _ = send_request(address, "GET", "/report")
    assert headers.get_all("WWW-Authenticate") == ['Basic realm="mbc-stream"', "Bearer"]


def test_non_loopback_address_requires_a_token_except_for_probes_and_metrics(tmp_path):
    with pytest.raises(ValueError, match="MBC_SERVE_TOKEN"), InProcessDaemon(tmp_path, "0.0.0.0").run_server_only():
        pass
    with InProcessDaemon(tmp_path, "0.0.0.0", http=False).run_server_only() as address:
        statuses = [call_endpoint(address, path)[0] for path in ("/metrics", "/healthz", "/events", "/columns")]
        assert statuses == [200, 200, 403, 403]
        assert call_endpoint(address, "/records", RECORDS[0])[0] == 403


def test_token_is_required_and_never_logged(tmp_path, caplog):
    caplog.set_level("DEBUG")
    with InProcessDaemon(tmp_path, token="s3cret").run() as address:
        for wrong_credentials in ("", "Bearer", "Bearer s3cre", "Bearer s3cret2", "Basic !", "Bearer \xff", "s3cret"):
            assert call_endpoint(address, "/records", RECORDS[0], {"Authorization": wrong_credentials})[0] == 401
        assert [call_endpoint(address, path)[0] for path in ("/events", "/report", "/metrics")] == [401, 401, 200]
        assert post_records(address, RECORDS[0], headers={"Authorization": "Bearer s3cret"})["outcome"] == "learned"
        assert (
            call_endpoint(address, "/events", None, {"Authorization": b"Basic " + base64.b64encode(b"me:s3cret")})[0]
            == 200
        )
        with socket.create_connection(("127.0.0.1", int(address.partition(":")[2]))) as connection:
            connection.sendall(b"GET /events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer s3cret\n\0\r\n\r\n")
            assert b" 400 " in connection.recv(1000)
    assert "s3cret" not in caplog.text


def test_only_a_scrape_with_the_token_names_the_predicted_values(tmp_path):
    token = {"Authorization": "Bearer s3cret"}
    with InProcessDaemon(tmp_path, token="s3cret", commit_interval=0.01).run() as address:
        post_records(address, [{"x": X, "y": {"queue": "billing"}}] * 2, headers=token)
        wait_until(lambda: b'value="billing"' in call_endpoint(address, "/metrics", None, token)[1])
        assert b"billing" not in call_endpoint(address, "/metrics")[1]


def test_cross_origin_and_proxied_requests_get_403_without_a_token(address):
    assert call_endpoint(address, "/records", RECORDS[0], {"Origin": "https://example.com"})[0] == 403
    assert call_endpoint(address, "/events", None, {"Host": "example.com"})[0] == 403
    assert (
        post_records(address, RECORDS[0], headers={"Host": "localhost:1", "Origin": "http://localhost:1"})["key"]
        == "http/0/0"
    )
