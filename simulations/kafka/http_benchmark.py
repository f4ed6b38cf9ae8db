"""The daemon's HTTP throughput and latency, compared with the same server and a handler that echoes the JSON.

Run `python -m simulations.kafka.http_benchmark`. It needs no broker. The server runs in a separate process.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import itertools
import multiprocessing
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from mbc_connectors.daemon.transports.http.event_loop import SharedEventLoop
from mbc_connectors.daemon.transports.http.server import create_listener, run_application

import mbc_stream
from mbc_stream import datasets

from .daemon import DaemonProcess

CONNECTION_COUNTS = (32, 1)
RUN_SECONDS = 1.2
REPEAT_COUNT = 3
_WARM_UP_ROWS = 6000


class LoadResult(NamedTuple):
    requests_per_second: float
    p50: float  # milliseconds
    p99: float


class LoadClient(asyncio.Protocol):
    """A keep-alive connection with one request in flight. It is minimal, so that the server is the bottleneck."""

    def __init__(self, requests: Iterator[bytes], deadline: float, latencies: list[float]) -> None:
        self.done = asyncio.get_running_loop().create_future()
        self._requests = requests
        self._deadline = deadline
        self._latencies = latencies

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._send_request()

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, _, body = self._received.partition(b"\r\n\r\n")
        if not body or len(body) < int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]):
            return
        now = time.perf_counter()
        self._latencies.append(now - self._sent_at)
        if not head.startswith(b"HTTP/1.1 200") or b'"repeated"' in body:
            self.done.set_exception(RuntimeError(self._received))
        elif now < self._deadline:
            self._send_request()
        else:
            self.done.set_result(None)
            self._transport.close()

    def _send_request(self) -> None:
        self._received = b""
        request = next(self._requests)
        self._sent_at = time.perf_counter()
        self._transport.write(request)


async def measure_load(
    port: int, requests: Iterator[bytes], connection_count: int, seconds: float = RUN_SECONDS
) -> LoadResult:
    latencies: list[float] = []
    start_time = time.perf_counter()
    clients = [LoadClient(requests, start_time + seconds, latencies) for _ in range(connection_count)]
    for client in clients:
        await asyncio.get_running_loop().create_connection(lambda client=client: client, "127.0.0.1", port)
    await asyncio.gather(*(client.done for client in clients))
    rate = len(latencies) / (time.perf_counter() - start_time)
    latencies.sort()
    return LoadResult(rate, 1000 * latencies[len(latencies) // 2], 1000 * latencies[int(0.99 * len(latencies))])


def build_request(body: bytes, path: str = "/records") -> bytes:
    head = "POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return (head % (path, len(body))).encode() + body


def add_ids(records: list[bytes], ids: Iterator[int]) -> Iterator[bytes]:
    for record in itertools.cycle(records):
        yield build_request(b'{"id":%d,%s' % (next(ids), record[1:]))


def serve_echo(listener: socket.socket) -> None:
    async def echo(request: web.Request) -> web.Response:
        body = msgspec.json.encode(msgspec.json.decode(await request.read()))
        return web.Response(body=body, content_type="application/json")

    application = web.Application()
    application.add_routes([web.post("/records", echo)])
    gc.freeze()
    gc.set_threshold(50_000)
    with run_application(application, listener, SharedEventLoop()):
        time.sleep(3600)


@contextlib.contextmanager
def run_echo_server() -> Iterator[int]:
    """Start the echo server, and yield its port."""
    with create_listener("127.0.0.1:0") as listener:
        listener.listen(1024)
        process = multiprocessing.get_context("spawn").Process(target=serve_echo, args=[listener])
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


def benchmark_http() -> None:
    """Print the median of `REPEAT_COUNT` runs for each request type. The runs of the types are interleaved."""
    mbc_stream.compile_kernels()
    stream = list(datasets.DriftingStream(concepts=1, length=20_000))
    rows = [msgspec.json.encode({"x": x}) for x, _ in stream]
    labelled = [msgspec.json.encode({"x": x, "y": y}) for x, y in stream]
    ids = itertools.count()
    with (
        tempfile.TemporaryDirectory() as directory,
        run_echo_server() as echo_port,
        contextlib.closing(DaemonProcess(Path(directory), http=True).wait_until_ready()) as daemon,
    ):
        port = int(daemon.address.rpartition(":")[2])
        request_types = {
            "echo": (echo_port, itertools.cycle(map(build_request, rows))),
            "predict only": (port, itertools.cycle(build_request(row, "/records?learn=false") for row in rows)),
            "predict and watch": (port, itertools.cycle(map(build_request, rows))),
            "and wait for a label": (port, add_ids(rows, ids)),
            "durable learning": (port, add_ids(labelled, ids)),
        }
        warm_up = build_request(b"[%s]" % b",".join(labelled[:_WARM_UP_ROWS]))
        asyncio.run(measure_load(port, iter([warm_up]), 1, seconds=0))
        asyncio.run(measure_load(echo_port, iter([build_request(rows[0])]), 1, seconds=0))
        print("| connections | request type | requests/s | relative to echo | p50 ms | p99 ms |\n|" + "---|" * 6)
        for connection_count in CONNECTION_COUNTS:
            runs = [
                [asyncio.run(measure_load(*request_type, connection_count)) for request_type in request_types.values()]
                for _ in range(REPEAT_COUNT)
            ]
            medians = [_compute_medians(type_runs) for type_runs in zip(*runs, strict=True)]
            for name, (rate, p50, p99) in zip(request_types, medians, strict=True):
                relative_rate = rate / medians[0].requests_per_second
                cells = f"{connection_count} | {name} | {rate:,.0f} | {relative_rate:.0%} | {p50:.2f} | {p99:.2f}"
                print(f"| {cells} |", flush=True)


def _compute_medians(runs: tuple[LoadResult, ...]) -> LoadResult:
    return LoadResult(*map(statistics.median, zip(*runs, strict=True)))


if __name__ == "__main__":
    benchmark_http()
