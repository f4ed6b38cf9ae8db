"""The responses of a server that is overloaded or not ready."""

import concurrent.futures
import threading

import pytest
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.transports.http import model_routes, request_parser

from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    get_outcomes,
    post_records,
)
from tests.integration.daemon.http_helpers import RECORDS


@pytest.mark.parametrize(("limit", "value"), [("MAX_QUEUED_RECORDS", 150), ("MAX_QUEUED_BYTES", 30_000)])
def test_full_queue_rejects_the_whole_request(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(request_parser, limit, value)
    daemon = InProcessDaemon(tmp_path)
    has_started = threading.Event()
    may_continue = threading.Event()
    process_batch = PartitionProcessor.process_batch

    def process_slowly(processor, records):
        has_started.set()
        may_continue.wait(20)
        return process_batch(processor, records)

    monkeypatch.setattr(PartitionProcessor, "process_batch", process_slowly)
    with daemon.run() as address, concurrent.futures.ThreadPoolExecutor(1) as pool:
        first = pool.submit(post_records, address, RECORDS[:100])
        has_started.wait(20)
        assert call_endpoint(address, "/records", RECORDS[100:200])[0] == 429
        assert call_endpoint(address, "/healthz")[0] == 200
        assert not first.done()
        may_continue.set()
        assert get_outcomes(first.result() + post_records(address, RECORDS[100:200])) == ["learned"] * 200
    assert daemon.get_metric("mbc_http_refusals_total", status="429") == 1


def test_inspection_limit_gets_429_while_predictions_continue(address, monkeypatch):
    has_started = threading.Event()
    may_continue = threading.Event()

    def render_slowly(*arguments):
        has_started.set()
        may_continue.wait(20)
        return "page"

    monkeypatch.setattr(model_routes, "MAX_PENDING_INSPECTIONS", 1)
    monkeypatch.setattr(model_routes, "render_live_report", render_slowly)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        first = pool.submit(call_endpoint, address, "/report")
        has_started.wait(20)
        assert call_endpoint(address, "/columns")[0] == 429
        assert post_records(address, RECORDS[0])["outcome"] == "learned"
        may_continue.set()
        assert first.result() == (200, b"page")
    assert call_endpoint(address, "/columns")[0] == 200


def test_requests_get_503_until_the_loop_runs(tmp_path):
    with InProcessDaemon(tmp_path).run_server_only() as address:
        statuses = [call_endpoint(address, f"/records{query}", RECORDS[0])[0] for query in ("", "?learn=false")]
        assert statuses == [503, 503]
        assert [call_endpoint(address, path)[0] for path in ("/events", "/readyz", "/healthz")] == [503, 503, 200]
