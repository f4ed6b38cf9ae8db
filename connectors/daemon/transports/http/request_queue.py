"""Passes requests from the server to the processing loop, and signals their completion."""

from __future__ import annotations

import asyncio
import collections

from .event_loop import SharedEventLoop
from .http_errors import make_unavailable_error
from .request_parser import RecordsRequest


class RequestQueue:
    """The processing loop calls `poll_requests`, sets their results, and then calls `complete_requests`."""

    def __init__(self, event_loop: SharedEventLoop) -> None:
        self.event_loop = event_loop
        self._is_open = False
        self._requests: list[RecordsRequest] = []
        self._pending_futures: collections.deque[asyncio.Future[None]] = collections.deque()

    # Called by the server

    def submit_request(self, records_request: RecordsRequest) -> asyncio.Future[None]:
        if not self._is_open:
            raise make_unavailable_error()
        future: asyncio.Future[None] = self.event_loop.create_future()
        self._pending_futures.append(future)
        self._requests.append(records_request)
        self.event_loop.wake()
        return future

    def close(self) -> None:
        """Fail all pending requests with 503."""
        self._is_open = False
        while self._pending_futures:
            self._pending_futures.popleft().set_exception(make_unavailable_error())

    # Called by the processing loop

    def poll_requests(self, timeout_seconds: float) -> list[RecordsRequest]:
        """Return the queued requests, waiting up to `timeout_seconds` for one. The server is left paused."""
        self._is_open = True
        self.event_loop.run_until_woken(timeout_seconds)
        records_requests = self._requests
        self._requests = []
        return records_requests

    def reject_pending(self) -> None:
        """Fail all pending requests with 503, and also new ones until the next `poll_requests`."""
        self.event_loop.pause()
        self._requests = []
        self.close()
        self.event_loop.run_in_background()

    def complete_requests(self, records_requests: list[RecordsRequest]) -> None:
        self.event_loop.pause()
        for _ in records_requests:
            self._pending_futures.popleft().set_result(None)
